//! Compressed files. Every member of a file is read.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Result, bail};
use flate2::bufread::{GzDecoder, ZlibDecoder};
use mr_core::diagnostic::Diagnostic;
use mr_core::ids::TaskKind;
use mr_core::location::Location;
use mr_core::properties::MAP_MEMORY_MB;
use mr_core::properties::classes::Compression;
use mr_core::properties::kinds::Kind;
use zstd::zstd_safe::get_error_name;
use zstd::zstd_safe::zstd_sys::ZSTD_ErrorCode;

use super::sequence::{MAGIC, SequenceFile, SequenceText};
use crate::limits::Limits;
use crate::permanent;

const READ_BYTES: usize = 64 << 10;
/// The window of zstd's level 19, which any task may use, and the largest that the format has.
const MIN_WINDOW_LOG: u32 = 23;
const MAX_WINDOW_LOG: u32 = 31;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Codec {
    Gzip,
    Bzip2,
    Zstd,
    Zlib,
}

impl Codec {
    pub const CLASSES: &str = "GzipCodec, BZip2Codec, ZStandardCodec, DefaultCodec";

    /// By the name of Hadoop's class.
    pub fn named(class: &str) -> Option<Self> {
        Some(match Compression::parse(class)? {
            Compression::Gzip => Self::Gzip,
            Compression::Bzip2 => Self::Bzip2,
            Compression::Zstd => Self::Zstd,
            Compression::Zlib => Self::Zlib,
        })
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::Gzip => ".gz",
            Self::Bzip2 => ".bz2",
            Self::Zstd => ".zst",
            Self::Zlib => ".deflate",
        }
    }

    /// By the extension, which counts where the first bytes tell nothing.
    pub fn of(location: &Location) -> Result<Option<Self>> {
        let extension = Path::new(location.file_name()).extension().unwrap_or_default().to_ascii_lowercase();
        Ok(match extension.to_str() {
            Some("gz") => Some(Self::Gzip),
            Some("bz2") => Some(Self::Bzip2),
            Some("zst") => Some(Self::Zstd),
            Some("deflate") => Some(Self::Zlib),
            Some(other @ ("snappy" | "lz4" | "xz")) => bail!(
                "the input {location} is compressed with {other}, which mr cannot read\n\
                 hint: unpack it, or compress it with gzip, bzip2 or zstd"
            ),
            _ => None,
        })
    }

    /// Its errors hold a `Diagnostic` that names the file.
    pub fn explained_decoder<'a>(
        self,
        raw: impl Read + 'a,
        location: &Location,
        limits: Limits,
    ) -> Result<Box<dyn Read + 'a>> {
        let decoder = self.buffered_decoder(BufReader::with_capacity(READ_BYTES, raw), limits)?;
        Ok(Box::new(Explained { decoder, codec: self, location: location.clone() }))
    }

    pub fn buffered_decoder<'a>(self, raw: impl BufRead + 'a, limits: Limits) -> Result<Box<dyn Read + 'a>> {
        Ok(match self {
            Self::Gzip => Box::new(PaddedGzDecoder(GzDecoder::new(Box::new(raw)))),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(raw)),
            Self::Zlib => Box::new(MultiZlibDecoder(ZlibDecoder::new(Box::new(raw)))),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(raw)?;
                decoder.window_log_max(limits.window_bytes.ilog2().clamp(MIN_WINDOW_LOG, MAX_WINDOW_LOG))?;
                Box::new(decoder)
            }
        })
    }

    pub fn damaged(self, location: &Location, error: &io::Error) -> anyhow::Error {
        let name = match self {
            Self::Gzip => "gzip",
            Self::Bzip2 => "bzip2",
            Self::Zstd => "zstd",
            Self::Zlib => "zlib",
        };
        // The crate turns zstd's code into its name, and keeps nothing else.
        let window_too_large = ZSTD_ErrorCode::ZSTD_error_frameParameter_windowTooLarge as usize;
        if self == Self::Zstd && error.to_string() == get_error_name(window_too_large.wrapping_neg()) {
            return permanent(format!(
                "the input {location} needs more memory to unpack than a map has to spare\n\
                 hint: raise {} to 8 times the window that `zstd -lv` shows",
                MAP_MEMORY_MB.key()
            ));
        }
        permanent(format!(
            "the input {location} is damaged or cut short: {name} says \"{error}\"\n\
             hint: copy the file again; if it is not {name} data, change its extension, or pass -D mr.input.raw=true"
        ))
    }
}

/// The text in a file: unpacked if its name says so, and for a SequenceFile a line for each record.
pub fn decompress<'a>(location: &Location, mut raw: impl Read + 'a) -> Result<Box<dyn Read + 'a>> {
    let (mut start, limits) = (Vec::new(), Limits::new(&Default::default(), TaskKind::Map));
    raw.by_ref().take(MAGIC.len() as u64).read_to_end(&mut start)?;
    let is_sequence = start == MAGIC;
    let raw = Box::new(io::Cursor::new(start).chain(raw));
    if is_sequence {
        let records = SequenceFile::new(raw, location, limits, None)?;
        return Ok(Box::new(SequenceText { records, line: Default::default() }));
    }
    match Codec::of(location)? {
        Some(codec) => codec.explained_decoder(raw, location, limits),
        None => Ok(raw),
    }
}

struct Explained<'a> {
    decoder: Box<dyn Read + 'a>,
    codec: Codec,
    location: Location,
}

impl Read for Explained<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.decoder.read(buffer).map_err(|error| {
            let is_from_below = error.raw_os_error().is_some()
                || error.get_ref().is_some_and(|inner| inner.is::<Diagnostic>());
            if is_from_below {
                error
            } else {
                io::Error::other(Diagnostic::from(self.codec.damaged(&self.location, &error)))
            }
        })
    }
}

/// Reads every member and, as `gzip` does, accepts zeros after the last.
struct PaddedGzDecoder<'a>(GzDecoder<Box<dyn BufRead + 'a>>);

impl Read for PaddedGzDecoder<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let len = self.0.read(buffer)?;
            if len > 0 {
                return Ok(len);
            }
            let rest = self.0.get_mut();
            if matches!(rest.fill_buf()?, [] | [0, ..]) {
                return match rest.bytes().find(|byte| !matches!(byte, Ok(0))).transpose()? {
                    None => Ok(0),
                    Some(_) => Err(io::Error::other("data follows a gap of zeros")),
                };
            }
            self.0 = GzDecoder::new(std::mem::replace(rest, Box::new(io::empty())));
        }
    }
}

struct MultiZlibDecoder<'a>(ZlibDecoder<Box<dyn BufRead + 'a>>);

impl Read for MultiZlibDecoder<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let len = self.0.read(buffer)?;
            if len > 0 || self.0.get_mut().fill_buf()?.is_empty() {
                return Ok(len);
            }
            let rest = self.0.reset(Box::new(io::empty()));
            *self.0.get_mut() = rest;
        }
    }
}
