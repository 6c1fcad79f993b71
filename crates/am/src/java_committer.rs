//! Running the committer that a Java job brings. It works on a hidden draft of the output, which is renamed last.

use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Result, ensure};
use mr_core::ids::{ContainerId, TaskId};
use mr_core::job::JobSpec;
use mr_core::layout::JobDir;
use mr_core::properties::TASK_TIMEOUT;
use mr_engine::{CommitStep, Control, Logic, Task};
use mr_storage::Gathering;

pub struct JavaCommitter {
    own: ContainerId,
    job_dir: JobDir,
    /// None for a job with no output.
    pub gathering: Option<Gathering>,
    pub joins_output: bool,
}

impl JavaCommitter {
    /// None unless the job has one.
    pub fn of(spec: &JobSpec, own: ContainerId, job_dir: &JobDir) -> Result<Option<Self>> {
        let Some(java) = spec.java().filter(|java| java.has_committer) else { return Ok(None) };
        let gathering =
            spec.output.as_ref().map(|output| Gathering::beside(output, own.job, &spec.properties));
        Ok(Some(Self {
            own,
            job_dir: job_dir.clone(),
            gathering: gathering.transpose()?,
            joins_output: java.joins_output,
        }))
    }

    /// Like a task, it fails if it reports nothing for too long.
    pub fn run(&self, step: CommitStep, logic: &dyn Logic, spec: &JobSpec, log: &Path) -> Result<()> {
        let (control, (running, ended)) = (&Control::default(), mpsc::channel::<()>());
        let scratch_dir = &self.job_dir.scratch(self.own).join("committer");
        let task = Task {
            job: self.own.job,
            attempt: TaskId::map(0).attempt(0),
            spec,
            maps: 0,
            files_dir: &self.job_dir.files(),
            scratch_dir,
            log,
            staging: None,
            schema: "",
            control,
        };
        let draft = self.gathering.as_ref().filter(|_| !self.joins_output).map(|gathering| &gathering.draft);
        let limit = Duration::from_millis(spec.properties.get(&TASK_TIMEOUT).into());
        let watch = move || {
            let mut seen = control.activity();
            while !limit.is_zero() && ended.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
                if std::mem::replace(&mut seen, control.activity()) == seen {
                    control.cancel();
                }
            }
        };
        let result = std::thread::scope(|scope| {
            let _running = running;
            scope.spawn(watch);
            mr_engine::run_committer(logic, &task, step, draft)
        });
        ensure!(
            result.is_ok() || !control.is_cancelled(),
            "the job's committer reported nothing for {} s\nhint: have it call progress(), or raise {}",
            limit.as_secs_f64(),
            TASK_TIMEOUT.key()
        );
        result
    }
}
