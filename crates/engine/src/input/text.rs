//! The input formats whose records are bytes: text, SequenceFiles and whole files.

use std::io::Read;
use std::ops::Range;

use anyhow::Result;
use mr_core::properties::ENCODING;
use mr_core::properties::classes::InputFormat as Class;
use mr_core::resume::Line;
use mr_core::task::InputFile;

use super::blocks::Plain;
use super::content::{is_bzip2_of_lines, to_cut};
use super::framing::{Scanned, align};
use super::layout::Framing;
use super::reader::{Cuts, InputFormat, Joined, Loaded, Mark, Position, RecordReader};
use super::sequence::SequenceFile;
use super::{Scanner, Source};
use crate::limits::too_long;

pub(super) struct TextFormat;

impl InputFormat for TextFormat {
    fn plan(&self, source: Source, size: u64) -> Result<Cuts> {
        let Source { file, layout, .. } = source;
        let framing = layout.framing(file);
        match (to_cut(file, layout)?, framing) {
            (Some(file), Some(Framing::Lines(count))) => {
                let mut lines = Scanner::of_file(source)?;
                let offsets =
                    std::iter::from_fn(|| lines.next_record().map(|line| Some(line?.0)).transpose());
                let firsts = offsets
                    .zip(0..)
                    .filter(|(offset, number)| offset.is_err() || *number > 0 && number % count == 0);
                Cuts::among(file, firsts.map(|(offset, _)| Ok(offset? - 1)), size)
            }
            (Some(file), _) => Ok(Cuts::Anywhere(file)),
            // A piece of it knows neither its offsets nor its line numbers.
            (None, None)
                if layout.delimiter.is_none()
                    && layout.record_len.is_none()
                    && layout.header_lines == 0
                    && !layout.reads_offsets
                    && layout.settings.get(&ENCODING).is_none()
                    && is_bzip2_of_lines(source)? =>
            {
                Ok(Cuts::Anywhere(InputFile { is_bzip2: true, ..file.clone() }))
            }
            (None, _) => Ok(Cuts::Nowhere),
        }
    }

    fn open<'a>(&self, source: Source<'a>, range: Range<u64>) -> Result<Box<dyn RecordReader + 'a>> {
        let (layout, framing) = (source.layout, source.layout.framing(source.file));
        let range = framing.as_ref().map_or(Ok(range.clone()), |framing| align(source, framing, range))?;
        open_lines(
            source,
            framing.filter(|_| layout.groups_by_name || layout.given_framing().is_some()),
            range,
        )
    }
}

fn open_lines<'a>(
    source: Source<'a>,
    framing: Option<Framing>,
    range: Range<u64>,
) -> Result<Box<dyn RecordReader + 'a>> {
    let layout = source.layout;
    Ok(if framing.is_some() || layout.delimiter.is_some() || layout.reads_offsets {
        Box::new(Scanned::open(source, framing, range)?)
    } else {
        Box::new(Plain::open(source, range)?)
    })
}

/// What a `Position` with this start leaves out.
pub(super) fn count_before(source: Source, start: u64) -> Result<u64> {
    let is_sequence = source.layout.format == Class::SequenceFile;
    let mut reader = if is_sequence {
        SequenceFormat.open(source, 0..start)?
    } else {
        open_lines(source, None, 0..start)?
    };
    let counts = std::iter::repeat_with(|| reader.load()).take_while(|count| !matches!(count, Ok(0)));
    Ok(source.layout.header_lines + counts.sum::<Result<u64>>()?)
}

pub(super) struct SequenceFormat;

impl InputFormat for SequenceFormat {
    fn plan(&self, source: Source, _: u64) -> Result<Cuts> {
        Ok(Cuts::Anywhere(source.file.clone()))
    }

    fn open<'a>(&self, source: Source<'a>, range: Range<u64>) -> Result<Box<dyn RecordReader + 'a>> {
        let (start, mut file) = (range.start, SequenceFile::open(source, range)?);
        Ok(Appending::of(start, move |bytes| {
            Ok(file.append_next(bytes)?.map(|len| Mark { key_len: Some(len), ..Mark::default() }))
        }))
    }
}

pub(super) struct WholeFileFormat;

impl InputFormat for WholeFileFormat {
    fn plan(&self, _: Source, _: u64) -> Result<Cuts> {
        Ok(Cuts::Nowhere)
    }

    fn open<'a>(&self, source: Source<'a>, range: Range<u64>) -> Result<Box<dyn RecordReader + 'a>> {
        let limit = source.layout.limits.record_bytes;
        if source.file.len > limit as u64 {
            return Err(too_long(&format!("the whole file {}", source.file.location), limit));
        }
        let mut unread = Some(source.raw(range)?);
        Ok(Appending::of(0, move |bytes| {
            let Some(raw) = unread.take() else { return Ok(None) };
            raw.take(source.file.len).read_to_end(bytes).map_err(|error| source.explain(error))?;
            source.check_unchanged().map(|()| Some(Mark::default()))
        }))
    }
}

/// The one record of a map of `--each-line`.
pub(super) fn open_line(line: &Line) -> Box<dyn RecordReader + '_> {
    let mut unread = Some(&line.text);
    Appending::of(0, move |bytes| Ok(unread.take().map(|text| bytes.extend(text)).map(|()| Mark::default())))
}

/// The records that a function appends, one at a time.
struct Appending<F> {
    append_next: F,
    batch: Joined,
    start: u64,
}

impl<F: FnMut(&mut Vec<u8>) -> Result<Option<Mark>>> Appending<F> {
    fn of(start: u64, append_next: F) -> Box<Self> {
        Box::new(Self { append_next, batch: Joined::default(), start })
    }
}

impl<F: FnMut(&mut Vec<u8>) -> Result<Option<Mark>>> RecordReader for Appending<F> {
    fn load(&mut self) -> Result<u64> {
        self.batch.refill(&mut self.append_next)
    }

    fn loaded(&self) -> Loaded<'_> {
        Loaded::Joined(&self.batch)
    }

    fn position(&self, _: usize, before: u64) -> Position {
        Position { unit: "record", number: before + 1, start: self.start }
    }
}
