//! Carrying out what the scheduler decides. No command leaves before the state that it depends on is stored.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use mr_core::Millis;
use mr_core::ids::{ContainerId, JobId, NodeId};
use mr_proto as wire;
use mr_proto::master_command::Command;
use mr_proto::master_message::Message;
use mr_scheduler::{Action, Launch, MasterCommand, MasterMessage, NodeCommand, Scheduler};
use tokio::sync::watch;
use tonic::Status;
use tracing::{debug, warn};

use crate::alike_nodes::AlikeNodes;
use crate::database::Batch;
use crate::files::ShippedFiles;
use crate::leadership::Leadership;
use crate::links::{Addressed, Links};
use crate::live_jobs::{EndedJob, LiveJobs};

pub struct State {
    pub scheduler: Scheduler,
    /// The digests of those that nodes have been fetching since `slow_starts` last looked.
    pub files_being_sent: HashSet<String>,
    pub alike_nodes: AlikeNodes,
    /// For each job whose logs are being kept, what closes once they all are.
    pub log_keepers: HashMap<JobId, watch::Receiver<()>>,
    pub jobs: LiveJobs,
    pub nodes: Links<NodeId, wire::NodeCommand>,
    pub masters: Links<ContainerId, wire::MasterCommand>,
    files: Arc<ShippedFiles>,
    /// What is to be done once each batch is committed.
    held: BTreeMap<Batch, Vec<Effect>>,
    /// The last batch whose effects are done.
    released: Batch,
    /// None if this RM is the only one.
    leadership: Option<Arc<Leadership>>,
    /// Its lease has run out since effects were last released. Later ones must not overtake those that were held then.
    is_paused: bool,
}

enum Effect {
    Node(Addressed<NodeId, wire::NodeCommand>),
    Master(Addressed<ContainerId, wire::MasterCommand>),
    ShowEnd(Box<EndedJob>),
}

impl State {
    pub fn new(
        scheduler: Scheduler,
        jobs: LiveJobs,
        files: Arc<ShippedFiles>,
        leadership: Option<Arc<Leadership>>,
    ) -> Self {
        let (files_being_sent, alike_nodes, log_keepers, nodes, masters, held, released) = Default::default();
        Self {
            scheduler,
            files_being_sent,
            log_keepers,
            alike_nodes,
            jobs,
            nodes,
            masters,
            files,
            held,
            released,
            leadership,
            is_paused: false,
        }
    }

    /// All that was written since the last call is stored whole or not at all.
    pub fn carry_out(&mut self) {
        let mut actions = self.scheduler.take_actions();
        // Writes go first: the command that tells of a job's end may come before its notice.
        actions.sort_by_key(|action| matches!(action, Action::Node(..) | Action::Master(..)));
        for action in actions {
            match action {
                Action::Store(stored) => self.jobs.store_for_scheduler(stored),
                Action::Notice(notice) => {
                    if let Some(ended) = self.jobs.on_notice(notice) {
                        self.hold(self.jobs.database.latest(), Effect::ShowEnd(ended.into()));
                    }
                }
                Action::Node(node, command) => self.command_node(node, command),
                Action::Master(master, command) => self.command_master(master, command),
            }
        }
        self.jobs.database.close_batch();
    }

    pub fn store_usage(&mut self, now: Millis) {
        for job in Vec::from_iter(self.jobs.all().keys().copied()) {
            self.scheduler.usage(job, now).into_iter().for_each(|usage| self.jobs.store_usage(job, usage));
        }
    }

    pub fn on_master(&mut self, master: ContainerId, message: wire::MasterMessage, now: Millis) {
        // An AM that has been replaced changes no record. Whatever it says, it is dismissed.
        let message = message.message.filter(|_| self.scheduler.is_current(master));
        let for_scheduler = message.as_ref().map_or(MasterMessage::Heartbeat, Into::into);
        match message {
            Some(Message::Progress(progress)) => self.jobs.on_progress(master.job, progress, now),
            Some(Message::Entries(batch)) => self.on_entries(master, batch, now),
            _ => {}
        }
        self.scheduler.on_master(master, for_scheduler, now);
    }

    fn on_entries(&mut self, master: ContainerId, batch: wire::EntryBatch, now: Millis) {
        if self.jobs.on_entries(master, batch, now) {
            return self.confirm_entries(master);
        }
        // A power cut has taken entries that the AM no longer has. A journal must have no gap, so
        // this AM is heard no more, and the next goes on from what is there.
        warn!(job = %master.job, container = %master, "the AM's latest entries were lost, so it is replaced");
        let refusal = format!("the RM has lost entries of {master}, as after a power cut");
        self.masters.close(&master, Status::failed_precondition(refusal));
    }

    fn confirm_entries(&mut self, master: ContainerId) {
        let command = Some(Command::EntriesStored(self.jobs.entries_of(master)));
        let message = self.masters.address(master, Ok(wire::MasterCommand { command }));
        self.hold(self.jobs.database.latest(), Effect::Master(message));
    }

    fn command_master(&mut self, master: ContainerId, command: MasterCommand) {
        let (is_attached, job) =
            (matches!(command, MasterCommand::Attached(_)), self.jobs.all().get(&master.job));
        let node = job.filter(|_| is_attached).and_then(|job| job.stored.master_node.clone());
        let content = command
            .encode(|| Some(job?.spec.clone()))
            .map(|command| wire::MasterCommand { command: Some(command) });
        // The scheduler cannot know whether the RM's last run lived to record the start.
        node.into_iter().for_each(|node| self.jobs.record_start(master, &node));
        let dismissal = || Status::failed_precondition(format!("{master} is not the AM of a live job"));
        let message = self.masters.address(master, content.ok_or_else(dismissal));
        self.hold(self.jobs.database.barrier, Effect::Master(message));
        if is_attached {
            self.confirm_entries(master);
        }
    }

    fn command_node(&mut self, node: NodeId, command: NodeCommand) {
        if let NodeCommand::Launch(launch) = &command {
            debug!(job = %launch.container.job, %node, container = %launch.container, "container launched");
        }
        let of_job = |launch: &Launch| {
            let Some(job) = self.jobs.all().get(&launch.container.job) else {
                return wire::Launch::default();
            };
            let files = if launch.is_first { job.files.clone() } else { Vec::new() };
            wire::Launch {
                files,
                user_number: job.user_number,
                is_restricted: job.named_user.is_some(),
                ..wire::Launch::default()
            }
        };
        let content = command.encode(of_job).map(|command| wire::NodeCommand { command: Some(command) });
        let content = content.ok_or_else(|| Status::unavailable("the RM has given this node up as lost"));
        self.hold(self.jobs.database.barrier, Effect::Node(self.nodes.address(node, content)));
    }

    /// Commands keep their order, as each waits for a batch that is no earlier than the last one's.
    fn hold(&mut self, batch: Batch, effect: Effect) {
        self.is_paused |= !self.may_act();
        if batch > self.released || self.is_paused {
            self.held.entry(batch).or_default().push(effect)
        } else {
            self.perform(effect)
        }
    }

    fn may_act(&self) -> bool {
        self.leadership.as_ref().is_none_or(|leadership| leadership.may_act())
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    fn perform(&mut self, effect: Effect) {
        match effect {
            Effect::Node(message) => self.nodes.deliver(message),
            Effect::Master(message) => self.masters.deliver(message),
            Effect::ShowEnd(ended) => {
                self.files.index().release(&ended.live.files);
                self.jobs.show_end(*ended);
            }
        }
    }

    pub fn release(&mut self, committed: Batch) {
        (self.released, self.is_paused) = (committed, !self.may_act());
        while let Some(entry) =
            self.held.first_entry().filter(|entry| !self.is_paused && *entry.key() <= committed)
        {
            entry.remove().into_iter().for_each(|effect| self.perform(effect));
        }
    }
}
