//! Output on a file system. Each attempt writes files of its own into a hidden folder beside the
//! output; the job's commit gathers the winners' files and moves them in with one rename.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use mr_core::ids::{AttemptId, ContainerId, JobId};
use mr_core::location::Location;
use mr_core::modes::{Access, GROUP, OPEN, OWNER, readers};
use rustix::fs::{CWD, Mode, RenameFlags};
use rustix::io::Errno;

use crate::output::{
    Mark, Occupant, Overwrite, PREFIX, SUCCESS, files_are_gone, is_written_by_jobs, staged_name,
};

/// How much of a staged file may pile up in the page cache before the disk is told to start on it.
const WRITEBACK_BYTES: u64 = 8 << 20;
/// To replace an output takes a moment, so a job that holds its lock for this long is frozen.
const LOCK_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct Folder(pub PathBuf);

impl Folder {
    /// It lies in the nearest existing ancestor, so that a failed job leaves no new parents behind.
    pub fn create(path: &Path, master: ContainerId, is_on_cluster: bool, allowed: u32) -> io::Result<Self> {
        let parent = path.ancestors().skip(1).find(|ancestor| ancestor.exists()).unwrap_or(Path::new("/"));
        let staging = Self::of(parent, master.job, master.master_attempt);
        // It fails if the folder exists, which would be another job's.
        DirBuilder::new().mode(if is_on_cluster { OWNER | GROUP } else { OWNER }).create(staging.path())?;
        let prepare = || {
            // The group is that of the tasks if `--run-as` lets it write, or the store hands it down.
            let mode = staging.path().metadata()?.mode();
            if mode & (0o020 | Mode::SGID.bits()) == 0 {
                clear_bits(staging.path(), OWNER)?;
            }
            fs::create_dir(staging.gathered())?;
            staging.close_to(allowed)
        };
        prepare().inspect_err(|_| drop(staging.remove()))?;
        Ok(staging)
    }

    /// The folder that becomes the output holds the mode, for its files too, and so for a later AM.
    pub fn close_to(&self, allowed: u32) -> io::Result<()> {
        let tasks_group = self.path().metadata()?.mode() & GROUP;
        clear_bits(&self.gathered(), allowed | OWNER | tasks_group)
    }

    /// Renames the folder of an earlier AM of the job to this one's. That is the fence: should the
    /// earlier AM or its tasks wake, every path that they know leads nowhere.
    pub fn take_over(path: &Path, master: ContainerId) -> Result<Option<Self>> {
        let mut taken: Option<Self> = None;
        // Upwards, since that is the only way in which a rival can move the folder meanwhile.
        for earlier in 1..master.master_attempt {
            for parent in path.ancestors().skip(1) {
                let [old, new] =
                    [earlier, master.master_attempt].map(|attempt| Self::of(parent, master.job, attempt));
                if !old.path().exists() {
                    continue;
                }
                // The latest holds the work. One before it was made by an AM that woke too late.
                taken.take().map(|stray| stray.remove()).transpose()?;
                match fs::rename(old.path(), new.path()) {
                    Ok(()) => taken = Some(new),
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    Err(error) => {
                        return Err(error).with_context(|| format!("cannot take over {}", old.location()));
                    }
                }
            }
        }
        Ok(taken)
    }

    fn of(parent: &Path, job: JobId, master_attempt: u32) -> Self {
        Self(parent.join(format!("{PREFIX}{job}-{master_attempt}")))
    }

    pub fn has_file(&self, attempt: AttemptId, name: &str) -> bool {
        self.staged_path(attempt, name).exists()
    }

    pub fn create_file(&self, attempt: AttemptId, name: &str) -> Result<DiskFile> {
        let path = self.staged_path(attempt, name);
        let file = File::create(&path).map_err(|error| {
            let hint = match error.kind() {
                ErrorKind::NotFound => "\nhint: on a cluster, every node must see the output's folder",
                _ => "",
            };
            anyhow!("cannot write the output in {}: {error}{hint}", self.location())
        })?;
        Ok(DiskFile { file, written: 0, handed_to_disk: 0 })
    }

    pub fn publish(
        &self,
        files: &[(AttemptId, String)],
        target: &Path,
        overwrite: &Overwrite,
        on_step: &mut dyn FnMut(),
    ) -> Result<()> {
        let output = Location::File(target.into());
        let (gathered, parent) = (self.gathered(), target.parent().unwrap_or(Path::new("/")));
        let cannot_publish = || format!("cannot publish the output {output}");
        if self.exchange_note(target).is_ok_and(|note| note.exists()) {
            self.set_replaced_aside().with_context(cannot_publish)?;
        } else if gathered.exists() || files.iter().any(|(attempt, name)| self.has_file(*attempt, name)) {
            self.gather(files, target, on_step).with_context(cannot_publish)?;
            fs::create_dir_all(parent).with_context(cannot_publish)?;
            match rename_without_replacing(&gathered, target) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    let _lock = lock(target);
                    occupant(target).with_context(cannot_publish)?.check(&output, overwrite)?;
                    self.replace(target, on_step).with_context(cannot_publish)?;
                }
                renamed => renamed.with_context(cannot_publish)?,
            }
            on_step();
        }
        Self::check_published(files, target, overwrite)?;
        // Every folder from the staging folder's parent down may be new.
        let home = self.path().parent().unwrap_or(Path::new("/"));
        (parent.ancestors().take_while(|folder| folder.starts_with(home)))
            .try_for_each(|folder| File::open(folder)?.sync_all())
            .with_context(|| format!("the output {output} is there, whole, but may not survive a power cut"))
    }

    fn replace(&self, target: &Path, on_step: &mut dyn FnMut()) -> io::Result<()> {
        let gathered = self.gathered();
        File::create(self.exchange_note(&gathered)?)?;
        File::open(self.path())?.sync_all()?;
        match rustix::fs::renameat_with(CWD, &gathered, CWD, target, RenameFlags::EXCHANGE) {
            // NFS has no such flag. There the name is free for a moment.
            Err(Errno::INVAL | Errno::NOTSUP) => {
                fs::rename(target, self.replaced())?;
                rename_without_replacing(&gathered, target)
                    .inspect_err(|_| drop(rename_without_replacing(&self.replaced(), target)))
            }
            exchanged => {
                exchanged?;
                on_step();
                self.set_replaced_aside()
            }
        }
    }

    /// Names the new output by its inode, so that an exchange is not made twice, and thus undone.
    fn exchange_note(&self, folder: &Path) -> io::Result<PathBuf> {
        Ok(self.path().join(format!("new-output-is-{}", folder.symlink_metadata()?.ino())))
    }

    /// The old output must not be taken for the new one, even by a commit that follows half a clean-up.
    fn set_replaced_aside(&self) -> io::Result<()> {
        if self.gathered().exists() {
            fs::rename(self.gathered(), self.replaced())?;
        }
        File::open(self.path())?.sync_all()
    }

    fn replaced(&self) -> PathBuf {
        self.path().join("replaced")
    }

    pub fn check_published(
        files: &[(AttemptId, String)],
        target: &Path,
        overwrite: &Overwrite,
    ) -> Result<()> {
        let is_new = mark(target).is_ok_and(|mark| mark.is_some_and(|mark| !overwrite.has_seen(&mark)));
        let is_whole = files.iter().all(|(_, name)| target.join(name).exists());
        ensure!(is_new && is_whole, files_are_gone(&Location::File(target.into())));
        Ok(())
    }

    fn gather(
        &self,
        files: &[(AttemptId, String)],
        target: &Path,
        on_step: &mut dyn FnMut(),
    ) -> io::Result<()> {
        let gathered = self.gathered();
        // A cleaner of empty folders may have taken it. Never its parent, which would undo the fence.
        if !gathered.exists() {
            fs::create_dir(&gathered)?;
            self.close_to(OWNER)?;
        }
        if let Ok(old) = fs::read_dir(target) {
            let group = gathered.metadata()?.gid();
            let mode = |old: fs::Metadata| Access::of(&old).for_group(group);
            let parts = old.flatten().filter_map(|entry| entry.metadata().ok());
            self.close_to(parts.fold(mode(target.metadata()?), |all, part| all & readers(mode(part))))?;
        }
        let mode = gathered.metadata()?.mode();
        for (attempt, name) in files {
            match fs::rename(self.staged_path(*attempt, name), gathered.join(name)) {
                Err(error) if error.kind() == ErrorKind::NotFound && gathered.join(name).exists() => {}
                moved => moved?,
            }
            clear_bits(&gathered.join(name), mode)?;
            on_step();
        }
        File::create(gathered.join(SUCCESS))?;
        clear_bits(&gathered.join(SUCCESS), mode)?;
        on_step();
        File::open(gathered)?.sync_all()
    }

    /// Empty until the commit, and gone after it.
    fn gathered(&self) -> PathBuf {
        self.path().join("output")
    }

    /// Removes the folder and whatever is still in it.
    pub fn remove(&self) -> Result<()> {
        match fs::remove_dir_all(self.path()) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.with_context(|| format!("cannot remove {}", self.location())),
        }
    }

    pub fn location(&self) -> Location {
        Location::File(self.0.clone())
    }

    fn path(&self) -> &Path {
        &self.0
    }

    fn staged_path(&self, attempt: AttemptId, name: &str) -> PathBuf {
        self.path().join(staged_name(attempt, name))
    }
}

/// Takes away the permission bits that are not allowed.
fn clear_bits(path: &Path, allowed: u32) -> io::Result<()> {
    let mode = path.metadata()?.mode();
    if mode & OPEN & !allowed == 0 {
        return Ok(());
    }
    match fs::set_permissions(path, Permissions::from_mode(mode & (allowed | !OPEN))) {
        // A file system with no modes, such as FAT. Or another node's user made the file, and its folder closes it.
        Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::Unsupported) => Ok(()),
        changed => changed,
    }
}

/// Of two jobs that replace one output at once, it makes the second see the first's. Not every file system has locks.
fn lock(output: &Path) -> Option<File> {
    let (folder, start) = (output.is_dir().then(|| File::open(output).ok())??, Instant::now());
    while matches!(folder.try_lock(), Err(TryLockError::WouldBlock)) && start.elapsed() < LOCK_LIMIT {
        std::thread::sleep(Duration::from_millis(1));
    }
    Some(folder)
}

/// Whether this is a job's output to which nothing has been added, and so may be replaced.
pub fn holds_only_output(path: &Path) -> bool {
    matches!(occupant(path), Ok(Occupant::Output(_)))
}

fn mark(output: &Path) -> io::Result<Option<Mark>> {
    match output.join(SUCCESS).symlink_metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        file => file.map(|file| {
            let modified = (file.mtime().max(0) as u64).saturating_mul(1000);
            Some(Mark { modified, version: crate::reading::version(&file) })
        }),
    }
}

pub(crate) fn occupant(path: &Path) -> io::Result<Occupant> {
    match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => {
            let Some(mark) = mark(path)? else { return Ok(Occupant::Other) };
            for entry in fs::read_dir(path)? {
                let entry = entry?;
                let name = entry.file_name().to_string_lossy().into_owned();
                if !entry.file_type()?.is_file() || !is_written_by_jobs(&name) {
                    return Ok(Occupant::Added(name));
                }
            }
            Ok(Occupant::Output(mark))
        }
        Ok(_) => Ok(Occupant::Other),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Occupant::Nothing),
        Err(error) => Err(error),
    }
}

fn rename_without_replacing(from: &Path, to: &Path) -> io::Result<()> {
    match rustix::fs::renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // NFS has no such flag. There a plain rename can replace an empty folder, but nothing else.
        Err(Errno::INVAL) if to.symlink_metadata().is_ok() => Err(ErrorKind::AlreadyExists.into()),
        Err(Errno::INVAL) => fs::rename(from, to),
        renamed => Ok(renamed?),
    }
}

/// One file of an attempt's output, unbuffered.
pub(crate) struct DiskFile {
    file: File,
    written: u64,
    handed_to_disk: u64,
}

impl DiskFile {
    /// Makes the file durable, and gives its length.
    pub fn finish(self) -> io::Result<u64> {
        if self.written > 0 {
            self.file.sync_data()?;
        }
        Ok(self.written)
    }

    /// Lets the disk work while the task does, so that little is left for `finish`. On Linux this
    /// advice starts writing dirty pages without waiting for them.
    fn start_writeback(&mut self) {
        #[cfg(target_os = "linux")]
        let _ = rustix::fs::fadvise(&self.file, self.handed_to_disk, None, rustix::fs::Advice::DontNeed);
        self.handed_to_disk = self.written;
    }
}

impl Write for DiskFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = self.file.write(bytes)?;
        self.written += len as u64;
        if self.written - self.handed_to_disk >= WRITEBACK_BYTES {
            self.start_writeback();
        }
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
