//! Rows in MessagePack, for workers. Unlike JSON, it keeps their types.

use std::io::{self, Write};

use rmp::encode::*;

use crate::row::{Batch, Row};
use crate::value::Value;

/// The extension types. A decimal is its text. The others are a big-endian `i128`: days, or else nanoseconds.
const DECIMAL: i8 = 1;
const DATE: i8 = 2;
const TIME: i8 = 3;
const TIMESTAMP: i8 = 4;
const TIMESTAMP_TZ: i8 = 5;

impl Row<'_> {
    pub fn write_msgpack(self, bytes: &mut Vec<u8>) -> io::Result<()> {
        write_map_len(bytes, self.selection.picks.len() as u32)?;
        for (column, name) in self.selection.schema.names().enumerate() {
            write_str(bytes, name)?;
            match self.ask(column, Batch::text) {
                Some(text) => write_str(bytes, text)?,
                None => write(&self.value(column), bytes)?,
            }
        }
        Ok(())
    }
}

fn write(value: &Value, bytes: &mut Vec<u8>) -> io::Result<()> {
    let mut extension = |kind, data: &[u8]| {
        write_ext_meta(bytes, data.len() as u32, kind)?;
        bytes.write_all(data)
    };
    let nanos = |ticks: i64, unit| (i128::from(ticks) * 10i128.pow(9 - unit as u32)).to_be_bytes();
    match *value {
        Value::Decimal(..) => extension(DECIMAL, value.to_text().as_bytes())?,
        Value::Date(days) => extension(DATE, &i128::from(days).to_be_bytes())?,
        Value::Time(ticks, unit) => extension(TIME, &nanos(ticks, unit))?,
        Value::Timestamp(ticks, unit) => extension(TIMESTAMP, &nanos(ticks, unit))?,
        Value::TimestampTz(ticks, unit) => extension(TIMESTAMP_TZ, &nanos(ticks, unit))?,
        Value::Null => write_nil(bytes)?,
        Value::Bool(value) => write_bool(bytes, value)?,
        Value::Int(number) => drop(write_sint(bytes, number)?),
        Value::UInt(number) => drop(write_uint(bytes, number)?),
        Value::Float(number) => write_f32(bytes, number)?,
        Value::Double(number) => write_f64(bytes, number)?,
        Value::String(ref text) => write_str(bytes, text)?,
        Value::Untyped(text) => write_str(bytes, text)?,
        Value::Binary(ref data) => write_bin(bytes, data)?,
        Value::List(ref items) => {
            write_array_len(bytes, items.len() as u32)?;
            items.iter().try_for_each(|item| write(item, bytes))?
        }
        Value::Map(ref pairs) => {
            write_map_len(bytes, pairs.len() as u32)?;
            pairs.iter().flatten().try_for_each(|side| write(side, bytes))?
        }
        Value::Struct(ref fields) => {
            write_map_len(bytes, fields.len() as u32)?;
            for (name, value) in fields {
                write_str(bytes, name)?;
                write(value, bytes)?;
            }
        }
    }
    Ok(())
}
