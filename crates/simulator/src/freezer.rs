//! Processes that stand still. What would have happened to one happens, in order, when it wakes.

use mr_core::Millis;
use mr_core::ids::{ContainerId, NodeId};
use mr_scheduler::EXPIRY;

use crate::Seen;
use crate::event::{Event, Peer, Process};
use crate::world::World;

impl World {
    pub fn freeze(&mut self, process: Process, longest: Millis) {
        let (masters, seen) = match &process {
            Process::Rm => (Vec::new(), Seen::RmFreezes),
            Process::Node(node) => (self.masters_on(node), Seen::NodeFreezes),
            Process::Master(master) => (vec![*master], Seen::AmFreezes),
        };
        masters.into_iter().for_each(|master| self.note_trouble(master));
        let duration = self.rng.u64(..=longest);
        self.tally.count(seen);
        if duration > EXPIRY {
            self.tally.count(Seen::FreezesPastExpiry);
        }
        self.frozen.insert(process.clone());
        self.after(duration, Event::Wake(process));
    }

    pub fn wake(&mut self, process: &Process) {
        self.trace(format_args!("{process:?} wakes"));
        self.frozen.remove(process);
        std::mem::take(&mut self.held).into_iter().for_each(|event| self.dispatch(event));
    }

    pub fn wake_all(&mut self) {
        // With two RMs, the lease says when the leader acts.
        let is_elected = self.election.is_some();
        self.frozen
            .clone()
            .iter()
            .filter(|process| !is_elected || **process != Process::Rm)
            .for_each(|process| self.wake(process));
    }

    pub fn is_node_frozen(&self, node: &NodeId) -> bool {
        self.frozen.contains(&Process::Node(node.clone()))
    }

    pub fn is_master_frozen(&self, id: ContainerId) -> bool {
        let is_frozen = |node| self.is_node_frozen(node) || self.frozen.contains(&Process::Master(id));
        self.masters.get(&id).is_some_and(|master| is_frozen(&master.node))
    }

    pub fn must_wait(&self, event: &Event) -> bool {
        match event {
            _ if self.frozen.is_empty() => false,
            Event::Deliver(_, _, packet) if packet.is_for_rm() => self.frozen.contains(&Process::Rm),
            Event::Sync(_) => self.frozen.contains(&Process::Rm),
            Event::Connect(peer)
            | Event::Heartbeat(peer, _)
            | Event::Reset(peer, _)
            | Event::Deliver(peer, ..) => match peer {
                Peer::Node(node) => self.is_node_frozen(node),
                Peer::Master(master) => self.is_master_frozen(*master),
            },
            Event::Exit(node, ..) => self.is_node_frozen(node),
            Event::Tell(master, _) | Event::Tick(master) | Event::Step(master, _) => {
                self.is_master_frozen(*master)
            }
            _ => false,
        }
    }
}
