//! The local runner: the job's driver and tasks run in this process.

use anyhow::{Context, Result};
use mr_am::{LocalJob, run_local};
use mr_core::ids::JobId;
use mr_core::job::{JobSpec, Program};
use mr_core::layout::{JobDir, LogDir};
use mr_core::location::Location;
use mr_core::properties::{OVERWRITE, QUEUE};
use mr_engine::Resolve;
use mr_os::mark::Mark;
use mr_os::process::{now, user};
use mr_os::stop::Stop;
use mr_proto::{JobReport, JobState, Mode, Progress, Recipe};
use mr_storage::Gathering;
use tokio::sync::{oneshot, watch};

use crate::job::Job;
use crate::job_folder::JobFolder;
use crate::kept::{log_dir, remove_old_jobs, state_folder};
use crate::map_slots::{needs_map_slots, with_map_slots};
use crate::observer::Observer;
use crate::recipe::{self, with_replay_hint};
use crate::stopping::{before_submission, run_to_end};

/// The time, and eight random digits: clients in separate containers share their clock and their process ids.
/// mrjob finds an id only if its last part has four digits.
pub(crate) fn new_job_id() -> JobId {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    JobId { cluster: now() * 10_000 + high % 10_000, number: (low % 10_000) as u32 }
}

pub(crate) async fn run(
    job: &Job,
    resolve: Resolve,
    observer: &dyn Observer,
    stop: &Stop,
) -> Result<JobReport> {
    let map_slots = needs_map_slots(&job.spec).then(|| mr_am::local_map_slots(&job.spec.properties));
    let mut spec = with_map_slots(&job.spec, map_slots);
    if mr_storage::store::is_used_by(&spec) {
        crate::store::of_user()?.resolve(&mut spec)?;
    } else if let Program::Java(java) = &mut spec.program {
        java.store = crate::store::user_folder().map(Location::File);
    }
    let install = async {
        let folder = JobFolder::in_temp_dir()?;
        folder.install(&job.files).await.map(|()| folder)
    };
    let (folder, recipe) = (before_submission(stop, install).await?, job.recipe(map_slots));
    let (tell_driver, killed) = oneshot::channel();
    let kill = async |reason| {
        // The driver may have ended already.
        let _ = tell_driver.send(reason);
        Ok(())
    };
    let abandoned =
        || "hint: its unfinished output may remain, in a hidden folder beside the output folder".into();
    run_to_end(
        drive(job.id.unwrap_or_else(new_job_id), spec, resolve, folder, recipe, killed, observer),
        kill,
        abandoned,
        observer,
        stop,
    )
    .await
}

/// Starts the driver, and reports on it until it ends.
async fn drive(
    id: JobId,
    mut spec: JobSpec,
    resolve: Resolve,
    mut folder: JobFolder,
    recipe: Option<Recipe>,
    killed: oneshot::Receiver<String>,
    observer: &dyn Observer,
) -> Result<JobReport> {
    let mut report = JobReport {
        id: id.to_string(),
        name: spec.name(),
        user: user(),
        queue: spec.properties.get(&QUEUE),
        state: JobState::Running.into(),
        submitted_ms: now(),
        ..JobReport::default()
    };
    folder.remove_stale_siblings(spec.output.as_ref(), &spec.properties);
    let has_committer = spec.java().is_some_and(|java| java.has_committer);
    let winners = spec
        .output
        .as_ref()
        .filter(|_| has_committer)
        .map(|output| Gathering::beside(output, id, &spec.properties));
    let staged = winners.transpose()?.map(|gathering| gathering.winners).or(spec.output.clone());
    let mark = folder.guard(id, staged.as_ref()).with_context(|| {
        format!("cannot write in {:?}\nhint: set TMPDIR to a folder with room", folder.path())
    })?;
    if let Some(output) = spec.output.clone().filter(|_| spec.properties.get(&OVERWRITE)) {
        let pin = move || mr_storage::replace_only_current(&output, &mut spec.properties).map(|()| spec);
        spec = tokio::task::spawn_blocking(pin).await??;
    }
    spec.env.push((Mark::VARIABLE.into(), mark.value().into()));

    let log_dir = log_dir(id).unwrap_or_else(|| LogDir(folder.path().join("logs")));
    let job = LocalJob { id, spec, resolve, job_dir: JobDir(folder.path().into()), log_dir };
    let (tell_progress, mut progress) = watch::channel(Progress::default());
    let mut driver = tokio::spawn(run_local(job, tell_progress, killed));
    let finish = loop {
        observer.report(&report);
        tokio::select! {
            finish = &mut driver => break finish.context("the job's driver crashed")?,
            Ok(()) = progress.changed() => report.progress = Some(progress.borrow_and_update().clone()),
        }
    };

    // A job that fails while it is planned has reported no mode.
    let last = Progress { mode: Mode::Local.into(), ..progress.borrow().clone() };
    if let Some(root) = state_folder("logs").filter(|_| last.has_task_logs) {
        remove_old_jobs(&root, id);
    }
    report.progress = Some(last);
    (report.state, report.diagnostics, report.finished_ms) = (finish.state, finish.diagnostics, now());
    observer.report(&report);
    if let Some(recipe) = recipe.filter(|_| report.state() != JobState::Succeeded) {
        match recipe::save(id, &Recipe { progress: report.progress.clone(), ..recipe }) {
            Ok(()) => return Ok(with_replay_hint(report, None)),
            Err(error) => observer.remark(&format!("this job cannot be replayed: {error:#}")),
        }
    }
    Ok(report)
}
