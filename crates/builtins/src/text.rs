//! The jobs that read lines.

use mr::{AnyJob, Format, Job, Mapped, Output, Result, Start, Values, anyhow, for_each_word};
use mr_core::properties::PACK_FILES;
use regex::bytes::Regex;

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

pub(crate) fn sort() -> AnyJob {
    of_lines("sort").map(|line: &[u8], out| out.emit(line, &())).total_order().into()
}

/// None of them cares which file a line is from.
fn of_lines(name: &str) -> Job<Start> {
    Job::new(name).set(PACK_FILES.key(), true)
}

fn counted(job: Job<Mapped<[u8], u64>>) -> AnyJob {
    job.fold(|total, count| *total += count).reduce(sum).into()
}

fn sum(key: &[u8], counts: Values<u64>, out: &mut Output<[u8], u64>) -> Result<()> {
    out.emit(key, &counts.sum())
}
