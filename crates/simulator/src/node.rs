//! The shell around a real NM's ledger: its processes, and its map output.

use std::collections::BTreeMap;

use mr_core::allocation::{Exit, ExitCause, UserIds};
use mr_core::ids::{ContainerId, NodeId};
use mr_core::resources::Resources;
use mr_nm::ledger::{Effect, Ledger};
use mr_proto::node_command::Command;

use crate::event::{Event, Packet, Peer};
use crate::processes::Node;
use crate::scenario::rack_of;
use crate::world::World;

impl World {
    /// Does nothing for a node that is up, but connect it.
    pub fn start_node(&mut self, id: NodeId) {
        self.nodes.entry(id.clone()).or_insert_with(|| Node {
            ledger: Ledger::new(
                id.clone(),
                rack_of(id.address()),
                self.rng.u64(..),
                self.scenario.nodes[&id],
                self.scenario.isolating.contains(&id).then_some(UserIds { first: 20_000, count: 100 }),
            ),
            is_cut_off: false,
            outputs: BTreeMap::new(),
        });
        self.connect(Peer::Node(id));
    }

    /// Its containers and its map output go with it.
    pub fn end_node(&mut self, id: &NodeId) {
        for (container, _) in self.nodes.remove(id).iter().flat_map(|node| node.ledger.live()) {
            // Its AM may see a timeout before it hears of the node.
            self.blame_task_in(container);
            self.end_process(container, id);
        }
    }

    pub fn set_problem(&mut self, id: &NodeId, problem: Option<String>) {
        self.feed_node(id, |ledger| ledger.set_problem(problem));
    }

    /// None closes its stream.
    pub fn command_node(&mut self, id: &NodeId, command: Option<Command>) {
        match command {
            Some(command) => self.feed_node(id, |ledger| ledger.on_command(command).expect("the RM sent it")),
            None => self.reconnect(Peer::Node(id.clone()), 200),
        }
    }

    /// Does nothing for a container that is gone already.
    pub fn exit(&mut self, id: &NodeId, container: ContainerId, exit: Exit) {
        if self.nodes.get(id).is_some_and(|node| node.ledger.live().any(|(live, _)| live == container)) {
            self.end_process(container, id);
            self.feed_node(id, |ledger| drop(ledger.on_exit(container, exit)));
        }
    }

    fn feed_node(&mut self, id: &NodeId, feed: impl FnOnce(&mut Ledger)) {
        let Some(Node { ledger, .. }) = self.nodes.get_mut(id) else { return };
        feed(ledger);
        let used = ledger.live().fold(Resources::ZERO, |sum, (_, size)| sum + size);
        assert!(
            used.fits_in(ledger.capacity),
            "{id} is overcommitted: it runs {used} on {}",
            ledger.capacity
        );
        for effect in ledger.take_effects() {
            match effect {
                Effect::Send(message) => self.send(&Peer::Node(id.clone()), Packet::FromNode(message)),
                Effect::Start(container, ..) if container.is_master() => self.start_master(container, id),
                Effect::Start(container, ..) => self.start_task(container, id),
                Effect::Stop(container) => {
                    self.check_spared(container, id);
                    let delay = self.delay();
                    self.after(
                        delay,
                        Event::Exit(id.clone(), container, Exit::new(ExitCause::Killed, "stopped")),
                    );
                }
                Effect::RemoveJob(job) => {
                    let node = self.nodes.get_mut(id).expect("no effect ends a node");
                    node.outputs.retain(|(owner, _), _| *owner != job);
                }
            }
        }
    }

    fn end_process(&mut self, container: ContainerId, node: &NodeId) {
        self.tasks.remove(&(container, node.clone()));
        if let Some(master) = self.masters.remove(&container) {
            if master.plan.is_uber {
                self.tasks.retain(|(thread, _), _| thread.sibling(container.number) != container);
            }
            self.hang_up(&Peer::Master(container), self.scenario.rates.max_delay);
        }
    }
}
