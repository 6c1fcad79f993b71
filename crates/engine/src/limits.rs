//! How a task shares out its memory. Properties alone decide, so that every mode spills alike.

use mr_core::ids::TaskKind;
use mr_core::properties::{
    MAP_MEMORY_MB, MERGE_FACTOR, Properties, REDUCE_MEMORY_MB, REDUCES, SORT_MB, SPILL_SHARE,
};
use mr_core::text;

/// A task holds up to four records at once outside its other buffers.
const RECORDS_IN_MEMORY: u64 = 16;
/// Offsets into a buffer have 32 bits, and a full buffer may still take one record.
const MAX_SORT_BYTES: u64 = 2 << 30;
const MAX_RECORD_BYTES: u64 = 1 << 30;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// The longest line, and the most in a key and its value together.
    pub record_bytes: usize,
    /// For the sort buffer, and as much again for a combiner or for counting repeats.
    pub sort_bytes: usize,
    /// For the blocks of all the segments in one merge.
    pub merge_bytes: usize,
    pub merge_factor: usize,
    /// For a decompressor's window.
    pub window_bytes: u64,
}

impl Limits {
    pub fn new(properties: &Properties, kind: TaskKind) -> Self {
        let [map, reduce] = [&MAP_MEMORY_MB, &REDUCE_MEMORY_MB].map(|mb| u64::from(properties.get(mb)) << 20);
        let own = if kind == TaskKind::Map { map } else { reduce };
        let smallest = if properties.get(&REDUCES) == 0 { map } else { map.min(reduce) };
        let buffer = properties.get(&SORT_MB).map_or(map / 4, |mb| (u64::from(mb) << 20).min(map / 3));
        Self {
            record_bytes: (smallest / RECORDS_IN_MEMORY).min(MAX_RECORD_BYTES) as usize,
            sort_bytes: properties.get(&SPILL_SHARE).floor_of(buffer.min(MAX_SORT_BYTES)) as usize,
            merge_bytes: (own / 4) as usize,
            merge_factor: properties.get(&MERGE_FACTOR) as usize,
            window_bytes: map / 8,
        }
    }
}

pub(crate) fn too_long(what: &str, limit: usize) -> anyhow::Error {
    crate::permanent(format!(
        "{what} is longer than {}, the most that a task of this size takes\n\
         hint: if it is meant to be so long, raise {} and {} to {RECORDS_IN_MEMORY} times its length",
        text::bytes(limit as u64),
        MAP_MEMORY_MB.key(),
        REDUCE_MEMORY_MB.key(),
    ))
}
