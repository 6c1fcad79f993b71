//! What a mapper or reducer can ask of the task that runs it.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::time::Duration;

use mr_core::job::{JobSpec, Program};
use mr_core::location::Location;
use mr_core::properties::current_key;
use mr_core::task::Split;
use mr_core::text::shell_word;

use crate::writing::NamedOutputs;
use crate::{Result, permanent};

/// The running task: the job's arguments, properties and files, and its counters and status.
///
/// [`Output::task`](crate::Output::task) gives it, and so does the set-up of a [`Mapper`](crate::Mapper) or
/// [`Reducer`](crate::Reducer).
pub struct Task<'a> {
    pub(crate) spec: &'a JobSpec,
    pub(crate) split: Option<&'a Split>,
    /// None while keys are sampled, before any task runs.
    pub(crate) running: Option<(&'a mr_engine::Context<'a>, &'a dyn NamedOutputs)>,
    /// The number in its split of the record being mapped.
    pub(crate) record: Cell<Option<u64>>,
    /// The file that holds that record. A split may have several.
    pub(crate) file: RefCell<Option<Location>>,
}

impl<'a> Task<'a> {
    pub(crate) fn new(
        spec: &'a JobSpec,
        split: Option<&'a Split>,
        running: Option<(&'a mr_engine::Context<'a>, &'a dyn NamedOutputs)>,
    ) -> Self {
        Self { spec, split, running, record: Cell::new(None), file: RefCell::new(None) }
    }

    /// The job's own arguments: the words of the command line that belong to no flag. Use these, since
    /// `std::env::args` are not the user's on a cluster.
    pub fn args(&self) -> &'a [String] {
        match &self.spec.program {
            Program::Native { args, .. } => args,
            _ => &[],
        }
    }

    /// A property that was set with `-D` or [`Job::set`](crate::Job::set).
    pub fn property(&self, key: &str) -> Option<&'a str> {
        self.spec.properties.text(current_key(key))
    }

    /// Where a file that was shipped with `--file` or `--archive` lies. Other tasks share it, so only read it.
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        let Some((context, _)) = self.running else {
            return Err(permanent(
                "a mapper cannot read shipped files while keys are sampled for total order\n\
                 hint: sort in a second job, or use a partitioner",
            ));
        };
        let path = context.task.files_dir.join(name);
        if path.exists() {
            return Ok(path);
        }
        Err(permanent(format!("the file {name:?} was not shipped\nhint: add --file {}", shell_word(name))))
    }

    /// The path or URI of the file that the record at hand is from. With no record at hand, it is None in a reduce, and in a map
    /// that reads several files.
    pub fn input_file(&self) -> Option<String> {
        let of_record = self.file.borrow().as_ref().map(Location::to_string);
        of_record.or_else(|| Some(self.spec.input_file(self.split?)?.to_string()))
    }

    /// A local folder for side files. What the task leaves below it is in the job's output if, and only if, this attempt wins.
    pub fn output_dir(&self) -> Result<PathBuf> {
        let Some((context, _)) = self.running else {
            return Err(permanent(
                "a mapper cannot write side files while keys are sampled for total order\nhint: sort in a second job",
            ));
        };
        std::fs::create_dir_all(context.side_files())?;
        Ok(context.side_files())
    }

    /// Its number among the maps, or among the reduces, from 0.
    pub fn index(&self) -> u32 {
        self.running.map_or(0, |(context, _)| context.task.attempt.task.index)
    }

    /// Adds to a counter. A job may have 1,000, and only attempts that succeed count.
    pub fn count(&self, group: &str, name: &str, amount: i64) -> Result<()> {
        self.running.map_or(Ok(()), |(context, _)| context.add_to_counter(group, name, amount))
    }

    /// Says what the task is doing, which also keeps it from timing out. Fails if the task has been stopped.
    pub fn set_status(&self, status: &str) -> Result<()> {
        self.running.map_or(Ok(()), |(context, _)| {
            context.task.control.set_status(status);
            context.task.control.tick()
        })
    }

    /// Waits without letting the task time out. Fails as soon as the task is stopped.
    pub fn sleep(&self, duration: Duration) -> Result<()> {
        self.running.map_or(Ok(()), |(context, _)| context.task.control.sleep(duration))
    }
}
