//! Values out of Arrow's arrays, and into them.

use std::mem::take;
use std::ops::Range;

use arrow_array::ArrowPrimitiveType;
use arrow_array::types::{Decimal256Type, DecimalType, Float16Type};
use arrow_buffer::{BooleanBufferBuilder, MutableBuffer, NullBufferBuilder, bit_util, i256};
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType};
use mr_core::schema::Unit;

use super::types::unit_of;
use crate::value::Value;

#[inline]
fn span(array: &ArrayData, index: usize) -> Range<usize> {
    let offsets = array.buffer::<i32>(0);
    offsets[index] as usize..offsets[index + 1] as usize
}

/// The array is of a type that `type_of` knows.
#[inline]
pub(super) fn value(array: &ArrayData, index: usize) -> Value<'_> {
    macro_rules! own {
        ($native:ty) => {
            array.buffer::<$native>(0)[index]
        };
    }
    match array.data_type() {
        _ if array.is_null(index) => Value::Null,
        DataType::Int64 => Value::Int(own!(i64)),
        DataType::Int32 => Value::Int(own!(i32).into()),
        DataType::Float64 => Value::Double(own!(f64)),
        // The reader has checked it.
        DataType::Utf8 => {
            Value::String(str::from_utf8(&array.buffers()[1][span(array, index)]).unwrap_or_default().into())
        }
        DataType::Boolean => Value::Bool(bit_util::get_bit(&array.buffers()[0], array.offset() + index)),
        DataType::Int16 => Value::Int(own!(i16).into()),
        DataType::Int8 => Value::Int(own!(i8).into()),
        DataType::UInt64 => Value::UInt(own!(u64)),
        DataType::UInt32 => Value::UInt(own!(u32).into()),
        DataType::UInt16 => Value::UInt(own!(u16).into()),
        DataType::UInt8 => Value::UInt(own!(u8).into()),
        DataType::Float32 => Value::Float(own!(f32)),
        DataType::Float16 => Value::Float(own!(<Float16Type as ArrowPrimitiveType>::Native).into()),
        DataType::Decimal128(_, scale) => Value::Decimal(own!(i128), scale.cast_unsigned()),
        DataType::Decimal256(digits, scale) => {
            Value::String(Decimal256Type::format_decimal(own!(i256), *digits, *scale).into())
        }
        DataType::Binary => Value::Binary(array.buffers()[1][span(array, index)].into()),
        DataType::FixedSizeBinary(len) => Value::Binary(
            array.buffers()[0][(array.offset() + index) * *len as usize..][..*len as usize].into(),
        ),
        DataType::Date32 => Value::Date(own!(i32)),
        DataType::Time32(_) => Value::Time(i64::from(own!(i32)) * 1000, Unit::Micros),
        DataType::Time64(unit) => Value::Time(own!(i64), unit_of(unit)),
        DataType::Timestamp(unit, None) => Value::Timestamp(own!(i64), unit_of(unit)),
        DataType::Timestamp(unit, Some(_)) => Value::TimestampTz(own!(i64), unit_of(unit)),
        _ => nested(array, index),
    }
}

fn nested(array: &ArrayData, index: usize) -> Value<'_> {
    let children = array.child_data();
    match array.data_type() {
        DataType::List(_) => Value::List(span(array, index).map(|item| value(&children[0], item)).collect()),
        DataType::Map(..) => {
            let entry = |entry| {
                [0, 1].map(|side| value(&children[0].child_data()[side], children[0].offset() + entry))
            };
            Value::Map(span(array, index).map(entry).collect())
        }
        DataType::Struct(fields) => {
            let values = children.iter().map(|child| value(child, array.offset() + index));
            Value::Struct(fields.iter().map(|field| field.name().as_str()).zip(values).collect())
        }
        _ => Value::Null,
    }
}

pub(super) struct Builder {
    kind: DataType,
    /// Of each value, or 0 if that varies.
    width: usize,
    valid: NullBufferBuilder,
    bits: BooleanBufferBuilder,
    bytes: MutableBuffer,
    offsets: Vec<i32>,
    children: Vec<Self>,
}

impl Builder {
    pub fn new(kind: &DataType) -> Self {
        let children = match kind {
            DataType::List(child) | DataType::Map(child, _) => vec![Self::new(child.data_type())],
            DataType::Struct(fields) => fields.iter().map(|field| Self::new(field.data_type())).collect(),
            _ => Vec::new(),
        };
        Self {
            kind: kind.clone(),
            width: kind.primitive_width().unwrap_or(0),
            valid: NullBufferBuilder::new(0),
            bits: BooleanBufferBuilder::new(0),
            bytes: MutableBuffer::new(0),
            offsets: vec![0],
            children,
        }
    }

    /// The value is null or of the builder's type. Gives about how much memory it takes.
    #[inline]
    pub fn push(&mut self, value: &Value) -> usize {
        self.valid.append(!matches!(value, Value::Null));
        if self.width == 0 {
            return self.push_unsized(value);
        }
        let bits: i128 = match *value {
            Value::Int(number)
            | Value::Time(number, _)
            | Value::Timestamp(number, _)
            | Value::TimestampTz(number, _) => number.into(),
            Value::UInt(number) => number.into(),
            Value::Float(number) => number.to_bits().into(),
            Value::Double(number) => number.to_bits().into(),
            Value::Decimal(number, _) => number,
            Value::Date(days) => days.into(),
            _ => 0,
        };
        match self.width {
            8 => self.bytes.push(bits as i64),
            4 => self.bytes.push(bits as i32),
            2 => self.bytes.push(bits as i16),
            1 => self.bytes.push(bits as i8),
            _ => self.bytes.push(bits),
        }
        self.width
    }

    fn push_unsized(&mut self, value: &Value) -> usize {
        let Self { kind, bits, bytes, children, .. } = self;
        let mut append = |new: &[u8]| {
            bytes.extend_from_slice(new);
            new.len()
        };
        let size = match (value, &*kind) {
            (Value::Untyped(text), _) => append(text.as_bytes()),
            (Value::String(text), _) => append(text.as_bytes()),
            (Value::Binary(new), _) => append(new),
            (_, DataType::Boolean) => {
                bits.append(*value == Value::Bool(true));
                0
            }
            (Value::List(items), _) => items.iter().map(|item| children[0].push(item)).sum(),
            (Value::Map(pairs), _) => {
                children[0].valid.append_n_non_nulls(pairs.len());
                let [keys, values] = &mut children[0].children[..] else { return 0 };
                pairs.iter().map(|[key, value]| keys.push(key) + values.push(value)).sum()
            }
            (Value::Struct(fields), _) => {
                children.iter_mut().zip(fields).map(|(child, (_, value))| child.push(value)).sum()
            }
            (_, DataType::Struct(_)) => children.iter_mut().map(|child| child.push(&Value::Null)).sum(),
            _ => 0,
        };
        self.offsets.push(self.children.first().map_or(self.bytes.len(), |child| child.valid.len()) as i32);
        size + size_of::<i32>()
    }

    /// Leaves it empty.
    pub fn finish(&mut self) -> Result<ArrayData, ArrowError> {
        let (offsets, capacity) = (std::mem::replace(&mut self.offsets, vec![0]).into(), self.bytes.len());
        let bytes = take(&mut self.bytes).into();
        self.bytes.reserve(capacity);
        let buffers = match self.kind {
            DataType::Boolean => vec![self.bits.finish().into_inner()],
            DataType::Utf8 | DataType::Binary => vec![offsets, bytes],
            DataType::List(_) | DataType::Map(..) => vec![offsets],
            DataType::Struct(_) => Vec::new(),
            _ => vec![bytes],
        };
        let children = self.children.iter_mut().map(Self::finish).collect::<Result<_, _>>()?;
        let array = ArrayData::builder(self.kind.clone()).len(self.valid.len()).nulls(self.valid.finish());
        array.buffers(buffers).child_data(children).align_buffers(true).build()
    }
}
