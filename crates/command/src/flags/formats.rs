//! The flags that say what a job's input and output hold. Each sets a property.

use anyhow::Result;
use mr_core::properties::*;

use crate::target::flag_settings;

#[derive(clap::Args, Debug, Default, PartialEq)]
#[command(about = None, long_about = None, next_help_heading = "Formats")]
pub struct FormatFlags {
    /// A command gets each row of CSV or Parquet as a line of JSON [default: parquet for Parquet files, else text]
    #[arg(long, value_name = "FORMAT", ignore_case = true, value_parser = ["text", "csv", "parquet", "sequence", "whole-file"])]
    input_format: Option<String>,
    /// Read only these columns
    #[arg(long, value_name = "A,B")]
    columns: Option<String>,
    /// Types for some columns of CSV, such as id:int64,day:date; the rest are strings
    #[arg(long, value_name = "SCHEMA")]
    input_schema: Option<String>,
    /// What parts the fields, where the first rows leave a doubt
    #[arg(long, value_name = "CHAR")]
    csv_separator: Option<String>,
    /// The columns of CSV files that have no header
    #[arg(long, value_name = "A,B")]
    csv_header: Option<String>,
    /// The encoding of text or CSV, such as windows-1252
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// A record is this many lines
    #[arg(long, value_name = "N")]
    record_lines: Option<String>,
    /// A record runs from one line that starts so to the next
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    record_start: Option<String>,
    /// Put its file's name before each line, or in each row
    #[arg(long)]
    with_filename: bool,
    /// Go past this many bad records, and keep them in _errors/ of the output [default: 0]
    #[arg(long, value_name = "N")]
    max_errors: Option<String>,
    /// For csv, excel and parquet, the last command prints JSON objects [default: text]
    #[arg(long, value_name = "FORMAT", ignore_case = true, value_parser = ["text", "csv", "excel", "parquet", "sequence"])]
    output_format: Option<String>,
    /// All the output's columns, such as user:string,n:int64 [default: as the input and the rows show]
    #[arg(long, value_name = "SCHEMA")]
    output_schema: Option<String>,
    /// gzip, zstd, bzip2, xz, snappy, lz4 or none
    #[arg(long, value_name = "CODEC[:LEVEL]")]
    compress: Option<String>,
    /// Put each row in a folder named COLUMN=VALUE; commas part several
    #[arg(long, value_name = "COLUMN")]
    partition_by: Option<String>,
    /// Give each reducer a range of keys, so that the parts are in order across their names
    #[arg(long)]
    total_order: bool,
}

impl FormatFlags {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn settings(&self) -> Result<Vec<(&'static str, String)>> {
        let (codec, level) =
            self.compress.as_deref().map(|typed| typed.split_once(':').unwrap_or((typed, ""))).unzip();
        let is_compressed = codec.map(|codec| !codec.eq_ignore_ascii_case("none"));
        let codec = codec.filter(|_| is_compressed == Some(true));
        anyhow::ensure!(
            codec.is_none_or(|codec| <classes::Compression as kinds::Kind>::parse(codec).is_some()),
            "--compress cannot be {:?}\nhint: choose gzip, zstd, bzip2, xz, snappy, lz4 or none",
            codec.unwrap_or_default()
        );
        flag_settings(&[
            ("--input-format", INPUT_FORMAT.key(), &self.input_format),
            ("--columns", COLUMNS.key(), &self.columns),
            ("--input-schema", INPUT_SCHEMA.key(), &self.input_schema),
            ("--csv-separator", CSV_SEPARATOR.key(), &self.csv_separator),
            ("--csv-header", CSV_HEADER.key(), &self.csv_header),
            ("--encoding", ENCODING.key(), &self.encoding),
            ("--record-lines", RECORD_LINES.key(), &self.record_lines),
            ("--record-start", RECORD_START.key(), &self.record_start),
            ("--with-filename", WITH_FILE_NAME.key(), &self.with_filename.then(|| "true".into())),
            ("--max-errors", MAX_ERRORS.key(), &self.max_errors),
            ("--output-format", OUTPUT_FORMAT.key(), &self.output_format),
            ("--output-schema", OUTPUT_SCHEMA.key(), &self.output_schema),
            ("--compress", COMPRESS_OUTPUT.key(), &is_compressed.map(|is| is.to_string())),
            ("--compress", OUTPUT_CODEC.key(), &codec.map(Into::into)),
            ("the level of --compress", OUTPUT_LEVEL.key(), &level.map(Into::into)),
            ("--partition-by", PARTITION_BY.key(), &self.partition_by),
            ("--total-order", PARTITIONER.key(), &self.total_order.then(|| "TotalOrderPartitioner".into())),
        ])
    }
}
