//! Running a job's tasks with no driver, so with no retries and no commit: for `replay`, and for tests.

use std::fs::{self, File};
use std::ops::Range;
use std::path::{Path, PathBuf};

use mr_core::diagnostic::Diagnostic;
use mr_core::ids::{AttemptId, JobId, TaskId};
use mr_core::job::JobSpec;
use mr_core::layout::JobDir;
use mr_core::map_output::find_segment;
use mr_core::task::{Plan, TaskOutput, TaskResult};
use mr_storage::Staging;

use crate::{ALL_RECORDS, Control, Logic, Segment, SegmentData, Task, run_map, run_reduce};

pub struct Standalone<'a> {
    pub job: JobId,
    pub spec: &'a JobSpec,
    pub logic: &'a dyn Logic,
    pub plan: &'a Plan,
    /// A job's folder, with its files in place.
    pub folder: &'a Path,
    /// With none, the output is dropped.
    pub staging: Option<&'a Staging>,
}

impl Standalone<'_> {
    /// Every task, one at a time: the maps in input order, and then the reduces.
    pub fn run(&self, control: &Control) -> Result<Vec<(AttemptId, TaskOutput)>, Diagnostic> {
        let mut maps: Vec<_> = (0..self.plan.splits.len() as u32).collect();
        maps.sort_by_key(|map| self.plan.splits[*map as usize].order);
        let run_map = |&map: &u32| Ok((TaskId::map(map).attempt(0), self.map(map, ALL_RECORDS, control)?));
        let run_reduce = |reduce| {
            let segments =
                maps.iter().map(|map| self.segment(*map, reduce)).collect::<anyhow::Result<_>>()?;
            Ok((TaskId::reduce(reduce).attempt(0), self.reduce(reduce, segments, control)?))
        };
        maps.iter().map(run_map).chain((0..self.spec.reduces()).map(run_reduce)).collect()
    }

    /// Gives the map only the records in `window`.
    pub fn map(&self, map: u32, window: Range<u64>, control: &Control) -> TaskResult {
        let (id, split) = (TaskId::map(map), &self.plan.splits[map as usize]);
        let output = self.path(id, "output");
        self.attempt(id, control, |task| {
            run_map(self.logic, task, split, window, &self.plan.boundaries, &output)
        })
    }

    /// What a map that has run has for one reduce.
    pub fn segment(&self, map: u32, reduce: u32) -> anyhow::Result<Segment> {
        let (path, order) = (self.path(TaskId::map(map), "output"), self.plan.splits[map as usize].order);
        let range = find_segment(&File::open(&path)?, reduce, self.spec.reduces())?;
        Ok(Segment {
            map: TaskId::map(map).attempt(0),
            order,
            data: SegmentData::File { path: path.into(), range },
        })
    }

    pub fn reduce(&self, reduce: u32, segments: Vec<Segment>, control: &Control) -> TaskResult {
        self.attempt(TaskId::reduce(reduce), control, |task| run_reduce(self.logic, task, segments))
    }

    /// Of the task's latest run, if that wrote to stderr.
    pub fn log(&self, task: TaskId) -> PathBuf {
        self.path(task, "log")
    }

    fn path(&self, task: TaskId, what: &str) -> PathBuf {
        self.folder.join(format!("{task}-{what}"))
    }

    fn attempt(&self, id: TaskId, control: &Control, body: impl FnOnce(&Task) -> TaskResult) -> TaskResult {
        let (scratch_dir, log, files_dir) =
            (&self.path(id, "scratch"), &self.log(id), &JobDir(self.folder.into()).files());
        let (&Self { job, spec, staging, .. }, maps) = (self, self.plan.splits.len() as u32);
        let _ = fs::remove_file(log);
        let result = body(&Task {
            job,
            attempt: id.attempt(0),
            spec,
            maps,
            files_dir,
            scratch_dir,
            log,
            staging,
            schema: "",
            control,
        });
        // What cannot be removed now goes with the job's folder.
        let _ = mr_os::removal::remove_tree(scratch_dir);
        result
    }
}
