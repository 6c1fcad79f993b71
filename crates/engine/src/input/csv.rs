//! CSV as an input format. A piece holds each row that follows a line end within it.

use std::io::Read;
use std::ops::Range;

use anyhow::{Result, anyhow, ensure};
use mr_core::properties::{CSV_ROW_BYTES, INPUT_SCHEMA, SKIP_LINES};
use mr_core::schema::{Column, Schema, Type};
use mr_core::text::{count, excerpt};
use mr_rows::csv::{FieldCutter, Syntax};
use mr_rows::{Batch, Selection, Value};

use super::content::{Text, to_cut};
use super::csv_header::{Header, NOT_UTF8, lines_in, without_line_end};
use super::places::Places;
use super::reader::{Cuts, InputFormat, Loaded, Position, RecordReader};
use super::row_starts::row_start_after;
use super::{Source, columns};
use crate::permanent;

const READ_BYTES: usize = 64 << 10;

pub(super) struct CsvFormat;

/// Text that is read as it is needed. At its end it gets an LF.
struct Stream<'a> {
    source: Source<'a>,
    reader: Box<dyn Read + 'a>,
    bytes: Vec<u8>,
    /// What lies before this has been used.
    at: usize,
    is_drained: bool,
}

impl<'a> Stream<'a> {
    fn new(source: Source<'a>, reader: Box<dyn Read + 'a>) -> Self {
        Self { source, reader, bytes: Vec::new(), at: 0, is_drained: false }
    }

    fn rest(&self) -> &[u8] {
        &self.bytes[self.at..]
    }

    fn fill(&mut self) -> Result<()> {
        self.source.control.tick()?;
        self.bytes.drain(..std::mem::take(&mut self.at));
        let wanted = READ_BYTES.max(self.bytes.len());
        let read = self.reader.by_ref().take(wanted as u64).read_to_end(&mut self.bytes);
        self.is_drained = read.map_err(|error| self.source.explain(error))? < wanted;
        if self.is_drained {
            self.bytes.push(b'\n');
            self.source.check_unchanged()?;
        }
        Ok(())
    }
}

fn no_end(place: impl std::fmt::Display, limit: usize) -> anyhow::Error {
    permanent(format!(
        "{place} starts a row that has a quote with no end, or is over {limit} bytes long\n\
         hint: is the file cut short? Within quotes, write a quote twice; for long rows, raise {}",
        CSV_ROW_BYTES.key()
    ))
}

impl InputFormat for CsvFormat {
    fn plan(&self, source: Source, _: u64) -> Result<Cuts> {
        Ok(to_cut(source.file, source.layout)?.map_or(Cuts::Nowhere, Cuts::Anywhere))
    }

    fn open<'a>(&self, source: Source<'a>, range: Range<u64>) -> Result<Box<dyn RecordReader + 'a>> {
        let (settings, len) = (source.layout.settings, source.file.len);
        let limit = (settings.get(&CSV_ROW_BYTES) as usize).min(source.layout.limits.record_bytes);
        let is_all = range == (0..len);
        let Text { reader, cr_ends_line, .. } = Text::open(source, if is_all { 0..len } else { 0..0 })?;
        let mut stream = Stream::new(source, reader);
        let Header { separator, names, len: header_len, mut lines } = loop {
            stream.fill()?;
            match Header::read(source, &stream.bytes, stream.is_drained, cr_ends_line)? {
                Some(header) => break header,
                None if stream.is_drained || stream.bytes.len() > source.layout.limits.record_bytes => {
                    return Err(no_end(format!("the header of {}", source.file.location), limit));
                }
                None => {}
            }
        };
        let (syntax, floor, mut start) =
            (Syntax { separator: Some(separator), cr_ends_line }, (header_len as u64).min(len), 0);
        stream.at = header_len;
        if !is_all {
            // Where rows cannot be told apart, the piece that holds the bad row reads on, and says what is wrong.
            let after = |byte| anyhow::Ok(row_start_after(source, syntax, floor, byte)?.unwrap_or(len));
            let first = if range.start == 0 { floor } else { after(range.start)? };
            let end = after(range.end)?.max(first);
            stream = Stream::new(source, Box::new(source.raw(first..end)?.take(end - first)));
            if first > floor {
                (start, lines) = (first - 1, 0);
            }
        }

        let (types, wanted) =
            (settings.get(&INPUT_SCHEMA).unwrap_or_default(), columns::wanted(source, &names));
        let column = |name: &String| Column {
            name: name.clone(),
            kind: types.type_of(name).cloned().unwrap_or(Type::String),
        };
        let mut wanted = wanted.iter().peekable();
        let read: Vec<_> = names
            .iter()
            .enumerate()
            .filter_map(|(field, name)| Some((field, column(wanted.next_if_eq(&name)?))))
            .collect();
        let schema = Schema(read.iter().map(|(_, column)| column.clone()).collect());
        let selection =
            if names.is_empty() { Selection::default() } else { columns::select(source, &names, schema)? };
        let batch = Cells { width: names.len(), read, text: String::new(), cells: Vec::new() };
        let (cutter, places) = (FieldCutter::new(separator), Places::new(source));
        Ok(Box::new(Rows {
            stream,
            syntax,
            limit,
            cutter,
            selection,
            batch,
            row_lines: Vec::new(),
            lines,
            start,
            places,
        }))
    }
}

struct Rows<'a> {
    stream: Stream<'a>,
    syntax: Syntax,
    limit: usize,
    cutter: FieldCutter,
    selection: Selection,
    batch: Cells,
    /// For each row of the batch, and for the next, how many lines are before it since `start`.
    row_lines: Vec<u64>,
    lines: u64,
    start: u64,
    places: Places<'a>,
}

impl Rows<'_> {
    fn at_line(&self, before: u64) -> Position {
        Position { unit: "line", number: before + 1, start: self.start }
    }

    /// Adds the whole rows that have been read.
    fn take_rows(&mut self) -> Result<()> {
        while let Some(end) =
            self.syntax.end_of_row(self.stream.rest(), false).filter(|end| end.next <= self.limit)
        {
            let whole = &self.stream.rest()[..end.next];
            let (row, lines) = (without_line_end(whole), lines_in(whole, self.syntax.cr_ends_line));
            let added = match end.has_stray_quote {
                // Its lines may be many good rows, which must not pass for one bad one.
                true if lines > 1 => {
                    return Err(no_end(self.places.of(self.at_line(self.lines))?, self.limit));
                }
                true => {
                    Err(anyhow!("text follows a closing quote\nhint: within quotes, write a quote twice"))
                }
                false if self.syntax.is_blank(row) => Ok(()),
                false => self.batch.push(self.cutter.cut(row)).map(|()| self.row_lines.push(self.lines)),
            };
            if let Err(error) = added {
                self.batch.cells.truncate(self.row_lines.len() * self.batch.read.len());
                self.stream.source.layout.bad_records.add(
                    &self.places.of(self.at_line(self.lines))?,
                    row,
                    error,
                )?;
            }
            self.stream.at += end.next;
            self.lines += lines;
        }
        Ok(())
    }
}

impl RecordReader for Rows<'_> {
    fn load(&mut self) -> Result<u64> {
        self.row_lines.clear();
        self.batch.text.clear();
        self.batch.cells.clear();
        loop {
            self.take_rows()?;
            let left = self.stream.rest().len();
            if !self.row_lines.is_empty() || self.stream.is_drained && left == 0 {
                return Ok(self.row_lines.len() as u64);
            }
            if self.stream.is_drained || left > self.limit {
                return Err(no_end(self.places.of(self.at_line(self.lines))?, self.limit));
            }
            self.stream.fill()?;
        }
    }

    fn loaded(&self) -> Loaded<'_> {
        Loaded::Rows(&self.selection, &self.batch)
    }

    fn position(&self, index: usize, _: u64) -> Position {
        self.at_line(self.row_lines[index])
    }
}

struct Cells {
    /// How many fields a row has.
    width: usize,
    /// The columns that are kept, each with its field.
    read: Vec<(usize, Column)>,
    text: String,
    cells: Vec<Cell>,
}

enum Cell {
    Text(Range<usize>),
    Typed(Value<'static>),
}

impl Cells {
    fn push(&mut self, (bytes, ends): (&[u8], &[usize])) -> Result<()> {
        ensure!(
            ends.len() == self.width,
            "it has {}, and the header {}\nhint: quote a field that holds the separator; skip a title above the header with -D {}=1",
            count(ends.len() as u64, "field"),
            self.width,
            SKIP_LINES.key()
        );
        let text =
            str::from_utf8(bytes).ok().filter(|text| ends.iter().all(|end| text.is_char_boundary(*end)));
        let (text, base) = (text.ok_or_else(|| anyhow!(NOT_UTF8))?, self.text.len());
        for (field, Column { name, kind }) in &self.read {
            let (start, end) = (field.checked_sub(1).map_or(0, |before| ends[before]), ends[*field]);
            self.cells.push(match kind {
                Type::String => Cell::Text(base + start..base + end),
                _ => Cell::Typed(Value::parse(&text[start..end], kind).ok_or_else(|| {
                    anyhow!(
                        "its {name:?} is {}, which is no {kind}\nhint: change its type in --input-schema",
                        excerpt(&bytes[start..end])
                    )
                })?),
            });
        }
        self.text.push_str(text);
        Ok(())
    }
}

impl Batch for Cells {
    fn text(&self, row: usize, column: usize) -> Option<&str> {
        let Cell::Text(range) = &self.cells[row * self.read.len() + column] else { return None };
        Some(&self.text[range.clone()])
    }

    fn typed(&self, row: usize, column: usize) -> Option<&Value<'static>> {
        if let Cell::Typed(value) = &self.cells[row * self.read.len() + column] { Some(value) } else { None }
    }

    #[inline]
    fn value(&self, row: usize, column: usize) -> Value<'_> {
        match &self.cells[row * self.read.len() + column] {
            Cell::Text(range) => Value::Untyped(&self.text[range.clone()]),
            Cell::Typed(value) => value.clone(),
        }
    }
}
