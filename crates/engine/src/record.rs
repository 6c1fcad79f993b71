//! A record as it lies in sort buffers and segments: two LEB128 lengths, the key, and the value.

use anyhow::Result;

/// The most bytes that the two lengths take.
pub(crate) const MAX_LENGTHS_BYTES: usize = 10;

/// How far past a record's end `write` may write.
pub(crate) const SLACK_BYTES: usize = 16;

pub trait Sink {
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()>;

    fn put_repeated(&mut self, key: &[u8], value: &[u8], count: u32) -> Result<()> {
        (0..count).try_for_each(|_| self.put(key, value))
    }
}

impl<F: FnMut(&[u8], &[u8]) -> Result<()>> Sink for F {
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self(key, value)
    }
}

/// Writes a record at the start of `bytes`, and gives its length.
#[inline(always)]
pub(crate) fn write(bytes: &mut [u8], key: &[u8], value: &[u8]) -> usize {
    let mut at = 0;
    for mut len in [key.len(), value.len()] {
        while len >= 0x80 {
            bytes[at] = len as u8 | 0x80;
            (at, len) = (at + 1, len >> 7);
        }
        bytes[at] = len as u8;
        at += 1;
    }
    for part in [key, value] {
        if part.len() < SLACK_BYTES {
            bytes[at..at + SLACK_BYTES].copy_from_slice(&pack_short(part).to_le_bytes());
        } else {
            bytes[at..at + part.len()].copy_from_slice(part);
        }
        at += part.len();
    }
    at
}

/// As `extend_from_slice`, with no call for a few bytes.
#[inline(always)]
pub(crate) fn extend(bytes: &mut Vec<u8>, more: &[u8]) {
    if more.len() >= SLACK_BYTES {
        return bytes.extend_from_slice(more);
    }
    let end = bytes.len() + more.len();
    bytes.extend_from_slice(&pack_short(more).to_le_bytes());
    bytes.truncate(end);
}

/// Adds a record with no value.
#[inline]
pub(crate) fn append_key(bytes: &mut Vec<u8>, key: &[u8]) {
    let mut len = key.len();
    while len >= 0x80 {
        bytes.push(len as u8 | 0x80);
        len >>= 7;
    }
    bytes.extend([len as u8, 0]);
    bytes.extend_from_slice(key);
}

/// Where the parts of a record begin, and where it ends.
#[derive(Clone, Copy, Default)]
pub(crate) struct Span {
    pub start: usize,
    pub key: usize,
    pub value: usize,
    pub end: usize,
}

impl Span {
    /// For a record that this task has written in memory.
    #[inline(always)]
    pub fn at(bytes: &[u8], start: usize) -> Self {
        Self::parse(bytes, start).expect("a record starts with its lengths")
    }

    /// None if there are no two lengths. The record may still end beyond `bytes`.
    #[inline(always)]
    pub fn parse(bytes: &[u8], start: usize) -> Option<Self> {
        let (key_len, after) = read_length(bytes, start)?;
        let (value_len, key) = read_length(bytes, after)?;
        Some(Self { start, key, value: key + key_len, end: key + key_len + value_len })
    }

    #[inline(always)]
    pub fn key(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.key..self.value]
    }

    #[inline(always)]
    pub fn value(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.value..self.end]
    }

    /// Appends the whole record. To copy too much and cut it off spares a branch on a short one's length.
    #[inline(always)]
    pub fn copy(self, bytes: &[u8], to: &mut Vec<u8>) {
        let end = to.len() + (self.end - self.start);
        match bytes[self.start..].first_chunk::<32>() {
            Some(chunk) if self.end - self.start <= chunk.len() => to.extend_from_slice(chunk),
            _ => to.extend_from_slice(&bytes[self.start..self.end]),
        }
        to.truncate(end);
    }
}

#[inline(always)]
fn read_length(bytes: &[u8], mut at: usize) -> Option<(usize, usize)> {
    let (mut len, mut shift) = (0, 0);
    while *bytes.get(at)? >= 0x80 {
        if shift >= u32::BITS - 7 {
            return None;
        }
        len |= usize::from(bytes[at] & 0x7f) << shift;
        (at, shift) = (at + 1, shift + 7);
    }
    Some((len | usize::from(bytes[at]) << shift, at + 1))
}

/// The first `len` of `bytes`, at most 15, as a little-endian number. It takes no branch on `len`
/// when `bytes` goes on for 16.
#[inline(always)]
pub(crate) fn pack(bytes: &[u8], len: usize) -> u128 {
    const MASKS: [u128; 16] = {
        let (mut masks, mut len) = ([0; 16], 0);
        while len < 16 {
            masks[len] = (1 << (8 * len)) - 1;
            len += 1;
        }
        masks
    };
    match bytes.first_chunk() {
        Some(chunk) => u128::from_le_bytes(*chunk) & MASKS[len % 16],
        None => pack_short(&bytes[..len]),
    }
}

/// Two loads that overlap are much quicker than a copy of unknown length.
#[inline(always)]
fn pack_short(bytes: &[u8]) -> u128 {
    let len = bytes.len();
    if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        u128::from(u64::from_le_bytes(*first)) | u128::from(u64::from_le_bytes(*last)) << (8 * (len - 8))
    } else if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        (u64::from(u32::from_le_bytes(*first)) | u64::from(u32::from_le_bytes(*last)) << (8 * (len - 4)))
            .into()
    } else if len > 0 {
        let byte = |at: usize| u32::from(bytes[at]) << (8 * at);
        (byte(0) | byte(len / 2) | byte(len - 1)).into()
    } else {
        0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packing_agrees_with_a_plain_copy() {
        let bytes: Vec<u8> = (200..220).collect();
        for len in 0..16 {
            let mut plain = [0; 16];
            plain[..len].copy_from_slice(&bytes[..len]);
            for available in len..bytes.len() {
                assert_eq!(pack(&bytes[..available], len), u128::from_le_bytes(plain));
            }
        }
    }

    #[test]
    fn records_of_any_length_read_back() {
        for len in (0..40).chain([127, 128, 16_383, 16_384]) {
            let (key, value) = (vec![1; len], vec![2; len + 1]);
            let mut bytes = vec![9; 1 + MAX_LENGTHS_BYTES + 2 * len + 1 + SLACK_BYTES];
            let end = 1 + write(&mut bytes[1..], &key, &value);
            let (span, mut copy) = (Span::at(&bytes, 1), vec![9]);
            assert_eq!((span.key(&bytes), span.value(&bytes), span.end), (&key[..], &value[..], end));
            span.copy(&bytes, &mut copy);
            assert_eq!(copy, bytes[..end]);
            let mut joined = key.clone();
            extend(&mut joined, &value);
            assert_eq!(joined, [&key[..], &value].concat());
            append_key(&mut copy, &key);
            assert_eq!((Span::at(&copy, end).key(&copy), Span::at(&copy, end).end), (&key[..], copy.len()));
        }
    }
}
