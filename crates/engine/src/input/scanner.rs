//! The records of a text file one by one, with their offsets.
//!
//! A piece holds each record whose anchor lies in it: the last byte of the line end before the record, or the
//! first of the delimiter before it. The file's first record is in the piece that starts at 0.

use std::io::Read;
use std::ops::Range;

use anyhow::Result;
use memchr::{memchr, memchr2, memmem};
use mr_core::properties::classes::InputFormat;

use super::content::{BOM, Text};
use super::{Layout, Source};
use crate::limits::too_long;

/// Reads start small, for headers and samples, and double.
const FIRST_READ_BYTES: u64 = 4 << 10;
const READ_BYTES: u64 = 128 << 10;

pub(crate) struct Scanner<'a> {
    source: Source<'a>,
    reader: Box<dyn Read + 'a>,
    delimiter: Option<memmem::Finder<'static>>,
    bytes: Vec<u8>,
    /// Where the next record starts in `bytes`, and in the file.
    next: usize,
    offset: u64,
    /// Of the last record that may be in the piece.
    last_offset: u64,
    read_bytes: u64,
    is_drained: bool,
    is_whole: bool,
    cr_ends_line: bool,
    /// Whether a line end or a delimiter followed the latest record.
    pub(super) was_ended: bool,
}

impl<'a> Scanner<'a> {
    pub fn open(source: Source<'a>, range: Range<u64>) -> Result<Self> {
        let unwanted = unwanted_records(source, &range)?;
        Self::with_header(source, range)?.without(unwanted)
    }

    pub fn of_file(source: Source<'a>) -> Result<Self> {
        Self::with_header(source, 0..source.file.len)?.without(source.layout.header_lines)
    }

    fn without(mut self, mut records: u64) -> Result<Self> {
        while records > 0 && self.next_record()?.is_some() {
            records -= 1;
        }
        Ok(self)
    }

    fn with_header(source: Source<'a>, range: Range<u64>) -> Result<Self> {
        let from = match &source.layout.delimiter {
            Some(delimiter) => outside_delimiters(source, range.start, delimiter)?,
            None => range.start,
        };
        let wanted = offsets(&range, source.layout);
        let Text { reader, is_whole, cr_ends_line } = Text::open(source, from..range.end)?;
        let mut scanner = Self {
            source,
            reader,
            is_whole,
            cr_ends_line,
            delimiter: source.layout.delimiter.as_ref().map(|bytes| memmem::Finder::new(bytes).into_owned()),
            bytes: Vec::new(),
            next: 0,
            offset: from,
            last_offset: if is_whole { u64::MAX } else { wanted.end - 1 },
            read_bytes: FIRST_READ_BYTES,
            is_drained: false,
            was_ended: false,
        };
        while scanner.offset < wanted.start && scanner.next_record()?.is_some() {}
        Ok(scanner)
    }

    pub fn next_record(&mut self) -> Result<Option<(u64, &[u8])>> {
        let Some((mut record, next)) = self.find_record()? else {
            return self.source.check_unchanged().map(|()| None);
        };
        let offset = self.offset;
        self.was_ended = next > record.end;
        (self.offset, self.next) = (offset + (next - record.start) as u64, next);
        if offset == 0 && self.bytes[record.clone()].starts_with(BOM) {
            record.start += BOM.len();
        }
        // A file of just a BOM has no record.
        Ok((record.start < next).then(|| (offset, &self.bytes[record])))
    }

    /// The places in `bytes` of a record and of the one after it.
    fn find_record(&mut self) -> Result<Option<(Range<usize>, usize)>> {
        if self.offset > self.last_offset {
            return Ok(None);
        }
        let longest_end = self.delimiter.as_ref().map_or(2, |finder| finder.needle().len());
        let mut searched = 0;
        loop {
            let rest = &self.bytes[self.next..];
            let end = self.find_end(&rest[searched..]).map(|end| searched + end.start..searched + end.end);
            let end = end.or_else(|| self.is_drained.then_some(rest.len()..rest.len()));
            searched = end.as_ref().map_or((rest.len() + 1).saturating_sub(longest_end), |end| end.start);
            let limit = self.source.layout.limits.record_bytes;
            if searched > limit {
                self.source.check_unchanged()?;
                return Err(too_long(&format!("a record of {}", self.source.file.location), limit));
            }
            match end {
                Some(end) => {
                    return Ok((end.end > 0).then(|| (self.next..self.next + end.start, self.next + end.end)));
                }
                None => self.fill()?,
            }
        }
    }

    fn find_end(&self, bytes: &[u8]) -> Option<Range<usize>> {
        if let Some(finder) = &self.delimiter {
            return finder.find(bytes).map(|at| at..at + finder.needle().len());
        }
        if !self.cr_ends_line {
            // A CR that ends the file is what is left of a CRLF.
            let end = memchr(b'\n', bytes).map(|at| at..at + 1);
            let end = end.or_else(|| self.is_drained.then_some(bytes.len()..bytes.len()))?;
            return Some(end.start - usize::from(bytes[..end.start].ends_with(b"\r"))..end.end);
        }
        let at = memchr2(b'\n', b'\r', bytes)?;
        match bytes[at..] {
            [b'\r'] if !self.is_drained => None,
            [b'\r', b'\n', ..] => Some(at..at + 2),
            _ => Some(at..at + 1),
        }
    }

    fn fill(&mut self) -> Result<()> {
        self.source.control.tick()?;
        self.bytes.drain(..std::mem::take(&mut self.next));
        let read = self.reader.by_ref().take(self.read_bytes).read_to_end(&mut self.bytes);
        self.is_drained = (read.map_err(|error| self.source.explain(error))? as u64) < self.read_bytes;
        self.read_bytes = READ_BYTES.min(2 * self.read_bytes);
        Ok(())
    }
}

/// The offsets at which the records of a piece may start. Never empty for the first piece.
fn offsets(range: &Range<u64>, layout: &Layout) -> Range<u64> {
    let past_anchor = layout.delimiter.as_ref().map_or(1, Vec::len) as u64;
    (if range.start == 0 { 0 } else { range.start + past_anchor })..range.end + past_anchor
}

/// How many records to drop at the start of a piece: its share of the file's header.
pub(super) fn unwanted_records(source: Source, range: &Range<u64>) -> Result<u64> {
    let layout = source.layout;
    // After a blank first line, Hadoop's rule makes two one-line splits start at 0. The first has no length.
    let may_be_second = layout.format == InputFormat::NLine && layout.lines_per_map == 1 && range.end > 0;
    if range.start == 0 && layout.header_lines == 0 && may_be_second {
        let mut first = Scanner::with_header(source, 0..0)?;
        first.next_record()?;
        return Ok((first.offset == 1 && !first.is_whole).into());
    }
    if range.start == 0 || layout.header_lines == 0 {
        return Ok(layout.header_lines);
    }
    let (mut header, wanted) = (Scanner::with_header(source, 0..0)?, offsets(range, layout));
    header.last_offset = wanted.end - 1;
    let mut share = 0;
    for _ in 0..layout.header_lines {
        let Some((offset, _)) = header.next_record()? else { break };
        share += u64::from(wanted.contains(&offset));
    }
    Ok(share)
}

/// The last place up to `at` that no match of the delimiter straddles. Matches can overlap, as in `aa`, and
/// only a search from such a place picks the same ones as a search from the start of the file.
fn outside_delimiters(source: Source, mut at: u64, delimiter: &[u8]) -> Result<u64> {
    let (reach, mut step) = (delimiter.len() as u64 - 1, FIRST_READ_BYTES);
    while at > 0 && reach > 0 {
        source.control.tick()?;
        let from = at.saturating_sub(reach + step);
        let mut window = Vec::new();
        let read = source.raw(from..from)?.take(at + reach - from).read_to_end(&mut window);
        read.map_err(|error| source.explain(error))?;
        while at > 0 && (from == 0 || at - from >= reach) {
            let near =
                (at - from).saturating_sub(reach) as usize..window.len().min((at - from + reach) as usize);
            let straddling = window.get(near.clone()).and_then(|near| memmem::find(near, delimiter));
            let Some(start) = straddling else { return Ok(at) };
            at = from + (near.start + start) as u64;
        }
        step = READ_BYTES.min(2 * step);
    }
    Ok(at)
}
