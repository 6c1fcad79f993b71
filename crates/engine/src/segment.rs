//! Segments: sorted records in checksummed blocks. Spills, merges and the shuffle all use them.
//!
//! A block is a header of four little-endian 32-bit words, and then whole records. The words are the
//! format's version, with a `BlockCodec` in its second byte and the top bit set in a segment's last block; the length of
//! the records as they are stored; a bound on the length of any record in the segment; and a CRC-32 of the stored
//! records, those three words and the block's number in the segment. An empty segment has no block.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use bytes::Bytes;
use mr_core::diagnostic::{Diagnostic, DiagnosticKind};
use mr_core::ids::AttemptId;
use mr_core::map_output::encode_index;

use crate::Control;
use crate::block_codec::BlockCodec;
use crate::record::{MAX_LENGTHS_BYTES, Span};

const VERSION: u32 = 1;
const LAST: u32 = 1 << 31;
const CODEC_SHIFT: u32 = 8;
const HEADER_BYTES: usize = 16;
/// Only a block with a single record is longer.
pub(crate) const BLOCK_BYTES: usize = 64 << 10;
const WRITE_BYTES: usize = 256 << 10;

#[derive(Clone, Debug)]
pub enum SegmentData {
    Memory(Bytes),
    File { path: Arc<Path>, range: Range<u64> },
}

impl SegmentData {
    pub fn size(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::File { range, .. } => range.end.saturating_sub(range.start),
        }
    }

    /// Takes the first `len` bytes off, which it must have.
    pub fn split_to(&mut self, len: u64) -> Self {
        match self {
            Self::Memory(bytes) => Self::Memory(bytes.split_to(len as usize)),
            Self::File { path, range } => {
                let start = range.start;
                range.start += len;
                Self::File { path: path.clone(), range: start..range.start }
            }
        }
    }

    /// A file is opened anew for each block, so that any number of segments fit any limit on open files.
    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        match self {
            Self::Memory(bytes) => {
                buffer.copy_from_slice(&bytes[offset as usize..][..buffer.len()]);
                Ok(())
            }
            Self::File { path, range } => File::open(path)?.read_exact_at(buffer, range.start + offset),
        }
    }
}

/// A segment, and who is to blame if it cannot be read.
#[derive(Clone)]
pub struct MergeInput {
    pub(crate) data: SegmentData,
    pub(crate) origin: Origin,
}

#[derive(Clone, Copy)]
pub(crate) enum Origin {
    Map(AttemptId),
    Spill,
    /// The segment has a file to itself, which goes once it has been read.
    Merge,
}

/// Where a block of a segment starts.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    offset: u64,
    block_number: u32,
}

/// What the first bytes of a block say. Its checksum has not been checked.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BlockPreview {
    /// The start of its first key.
    pub key: Vec<u8>,
    pub next: Option<Position>,
}

impl BlockPreview {
    /// None for a block that is packed or damaged, or in a segment with long records.
    pub fn of(data: &SegmentData, at: Position, key_bytes: usize) -> Option<Self> {
        let left = data.size().checked_sub(at.offset)?;
        let mut bytes = vec![0; left.min((HEADER_BYTES + MAX_LENGTHS_BYTES + key_bytes) as u64) as usize];
        data.read(at.offset, &mut bytes).ok()?;
        let [flags, len, widest, _] = words(bytes.first_chunk()?);
        let first = Span::parse(&bytes, HEADER_BYTES)
            .filter(|_| flags & !LAST == VERSION && widest as usize <= BLOCK_BYTES)?;
        let offset = at.offset + HEADER_BYTES as u64 + u64::from(len);
        let next =
            (flags & LAST == 0).then_some(Position { offset, block_number: at.block_number.wrapping_add(1) });
        Some(Self { key: bytes.get(first.key..first.value.min(first.key + key_bytes))?.into(), next })
    }
}

fn words(header: &[u8; HEADER_BYTES]) -> [u32; 4] {
    std::array::from_fn(|word| u32::from_le_bytes(header.as_chunks().0[word]))
}

fn checksum(mut records: crc32fast::Hasher, [flags, len, widest]: [u32; 3], number: u32) -> u32 {
    records.update([flags, len, widest, number].map(u32::to_le_bytes).as_flattened());
    records.finalize()
}

/// Writes segments back to back, and then their index.
pub(crate) struct SegmentWriter<'a> {
    file: File,
    path: &'a Path,
    control: &'a Control,
    codec: Option<BlockCodec>,
    /// Sealed blocks, and from `block_start` the open one.
    buffer: Vec<u8>,
    block_start: usize,
    block_number: u32,
    flushed: u64,
    widest: u32,
    segments: Vec<Range<u64>>,
    digest: u64,
}

pub(crate) struct Written {
    /// Without the index.
    pub bytes: u64,
    pub digest: u64,
}

impl<'a> SegmentWriter<'a> {
    pub fn create(path: &'a Path, codec: Option<BlockCodec>, control: &'a Control) -> Result<Self> {
        Ok(Self {
            file: File::create(path).with_context(|| cannot_write(path))?,
            path,
            control,
            codec,
            buffer: vec![0; HEADER_BYTES],
            block_start: 0,
            block_number: 0,
            flushed: 0,
            widest: 0,
            segments: Vec::new(),
            digest: 0,
        })
    }

    /// Writes one segment. `fill` pushes its records, of which none is longer than `widest`.
    pub fn write_segment(&mut self, widest: usize, fill: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let start = self.position();
        (self.widest, self.block_number) = (widest as u32, 0);
        fill(self)?;
        if self.block_len() > 0 {
            self.seal(VERSION | LAST)?;
        }
        self.segments.push(start..self.position());
        self.add_to_digest(self.position());
        Ok(())
    }

    #[inline(always)]
    pub fn push(&mut self, record: Span, bytes: &[u8]) -> Result<()> {
        if self.block_len() + (record.end - record.start) > BLOCK_BYTES && self.block_len() > 0 {
            self.seal(VERSION)?;
        }
        record.copy(bytes, &mut self.buffer);
        Ok(())
    }

    pub fn finish(mut self) -> Result<Written> {
        let bytes = self.position();
        self.buffer.truncate(self.block_start);
        self.buffer.extend(encode_index(&self.segments));
        self.flush()?;
        Ok(Written { bytes, digest: self.digest })
    }

    fn position(&self) -> u64 {
        self.flushed + self.block_start as u64
    }

    #[inline]
    fn block_len(&self) -> usize {
        self.buffer.len() - self.block_start - HEADER_BYTES
    }

    #[cold]
    fn seal(&mut self, mut flags: u32) -> Result<()> {
        let start = self.block_start + HEADER_BYTES;
        if let Some(codec) = self.codec
            && let Some(packed) = codec.pack(&self.buffer[start..])
        {
            self.buffer.truncate(start);
            self.buffer.extend(packed);
            flags |= (codec as u32) << CODEC_SHIFT;
        }
        let (header, records) = self.buffer[self.block_start..].split_at_mut(HEADER_BYTES);
        let mut crc = crc32fast::Hasher::new();
        crc.update(records);
        let words = [flags, records.len() as u32, self.widest];
        let sum = checksum(crc.clone(), words, self.block_number);
        header.copy_from_slice([words[0], words[1], words[2], sum].map(u32::to_le_bytes).as_flattened());
        self.add_to_digest(crc.finalize().into());
        if self.buffer.len() + BLOCK_BYTES > WRITE_BYTES {
            self.flush()?;
        }
        self.block_number = self.block_number.wrapping_add(1);
        self.block_start = self.buffer.len();
        self.buffer.extend([0; HEADER_BYTES]);
        Ok(())
    }

    fn add_to_digest(&mut self, word: u64) {
        self.digest = (self.digest.rotate_left(32) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    fn flush(&mut self) -> Result<()> {
        self.control.tick()?;
        self.file.write_all(&self.buffer).with_context(|| cannot_write(self.path))?;
        self.flushed += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write sorted records to {}", path.display())
}

/// Reads a segment that is not empty. It never shows a record of a block that fails its checksum.
pub(crate) struct SegmentReader<'a> {
    input: MergeInput,
    control: &'a Control,
    max_block: usize,
    /// Of the first byte not yet read.
    offset: u64,
    block_number: u32,
    /// The records of the current block, then the header of the next unless this is the last.
    pub buffer: Vec<u8>,
    block_len: usize,
    is_last: bool,
    pub widest: usize,
    pub record: Span,
}

impl<'a> SegmentReader<'a> {
    pub fn open(input: MergeInput, at: Position, record_bytes: usize, control: &'a Control) -> Result<Self> {
        let mut reader = Self {
            input,
            control,
            max_block: BLOCK_BYTES.max(record_bytes + MAX_LENGTHS_BYTES),
            offset: at.offset,
            block_number: at.block_number,
            buffer: Vec::new(),
            block_len: 0,
            is_last: false,
            widest: 0,
            record: Span::default(),
        };
        reader.fill(HEADER_BYTES).and_then(|()| reader.load_block()).map_err(|error| reader.blame(error))?;
        Ok(reader)
    }

    /// The most that this reader will hold.
    pub fn memory(&self) -> usize {
        if self.is_last { self.block_len } else { self.widest.max(BLOCK_BYTES) }
    }

    pub fn bytes_left(&self) -> u64 {
        self.input.data.size() - self.offset
    }

    /// Moves to the next record, if there is one.
    #[inline(always)]
    pub fn advance(&mut self) -> Result<bool> {
        if self.record.end == self.block_len && !self.next_block()? {
            return Ok(false);
        }
        match Span::parse(&self.buffer, self.record.end) {
            Some(record) if record.end <= self.block_len => self.record = record,
            _ => return Err(self.malformed()),
        }
        Ok(true)
    }

    /// In place of `advance`, the records of one block after another. There are none at the end.
    pub fn next_records(&mut self) -> Result<&[u8]> {
        if self.record.end == self.block_len && !self.next_block()? {
            return Ok(&[]);
        }
        self.record.end = self.block_len;
        Ok(&self.buffer[..self.block_len])
    }

    #[cold]
    fn malformed(&self) -> anyhow::Error {
        self.blame(io::Error::other("a record does not end within its block"))
    }

    #[cold]
    fn next_block(&mut self) -> Result<bool> {
        self.control.tick()?;
        if self.is_last {
            if let MergeInput { data: SegmentData::File { path, .. }, origin: Origin::Merge } = &self.input {
                // This only frees the disk sooner: the whole scratch folder goes with the task.
                let _ = std::fs::remove_file(path);
            }
            return Ok(false);
        }
        self.load_block().map_err(|error| self.blame(error))?;
        Ok(true)
    }

    fn load_block(&mut self) -> io::Result<()> {
        let [flags, len, widest, sum] = words(&self.buffer[self.block_len..].as_chunks().0[0]);
        let codec = BlockCodec::numbered((flags & !LAST) >> CODEC_SHIFT);
        (self.block_len, self.widest, self.is_last) = (len as usize, widest as usize, flags & LAST != 0);
        if flags & !LAST != VERSION | codec.map_or(0, |codec| (codec as u32) << CODEC_SHIFT)
            || !(1..=self.max_block).contains(&self.block_len)
        {
            return Err(io::Error::other("a block's header is damaged, or of another version of mr"));
        }
        self.fill(self.block_len + if self.is_last { 0 } else { HEADER_BYTES })?;
        let mut crc = crc32fast::Hasher::new();
        crc.update(&self.buffer[..self.block_len]);
        if checksum(crc, [flags, len, widest], self.block_number) != sum {
            return Err(io::Error::other("a block fails its checksum"));
        }
        if self.is_last && self.bytes_left() > 0 {
            return Err(io::Error::other("bytes follow its last block"));
        }
        if let Some(codec) = codec {
            let stored = self.buffer.clone();
            let (packed, next_header) = stored.split_at(self.block_len);
            codec.unpack(packed, &mut self.buffer, HEADER_BYTES)?;
            self.block_len = self.buffer.len();
            self.buffer.extend(next_header);
        }
        self.block_number = self.block_number.wrapping_add(1);
        self.record = Span::default();
        Ok(())
    }

    fn fill(&mut self, len: usize) -> io::Result<()> {
        if len as u64 > self.bytes_left() {
            return Err(io::Error::other("it is cut short"));
        }
        self.buffer.reserve_exact(len.saturating_sub(self.buffer.len()));
        self.buffer.resize(len, 0);
        self.input.data.read(self.offset, &mut self.buffer)?;
        self.offset += len as u64;
        self.control.advance(len as u64);
        Ok(())
    }

    fn blame(&self, error: io::Error) -> anyhow::Error {
        use rustix::io::Errno;
        let is_our_fault =
            matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM));
        match self.input.origin {
            Origin::Map(map) if !is_our_fault => {
                let message = format!("cannot read the output of map {map}: {error}");
                Diagnostic::new(DiagnosticKind::BadMapOutput(map), message).into()
            }
            _ => anyhow::Error::new(error).context("cannot read sorted records back from the local disk"),
        }
    }
}

#[cfg(test)]
mod tests {
    use mr_core::ids::TaskId;
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::fuzzing::{damaged, in_little_memory, seeded};
    use crate::record;

    type Record = (Vec<u8>, Vec<u8>);

    fn records() -> impl Strategy<Value = Vec<Record>> {
        let part =
            || (any::<u8>(), prop_oneof![0..20usize, 120..140usize]).prop_map(|(byte, len)| vec![byte; len]);
        vec((part(), part()), 1..5)
    }

    fn encode(records: &[Record]) -> Vec<u8> {
        let mut room = [0; 400];
        let encode = |(key, value): &Record| {
            let len = record::write(&mut room, key, value);
            room[..len].to_vec()
        };
        records.iter().flat_map(encode).collect()
    }

    /// Two blocks that hold the same bytes, with checksums that are right.
    fn sealed(content: &[u8]) -> Vec<u8> {
        let block = |flags, number| {
            let (mut crc, len) = (crc32fast::Hasher::new(), content.len() as u32);
            crc.update(content);
            let header = [flags, len, len, checksum(crc, [flags, len, len], number)];
            [header.map(u32::to_le_bytes).as_flattened(), content].concat()
        };
        [block(VERSION, 0), block(VERSION | LAST, 1)].concat()
    }

    /// None if the map is blamed.
    fn read(bytes: &[u8]) -> Option<Vec<Record>> {
        let (map, control, mut records) = (TaskId::map(0).attempt(0), Control::default(), Vec::new());
        let segment =
            MergeInput { data: SegmentData::Memory(bytes.to_vec().into()), origin: Origin::Map(map) };
        let result = in_little_memory(|| {
            let mut reader = SegmentReader::open(segment, Position::default(), 1 << 30, &control)?;
            while reader.advance()? {
                records.push((
                    reader.record.key(&reader.buffer).into(),
                    reader.record.value(&reader.buffer).into(),
                ));
            }
            anyhow::Ok(records)
        });
        let kind = |error: anyhow::Error| error.downcast::<Diagnostic>().unwrap().kind;
        result.map_err(|error| assert_eq!(kind(error), DiagnosticKind::BadMapOutput(map))).ok()
    }

    proptest! {
        #![proptest_config(seeded(300))]

        #[test]
        fn a_segment_reads_back_exactly_if_it_is_intact(
            (records, bytes) in records().prop_flat_map(|all| (Just(all.clone()), damaged(Just(sealed(&encode(&all)))))),
        ) {
            let (whole, twice) = (sealed(&encode(&records)), [&records[..], &records].concat());
            prop_assert_eq!(read(&bytes).is_some(), bytes == whole);
            prop_assert_eq!(read(&whole), Some(twice));
        }

        #[test]
        fn no_record_leaves_its_block_even_if_the_checksum_is_right(
            content in damaged(records().prop_map(|records| encode(&records))),
        ) {
            let records = read(&sealed(&content)).unwrap_or_default();
            let (first, second) = records.split_at(records.len() / 2);
            prop_assert_eq!(first, second);
        }
    }
}
