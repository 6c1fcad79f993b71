//! Measuring a map's output by reduce and by key. It looks at the keys in only a few places of each sorted buffer.

use std::collections::BTreeMap;

use mr_core::task::{Load, heaviest};

use crate::Logic;
use crate::record::Span;

const PLACES_PER_BUFFER: u64 = 256;
const KEPT_KEYS: usize = 128;
const MAX_REDUCES: usize = 8;
const MAX_KEYS: usize = 8;
const MAX_KEY_BYTES: usize = 60;

pub(crate) struct LoadSampler<'a> {
    logic: &'a dyn Logic,
    reduces: Vec<u64>,
    keys: BTreeMap<(u32, String), u64>,
    /// The records still to pass before the next place.
    to_next_place: u64,
}

/// Takes one reduce's records of one buffer, in order.
pub(crate) struct SegmentSampler<'s, 'a> {
    totals: &'s mut LoadSampler<'a>,
    reduce: u32,
    stride: u64,
    /// The key at the last place, and at how many places in a row it lay.
    key: Vec<u8>,
    places: u64,
    records: u64,
}

impl SegmentSampler<'_, '_> {
    #[inline(always)]
    pub fn add(&mut self, record: Span, bytes: &[u8], count: u32) {
        self.records += u64::from(count);
        while self.records > self.totals.to_next_place {
            self.look_at(record.key(bytes));
        }
    }

    #[cold]
    fn look_at(&mut self, key: &[u8]) {
        if key != self.key {
            self.note_key();
            (self.key, self.places) = (key.into(), 0);
        }
        self.places += 1;
        self.totals.to_next_place += self.stride;
    }

    /// Any key may lie at one place, but only a heavy one reaches the next.
    fn note_key(&mut self) {
        if self.places > 1 {
            let key = self.totals.logic.print_key(&self.key);
            let start = String::from_utf8_lossy(&key[..key.len().min(MAX_KEY_BYTES)]);
            let text = format!("{start}{}", if key.len() > MAX_KEY_BYTES { "..." } else { "" });
            *self.totals.keys.entry((self.reduce, text)).or_default() +=
                (self.places * self.stride).min(self.records);
        }
    }

    pub fn finish(mut self) {
        self.note_key();
        let totals = self.totals;
        totals.reduces[self.reduce as usize] += self.records;
        totals.to_next_place -= self.records;
        if totals.keys.len() > 2 * KEPT_KEYS {
            totals.keys = heaviest(std::mem::take(&mut totals.keys), KEPT_KEYS).into_iter().collect();
        }
    }
}

impl<'a> LoadSampler<'a> {
    pub fn new(logic: &'a dyn Logic, reducers: u32) -> Self {
        Self { logic, reduces: vec![0; reducers as usize], keys: BTreeMap::new(), to_next_place: 0 }
    }

    /// `buffered` is how many records the buffer has for all the reduces.
    pub fn segment(&mut self, reduce: u32, buffered: u64) -> SegmentSampler<'_, 'a> {
        let stride = (buffered / PLACES_PER_BUFFER).max(1);
        SegmentSampler { totals: self, reduce, stride, key: Vec::new(), places: 0, records: 0 }
    }

    pub fn into_load(self, bytes: u64) -> Load {
        Load {
            records: self.reduces.iter().sum(),
            bytes,
            reduces: heaviest((0..).zip(self.reduces), MAX_REDUCES).into_iter().collect(),
            keys: heaviest(self.keys, MAX_KEYS).into_iter().collect(),
        }
    }
}
