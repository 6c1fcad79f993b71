//! Records as the bytes that a command reads, and the bytes that it writes as records.

use std::ops::Range;

use anyhow::{Result, ensure};
use memchr::memmem;
use mr_core::properties::classes::Protocol;

use super::records::{Records, Shape, Type};
use super::typed_bytes;
use crate::limits::too_long;
use crate::writable::hadoop_varint;
use crate::{lines, record, scan};

/// How a command reads records.
#[derive(Clone, Debug)]
pub(super) struct Joining {
    pub protocol: Protocol,
    pub separator: Vec<u8>,
}

impl Joining {
    #[inline(always)]
    pub fn append(&self, shape: Shape, key: &[u8], value: Option<&[u8]>, bytes: &mut Vec<u8>) {
        if self.protocol != Protocol::Text {
            self.append_binary(shape.key, key, bytes);
            return self.append_binary(shape.value, value.unwrap_or_default(), bytes);
        }
        // Hadoop hands binary keys and values to a text reader as they are.
        if shape.key == Type::Offset {
            shape.key.print(key, bytes)
        } else {
            record::extend(bytes, key)
        }
        if let Some(value) = value {
            match self.separator[..] {
                [byte] => bytes.push(byte),
                _ => bytes.extend_from_slice(&self.separator),
            }
            record::extend(bytes, value);
        }
        bytes.push(b'\n');
    }

    fn append_binary(&self, kind: Type, item: &[u8], bytes: &mut Vec<u8>) {
        let length = |more: usize| ((item.len() + more) as u32).to_be_bytes();
        match (self.protocol, kind) {
            // Text goes as Hadoop serializes it, with a second length.
            (Protocol::RawBytes, Type::Text) => {
                let inner = hadoop_varint(item.len() as u32);
                bytes.extend(length(inner.len()).into_iter().chain(inner));
            }
            (Protocol::RawBytes, _) => bytes.extend(length(0)),
            (_, Type::Text) => bytes.extend([typed_bytes::STRING].into_iter().chain(length(0))),
            (_, Type::Raw) => bytes.extend([typed_bytes::BYTES].into_iter().chain(length(0))),
            (_, Type::Offset) => bytes.push(typed_bytes::LONG),
            (_, Type::Typed) => {}
        }
        bytes.extend_from_slice(item);
    }
}

/// How a command writes records.
#[derive(Clone, Debug)]
pub(super) struct Cutting {
    pub protocol: Protocol,
    pub separator: Vec<u8>,
    pub key_fields: usize,
    /// Whether a line with too few separators has an empty value, rather than none.
    pub pads_bare_key: bool,
}

impl Cutting {
    pub fn shape(&self) -> Shape {
        let kind = match self.protocol {
            Protocol::Text => Type::Text,
            Protocol::RawBytes => Type::Raw,
            Protocol::TypedBytes => Type::Typed,
        };
        Shape { key: kind, value: kind }
    }

    /// Whether a separator after `key` would end it there. If not, it would become a part of the key.
    pub fn is_whole_key(&self, key: &[u8]) -> bool {
        self.key_fields == 1 || memmem::find_iter(key, &self.separator).count() + 1 >= self.key_fields
    }

    #[inline]
    fn cut_lines(&self, block: &[u8], records: &mut impl Records) -> Result<()> {
        if !self.pads_bare_key && records.put_lines(block, &self.separator)? {
            return Ok(());
        }
        let bare = self.pads_bare_key.then_some(&[][..]);
        if let ([byte], 1) = (&self.separator[..], self.key_fields) {
            return scan::cut_lines(block, *byte, |key, value| records.put(key, value.or(bare)));
        }
        let finder = memmem::Finder::new(&self.separator);
        lines(block).try_for_each(|line| match finder.find_iter(line).nth(self.key_fields - 1) {
            Some(end) => records.put(&line[..end], Some(&line[end + self.separator.len()..])),
            None => records.put(line, bare),
        })
    }

    /// Where the content of the item at `start` lies, if all of it is there.
    fn item(&self, bytes: &[u8], start: usize) -> Result<Option<Range<usize>>> {
        let range = match self.protocol {
            Protocol::TypedBytes => typed_bytes::measure(&bytes[start..], 0)?.map(|len| start..start + len),
            _ => typed_bytes::length(&bytes[start..])?.map(|len| start + 4..start + 4 + len),
        };
        Ok(range.filter(|range| range.end <= bytes.len()))
    }
}

/// Cuts what one command writes. Text must come in whole lines.
pub(super) struct Cutter<'a, R> {
    cutting: &'a Cutting,
    role: &'static str,
    records: &'a mut R,
    max_record: usize,
    /// Binary output that has not been cut yet.
    unfinished: Vec<u8>,
    /// It is tried again at twice its size, so that a long record is measured only a few times.
    next_try: usize,
}

impl<'a, R: Records> Cutter<'a, R> {
    pub fn new(cutting: &'a Cutting, role: &'static str, max_record: usize, records: &'a mut R) -> Self {
        Self { cutting, role, records, max_record, unfinished: Vec::new(), next_try: 0 }
    }

    pub fn take(&mut self, block: &[u8]) -> Result<()> {
        if self.cutting.protocol == Protocol::Text {
            return self.cutting.cut_lines(block, self.records);
        }
        self.unfinished.extend_from_slice(block);
        if self.unfinished.len() >= self.next_try { self.cut_binary() } else { Ok(()) }
    }

    pub fn finish(mut self) -> Result<()> {
        self.cut_binary()?;
        ensure!(self.unfinished.is_empty(), self.complaint("it ends inside a record"));
        Ok(())
    }

    fn cut_binary(&mut self) -> Result<()> {
        let (bytes, mut done) = (&self.unfinished, 0);
        let item = |start| self.cutting.item(bytes, start);
        let pair = |start| match item(start)? {
            Some(key) => Ok(item(key.end)?.map(|value| (key, value))),
            None => anyhow::Ok(None),
        };
        while let Some((key, value)) = pair(done).map_err(|error| self.complaint(&error.to_string()))? {
            done = value.end;
            self.records.put(&bytes[key], Some(&bytes[value]))?;
        }
        self.unfinished.drain(..done);
        if self.unfinished.len() > self.max_record {
            return Err(too_long(&format!("a record that the {} wrote", self.role), self.max_record));
        }
        self.next_try = (2 * self.unfinished.len()).min(self.max_record + 1);
        Ok(())
    }

    fn complaint(&self, cause: &str) -> anyhow::Error {
        let name = if self.cutting.protocol == Protocol::RawBytes { "rawbytes" } else { "typedbytes" };
        anyhow::anyhow!(
            "what the {} wrote is not {name}: {cause}\n\
             hint: write a key and a value for each record, and send all other output to stderr",
            self.role
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cutting(protocol: Protocol) -> Cutting {
        Cutting { protocol, separator: "\t".into(), key_fields: 1, pads_bare_key: true }
    }

    #[test]
    fn text_where_bytes_are_expected_is_explained() {
        let (cutting, mut ignore) = (cutting(Protocol::RawBytes), |_: &[u8], _: Option<&[u8]>| Ok(()));
        let mut cutter = Cutter::new(&cutting, "mapper", 1000, &mut ignore);
        cutter.take(b"hello\n").unwrap();
        assert!(
            cutter.finish().unwrap_err().to_string().starts_with("what the mapper wrote is not rawbytes")
        );
    }
}
