//! Running one attempt, wherever it is: the shuffle if it is a reduce, then the engine on a thread.

use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{fs, thread};

use anyhow::Context;
use mr_core::diagnostic::{Diagnostic, DiagnosticKind};
use mr_core::ids::{AttemptId, JobId, NodeId, TaskKind};
use mr_core::job::JobSpec;
use mr_core::layout::{JobDir, LogDir};
use mr_core::task::{Split, TaskResult};
use mr_engine::{Control, Logic, Task};
use mr_job::{Input, Progress};
use mr_proto::{FetchFailure, TaskProgress};
use mr_rpc::token::Token;
use mr_storage::Staging;
use tokio::sync::oneshot;
use tokio::time::{Instant, interval_at};

use crate::feed::MapFeed;
use crate::{printed, shuffle};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

/// What all attempts of a job share.
pub struct JobContext {
    pub id: JobId,
    pub spec: JobSpec,
    pub logic: Arc<dyn Logic>,
    pub maps: u32,
    pub boundaries: Vec<Vec<u8>>,
    pub staging: Option<Staging>,
}

/// The process that runs attempts: the client, an uber AM or a task's container.
#[derive(Clone)]
pub struct Site {
    pub node: NodeId,
    pub job_dir: JobDir,
    pub log_dir: LogDir,
    /// Each attempt gets a folder below it.
    pub scratch: PathBuf,
    /// For fetching from other nodes. A local job has none.
    pub token: Option<Token>,
}

pub struct Attempt {
    pub id: AttemptId,
    pub job: Arc<JobContext>,
    pub site: Arc<Site>,
    /// A map has one.
    pub split: Option<Split>,
    pub control: Arc<Control>,
}

pub struct Report {
    pub result: TaskResult,
    pub has_log: bool,
}

impl Attempt {
    /// `on_progress` is called a few times a second.
    pub async fn run(
        self,
        worker: &Worker,
        maps: MapFeed,
        mut on_progress: impl FnMut(TaskProgress),
    ) -> Report {
        let attempt = Arc::new(self);
        let fetched = Arc::new(shuffle::Meter::default());
        let mut work = std::pin::pin!(attempt.clone().work(worker, maps, &fetched));
        let mut ticks = interval_at(Instant::now() + PROGRESS_INTERVAL, PROGRESS_INTERVAL);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                result = &mut work => return Report { result, has_log: attempt.log().exists() },
                _ = ticks.tick() => {
                    let progress = attempt.progress(&fetched);
                    // The engine sees a cancel for itself, but the shuffle does not.
                    if progress.is_shuffling && attempt.control.is_cancelled() {
                        let stopped = Diagnostic::new(DiagnosticKind::Cancelled, "it was told to stop");
                        return Report { result: Err(stopped), has_log: false };
                    }
                    on_progress(progress);
                }
            }
        }
    }

    pub fn scratch(&self) -> PathBuf {
        self.site.scratch.join(self.id.to_string())
    }

    fn log(&self) -> PathBuf {
        self.site.log_dir.attempt(self.job.id, self.id)
    }

    fn progress(&self, fetched: &shuffle::Meter) -> TaskProgress {
        let is_reduce = self.id.task.kind == TaskKind::Reduce;
        let shuffled = if self.job.maps == 0 { 1.0 } else { fetched.maps() as f32 / self.job.maps as f32 };
        let computed = self.control.progress();
        TaskProgress {
            // As in Hadoop, the shuffle is a third of a reduce.
            fraction: if is_reduce { (shuffled + 2.0 * computed) / 3.0 } else { computed },
            activity: self.control.activity() + fetched.activity(),
            status: self.control.status(),
            silence: self.control.watch_silence().unwrap_or_default(),
            is_shuffling: is_reduce && fetched.maps() < self.job.maps.into(),
            fetch_failures: fetched.take_failures(),
        }
    }

    async fn work(
        self: Arc<Self>,
        worker: &Worker,
        maps: MapFeed,
        fetched: &Arc<shuffle::Meter>,
    ) -> TaskResult {
        let gathered = match self.id.task.kind {
            TaskKind::Map => None,
            TaskKind::Reduce => Some(shuffle::gather(&self, maps, fetched).await?),
        };
        worker
            .run(move || {
                // Only a node has the folder, and only for a user's own program.
                let result = if self.site.job_dir.program().exists() {
                    printed::into_log(self.log(), || self.compute(gathered))
                        .context("cannot open the task's log")?
                } else {
                    self.compute(gathered)
                };
                // What cannot be removed now goes with the job's folder.
                let _ = fs::remove_dir_all(self.scratch());
                result
            })
            .await
    }

    fn compute(&self, gathered: Option<shuffle::Gathered>) -> TaskResult {
        let job = &self.job;
        let task = Task {
            job: job.id,
            attempt: self.id,
            spec: &job.spec,
            maps: job.maps,
            files_dir: &self.site.job_dir.files(),
            scratch_dir: &self.scratch(),
            log: &self.log(),
            staging: job.staging.as_ref(),
            control: &self.control,
        };
        let Some(gathered) = gathered else {
            let split = self.split.as_ref().context("the map was given no split")?;
            return mr_engine::run_map(
                &*job.logic,
                &task,
                split,
                mr_engine::ALL_RECORDS,
                &job.boundaries,
                &self.site.job_dir.map_output(self.id),
            );
        };
        let (segments, counters) = gathered.into_segments(self)?;
        let mut output = mr_engine::run_reduce(&*job.logic, &task, segments)?;
        output.counters.merge(&counters);
        Ok(output)
    }
}

/// What the driver is to hear of a report from the attempt in `container`.
pub fn inputs_of(container: u32, report: TaskProgress) -> impl Iterator<Item = Input> {
    let TaskProgress { fraction, activity, status, silence, is_shuffling, fetch_failures } = report;
    let failures = fetch_failures.into_iter().map(move |FetchFailure { map, gone, cause }| {
        Input::FetchFailed { container, map: map.unwrap_or_default().into(), gone, cause }
    });
    let progress = Progress { fraction, activity, is_shuffling, status, silence };
    std::iter::once(Input::Progress { container, progress }).chain(failures)
}

/// A thread that runs attempts one after another, so that each finds the buffers of the last.
pub struct Worker(mpsc::Sender<Box<dyn FnOnce() + Send>>);

impl Worker {
    pub fn spawn() -> Self {
        let (sender, queue) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        // If the thread cannot start, its queue closes and `run` says so.
        let _ = thread::Builder::new()
            .name("task".into())
            .spawn(move || queue.into_iter().for_each(|work| work()));
        Self(sender)
    }

    async fn run(&self, work: impl FnOnce() -> TaskResult + Send + 'static) -> TaskResult {
        let (sender, result) = oneshot::channel();
        let _ = self.0.send(Box::new(move || drop(sender.send(work()))));
        let died =
            |_| Diagnostic::new(DiagnosticKind::Failed, "the task's thread could not start, or panicked");
        result.await.map_err(died)?
    }
}
