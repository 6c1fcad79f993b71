//! The whole cluster at one moment.

use mr_core::resources::Resources;
use mr_proto::{NodeReport, NodeState};
use mr_scheduler::QueueStatus;

use crate::live_jobs::Totals;
use crate::rm::Rm;

pub struct Overview {
    pub nodes: Vec<NodeReport>,
    pub queues: Vec<QueueStatus>,
    pub totals: Totals,
    /// What the nodes can hold: all of a running one, and of the others only what they still run.
    pub capacity: Resources,
    pub used: Resources,
    pub containers: u64,
}

impl Overview {
    pub fn of(rm: &Rm) -> Self {
        let nodes = crate::reports::node_reports(rm);
        let (mut capacity, mut used, mut containers) = (Resources::ZERO, Resources::ZERO, 0);
        for node in &nodes {
            let offered = if node.state() == NodeState::Running { node.capacity } else { node.used };
            capacity += offered.unwrap_or_default().into();
            used += node.used.unwrap_or_default().into();
            containers += u64::from(node.containers);
        }
        let state = rm.lock();
        let (queues, totals) = (state.scheduler.queue_statuses(), state.jobs.totals);
        Self { nodes, queues, totals, capacity, used, containers }
    }

    pub fn nodes_that_are(&self, state: NodeState) -> u64 {
        self.nodes.iter().filter(|node| node.state() == state).count() as u64
    }

    pub fn over_queues(&self, figure: fn(&QueueStatus) -> usize) -> usize {
        self.queues.iter().map(figure).sum()
    }
}
