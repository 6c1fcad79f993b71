//! Giving a row to serde, with no JSON in between. A type that reads a row's JSON reads the row, and a field of CSV also
//! becomes the number or bool that is asked for.

use std::borrow::Cow;

use mr_core::schema::Type;
use serde::de::value::{Error, MapDeserializer, SeqDeserializer, StrDeserializer};
use serde::de::{DeserializeSeed, Error as _, IntoDeserializer, MapAccess, Unexpected, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};

use crate::row::{Batch, Row};
use crate::value::Value;

struct Columns<'a> {
    row: Row<'a>,
    next: usize,
}

impl<'de> MapAccess<'de> for Columns<'_> {
    type Error = Error;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Error> {
        let column = self.row.selection.schema.0.get(self.next);
        column.map(|column| seed.deserialize(StrDeserializer::new(&column.name))).transpose()
    }

    #[inline]
    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        let column = self.next;
        self.next += 1;
        let name = || &self.row.selection.schema.0[column].name;
        seed.deserialize(Cell { row: &self.row, column })
            .map_err(|error| Error::custom(format!("its column {:?}: {error}", name())))
    }
}

impl<'de> Deserializer<'de> for Row<'_> {
    type Error = Error;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(Columns { row: self, next: 0 })
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        SeqDeserializer::new((0..self.selection.picks.len()).map(|column| self.value(column)))
            .deserialize_any(visitor)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct tuple_struct map struct
        enum identifier ignored_any
    }
}

/// A value that has not been made yet.
struct Cell<'r, 'a> {
    row: &'r Row<'a>,
    column: usize,
}

macro_rules! ask_batch_first {
    ($($ask:ident, $visit:ident => $($method:ident)+;)+) => {$($(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            match self.row.ask(self.column, Batch::$ask) {
                Some(plain) => visitor.$visit(plain),
                None => self.row.value(self.column).$method(visitor),
            }
        }
    )+)+};
}

macro_rules! forward_to_value {
    ($($method:ident($($name:ident: $kind:ty),*))+) => {$(
        fn $method<V: Visitor<'de>>(self, $($name: $kind,)* visitor: V) -> Result<V::Value, Error> {
            self.row.value(self.column).$method($($name,)* visitor)
        }
    )+};
}

impl<'de> Deserializer<'de> for Cell<'_, '_> {
    type Error = Error;

    ask_batch_first! {
        text, visit_str => deserialize_str deserialize_string;
        int, visit_i64 => deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128;
        int, visit_i64 => deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128;
    }

    forward_to_value! {
        deserialize_any() deserialize_bool() deserialize_f32() deserialize_f64() deserialize_seq() deserialize_option()
        deserialize_newtype_struct(name: &'static str)
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! { char bytes byte_buf unit unit_struct tuple tuple_struct map struct identifier }
}

impl<'de> IntoDeserializer<'de> for Value<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl Value<'_> {
    #[inline]
    fn deserialize_as<'de, V: Visitor<'de>>(self, kind: Type, visitor: V) -> Result<V::Value, Error> {
        let Self::Untyped(text) = self else { return self.deserialize_any(visitor) };
        match Value::parse(text, &kind) {
            None | Some(Value::Null) => Err(Error::invalid_value(Unexpected::Str(text), &visitor)),
            Some(value) => value.deserialize_any(visitor),
        }
    }
}

macro_rules! parse_if_untyped {
    ($($kind:expr => $($method:ident)+;)+) => {$($(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.deserialize_as($kind, visitor)
        }
    )+)+};
}

impl<'de> Deserializer<'de> for Value<'_> {
    type Error = Error;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self {
            Self::Null => visitor.visit_unit(),
            Self::Bool(value) => visitor.visit_bool(value),
            Self::Int(number) => visitor.visit_i64(number),
            Self::UInt(number) => visitor.visit_u64(number),
            Self::Float(number) => visitor.visit_f32(number),
            Self::Double(number) => visitor.visit_f64(number),
            Self::Decimal(number, 0) if let Ok(number) = number.try_into() => visitor.visit_i64(number),
            Self::Decimal(..) => visitor.visit_f64(self.to_text().parse().map_err(Error::custom)?),
            Self::String(Cow::Borrowed(text)) | Self::Untyped(text) => visitor.visit_str(text),
            Self::List(items) => SeqDeserializer::new(items.into_iter()).deserialize_any(visitor),
            Self::Map(pairs) => {
                let keys: Vec<_> = pairs.iter().map(|[key, _]| key.to_text()).collect();
                let pairs = keys.iter().zip(pairs).map(|(key, [_, value])| (Value::Untyped(key), value));
                MapDeserializer::new(pairs).deserialize_any(visitor)
            }
            Self::Struct(fields) => MapDeserializer::new(fields.into_iter()).deserialize_any(visitor),
            _ => visitor.visit_string(self.to_text()),
        }
    }

    parse_if_untyped! {
        Type::Bool => deserialize_bool;
        Type::Int(64) => deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128;
        Type::UInt(64) => deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128;
        Type::Double => deserialize_f32 deserialize_f64;
    }

    #[inline]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self {
            // No number type of Rust's own holds all its digits.
            Self::Decimal(..) => visitor.visit_string(self.to_text()),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_string(visitor)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self {
            Self::Binary(bytes) => SeqDeserializer::new(bytes.iter().copied()).deserialize_any(visitor),
            _ => self.deserialize_any(visitor),
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if matches!(self, Self::Null | Self::Untyped("")) {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        visitor.visit_enum(self.to_text().into_deserializer())
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! { char bytes byte_buf unit unit_struct tuple tuple_struct map struct identifier }
}
