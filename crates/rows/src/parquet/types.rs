//! Our types as Arrow's, and back.

use std::sync::Arc;

use arrow_schema::{DataType, Field, Fields, TimeUnit};
use mr_core::schema::{Column, MAX_DEPTH, Schema, Type, Unit};

pub(super) fn unit_of(unit: &TimeUnit) -> Unit {
    match unit {
        TimeUnit::Nanosecond => Unit::Nanos,
        TimeUnit::Microsecond => Unit::Micros,
        // Parquet has no seconds.
        TimeUnit::Millisecond | TimeUnit::Second => Unit::Millis,
    }
}

/// None for an interval, whose months the library drops.
pub(super) fn type_of(arrow: &DataType, depth: usize) -> Option<Type> {
    let within = |field: &Field| type_of(field.data_type(), depth + 1);
    let bits = 8 * arrow.primitive_width().unwrap_or(0).min(8) as u8;
    Some(match arrow {
        _ if depth > MAX_DEPTH => return None,
        DataType::Null => Type::Null,
        DataType::Boolean => Type::Bool,
        _ if arrow.is_signed_integer() => Type::Int(bits),
        _ if arrow.is_unsigned_integer() => Type::UInt(bits),
        DataType::Float16 | DataType::Float32 => Type::Float,
        DataType::Float64 => Type::Double,
        DataType::Decimal128(digits, scale) => Type::Decimal(*digits, (*scale).try_into().ok()?),
        DataType::Utf8 | DataType::Decimal256(..) => Type::String,
        DataType::Binary | DataType::FixedSizeBinary(_) => Type::Binary,
        DataType::Date32 => Type::Date,
        DataType::Time32(_) => Type::Time(Unit::Micros),
        DataType::Time64(unit) => Type::Time(unit_of(unit)),
        DataType::Timestamp(unit, None) => Type::Timestamp(unit_of(unit)),
        DataType::Timestamp(unit, Some(_)) => Type::TimestampTz(unit_of(unit)),
        DataType::List(item) => Type::List(within(item)?.into()),
        DataType::Map(entry, _) => match entry.data_type() {
            DataType::Struct(pair) if pair.len() == 2 => {
                Type::Map([within(&pair[0])?, within(&pair[1])?].into())
            }
            _ => return None,
        },
        DataType::Struct(fields) => {
            let column =
                |field: &Arc<Field>| Some(Column { name: field.name().clone(), kind: within(field)? });
            Type::Struct(Schema(fields.iter().map(column).collect::<Option<_>>()?))
        }
        _ => return None,
    })
}

pub(super) fn fields_for(schema: &Schema) -> Fields {
    schema.0.iter().map(|column| Field::new(&column.name, arrow_for(&column.kind), true)).collect()
}

/// The names within lists and maps are those of Parquet's specification.
fn arrow_for(kind: &Type) -> DataType {
    let unit = |unit: &Unit| match unit {
        Unit::Millis => TimeUnit::Millisecond,
        Unit::Micros => TimeUnit::Microsecond,
        Unit::Nanos => TimeUnit::Nanosecond,
    };
    match kind {
        Type::Null | Type::String => DataType::Utf8,
        Type::Bool => DataType::Boolean,
        Type::Int(8) => DataType::Int8,
        Type::Int(16) => DataType::Int16,
        Type::Int(32) => DataType::Int32,
        Type::Int(_) => DataType::Int64,
        Type::UInt(8) => DataType::UInt8,
        Type::UInt(16) => DataType::UInt16,
        Type::UInt(32) => DataType::UInt32,
        Type::UInt(_) => DataType::UInt64,
        Type::Float => DataType::Float32,
        Type::Double => DataType::Float64,
        Type::Decimal(digits, scale) => DataType::Decimal128(*digits, scale.cast_signed()),
        Type::Binary => DataType::Binary,
        Type::Date => DataType::Date32,
        Type::Time(ticks) => DataType::Time64(unit(ticks)),
        Type::Timestamp(ticks) => DataType::Timestamp(unit(ticks), None),
        Type::TimestampTz(ticks) => DataType::Timestamp(unit(ticks), Some("UTC".into())),
        Type::List(item) => DataType::List(Field::new("element", arrow_for(item), true).into()),
        Type::Map(pair) => {
            let pair = vec![
                Field::new("key", arrow_for(&pair[0]), false),
                Field::new("value", arrow_for(&pair[1]), true),
            ];
            DataType::Map(Field::new_struct("key_value", pair, false).into(), false)
        }
        Type::Struct(fields) => DataType::Struct(fields_for(fields)),
    }
}
