//! What befalls processes, links and files until the cluster heals. Tasks draw their own endings.

use mr_core::Millis;
use mr_core::allocation::{Exit, ExitCause};
use mr_core::ids::{ContainerId, JobId, NodeId};
use mr_proto::node_message::Message;
use mr_scheduler::EXPIRY;

use crate::Seen;
use crate::event::{Event, Fault, Packet, Peer, Process};
use crate::scenario::{Rates, chance, pick};
use crate::staging::Output;
use crate::world::World;

/// Each with the most of it that a run may have, and the percentage of runs that may have any.
const FAULTS: [(Fault, u32, u32); 22] = [
    (Fault::BreakNodeLink, 12, 50),
    (Fault::BreakMasterLink, 12, 50),
    (Fault::CutOffNode, 3, 30),
    (Fault::PartitionNode, 2, 20),
    (Fault::PartitionMaster, 2, 20),
    (Fault::PartitionRm, 1, 10),
    (Fault::CrashNode, 2, 40),
    (Fault::CrashMaster, 4, 40),
    (Fault::CrashRm, 6, 50),
    (Fault::CrashAll, 1, 10),
    (Fault::FreezeNode, 3, 20),
    (Fault::FreezeMaster, 3, 20),
    (Fault::FreezeRm, 2, 15),
    (Fault::CutRmFromDatabase, 3, 30),
    (Fault::RestartDatabase, 3, 30),
    (Fault::StopNode, 3, 30),
    (Fault::SickenNode, 3, 30),
    (Fault::DrainNode, 3, 30),
    (Fault::WipeNode, 8, 50),
    (Fault::LoseStagedFile, 2, 15),
    (Fault::TakeOutputName, 1, 10),
    (Fault::KillJob, 2, 50),
];

/// A commit is short, so these are aimed at it.
const AIMED_FAULTS: [Fault; 11] = [
    Fault::CrashMaster,
    Fault::CrashMaster,
    Fault::CrashNode,
    Fault::CrashRm,
    Fault::CrashAll,
    Fault::FreezeNode,
    Fault::FreezeNode,
    Fault::FreezeNode,
    Fault::FreezeNode,
    Fault::PartitionNode,
    Fault::KillJob,
];

impl World {
    pub fn plan_faults(&mut self) {
        for (fault, most, percent) in FAULTS {
            let is_on = if self.scenario.only_rm_crashes {
                fault == Fault::CrashRm
            } else {
                chance(&mut self.rng, percent)
            };
            let count = if is_on { self.rng.u32(..=most) } else { 0 };
            (0..count).for_each(|_| self.within(self.scenario.heals_at, Event::Fault(fault, None)));
        }
    }

    /// For an AM that is between two steps of taking over or ending its job.
    pub fn maybe_aim_fault(&mut self, master: ContainerId) {
        if chance(&mut self.rng, self.scenario.rates.aimed_faults) {
            let fault = if self.scenario.only_rm_crashes {
                Fault::CrashRm
            } else {
                pick(&mut self.rng, &AIMED_FAULTS)
            };
            self.tally.count(Seen::AimedFaults);
            self.within(self.scenario.longest_step, Event::Fault(fault, Some(master)));
        }
    }

    /// It strikes `target`, its node or its job. With none, it picks a victim.
    pub fn inflict(&mut self, fault: Fault, target: Option<ContainerId>) {
        if self.is_healed {
            return;
        }
        let target = target.filter(|target| self.masters.contains_key(target));
        let home = target.map(|target| self.masters[&target].node.clone());
        let node = home.or_else(|| self.rng.choice(self.nodes.keys()).cloned());
        let master = target.or_else(|| self.rng.choice(self.masters.keys()).copied());
        let job = target.map(|it| it.job).or_else(|| self.rng.choice(self.store.jobs.keys()).copied());
        let short = pick(&mut self.rng, &[10, 300, 1500]);
        let long =
            if target.is_some() { 3 * EXPIRY } else { pick(&mut self.rng, &[2000, 2 * EXPIRY, 3 * EXPIRY]) };
        self.trace(format_args!("fault: {fault:?}, of {node:?} or {master:?} or {job:?}"));
        match (fault, node, master, job) {
            (Fault::BreakNodeLink, Some(node), ..) => self.break_link(Peer::Node(node), short),
            (Fault::BreakMasterLink, _, Some(master), _) => self.break_link(Peer::Master(master), short),
            (Fault::CutOffNode, Some(node), ..) => self.cut_off(node, 2 * EXPIRY),
            (Fault::PartitionNode, Some(node), ..) => self.partition_node(node, long),
            (Fault::PartitionMaster, _, Some(master), _) => self.partition_master(master, long),
            (Fault::PartitionRm, ..) => {
                self.live_nodes().into_iter().for_each(|it| self.partition_node(it, long))
            }
            (Fault::CrashNode, Some(node), ..) => self.take_down(node),
            (Fault::CrashMaster, _, Some(master), _) => {
                self.tally.count(Seen::AmCrashes);
                self.note_trouble(master);
                let node = self.master(master).node.clone();
                self.exit(&node, master, Exit::new(ExitCause::Failed, "it crashed"));
            }
            (Fault::CrashRm, ..) if self.rng.bool() => self.rm.actions_left = Some(self.rng.u32(..12)),
            (Fault::CrashRm, ..) => self.crash_rm(),
            (Fault::CrashAll, ..) => {
                self.tally.count(Seen::Blackouts);
                self.crash_rm();
                self.live_nodes().into_iter().for_each(|node| self.take_down(node));
            }
            (Fault::FreezeNode, Some(node), ..) => self.freeze(Process::Node(node), long),
            (Fault::FreezeMaster, _, Some(master), _) => self.freeze(Process::Master(master), long),
            (Fault::FreezeRm | Fault::CutRmFromDatabase | Fault::RestartDatabase, ..)
                if self.election.is_some() =>
            {
                self.disturb_election(fault, long)
            }
            (Fault::FreezeRm, ..) => self.freeze(Process::Rm, long),
            (Fault::StopNode, Some(node), ..) => {
                self.send(&Peer::Node(node.clone()), Packet::FromNode(Message::Leaving(Default::default())));
                self.take_down(node);
            }
            (Fault::SickenNode, Some(node), ..) => {
                self.set_problem(&node, Some("its disk is full".into()));
                self.within(long, Event::Cure(node));
            }
            (Fault::DrainNode, Some(node), ..) => {
                self.drain(&node, true);
                self.within(long, Event::Undrain(node));
            }
            (Fault::WipeNode, Some(node), ..) => {
                _ = self.nodes.entry(node).and_modify(|it| it.outputs.clear())
            }
            (Fault::LoseStagedFile, .., Some(job)) => {
                self.jobs
                    .entry(job)
                    .and_modify(|record| record.may_fail |= record.disk.lose_file(&mut self.rng));
            }
            (Fault::TakeOutputName, .., Some(job)) if self.jobs[&job].disk.output.is_none() => {
                let record = self.record(job);
                (record.disk.output, record.may_fail) = (Some(Output::Foreign), true);
            }
            (Fault::KillJob, .., Some(job)) if self.rm_answers() => self.kill(job),
            _ => {}
        }
    }

    fn live_nodes(&self) -> Vec<NodeId> {
        self.nodes.keys().cloned().collect()
    }

    pub fn masters_on(&self, node: &NodeId) -> Vec<ContainerId> {
        self.masters.iter().filter(|(_, master)| master.node == *node).map(|(id, _)| *id).collect()
    }

    /// The RM may count this AM's end against its job.
    pub fn note_trouble(&mut self, master: ContainerId) {
        self.record(master.job).troubled_masters.insert(master.master_attempt);
    }

    fn kill(&mut self, job: JobId) {
        self.record(job).is_killed = true;
        self.feed_rm(|scheduler, now| scheduler.kill(job, "killed on request", now));
        assert!(!self.rm.is_up || self.store.has_verdict(job), "the kill of {job} is not stored");
    }

    pub fn drain(&mut self, node: &NodeId, is_draining: bool) {
        if self.rm_answers() {
            self.tally.count(if is_draining { Seen::Drains } else { Seen::Undrains });
            self.feed_rm(|scheduler, now| _ = scheduler.drain(node, is_draining, now));
        }
    }

    fn break_link(&mut self, peer: Peer, outage: Millis) {
        self.tally.count(Seen::Breaks);
        self.reconnect(peer, outage);
    }

    fn cut_off(&mut self, node: NodeId, outage: Millis) {
        self.nodes.entry(node.clone()).and_modify(|node| node.is_cut_off = true);
        self.break_link(Peer::Node(node), outage);
    }

    fn partition_node(&mut self, node: NodeId, outage: Millis) {
        self.masters_on(&node).into_iter().for_each(|master| self.partition_master(master, outage));
        self.cut_off(node, outage);
    }

    fn partition_master(&mut self, master: ContainerId, outage: Millis) {
        self.tally.count(Seen::AmPartitions);
        self.note_trouble(master);
        self.break_link(Peer::Master(master), outage);
    }

    fn take_down(&mut self, node: NodeId) {
        self.end_node(&node);
        self.hang_up(&Peer::Node(node.clone()), EXPIRY);
        let outage = pick(&mut self.rng, &[500, 3 * EXPIRY]);
        self.within(outage, Event::StartNode(node));
    }

    /// Messages are still slow, and what is damaged or hanging stays so.
    pub fn heal(&mut self) {
        self.trace(format_args!("the cluster heals"));
        (self.is_healed, self.rm.actions_left, self.scenario.bad_node) = (true, None, None);
        self.scenario.rates = Rates { max_delay: self.scenario.rates.max_delay, ..Rates::default() };
        if self.election.is_some() {
            self.heal_election();
        }
        self.start_rm();
        self.wake_all();
        for node in self.scenario.nodes.keys().cloned().collect::<Vec<_>>() {
            self.set_problem(&node, None);
            if self.store.drained.contains(&node) {
                self.after(0, Event::Undrain(node.clone()));
            }
            self.start_node(node);
        }
    }
}
