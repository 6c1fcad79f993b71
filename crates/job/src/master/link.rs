//! What the AM has told the RM. It is kept until the RM confirms it, and is said again on each new stream, so that
//! the rest of the AM never sees a break.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use mr_core::allocation::Request;
use mr_core::ids::{ContainerId, NodeId};
use mr_proto::master_message::Message;
use mr_proto::{Allocation, Attachment, Avoidance, Entry, EntryBatch, Finish, OpenContainer, Progress};
use prost::Message as _;

use crate::pool::Priority;

/// A batch ends with the entry that takes it past this.
const BATCH_BYTES: usize = 256 << 10;
const OPEN_FOR_EACH_LATE_RELEASE: usize = 8;

#[derive(Debug, Default)]
pub struct Link {
    address: String,
    /// The containers that the AM still wants, each with its node once granted.
    open: BTreeMap<u32, OpenContainer>,
    /// The releases that the RM has not answered.
    released: BTreeSet<u32>,
    unsent: Allocation,
    /// Something in it cannot wait for the next report.
    is_urgent: bool,
    avoided: Avoidance,
    /// Those after the first `entries_stored`.
    entries: VecDeque<Entry>,
    entries_stored: u64,
    progress: Option<Progress>,
    proposal: Option<Finish>,
    finish: Option<Finish>,
}

impl Link {
    /// How a new stream begins.
    pub fn greeting(&self, own: ContainerId) -> Vec<Message> {
        let (container, address, open) =
            (own.to_string(), self.address.clone(), self.open.values().cloned().collect());
        let mut messages = vec![
            Message::Attach(Attachment { container, address, open }),
            Message::Avoid(self.avoided.clone()),
            Message::Allocate(Allocation {
                requests: Vec::new(),
                releases: self.released.iter().copied().collect(),
            }),
            // Even with none to send, so that an RM that has lost some notices before it gives a verdict.
            Message::Entries(EntryBatch { first: self.entries_stored, entries: Vec::new() }),
        ];
        messages.extend(self.entry_batches(0));
        messages.extend(self.progress.clone().map(Message::Progress));
        messages.extend(self.proposal.clone().map(Message::Propose));
        messages.extend(self.finish.clone().map(Message::Finish));
        messages
    }

    pub fn listen(&mut self, address: String) -> Message {
        self.address.clone_from(&address);
        Message::Listening(address)
    }

    pub fn request(&mut self, request: Request) {
        self.open.insert(
            request.number,
            OpenContainer { request: Some(request.clone().into()), node: String::new() },
        );
        self.unsent.requests.push(request.into());
        self.is_urgent = true;
    }

    pub fn release(&mut self, number: u32) {
        if let Some(open) = self.open.remove(&number) {
            let is_first_map = open.request.is_some_and(|request| request.priority == Priority::Map as u32);
            self.is_urgent |= !(is_first_map && open.node.is_empty());
            self.released.insert(number);
            self.unsent.releases.push(number);
        }
    }

    /// The requests and releases since the last, in one message. Apart, the RM could grant what is about to be withdrawn.
    ///
    /// Each map that reuses a container withdraws the newest request. While many older ones stand before those, the RM will
    /// not get to them soon, so they wait for the next report rather than cost a message each.
    pub fn allocate(&mut self, is_reporting: bool) -> Option<Message> {
        let is_due = std::mem::take(&mut self.is_urgent)
            || is_reporting
            || self.unsent.releases.len() * OPEN_FOR_EACH_LATE_RELEASE > self.open.len();
        (is_due && self.unsent != Allocation::default())
            .then(|| Message::Allocate(std::mem::take(&mut self.unsent)))
    }

    pub fn unsent_releases(&self) -> &[u32] {
        &self.unsent.releases
    }

    pub fn granted(&mut self, number: u32, node: &str) {
        if let Some(open) = self.open.get_mut(&number).filter(|open| open.node.is_empty()) {
            open.node = node.into();
        }
    }

    pub fn ended(&mut self, number: u32) {
        self.open.remove(&number);
        self.released.remove(&number);
    }

    pub fn avoid(&mut self, nodes: &[NodeId]) -> Message {
        self.avoided.nodes = nodes.iter().map(NodeId::to_string).collect();
        Message::Avoid(self.avoided.clone())
    }

    pub fn report(&mut self, entries: Vec<Entry>, progress: Option<&Progress>) -> Vec<Message> {
        let already_sent = self.entries.len();
        self.entries.extend(entries);
        let news = progress.filter(|progress| self.progress.as_ref() != Some(progress));
        let news = news.map(|progress| Message::Progress(self.progress.insert(progress.clone()).clone()));
        self.entry_batches(already_sent).chain(news).collect()
    }

    pub fn entries_stored(&mut self, stored: u64) {
        let confirmed = (stored.saturating_sub(self.entries_stored) as usize).min(self.entries.len());
        self.entries.drain(..confirmed);
        self.entries_stored += confirmed as u64;
    }

    pub fn propose(&mut self, proposal: Finish) -> Message {
        Message::Propose(self.proposal.insert(proposal).clone())
    }

    pub fn finish(&mut self, finish: Finish) -> Message {
        Message::Finish(self.finish.insert(finish).clone())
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
}
