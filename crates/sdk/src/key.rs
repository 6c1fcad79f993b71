//! The types that keys can have. The engine sorts bytes, so each encoding keeps its type's order.

use std::borrow::Borrow;
use std::cmp::Reverse;
use std::io::Write;

use serde::Serialize;

use crate::{Context, Result};

const CUT_SHORT: &str = "a shuffled key is cut short";

/// A key: `str`, `[u8]`, `String`, `Vec<u8>`, an integer, a float, `bool`, `()`, a tuple of up to six keys, or
/// [`Reverse`] of one. Keys reach a reducer in their natural order. Among floats, NaN is last.
///
/// In text output, each part of a tuple is a column.
#[diagnostic::on_unimplemented(
    note = "a key is a string, bytes, a number, a bool, or a tuple of these; a tuple holds `String`, not `&str`"
)]
pub trait Key: ToOwned + Serialize + 'static {
    #[doc(hidden)]
    type Item<'a>: Borrow<Self>;
    #[doc(hidden)]
    const HAS_TEXT: bool = true;

    /// An encoding that shows where it ends, so that another may follow.
    #[doc(hidden)]
    fn append(&self, bytes: &mut Vec<u8>);
    #[doc(hidden)]
    fn take(bytes: &mut &[u8]) -> Result<Self::Owned>;

    /// The encoding of a whole key: its own bytes, or some written to `scratch`.
    #[doc(hidden)]
    #[inline]
    fn encode<'a>(&'a self, scratch: &'a mut Vec<u8>) -> &'a [u8] {
        scratch.clear();
        self.append(scratch);
        scratch
    }
    #[doc(hidden)]
    fn decode(bytes: &[u8]) -> Result<Self::Item<'_>>;
    #[doc(hidden)]
    fn write_text(&self, text: &mut Vec<u8>);
}

pub(crate) fn print_key<K: Key + ?Sized>(key: &[u8]) -> Vec<u8> {
    let mut text = Vec::new();
    match K::decode(key) {
        Ok(key) => key.borrow().write_text(&mut text),
        // Messages cut long keys short.
        Err(_) => text.extend_from_slice(key),
    }
    text
}

macro_rules! decode_by_taking {
    () => {
        type Item<'a> = Self;

        #[inline]
        fn decode(mut bytes: &[u8]) -> Result<Self> {
            Self::take(&mut bytes)
        }
    };
}

macro_rules! strings {
    ($($name:ty, $item:ty, $decode:expr;)+) => {$(
        impl Key for $name {
            type Item<'a> = $item;

            /// Zero ends it, so 0 and 1 are written as 1 1 and 1 2.
            fn append(&self, bytes: &mut Vec<u8>) {
                for &byte in AsRef::<[u8]>::as_ref(self) {
                    if byte <= 1 { bytes.extend([1, byte + 1]) } else { bytes.push(byte) }
                }
                bytes.push(0);
            }

            fn take(bytes: &mut &[u8]) -> Result<Self::Owned> {
                Ok(take_string(bytes)?.try_into()?)
            }

            #[inline(always)]
            fn encode<'a>(&'a self, _: &'a mut Vec<u8>) -> &'a [u8] {
                self.as_ref()
            }

            #[inline]
            fn decode(bytes: &[u8]) -> Result<Self::Item<'_>> {
                $decode(bytes).map(Into::into).map_err(Into::into)
            }

            #[inline]
            fn write_text(&self, text: &mut Vec<u8>) {
                text.extend_from_slice(self.as_ref());
            }
        }
    )+};
}

strings! {
    [u8], &'a [u8], anyhow::Ok;
    Vec<u8>, Self, anyhow::Ok;
    str, &'a str, str::from_utf8;
    String, Self, str::from_utf8;
}

fn take_string(bytes: &mut &[u8]) -> Result<Vec<u8>> {
    let mut string = Vec::new();
    loop {
        match take_array(bytes)? {
            [0] => return Ok(string),
            [1] => string.push(take_array::<1>(bytes)?[0].wrapping_sub(1)),
            [byte] => string.push(byte),
        }
    }
}

#[inline]
fn take_array<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N]> {
    let (first, rest) = bytes.split_first_chunk().context(CUT_SHORT)?;
    *bytes = rest;
    Ok(*first)
}

/// Each has an unsigned number that sorts as it does, and the way back.
macro_rules! scalars {
    ($($($name:ty)+: $rank:expr, $unrank:expr, $bits:ty;)+) => {$($(
        impl Key for $name {
            decode_by_taking!();

            #[inline]
            fn append(&self, bytes: &mut Vec<u8>) {
                let rank: fn(Self) -> $bits = $rank;
                bytes.extend(rank(*self).to_be_bytes());
            }

            #[inline]
            fn take(bytes: &mut &[u8]) -> Result<Self> {
                let unrank: fn($bits) -> Self = $unrank;
                Ok(unrank(<$bits>::from_be_bytes(take_array(bytes)?)))
            }

            fn write_text(&self, text: &mut Vec<u8>) {
                // A vector takes whatever is written.
                let _ = write!(text, "{self:?}");
            }
        }
    )+)+};
}

scalars! {
    // Flipping the sign bit puts negative numbers first.
    u8 i8 u16 i16 u32 i32 u64 i64 u128 i128 usize isize: |number| number ^ Self::MIN, |rank| rank ^ Self::MIN, Self;
    bool: u8::from, |rank| rank != 0, u8;
    f64: rank_of_float, float_of_rank, u64;
    f32: |number| rank_of_float(number.into()), |rank| float_of_rank(rank) as f32, u64;
}

const SIGN: u64 = 1 << 63;

fn rank_of_float(number: f64) -> u64 {
    // Adding zero makes -0.0 the same key as 0.0.
    let bits = if number.is_nan() { f64::NAN.abs() } else { number + 0.0 }.to_bits();
    if bits & SIGN == 0 { bits | SIGN } else { !bits }
}

fn float_of_rank(rank: u64) -> f64 {
    f64::from_bits(if rank & SIGN == 0 { !rank } else { rank ^ SIGN })
}

impl Key for () {
    decode_by_taking!();
    const HAS_TEXT: bool = false;

    fn append(&self, _: &mut Vec<u8>) {}

    fn take(_: &mut &[u8]) -> Result<()> {
        Ok(())
    }

    fn write_text(&self, _: &mut Vec<u8>) {}
}

impl<K: Key<Owned = K> + Clone> Key for Reverse<K> {
    decode_by_taking!();

    fn append(&self, bytes: &mut Vec<u8>) {
        let start = bytes.len();
        self.0.append(bytes);
        bytes[start..].iter_mut().for_each(|byte| *byte = !*byte);
    }

    fn take(bytes: &mut &[u8]) -> Result<Self> {
        let flipped: Vec<u8> = bytes.iter().map(|byte| !byte).collect();
        let mut rest = &flipped[..];
        let key = K::take(&mut rest)?;
        *bytes = &bytes[bytes.len() - rest.len()..];
        Ok(Self(key))
    }

    fn write_text(&self, text: &mut Vec<u8>) {
        self.0.write_text(text);
    }
}

macro_rules! tuples {
    ($(($($part:ident $index:tt),+))+) => {$(
        impl<$($part: Key<Owned = $part> + Clone),+> Key for ($($part,)+) {
            decode_by_taking!();

            fn append(&self, bytes: &mut Vec<u8>) {
                $(self.$index.append(bytes);)+
            }

            fn take(bytes: &mut &[u8]) -> Result<Self> {
                Ok(($($part::take(bytes)?,)+))
            }

            fn write_text(&self, text: &mut Vec<u8>) {
                $(self.$index.write_text(text); text.push(b'\t');)+
                text.pop();
            }
        }
    )+};
}

tuples! {
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_order_is_kept<K: Key<Owned = K> + Clone + PartialOrd + std::fmt::Debug>(keys: &[K]) {
        let encode = |key: &K| key.encode(&mut vec![7]).to_vec();
        for (a, b) in keys.iter().flat_map(|a| keys.iter().map(move |b| (a, b))) {
            assert_eq!(Some(encode(a).cmp(&encode(b))), a.partial_cmp(b), "{a:?} {b:?}");
            assert_eq!(K::decode(&encode(a)).unwrap().borrow(), a);
        }
    }

    #[test]
    fn numbers_keep_their_order() {
        assert_order_is_kept(&[i64::MIN, -256, -1, 0, 1, 255, 256, i64::MAX]);
        assert_order_is_kept(&[0, 127, 128, u8::MAX]);
        assert_order_is_kept(&[f64::NEG_INFINITY, -2.5, -1e-310, -0.0, 0.0, 1e-310, 0.1, 3.0, f64::INFINITY]);
        assert_order_is_kept(&[-1.5f32, 0.1, f32::MAX]);
        assert!((-f64::NAN).encode(&mut Vec::new()) > f64::INFINITY.encode(&mut Vec::new()));
    }

    #[test]
    fn tuples_keep_their_order_whatever_bytes_their_strings_hold() {
        let strings = ["", "\0", "\0\0", "\u{1}", "\u{2}", "a", "a\0", "ab", "é"].map(String::from);
        let pairs = strings.iter().flat_map(|a| strings.iter().map(move |b| (a.clone(), Reverse(b.clone()))));
        let keys: Vec<_> = pairs.flat_map(|(a, b)| [-1, 1].map(|n| (a.clone(), b.clone(), n))).collect();
        assert_order_is_kept(&keys);
    }
}
