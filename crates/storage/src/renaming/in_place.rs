//! Carrying out an [update](crate::update) by renames. Each goes into or out of the staging folder, so an AM that has been
//! replaced can change nothing.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use mr_core::diagnostic::DiagnosticKind::{self, NotFound};

use super::folders::{Folders, Lock, parent};
use crate::commit::Commit;
use crate::file_system::{Entry, Kind, unless};
use crate::output::{files_are_gone, staged_name};
use crate::update::{self, Change};

/// In the staging folder: a file on its way in, or out.
const PASSING: &str = "passing";

pub(super) struct InPlace<'a> {
    pub fs: &'a (dyn Folders + 'static),
    pub staging: &'a Path,
    pub output: &'a Path,
    /// The permission bits that new files may have.
    pub mode: u32,
}

impl InPlace<'_> {
    /// `check` fails unless the output is the one that the job has planned from.
    pub fn commit(
        &self,
        job: &str,
        commit: &Commit,
        check: impl FnOnce() -> Result<()>,
        on_step: &mut dyn FnMut(),
    ) -> Result<()> {
        let Self { fs, staging, output, .. } = *self;
        let (lock, shown) = (fs.lock(output), fs.location(output));
        let staged = || {
            commit.staged.iter().map(|(attempt, name)| fs.exists(&staging.join(staged_name(*attempt, name))))
        };
        let old_files = |listed: Vec<String>| {
            ensure!(
                !matches!(lock, Lock::Taken),
                "another job is writing {shown}\nhint: run this one again when that has ended"
            );
            check()?;
            ensure!(staged().all(|is_staged| is_staged), files_are_gone(&shown));
            let known: HashSet<_> = listed.iter().collect();
            let mut new = commit.staged.iter().map(|(_, name)| name).filter(|name| !known.contains(name));
            if let Some(name) = new.find(|name| fs.stat(&output.join(name)).is_ok_and(is_no_folder)) {
                bail!("{name:?} was put in it while the job ran\nhint: move that away");
            }
            Ok(listed)
        };
        for change in update::changes(fs, output, job, commit, old_files, || !staged().any(|is| is))? {
            let names: Vec<&str> = match &change {
                Change::Put(name, text) => self.put(name, text).map(|()| vec![*name])?,
                Change::Remove(names) => {
                    names.iter().try_for_each(|name| self.remove(name))?;
                    names.iter().map(String::as_str).collect()
                }
                Change::MoveIn => {
                    for (attempt, name) in &commit.staged {
                        self.move_in(&staging.join(staged_name(*attempt, name)), name)?;
                        on_step();
                    }
                    commit.staged.iter().map(|(_, name)| name.as_str()).collect()
                }
            };
            let folders: BTreeSet<_> =
                names.iter().flat_map(|name| Path::new(name).ancestors().skip(1)).collect();
            folders
                .iter()
                .try_for_each(|folder| unless(NotFound, fs.sync(&output.join(folder))).map(drop))?;
            on_step();
        }
        Ok(())
    }

    fn put(&self, name: &str, text: &str) -> Result<()> {
        let draft = self.staging.join(PASSING);
        self.fs.remove(&draft)?;
        self.fs.write(&draft, text, self.mode)?;
        self.move_in(&draft, name)
    }

    fn move_in(&self, from: &Path, name: &str) -> Result<()> {
        let (fs, to) = (self.fs, self.output.join(name));
        fs.make_folders(self.output, parent(&to), self.mode)?;
        match fs.clear_bits(from, self.mode).and_then(|()| fs.replace_file(from, &to)) {
            // An earlier AM has moved it.
            Err(error)
                if DiagnosticKind::of(&error) == NotFound && fs.exists(self.staging) && fs.exists(&to) =>
            {
                Ok(())
            }
            moved => moved,
        }
    }

    fn remove(&self, name: &str) -> Result<()> {
        let path = self.output.join(name);
        // An earlier AM may have removed it, and then made a folder of that name.
        if is_no_folder(self.fs.stat(&path)?) {
            self.fs.replace_file(&path, &self.staging.join(PASSING))?;
        }
        for folder in path.ancestors().skip(1).take_while(|folder| *folder != self.output) {
            // It stays if it holds anything.
            let _ = self.fs.remove_empty(folder);
        }
        Ok(())
    }
}

fn is_no_folder(found: Option<Entry>) -> bool {
    found.is_some_and(|entry| entry.kind != Kind::Folder)
}
