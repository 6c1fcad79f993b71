//! The YARN runner: shipping a job's files to the RM, submitting it, and watching it there.

use std::cell::Cell;
use std::ops::ControlFlow::{Break, Continue};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use mr_core::ids::JobId;
use mr_core::job::JobSpec;
use mr_os::process::user;
use mr_os::stop::Stop;
use mr_proto::{JobFile, JobRef, JobReport, KillRequest, Recipe, Submission};
use tokio::sync::oneshot;
use tonic::Code;

use crate::cluster::Cluster;
use crate::download::fetch_hint;
use crate::files::Source;
use crate::job::Job;
use crate::map_slots::with_map_slots;
use crate::observer::{Observer, ticking};
use crate::program;
use crate::recipe::with_replay_hint;
use crate::rm::Rm;
use crate::stopping::{before_submission, run_to_end};
use crate::upload::Upload;

/// How long a client that was told to stop waits for an RM that does not answer.
const SILENCE_LIMIT: Duration = Duration::from_secs(5);
const SILENCE_CHECK: Duration = Duration::from_millis(500);
/// How often a job's files are shipped again, because a restart of the RM came before the submission.
const MAX_RESHIPMENTS: usize = 20;

struct Shipped {
    id: Option<JobId>,
    /// Those that the RM has, each with its path here.
    files: Vec<(JobFile, PathBuf)>,
    recipe: Option<Recipe>,
    map_slots: Option<u64>,
}

/// The job has an output, which could not be brought to this machine.
#[derive(Debug, thiserror::Error)]
#[error("{1:#}")]
pub struct Unfetched(pub JobReport, pub anyhow::Error);

pub(crate) async fn run(job: &Job, rm: &Rm, observer: &dyn Observer, stop: &Stop) -> Result<JobReport> {
    let cluster = before_submission(stop, Cluster::connect_to_submit(rm)).await?;
    let upload = Upload::start(&cluster, job, false, observer, stop).await?;
    let (id, (tell_submitted, submitted)) = (Cell::new(None), oneshot::channel());
    let work = async |shipped| {
        let first = cluster.submit(&upload.spec, shipped, observer).await?;
        let job: JobId = first.id.parse()?;
        id.set(Some(job));
        let _ = tell_submitted.send(job);
        observer.report(&first);
        cluster.watch(job, observer).await
    };
    let abandoned = || cluster.abandoned(id.get());
    let kill = async |reason| {
        // The request to stop may come while the submission is on its way, and the job has no id yet.
        let request = async { cluster.kill_with_retries(submitted.await?, reason).await };
        let silence = async {
            let (signal, cause) = (stop.requested().await, cluster.silence().await);
            Err::<(), _>(anyhow!("stopped by {signal}, but could not kill the job: {cause}\n{}", abandoned()))
        };
        tokio::try_join!(request, silence).map(drop)
    };
    let end = match before_submission(stop, cluster.ship(job)).await {
        Ok(shipped) => run_to_end(work(shipped), kill, abandoned, observer, stop).await,
        Err(error) => Err(error),
    };
    match &end {
        // A request that came too late for the job does not take its output away either.
        Ok(report) if report.progress.as_ref().is_some_and(|progress| progress.is_up_to_date) => {
            upload.remove().await
        }
        Ok(report) if report.has_output() => {
            upload.finish(rm, &stop.later()).await.map_err(|error| Unfetched(report.clone(), error))?
        }
        // The job may still run.
        Err(_) if id.get().is_some() => {
            upload.spec.client.fetch.inspect(|fetch| observer.notice(&fetch_hint(fetch, rm)));
        }
        Ok(report) => {
            upload.original_named_in(&report.diagnostics).inspect(|text| observer.notice(text));
            upload.remove().await;
        }
        Err(_) => upload.remove().await,
    }
    end
}

/// Submits a job to its cluster, and leaves it there.
pub async fn detach(job: &Job, rm: &Rm, observer: &dyn Observer, stop: &Stop) -> Result<JobReport> {
    crate::preflight::check(job, observer)?;
    let cluster = before_submission(stop, Cluster::connect_to_submit(rm)).await?;
    let shipped = before_submission(stop, cluster.ship(job)).await?;
    // An upload of inputs alone is left for the RM to remove.
    let upload = Upload::start(&cluster, job, true, observer, stop).await?;
    let submitted = match before_submission(stop, async { Ok(()) }).await {
        Err(stopped) => Err(stopped),
        Ok(()) => tokio::select! {
            submitted = cluster.submit(&upload.spec, shipped, observer) => submitted,
            // The RM may have the job, which then needs its upload.
            cause = stop.requested() => bail!("stopped by {cause}\n{}", cluster.abandoned(None)),
        },
    };
    if submitted.is_err() {
        upload.remove().await;
    }
    submitted
}

/// Follows a job that runs on a cluster to its end.
pub async fn follow(cluster: &Cluster, job: JobId, observer: &dyn Observer) -> Result<JobReport> {
    ticking(observer, cluster.watch(job, observer)).await
}

impl Cluster {
    /// Puts the files where tasks can get them. It is safe to abandon.
    async fn ship(&self, job: &Job) -> Result<Shipped> {
        let mut shipped = Vec::new();
        for (name, Source { path, unpack }) in &job.files {
            let file = JobFile { name: name.clone(), unpack: *unpack, ..JobFile::default() };
            shipped.push((self.ship_file(&file, path).await?, path.clone()));
        }
        if let Some(own) = program::own() {
            let file = JobFile { name: own.name(), is_program: true, ..JobFile::default() };
            shipped.push((self.ship_file(&file, own.content()).await?, own.content().into()));
        }
        let map_slots = self.map_slots(&job.spec).await?;
        Ok(Shipped { id: job.id, files: shipped, recipe: job.recipe(map_slots), map_slots })
    }

    async fn submit(&self, spec: &JobSpec, shipped: Shipped, observer: &dyn Observer) -> Result<JobReport> {
        let Shipped { id, files: shipped, recipe, map_slots } = shipped;
        let nonce = uuid::Uuid::new_v4().to_string();
        let (files, paths): (_, Vec<_>) = shipped.into_iter().unzip();
        let mut submission = Submission {
            nonce,
            spec: Some((&with_map_slots(spec, map_slots)).into()),
            files,
            user: user(),
            id: id.map(|id| id.to_string()).unwrap_or_default(),
            recipe,
            ..Submission::default()
        };
        let (mut outage, mut reshipments) = (None, 0);
        loop {
            let may_reship = !paths.is_empty() && reshipments < MAX_RESHIPMENTS;
            match self.client().submit(submission.clone()).await {
                Ok(answer) => return Ok(answer.into_inner()),
                Err(status) if status.code() == Code::Aborted && may_reship => {
                    reshipments += 1;
                    for (file, path) in submission.files.iter_mut().zip(&paths) {
                        *file = self.ship_file(file, path).await?;
                    }
                }
                Err(status) => self.wait_to_retry(&mut outage, &status, Some(observer)).await?,
            }
        }
    }

    async fn watch(&self, job: JobId, observer: &dyn Observer) -> Result<JobReport> {
        let mut last = None;
        let open = async || self.client().watch(JobRef { job: job.to_string() }).await;
        self.read(Some(observer), open, |report| {
            observer.report(&report);
            last = Some(report).filter(|report| report.state().is_final());
            Ok(if last.is_some() { Break(()) } else { Continue(()) })
        })
        .await?;
        let last = last.map(|report| with_replay_hint(report, Some(self.rm())));
        last.with_context(|| format!("the RM stopped reporting on {job}\n{}", self.abandoned(Some(job))))
    }

    async fn kill_with_retries(&self, job: JobId, reason: String) -> Result<()> {
        let request = KillRequest { job: job.to_string(), reason };
        // `watch` tells of a lost connection.
        self.retry(None, async || self.client().kill(request.clone()).await).await.map(drop)
    }

    /// Resolves, with the cause, once the RM has stopped answering.
    async fn silence(&self) -> String {
        // Any answer will do, even the refusal of an empty id.
        let ask = async || self.client().status(JobRef::default()).await;
        while tokio::time::timeout(SILENCE_LIMIT, self.retry(None, &ask)).await.is_ok() {
            tokio::time::sleep(SILENCE_CHECK).await;
        }
        format!("the RM at {} has not answered for {} s", self.rm().address, SILENCE_LIMIT.as_secs())
    }

    /// What the user should know after leaving a job that has not ended.
    fn abandoned(&self, job: Option<JobId>) -> String {
        let command = job.map_or_else(|| "list".into(), |job| format!("status {job}"));
        format!("hint: it may still run; see `mr-client {command} {}`", self.rm().flags())
    }
}
