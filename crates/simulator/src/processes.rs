//! What the simulator holds for each process around its real state machine, and for each connection.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use mr_core::Millis;
use mr_core::diagnostic::DiagnosticKind;
use mr_core::ids::{AttemptId, ContainerId, JobId, NodeId, TaskId};
use mr_core::resources::Resources;
use mr_job::master::{Master, Step};
use mr_nm::ledger::Ledger;
use mr_scheduler::lease::{Lease, Watch};
use mr_scheduler::{Config, Scheduler};

use crate::audit::Audit;
use crate::scenario::JobPlan;
use crate::verdict::Evidence;

pub struct Rm {
    pub scheduler: Scheduler,
    pub is_up: bool,
    /// It dies once it has done so many more actions.
    pub actions_left: Option<u32>,
    pub known_nodes: BTreeSet<NodeId>,
    /// The nodes that have not registered since it restarted.
    pub awaited_nodes: BTreeSet<NodeId>,
    /// What it or an earlier run has launched, and has neither stopped nor heard the end of.
    pub launched: BTreeMap<(ContainerId, NodeId), Resources>,
}

impl Rm {
    pub fn new(config: Config) -> Self {
        Self {
            scheduler: Scheduler::new(config, 0),
            is_up: true,
            actions_left: None,
            known_nodes: BTreeSet::new(),
            awaited_nodes: BTreeSet::new(),
            launched: BTreeMap::new(),
        }
    }
}

pub struct Node {
    pub ledger: Ledger,
    /// Until it next connects, its tasks stand still and its output cannot be fetched.
    pub is_cut_off: bool,
    pub outputs: BTreeMap<(JobId, AttemptId), MapOutput>,
}

#[derive(Clone, Copy)]
pub enum MapOutput {
    Intact { digest: u64 },
    Damaged,
}

pub struct Am {
    pub node: NodeId,
    pub plan: Rc<JobPlan>,
    pub machine: Master,
    /// The one under way.
    pub step: Option<Step>,
    /// How many steps have been planned, so that the event of one that was given up is known.
    pub steps_planned: u32,
    pub next_tick: Option<Millis>,
    /// Each container that is wanted, with its latest attempt once granted. A task with no slot must stop.
    pub slots: BTreeMap<u32, Option<AttemptId>>,
    /// Where each container was granted.
    pub homes: BTreeMap<u32, NodeId>,
    /// The finished maps, with the node that has each one's output. What was lost is blanked.
    pub feed: Vec<Option<(AttemptId, Option<NodeId>)>>,
    /// The tasks in its journal, until the job's first round has shown which of them it keeps.
    pub recovering: Option<Vec<TaskId>>,
    pub audit: Audit,
    pub evidence: Evidence,
}

pub struct Task {
    pub node: NodeId,
    /// The latest that it has begun.
    pub attempt: Option<AttemptId>,
    /// None once that has reported its end, or hangs.
    pub work: Option<Box<Work>>,
    /// When its last report arrives.
    pub busy_until: Millis,
}

pub struct Work {
    pub attempt: AttemptId,
    pub ending: Ending,
    pub duration: Millis,
    pub done: Millis,
    /// How much of its AM's feed it has seen, and what of that it has yet to fetch, by map.
    pub position: usize,
    pub unfetched: BTreeMap<u32, (AttemptId, Option<NodeId>)>,
    /// The digest of what it has read of each map. None for a failure that the job tolerates.
    pub read: BTreeMap<u32, Option<u64>>,
}

#[derive(Clone, Copy)]
pub enum Ending {
    Succeeds,
    Fails(DiagnosticKind),
    Crashes,
    Hangs,
}

/// A peer's connections are numbered from 1.
#[derive(Default)]
pub struct Link {
    /// The connection that each end believes to be open.
    pub at_peer: Option<u32>,
    pub at_rm: Option<u32>,
    pub made: u32,
    /// The newest that the RM has opened or seen the end of.
    pub newest_at_rm: u32,
    /// When the last packet arrives, at the peer and at the RM.
    pub busy_until: [Millis; 2],
    pub in_flight: u32,
}

/// Two RMs, and what their database holds of them.
pub struct Election {
    pub rms: [Candidate; 2],
    /// The one whose scheduler is up.
    pub leader: Option<usize>,
    pub epoch: u64,
    pub beat: u64,
    /// The RM that has last sent a beat, and on which of its connections.
    pub session: Option<(usize, u32)>,
    pub database_back: Millis,
}

pub struct Candidate {
    pub role: Role,
    pub connection: u32,
    pub frozen_until: Millis,
    pub cut_until: Millis,
}

#[derive(Clone, Copy)]
pub enum Role {
    Down,
    Standby(Watch),
    /// With its epoch.
    Leader(u64, Lease),
}
