//! Finding the first row of CSV after some byte, without reading the file from its start.
//!
//! A line starts either a row, or within a quoted field. Both readings are followed from a line before that byte, until they
//! meet, or one is ruled out by a row that is too long. If that leaves two answers, the search starts further back.
//! The answer is the file's own and no guess, so the splits on both sides of the byte find the same.

use std::io::Read;

use anyhow::Result;
use mr_core::properties::CSV_ROW_BYTES;
use mr_rows::csv::Syntax;

use super::source::Source;

const FIRST_REACH_BYTES: u64 = 16 << 10;

/// The file from `base` on, as far as it has been needed.
struct Window<'a> {
    source: Source<'a>,
    syntax: Syntax,
    limit: usize,
    reader: Box<dyn Read + 'a>,
    base: u64,
    bytes: Vec<u8>,
    is_drained: bool,
}

impl Window<'_> {
    /// Where what starts at `at` ends, by `find`. None if that is too far.
    fn end_of(&mut self, at: u64, find: impl Fn(&[u8]) -> Option<usize>) -> Result<Option<u64>> {
        loop {
            let rest = &self.bytes[(at - self.base) as usize..];
            match find(rest) {
                Some(len) => {
                    return Ok((len <= self.limit).then_some((at + len as u64).min(self.source.file.len)));
                }
                None if self.is_drained || rest.len() > self.limit => return Ok(None),
                None => self.fill()?,
            }
        }
    }

    fn fill(&mut self) -> Result<()> {
        self.source.control.tick()?;
        let wanted =
            (self.bytes.len() as u64).clamp(2 * FIRST_REACH_BYTES, self.limit.max(1 << 20) as u64 / 2);
        let read = self.reader.by_ref().take(wanted).read_to_end(&mut self.bytes);
        self.is_drained = (read.map_err(|error| self.source.explain(error))? as u64) < wanted;
        self.bytes.extend(self.is_drained.then_some(b'\n'));
        Ok(())
    }

    fn end_of_row(&mut self, at: u64, is_quoted: bool) -> Result<Option<u64>> {
        let syntax = self.syntax;
        self.end_of(at, |bytes| Some(syntax.end_of_row(bytes, is_quoted)?.next))
    }
}

/// The least row's start above `byte`, or the file's length. A row is known to start at `floor`. None if some row nearby is
/// too long, or lacks its closing quote.
pub(super) fn row_start_after(source: Source, syntax: Syntax, floor: u64, byte: u64) -> Result<Option<u64>> {
    let (limit, len) = (source.layout.settings.get(&CSV_ROW_BYTES) as usize, source.file.len);
    if byte < floor || byte >= len {
        return Ok(Some(floor.max(byte).min(len)));
    }
    let mut reach = FIRST_REACH_BYTES;
    loop {
        let base = byte.saturating_sub(reach).max(floor);
        let reader = source.raw(base..base)?;
        let window =
            &mut Window { source, syntax, limit, reader, base, bytes: Vec::new(), is_drained: false };
        // For each reading that still stands, the start of its next row.
        let mut readings = [Some(base), None];
        if base > floor {
            let Some(line) = window.end_of(base, |bytes| end_of_line(bytes, syntax))? else {
                return Ok(None);
            };
            readings = [Some(line), window.end_of_row(line, true)?];
        }
        let mut answers = [None; 2];
        loop {
            for (answer, reading) in answers.iter_mut().zip(readings) {
                *answer = answer.or(reading.filter(|start| *start > byte));
            }
            let behind = match (readings, answers) {
                ([None, None], _) => return Ok(None),
                ([Some(_), None], [Some(answer), _]) | ([None, Some(_)], [_, Some(answer)]) => {
                    return Ok(Some(answer));
                }
                (_, [Some(one), Some(other)]) if one == other => return Ok(Some(one)),
                ([Some(one), Some(other)], _)
                    if one == other && one > byte || one.min(other) > byte + limit as u64 =>
                {
                    break;
                }
                ([Some(one), Some(other)], _) if one == other => {
                    readings[1] = None;
                    0
                }
                ([Some(one), Some(other)], _) => usize::from(other < one),
                ([one, _], _) => usize::from(one.is_none()),
            };
            readings[behind] = window.end_of_row(readings[behind].unwrap_or(len), false)?;
        }
        reach *= 8;
    }
}

fn end_of_line(bytes: &[u8], syntax: Syntax) -> Option<usize> {
    let at = bytes.iter().position(|byte| *byte == b'\n' || syntax.cr_ends_line && *byte == b'\r')?;
    Some(at + 1 + usize::from(bytes[at] == b'\r' && *bytes.get(at + 1)? == b'\n'))
}
