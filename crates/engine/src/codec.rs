//! Reading and writing compressed files. Every member of a file is read.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use bzip2::write::BzEncoder;
use flate2::write::{GzEncoder, ZlibEncoder};
use lzma_rust2::{XzOptions, XzWriter};
use mr_archive::members;
use mr_core::diagnostic::{Diagnostic, into_io};
use mr_core::location::Location;
use mr_core::properties::classes::Compression::{self, Bzip2, Gzip, Lz4, Snappy, Xz, Zlib, Zstd};
use mr_core::properties::classes::OutputFormat;
use mr_core::properties::kinds::Kind;
use mr_core::properties::{
    COMPRESS_OUTPUT, MAP_MEMORY_MB, OUTPUT_CODEC, OUTPUT_FORMAT, OUTPUT_LEVEL, Properties,
};
use zstd::zstd_safe::get_error_name;
use zstd::zstd_safe::zstd_sys::ZSTD_ErrorCode;

use crate::hadoop_blocks::{BlockReader, BlockWriter, Packing};
use crate::limits::Limits;
use crate::permanent;

pub(crate) const CLASSES: &str = "GzipCodec, BZip2Codec, ZStandardCodec, DefaultCodec, SnappyCodec, Lz4Codec";
/// How the standard frames start. Hadoop has a framing of its own.
pub(crate) const SNAPPY_FRAME: &[u8] = b"\xff\x06\0\0sNaPpY";
const LZ4_FRAME: &[u8] = b"\x04\x22\x4d\x18";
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
        Snappy => ".snappy",
        Lz4 => ".lz4",
        Xz => ".xz",
    }
}

/// The extension counts where the first bytes tell nothing.
pub(crate) fn by_extension(location: &Location) -> Option<Compression> {
    let found = Path::new(location.file_name()).extension().unwrap_or_default().to_ascii_lowercase();
    [Gzip, Bzip2, Zstd, Zlib, Snappy, Lz4, Xz].into_iter().find(|codec| found == extension(*codec)[1..])
}

/// With its level, if one is set. It fails if the job's parts cannot be compressed so.
pub(crate) fn of_output(settings: &Properties) -> Result<Option<(Compression, Option<u32>)>> {
    let (format, level) = (settings.get(&OUTPUT_FORMAT), settings.get(&OUTPUT_LEVEL));
    if !settings.get(&COMPRESS_OUTPUT) {
        return Ok(
            (format == OutputFormat::Parquet && !settings.is_set(&COMPRESS_OUTPUT)).then_some((Snappy, None))
        );
    }
    let (class, key) = (settings.get(&OUTPUT_CODEC), OUTPUT_CODEC.key());
    let codec = Compression::parse(&class).ok_or_else(|| {
        anyhow!("mr cannot compress the output with {class:?}\nhint: set {key} to one of {CLASSES}")
    })?;
    ensure!(
        !matches!((format, codec), (OutputFormat::Parquet, Bzip2 | Xz) | (OutputFormat::SequenceFile, Xz)),
        "this output format has no {class}\nhint: pass --compress zstd, gzip or snappy"
    );
    let (most, levels) = match codec {
        Snappy | Lz4 => (0, "no levels"),
        Zstd => (19, "the levels 1 to 19"),
        _ => (9, "the levels 1 to 9"),
    };
    ensure!(level.is_none_or(|level| level <= most), "{class} has {levels}\nhint: leave the level out");
    Ok(Some((codec, level)))
}

pub(crate) fn decoder<'a>(
    codec: Compression,
    mut raw: impl BufRead + 'a,
    limits: Limits,
) -> Result<Box<dyn Read + 'a>> {
    Ok(match codec {
        Gzip => Box::new(members::gzip(raw)),
        Bzip2 => Box::new(members::bzip2(raw)),
        Zlib => Box::new(members::zlib(raw)),
        Xz => Box::new(members::xz(raw, limits.window_bytes.max(1 << (MIN_WINDOW_LOG + 1)))),
        Snappy if raw.fill_buf()?.starts_with(SNAPPY_FRAME) => Box::new(snap::read::FrameDecoder::new(raw)),
        Snappy => Box::new(BlockReader::new(Packing::Snappy, raw)),
        Lz4 if raw.fill_buf()?.starts_with(LZ4_FRAME) => Box::new(members::lz4(raw)),
        Lz4 => Box::new(BlockReader::new(Packing::Lz4, raw)),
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
}

/// Says what a decoder's error means, unless it has come from the file below.
pub(crate) fn explain(codec: Compression, location: &Location, error: io::Error) -> io::Error {
    let is_from_below =
        error.raw_os_error().is_some() || error.get_ref().is_some_and(|inner| inner.is::<Diagnostic>());
    if is_from_below { error } else { into_io(damaged(codec, location, &error)) }
}

fn damaged(codec: Compression, location: &Location, error: &io::Error) -> anyhow::Error {
    let name = format!("{codec:?}").to_lowercase();
    // The crate turns zstd's code into its name, and keeps nothing else.
    let window_too_large = ZSTD_ErrorCode::ZSTD_error_frameParameter_windowTooLarge as usize;
    if error.kind() == io::ErrorKind::OutOfMemory
        || error.to_string() == get_error_name(window_too_large.wrapping_neg())
    {
        return permanent(format!(
            "the input {location} needs more memory to unpack than a map has to spare\n\
                 hint: raise {} to 8 times the window that `zstd -lv` or `xz -lvv` shows",
            MAP_MEMORY_MB.key()
        ));
    }
    permanent(format!(
        "the input {location} is damaged or cut short: {name} says \"{error}\"\n\
             hint: copy the file again; if it is not {name} data, change its extension, or pass -D mr.input.raw=true"
    ))
}

impl Read for FileDecoder<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.decoder.read(buffer).map_err(|error| explain(self.codec, &self.location, error))
    }
}

/// It writes to a vector, which its user empties.
pub(crate) enum Encoder {
    Gzip(GzEncoder<Vec<u8>>),
    Bzip2(BzEncoder<Vec<u8>>),
    Zstd(zstd::Encoder<'static, Vec<u8>>),
    Zlib(ZlibEncoder<Vec<u8>>),
    Xz(Box<XzWriter<Vec<u8>>>),
    Blocks(BlockWriter),
}

impl Encoder {
    pub fn new(codec: Compression, level: Option<u32>) -> io::Result<Self> {
        let deflate = level.map(flate2::Compression::new).unwrap_or_default();
        Ok(match codec {
            Gzip => Self::Gzip(GzEncoder::new(Vec::new(), deflate)),
            Bzip2 => Self::Bzip2(BzEncoder::new(Vec::new(), bzip2::Compression::new(level.unwrap_or(9)))),
            Zlib => Self::Zlib(ZlibEncoder::new(Vec::new(), deflate)),
            Xz => Self::Xz(XzWriter::new(Vec::new(), XzOptions::with_preset(level.unwrap_or(6)))?.into()),
            Snappy => Self::Blocks(BlockWriter::new(Packing::Snappy)),
            Lz4 => Self::Blocks(BlockWriter::new(Packing::Lz4)),
            Zstd => {
                let mut encoder = zstd::Encoder::new(
                    Vec::new(),
                    level.map_or(zstd::DEFAULT_COMPRESSION_LEVEL, u32::cast_signed),
                )?;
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
            Self::Xz(encoder) => encoder.write_all(bytes).map(|()| encoder.inner_mut()),
            Self::Blocks(encoder) => encoder.write_all(bytes).map(|()| &mut encoder.packed),
        }
    }

    /// Gives the rest of the stream.
    pub fn finish(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Gzip(encoder) => encoder.finish(),
            Self::Bzip2(encoder) => encoder.finish(),
            Self::Zstd(encoder) => encoder.finish(),
            Self::Zlib(encoder) => encoder.finish(),
            Self::Xz(encoder) => encoder.finish(),
            Self::Blocks(mut encoder) => encoder.flush().map(|()| encoder.packed),
        }
    }
}
