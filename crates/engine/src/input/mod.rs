//! Reading a split: a block of whole records at a time, or each record with its key.

mod blocks;
mod buffer;
mod codec;
mod content;
mod layout;
mod scanner;
mod sequence;
mod source;
#[cfg(test)]
mod tests;
pub(crate) mod window;
mod writable;

use std::ops::Range;

use anyhow::Result;
use memchr::{memchr_iter, memmem};
use mr_core::counters::{BYTES_READ, MAP_INPUT_RECORDS};
use mr_core::location::Location;
use mr_core::properties::Properties;
use mr_core::properties::classes::InputFormat;
use mr_core::task::{InputFile, Split};

use self::blocks::Blocks;

pub(crate) use self::buffer::{Filled, RecordBuffer};
pub(crate) use self::codec::Codec;
pub use self::codec::decompress;
use self::content::Text;
pub(crate) use self::layout::Layout;
pub(crate) use self::scanner::Scanner;
use self::sequence::SequenceFile;
pub(crate) use self::source::Source;
use crate::limits::Limits;
use crate::{Context, Control, Format, Sink};

const BOM: &[u8] = b"\xef\xbb\xbf";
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

/// The lines of a block, without their ends.
#[inline]
pub fn lines(block: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr_iter(b'\n', block).map(move |end| &block[std::mem::replace(&mut start, end + 1)..end])
}

pub(crate) fn count_lines(block: &[u8]) -> u64 {
    memchr_iter(b'\n', block).count() as u64
}

/// A map reads it by blocks or by records, not both.
pub struct Input<'a> {
    pub split: &'a Split,
    layout: Layout,
    /// The pieces yet to be opened.
    pieces: Box<dyn Iterator<Item = (Source<'a>, Range<u64>)> + 'a>,
    current: Option<(&'a InputFile, Blocks<'a>)>,
    control: &'a Control,
    window: Option<window::Window>,
    /// The records handed out so far.
    numbers: Range<u64>,
}

impl<'a> Input<'a> {
    pub(crate) fn open(
        split: &'a Split,
        format: Format,
        limits: Limits,
        settings: &'a Properties,
        control: &'a Control,
    ) -> Result<Self> {
        // A command should not start on input that has gone.
        split.file.iter().try_for_each(|file| mr_storage::check_unchanged(file, settings))?;
        let layout = Layout::new(format, settings);
        let first = match layout.record_len {
            Some(len) => split.start.div_ceil(len as u64),
            None if split.file.is_none() => split.start,
            None => 0,
        };
        let pieces =
            split.pieces().map(move |(file, range)| (Source { file, limits, settings, control }, range));
        Ok(Self {
            split,
            layout,
            pieces: Box::new(pieces),
            current: None,
            control,
            window: None,
            numbers: first..first,
        })
    }

    fn read_block(&mut self) -> Result<Option<Block<'_>>> {
        let first = self.numbers.end;
        if self.split.file.is_none() {
            self.control.tick()?;
            self.control.start_progress(self.split.len);
            self.control.advance(first - self.split.start);
            self.numbers.end += ROWS_PER_BLOCK.min(self.split.start + self.split.len - first);
            let numbers = first..self.numbers.end;
            return Ok((!numbers.is_empty()).then_some(Block { bytes: &[], numbers, file: None }));
        }
        while self.numbers.end == first {
            match self.current.as_mut().map_or(Ok(0), |(_, blocks)| blocks.load())? {
                0 => {
                    let Some((source, range)) = self.pieces.next() else { return Ok(None) };
                    self.current = Some((source.file, Blocks::open(source, range, &self.layout)?));
                }
                records => self.numbers.end += records,
            }
        }
        let numbers = first..self.numbers.end;
        Ok(self.current.as_ref().map(|(file, blocks)| Block {
            bytes: blocks.bytes(),
            numbers,
            file: Some(&file.location),
        }))
    }

    /// Whether `next_block` gives the records' values, each as one line.
    pub(crate) fn values_are_lines(&self) -> bool {
        !matches!(self.layout.format, InputFormat::KeyValue | InputFormat::SequenceFile)
            && self.layout.delimiter.is_none()
    }

    fn read_records(&mut self, sink: &mut dyn Sink) -> Result<()> {
        let layout = &self.layout;
        let separator = memmem::Finder::new(&layout.key_separator);
        for (source, range) in &mut self.pieces {
            if layout.format == InputFormat::SequenceFile {
                let mut records = SequenceFile::open(source, range)?;
                while let Some((key, value)) = records.next_record()? {
                    self.numbers.end += 1;
                    sink.put(key, value)?;
                }
                continue;
            }
            let mut records = Scanner::open(source, range, layout)?;
            while let Some((offset, line)) = records.next_record()? {
                self.numbers.end += 1;
                if layout.format != InputFormat::KeyValue {
                    sink.put(&offset.to_be_bytes(), line)?;
                } else if let Some(at) = separator.find(line) {
                    sink.put(&line[..at], &line[at + layout.key_separator.len()..])?;
                } else {
                    sink.put(line, b"")?;
                }
            }
        }
        Ok(())
    }

    pub(crate) fn finish(self, context: &Context) {
        context.count(MAP_INPUT_RECORDS, self.numbers.end - self.numbers.start);
        context.count(BYTES_READ, self.split.input_bytes());
    }
}
