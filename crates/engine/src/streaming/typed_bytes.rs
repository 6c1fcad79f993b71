//! Hadoop's `typedbytes`: a type code, then a big-endian payload.

use anyhow::{Result, bail, ensure};

use crate::writable::{java_float, print_hex};

pub(super) const BYTES: u8 = 0;
const BYTE: u8 = 1;
const BOOL: u8 = 2;
const INT: u8 = 3;
pub(super) const LONG: u8 = 4;
const FLOAT: u8 = 5;
const DOUBLE: u8 = 6;
pub(super) const STRING: u8 = 7;
const VECTOR: u8 = 8;
const LIST: u8 = 9;
const MAP: u8 = 10;
const END_OF_LIST: u8 = 255;
const MAX_DEPTH: usize = 100;

/// The four-byte length or count that `bytes` starts with. None until they are all there.
pub(super) fn length(bytes: &[u8]) -> Result<Option<usize>> {
    let Some(length) = bytes.first_chunk().copied().map(i32::from_be_bytes) else { return Ok(None) };
    ensure!(length >= 0, "it has the length {length}");
    Ok(Some(length as usize))
}

/// The length of the first item. None if it goes on past the end of `bytes`.
pub(super) fn measure(bytes: &[u8], depth: usize) -> Result<Option<usize>> {
    ensure!(depth <= MAX_DEPTH, "it nests more than {MAX_DEPTH} deep");
    let Some((&code, payload)) = bytes.split_first() else { return Ok(None) };
    let items = |mut end: usize, count: Option<usize>| {
        let mut done = 0;
        while count.map_or(bytes.get(end) != Some(&END_OF_LIST), |count| done < count) {
            let Some(len) = measure(&bytes[end..], depth + 1)? else { return Ok(None) };
            (end, done) = (end + len, done + 1);
        }
        anyhow::Ok(Some(end + usize::from(count.is_none())))
    };
    let len = match code {
        BYTE | BOOL => Some(2),
        INT | FLOAT => Some(5),
        LONG | DOUBLE => Some(9),
        // Programs may give their own meaning to the codes from 50 to 200.
        BYTES | STRING | 50..=200 => length(payload)?.map(|len| 5 + len),
        VECTOR | MAP => match length(payload)? {
            Some(count) => items(5, Some(if code == MAP { 2 * count } else { count }))?,
            None => None,
        },
        LIST => items(1, None)?,
        _ => bail!("{code} is no type code"),
    };
    Ok(len.filter(|len| *len <= bytes.len()))
}

/// Appends Java's text for an item that `measure` has passed.
pub(super) fn print(item: &[u8], text: &mut Vec<u8>) {
    fn take<const N: usize>(payload: &[u8]) -> [u8; N] {
        payload.first_chunk().copied().unwrap_or([0; N])
    }
    let Some((&code, payload)) = item.split_first() else { return };
    let content = payload.get(4..).unwrap_or_default();
    let scalar = match code {
        BYTE => i8::from_be_bytes(take(payload)).to_string(),
        BOOL => (take(payload) != [0]).to_string(),
        INT => i32::from_be_bytes(take(payload)).to_string(),
        LONG => i64::from_be_bytes(take(payload)).to_string(),
        FLOAT => java_float(f32::from_be_bytes(take(payload))),
        DOUBLE => java_float(f64::from_be_bytes(take(payload))),
        STRING => return text.extend_from_slice(content),
        VECTOR | MAP => return print_items(content, code == MAP, text),
        LIST => return print_items(payload, false, text),
        _ => return print_hex(content, b"", text),
    };
    text.extend_from_slice(scalar.as_bytes());
}

fn print_items(mut items: &[u8], is_map: bool, text: &mut Vec<u8>) {
    text.push(if is_map { b'{' } else { b'[' });
    for index in 0.. {
        let Ok(Some(len)) = measure(items, 0) else { break };
        text.extend_from_slice(match index {
            0 => b"",
            _ if is_map && index % 2 == 1 => b"=",
            _ => b", ",
        });
        print(&items[..len], text);
        items = &items[len..];
    }
    text.push(if is_map { b'}' } else { b']' });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_items_are_measured_once_whole_and_printed_as_in_java() {
        let item = b"\x0a\0\0\0\x01\x07\0\0\0\x01k\x09\x02\x01\x08\0\0\0\x02\x01\xff\0\0\0\0\x01\xab\x05\x3f\x80\0\0\xff";
        for len in 0..item.len() {
            assert_eq!(measure(&item[..len], 0).unwrap(), None);
        }
        assert_eq!(measure(&[&item[..], b"more"].concat(), 0).unwrap(), Some(item.len()));
        let mut text = Vec::new();
        print(item, &mut text);
        assert_eq!(text, b"{k=[true, [-1, ab], 1.0]}");
    }

    #[test]
    fn nonsense_is_refused() {
        for bytes in [&b"\x0b"[..], b"\x07\xff\xff\xff\xff", &[LIST; 200]] {
            assert!(measure(bytes, 0).is_err());
        }
    }
}
