//! `--backup` and `--restore`. A backup is a copy of the state's SQLite file that holds the live jobs' shipped files too.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use mr_os::files::sync_folder;
use tempfile::TempDir;

use crate::files::folder_in;
use crate::recovery_log::{Recovered, Survives};
use crate::sqlite::{FILE_NAME, Sqlite};
use crate::state_dir::LOCK;
use crate::stored_files;
use crate::tables::Sql;

/// A job that ends while the state is copied takes its files with it.
const TRIES: usize = 5;

/// A private copy of the state in the current format, with the files in it. It is made below `home`.
pub fn gather(state_dir: &Path, home: &Path) -> Result<(Sqlite, Recovered, TempDir)> {
    for _ in 0..TRIES {
        let draft = draft_in(home)?;
        Sqlite::snapshot(state_dir, draft.path())?;
        let (copy, recovered) = Sqlite::open(draft.path(), u32::MAX, 0)?;
        let mut digests = recovered.digests().into_iter();
        match digests.try_for_each(|digest| {
            stored_files::put(&copy, &digest, File::open(folder_in(state_dir).join(&digest))?)
        }) {
            Err(error)
                if error
                    .downcast_ref()
                    .is_some_and(|error: &io::Error| error.kind() == ErrorKind::NotFound) => {}
            result => return result.map(|()| (copy, recovered, draft)),
        }
    }
    bail!("a live job's shipped file is missing from {state_dir:?}\nhint: try again when that job has ended")
}

fn draft_in(home: &Path) -> Result<TempDir> {
    tempfile::Builder::new()
        .prefix(".mr-backup-")
        .tempdir_in(home)
        .with_context(|| format!("cannot write in {home:?}"))
}

/// Gives how many jobs were live.
pub fn write(state_dir: &Path, file: &Path) -> Result<usize> {
    ensure!(
        file.symlink_metadata().is_err(),
        "{file:?} already exists\nhint: give each backup a name of its own"
    );
    let file = std::path::absolute(file)?;
    let home = file.parent().unwrap_or(&file);
    let (copy, recovered, draft) = gather(state_dir, home)?;
    copy.close()?;
    put_in_place(&draft, &file)?;
    Ok(recovered.jobs.len())
}

/// The caller has the folder's lock.
pub fn restore(file: &Path, state_dir: &Path) -> Result<usize> {
    let target = state_dir.join(FILE_NAME);
    ensure!(
        !target.exists(),
        "{target:?} already exists\nhint: move that state away, or pass another --state-dir"
    );
    let draft = draft_in(state_dir)?;
    let len =
        fs::copy(file, draft.path().join(FILE_NAME)).with_context(|| format!("cannot read {file:?}"))?;
    ensure!(len > 0, "{file:?} is empty, and no backup");
    fs::set_permissions(draft.path().join(FILE_NAME), fs::Permissions::from_mode(0o600))?;
    let (copy, recovered) = Sqlite::open(draft.path(), u32::MAX, 0).map_err(|error| {
        anyhow!("cannot restore {file:?}: {}\nhint: name a file that `mr-rm --backup` wrote", error.cause)
    })?;
    recovered.digests().iter().try_for_each(|digest| stored_files::get(&copy, state_dir, digest))?;
    copy.transaction(Survives::Machine, || copy.run("DELETE FROM files", &[]))?;
    copy.close()?;
    put_in_place(&draft, &target)?;
    // Root may restore, but the RM runs as the owner of its folder.
    if rustix::process::geteuid().is_root() {
        let (owner, files) = (fs::metadata(state_dir)?, folder_in(state_dir));
        let shipped = recovered.digests().into_iter().map(|digest| files.join(digest));
        for path in shipped.chain([files.clone(), target, state_dir.join(LOCK)]).filter(|path| path.exists())
        {
            lchown(path, Some(owner.uid()), Some(owner.gid()))?;
        }
    }
    Ok(recovered.jobs.len())
}

fn put_in_place(draft: &TempDir, path: &Path) -> Result<()> {
    let whole = draft.path().join(FILE_NAME);
    File::open(&whole)?.sync_all()?;
    fs::rename(whole, path).with_context(|| format!("cannot write {path:?}"))?;
    Ok(sync_folder(File::open(draft.path().join(".."))?)?)
}
