//! The AM's stream to the RM. It remembers whatever the RM has not confirmed, and says it again on
//! each new connection, so that the driver never sees a break.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use mr_core::allocation::Request;
use mr_core::ids::{ContainerId, NodeId};
use mr_job::{Input, Ledger};
use mr_proto::master_command::Command;
use mr_proto::master_message::Message;
use mr_proto::masters_client::MastersClient;
use mr_proto::{
    Allocation, Attachment, Empty, Entry, EntryBatch, Finish, MasterMessage, OpenContainer, Progress,
};
use mr_rpc::channel::{self, Backoff, Connection};
use prost::Message as _;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Status;
use tracing::{info, warn};

use crate::supervisor::{Inbox, Notice};

/// How long an AM goes on without its RM.
const PATIENCE: Duration = Duration::from_secs(360);
/// A batch ends with the entry that takes it past this.
const BATCH_BYTES: usize = mr_rpc::CHUNK_BYTES;

enum Outgoing {
    Listening(String),
    Allocate(Vec<Request>, Vec<u32>),
    Avoid(Vec<NodeId>),
    Report(Box<Option<Progress>>, Vec<Entry>),
    Propose(Finish),
    Finish(Finish),
}

/// The driver's end. If the link has ended, the process is about to, so sends cannot fail.
#[derive(Clone)]
pub struct RmLink(mpsc::UnboundedSender<Outgoing>);

impl RmLink {
    pub fn listening(&self, address: String) {
        let _ = self.0.send(Outgoing::Listening(address));
    }

    pub fn allocate(&self, requests: Vec<Request>, releases: Vec<u32>) {
        let _ = self.0.send(Outgoing::Allocate(requests, releases));
    }

    pub fn avoid(&self, nodes: Vec<NodeId>) {
        let _ = self.0.send(Outgoing::Avoid(nodes));
    }

    pub fn report(&self, progress: Option<Progress>, entries: Vec<Entry>) {
        let _ = self.0.send(Outgoing::Report(progress.into(), entries));
    }

    pub fn propose(&self, proposal: Finish) {
        let _ = self.0.send(Outgoing::Propose(proposal));
    }

    pub fn finish(&self, finish: Finish) {
        let _ = self.0.send(Outgoing::Finish(finish));
    }
}

/// The end that talks to the RM.
pub struct Session {
    own: ContainerId,
    outbox: mpsc::UnboundedReceiver<Outgoing>,
    inbox: Inbox,
    first_answer: Option<oneshot::Sender<mr_proto::Attached>>,
    address: String,
    ledger: Ledger,
    /// Those after the first `entries_stored`.
    entries: VecDeque<Entry>,
    entries_stored: u64,
    progress: Option<Progress>,
    proposal: Option<Finish>,
    finish: Option<Finish>,
    broken_since: Option<Instant>,
}

enum StreamEnd {
    Finished,
    /// The attachment has changed.
    Outdated,
}

impl Session {
    /// The RM's first answer arrives on `first_answer`.
    pub fn new(
        own: ContainerId,
        inbox: Inbox,
        first_answer: oneshot::Sender<mr_proto::Attached>,
    ) -> (Self, RmLink) {
        let (link, outbox) = mpsc::unbounded_channel();
        let session = Self {
            own,
            outbox,
            inbox,
            first_answer: Some(first_answer),
            address: String::new(),
            ledger: Ledger::default(),
            entries: VecDeque::new(),
            entries_stored: 0,
            progress: None,
            proposal: None,
            finish: None,
            broken_since: None,
        };
        (session, RmLink(link))
    }

    /// Returns once the RM has stored the job's end. Fails if the RM disowns this AM or stays away.
    pub async fn run(mut self, connection: Connection) -> Result<()> {
        let mut client = mr_rpc::client!(MastersClient, connection);
        let mut backoff = Backoff::default();
        loop {
            let status = match self.stream(&mut client).await {
                Ok(StreamEnd::Finished) => return Ok(()),
                Ok(StreamEnd::Outdated) => continue,
                Err(status) => status,
            };
            let cause = channel::describe(&status);
            if !channel::is_broken(&status) {
                bail!("the RM refused this AM: {cause}");
            }
            let since = self.broken_since.get_or_insert_with(|| {
                warn!(job = %self.own.job, cause, "cannot reach the RM; trying again");
                backoff = Backoff::default();
                Instant::now()
            });
            if since.elapsed() > PATIENCE {
                bail!("the AM could not reach the RM for {} s: {cause}", PATIENCE.as_secs());
            }
            backoff.wait().await;
        }
    }

    async fn stream(&mut self, client: &mut MastersClient<Connection>) -> Result<StreamEnd, Status> {
        // A connection that stops draining this queue fails its ping within seconds.
        let (queue, messages) = mpsc::unbounded_channel();
        let send = |message| drop(queue.send(MasterMessage { message: Some(message) }));
        self.replay().into_iter().for_each(send);
        let mut commands = client.attach(UnboundedReceiverStream::new(messages)).await?.into_inner();
        let mut heartbeat = tokio::time::interval(mr_rpc::HEARTBEAT);
        heartbeat.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        heartbeat.reset();
        loop {
            tokio::select! {
                command = commands.message() => match command?.ok_or(Status::unavailable("it ended the call"))?.command {
                    Some(Command::FinishStored(_)) => return Ok(StreamEnd::Finished),
                    Some(command) => self.obey(command),
                    None => {}
                },
                Some(outgoing) = self.outbox.recv() => match self.remember(outgoing) {
                    Some(messages) => messages.into_iter().for_each(send),
                    None => return Ok(StreamEnd::Outdated),
                },
                _ = heartbeat.tick() => send(Message::Heartbeat(Empty {})),
            }
        }
    }

    fn replay(&self) -> Vec<Message> {
        let open = self.ledger.open().map(|(request, node)| OpenContainer {
            request: Some((*request).into()),
            node: node.as_ref().map(NodeId::to_string).unwrap_or_default(),
        });
        let attachment = Attachment {
            container: self.own.to_string(),
            address: self.address.clone(),
            open: open.collect(),
        };
        let releases =
            Allocation { requests: Vec::new(), releases: self.ledger.unanswered_releases().collect() };
        let mut messages = vec![Message::Attach(attachment), self.avoidance(), Message::Allocate(releases)];
        // Even with none to send, so that an RM that has lost some notices before it gives a verdict.
        messages.push(Message::Entries(EntryBatch { first: self.entries_stored, entries: Vec::new() }));
        messages.extend(self.entry_batches(0));
        messages.extend(self.progress.clone().map(Message::Progress));
        messages.extend(self.proposal.clone().map(Message::Propose));
        messages.extend(self.finish.clone().map(Message::Finish));
        messages
    }

    /// The messages to send now, or `None` if it takes a new attachment.
    fn remember(&mut self, outgoing: Outgoing) -> Option<Vec<Message>> {
        Some(match outgoing {
            Outgoing::Listening(address) => {
                self.address = address;
                return None;
            }
            Outgoing::Allocate(requests, releases) => {
                requests.iter().for_each(|request| self.ledger.requested(*request));
                releases.iter().for_each(|number| self.ledger.released(*number));
                vec![Message::Allocate(Allocation {
                    requests: requests.into_iter().map(Into::into).collect(),
                    releases,
                })]
            }
            Outgoing::Avoid(nodes) => {
                self.ledger.avoided = nodes;
                vec![self.avoidance()]
            }
            Outgoing::Report(progress, entries) => {
                let already_sent = self.entries.len();
                self.entries.extend(entries);
                let news = progress
                    .filter(|progress| self.progress.replace(progress.clone()).as_ref() != Some(progress));
                self.entry_batches(already_sent).chain(news.map(Message::Progress)).collect()
            }
            Outgoing::Propose(proposal) => vec![Message::Propose(self.proposal.insert(proposal).clone())],
            Outgoing::Finish(finish) => vec![Message::Finish(self.finish.insert(finish).clone())],
        })
    }

    fn avoidance(&self) -> Message {
        Message::Avoid(mr_proto::Avoidance {
            nodes: self.ledger.avoided.iter().map(NodeId::to_string).collect(),
        })
    }

    fn entry_batches(&self, mut start: usize) -> impl Iterator<Item = Message> {
        std::iter::from_fn(move || {
            let (first, mut bytes) = (self.entries_stored + start as u64, 0);
            let has_room = |entry: &&Entry| {
                let before = bytes;
                bytes += entry.encoded_len();
                before < BATCH_BYTES
            };
            let entries: Vec<_> = self.entries.range(start..).take_while(has_room).cloned().collect();
            start += entries.len();
            (!entries.is_empty()).then_some(Message::Entries(EntryBatch { first, entries }))
        })
    }

    fn obey(&mut self, command: Command) {
        let notice = match command {
            Command::Attached(attached) => {
                if self.broken_since.take().is_some() {
                    info!(job = %self.own.job, "reached the RM again");
                }
                if let Some(first) = self.first_answer.take() {
                    let _ = first.send(attached);
                }
                return;
            }
            Command::EntriesStored(stored) => {
                let confirmed = (stored.saturating_sub(self.entries_stored) as usize).min(self.entries.len());
                self.entries.drain(..confirmed);
                self.entries_stored += confirmed as u64;
                return;
            }
            Command::Granted(granted) => {
                let node = NodeId::new(&granted.node);
                self.ledger.granted(granted.number, &node);
                Notice::Job(Input::Granted { container: granted.number, node })
            }
            Command::Ended(ended) => {
                let Ok(exit) = ended.exit.unwrap_or_default().try_into() else { return };
                self.ledger.ended(ended.number);
                Notice::Job(Input::ContainerEnded { container: ended.number, exit })
            }
            Command::Headroom(headroom) => Notice::Job(Input::Headroom(headroom.into())),
            Command::NodeLost(node) => Notice::Job(Input::NodeLost(NodeId::new(&node))),
            Command::Kill(reason) => Notice::Job(Input::Kill(reason)),
            Command::Verdict(verdict) => Notice::Verdict(verdict),
            Command::FinishStored(_) => return,
        };
        let _ = self.inbox.send(notice);
    }
}
