//! The reducer `aggregate`: the prefix of a key, as in `LongValueSum:name`, says what to make of its values.

use std::cmp::Ordering;

use anyhow::{Result, anyhow};
use foldhash::HashMap;
use mr_core::properties::REDUCE_MEMORY_MB;
use mr_core::text;

use super::records::Records;
use crate::permanent;
use crate::writable::java_float;

const TYPES: &str = "LongValueSum, LongValueMax, LongValueMin, DoubleValueSum, StringValueMax, StringValueMin, \
                     UniqValueCount or ValueHistogram";
/// What a distinct value takes besides its bytes, with the table's slack.
const ENTRY_BYTES: usize = 112;

enum State {
    /// Wide enough for the sum of as many 64-bit numbers as can be counted.
    Long(i128, fn(i128, i128) -> i128),
    Double(f64),
    /// The best so far, and how a better one compares to it.
    String(Option<Vec<u8>>, Ordering),
    Distinct(Tally),
    Histogram(Tally),
}

#[derive(Default)]
struct Tally {
    totals: HashMap<Vec<u8>, i128>,
    bytes: usize,
}

/// The result for one key.
pub(super) struct Aggregate<'a> {
    key: &'a [u8],
    name: &'a [u8],
    state: State,
    max_bytes: usize,
}

impl<'a> Aggregate<'a> {
    pub fn new(key: &'a [u8], max_bytes: usize) -> Result<Self> {
        let colon = memchr::memchr(b':', key);
        let state = match &key[..colon.unwrap_or(0)].to_ascii_lowercase()[..] {
            b"longvaluesum" => State::Long(0, |sum, number| sum + number),
            b"longvaluemax" => State::Long(i128::MIN, i128::max),
            b"longvaluemin" => State::Long(i128::MAX, i128::min),
            b"doublevaluesum" => State::Double(0.0),
            b"stringvaluemax" => State::String(None, Ordering::Greater),
            b"stringvaluemin" => State::String(None, Ordering::Less),
            b"uniqvaluecount" => State::Distinct(Tally::default()),
            b"valuehistogram" => State::Histogram(Tally::default()),
            _ => {
                return Err(permanent(format!(
                    "aggregate got the key {}, which names no type\nhint: write keys as TYPE:name, with {TYPES}",
                    text::excerpt(key)
                )));
            }
        };
        Ok(Self { key, name: &key[colon.unwrap_or(0) + 1..], state, max_bytes })
    }

    pub fn add(&mut self, value: &[u8]) -> Result<()> {
        let key = self.key;
        let bad = |what: &str| {
            permanent(format!(
                "aggregate got the value {} for the key {}\nhint: the mapper must write {what} there, with no spaces",
                text::excerpt(value),
                text::excerpt(key)
            ))
        };
        let long = |digits: &[u8]| {
            let number = str::from_utf8(digits).unwrap_or_default().parse::<i64>();
            number.map(i128::from).map_err(|_| bad("a whole number"))
        };
        let (tally, item, count) = match &mut self.state {
            State::Long(total, combine) => return long(value).map(|number| *total = combine(*total, number)),
            State::Double(total) => {
                let text = str::from_utf8(value).unwrap_or_default().trim();
                let number = text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text).parse::<f64>();
                return number.map(|number| *total += number).map_err(|_| bad("a number"));
            }
            State::String(best, better) => {
                if best.as_ref().is_none_or(|best| in_utf16_order(value).cmp(in_utf16_order(best)) == *better)
                {
                    *best = Some(value.into());
                }
                return Ok(());
            }
            State::Distinct(tally) => (tally, value, 1),
            State::Histogram(tally) => match memchr::memrchr(b'\t', value) {
                Some(tab) => (tally, &value[..tab], long(&value[tab + 1..])?),
                None => (tally, value, 1),
            },
        };
        if let Some(total) = tally.totals.get_mut(item) {
            *total += count;
            return Ok(());
        }
        tally.totals.insert(item.into(), count);
        tally.bytes += item.len() + ENTRY_BYTES;
        if tally.bytes <= self.max_bytes {
            return Ok(());
        }
        Err(permanent(format!(
            "the distinct values of the key {} take more than {}\nhint: raise {}, or make each value a key and count those",
            text::excerpt(key),
            text::bytes(self.max_bytes as u64),
            REDUCE_MEMORY_MB.key()
        )))
    }

    pub fn finish(self, records: &mut impl Records) -> Result<()> {
        let result = match self.state {
            State::Long(total, _) => total.to_string().into(),
            State::Double(total) => java_float(total).into(),
            State::String(best, _) => best.ok_or_else(|| anyhow!("a key came with no value"))?,
            State::Distinct(tally) => tally.totals.len().to_string().into(),
            State::Histogram(tally) => describe(tally.totals.into_values().collect()).into(),
        };
        records.put(self.name, Some(&result))
    }
}

/// In UTF-16, the characters from U+E000 to U+FFFF follow those above them.
fn in_utf16_order(text: &[u8]) -> impl Iterator<Item = u16> {
    text.iter().map(|&byte| u16::from(byte) + if matches!(byte, 0xee | 0xef) { 0x100 } else { 0 })
}

/// There is at least one total.
fn describe(mut totals: Vec<i128>) -> String {
    totals.sort_unstable();
    let count = totals.len();
    let mean = totals.iter().sum::<i128>() as f64 / count as f64;
    let squares: f64 = totals.iter().map(|total| (*total as f64 - mean) * (*total as f64 - mean)).sum();
    let [mean, deviation] = [mean, (squares / count as f64).sqrt()].map(java_float);
    format!("{count}\t{}\t{}\t{}\t{mean}\t{deviation}", totals[0], totals[count / 2], totals[count - 1])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_compare_as_utf_16() {
        assert!(in_utf16_order("😀".as_bytes()).lt(in_utf16_order("\u{ff21}".as_bytes())));
        assert!(in_utf16_order("日".as_bytes()).lt(in_utf16_order("😀".as_bytes())));
    }

    #[test]
    fn distinct_values_have_a_limit_that_repeats_do_not_count_towards() {
        let mut aggregate = Aggregate::new(b"UniqValueCount:k", 2 * (ENTRY_BYTES + 1)).unwrap();
        [b"a", b"b", b"a", b"b"].into_iter().for_each(|value| aggregate.add(value).unwrap());
        assert!(aggregate.add(b"c").unwrap_err().to_string().contains("raise mapreduce.reduce.memory.mb"));
    }
}
