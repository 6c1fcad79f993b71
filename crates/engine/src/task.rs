//! Running one attempt of a map or a reduce.

use std::cell::{Cell, RefCell};
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use mr_core::counters::*;
use mr_core::diagnostic::DiagnosticKind;
use mr_core::ids::{AttemptId, JobId};
use mr_core::job::JobSpec;
use mr_core::task::{Split, TaskOutput, TaskResult, add_warning};
use mr_os::capped_log::CappedLog;
use mr_storage::Staging;

use crate::collect::Collector;
use crate::limits::Limits;
use crate::merge::Merger;
use crate::run::{Origin, Run};
use crate::{Control, Groups, Input, Logic, MapOutput, Part, SegmentData, catch_panic};

pub struct Task<'a> {
    pub job: JobId,
    pub attempt: AttemptId,
    pub spec: &'a JobSpec,
    /// How many maps the job has.
    pub maps: u32,
    /// The job's shipped files. It need not exist.
    pub files_dir: &'a Path,
    /// This attempt's own. It is made when first needed, and the caller removes it.
    pub scratch_dir: &'a Path,
    /// Where the stderr of commands goes. It is made when first needed.
    pub log: &'a Path,
    pub staging: Option<&'a Staging>,
    pub control: &'a Control,
}

/// What one map has for one reduce.
#[derive(Clone, Debug)]
pub struct Segment {
    pub map: AttemptId,
    /// The `order` of the map's split.
    pub order: u32,
    pub data: SegmentData,
}

/// A running attempt.
pub struct Context<'a> {
    pub task: &'a Task<'a>,
    pub(crate) limits: Limits,
    pub(crate) counters: RefCell<Counters>,
    warnings: RefCell<Vec<String>>,
    /// What it has staged besides its part.
    pub(crate) named_files: RefCell<Vec<String>>,
    scratch_files: Cell<u64>,
    log: RefCell<CappedLog>,
}

impl Context<'_> {
    pub(crate) fn count(&self, counter: Counter, amount: u64) {
        self.counters.borrow_mut().add(counter, amount as i64);
    }

    /// For a counter of the user's own.
    pub fn add_to_counter(&self, group: &str, name: &str, amount: i64) -> Result<()> {
        let [group, name] = [group, name].map(|text| &text[..text.floor_char_boundary(MAX_NAME_BYTES)]);
        let mut counters = self.counters.borrow_mut();
        if counters.len() >= MAX_COUNTERS && counters.get((group, name)).is_none() {
            return Err(permanent(format!(
                "a task reported over {MAX_COUNTERS} different counters, the last being {name:?} in {group:?}\n\
                 hint: to count by a value in the data, write it as a key instead"
            )));
        }
        counters.add((group, name), amount);
        Ok(())
    }

    pub(crate) fn log(&self, bytes: &[u8]) {
        self.log.borrow_mut().push(bytes);
    }

    /// The user sees it if the attempt succeeds.
    pub(crate) fn warn(&self, warning: &str) {
        add_warning(&mut self.warnings.borrow_mut(), warning);
    }

    /// Notes what a mapper gave to a combiner. What reaches the collector is then the combiner's.
    pub(crate) fn count_combined(&self, records: u64, bytes: u64) {
        self.count(MAP_OUTPUT_RECORDS, records);
        self.count(MAP_OUTPUT_BYTES, bytes);
        self.count(COMBINE_INPUT_RECORDS, records);
    }

    /// A name that is free in the scratch folder.
    pub(crate) fn scratch_file(&self) -> Result<PathBuf> {
        let folder = self.task.scratch_dir;
        fs::create_dir_all(folder).with_context(|| format!("cannot make the folder {}", folder.display()))?;
        Ok(folder.join(format!("run-{}", self.scratch_files.replace(self.scratch_files.get() + 1))))
    }
}

/// An error that another attempt would meet again, so that the job fails at once.
pub fn permanent(message: impl AsRef<str>) -> anyhow::Error {
    DiagnosticKind::Permanent.error(message)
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
        let mut input =
            Input::open(split, logic.format(), context.limits, &task.spec.properties, task.control)?;
        input.narrow(window);
        let mut output = TaskOutput::default();
        if task.spec.reduces() == 0 {
            let mut part = Part::create(context)?;
            logic.map(context, &mut input, MapOutput::Part(&mut part))?;
            input.finish(context);
            output.files = part.finish(MAP_OUTPUT_RECORDS)?;
            return Ok(output);
        }
        let mut collector = Collector::new(context, logic, boundaries);
        logic.map(context, &mut input, MapOutput::Shuffle(&mut collector))?;
        input.finish(context);
        if context.counters.borrow().get(COMBINE_INPUT_RECORDS).is_some() {
            context.count(COMBINE_OUTPUT_RECORDS, collector.records);
        } else {
            context.count(MAP_OUTPUT_RECORDS, collector.records);
            context.count(MAP_OUTPUT_BYTES, collector.bytes);
        }
        (output.digest, output.load) = collector.finish(map_output)?;
        Ok(output)
    })
}

/// The segments may come in any order.
pub fn run_reduce(logic: &dyn Logic, task: &Task, mut segments: Vec<Segment>) -> TaskResult {
    run(task, |context| {
        segments.sort_by_key(|segment| segment.order);
        let runs =
            segments.into_iter().map(|Segment { map, data, .. }| Run { data, origin: Origin::Map(map) });
        task.control.start_progress(0);
        let merger = Merger::open(context, runs)?;
        task.control.start_progress(merger.bytes_left());
        let (mut groups, mut part) = (Groups::new(merger), Part::create(context)?);
        logic.reduce(context, &mut groups, &mut part)?;
        context.count(REDUCE_INPUT_GROUPS, groups.groups);
        context.count(REDUCE_INPUT_RECORDS, groups.records);
        Ok(TaskOutput { files: part.finish(REDUCE_OUTPUT_RECORDS)?, ..TaskOutput::default() })
    })
}

fn run<'a>(task: &'a Task<'a>, body: impl FnOnce(&Context) -> Result<TaskOutput>) -> TaskResult {
    task.control.check()?;
    let limits = Limits::new(&task.spec.properties, task.attempt.task.kind);
    let context = Context {
        task,
        limits,
        counters: RefCell::default(),
        warnings: RefCell::default(),
        named_files: RefCell::default(),
        scratch_files: Cell::new(0),
        log: CappedLog::new(task.log.into()).into(),
    };
    let result = catch_panic(|| body(&context));
    // Whatever went wrong after a cancel, such as the death of a command, is its effect.
    task.control.check()?;
    let mut output = result?;
    output.files.extend(context.named_files.take());
    task.control.complete_progress();
    Ok(TaskOutput { counters: context.counters.take(), warnings: context.warnings.take(), ..output })
}
