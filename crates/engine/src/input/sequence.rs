//! SequenceFiles of version 6, read as text.
//!
//! A header ends in the file's 16-byte mark. Then come records, or compressed blocks of them, and now and then
//! a -1 and the mark again. A piece holds what follows each such sync, or the header, if that place lies in it.

use std::io::{self, BufReader, Cursor, ErrorKind, Read};
use std::ops::Range;

use anyhow::Result;
use memchr::memmem;
use mr_core::diagnostic::into_io;
use mr_core::location::Location;
use mr_core::properties::INPUT_FORMAT;
use mr_core::properties::classes::Compression;
use mr_core::properties::kinds::Kind;
use mr_core::text;

use super::source::{Source, cannot_read};
use crate::limits::{Limits, too_long};
use crate::writable::{self, Print, read_varint};
use crate::{codec, permanent};

pub(crate) const MAGIC: &[u8; 4] = b"SEQ\x06";
pub(crate) const ESCAPE: [u8; 4] = [0xff; 4];
const READ_BYTES: usize = 64 << 10;

/// A reader that knows its place in the file, and says what is wrong there.
struct Stream<'a> {
    reader: BufReader<Box<dyn Read + 'a>>,
    at: u64,
    location: Location,
    limits: Limits,
    /// None outside a job, and if these are not the file's own bytes.
    source: Option<Source<'a>>,
}

pub(super) struct SequenceFile<'a> {
    stream: Stream<'a>,
    /// For keys and for values.
    printers: [Print; 2],
    codec: Option<Compression>,
    has_blocks: bool,
    mark: [u8; 16],
    /// The first sync from here on ends the piece.
    end: u64,
    has_ended: bool,
    /// The current block: the keys' lengths, the keys, the values' lengths and the values.
    block: [Cursor<Vec<u8>>; 4],
    left_in_block: u64,
    /// The current key and value.
    texts: [Vec<u8>; 2],
}

impl<'a> SequenceFile<'a> {
    pub fn open(source: Source<'a>, range: Range<u64>) -> Result<Self> {
        let raw = source.raw(0..if range.start == 0 { range.end } else { 0 })?;
        let mut file = Self::new(raw, &source.file.location, source.layout.limits, Some(source))?;
        file.end = range.end;
        if range.start > file.stream.at {
            file.seek_sync(source, range)?;
        }
        file.has_ended |= file.stream.at >= file.end;
        Ok(file)
    }

    /// Reads the header.
    pub fn new(
        raw: Box<dyn Read + 'a>,
        location: &Location,
        limits: Limits,
        source: Option<Source<'a>>,
    ) -> Result<Self> {
        let reader = BufReader::with_capacity(READ_BYTES, raw);
        let mut stream = Stream { reader, at: 0, location: location.clone(), limits, source };
        if stream.up_to(MAGIC.len() as u64)? != MAGIC {
            return Err(permanent(format!(
                "the input {location} is not a SequenceFile of version 6\nhint: for text, leave out -inputformat and {}",
                INPUT_FORMAT.key()
            )));
        }
        let classes = [stream.sized()?, stream.sized()?];
        let [is_compressed, has_blocks] = stream.array::<2>()?.map(|flag| flag != 0);
        let codec = if is_compressed { Some(stream.sized()?) } else { None };
        for _ in 0..2 * u64::from(u32::from_be_bytes(stream.array()?)) {
            stream.sized()?;
        }
        let mark = stream.array()?;
        let unknown = |class: &[u8], known: &str| {
            let class = text::excerpt(class);
            permanent(format!(
                "the input {location} needs the class {class}, which only a Java job can read\nhint: run one with `hadoop jar`, or write it with one of {known}"
            ))
        };
        let printer = |class: &[u8]| {
            writable::printer(&String::from_utf8_lossy(class))
                .ok_or_else(|| unknown(class, &writable::known_classes()))
        };
        let codec = codec.map(|class| {
            Compression::parse(&String::from_utf8_lossy(&class))
                .ok_or_else(|| unknown(&class, codec::CLASSES))
        });
        Ok(Self {
            stream,
            printers: [printer(&classes[0])?, printer(&classes[1])?],
            codec: codec.transpose()?,
            has_blocks,
            mark,
            end: u64::MAX,
            has_ended: false,
            block: Default::default(),
            left_in_block: 0,
            texts: Default::default(),
        })
    }

    /// Moves to the first sync in the range, or past the range.
    fn seek_sync(&mut self, source: Source<'a>, range: Range<u64>) -> Result<()> {
        let (sync, stream) = ([&ESCAPE[..], &self.mark].concat(), &mut self.stream);
        (stream.reader, stream.at) = (BufReader::new(source.raw(range.start..range.start)?), range.start);
        let mut window = Vec::new();
        while stream.at - (window.len() as u64) < range.end {
            let fresh = stream.up_to(READ_BYTES as u64)?;
            window.extend_from_slice(&fresh);
            if let Some(found) = memmem::find(&window, &sync) {
                stream.at -= (window.len() - found) as u64;
                let raw = source.raw(stream.at..range.end.max(stream.at))?;
                stream.reader = BufReader::with_capacity(READ_BYTES, raw);
                return Ok(());
            }
            if fresh.is_empty() {
                break;
            }
            window.drain(..window.len().saturating_sub(sync.len()));
        }
        self.has_ended = true;
        Ok(())
    }

    /// Appends a key, a tab and a value, and gives the key's length. None at the end.
    pub fn append_next(&mut self, line: &mut Vec<u8>) -> Result<Option<usize>> {
        let has_record = self.advance();
        if let (Some(source), false) = (self.stream.source, matches!(has_record, Ok(true))) {
            source.check_unchanged()?;
        }
        let [key, value] = &self.texts;
        Ok(has_record?.then(|| {
            [&key[..], b"\t", value].into_iter().for_each(|part| line.extend_from_slice(part));
            key.len()
        }))
    }

    /// The records as lines of a key, a tab and a value.
    pub fn into_lines(self) -> Box<dyn Read + 'a> {
        Box::new(SequenceText { records: self, line: Cursor::default() })
    }

    fn advance(&mut self) -> Result<bool> {
        self.texts.iter_mut().for_each(Vec::clear);
        while self.left_in_block == 0 {
            if self.block.iter().any(|part| part.position() != part.get_ref().len() as u64) {
                return Err(self.stream.damaged("a block holds more than its records"));
            }
            let at = self.stream.at;
            let head = if self.has_ended { Vec::new() } else { self.stream.up_to(4)? };
            match <[u8; 4]>::try_from(&head[..]) {
                Ok(ESCAPE) if self.stream.array::<16>()? != self.mark => {
                    return Err(self.stream.damaged("a sync mark is wrong"));
                }
                Ok(ESCAPE) if at >= self.end => self.has_ended = true,
                Ok(ESCAPE) if self.has_blocks => self.read_block()?,
                Ok(ESCAPE) => {}
                Ok(_) if self.has_blocks => return Err(self.stream.damaged("a sync mark is missing")),
                Ok(len) => return self.read_record(u32::from_be_bytes(len)).map(|()| true),
                Err(_) if head.is_empty() => return Ok(false),
                Err(_) => return Err(self.stream.cut_short()),
            }
        }
        self.left_in_block -= 1;
        let [key_lens, keys, value_lens, values] = &mut self.block;
        let [key, value] = [take_sized(key_lens, keys), take_sized(value_lens, values)];
        let printed =
            key.zip(value).and_then(|(key, value)| print(self.printers, key, value, &mut self.texts));
        printed.map(|()| true).ok_or_else(|| self.stream.damaged("a record of a block is malformed"))
    }

    fn read_record(&mut self, len: u32) -> Result<()> {
        let key_len = u32::from_be_bytes(self.stream.array()?);
        let value_len =
            len.checked_sub(key_len).ok_or_else(|| self.stream.damaged("a key is longer than its record"))?;
        let (key, value) = (self.stream.exactly(key_len.into())?, self.stream.exactly(value_len.into())?);
        let value = self.unpack(value)?;
        print(self.printers, &key, &value, &mut self.texts)
            .ok_or_else(|| self.stream.damaged("a record is malformed"))
    }

    fn read_block(&mut self) -> Result<()> {
        // A writer may end with a sync.
        if self.stream.is_at_end()? {
            return Ok(());
        }
        self.left_in_block = self.stream.length()?;
        for index in 0..self.block.len() {
            let packed = self.stream.sized()?;
            self.block[index] = Cursor::new(self.unpack(packed)?);
        }
        Ok(())
    }

    fn unpack(&self, packed: Vec<u8>) -> Result<Vec<u8>> {
        let Some(codec) = self.codec.filter(|_| !packed.is_empty()) else { return Ok(packed) };
        let (mut bytes, limits) = (Vec::new(), self.stream.limits);
        let mut decoder = codec::decoder(codec, &packed[..], limits)?.take(limits.record_bytes as u64 + 1);
        let read = decoder.read_to_end(&mut bytes);
        read.map_err(|error| self.stream.damaged(&format!("unpacking says \"{error}\"")))?;
        self.stream.check_len(bytes.len() as u64)?;
        Ok(bytes)
    }
}

fn take_sized<'b>(lengths: &mut Cursor<Vec<u8>>, items: &'b mut Cursor<Vec<u8>>) -> Option<&'b [u8]> {
    let start = items.position() as usize;
    let end = start.checked_add(read_varint(lengths).ok()?.try_into().ok()?)?;
    items.set_position(end as u64);
    items.get_ref().get(start..end)
}

fn print(printers: [Print; 2], key: &[u8], value: &[u8], texts: &mut [Vec<u8>; 2]) -> Option<()> {
    printers[0](key, &mut texts[0])?;
    printers[1](value, &mut texts[1])
}

impl Read for Stream<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reader.read(buffer).inspect(|len| self.at += *len as u64)
    }
}

impl Stream<'_> {
    fn is_at_end(&mut self) -> Result<bool> {
        let is_at_end = io::BufRead::fill_buf(&mut self.reader).map(<[u8]>::is_empty);
        is_at_end.map_err(|error| self.explain(error))
    }

    /// Grows with what is really there.
    fn up_to(&mut self, len: u64) -> Result<Vec<u8>> {
        self.source.map_or(Ok(()), |source| source.control.tick())?;
        let mut bytes = Vec::with_capacity(len.min(READ_BYTES as u64) as usize);
        self.by_ref().take(len).read_to_end(&mut bytes).map_err(|error| self.explain(error))?;
        Ok(bytes)
    }

    fn exactly(&mut self, len: u64) -> Result<Vec<u8>> {
        if self.source.is_some_and(|source| len > source.file.len.saturating_sub(self.at)) {
            return Err(self.cut_short());
        }
        self.check_len(len)?;
        let bytes = self.up_to(len)?;
        if bytes.len() as u64 == len { Ok(bytes) } else { Err(self.cut_short()) }
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read_exact(&mut bytes).map_err(|error| self.explain(error))?;
        Ok(bytes)
    }

    fn length(&mut self) -> Result<u64> {
        let number = read_varint(self).map_err(|error| self.explain(error))?;
        number.try_into().map_err(|_| self.damaged("a length is negative"))
    }

    /// Bytes that follow their length.
    fn sized(&mut self) -> Result<Vec<u8>> {
        let len = self.length()?;
        self.exactly(len)
    }

    fn check_len(&self, len: u64) -> Result<()> {
        let limit = self.limits.record_bytes;
        if len > limit as u64 {
            return Err(too_long(&format!("a record or block of {}", self.location), limit));
        }
        Ok(())
    }

    fn explain(&self, error: io::Error) -> anyhow::Error {
        match error.kind() {
            ErrorKind::UnexpectedEof => self.cut_short(),
            _ => cannot_read(&self.location, error),
        }
    }

    fn cut_short(&self) -> anyhow::Error {
        self.damaged("it ends in the middle of its data")
    }

    fn damaged(&self, why: &str) -> anyhow::Error {
        permanent(format!(
            "the SequenceFile {} is damaged or cut short near byte {}: {why}\nhint: copy the file again",
            self.location, self.at
        ))
    }
}

struct SequenceText<'a> {
    records: SequenceFile<'a>,
    line: Cursor<Vec<u8>>,
}

impl Read for SequenceText<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut len = 0;
        loop {
            len += self.line.read(&mut buffer[len..])?;
            let mut line = Vec::new();
            if len == buffer.len() || self.records.append_next(&mut line).map_err(into_io)?.is_none() {
                return Ok(len);
            }
            line.push(b'\n');
            self.line = Cursor::new(line);
        }
    }
}
