//! The output of JSON objects or rows: as CSV, as Parquet, or as lines in partitions.
//!
//! Rows go straight to their file where their columns are known beforehand and there are no partitions. Otherwise they wait
//! until the task ends, so one file is open at a time.

use anyhow::{Context as _, Result};
use mr_core::job::{Commands, Program};
use mr_core::properties::classes::OutputFormat as Class;
use mr_core::properties::{
    FOUND_COLUMNS, INPUT_SCHEMA, LAZY_OUTPUT, OUTPUT_FORMAT, OUTPUT_SCHEMA, PARTITION_BY,
};
use mr_core::schema::{Column, Schema, Type};
use mr_core::task::PartColumns;
use mr_core::text::excerpt;
use mr_rows::json::{self, Fields};
use mr_rows::{Row, hive};

use super::file::OutputFile;
use super::format::OutputFormat;
use super::row_file::RowFile;
use super::sorter::Sorter;
use crate::errors::CannotWrite;
use crate::{Context, Groups, lines, permanent};

const MAX_COLUMNS: usize = 20_000;
const MAX_FOLDER_NAME_BYTES: usize = 255;

pub(super) struct RowOutput<'a> {
    context: &'a Context<'a>,
    name: String,
    class: Class,
    partitions: Vec<String>,
    /// Those of the files, so without the partitions. They grow with the rows unless `is_declared`.
    schema: Schema,
    is_declared: bool,
    /// Those that `--output-schema` types, or else the input's that keep their type.
    kept: Schema,
    /// A worker says which columns its rows have. Text then holds the value of the one column, and not the object.
    is_told: bool,
    direct: Option<RowFile<'a>>,
    waiting: Option<Sorter<'a>>,
}

fn parse(line: &[u8]) -> Result<Fields<'_>> {
    json::fields(line).map_err(|error| {
        permanent(format!(
            "this output takes a JSON object on each line, and got {}: {error}\n\
             hint: the last command must print only those, as `jq -c` does; under --input-format csv, it reads the rows in that form too",
            excerpt(line)
        ))
    })
}

impl<'a> RowOutput<'a> {
    pub fn new(context: &'a Context<'a>, name: String) -> Self {
        let settings = context.settings;
        let (declared, found) =
            (settings.get(&OUTPUT_SCHEMA), settings.get(&FOUND_COLUMNS).unwrap_or_default());
        let mut kept = found.clone();
        kept.0.extend(settings.get(&INPUT_SCHEMA).unwrap_or_default().0);
        // A field of CSV is a string only until someone says otherwise.
        kept.0.retain(|column| !matches!(column.kind, Type::String | Type::Null));
        let kept = declared.clone().unwrap_or(kept);
        let (class, partitions) =
            (settings.get(&OUTPUT_FORMAT), settings.get(&PARTITION_BY).unwrap_or_default());
        let (is_declared, schema) = (declared.is_some(), Schema::default());
        let mut output = Self {
            context,
            name,
            class,
            partitions,
            schema,
            is_declared,
            kept,
            is_told: false,
            direct: None,
            waiting: None,
        };
        let passes_rows = context.task.spec.program == Program::Streaming(Commands::default());
        let known = declared.or_else(|| Schema::parse(context.task.schema)).or(passes_rows.then_some(found));
        output.schema = output.for_files(&known.unwrap_or_default());
        output
    }

    /// In CSV, no two types conflict.
    fn for_files(&self, columns: &Schema) -> Schema {
        let has_types = self.is_declared || self.class == Class::Parquet;
        let own = columns.0.iter().filter(|column| !self.partitions.contains(&column.name));
        Schema(
            own.map(|Column { name, kind }| Column {
                name: name.clone(),
                kind: if has_types { kind.clone() } else { Type::String },
            })
            .collect(),
        )
    }

    fn direct(&mut self) -> Result<&mut RowFile<'a>> {
        let file =
            self.direct.take().map_or_else(|| RowFile::create(self.context, &self.name, &self.schema), Ok)?;
        Ok(self.direct.insert(file))
    }

    fn infer(&mut self, fields: &Fields) -> Result<()> {
        for (likely, (name, json)) in fields.iter().enumerate() {
            if self.partitions.iter().any(|partition| partition == name) {
                continue;
            }
            let (place, kept) = (self.schema.place_of(name, likely), self.kept.type_of(name));
            let kind = match (self.class, kept) {
                (Class::Parquet, None) => json::infer(json).ok_or_else(|| {
                    let flag = self.schema.flag_with(name, Type::String);
                    permanent(format!(
                        "the output's column {name:?} holds {}, which has no one type\nhint: pass {flag}",
                        excerpt(json.as_bytes())
                    ))
                })?,
                _ if place.is_some() => continue,
                (Class::Parquet, Some(kept)) => kept.clone(),
                _ => Type::String,
            };
            if !place.is_some_and(|place| self.schema.0[place].kind.widen(&kind)) {
                // The hint of a conflict should name the row's other columns too.
                for (other, json) in fields.iter().filter(|_| place.is_some()) {
                    self.schema.add(
                        other,
                        &self
                            .kept
                            .type_of(other)
                            .cloned()
                            .or_else(|| json::infer(json))
                            .unwrap_or(Type::String),
                    );
                }
                self.merge(&Schema(vec![Column { name: name.to_string(), kind }]))?;
            }
        }
        Ok(())
    }

    fn merge(&mut self, columns: &Schema) -> Result<()> {
        self.schema.merge(columns).map_err(permanent)?;
        if self.schema.0.len() > MAX_COLUMNS {
            return Err(permanent(format!(
                "the output has over {MAX_COLUMNS} columns\nhint: keep data out of their names"
            )));
        }
        Ok(())
    }

    fn put_waiting(&mut self, line: &[u8], fields: &Fields) -> Result<()> {
        let mut folder = String::new();
        for partition in &self.partitions {
            let refuse = |why: &str| permanent(format!("the row {} {why}", excerpt(line)));
            let Some((_, json)) = fields.iter().find(|(name, _)| name == partition) else {
                return Err(refuse(&format!(
                    "has no column {partition:?} for --partition-by\nhint: give it one, which may be null"
                )));
            };
            let value = if *json == "null" {
                None
            } else {
                Some(json::text(json).ok_or_else(|| refuse("is not UTF-8"))?)
            };
            if let Some(kind) = self
                .kept
                .type_of(partition)
                .filter(|kind| self.is_declared && json::value(json, kind).is_none())
            {
                return Err(refuse(&format!(
                    "has a {partition:?} that is no {kind}\nhint: change its type in --output-schema"
                )));
            }
            let name = hive::folder(partition, value.as_deref());
            if name.len() > MAX_FOLDER_NAME_BYTES {
                return Err(refuse(&format!(
                    "would go in a folder whose name is over {MAX_FOLDER_NAME_BYTES} bytes long\nhint: partition by a shorter value"
                )));
            }
            folder = folder + &name + "/";
        }
        self.waiting.get_or_insert_with(|| Sorter::new(self.context)).put(folder.as_bytes(), line)
    }

    fn write_line(&mut self, line: &[u8]) -> Result<()> {
        let fields = parse(line)?;
        if self.is_declared && self.partitions.is_empty() {
            return self.direct()?.write_object(&fields, &[]);
        }
        if !self.is_declared && !self.is_told && self.class != Class::Text {
            self.infer(&fields)?;
        }
        self.put_waiting(line, &fields)
    }

    fn write_waiting(&self, mut groups: Groups) -> Result<()> {
        let mut folder = Vec::new();
        while groups.next_key(&mut folder)? {
            let name = format!("{}{}", str::from_utf8(&folder)?, self.name);
            if self.class == Class::Text {
                let (mut file, mut text) = (OutputFile::compressed(self.context, &name)?, Vec::new());
                while let Some(line) = groups.next_value(&folder)? {
                    let fields = if self.is_told { parse(line)? } else { Fields::new() };
                    let value = fields
                        .iter()
                        .find(|(name, _)| self.schema.type_of(name).is_some())
                        .and_then(|(_, json)| json::text(json));
                    text.extend(value.as_ref().map_or(line, |value| value.as_bytes()).iter().chain(b"\n"));
                    if text.len() >= 256 << 10 {
                        file.write(&std::mem::take(&mut text))?;
                    }
                }
                file.write(&text).and_then(|()| file.finish())?;
            } else {
                let mut file = RowFile::create(self.context, &name, &self.schema)?;
                while let Some(line) = groups.next_value(&folder)? {
                    self.context.task.control.tick()?;
                    file.write_object(&parse(line)?, &self.partitions)?;
                }
                file.finish()?;
            }
        }
        Ok(())
    }
}

impl OutputFormat for RowOutput<'_> {
    fn write(&mut self, records: &[u8]) -> Result<()> {
        let mut objects = lines(records).filter(|line| !line.trim_ascii().is_empty());
        // They were gathered earlier, so the record that a mapper has at hand is not to blame.
        objects.try_for_each(|line| self.write_line(line)).with_context(|| CannotWrite(self.name.clone()))
    }

    fn write_rows<'r>(&mut self, rows: &mut dyn Iterator<Item = Row<'r>>, is_only_file: bool) -> Result<()> {
        let (mut rows, mut line) = (rows.peekable(), Vec::new());
        let Some(own) = rows.peek().map(|row| &row.selection.schema) else { return Ok(()) };
        if !self.is_declared && self.direct.is_none() {
            self.merge(&self.for_files(own))?;
        }
        let is_known = !self.is_declared
            || self.class == Class::Parquet && own.names().all(|name| self.schema.type_of(name).is_some());
        if self.partitions.is_empty() && is_known && (is_only_file || self.is_declared) {
            return self.direct()?.write_rows(own, rows);
        }
        for row in rows {
            line.clear();
            row.write_json(&mut line);
            match self.is_declared {
                true => self.write_line(&line)?,
                false if self.partitions.is_empty() => self.put_waiting(&line, &Fields::new())?,
                false => self.put_waiting(&line, &parse(&line)?)?,
            }
        }
        Ok(())
    }

    fn declare(&mut self, columns: &Schema) -> Result<()> {
        self.is_told = true;
        if self.is_declared { Ok(()) } else { self.merge(&self.for_files(columns)) }
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        let has_rows = self.direct.is_some() || self.waiting.is_some();
        // With no rows and no schema, nobody knows what the file should say.
        if !has_rows
            && self.partitions.is_empty()
            && !self.schema.0.is_empty()
            && !self.context.settings.get(&LAZY_OUTPUT)
        {
            self.direct()?;
        }
        if !self.is_declared && self.class != Class::Text && (has_rows || self.direct.is_some()) {
            let columns = PartColumns { order: self.context.order.get(), schema: self.schema.to_string() };
            self.context.output.borrow_mut().columns = Some(columns);
            // Other tasks' rows may have columns, and this one will then run again.
            self.waiting.take_if(|_| self.schema.0.is_empty());
        }
        self.direct.take().map_or(Ok(()), RowFile::finish)?;
        self.waiting.take().map_or(Ok(()), |sorter| self.write_waiting(sorter.into_groups()?))
    }
}
