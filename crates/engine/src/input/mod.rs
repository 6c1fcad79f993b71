//! Reading a split, a batch of records at a time. A batch is there as a block of lines, as single records, or as rows.

mod archive;
mod blocks;
mod buffer;
mod bzip2_blocks;
mod columns;
mod content;
mod csv;
mod csv_header;
mod formats;
mod framing;
mod layout;
mod parquet;
mod places;
mod reader;
mod row_starts;
mod scanner;
pub(crate) mod sequence;
mod signatures;
mod source;
#[cfg(test)]
mod tests;
mod text;

use std::ops::Range;

use anyhow::Result;
use memchr::memmem;
use mr_core::location::Location;
use mr_core::properties::WITH_FILE_NAME;
use mr_core::properties::classes::InputFormat;
use mr_core::task::{InputFile, Split};
use mr_rows::Row;
use tempfile::TempDir;

pub(crate) use self::buffer::{Filled, RecordBuffer};
use self::content::Holds;
pub use self::content::decompress;
pub(crate) use self::content::to_cut;
pub(crate) use self::formats::{columns_of, cuts_of};
pub use self::layout::Format;
pub(crate) use self::layout::Layout;
use self::places::Places;
pub(crate) use self::reader::Cuts;
use self::reader::{Joined, Loaded, Mark, RecordReader};
pub(crate) use self::scanner::Scanner;
pub(crate) use self::source::Source;
use crate::bad_records::Place;
use crate::{Control, Sink, lines};

/// The window that leaves nothing out.
pub const ALL_RECORDS: Range<u64> = 0..u64::MAX;
const ROWS_PER_BLOCK: u64 = 1024;

/// Some of a map's input.
#[derive(Clone, Debug)]
pub struct Block<'a> {
    /// Whole records. Every line ends in one LF, whatever it had in the file. A row of CSV or Parquet is a line of JSON.
    /// Empty for rows that the job makes up.
    pub bytes: &'a [u8],
    /// The numbers of the records, from 0. Lines count from the start of the split.
    pub numbers: Range<u64>,
    /// None for rows that the job makes up.
    pub file: Option<&'a Location>,
}

/// The piece that is being read.
struct Current<'a> {
    source: Source<'a>,
    reader: Box<dyn RecordReader + 'a>,
    places: Places<'a>,
    /// The number in the split of its first record.
    first: u64,
}

pub struct Input<'a> {
    pub split: &'a Split,
    layout: &'a Layout<'a>,
    /// The pieces yet to be opened, the next one last.
    pieces: Vec<(Source<'a>, Range<u64>)>,
    /// While it is being read: its files that are yet to be opened, and their folder.
    archive: Option<(std::vec::IntoIter<Source<'a>>, TempDir)>,
    current: Option<Current<'a>>,
    control: &'a Control,
    /// The records to hand out, counted from the split's first.
    window: Range<u64>,
    /// The most to hand out of each piece.
    pub(crate) per_piece: u64,
    /// The numbers of the records that are loaded, and of those among them that are handed out.
    loaded: Range<u64>,
    wanted: Range<u64>,
    /// The loaded records, if they are handed out in another form than they were read.
    rewritten: Option<Joined>,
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
        let mut first = split.file.iter().filter(|_| split.line.is_none());
        first.try_for_each(|file| mr_storage::check_unchanged(file, layout.settings))?;
        let mut pieces: Vec<_> =
            split.pieces().map(|(file, range)| (Source::new(file, layout, control), range)).collect();
        pieces.reverse();
        let (archive, current, loaded, wanted, rewritten, records) = Default::default();
        Ok(Self {
            split,
            layout,
            pieces,
            archive,
            current,
            control,
            window,
            per_piece: u64::MAX,
            loaded,
            wanted,
            rewritten,
            records,
        })
    }

    /// Starts again, and forgets the bad records so far.
    pub(crate) fn rewind(&mut self) -> Result<()> {
        self.layout.bad_records.count.set(0);
        *self = Self {
            per_piece: self.per_piece,
            ..Self::open(self.split, self.window.clone(), self.layout, self.control)?
        };
        Ok(())
    }

    /// Moves on to the next batch, which is never empty. False at the end. With `takes_rows`, rows are not made into JSON,
    /// and only `rows` has them.
    pub fn advance(&mut self, takes_rows: bool) -> Result<bool> {
        loop {
            let before = self.records;
            if before >= self.window.end || !self.load()? {
                return Ok(false);
            }
            let piece_end =
                self.current.as_ref().map_or(0, |current| current.first).saturating_add(self.per_piece);
            (self.loaded, self.wanted) = (
                before..self.records,
                before.max(self.window.start)..self.records.min(self.window.end).min(piece_end),
            );
            if !self.wanted.is_empty() {
                self.rewrite(takes_rows);
                return Ok(true);
            }
        }
    }

    /// False at the end.
    fn load(&mut self) -> Result<bool> {
        let before = self.records;
        if self.split.file.is_none() {
            self.control.tick()?;
            self.control.start_progress(self.split.len);
            self.control.advance(before);
            self.records += ROWS_PER_BLOCK.min(self.split.len - before);
            return Ok(self.records > before);
        }
        loop {
            let unfinished = self.current.as_mut().filter(|current| before - current.first < self.per_piece);
            self.records += unfinished.map_or(Ok(0), |current| current.reader.load())?;
            if self.records > before {
                return Ok(true);
            }
            if !self.open_next()? {
                return Ok(false);
            }
        }
    }

    /// False if no piece is left.
    fn open_next(&mut self) -> Result<bool> {
        self.current = None;
        let member = self.archive.as_mut().and_then(|(members, _)| members.next());
        self.archive.take_if(|_| member.is_none());
        let Some((source, range)) =
            member.map(|member| (member, 0..member.file.len)).or_else(|| self.pieces.pop())
        else {
            return Ok(false);
        };
        let reader = self
            .split
            .line
            .as_deref()
            .map_or_else(|| formats::open(source, range), |line| Ok(text::open_line(line)));
        match (reader, self.layout.scratch.as_ref().filter(|_| member.is_none())) {
            (Err(error), Some(scratch)) if Holds::of(&error) == Some(Holds::Archive) => {
                let (members, folder) = archive::unpack(source, scratch)?;
                self.archive = Some((members.into_iter(), folder));
            }
            (reader, _) => {
                self.current = Some(Current {
                    source,
                    reader: reader?,
                    places: Places::new(source),
                    first: self.records,
                })
            }
        }
        Ok(true)
    }

    fn rewrite(&mut self, takes_rows: bool) {
        let mut rewritten = self.rewritten.take().unwrap_or_default();
        rewritten.clear();
        match self.current.as_ref().map(|current| (current.source, current.reader.loaded())) {
            Some((_, Loaded::Rows(selection, batch))) if !takes_rows => {
                for (index, offset) in self.loaded.clone().enumerate() {
                    Row { selection, batch, index }.write_json(&mut rewritten.bytes);
                    rewritten.end_record(Mark { offset, ..Mark::default() });
                }
            }
            Some((source, loaded @ (Loaded::Plain(_) | Loaded::Joined(_))))
                if self.layout.settings.get(&WITH_FILE_NAME) && self.split.line.is_none() =>
            {
                let name = format!("{}\t", source.name());
                for (record, mark) in self.records_of(loaded) {
                    rewritten.bytes.extend(name.bytes().chain(record.iter().copied()));
                    rewritten.end_record(mark);
                }
            }
            _ => return,
        }
        self.rewritten = Some(rewritten);
    }

    fn batch(&self) -> Loaded<'_> {
        let as_read = || self.current.as_ref().map_or(Loaded::Plain(&[]), |current| current.reader.loaded());
        self.rewritten.as_ref().map_or_else(as_read, Loaded::Joined)
    }

    /// The places in the loaded records of those that are handed out.
    fn indexes(&self) -> Range<usize> {
        (self.wanted.start - self.loaded.start) as usize..(self.wanted.end - self.loaded.start) as usize
    }

    fn records_of<'b>(&self, loaded: Loaded<'b>) -> Box<dyn Iterator<Item = (&'b [u8], Mark)> + 'b> {
        match (loaded, self.layout.record_len) {
            (Loaded::Plain(bytes), Some(len)) => {
                Box::new(bytes.chunks(len).map(|record| (record, Mark::default())))
            }
            (Loaded::Plain(bytes), None) => Box::new(lines(bytes).map(|line| (line, Mark::default()))),
            (Loaded::Joined(joined), _) => {
                Box::new(joined.marks.iter().enumerate().map(|(index, mark)| (joined.record(index), *mark)))
            }
            (Loaded::Rows(..), _) => Box::new(std::iter::empty()),
        }
    }

    /// The batch. One of a SequenceFile has lines of a key, a tab and a value.
    pub fn block(&self) -> Block<'_> {
        let (batch, Range { start, end }) = (self.batch(), self.indexes());
        let bytes = match batch {
            Loaded::Joined(joined) => &joined.bytes[joined.start_of(start)..joined.start_of(end)],
            Loaded::Plain(bytes) if self.wanted == self.loaded || bytes.is_empty() => bytes,
            Loaded::Plain(bytes) => {
                let line_end = usize::from(self.layout.record_len.is_none());
                let offset_of = |index| {
                    self.records_of(batch)
                        .take(index)
                        .map(|(record, _)| record.len() + line_end)
                        .sum::<usize>()
                };
                &bytes[offset_of(start)..offset_of(end)]
            }
            Loaded::Rows(..) => &[],
        };
        let first = match self.layout.record_len {
            Some(len) => self.split.start.div_ceil(len as u64),
            None if self.split.file.is_none() => self.split.start,
            None => 0,
        };
        let file = self.current.as_ref().map(|current| &current.source.file.location);
        Block { bytes, numbers: first + self.wanted.start..first + self.wanted.end, file }
    }

    pub fn next_block(&mut self) -> Result<Option<Block<'_>>> {
        Ok(self.advance(false)?.then(|| self.block()))
    }

    /// The batch's records, each with its number in the split.
    pub fn records(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.marked_records().map(|(number, (record, _))| (number, record))
    }

    fn marked_records(&self) -> impl Iterator<Item = (u64, (&[u8], Mark))> {
        self.wanted.clone().zip(self.records_of(self.batch()).skip(self.indexes().start))
    }

    /// Whether a flag has said what a record is. If not, a mapper in Rust takes a line at a time.
    pub fn has_long_records(&self) -> bool {
        self.layout.given_framing().is_some()
            || self.layout.xml_begin.is_some()
            || self.layout.format == InputFormat::WholeFile
    }

    /// The batch, if it is rows and `advance` was told to leave them so.
    pub fn rows(&self) -> Option<impl Iterator<Item = (u64, Row<'_>)> + Clone> {
        let Loaded::Rows(selection, batch) = self.batch() else { return None };
        Some(self.wanted.clone().zip(self.indexes().map(move |index| Row { selection, batch, index })))
    }

    /// The batch's, as the user knows it.
    pub fn file(&self) -> Option<Location> {
        self.current.as_ref().map(|current| current.source.name())
    }

    /// Whether every batch is of the same file.
    pub(crate) fn is_one_file(&self) -> bool {
        self.split.more.is_empty() && self.archive.is_none()
    }

    /// Where a record of the batch is.
    pub(crate) fn place(&self, number: u64) -> Result<Place> {
        let place = |file, unit, number| Ok(Place { file, unit, number, after_byte: None });
        match (&self.current, &self.split.line) {
            (None, _) => place(None, "record", self.split.start + number + 1),
            (_, Some(line)) => place(self.file(), "line", line.number),
            (Some(Current { places, reader, first, .. }), None) => {
                places.of(reader.position((number - self.loaded.start) as usize, number - first))
            }
        }
    }

    /// Where a record of the batch is, and what it holds.
    pub fn find(&self, number: u64) -> Result<(Place, Vec<u8>)> {
        let (index, mut record) = ((number - self.loaded.start) as usize, Vec::new());
        match self.batch() {
            Loaded::Rows(selection, batch) => Row { selection, batch, index }.write_json(&mut record),
            batch => record.extend(self.records_of(batch).nth(index).unwrap_or_default().0),
        }
        Ok((self.place(number)?, record))
    }

    /// Whether `--max-errors` is set.
    pub fn tolerates_errors(&self) -> bool {
        self.layout.bad_records.limit > 0
    }

    /// Sets a record of the batch aside. It fails if that is one too many.
    pub fn reject(&self, number: u64, error: anyhow::Error) -> Result<()> {
        self.control.check()?;
        let (place, record) = self.find(number)?;
        self.layout.bad_records.add(&place, &record, error)
    }

    /// Whether `next_block` gives the records' values, each as its lines.
    pub(crate) fn values_are_lines(&self) -> bool {
        !self.layout.has_text_keys()
    }

    /// Gives the number, key and value of each record of the batch. A key that is an offset in the file is 8 big-endian bytes.
    pub(crate) fn for_each_pair(&self, mut put: impl FnMut(u64, &[u8], &[u8]) -> Result<()>) -> Result<()> {
        let (layout, separator) = (self.layout, memmem::Finder::new(&self.layout.key_separator));
        for (number, (record, mark)) in self.marked_records() {
            match mark.key_len {
                Some(len) => put(number, &record[..len], &record[len + 1..])?,
                None if layout.format != InputFormat::KeyValue => {
                    put(number, &mark.offset.to_be_bytes(), record)?
                }
                None => match separator.find(record) {
                    Some(at) => put(number, &record[..at], &record[at + layout.key_separator.len()..])?,
                    None => put(number, record, &[])?,
                },
            }
        }
        Ok(())
    }

    pub(crate) fn for_each_record(&mut self, sink: &mut dyn Sink) -> Result<()> {
        while self.advance(false)? {
            self.for_each_pair(|_, key, value| sink.put(key, value))?;
        }
        Ok(())
    }

    /// For the format `whole-file`, in place of batches: the file's bytes, however many, a chunk at a time.
    pub(crate) fn stream_whole_file(&mut self, take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let Some((source, range)) = self.pieces.pop().filter(|_| self.window.contains(&0)) else {
            return Ok(());
        };
        source.for_each_chunk(range, take)?;
        self.records += 1;
        source.check_unchanged()
    }

    /// Sets that file aside, by its name alone.
    pub(crate) fn reject_whole_file(&self, error: anyhow::Error) -> Result<()> {
        let file = self.split.file.as_ref().map(|file| Source::new(file, self.layout, self.control).name());
        self.layout.bad_records.add(&Place { file, unit: "record", number: 1, after_byte: None }, b"", error)
    }
}

/// A split of just this piece.
pub(crate) fn split_of(file: &InputFile, start: u64, len: u64) -> Split {
    Split { file: Some(file.clone()), start, len, ..Split::default() }
}
