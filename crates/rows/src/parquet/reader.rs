//! Reading some row groups and columns of a file, a batch at a time.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, Int32Array, Int64Array, StringArray};
use arrow_data::ArrayData;
use arrow_schema::{DataType, Field, TimeUnit};
use bytes::Bytes;
use mr_core::diagnostic::DiagnosticKind::Permanent;
use mr_core::schema::{Column, Schema, Type};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::{LogicalType, Type as PhysicalType};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};

use super::arrays;
use super::ranges::Ranges;
use super::types::type_of;
use crate::row::Batch;
use crate::value::Value;

const MAX_BATCH_ROWS: u64 = 4096;
const BATCH_BYTES: u64 = 1 << 20;

pub struct Reader {
    file: Ranges,
    /// For messages.
    name: String,
    metadata: ArrowReaderMetadata,
    mask: ProjectionMask,
    /// For each selected column.
    is_uuid: Vec<bool>,
    /// Those yet to be begun.
    groups: std::vec::IntoIter<usize>,
    /// With the number in the file of the first row after its group.
    batches: Option<(ParquetRecordBatchReader, u64)>,
    batch: Vec<ArrayData>,
    /// The same, for the columns of the commonest types.
    plain: Vec<Plain>,
    /// The numbers in the file of the batch's rows.
    rows: Range<u64>,
}

enum Plain {
    Text(StringArray),
    Int64(Int64Array),
    Int32(Int32Array),
    Other,
}

impl Plain {
    fn of(column: &ArrayRef) -> Self {
        match column.data_type() {
            DataType::Utf8 => Self::Text(column.as_string().clone()),
            DataType::Int64 => Self::Int64(column.as_primitive().clone()),
            DataType::Int32 => Self::Int32(column.as_primitive().clone()),
            _ => Self::Other,
        }
    }
}

fn explain(file: &Ranges, name: &str, error: impl std::fmt::Display) -> anyhow::Error {
    file.take_failure().unwrap_or_else(|| {
        Permanent.error(format!(
            "the input {name} is damaged, cut short or not Parquet: {}\n\
             hint: copy the file again; for another kind of file, pass its --input-format",
            mr_core::text::one_line(&error.to_string())
        ))
    })
}

/// The library's own `byte_range` panics on a negative number.
fn bytes_of(chunk: &ColumnChunkMetaData) -> Range<u64> {
    let start = chunk
        .dictionary_page_offset()
        .filter(|offset| *offset > 0)
        .unwrap_or(chunk.data_page_offset())
        .max(0) as u64;
    start..start.saturating_add(chunk.compressed_size().max(0) as u64)
}

fn load_metadata(file: &Ranges) -> Result<ArrowReaderMetadata, ParquetError> {
    // Then a type is the same whichever program wrote the file.
    let plain = ArrowReaderMetadata::load(file, ArrowReaderOptions::new().with_skip_arrow_metadata(true))?;
    let roots = plain.parquet_schema().root_schema().get_fields();
    let is_int96 =
        |place: usize| roots[place].is_primitive() && roots[place].get_physical_type() == PhysicalType::INT96;
    if !(0..roots.len()).any(is_int96) {
        return Ok(plain);
    }
    // Spark's timestamps. In nanoseconds, those after the year 2262 would wrap around.
    let fields = plain.schema().fields().iter().enumerate().map(|(place, field)| match field.data_type() {
        DataType::Timestamp(..) if is_int96(place) => {
            Field::clone(field).with_data_type(DataType::Timestamp(TimeUnit::Microsecond, None))
        }
        _ => Field::clone(field),
    });
    let schema = arrow_schema::Schema::new(fields.collect::<Vec<_>>());
    ArrowReaderMetadata::try_new(
        plain.metadata().clone(),
        ArrowReaderOptions::new().with_schema(schema.into()),
    )
}

impl Reader {
    /// Reads the footer. No read is longer than `max_bytes`.
    pub fn open(
        len: u64,
        max_bytes: usize,
        fetch: impl Fn(Range<u64>) -> Result<Bytes> + Send + Sync + 'static,
        name: String,
    ) -> Result<Self> {
        let file = Ranges::new(len, max_bytes, Arc::new(fetch));
        let metadata = load_metadata(&file).map_err(|error| explain(&file, &name, error))?;
        let (is_uuid, groups, batches, batch, plain, rows) = Default::default();
        Ok(Self {
            file,
            name,
            metadata,
            mask: ProjectionMask::all(),
            is_uuid,
            groups,
            batches,
            batch,
            plain,
            rows,
        })
    }

    pub fn names(&self) -> Vec<String> {
        self.metadata.schema().fields().iter().map(|field| field.name().clone()).collect()
    }

    /// Each is within the file, so pieces that cover the file have every group once.
    pub fn group_starts(&self) -> Vec<u64> {
        let last = parquet::file::reader::Length::len(&self.file) - 1;
        let start = |group: &RowGroupMetaData| {
            group.columns().iter().map(|chunk| bytes_of(chunk).start).min().unwrap_or(0).min(last)
        };
        self.metadata.metadata().row_groups().iter().map(start).collect()
    }

    /// Chooses these columns, of the groups that start in `range`. Gives them in the order that they have in a batch.
    pub fn select(&mut self, names: &[String], range: Range<u64>) -> Result<Schema> {
        let (mut schema, mut places) = (Schema::default(), Vec::new());
        let roots = self.metadata.parquet_schema().root_schema().get_fields();
        for (place, field) in self
            .metadata
            .schema()
            .fields()
            .iter()
            .enumerate()
            .filter(|(_, field)| names.contains(field.name()))
        {
            let refusal = |why| {
                Permanent.error(format!(
                    "the column {:?} of {} {why}\nhint: name the others with --columns",
                    field.name(),
                    self.name
                ))
            };
            let is_uuid = roots[place].get_basic_info().logical_type_ref() == Some(&LogicalType::Uuid);
            let kind = type_of(field.data_type(), 0)
                .ok_or_else(|| refusal("is of a type that mr cannot read, such as an interval"))?;
            if schema.type_of(field.name()).is_some() {
                return Err(refusal("is there twice"));
            }
            schema
                .0
                .push(Column { name: field.name().clone(), kind: if is_uuid { Type::String } else { kind } });
            self.is_uuid.push(is_uuid);
            places.push(place);
        }
        self.mask = ProjectionMask::roots(self.metadata.parquet_schema(), places);
        let starts = self.group_starts();
        self.groups =
            Vec::from_iter((0..starts.len()).filter(|group| range.contains(&starts[*group]))).into_iter();
        Ok(schema)
    }

    /// Reads the next batch, and counts its rows: 0 at the end.
    pub fn load(&mut self) -> Result<usize> {
        self.try_load().map_err(|error| explain(&self.file, &self.name, error))
    }

    fn try_load(&mut self) -> Result<usize, ParquetError> {
        loop {
            if let Some((batches, end)) = &mut self.batches {
                if let Some(batch) = batches.next().transpose()?.filter(|batch| batch.num_rows() > 0) {
                    self.batch = batch.columns().iter().map(|column| column.to_data()).collect();
                    self.plain = batch.columns().iter().map(Plain::of).collect();
                    self.rows = self.rows.end..self.rows.end + batch.num_rows() as u64;
                    return Ok(batch.num_rows());
                }
                if self.rows.end != *end {
                    return Err(ParquetError::General(format!(
                        "a row group ends at row {}, and not {end}",
                        self.rows.end
                    )));
                }
            }
            let Some(group) = self.groups.next() else { return Ok(0) };
            self.begin(group)?;
        }
    }

    fn begin(&mut self, number: usize) -> Result<(), ParquetError> {
        let (groups, rows_of) = (self.metadata.metadata().row_groups(), |group: &RowGroupMetaData| {
            group.num_rows().max(0) as u64
        });
        let (first, rows) = (groups[..number].iter().map(rows_of).sum::<u64>(), rows_of(&groups[number]));
        let chunks =
            || groups[number].columns().iter().enumerate().filter(|(leaf, _)| self.mask.leaf_included(*leaf));
        self.file.expect(chunks().map(|(_, chunk)| bytes_of(chunk)).collect());
        let size = |chunk: &ColumnChunkMetaData| {
            chunk.uncompressed_size().max(chunk.unencoded_byte_array_data_bytes().unwrap_or(0))
        };
        let row_bytes =
            chunks().map(|(_, chunk)| size(chunk).max(0) as u64 / rows.max(1)).fold(1, u64::saturating_add);
        let batches =
            ParquetRecordBatchReaderBuilder::new_with_metadata(self.file.clone(), self.metadata.clone())
                .with_row_groups(vec![number])
                .with_projection(self.mask.clone())
                .with_batch_size((BATCH_BYTES / row_bytes).clamp(1, MAX_BATCH_ROWS) as usize);
        (self.batches, self.rows) = (Some((batches.build()?, first + rows)), first..first);
        Ok(())
    }

    /// Since the last call.
    pub fn take_bytes_read(&self) -> u64 {
        self.file.take_bytes_read()
    }

    /// In the file, before the batch.
    pub fn rows_before(&self) -> u64 {
        self.rows.start
    }
}

impl Batch for Reader {
    fn text(&self, row: usize, column: usize) -> Option<&str> {
        let Plain::Text(texts) = &self.plain[column] else { return None };
        texts.is_valid(row).then(|| texts.value(row))
    }

    fn int(&self, row: usize, column: usize) -> Option<i64> {
        match &self.plain[column] {
            Plain::Int64(numbers) if numbers.is_valid(row) => Some(numbers.value(row)),
            Plain::Int32(numbers) if numbers.is_valid(row) => Some(numbers.value(row).into()),
            _ => None,
        }
    }

    #[inline]
    fn value(&self, row: usize, column: usize) -> Value<'_> {
        let value = arrays::value(&self.batch[column], row);
        match &value {
            Value::Binary(bytes)
                if self.is_uuid[column]
                    && let Ok(uuid) = uuid::Uuid::from_slice(bytes) =>
            {
                Value::String(uuid.to_string().into())
            }
            _ => value,
        }
    }
}
