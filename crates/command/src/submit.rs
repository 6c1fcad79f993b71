//! `submit` and `wait`, from their flags to their exit status.

use anyhow::{Result, bail, ensure};
use mr_core::ids::JobId;
use mr_core::location::Location;
use mr_core::text::one_line;
use mr_engine::Resolve;
use mr_os::output::{print, say};
use mr_os::process::DivertedStdout;
use mr_os::process_tree::{leaving_no_process, reaping_orphans};
use mr_os::signals;
use mr_proto::{JobReport, JobState, json};
use mr_submit::{Cluster, Job, Observer, Rm, Unfetched};

use crate::failure::Partial;
use crate::flags::{JobFlags, ShowFlags};
use crate::progress::Console;
use crate::summary;
use crate::target::catch_signals;

/// Runs a job to its end, in whichever state. A signal kills it, and no process of a local job's commands is left.
pub async fn run(job: &Job, resolve: Resolve, observer: &dyn Observer) -> Result<JobReport> {
    let stop = catch_signals(job.rm.as_ref())?;
    let work = mr_submit::run(job, resolve, observer, &stop);
    // The children of a user's program are its own business.
    if job.rm.is_some() || mr_submit::program::own().is_some() {
        work.await
    } else {
        leaving_no_process(reaping_orphans(work)).await
    }
}

/// Runs a job and shows it as the flags ask. A job that does not succeed is an error.
pub async fn submit(job: &Job, flags: &JobFlags, resolve: Resolve) -> Result<JobReport> {
    job.warnings.iter().for_each(|warning| say(&format!("warning: {warning}")));
    if let Some(rm) = job.rm.as_ref().filter(|_| flags.detach) {
        let report =
            mr_submit::detach(job, rm, &Console::new(flags.show.quiet), &catch_signals(Some(rm))?).await?;
        if !flags.show.quiet {
            say(&summary::where_to_follow(&report, rm));
        }
        print(if flags.show.json { format!("{:#}", json::job(&report)) } else { report.id.clone() })?;
        return Ok(report);
    }
    // What a local task of a user's program prints must not mix with the result.
    let diverted = mr_submit::program::own().map(|_| DivertedStdout::to(std::io::stderr())).transpose()?;
    let ended = run(job, resolve, &Console::new(flags.show.quiet).at(job.rm.as_ref())).await;
    drop(diverted);
    if let Some(Unfetched(report, _)) = ended.as_ref().err().and_then(|error| error.downcast_ref()) {
        print_json(report, flags.show)?;
    }
    let report = ended?;
    conclude(&report, job.spec.output.as_ref(), job.rm.as_ref(), flags.show).map(|()| report)
}

/// Follows a job to its end as `submit` does, except that a signal leaves it running.
pub async fn wait(cluster: &Cluster, job: JobId, show: ShowFlags) -> Result<()> {
    let report = mr_submit::follow(cluster, job, &Console::new(show.quiet).at(Some(cluster.rm()))).await?;
    let fetch = report.fetch.as_ref().filter(|_| report.has_output());
    if let Some(fetch) = fetch {
        let fetched =
            mr_submit::fetch_output(cluster, fetch.try_into()?, &signals::catch_all_but_hang_up()?).await;
        fetched.or_else(|error| print_json(&report, show).and(Err(error)))?;
    }
    conclude(&report, None, Some(cluster.rm()), show)
}

fn print_json(report: &JobReport, show: ShowFlags) -> Result<()> {
    if show.json { print(format!("{:#}", json::job(report))) } else { Ok(()) }
}

fn conclude(report: &JobReport, output: Option<&Location>, rm: Option<&Rm>, show: ShowFlags) -> Result<()> {
    if !show.quiet {
        say(&summary::of_end(report, output, rm));
    }
    print_json(report, show)?;
    let cause = match (report.state(), report.diagnostics.trim_end()) {
        (JobState::Succeeded, _) => return Ok(()),
        (state, _) if report.is_redacted => {
            let end = if state == JobState::Killed { "was killed" } else { "failed" };
            format!("the job {end}, and only {} and admins may see why", one_line(&report.user))
        }
        (JobState::Killed, reason) => format!("the job was killed: {reason}"),
        (_, "") => "the job failed, and gave no reason".into(),
        (_, diagnostics) => diagnostics.into(),
    };
    ensure!(report.is_partial(), cause);
    let maps = report.progress.as_ref().and_then(|progress| progress.maps).unwrap_or_default();
    let failures = if maps.failed > 0 {
        format!(", and {} lists the failures", mr_storage::FAILURES)
    } else {
        String::new()
    };
    let rest = if maps.completed - maps.failed < maps.total { "; --resume runs the rest" } else { "" };
    bail!(Partial(format!("{cause}\nhint: the output has all that succeeded{failures}{rest}")))
}
