//! Compressing the blocks of a map's output. A packed block is the length of its records, as a little-endian 32-bit word,
//! and then a zstd frame or an LZ4 block.

use std::cell::RefCell;
use std::io;

use mr_core::properties::classes::Compression;
use mr_core::properties::kinds::Kind;
use mr_core::properties::{COMPRESS_MAP_OUTPUT, MAP_OUTPUT_CODEC, Properties};
use zstd::zstd_safe::{CCtx, DCtx};

const ZSTD_LEVEL: i32 = 1;
/// A longer block is one long record, of which a task has no room for another copy.
pub(crate) const MAX_PACKED_BYTES: usize = 1 << 20;

thread_local! {
    static PACKER: RefCell<CCtx<'static>> = CCtx::create().into();
    static UNPACKER: RefCell<DCtx<'static>> = DCtx::create().into();
}

/// With its number in a block's header.
#[derive(Clone, Copy)]
pub(crate) enum BlockCodec {
    Zstd = 1,
    Lz4 = 2,
}

impl BlockCodec {
    pub fn of_map_output(settings: &Properties) -> Option<Self> {
        settings.get(&COMPRESS_MAP_OUTPUT).then(|| {
            match Compression::parse(&settings.get(&MAP_OUTPUT_CODEC)) {
                Some(Compression::Zstd) => Self::Zstd,
                _ => Self::Lz4,
            }
        })
    }

    pub fn numbered(number: u32) -> Option<Self> {
        [Self::Zstd, Self::Lz4].into_iter().find(|codec| *codec as u32 == number)
    }

    /// None unless that saves room.
    pub fn pack(self, records: &[u8]) -> Option<Vec<u8>> {
        if records.len() > MAX_PACKED_BYTES {
            return None;
        }
        let mut packed = vec![0; size_of::<u32>() + lz4_flex::block::get_maximum_output_size(records.len())];
        let (len, room) = packed.split_first_chunk_mut()?;
        *len = (records.len() as u32).to_le_bytes();
        let used = match self {
            Self::Zstd => PACKER.with_borrow_mut(|packer| packer.compress(room, records, ZSTD_LEVEL)).ok()?,
            Self::Lz4 => lz4_flex::block::compress_into(records, room).ok()?,
        };
        packed.truncate(size_of::<u32>() + used);
        Some(packed).filter(|packed| packed.len() < records.len())
    }

    /// Replaces what `records` holds, and leaves room for `spare` more.
    pub fn unpack(self, packed: &[u8], records: &mut Vec<u8>, spare: usize) -> io::Result<()> {
        let damaged = || io::Error::other("a block cannot be unpacked");
        let (len, packed) = packed.split_first_chunk().ok_or_else(damaged)?;
        let len = Some(u32::from_le_bytes(*len) as usize).filter(|len| (1..=MAX_PACKED_BYTES).contains(len));
        let len = len.ok_or_else(damaged)?;
        records.reserve_exact((len + spare).saturating_sub(records.len()));
        records.resize(len, 0);
        let unpacked = match self {
            Self::Zstd => {
                UNPACKER.with_borrow_mut(|unpacker| unpacker.decompress(&mut records[..], packed)).ok()
            }
            Self::Lz4 => lz4_flex::block::decompress_into(packed, records).ok(),
        };
        if unpacked == Some(len) { Ok(()) } else { Err(damaged()) }
    }
}
