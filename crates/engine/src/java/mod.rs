//! Hadoop's own tasks, in a JVM beside the slot. It reads, sorts and writes by itself, since only it can run the job's
//! formats and comparators. The engine keeps its sorted segments, and stages the files that it leaves.

mod files;
mod jvm;
mod session;

use std::fs;
use std::path::Path;

use anyhow::{Context as _, Result, bail, ensure};
use mr_core::job::{Java, MAX_MAPS};
use mr_core::location::Location;
use mr_core::task::{Opaque, Split};
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::files::FileService;
use self::jvm::Jvm;
pub use self::jvm::keep_jvms_in;
use self::session::Session;
use crate::logic::{CommitStep, WholeTasks};
use crate::segment::MergeInput;
use crate::{Context, Groups, Input, Logic, MapOutput, Part};

/// Among the shipped files.
const SPLITS: &str = ".mr-job/splits.json";

pub struct Jvms(pub Java);

#[derive(Deserialize)]
struct PlannedSplit {
    order: u32,
    offset: u64,
    len: u64,
    hosts: Vec<String>,
}

impl Logic for Jvms {
    fn map(&self, _: &Context, _: &mut Input, _: MapOutput) -> Result<()> {
        bail!("a Java task reads its own input")
    }

    fn reduce(&self, _: &Context, _: &mut Groups, _: &mut Part) -> Result<()> {
        bail!("a Java task merges its own input")
    }

    /// A short `Text` is its length and then its bytes.
    fn print_key(&self, key: &[u8]) -> Vec<u8> {
        match key {
            [len, text @ ..] if usize::from(*len) == text.len() => text.into(),
            _ => format!("0x{}", hex::encode(key)).into(),
        }
    }

    fn idle_workers(&self) -> Vec<u32> {
        jvm::idle_ids()
    }

    fn end_workers(&self) {
        jvm::end_idle();
    }

    fn whole_tasks(&self) -> Option<&dyn WholeTasks> {
        Some(self)
    }
}

impl WholeTasks for Jvms {
    fn splits(&self, files: &Path) -> Result<Vec<Split>> {
        let planned: Vec<PlannedSplit> =
            serde_json::from_slice(&fs::read(files.join(SPLITS)).context("cannot read the job's splits")?)?;
        ensure!(
            planned.len() <= MAX_MAPS,
            "the input makes over {MAX_MAPS} maps\nhint: raise mapreduce.input.fileinputformat.split.minsize"
        );
        let split = |PlannedSplit { order, offset, len, hosts }| Split {
            order,
            len,
            opaque: Some(Opaque { offset, hosts }.into()),
            ..Split::default()
        };
        Ok(planned.into_iter().map(split).collect())
    }

    fn map(&self, context: &Context, split: &Split, map_output: &Path) -> Result<()> {
        let offset = split.opaque.as_ref().context("the split is not of a Java job")?.offset;
        let start =
            json!({ "kind": "map", "offset": offset, "side_files": context.side_files().to_string_lossy() });
        self.run(context, start, |session| match context.task.spec.reduces() {
            0 => Ok(()),
            _ => session.write_map_output(self, map_output),
        })
    }

    fn reduce(&self, context: &Context, segments: Vec<MergeInput>) -> Result<()> {
        let start = json!({ "kind": "reduce", "side_files": context.side_files().to_string_lossy() });
        self.run(context, start, |session| {
            context.task.control.start_progress(segments.iter().map(|segment| segment.data.size()).sum());
            session.open_merge(segments).map(drop)
        })
    }

    fn commit(&self, context: &Context, step: CommitStep, draft: Option<&Location>) -> Result<()> {
        let (kind, method) = match step {
            CommitStep::Setup => ("setup", "setupJob"),
            CommitStep::Commit => ("commit", "commitJob"),
            CommitStep::AbortFailed => ("abort", "abortJob"),
            CommitStep::AbortKilled => ("kill", "abortJob"),
        };
        let parent = draft.and_then(|draft| Some(draft.with_path(draft.path().parent()?).to_text()));
        let start = json!({
            "kind": kind,
            "gathered": parent.as_ref().map(|parent| parent.trim_end_matches('/')),
            "gathered_name": draft.map(|draft| draft.file_name().to_string_lossy()),
        });
        self.run(context, start, |_| Ok(()))
            .with_context(|| format!("the job's committer failed in {method}"))
    }
}

impl Jvms {
    /// A JVM gets another attempt only after a success.
    fn run<'a>(
        &self,
        context: &Context<'a>,
        mut start: Value,
        sort: impl FnOnce(&mut Session<'_, 'a>) -> Result<()>,
    ) -> Result<()> {
        let task = context.task;
        start["attempt"] = task.attempt.name(task.job).into();
        start["files"] = std::path::absolute(task.files_dir)?.to_string_lossy().into();
        start["scratch"] = std::path::absolute(task.scratch_dir)?.join("local").to_string_lossy().into();
        start["sort_bytes"] = context.limits.sort_bytes.into();
        let mut jvm = Jvm::take(&self.0, context)?;
        task.control.adopt_group(jvm.process.id());
        let files = FileService::of_task(self.0.store.clone(), context.settings.clone());
        let done = Session::start(&mut jvm.process, context, files, &start)
            .and_then(|mut session| sort(&mut session).and_then(|()| session.finish()));
        task.control.release_group(jvm.process.id());
        if !done?.is_spent {
            jvm.give_back();
        }
        Ok(())
    }
}
