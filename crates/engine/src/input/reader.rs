//! What every input format offers.

use std::ops::Range;

use anyhow::Result;
use mr_core::task::InputFile;
use mr_rows::{Batch, Selection};

use super::source::Source;

const JOINED_BYTES: usize = 64 << 10;

pub(super) trait InputFormat {
    /// Where a file may be cut, for pieces of about `size`. It may read some of the file.
    fn plan(&self, source: Source, size: u64) -> Result<Cuts>;
    /// Pieces that cover a file, cut as `plan` allows, hold each of its records once.
    fn open<'a>(&self, source: Source<'a>, range: Range<u64>) -> Result<Box<dyn RecordReader + 'a>>;
}

/// With the file as its later pieces need to know it.
pub(crate) enum Cuts {
    /// It can only be read from its start.
    Nowhere,
    Anywhere(InputFile),
    /// Rising offsets, neither at its start nor at its end.
    At(InputFile, Vec<u64>),
}

impl Cuts {
    /// Takes rising places at which the file may be cut, and keeps one after every `size` bytes.
    pub(super) fn among(
        file: InputFile,
        places: impl Iterator<Item = Result<u64>>,
        size: u64,
    ) -> Result<Self> {
        let mut kept = Vec::new();
        for place in places {
            let place = place?;
            if place.saturating_sub(kept.last().copied().unwrap_or(0)) >= size && place < file.len {
                kept.push(place);
            }
        }
        Ok(Self::At(file, kept))
    }
}

pub(super) trait RecordReader {
    /// Reads the next batch of records, and counts them: 0 at the end.
    fn load(&mut self) -> Result<u64>;
    fn loaded(&self) -> Loaded<'_>;
    /// Of the record at `index` in the batch, which has `before` others before it in the piece.
    fn position(&self, index: usize, before: u64) -> Position;
}

#[derive(Clone, Copy)]
pub(super) enum Loaded<'b> {
    /// Whole lines, or records of one length.
    Plain(&'b [u8]),
    Joined(&'b Joined),
    Rows(&'b Selection, &'b dyn Batch),
}

#[derive(Clone, Copy)]
pub(super) struct Position {
    pub unit: &'static str,
    /// From 1. Unless `start` is 0, it leaves out what a piece from 0 to there holds.
    pub number: u64,
    pub start: u64,
}

/// Records that may hold any bytes, each with an LF after it.
#[derive(Default)]
pub(super) struct Joined {
    pub bytes: Vec<u8>,
    pub marks: Vec<Mark>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Mark {
    /// Past its LF.
    pub end: usize,
    pub offset: u64,
    /// For a record that is a key, a tab and a value.
    pub key_len: Option<usize>,
    /// How many lines, or else records, come before it in the piece.
    pub before: u64,
}

impl Joined {
    /// `append_next` adds a record to the bytes and describes it, or gives None at the end. Counts the records.
    pub fn refill(
        &mut self,
        mut append_next: impl FnMut(&mut Vec<u8>) -> Result<Option<Mark>>,
    ) -> Result<u64> {
        self.clear();
        while self.bytes.len() < JOINED_BYTES
            && let Some(mark) = append_next(&mut self.bytes)?
        {
            self.end_record(mark);
        }
        Ok(self.marks.len() as u64)
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.marks.clear();
    }

    pub fn end_record(&mut self, mark: Mark) {
        self.bytes.push(b'\n');
        self.marks.push(Mark { end: self.bytes.len(), ..mark });
    }

    pub fn start_of(&self, index: usize) -> usize {
        index.checked_sub(1).map_or(0, |before| self.marks[before].end)
    }

    pub fn record(&self, index: usize) -> &[u8] {
        &self.bytes[self.start_of(index)..self.marks[index].end - 1]
    }
}
