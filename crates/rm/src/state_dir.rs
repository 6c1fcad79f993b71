//! Keeping two RMs out of one folder.

use std::fmt::Display;
use std::fs::{self, File, TryLockError};
use std::path::Path;

use anyhow::{Error, Result, anyhow};

pub const LOCK: &str = "rm.lock";

pub fn unusable(folder: &Path, error: impl Display) -> Error {
    anyhow!("cannot use {folder:?}: {error}\nhint: pass another --state-dir")
}

/// The folder is this process's for as long as the returned file is open.
pub fn lock(folder: &Path) -> Result<File> {
    let lock = fs::create_dir_all(folder).and_then(|()| File::create(folder.join(LOCK)));
    let lock = lock.map_err(|error| unusable(folder, error))?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => Err(anyhow!(
            "cannot use {folder:?}: another mr-rm is using it\nhint: stop that one, or pass another --state-dir"
        )),
        Err(error) => Err(unusable(folder, error)),
    }
}
