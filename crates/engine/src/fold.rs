//! The hash table that combines the values of each key before anything is sorted.
//!
//! Records wait in a short batch while their slots are prefetched. Adding one knows nothing of the
//! combining function, and so inlines into any mapper.

use std::hash::BuildHasher;

use anyhow::Result;
use foldhash::fast::RandomState;

use crate::Context;
use crate::memory::{huge_vec, prefetch, reserve};
use crate::record::{self, MAX_LENGTHS_BYTES, Span, pack};

const BATCH: usize = 256;
/// A batch ends early once its long keys take this much.
const BATCH_KEY_BYTES: usize = 64 << 10;
const MIN_SLOTS: usize = 4 * BATCH;
const MAX_FIRST_SLOTS: usize = 16 * MIN_SLOTS;
/// While the table is small, moving its keys costs more than empty slots do.
const QUADRUPLE_BELOW_BYTES: usize = 8 << 20;
const MAX_INLINE_BYTES: usize = 15;
const LONG: u64 = 0xff << 56;

/// A short key is its own bytes, with its length plus one in the last. A long key is its hash, then
/// `LONG` plus its offset in an arena. An empty slot is all zero.
#[derive(Clone, Copy, Default)]
struct Slot<V> {
    key: [u64; 2],
    value: V,
}

impl<V> Slot<V> {
    #[inline(always)]
    fn is_empty(&self) -> bool {
        self.key[1] == 0
    }

    #[inline(always)]
    fn is_long(&self) -> bool {
        self.key[1] >= LONG
    }

    #[inline(always)]
    fn long_key<'a>(&self, arena: &'a [u8]) -> &'a [u8] {
        Span::at(arena, (self.key[1] - LONG) as usize).key(arena)
    }

    #[inline(always)]
    fn hash(&self, seeds: [u64; 2]) -> u64 {
        if self.is_long() { self.key[0] } else { hash_short(self.key, seeds) }
    }
}

#[inline(always)]
fn short_key(bytes: &[[u8; 8]; 2]) -> &[u8] {
    &bytes.as_flattened()[..usize::from(bytes[1][7].wrapping_sub(1) % 16)]
}

#[inline(always)]
fn hash_short(key: [u64; 2], seeds: [u64; 2]) -> u64 {
    let product = u128::from(key[0] ^ seeds[0]) * u128::from(key[1] ^ seeds[1]);
    (product as u64 ^ (product >> 64) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// Whether a slot is in use cannot be predicted, so masks are made of that first.
#[inline(always)]
fn used<V>(slots: &[Slot<V>]) -> impl Iterator<Item = &Slot<V>> {
    slots.as_chunks::<64>().0.iter().flat_map(|slots| {
        let mut used =
            slots.iter().zip(0..).fold(0, |used, (slot, at)| used | u64::from(!slot.is_empty()) << at);
        std::iter::from_fn(move || {
            let slot = slots.get(used.trailing_zeros() as usize)?;
            used &= used - 1;
            Some(slot)
        })
    })
}

/// Open addressing, at most half full. The seeds are random, but the order of the slots never shows,
/// because each key leaves once and is then sorted.
pub struct FoldTable<V> {
    slots: Vec<Slot<V>>,
    /// A hash shifted by this is its slot. With the top bits, growing reads and writes in order.
    shift: u32,
    len: usize,
    long_keys: Vec<u8>,
    batch: Box<[(u64, Slot<V>); BATCH]>,
    batch_len: usize,
    batch_keys: Vec<u8>,
    hasher: RandomState,
    seeds: [u64; 2],
    capacity: usize,
    records: u64,
    key_bytes: u64,
}

impl<V: Copy + Default> FoldTable<V> {
    pub fn new(context: &Context) -> Self {
        let hasher = RandomState::default();
        // A short map would spend a tenth of its time on growing the table.
        let most = MAX_FIRST_SLOTS.min(context.limits.sort_bytes / 8 / size_of::<Slot<V>>()).max(MIN_SLOTS);
        let first =
            (context.input_bytes.get() as usize / 4).next_power_of_two().clamp(MIN_SLOTS, 1 << most.ilog2());
        Self {
            slots: vec![Slot::default(); first],
            shift: 64 - first.ilog2(),
            len: 0,
            long_keys: Vec::new(),
            batch: Box::new([Default::default(); BATCH]),
            batch_len: 0,
            batch_keys: Vec::new(),
            seeds: [hasher.hash_one(0), hasher.hash_one(1)],
            hasher,
            capacity: context.limits.sort_bytes,
            records: 0,
            key_bytes: 0,
        }
    }

    /// Adds a record to the batch. After true, `fold` must be called before the next.
    ///
    /// A key that is a slice of `nearby`, as most are of the input, is read with no branch on its length.
    #[inline(always)]
    #[must_use]
    pub fn add(&mut self, key: &[u8], nearby: &[u8], value: V) -> bool {
        if key.len() > MAX_INLINE_BYTES {
            return self.add_long(key, value);
        }
        let offset = key.as_ptr().addr().wrapping_sub(nearby.as_ptr().addr());
        let packed = match nearby.get(offset..).and_then(<[u8]>::first_chunk::<16>) {
            Some(chunk) => pack(chunk, key.len()),
            None => pack(key, key.len()),
        };
        self.key_bytes += key.len() as u64;
        let key = [packed as u64, (packed >> 64) as u64 | (key.len() as u64 + 1) << 56];
        self.enqueue(hash_short(key, self.seeds), Slot { key, value })
    }

    #[inline(never)]
    fn add_long(&mut self, key: &[u8], value: V) -> bool {
        let hash = self.hasher.hash_one(key).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let slot = Slot { key: [hash, LONG + self.batch_keys.len() as u64], value };
        record::append_key(&mut self.batch_keys, key);
        self.key_bytes += key.len() as u64;
        self.enqueue(hash, slot) || self.batch_keys.len() >= BATCH_KEY_BYTES
    }

    #[inline(always)]
    fn enqueue(&mut self, hash: u64, slot: Slot<V>) -> bool {
        let offset = (hash >> self.shift) as usize * size_of::<Slot<V>>();
        prefetch(&self.slots, offset);
        prefetch(&self.slots, offset + 2 * size_of::<Slot<V>>() - 1);
        let at = self.batch_len;
        self.batch[at % BATCH] = (hash, slot);
        self.batch_len = at + 1;
        at + 1 == BATCH
    }

    /// Folds the batch into the table. After true, `drain` must be called before the next `add`.
    #[inline]
    pub fn fold(&mut self, mut combine: impl FnMut(&[u8], &mut V, V) -> Result<()>) -> Result<bool> {
        let (slots, shift) = (&mut self.slots[..], self.shift);
        let (mask, mut added) = (slots.len() - 1, 0);
        if !self.batch_keys.is_empty() {
            for (hash, _) in self.batch[..self.batch_len].iter().filter(|(_, new)| new.is_long()) {
                prefetch(&self.long_keys, slots[(hash >> shift) as usize].key[1] as u32 as usize);
            }
        }
        for (hash, new) in &self.batch[..self.batch_len] {
            let mut at = (hash >> shift) as usize;
            loop {
                let slot = &mut slots[at & mask];
                let is_same = if new.is_long() {
                    slot.key[0] == new.key[0]
                        && slot.is_long()
                        && slot.long_key(&self.long_keys) == new.long_key(&self.batch_keys)
                } else {
                    (slot.key[0] ^ new.key[0]) | (slot.key[1] ^ new.key[1]) == 0
                };
                if is_same {
                    if new.is_long() {
                        combine(new.long_key(&self.batch_keys), &mut slot.value, new.value)?;
                    } else {
                        combine(short_key(&new.key.map(u64::to_le_bytes)), &mut slot.value, new.value)?;
                    }
                    break;
                }
                if slot.is_empty() {
                    *slot = *new;
                    if new.is_long() {
                        slot.key[1] = LONG + self.long_keys.len() as u64;
                        let key = new.long_key(&self.batch_keys);
                        let most = self.capacity / 4 + 2 * BATCH_KEY_BYTES;
                        reserve(&mut self.long_keys, MAX_LENGTHS_BYTES + key.len(), most);
                        record::append_key(&mut self.long_keys, key);
                    }
                    added += 1;
                    break;
                }
                at += 1;
            }
        }
        self.len += added;
        self.records += self.batch_len as u64;
        self.batch_len = 0;
        self.batch_keys.clear();
        Ok(self.long_keys.len() > self.capacity / 4 || (self.len > self.slots.len() / 2 && !self.grow()))
    }

    /// The old and the new slots together get three quarters of the memory, and long keys the rest.
    #[cold]
    fn grow(&mut self) -> bool {
        let bytes = size_of_val(&self.slots[..]);
        let factors: &[usize] = if bytes < QUADRUPLE_BELOW_BYTES { &[4, 2] } else { &[2] };
        let fits = |factor: &&usize| bytes * (*factor + 1) <= self.capacity / 4 * 3;
        let Some(factor) = factors.iter().find(fits) else { return false };
        let count = self.slots.len() * factor;
        let mut slots: Vec<Slot<V>> = huge_vec(count);
        slots.resize(count, Slot::default());
        self.shift = 64 - count.ilog2();
        for slot in used(&self.slots) {
            let mut at = (slot.hash(self.seeds) >> self.shift) as usize;
            while !slots[at].is_empty() {
                at = (at + 1) & (count - 1);
            }
            slots[at] = *slot;
        }
        self.slots = slots;
        true
    }

    /// Hands over each key with its value, and forgets them.
    pub fn drain(&mut self, mut put: impl FnMut(&[u8], V) -> Result<()>) -> Result<()> {
        for slots in self.slots.chunks_mut(MIN_SLOTS) {
            for slot in used(slots) {
                if slot.is_long() {
                    put(slot.long_key(&self.long_keys), slot.value)?;
                } else {
                    put(short_key(&slot.key.map(u64::to_le_bytes)), slot.value)?;
                }
            }
            slots.fill(Slot::default());
        }
        self.len = 0;
        self.long_keys.clear();
        Ok(())
    }

    /// Counts what went in. Values have no encoding here, and count as their size in memory.
    pub fn finish(self, context: &Context) {
        context.count_combined(self.records, self.key_bytes + self.records * size_of::<V>() as u64);
    }
}
