//! Lines, or records of one length, handed on where they were read and never looked at one by one.

use std::io::{self, Read};
use std::ops::Range;

use anyhow::Result;
use memchr::{memchr, memchr2};
use mr_core::properties::HADOOP_COMPATIBLE;

use super::bzip2_blocks::Bzip2Blocks;
use super::content::{BOM, Text};
use super::reader::{Loaded, Position, RecordReader};
use super::scanner::unwanted_records;
use super::{Filled, RecordBuffer, Source};
use crate::limits::too_long;
use crate::permanent;
use crate::scan::count_lines;

pub(super) struct Plain<'a> {
    source: Source<'a>,
    reader: Box<dyn Read + 'a>,
    buffer: RecordBuffer,
    record_len: Option<usize>,
    /// Dropped if the first block starts with it.
    unwanted: &'static [u8],
    unwanted_lines: u64,
    has_ended: bool,
    start: u64,
}

impl<'a> Plain<'a> {
    pub fn open(source: Source<'a>, range: Range<u64>) -> Result<Self> {
        let record_len = source.layout.record_len;
        let [start, end] =
            [range.start, range.end].map(|at| at.next_multiple_of(record_len.unwrap_or(1) as u64));
        let (reader, cr_ends_line): (Box<dyn Read>, _) = if source.file.is_bzip2 {
            let cr_ends_line = source.layout.settings.get(&HADOOP_COMPATIBLE);
            let blocks = Bzip2Blocks::new(source.raw(start..end)?, &source.file.location, start..end);
            (SplitLines::of(blocks, start, cr_ends_line), cr_ends_line)
        } else {
            let Text { reader, is_whole, cr_ends_line } = Text::open(source, start..end)?;
            let reader = match record_len {
                _ if is_whole => reader,
                Some(_) => Box::new(reader.take(end - start)),
                None => SplitLines::of(Bytes { reader, to_end: end - start }, start, cr_ends_line),
            };
            (reader, cr_ends_line)
        };
        let unwanted: &[u8] = match record_len {
            Some(_) => b"",
            None if start == 0 => BOM,
            None => b"\n",
        };
        let buffer = RecordBuffer::new(record_len, source.layout.limits.record_bytes, cr_ends_line);
        let unwanted_lines = unwanted_records(source, &range)?;
        Ok(Self {
            source,
            reader,
            buffer,
            record_len,
            unwanted,
            unwanted_lines,
            has_ended: false,
            start: range.start,
        })
    }
}

impl RecordReader for Plain<'_> {
    fn loaded(&self) -> Loaded<'_> {
        Loaded::Plain(self.buffer.records())
    }

    fn position(&self, _: usize, before: u64) -> Position {
        let header = if self.start == 0 { self.source.layout.header_lines } else { 0 };
        Position {
            unit: if self.record_len.is_some() { "record" } else { "line" },
            number: header + before + 1,
            start: self.start,
        }
    }

    fn load(&mut self) -> Result<u64> {
        let location = &self.source.file.location;
        while !self.has_ended {
            self.source.control.tick()?;
            let filled = self.buffer.fill(&mut self.reader).map_err(|error| self.source.explain(error))?;
            if filled != Filled::More {
                self.source.check_unchanged()?;
            }
            if filled == Filled::End || !self.buffer.records().is_empty() {
                self.buffer.skip_prefix(std::mem::take(&mut self.unwanted));
            }
            match filled {
                Filled::More => {}
                Filled::TooLong(limit) => return Err(too_long(&format!("a line of {location}"), limit)),
                Filled::End => {
                    self.has_ended = true;
                    if !self.buffer.end_last_record() {
                        return Err(permanent(format!(
                            "{location} ends in the middle of a record\nhint: this job reads records of exactly {} bytes",
                            self.record_len.unwrap_or_default()
                        )));
                    }
                }
            }
            while self.unwanted_lines > 0 && self.buffer.skip_line() {
                self.unwanted_lines -= 1;
            }
            let bytes = self.buffer.records();
            if !bytes.is_empty() {
                let len = self.record_len;
                return Ok(len.map_or_else(|| count_lines(bytes), |len| (bytes.len() / len) as u64));
            }
        }
        Ok(0)
    }
}

/// A file's text from the start of a piece on.
trait Piece {
    /// Gives how many bytes it has read, and how many of those are within the piece.
    fn read_on(&mut self, buffer: &mut [u8]) -> io::Result<(usize, usize)>;
}

struct Bytes<'a> {
    reader: Box<dyn Read + 'a>,
    to_end: u64,
}

impl Piece for Bytes<'_> {
    fn read_on(&mut self, buffer: &mut [u8]) -> io::Result<(usize, usize)> {
        let len = self.reader.read(buffer)?;
        let inside = self.to_end.min(len as u64);
        self.to_end -= inside;
        Ok((len, inside as usize))
    }
}

impl Piece for Bzip2Blocks<'_> {
    fn read_on(&mut self, buffer: &mut [u8]) -> io::Result<(usize, usize)> {
        self.read(buffer).map(|len| (len, if self.is_past { 0 } else { len }))
    }
}

/// The bytes from the first line end in a split through the first line end after it. The first split
/// of a file starts at once. So neighbours share one line end, which the later one drops.
struct SplitLines<R> {
    inner: R,
    is_seeking: bool,
    cr_ends_line: bool,
    has_ended: bool,
}

impl<R: Piece> SplitLines<R> {
    fn of<'a>(inner: R, start: u64, cr_ends_line: bool) -> Box<dyn Read + 'a>
    where
        R: 'a,
    {
        Box::new(Self { inner, is_seeking: start > 0, has_ended: false, cr_ends_line })
    }
}

impl<R: Piece> Read for SplitLines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let cr_ends_line = self.cr_ends_line;
        let find_end =
            |bytes: &[u8]| if cr_ends_line { memchr2(b'\n', b'\r', bytes) } else { memchr(b'\n', bytes) };
        while !self.has_ended {
            let (mut len, inside) = self.inner.read_on(buffer)?;
            self.has_ended = len == 0;
            if let Some(at) = find_end(&buffer[inside..len]) {
                (len, self.has_ended) = (inside + at + 1, true);
            }
            if !self.is_seeking {
                return Ok(len);
            }
            if let Some(at) = find_end(&buffer[..inside]) {
                self.is_seeking = false;
                buffer.copy_within(at..len, 0);
                return Ok(len - at);
            }
            self.has_ended |= inside < len;
        }
        Ok(0)
    }
}
