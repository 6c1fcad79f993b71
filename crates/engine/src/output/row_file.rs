//! One file of CSV or Parquet, whose columns are known.

use anyhow::Result;
use mr_core::properties::OUTPUT_FORMAT;
use mr_core::properties::classes::OutputFormat as Class;
use mr_core::schema::{Column, NO_COLUMNS, Schema, Type};
use mr_core::text::excerpt;
use mr_rows::json::{self, Fields};
use mr_rows::{Batch, Row, Value, csv, parquet};

use super::file::OutputFile;
use crate::{Context, codec, permanent};

const WRITE_BYTES: usize = 256 << 10;

pub(super) struct RowFile<'a> {
    schema: Schema,
    writer: Writer,
    file: OutputFile<'a>,
}

struct Writer {
    kind: Kind,
    bytes: Vec<u8>,
}

enum Kind {
    /// With room for one field.
    Csv(csv::Writer, Vec<u8>),
    Parquet(Box<parquet::Writer>),
}

impl Writer {
    #[inline]
    fn push(&mut self, column: usize, value: &Value) {
        match &mut self.kind {
            Kind::Parquet(writer) => writer.push(column, value),
            Kind::Csv(writer, field) => {
                field.clear();
                value.write_text(field);
                writer.push((!matches!(value, Value::Null)).then_some(field), &mut self.bytes);
            }
        }
    }
}

impl<'a> RowFile<'a> {
    pub fn create(context: &'a Context<'a>, name: &str, schema: &Schema) -> Result<Self> {
        if schema.0.is_empty() {
            return Err(permanent(NO_COLUMNS));
        }
        let (format, schema, mut bytes) =
            (context.settings.get(&OUTPUT_FORMAT), schema.as_written(), Vec::new());
        let (kind, file) = if format == Class::Parquet {
            let writer = parquet::Writer::new(
                &schema,
                codec::of_output(context.settings)?,
                context.limits.merge_bytes / 4,
            )?;
            (Kind::Parquet(writer.into()), OutputFile::create(context, format!("{name}.parquet"))?)
        } else {
            let writer = csv::Writer::start(schema.names(), format == Class::Excel, &mut bytes);
            (Kind::Csv(writer, Vec::new()), OutputFile::compressed(context, &format!("{name}.csv"))?)
        };
        Ok(Self { schema, writer: Writer { kind, bytes }, file })
    }

    /// Leaves out the `partitions`.
    pub fn write_object(&mut self, fields: &Fields, partitions: &[String]) -> Result<()> {
        let mut values = vec![None; self.schema.0.len()];
        for (likely, (name, json)) in fields
            .iter()
            .filter(|(name, _)| !partitions.iter().any(|partition| partition == name))
            .enumerate()
        {
            let Some(place) = self.schema.place_of(name, likely) else {
                let flag = self.schema.flag_with(name, json::infer(json).unwrap_or(Type::String));
                return Err(permanent(format!(
                    "a row of the output has the column {name:?}, which its schema lacks\nhint: leave that out, or pass {flag}"
                )));
            };
            if values[place].replace(*json).is_some() {
                return Err(permanent(format!(
                    "a row of the output has the column {name:?} twice\nhint: rename one of them"
                )));
            }
        }
        for (column, json) in values.into_iter().enumerate() {
            self.writer.push(column, &typed(&self.schema, column, json.unwrap_or("null"))?);
        }
        self.end_row()
    }

    /// The rows are of one file, and have no column that this one lacks.
    pub fn write_rows<'r>(&mut self, own: &Schema, rows: impl Iterator<Item = Row<'r>>) -> Result<()> {
        let takes_any = matches!(self.writer.kind, Kind::Csv(..));
        let source = |(likely, column): (usize, &Column)| {
            own.place_of(&column.name, likely)
                .map(|place| (place, takes_any || own.0[place].kind == column.kind))
        };
        let sources: Vec<_> = self.schema.0.iter().enumerate().map(source).collect();
        for row in rows {
            for (column, source) in sources.iter().enumerate() {
                match *source {
                    Some((place, true)) if let Some(value) = row.ask(place, Batch::typed) => {
                        self.writer.push(column, value)
                    }
                    Some((place, true)) if let Some(text) = row.ask(place, Batch::text) => {
                        self.writer.push(column, &Value::Untyped(text))
                    }
                    Some((place, true)) => self.writer.push(column, &row.value(place)),
                    // Another file of the input has a wider type.
                    Some((place, false)) => {
                        let mut json = Vec::new();
                        row.value(place).write_json(&mut json);
                        self.writer.push(column, &typed(&self.schema, column, str::from_utf8(&json)?)?);
                    }
                    None => self.writer.push(column, &Value::Null),
                }
            }
            self.end_row()?;
        }
        Ok(())
    }

    #[inline]
    fn end_row(&mut self) -> Result<()> {
        let Writer { kind, bytes } = &mut self.writer;
        match kind {
            Kind::Csv(writer, _) => writer.end_row(bytes),
            Kind::Parquet(writer) => writer.end_row(bytes)?,
        }
        if bytes.len() >= WRITE_BYTES { self.file.write(&std::mem::take(bytes)) } else { Ok(()) }
    }

    pub fn finish(mut self) -> Result<()> {
        if let Kind::Parquet(writer) = self.writer.kind {
            writer.finish(&mut self.writer.bytes)?;
        }
        self.file.write(&self.writer.bytes)?;
        self.file.finish()
    }
}

fn typed<'v>(schema: &'v Schema, column: usize, json: &'v str) -> Result<Value<'v>> {
    let Column { name, kind } = &schema.0[column];
    json::value(json, kind).ok_or_else(|| {
        let mut wider = kind.clone();
        let holds_it =
            json::infer(json).is_some_and(|shown| wider.widen(&shown)) && json::value(json, &wider).is_some();
        permanent(format!(
            "the output's column {name:?} is {kind}, which cannot hold {}\nhint: to set such rows of CSV aside, type the column in --input-schema; or pass {}",
            excerpt(json.as_bytes()),
            schema.flag_with(name, if holds_it { wider } else { Type::String })
        ))
    })
}
