//! Taking a job from its submission to its end.

use std::cell::Cell;
use std::future::pending;

use anyhow::{Result, bail};
use mr_core::ids::JobId;
use mr_core::job::JobSpec;
use mr_engine::Resolve;
use mr_os::stop::Stop;
use mr_proto::{JobReport, JobState};
use tokio::sync::oneshot;

use crate::client_protocol::Runner;
use crate::cluster::Cluster;
use crate::job::Job;
use crate::local::LocalRunner;
use crate::observer::{Observer, ticking};
use crate::rm::Rm;
use crate::upload::{Upload, before_submission};

/// Runs a job to its end, in whichever state. A request to stop kills it, and a second one gives up waiting for that.
pub async fn run(job: &Job, resolve: Resolve, observer: &dyn Observer, stop: &Stop) -> Result<JobReport> {
    crate::preflight::check(job, observer)?;
    let id = Cell::new(None);
    let Some(rm) = &job.rm else {
        let mut spec = job.spec.clone();
        if mr_storage::store::is_used_by(&spec) {
            crate::store::of_user()?.resolve(&mut spec)?;
        }
        return run_on(&LocalRunner::new(resolve), &spec, job, &id, observer, stop).await;
    };
    let cluster = before_submission(stop, Cluster::connect_to_submit(rm)).await?;
    let upload = Upload::start(&cluster, job, false, observer, stop).await?;
    let end = run_on(&cluster, &upload.spec, job, &id, observer, stop).await;
    match &end {
        // A request that came too late for the job does not take its output away either.
        Ok(report) if report.state() == JobState::Succeeded => upload.finish(rm, &stop.later()).await?,
        // The job may still run.
        Err(_) if id.get().is_some() => {
            upload.stranded_output(rm).inspect(|text| observer.notice(text));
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

/// `spec` is the job's, with the paths that the runner can reach. Sets `id` once the job is submitted.
async fn run_on(
    runner: &impl Runner,
    spec: &JobSpec,
    job: &Job,
    id: &Cell<Option<JobId>>,
    observer: &dyn Observer,
    stop: &Stop,
) -> Result<JobReport> {
    let shipped = before_submission(stop, runner.ship(job)).await?;
    let (tell_submitted, submitted) = oneshot::channel();
    let work = async {
        let first = runner.submit(spec, shipped, observer).await?;
        let job: JobId = first.id.parse()?;
        id.set(Some(job));
        let _ = tell_submitted.send(job);
        observer.report(&first);
        runner.watch(job, observer).await
    };
    let stop = async {
        let (signal, again) = (stop.requested().await, stop.later());
        let insisted = async {
            // An earlier repeat would be taken for an echo of the first, and a job that ends at once needs no notice.
            tokio::time::sleep(mr_os::signals::ECHO).await;
            observer.notice(&format!("{signal}: killing the job; repeat it to stop waiting for that"));
            again.requested().await
        };
        let kill = async {
            runner.kill(submitted.await?, format!("the client got {signal}")).await?;
            pending().await
        };
        tokio::select! {
            refused = kill => refused,
            cause = runner.silence() => {
                bail!("stopped by {signal}, but could not kill the job: {cause}\n{}", runner.abandoned(id.get()))
            }
            _ = insisted => {
                bail!("stopped waiting for the job to end\n{}", runner.abandoned(id.get()))
            }
        }
    };
    ticking(observer, async {
        tokio::select! {
            biased;
            end = work => end,
            end = stop => end,
        }
    })
    .await
}
