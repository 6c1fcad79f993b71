//! Asking for slots near the maps' input, and giving a free slot the map whose input is nearest.

use std::ops::Range;

use mr_core::Millis;
use mr_core::allocation::Places;
use mr_core::counters::{Counter, DATA_LOCAL_MAPS, OTHER_LOCAL_MAPS, RACK_LOCAL_MAPS};
use mr_core::ids::{AttemptId, NodeId, TaskKind};

use super::Job;
use crate::pool::{ANYWHERE, Priority};

/// How long a node with no local map is left unused, so that the nodes that hold the others can get to them. It waits once.
const LOCALITY_WAIT: Millis = 2000;
/// Later requests name no hosts. By the time that they are granted, their maps have mostly run elsewhere.
const MAX_REQUESTS_WITH_HOSTS: usize = 2000;

impl Job {
    /// What the requests at these places in the priority's line should be near. It may give fewer.
    pub(super) fn homes_to_ask_for(&self, priority: Priority, requests: Range<usize>) -> Vec<Places> {
        let maps = self.pool(TaskKind::Map);
        let named = requests.start..requests.end.min(MAX_REQUESTS_WITH_HOSTS);
        if priority != Priority::Map || !maps.has_homes() || named.is_empty() {
            return Vec::new();
        }
        let line = maps.queues().flatten().skip(maps.scheduled_at(Priority::RerunMap));
        line.skip(named.start).take(named.len()).map(|map| maps.home_of(map.attempt.task).to_vec()).collect()
    }

    /// For a slot on this node. None if the node is to wait.
    pub(super) fn choose_attempt(&mut self, kind: TaskKind, node: &NodeId) -> Option<AttemptId> {
        let pool = self.pool(kind);
        let first =
            pool.queues().flatten().next().expect("there is a scheduled attempt for each request").attempt;
        // A map that runs again holds up the reduces.
        if !pool.has_homes() || pool.scheduled_at(Priority::RerunMap) > 0 {
            return Some(first);
        }
        if let Some(local) = pool.first_at(&node.host()).or_else(|| pool.first_at(ANYWHERE)) {
            return Some(local);
        }
        let nearest = self.racks.get(node).and_then(|rack| pool.first_at(rack)).unwrap_or(first);
        let is_home =
            |other: &NodeId| pool.home_of(nearest.task).iter().any(|place| **place == *other.host());
        if self.locality_waits.contains_key(node)
            || !pool.running().values().any(|running| is_home(&running.node))
        {
            return Some(nearest);
        }
        self.locality_waits.insert(node.clone(), self.now + LOCALITY_WAIT);
        None
    }

    /// Whether maps wait whose input is on this host, and none runs there. A reduce would hold the slot until they had run elsewhere.
    pub(super) fn needs_slot_on(&self, node: &NodeId) -> bool {
        let (maps, host) = (self.pool(TaskKind::Map), node.host());
        maps.first_at(&host).is_some() && !maps.running().values().any(|running| running.node.host() == host)
    }

    pub(super) fn waiting_nodes(&self) -> impl Iterator<Item = &NodeId> {
        let has_maps = self.pool(TaskKind::Map).scheduled_at(Priority::Map) > 0;
        self.locality_waits
            .iter()
            .filter(move |(_, until)| has_maps && self.now < **until)
            .map(|(node, _)| node)
    }

    pub(super) fn locality_of(&self, attempt: AttemptId, node: &NodeId) -> Option<Counter<'static>> {
        let home = self.pool(attempt.task.kind).home_of(attempt.task);
        let holds = |place: &str| home.iter().any(|one| **one == *place);
        match home {
            [] => None,
            _ if holds(&node.host()) => Some(DATA_LOCAL_MAPS),
            _ if self.racks.get(node).is_some_and(|rack| holds(rack)) => Some(RACK_LOCAL_MAPS),
            _ => Some(OTHER_LOCAL_MAPS),
        }
    }
}
