//! Reading JSON objects as rows. A value stays text until its type is known, so a number loses no digit.

use std::borrow::Cow;
use std::fmt;

use mr_core::schema::{MAX_DECIMAL_DIGITS, MAX_DEPTH, Schema, Type};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::value::Value;

/// Each name with the JSON of its value.
pub type Fields<'a> = Vec<(Cow<'a, str>, &'a str)>;

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

struct FieldsVisitor;

impl<'a> Visitor<'a> for FieldsVisitor {
    type Value = Fields<'a>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Fields<'a>, A::Error> {
        let mut fields = Vec::with_capacity(16);
        while let Some((Text(name), value)) = map.next_entry::<_, &RawValue>()? {
            fields.push((name, value.get()));
        }
        Ok(fields)
    }
}

pub fn fields(object: &[u8]) -> serde_json::Result<Fields<'_>> {
    let mut parser = serde_json::Deserializer::from_slice(object);
    let fields = parser.deserialize_map(FieldsVisitor)?;
    parser.end().map(|()| fields)
}

fn items(list: &str) -> Option<impl Iterator<Item = &str>> {
    Some(serde_json::from_str::<Vec<&RawValue>>(list).ok()?.into_iter().map(RawValue::get))
}

/// A string without its quotes, and any other value as it is written.
pub fn text(json: &str) -> Option<Cow<'_, str>> {
    if json.starts_with('"') {
        serde_json::from_str(json).ok().map(|Text(text)| text)
    } else {
        Some(json.into())
    }
}

/// None for a list whose items conflict, and for what is too deep.
pub fn infer(json: &str) -> Option<Type> {
    infer_within(json, MAX_DEPTH)
}

fn infer_within(json: &str, depth: usize) -> Option<Type> {
    Some(match json.as_bytes() {
        b"null" | b"\"\"" => Type::Null,
        b"true" | b"false" => Type::Bool,
        [b'"', ..] => Type::String,
        [b'[', ..] => {
            let (mut all, depth) = (Type::Null, depth.checked_sub(1)?);
            items(json)?.try_for_each(|item| all.widen(&infer_within(item, depth)?).then_some(()))?;
            Type::List(all.into())
        }
        [b'{', ..] => {
            let (mut all, depth) = (Schema::default(), depth.checked_sub(1)?);
            let add =
                |(name, value): (Cow<str>, _)| all.add(&name, &infer_within(value, depth)?).then_some(());
            fields(json.as_bytes()).ok()?.into_iter().try_for_each(add)?;
            Type::Struct(all)
        }
        _ if json.parse::<i64>().is_ok() => Type::Int(64),
        _ if json.len() <= MAX_DECIMAL_DIGITS.into() && json.parse::<i128>().is_ok() => {
            Type::Decimal(MAX_DECIMAL_DIGITS, 0)
        }
        _ => Type::Double,
    })
}

/// None if the type cannot hold it. A string holds anything.
pub fn value<'a>(json: &'a str, kind: &'a Type) -> Option<Value<'a>> {
    Some(match (json, kind) {
        ("null", _) => Value::Null,
        (_, Type::String) => Value::String(text(json)?),
        ("\"\"", Type::Binary) => Value::Binary(Cow::Borrowed(&[])),
        ("\"\"", _) => Value::Null,
        (_, Type::List(item)) => {
            Value::List(items(json)?.map(|json| value(json, item)).collect::<Option<_>>()?)
        }
        (_, Type::Map(pair)) => {
            let entry = |(key, json): (Cow<str>, _)| {
                Some([
                    Value::parse(&key, &pair[0]).filter(|key| *key != Value::Null)?,
                    value(json, &pair[1])?,
                ])
            };
            Value::Map(fields(json.as_bytes()).ok()?.into_iter().map(entry).collect::<Option<_>>()?)
        }
        (_, Type::Struct(schema)) => {
            let mut values: Vec<_> = schema.names().map(|name| (name, Value::Null)).collect();
            for (likely, (name, json)) in fields(json.as_bytes()).ok()?.into_iter().enumerate() {
                let place = schema.place_of(&name, likely)?;
                values[place].1 = value(json, &schema.0[place].kind)?;
            }
            Value::Struct(values)
        }
        _ => Value::parse(&text(json)?, kind)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_comes_back_as_it_was_under_the_type_that_it_shows() {
        for (json, kind) in [
            ("9007199254740993", "int64"),
            ("18446744073709551615", "decimal(38,0)"),
            (r#""é\n""#, "string"),
            (r#"[{"a":[],"b":null},{"a":[1.5],"b":true}]"#, "list<struct<a:list<double>,b:bool>>"),
        ] {
            let (inferred, mut written) = (infer(json).unwrap(), Vec::new());
            value(json, &inferred).unwrap().write_json(&mut written);
            assert_eq!((inferred.to_string().as_str(), &written[..]), (kind, json.as_bytes()));
        }
        assert_eq!([infer(r#"[1,"a"]"#), infer(&("[".repeat(9999) + &"]".repeat(9999)))], [None, None]);
    }
}
