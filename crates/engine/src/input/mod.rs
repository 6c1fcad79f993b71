//! Reading a split: a block of whole records at a time, or each record with its key.

mod blocks;
mod buffer;
mod content;
mod layout;
mod scanner;
mod sequence;
mod source;
#[cfg(test)]
mod tests;

use std::ops::Range;

use anyhow::Result;
use memchr::memmem;
use mr_core::counters::{BYTES_READ, MAP_INPUT_RECORDS};
use mr_core::location::Location;
use mr_core::properties::classes::InputFormat;
use mr_core::task::{InputFile, Split};

use self::blocks::Blocks;
pub(crate) use self::buffer::{Filled, RecordBuffer};
pub use self::content::decompress;
pub(crate) use self::content::to_cut;
pub use self::layout::Format;
pub(crate) use self::layout::Layout;
pub(crate) use self::scanner::Scanner;
use self::sequence::SequenceFile;
pub(crate) use self::source::Source;
use crate::{Context, Control, Sink, lines};

/// The window that leaves nothing out.
pub const ALL_RECORDS: Range<u64> = 0..u64::MAX;
const ROWS_PER_BLOCK: u64 = 1024;

/// Some of a map's input.
#[derive(Clone, Debug)]
pub struct Block<'a> {
    /// Whole records. Every line ends in one LF, whatever it had in the file. Empty for rows.
    pub bytes: &'a [u8],
    /// The numbers of the records, from 0. Lines count from the start of the split.
    pub numbers: Range<u64>,
    /// None for rows.
    pub file: Option<&'a Location>,
}

/// A map reads it by blocks or by records, not both.
pub struct Input<'a> {
    pub split: &'a Split,
    layout: &'a Layout<'a>,
    /// The pieces yet to be opened.
    pieces: Box<dyn Iterator<Item = (Source<'a>, Range<u64>)> + 'a>,
    current: Option<(&'a InputFile, Blocks<'a>)>,
    control: &'a Control,
    /// The records to hand out, counted from the split's first.
    window: Range<u64>,
    /// How many have been read, within the window or not.
    pub(crate) records: u64,
}

impl<'a> Input<'a> {
    pub(crate) fn open(
        split: &'a Split,
        window: Range<u64>,
        layout: &'a Layout<'a>,
        control: &'a Control,
    ) -> Result<Self> {
        // A command should not start on input that has gone.
        split.file.iter().try_for_each(|file| mr_storage::check_unchanged(file, layout.settings))?;
        let pieces = split.pieces().map(move |(file, range)| (Source { file, layout, control }, range));
        Ok(Self { split, layout, pieces: Box::new(pieces), current: None, control, window, records: 0 })
    }

    /// A block is never empty of records. One of a SequenceFile has lines of a key, a tab and a value.
    pub fn next_block(&mut self) -> Result<Option<Block<'_>>> {
        let (before, wanted) = loop {
            let before = self.records;
            if before >= self.window.end || !self.load_block()? {
                return Ok(None);
            }
            let wanted = before.max(self.window.start)..self.records.min(self.window.end);
            if !wanted.is_empty() {
                break (before, wanted);
            }
        };
        let mut bytes = self.current.as_ref().map_or(&[][..], |(_, blocks)| blocks.bytes());
        if wanted != (before..self.records) {
            let offset_of = |record: u64| match self.layout.record_len {
                Some(len) => (record - before) as usize * len,
                None => lines(bytes).take((record - before) as usize).map(|line| line.len() + 1).sum(),
            };
            bytes = &bytes[offset_of(wanted.start)..offset_of(wanted.end)];
        }
        let first = match self.layout.record_len {
            Some(len) => self.split.start.div_ceil(len as u64),
            None if self.split.file.is_none() => self.split.start,
            None => 0,
        };
        let file = self.current.as_ref().map(|(file, _)| &file.location);
        Ok(Some(Block { bytes, numbers: first + wanted.start..first + wanted.end, file }))
    }

    /// False at the end.
    fn load_block(&mut self) -> Result<bool> {
        let before = self.records;
        if self.split.file.is_none() {
            self.control.tick()?;
            self.control.start_progress(self.split.len);
            self.control.advance(before);
            self.records += ROWS_PER_BLOCK.min(self.split.len - before);
            return Ok(self.records > before);
        }
        loop {
            self.records += self.current.as_mut().map_or(Ok(0), |(_, blocks)| blocks.load())?;
            if self.records > before {
                return Ok(true);
            }
            let Some((source, range)) = self.pieces.next() else { return Ok(false) };
            self.current = Some((source.file, Blocks::open(source, range)?));
        }
    }

    /// Whether `next_block` gives the records' values, each as one line.
    pub(crate) fn values_are_lines(&self) -> bool {
        !self.layout.has_text_keys() && self.layout.delimiter.is_none()
    }

    /// Gives each record's key and value. A key that is an offset in the file is 8 big-endian bytes.
    pub(crate) fn for_each_record(&mut self, sink: &mut dyn Sink) -> Result<()> {
        let layout = self.layout;
        let separator = memmem::Finder::new(&layout.key_separator);
        // False once the window has ended.
        let mut put = |key: &[u8], value: &[u8]| {
            if self.window.contains(&self.records) {
                sink.put(key, value)?;
            }
            self.records += 1;
            anyhow::Ok(self.records <= self.window.end)
        };
        for (source, range) in &mut self.pieces {
            if layout.format == InputFormat::SequenceFile {
                let mut records = SequenceFile::open(source, range)?;
                while let Some((key, value)) = records.next_record()? {
                    if !put(key, value)? {
                        return Ok(());
                    }
                }
                continue;
            }
            let mut records = Scanner::open(source, range)?;
            while let Some((offset, line)) = records.next_record()? {
                let (key, value) = if layout.format != InputFormat::KeyValue {
                    (&offset.to_be_bytes()[..], line)
                } else if let Some(at) = separator.find(line) {
                    (&line[..at], &line[at + layout.key_separator.len()..])
                } else {
                    (line, &[][..])
                };
                if !put(key, value)? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    pub(crate) fn finish(self, context: &Context) {
        context.count(MAP_INPUT_RECORDS, self.records);
        context.count(BYTES_READ, self.split.input_bytes());
    }
}

/// A split of just this piece.
pub(crate) fn split_of(file: &InputFile, start: u64, len: u64) -> Split {
    Split { file: Some(file.clone()), start, len, ..Split::default() }
}
