//! What a job runs and where its time went, for `status` and for its page.

use mr_core::ids::TaskKind;
use mr_core::job::task_size;
use mr_core::properties::Properties;
use mr_core::text::shell_word;
use mr_os::process::now;
use mr_proto::job_spec::Program;
use mr_proto::{self as wire, JobDetails, RoleCommand, decode_location};
use tonic::Status;

use crate::followed_job::FollowedJob;
use crate::redaction::{MAX_SHOWN_INPUTS, fit_to_show};
use crate::timeline::{self, Timeline};

/// This bounds the memory and the time of one question. It is about 100,000 tasks.
const MAX_EVENTS: u64 = 500_000;

pub async fn shown_spec(job: &FollowedJob) -> Result<wire::JobSpec, Status> {
    let id = job.id;
    let submission = job.rm.read(move |database| database.submission(id)).await?;
    Ok(fit_to_show(submission.and_then(|submission| submission.spec).unwrap_or_default()))
}

pub async fn of(job: &FollowedJob) -> Result<JobDetails, Status> {
    let spec = shown_spec(job).await?;
    let settings =
        Properties::new(spec.properties.iter().filter(|(_, value)| !value.is_empty())).unwrap_or_default();
    let asked_mb = TaskKind::BOTH.map(|kind| task_size(&settings, kind).memory_mb);
    let mut timeline = job.rm.timelines.of(job.id).lock_owned().await;
    catch_up(&mut timeline, job).await?;
    let place = |bytes: &Vec<u8>| decode_location(bytes).ok().map(|location| location.to_string());
    Ok(JobDetails {
        inputs: spec.inputs.iter().filter_map(place).collect(),
        may_have_more_inputs: spec.inputs.len() == MAX_SHOWN_INPUTS,
        output: spec.output.as_ref().and_then(place),
        commands: commands(spec.program)
            .into_iter()
            .map(|(role, command)| RoleCommand { role: role.into(), command })
            .collect(),
        ..timeline::explain(&timeline, job.id, asked_mb, now())
    })
}

async fn catch_up(timeline: &mut Timeline, job: &FollowedJob) -> Result<(), Status> {
    let (mut position, total) = (timeline.events, job.record.borrow().events);
    while position < total.min(MAX_EVENTS)
        && let Some(events) = job.next_events(&mut position).await?
    {
        events.into_iter().for_each(|event| timeline.add(event));
    }
    timeline.is_cut_short = position < total;
    Ok(())
}

fn commands(program: Option<Program>) -> Vec<(&'static str, String)> {
    let quoted = |words: &[String]| Vec::from_iter(words.iter().map(|word| shell_word(word))).join(" ");
    match program {
        Some(Program::Native(native)) => vec![("job", quoted(&[vec![native.name], native.args].concat()))],
        Some(Program::Streaming(commands)) => {
            (commands.mappers.into_iter().map(|command| ("mapper", command)))
                .chain(commands.combiner.map(|command| ("combiner", command)))
                .chain(commands.reducer.map(|command| ("reducer", command)))
                .chain(commands.after_reduce.into_iter().map(|command| ("mapper", command)))
                .collect()
        }
        Some(Program::Worker(worker)) => vec![("worker", quoted(&worker.command))],
        Some(Program::Java(_)) | None => Vec::new(),
    }
}
