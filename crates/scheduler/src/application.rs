//! What the RM knows of one job that waits or runs.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use mr_core::Millis;
use mr_core::allocation::{Exit, Headroom, Request};
use mr_core::ids::{ContainerId, NodeId};
use mr_core::location::Location;
use mr_core::resources::Resources;

use crate::limits::{EXPIRY, MASTER_START};
use crate::messages::{Need, Outcome, StoredJob, Usage};
use crate::room::NodeKey;

pub(crate) struct Application {
    pub user: String,
    pub needs_isolation: bool,
    pub priority: i32,
    pub queue: usize,
    pub master: Need,
    pub tasks: Vec<Need>,
    pub may_run_alone: bool,
    pub output: Option<Location>,
    pub max_master_attempts: u32,
    pub stored: StoredJob,
    /// When a failed or killed job stops waiting for an AM to clean up after it.
    pub gives_up: Option<Millis>,
    /// The nodes that went with map output of the job.
    pub lost_nodes: BTreeSet<NodeId>,
    /// None while it waits for an AM.
    pub attempt: Option<AppAttempt>,
    /// The nodes that have a folder of the job.
    pub nodes: BTreeSet<NodeKey>,
    /// The node that is being drained for its next container.
    pub kept_node: Option<NodeKey>,
    pub positions: LinePositions,
    pub resource_seconds: ResourceSeconds,
    /// The nodes on which its attempts have ended, and whether any of those succeeded.
    pub results: BTreeMap<NodeId, bool>,
}

/// One AM and its containers, which YARN calls an application attempt.
pub(crate) struct AppAttempt {
    pub master: ContainerId,
    pub node: NodeKey,
    pub phase: Phase,
    /// None until the AM has attached.
    pub address: Option<String>,
    pub heard: Millis,
    /// When its time to start began, or began again.
    pub start_counts_from: Millis,
    pub used: Resources,
    /// The task sizes that other AMs must leave room for.
    pub promised: Vec<Resources>,
    pub highest_number: u32,
    pub requests: BTreeMap<u32, Request>,
    /// The requests, as priority and number.
    pub request_order: BTreeSet<(u32, u32)>,
    /// By number, with the AM's own.
    pub containers: BTreeMap<u32, (NodeKey, Resources)>,
    /// For an AM that was not connected when they happened.
    pub recent_exits: VecDeque<(u32, NodeKey, Exit)>,
    /// The RM has restarted, and the AM has yet to say which containers it has.
    pub is_inherited: bool,
    /// The job's blacklist.
    pub avoided: BTreeSet<NodeKey>,
    /// As the AM was last told.
    pub headroom: Option<Headroom>,
}

pub(crate) enum Phase {
    Active,
    /// The job has its verdict, and the AM has been told to stop its tasks.
    Killing {
        until: Millis,
    },
    /// The AM is publishing the output or cleaning up.
    Decided,
    /// The AM has given its result, and is about to exit.
    Finished {
        outcome: Outcome,
        until: Millis,
    },
    /// The AM has been given up for this reason, and the containers are being stopped.
    Stopping {
        reason: String,
        is_for_room: bool,
        until: Millis,
    },
}

impl Application {
    /// The task sizes that it is sure to ask for, and so is refused for.
    pub fn certain_tasks(&self) -> &[Need] {
        if self.may_run_alone { &[] } else { &self.tasks }
    }

    pub fn deadline(&self) -> Option<Millis> {
        let Some(attempt) = &self.attempt else { return self.gives_up };
        Some(match attempt.phase {
            Phase::Active | Phase::Decided if attempt.address.is_none() => {
                attempt.start_counts_from + MASTER_START
            }
            Phase::Active | Phase::Decided => attempt.heard + EXPIRY,
            Phase::Killing { until } | Phase::Finished { until, .. } | Phase::Stopping { until, .. } => until,
        })
    }
}

impl AppAttempt {
    pub fn is_active(&self) -> bool {
        matches!(self.phase, Phase::Active)
    }

    pub fn next_request(&self) -> Option<&Request> {
        let (_, number) = self.request_order.first().filter(|_| self.is_active())?;
        Some(&self.requests[number])
    }

    /// False if there is no such request.
    pub fn withdraw(&mut self, number: u32) -> bool {
        self.requests
            .remove(&number)
            .is_some_and(|request| self.request_order.remove(&(request.priority, number)))
    }

    pub fn tasks(&self) -> usize {
        self.containers.len() - usize::from(self.containers.contains_key(&ContainerId::MASTER))
    }
}

/// The lines that a job stands in.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct LinePositions {
    pub is_waiting: bool,
    pub share: Option<u64>,
    pub starving_since: Option<Millis>,
    /// Its share, if it has an AM.
    pub holds: Option<u64>,
}

/// Adds up what a job holds, times how long.
#[derive(Clone, Copy, Default)]
pub(crate) struct ResourceSeconds {
    held: Resources,
    since: Millis,
    memory_mb_ms: u128,
    vcore_ms: u128,
}

impl ResourceSeconds {
    pub fn after(usage: Usage) -> Self {
        let [memory_mb_ms, vcore_ms] =
            [usage.memory_mb_seconds, usage.vcore_seconds].map(|seconds| u128::from(seconds) * 1000);
        Self { memory_mb_ms, vcore_ms, ..Self::default() }
    }

    pub fn change(&mut self, now: Millis, change: impl FnOnce(Resources) -> Resources) {
        let elapsed = u128::from(now.saturating_sub(self.since));
        self.memory_mb_ms += u128::from(self.held.memory_mb) * elapsed;
        self.vcore_ms += u128::from(self.held.vcores) * elapsed;
        (self.held, self.since) = (change(self.held), now);
    }

    /// As of the last change.
    pub fn read(&self) -> Usage {
        let [memory_mb_seconds, vcore_seconds] =
            [self.memory_mb_ms, self.vcore_ms].map(|ms| (ms / 1000).try_into().unwrap_or(u64::MAX));
        Usage { held: self.held, memory_mb_seconds, vcore_seconds, ..Usage::default() }
    }
}
