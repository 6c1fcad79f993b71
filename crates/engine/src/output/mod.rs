//! The output formats, and choosing among them.

mod file;
mod format;
mod row_file;
mod rows;
mod sequence;
mod side_files;
mod sorter;

use anyhow::{Result, ensure};
use mr_core::properties::classes::OutputFormat as Class;
use mr_core::properties::{OUTPUT_FORMAT, OUTPUT_SCHEMA, PARTITION_BY, Properties};

use self::file::TextOutput;
pub use self::format::Form;
pub(crate) use self::format::{OutputFormat, append_pair};
use self::rows::RowOutput;
use self::sequence::SequenceOutput;
pub(crate) use self::side_files::stage_side_files;
use crate::{Context, codec};

pub(crate) fn check(settings: &Properties) -> Result<()> {
    codec::of_output(settings)?;
    let format = settings.get(&OUTPUT_FORMAT);
    ensure!(
        settings.get(&OUTPUT_SCHEMA).is_none()
            || matches!(format, Class::Csv | Class::Excel | Class::Parquet),
        "--output-schema does not apply to this job's output format\nhint: pass --output-format csv or parquet"
    );
    let partitions = settings.get(&PARTITION_BY).unwrap_or_default();
    ensure!(
        partitions.is_empty() || format != Class::SequenceFile,
        "a SequenceFile has no columns for --partition-by\nhint: pass --output-format text, csv or parquet"
    );
    ensure!(
        partitions.iter().all(|name| !name.is_empty() && !name.starts_with(['_', '.'])),
        "readers skip folders that start with _ or ., so no such column can be in --partition-by\nhint: rename it"
    );
    Ok(())
}

/// `name` has no extension yet. Records must come in this `form`.
pub(crate) fn open<'a>(
    context: &'a Context<'a>,
    name: String,
    form: Form,
) -> Result<Box<dyn OutputFormat + 'a>> {
    Ok(match form {
        Form::Text => Box::new(TextOutput::open(context, name)?),
        Form::Pairs => Box::new(SequenceOutput::new(context, name)?),
        Form::Objects => Box::new(RowOutput::new(context, name)),
    })
}
