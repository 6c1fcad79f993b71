//! The node's folder: `mr-nm.lock`, `jobs/JOB` while a job runs, `logs/JOB` for some time after, and the
//! cache in `mr-nm.cache`.
//!
//! The lock file holds the layout's version, and marks the two folders beside it as ours.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use mr_core::ids::JobId;
use mr_core::layout::{JobDir, LogDir};
use mr_os::mark::Mark;
use tracing::warn;
use uuid::Uuid;

const LOCK_FILE: &str = "mr-nm.lock";
const JOBS: &str = "jobs";
const LOGS: &str = "logs";
const CACHE: &str = "mr-nm.cache";
const PROBE_FILE: &str = "probe";
const FORMAT: &str = "mr-nm work folder 1\n";
/// The most NMs of one user and one `--listen` port that get a default folder.
const MAX_DEFAULT_FOLDERS: u32 = 1000;

const HINT: &str = "hint: pass --work-dir with a folder for this NM alone";

pub struct WorkDir {
    root: PathBuf,
    jobs: PathBuf,
    logs: PathBuf,
    mark: Mark,
    /// Keeps the inode that `mark` names, should `lock` be replaced.
    _first_lock: File,
    lock: Mutex<File>,
}

impl WorkDir {
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_if_free(path)?.with_context(|| format!("another mr-nm is using {path:?}\n{HINT}"))
    }

    /// The first free folder for this port, so that a restarted NM finds its logs and leftovers.
    pub fn open_default(port: u16) -> Result<Self> {
        let data = dirs::data_local_dir().with_context(|| format!("there is no home folder\n{HINT}"))?;
        let mut folders = (1..=MAX_DEFAULT_FOLDERS).map(|n| data.join(format!("mr/nodes/{port}-{n}")));
        folders
            .find_map(|folder| Self::open_if_free(&folder).transpose())
            .with_context(|| format!("all {MAX_DEFAULT_FOLDERS} default work folders are in use\n{HINT}"))?
    }

    fn open_if_free(path: &Path) -> Result<Option<Self>> {
        Self::claim(path).map_err(|error| anyhow!("cannot work in {path:?}: {error:#}\n{HINT}"))
    }

    fn claim(path: &Path) -> Result<Option<Self>> {
        make_private(path)?;
        let root = path.canonicalize()?;
        let Some(lock) = Self::lock_and_clear(&root)? else { return Ok(None) };
        Ok(Some(Self {
            jobs: root.join(JOBS),
            logs: root.join(LOGS),
            root,
            mark: Mark::new(&lock)?,
            _first_lock: lock.try_clone()?,
            lock: Mutex::new(lock),
        }))
    }

    fn lock_and_clear(root: &Path) -> Result<Option<File>> {
        let mut lock = File::options().read(true).append(true).create(true).open(root.join(LOCK_FILE))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        let (jobs, logs) = (root.join(JOBS), root.join(LOGS));
        let format = io::read_to_string((&lock).take(2 * FORMAT.len() as u64))?;
        if format.is_empty() {
            for folder in [&jobs, &logs] {
                ensure!(folder.symlink_metadata().is_err(), "{folder:?} was not made by mr-nm");
            }
            lock.write_all(FORMAT.as_bytes())?;
            lock.sync_all()?;
        } else {
            ensure!(format == FORMAT, "another release of mr-nm made it");
            Mark::kill_leftovers(&lock)?;
        }
        for folder in [&jobs, &logs] {
            make_private(folder)?;
            let owner = folder.symlink_metadata()?.uid();
            ensure!(owner == rustix::process::geteuid().as_raw(), "{folder:?} belongs to another user");
        }
        job_folders(&jobs).for_each(|(_, leftover)| remove_tree(&leftover));
        remove_tree(&root.join(CACHE));
        job_folders(&logs).for_each(|(_, folder)| close(&folder));
        Ok(Some(lock))
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// What the processes of this run's containers bear.
    pub fn mark(&self) -> &Mark {
        &self.mark
    }

    /// Fails if the folder, or a part of it, has been removed or replaced.
    pub fn check_intact(&self) -> Result<()> {
        ensure!(self.root.is_dir(), "it is gone, or is not a folder");
        ensure!(self.holds_lock(), "{LOCK_FILE} was removed from it");
        for folder in [&self.jobs, &self.logs] {
            ensure!(folder.is_dir(), "{folder:?} is gone, or is not a folder");
        }
        Ok(())
    }

    pub fn check_writable(&self) -> Result<()> {
        for probe in [&self.jobs, &self.logs].map(|folder| folder.join(PROBE_FILE)) {
            let written = File::create_new(&probe).and_then(|mut file| file.write_all(b"\n"));
            let removed = fs::remove_file(&probe);
            match written {
                // Left by a crash.
                Err(error) if error.kind() == ErrorKind::AlreadyExists => removed?,
                written => written?,
            }
        }
        Ok(())
    }

    /// Makes again what is missing inside the folder. The folder itself is not made: its disk may
    /// have been unmounted.
    pub fn repair(&self) -> Result<()> {
        if self.holds_lock() {
            make_private(&self.jobs)?;
            make_private(&self.logs)?;
        } else if self.root.is_dir() {
            *self.lock() = Self::lock_and_clear(&self.root)?.context("another mr-nm is using it")?;
        }
        Ok(())
    }

    fn holds_lock(&self) -> bool {
        let identity = |file: io::Result<fs::Metadata>| file.ok().map(|file| (file.dev(), file.ino()));
        identity(self.root.join(LOCK_FILE).metadata())
            .is_some_and(|found| Some(found) == identity(self.lock().metadata()))
    }

    fn lock(&self) -> MutexGuard<'_, File> {
        self.lock.lock().expect("nothing panics under this lock")
    }

    pub fn job(&self, job: JobId) -> JobDir {
        JobDir(self.jobs.join(job.to_string()))
    }

    pub fn cache(&self) -> PathBuf {
        self.root.join(CACHE)
    }

    pub fn logs(&self, job: JobId) -> LogDir {
        LogDir(self.logs.join(job.to_string()))
    }

    /// Starts the retention of a job's logs, and gives its folder for `remove_tree`. The folder is
    /// renamed, so that its slow removal cannot meet a later launch for the same job.
    pub fn retire(&self, job: JobId) -> PathBuf {
        let logs = self.logs(job).0;
        if fs::remove_dir(&logs).is_err() {
            close(&logs);
            let _ = File::open(logs).and_then(|folder| folder.set_modified(SystemTime::now()));
        }
        let folder = self.job(job).0;
        close(&folder);
        let retired = folder.with_extension(Uuid::new_v4().simple().to_string());
        if fs::rename(&folder, &retired).is_ok() { retired } else { folder }
    }

    /// The jobs that have logs here.
    pub fn logged_jobs(&self) -> impl Iterator<Item = JobId> + use<> {
        job_folders(&self.logs).map(|(job, _)| job)
    }

    pub fn remove_old_logs(&self, retention: Duration) {
        let age = |folder: &Path| folder.metadata().ok()?.modified().ok()?.elapsed().ok();
        for (job, folder) in job_folders(&self.logs) {
            if !self.job(job).0.exists() && age(&folder).is_some_and(|age| age >= retention) {
                remove_tree(&folder);
            }
        }
    }
}

/// A later job may get the user id of the one that wrote here.
fn close(folder: &Path) {
    let _ = fs::set_permissions(folder, Permissions::from_mode(mr_os::modes::OWNER));
}

fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(mr_os::modes::OWNER).create(folder)
}

/// The entries that are named after a job, retired ones included.
fn job_folders(parent: &Path) -> impl Iterator<Item = (JobId, PathBuf)> + use<> {
    let paths = fs::read_dir(parent).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter_map(|path| Some((path.file_stem()?.to_str()?.parse().ok()?, path)))
}

pub fn remove_tree(root: &Path) {
    if let Err(error) = mr_os::removal::remove_tree(root) {
        warn!(folder = ?root, %error, "cannot remove a folder");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const JOB: JobId = JobId { cluster: 1, number: 1 };

    fn refusal(path: &Path) -> String {
        WorkDir::open(path).err().expect("a refusal").to_string()
    }

    #[test]
    fn a_folder_is_private_and_serves_one_node_at_a_time() {
        let root = tempfile::tempdir().unwrap();
        let first = WorkDir::open(root.path()).unwrap();
        assert_eq!(first.jobs.metadata().unwrap().mode() & 0o777, 0o700);
        assert!(refusal(root.path()).starts_with("another mr-nm is using"));
    }

    #[test]
    fn a_start_removes_leftovers_of_jobs_and_nothing_else() {
        let root = tempfile::tempdir().unwrap();
        fs::write(root.path().join(LOCK_FILE), FORMAT).unwrap();
        let kept = ["jobs/notes", "logs/job_1_0001", "job_1_0001"].map(|name| root.path().join(name));
        let leftovers = ["jobs/job_1_0001", "jobs/job_1_0002.0f"].map(|name| root.path().join(name));
        kept.iter().chain(&leftovers).for_each(|folder| fs::create_dir_all(folder.join("a")).unwrap());
        std::os::unix::fs::symlink(&kept[0], leftovers[0].join("link")).unwrap();
        fs::set_permissions(&leftovers[0], Permissions::from_mode(0o500)).unwrap();

        WorkDir::open(root.path()).unwrap();

        assert!(kept.iter().all(|folder| folder.join("a").exists()));
        assert!(!leftovers.iter().any(|folder| folder.exists()));
    }

    #[test]
    fn folders_of_others_and_of_other_releases_are_refused() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("jobs/job_1_0001")).unwrap();
        assert!(refusal(root.path()).contains("was not made by mr-nm"));
        fs::write(root.path().join(LOCK_FILE), "mr-nm work folder 2\n").unwrap();
        assert!(refusal(root.path()).contains("another release"));
        assert!(root.path().join("jobs/job_1_0001").exists());
    }

    #[test]
    fn logs_expire_counting_from_the_end_of_their_job() {
        let (root, hour) = (tempfile::tempdir().unwrap(), Duration::from_secs(3600));
        let work_dir = WorkDir::open(root.path()).unwrap();
        let logs = work_dir.logs(JOB).0;
        let make_old = || File::open(&logs).unwrap().set_modified(SystemTime::now() - 2 * hour).unwrap();
        let survives_a_sweep = || {
            work_dir.remove_old_logs(hour);
            logs.exists()
        };
        fs::create_dir(work_dir.job(JOB).0).unwrap();
        fs::create_dir(&logs).unwrap();
        fs::write(logs.join("log"), "text").unwrap();

        make_old();
        assert!(survives_a_sweep(), "the job still runs");
        remove_tree(&work_dir.retire(JOB));
        assert!(survives_a_sweep(), "the job has only just ended");
        make_old();
        assert!(!survives_a_sweep());
    }
}
