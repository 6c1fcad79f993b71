//! Settings in TOML, flattened to Hadoop's dotted keys.

use anyhow::{Context, Error, Result, anyhow};
use toml::de::{DeTable, DeValue};

use super::text::{Finals, MAX_FILE_BYTES, Settings, check_depth};
use crate::properties::{QUEUES_PREFIX, current_key};

pub(super) fn parse(text: &str, finals: &Finals) -> Result<Settings> {
    let (draft, errors) = DeTable::parse_recoverable(text);
    check_depth(depth_of(draft.into_inner()))?;
    let table: toml::Table =
        with_lower_case_flags(text, &errors).parse().map_err(|error| explain(&error, text))?;
    let (mut settings, mut room) = (Vec::new(), MAX_FILE_BYTES);
    table.into_iter().try_for_each(|(key, value)| flatten(key, value, &mut settings, &mut room))?;
    settings.retain(|(key, _)| !finals.contains(current_key(key)));
    Ok(settings)
}

/// The line is not quoted, since it may hold a secret. The parser's errors have no kinds, so the hint goes mostly by that line.
fn explain(error: &toml::de::Error, text: &str) -> Error {
    let before = error.span().and_then(|span| text.get(..span.start));
    let index = before.map(|before| before.matches('\n').count());
    let line = index.and_then(|index| text.lines().nth(index)).unwrap_or_default().trim();
    let hint = if error.message().starts_with("duplicate key") {
        "write each key and each table once, and put a key in quotes if another one starts with it"
    } else if line.starts_with('[') {
        "write a table's name on a line of its own, as in `[name]`"
    } else if line.contains('\\') {
        "put text that holds a backslash in single quotes"
    } else {
        r#"write a setting as `"key" = "text"`, `"key" = 1` or `"key" = ["a", "b"]`"#
    };
    let place = index.map(|index| format!("line {}: ", index + 1)).unwrap_or_default();
    anyhow!("{place}{}\nhint: {hint}", error.message())
}

/// The parser's own limits allow thousands of levels, too many even to drop by recursion.
fn depth_of(table: DeTable) -> usize {
    let (mut level, mut depth) = (vec![DeValue::Table(table)], 0);
    loop {
        for value in std::mem::take(&mut level) {
            match value {
                DeValue::Table(table) => level.extend(table.into_iter().map(|(_, value)| value.into_inner())),
                DeValue::Array(items) => level.extend(items.into_iter().map(toml::Spanned::into_inner)),
                _ => {}
            }
        }
        if level.is_empty() {
            return depth;
        }
        depth += 1;
    }
}

/// Mends each value that the parser refuses only because it is spelled `True` or `FALSE`.
fn with_lower_case_flags(text: &str, errors: &[toml::de::Error]) -> String {
    let mut mended = text.to_owned();
    for span in errors.iter().filter_map(toml::de::Error::span) {
        if let Some(word) = mended.get_mut(span.clone())
            && ["true", "false"].iter().any(|flag| word.eq_ignore_ascii_case(flag))
            && text[..span.start].trim_end().ends_with('=')
        {
            word.make_ascii_lowercase();
        }
    }
    mended
}

/// Tables and dotted keys spell the same names as quoted keys do. Each key repeats the name of its table,
/// so together they must fit in `room`.
fn flatten(key: String, value: toml::Value, settings: &mut Settings, room: &mut usize) -> Result<()> {
    *room = room.checked_sub(key.len()).with_context(|| {
        format!("its keys are over {MAX_FILE_BYTES} bytes long in all\nhint: shorten the names of its tables")
    })?;
    match value {
        // A queue may have no settings, and must still be there.
        toml::Value::Table(table) if table.is_empty() && key.starts_with(QUEUES_PREFIX) => {
            settings.push((key, String::new()))
        }
        toml::Value::Table(table) => {
            for (inner, value) in table {
                flatten(format!("{key}.{inner}"), value, settings, room)?;
            }
        }
        value => settings.push((key, plain(value))),
    }
    Ok(())
}

fn plain(value: toml::Value) -> String {
    match value {
        toml::Value::String(text) => text,
        toml::Value::Array(items) => items.into_iter().map(plain).collect::<Vec<_>>().join(","),
        value => value.to_string(),
    }
}
