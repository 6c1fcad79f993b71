//! Each attempt writes files of its own into a hidden folder beside the output. The job's commit gathers the
//! winners' files, and moves them in with one rename.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Error, Result, anyhow, ensure};
use mr_core::diagnostic::DiagnosticKind::{self, AlreadyExists, Failed, NotFound, Permanent};
use mr_core::ids::{AttemptId, ContainerId, JobId};
use mr_core::properties::kinds::Framework;
use mr_core::properties::{FRAMEWORK, Properties, UMASK};
use mr_os::modes::{GROUP, OPEN, OWNER, SETGID, readers};

use super::folders::{Folders, parent};
use super::in_place::InPlace;
use crate::commit::Commit;
use crate::file_system::{Committer, Kind, Writer, unless};
use crate::occupant::{contents_of, manifest_file, mark_of};
use crate::output::{
    Contents, Mark, Occupant, Overwrite, PREFIX, SUCCESS, cannot_write, files_are_gone, staged_name,
};
use crate::update;

/// In the staging folder. It is empty until the commit, and gone after it.
const GATHERED: &str = "output";
const REPLACED: &str = "replaced";

pub(crate) struct RenamingCommitter(pub Arc<dyn Folders>);

fn staging_in(folder: &Path, job: JobId, master_attempt: u32) -> PathBuf {
    folder.join(format!("{PREFIX}{job}-{master_attempt}"))
}

fn job_of(staging: &Path) -> &str {
    let name = staging.file_name().and_then(|name| name.to_str()?.strip_prefix(PREFIX));
    name.and_then(|name| name.rsplit_once('-')).unwrap_or_default().0
}

impl Committer for RenamingCommitter {
    fn contents(&self, output: &Path) -> Result<Contents> {
        contents_of(&*self.0, output).map_err(|error| self.cannot_write(output, &error))
    }

    fn start(
        &self,
        output: &Path,
        master: ContainerId,
        settings: &Properties,
        check: &dyn Fn(Occupant) -> Result<()>,
    ) -> Result<PathBuf> {
        if !mr_core::resume::resumes(settings) {
            check(self.occupant(output)?)?;
        }
        let staging = staging_in(self.0.nearest_ancestor(output), master.job, master.master_attempt);
        let mode = if settings.get(&FRAMEWORK) == Framework::Yarn { OWNER | GROUP } else { OWNER };
        let prepare = || {
            // The group is that of the tasks if `--run-as` lets it write, or the store hands it down.
            if self.0.entry(&staging)?.mode & (0o020 | SETGID) == 0 {
                self.0.clear_bits(&staging, OWNER)?;
            }
            self.0.new_folder(&staging.join(GATHERED), OPEN)?;
            self.close_to(&staging, !settings.get(&UMASK))
        };
        // It fails if the folder exists, which would be another job's.
        let made = self
            .0
            .new_folder(&staging, mode)
            .and_then(|()| prepare().inspect_err(|_| drop(self.remove(&staging))));
        made.map_err(|error| self.cannot_write(output, &error)).map(|()| staging)
    }

    /// Renames the folder of an earlier AM of the job to this one's. That is the fence: should the
    /// earlier AM or its tasks wake, every path that they know leads nowhere.
    fn take_over(&self, output: &Path, master: ContainerId) -> Result<Option<PathBuf>> {
        let mut taken = None::<PathBuf>;
        // Upwards, since that is the only way in which a rival can move the folder meanwhile.
        for earlier in 1..master.master_attempt {
            for folder in output.ancestors().skip(1) {
                let [old, new] =
                    [earlier, master.master_attempt].map(|attempt| staging_in(folder, master.job, attempt));
                if self.0.exists(&old) {
                    // The latest holds the work. One before it was made by an AM that woke too late.
                    taken.take().map(|stray| self.remove(&stray)).transpose()?;
                    taken = unless(NotFound, self.0.rename(&old, &new))?.map(|()| new);
                }
            }
        }
        Ok(taken)
    }

    /// The folder that becomes the output holds the mode, for its files too, and so for a later AM.
    fn close_to(&self, staging: &Path, allowed: u32) -> Result<()> {
        let tasks_group = self.0.entry(staging)?.mode & GROUP;
        self.0.clear_bits(&staging.join(GATHERED), allowed | OWNER | tasks_group)
    }

    fn has_file(&self, staging: &Path, attempt: AttemptId, name: &str) -> Result<bool> {
        Ok(self.0.exists(&staging.join(staged_name(attempt, name))))
    }

    fn create_file(&self, staging: &Path, attempt: AttemptId, name: &str) -> Result<Box<dyn Writer>> {
        self.0.new_file(&staging.join(staged_name(attempt, name)), OPEN).map_err(|error| {
            let (kind, hint) = match DiagnosticKind::of(&error) {
                NotFound => (Failed, "\nhint: on a cluster, every node must see the output's folder"),
                Permanent => (Permanent, ""),
                _ => (Failed, ""),
            };
            kind.error(format!("cannot write the output in {}: {error:#}{hint}", self.0.location(staging)))
        })
    }

    fn publish(
        &self,
        staging: &Path,
        commit: &Commit,
        output: &Path,
        overwrite: &Overwrite,
        on_step: &mut dyn FnMut(),
    ) -> Result<()> {
        let (fs, gathered, shown) = (&self.0, staging.join(GATHERED), self.0.location(output));
        let cannot_publish = || format!("cannot publish the output {shown}");
        let is_staged = |(attempt, name): &(_, String)| fs.exists(&staging.join(staged_name(*attempt, name)));
        if !commit.kept.is_empty() {
            let mode = self.0.entry(&gathered).map_or(OWNER, |folder| folder.mode);
            let check = || {
                self.mark(output)?.map_or(Occupant::Other, Occupant::Output).check_again(&shown, overwrite)
            };
            let in_place = InPlace { fs: &**fs, staging, output, mode };
            return in_place.commit(job_of(staging), commit, check, on_step).with_context(cannot_publish);
        }
        if self.exchange_note(staging, output).is_ok_and(|note| fs.exists(&note)) {
            self.set_replaced_aside(staging).with_context(cannot_publish)?;
        } else if fs.exists(&gathered) || commit.staged.iter().any(is_staged) {
            self.gather(staging, commit, output, on_step).with_context(cannot_publish)?;
            fs.make_folders(fs.nearest_ancestor(output), parent(output), OPEN)
                .with_context(cannot_publish)?;
            if unless(AlreadyExists, fs.rename(&gathered, output)).with_context(cannot_publish)?.is_none() {
                let _lock = fs.lock(output);
                self.occupant(output)?.check_again(&shown, overwrite)?;
                self.replace(staging, output, on_step).with_context(cannot_publish)?;
            }
            on_step();
        }
        ensure!(self.is_new_and_complete(commit, output, overwrite), files_are_gone(&shown));
        fs.sync_down(parent(staging), parent(output))
            .with_context(|| format!("the output {shown} is there, whole, but may not survive a power cut"))
    }

    fn is_published(
        &self,
        commit: &Commit,
        output: &Path,
        _: ContainerId,
        overwrite: &Overwrite,
    ) -> Result<bool> {
        if commit.kept.is_empty() {
            Ok(self.is_new_and_complete(commit, output, overwrite))
        } else {
            update::is_done(&*self.0, output, commit)
        }
    }

    fn remove(&self, staging: &Path) -> Result<()> {
        self.0.remove(staging)
    }
}

impl RenamingCommitter {
    fn cannot_write(&self, output: &Path, error: &Error) -> Error {
        let text = format!("{}: {}", cannot_write(&self.0.location(output)), error.root_cause());
        if error.root_cause().to_string().contains("\nhint: ") {
            return DiagnosticKind::of(error).error(text);
        }
        anyhow!("{text}\nhint: choose another -o, or if that exists and none of it is needed, remove it")
    }

    fn mark(&self, output: &Path) -> Result<Option<Mark>> {
        Ok(match self.0.stat(&output.join(SUCCESS))? {
            Some(file) => Some(mark_of(file, true)),
            None => manifest_file(&*self.0, output)?.map(|file| mark_of(file, false)),
        })
    }

    fn is_new_and_complete(&self, commit: &Commit, output: &Path, overwrite: &Overwrite) -> bool {
        let is_ours = |mark: Mark| mark.is_whole != commit.is_partial && !overwrite.has_seen(&mark);
        self.mark(output).is_ok_and(|mark| mark.is_some_and(is_ours))
            && commit.names().all(|name| self.0.exists(&output.join(name)))
    }

    fn gather(
        &self,
        staging: &Path,
        commit: &Commit,
        output: &Path,
        on_step: &mut dyn FnMut(),
    ) -> Result<()> {
        let (fs, gathered) = (&self.0, staging.join(GATHERED));
        // A cleaner of empty folders may have taken it.
        if !fs.exists(&gathered) {
            fs.new_folder(&gathered, OPEN)?;
            self.close_to(staging, OWNER)?;
        }
        if let (Ok(old), Ok(parts)) = (self.0.entry(output), fs.list(output, &|_| true)) {
            let group = self.0.entry(&gathered)?.group_id().unwrap_or_default();
            self.close_to(
                staging,
                parts.iter().fold(old.mode_for(group), |all, part| all & readers(part.mode_for(group))),
            )?;
        }
        let mode = self.0.entry(&gathered)?.mode;
        for (attempt, name) in &commit.staged {
            let path = gathered.join(name);
            fs.make_folders(&gathered, parent(&path), mode)?;
            match fs.rename(&staging.join(staged_name(*attempt, name)), &path) {
                Err(error) if DiagnosticKind::of(&error) == NotFound && fs.exists(&path) => {}
                moved => moved?,
            }
            fs.clear_bits(&path, mode)?;
            on_step();
        }
        // An earlier AM may have had another verdict.
        fs.remove(&gathered.join(SUCCESS))?;
        for (name, text) in commit.closing_files() {
            let path = gathered.join(name);
            // An earlier AM may have written half of it.
            fs.remove(&path)?;
            fs.make_folders(&gathered, parent(&path), mode)?;
            fs.write(&path, &text, mode)?;
            on_step();
        }
        let tree = crate::tree::walk(&**fs, self.0.entry(&gathered)?, |entry| entry.kind == Kind::Folder)?;
        tree.iter().try_for_each(|folder| fs.sync(&folder.path))
    }

    fn replace(&self, staging: &Path, output: &Path, on_step: &mut dyn FnMut()) -> Result<()> {
        let gathered = staging.join(GATHERED);
        let exchange = || {
            self.touch(&self.exchange_note(staging, &gathered)?)?;
            self.0.sync(staging)?;
            self.0.exchange(&gathered, output)
        };
        // With no inodes, the note would name the old output too.
        if self.0.entry(&gathered)?.inode == 0 || !exchange()? {
            return self.0.replace_in_two_steps(&gathered, output, &staging.join(REPLACED));
        }
        on_step();
        self.set_replaced_aside(staging)
    }

    /// Names the new output by its inode, so that an exchange is not made twice, and thus undone.
    fn exchange_note(&self, staging: &Path, folder: &Path) -> Result<PathBuf> {
        Ok(staging.join(format!("new-output-is-{}", self.0.entry(folder)?.inode)))
    }

    /// The old output must not be taken for the new one, even by a commit that follows half a clean-up.
    fn set_replaced_aside(&self, staging: &Path) -> Result<()> {
        unless(NotFound, self.0.rename(&staging.join(GATHERED), &staging.join(REPLACED)))?;
        self.0.sync(staging)
    }

    fn touch(&self, path: &Path) -> Result<()> {
        unless(AlreadyExists, self.0.new_file(path, OPEN))?.map_or(Ok(()), Writer::finish)
    }
}
