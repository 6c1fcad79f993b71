//! Reading and writing compressed files. Every member of a file is read.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use bzip2::write::BzEncoder;
use flate2::write::{GzEncoder, ZlibEncoder};
use mr_archive::members;
use mr_core::diagnostic::{Diagnostic, into_io};
use mr_core::location::Location;
use mr_core::properties::classes::Compression::{self, Bzip2, Gzip, Zlib, Zstd};
use mr_core::properties::kinds::Kind;
use mr_core::properties::{COMPRESS_OUTPUT, MAP_MEMORY_MB, OUTPUT_CODEC, Properties};
use zstd::zstd_safe::get_error_name;
use zstd::zstd_safe::zstd_sys::ZSTD_ErrorCode;

use crate::limits::Limits;
use crate::permanent;

pub(crate) const CLASSES: &str = "GzipCodec, BZip2Codec, ZStandardCodec, DefaultCodec";
const READ_BYTES: usize = 64 << 10;
/// The window of zstd's level 19, which any task may use, and the largest that the format has.
const MIN_WINDOW_LOG: u32 = 23;
const MAX_WINDOW_LOG: u32 = 31;

pub(crate) fn extension(codec: Compression) -> &'static str {
    match codec {
        Gzip => ".gz",
        Bzip2 => ".bz2",
        Zstd => ".zst",
        Zlib => ".deflate",
    }
}

/// The extension counts where the first bytes tell nothing.
pub(crate) fn by_extension(location: &Location) -> Result<Option<Compression>> {
    let found = Path::new(location.file_name()).extension().unwrap_or_default().to_ascii_lowercase();
    if let Some(other @ ("snappy" | "lz4" | "xz")) = found.to_str() {
        bail!(
            "the input {location} is compressed with {other}, which mr cannot read\n\
             hint: unpack it, or compress it with gzip, bzip2 or zstd"
        );
    }
    Ok([Gzip, Bzip2, Zstd, Zlib].into_iter().find(|codec| found == extension(*codec)[1..]))
}

pub(crate) fn of_output(settings: &Properties) -> Result<Option<Compression>> {
    let (class, key) = (settings.get(&OUTPUT_CODEC), OUTPUT_CODEC.key());
    let refusal =
        || anyhow!("mr cannot compress the output with {class:?}\nhint: set {key} to one of {CLASSES}");
    settings.get(&COMPRESS_OUTPUT).then(|| Compression::parse(&class).ok_or_else(refusal)).transpose()
}

/// Fails if the job's parts are to be compressed in a way that they cannot be.
pub fn check_output_codec(settings: &Properties) -> Result<()> {
    of_output(settings).map(drop)
}

pub(crate) fn decoder<'a>(
    codec: Compression,
    raw: impl BufRead + 'a,
    limits: Limits,
) -> Result<Box<dyn Read + 'a>> {
    Ok(match codec {
        Gzip => Box::new(members::gzip(raw)),
        Bzip2 => Box::new(members::bzip2(raw)),
        Zlib => Box::new(members::zlib(raw)),
        Zstd => {
            let mut decoder = zstd::Decoder::with_buffer(raw)?;
            decoder.window_log_max(limits.window_bytes.ilog2().clamp(MIN_WINDOW_LOG, MAX_WINDOW_LOG))?;
            Box::new(decoder)
        }
    })
}

/// Its errors hold a `Diagnostic` that names the file.
pub(crate) struct FileDecoder<'a> {
    decoder: Box<dyn Read + 'a>,
    codec: Compression,
    location: Location,
}

impl<'a> FileDecoder<'a> {
    pub fn new(codec: Compression, raw: impl Read + 'a, location: &Location, limits: Limits) -> Result<Self> {
        let decoder = decoder(codec, BufReader::with_capacity(READ_BYTES, raw), limits)?;
        Ok(Self { decoder, codec, location: location.clone() })
    }

    fn damaged(&self, error: &io::Error) -> anyhow::Error {
        let location = &self.location;
        let name = match self.codec {
            Gzip => "gzip",
            Bzip2 => "bzip2",
            Zstd => "zstd",
            Zlib => "zlib",
        };
        // The crate turns zstd's code into its name, and keeps nothing else.
        let window_too_large = ZSTD_ErrorCode::ZSTD_error_frameParameter_windowTooLarge as usize;
        if self.codec == Zstd && error.to_string() == get_error_name(window_too_large.wrapping_neg()) {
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

impl Read for FileDecoder<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.decoder.read(buffer).map_err(|error| {
            let is_from_below = error.raw_os_error().is_some()
                || error.get_ref().is_some_and(|inner| inner.is::<Diagnostic>());
            if is_from_below { error } else { into_io(self.damaged(&error)) }
        })
    }
}

/// It writes to a vector, which its user empties.
pub(crate) enum Encoder {
    Gzip(GzEncoder<Vec<u8>>),
    Bzip2(BzEncoder<Vec<u8>>),
    Zstd(zstd::Encoder<'static, Vec<u8>>),
    Zlib(ZlibEncoder<Vec<u8>>),
}

impl Encoder {
    pub fn new(codec: Compression) -> io::Result<Self> {
        Ok(match codec {
            Gzip => Self::Gzip(GzEncoder::new(Vec::new(), Default::default())),
            Bzip2 => Self::Bzip2(BzEncoder::new(Vec::new(), bzip2::Compression::best())),
            Zlib => Self::Zlib(ZlibEncoder::new(Vec::new(), Default::default())),
            Zstd => {
                let mut encoder = zstd::Encoder::new(Vec::new(), zstd::DEFAULT_COMPRESSION_LEVEL)?;
                encoder.include_checksum(true)?;
                Self::Zstd(encoder)
            }
        })
    }

    /// Gives the compressed bytes that are ready.
    pub fn pack(&mut self, bytes: &[u8]) -> io::Result<&mut Vec<u8>> {
        match self {
            Self::Gzip(encoder) => encoder.write_all(bytes).map(|()| encoder.get_mut()),
            Self::Bzip2(encoder) => encoder.write_all(bytes).map(|()| encoder.get_mut()),
            Self::Zstd(encoder) => encoder.write_all(bytes).map(|()| encoder.get_mut()),
            Self::Zlib(encoder) => encoder.write_all(bytes).map(|()| encoder.get_mut()),
        }
    }

    /// Gives the rest of the stream.
    pub fn finish(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Gzip(encoder) => encoder.finish(),
            Self::Bzip2(encoder) => encoder.finish(),
            Self::Zstd(encoder) => encoder.finish(),
            Self::Zlib(encoder) => encoder.finish(),
        }
    }
}
