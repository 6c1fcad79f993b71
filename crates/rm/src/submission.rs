//! Checking a submission, and making a job of it.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use mr_core::ids::{JobId, TaskKind};
use mr_core::job::{self, JobSpec, MAX_FILES};
use mr_core::{Millis, properties};
use mr_proto::{self as wire, Event, JobReport};
use mr_scheduler::{Need, Refusal, RestoredJob, Scheduler, Submission, Usage};
use prost::Message;
use tonic::Status;
use tracing::info;

use crate::access::Permit;
use crate::files::ShippedFiles;
use crate::history::Record;
use crate::job_log::clip;
use crate::live_jobs::{LiveJob, LiveJobs};
use crate::recovery_log::{RecoveredJob, Survives, Write};
use crate::rm::Rm;
use crate::state::State;
use crate::store_paths::resolve_paths;

/// The longest nonce or name of a user.
const MAX_WORD_BYTES: usize = 256;
/// Leaves room for the messages that carry a job's description and file list onwards.
const MAX_SUBMISSION_BYTES: usize = mr_rpc::MAX_MESSAGE_BYTES / 2;

/// Returns once the job and its files would survive a power cut.
pub async fn accept(rm: &Rm, permit: &Permit, mut submission: wire::Submission) -> Result<JobId, Status> {
    submission.is_restricted = permit.caller.user().is_some();
    if let Some(name) = permit.caller.user() {
        submission.user = name.into();
    }
    if !submission.files.is_empty() {
        rm.files.sync_names().await?;
    }
    let nonce = submission.nonce.clone();
    if !(1..=MAX_WORD_BYTES).contains(&nonce.len()) || nonce.contains(char::is_control) {
        return Err(Status::invalid_argument(format!(
            "the nonce must be a line of 1 to {MAX_WORD_BYTES} bytes"
        )));
    }
    if let Some(job) = rm.read(move |database| database.find_nonce(&nonce)).await? {
        return Ok(job);
    }
    let reserved = Some(&submission.id).filter(|id| !id.is_empty()).map(|id| id.parse::<JobId>());
    let reserved = reserved.transpose().map_err(|error| Status::invalid_argument(error.to_string()))?;
    if let Some(job) = reserved
        && rm.read(move |database| database.record(job)).await?.is_some_and(|old| old.has_ended())
    {
        return Err(not_reserved(job));
    }
    if let Err(refusal) = resolve_paths(rm, permit, &mut submission).await {
        rm.files.index().claim(&submission.files, false);
        log_refusal(permit, &submission.user, &refusal);
        return Err(refusal);
    }
    let job = rm.step(|state, now| submit(state, permit, &rm.files, submission, reserved, now))?;
    crate::deadlines::enforce(rm, job);
    crate::log_keeper::start(rm, job);
    rm.stored(0).await?;
    Ok(job)
}

fn not_reserved(job: JobId) -> Status {
    Status::invalid_argument(format!("{job} is taken, or is not from this RM\nhint: submit the job again"))
}

/// Either text may be long, since that can be the cause.
fn log_refusal(permit: &Permit, user: &str, refusal: &Status) {
    let reason = refusal.message().lines().next().map(clip);
    info!(user = clip(user), by = permit.by(), reason, "job refused");
}

/// Takes up a job that the RM's last run had accepted.
pub fn restore(jobs: &mut LiveJobs, job: RecoveredJob) -> Result<RestoredJob> {
    let RecoveredJob { id, submission, stored, entries, mut record } = job;
    let (spec, nodes) = (submission.spec.clone().unwrap_or_default(), record.nodes.iter().cloned().collect());
    let checked = spec.clone().try_into().with_context(|| format!("cannot go on with {id}"))?;
    let (needs, so_far) = (needs(&checked, &submission), record.report.usage.take());
    jobs.add(
        id,
        LiveJob { stored: stored.clone(), entries, usage: so_far, ..LiveJob::new(spec, &submission) },
        record,
    );
    let wire::Usage { memory_mb_seconds, vcore_seconds, .. } = so_far.unwrap_or_default();
    Ok(RestoredJob {
        id,
        submission: needs,
        stored,
        nodes,
        usage: Usage { memory_mb_seconds, vcore_seconds, ..Usage::default() },
    })
}

fn submit(
    State { scheduler, jobs, .. }: &mut State,
    permit: &Permit,
    shipped: &ShippedFiles,
    mut submission: wire::Submission,
    reserved: Option<JobId>,
    now: Millis,
) -> Result<JobId, Status> {
    // A repeat may have overtaken this one while the database was asked.
    if let Some(job) = jobs.find_nonce(&submission.nonce) {
        return Ok(job);
    }
    let admitted = admit(scheduler, jobs, shipped, &mut submission, reserved, now);
    let user = submission.user.clone();
    shipped.index().claim(&submission.files, admitted.is_ok());
    let (job, spec) = admitted.inspect_err(|refusal| log_refusal(permit, &user, refusal))?;
    let (name, queue) = (spec.name(), spec.properties.get(&properties::QUEUE));
    info!(%job, name, user, by = permit.by(), queue, waiting_for = scheduler.waiting_for(job, now), "job submitted");
    let submitted_ms = mr_os::process::now();
    let fetch = spec.client.fetch.as_ref().map(Into::into);
    let report = JobReport {
        id: job.to_string(),
        name,
        user,
        queue,
        submitted_ms,
        fetch,
        tags: spec.tags(),
        priority: spec.properties.get(&properties::PRIORITY),
        ..JobReport::default()
    };
    let live = LiveJob::new((&spec).into(), &submission);
    jobs.database.write_first(Write::Submitted(job, submission.into(), report.clone()), Survives::Machine);

    jobs.add(job, live, Record { report, ..Record::default() });
    jobs.totals.submitted += 1;
    jobs.add_event(job, Event::of_job(submitted_ms, "submitted", ""));
    Ok(job)
}

/// Checks the job, gives it its user id, and hands it to the scheduler.
fn admit(
    scheduler: &mut Scheduler,
    jobs: &mut LiveJobs,
    shipped: &ShippedFiles,
    submission: &mut wire::Submission,
    reserved: Option<JobId>,
    now: Millis,
) -> Result<(JobId, JobSpec), Status> {
    crate::descriptors::check_room_for_job()?;
    if let Some(job) = reserved.filter(|job| !scheduler.is_reserved(*job) || jobs.all().contains_key(job)) {
        return Err(not_reserved(job));
    }
    submission.user_number = jobs.free_user_number(scheduler.user_ids())?;
    let spec = check(submission, shipped)?;
    let job = scheduler.submit_as(reserved, needs(&spec, submission), now).map_err(status)?;
    Ok((job, spec))
}

fn check(submission: &wire::Submission, shipped: &ShippedFiles) -> Result<JobSpec, Status> {
    let spec = read_spec(submission).map_err(|error| Status::invalid_argument(format!("{error:#}")))?;
    match submission.files.iter().find(|file| !shipped.index().has(&file.digest)) {
        // By this code, a client knows to ship its files again.
        Some(file) => Err(Status::aborted(format!(
            "the RM does not have the shipped file {:?}\nhint: submit the job again",
            file.name
        ))),
        None => Ok(spec),
    }
}

fn read_spec(submission: &wire::Submission) -> Result<JobSpec> {
    let wire::Submission { spec, files, user, recipe, .. } = submission;
    ensure!(
        submission.encoded_len() - recipe.as_ref().map_or(0, Message::encoded_len) <= MAX_SUBMISSION_BYTES,
        "the job's description is over {MAX_SUBMISSION_BYTES} bytes long\n\
         hint: name a folder or a quoted glob instead of many inputs"
    );
    ensure!(user.len() <= MAX_WORD_BYTES, "the user's name is over {MAX_WORD_BYTES} bytes long");
    check_names(files)?;
    spec.clone().context("the submission has no job")?.try_into()
}

/// All the files must be able to exist in one folder.
fn check_names(files: &[wire::JobFile]) -> Result<()> {
    let programs = files.iter().filter(|file| file.is_program).count();
    ensure!(programs <= 1, "a job has only one program");
    ensure!(
        files.len() - programs <= MAX_FILES,
        "the job ships over {MAX_FILES} files\nhint: pack them into one"
    );
    let mut names = BTreeSet::new();
    let clash =
        |name: &Path| format!("two shipped files are named {name:?}\nhint: rename one with --file PATH#NAME");
    for file in files {
        job::check_file_name(&file.name)?;
        ensure!(file.is_program || names.insert(Path::new(&file.name)), clash(Path::new(&file.name)));
    }
    match names.iter().flat_map(|name| name.ancestors().skip(1)).find(|folder| names.contains(folder)) {
        Some(folder) => bail!(clash(folder)),
        None => Ok(()),
    }
}

fn needs(spec: &JobSpec, submission: &wire::Submission) -> Submission {
    let settings = &spec.properties;
    let master = Need {
        what: "the AM",
        size: job::master_size(settings),
        memory_property: properties::AM_MEMORY_MB.key(),
        vcores_property: properties::AM_VCORES.key(),
    };
    let mut tasks = vec![Need {
        what: "a map task",
        size: job::task_size(settings, TaskKind::Map),
        memory_property: properties::MAP_MEMORY_MB.key(),
        vcores_property: properties::MAP_VCORES.key(),
    }];
    tasks.extend((spec.reduces() > 0).then(|| Need {
        what: "a reduce task",
        size: job::task_size(settings, TaskKind::Reduce),
        memory_property: properties::REDUCE_MEMORY_MB.key(),
        vcores_property: properties::REDUCE_VCORES.key(),
    }));
    let may_run_alone =
        settings.get(&properties::UBER) && tasks.iter().all(|task| task.size.fits_in(master.size));
    Submission {
        user: submission.user.clone(),
        needs_isolation: submission.is_restricted,
        priority: settings.get(&properties::PRIORITY),
        queue: settings.get(&properties::QUEUE),
        master,
        tasks,
        may_run_alone,
        output: spec.output.clone(),
        max_master_attempts: settings.get(&properties::AM_MAX_ATTEMPTS),
    }
}

fn status(refusal: Refusal) -> Status {
    let message = refusal.to_string();
    match refusal {
        Refusal::UnknownQueue { .. } | Refusal::TooLarge(_) => Status::invalid_argument(message),
        Refusal::NotInQueue { .. } => Status::permission_denied(message),
        Refusal::NoIsolation => Status::failed_precondition(message),
        Refusal::OutputTaken { .. } | Refusal::OutputOfOther(..) => Status::already_exists(message),
        Refusal::TooManyJobs => Status::resource_exhausted(message),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shipped_files_must_fit_in_one_folder() {
        let check = |names: &[&str]| {
            let file = |name: &&str| wire::JobFile { name: name.to_string(), ..Default::default() };
            check_names(&names.iter().map(file).collect::<Vec<_>>())
        };
        assert!(check(&["a", "lib/a", "lib/b"]).is_ok());
        for names in [&["a", "a"][..], &["lib", "lib/a"], &["../a"], &["/a"]] {
            assert!(check(names).is_err(), "{names:?}");
        }
    }
}
