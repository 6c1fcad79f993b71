//! Which columns a file's rows get: its own, those of its folders, and its name.

use anyhow::Result;
use mr_core::properties::{COLUMNS, FOUND_COLUMNS, INPUT_SCHEMA, WITH_FILE_NAME};
use mr_core::schema::{Column, Schema, Type};
use mr_core::text::{abridged, one_line};
use mr_rows::{Pick, Selection, Value, hive};

use super::Source;
use crate::permanent;

const FILE_NAME: &str = "filename";

/// Those of the file's own that are to be read.
pub(super) fn wanted(source: Source, names: &[String]) -> Vec<String> {
    let chosen = source.layout.settings.get(&COLUMNS);
    names.iter().filter(|name| chosen.as_ref().is_none_or(|chosen| chosen.contains(name))).cloned().collect()
}

/// `names` are all of the file's own columns, and `read` those that its batches have.
pub(super) fn select(source: Source, names: &[String], read: Schema) -> Result<Selection> {
    let (settings, file) = (source.layout.settings, source.name());
    let types = settings.get(&INPUT_SCHEMA).unwrap_or_default();
    let mut columns: Vec<_> = read.0.into_iter().zip((0..).map(Pick::Column)).collect();
    for (name, text) in hive::columns(file.path()).into_iter().rev() {
        // The file's own column goes first, and then the nearest folder's.
        if names.contains(&name) || columns.iter().any(|(column, _)| column.name == name) {
            continue;
        }
        let kind = types.type_of(&name).cloned().unwrap_or(Type::String);
        let pick = match text {
            None => Pick::Constant(Value::Null),
            Some(text) if kind == Type::String => Pick::Untyped(text),
            Some(text) => Pick::Constant(Value::parse(&text, &kind).ok_or_else(|| {
                permanent(format!("the folder of {file} gives {name:?} the value {text:?}, which is no {kind}\nhint: change its type in --input-schema"))
            })?),
        };
        let own = columns.iter().take_while(|(_, pick)| matches!(pick, Pick::Column(_))).count();
        columns.insert(own, (Column { name, kind }, pick));
    }
    if let Some(chosen) = settings.get(&COLUMNS) {
        if let Some(missing) =
            chosen.iter().find(|name| !columns.iter().any(|(column, _)| column.name == **name))
        {
            let names = one_line(&abridged(&names.join(","), 1000));
            return Err(permanent(format!(
                "{file} has no column {missing:?}\nhint: for --columns, it has {names}"
            )));
        }
        columns.retain(|(column, _)| chosen.contains(&column.name));
        columns.sort_by_cached_key(|(column, _)| chosen.iter().position(|name| *name == column.name));
    } else if let Some(found) = settings.get(&FOUND_COLUMNS) {
        // So each file's rows look alike, whatever its order.
        let mut likely = 0..;
        columns.sort_by_cached_key(|(column, _)| {
            found.place_of(&column.name, likely.next().unwrap_or(0)).unwrap_or(usize::MAX)
        });
    }
    if settings.get(&WITH_FILE_NAME) {
        if columns.iter().any(|(column, _)| column.name == FILE_NAME) {
            return Err(permanent(format!(
                "{file} has a column {FILE_NAME:?} already\nhint: leave out --with-filename, or that column with --columns"
            )));
        }
        columns
            .push((Column { name: FILE_NAME.into(), kind: Type::String }, Pick::Untyped(file.to_string())));
    }
    let (columns, picks) = columns.into_iter().unzip();
    Ok(Selection { schema: Schema(columns), picks })
}
