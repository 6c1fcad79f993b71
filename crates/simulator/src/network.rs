//! The streams between the RM and its peers. They keep order, but delay and repeat, and a break
//! loses what is on its way. The two ends learn of a break at different times.

use mr_core::Millis;
use mr_proto::master_message::Message as MasterMessage;
use mr_proto::node_message::Message as NodeMessage;

use crate::Seen;
use crate::event::{Event, Packet, Peer};
use crate::processes::Link;
use crate::scenario::chance;
use crate::world::{HEARTBEAT, World};

/// How soon a peer calls an absent RM again.
const RETRY: Millis = 500;

impl World {
    fn link(&mut self, peer: &Peer) -> &mut Link {
        self.links.entry(peer.clone()).or_default()
    }

    pub fn delay(&mut self) -> Millis {
        let longest = self.scenario.rates.max_delay;
        let longest = if chance(&mut self.rng, 20) { longest } else { longest / 10 };
        self.rng.u64(..=longest)
    }

    /// Does nothing for a peer that is dead or connected.
    pub fn connect(&mut self, peer: Peer) {
        if !self.rm.is_up {
            return self.after(RETRY, Event::Connect(peer));
        }
        let replay: Option<Vec<_>> = match &peer {
            Peer::Node(id) => self.nodes.get_mut(id).map(|node| {
                node.is_cut_off = false;
                node.ledger.greeting().into_iter().map(Packet::FromNode).collect()
            }),
            Peer::Master(id) => self
                .masters
                .get(id)
                .map(|am| am.machine.greeting().into_iter().map(Packet::FromMaster).collect()),
        };
        let link = self.link(&peer);
        let Some(replay) = replay.filter(|_| link.at_peer.is_none()) else { return };
        link.made += 1;
        let connection = *link.at_peer.insert(link.made);
        replay.into_iter().for_each(|packet| self.send(&peer, packet));
        self.after(HEARTBEAT, Event::Heartbeat(peer, connection));
    }

    pub fn heartbeat(&mut self, peer: Peer, connection: u32) {
        if self.link(&peer).at_peer == Some(connection) {
            let packet = match peer {
                Peer::Node(_) => Packet::FromNode(NodeMessage::Heartbeat(Default::default())),
                Peer::Master(_) => Packet::FromMaster(MasterMessage::Heartbeat(Default::default())),
            };
            self.send(&peer, packet);
            self.after(HEARTBEAT, Event::Heartbeat(peer, connection));
        }
    }

    /// Closes the peer's end now, and the RM's within `unnoticed`.
    pub fn hang_up(&mut self, peer: &Peer, unnoticed: Millis) {
        if let Some(connection) = self.link(peer).at_peer.take() {
            self.link(peer).in_flight += 1;
            self.within(unnoticed, Event::Deliver(peer.clone(), connection, Packet::Hangup.into()));
        }
    }

    /// The peer hangs up, and connects again within `outage`.
    pub fn reconnect(&mut self, peer: Peer, outage: Millis) {
        self.hang_up(&peer, outage + self.scenario.rates.max_delay);
        self.within(outage, Event::Connect(peer));
    }

    /// The RM has died. What it has sent may still arrive.
    pub fn close_all_at_rm(&mut self) {
        for peer in self.links.keys().cloned().collect::<Vec<_>>() {
            let link = self.link(&peer);
            (link.at_rm, link.newest_at_rm) = (None, link.made);
            if let Some(connection) = link.at_peer {
                self.within(self.scenario.rates.max_delay, Event::Reset(peer, connection));
            }
        }
    }

    pub fn reset(&mut self, peer: Peer, connection: u32) {
        if self.link(&peer).at_peer == Some(connection) {
            self.reconnect(peer, RETRY);
        }
    }

    pub fn close_at_rm(&mut self, peer: &Peer) {
        self.link(peer).at_rm = None;
    }

    /// To the peer or from it, as the packet's kind says.
    pub fn send(&mut self, peer: &Peer, packet: Packet) {
        if !packet.opens() && chance(&mut self.rng, self.scenario.rates.repeated) {
            self.tally.count(Seen::MessagesRepeated);
            self.send_once(peer, packet.clone());
        }
        self.send_once(peer, packet);
    }

    fn send_once(&mut self, peer: &Peer, packet: Packet) {
        let earliest = self.now + self.delay();
        let link = self.link(peer);
        let Some(connection) = (if packet.is_for_rm() { link.at_peer } else { link.at_rm }) else { return };
        let busy_until = &mut link.busy_until[usize::from(packet.is_for_rm())];
        *busy_until = earliest.max(*busy_until);
        let arrival = *busy_until;
        link.in_flight += 1;
        self.at(arrival, Event::Deliver(peer.clone(), connection, packet.into()));
    }

    pub fn deliver(&mut self, peer: Peer, connection: u32, packet: Packet) {
        let link = self.link(&peer);
        link.in_flight -= 1;
        if packet.opens() && connection > link.newest_at_rm {
            link.at_rm = Some(connection);
        }
        if packet.is_for_rm() {
            link.newest_at_rm = link.newest_at_rm.max(connection);
        }
        if Some(connection) != if packet.is_for_rm() { link.at_rm } else { link.at_peer } {
            return self.tally.count(Seen::MessagesDropped);
        }
        if !packet.is_heartbeat() {
            self.trace(format_args!("{peer} {packet:?}"));
        }
        match (&peer, packet) {
            (Peer::Node(id), Packet::FromNode(message)) => {
                let message = mr_proto::NodeMessage { message: Some(message) };
                self.hear_node(id, message.try_into().expect("an NM sent it"));
            }
            (Peer::Node(id), Packet::ToNode(command)) => self.command_node(id, command),
            (Peer::Master(id), Packet::FromMaster(message)) => self.hear_master(*id, message),
            (Peer::Master(id), Packet::ToMaster(command)) => self.command_master(*id, command),
            (Peer::Node(id), Packet::Hangup) => {
                self.close_at_rm(&peer);
                self.hear_node(id, mr_scheduler::NodeMessage::Disconnected);
            }
            (Peer::Master(_), Packet::Hangup) => self.close_at_rm(&peer),
            _ => unreachable!("a packet goes on a link of its own kind"),
        }
        if let Peer::Master(id) = peer
            && let Link { in_flight: 0, at_peer: Some(_), at_rm: Some(_), .. } = self.link(&peer)
        {
            self.compare_requests(id);
        }
    }
}
