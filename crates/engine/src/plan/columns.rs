//! Finding the input's columns before any task runs, so that all tasks give them the same order and types.

use anyhow::{Result, bail, ensure};
use mr_core::job::JobSpec;
use mr_core::properties::classes::{InputFormat, OutputFormat};
use mr_core::properties::{COLUMNS, FOUND_COLUMNS, INPUT_SCHEMA, MAX_PROPERTY_BYTES, OUTPUT_FORMAT};
use mr_core::schema::{Schema, Type};
use mr_core::task::InputFile;

use crate::input::{Layout, Source, columns_of};
use crate::logic::layout_of;
use crate::{Control, Logic};

/// So many files, evenly spread, are asked for their columns.
const MAX_FILES_ASKED: usize = 32;

/// The value for `FOUND_COLUMNS`, if there are any.
pub(super) fn find(
    logic: &dyn Logic,
    spec: &JobSpec,
    readings: &[(usize, &[InputFile])],
) -> Result<Option<String>> {
    let mut found = spec.properties.get(&FOUND_COLUMNS).unwrap_or_default();
    for (reading, files) in readings {
        let own = find_columns(files, &layout_of(logic, &*spec.for_reading(*reading)?, None))?;
        add_columns(&mut found, own);
    }
    columns_text(found)
}

fn add_columns(found: &mut Schema, more: Schema) {
    for (likely, column) in more.0.into_iter().enumerate() {
        match found.place_of(&column.name, likely) {
            // Two inputs of a join may use one name for different things.
            Some(place) if !found.0[place].kind.widen(&column.kind) => found.0[place].kind = Type::String,
            Some(_) => {}
            None => found.0.push(column),
        }
    }
}

/// Those of files that are read alike. There are none unless the job reads or writes rows.
fn find_columns(files: &[InputFile], layout: &Layout) -> Result<Schema> {
    let (settings, control) = (layout.settings, &Control::default());
    let writes_rows = matches!(
        settings.get(&OUTPUT_FORMAT),
        OutputFormat::Csv | OutputFormat::Excel | OutputFormat::Parquet
    );
    if !writes_rows && !matches!(layout.format, InputFormat::Csv | InputFormat::Parquet) {
        return Ok(Schema::default());
    }
    let (mut found, ask) = (Schema::default(), |file| columns_of(Source::new(file, layout, control)));
    for file in files.iter().step_by(files.len().div_ceil(MAX_FILES_ASKED).max(1)) {
        add_columns(&mut found, ask(file).unwrap_or_default());
    }
    let typed = settings.get(&INPUT_SCHEMA).unwrap_or_default();
    let is_in_no_file = |name: &&str| {
        found.type_of(name).is_none()
            && files.iter().all(|file| ask(file).is_some_and(|own| own.type_of(name).is_none()))
    };
    if !found.0.is_empty()
        && !settings.is_set(&COLUMNS)
        && let Some(name) = typed.names().find(is_in_no_file)
    {
        let names = mr_core::text::abridged(&Vec::from_iter(found.names()).join(","), 1000);
        bail!(
            "--input-schema names {name:?}, which is no column of the input\nhint: it has {}",
            mr_core::text::one_line(&names)
        );
    }
    Ok(found)
}

fn columns_text(mut found: Schema) -> Result<Option<String>> {
    if found.to_string().len() + FOUND_COLUMNS.key().len() > MAX_PROPERTY_BYTES {
        found.0.retain(|column| column.kind != Type::String);
    }
    let text = found.to_string();
    ensure!(
        text.len() + FOUND_COLUMNS.key().len() <= MAX_PROPERTY_BYTES,
        "the names and types of the input's columns take over {MAX_PROPERTY_BYTES} bytes\nhint: choose some with --columns"
    );
    Ok(Some(text).filter(|text| !text.is_empty()))
}
