//! Cutting a stream of bytes into blocks of whole records.

use std::io::{self, Read};
use std::ops::Range;

use memchr::{memchr, memchr_iter, memrchr};

/// The buffer starts small, for tiny inputs and samples, and doubles while reads fill it.
const FIRST_READ_BYTES: usize = 8 << 10;
const READ_BYTES: usize = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Filled {
    More,
    End,
    /// A line is longer than this limit.
    TooLong(usize),
}

#[derive(Default)]
pub(crate) struct RecordBuffer {
    bytes: Vec<u8>,
    /// Whole records. From their end to `len` lies the start of the next.
    records: Range<usize>,
    len: usize,
    read_bytes: usize,
    /// None for lines, whose ends all become LF.
    record_len: Option<usize>,
    max_line: usize,
    /// If not, a CR is data unless an LF follows it.
    cr_ends_line: bool,
    follows_cr: bool,
}

impl RecordBuffer {
    pub fn new(record_len: Option<usize>, max_line: usize, cr_ends_line: bool) -> Self {
        Self { read_bytes: FIRST_READ_BYTES, record_len, max_line, cr_ends_line, ..Self::default() }
    }

    pub fn records(&self) -> &[u8] {
        &self.bytes[self.records.clone()]
    }

    /// Drops the records held, and reads once.
    pub fn fill(&mut self, reader: &mut impl Read) -> io::Result<Filled> {
        if self.records.end > 0 {
            self.bytes.copy_within(self.records.end..self.len, 0);
            self.len -= self.records.end;
            self.records = 0..0;
        }
        let (start, room) = (self.len, self.read_bytes.min(self.max_line));
        if self.bytes.len() < start + room {
            self.bytes.resize(start + room, 0);
        }
        let read = loop {
            match reader.read(&mut self.bytes[start..start + room]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                read => break read?,
            }
        };
        if read == 0 {
            return Ok(Filled::End);
        }
        if read == room {
            self.read_bytes = READ_BYTES.min(2 * room);
        }
        self.len += read;
        if let Some(record_len) = self.record_len {
            self.records.end = self.len - self.len % record_len;
            return Ok(Filled::More);
        }
        let start = if self.cr_ends_line { self.unify_line_ends(start) } else { self.shorten_crlf(start) };
        let fresh = &self.bytes[start..self.len];
        if start + memchr(b'\n', fresh).unwrap_or(fresh.len()) > self.max_line {
            return Ok(Filled::TooLong(self.max_line));
        }
        self.records.end = memrchr(b'\n', fresh).map_or(0, |at| start + at + 1);
        Ok(Filled::More)
    }

    pub fn skip_prefix(&mut self, prefix: &[u8]) {
        if self.bytes[..self.len].starts_with(prefix) {
            self.records = prefix.len()..self.records.end.max(prefix.len());
        }
    }

    /// False if no line is held.
    pub fn skip_line(&mut self) -> bool {
        memchr(b'\n', self.records()).map(|at| self.records.start += at + 1).is_some()
    }

    /// At the end of the stream, ends a last line that has no end. False if a record is cut short.
    pub fn end_last_record(&mut self) -> bool {
        if self.len > self.records.end {
            if self.record_len.is_some() {
                return false;
            }
            // It is what is left of a CRLF.
            self.len -= usize::from(self.bytes[self.len - 1] == b'\r');
            self.bytes.truncate(self.len);
            self.bytes.push(b'\n');
            self.len += 1;
            self.records.end = self.len;
        }
        true
    }

    /// Turns CRLF into LF in what was read at `start`, and gives the place from which bytes are new.
    fn shorten_crlf(&mut self, start: usize) -> usize {
        // The last read may have ended between the two.
        let start = start.saturating_sub(1);
        let (mut from, mut to) = (start, start);
        while from < self.len {
            let rest = &self.bytes[from..self.len];
            let cr = memchr_iter(b'\r', rest).find(|at| rest.get(at + 1) == Some(&b'\n'));
            let len = cr.unwrap_or(rest.len());
            if from != to {
                self.bytes.copy_within(from..from + len, to);
            }
            (from, to) = (from + len + 1, to + len);
        }
        self.len = to;
        start
    }

    /// The same, and turns a lone CR into LF too.
    fn unify_line_ends(&mut self, start: usize) -> usize {
        let (mut from, mut to) = (start, start);
        while from < self.len {
            if std::mem::take(&mut self.follows_cr) && self.bytes[from] == b'\n' {
                from += 1;
            }
            let cr = memchr(b'\r', &self.bytes[from..self.len]);
            let len = cr.map_or(self.len - from, |at| at + 1);
            if from != to {
                self.bytes.copy_within(from..from + len, to);
            }
            (from, to) = (from + len, to + len);
            if cr.is_some() {
                (self.bytes[to - 1], self.follows_cr) = (b'\n', true);
            }
        }
        self.len = to;
        start
    }
}
