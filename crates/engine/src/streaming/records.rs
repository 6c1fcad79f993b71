//! A streaming job's records between its commands, and their form in the output.

use anyhow::Result;

use super::typed_bytes;
use crate::writable::print_hex;
use crate::{Form, Part};

/// What the bytes of a key or a value are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Type {
    Text,
    /// A place in a file, as 8 big-endian bytes, which sort as the number does.
    Offset,
    Raw,
    /// A whole `typedbytes` encoding.
    Typed,
}

impl Type {
    /// Appends the text that Hadoop prints for it.
    #[inline]
    pub fn print(self, bytes: &[u8], text: &mut Vec<u8>) {
        match self {
            Self::Text => text.extend_from_slice(bytes),
            Self::Offset => text.extend_from_slice(itoa::Buffer::new().format(offset(bytes)).as_bytes()),
            Self::Raw => print_hex(bytes, b" ", text),
            Self::Typed => typed_bytes::print(bytes, text),
        }
    }
}

pub(super) fn offset(bytes: &[u8]) -> u64 {
    bytes.first_chunk().copied().map_or(0, u64::from_be_bytes)
}

/// The types of some records' keys and values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Shape {
    pub key: Type,
    pub value: Type,
}

impl Shape {
    pub const TEXT: Self = Self { key: Type::Text, value: Type::Text };
}

pub(super) trait Records {
    /// A key that no separator followed has no value, and gets no separator when it is written.
    fn put(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()>;

    /// Offers whole lines that are yet to be cut at `separator`. False if they are wanted as records.
    fn put_lines(&mut self, _lines: &[u8], _separator: &[u8]) -> Result<bool> {
        Ok(false)
    }
}

impl<F: FnMut(&[u8], Option<&[u8]>) -> Result<()>> Records for F {
    #[inline]
    fn put(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        self(key, value)
    }
}

/// Writes records as lines of a part.
pub(super) struct TextOutput<'a, 't> {
    pub part: &'a mut Part<'t>,
    pub shape: Shape,
    pub separator: &'a [u8],
}

impl Records for TextOutput<'_, '_> {
    #[inline]
    fn put(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        if self.part.form() == Form::Pairs {
            let sides = [(self.shape.key, Some(key)), (self.shape.value, value)];
            return self.part.write_pair(|side, text| {
                sides[side].1.iter().for_each(|bytes| sides[side].0.print(bytes, text))
            });
        }
        self.part.write_record(|text| {
            self.shape.key.print(key, text);
            if let Some(value) = value {
                text.extend_from_slice(self.separator);
                self.shape.value.print(value, text);
            }
            text.push(b'\n');
        })
    }

    fn put_lines(&mut self, lines: &[u8], separator: &[u8]) -> Result<bool> {
        if separator != self.separator || self.part.form() == Form::Pairs {
            return Ok(false);
        }
        self.part.write_lines(lines).map(|()| true)
    }
}

/// In the shuffle, no value is no bytes. So an empty value gets a zero in front, as does one that starts with a zero.
#[inline]
pub(super) fn pack_value<'a>(value: Option<&'a [u8]>, scratch: &'a mut Vec<u8>) -> &'a [u8] {
    match value {
        None => &[],
        Some([]) => &[0],
        Some(value @ [0, ..]) => {
            scratch.clear();
            scratch.push(0);
            scratch.extend_from_slice(value);
            scratch
        }
        Some(value) => value,
    }
}

#[inline]
pub(super) fn unpack_value(packed: &[u8]) -> Option<&[u8]> {
    match packed {
        [] => None,
        [0, value @ ..] | value => Some(value),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_value_survives_the_shuffle() {
        for value in [None, Some(&b""[..]), Some(b"\0"), Some(b"\0\0a"), Some(b"a\0")] {
            assert_eq!(unpack_value(pack_value(value, &mut vec![7])), value);
        }
    }
}
