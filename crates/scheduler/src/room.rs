//! Finding a node with enough of both memory and vcores, without looking at every node.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};

use mr_core::resources::Resources;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct NodeKey(pub u32);

/// Sorts by the least load, then the most vcores, then the most memory.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Room {
    load: u32,
    vcores: Reverse<u64>,
    memory_mb: Reverse<u64>,
    node: NodeKey,
}

impl Room {
    /// None if no container at all would fit.
    pub fn new(node: NodeKey, load: u32, size: Resources) -> Option<Self> {
        let Resources { memory_mb, vcores } = size;
        (memory_mb > 0 && vcores > 0).then_some(Self {
            load,
            vcores: Reverse(vcores),
            memory_mb: Reverse(memory_mb),
            node,
        })
    }
}

#[derive(Default)]
pub(crate) struct RoomIndex(BTreeSet<Room>);

impl RoomIndex {
    pub fn replace(&mut self, old: Option<Room>, new: Option<Room>) {
        if old != new {
            if let Some(old) = old {
                self.0.remove(&old);
            }
            self.0.extend(new);
        }
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The nodes that hold `size`, best first. A node that is too small rules out all that follow it
    /// with the same load and vcores, so the cost goes with the number of vcores, not of nodes.
    pub fn fitting(&self, size: Resources) -> impl Iterator<Item = NodeKey> {
        let mut rest = self.0.range(..);
        std::iter::from_fn(move || {
            loop {
                let room = *rest.next()?;
                let vcores = if room.vcores.0 < size.vcores {
                    Reverse(0)
                } else if room.memory_mb.0 < size.memory_mb {
                    room.vcores
                } else {
                    return Some(room.node);
                };
                rest = self.0.range((Excluded(Room { vcores, memory_mb: Reverse(0), ..room }), Unbounded));
            }
        })
    }
}
