//! Records of several lines: keeping a split from cutting one, and joining its lines.

use std::collections::VecDeque;
use std::ops::Range;

use anyhow::Result;
use memchr::memmem;
use mr_core::properties::{CSV_ROW_BYTES, HADOOP_COMPATIBLE};
use mr_rows::csv::Syntax;

use super::layout::Framing;
use super::reader::{Joined, Loaded, Mark, Position, RecordReader};
use super::row_starts::row_start_after;
use super::{Scanner, Source};
use crate::limits::too_long;
use crate::permanent;

const FASTQ_LINES: usize = 4;

fn starts_warc(line: &[u8]) -> bool {
    line.strip_prefix(b"WARC/")
        .is_some_and(|version| matches!(version, [b'0'..=b'9', b'.', _] | [b'0', b'.', _, _]))
}

/// Moves both ends of a piece on to the last byte before a record. Its lines then make whole records.
pub(super) fn align(source: Source, framing: &Framing, range: Range<u64>) -> Result<Range<u64>> {
    let moved = |byte| {
        if byte == 0 || byte >= source.file.len { Ok(byte) } else { before_record(source, framing, byte) }
    };
    let (start, end) = (moved(range.start)?, moved(range.end)?);
    if start > end {
        return Err(permanent(format!(
            "the quotes of {} do not pair up near byte {end}, so it cannot be cut between rows\nhint: pass a larger --split-size",
            source.file.location
        )));
    }
    Ok(start..end)
}

fn before_record(source: Source, framing: &Framing, byte: u64) -> Result<u64> {
    let len = source.file.len;
    match framing {
        // Planning has counted the lines.
        Framing::Lines(_) => return Ok(byte),
        Framing::Csv => {
            let cr_ends_line = source.file.cr_ends_line || source.layout.settings.get(&HADOOP_COMPATIBLE);
            let start = row_start_after(source, Syntax { separator: None, cr_ends_line }, 0, byte)?;
            return Ok(start.map_or(byte, |start| start - 1));
        }
        _ => {}
    }
    let (mut lines, mut recent) = (Scanner::open(source, byte..len)?, VecDeque::new());
    while let Some((offset, line)) = lines.next_record()? {
        recent.push_back((offset, line.first().copied(), line.len()));
        recent.drain(..recent.len().saturating_sub(FASTQ_LINES));
        match (framing, &*recent.make_contiguous()) {
            (Framing::Start(text), _) if line.starts_with(text) => return Ok(offset - 1),
            (Framing::Warc, _) if starts_warc(line) => return Ok(offset - 1),
            // A line of qualities may start with `@` too, but then no `+` starts the next line but one.
            (Framing::Fastq, [(start, Some(b'@'), _), (.., bases), (_, Some(b'+'), _), (.., qualities)])
                if bases == qualities =>
            {
                return Ok(start - 1);
            }
            _ => {}
        }
    }
    Ok(len)
}

/// Text one record at a time, for what `Plain` cannot do: offsets, delimiters, and records of several lines.
pub(super) struct Scanned<'a> {
    source: Source<'a>,
    scanner: Scanner<'a>,
    framing: Option<Framing>,
    /// The line that begins the next record, with its offset.
    ahead: Option<(u64, Vec<u8>)>,
    /// How many lines, or stretches of XML, are in the records so far.
    taken: u64,
    batch: Joined,
    start: u64,
}

impl<'a> Scanned<'a> {
    pub fn open(source: Source<'a>, framing: Option<Framing>, range: Range<u64>) -> Result<Self> {
        let (start, scanner) = (range.start, Scanner::open(source, range)?);
        Ok(Self { source, scanner, framing, ahead: None, taken: 0, batch: Joined::default(), start })
    }

    /// Each of these three appends a record, and gives its offset and how many lines it has.
    fn append_one(&mut self, bytes: &mut Vec<u8>) -> Result<Option<(u64, u64)>> {
        Ok(self
            .scanner
            .next_record()?
            .inspect(|(_, record)| bytes.extend_from_slice(record))
            .map(|(offset, _)| (offset, 1)))
    }

    fn append_xml(&mut self, begin: &[u8], end: &[u8], bytes: &mut Vec<u8>) -> Result<Option<(u64, u64)>> {
        while let Some((offset, stretch)) = self.scanner.next_record()? {
            let Some(at) = memmem::find(stretch, begin) else { continue };
            bytes.extend(stretch[at..].iter().chain(end));
            if !self.scanner.was_ended {
                let file = &self.source.file.location;
                return Err(permanent(format!(
                    "the last record of {file} has no end\nhint: is the file cut short?"
                )));
            }
            return Ok(Some((offset + at as u64, 1)));
        }
        Ok(None)
    }

    fn append_lines(&mut self, bytes: &mut Vec<u8>) -> Result<Option<(u64, u64)>> {
        let (start, layout) = (bytes.len(), self.source.layout);
        let first = match self.ahead.take() {
            Some((offset, line)) => Some((offset, 1)).inspect(|_| bytes.extend(line)),
            None => self.append_one(bytes)?,
        };
        let (Some((offset, mut lines)), Some(framing)) = (first, &self.framing) else { return Ok(first) };
        let (mut line_start, mut is_quoted) = (start, false);
        while let Some((next_offset, line)) = self.scanner.next_record()? {
            bytes.push(b'\n');
            let begins_another = match framing {
                Framing::Lines(count) => lines == *count,
                Framing::Fastq => lines == FASTQ_LINES as u64,
                Framing::Start(text) => line.starts_with(text),
                Framing::Warc => starts_warc(line),
                Framing::Csv => {
                    is_quoted = Syntax { separator: None, cr_ends_line: false }
                        .end_of_row(&bytes[line_start..], is_quoted)
                        .is_none();
                    !is_quoted || (bytes.len() - start) as u64 > layout.settings.get(&CSV_ROW_BYTES)
                }
            };
            if begins_another {
                bytes.pop();
                self.ahead = Some((next_offset, line.into()));
                break;
            }
            (line_start, lines) = (bytes.len(), lines + 1);
            bytes.extend_from_slice(line);
            if bytes.len() - start > layout.limits.record_bytes {
                return Err(too_long(
                    &format!("a record of {}", self.source.file.location),
                    layout.limits.record_bytes,
                ));
            }
        }
        Ok(Some((offset, lines)))
    }
}

impl RecordReader for Scanned<'_> {
    fn load(&mut self) -> Result<u64> {
        let (mut batch, layout) = (std::mem::take(&mut self.batch), self.source.layout);
        let records = batch.refill(|bytes| {
            let record = match (&layout.xml_begin, &layout.delimiter) {
                (Some(begin), Some(end)) => self.append_xml(begin, end, bytes)?,
                _ => self.append_lines(bytes)?,
            };
            let before = self.taken;
            self.taken += record.map_or(0, |(_, lines)| lines);
            Ok(record.map(|(offset, _)| Mark { offset, before, ..Mark::default() }))
        });
        self.batch = batch;
        records
    }

    fn loaded(&self) -> Loaded<'_> {
        Loaded::Joined(&self.batch)
    }

    fn position(&self, index: usize, _: u64) -> Position {
        let layout = self.source.layout;
        let number =
            self.batch.marks[index].before + 1 + if self.start == 0 { layout.header_lines } else { 0 };
        Position {
            unit: if layout.delimiter.is_some() { "record" } else { "line" },
            number,
            start: self.start,
        }
    }
}
