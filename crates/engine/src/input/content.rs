//! Getting at the text of an input, through any layers of compression and encoding around it.

use std::io::{BufRead, BufReader, Cursor, Read};
use std::ops::Range;

use anyhow::Result;
use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::memchr;
use mr_core::ids::TaskKind;
use mr_core::location::Location;
use mr_core::properties::classes::{Compression, InputFormat};
use mr_core::properties::{ENCODING, HADOOP_COMPATIBLE, Properties, RAW_INPUT};
use mr_core::task::InputFile;

use super::sequence::{self, SequenceFile};
use super::signatures::Content;
use super::source::cannot_read;
use super::{Layout, Source};
use crate::codec::{self, FileDecoder};
use crate::limits::Limits;
use crate::{Control, permanent};

pub(super) const BOM: &[u8] = b"\xef\xbb\xbf";
/// A first block. It is enough for every signature.
const BLOCK_BYTES: u64 = 4 << 10;
const SCAN_BYTES: usize = 128 << 10;
/// Such as UTF-16 in gzip in gzip. A file can also unpack to itself.
const MAX_LAYERS: usize = 4;

/// As an error's context, it tells that the file is no text, but can be read in another way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Holds {
    #[error("cannot read Parquet as text")]
    Parquet,
    #[error("cannot read an archive here")]
    Archive,
}

impl Holds {
    pub fn of(error: &anyhow::Error) -> Option<Self> {
        error.downcast_ref().copied()
    }
}

/// A piece of a file, ready to be cut into records.
pub(crate) struct Text<'a> {
    pub reader: Box<dyn Read + 'a>,
    /// It was unpacked, so it can only be read from its start to its end.
    pub is_whole: bool,
    /// Whether a CR with no LF after it ends a line.
    pub cr_ends_line: bool,
}

impl<'a> Text<'a> {
    /// From the start of `range` on. Only a file that is not unpacked has pieces that start elsewhere than at 0.
    pub fn open(source: Source<'a>, range: Range<u64>) -> Result<Self> {
        let is_hadoops = source.layout.settings.get(&HADOOP_COMPATIBLE);
        if range.start > 0 {
            let cr_ends_line = is_hadoops || source.file.cr_ends_line;
            return Ok(Self { reader: source.raw(range)?, is_whole: false, cr_ends_line });
        }
        let (block, rest, is_whole) = unpack(source, range)?;
        let cr_ends_line = match (source.layout.record_len, &source.layout.delimiter) {
            (None, None) if is_hadoops => true,
            (None, None) if block.contains(&b'\n') => false,
            (None, None) if (block.len() as u64) < BLOCK_BYTES => block.contains(&b'\r'),
            (None, None) => has_only_cr(source)?,
            _ => false,
        };
        Ok(Self { reader: Box::new(Cursor::new(block).chain(rest)), is_whole, cr_ends_line })
    }
}

/// The file as its later pieces need to know it, or None if it cannot be cut. It may read the file's start.
pub(crate) fn to_cut(file: &InputFile, layout: &Layout) -> Result<Option<InputFile>> {
    if layout.codec_by_name(file).is_some() {
        return Ok(None);
    }
    if layout.format == InputFormat::SequenceFile || layout.record_len.is_some() {
        return Ok(Some(file.clone()));
    }
    let control = &Control::default();
    match Text::open(Source::new(file, layout, control), 0..0) {
        Err(error) if Holds::of(&error).is_some() => Ok(None),
        text => text.map(|text| {
            (!text.is_whole).then(|| InputFile { cr_ends_line: text.cr_ends_line, ..file.clone() })
        }),
    }
}

/// Whether it is bzip2 right around text whose lines end in LF.
pub(super) fn is_bzip2_of_lines(source: Source) -> Result<bool> {
    let first_block = |reader: &mut dyn Read| {
        let mut block = Vec::new();
        reader.take(BLOCK_BYTES).read_to_end(&mut block).map(|_| block).map_err(|error| source.explain(error))
    };
    if source.layout.settings.get(&RAW_INPUT)
        || Content::of(&first_block(&mut source.raw(0..0)?)?) != Content::Compressed(Compression::Bzip2)
    {
        return Ok(false);
    }
    let block = first_block(&mut FileDecoder::new(
        Compression::Bzip2,
        source.raw(0..0)?,
        &source.file.location,
        source.layout.limits,
    )?)?;
    Ok(Content::of(&block) == Content::Text && block.contains(&b'\n'))
}

/// The text in a file that may be compressed, with a line for each record of a SequenceFile. Other bytes come as they are.
pub fn decompress<'a>(
    location: &Location,
    mut raw: impl Read + 'a,
    settings: &Properties,
) -> Result<Box<dyn Read + 'a>> {
    let (mut start, limits) = (Vec::new(), Limits::new(settings, TaskKind::Map));
    raw.by_ref().take(sequence::MAGIC.len() as u64).read_to_end(&mut start)?;
    // A SequenceFile is often named after the codec of its records.
    let by_name = if start == sequence::MAGIC { None } else { codec::by_extension(location) };
    let (block, rest, _) =
        take_off_layers(Box::new(Cursor::new(start).chain(raw)), location, limits, by_name, None)?;
    Ok(Box::new(Cursor::new(block).chain(rest)))
}

/// The first block of the text, the rest, and whether any layer was taken off.
type Unpacked<'a> = (Vec<u8>, Box<dyn Read + 'a>, bool);

fn unpack<'a>(source: Source<'a>, range: Range<u64>) -> Result<Unpacked<'a>> {
    let Source { file, layout, .. } = source;
    take_off_layers(
        source.raw(range)?,
        &file.location,
        layout.limits,
        layout.codec_by_name(file),
        Some(source),
    )
}

/// `source` is None outside a job.
fn take_off_layers<'a>(
    mut reader: Box<dyn Read + 'a>,
    location: &Location,
    limits: Limits,
    mut by_name: Option<Compression>,
    source: Option<Source<'a>>,
) -> Result<Unpacked<'a>> {
    // Records of one length may hold any bytes.
    let is_raw = source
        .is_some_and(|Source { layout, .. }| layout.settings.get(&RAW_INPUT) || layout.record_len.is_some());
    let explain = |error| match source {
        Some(source) => source.explain(error),
        None => cannot_read(location, error),
    };
    let mut encoding = source
        .and_then(|source| source.layout.settings.get(&ENCODING))
        .filter(|encoding| encoding.name() != "UTF-8");
    for layers in 0..=MAX_LAYERS {
        let mut block = Vec::with_capacity(BLOCK_BYTES as usize);
        reader.by_ref().take(BLOCK_BYTES).read_to_end(&mut block).map_err(explain)?;
        let content = if is_raw { Content::Text } else { Content::of(&block) };
        let all = |block, rest| Box::new(Cursor::new(block).chain(rest));
        // A log that was rotated while it was empty may be a `.gz` of no bytes.
        reader = match (content, by_name.take().filter(|_| !block.is_empty())) {
            // Hadoop's framing has no signature, and its first length may look like that of another kind.
            (
                Content::Foreign(_) | Content::Utf16,
                Some(codec @ (Compression::Snappy | Compression::Lz4)),
            ) => Box::new(FileDecoder::new(codec, all(block, reader), location, limits)?),
            (Content::Text | Content::Utf16, None) if encoding.is_some() => {
                let mut decoding = DecodeReaderBytesBuilder::new();
                Box::new(decoding.encoding(encoding.take()).bom_override(true).build(all(block, reader)))
            }
            (Content::Foreign(_) | Content::Utf16, _) if source.is_none() => {
                return Ok((block, reader, layers > 0));
            }
            (Content::Text, None) => return Ok((block, reader, layers > 0)),
            (Content::Text, Some(codec)) | (Content::Compressed(codec), _) => {
                Box::new(FileDecoder::new(codec, all(block, reader), location, limits)?)
            }
            (Content::Utf16, _) => Box::new(DecodeReaderBytesBuilder::new().build(all(block, reader))),
            (Content::Sequence, _) => {
                // Once unpacked, its records may reach past the file's length.
                let source = source.filter(|_| layers == 0);
                SequenceFile::new(all(block, reader), location, limits, source)?.into_lines()
            }
            (Content::Foreign(kind), _) => {
                let refusal = permanent(format!(
                    "the input {location} holds {kind} data, which mr cannot read as text\n\
                     hint: {}; to read the bytes of every input as they are, pass -D {}=true",
                    if kind == "Parquet" && layers == 0 {
                        "pass --input-format parquet"
                    } else {
                        "unpack or convert it first"
                    },
                    RAW_INPUT.key()
                ));
                let is_spreadsheet =
                    [".xlsx", ".ods"].iter().any(|end| location.to_string().to_lowercase().ends_with(end));
                return Err(match (kind, layers) {
                    ("Parquet", 0) => refusal.context(Holds::Parquet),
                    ("zip", 0) | ("tar", 0 | 1) if !is_spreadsheet => refusal.context(Holds::Archive),
                    _ => refusal,
                });
            }
        };
    }
    Err(permanent(format!("the input {location} is packed over {MAX_LAYERS} times\nhint: unpack it first")))
}

/// Reads up to the first LF.
fn has_only_cr(source: Source) -> Result<bool> {
    let (block, rest, _) = unpack(source, 0..0)?;
    let mut reader = BufReader::with_capacity(SCAN_BYTES, Cursor::new(block).chain(rest));
    let (mut has_cr, mut seen) = (false, 0);
    // A first line that is too long fails whatever ends it.
    while has_cr || seen <= source.layout.limits.record_bytes {
        source.control.tick()?;
        let bytes = reader.fill_buf().map_err(|error| source.explain(error))?;
        if bytes.is_empty() || memchr(b'\n', bytes).is_some() {
            return Ok(has_cr && bytes.is_empty());
        }
        let len = bytes.len();
        (has_cr, seen) = (has_cr || memchr(b'\r', bytes).is_some(), seen + len);
        reader.consume(len);
    }
    Ok(false)
}
