//! A local job's working folder, and removing what killed clients left.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result, anyhow};
use mr_core::ids::{ContainerId, JobId};
use mr_core::layout::JobDir;
use mr_core::location::Location;
use mr_core::properties::Properties;
use mr_os::mark::{Mark, Watchdog};
use mr_os::removal::remove_tree;
use mr_storage::{Gathering, Staging};

use crate::files::{Files, Source, check_archive};

const PREFIX: &str = "mr-job-";
/// Made once the folder is locked, so a folder that has it and is not locked has lost its client.
const MARK: &str = "locked-while-in-use";
/// Holds the job's id, a space and its output's location. The number is the format's version.
const OUTPUT_NOTE: &str = "output-1";

/// Removed when this is dropped.
pub struct JobFolder {
    path: PathBuf,
    lock: File,
    watchdog: Option<Watchdog>,
}

impl JobFolder {
    pub fn in_temp_dir() -> Result<Self> {
        let parent = env::temp_dir();
        Self::create(&parent).map_err(|error| {
            anyhow!(
                "cannot make the job's working folder in {parent:?}: {}\nhint: set TMPDIR to a folder that you can write",
                error.kind()
            )
        })
    }

    pub(crate) fn create(parent: &Path) -> io::Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix(PREFIX)
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent)?;
        let lock = File::open(folder.path())?;
        // Where there are no locks, the folder stays unmarked and no other client removes it.
        if lock.try_lock().is_ok() {
            File::create(folder.path().join(MARK))?;
        }
        Ok(Self { path: folder.keep(), lock, watchdog: None })
    }

    /// Puts the shipped files where tasks find them.
    pub async fn install(&self, files: &Files) -> Result<()> {
        let shipped = JobDir(self.path().into()).files();
        fs::create_dir(&shipped)?;
        for (name, source) in files {
            if source.unpack {
                // A bad one is refused before it has filled the disk.
                check_archive(&source.path).await?;
            }
            install_file(source.clone(), shipped.join(name))
                .await
                .with_context(|| format!("cannot ship {:?}", source.path))?;
        }
        Ok(())
    }

    /// `output` and `settings` are this job's.
    pub fn remove_stale_siblings(&self, output: Option<&Location>, settings: &Properties) {
        for entry in self.path().parent().into_iter().flat_map(fs::read_dir).flatten().flatten() {
            // Another client may be doing the same, and the next job tries again.
            let _ = remove_if_stale(&entry, output, settings);
        }
    }

    /// Prepares for this process being killed, and gives the mark that the job's commands must bear.
    pub fn guard(&mut self, job: JobId, output: Option<&Location>) -> io::Result<Mark> {
        if let Some(output) = output {
            fs::write(
                self.path().join(OUTPUT_NOTE),
                [format!("{job} ").into_bytes(), output.to_bytes()].concat(),
            )?;
        }
        let mark = Mark::new(&self.lock)?;
        // This program may be a user's own, which cannot serve. Without `mr-am`, the next job ends them.
        let program = env::current_exe().map(|own| own.with_file_name("mr-am"));
        self.watchdog = program.and_then(|program| Watchdog::start(&program, &mark)).ok();
        Ok(mark)
    }

    /// Keeps it locked through an `exec`, for a program that will remove it. Should that be killed, a later job does.
    pub fn keep_locked_after_exec(&self) -> io::Result<()> {
        Ok(rustix::io::fcntl_setfd(&self.lock, rustix::io::FdFlags::empty())?)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for JobFolder {
    fn drop(&mut self) {
        let _ = remove_tree(&self.path);
    }
}

async fn install_file(Source { path, unpack }: Source, to: PathBuf) -> Result<()> {
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    if unpack {
        return tokio::task::spawn_blocking(move || mr_archive::unpack(&path, &to)).await?;
    }
    tokio::fs::copy(path, &to).await?;
    Ok(fs::set_permissions(to, Permissions::from_mode(0o555))?)
}

fn remove_if_stale(entry: &fs::DirEntry, own: Option<&Location>, settings: &Properties) -> io::Result<()> {
    if !entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()) {
        return Ok(());
    }
    let (path, metadata) = (entry.path(), entry.metadata()?);
    if metadata.is_dir() && metadata.uid() == rustix::process::geteuid().as_raw() && path.join(MARK).exists()
    {
        let lock = File::open(&path)?;
        lock.try_lock()?;
        Mark::kill_leftovers(&lock)?;
        for entry in fs::read_dir(&path)?.flatten().filter(|entry| entry.path().is_dir()) {
            remove_tree(&entry.path())?;
        }
        if let Some((job, output)) = read_note(&path) {
            // No keys are kept on disk, so open uploads wait for a job that writes to their bucket.
            if matches!(output, Location::Url { .. })
                && !own.is_some_and(|own| own.is_on_file_system_of(&output))
            {
                return Ok(());
            }
            let remove = || {
                let staging = Staging::take_over(&output, ContainerId::master(job, 2), settings)?;
                staging.map_or(Ok(()), |staging| staging.remove())?;
                Gathering::beside(&output, job, settings)?.remove()
            };
            // The caller's thread may be an async one, on which S3 cannot be waited for.
            mr_os::process::on_plain_thread(remove).map_err(io::Error::other)?;
        }
        remove_tree(&path)?;
    }
    Ok(())
}

fn read_note(folder: &Path) -> Option<(JobId, Location)> {
    let note = fs::read(folder.join(OUTPUT_NOTE)).ok()?;
    let mut words = note.splitn(2, |byte| *byte == b' ').map(OsStr::from_bytes);
    let job = words.next()?.to_str()?.parse().ok()?;
    let output = Location::parse(words.next()?).ok()?;
    Some((job, output))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_marked_folder_that_nobody_holds_is_removed() {
        let parent = tempfile::tempdir().unwrap();
        let live = JobFolder::create(parent.path()).unwrap();
        let [stale, users] = ["mr-job-stale", "mr-job-notes"].map(|name| parent.path().join(name));
        for folder in [&stale, &users] {
            fs::create_dir(folder).unwrap();
        }
        fs::write(stale.join(MARK), "").unwrap();
        JobFolder::create(parent.path()).unwrap().remove_stale_siblings(None, &Properties::default());
        assert_eq!([live.path(), &stale, &users].map(Path::exists), [true, false, true]);
    }
}
