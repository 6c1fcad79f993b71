//! All-or-nothing output: attempts stage their files, and the job's commit publishes the winners'.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use mr_core::ids::{AttemptId, ContainerId};
use mr_core::location::Location;
use mr_core::properties::{OVERWRITE, Properties, REPLACES};

use crate::commit::Commit;
use crate::file_system::{Committer, FileSystem, Writer, names};
use crate::mount::mount;
use crate::output::{Contents, Occupant, Overwrite, cannot_write, files_are_gone};
use crate::update::first_missing;

#[derive(Clone)]
pub struct Staging {
    fs: Arc<dyn FileSystem>,
    committer: Arc<dyn Committer>,
    location: Location,
    overwrite: Overwrite,
}

fn committer(location: &Location, settings: &Properties) -> Result<Arc<dyn Committer>> {
    mount(location, settings).and_then(|fs| fs.committer()).with_context(|| cannot_write(location))
}

/// Fails unless `output` is free, or is a job's output that the settings allow to be replaced.
pub fn check_output(output: &Location, settings: &Properties) -> Result<()> {
    committer(output, settings)?.occupant(output.path())?.check(output, &Overwrite::new(settings))
}

/// Lets the job replace only the output that is there now, which is submission.
pub fn replace_only_current(output: &Location, settings: &mut Properties) -> Result<()> {
    if settings.get(&OVERWRITE) {
        settings.set(REPLACES.key(), committer(output, settings)?.occupant(output.path())?.version())?;
    }
    Ok(())
}

/// As `check_output`. Also gives the value of `REPLACES` that lets the job replace only what is there now.
pub fn look_at_output(output: &Location, settings: &Properties) -> Result<(Contents, String)> {
    let contents = committer(output, settings)?.contents(output.path())?;
    contents.occupant.check(output, &Overwrite::new(settings))?;
    let version = contents.occupant.version().into();
    Ok((contents, version))
}

/// Whether this local folder is a job's output to which nothing has been added, and so may be replaced.
pub fn holds_only_output(path: &std::path::Path) -> bool {
    let committer = committer(&Location::File(path.into()), &Properties::default());
    matches!(committer.and_then(|committer| committer.occupant(path)), Ok(Occupant::Output(_)))
}

impl Staging {
    /// Begins with `check_output`, which a job that resumes may leave to its planning.
    pub fn create(output: &Location, master: ContainerId, settings: &Properties) -> Result<Self> {
        let this = Self::at(output, settings)?;
        let path = this
            .committer
            .start(output.path(), master, settings, &|found| found.check(output, &this.overwrite))?;
        Ok(this.moved_to(path))
    }

    /// Takes what earlier AMs of the job have staged, and fences them and their tasks off.
    pub fn take_over(output: &Location, master: ContainerId, settings: &Properties) -> Result<Option<Self>> {
        if master.master_attempt == 1 {
            return Ok(None);
        }
        let this = Self::at(output, settings)?;
        let path = this.committer.take_over(output.path(), master);
        Ok(path
            .with_context(|| format!("cannot take over the files staged for {output}"))?
            .map(|path| this.moved_to(path)))
    }

    /// The one that gave this `location`, for a task in another process. It does not block.
    pub fn at(location: &Location, settings: &Properties) -> Result<Self> {
        let fs = mount(location, settings).with_context(|| cannot_write(location))?;
        Ok(Self {
            committer: fs.clone().committer().with_context(|| cannot_write(location))?,
            fs,
            location: location.clone(),
            overwrite: Overwrite::new(settings),
        })
    }

    fn moved_to(self, path: PathBuf) -> Self {
        Self { location: self.location.with_path(path), ..self }
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    /// Keeps the output from having other permission bits than these, and those of a cluster's tasks.
    pub fn close_to(&self, allowed: u32) -> Result<()> {
        self.committer
            .close_to(self.location.path(), allowed)
            .with_context(|| format!("cannot set the mode of {}", self.location))
    }

    /// False when in doubt, which only makes a task run again.
    pub fn has_file(&self, attempt: AttemptId, name: &str) -> bool {
        self.committer.has_file(self.location.path(), attempt, name).unwrap_or(false)
    }

    /// A file that gets the relative path `name` in the output if `attempt` wins. Fails once the job has ended.
    pub fn create_file(&self, attempt: AttemptId, name: &str) -> Result<StagedFile> {
        names(name.as_ref())?;
        Ok(StagedFile { writer: self.committer.create_file(self.location.path(), attempt, name)?, len: 0 })
    }

    /// Makes `output` hold what the commit says, under the rule of `check_output`. After a crash at
    /// any step, each of which ends with a call of `on_step`, calling it again finishes the work.
    pub fn publish(&self, commit: &Commit, output: &Location, on_step: &mut dyn FnMut()) -> Result<()> {
        let mut publish = |commit| {
            self.committer.publish(self.location.path(), commit, output.path(), &self.overwrite, on_step)
        };
        match first_missing(&*self.fs, output.path(), commit)?.filter(|_| !commit.is_partial) {
            None => publish(commit),
            Some(name) => {
                publish(&Commit { is_partial: true, ..commit.clone() })?;
                bail!(
                    "{name:?} was removed from {output} while the job ran, so that has no _SUCCESS\nhint: resume again, and only that is made"
                )
            }
        }
    }

    /// For a job whose staged files are gone: either they have become the output, or they are lost.
    pub fn check_published(
        commit: &Commit,
        output: &Location,
        master: ContainerId,
        settings: &Properties,
    ) -> Result<()> {
        let this = Self::at(output, settings)?;
        ensure!(
            this.committer.is_published(commit, output.path(), master, &this.overwrite)?,
            files_are_gone(output)
        );
        Ok(())
    }

    /// Removes whatever is still staged.
    pub fn remove(&self) -> Result<()> {
        self.committer.remove(self.location.path())
    }
}

/// One file of an attempt's output. Write to it in large pieces.
pub struct StagedFile {
    writer: Box<dyn Writer>,
    len: u64,
}

impl StagedFile {
    /// Makes the file durable, and gives its length.
    pub fn finish(self) -> io::Result<u64> {
        self.writer.finish().map(|()| self.len).map_err(mr_core::diagnostic::into_io)
    }
}

impl Write for StagedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes).inspect(|len| self.len += *len as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests;
