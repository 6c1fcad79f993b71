//! Running one attempt of a map or a reduce.

use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use mr_core::counters::*;
use mr_core::ids::AttemptId;
use mr_core::location::Location;
use mr_core::task::{Split, TaskResult};

use crate::bad_records;
use crate::collect::Collector;
use crate::input::Layout;
use crate::key_ranges::KeyRanges;
use crate::logic::{layout_of, reduce_groups};
use crate::merge::Merger;
use crate::output::stage_side_files;
use crate::segment::{MergeInput, Origin};
use crate::{CommitStep, Context, Groups, Input, Logic, MapOutput, Part, SegmentData, Task, catch_panic};

/// What one map has for one reduce.
#[derive(Clone, Debug)]
pub struct Segment {
    pub map: AttemptId,
    /// The `order` of the map's split.
    pub order: u32,
    pub data: SegmentData,
}

/// `map_output` is written only if the job has reducers. Its folder must exist.
/// The map gets only the records in `window`, which counts from the split's first.
pub fn run_map(
    logic: &dyn Logic,
    task: &Task,
    split: &Split,
    window: Range<u64>,
    boundaries: &[Vec<u8>],
    map_output: &Path,
) -> TaskResult {
    run(task, |context| {
        task.control.start_progress(split.size());
        context.input_bytes.set(split.input_bytes());
        context.order.set(split.order);
        if let Some(whole) = logic.whole_tasks() {
            return whole.map(context, split, map_output);
        }
        let spec = task.spec.for_reading(task.spec.reading_of(split))?;
        let mut layout = layout_of(logic, &spec, Some(task.scratch_dir));
        if let Some(unit) = &split.unit {
            context.name.replace(unit.name.clone());
        }
        let name = context.file_name("part-m", |input| format!("{input}-bad"));
        layout.bad_records.file =
            Some(context.side_files().join(format!("{}/{name}.jsonl", bad_records::FOLDER)));
        let mut input = Input::open(split, window, &layout, task.control)?;
        if task.spec.reduces() == 0 {
            let mut part = Part::create(context)?;
            logic.map(context, &mut input, MapOutput::Part(&mut part))?;
            count_input(context, &input, &layout);
            return part.finish(MAP_OUTPUT_RECORDS);
        }
        let mut collector = Collector::new(context, logic, boundaries);
        logic.map(context, &mut input, MapOutput::Shuffle(&mut collector))?;
        count_input(context, &input, &layout);
        if context.output.borrow().counters.get(COMBINE_INPUT_RECORDS).is_some() {
            context.count(COMBINE_OUTPUT_RECORDS, collector.records);
        } else {
            context.count(MAP_OUTPUT_RECORDS, collector.records);
            context.count(MAP_OUTPUT_BYTES, collector.bytes);
        }
        collector.finish(map_output)
    })
}

fn count_input(context: &Context, input: &Input, layout: &Layout) {
    context.count(MAP_INPUT_RECORDS, input.records);
    context.count(BYTES_READ, input.split.input_bytes());
    for (file, range) in input.split.pieces() {
        context.count(file_system_counters(&file.location)[0], range.end - range.start);
    }
    if input.tolerates_errors() {
        context.count(BAD_RECORDS, layout.bad_records.count.get());
    }
}

/// The segments may come in any order.
pub fn run_reduce(logic: &dyn Logic, task: &Task, mut segments: Vec<Segment>) -> TaskResult {
    run(task, |context| {
        segments.retain(|segment| segment.data.size() > 0);
        segments.sort_unstable_by_key(|segment| segment.order);
        let inputs: Vec<_> = segments
            .into_iter()
            .map(|one| MergeInput { data: one.data, origin: Origin::Map(one.map) })
            .collect();
        task.control.start_progress(0);
        if let Some(whole) = logic.whole_tasks() {
            return whole.reduce(context, inputs);
        }
        let mut part = Part::create(context)?;
        if let Some(ranges) = KeyRanges::new(context, logic, &inputs) {
            ranges.reduce(context, logic, &mut part)?;
        } else {
            let merger = Merger::open(context, inputs)?;
            task.control.start_progress(merger.bytes_left());
            reduce_groups(logic, context, Groups::new(merger, None), &mut part)?;
        }
        part.finish(REDUCE_OUTPUT_RECORDS)
    })
}

/// For a job with a committer of its own. `task` lends it a folder and a log.
pub fn run_committer(
    logic: &dyn Logic,
    task: &Task,
    step: CommitStep,
    draft: Option<&Location>,
) -> Result<()> {
    logic.whole_tasks().map_or(Ok(()), |whole| whole.commit(&Context::new(task), step, draft))
}

fn run(task: &Task, body: impl FnOnce(&Context) -> Result<()>) -> TaskResult {
    task.control.check()?;
    let context = Context::new(task);
    let result = catch_panic(|| body(&context).and_then(|()| stage_side_files(&context)));
    // Whatever went wrong after a cancel, such as the death of a command, is its effect.
    task.control.check()?;
    result?;
    task.control.complete_progress();
    Ok(context.output.take())
}
