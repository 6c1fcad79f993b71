//! Hadoop's own framing of Snappy and LZ4. A block is its unpacked length, and then packed pieces that each follow their
//! length. Lengths are big-endian 32-bit words.

use std::io::{self, BufRead, Cursor, Read, Write};

/// It fits Hadoop's buffer of 256 KiB even where packing makes it longer.
const BLOCK_BYTES: usize = 128 << 10;
const MAX_BLOCK_BYTES: usize = 64 << 20;

#[derive(Clone, Copy)]
pub(crate) enum Packing {
    Snappy,
    Lz4,
}

pub(crate) struct BlockReader<R> {
    packing: Packing,
    raw: R,
    block: Cursor<Vec<u8>>,
}

impl<R: BufRead> BlockReader<R> {
    pub fn new(packing: Packing, raw: R) -> Self {
        Self { packing, raw, block: Cursor::default() }
    }

    fn length(&mut self) -> io::Result<usize> {
        let mut word = [0; 4];
        self.raw.read_exact(&mut word)?;
        Some(u32::from_be_bytes(word) as usize)
            .filter(|len| *len <= MAX_BLOCK_BYTES)
            .ok_or_else(|| io::Error::other("a block is too long"))
    }

    fn read_block(&mut self) -> io::Result<Vec<u8>> {
        let (mut block, mut filled) = (vec![0; self.length()?], 0);
        while filled < block.len() {
            let mut packed = vec![0; self.length()?];
            self.raw.read_exact(&mut packed)?;
            filled += match self.packing {
                Packing::Snappy => snap::raw::Decoder::new().decompress(&packed, &mut block[filled..])?,
                Packing::Lz4 => lz4_flex::block::decompress_into(&packed, &mut block[filled..])
                    .map_err(io::Error::other)?,
            };
        }
        Ok(block)
    }
}

impl<R: BufRead> Read for BlockReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.block.fill_buf()?.is_empty() && !self.raw.fill_buf()?.is_empty() {
            self.block = Cursor::new(self.read_block()?);
        }
        self.block.read(buffer)
    }
}

pub(crate) struct BlockWriter {
    packing: Packing,
    waiting: Vec<u8>,
    pub packed: Vec<u8>,
}

impl BlockWriter {
    pub fn new(packing: Packing) -> Self {
        Self { packing, waiting: Vec::new(), packed: Vec::new() }
    }
}

impl Write for BlockWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = self.waiting.write(&bytes[..bytes.len().min(BLOCK_BYTES - self.waiting.len())])?;
        if self.waiting.len() == BLOCK_BYTES {
            self.flush()?;
        }
        Ok(len)
    }

    /// Ends the block.
    fn flush(&mut self) -> io::Result<()> {
        if self.waiting.is_empty() {
            return Ok(());
        }
        let piece = match self.packing {
            Packing::Snappy => snap::raw::Encoder::new().compress_vec(&self.waiting)?,
            Packing::Lz4 => lz4_flex::block::compress(&self.waiting),
        };
        self.packed
            .extend([self.waiting.len(), piece.len()].map(|len| (len as u32).to_be_bytes()).as_flattened());
        self.packed.extend(piece);
        self.waiting.clear();
        Ok(())
    }
}
