//! The open streams to nodes and AMs: at most one for each peer.

use std::collections::HashMap;
use std::hash::Hash;

use mr_core::allocation::MAX_OPEN_CONTAINERS;
use mr_rpc::replies::Replies;
use tokio::sync::mpsc::{self, Sender, WeakSender};
use tonic::{Response, Status};

/// A peer that is this far behind is dropped, and resyncs. It is above the longest resync.
const MAX_UNSENT: usize = 4 * MAX_OPEN_CONTAINERS;

pub type Outbox<T> = Sender<Result<T, Status>>;

pub fn link<T>() -> (Outbox<T>, Response<Replies<T>>) {
    let (outbox, replies) = mpsc::channel(MAX_UNSENT);
    (outbox, Response::new(replies.into()))
}

/// Tells a peer's stream from its earlier and later ones, without keeping it open.
pub struct StreamId<T>(WeakSender<Result<T, Status>>);

pub struct Addressed<K, T> {
    peer: K,
    stream: Option<StreamId<T>>,
    content: Box<Result<T, Status>>,
}

pub struct Links<K, T>(HashMap<K, Outbox<T>>);

impl<K, T> Default for Links<K, T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Hash + Eq, T> Links<K, T> {
    pub fn open(&mut self, peer: K, outbox: Outbox<T>) -> StreamId<T> {
        self.close(&peer, Status::unavailable("a newer connection has taken this one's place"));
        let stream = StreamId(outbox.downgrade());
        self.0.insert(peer, outbox);
        stream
    }

    pub fn is_current(&self, peer: &K, stream: &StreamId<T>) -> bool {
        self.0.get(peer).zip(stream.0.upgrade()).is_some_and(|(current, own)| current.same_channel(&own))
    }

    pub fn is_open(&self, peer: &K) -> bool {
        self.0.contains_key(peer)
    }

    /// Addresses a message, or the status to close with, to the stream that the peer has now. A later
    /// stream starts with a resync, and must not get what was meant for this one.
    pub fn address(&self, peer: K, content: Result<T, Status>) -> Addressed<K, T> {
        Addressed {
            stream: self.0.get(&peer).map(|outbox| StreamId(outbox.downgrade())),
            peer,
            content: content.into(),
        }
    }

    pub fn deliver(&mut self, Addressed { peer, stream, content }: Addressed<K, T>) {
        if stream.is_some_and(|stream| self.is_current(&peer, &stream)) {
            match *content {
                Ok(message) => self.send(&peer, message),
                Err(status) => self.close(&peer, status),
            }
        }
    }

    /// What cannot be sent is made up for by the peer's next resync.
    fn send(&mut self, peer: &K, message: T) {
        if self.0.get(peer).is_some_and(|outbox| outbox.try_send(Ok(message)).is_err()) {
            self.0.remove(peer);
        }
    }

    pub fn close(&mut self, peer: &K, status: Status) {
        if let Some(outbox) = self.0.remove(peer) {
            let _ = outbox.try_send(Err(status));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_stream_takes_the_place_of_the_older() {
        let mut links = Links::<&str, u32>::default();
        let ((first, _first_replies), (second, _second_replies)) = (link(), link());
        let (first, second) = (links.open("peer", first), links.open("peer", second));
        assert!(!links.is_current(&"peer", &first) && links.is_current(&"peer", &second));
    }

    #[test]
    fn what_was_held_back_for_one_stream_never_reaches_the_next() {
        let mut links = Links::<&str, u32>::default();
        let ((first, _first_replies), (second, replies)) = (link(), link());
        links.open("peer", first);
        let stale = [Ok(1), Err(Status::unavailable(""))].map(|content| links.address("peer", content));
        links.open("peer", second);
        stale.into_iter().chain([links.address("peer", Ok(2))]).for_each(|message| links.deliver(message));
        assert_eq!(replies.into_inner().into_inner().try_recv().unwrap().unwrap(), 2);
    }

    #[test]
    fn a_peer_that_falls_too_far_behind_is_dropped() {
        let mut links = Links::default();
        let (outbox, _unread) = link();
        links.open("peer", outbox);
        (0..MAX_UNSENT).for_each(|number| links.send(&"peer", number));
        assert!(links.is_open(&"peer"));
        links.send(&"peer", 0);
        assert!(!links.is_open(&"peer"));
    }
}
