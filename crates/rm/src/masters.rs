//! The service that AMs call.

use mr_core::Millis;
use mr_core::ids::{ContainerId, NodeId};
use mr_proto::master_command::Command;
use mr_proto::master_message::Message;
use mr_proto::masters_server::Masters;
use mr_proto::{self as wire, Empty, JobState, Mode};
use mr_rpc::auth::Caller;
use mr_scheduler::{FinalState, MasterCommand, MasterMessage, OpenContainer, Outcome};
use tonic::{Request, Response, Status, Streaming};
use tracing::warn;

use crate::links::{self, Outbox, Replies};
use crate::nodes::parse_id;
use crate::state::{Rm, State};
use crate::store::{Batch, EntryCount, Survives, Write};

/// AMs are not read while this many steps wait for the disk.
const MAX_BACKLOG: Batch = 10_000;

#[tonic::async_trait]
impl Masters for Rm {
    type AttachStream = Replies<wire::MasterCommand>;

    type ReadJournalStream = Replies<wire::JournalPage>;

    async fn read_journal(
        &self,
        request: Request<wire::JournalRequest>,
    ) -> Result<Response<Self::ReadJournalStream>, Status> {
        let job = Caller::of(&request)?.require_job(&request.get_ref().job)?;
        let rm = self.clone();
        Ok(links::stream(|out| async move {
            let mut from = 0;
            loop {
                let page = rm.read(move |database| database.journal(job, from)).await?;
                if page.items.is_empty() {
                    return Ok(());
                }
                from = page.next;
                out.send(wire::JournalPage { records: page.items }).await?;
            }
        }))
    }

    async fn attach(
        &self,
        request: Request<Streaming<wire::MasterMessage>>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        let caller = Caller::of(&request)?;
        let (outbox, replies) = links::link();
        tokio::spawn(self.clone().serve_master(caller, request.into_inner(), outbox));
        Ok(replies)
    }
}

impl Rm {
    async fn serve_master(
        self,
        caller: Caller,
        mut inbox: Streaming<wire::MasterMessage>,
        outbox: Outbox<wire::MasterCommand>,
    ) {
        let Ok(Some(first)) = inbox.message().await else { return };
        let master = match identify(caller, &first) {
            Ok(master) => master,
            Err(status) => return drop(outbox.try_send(Err(status))),
        };
        let ticket = self.lock().masters.open(master, outbox);
        let mut next = Some(first);
        while let Some(message) = next
            && self.stored(MAX_BACKLOG).await.is_ok()
            && self.lock().masters.is_current(&master, &ticket)
        {
            self.step(|state, now| state.on_master(master, message, now));
            next = inbox.message().await.ok().flatten();
        }
        let masters = &mut self.lock().masters;
        if masters.is_current(&master, &ticket) {
            masters.close(&master, Status::unavailable("the stream has ended"));
        }
    }
}

pub fn outcome_of(finish: wire::Finish) -> Outcome {
    let state = match finish.state() {
        JobState::Succeeded => FinalState::Succeeded,
        JobState::Killed => FinalState::Killed,
        JobState::Failed | JobState::Waiting | JobState::Running => FinalState::Failed,
    };
    Outcome::new(state, finish.diagnostics)
}

pub fn finish_of(Outcome { state, diagnostics }: Outcome) -> wire::Finish {
    let state = match state {
        FinalState::Succeeded => JobState::Succeeded,
        FinalState::Failed => JobState::Failed,
        FinalState::Killed => JobState::Killed,
    };
    wire::Finish::new(state, diagnostics)
}

fn identify(caller: Caller, first: &wire::MasterMessage) -> Result<ContainerId, Status> {
    let Some(Message::Attach(attachment)) = &first.message else {
        return Err(Status::invalid_argument("an AM's first message must be its attachment"));
    };
    let master: ContainerId = parse_id(&attachment.container)?;
    caller.require_job(&master.job.to_string())?;
    Ok(master)
}

impl State {
    fn on_master(&mut self, master: ContainerId, message: wire::MasterMessage, now: Millis) {
        // An AM that has been replaced changes no record. Whatever it says, it is dismissed.
        let message = match message.message.filter(|_| self.scheduler.is_current(master)) {
            None | Some(Message::Heartbeat(_)) => MasterMessage::Heartbeat,
            Some(Message::Attach(wire::Attachment { address, open, .. })) => {
                let read = |open: wire::OpenContainer| OpenContainer {
                    request: open.request.unwrap_or_default().into(),
                    node: (!open.node.is_empty()).then(|| NodeId::new(&open.node)),
                };
                MasterMessage::Attach { address, open: open.into_iter().map(read).collect() }
            }
            Some(Message::Allocate(wire::Allocation { requests, releases })) => {
                MasterMessage::Allocate { requests: requests.into_iter().map(Into::into).collect(), releases }
            }
            Some(Message::Avoid(avoid)) => {
                MasterMessage::Avoid(avoid.nodes.iter().map(|node| NodeId::new(node)).collect())
            }
            Some(Message::Progress(progress)) => {
                let is_uber = progress.mode() == Mode::Uber;
                if let Some(live) = self.live.get_mut(&master.job) {
                    live.job_log.on_progress(master.job, &progress, now);
                }
                self.update(master.job, |record| record.report.progress = Some(progress));
                if is_uber { MasterMessage::RunsAlone } else { MasterMessage::Heartbeat }
            }
            Some(Message::Entries(batch)) => {
                self.store_entries(master, batch, now);
                MasterMessage::Heartbeat
            }
            Some(Message::Propose(proposal)) => MasterMessage::Propose(outcome_of(proposal)),
            Some(Message::Finish(finish)) => MasterMessage::Finish(outcome_of(finish)),
        };
        self.scheduler.on_master(master, message, now);
    }

    /// Skips the entries that have come before.
    fn store_entries(&mut self, master: ContainerId, batch: wire::EntryBatch, now: Millis) {
        let (job, known) = (master.job, self.entries_of(master));
        let Some(repeated) = known.checked_sub(batch.first) else {
            // A power cut has taken entries that the AM no longer has. A journal must have no gap, so
            // this AM is heard no more, and the next goes on from what is there.
            warn!(%job, container = %master, "the AM's latest entries were lost, so it is replaced");
            let refusal = format!("the RM has lost entries of {master}, as after a power cut");
            return self.masters.close(&master, Status::failed_precondition(refusal));
        };
        let new = batch.entries.into_iter().skip(repeated as usize);
        let count = EntryCount { master_attempt: master.master_attempt, entries: known + new.len() as u64 };
        let Some(live) = self.live.get_mut(&job) else { return };
        live.entries = count;
        let mut records = Vec::new();
        for entry in new.filter_map(|entry| entry.entry) {
            match entry {
                wire::entry::Entry::Event(event) => {
                    if let Some(live) = self.live.get_mut(&job) {
                        live.job_log.on_event(job, &event, now);
                    }
                    self.add_event(job, event);
                }
                wire::entry::Entry::Record(bytes) => records.push(bytes),
            }
        }
        self.store.write(Write::Entries(job, records, count), Survives::Process);
        self.confirm_entries(master);
    }

    fn entries_of(&self, master: ContainerId) -> u64 {
        let count = self.live.get(&master.job).map(|live| live.entries);
        count.filter(|count| count.master_attempt == master.master_attempt).map_or(0, |count| count.entries)
    }

    fn confirm_entries(&mut self, master: ContainerId) {
        let command = Some(Command::EntriesStored(self.entries_of(master)));
        let letter = self.masters.address(master, Ok(wire::MasterCommand { command }));
        self.once_all_is_stored(|state| state.masters.deliver(letter));
    }

    pub fn command_master(&mut self, master: ContainerId, command: MasterCommand) {
        let command = match command {
            MasterCommand::Attached(verdict) => {
                let Some(live) = self.live.get(&master.job) else { return };
                let attached =
                    wire::Attached { spec: Some(live.spec.clone()), verdict: verdict.map(finish_of) };
                // The scheduler cannot know whether the RM's last run lived to record the start.
                if let Some(node) = live.stored.master_node.clone() {
                    self.record_start(master, &node);
                }
                self.send_master(master, Ok(Command::Attached(attached)));
                return self.confirm_entries(master);
            }
            MasterCommand::Granted(number, node) => {
                Command::Granted(wire::Granted { number, node: node.to_string() })
            }
            MasterCommand::Ended(number, exit) => {
                Command::Ended(wire::Ended { number, exit: Some(exit.into()) })
            }
            MasterCommand::Headroom(headroom) => Command::Headroom(headroom.into()),
            MasterCommand::Kill(reason) => Command::Kill(reason),
            MasterCommand::Verdict(outcome) => Command::Verdict(finish_of(outcome)),
            MasterCommand::FinishStored => Command::FinishStored(Empty {}),
            MasterCommand::NodeLost(node) => Command::NodeLost(node.to_string()),
            MasterCommand::Dismiss => {
                let refusal = format!("{master} is not the AM of a live job");
                return self.send_master(master, Err(Status::failed_precondition(refusal)));
            }
        };
        self.send_master(master, Ok(command));
    }

    fn send_master(&mut self, master: ContainerId, content: Result<Command, Status>) {
        let content = content.map(|command| wire::MasterCommand { command: Some(command) });
        let letter = self.masters.address(master, content);
        self.in_turn(|state| state.masters.deliver(letter));
    }
}
