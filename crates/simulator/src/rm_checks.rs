//! What must hold of all that the scheduler stores, commands and reports.

use mr_core::ids::{ContainerId, JobId, NodeId};
use mr_core::resources::Resources;
use mr_scheduler::{MasterCommand, NodeCommand, Notice, StoredJob};

use crate::Seen;
use crate::world::World;

impl World {
    pub fn watch_job(&mut self, job: JobId, stored: &StoredJob) {
        let master = self.masters.get(&ContainerId::master(job, stored.masters_launched));
        let is_running = master.is_some_and(|it| it.machine.job().is_some());
        let record = self.record(job);
        record.note_verdict(job, stored.verdict.as_ref().map(|verdict| verdict.state));
        record.has_lost_live_master = is_running && stored.master_node.is_none();
    }

    pub fn check_node_command(&mut self, node: &NodeId, command: &NodeCommand) {
        match command {
            NodeCommand::Stop(container) => _ = self.rm.launched.remove(&(*container, node.clone())),
            NodeCommand::Launch(launch) => {
                let is_exposed = self.jobs[&launch.container.job].plan.needs_isolation
                    && !self.scenario.isolating.contains(node);
                assert!(!is_exposed, "{} is launched on {node}, which does not isolate it", launch.container);
                self.rm.launched.insert((launch.container, node.clone()), launch.size);
                let queue_of = |container: &ContainerId| &self.jobs[&container.job].plan.queue;
                let queue = queue_of(&launch.container);
                let in_queue = self.rm.launched.iter().filter(|((id, _), _)| queue_of(id) == queue);
                let used = in_queue.fold(Resources::ZERO, |sum, (_, size)| sum + *size);
                let cap = self.scenario.config.queues[queue].cap;
                assert!(used.fits_in(cap), "the queue {queue} holds {used}, over its cap of {cap}");
            }
            _ => {}
        }
    }

    pub fn check_master_command(&self, master: ContainerId, command: &MasterCommand) {
        if let MasterCommand::NodeLost(node) = command {
            let is_in_use = self.rm.launched.keys().any(|(_, home)| home == node);
            assert!(!is_in_use, "{master} is told that {node} is lost, though it is back at work");
        }
        let is_guess = matches!(command, MasterCommand::Headroom(_)) && !self.rm.awaited_nodes.is_empty();
        assert!(!is_guess, "{master} is told its headroom before every node has reported");
    }

    pub fn on_notice(&mut self, notice: Notice) {
        self.trace(format_args!("RM: {notice:?}"));
        match notice {
            Notice::NodeLost { node, .. } => self.on_node_gone(&node, Seen::NodesLost),
            Notice::NodeLeft { node } => self.on_node_gone(&node, Seen::NodesLeft),
            Notice::NodeHealth { problem: Some(_), .. } => self.tally.count(Seen::NodesUnhealthy),
            Notice::NodeHealth { problem: None, .. } => self.tally.count(Seen::NodesWellAgain),
            Notice::JobQueuedAgain { job, reason, is_for_room } => {
                self.tally.count(Seen::AmsQueuedAgain);

                // Each loss is judged once, though every restart queues a job that still waits again.
                let is_cut_short = std::mem::take(&mut self.record(job).has_lost_live_master) && !is_for_room;
                assert!(
                    !(self.scenario.only_rm_crashes && is_cut_short),
                    "a restart of the RM has cost {job} its AM: {reason}"
                );
            }
            Notice::JobEnded { job, outcome, is_unfinished, .. } => {
                let mut within_reach =
                    self.rm.launched.keys().filter(|(_, node)| !self.rm.awaited_nodes.contains(node));
                let is_left = within_reach.any(|(container, _)| container.job == job);
                assert!(!is_left, "{job} has ended with a container that was not told to stop");
                self.store.jobs.remove(&job);
                let seen = self.record(job).end(job, outcome, is_unfinished);
                self.tally.count(seen);
                self.note_progress();
            }
            Notice::Preempted { job, queue, .. } => {
                self.tally.count(Seen::PreemptionsForQueues);
                let own = &self.jobs[&job].plan.queue;
                assert!(
                    *own != queue && self.scenario.config.queues[&queue].preempt_after.is_some(),
                    "{job} of {own} gives way to {queue}"
                );
            }
            Notice::NodeRests { .. } => self.tally.count(Seen::NodesResting),
            Notice::NodeJoined { .. } | Notice::JobStarted { .. } => {}
        }
    }

    fn on_node_gone(&mut self, node: &NodeId, seen: Seen) {
        self.tally.count(seen);
        assert!(!self.scenario.only_rm_crashes, "a restart of the RM has cost it {node}");
        self.rm.awaited_nodes.remove(node);
        self.rm.launched.retain(|(_, home), _| home != node);
    }

    /// For a moment when no message is on its way between the two.
    pub fn compare_requests(&mut self, master: ContainerId) {
        self.tally.count(Seen::SettledComparisons);
        let machine = &self.masters[&master].machine;
        let unsent = machine.unsent_releases();
        assert!(
            unsent.is_empty() || machine.next_deadline().is_some(),
            "{master} will never release {unsent:?}"
        );
        let at_rm =
            || self.rm.scheduler.outstanding_requests(master.job).filter(|number| !unsent.contains(number));
        let at_master = || {
            self.masters[&master]
                .slots
                .iter()
                .filter(|(_, attempt)| attempt.is_none())
                .map(|(number, _)| *number)
        };
        assert!(
            at_rm().eq(at_master()),
            "the RM has the requests {:?} of {master}, which waits for {:?}",
            at_rm().collect::<Vec<_>>(),
            at_master().collect::<Vec<_>>()
        );
    }
}
