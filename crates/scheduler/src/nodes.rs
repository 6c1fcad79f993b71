//! Nodes, and what each holds.

mod protocol;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::ops::Index;

use mr_core::Millis;
use mr_core::allocation::{DEFAULT_RACK, Request, UserIds};
use mr_core::ids::{ContainerId, JobId, NodeId};
use mr_core::resources::Resources;

use crate::failures::Failures;
use crate::limits::EXPIRY;
use crate::messages::MasterCommand;
use crate::room::{NodeKey, Room, RoomIndex};

/// Beyond this many lost nodes, a new node takes the place of the one that was lost first.
const MAX_LOST_NODES: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Contact {
    Connected,
    Disconnected,
    /// It was up when the RM last ran, and has not registered since.
    Expected,
    Lost,
}

pub(crate) struct Node {
    pub id: NodeId,
    rack: String,
    pub capacity: Resources,
    incarnation: u64,
    contact: Contact,
    pub problem: Option<String>,
    pub is_draining: bool,
    user_ids: Option<UserIds>,
    pub failures: Failures,
    heard: Millis,
    used: Resources,
    used_by_masters: Resources,
    tasks: u32,
    containers: BTreeMap<ContainerId, Placed>,
    /// The live jobs with a folder here, and whether this connection has carried a launch of theirs.
    jobs: BTreeMap<JobId, bool>,
}

#[derive(Clone, Copy)]
struct Placed {
    size: Resources,
    is_stopping: bool,
    /// An earlier run of the RM launched it. It may have come and gone, so it is never launched again.
    is_inherited: bool,
    /// Counts up over all nodes, as containers are placed.
    serial: u64,
    is_preempted: bool,
}

impl Node {
    pub fn deadline(&self) -> Option<Millis> {
        (self.contact != Contact::Lost).then_some(self.heard + EXPIRY)
    }

    pub fn grant(&self, number: u32) -> MasterCommand {
        MasterCommand::Granted(number, self.id.clone(), self.rack.clone())
    }

    /// Its host, and its rack unless that says nothing.
    fn places(&self) -> impl Iterator<Item = String> + use<> {
        [self.id.host(), self.rack.clone()].into_iter().filter(|place| place != DEFAULT_RACK)
    }

    pub fn may_run(&self, needs_isolation: bool) -> bool {
        !needs_isolation || self.user_ids.is_some()
    }

    /// Each container with its size, and with its serial unless it is on its way out.
    pub fn containers(&self) -> impl Iterator<Item = (ContainerId, Resources, Option<u64>)> {
        self.containers
            .iter()
            .map(|(id, placed)| (*id, placed.size, (!placed.is_stopping).then_some(placed.serial)))
    }

    pub fn is_idle(&self) -> bool {
        self.containers.is_empty()
            && self.jobs.is_empty()
            && self.used + self.used_by_masters == Resources::ZERO
    }

    pub fn is_expected(&self) -> bool {
        self.contact == Contact::Expected
    }

    pub fn is_connected(&self) -> bool {
        self.contact == Contact::Connected
    }

    pub fn was_heard_since(&self, time: Millis) -> bool {
        self.is_connected() && self.heard >= time
    }

    /// Nothing, for a node that takes no new work.
    pub fn live_capacity(&self) -> Resources {
        let takes_work = self.contact != Contact::Lost && self.problem.is_none() && !self.is_draining;
        if takes_work { self.capacity } else { Resources::ZERO }
    }

    /// What tasks could have here, once the running ones have ended.
    pub fn beside_masters(&self) -> Resources {
        self.live_capacity() - self.used_by_masters
    }

    /// The AMs that are not on their way out, with their sizes, oldest first.
    pub fn masters(&self) -> impl Iterator<Item = (ContainerId, Resources)> {
        let staying = self.containers.iter().filter(|(id, placed)| id.is_master() && !placed.is_stopping);
        staying.map(|(id, placed)| (*id, placed.size))
    }

    /// What can be given now. Memory with no vcore beside it is of no use, nor the reverse.
    pub fn usable(&self) -> Resources {
        let free = self.live_capacity() - self.used;
        let is_usable = self.is_connected() && Resources::new(1, 1).fits_in(free);
        if is_usable { free } else { Resources::ZERO }
    }

    fn rooms(&self, key: NodeKey) -> [Option<Room>; 4] {
        [
            Room::new(key, self.tasks, self.usable()),
            Room::new(key, 0, self.beside_masters()),
            Room::new(key, 0, self.live_capacity()),
            Room::new(key, 0, self.capacity),
        ]
    }

    fn add(&mut self, id: ContainerId, placed: Placed) {
        self.containers.insert(id, placed);
        self.used += placed.size;
        if id.is_master() { self.used_by_masters += placed.size } else { self.tasks += 1 }
    }

    fn remove(&mut self, id: ContainerId) -> Option<Placed> {
        let placed = self.containers.remove(&id)?;
        self.used -= placed.size;
        if id.is_master() {
            self.used_by_masters -= placed.size
        } else {
            self.tasks -= 1
        }
        Some(placed)
    }
}

#[derive(Default)]
pub(crate) struct Nodes {
    all: Vec<Node>,
    /// Only ever looked up, so its order reaches nothing.
    keys: HashMap<NodeId, NodeKey>,
    lost: VecDeque<NodeKey>,
    by_place: BTreeMap<String, BTreeSet<NodeKey>>,
    /// What can be given now. Nodes with the fewest tasks come first, which spreads a job.
    pub free: RoomIndex,
    pub beside_masters: RoomIndex,
    /// The capacities of the nodes that are up.
    pub live: RoomIndex,
    /// The capacities of all nodes, up or not.
    pub known: RoomIndex,
    /// Of the nodes that are up.
    pub capacity: Resources,
    /// The sum of what can be given now.
    pub usable: Resources,
    /// How many have yet to tell a restarted RM what they run.
    pub expected: usize,
    pub resting: BTreeSet<NodeKey>,
    /// Those that run all jobs under one user id.
    pub without_isolation: BTreeSet<NodeKey>,
    placed: u64,
}

impl Index<NodeKey> for Nodes {
    type Output = Node;

    fn index(&self, key: NodeKey) -> &Node {
        &self.all[key.0 as usize]
    }
}

impl Nodes {
    pub fn iter(&self) -> impl Iterator<Item = &Node> {
        self.all.iter()
    }

    pub fn keys(&self) -> impl Iterator<Item = NodeKey> {
        (0..self.all.len() as u32).map(NodeKey)
    }

    /// Those of `among` that hold `size` and may run the job, best first.
    pub fn fitting<'a>(
        &'a self,
        among: &'a RoomIndex,
        size: Resources,
        needs_isolation: bool,
    ) -> impl Iterator<Item = NodeKey> + 'a {
        among.fitting(size).filter(move |key| self[*key].may_run(needs_isolation))
    }

    pub fn failures(&mut self, key: NodeKey) -> &mut Failures {
        &mut self.get_mut(key).failures
    }

    pub fn set_rest(&mut self, key: NodeKey, until: Option<Millis>) {
        self.failures(key).rests_until = until;
        if until.is_some() {
            self.resting.insert(key)
        } else {
            self.resting.remove(&key)
        };
    }

    fn set_user_ids(&mut self, key: NodeKey, ids: Option<UserIds>) {
        self.get_mut(key).user_ids = ids;
        if ids.is_none() {
            self.without_isolation.insert(key)
        } else {
            self.without_isolation.remove(&key)
        };
    }

    fn place(
        &mut self,
        key: NodeKey,
        container: ContainerId,
        size: Resources,
        is_stopping: bool,
        is_inherited: bool,
    ) {
        self.placed += 1;
        let placed = Placed { size, is_stopping, is_inherited, serial: self.placed, is_preempted: false };
        self.update(key, |node| node.add(container, placed));
    }

    pub fn find(&self, id: &NodeId) -> Option<NodeKey> {
        self.keys.get(id).copied()
    }

    pub fn find_live(&self, id: &NodeId) -> Option<NodeKey> {
        self.find(id).filter(|key| self[*key].contact != Contact::Lost)
    }

    /// The least busy node with room on one of the request's hosts, or else in one of its racks.
    pub fn nearest(&self, request: &Request, is_open: impl Fn(&NodeKey) -> bool) -> Option<NodeKey> {
        let at = |is_rack: bool| {
            let places = request.near.iter().filter(|place| place.starts_with('/') == is_rack);
            let nodes = places.filter_map(|place| self.by_place.get(&**place)).flatten().copied();
            nodes
                .filter(|key| request.size.fits_in(self[*key].usable()) && is_open(key))
                .min_by_key(|key| self[*key].tasks)
        };
        at(false).or_else(|| at(true))
    }

    fn set_rack(&mut self, key: NodeKey, rack: String) {
        self.forget_places(key);
        self.get_mut(key).rack = rack;
        self[key].places().for_each(|place| _ = self.by_place.entry(place).or_default().insert(key));
    }

    fn forget_places(&mut self, key: NodeKey) {
        for place in self[key].places() {
            if self.by_place.get_mut(&place).is_some_and(|nodes| nodes.remove(&key) && nodes.is_empty()) {
                self.by_place.remove(&place);
            }
        }
    }

    pub fn note_folder(&mut self, key: NodeKey, job: JobId) {
        self.get_mut(key).jobs.entry(job).or_default();
    }

    pub fn inherit(&mut self, key: NodeKey, container: ContainerId, size: Resources) {
        self.note_folder(key, container.job);
        self.place(key, container, size, false, true);
    }

    /// For a change that leaves the node's room as it is.
    fn get_mut(&mut self, key: NodeKey) -> &mut Node {
        &mut self.all[key.0 as usize]
    }

    /// Changes a node, and keeps the indexes true.
    fn update<T>(&mut self, key: NodeKey, change: impl FnOnce(&mut Node) -> T) -> T {
        let node = &mut self.all[key.0 as usize];
        let before = node.rooms(key);
        self.capacity -= node.live_capacity();
        self.usable -= node.usable();
        self.expected -= usize::from(node.is_expected());
        let result = change(node);
        self.expected += usize::from(node.is_expected());
        self.usable += node.usable();
        self.capacity += node.live_capacity();
        let indexes = [&mut self.free, &mut self.beside_masters, &mut self.live, &mut self.known];
        for ((index, old), new) in indexes.into_iter().zip(before).zip(node.rooms(key)) {
            index.replace(old, new);
        }
        result
    }

    /// A new node begins as a lost one with nothing to offer.
    fn find_or_add(&mut self, id: &NodeId) -> NodeKey {
        if let Some(key) = self.keys.get(id) {
            return *key;
        }
        let node = Node {
            id: id.clone(),
            rack: DEFAULT_RACK.into(),
            capacity: Resources::ZERO,
            incarnation: 0,
            contact: Contact::Lost,
            problem: None,
            is_draining: false,
            user_ids: None,
            failures: Failures::default(),
            heard: 0,
            used: Resources::ZERO,
            used_by_masters: Resources::ZERO,
            tasks: 0,
            containers: BTreeMap::new(),
            jobs: BTreeMap::new(),
        };
        let key = if self.lost.len() > MAX_LOST_NODES {
            let key = self.lost[0];
            self.forget_places(key);
            let forgotten = self.update(key, |old| std::mem::replace(old, node));
            self.keys.remove(&forgotten.id);
            key
        } else {
            self.all.push(node);
            NodeKey(self.all.len() as u32 - 1)
        };
        self.keys.insert(id.clone(), key);
        key
    }
}
