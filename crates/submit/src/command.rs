//! `submit` and `wait`, from their flags to their exit status.

use std::process::ExitCode;

use anyhow::{Error, Result, bail};
use mr_core::ids::JobId;
use mr_core::location::Location;
use mr_core::process_tree;
use mr_engine::Resolve;
use mr_proto::{JobReport, JobState, json};
use mr_rpc::process::DivertedStdout;

use crate::cluster::Cluster;
use crate::flags::{JobFlags, ShowFlags};
use crate::output::{print, say};
use crate::progress::Console;
use crate::runner::{Job, Runner, run, ship_unless_stopped, stopped_before_submission, ticking};
use crate::summary;
use crate::target::Rm;
use crate::upload::Upload;

/// Why a command ends with a status other than 0.
#[derive(Debug)]
pub enum Failure {
    /// The job or the request failed.
    Failed(Error),
    Usage(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Failure {
    /// Prints the error.
    pub fn exit(self) -> ExitCode {
        match self {
            Self::Failed(error) => mr_rpc::process::fail(&error, 1),
            Self::Usage(error) => mr_rpc::process::fail(&error, 2),
        }
    }
}

/// Runs a job and shows it as the flags ask. A job that does not succeed is an error.
pub async fn submit(job: &Job, flags: &JobFlags, resolve: Resolve) -> Result<JobReport> {
    job.warnings.iter().for_each(|warning| say(&format!("warning: {warning}")));
    if let Some(rm) = job.rm.as_ref().filter(|_| flags.detach) {
        let console = Console::new(flags.show.quiet);
        crate::preflight::check(job, &console)?;
        let cluster = Cluster::connect_to_submit(rm).await?;
        let shipped = ship_unless_stopped(&cluster, job, &mut cluster.catch_signals()?).await?;
        // An upload of inputs alone is left for the RM to remove.
        let upload = Upload::start(&cluster, job, true, &console).await?;
        let mut signals = cluster.catch_signals()?;
        let submitted = match signals.pending().await {
            Some(signal) => Err(stopped_before_submission(signal)),
            None => tokio::select! {
                submitted = cluster.submit(&upload.spec, shipped, &console) => submitted,
                // The RM may have the job, which then needs its upload.
                signal = signals.next() => bail!("stopped by {signal}\n{}", cluster.abandoned(None)),
            },
        };
        if submitted.is_err() {
            upload.remove().await;
        }
        let report = submitted?;
        if !flags.show.quiet {
            say(&summary::where_to_follow(&report, rm));
        }
        print(if flags.show.json { format!("{:#}", json::job(&report)) } else { report.id.clone() })?;
        return Ok(report);
    }
    // What a local task of a user's program prints must not mix with the result.
    let diverted = crate::program::own().map(|_| DivertedStdout::to(std::io::stderr())).transpose()?;
    let report = run(job, resolve, &Console::new(flags.show.quiet).at(job.rm.as_ref())).await?;
    drop(diverted);
    conclude(&report, job.spec.output.as_ref(), job.rm.as_ref(), flags.show).map(|()| report)
}

/// Kills whatever `work` leaves running, even a daemon that one of its commands started.
pub async fn leaving_no_process<T>(work: impl Future<Output = T>) -> T {
    // A shell can hand this process children that are none of its business, as in `2> >(tee log)`.
    let inherited = process_tree::children();
    process_tree::adopt_orphans();
    let result = work.await;
    process_tree::kill_children(|child| inherited.contains(&child));
    result
}

/// Follows a job to its end as `submit` does, except that a signal leaves it running.
pub async fn wait(cluster: &Cluster, job: JobId, show: ShowFlags) -> Result<()> {
    let console = Console::new(show.quiet).at(Some(cluster.rm()));
    let report = ticking(&console, cluster.watch(job, &console)).await?;
    drop(console);
    let fetch = report.fetch.as_ref().filter(|_| report.state() == JobState::Succeeded);
    if let Some(fetch) = fetch {
        crate::download::complete(cluster, fetch.try_into()?).await?;
    }
    conclude(&report, None, Some(cluster.rm()), show)
}

fn conclude(report: &JobReport, output: Option<&Location>, rm: Option<&Rm>, show: ShowFlags) -> Result<()> {
    if !show.quiet {
        say(&summary::of_end(report, output, rm));
    }
    if show.json {
        print(format!("{:#}", json::job(report)))?;
    }
    match (report.state(), report.diagnostics.trim_end()) {
        (JobState::Succeeded, _) => Ok(()),
        (JobState::Killed, reason) => bail!("the job was killed: {reason}"),
        (_, "") => bail!("the job failed, and gave no reason"),
        (_, diagnostics) => bail!("{diagnostics}"),
    }
}
