//! What the start of a CSV file says: its separator, its columns, and where its rows begin.

use std::collections::BTreeSet;

use anyhow::Result;
use mr_core::properties::{CSV_HEADER, CSV_SEPARATOR, SKIP_LINES};
use mr_core::text::{count, excerpt};
use mr_rows::csv::{FieldCutter, SEPARATORS, Syntax};

use super::Source;
use super::content::BOM;
use crate::permanent;
use crate::scan::count_lines;

/// So many rows decide between separators.
const SAMPLE_ROWS: usize = 20;
pub(super) const NOT_UTF8: &str = "it is not UTF-8\nhint: name its encoding, as in --encoding windows-1252";

pub(super) struct Header {
    pub separator: u8,
    /// Empty for a file with no rows.
    pub names: Vec<String>,
    /// What comes before the first row, in bytes and in lines.
    pub len: usize,
    pub lines: u64,
}

pub(super) fn without_line_end(row: &[u8]) -> &[u8] {
    let row = row.strip_suffix(b"\n").unwrap_or(row);
    row.strip_suffix(b"\r").unwrap_or(row)
}

pub(super) fn lines_in(row: &[u8], cr_ends_line: bool) -> u64 {
    let is_lone_cr = |at: &usize| row.get(at + 1) != Some(&b'\n');
    let lone = if cr_ends_line { memchr::memchr_iter(b'\r', row).filter(is_lone_cr).count() } else { 0 };
    count_lines(row) + lone as u64
}

/// The first rows that are not blank, each with its offset, as far as they are whole.
fn rows(bytes: &[u8], syntax: Syntax) -> impl Iterator<Item = (usize, &[u8])> {
    let mut at = 0;
    let all = std::iter::from_fn(move || {
        let start = at;
        at += syntax.end_of_row(&bytes[at..], false)?.next;
        Some((start, &bytes[start..at]))
    });
    all.filter(move |(_, row)| !syntax.is_blank(row)).take(SAMPLE_ROWS)
}

impl Header {
    /// `bytes` are the file's first, and end in an LF if they are all. None if they do not reach past the header.
    pub fn read(source: Source, bytes: &[u8], is_all: bool, cr_ends_line: bool) -> Result<Option<Self>> {
        let (settings, file) = (source.layout.settings, &source.file.location);
        let mut at = if bytes.starts_with(BOM) { BOM.len() } else { 0 };
        let is_line_end = |byte: &u8| *byte == b'\n' || cr_ends_line && *byte == b'\r';
        let after_line = |at: usize| {
            let end = at + bytes[at..].iter().position(is_line_end)?;
            Some(end + 1 + usize::from(bytes[end..].starts_with(b"\r\n")))
        };
        let no_rows =
            || Ok(is_all.then(|| Self { separator: b',', names: Vec::new(), len: bytes.len(), lines: 0 }));
        for _ in 0..source.layout.header_lines {
            let Some(next) = after_line(at) else { return no_rows() };
            at = next;
        }
        let (mut given, names) = (settings.get(&CSV_SEPARATOR), settings.get(&CSV_HEADER));
        // Excel's way to name the separator.
        if let Some(next) = after_line(at)
            && let [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', separator] =
                without_line_end(&bytes[at..next])
        {
            (given, at) = (given.or(Some(*separator)), next);
        }
        let Some((start, _)) = rows(&bytes[at..], Syntax { separator: given, cr_ends_line }).next() else {
            let is_blank = bytes[at..].iter().all(|byte| *byte != b'"');
            return if is_blank { no_rows() } else { Ok(None) };
        };
        at += start;
        let line = lines_in(&bytes[..at], cr_ends_line) + 1;
        let shown = excerpt(without_line_end(&bytes[at..after_line(at).unwrap_or(bytes.len())]));
        let refuse = |problem: &str| {
            let (cause, hint) = problem.split_once("\nhint: ").unwrap_or((problem, ""));
            let title = format!("to skip this line, as for a title, pass -D {}={line}", SKIP_LINES.key());
            permanent(format!(
                "line {line} of {file} is taken for its first row, but {cause}: {shown}\nhint: {hint}; {title}"
            ))
        };
        let separator = match given {
            Some(separator) => separator,
            None => guess_separator(&bytes[at..], names.as_ref().map(Vec::len), cr_ends_line)
                .map_err(|problem| refuse(&problem))?,
        };
        if let Some(names) = names {
            return Ok(Some(Self { separator, names, len: at, lines: line - 1 }));
        }
        let Some(end) = (Syntax { separator: Some(separator), cr_ends_line }).end_of_row(&bytes[at..], false)
        else {
            return Ok(None);
        };
        let (mut cutter, len) = (FieldCutter::new(separator), at + end.next);
        let (text, ends) = cutter.cut(without_line_end(&bytes[at..len]));
        let rename = "\nhint: skip it, and name all columns with --csv-header";
        let (mut names, mut seen) = (Vec::new(), BTreeSet::new());
        for (start, end) in std::iter::once(&0).chain(ends).zip(ends) {
            let name = str::from_utf8(&text[*start..*end]).map_err(|_| refuse(NOT_UTF8))?.trim();
            if name.is_empty() {
                return Err(refuse(&format!("column {} has no name{rename}", names.len() + 1)));
            }
            if !seen.insert(name) {
                return Err(refuse(&format!("two columns are named {name:?}{rename}")));
            }
            names.push(name.into());
        }
        if end.has_stray_quote {
            return Err(refuse(&format!("text follows a closing quote{rename}")));
        }
        Ok(Some(Self { separator, names, len, lines: lines_in(&bytes[..len], cr_ends_line) }))
    }
}

/// `columns` is their number, if a flag names them.
fn guess_separator(bytes: &[u8], columns: Option<usize>, cr_ends_line: bool) -> Result<u8, String> {
    let widths = SEPARATORS.map(|separator| {
        let mut cutter = FieldCutter::new(separator);
        let rows = rows(bytes, Syntax { separator: Some(separator), cr_ends_line });
        (separator, Vec::from_iter(rows.map(|(_, row)| cutter.cut(without_line_end(row)).1.len())))
    });
    let is_even = |widths: &[usize]| widths.iter().all(|width| *width == widths[0]);
    let mut likely: Vec<_> =
        widths.iter().filter(|(_, widths)| widths.first().is_some_and(|first| *first > 1)).collect();
    let fits = |widths: &[usize]| columns.is_none_or(|columns| widths[0] == columns);
    for test in [&fits as &dyn Fn(&[usize]) -> bool, &is_even] {
        if likely.iter().any(|(_, widths)| test(widths)) {
            likely.retain(|(_, widths)| test(widths));
        }
    }
    let hint = "\nhint: name the separator, as in --csv-separator ';'";
    match likely[..] {
        _ if columns == Some(1) => Ok(b','),
        [(separator, _)] => Ok(*separator),
        [(one, _), (other, _), ..] => Err(format!(
            "both {:?} and {:?} could part its fields{hint}",
            char::from(*one),
            char::from(*other)
        )),
        [] => {
            match widths.iter().find(|(_, widths)| widths.len() > 2 && widths[1] > 1 && is_even(&widths[1..]))
            {
                Some((_, widths)) => Err(format!(
                    "it has one field, and the next rows have {}{hint}",
                    count(widths[1] as u64, "field")
                )),
                None => Ok(b','),
            }
        }
    }
}
