//! Asking for containers, getting them, and giving them back.

use std::collections::BTreeMap;

use mr_core::allocation::{Exit, ExitCause, Headroom, MAX_OPEN_CONTAINERS, Request};
use mr_core::counters;
use mr_core::diagnostic::DiagnosticKind;
use mr_core::events::{Cause, Note};
use mr_core::ids::{AttemptId, ContainerId, NodeId, TaskKind};
use mr_core::resources::Resources;
use mr_core::task::TaskState;
use mr_core::text::count;

use super::Job;
use super::attempts::Ending;
use crate::messages::{Action, Progress};
use crate::pool::Run;

/// The containers that have not ended, and what the RM last said of the room for more.
#[derive(Debug, Default)]
pub(super) struct Book {
    requests: u32,
    wanted: BTreeMap<u32, AttemptId>,
    /// Released ones, each with the kind of task that it was granted for, if it was.
    leaving: BTreeMap<u32, Option<TaskKind>>,
    /// How many of those were granted, by kind.
    freeing: [u64; 2],
    pub headroom: Headroom,
    /// No grant or end has come since the headroom, so the two add up.
    pub headroom_is_current: bool,
    /// Each with the last request that the RM may have granted before it heard.
    avoided: BTreeMap<NodeId, u32>,
}

impl Book {
    pub fn is_empty(&self) -> bool {
        self.wanted.is_empty() && self.leaving.is_empty()
    }

    pub fn attempt_in(&self, container: u32) -> Option<AttemptId> {
        self.wanted.get(&container).copied()
    }

    pub fn hear(&mut self, headroom: Headroom) {
        (self.headroom, self.headroom_is_current) = (headroom, true);
    }

    /// Whether the headroom reflects every request and release so far.
    pub fn is_settled(&self) -> bool {
        let is_seen =
            self.wanted.last_key_value().is_none_or(|(last, _)| self.headroom.last_request >= *last);
        self.headroom_is_current && self.leaving.is_empty() && is_seen
    }

    /// What the released containers will free, given the size of a map and of a reduce.
    pub fn coming_free(&self, sizes: [Resources; 2]) -> Resources {
        sizes[0] * self.freeing[0] + sizes[1] * self.freeing[1]
    }

    fn last_request(&self) -> u32 {
        ContainerId::MASTER + self.requests
    }
}

impl Job {
    pub(super) fn request_containers(&mut self) {
        for kind in TaskKind::BOTH {
            let (size, max_live) =
                (self.config.kinds[kind as usize].size, self.config.kinds[kind as usize].max_live);
            while let Some(best) = self.pool(kind).best_held()
                && self.book.wanted.len() + self.book.leaving.len() < MAX_OPEN_CONTAINERS
            {
                let (attempt, priority) = (best.attempt, best.priority);
                if self.pool(kind).live() >= max_live {
                    let outranked = self.pool(kind).worst_asked().filter(|worst| worst.priority > priority);
                    let Some(container) = outranked.and_then(|worst| worst.container) else { break };
                    self.hold_back(container, false);
                }
                self.book.requests += 1;
                let number = self.book.last_request();
                self.book.wanted.insert(number, attempt);
                self.pool_mut(kind).set_container(attempt.task, Some(number));
                self.actions.push(Action::Request(kind, Request { number, priority, size }));
            }
        }
    }

    /// Does nothing for a container that has ended.
    pub(super) fn release(&mut self, container: u32, was_granted: bool) {
        if let Some(attempt) = self.book.wanted.remove(&container) {
            self.book.leaving.insert(container, was_granted.then_some(attempt.task.kind));
            self.book.freeing[attempt.task.kind as usize] += u64::from(was_granted);
            self.actions.push(Action::Release(container));
        }
    }

    /// Gives up a scheduled attempt's container. The attempt asks for another in its turn.
    fn hold_back(&mut self, container: u32, was_granted: bool) {
        if let Some(attempt) = self.book.attempt_in(container) {
            self.pool_mut(attempt.task.kind).set_container(attempt.task, None);
            self.release(container, was_granted);
        }
    }

    pub(super) fn on_granted(&mut self, container: u32, node: NodeId) {
        self.book.headroom_is_current = false;
        let Some(attempt) = self.book.attempt_in(container) else { return };
        let kind = attempt.task.kind;
        if self.pool(kind).running().contains_key(&attempt) {
            return;
        }
        // A later request comes to an avoided node only when no other could ever hold it.
        if self.book.avoided.get(&node).is_some_and(|last_unaware| container <= *last_unaware) {
            return self.hold_back(container, true);
        }
        self.attempts_started += 1;
        let run = Run {
            container,
            node: node.clone(),
            mark: self.attempts_started,
            working_since: self.now,
            last_active: self.now,
            has_reported: false,
            progress: Progress { is_shuffling: kind == TaskKind::Reduce, ..Progress::default() },
        };
        self.pool_mut(kind).take_wish(attempt.task);
        self.pool_mut(kind).add_run(attempt, run);
        self.tally.bump([counters::LAUNCHED_MAPS, counters::LAUNCHED_REDUCES][kind as usize]);
        self.record(
            attempt,
            TaskState::Assigned,
            (Cause::Room, "container granted".into()),
            Some((container, node.clone())),
        );
        self.actions.push(Action::Start { attempt, container, node });
    }

    pub(super) fn on_container_ended(&mut self, container: u32, exit: Exit) {
        self.book.headroom_is_current = false;
        if let Some(Some(kind)) = self.book.leaving.remove(&container) {
            self.book.freeing[kind as usize] -= 1;
        }
        let Some(attempt) = self.book.wanted.remove(&container) else { return };
        if !self.pool(attempt.task.kind).running().contains_key(&attempt) {
            return self.pool_mut(attempt.task.kind).set_container(attempt.task, None);
        }
        self.end_attempt(
            attempt,
            match exit.cause {
                ExitCause::Killed => Ending::Killed(exit.message),
                ExitCause::Unrunnable => Ending::failed(DiagnosticKind::Permanent, exit.message),
                ExitCause::Failed | ExitCause::Finished => {
                    Ending::failed(DiagnosticKind::Failed, exit.message)
                }
            },
        );
    }

    pub(super) fn update_avoided_nodes(&mut self) {
        let Some(rules) = self.config.blacklist else { return };
        let nodes = self.blacklist.avoided(rules, self.book.headroom.nodes);
        if nodes.iter().eq(self.book.avoided.keys()) {
            return;
        }
        let last_unaware = |node| self.book.avoided.get(node).copied().unwrap_or(self.book.last_request());
        self.book.avoided = nodes.iter().map(|node| (node.clone(), last_unaware(node))).collect();
        let names: Vec<_> = nodes.iter().map(NodeId::address).collect();
        let note = format!(
            "avoiding {} after failed attempts: [{}]",
            count(nodes.len() as u64, "node"),
            names.join(", ")
        );
        self.actions.extend([Action::Note(Note::Blacklist, note), Action::Avoid(nodes)]);
    }
}
