//! What a file holds, by its first bytes.

use std::io::Read;

use mr_core::properties::classes::Compression;

use super::sequence;
use crate::codec;

/// The formats of our field that `infer` lacks.
const SIGNATURES: [(&[u8], &str); 12] = [
    (b"PAR1", "Parquet"),
    (b"PARE", "encrypted Parquet"),
    (b"ORC", "ORC"),
    (b"Obj\x01", "Avro"),
    (b"ARROW1", "Arrow"),
    (b"RCF\x01", "RCFile"),
    (b"\x5d\0\0", "LZMA"),
    (b"\x89LZO\0", "LZO"),
    (b"\x89HDF\r\n", "HDF5"),
    (b"\x93NUMPY", "NumPy"),
    (b"\xff\xfe\0\0", "UTF-32"),
    (b"\0\0\xfe\xff", "UTF-32"),
];

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Content {
    /// Or bytes of no known kind.
    Text,
    Compressed(Compression),
    Utf16,
    Sequence,
    Foreign(&'static str),
}

impl Content {
    pub fn of(block: &[u8]) -> Self {
        let is_utf8 = str::from_utf8(block).err().is_none_or(|error| error.error_len().is_none());
        if is_utf8 && !block.contains(&0) {
            return Self::Text;
        }
        if let Some((_, name)) =
            SIGNATURES.iter().find(|(start, _)| block.starts_with(start)).filter(|_| is_binary(block))
        {
            return Self::Foreign(name);
        }
        match (block, infer::get(block).filter(|kind| kind.matcher_type() != infer::MatcherType::Text)) {
            ([0xff, 0xfe, ..] | [0xfe, 0xff, ..], _) => Self::Utf16,
            // Text in Latin-1 and its like may start with a signature of letters, such as `BM`.
            _ if !is_binary(block) => Self::Text,
            _ if block.starts_with(sequence::MAGIC) => Self::Sequence,
            _ if block.starts_with(codec::SNAPPY_FRAME) => Self::Compressed(Compression::Snappy),
            (_, Some(kind)) => match kind.extension() {
                "gz" => Self::Compressed(Compression::Gzip),
                "bz2" => Self::Compressed(Compression::Bzip2),
                "zst" => Self::Compressed(Compression::Zstd),
                "xz" => Self::Compressed(Compression::Xz),
                "lz4" => Self::Compressed(Compression::Lz4),
                other => Self::Foreign(other),
            },
            // Its header is too short to be proof.
            ([0x78, ..], None) if flate2::read::ZlibDecoder::new(block).read(&mut [0; 256]).is_ok() => {
                Self::Compressed(Compression::Zlib)
            }
            _ => Self::Text,
        }
    }
}

/// Whether it has a control character that no text has. Hive parts its fields with 1 to 3, and others with 28 to 31.
fn is_binary(block: &[u8]) -> bool {
    block.iter().any(|byte| matches!(byte, 0 | 4..=8 | 14..=26))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_text_whatever_it_starts_with() {
        let cut_letter = ["a".repeat(9).as_bytes(), &"é".as_bytes()[..1]].concat();
        for block in [
            &b"PAR1 is a word\n"[..],
            b"BZh91AY&SY\n",
            b"BM\xfcller\n",
            b"ORC \xe9\n",
            b"MZ\x01M\xfcller\n",
            b"x\0\xff\n",
            b"",
            &cut_letter,
        ] {
            assert_eq!(Content::of(block), Content::Text, "{block:?}");
        }
    }

    #[test]
    fn other_kinds_are_known_by_their_first_bytes() {
        let tar = [&b"a.txt"[..], &[0; 252], b"ustar\0", &[0; 300]].concat();
        for (block, content) in [
            (&b"PAR1\x15\x04\x15\0"[..], Content::Foreign("Parquet")),
            (b"PK\x03\x04\x14\0\0\0", Content::Foreign("zip")),
            (b"\xfd7zXZ\0\0", Content::Compressed(Compression::Xz)),
            (&tar, Content::Foreign("tar")),
            (b"\xff\xfe\0\0a\0\0\0", Content::Foreign("UTF-32")),
            (b"\xff\xfea\0", Content::Utf16),
            (b"\x1f\x8b\x08\0", Content::Compressed(Compression::Gzip)),
        ] {
            assert_eq!(Content::of(block), content);
        }
    }
}
