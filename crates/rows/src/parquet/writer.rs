//! Writing a file, a value at a time.

use std::sync::Arc;

use anyhow::{Result, bail};
use arrow_array::{RecordBatch, make_array};
use mr_core::properties::classes::Compression;
use mr_core::schema::Schema;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{self, GzipLevel, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use super::arrays::Builder;
use super::types::fields_for;
use crate::value::Value;

const BATCH_BYTES: usize = 256 << 10;
/// A column whose values hardly repeat pays for a dictionary until that is full, in every part anew.
const DICTIONARY_BYTES: usize = 256 << 10;

pub struct Writer {
    file: ArrowWriter<Vec<u8>>,
    schema: Arc<arrow_schema::Schema>,
    columns: Vec<Builder>,
    batch_bytes: usize,
    group_bytes: usize,
}

impl Writer {
    /// The codec comes with its level. A row group ends once it takes `group_bytes` of memory.
    pub fn new(
        schema: &Schema,
        codec: Option<(Compression, Option<u32>)>,
        group_bytes: usize,
    ) -> Result<Self> {
        let codec = match codec {
            None => basic::Compression::UNCOMPRESSED,
            Some((Compression::Snappy, _)) => basic::Compression::SNAPPY,
            Some((Compression::Lz4, _)) => basic::Compression::LZ4_RAW,
            Some((Compression::Gzip | Compression::Zlib, level)) => {
                basic::Compression::GZIP(GzipLevel::try_new(level.unwrap_or(6))?)
            }
            Some((Compression::Zstd, level)) => {
                basic::Compression::ZSTD(ZstdLevel::try_new(level.unwrap_or(3) as i32)?)
            }
            Some((Compression::Bzip2 | Compression::Xz, _)) => bail!("Parquet has no such codec"),
        };
        let properties = WriterProperties::builder()
            .set_compression(codec)
            .set_dictionary_page_size_limit(DICTIONARY_BYTES)
            .set_statistics_enabled(EnabledStatistics::Chunk);
        let options =
            ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
        let schema = Arc::new(arrow_schema::Schema::new(fields_for(schema)));
        let columns = schema.fields().iter().map(|field| Builder::new(field.data_type())).collect();
        let file = ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options)?;
        Ok(Self { file, schema, columns, batch_bytes: 0, group_bytes })
    }

    /// Each column gets one value in each row: null, or one of its type.
    #[inline]
    pub fn push(&mut self, column: usize, value: &Value) {
        self.batch_bytes += self.columns[column].push(value);
    }

    /// Appends to `bytes` what is ready of the file.
    #[inline]
    pub fn end_row(&mut self, bytes: &mut Vec<u8>) -> Result<()> {
        if self.batch_bytes < BATCH_BYTES { Ok(()) } else { self.write_batch(bytes) }
    }

    fn write_batch(&mut self, bytes: &mut Vec<u8>) -> Result<()> {
        let columns = self.columns.iter_mut().map(|column| column.finish().map(make_array));
        self.file.write(&RecordBatch::try_new(self.schema.clone(), columns.collect::<Result<_, _>>()?)?)?;
        if self.file.memory_size() >= self.group_bytes {
            self.file.flush()?;
        }
        self.batch_bytes = 0;
        hand_over(self.file.inner_mut(), bytes);
        Ok(())
    }

    pub fn finish(mut self, bytes: &mut Vec<u8>) -> Result<()> {
        self.write_batch(bytes)?;
        hand_over(&mut self.file.into_inner()?, bytes);
        Ok(())
    }
}

/// A row group is too large to copy.
fn hand_over(ready: &mut Vec<u8>, bytes: &mut Vec<u8>) {
    if bytes.is_empty() { *bytes = std::mem::take(ready) } else { bytes.append(ready) }
}
