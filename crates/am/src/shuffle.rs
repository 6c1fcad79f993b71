//! Bringing one reduce's share of every map's output within its reach.
//!
//! Nothing is merged here, so the order of arrival cannot show in the result. All that is done for each map is done
//! for each pair of map and reduce, and so involves no file, message or search of its own.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Context;
use mr_core::counters::{self, Counters};
use mr_core::diagnostic::{Diagnostic, DiagnosticKind};
use mr_core::ids::{AttemptId, NodeId};
use mr_core::properties;
use mr_engine::Segment;
use tokio::task::JoinSet;

use crate::attempt::Attempt;
use crate::feed::{MapFeed, MapOutput};
use crate::fetcher::Fetcher;

const MAX_MAPS_PER_FETCH: usize = 20_000;

pub struct Gathered {
    /// Those that are not empty.
    pub segments: Vec<Segment>,
    pub counters: Counters,
}

pub async fn gather(reduce: &Arc<Attempt>, mut feed: MapFeed) -> Result<Gathered, Diagnostic> {
    let settings = &reduce.job.spec.properties;
    let memory = u64::from(settings.get(&properties::REDUCE_MEMORY_MB)) << 20;
    let budget = Arc::new(AtomicU64::new(settings.get(&properties::SHUFFLE_BUFFER).floor_of(memory)));
    let parallel = settings.get(&properties::SHUFFLE_PARALLEL_COPIES) as usize;
    // The quarter of the memory that the merge will have is free until then, for bytes in flight.
    let window = memory / 4 / parallel as u64;

    let mut shuffle = Shuffle::new(reduce.job.maps);
    // `None` while the node's fetcher is at work.
    let mut fetchers: BTreeMap<NodeId, Option<Fetcher>> = BTreeMap::new();
    let mut fetches = JoinSet::new();
    let mut seen = 0;
    loop {
        for entry in &feed.borrow_and_update()[seen..] {
            seen += 1;
            entry.iter().for_each(|output| shuffle.hear_of(output));
        }
        reduce.fetched.maps.store(shuffle.in_hand as u64, Relaxed);
        if shuffle.in_hand == shuffle.maps.len() {
            return Ok(shuffle.finish());
        }

        let is_free =
            |node: &NodeId, fetchers: &BTreeMap<_, Option<_>>| !matches!(fetchers.get(node), Some(None));
        while fetches.len() < parallel
            && let Some((node, outputs)) = shuffle.next_batch(|node| is_free(node, &fetchers))
        {
            let mut fetcher = match fetchers.insert(node.clone(), None).flatten() {
                Some(idle) => idle,
                None => Fetcher::new(reduce, &node, fetchers.len(), &budget, window)?,
            };
            fetches.spawn(async move { (fetcher.fetch(&outputs).await, fetcher, outputs) });
        }

        tokio::select! {
            changed = feed.changed() => {
                changed.map_err(|_| Diagnostic::new(DiagnosticKind::Cancelled, "the job has ended"))?;
            }
            Some(joined) = fetches.join_next() => {
                let (segments, fetcher, outputs) = joined.context("a fetch panicked")?;
                shuffle.take_in(&fetcher.node, fetcher.node != reduce.host.node, outputs, segments?);
                fetchers.insert(fetcher.node.clone(), Some(fetcher));
            }
        }
    }
}

/// What a reduce has of one map.
#[derive(Clone, Copy, PartialEq)]
enum Share {
    Unknown,
    /// The output of the attempt with this number is yet to be fetched.
    Wanted(u32),
    /// It stays when the map runs again: if the new output differs, the AM ends this reduce.
    Fetched {
        attempt: u32,
        is_remote: bool,
    },
    /// The map has failed, and the job tolerates that.
    Nothing,
}

/// What a reduce has, and what it still wants from where.
struct Shuffle {
    /// By map number.
    maps: Vec<Share>,
    in_hand: usize,
    segments: Vec<Segment>,
    queues: BTreeMap<NodeId, Vec<MapOutput>>,
    /// The nodes with a queue take turns, so that dead ones cannot hold up the rest.
    turns: VecDeque<NodeId>,
}

impl Shuffle {
    fn new(maps: u32) -> Self {
        let (in_hand, segments, queues, turns) = Default::default();
        Self { maps: vec![Share::Unknown; maps as usize], in_hand, segments, queues, turns }
    }

    fn set(&mut self, map: u32, share: Share) {
        let is_in_hand = |share| usize::from(matches!(share, Share::Fetched { .. } | Share::Nothing));
        let earlier = std::mem::replace(&mut self.maps[map as usize], share);
        self.in_hand = self.in_hand + is_in_hand(share) - is_in_hand(earlier);
    }

    fn hear_of(&mut self, output: &MapOutput) {
        let map = output.attempt.task.index;
        let share = self.maps[map as usize];
        match (share, &output.node) {
            (Share::Wanted(number) | Share::Fetched { attempt: number, .. }, _)
                if number == output.attempt.number => {}
            // What is on this node may only have been located, and the map ran again because its file went bad.
            (Share::Fetched { is_remote: true, .. }, _) => {}
            (_, node) => {
                if let Share::Fetched { .. } = share {
                    self.segments.retain(|segment| segment.map.task.index != map);
                }
                self.set(
                    map,
                    if node.is_some() { Share::Wanted(output.attempt.number) } else { Share::Nothing },
                );
                node.iter().for_each(|node| self.queue_of(node).push(output.clone()));
            }
        }
    }

    fn queue_of(&mut self, node: &NodeId) -> &mut Vec<MapOutput> {
        self.queues.entry(node.clone()).or_insert_with(|| {
            self.turns.push_back(node.clone());
            Vec::new()
        })
    }

    fn is_wanted(&self, map: AttemptId) -> bool {
        self.maps[map.task.index as usize] == Share::Wanted(map.number)
    }

    fn next_batch(&mut self, is_free: impl Fn(&NodeId) -> bool) -> Option<(NodeId, Vec<MapOutput>)> {
        loop {
            let node = self.turns.remove(self.turns.iter().position(&is_free)?)?;
            let mut outputs = self.queues.remove(&node)?;
            outputs.retain(|output| self.is_wanted(output.attempt));
            if outputs.len() > MAX_MAPS_PER_FETCH {
                *self.queue_of(&node) = outputs.split_off(MAX_MAPS_PER_FETCH);
            }
            if !outputs.is_empty() {
                return Some((node, outputs));
            }
        }
    }

    fn take_in(
        &mut self,
        node: &NodeId,
        is_remote: bool,
        mut outputs: Vec<MapOutput>,
        segments: Vec<Segment>,
    ) {
        for segment in segments {
            // The map may have run again while this came.
            if self.is_wanted(segment.map) {
                self.set(segment.map.task.index, Share::Fetched { attempt: segment.map.number, is_remote });
                self.segments.extend(Some(segment).filter(|segment| segment.data.size() > 0));
            }
        }
        outputs.retain(|output| self.is_wanted(output.attempt));
        self.queue_of(node).extend(outputs);
    }

    fn finish(self) -> Gathered {
        let Self { maps, segments, .. } = self;
        let is_remote = |segment: &&Segment| {
            matches!(maps[segment.map.task.index as usize], Share::Fetched { is_remote: true, .. })
        };
        let size = |segment: &Segment| segment.data.size() as i64;
        let mut totals = Counters::default();
        totals.add(
            counters::SHUFFLED_MAPS,
            maps.iter().filter(|share| **share != Share::Nothing).count() as i64,
        );
        totals.add(counters::REDUCE_SHUFFLE_BYTES, segments.iter().map(size).sum());
        totals.add(counters::REDUCE_SHUFFLE_REMOTE_BYTES, segments.iter().filter(is_remote).map(size).sum());
        Gathered { segments, counters: totals }
    }
}

#[cfg(test)]
mod tests {
    use mr_core::ids::TaskId;
    use mr_engine::SegmentData;

    use super::*;

    /// Hears of each attempt of one map on its node, and fetches what is then wanted. Gives the attempts that are kept.
    fn kept(news: &[(u32, Option<&str>)]) -> Vec<u32> {
        let mut shuffle = Shuffle::new(1);
        for &(number, node) in news {
            let attempt = TaskId::map(0).attempt(number);
            shuffle.hear_of(&MapOutput { attempt, order: 0, node: node.map(NodeId::new) });
            if let Some((node, outputs)) = shuffle.next_batch(|_| true) {
                let segment = Segment { map: attempt, order: 0, data: SegmentData::Memory("x".into()) };
                shuffle.take_in(&node, node.address() != "here", outputs, vec![segment]);
            }
            assert_eq!(shuffle.in_hand, 1);
        }
        shuffle.finish().segments.iter().map(|segment| segment.map.number).collect()
    }

    #[test]
    fn a_map_counts_once_however_often_it_runs_or_is_announced() {
        let (here, there) = (Some("here"), Some("there"));
        assert_eq!(kept(&[(0, here), (0, here)]), [0]);
        assert_eq!(kept(&[(0, there), (1, here), (0, there)]), [0]);
        assert_eq!(kept(&[(0, here), (1, there)]), [1]);
        // A new stream to the AM repeats the list from its start.
        assert_eq!(kept(&[(0, here), (1, here), (0, here), (1, here)]), [1]);
        assert_eq!(kept(&[(0, here), (1, None)]), [0; 0]);
    }
}
