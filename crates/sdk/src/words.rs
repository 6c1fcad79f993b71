//! Finding words 64 bytes at a time, which spares a mispredicted branch at the end of each.

use mr_engine::scan::{CHUNK, mask};

use crate::Result;

/// The six bytes of C's `isspace`.
fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

/// Calls `visit` for each run of bytes between ASCII white space, several times faster than `split`.
///
/// ```
/// let mut lengths = Vec::new();
/// mr::for_each_word(b" to  be\tor not", |word| Ok(lengths.push(word.len())))?;
/// assert_eq!(lengths, [2, 2, 2, 3]);
/// # Ok::<_, mr::Error>(())
/// ```
#[inline(always)]
pub fn for_each_word(text: &[u8], mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let (chunks, rest) = text.as_chunks::<CHUNK>();
    let mut last = [b' '; CHUNK];
    last[..rest.len()].copy_from_slice(rest);
    // Where the word that runs on from earlier chunks began.
    let mut open_word = None;
    for index in 0..=chunks.len() {
        let (base, spaces) = (index * CHUNK, mask(chunks.get(index).unwrap_or(&last), is_space));
        let after_space = spaces << 1 | u64::from(open_word.is_none());
        let (mut starts, mut ends) = (!spaces & after_space, spaces & !after_space);
        let mut next_start = || {
            let start = base + starts.trailing_zeros() as usize;
            starts &= starts.wrapping_sub(1);
            start
        };
        let mut start = open_word.unwrap_or_else(&mut next_start);
        while ends != 0 {
            visit(&text[start..base + ends.trailing_zeros() as usize])?;
            ends &= ends - 1;
            start = next_start();
        }
        open_word = (spaces >> (CHUNK - 1) == 0).then_some(start);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_those_of_a_plain_split() {
        let every_byte = (0..=255).flat_map(|byte| [b'x', byte, b'y', b' ']);
        let every_length = (0..200).flat_map(|len| [vec![0xe9; len], vec![b'\n'; len % 70]].concat());
        let text: Vec<u8> = every_byte.chain(every_length).collect();
        for cut in 0..130 {
            let text = &text[cut..text.len() - 2 * cut];
            let mut words = Vec::new();
            let keep = |word: &[u8]| {
                words.push(word.to_vec());
                Ok(())
            };
            for_each_word(text, keep).unwrap();
            let plain = text.split(|byte| b" \t\n\x0b\x0c\r".contains(byte)).filter(|word| !word.is_empty());
            assert_eq!(words, plain.collect::<Vec<_>>());
        }
    }
}
