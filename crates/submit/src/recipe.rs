//! What is kept of a job in order to replay it: by the RM, or for a local job in the user's state folder.

use std::fs;
use std::io::{ErrorKind, Write};

use anyhow::{Context, Result};
use mr_core::ids::{AttemptId, JobId, TaskId, TaskKind};
use mr_proto::{JobReport, JobState, Progress, Recipe};
use prost::Message;
use tempfile::NamedTempFile;

use crate::kept::{remove_old_jobs, state_folder};
use crate::program;
use crate::rm::Rm;

pub const FORMAT: u32 = 1;

/// Only its owner can read the file, as it holds copies of shipped files.
pub(crate) fn save(job: JobId, recipe: &Recipe) -> Result<()> {
    let folder = state_folder("replay").context("there is no home folder")?;
    let write = || {
        fs::create_dir_all(&folder)?;
        let mut file = NamedTempFile::new_in(&folder)?;
        file.write_all(&recipe.encode_to_vec())?;
        anyhow::Ok(file.persist(folder.join(job.to_string()))?)
    };
    write().with_context(|| format!("cannot write in {folder:?}"))?;
    remove_old_jobs(&folder, job);
    Ok(())
}

pub fn load(job: JobId) -> Result<Option<Recipe>> {
    let Some(path) = state_folder("replay").map(|folder| folder.join(job.to_string())) else {
        return Ok(None);
    };
    let recipe = match fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.map_err(anyhow::Error::from).and_then(|bytes| Ok(Recipe::decode(&*bytes)?)),
    };
    recipe
        .map(Some)
        .map_err(|error| anyhow::anyhow!("cannot read {path:?}: {error}\nhint: run the job again"))
}

pub fn culprit(progress: &Progress) -> Option<TaskId> {
    Some(AttemptId::from(progress.culprit.as_ref()?.attempt?).task)
}

/// Ends the diagnostics of a job that a task failed with the command that replays it.
pub(crate) fn with_replay_hint(mut report: JobReport, rm: Option<&Rm>) -> JobReport {
    if report.state() == JobState::Failed
        && let Some(command) = replay_command(&report, rm)
        && let Some(task) = report.progress.as_ref().and_then(culprit)
    {
        let what = match task.kind {
            TaskKind::Map => {
                "run this map again on this machine, and add --narrow to find the line that it fails on"
            }
            TaskKind::Reduce => "run this reduce again on this machine, after the maps that feed it",
        };
        report.diagnostics = format!("{}\nhint: {what}:\n  {command}", report.diagnostics.trim_end());
    }
    report
}

/// None unless a task has failed the job, and for a Java job, which has no recipe.
pub fn replay_command(report: &JobReport, rm: Option<&Rm>) -> Option<String> {
    let TaskId { kind, index } = culprit(report.progress.as_ref().filter(|progress| !progress.is_java)?)?;
    let flags = rm.map(|rm| format!(" {}", rm.flags())).unwrap_or_default();
    Some(format!("{} replay {} {}{index}{flags}", program::command(), report.id, kind.letter()))
}
