//! The local runner: the job's driver and tasks run in this process.

use std::cell::RefCell;

use anyhow::{Context, Result};
use mr_am::{LocalJob, run_local};
use mr_core::ids::JobId;
use mr_core::job::JobSpec;
use mr_core::layout::{JobDir, LogDir};
use mr_core::properties::{OVERWRITE, QUEUE};
use mr_engine::Resolve;
use mr_os::process::{now, user};
use mr_os::process_tree::Mark;
use mr_proto::{Finish, JobReport, JobState, Mode, Progress, Recipe};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;

use crate::client_protocol::Runner;
use crate::job::Job;
use crate::job_folder::JobFolder;
use crate::kept::{log_dir, remove_old_jobs, state_folder};
use crate::observer::Observer;
use crate::recipe::{self, offer};

/// The time, and eight random digits: clients in separate containers share their clock and their process ids.
/// mrjob finds an id only if its last part has four digits.
pub(crate) fn new_job_id() -> JobId {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    JobId { cluster: now() * 10_000 + high % 10_000, number: (low % 10_000) as u32 }
}

/// Runs one job.
pub(crate) struct LocalRunner {
    resolve: Resolve,
    running: RefCell<Option<Running>>,
    kill: RefCell<Option<oneshot::Sender<String>>>,
}

struct Running {
    report: JobReport,
    progress: watch::Receiver<Progress>,
    driver: JoinHandle<Finish>,
    recipe: Option<Recipe>,
    _folder: JobFolder,
}

impl LocalRunner {
    pub(crate) fn new(resolve: Resolve) -> Self {
        Self { resolve, running: RefCell::default(), kill: RefCell::default() }
    }
}

impl Runner for LocalRunner {
    type Shipped = (JobFolder, Option<Recipe>);

    async fn ship(&self, job: &Job) -> Result<Self::Shipped> {
        let folder = JobFolder::in_temp_dir()?;
        folder.install(&job.files).await?;
        Ok((folder, recipe::of(job)))
    }

    async fn submit(
        &self,
        spec: &JobSpec,
        (mut folder, recipe): Self::Shipped,
        _: &dyn Observer,
    ) -> Result<JobReport> {
        let (id, submitted_ms) = (new_job_id(), now());
        folder.remove_stale_siblings(spec.output.as_ref(), &spec.properties);
        let mark = folder.guard(id, spec.output.as_ref()).with_context(|| {
            format!("cannot write in {:?}\nhint: set TMPDIR to a folder with room", folder.path())
        })?;
        let mut marked = spec.clone();
        if let Some(output) = spec.output.clone().filter(|_| spec.properties.get(&OVERWRITE)) {
            let pin =
                move || mr_storage::replace_only_current(&output, &mut marked.properties).map(|()| marked);
            marked = tokio::task::spawn_blocking(pin).await??;
        }
        marked.env.push((Mark::VARIABLE.into(), mark.value().into()));
        let job = LocalJob {
            id,
            spec: marked,
            resolve: self.resolve,
            job_dir: JobDir(folder.path().into()),
            log_dir: log_dir(id).unwrap_or_else(|| LogDir(folder.path().join("logs"))),
        };
        let report = JobReport {
            id: id.to_string(),
            name: spec.name(),
            user: user(),
            queue: spec.properties.get(&QUEUE),
            state: JobState::Running.into(),
            submitted_ms,
            ..JobReport::default()
        };
        let (tell_progress, progress) = watch::channel(Progress::default());
        let (kill, killed) = oneshot::channel();
        let driver = tokio::spawn(run_local(job, tell_progress, killed));
        self.kill.replace(Some(kill));
        self.running.replace(Some(Running {
            report: report.clone(),
            progress,
            driver,
            recipe,
            _folder: folder,
        }));
        Ok(report)
    }

    async fn watch(&self, job: JobId, observer: &dyn Observer) -> Result<JobReport> {
        let mut running = self.running.take().with_context(|| format!("{job} does not run here"))?;
        let Running { report, progress, driver, recipe, .. } = &mut running;
        let finish = loop {
            tokio::select! {
                finish = &mut *driver => break finish.context("the job's driver crashed")?,
                Ok(()) = progress.changed() => {
                    report.progress = Some(progress.borrow_and_update().clone());
                    observer.report(report);
                }
            }
        };
        // A job that fails while it is planned has reported no mode.
        let last = Progress { mode: Mode::Local.into(), ..progress.borrow().clone() };
        if let Some(root) = state_folder("logs").filter(|_| last.has_task_logs) {
            remove_old_jobs(&root, job);
        }
        report.progress = Some(last);
        (report.state, report.diagnostics, report.finished_ms) = (finish.state, finish.diagnostics, now());
        observer.report(report);
        let Some(recipe) = recipe.take().filter(|_| report.state() != JobState::Succeeded) else {
            return Ok(report.clone());
        };
        if let Err(error) = recipe::save(job, &Recipe { progress: report.progress.clone(), ..recipe }) {
            observer.remark(&format!("this job cannot be replayed: {error:#}"));
            return Ok(report.clone());
        }
        Ok(offer(report.clone(), None))
    }

    async fn kill(&self, _: JobId, reason: String) -> Result<()> {
        if let Some(kill) = self.kill.take() {
            // The driver may have ended already.
            let _ = kill.send(reason);
        }
        Ok(())
    }

    async fn silence(&self) -> String {
        std::future::pending().await
    }

    fn abandoned(&self, _: Option<JobId>) -> String {
        "hint: its unfinished output may remain, in a hidden folder beside the output folder".into()
    }
}
