//! Reading a compressed file that has any number of members.

use std::io::{self, BufRead, Read};

use bzip2::bufread::BzDecoder;
use flate2::bufread::{GzDecoder, ZlibDecoder};
use lz4_flex::frame::FrameDecoder;

type Raw<'a> = Box<dyn BufRead + 'a>;

pub fn gzip<'a>(raw: impl BufRead + 'a) -> impl Read + 'a {
    Members::new(Box::new(raw), GzDecoder::new, GzDecoder::get_mut)
}

pub fn bzip2<'a>(raw: impl BufRead + 'a) -> impl Read + 'a {
    Members::new(Box::new(raw), BzDecoder::new, BzDecoder::get_mut)
}

pub fn zlib<'a>(raw: impl BufRead + 'a) -> impl Read + 'a {
    Members::new(Box::new(raw), ZlibDecoder::new, ZlibDecoder::get_mut)
}

pub fn xz<'a>(raw: impl BufRead + 'a, memory_bytes: u64) -> impl Read + 'a {
    lzma_rust2::XzReader::new_mem_limit(raw, true, (memory_bytes >> 10).try_into().unwrap_or(u32::MAX))
}

pub fn lz4<'a>(raw: impl BufRead + 'a) -> impl Read + 'a {
    Members::new(Box::new(raw), FrameDecoder::new, FrameDecoder::get_mut)
}

/// As `gzip` does, it accepts zeros after the last. The tar of macOS pads its output so.
struct Members<'a, D> {
    current: D,
    start: fn(Raw<'a>) -> D,
    rest: for<'d> fn(&'d mut D) -> &'d mut Raw<'a>,
}

impl<'a, D> Members<'a, D> {
    fn new(raw: Raw<'a>, start: fn(Raw<'a>) -> D, rest: for<'d> fn(&'d mut D) -> &'d mut Raw<'a>) -> Self {
        Self { current: start(raw), start, rest }
    }
}

impl<D: Read> Read for Members<'_, D> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let len = self.current.read(buffer)?;
            if len > 0 || buffer.is_empty() {
                return Ok(len);
            }
            let rest = (self.rest)(&mut self.current);
            if matches!(rest.fill_buf()?, [] | [0, ..]) {
                return match rest.bytes().find(|byte| !matches!(byte, Ok(0))).transpose()? {
                    None => Ok(0),
                    Some(_) => Err(io::Error::other("data follows a gap of zeros")),
                };
            }
            self.current = (self.start)(std::mem::replace(rest, Box::new(io::empty())));
        }
    }
}
