//! One value of a column, with its text and its JSON.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use mr_core::schema::{Type, Unit};
use serde::Serialize;

use crate::scalars::{
    parse_date, parse_decimal, parse_time, parse_timestamp, write_date, write_decimal, write_time,
    write_timestamp,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Int(i64),
    UInt(u64),
    Float(f32),
    Double(f64),
    /// With its digits after the point.
    Decimal(i128, u8),
    String(Cow<'a, str>),
    /// A string only because nothing has given it a type: a field of CSV, or a part of a folder's name.
    Untyped(&'a str),
    Binary(Cow<'a, [u8]>),
    Date(i32),
    Time(i64, Unit),
    Timestamp(i64, Unit),
    TimestampTz(i64, Unit),
    List(Vec<Self>),
    Map(Vec<[Self; 2]>),
    Struct(Vec<(&'a str, Self)>),
}

fn write_serde(value: &(impl Serialize + ?Sized), text: &mut Vec<u8>) {
    serde_json::to_writer(text, value).expect("a vector takes any string or number");
}

impl Value<'static> {
    /// None if the text is no such thing. Empty text is null, unless the type is a string. The type is not nested.
    #[inline]
    pub fn parse(text: &str, kind: &Type) -> Option<Self> {
        let trimmed = text.trim_ascii();
        let whole = || {
            trimmed.parse::<i64>().map_or_else(|_| parse_decimal(trimmed, 0), |number| Some(number.into()))
        };
        // Rust takes a number that is too large for infinity.
        let is_meant = |is_finite: bool| is_finite || !trimmed.contains(|c: char| c.is_ascii_digit());
        Some(match *kind {
            Type::String => Self::String(text.to_owned().into()),
            _ if trimmed.is_empty() => Self::Null,
            Type::Bool => {
                let is = |words: [&str; 4]| words.iter().any(|word| word.eq_ignore_ascii_case(trimmed));
                let is_true = is(["true", "1", "t", "yes"]);
                (is_true || is(["false", "0", "f", "no"])).then_some(Self::Bool(is_true))?
            }
            Type::Int(bits) => {
                Self::Int(whole().filter(|number| matches!(number >> (bits - 1), 0 | -1))? as i64)
            }
            Type::UInt(bits) => Self::UInt(whole().filter(|number| number >> bits == 0)? as u64),
            Type::Float => {
                Self::Float(trimmed.parse().ok().filter(|number: &f32| is_meant(number.is_finite()))?)
            }
            Type::Double => {
                Self::Double(trimmed.parse().ok().filter(|number: &f64| is_meant(number.is_finite()))?)
            }
            Type::Decimal(digits, scale) => {
                let fits = |number: &i128| number.unsigned_abs() < 10u128.pow(digits.into());
                Self::Decimal(parse_decimal(trimmed, scale).filter(fits)?, scale)
            }
            Type::Binary => Self::Binary(BASE64_STANDARD.decode(trimmed).ok()?.into()),
            Type::Date => Self::Date(parse_date(trimmed)?),
            Type::Time(unit) => Self::Time(parse_time(trimmed, unit)?, unit),
            Type::Timestamp(unit) => Self::Timestamp(parse_timestamp(trimmed, unit, false)?, unit),
            Type::TimestampTz(unit) => Self::TimestampTz(parse_timestamp(trimmed, unit, true)?, unit),
            Type::Null | Type::List(_) | Type::Map(_) | Type::Struct(_) => return None,
        })
    }
}

impl Value<'_> {
    /// As in a field of CSV: nothing for null, and JSON for what is nested.
    pub fn write_text(&self, text: &mut Vec<u8>) {
        match *self {
            Self::Null => {}
            Self::Bool(value) => write_serde(&value, text),
            Self::Int(number) => write_serde(&number, text),
            Self::UInt(number) => write_serde(&number, text),
            Self::Float(number) if number.is_finite() => write_serde(&number, text),
            Self::Float(number) => Self::Double(number.into()).write_text(text),
            Self::Double(number) if number.is_finite() => write_serde(&number, text),
            Self::Double(number) => {
                text.extend_from_slice(number.to_string().replace("inf", "Infinity").as_bytes())
            }
            Self::Decimal(number, scale) => write_decimal(number, scale, text),
            Self::String(ref string) => text.extend_from_slice(string.as_bytes()),
            Self::Untyped(string) => text.extend_from_slice(string.as_bytes()),
            Self::Binary(ref bytes) => text.extend_from_slice(BASE64_STANDARD.encode(bytes).as_bytes()),
            Self::Date(days) => write_date(days.into(), text),
            Self::Time(ticks, unit) => write_time(ticks, unit, text),
            Self::Timestamp(ticks, unit) => write_timestamp(ticks, unit, text),
            Self::TimestampTz(ticks, unit) => {
                write_timestamp(ticks, unit, text);
                text.push(b'Z');
            }
            Self::List(_) | Self::Map(_) | Self::Struct(_) => self.write_json(text),
        }
    }

    pub fn to_text(&self) -> String {
        let mut text = Vec::new();
        self.write_text(&mut text);
        String::from_utf8_lossy(&text).into()
    }

    pub fn write_json(&self, text: &mut Vec<u8>) {
        match self {
            Self::Null => text.extend_from_slice(b"null"),
            Self::Bool(_) | Self::Int(_) | Self::UInt(_) | Self::Decimal(..) => self.write_text(text),
            Self::Float(number) if number.is_finite() => self.write_text(text),
            Self::Double(number) if number.is_finite() => self.write_text(text),
            Self::String(string) => write_serde(string, text),
            Self::Untyped(string) => write_serde(string, text),
            Self::List(items) => write_all(*b"[]", items, text, Self::write_json),
            Self::Map(pairs) => write_object(pairs.iter().map(|[key, value]| (key.to_text(), value)), text),
            Self::Struct(fields) => write_object(fields.iter().map(|(name, value)| (name, value)), text),
            // Their text needs no escapes.
            _ => write_all(*b"\"\"", [self], text, Self::write_text),
        }
    }
}

fn write_all<T>(
    [open, close]: [u8; 2],
    items: impl IntoIterator<Item = T>,
    text: &mut Vec<u8>,
    write: impl Fn(T, &mut Vec<u8>),
) {
    text.push(open);
    for (place, item) in items.into_iter().enumerate() {
        text.extend((place > 0).then_some(b','));
        write(item, text);
    }
    text.push(close);
}

pub(crate) fn write_object<'a>(
    fields: impl Iterator<Item = (impl Serialize, impl std::borrow::Borrow<Value<'a>>)>,
    text: &mut Vec<u8>,
) {
    write_all(*b"{}", fields, text, |(name, value), text| {
        write_serde(&name, text);
        text.push(b':');
        value.borrow().write_json(text);
    });
}

#[cfg(test)]
mod tests {
    use mr_core::schema::Schema;

    use super::*;

    fn json_of(kind: &str, text: &str) -> Option<String> {
        let (kind, mut json) = (Schema::parse(&format!("a:{kind}")).unwrap().0.remove(0).kind, Vec::new());
        let value = Value::parse(text, &kind)?;
        assert_eq!(Value::parse(&value.to_text(), &kind).unwrap().to_text(), value.to_text());
        value.write_json(&mut json);
        String::from_utf8(json).ok()
    }

    #[test]
    fn text_is_read_as_people_and_programs_write_it() {
        for (kind, text, json) in [
            ("int64", " -9223372036854775808", "-9223372036854775808"),
            ("uint64", "18446744073709551615", "18446744073709551615"),
            ("int8", "1.20e2", "120"),
            ("int32", " ", "null"),
            ("bool", "TRUE", "true"),
            ("double", "-inf", "\"-Infinity\""),
            ("float", "0.1", "0.1"),
            ("decimal(38,2)", "-.5", "-0.50"),
            ("decimal(38,0)", &"9".repeat(38), &"9".repeat(38)),
            ("decimal(4,3)", "1e-3", "0.001"),
            ("binary", "AP8=", "\"AP8=\""),
            ("date", "+10000-02-29", "\"+10000-02-29\""),
            ("time", "23:59", "\"23:59:00\""),
            ("timestamp", "1969-12-31 23:59:59.50", "\"1969-12-31T23:59:59.500\""),
            ("timestamp_ns", "2026-01-05T00:00:00.000000001", "\"2026-01-05T00:00:00.000000001\""),
            ("timestamptz", "2026-01-05 00:30:00+01", "\"2026-01-04T23:30:00Z\""),
        ] {
            assert_eq!(json_of(kind, text).as_deref(), Some(json), "{text}");
        }
    }

    #[test]
    fn what_a_type_cannot_hold_exactly_is_refused() {
        for (kind, texts) in [
            ("int8", &["128", "1.5", "-", "1,0", "1e99999999"][..]),
            ("uint8", &["-1", "256"]),
            ("float", &["1e39", "x"]),
            ("decimal(4,2)", &["100", "0.001", ".", "1.2.3"]),
            ("date", &["2026-02-30", "05-01-26", "1/5/2026"]),
            (
                "timestamp_ms",
                &[
                    "2026-01-05T00:00:00.0001",
                    "2026-01-05T00:00Z",
                    "2026-01-05T24:00",
                    "2026-01-05T00:00:01.0e2",
                ],
            ),
            ("timestamp_ns", &["9999-01-01"]),
        ] {
            texts.iter().for_each(|text| assert_eq!(json_of(kind, text), None, "{text}"));
        }
    }
}
