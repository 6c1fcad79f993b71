//! Jobs' shipped files, each kept under its digest for as long as a job needs it, and the latest large ones for longer.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, mpsc};
use std::time::Duration;
use std::{fs, io};

use aws_lc_rs::digest;
use mr_core::job::{MAX_FILE_BYTES, MIN_KEPT_FILE_BYTES};
use mr_core::{Millis, text};
use mr_os::files::sync_folder;
use mr_os::process::SteadyClock;
use mr_proto::{FileChunk, JobFile};
use mr_rpc::replies::Writer;
use tempfile::{NamedTempFile, TempPath};
use tokio::io::AsyncWriteExt;
use tokio::sync::oneshot;
use tonic::{Status, Streaming};
use tracing::warn;

/// The most that all stored files may add up to.
const MAX_STORED_BYTES: u64 = 64 << 30;
/// The most that is kept for later jobs, if that is no more than a tenth of what the disk has free.
const MAX_KEPT_BYTES: u64 = 10 << 30;
/// How long a file is kept for a submission that does not come.
const UNCLAIMED: Duration = Duration::from_secs(3600);

/// They lie beside the RM's state, and not in the cluster's store, which every task may read.
pub struct ShippedFiles(Mutex<Index>);

/// What is asked of the copy in a database that outlasts this machine.
pub enum Mirror {
    Put(String, fs::File),
    Remove(String),
    /// Brings a file that an earlier leader received.
    Fetch(String),
    /// Answered once all before it are done.
    Confirm(oneshot::Sender<()>),
}

#[derive(Default)]
pub struct Index {
    folder: PathBuf,
    mirror: Option<mpsc::Sender<Mirror>>,
    files: HashMap<String, StoredFile>,
    bytes: u64,
    /// The digests of the files that are kept for later jobs, least recently used first.
    kept: VecDeque<String>,
}

#[derive(Default)]
struct StoredFile {
    len: u64,
    /// A client has read it through as one, so the next need not.
    is_archive: bool,
    /// A place among the kept files counts as one.
    jobs: usize,
    /// Uploads whose submission is still to come. The end of another job must not take the file.
    unclaimed: usize,
    uploaded: Millis,
}

impl Index {
    /// Keeps the files of these live jobs, and removes whatever else an earlier run left.
    fn open<'a>(state_dir: &Path, jobs: impl IntoIterator<Item = &'a [JobFile]>) -> io::Result<Self> {
        let mut index = Self { folder: folder_in(state_dir), ..Self::default() };
        fs::create_dir_all(&index.folder)?;
        sync_folder(fs::File::open(state_dir)?)?;
        for digest in jobs.into_iter().flat_map(digests) {
            index.files.entry(digest).or_default().jobs += 1;
        }
        for entry in fs::read_dir(&index.folder)? {
            let entry = entry?;
            match entry.file_name().to_str().and_then(|name| index.files.get_mut(name)) {
                Some(stored) => {
                    stored.len = entry.metadata()?.len();
                    index.bytes += stored.len;
                }
                None => fs::remove_file(entry.path())?,
            }
        }
        Ok(index)
    }

    pub fn has(&self, digest: &str) -> bool {
        self.files.contains_key(digest)
    }

    fn add(&mut self, file: TempPath, digest: &str, len: u64, now: Millis) -> io::Result<()> {
        file.persist(self.folder.join(digest))?;
        if self.mirror.is_some() && !self.has(digest) {
            self.tell_mirror(Mirror::Put(digest.into(), fs::File::open(self.folder.join(digest))?));
        }
        let stored = self.files.entry(digest.into()).or_default();
        self.bytes = self.bytes - stored.len + len;
        *stored = StoredFile { len, unclaimed: stored.unclaimed + 1, uploaded: now, ..*stored };
        Ok(())
    }

    /// If the mirror has stopped, so has this RM's lead.
    fn tell_mirror(&self, request: Mirror) {
        let _ = self.mirror.as_ref().map(|mirror| mirror.send(request));
    }

    /// None if there is no mirror.
    fn confirmation(&self) -> Option<oneshot::Receiver<()>> {
        let (done, confirmation) = oneshot::channel();
        self.tell_mirror(Mirror::Confirm(done));
        self.mirror.as_ref().map(|_| confirmation)
    }

    /// Counts as an upload, if the file is here.
    pub fn hold(&mut self, file: &JobFile, now: Millis) -> bool {
        let Some(stored) =
            self.files.get_mut(&file.digest).filter(|stored| stored.is_archive || !file.unpack)
        else {
            return false;
        };
        (stored.unclaimed, stored.uploaded) = (stored.unclaimed + 1, now);
        true
    }

    /// The submission that these were uploaded for has come, and has been accepted or refused.
    pub fn claim(&mut self, files: &[JobFile], is_accepted: bool) {
        self.change(digests(files), |stored| {
            stored.unclaimed = stored.unclaimed.saturating_sub(1);
            stored.jobs += usize::from(is_accepted);
        });
        if is_accepted && files.iter().any(|file| self.is_large(file)) {
            self.keep(files, self.room());
        }
    }

    fn room(&self) -> u64 {
        MAX_KEPT_BYTES.min(mr_os::files::space(&self.folder).map_or(0, |disk| disk.free / 10))
    }

    fn is_large(&self, file: &JobFile) -> bool {
        self.files.get(&file.digest).is_some_and(|stored| stored.len >= MIN_KEPT_FILE_BYTES)
    }

    fn keep(&mut self, files: &[JobFile], room: u64) {
        for file in files {
            let is_large = self.is_large(file);
            let Some(stored) =
                self.files.get_mut(&file.digest).filter(|stored| is_large && stored.len <= room)
            else {
                continue;
            };
            let earlier =
                self.kept.iter().position(|kept| *kept == file.digest).and_then(|at| self.kept.remove(at));
            (stored.jobs, stored.is_archive) =
                (stored.jobs + usize::from(earlier.is_none()), stored.is_archive || file.unpack);
            self.kept.push_back(file.digest.clone());
        }
        let mut bytes = 0;
        let fitting = self.kept.iter().rev().take_while(|digest| {
            bytes += self.files[*digest].len;
            bytes <= room
        });
        let surplus = self.kept.len() - fitting.count();
        let surplus = self.kept.drain(..surplus).collect();
        self.change(surplus, |stored| stored.jobs -= 1);
    }

    pub fn release(&mut self, files: &[JobFile]) {
        self.change(digests(files), |stored| stored.jobs -= 1);
    }

    fn sweep(&mut self, now: Millis) {
        let is_old = |stored: &StoredFile| Duration::from_millis(now - stored.uploaded) >= UNCLAIMED;
        let old = self.files.iter().filter(|(_, stored)| is_old(stored)).map(|(digest, _)| digest.clone());
        self.change(old.collect(), |stored| stored.unclaimed = 0);
        // The disk may have filled since the last submission.
        self.keep(&[], self.room());
    }

    fn change(&mut self, digests: BTreeSet<String>, change: impl Fn(&mut StoredFile)) {
        for digest in digests {
            let Some(stored) = self.files.get_mut(&digest) else { continue };
            change(stored);
            if stored.jobs == 0 && stored.unclaimed == 0 {
                self.bytes -= stored.len;
                // To free gigabytes takes seconds, and happens once the last handle is closed.
                let path = self.folder.join(&digest);
                let handle = (stored.len >= MIN_KEPT_FILE_BYTES).then(|| fs::File::open(&path));
                self.files.remove(&digest);
                self.tell_mirror(Mirror::Remove(digest.clone()));
                if let Err(error) = fs::remove_file(path)
                    && error.kind() != io::ErrorKind::NotFound
                {
                    warn!(digest, %error, "cannot remove a job's file");
                }
                let _ = handle.map(|handle| std::thread::Builder::new().spawn(|| drop(handle)));
            }
        }
    }
}

pub fn folder_in(state_dir: &Path) -> PathBuf {
    state_dir.join("job-files-v1")
}

fn digests(files: &[JobFile]) -> BTreeSet<String> {
    files.iter().map(|file| file.digest.clone()).collect()
}

fn not_leading() -> Status {
    Status::unavailable("this RM no longer leads")
}

fn cannot_store(folder: &Path, error: &io::Error) -> Status {
    Status::internal(format!(
        "the RM cannot store a file in {folder:?}: {error}\nhint: check the disk of its --state-dir"
    ))
}

impl ShippedFiles {
    pub fn open<'a>(
        state_dir: &Path,
        jobs: impl IntoIterator<Item = &'a [JobFile]>,
        mirror: Option<mpsc::Sender<Mirror>>,
    ) -> io::Result<Self> {
        Ok(Self(Index { mirror, ..Index::open(state_dir, jobs)? }.into()))
    }

    pub fn index(&self) -> MutexGuard<'_, Index> {
        self.0.lock().expect("nothing panics under this lock")
    }

    /// A file's content is synced as it arrives. This does the same for the names of all that have, or waits for their mirror.
    pub async fn sync_names(&self) -> Result<(), Status> {
        let confirmation = self.index().confirmation();
        if let Some(confirmation) = confirmation {
            return confirmation.await.map_err(|_| not_leading());
        }
        let folder = self.index().folder.clone();
        let path = folder.clone();
        let sync = async { tokio::task::spawn_blocking(|| sync_folder(fs::File::open(path)?)).await? };
        sync.await.map_err(|error| cannot_store(&folder, &error))
    }

    /// Returns the digest of what arrived.
    pub async fn receive(
        &self,
        mut chunks: Streaming<FileChunk>,
        clock: SteadyClock,
    ) -> Result<String, Status> {
        let folder = self.index().folder.clone();
        let failed = |error| cannot_store(&folder, &error);
        let (file, path) = NamedTempFile::new_in(&folder).map_err(failed)?.into_parts();
        let (mut file, mut hasher, mut len) =
            (tokio::fs::File::from_std(file), digest::Context::new(&digest::SHA256), 0);
        while let Some(FileChunk { data }) = chunks.message().await? {
            len += data.len() as u64;
            let over = |what: &str, limit: u64| {
                Err(Status::resource_exhausted(format!(
                    "{what} over the limit of {}\nhint: put large data on a path that every node can see",
                    text::bytes(limit)
                )))
            };
            if len > MAX_FILE_BYTES {
                return over("a shipped file is", MAX_FILE_BYTES);
            }
            if self.index().bytes + len > MAX_STORED_BYTES {
                return over("the shipped files of all live jobs are", MAX_STORED_BYTES);
            }
            hasher.update(&data);
            file.write_all(&data).await.map_err(failed)?;
        }
        file.flush().await.map_err(failed)?;
        file.sync_data().await.map_err(failed)?;
        let digest = hex::encode(hasher.finish());
        self.index().add(path, &digest, len, clock.now()).map_err(failed)?;
        Ok(digest)
    }

    /// It blocks.
    pub fn send(&self, JobFile { name, digest, .. }: JobFile, out: &Writer<FileChunk>) -> Result<(), Status> {
        if !self.index().has(&digest) {
            return Err(Status::not_found(format!("no live job has the file {name:?}")));
        }
        let (path, mut hasher) = (self.index().folder.join(&digest), digest::Context::new(&digest::SHA256));
        if !path.exists() {
            self.index().tell_mirror(Mirror::Fetch(digest.clone()));
            let confirmation = self.index().confirmation();
            confirmation.map_or(Ok(()), oneshot::Receiver::blocking_recv).map_err(|_| not_leading())?;
        }
        fs::File::open(&path).and_then(|file| out.send_chunks(file, |data| hasher.update(data))).map_err(
            |error| Status::internal(format!("the RM cannot read {name:?} from {path:?}: {error}")),
        )?;
        if hex::encode(hasher.finish()) != digest {
            return Err(Status::data_loss(format!(
                "the RM's copy of {name:?} is damaged\nhint: check the disk of {path:?}, and submit again"
            )));
        }
        Ok(())
    }

    pub async fn sweep(&self, clock: SteadyClock) -> Infallible {
        loop {
            tokio::time::sleep(UNCLAIMED / 4).await;
            self.index().sweep(clock.now());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn upload(index: &mut Index) -> [JobFile; 1] {
        let file = NamedTempFile::new_in(&index.folder).unwrap().into_temp_path();
        index.add(file, "abc", 5, 0).unwrap();
        [JobFile { name: "map.py".into(), digest: "abc".into(), ..JobFile::default() }]
    }

    #[test]
    fn the_latest_large_files_outlive_their_jobs_as_far_as_they_fit() {
        let folder = tempfile::tempdir().unwrap();
        let mut index = Index::open(folder.path(), []).unwrap();
        let mut uploads = String::new();
        for (digest, unpack) in
            "a a b c a huge small small b A a A".split(' ').map(|name| (name.to_lowercase(), name == "A"))
        {
            let files = [JobFile { digest: digest.clone(), unpack, ..JobFile::default() }];
            if !index.hold(&files[0], 0) {
                let len = [("huge", 3 << 20), ("small", 5)]
                    .iter()
                    .find(|(name, _)| *name == digest)
                    .map_or(1 << 20, |it| it.1);
                index
                    .add(NamedTempFile::new_in(&index.folder).unwrap().into_temp_path(), &digest, len, 0)
                    .unwrap();
                uploads += &format!("{digest} ");
            }
            index.keep(&files, 2 << 20);
            index.claim(&files, false);
        }
        assert_eq!(uploads, "a b c a huge small small b a ");
        assert_eq!((index.bytes, fs::read_dir(&index.folder).unwrap().count()), (2 << 20, 2));
    }

    #[test]
    fn a_file_outlives_one_job_if_another_is_about_to_be_submitted() {
        let folder = tempfile::tempdir().unwrap();
        let mut index = Index::open(folder.path(), []).unwrap();
        let files = upload(&mut index);
        index.claim(&files, true);
        upload(&mut index);
        index.release(&files);
        assert!(index.has("abc") && index.folder.join("abc").exists());
        index.claim(&files, true);
        index.release(&files);
        assert_eq!((index.bytes, fs::read_dir(&index.folder).unwrap().count()), (0, 0));
    }

    #[test]
    fn a_restart_keeps_only_the_files_of_live_jobs() {
        let folder = tempfile::tempdir().unwrap();
        let mut index = Index::open(folder.path(), []).unwrap();
        let files = upload(&mut index);
        fs::write(index.folder.join("orphan"), "").unwrap();
        let mut index = Index::open(folder.path(), [&files[..], &files[..]]).unwrap();
        index.release(&files);
        assert!(index.folder.join("abc").exists() && !index.folder.join("orphan").exists());
        index.release(&files);
        assert_eq!(fs::read_dir(&index.folder).unwrap().count(), 0);
    }

    #[test]
    fn a_file_that_no_submission_claims_is_removed_in_time() {
        let folder = tempfile::tempdir().unwrap();
        let mut index = Index::open(folder.path(), []).unwrap();
        upload(&mut index);
        index.sweep(UNCLAIMED.as_millis() as Millis - 1);
        assert!(index.has("abc"));
        index.sweep(UNCLAIMED.as_millis() as Millis);
        assert!(!index.has("abc"));
    }
}
