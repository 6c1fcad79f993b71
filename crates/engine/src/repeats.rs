//! Counting repeated records instead of sorting each, for the many mappers that print `key TAB 1` and have
//! no combiner. They are written out in full again, so nothing downstream can tell.

use anyhow::Result;

use crate::record::pack;
use crate::{Context, FoldTable, Sink};

const MAX_VALUE_BYTES: usize = 3;
const MAX_KEY_BYTES: usize = 1024;
/// From this many records on, at least one in four must have been a repeat, or the counting stops.
const TRIAL_RECORDS: u64 = 1 << 16;

/// A key's latest value, and how often in a row it came.
#[derive(Clone, Copy, Default)]
struct Streak {
    /// The value, and its length in the last byte.
    value: [u8; 4],
    count: u32,
}

impl Streak {
    fn end(self, key: &[u8], sink: &mut dyn Sink) -> Result<()> {
        sink.put_repeated(key, &self.value[..self.value[MAX_VALUE_BYTES].into()], self.count)
    }
}

pub(crate) struct Repeats<'a> {
    sink: &'a mut dyn Sink,
    /// None once records go straight through.
    table: Option<FoldTable<Streak>>,
    records: u64,
    repeats: u64,
}

impl<'a> Repeats<'a> {
    pub fn new(context: &Context, sink: &'a mut dyn Sink) -> Self {
        Self { sink, table: Some(FoldTable::new(context)), records: 0, repeats: 0 }
    }

    /// Hands on all that is held, and stops counting.
    #[cold]
    pub fn finish(&mut self) -> Result<()> {
        self.fold(true)
    }

    #[inline(never)]
    fn fold(&mut self, is_last: bool) -> Result<()> {
        let Self { sink, table: Some(table), repeats, .. } = self else { return Ok(()) };
        let is_full = table.fold(|key, streak, next| {
            if streak.value == next.value && streak.count < u32::MAX {
                streak.count += 1;
                *repeats += 1;
                return Ok(());
            }
            std::mem::replace(streak, next).end(key, *sink)
        })?;
        let stops = is_last || (self.records >= TRIAL_RECORDS && *repeats < self.records / 4);
        if is_full || stops {
            table.drain(|key, streak| streak.end(key, *sink))?;
        }
        if stops {
            self.table = None;
        }
        Ok(())
    }
}

impl Sink for Repeats<'_> {
    #[inline(always)]
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let Some(table) = &mut self.table else { return self.sink.put(key, value) };
        if value.len() > MAX_VALUE_BYTES || key.len() > MAX_KEY_BYTES {
            // It must follow the earlier values of its key.
            self.finish()?;
            return self.sink.put(key, value);
        }
        self.records += 1;
        let value = (pack(value, value.len()) as u32 | (value.len() as u32) << 24).to_le_bytes();
        if table.add(key, &[], Streak { value, count: 1 }) { self.fold(false) } else { Ok(()) }
    }
}
