//! Merging segments. Equal keys keep the order of their segments, and only neighbours are merged, so
//! the values of a key stay in input order however many passes it takes.

use std::collections::VecDeque;

use anyhow::Result;
use mr_core::counters::SPILLED_RECORDS;

use crate::Context;
use crate::record::pack;
use crate::segment::{MergeInput, Origin, Position, SegmentData, SegmentReader, SegmentWriter};

/// How many bytes of a key a head holds.
const PREFIX_BYTES: usize = 13;

/// The next record of a segment. From the top: the key's first bytes, how many of those are real or one
/// more if the key goes on (8 bits), and the segment's number (16).
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Head(u128);

impl Head {
    /// Sorts after every record.
    const END: Self = Self(u128::MAX);

    #[inline(always)]
    fn next_of(reader: &mut SegmentReader, segment: usize) -> Result<Self> {
        if !reader.advance()? {
            return Ok(Self::END);
        }
        Ok(Self::of(&reader.buffer[reader.record.key..], reader.record.value - reader.record.key, segment))
    }

    /// The key is the first `len` of `bytes`.
    #[inline(always)]
    fn of(bytes: &[u8], len: usize, segment: usize) -> Self {
        let prefix = pack(bytes, len.min(PREFIX_BYTES)).swap_bytes();
        Self(prefix | (len.min(PREFIX_BYTES + 1) << 16 | segment) as u128)
    }

    #[inline(always)]
    fn segment(self) -> usize {
        usize::from(self.0 as u16)
    }

    #[inline(always)]
    fn same_prefix(self, other: Self) -> bool {
        (self.0 ^ other.0) >> 16 == 0
    }

    #[inline(always)]
    fn key_goes_on(self) -> bool {
        usize::from((self.0 >> 16) as u8) == PREFIX_BYTES + 1
    }
}

/// Has `merge` write neighbours to disk until one merge can take all that are left, and opens those.
pub(crate) fn open_in_passes<'a>(
    context: &Context<'a>,
    segments: impl IntoIterator<Item = MergeInput>,
    mut merge: impl FnMut(Vec<SegmentReader<'a>>, &mut SegmentWriter) -> Result<()>,
) -> Result<Vec<SegmentReader<'a>>> {
    // The sort buffers' memory is now the merge's.
    crate::memory::free_spare_buffers();
    let mut waiting: VecDeque<_> = segments.into_iter().filter(|input| input.data.size() > 0).collect();
    let mut merged = VecDeque::new();
    let mut factor = context.limits.merge_factor;
    loop {
        let total = merged.len() + waiting.len();
        if total <= factor || waiting.len() < 2 {
            merged.append(&mut waiting);
            std::mem::swap(&mut merged, &mut waiting);
        }
        let wanted = if total <= factor { total } else { factor.min(total - factor + 1).min(waiting.len()) };
        let readers = open_first(context, &mut waiting, wanted)?;
        if readers.len() == total {
            return Ok(readers);
        }
        if readers.len() < wanted {
            factor = readers.len();
        }
        let path = context.scratch_file()?;
        let mut writer = SegmentWriter::create(&path, None, context.task.control)?;
        merge(readers, &mut writer)?;
        let range = 0..writer.finish()?.bytes;
        let data = SegmentData::File { path: path.into(), range };
        merged.push_back(MergeInput { data, origin: Origin::Merge });
    }
}

/// Takes `wanted` segments, or as many as memory allows, which is at least two.
fn open_first<'a>(
    context: &Context<'a>,
    segments: &mut VecDeque<MergeInput>,
    wanted: usize,
) -> Result<Vec<SegmentReader<'a>>> {
    let (mut readers, mut memory) = (Vec::new(), 0);
    while readers.len() < wanted
        && (memory < context.limits.merge_bytes || readers.len() < 2)
        && let Some(segment) = segments.pop_front()
    {
        let reader = SegmentReader::open(
            segment,
            Position::default(),
            context.limits.record_bytes,
            context.task.control,
        )?;
        memory += reader.memory();
        readers.push(reader);
    }
    Ok(readers)
}

/// A loser tree.
pub(crate) struct Merger<'a> {
    readers: Vec<SegmentReader<'a>>,
    /// Node `n` holds the loser among its children `2n` and `2n + 1`. The segments are the leaves.
    losers: Vec<Head>,
    winner: Head,
}

impl<'a> Merger<'a> {
    pub fn open(context: &Context<'a>, segments: impl IntoIterator<Item = MergeInput>) -> Result<Self> {
        let merge = |readers, writer: &mut SegmentWriter| Self::of(readers, &[])?.write_to(writer, context);
        Self::of(open_in_passes(context, segments, merge)?, &[])
    }

    /// Starts at the first key that is not below `least`.
    pub fn of(mut readers: Vec<SegmentReader<'a>>, least: &[u8]) -> Result<Self> {
        let count = readers.len();
        let mut winners = vec![Head::END; 2 * count.max(1)];
        for (segment, reader) in readers.iter_mut().enumerate() {
            winners[count + segment] = loop {
                let head = Head::next_of(reader, segment)?;
                if head == Head::END || reader.record.key(&reader.buffer) >= least {
                    break head;
                }
            };
        }
        let mut losers = vec![Head::END; count];
        for node in (1..count).rev() {
            (winners[node], losers[node]) = play(&readers, winners[2 * node], winners[2 * node + 1]);
        }
        Ok(Self { readers, losers, winner: winners[1] })
    }

    pub fn write_to(mut self, writer: &mut SegmentWriter, context: &Context) -> Result<()> {
        let widest = self.readers.iter().map(|reader| reader.widest).max().unwrap_or(0);
        let mut records = 0;
        writer.write_segment(widest, |writer| {
            while let Some(reader) = self.current() {
                writer.push(reader.record, &reader.buffer)?;
                records += 1;
                self.advance()?;
            }
            Ok(())
        })?;
        context.count(SPILLED_RECORDS, records);
        Ok(())
    }

    pub fn bytes_left(&self) -> u64 {
        self.readers.iter().map(SegmentReader::bytes_left).sum()
    }

    /// The reader with the least record. `Head::END` names a segment that cannot exist.
    #[inline(always)]
    fn current(&self) -> Option<&SegmentReader<'a>> {
        self.readers.get(self.winner.segment())
    }

    #[inline(always)]
    fn advance(&mut self) -> Result<()> {
        let segment = self.winner.segment();
        let mut head = Head::next_of(&mut self.readers[segment], segment)?;
        if head == self.winner && !head.key_goes_on() {
            return Ok(());
        }
        let mut node = (self.losers.len() + segment) / 2;
        while node > 0 {
            (head, self.losers[node]) = play(&self.readers, head, self.losers[node]);
            node /= 2;
        }
        self.winner = head;
        Ok(())
    }
}

/// The lesser, then the greater.
#[inline(always)]
fn play(readers: &[SegmentReader], a: Head, b: Head) -> (Head, Head) {
    #[inline(never)]
    fn has_lesser_key(readers: &[SegmentReader], a: Head, b: Head) -> bool {
        let rest = |head: Head| {
            let reader = &readers[head.segment()];
            (&reader.record.key(&reader.buffer)[PREFIX_BYTES..], head.segment())
        };
        rest(a) < rest(b)
    }
    if a.key_goes_on() && a.same_prefix(b) {
        return if has_lesser_key(readers, a, b) { (a, b) } else { (b, a) };
    }
    in_order(a, b)
}

/// Which is the lesser cannot be predicted, and the compiler makes a branch of any `<`, `min` or select on 128 bits.
#[inline(always)]
fn in_order(Head(a): Head, Head(b): Head) -> (Head, Head) {
    // Its top bit is the borrow of `a - b`.
    let borrow = (!a & b) | (!(a ^ b) & a.wrapping_sub(b));
    let swap = (a ^ b) & (borrow.cast_signed() >> 127).cast_unsigned();
    (Head(b ^ swap), Head(a ^ swap))
}

/// A reduce's input: keys in order, each with its values, which are streamed.
pub struct Groups<'a> {
    merger: Merger<'a>,
    /// The least key that is left to another thread, and a head that only lesser keys are below.
    end: Option<(&'a [u8], Head)>,
    /// The head that began the current group.
    first: Head,
    /// Whether the merger's record has been handed out.
    is_taken: bool,
    pub(crate) groups: u64,
    pub(crate) records: u64,
}

impl<'a> Groups<'a> {
    pub(crate) fn new(merger: Merger<'a>, end: Option<&'a [u8]>) -> Self {
        Self {
            merger,
            end: end.map(|key| (key, Head::of(key, key.len(), 0))),
            first: Head::END,
            is_taken: false,
            groups: 0,
            records: 0,
        }
    }

    /// Only before the first key.
    pub(crate) fn is_empty(&self) -> bool {
        self.merger.current().is_none()
    }

    /// Skips what is left of the group of `key`, and puts the next key there. False at the end.
    #[inline]
    pub fn next_key(&mut self, key: &mut Vec<u8>) -> Result<bool> {
        while self.next_value(key)?.is_some() {}
        let Some(reader) = self.merger.current() else { return Ok(false) };
        let next = reader.record.key(&reader.buffer);
        if self.end.is_some_and(|(end, head)| self.merger.winner >= head && next >= end) {
            return Ok(false);
        }
        key.clear();
        key.extend_from_slice(next);
        self.first = self.merger.winner;
        self.groups += 1;
        Ok(true)
    }

    /// For a group of all the keys that start with `prefix`: the rest of the next key, and its value.
    pub fn next_with_prefix(&mut self, prefix: &[u8]) -> Result<Option<(&[u8], &[u8])>> {
        if std::mem::take(&mut self.is_taken) {
            self.merger.advance()?;
        }
        let Some(reader) = self.merger.current() else { return Ok(None) };
        let Some(rest) = reader.record.key(&reader.buffer).strip_prefix(prefix) else { return Ok(None) };
        self.is_taken = true;
        self.records += 1;
        Ok(Some((rest, reader.record.value(&reader.buffer))))
    }

    /// `key` is the one that `next_key` gave.
    #[inline(always)]
    pub fn next_value(&mut self, key: &[u8]) -> Result<Option<&[u8]>> {
        if self.is_taken {
            self.merger.advance()?;
            self.is_taken = false;
        }
        let head = self.merger.winner;
        let Some(reader) = self.merger.current().filter(|_| head.same_prefix(self.first)) else {
            return Ok(None);
        };
        if head.key_goes_on() && reader.record.key(&reader.buffer) != key {
            return Ok(None);
        }
        self.is_taken = true;
        self.records += 1;
        Ok(Some(reader.record.value(&reader.buffer)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heads_are_ordered_as_by_a_plain_comparison() {
        let edges = [0, 1 << 63, 1 << 64, 1 << 126, 1 << 127, 3 << 126];
        let all = edges.into_iter().flat_map(|edge: u128| [edge.wrapping_sub(1), edge, edge + 1]).map(Head);
        for (a, b) in all.clone().flat_map(|a| all.clone().map(move |b| (a, b))) {
            assert!(in_order(a, b) == (a.min(b), a.max(b)), "{:x} {:x}", a.0, b.0);
        }
    }
}
