//! What an attempt is given, and what it gathers as it runs.

use std::cell::{Cell, RefCell};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use mr_core::counters::*;
use mr_core::ids::{AttemptId, JobId};
use mr_core::job::JobSpec;
use mr_core::properties::{NAME_BY_INPUT, Properties};
use mr_core::task::{TaskOutput, add_warning};
use mr_os::capped_log::CappedLog;
use mr_storage::Staging;

use crate::limits::Limits;
use crate::{Control, permanent};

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
    /// The columns that its part must have, or nothing.
    pub schema: &'a str,
    pub control: &'a Control,
}

/// A running attempt.
pub struct Context<'a> {
    pub task: &'a Task<'a>,
    pub(crate) settings: &'a Properties,
    pub(crate) limits: Limits,
    /// Its counters, warnings and staged files so far.
    pub(crate) output: RefCell<TaskOutput>,
    /// In a map, the size of its split.
    pub(crate) input_bytes: Cell<u64>,
    /// Its place among the job's parts.
    pub(crate) order: Cell<u32>,
    /// In the names of its files: a number, or with `--name-by-input` a path.
    pub(crate) name: RefCell<String>,
    scratch_files: Cell<u64>,
    log: RefCell<CappedLog>,
}

impl<'a> Context<'a> {
    pub(crate) fn new(task: &'a Task<'a>) -> Self {
        let settings = &task.spec.properties;
        let limits = Limits::new(settings, task.attempt.task.kind);
        let log = CappedLog::new(task.log.into()).into();
        Self {
            task,
            settings,
            limits,
            output: RefCell::default(),
            input_bytes: Cell::new(0),
            order: Cell::new(task.attempt.task.index),
            name: format!("{:05}", task.attempt.task.index).into(),
            scratch_files: Cell::new(0),
            log,
        }
    }

    pub(crate) fn count(&self, counter: Counter, amount: u64) {
        self.output.borrow_mut().counters.add(counter, amount as i64);
    }

    /// For a counter of the user's own.
    pub fn add_to_counter(&self, group: &str, name: &str, amount: i64) -> Result<()> {
        let [group, name] = [group, name].map(|text| &text[..text.floor_char_boundary(MAX_NAME_BYTES)]);
        let counters = &mut self.output.borrow_mut().counters;
        if counters.get((group, name)).is_none() && counters.users_len() >= MAX_COUNTERS {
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
        add_warning(&mut self.output.borrow_mut().warnings, warning);
    }

    /// Notes what a mapper gave to a combiner. What reaches the collector is then the combiner's.
    pub(crate) fn count_combined(&self, records: u64, bytes: u64) {
        self.count(MAP_OUTPUT_RECORDS, records);
        self.count(MAP_OUTPUT_BYTES, bytes);
        self.count(COMBINE_INPUT_RECORDS, records);
    }

    /// That of one of its files, with no extension: after `prefix`, or as `by_input` makes it of the input's.
    pub(crate) fn file_name(&self, prefix: &str, by_input: impl FnOnce(&str) -> String) -> String {
        let name = self.name.borrow();
        if self.settings.get(&NAME_BY_INPUT) { by_input(&name) } else { format!("{prefix}-{name}") }
    }

    /// What the attempt leaves below it joins the job's output if it wins. It need not exist.
    pub fn side_files(&self) -> PathBuf {
        let folder = self.task.scratch_dir.join("output");
        std::path::absolute(&folder).unwrap_or(folder)
    }

    /// A name that is free in the scratch folder.
    pub(crate) fn scratch_file(&self) -> Result<PathBuf> {
        let folder = self.task.scratch_dir;
        fs::create_dir_all(folder).with_context(|| format!("cannot make the folder {}", folder.display()))?;
        Ok(folder.join(format!("spill-{}", self.scratch_files.replace(self.scratch_files.get() + 1))))
    }
}
