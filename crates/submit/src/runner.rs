//! The client protocol, and taking a job through it from submission to its end.

use std::cell::Cell;
use std::future::pending;
use std::time::Duration;

use anyhow::{Error, Result, anyhow, bail};
use mr_core::ids::JobId;
use mr_core::job::JobSpec;
use mr_engine::Resolve;
use mr_proto::{JobReport, JobState};
use mr_rpc::signals::StopSignals;
use tokio::sync::oneshot;

use crate::cluster::Cluster;
use crate::command::leaving_no_process;
use crate::fetch::Fetched;
use crate::files::Files;
use crate::local::LocalRunner;
use crate::target::Rm;
use crate::upload::Upload;

const TICK: Duration = Duration::from_millis(100);
/// A signal this soon after another is the same one: `timeout` signals its child and then its group.
const ECHO: Duration = Duration::from_millis(100);

/// A job that is ready to be submitted.
#[derive(Debug)]
pub struct Job {
    pub spec: JobSpec,
    pub(crate) files: Files,
    /// Holds those of the files that came from a store.
    pub(crate) fetched: Fetched,
    /// None for a local job.
    pub rm: Option<Rm>,
    /// Whether local paths go through the store even if the nodes share them, and whatever their size.
    pub(crate) upload: bool,
    /// What is doubtful about its flags.
    pub warnings: Vec<String>,
}

/// Shows a job to the user while it runs.
pub trait Printer {
    /// The job as it is now. Reports may repeat.
    fn report(&self, report: &JobReport);
    /// Something about the client rather than the job, such as a lost connection.
    fn notice(&self, text: &str);
    /// Like `notice`, but not for a user who asked for quiet.
    fn remark(&self, text: &str);
    /// Called several times a second.
    fn tick(&self);
}

/// Hadoop's ClientProtocol: what differs between running a job here and on a cluster.
pub(crate) trait Runner {
    type Shipped;

    /// Puts the files where tasks can get them. It is safe to abandon.
    async fn ship(&self, job: &Job) -> Result<Self::Shipped>;
    async fn submit(
        &self,
        spec: &JobSpec,
        shipped: Self::Shipped,
        printer: &dyn Printer,
    ) -> Result<JobReport>;
    /// Returns the final report.
    async fn watch(&self, job: JobId, printer: &dyn Printer) -> Result<JobReport>;
    /// Asks for the job's end, which `watch` reports.
    async fn kill(&self, job: JobId, reason: String) -> Result<()>;
    /// Resolves, with the cause, once whatever would kill the job has stopped answering.
    async fn silence(&self) -> String;
    /// The signals that kill the job.
    fn catch_signals(&self) -> std::io::Result<StopSignals>;
    /// What the user should know after leaving a job that has not ended.
    fn abandoned(&self, job: Option<JobId>) -> String;
}

/// Runs a job to its end, in whichever state. A signal to stop kills it.
pub async fn run(job: &Job, resolve: Resolve, printer: &dyn Printer) -> Result<JobReport> {
    crate::preflight::check(job, printer)?;
    let id = Cell::new(None);
    let Some(rm) = &job.rm else {
        let mut spec = job.spec.clone();
        if mr_storage::store::is_used_by(&spec) {
            crate::store::of_user()?.resolve(&mut spec)?;
        }
        return leaving_no_process(run_on(&LocalRunner::new(resolve), &spec, job, &id, printer)).await;
    };
    let cluster = Cluster::connect_to_submit(rm).await?;
    let upload = Upload::start(&cluster, job, false, printer).await?;
    let end = run_on(&cluster, &upload.spec, job, &id, printer).await;
    match &end {
        Ok(report) if report.state() == JobState::Succeeded => upload.finish(rm).await?,
        // The job may still run.
        Err(_) if id.get().is_some() => {
            upload.stranded_output(rm).inspect(|text| printer.notice(text));
        }
        Ok(report) => {
            upload.original_named_in(&report.diagnostics).inspect(|text| printer.notice(text));
            upload.remove().await;
        }
        Err(_) => upload.remove().await,
    }
    end
}

/// `spec` is the job's, with the paths that the runner can reach. Sets `id` once the job is submitted.
async fn run_on(
    runner: &impl Runner,
    spec: &JobSpec,
    job: &Job,
    id: &Cell<Option<JobId>>,
    printer: &dyn Printer,
) -> Result<JobReport> {
    let mut signals = runner.catch_signals()?;
    let shipped = ship_unless_stopped(runner, job, &mut signals).await?;
    let (tell_submitted, submitted) = oneshot::channel();
    let work = async {
        let first = runner.submit(spec, shipped, printer).await?;
        let job: JobId = first.id.parse()?;
        id.set(Some(job));
        let _ = tell_submitted.send(job);
        printer.report(&first);
        runner.watch(job, printer).await
    };
    let stop = async {
        let signal = signals.next().await;
        let tell =
            || printer.notice(&format!("{signal}: killing the job; repeat it to stop waiting for that"));
        let kill = async {
            runner.kill(submitted.await?, format!("the client got {signal}")).await?;
            pending().await
        };
        tokio::select! {
            refused = kill => refused,
            cause = runner.silence() => {
                bail!("stopped by {signal}, but could not kill the job: {cause}\n{}", runner.abandoned(id.get()))
            }
            () = second_signal(&mut signals, tell) => {
                bail!("stopped waiting for the job to end\n{}", runner.abandoned(id.get()))
            }
        }
    };
    ticking(printer, async {
        tokio::select! {
            biased;
            end = work => end,
            end = stop => end,
        }
    })
    .await
}

pub(crate) async fn ship_unless_stopped<R: Runner>(
    runner: &R,
    job: &Job,
    signals: &mut StopSignals,
) -> Result<R::Shipped> {
    tokio::select! {
        biased;
        signal = signals.next() => Err(stopped_before_submission(signal)),
        shipped = runner.ship(job) => shipped,
    }
}

pub(crate) fn stopped_before_submission(signal: &str) -> Error {
    anyhow!("stopped by {signal} before the job was submitted")
}

/// Waits for the user to repeat a signal. Every one that comes after `tell` was called counts.
pub async fn second_signal(signals: &mut StopSignals, tell: impl FnOnce()) {
    let deadline = tokio::time::Instant::now() + ECHO;
    while tokio::time::timeout_at(deadline, signals.next()).await.is_ok() {}
    tell();
    signals.next().await;
}

/// Gives the printer its ticks until `work` is done. The work never waits for one.
pub(crate) async fn ticking<T>(printer: &dyn Printer, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    loop {
        match tokio::time::timeout(TICK, &mut work).await {
            Ok(result) => return result,
            Err(_) => printer.tick(),
        }
    }
}

pub fn user() -> String {
    let name =
        ["USER", "LOGNAME"].iter().find_map(|name| std::env::var(name).ok().filter(|name| !name.is_empty()));
    let name = name.or_else(|| uzers::get_current_username()?.into_string().ok());
    name.unwrap_or_else(|| format!("uid-{}", rustix::process::getuid().as_raw()))
}
