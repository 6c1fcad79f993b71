//! All-or-nothing output: attempts stage their files, and the job's commit publishes the winners'.
//! Every call here may block.

use std::io::{self, Write};

use anyhow::{Context, Result, anyhow, bail, ensure};
use mr_core::ids::{AttemptId, ContainerId};
use mr_core::location::Location;
use mr_core::properties::kinds::Framework;
use mr_core::properties::{FRAMEWORK, Properties, UMASK};

use crate::folder::{self, DiskFile, Folder};
use crate::output::{Occupant, Overwrite, files_are_gone};
use crate::s3::{Bucket, Upload, Uploads, block_on};
use crate::unresolved;

#[derive(Clone)]
pub struct Staging {
    place: Place,
    overwrite: Overwrite,
}

#[derive(Clone)]
enum Place {
    Folder(Folder),
    S3(Uploads),
}

/// Fails unless `output` is free, or is a job's output that the settings allow to be replaced.
pub fn check_output(output: &Location, settings: &Properties) -> Result<()> {
    occupant(output, settings)?.check(output, &Overwrite::new(settings))
}

pub(crate) fn occupant(output: &Location, settings: &Properties) -> Result<Occupant> {
    match output {
        Location::File(path) => folder::occupant(path).map_err(|error| cannot_write(output, error)),
        Location::S3 { bucket, key } => Bucket::open(bucket, key, settings)
            .and_then(|(bucket, key)| block_on(bucket.occupant(&key)))
            .with_context(|| format!("cannot write the output {output}")),
        Location::Store(_) => Err(unresolved(output)),
    }
}

impl Staging {
    /// Begins with `check_output`.
    pub fn create(output: &Location, master: ContainerId, settings: &Properties) -> Result<Self> {
        let place = match output {
            Location::File(path) => {
                check_output(output, settings)?;
                let is_on_cluster = settings.get(&FRAMEWORK) == Framework::Yarn;
                let folder = Folder::create(path, master, is_on_cluster, !settings.get(&UMASK));
                Place::Folder(folder.map_err(|error| cannot_write(output, error))?)
            }
            Location::S3 { bucket, key } => {
                let cannot_write = || format!("cannot write the output {output}");
                let mut found = occupant(output, settings)?;
                let (uploads, key) = Uploads::beside(bucket, key, master, settings)?;
                if found == Occupant::Other
                    && block_on(uploads.clear_dead_commit(&key)).with_context(cannot_write)?
                {
                    found = occupant(output, settings)?;
                }
                found.check(output, &Overwrite::new(settings))?;
                block_on(uploads.own(&key)).with_context(cannot_write)?;
                Place::S3(uploads)
            }
            Location::Store(_) => return Err(unresolved(output)),
        };
        Ok(Self::new(place, settings))
    }

    /// Takes what earlier AMs of the job have staged, and fences them and their tasks off.
    pub fn take_over(output: &Location, master: ContainerId, settings: &Properties) -> Result<Option<Self>> {
        let place = match output {
            _ if master.master_attempt == 1 => None,
            Location::File(path) => Folder::take_over(path, master)?.map(Place::Folder),
            Location::S3 { bucket, key } => {
                let (uploads, key) = Uploads::beside(bucket, key, master, settings)?;
                let is_taken = block_on(uploads.take_over(&key))
                    .with_context(|| format!("cannot take over the uploads to {output}"))?;
                is_taken.then_some(Place::S3(uploads))
            }
            Location::Store(_) => return Err(unresolved(output)),
        };
        Ok(place.map(|place| Self::new(place, settings)))
    }

    /// The one that gave this `location`, for a task in another process. It does not block.
    pub fn at(location: &Location, settings: &Properties) -> Result<Self> {
        let place = match location {
            Location::File(path) => Place::Folder(Folder(path.clone())),
            Location::S3 { bucket, key } => Place::S3(Uploads::at(bucket, key, settings)?),
            Location::Store(_) => return Err(unresolved(location)),
        };
        Ok(Self::new(place, settings))
    }

    fn new(place: Place, settings: &Properties) -> Self {
        Self { place, overwrite: Overwrite::new(settings) }
    }

    pub fn location(&self) -> Location {
        match &self.place {
            Place::Folder(folder) => folder.location(),
            Place::S3(uploads) => uploads.location(),
        }
    }

    /// Keeps the output from having other permission bits than these, and those of a cluster's tasks.
    pub fn close_to(&self, allowed: u32) -> Result<()> {
        let Place::Folder(folder) = &self.place else { return Ok(()) };
        folder.close_to(allowed).with_context(|| format!("cannot set the mode of {}", self.location()))
    }

    /// False when in doubt, which only makes a task run again.
    pub fn has_file(&self, attempt: AttemptId, name: &str) -> bool {
        match &self.place {
            Place::Folder(folder) => folder.has_file(attempt, name),
            Place::S3(uploads) => block_on(uploads.finished(attempt, name)).unwrap_or(false),
        }
    }

    /// A file that becomes `name` in the output if `attempt` wins. Fails once the job has ended.
    pub fn create_file(&self, attempt: AttemptId, name: &str) -> Result<StagedFile> {
        Ok(StagedFile(match &self.place {
            Place::Folder(folder) => Sink::Disk(folder.create_file(attempt, name)?),
            Place::S3(uploads) => Sink::S3(Box::new(
                uploads
                    .create_file(attempt, name)
                    .with_context(|| format!("cannot write {name} of the output"))?,
            )),
        }))
    }

    /// Makes `output` hold `files` and `_SUCCESS`, under the rule of `check_output`. After a crash at
    /// any step, each of which ends with a call of `on_step`, calling it again finishes the work.
    pub fn publish(
        &self,
        files: &[(AttemptId, String)],
        output: &Location,
        on_step: &mut dyn FnMut(),
    ) -> Result<()> {
        match (&self.place, output) {
            (Place::Folder(folder), Location::File(path)) => {
                folder.publish(files, path, &self.overwrite, on_step)
            }
            (Place::S3(uploads), Location::S3 { key, .. }) => block_on(uploads.publish(
                files,
                &object_store::path::Path::parse(key)?,
                &self.overwrite,
                on_step,
            ))
            .with_context(|| format!("cannot publish the output {output}")),
            _ => bail!("{} cannot become {output}", self.location()),
        }
    }

    /// For a job whose staged files are gone: either they have become the output, or they are lost.
    pub fn check_published(
        files: &[(AttemptId, String)],
        output: &Location,
        master: ContainerId,
        settings: &Properties,
    ) -> Result<()> {
        match output {
            Location::File(path) => Folder::check_published(files, path, &Overwrite::new(settings)),
            Location::S3 { bucket, key } => {
                let (uploads, key) = Uploads::beside(bucket, key, master, settings)?;
                ensure!(block_on(uploads.is_published(&key))?, files_are_gone(output));
                Ok(())
            }
            Location::Store(_) => Err(unresolved(output)),
        }
    }

    /// Removes whatever is still staged.
    pub fn remove(&self) -> Result<()> {
        match &self.place {
            Place::Folder(folder) => folder.remove(),
            Place::S3(uploads) => block_on(uploads.remove())
                .with_context(|| format!("uploads may be left open, as noted beside {}", self.location())),
        }
    }
}

fn cannot_write(output: &Location, error: io::Error) -> anyhow::Error {
    anyhow!("cannot write the output {output}: {error}\nhint: choose another -o")
}

/// One file of an attempt's output. Write to it in large pieces.
pub struct StagedFile(Sink);

enum Sink {
    Disk(DiskFile),
    S3(Box<Upload>),
}

impl StagedFile {
    /// Makes the file durable, and gives its length.
    pub fn finish(self) -> io::Result<u64> {
        match self.0 {
            Sink::Disk(file) => file.finish(),
            Sink::S3(upload) => upload.finish().map_err(io::Error::other),
        }
    }
}

impl Write for StagedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.0 {
            Sink::Disk(file) => file.write(bytes),
            Sink::S3(upload) => upload.write(bytes).map_err(io::Error::other),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests;
