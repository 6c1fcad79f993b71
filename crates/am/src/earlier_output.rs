//! Looking at what an earlier job has left in the output, for `--resume` and `--keep-going`, and copying the files that
//! are kept under a new name. `resume` decides what is kept.

use std::io::{self, BufReader};
use std::thread;

use anyhow::{Context, Result};
use mr_core::ids::{AttemptId, TaskId};
use mr_core::location::Location;
use mr_core::properties::{KEEP_GOING, Properties, REPLACES};
use mr_core::resume::{KEPT_ATTEMPT, keeps_going, resumes};
use mr_core::task::Plan;
use mr_storage::Staging;

use crate::resume::{self, FileCopy, Found};

/// How many files are copied at once. On S3 each takes several requests.
const COPIERS: usize = 16;

pub struct EarlierOutput<'a> {
    pub output: &'a Location,
    pub settings: &'a Properties,
    /// Where the copies go.
    pub staging: Option<&'a Staging>,
}

impl EarlierOutput<'_> {
    pub fn compare_with(&self, plan: &mut Plan, master_attempt: u32) -> Result<()> {
        let settings = self.settings;
        let (contents, version) = mr_storage::look_at_output(self.output, settings)?;
        let (exists, is_whole) = (contents.exists(), contents.is_whole());
        plan.resumption.has_output = exists;
        if resumes(settings) {
            plan.settings.insert(REPLACES.key().into(), version);
            plan.resumption.note = "running all of it, since there is no output yet".into();
        }
        if resumes(settings) && exists {
            let found = Found { manifest: contents.manifest, files: contents.files, is_whole };
            let copies = resume::keep(plan, &found, settings)?;
            // An earlier AM of the job may have died half way through its own copies.
            let copier = KEPT_ATTEMPT - master_attempt;
            plan.splits
                .iter_mut()
                .filter_map(|split| split.unit.as_mut()?.kept.as_mut())
                .for_each(|kept| kept.copier = copier);
            self.copy_all(&copies, copier)?;
        }
        let runs_all =
            !plan.resumption.is_up_to_date && plan.splits.iter().all(|split| split.kept().is_none());
        if is_whole && runs_all && keeps_going(settings) {
            // It would lose whatever it went on to finish.
            plan.settings.insert(KEEP_GOING.key().into(), "false".into());
            let rule = "a whole output is replaced only by a whole one, so a failure stops the job; to keep partial results, choose a new output";
            plan.resumption.note += &if resumes(settings) { format!("; {rule}") } else { rule.into() };
        }
        Ok(())
    }

    /// Each is staged as a file of its map's attempt with the number `copier`.
    fn copy_all(&self, copies: &[(u32, FileCopy)], copier: u32) -> Result<()> {
        let copy = |(map, copy): &(u32, FileCopy)| self.copy(TaskId::map(*map).attempt(copier), copy);
        thread::scope(|scope| {
            let shares = copies.chunks(copies.len().div_ceil(COPIERS).max(1));
            let threads: Vec<_> =
                shares.map(|share| scope.spawn(move || share.iter().try_for_each(copy))).collect();
            threads
                .into_iter()
                .try_for_each(|thread| thread.join().ok().context("a thread of the AM panicked")?)
        })
    }

    fn copy(&self, attempt: AttemptId, (old, new): &FileCopy) -> Result<()> {
        let copy = || {
            let fs = mr_storage::mount(self.output, self.settings)?;
            let file = fs.stat(&self.output.path().join(old))?.context("it is gone")?;
            let mut staged = self.staging.context("nothing is staged")?.create_file(attempt, new)?;
            io::copy(&mut BufReader::with_capacity(1 << 20, fs.read(&file, 0..file.len)?), &mut staged)?;
            anyhow::Ok(staged.finish().map(drop)?)
        };
        copy().with_context(|| format!("cannot copy {} for a line that has moved", self.output.join(old)))
    }
}
