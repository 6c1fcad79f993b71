//! Changing an output in its place, at a cost that follows the change.
//!
//! First the manifest is replaced by one that lists the old files and the new, and vouches only for the units that
//! stay as they are. Then `_SUCCESS` goes, the files change, and the last manifest and `_SUCCESS` follow. So wherever
//! the job dies, a later resume knows every file, and trusts none that is in doubt.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::path::Path;

use anyhow::Result;
use mr_core::diagnostic::DiagnosticKind::NotFound;

use crate::commit::{Commit, FAILURES};
use crate::file_system::{FileSystem, join, unless};
use crate::manifest::{self, MANIFEST, Manifest, UnitRecord};
use crate::occupant::manifest_bytes;
use crate::output::SUCCESS;

/// Each must be durable before the next, and is safe to repeat.
pub(crate) enum Change {
    /// In one step, over any file of that name.
    Put(&'static str, String),
    Remove(Vec<String>),
    /// The staged files, over any of their names.
    MoveIn,
}

/// What is left to do, for a caller that keeps other jobs out meanwhile. `old_files` is given the names in the manifest, and
/// fails unless the output is still the one that the job may replace.
pub(crate) fn changes(
    fs: &dyn FileSystem,
    output: &Path,
    job: &str,
    commit: &Commit,
    old_files: impl FnOnce(Vec<String>) -> Result<Vec<String>>,
    has_moved_in: impl FnOnce() -> bool,
) -> Result<Vec<Change>> {
    let (bytes, last) = (manifest_bytes(fs, output)?, commit.manifest().unwrap_or_default());
    let found = bytes.as_deref().map(Manifest::parse).transpose()?.unwrap_or_default();
    let success = (!commit.is_partial).then(|| Change::Put(SUCCESS, String::new()));
    let listed = found.names().map(Into::into).collect();
    let mut stale = match if found.committing == job { Ok(listed) } else { old_files(listed) } {
        // An earlier AM of the job got as far as the last manifest.
        Err(_) if bytes.as_deref() == Some(last.as_bytes()) && has_moved_in() => {
            return Ok(Vec::from_iter(success));
        }
        files => files?,
    };
    let new: HashSet<_> = commit.names().collect();
    stale.retain(|name| !new.contains(name.as_str()));
    let staged: HashSet<_> = commit.staged.iter().map(|(_, name)| name).collect();
    let stays = |unit: &&UnitRecord| !unit.files.iter().any(|name| staged.contains(name));
    let both = commit.names().chain(stale.iter().map(String::as_str));
    let meanwhile = manifest::text(
        both,
        [&commit.code, &commit.columns],
        commit.units.iter().filter(stays).collect(),
        job,
    );

    let mut changes = vec![Change::Put(MANIFEST, meanwhile), Change::Remove(vec![SUCCESS.into()])];
    changes.extend((!stale.is_empty()).then_some(Change::Remove(stale)));
    changes.push(Change::MoveIn);
    changes.extend((!commit.failures.is_empty()).then(|| Change::Put(FAILURES, commit.failures.clone())));
    changes.extend([Change::Put(MANIFEST, last)].into_iter().chain(success));
    Ok(changes)
}

/// A user who removes a file to have it made again may do so while a job runs. That job then leaves a partial output.
pub(crate) fn first_missing<'c>(
    fs: &dyn FileSystem,
    output: &Path,
    commit: &'c Commit,
) -> Result<Option<&'c str>> {
    let mut folders = BTreeMap::<_, Vec<_>>::new();
    commit
        .kept
        .iter()
        .for_each(|name| folders.entry(name.rsplit_once('/').unwrap_or_default().0).or_default().push(name));
    for (folder, names) in folders {
        // The names alone are far cheaper than the entries.
        let found = RefCell::new(HashSet::new());
        let note = |name: &OsStr| {
            found.borrow_mut().insert(name.to_owned());
            false
        };
        unless(NotFound, fs.list(&join(output, folder.as_ref()), &note))?;
        let is_missing =
            |name: &&String| !found.borrow().contains(Path::new(name).file_name().unwrap_or_default());
        if let Some(name) = names.into_iter().find(is_missing) {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

pub(crate) fn is_done(fs: &dyn FileSystem, output: &Path, commit: &Commit) -> Result<bool> {
    Ok(manifest_bytes(fs, output)? == commit.manifest().map(String::into_bytes)
        && (commit.is_partial || fs.stat(&output.join(SUCCESS))?.is_some()))
}
