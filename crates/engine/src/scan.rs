//! Finding bytes 64 at a time. Where they lie close together, that beats a call of `memchr` for each.

use anyhow::Result;
use memchr::memchr_iter;

pub const CHUNK: usize = 64;

/// A bit for each byte that passes the test.
#[inline(always)]
pub fn mask(chunk: &[u8; CHUNK], test: impl Fn(u8) -> bool) -> u64 {
    // The compiler vectorises the comparisons. The multiplication gathers eight of them into a byte.
    let flags = chunk.map(|byte| u8::from(test(byte)));
    let gather = |flags: &[u8; 8]| u64::from_le_bytes(*flags).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    flags.as_chunks().0.iter().rev().fold(0, |bits, flags| bits << 8 | gather(flags))
}

/// The lines of a block, without their ends.
#[inline]
pub fn lines(block: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr_iter(b'\n', block).map(move |end| &block[std::mem::replace(&mut start, end + 1)..end])
}

pub(crate) fn count_lines(block: &[u8]) -> u64 {
    memchr_iter(b'\n', block).count() as u64
}

/// Gives each whole line up to its first `separator`, and what follows that if there is one.
#[inline(always)]
pub(crate) fn cut_lines(
    block: &[u8],
    separator: u8,
    mut visit: impl FnMut(&[u8], Option<&[u8]>) -> Result<()>,
) -> Result<()> {
    let (chunks, rest) = block.as_chunks::<CHUNK>();
    let mut last = [0; CHUNK];
    last[..rest.len()].copy_from_slice(rest);
    let (mut start, mut cut) = (0, None);
    for (index, chunk) in chunks.iter().chain([&last]).enumerate() {
        let (mut ends, mut cuts) = (mask(chunk, |byte| byte == b'\n'), mask(chunk, |byte| byte == separator));
        let first_of = |bits: u64| (bits != 0).then(|| index * CHUNK + bits.trailing_zeros() as usize);
        while let Some(end) = first_of(ends) {
            match cut.take().or(first_of(cuts)).filter(|cut| *cut < end) {
                Some(cut) => visit(&block[start..cut], Some(&block[cut + 1..end]))?,
                None => visit(&block[start..end], None)?,
            }
            // Clears the bits up to this line's end.
            cuts &= ends ^ ends.wrapping_neg();
            (start, ends) = (end + 1, ends & (ends - 1));
        }
        cut = cut.or(first_of(cuts));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_cut_as_by_a_plain_split() {
        let line = |n: usize| {
            ["k".repeat(n * 7 % 150), "\tv".repeat(n % 4), "\0".repeat(n % 70), "\n".into()].concat()
        };
        for (count, separator) in [(0, '\t'), (1, '\t'), (700, '\t'), (700, '\0'), (700, '\n')] {
            let (text, mut found) = (String::from_iter((0..count).map(line)), Vec::new());
            let keep = |key: &[u8], value: Option<&[u8]>| {
                found.push((key.to_vec(), value.map(Vec::from)));
                Ok(())
            };
            cut_lines(text.as_bytes(), separator as u8, keep).unwrap();
            let plain = text.lines().map(|line| match line.split_once(separator) {
                Some((key, value)) => (key.into(), Some(value.into())),
                None => (line.into(), None),
            });
            assert_eq!(found, plain.collect::<Vec<_>>());
        }
    }
}
