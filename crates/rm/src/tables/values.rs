//! What goes into a statement, and what comes out of a query.

use anyhow::{Result, bail};
use mr_core::ids::{JobId, NodeId};
use prost::Message;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Integer(i64),
    Text(String),
    Blob(Vec<u8>),
}

macro_rules! values {
    ($($value:expr),*) => { &[$($crate::tables::Value::from($value)),*] };
}
pub(crate) use values;

macro_rules! conversions {
    ($($name:ident: $from:ty => $value:expr,)+) => {$(
        impl From<$from> for Value {
            fn from($name: $from) -> Self {
                $value
            }
        }
    )+};
}

conversions! {
    number: u64 => Self::Integer(number.cast_signed()),
    number: u32 => Self::Integer(number.into()),
    text: &str => Self::Text(text.into()),
    job: JobId => Self::Text(job.to_string()),
    node: &NodeId => Self::Text(node.to_string()),
    bytes: Vec<u8> => Self::Blob(bytes),
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

pub struct Row(pub Vec<Value>);

impl Row {
    pub fn number(&self, column: usize) -> Result<u64> {
        let Value::Integer(number) = self.0[column] else { bail!("a number is missing") };
        Ok(number.cast_unsigned())
    }

    pub fn text(&self, column: usize) -> Result<&str> {
        let Value::Text(text) = &self.0[column] else { bail!("a text is missing") };
        Ok(text)
    }

    pub fn blob(&self, column: usize) -> Result<&[u8]> {
        let Value::Blob(bytes) = &self.0[column] else { bail!("a record is missing") };
        Ok(bytes)
    }

    pub fn node(&self, column: usize) -> Result<NodeId> {
        self.text(column).map(NodeId::new)
    }

    pub fn message<T: Message + Default>(&self, column: usize) -> Result<T> {
        Ok(T::decode(self.blob(column)?)?)
    }

    pub fn optional<T>(&self, column: usize, read: impl Fn(&Self, usize) -> Result<T>) -> Result<Option<T>> {
        (self.0[column] != Value::Null).then(|| read(self, column)).transpose()
    }
}
