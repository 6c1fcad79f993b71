//! One reduce on several cores. Its keys are cut into short ranges, threads reduce one range at a time into memory, and the
//! task's own thread writes the results in order. So the part has the bytes that one thread would write.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Mutex, PoisonError};
use std::thread;

use anyhow::{Context as _, Result};
use mr_core::counters::{Counters, REDUCE_OUTPUT_RECORDS};
use mr_core::properties::{COMPRESS_MAP_OUTPUT, COMPRESS_OUTPUT, REDUCE_THREADS};

use crate::logic::reduce_groups;
use crate::merge::Merger;
use crate::part::WRITE_BYTES;
use crate::segment::{BLOCK_BYTES, BlockPreview, MergeInput, Position, SegmentReader};
use crate::{Context, Groups, Logic, Part, Task, catch_panic};

/// A range reads one block of each segment that its neighbour reads too, so it must have several of its own.
const BLOCKS_PER_SEGMENT: usize = 4;
const MIN_BLOCKS: usize = 32;
/// Keys that agree for longer than this are in one range.
const KEY_BYTES: usize = 256;
/// One thread cannot write what more would make.
const MAX_THREADS: usize = 16;

struct KeyRange {
    least: Vec<u8>,
    /// The least key of the next range.
    end: Option<Vec<u8>>,
    /// In each segment, a block that no key of the range comes before.
    starts: Vec<Position>,
}

/// What a thread makes of one range.
enum Piece {
    Bytes(Vec<u8>),
    End(Result<Counters>),
}

/// Cuts ranges as they are needed, by merging the first keys of the segments' blocks.
///
/// Those keys are unchecked, and yet a damaged one loses no record. A range starts at a block only if that claims to begin
/// below the range, and to read the block checks the claim.
pub(crate) struct KeyRanges<'a> {
    inputs: &'a [MergeInput],
    threads: usize,
    blocks: usize,
    /// The next block of each segment, with its segment and its place.
    heads: BinaryHeap<Reverse<(BlockPreview, usize, Position)>>,
    /// All but its end. None after the last.
    next: Option<KeyRange>,
}

impl<'a> KeyRanges<'a> {
    /// None where one thread must do, or does as well. No input may be empty.
    pub fn new(context: &Context, logic: &dyn Logic, inputs: &'a [MergeInput]) -> Option<Self> {
        let (settings, limits) = (context.settings, context.limits);
        let blocks = (inputs.len() * BLOCKS_PER_SEGMENT).max(MIN_BLOCKS);
        let bytes: u64 = inputs.iter().map(|input| input.data.size()).sum();
        let is_worth_it = bytes >= 2 * (blocks * BLOCK_BYTES) as u64 && inputs.len() <= limits.merge_factor;
        // A packed block does not show its first key, and a compressor's bytes depend on the pieces that it is given.
        let is_compressed = settings.get(&COMPRESS_MAP_OUTPUT) || settings.get(&COMPRESS_OUTPUT);
        if !is_worth_it || logic.best_split_bytes().is_none() || is_compressed {
            return None;
        }
        let cores = mr_os::process::cores;
        let wanted = settings
            .get(&REDUCE_THREADS)
            .map_or_else(|| cores() / context.task.spec.reduces() as usize, |set| set as usize);
        // The results of one more range than there are threads may wait to be written.
        let fitting = (limits.merge_bytes / (blocks * BLOCK_BYTES)).saturating_sub(1);
        let threads = Some(wanted.min(fitting).min(MAX_THREADS)).filter(|threads| *threads > 1)?;
        let next =
            Some(KeyRange { least: Vec::new(), end: None, starts: vec![Position::default(); inputs.len()] });
        let mut ranges = Self { inputs, threads, blocks, heads: BinaryHeap::new(), next };
        (0..inputs.len()).try_for_each(|segment| ranges.look_at(segment, Position::default()))?;
        context.task.control.start_progress(bytes);
        crate::memory::free_spare_buffers();
        Some(ranges)
    }

    fn look_at(&mut self, segment: usize, at: Position) -> Option<()> {
        let preview = BlockPreview::of(&self.inputs[segment].data, at, KEY_BYTES)?;
        self.heads.push(Reverse((preview, segment, at)));
        Some(())
    }

    fn cut(&mut self) -> Option<KeyRange> {
        let mut range = self.next.take()?;
        let (mut starts, mut greatest, mut blocks) = (range.starts.clone(), range.least.clone(), 0);
        while let Some(Reverse((BlockPreview { key, .. }, ..))) = self.heads.peek() {
            if blocks >= self.blocks && *key > greatest {
                range.end = Some(key.clone());
                self.next = Some(KeyRange { least: key.clone(), end: None, starts });
                break;
            }
            let Reverse((BlockPreview { key, next }, segment, at)) = self.heads.pop()?;
            (starts[segment], greatest, blocks) = (at, greatest.max(key), blocks + 1);
            // After a block that has no preview, each range reads on from this one, and finds what is wrong.
            next.and_then(|next| self.look_at(segment, next));
        }
        Some(range)
    }

    pub fn reduce(self, context: &Context, logic: &dyn Logic, part: &mut Part) -> Result<()> {
        let (inputs, threads, pieces_ahead) =
            (self.inputs, self.threads, self.blocks * BLOCK_BYTES / WRITE_BYTES + 1);
        let (in_order, results) = sync_channel::<Receiver<Piece>>(threads);
        let (ranges, task) = (&Mutex::new(self), context.task);
        let work = move |in_order: SyncSender<_>| {
            loop {
                let (pieces, result) = sync_channel(pieces_ahead);
                // The lock keeps the results in the order of their ranges.
                let mut ranges = ranges.lock().unwrap_or_else(PoisonError::into_inner);
                let Some(range) = ranges.cut().filter(|_| in_order.send(result).is_ok()) else { return };
                drop(ranges);
                let end = catch_panic(|| reduce_range(task, logic, inputs, &range, &pieces));
                let _ = pieces.send(Piece::End(end));
            }
        };
        thread::scope(|scope| {
            for in_order in std::iter::repeat_n(in_order, threads) {
                thread::Builder::new()
                    .spawn_scoped(scope, move || work(in_order))
                    .context("cannot start a thread")?;
            }
            // An early return closes the channels, which ends the threads.
            for result in results {
                loop {
                    match result.recv().context("a thread of the reduce has ended")? {
                        Piece::Bytes(bytes) => part.write_counted_elsewhere(bytes)?,
                        Piece::End(counters) => break context.output.borrow_mut().counters.merge(&counters?),
                    }
                }
            }
            Ok(())
        })
    }
}

fn reduce_range(
    task: &Task,
    logic: &dyn Logic,
    inputs: &[MergeInput],
    range: &KeyRange,
    pieces: &SyncSender<Piece>,
) -> Result<Counters> {
    let context = Context::new(task);
    let open = |(input, at): (&MergeInput, &Position)| {
        SegmentReader::open(input.clone(), *at, context.limits.record_bytes, task.control)
    };
    let readers = inputs.iter().zip(&range.starts).map(open).collect::<Result<_>>()?;
    let send = |bytes| pieces.send(Piece::Bytes(bytes)).ok().context("the reduce has failed elsewhere");
    let mut part = Part::passing_to(&context, &send);
    reduce_groups(
        logic,
        &context,
        Groups::new(Merger::of(readers, &range.least)?, range.end.as_deref()),
        &mut part,
    )?;
    part.finish(REDUCE_OUTPUT_RECORDS)?;
    Ok(context.output.take().counters)
}
