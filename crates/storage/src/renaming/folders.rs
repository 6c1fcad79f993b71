//! The steps from which the writer and the committer are made.

use std::any::Any;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use mr_core::diagnostic::DiagnosticKind::{AlreadyExists, NotFound};
use mr_os::modes::OPEN;

use crate::file_system::{Entry, FileSystem, Writer, unless};

/// To replace an output takes a moment, so a job that holds its lock for this long is frozen.
pub(crate) const LOCK_LIMIT: Duration = Duration::from_secs(10);

pub(crate) enum Lock {
    /// Until it is dropped.
    Held {
        _guard: Box<dyn Any>,
    },
    /// By another job, for longer than `LOCK_LIMIT`.
    Taken,
    Unsupported,
}

pub(crate) trait Folders: FileSystem {
    /// These two show at once. They fail with `NotFound` if the parent is missing, and with `AlreadyExists`.
    fn new_file(&self, path: &Path, mode: u32) -> Result<Box<dyn Writer>>;
    fn new_folder(&self, path: &Path, mode: u32) -> Result<()>;
    /// Renames a file over another, in one step.
    fn replace_file(&self, from: &Path, to: &Path) -> Result<()>;
    /// Makes the names in a folder survive a power cut.
    fn sync(&self, folder: &Path) -> Result<()>;

    /// Swaps two folders in one step. False if that cannot be done.
    fn exchange(&self, _: &Path, _: &Path) -> Result<bool> {
        Ok(false)
    }

    /// Of two jobs that replace one output at once, it makes the second see the first's.
    fn lock(&self, _: &Path) -> Lock {
        Lock::Unsupported
    }
}

impl dyn Folders {
    pub fn exists(&self, path: &Path) -> bool {
        self.stat(path).is_ok_and(|found| found.is_some())
    }

    pub fn entry(&self, path: &Path) -> Result<Entry> {
        self.stat(path)?.ok_or_else(|| NotFound.error(format!("{} is gone", self.location(path))))
    }

    /// A new file, with no other permission bits than `mode`.
    pub fn write(&self, path: &Path, text: &str, mode: u32) -> Result<()> {
        let mut file = self.new_file(path, mode & OPEN)?;
        file.append(text.as_bytes()).and_then(|()| file.finish())?;
        self.clear_bits(path, mode)
    }

    /// Takes away the permission bits that are not allowed.
    pub fn clear_bits(&self, path: &Path, allowed: u32) -> Result<()> {
        let mode = self.entry(path)?.mode;
        if mode & OPEN & !allowed == 0 {
            return Ok(());
        }
        self.set_mode(path, mode & (allowed | !OPEN)).or_else(|error| {
            match error.downcast_ref().map(io::Error::kind) {
                // A file system with no modes, such as FAT. Or another node's user made the file, and its folder closes it.
                Some(ErrorKind::PermissionDenied | ErrorKind::Unsupported) => Ok(()),
                _ => Err(error),
            }
        })
    }

    /// Where to put what is to become `path`, so that a failure leaves no new parents behind.
    pub fn nearest_ancestor<'a>(&self, path: &'a Path) -> &'a Path {
        path.ancestors().skip(1).find(|ancestor| self.exists(ancestor)).unwrap_or(path)
    }

    /// Makes those from below `home` down to `folder`. Never `home`, whose absence may be a fence.
    pub fn make_folders(&self, home: &Path, folder: &Path, mode: u32) -> Result<()> {
        let missing: Vec<_> = folder.ancestors().take_while(|folder| *folder != home).collect();
        missing
            .iter()
            .rev()
            .try_for_each(|folder| unless(AlreadyExists, self.new_folder(folder, mode)).map(drop))
    }

    /// Every folder from `home` down to `folder`, any of which may be new.
    pub fn sync_down(&self, home: &Path, folder: &Path) -> Result<()> {
        folder
            .ancestors()
            .take_while(|folder| folder.starts_with(home))
            .try_for_each(|folder| self.sync(folder))
    }

    /// Replaces a folder where there is no `exchange`. The name is free for a moment.
    pub fn replace_in_two_steps(&self, from: &Path, to: &Path, aside: &Path) -> Result<()> {
        self.rename(to, aside)?;
        self.rename(from, to).inspect_err(|_| drop(self.rename(aside, to)))
    }
}

pub(crate) fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}
