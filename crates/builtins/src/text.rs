//! The jobs that read lines.

use std::sync::Arc;

use mr::{AnyJob, Format, Job, Mapped, Output, Result, Start, Values, anyhow, ensure, for_each_word};
use mr_core::properties::{PACK_FILES, Properties};
use mr_engine::Keys;
use regex::bytes::Regex;

/// Even of short lines, it fits a sort buffer.
pub(crate) const SORTED_SPLIT_BYTES: u64 = 32 << 20;
/// Each map writes each of its words once, so fewer maps leave less to sort and merge.
const COUNTED_SPLIT_BYTES: u64 = 128 << 20;

pub(crate) fn wordcount() -> AnyJob {
    counted(
        of_lines("wordcount")
            .map_blocks(Format::Lines, |block, out| for_each_word(block.bytes, |word| out.emit(word, &1))),
    )
}

pub(crate) fn grep(pattern: &str) -> Result<AnyJob> {
    let regex = Regex::new(pattern).map_err(|error| {
        anyhow!("grep cannot use the pattern {pattern:?}: {error}\nhint: put \\ before a character that is meant literally")
    })?;
    Ok(counted(of_lines("grep").map(move |line: &[u8], out| {
        regex
            .find_iter(line)
            .filter(|found| !found.is_empty())
            .try_for_each(|found| out.emit(found.as_bytes(), &1))
    })))
}

pub(crate) fn sort(settings: &Properties) -> Result<AnyJob> {
    let keys = Arc::new(Keys::of_lines(settings)?);
    ensure!(
        !keys.has_own_partitioner(),
        "sort gives each part a range of lines, so it cannot obey a partitioner\nhint: leave that out, or use --mapper cat"
    );
    if !keys.has_own_order() {
        return Ok(of_lines("sort").map(|line: &[u8], out| out.emit(line, &())).total_order().into());
    }
    let order = keys.clone();
    let packed =
        of_lines("sort").map(move |line: &[u8], out| out.emit(order.pack(line, &mut Vec::new()), &()));
    let unpack = move |key: &[u8], mut repeats: Values<()>, out: &mut Output<[u8], ()>| {
        repeats.try_for_each(|()| out.emit(keys.unpack(key), &()))
    };
    Ok(packed.total_order().reduce(unpack).into())
}

/// None of them cares which file a line is from.
fn of_lines(name: &str) -> Job<Start> {
    Job::new(name).set(PACK_FILES.key(), true).on_all_cores(SORTED_SPLIT_BYTES)
}

fn counted(job: Job<Mapped<[u8], u64>>) -> AnyJob {
    job.fold(|total, count| *total += count).reduce(sum).on_all_cores(COUNTED_SPLIT_BYTES).into()
}

fn sum(key: &[u8], counts: Values<u64>, out: &mut Output<[u8], u64>) -> Result<()> {
    out.emit(key, &counts.sum())
}
