//! Bringing one reduce's share of every map's output within its reach.
//!
//! Output on this node is read where it lies, and the rest is fetched. Nothing is merged here, so
//! the order of arrival cannot show in the result.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Context;
use mr_core::counters::{self, Counters};
use mr_core::diagnostic::{Diagnostic, DiagnosticKind};
use mr_core::ids::NodeId;
use mr_core::{map_output, properties};
use mr_engine::{Segment, SegmentData};
use tokio::task::JoinSet;

use crate::attempt::{Attempt, Host};
use crate::feed::{MapFeed, MapOutput};
use crate::fetcher::Fetcher;

const MAX_MAPS_PER_FETCH: usize = 1000;

/// One output of each map, by map number.
#[derive(Default)]
pub struct Gathered(BTreeMap<u32, Source>);

enum Source {
    OnThisNode(MapOutput),
    Fetched(Segment),
    Nothing,
}

pub async fn gather(reduce: &Arc<Attempt>, mut feed: MapFeed) -> Result<Gathered, Diagnostic> {
    let settings = &reduce.job.spec.properties;
    let memory = u64::from(settings.get(&properties::REDUCE_MEMORY_MB)) << 20;
    let budget = Arc::new(AtomicU64::new(settings.get(&properties::SHUFFLE_BUFFER).floor_of(memory)));
    let parallel = settings.get(&properties::SHUFFLE_PARALLEL_COPIES) as usize;

    let mut shuffle = Shuffle::default();
    // `None` while the node's fetcher is at work.
    let mut fetchers: BTreeMap<NodeId, Option<Fetcher>> = BTreeMap::new();
    let mut fetches = JoinSet::new();
    let mut seen = 0;
    loop {
        for entry in &feed.borrow_and_update()[seen..] {
            seen += 1;
            entry.iter().for_each(|output| shuffle.hear_of(output, &reduce.host));
        }
        reduce.fetched.maps.store(shuffle.gathered.0.len() as u64, Relaxed);
        if shuffle.gathered.0.len() == reduce.job.maps as usize {
            return Ok(shuffle.gathered);
        }

        let is_free =
            |node: &NodeId, fetchers: &BTreeMap<_, Option<_>>| !matches!(fetchers.get(node), Some(None));
        while fetches.len() < parallel
            && let Some((node, outputs)) = shuffle.next_batch(|node| is_free(node, &fetchers))
        {
            let mut fetcher = match fetchers.insert(node.clone(), None).flatten() {
                Some(idle) => idle,
                None => Fetcher::new(reduce, &node, fetchers.len(), &budget)?,
            };
            fetches.spawn(async move { (fetcher.fetch(&outputs).await, fetcher, outputs) });
        }

        tokio::select! {
            changed = feed.changed() => {
                changed.map_err(|_| Diagnostic::new(DiagnosticKind::Cancelled, "the job has ended"))?;
            }
            Some(joined) = fetches.join_next() => {
                let (segments, fetcher, outputs) = joined.context("a fetch panicked")?;
                shuffle.take_in(&fetcher.node, outputs, segments?);
                fetchers.insert(fetcher.node.clone(), Some(fetcher));
            }
        }
    }
}

/// What a reduce has, and what it still wants from where.
#[derive(Default)]
struct Shuffle {
    gathered: Gathered,
    /// The latest attempt of each map that is yet to be fetched.
    wanted: BTreeMap<u32, u32>,
    queues: BTreeMap<NodeId, Vec<MapOutput>>,
    /// The nodes with a queue take turns, so that dead ones cannot hold up the rest.
    turns: VecDeque<NodeId>,
}

impl Shuffle {
    /// A copy in hand stays when the map runs again: if the new output differs, the AM ends this reduce.
    fn hear_of(&mut self, output: &MapOutput, host: &Host) {
        let map = output.attempt.task.index;
        let is_known = self.wanted.get(&map) == Some(&output.attempt.number);
        if is_known || matches!(self.gathered.0.get(&map), Some(Source::Fetched(_))) {
            return;
        }
        let source = match &output.node {
            None => Source::Nothing,
            // Missing files are left to the NM, which reports them all at once. A local job has no NM.
            Some(node)
                if *node == host.node
                    && (host.token.is_none() || host.job_dir.map_output(output.attempt).exists()) =>
            {
                Source::OnThisNode(output.clone())
            }
            Some(node) => {
                self.gathered.0.remove(&map);
                self.wanted.insert(map, output.attempt.number);
                return self.queue_of(node).push(output.clone());
            }
        };
        self.wanted.remove(&map);
        self.gathered.0.insert(map, source);
    }

    fn queue_of(&mut self, node: &NodeId) -> &mut Vec<MapOutput> {
        self.queues.entry(node.clone()).or_insert_with(|| {
            self.turns.push_back(node.clone());
            Vec::new()
        })
    }

    fn is_wanted(&self, output: &MapOutput) -> bool {
        self.wanted.get(&output.attempt.task.index) == Some(&output.attempt.number)
    }

    fn next_batch(&mut self, is_free: impl Fn(&NodeId) -> bool) -> Option<(NodeId, Vec<MapOutput>)> {
        loop {
            let node = self.turns.remove(self.turns.iter().position(&is_free)?)?;
            let mut outputs = self.queues.remove(&node)?;
            outputs.retain(|output| self.is_wanted(output));
            if outputs.len() > MAX_MAPS_PER_FETCH {
                *self.queue_of(&node) = outputs.split_off(MAX_MAPS_PER_FETCH);
            }
            if !outputs.is_empty() {
                return Some((node, outputs));
            }
        }
    }

    fn take_in(&mut self, node: &NodeId, mut outputs: Vec<MapOutput>, segments: Vec<Segment>) {
        for segment in segments {
            self.wanted.remove(&segment.map.task.index);
            self.gathered.0.insert(segment.map.task.index, Source::Fetched(segment));
        }
        outputs.retain(|output| self.is_wanted(output));
        self.queue_of(node).extend(outputs);
    }
}

impl Gathered {
    /// Reads the index of each file on this node, so it belongs on the task's thread.
    pub fn into_segments(self, reduce: &Attempt) -> Result<(Vec<Segment>, Counters), Diagnostic> {
        let mut segments = Vec::with_capacity(self.0.len());
        let (mut all_bytes, mut remote_bytes) = (0, 0);
        for source in self.0.into_values() {
            let is_remote = matches!(source, Source::Fetched(_));
            let segment = match source {
                Source::Fetched(segment) => segment,
                Source::Nothing => continue,
                Source::OnThisNode(output) => find_on_this_node(reduce, &output)?,
            };
            let len = segment.data.size() as i64;
            all_bytes += len;
            remote_bytes += if is_remote { len } else { 0 };
            segments.push(segment);
        }
        let mut totals = Counters::default();
        totals.add(counters::SHUFFLED_MAPS, segments.len() as i64);
        totals.add(counters::REDUCE_SHUFFLE_BYTES, all_bytes);
        totals.add(counters::REDUCE_SHUFFLE_REMOTE_BYTES, remote_bytes);
        Ok((segments, totals))
    }
}

fn find_on_this_node(
    reduce: &Attempt,
    &MapOutput { attempt, order, .. }: &MapOutput,
) -> Result<Segment, Diagnostic> {
    let path = reduce.host.job_dir.map_output(attempt);
    let found = File::open(&path)
        .and_then(|file| map_output::find_segment(&file, reduce.id.task.index, reduce.job.spec.reduces()));
    let range = found.map_err(|error| {
        let message = format!("cannot read the output of map {}: {error}", attempt.task.index);
        Diagnostic::new(DiagnosticKind::BadMapOutput(attempt), message)
    })?;
    Ok(Segment { map: attempt, order, data: SegmentData::File { path: path.into(), range } })
}
