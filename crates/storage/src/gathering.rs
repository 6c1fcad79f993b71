//! The two hidden folders beside the output of a job that has a committer of its own.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use mr_core::ids::JobId;
use mr_core::location::Location;
use mr_core::properties::Properties;

use crate::file_system::{FileSystem, Kind};
use crate::mount::mount;
use crate::output::SUCCESS;

pub struct Gathering {
    fs: Arc<dyn FileSystem>,
    output: Location,
    /// mr's own commit puts the winners' files here.
    pub winners: Location,
    /// What the job's committer takes for the output.
    pub draft: Location,
}

impl Gathering {
    pub fn beside(output: &Location, job: JobId, settings: &Properties) -> Result<Self> {
        let hidden = |what| output.with_path(output.path().with_file_name(format!(".mr-{what}-{job}")));
        Ok(Self {
            fs: mount(output, settings)?,
            output: output.clone(),
            winners: hidden("winners"),
            draft: hidden("draft"),
        })
    }

    /// Hands the winners' files to the committer, which decides whether there is a `_SUCCESS`.
    pub fn move_winners(&self, joins_output: bool) -> Result<()> {
        let target = if joins_output { &self.output } else { &self.draft };
        self.fs.remove(&self.winners.path().join(SUCCESS))?;
        self.fs.remove(&target.path().join(SUCCESS))?;
        self.merge(self.winners.path(), target.path())
    }

    pub fn has_result(&self) -> Result<bool> {
        Ok(self.fs.stat(self.draft.path())?.or(self.fs.stat(self.output.path())?).is_some())
    }

    /// It may be repeated after a crash.
    pub fn publish_draft(&self) -> Result<()> {
        let (draft, output) = (self.draft.path(), self.output.path());
        if self.fs.stat(draft)?.is_none() {
            return Ok(());
        }
        // On S3 an earlier AM may have moved a part of it.
        let is_free = self.is_on_s3() && self.fs.stat(&output.join(SUCCESS))?.is_none()
            || self.fs.stat(output)?.is_none();
        ensure!(is_free, "Output directory {} already exists: it was made while the job ran", self.output);
        self.merge(draft, output)
    }

    pub fn remove(&self) -> Result<()> {
        [&self.winners, &self.draft].into_iter().try_for_each(|folder| self.fs.remove(folder.path()))
    }

    fn is_on_s3(&self) -> bool {
        matches!(self.output, Location::Url { scheme: "s3", .. })
    }

    /// In one rename where that can be done, and otherwise with `_SUCCESS` last. A file replaces one of its name.
    fn merge(&self, from: &Path, to: &Path) -> Result<()> {
        let (Some(source), target) = (self.fs.stat(from)?, self.fs.stat(to)?) else { return Ok(()) };
        let has_folder = target.as_ref().map_or(self.is_on_s3(), |target| target.kind == Kind::Folder);
        if source.kind != Kind::Folder || !has_folder {
            if target.is_some() {
                self.fs.remove(to)?;
            }
            return self.fs.rename(from, to);
        }
        let mut entries = self.fs.list(from, &|_| true)?;
        entries.sort_by_key(|entry| entry.name() == SUCCESS);
        entries.iter().try_for_each(|entry| self.merge(&entry.path, &to.join(entry.name())))?;
        self.fs.remove(from)
    }
}
