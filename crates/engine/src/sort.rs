//! The sort buffer: records from its front, and from its back a number for each that sorts as the record does.

use anyhow::Result;
use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

use crate::memory::{PooledBuffer, SMALL_BUFFER_BYTES, prefetch};
use crate::record::{self, MAX_LENGTHS_BYTES, SLACK_BYTES, Span, pack};

/// How many bytes of a key an entry holds.
const PREFIX_BYTES: usize = 9;
/// Fewer ties than this are settled by comparing whole keys.
const FEW_TIES: usize = 8;
/// So are those left after this many rounds, which bounds the work on keys that differ very late.
const MAX_ROUNDS: u32 = 12;
/// How many records ahead of their use they are fetched from the arena.
const LOOKAHEAD: usize = 16;

/// From the top: the partition (20 bits), some bytes of the key (72), how many of those are real or
/// one more if the key goes on (4), and the record's offset (32), which keeps the sort stable.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
struct Entry(u128);

impl Entry {
    /// The key is the first `len` of `bytes`.
    #[inline(always)]
    fn new(partition: u32, bytes: &[u8], len: usize, offset: usize) -> Self {
        let prefix = pack(bytes, len.min(PREFIX_BYTES)).swap_bytes();
        let len = len.min(PREFIX_BYTES + 1) as u128;
        Self(u128::from(partition) << 108 | prefix >> 20 | len << 32 | offset as u128)
    }

    fn partition(self) -> u32 {
        (self.0 >> 108) as u32
    }

    fn offset(self) -> usize {
        self.0 as u32 as usize
    }

    /// Whether only later bytes of the keys can tell the two apart.
    fn ties_with(self, other: Self) -> bool {
        (self.0 >> 32 == other.0 >> 32) & ((self.0 >> 32) as usize & 0xf > PREFIX_BYTES)
    }

    #[inline(always)]
    fn key(self, arena: &[u8]) -> &[u8] {
        Span::at(arena, self.offset()).key(arena)
    }
}

#[derive(Default)]
pub(crate) struct SortBuffer {
    words: PooledBuffer,
    /// The bytes that the records take.
    front: usize,
    /// The first word that is an entry.
    back: usize,
    /// The records up to here are each followed by how often they came.
    counted: usize,
    repeats: u64,
    widest: usize,
    capacity: usize,
}

impl SortBuffer {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
    }

    /// An empty buffer has room for any one record.
    #[inline]
    pub fn has_room(&self, key: &[u8], value: &[u8]) -> bool {
        self.used() + needed(key, value) <= self.capacity || self.is_empty()
    }

    #[inline(always)]
    fn used(&self) -> usize {
        self.front + size_of_val(&self.words[self.back..])
    }

    /// A tiny task stays in a small buffer. Any other moves once, to all that it may have.
    #[cold]
    fn grow(&mut self, more: usize) {
        let least = self.used() + more;
        let bytes = if least <= SMALL_BUFFER_BYTES { SMALL_BUFFER_BYTES } else { self.capacity.max(least) };
        let mut words = PooledBuffer::of(bytes);
        let front = self.front.div_ceil(size_of::<Entry>());
        let back = words.len() - (self.words.len() - self.back);
        words[..front].copy_from_slice(&self.words[..front]);
        words[back..].copy_from_slice(&self.words[self.back..]);
        (self.words, self.back) = (words, back);
    }

    pub fn is_empty(&self) -> bool {
        self.front == 0
    }

    #[inline]
    pub fn push(&mut self, partition: u32, key: &[u8], value: &[u8]) {
        if self.front + needed(key, value) > self.back * size_of::<Entry>() {
            self.grow(needed(key, value));
        }
        self.back -= 1;
        self.words[self.back] = Entry::new(partition, key, key.len(), self.front).0;
        let len = record::write(&mut cast_slice_mut(&mut self.words)[self.front..], key, value);
        (self.front, self.widest) = (self.front + len, self.widest.max(len));
    }

    /// Not after a `push`, until the buffer is empty again.
    pub fn push_repeated(&mut self, partition: u32, key: &[u8], value: &[u8], count: u32) {
        assert_eq!(self.counted, self.front);
        self.push(partition, key, value);
        self.counted = self.front + size_of::<u32>();
        cast_slice_mut(&mut self.words)[self.front..self.counted].copy_from_slice(&count.to_le_bytes());
        (self.front, self.repeats) = (self.counted, self.repeats + u64::from(count) - 1);
    }

    /// Sorts by partition, key and arrival, and leaves this buffer empty.
    pub fn take_sorted(&mut self) -> Sorted {
        let Self { mut words, front, back, counted, repeats, widest, .. } =
            std::mem::replace(self, Self::new(self.capacity));
        let (arena, entries) = words.split_at_mut(back);
        sort(cast_slice(arena), cast_slice_mut(entries), 0, 0);
        let records = entries.len() as u64 + repeats;
        Sorted { words, front, back, counted, records, widest }
    }
}

#[inline(always)]
fn needed(key: &[u8], value: &[u8]) -> usize {
    MAX_LENGTHS_BYTES + key.len() + value.len() + SLACK_BYTES + size_of::<Entry>()
}

/// The entries hold the bytes of their keys from `depth` on, and the keys agree before that.
fn sort(arena: &[u8], entries: &mut [Entry], depth: usize, round: u32) {
    entries.sort_unstable();
    let depth = depth + PREFIX_BYTES;
    for ties in entries.chunk_by_mut(|a, b| a.ties_with(*b)).filter(|ties| ties.len() > 1) {
        if ties.len() < FEW_TIES || round == MAX_ROUNDS {
            ties.sort_unstable_by(|a, b| a.key(arena)[depth..].cmp(&b.key(arena)[depth..]).then(a.cmp(b)));
            continue;
        }
        let depth = depth + shared_bytes(arena, ties, depth);
        for index in 0..ties.len() {
            fetch_ahead(arena, ties, index, depth);
            let span = Span::at(arena, ties[index].offset());
            let from = span.key + depth;
            ties[index] = Entry::new(ties[index].partition(), &arena[from..], span.value - from, span.start);
        }
        sort(arena, ties, depth, round + 1);
    }
}

/// How many bytes from `depth` on all the keys have in common.
fn shared_bytes(arena: &[u8], entries: &[Entry], depth: usize) -> usize {
    let mut shared = &entries[0].key(arena)[depth..];
    for (index, entry) in entries.iter().enumerate().skip(1) {
        fetch_ahead(arena, entries, index, depth);
        let key = &entry.key(arena)[depth..];
        if !key.starts_with(shared) {
            shared = &shared[..shared.iter().zip(key).take_while(|(a, b)| a == b).count()];
        }
        if shared.is_empty() {
            break;
        }
    }
    shared.len()
}

/// Prefetches the start of a later record, and its byte at `depth`.
#[inline(always)]
fn fetch_ahead(arena: &[u8], entries: &[Entry], index: usize, depth: usize) {
    if let Some(ahead) = entries.get(index + LOOKAHEAD) {
        prefetch(arena, ahead.offset());
        prefetch(arena, ahead.offset() + depth / 2);
        prefetch(arena, ahead.offset() + depth);
    }
}

pub struct Sorted {
    words: PooledBuffer,
    front: usize,
    back: usize,
    counted: usize,
    /// With their repeats.
    pub(crate) records: u64,
    /// The length of the longest record.
    pub(crate) widest: usize,
}

impl Sorted {
    #[inline(always)]
    fn arena(&self) -> &[u8] {
        cast_slice(&self.words)
    }

    #[inline(always)]
    fn entries(&self) -> &[Entry] {
        cast_slice(&self.words[self.back..])
    }

    pub(crate) fn len(&self) -> usize {
        self.entries().len()
    }

    /// The key and the value. It is quickest to ask in order.
    #[inline]
    pub fn record(&self, index: usize) -> Option<(&[u8], &[u8])> {
        fetch_ahead(self.arena(), self.entries(), index, 0);
        let span = Span::at(self.arena(), self.entries().get(index)?.offset());
        Some((span.key(self.arena()), span.value(self.arena())))
    }

    pub(crate) fn end_of_partition(&self, partition: u32) -> usize {
        self.entries().partition_point(|entry| entry.partition() <= partition)
    }

    /// Only for records of one partition.
    pub(crate) fn count_below(&self, key: &[u8]) -> usize {
        self.entries().partition_point(|entry| entry.key(self.arena()) < key)
    }

    /// Gives each record, the bytes that it lies in, and how often it came.
    #[inline(always)]
    pub(crate) fn for_each(
        &self,
        range: std::ops::Range<usize>,
        mut visit: impl FnMut(Span, &[u8], u32) -> Result<()>,
    ) -> Result<()> {
        let (arena, entries) = (self.arena(), self.entries());
        let usual_len = (self.front / self.len().max(1)).min(128);
        range.into_iter().try_for_each(|index| {
            fetch_ahead(arena, entries, index, usual_len);
            let span = Span::at(arena, entries[index].offset());
            let count = arena.get(span.end..self.counted).and_then(<[u8]>::first_chunk);
            visit(span, arena, count.map_or(1, |count| u32::from_le_bytes(*count)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_differ_late_or_only_in_length_sort_as_in_a_plain_stable_sort() {
        let mut records: Vec<(u32, Vec<u8>, Vec<u8>)> = (0..6000usize)
            .map(|n| {
                let mut key = vec![[0, b'a', 0xff][n % 3]; n * 7919 % 200];
                key.extend(&[(n % 5) as u8][..n % 7 / 4]);
                (99_998 + (n % 2) as u32, key, n.to_le_bytes().into())
            })
            .collect();
        let mut buffer = SortBuffer::new(1 << 24);
        records.iter().for_each(|(partition, key, value)| buffer.push(*partition, key, value));
        let sorted = buffer.take_sorted();
        records.sort_by(|a, b| (a.0, &a.1).cmp(&(b.0, &b.1)));
        let mut expected = records.iter();
        let check = |span: Span, arena: &[u8], _| {
            let (_, key, value) = expected.next().unwrap();
            assert_eq!((span.key(arena), span.value(arena)), (&key[..], &value[..]));
            Ok(())
        };
        sorted.for_each(0..records.len(), check).unwrap();
        assert_eq!(sorted.end_of_partition(99_998), 3000);
    }
}
