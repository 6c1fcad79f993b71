//! Telling where in its file a record is.

use std::cell::Cell;

use anyhow::Result;

use super::Source;
use super::reader::Position;
use super::text::count_before;
use crate::bad_records::Place;

/// A piece counts the lines before it only if they are this near. Otherwise, bad records all over a large file would have every
/// map read half of it.
const MAX_COUNTED_BYTES: u64 = 1 << 30;
const MAX_COUNTED_BZIP2_BYTES: u64 = 64 << 20;

/// For one piece.
pub(super) struct Places<'a> {
    source: Source<'a>,
    before: Cell<Option<u64>>,
}

impl<'a> Places<'a> {
    pub fn new(source: Source<'a>) -> Self {
        Self { source, before: None.into() }
    }

    pub fn of(&self, Position { unit, number, start }: Position) -> Result<Place> {
        let place = Place { file: Some(self.source.name()), unit, number, after_byte: None };
        if start > if self.source.file.is_bzip2 { MAX_COUNTED_BZIP2_BYTES } else { MAX_COUNTED_BYTES } {
            return Ok(Place { after_byte: Some(start), ..place });
        }
        let before = match self.before.get() {
            None if start > 0 => count_before(self.source, start)?,
            known => known.unwrap_or(0),
        };
        self.before.set(Some(before));
        Ok(Place { number: before + number, ..place })
    }
}
