//! What the engine asks of a job's own code.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use mr_core::counters::{REDUCE_INPUT_GROUPS, REDUCE_INPUT_RECORDS};
use mr_core::job::{JobSpec, Program};
use mr_core::location::Location;
use mr_core::properties::classes::Partitioner;
use mr_core::properties::{PARTITIONER, Properties};
use mr_core::task::Split;

use crate::input::Layout;
use crate::segment::MergeInput;
use crate::{Context, Format, Groups, Input, Part, Sink};

/// Finds the code that a job names.
pub type Resolve = fn(&JobSpec) -> Result<Arc<dyn Logic>>;

/// A job's own code. Keys sort as unsigned bytes, so any other order is an encoding of the key.
pub trait Logic: Send + Sync {
    fn format(&self) -> Format {
        Format::Lines
    }

    fn map(&self, context: &Context, input: &mut Input, output: MapOutput) -> Result<()>;

    fn reduce(&self, context: &Context, groups: &mut Groups, output: &mut Part) -> Result<()>;

    /// Which reducer gets `key`, unless the job is in total order.
    fn partition(&self, key: &[u8], reducers: u32) -> Result<u32> {
        Ok(hash_partition(key, reducers))
    }

    /// A shuffled key as the user would write it, for messages.
    fn print_key(&self, key: &[u8]) -> Vec<u8> {
        key.into()
    }

    /// Set for a job whose output cannot show how its input was split, nor which thread reduced which key. The engine then
    /// shares both out among the cores, in splits of at most this size.
    fn best_split_bytes(&self) -> Option<u64> {
        None
    }

    /// Whether each reducer gets a range of keys, cut by a sample.
    fn is_total_order(&self) -> bool {
        false
    }

    /// Whether `map` takes each line with its offset in the file.
    fn reads_offsets(&self) -> bool {
        false
    }

    /// Gives the keys that `map` would make of a sample of one file. Only asked of a job in total order.
    fn sample(&self, _context: &Context, _input: &mut Input, _keys: &mut dyn Sink) -> Result<()> {
        Ok(())
    }

    /// The ids of the child processes that wait for the next attempt. Any other is a stray.
    fn idle_workers(&self) -> Vec<u32> {
        Vec::new()
    }

    /// For a process that will run no more of the job's code.
    fn end_workers(&self) {}

    /// Set for code that splits, reads, sorts and writes by itself. Then `map` and `reduce` are not called.
    fn whole_tasks(&self) -> Option<&dyn WholeTasks> {
        None
    }
}

/// Tasks for which the engine only keeps the sorted segments, and stages the files that they leave.
pub trait WholeTasks {
    /// `files` are the job's shipped ones.
    fn splits(&self, files: &Path) -> Result<Vec<Split>>;

    fn map(&self, context: &Context, split: &Split, map_output: &Path) -> Result<()>;

    fn reduce(&self, context: &Context, segments: Vec<MergeInput>) -> Result<()>;

    /// Calls the job's own committer, to which `draft` is the output.
    fn commit(&self, context: &Context, step: CommitStep, draft: Option<&Location>) -> Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitStep {
    Setup,
    Commit,
    AbortFailed,
    AbortKilled,
}

/// By its own code, or by `--total-order`.
pub fn is_in_total_order(logic: &dyn Logic, settings: &Properties) -> bool {
    logic.is_total_order() || settings.get(&PARTITIONER) == Partitioner::TotalOrder
}

pub(crate) fn layout_of<'a>(logic: &dyn Logic, spec: &'a JobSpec, scratch: Option<&Path>) -> Layout<'a> {
    let mut layout = Layout::new(logic.format(), &spec.properties);
    layout.reads_offsets = logic.reads_offsets();
    // To leave out one line of a record would spoil the rest.
    layout.groups_by_name = matches!(spec.program, Program::Streaming(_)) && layout.bad_records.limit > 0;
    (layout.copied_from, layout.scratch) = (&spec.client.copied_from, scratch.map(Into::into));
    layout
}

pub(crate) fn reduce_groups(
    logic: &dyn Logic,
    context: &Context,
    mut groups: Groups,
    part: &mut Part,
) -> Result<()> {
    logic.reduce(context, &mut groups, part)?;
    context.count(REDUCE_INPUT_GROUPS, groups.groups);
    context.count(REDUCE_INPUT_RECORDS, groups.records);
    Ok(())
}

/// Where a map's records go.
pub enum MapOutput<'a, 't> {
    Shuffle(&'a mut dyn Sink),
    /// The job has no reducers.
    Part(&'a mut Part<'t>),
}

/// Hadoop's default partitioner for text keys, in which bytes are signed.
pub fn hash_partition(key: &[u8], reducers: u32) -> u32 {
    let hash = key.iter().fold(1i32, |hash, &byte| hash.wrapping_mul(31).wrapping_add((byte as i8).into()));
    (hash & i32::MAX) as u32 % reducers
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_hash_as_in_hadoop() {
        let hash = |key: &[u8]| hash_partition(key, u32::MAX);
        // Java's `Arrays.hashCode(byte[])` takes the same steps as Hadoop's `Text.hashCode`.
        assert_eq!(hash(b""), 1);
        assert_eq!(hash(b"a"), 128);
        assert_eq!(hash(b"hello"), 127_791_473);
        assert_eq!(hash("é".as_bytes()), (-1017 & i32::MAX) as u32);
        assert_eq!(hash_partition(b"hello", 10), 3);
    }
}
