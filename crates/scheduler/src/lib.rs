//! Every decision of the ResourceManager, as a state machine: messages and the time go in, and
//! actions come out. Internal: only `mr-sdk` is a public API.
//!
//! The messages of one peer must arrive in order, and each new connection must begin with
//! `register` or `attach`. Commands for a peer that is not connected may be dropped.

mod allocation;
mod application;
mod config;
mod endings;
mod failures;
mod headroom;
mod jobs;
pub mod lease;
mod limits;
mod masters;
mod messages;
mod nodes;
mod preemption;
mod queues;
mod refusals;
mod reloading;
mod restart;
mod resting;
mod room;
#[cfg(test)]
mod tests;
mod usage;
mod waiting;
mod wire;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use application::Application;
pub use config::{Config, ConfigError, QueueConfig};
use foldhash::fast::FixedState;
pub use limits::EXPIRY;
pub use messages::*;
use mr_core::Millis;
use mr_core::ids::{JobId, NodeId};
use mr_core::location::Location;
use nodes::Nodes;
use queues::Queues;
pub use refusals::Refusal;
use room::NodeKey;

pub struct Scheduler {
    min_allocation_mb: u64,
    last_job: JobId,
    nodes: Nodes,
    queues: Queues,
    /// Hashed, as each allocation looks here many times. No decision may depend on its order.
    applications: HashMap<JobId, Box<Application>, FixedState>,
    outputs: BTreeMap<Location, JobId>,
    /// A timer only prompts a look at its subject's own deadline, so a heartbeat need not move it.
    timers: BTreeSet<(Millis, Timer)>,
    /// The jobs whose requests or containers have changed since they were last told their headroom.
    owed_headroom: BTreeSet<JobId>,
    /// The jobs at the head of the line that found no room in the last round.
    blocked: Vec<queues::Blocked>,
    /// Those that an operator has drained, whether they are up or not.
    drained: BTreeSet<NodeId>,
    /// When containers were last looked for to take back.
    last_preemption: Option<Millis>,
    actions: Vec<Action>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Node(NodeKey),
    Job(JobId),
    Rest(NodeKey),
    Preemption,
}

impl Scheduler {
    /// `now` becomes part of every job's id.
    pub fn new(config: Config, now: Millis) -> Self {
        Self {
            min_allocation_mb: config.min_allocation_mb,
            last_job: JobId { cluster: now, number: 0 },
            nodes: Nodes::default(),
            queues: Queues::new(config.queues),
            applications: HashMap::default(),
            outputs: BTreeMap::new(),
            timers: BTreeSet::new(),
            owed_headroom: BTreeSet::new(),
            blocked: Vec::new(),
            drained: BTreeSet::new(),
            last_preemption: None,
            actions: Vec::new(),
        }
    }

    /// What the calls so far have decided, in the order in which it must be done.
    pub fn take_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }

    /// Whether no job or container is left anywhere in its state.
    pub fn is_idle(&self) -> bool {
        self.applications.is_empty()
            && self.outputs.is_empty()
            && self.queues.is_idle()
            && self.nodes.iter().all(nodes::Node::is_idle)
    }

    /// When `on_deadline` is next due.
    pub fn next_deadline(&self) -> Option<Millis> {
        self.timers.first().map(|(due, _)| *due)
    }

    pub fn on_deadline(&mut self, now: Millis) {
        while let Some(&(due, timer)) = self.timers.first()
            && due <= now
        {
            self.timers.pop_first();
            let deadline = match timer {
                Timer::Node(key) => self.nodes[key].deadline(),
                Timer::Rest(key) => self.nodes[key].failures.rests_until,
                Timer::Preemption => self.preemption_due(),
                Timer::Job(job) => self.applications.get(&job).and_then(|application| application.deadline()),
            };
            match (deadline, timer) {
                (None, _) => {}
                (Some(later), _) if later > now => self.timers.extend([(later, timer)]),
                (Some(_), Timer::Node(key)) => self.expire_node(key, now),
                (Some(_), Timer::Job(job)) => self.expire_job(job, now),
                (Some(_), Timer::Rest(key)) => self.nodes.set_rest(key, None),
                (Some(_), Timer::Preemption) => self.preempt(now),
            }
        }
        self.allocate(now);
    }

    fn notify(&mut self, notice: Notice) {
        self.actions.push(Action::Notice(notice));
    }
}
