//! One piece of a split, a block at a time.

use std::io::{self, Read};
use std::ops::Range;

use anyhow::Result;
use memchr::{memchr, memchr2};
use mr_core::properties::classes::InputFormat;

use super::content::{BOM, Text};
use super::scanner::unwanted_records;
use super::sequence::SequenceFile;
use super::{Filled, RecordBuffer, Scanner, Source};
use crate::limits::too_long;
use crate::permanent;
use crate::scan::count_lines;

const JOINED_BYTES: usize = 64 << 10;

pub(super) enum Blocks<'a> {
    Plain(Plain<'a>),
    /// These two join their records into lines.
    Delimited(Box<Scanner<'a>>, Vec<u8>),
    Sequence(Box<SequenceFile<'a>>, Vec<u8>),
}

impl<'a> Blocks<'a> {
    pub fn open(source: Source<'a>, range: Range<u64>) -> Result<Self> {
        Ok(if source.layout.format == InputFormat::SequenceFile {
            Self::Sequence(Box::new(SequenceFile::open(source, range)?), Vec::new())
        } else if source.layout.delimiter.is_some() {
            Self::Delimited(Box::new(Scanner::open(source, range)?), Vec::new())
        } else {
            Self::Plain(Plain::open(source, range)?)
        })
    }

    /// Reads the next block and counts its records: 0 at the end.
    pub fn load(&mut self) -> Result<u64> {
        match self {
            Self::Plain(plain) => plain.load(),
            Self::Delimited(records, lines) => join(lines, |line| {
                Ok(records.next_record()?.map(|(_, record)| line.extend_from_slice(record)).is_some())
            }),
            Self::Sequence(records, lines) => join(lines, |line| records.append_next(line)),
        }
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Plain(plain) => plain.buffer.records(),
            Self::Delimited(_, lines) | Self::Sequence(_, lines) => lines,
        }
    }
}

fn join(lines: &mut Vec<u8>, mut append_next: impl FnMut(&mut Vec<u8>) -> Result<bool>) -> Result<u64> {
    lines.clear();
    let mut records = 0;
    while lines.len() < JOINED_BYTES && append_next(lines)? {
        lines.push(b'\n');
        records += 1;
    }
    Ok(records)
}

/// Lines, or records of one length, handed on where they were read and never looked at one by one.
pub(super) struct Plain<'a> {
    source: Source<'a>,
    reader: Box<dyn Read + 'a>,
    buffer: RecordBuffer,
    record_len: Option<usize>,
    /// Dropped if the first block starts with it.
    unwanted: &'static [u8],
    unwanted_lines: u64,
    has_ended: bool,
}

impl<'a> Plain<'a> {
    fn open(source: Source<'a>, range: Range<u64>) -> Result<Self> {
        let record_len = source.layout.record_len;
        let [start, end] =
            [range.start, range.end].map(|at| at.next_multiple_of(record_len.unwrap_or(1) as u64));
        let Text { reader: inner, is_whole, cr_ends_line } = Text::open(source, start..end)?;
        let reader: Box<dyn Read> = match record_len {
            _ if is_whole => inner,
            Some(_) => Box::new(inner.take(end - start)),
            None => {
                let (to_end, is_seeking) = (end - start, start > 0);
                Box::new(SplitLines { inner, to_end, is_seeking, has_ended: false, cr_ends_line })
            }
        };
        let unwanted: &[u8] = match record_len {
            Some(_) => b"",
            None if start == 0 => BOM,
            None => b"\n",
        };
        let buffer = RecordBuffer::new(record_len, source.layout.limits.record_bytes, cr_ends_line);
        let unwanted_lines = unwanted_records(source, &range)?;
        Ok(Self { source, reader, buffer, record_len, unwanted, unwanted_lines, has_ended: false })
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

/// The bytes from the first line end in a split through the first line end after it. The first split
/// of a file starts at once. So neighbours share one line end, which the later one drops.
struct SplitLines<R> {
    inner: R,
    to_end: u64,
    is_seeking: bool,
    cr_ends_line: bool,
    has_ended: bool,
}

impl<R: Read> Read for SplitLines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let cr_ends_line = self.cr_ends_line;
        let find_end =
            |bytes: &[u8]| if cr_ends_line { memchr2(b'\n', b'\r', bytes) } else { memchr(b'\n', bytes) };
        while !self.has_ended {
            let mut len = self.inner.read(buffer)?;
            let inside = self.to_end.min(len as u64) as usize;
            self.to_end -= inside as u64;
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
            self.has_ended |= self.to_end == 0;
        }
        Ok(0)
    }
}
