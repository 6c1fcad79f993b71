//! How many maps can run at once, which a built-in job cuts its splits by.

use anyhow::Result;
use mr_core::ids::TaskKind;
use mr_core::job::{JobSpec, MAX_MAPS, Program, master_size, task_size};
use mr_core::properties::{MAP_SLOTS, UBER};
use mr_core::resources::Resources;
use mr_proto::{Empty, NodeState};

use crate::cluster::Cluster;

/// Only a built-in job's plan depends on them.
pub(crate) fn needs_map_slots(spec: &JobSpec) -> bool {
    matches!(spec.program, Program::Native { .. })
        && crate::program::own().is_none()
        && !spec.inputs.is_empty()
        && !spec.properties.is_set(&MAP_SLOTS)
}

/// On nodes of these sizes, with nothing else running but the job's AM.
fn maps_at_once(nodes: impl Iterator<Item = Resources>, master: Resources, map: Resources) -> u64 {
    let (mut master, map) = (Some(master), map.rounded_up(1));
    let rooms = nodes.map(|node| node - master.take_if(|master| master.fits_in(node)).unwrap_or_default());
    rooms.map(|room| (room.vcores / map.vcores).min(room.memory_mb / map.memory_mb)).sum()
}

/// They are in the job's description so that a replay, on any machine, cuts the same splits.
pub(crate) fn with_map_slots(spec: &JobSpec, slots: Option<u64>) -> JobSpec {
    let mut spec = spec.clone();
    // A job that has no room for one more property gets splits of the usual size.
    let _ = slots.map(|slots| spec.properties.set(MAP_SLOTS.key(), slots.min(MAX_MAPS as u64).to_string()));
    spec
}

impl Cluster {
    /// None for a job that may be uber, which more maps could keep it from.
    pub(crate) async fn map_slots(&self, spec: &JobSpec) -> Result<Option<u64>> {
        if !needs_map_slots(spec) || spec.properties.get(&UBER) {
            return Ok(None);
        }
        let nodes = self.retry(None, async || self.client().nodes(Empty {}).await).await?.nodes;
        let usable =
            nodes.iter().filter(|node| node.state() == NodeState::Running).filter_map(|node| node.capacity);
        let (master, map) = (master_size(&spec.properties), task_size(&spec.properties, TaskKind::Map));
        let nodes = usable.map(|capacity| Resources::new(capacity.memory_mb, capacity.vcores));
        Ok(Some(maps_at_once(nodes, master, map)).filter(|slots| *slots > 0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn maps_get_the_vcores_and_the_memory_that_the_am_leaves() {
        let slots = |nodes: &[(u64, u64)]| {
            let nodes = nodes.iter().map(|(memory_mb, vcores)| Resources::new(*memory_mb, *vcores));
            maps_at_once(nodes, Resources::new(512, 1), Resources::new(1024, 1))
        };
        assert_eq!(slots(&[(8192, 4), (8192, 4)]), 7);
        assert_eq!(slots(&[(8192, 16)]), 7);
        assert_eq!(slots(&[(256, 4), (8192, 2)]), 1);
    }
}
