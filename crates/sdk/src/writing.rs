//! Records as the bytes of a job's output.

use std::any::TypeId;
use std::cell::RefCell;
use std::collections::BTreeMap;

use mr_engine::{Context, Form as PartForm, Part};

use crate::value::is_unit;
use crate::{Key, Result, Value, permanent};

const MAX_NAMED_OUTPUTS: usize = 100;
const MAX_NAME_BYTES: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Text,
    JsonLines,
    Raw,
}

pub(crate) struct Writer {
    pub form: Form,
    pub separator: String,
}

impl Writer {
    #[inline]
    pub fn write<K: Key + ?Sized, V: Value + ?Sized>(
        &self,
        part: &mut Part,
        key: &K,
        value: &V,
    ) -> Result<()> {
        let mut result = Ok(());
        match part.form() {
            PartForm::Text => part.write_record(|text| result = self.append(key, value, text))?,
            PartForm::Objects => part.write_record(|text| result = append_object(key, value, text))?,
            PartForm::Pairs => part.write_pair(|side, text| {
                if side == 0 { key.write_text(text) } else { result = value.write_text(text) }
            })?,
        }
        result
    }

    #[inline]
    fn append<K: Key + ?Sized, V: Value + ?Sized>(
        &self,
        key: &K,
        value: &V,
        text: &mut Vec<u8>,
    ) -> Result<()> {
        match (self.form, K::HAS_TEXT, !is_unit::<V>()) {
            (Form::JsonLines, true, true) => serde_json::to_writer(&mut *text, &(key, value))?,
            (Form::JsonLines, true, false) => serde_json::to_writer(&mut *text, key)?,
            (Form::JsonLines, false, _) => serde_json::to_writer(&mut *text, value)?,
            (form, has_key, has_value) => {
                key.write_text(text);
                if form == Form::Text && has_key && has_value {
                    text.extend_from_slice(self.separator.as_bytes());
                }
                value.write_text(text)?;
            }
        }
        if self.form != Form::Raw {
            text.push(b'\n');
        }
        Ok(())
    }
}

/// A row for CSV, Parquet or partitions. It has the column `key`, and then the value's fields or else the column `value`. A key or
/// value that stands alone and is a line of JSON is the row itself.
fn append_object<K: Key + ?Sized, V: Value + ?Sized>(key: &K, value: &V, line: &mut Vec<u8>) -> Result<()> {
    let (has_key, has_value) = (K::HAS_TEXT, !is_unit::<V>());
    let key_text = |text: &mut Vec<u8>| {
        key.write_text(text);
        Ok(())
    };
    let key = has_key.then(|| json_of(key, !has_value, key_text)).transpose()?;
    let value = has_value.then(|| json_of(value, !has_key, |text| value.write_text(text))).transpose()?;
    let mut fields = Vec::new();
    for (name, json) in [("key", key), ("value", value)] {
        fields.extend(json.map(|json| {
            match json.trim_end().strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
                Some(own) => own.to_owned(),
                None => format!("\"{name}\":{json}"),
            }
        }));
    }
    fields.retain(|field| !field.trim().is_empty());
    line.extend(format!("{{{}}}\n", fields.join(",")).bytes());
    Ok(())
}

/// Bytes are text here, as they are in text output. To serde they are a list of numbers.
fn json_of<T: serde::Serialize + ?Sized + 'static>(
    item: &T,
    is_alone: bool,
    write_text: impl FnOnce(&mut Vec<u8>) -> Result<()>,
) -> Result<String> {
    if ![TypeId::of::<str>(), TypeId::of::<String>(), TypeId::of::<[u8]>(), TypeId::of::<Vec<u8>>()]
        .contains(&TypeId::of::<T>())
    {
        return Ok(serde_json::to_string(item)?);
    }
    let mut bytes = Vec::new();
    write_text(&mut bytes)?;
    let text = str::from_utf8(&bytes).map_err(|_| {
        permanent(format!(
            "the output's rows hold text, and {} is not UTF-8\nhint: name the input's --encoding",
            mr_core::text::excerpt(&bytes)
        ))
    })?;
    let is_row = is_alone && !text.contains('\n') && mr_rows::json::fields(&bytes).is_ok();
    Ok(if is_row { text.trim().into() } else { serde_json::to_string(text)? })
}

/// It keeps the lifetime of the files out of the types that users see.
pub(crate) trait NamedOutputs {
    fn write(&self, name: &str, write: &dyn Fn(&Writer, &mut Part) -> Result<()>) -> Result<()>;
}

pub(crate) struct NamedParts<'a> {
    pub context: &'a Context<'a>,
    pub writer: &'a Writer,
    pub parts: RefCell<BTreeMap<String, Part<'a>>>,
}

impl NamedOutputs for NamedParts<'_> {
    fn write(&self, name: &str, write: &dyn Fn(&Writer, &mut Part) -> Result<()>) -> Result<()> {
        let mut parts = self.parts.borrow_mut();
        if let Some(part) = parts.get_mut(name) {
            return write(self.writer, part);
        }
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric());
        if !is_plain || !(1..=MAX_NAME_BYTES).contains(&name.len()) || name == "part" {
            return Err(permanent(format!(
                "{name:?} cannot name an output\nhint: use 1 to {MAX_NAME_BYTES} ASCII letters and digits, other than `part`"
            )));
        }
        if parts.len() == MAX_NAMED_OUTPUTS {
            return Err(permanent(format!(
                "a task wrote to over {MAX_NAMED_OUTPUTS} named outputs\nhint: put what varies so much in the key"
            )));
        }
        write(self.writer, parts.entry(name.into()).or_insert(Part::named(self.context, name)?))
    }
}
