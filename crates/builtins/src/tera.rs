//! The sort benchmark's 100-byte records.
//!
//! Ours have its printable layout: a 10-byte key, two spaces, the row number in 32 hexadecimal digits,
//! two spaces, 52 bytes of filler and CRLF. The filler starts with a tag and the number of rows in all,
//! so that `teravalidate` can tell from any one record what every other must be.

use std::num::NonZeroUsize;
use std::ops::Range;

use mr::{AnyJob, Format, Job};
use mr_core::job::MAX_MAPS;

pub(crate) const RECORD_BYTES: usize = 100;
pub(crate) const KEY_BYTES: usize = 10;
pub(crate) const FORMAT: Format = Format::Fixed(NonZeroUsize::new(RECORD_BYTES).unwrap());
/// An exabyte.
pub(crate) const MAX_ROWS: u64 = 10_000_000_000_000_000;
/// A map then writes 100 MB.
const ROWS_PER_MAP: u64 = 1_000_000;

const ROW: Range<usize> = 28..44;
const TAG: Range<usize> = 46..50;
const ROWS: Range<usize> = 50..66;
const NOISE: Range<usize> = 66..98;
const BLANK: &Record =
    b"..........  00000000000000000000000000000000  mr1:................................................\r\n";

pub(crate) type Record = [u8; RECORD_BYTES];

pub(crate) fn teragen(rows: u64, maps: Option<u32>) -> AnyJob {
    let maps = maps.unwrap_or(rows.div_ceil(ROWS_PER_MAP).clamp(1, MAX_MAPS as u64) as u32);
    Job::new("teragen")
        .map_blocks(Format::Rows { rows, maps }, move |mut block, out| {
            block.numbers.try_for_each(|row| out.emit(&record(row, rows)[..], &()))
        })
        .raw_output()
        .into()
}

pub(crate) fn terasort() -> AnyJob {
    Job::new("terasort")
        .map_blocks(FORMAT, |block, out| {
            let records = block.bytes.as_chunks::<RECORD_BYTES>().0;
            records.iter().try_for_each(|record| out.emit(&record[..KEY_BYTES], &record[KEY_BYTES..]))
        })
        .total_order()
        .on_all_cores(crate::text::SORTED_SPLIT_BYTES)
        .raw_output()
        .into()
}

/// Row `row` of `rows`.
pub(crate) fn record(row: u64, rows: u64) -> Record {
    let mut record = *BLANK;
    let mut random = mix(row);
    for byte in &mut record[..KEY_BYTES] {
        let scaled = u128::from(random) * 95;
        (*byte, random) = (b' ' + (scaled >> 64) as u8, scaled as u64);
    }
    let noise = mix(!row ^ mix(rows));
    record[ROW].copy_from_slice(&hex(row));
    record[ROWS].copy_from_slice(&hex(rows));
    record[NOISE].copy_from_slice([hex(noise), hex(mix(noise))].as_flattened());
    record
}

/// The row and the number of rows, if `teragen` wrote exactly this record.
pub(crate) fn identify(candidate: &Record) -> Option<(u64, u64)> {
    let number = |field: Range<usize>| {
        candidate[field]
            .iter()
            .fold(0, |number, digit| number << 4 | u64::from((digit & 15) + (digit >> 6) * 9))
    };
    let (row, rows) = (number(ROW), number(ROWS));
    (row < rows && record(row, rows) == *candidate).then_some((row, rows))
}

pub(crate) fn has_tag(record: &Record) -> bool {
    record[TAG] == BLANK[TAG]
}

/// Whether both are from one `teragen` job, as far as can be told, or both from elsewhere.
pub(crate) fn is_same_set(a: &Record, b: &Record) -> bool {
    has_tag(a) == has_tag(b) && (!has_tag(a) || a[ROWS] == b[ROWS])
}

/// One step of SplitMix64.
pub(crate) fn mix(number: u64) -> u64 {
    let z = number.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let z = (z ^ z >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ z >> 31
}

fn hex(number: u64) -> [u8; 16] {
    std::array::from_fn(|digit| b"0123456789ABCDEF"[(number >> (60 - 4 * digit)) as usize & 15])
}
