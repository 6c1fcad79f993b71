//! The RM's shell around the real scheduler.

use std::rc::Rc;

use mr_core::Millis;
use mr_core::ids::{ContainerId, NodeId};
use mr_proto::master_command::Command;
use mr_proto::master_message::Message;
use mr_scheduler::{Action, NodeMessage, RestoredJob, Scheduler, Stored};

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
                    self.check_node_command(&node, &command);
                    (Peer::Node(node), Packet::ToNode(command.encode(|_| Default::default())))
                }
                Action::Master(master, command) => {
                    self.check_master_command(master, &command);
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
}
