//! A piece of a bzip2 file. Each block is packed by itself, and begins at some bit with a 48-bit mark. A piece owns the
//! blocks whose mark begins in it.

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::ops::Range;

use mr_core::location::Location;
use mr_core::properties::classes::Compression;

use crate::codec;

const BLOCK_MARK: u64 = 0x3141_5926_5359;
const END_MARK: u64 = 0x1772_4538_5090;
const MARK_BITS: u64 = 48;
const CRC_BITS: u64 = 32;
/// No block is half as long. Data may hold a mark by chance, so one that does not unpack is tried up to here with the next.
const MAX_BLOCK_BITS: u64 = 8 * (2 << 20);

pub(super) struct Bzip2Blocks<'a> {
    raw: BufReader<Box<dyn Read + 'a>>,
    location: Location,
    /// What has been read of the file, from the byte `base` on.
    bytes: Vec<u8>,
    base: u64,
    /// The last 64 bits of that.
    recent: u64,
    /// The marks in it, each with its bit in the file.
    marks: Vec<(u64, u64)>,
    range: Range<u64>,
    /// Until a block has been unpacked, one that fails is taken for chance. If it is damage, the piece before finds it.
    is_seeking: bool,
    block: Cursor<Vec<u8>>,
    /// The latest read came from a block that is not the piece's own.
    pub is_past: bool,
}

impl<'a> Bzip2Blocks<'a> {
    pub fn new(raw: Box<dyn Read + 'a>, location: &Location, range: Range<u64>) -> Self {
        let (bytes, recent, marks, block, is_past) = Default::default();
        let (raw, base, is_seeking) =
            (BufReader::with_capacity(128 << 10, raw), range.start, range.start > 0);
        Self {
            raw,
            location: location.clone(),
            bytes,
            base,
            recent,
            marks,
            range,
            is_seeking,
            block,
            is_past,
        }
    }

    /// Reads until it knows of this mark. None at the file's end, or after more than a block holds.
    fn mark(&mut self, number: usize) -> io::Result<Option<(u64, u64)>> {
        while self.marks.len() <= number && (self.bytes.len() as u64) < MAX_BLOCK_BITS / 4 {
            let fresh = self.raw.fill_buf()?;
            let len = fresh.len();
            for byte in fresh {
                self.bytes.push(*byte);
                self.recent = self.recent << 8 | u64::from(*byte);
                let end = 8 * (self.base + self.bytes.len() as u64);
                for shift in (0..8).rev() {
                    let mark = self.recent >> shift & ((1 << MARK_BITS) - 1);
                    // Each mark starts with zeros, which the first bytes of a piece must not be lent.
                    if (mark == BLOCK_MARK || mark == END_MARK) && end >= 8 * self.base + shift + MARK_BITS {
                        self.marks.push((end - shift - MARK_BITS, mark));
                    }
                }
            }
            self.raw.consume(len);
            if len == 0 {
                break;
            }
        }
        Ok(self.marks.get(number).copied())
    }

    /// Takes the marks before this one as done.
    fn go_to(&mut self, number: usize) {
        self.marks.drain(..number);
        if let Some((bit, _)) = self.marks.first() {
            self.bytes.drain(..(bit / 8 - self.base) as usize);
            self.base = bit / 8;
        }
    }

    /// Makes a whole stream of one block, whose CRC is then that of the stream too.
    fn unpack(&self, bits: Range<u64>) -> io::Result<Vec<u8>> {
        let (bytes, shift) = (&self.bytes[(bits.start / 8 - self.base) as usize..], bits.start % 8);
        let (whole, spare) = (((bits.end - bits.start) / 8) as usize, (bits.end - bits.start) % 8);
        let mut stream = b"BZh9".to_vec();
        stream.extend(
            bytes
                .windows(2)
                .take(whole + 1)
                .map(|pair| (u16::from_be_bytes([pair[0], pair[1]]) << shift >> 8) as u8),
        );
        let last = u128::from(stream.pop().unwrap_or(0)) >> (8 - spare);
        let crc = stream.get(10..).and_then(<[u8]>::first_chunk).ok_or(io::ErrorKind::UnexpectedEof)?;
        let tail =
            (last << MARK_BITS | u128::from(END_MARK)) << CRC_BITS | u128::from(u32::from_be_bytes(*crc));
        let tail_bits = spare + MARK_BITS + CRC_BITS;
        stream.extend(&(tail << (128 - tail_bits)).to_be_bytes()[..tail_bits.div_ceil(8) as usize]);
        let mut text = Vec::new();
        bzip2::bufread::BzDecoder::new(&stream[..]).read_to_end(&mut text).map(|_| text)
    }

    /// False at the end of the file.
    fn next_block(&mut self) -> io::Result<bool> {
        while let Some((start, mark)) = self.mark(0)? {
            if mark == END_MARK {
                self.check_after_stream(start)?;
                self.go_to(1);
                continue;
            }
            let (mut next, mut result) = (1, Err(io::ErrorKind::UnexpectedEof.into()));
            while result.is_err()
                && let Some((end, _)) = self.mark(next)?.filter(|(end, _)| end - start <= MAX_BLOCK_BITS)
            {
                (next, result) = (next + 1, self.unpack(start..end));
            }
            match result {
                Err(_) if self.is_seeking => self.go_to(1),
                Err(error) => return Err(error),
                Ok(text) => {
                    (self.block, self.is_seeking, self.is_past) =
                        (Cursor::new(text), false, start / 8 >= self.range.end);
                    self.go_to(next - 1);
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Another stream may follow, with its 4-byte header, or else zeros. Anything else hides a block whose mark is damaged.
    fn check_after_stream(&mut self, mark: u64) -> io::Result<()> {
        let end = (mark + MARK_BITS + CRC_BITS).div_ceil(8);
        let is_whole = match self.mark(1)? {
            Some((next, _)) => next == 8 * (end + 4),
            None => self
                .bytes
                .get((end - self.base) as usize..)
                .is_some_and(|rest| rest.iter().all(|byte| *byte == 0)),
        };
        if is_whole || self.is_seeking {
            Ok(())
        } else {
            Err(io::Error::other("a stream does not end as it should"))
        }
    }
}

impl Read for Bzip2Blocks<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.block.fill_buf()?.is_empty() {
            self.next_block().map_err(|error| codec::explain(Compression::Bzip2, &self.location, error))?;
        }
        self.block.read(buffer)
    }
}
