//! Writing a SequenceFile of `Text` keys and values. With a codec, it has compressed blocks. `input/sequence.rs` has the layout.

use anyhow::Result;
use mr_core::properties::LAZY_OUTPUT;
use mr_core::properties::classes::Compression;

use super::file::OutputFile;
use super::format::{OutputFormat, sides};
use crate::Context;
use crate::codec::{self, Encoder};
use crate::input::sequence::{ESCAPE, MAGIC};
use crate::writable::hadoop_varint;

/// Between two syncs.
const BLOCK_BYTES: usize = 100 << 10;
const TEXT: &str = "org.apache.hadoop.io.Text";

pub(super) struct SequenceOutput<'a> {
    context: &'a Context<'a>,
    name: String,
    codec: Option<(Compression, Option<u32>)>,
    /// With its mark.
    file: Option<(OutputFile<'a>, [u8; 16])>,
    /// The keys' lengths, the keys, the values' lengths and the values. With no codec, the first holds the records.
    block: [Vec<u8>; 4],
    records: u32,
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&hadoop_varint(bytes.len() as u32), bytes].concat()
}

impl<'a> SequenceOutput<'a> {
    pub fn new(context: &'a Context<'a>, name: String) -> Result<Self> {
        Ok(Self {
            context,
            name,
            codec: codec::of_output(context.settings)?,
            file: None,
            block: Default::default(),
            records: 0,
        })
    }

    fn header(&self, mark: [u8; 16]) -> Vec<u8> {
        let class = self.codec.map(|(codec, _)| match codec {
            Compression::Gzip => "GzipCodec",
            Compression::Bzip2 => "BZip2Codec",
            Compression::Zstd => "ZStandardCodec",
            Compression::Snappy => "SnappyCodec",
            Compression::Lz4 => "Lz4Codec",
            Compression::Zlib | Compression::Xz => "DefaultCodec",
        });
        let (text, flags) = (sized(TEXT.as_bytes()), [u8::from(class.is_some()); 2]);
        let class = class
            .map(|class| sized(format!("org.apache.hadoop.io.compress.{class}").as_bytes()))
            .unwrap_or_default();
        [&MAGIC[..], &text, &text, &flags, &class, &[0; 4], &mark].concat()
    }

    fn write_block(&mut self) -> Result<()> {
        let (mut file, mark) = match self.file.take() {
            Some(begun) => begun,
            None => {
                // Not random, so that every run writes the same bytes, and yet no value of this file can foresee it.
                let start = self.block.concat();
                let quarters = [0, 1, 2, 3].map(|quarter| {
                    crc32fast::hash(
                        &[self.name.as_bytes(), &start[start.len() * quarter / 4..], &[quarter as u8]]
                            .concat(),
                    )
                });
                let (mut file, mark) = (
                    OutputFile::create(self.context, self.name.clone())?,
                    bytemuck::cast(quarters.map(u32::to_le_bytes)),
                );
                file.write(&self.header(mark))?;
                (file, mark)
            }
        };
        let (block, records) = (std::mem::take(&mut self.block), std::mem::take(&mut self.records));
        let mut bytes = [&ESCAPE[..], &mark].concat();
        match self.codec {
            _ if records == 0 => bytes.clear(),
            None => bytes.extend(&block[0]),
            Some((codec, level)) => {
                bytes.extend(hadoop_varint(records));
                for part in block {
                    let mut encoder = Encoder::new(codec, level)?;
                    encoder.pack(&part)?;
                    bytes.extend(sized(&encoder.finish()?));
                }
            }
        }
        file.write(&bytes)?;
        self.file = Some((file, mark));
        Ok(())
    }
}

impl OutputFormat for SequenceOutput<'_> {
    fn write(&mut self, records: &[u8]) -> Result<()> {
        let mut sides = sides(records).map(sized);
        while let (Some(key), Some(value)) = (sides.next(), sides.next()) {
            if self.codec.is_some() {
                let parts = [hadoop_varint(key.len() as u32), key, hadoop_varint(value.len() as u32), value];
                self.block.iter_mut().zip(parts).for_each(|(all, part)| all.extend(part));
            } else {
                let lens = [key.len() + value.len(), key.len()].map(|len| (len as u32).to_be_bytes());
                [lens.as_flattened(), &key, &value]
                    .into_iter()
                    .for_each(|part| self.block[0].extend_from_slice(part));
            }
            self.records += 1;
            if self.block.iter().map(Vec::len).sum::<usize>() >= BLOCK_BYTES {
                self.write_block()?;
            }
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        if self.records > 0 || !self.context.settings.get(&LAZY_OUTPUT) {
            self.write_block()?;
        }
        self.file.map_or(Ok(()), |(file, _)| file.finish())
    }
}
