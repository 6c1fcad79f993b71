//! Choosing a file's input format: by the job's setting, or else by what the file holds.

use std::ops::Range;

use anyhow::Result;
use mr_core::properties::classes::InputFormat as Class;
use mr_core::properties::{COLUMNS, INPUT_SCHEMA};
use mr_core::schema::Schema;

use super::Source;
use super::content::{Holds, Text};
use super::csv::CsvFormat;
use super::parquet::ParquetFormat;
use super::reader::{Cuts, InputFormat, Loaded, RecordReader};
use super::text::{SequenceFormat, TextFormat, WholeFileFormat};
use crate::permanent;

fn format_of(source: Source) -> &'static dyn InputFormat {
    match source.layout.format {
        Class::Parquet => &ParquetFormat,
        _ if source.file.is_parquet => &ParquetFormat,
        Class::Csv => &CsvFormat,
        Class::SequenceFile => &SequenceFormat,
        Class::WholeFile => &WholeFileFormat,
        Class::Text | Class::KeyValue | Class::NLine | Class::Combine => &TextFormat,
    }
}

/// What the file holds, if that is no text. It reads the file's start.
fn sniff(source: Source) -> Option<Holds> {
    Holds::of(&Text::open(source, 0..0).err()?)
}

pub(crate) fn cuts_of(source: Source, size: u64) -> Result<Cuts> {
    match format_of(source).plan(source, size) {
        Ok(Cuts::Nowhere) if source.layout.finds_parquet() && sniff(source) == Some(Holds::Parquet) => {
            ParquetFormat.plan(source, size)
        }
        Err(_) if sniff(source) == Some(Holds::Archive) => Ok(Cuts::Nowhere),
        cuts => cuts,
    }
}

/// For an archive it fails with `Holds::Archive`. Text is tried first, since a look beforehand would open each small file twice.
pub(super) fn open<'a>(source: Source<'a>, range: Range<u64>) -> Result<Box<dyn RecordReader + 'a>> {
    let layout = source.layout;
    let reader = match format_of(source).open(source, range.clone()) {
        Err(error) if Holds::of(&error) == Some(Holds::Parquet) && layout.finds_parquet() => {
            ParquetFormat.open(source, range)?
        }
        Err(error) if layout.format == Class::Parquet && sniff(source) == Some(Holds::Archive) => {
            return Err(error.context(Holds::Archive));
        }
        reader => reader?,
    };
    let needs_rows = layout.settings.get(&COLUMNS).is_some() || layout.settings.get(&INPUT_SCHEMA).is_some();
    if needs_rows && !matches!(reader.loaded(), Loaded::Rows(..)) {
        return Err(permanent(format!(
            "{} is read as lines, which have no columns for --columns or --input-schema\nhint: pass --input-format csv",
            source.file.location
        )));
    }
    Ok(reader)
}

/// Those that its rows have. None for a file of another kind, and for one whose map will say what is wrong with it.
pub(crate) fn columns_of(source: Source) -> Option<Schema> {
    let reader = open(source, 0..source.file.len).ok()?;
    let Loaded::Rows(selection, _) = reader.loaded() else { return None };
    Some(selection.schema.clone())
}
