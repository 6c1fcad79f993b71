//! The containers that a job has asked for, holds, or has released. It only keeps track; `Job` decides.

use std::collections::{BTreeMap, BTreeSet};

use mr_core::allocation::Headroom;
use mr_core::ids::{AttemptId, ContainerId, NodeId, TaskKind};
use mr_core::resources::Resources;

use crate::pool::Priority;

/// The containers that have not ended, and what the RM last said of the room for more.
#[derive(Debug, Default)]
pub(crate) struct Containers {
    numbered: u32,
    pub requested: BTreeMap<Priority, BTreeSet<u32>>,
    pub slots: BTreeMap<u32, Slot>,
    /// The slot whose attempt has just succeeded. It is used again or released before the next input.
    pub idle: Option<u32>,
    /// Released ones, each with the kind of task that it was granted for, if it was.
    pub leaving: BTreeMap<u32, Option<TaskKind>>,
    /// How many of those were granted, by kind.
    pub freeing: [u64; 2],
    pub headroom: Headroom,
    /// False once a container was granted or has ended since the RM last reported headroom. Adding
    /// the old headroom to the running containers would then count that container twice, or not at all.
    pub headroom_is_current: bool,
    /// Each with the last request that the RM may have granted before it heard.
    pub avoided: BTreeMap<NodeId, u32>,
}

/// A container that was granted, or a thread.
#[derive(Debug)]
pub(crate) struct Slot {
    pub node: NodeId,
    /// The latest.
    pub attempt: AttemptId,
    pub attempts_left: u32,
}

impl Containers {
    /// How many are asked for, held, or on their way out.
    pub fn open(&self) -> usize {
        self.requested.values().map(BTreeSet::len).sum::<usize>() + self.slots.len() + self.leaving.len()
    }

    pub fn hear(&mut self, headroom: Headroom) {
        (self.headroom, self.headroom_is_current) = (headroom, true);
    }

    /// Whether the headroom reflects every request and release so far.
    pub fn is_settled(&self) -> bool {
        let is_seen = self
            .requested
            .values()
            .filter_map(BTreeSet::last)
            .all(|last| self.headroom.last_request >= *last);
        self.headroom_is_current && self.leaving.is_empty() && self.idle.is_none() && is_seen
    }

    /// What the released containers and the idle one hold, given the size of a map and of a reduce.
    pub fn coming_free(&self, sizes: [Resources; 2]) -> Resources {
        let idle =
            self.idle.map_or(Resources::ZERO, |idle| sizes[self.slots[&idle].attempt.task.kind as usize]);
        sizes[0] * self.freeing[0] + sizes[1] * self.freeing[1] + idle
    }

    pub fn last_number(&self) -> u32 {
        ContainerId::MASTER + self.numbered
    }

    pub fn next_number(&mut self) -> u32 {
        self.numbered += 1;
        self.last_number()
    }

    pub fn take_request(&mut self, container: u32) -> Option<TaskKind> {
        self.requested
            .iter_mut()
            .find_map(|(priority, numbers)| numbers.remove(&container).then(|| priority.kind()))
    }
}
