//! The RM's shell around the real scheduler, and a watch on what it says.

use std::rc::Rc;

use mr_core::Millis;
use mr_core::ids::{ContainerId, JobId, NodeId};
use mr_core::resources::Resources;
use mr_proto::master_command::Command;
use mr_proto::master_message::Message;
use mr_scheduler::{
    Action, MasterCommand, NodeCommand, NodeMessage, Notice, RestoredJob, Scheduler, Stored, StoredJob,
};

use crate::Seen;
use crate::event::{Event, Packet, Peer, Process};
use crate::scenario::{JobPlan, pick};
use crate::verdict::JobRecord;
use crate::world::World;

impl World {
    pub fn rm_answers(&self) -> bool {
        self.rm.is_up && !self.frozen.contains(&Process::Rm)
    }

    pub fn crash_rm(&mut self) {
        if !self.rm.is_up {
            return;
        }
        self.tally.count(Seen::RmCrashes);
        if self.election.is_some() {
            self.crash_leader();
        }
        self.stop_rm();
        let outage = pick(&mut self.rng, &[10, 1000, 1000, 15_000]);
        self.within(outage, Event::StartRm);
    }

    /// Its run ends, with its process or with its lead.
    pub fn stop_rm(&mut self) {
        if !std::mem::take(&mut self.rm.is_up) {
            return;
        }
        self.trace(format_args!("the RM dies"));
        if self.store.crash(&mut self.rng) {
            self.tally.count(Seen::JournalTailsLost);
        }
        if self.scenario.only_rm_crashes {
            self.tasks.keys().for_each(|_| self.tally.count(Seen::AttemptsOutlivingTheRm));
        }
        self.rm.actions_left = None;
        self.close_all_at_rm();
        if let Some(election) = &mut self.election {
            election.leader = None;
            self.wake(&Process::Rm);
        }
    }

    /// Does nothing for one that is up.
    pub fn start_rm(&mut self) {
        match self.election {
            Some(_) => self.start_candidates(),
            None if !self.rm.is_up => self.restore_rm(),
            None => {}
        }
    }

    pub fn restore_rm(&mut self) {
        self.rm.is_up = true;
        self.trace(format_args!("the RM starts"));
        // The time is part of a job's id, and no real restart is over within a millisecond.
        let last_start = self.jobs.keys().next_back().map_or(0, |job| job.cluster);
        self.rm.scheduler = Scheduler::new(self.scenario.config.clone(), self.now.max(last_start + 1));
        self.rm.known_nodes = self.store.nodes.keys().cloned().collect();
        self.rm.awaited_nodes = self.rm.known_nodes.clone();
        self.rm.launched.retain(|(container, node), _| {
            self.nodes.get(node).is_some_and(|node| node.ledger.live().any(|(id, _)| id == *container))
        });
        if self.rm.known_nodes.len() < self.scenario.nodes.len() {
            self.jobs.values_mut().for_each(JobRecord::note_unknown_nodes);
        }
        let nodes = self.store.nodes.clone().into_iter().collect();
        let (drained, jobs) =
            (self.store.drained.iter().cloned().collect(), self.store.jobs.values().cloned().collect());
        self.feed_rm(|scheduler, now| scheduler.restore(nodes, drained, jobs, now));
    }

    pub fn submit(&mut self, plan: Rc<JobPlan>) {
        let knows_all = self.rm.known_nodes.len() == self.scenario.nodes.len();
        let submission = plan.submission(self.jobs.len());
        match self.rm.scheduler.submit(submission.clone(), self.now) {
            Ok(job) => {
                self.trace(format_args!("{job} is submitted: {plan:?}"));
                assert!(self.jobs.insert(job, JobRecord::new(plan)).is_none(), "two jobs are named {job}");
                if !knows_all {
                    self.record(job).note_unknown_nodes();
                }
                let (stored, nodes, usage) = Default::default();
                self.store.jobs.insert(job, RestoredJob { id: job, submission, stored, nodes, usage });
                self.carry_out_rm();
            }
            Err(refusal) => {
                assert!(!knows_all, "a job that the cluster can run was refused: {refusal}");
                self.tally.count(Seen::JobsRefused);
            }
        }
    }

    pub fn hear_node(&mut self, node: &NodeId, message: NodeMessage) {
        match &message {
            NodeMessage::Register(_) => {
                self.rm.known_nodes.insert(node.clone());
                self.rm.awaited_nodes.remove(node);
            }
            NodeMessage::Exited(container, _) => _ = self.rm.launched.remove(&(*container, node.clone())),
            _ => {}
        }
        self.feed_rm(|scheduler, now| scheduler.on_node(node, message, now));
    }

    pub fn hear_master(&mut self, master: ContainerId, message: Message) {
        let is_heeded = self.rm.scheduler.is_current(master);
        assert!(!(is_heeded && self.store.has_replaced(master)), "the RM heeds {master}, which was replaced");
        let for_scheduler = (&message).into();
        if let Message::Entries(batch) = message
            && is_heeded
        {
            self.store.append(master, batch);
            self.within(500, Event::Sync(master));
        }
        self.feed_rm(|scheduler, now| scheduler.on_master(master, for_scheduler, now));
    }

    pub fn acknowledge_entries(&mut self, master: ContainerId) {
        self.store.sync();
        self.send(
            &Peer::Master(master),
            Packet::ToMaster(Some(Command::EntriesStored(self.store.entries_of(master)))),
        );
    }

    pub fn feed_rm(&mut self, feed: impl FnOnce(&mut Scheduler, Millis)) {
        feed(&mut self.rm.scheduler, self.now);
        self.carry_out_rm();
    }

    fn carry_out_rm(&mut self) {
        for action in self.rm.scheduler.take_actions() {
            if self.rm.actions_left == Some(0) {
                self.tally.count(Seen::RmCrashesBetweenActions);
                return self.crash_rm();
            }
            self.rm.actions_left = self.rm.actions_left.map(|left| left - 1);
            let (peer, packet) = match action {
                Action::Store(stored) => {
                    self.trace(format_args!("RM stores {stored:?}"));
                    if let Stored::Job(job, stored) = &stored {
                        self.watch_job(*job, stored);
                    }
                    self.store.apply(stored);
                    continue;
                }
                Action::Node(node, command) => {
                    self.watch_caps(&node, &command);
                    (Peer::Node(node), Packet::ToNode(command.encode(|_| Default::default())))
                }
                Action::Master(master, command) => {
                    if let MasterCommand::NodeLost(node) = &command {
                        let is_in_use = self.rm.launched.keys().any(|(_, home)| home == node);
                        assert!(
                            !is_in_use,
                            "{master} is told that {node} is lost, though it is back at work"
                        );
                    }
                    let is_guess =
                        matches!(command, MasterCommand::Headroom(_)) && !self.rm.awaited_nodes.is_empty();
                    assert!(!is_guess, "{master} is told its headroom before every node has reported");
                    (
                        Peer::Master(master),
                        Packet::ToMaster(command.encode(|| Some(self.jobs[&master.job].plan.spec()))),
                    )
                }
                Action::Notice(notice) => {
                    self.on_notice(notice);
                    continue;
                }
            };
            let closes = matches!(packet, Packet::ToNode(None) | Packet::ToMaster(None));
            self.send(&peer, packet);
            if closes {
                self.close_at_rm(&peer);
            }
        }
    }

    fn watch_job(&mut self, job: JobId, stored: &StoredJob) {
        let master = self.masters.get(&ContainerId::master(job, stored.masters_launched));
        let is_running = master.is_some_and(|it| it.machine.job().is_some());
        let record = self.record(job);
        record.note_verdict(job, stored.verdict.as_ref().map(|verdict| verdict.state));
        record.has_lost_live_master = is_running && stored.master_node.is_none();
    }

    fn watch_caps(&mut self, node: &NodeId, command: &NodeCommand) {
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

    fn on_notice(&mut self, notice: Notice) {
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
