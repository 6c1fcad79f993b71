//! CSV: where a row ends, what its fields are, and how they are written.

use csv_core::{ReadRecordResult, ReaderBuilder, Terminator};
use memchr::{memchr, memchr2, memchr3};

/// Those that are recognized with no flag.
pub const SEPARATORS: [u8; 4] = *b",;\t|";

#[derive(Clone, Copy)]
pub struct Syntax {
    /// None for any of `SEPARATORS`.
    pub separator: Option<u8>,
    pub cr_ends_line: bool,
}

pub struct RowEnd {
    /// Where the next row starts.
    pub next: usize,
    /// Text follows a closing quote, so one is missing or was not doubled. The `csv` crates would read on in silence.
    pub has_stray_quote: bool,
}

impl Syntax {
    fn is_separator(self, byte: u8) -> bool {
        self.separator.map_or_else(|| SEPARATORS.contains(&byte), |separator| separator == byte)
    }

    /// `bytes` begin with a row or, if `is_quoted`, with a line within a quoted field. None if they end before it does.
    #[inline]
    pub fn end_of_row(self, bytes: &[u8], mut is_quoted: bool) -> Option<RowEnd> {
        let (mut at, mut has_stray_quote) = (0, false);
        loop {
            while is_quoted {
                at += memchr(b'"', &bytes[at..])? + 1;
                let after = *bytes.get(at)?;
                is_quoted = after == b'"';
                at += usize::from(is_quoted);
                has_stray_quote |= !matches!(after, b'"' | b'\r' | b'\n') && !self.is_separator(after);
            }
            let rest = &bytes[at..];
            at += if self.cr_ends_line {
                memchr3(b'"', b'\n', b'\r', rest)
            } else {
                memchr2(b'"', b'\n', rest)
            }?;
            match bytes[at] {
                b'"' => is_quoted = at == 0 || self.is_separator(bytes[at - 1]),
                b'\r' if *bytes.get(at + 1)? == b'\n' => {
                    return Some(RowEnd { next: at + 2, has_stray_quote });
                }
                _ => return Some(RowEnd { next: at + 1, has_stray_quote }),
            }
            at += 1;
        }
    }

    /// Spreadsheets write an empty row as separators alone.
    pub fn is_blank(self, row: &[u8]) -> bool {
        row.iter().all(|byte| byte.is_ascii_whitespace() || self.is_separator(*byte))
    }
}

pub struct FieldCutter {
    reader: csv_core::Reader,
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl FieldCutter {
    pub fn new(separator: u8) -> Self {
        let mut reader = ReaderBuilder::new().delimiter(separator).terminator(Terminator::Any(b'\n')).build();
        // It would drop a BOM from its first row, which is the file's first only in one split.
        reader.read_record(b"\n", &mut [0], &mut [0]);
        Self { reader, bytes: Vec::new(), ends: vec![0; 64] }
    }

    /// Takes a whole row with no line end. Gives its fields back to back, and where each ends.
    #[inline]
    pub fn cut(&mut self, row: &[u8]) -> (&[u8], &[usize]) {
        if self.bytes.len() <= row.len() {
            self.bytes.resize(row.len() + 1, 0);
        }
        let (mut len, mut fields) = (0, 0);
        for mut input in [row, b"\n"] {
            while !input.is_empty() {
                let (result, read, written, ended) =
                    self.reader.read_record(input, &mut self.bytes[len..], &mut self.ends[fields..]);
                (input, len, fields) = (&input[read..], len + written, fields + ended);
                if result == ReadRecordResult::OutputEndsFull {
                    self.ends.resize(2 * self.ends.len(), 0);
                }
            }
        }
        (&self.bytes[..len], &self.ends[..fields])
    }
}

/// Appends rows to some text, a field at a time.
pub struct Writer {
    for_spreadsheet: bool,
    fields: usize,
    has_value: bool,
}

impl Writer {
    pub fn start<'a>(
        names: impl Iterator<Item = &'a str>,
        for_spreadsheet: bool,
        text: &mut Vec<u8>,
    ) -> Self {
        let mut writer = Self { for_spreadsheet, fields: 0, has_value: false };
        text.extend_from_slice(if for_spreadsheet { "\u{feff}" } else { "" }.as_bytes());
        names.for_each(|name| writer.push(Some(name.as_bytes()), text));
        writer.end_row(text);
        writer
    }

    /// Null is nothing, and the empty string is `""`.
    pub fn push(&mut self, field: Option<&[u8]>, text: &mut Vec<u8>) {
        text.extend((self.fields > 0).then_some(b','));
        self.fields += 1;
        let Some(field) = field else { return };
        self.has_value = true;
        let is_formula = self.for_spreadsheet && is_formula(field);
        // The other separators too, so that no reader takes them for this file's.
        let is_special = |byte: &u8| matches!(byte, b'"' | b'\r' | b'\n') || SEPARATORS.contains(byte);
        if !is_formula && !field.trim_ascii().is_empty() && !field.iter().any(is_special) {
            return text.extend_from_slice(field);
        }
        text.extend_from_slice(if is_formula { b"\"'" } else { b"\"" });
        for piece in field.split_inclusive(|byte| *byte == b'"') {
            text.extend_from_slice(piece);
            text.extend(piece.last().filter(|last| **last == b'"'));
        }
        text.push(b'"');
    }

    pub fn end_row(&mut self, text: &mut Vec<u8>) {
        // Readers skip a row that is all empty.
        text.extend_from_slice(if self.has_value { b"" } else { b"\"\"" });
        text.extend_from_slice(if self.for_spreadsheet { b"\r\n" } else { b"\n" });
        (self.fields, self.has_value) = (0, false);
    }
}

fn is_formula(field: &[u8]) -> bool {
    let is_number = || str::from_utf8(field).is_ok_and(|text| text.parse::<f64>().is_ok_and(f64::is_finite));
    matches!(field, [b'\t' | b'\r', ..])
        || matches!(field.trim_ascii_start(), [b'=' | b'+' | b'-' | b'@', ..]) && !is_number()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_ends_outside_quotes_and_a_quote_opens_only_at_a_fields_start() {
        let end = |text: &str, is_quoted| {
            let end =
                Syntax { separator: Some(b','), cr_ends_line: false }.end_of_row(text.as_bytes(), is_quoted);
            end.map(|end| (end.next, end.has_stray_quote))
        };
        assert_eq!(end("\"a\"\"\n\",b\r\nc", false), Some((10, false)));
        assert_eq!([end("5\" disk\n", false), end("5\" disk\n", true)], [Some((8, false)), Some((8, true))]);
        assert_eq!([end("a,\"b\n", false), end("a\n", true)], [None, None]);
    }

    #[test]
    fn only_a_spreadsheet_gets_its_formulas_marked_as_text() {
        let written = |for_spreadsheet| {
            let mut text = Vec::new();
            let mut writer =
                Writer::start(["=1+1", "-5", "-a", " @b", "c\"", ""].into_iter(), for_spreadsheet, &mut text);
            writer.push(None, &mut text);
            writer.end_row(&mut text);
            String::from_utf8(text).unwrap()
        };
        assert_eq!(written(false), "=1+1,-5,-a, @b,\"c\"\"\",\"\"\n\"\"\n");
        assert_eq!(written(true), "\u{feff}\"'=1+1\",-5,\"'-a\",\"' @b\",\"c\"\"\",\"\"\r\n\"\"\r\n");
    }
}
