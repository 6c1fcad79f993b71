//! Parquet as an input format. A piece holds the row groups that start in it.

use std::io::Read;
use std::ops::Range;

use anyhow::Result;
use bytes::Bytes;
use mr_core::diagnostic::DiagnosticKind;
use mr_core::properties::INPUT_SCHEMA;
use mr_core::task::InputFile;
use mr_rows::Selection;
use mr_rows::parquet::Reader;

use super::reader::{Cuts, InputFormat, Loaded, Position, RecordReader};
use super::source::cannot_read;
use super::{Source, columns};
use crate::{catch_panic, permanent};

pub(super) struct ParquetFormat;

fn open_footer(source: Source) -> Result<Reader> {
    let (file, settings) = (source.stored.clone(), source.layout.settings.clone());
    let fetch = move |range: Range<u64>| {
        let mut bytes = Vec::with_capacity((range.end - range.start) as usize);
        let mut raw = mr_storage::open(&file, range.clone(), &settings)?.take(range.end - range.start);
        raw.read_to_end(&mut bytes).map_err(|error| cannot_read(&file.location, error))?;
        anyhow::ensure!(raw.limit() == 0, "{} ends early", file.location);
        Ok(Bytes::from(bytes))
    };
    let max_bytes = 2 * source.layout.limits.record_bytes;
    guarded(source, || Reader::open(source.file.len, max_bytes, fetch, source.file.location.to_string()))
}

/// The library panics on some kinds of damage.
fn guarded<T>(source: Source, read: impl FnOnce() -> Result<T>) -> Result<T> {
    let result = catch_panic(|| Ok(read())).unwrap_or_else(|_| {
        Err(permanent(format!("the Parquet file {} is damaged\nhint: copy it again", source.file.location)))
    });
    if result.as_ref().is_err_and(|error| DiagnosticKind::of(error) == DiagnosticKind::Permanent) {
        source.check_unchanged()?;
    }
    result
}

impl InputFormat for ParquetFormat {
    fn plan(&self, source: Source, size: u64) -> Result<Cuts> {
        let mut starts = open_footer(source)?.group_starts();
        starts.sort_unstable();
        Cuts::among(
            InputFile { is_parquet: true, ..source.file.clone() },
            starts.into_iter().skip(1).map(Ok),
            size,
        )
    }

    fn open<'a>(&self, source: Source<'a>, range: Range<u64>) -> Result<Box<dyn RecordReader + 'a>> {
        let mut reader = open_footer(source)?;
        let names = reader.names();
        let read = reader.select(&columns::wanted(source, &names), range)?;
        for asked in source.layout.settings.get(&INPUT_SCHEMA).unwrap_or_default().0 {
            if let Some(kind) = read.type_of(&asked.name).filter(|kind| **kind != asked.kind) {
                return Err(permanent(format!(
                    "the column {:?} of {} is {kind}, and --input-schema changes no type of Parquet\nhint: use --output-schema",
                    asked.name, source.file.location
                )));
            }
        }
        Ok(Box::new(Groups { source, selection: columns::select(source, &names, read)?, reader }))
    }
}

struct Groups<'a> {
    source: Source<'a>,
    reader: Reader,
    selection: Selection,
}

impl RecordReader for Groups<'_> {
    fn load(&mut self) -> Result<u64> {
        self.source.control.tick()?;
        let rows = guarded(self.source, || self.reader.load())?;
        self.source.control.advance(self.reader.take_bytes_read());
        if rows == 0 {
            self.source.check_unchanged()?;
        }
        Ok(rows as u64)
    }

    fn loaded(&self) -> Loaded<'_> {
        Loaded::Rows(&self.selection, &self.reader)
    }

    fn position(&self, index: usize, _: u64) -> Position {
        Position { unit: "row", number: self.reader.rows_before() + index as u64 + 1, start: 0 }
    }
}
