//! What every output format offers.

use anyhow::Result;
use mr_core::properties::classes::OutputFormat as Class;
use mr_core::properties::{OUTPUT_FORMAT, PARTITION_BY, Properties};
use mr_core::schema::Schema;
use mr_rows::Row;

/// How an output takes its records.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// Any bytes.
    Text,
    /// As `append_pair` makes them.
    Pairs,
    /// Lines that are JSON objects.
    Objects,
}

impl Form {
    pub(crate) fn of(settings: &Properties) -> Self {
        match settings.get(&OUTPUT_FORMAT) {
            Class::SequenceFile => Self::Pairs,
            Class::Csv | Class::Excel | Class::Parquet => Self::Objects,
            Class::Text if settings.get(&PARTITION_BY).is_some() => Self::Objects,
            Class::Text | Class::Null => Self::Text,
        }
    }
}

pub(crate) trait OutputFormat {
    /// Takes whole records, and at least one byte.
    fn write(&mut self, records: &[u8]) -> Result<()>;

    /// Takes rows of one file. If `is_only_file`, all that it gets are of that file.
    fn write_rows<'r>(&mut self, rows: &mut dyn Iterator<Item = Row<'r>>, _is_only_file: bool) -> Result<()> {
        let mut lines = Vec::new();
        for row in rows {
            row.write_json(&mut lines);
            lines.push(b'\n');
        }
        self.write(&lines)
    }

    /// The objects that follow have these columns, so no type need be guessed from their JSON.
    fn declare(&mut self, _: &Schema) -> Result<()> {
        Ok(())
    }

    /// Adds its files to the attempt's output.
    fn finish(self: Box<Self>) -> Result<()>;
}

/// Appends a key and then a value, each after its length.
pub(crate) fn append_pair(bytes: &mut Vec<u8>, mut append: impl FnMut(usize, &mut Vec<u8>)) {
    for side in 0..2 {
        bytes.extend([0; 4]);
        let start = bytes.len();
        append(side, bytes);
        let len = (bytes.len() - start) as u32;
        bytes[start - 4..start].copy_from_slice(&len.to_le_bytes());
    }
}

/// The keys and values, in turn.
pub(super) fn sides(mut pairs: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (len, rest) = pairs.split_first_chunk()?;
        let side;
        (side, pairs) = rest.split_at(u32::from_le_bytes(*len) as usize);
        Some(side)
    })
}
