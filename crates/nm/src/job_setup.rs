//! Making a job's folders and fetching its files, once for all its containers on this node.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result, anyhow, ensure};
use aws_lc_rs::digest;
use mr_core::job::{MAX_FILE_BYTES, MAX_FILES, check_file_name};
use mr_core::layout::{JobDir, LogDir};
use mr_proto::JobFile;
use mr_proto::nodes_client::NodesClient;
use mr_rpc::channel::{Backoff, Connection, connect, describe, is_broken, is_standby};
use mr_rpc::token::Token;
use tokio::sync::{OnceCell, watch};
use tokio::task::{JoinSet, spawn_blocking};
use tonic::Status;

use crate::cache::{Cache, FileCopy};
use crate::work_dir::remove_tree;

/// With `Backoff`, about two minutes: enough for the RM to restart.
const MAX_TRIES: u32 = 120;
/// Any file may be a script, and every task of the job shares it.
const READ_AND_RUN: u32 = 0o555;

pub struct FileSource {
    pub rm: String,
    pub token: Token,
    pub cache: Arc<Cache>,
}

/// A job's own executable, in its place.
#[derive(Clone)]
pub struct Program {
    pub path: PathBuf,
    /// Set once it has answered as one that works here.
    pub checked: Arc<OnceCell<()>>,
}

/// With the job's own program, if it has one.
pub type Ready = Result<Option<Program>, String>;

/// Dropping this ends a fetch that is under way.
pub struct JobSetup {
    job: Arc<JobFiles>,
    /// None while the work goes on.
    outcome: Option<watch::Receiver<Option<Ready>>>,
    work: JoinSet<()>,
}

struct JobFiles {
    job_dir: JobDir,
    log_dir: LogDir,
    files: Vec<JobFile>,
    source: Arc<FileSource>,
    /// Of the files that are in place, which are the first so many.
    copies: Mutex<Vec<FileCopy>>,
}

impl JobSetup {
    pub fn new(job_dir: JobDir, log_dir: LogDir, files: Vec<JobFile>, source: Arc<FileSource>) -> Self {
        Self {
            job: Arc::new(JobFiles { job_dir, log_dir, files, source, copies: Mutex::default() }),
            outcome: None,
            work: JoinSet::new(),
        }
    }

    /// For the cache, once the job has ended.
    pub fn into_copies(self) -> Vec<FileCopy> {
        std::mem::take(&mut self.job.copies())
    }

    /// Resolves when a container may start. The first call starts the work, and so does the first
    /// after a failure.
    pub fn ready(&mut self) -> impl Future<Output = Ready> + use<> {
        let usable = self.outcome.take().filter(|outcome| !matches!(*outcome.borrow(), Some(Err(_))));
        let mut outcome = usable.unwrap_or_else(|| self.start());
        self.outcome = Some(outcome.clone());
        async move {
            let outcome = outcome.wait_for(Option::is_some).await;
            outcome.ok().and_then(|outcome| outcome.clone()).unwrap_or(Err("its job has ended".into()))
        }
    }

    fn start(&mut self) -> watch::Receiver<Option<Ready>> {
        let (job, (done, outcome)) = (self.job.clone(), watch::channel(None));
        self.work = JoinSet::new();
        self.work.spawn(async move {
            done.send_replace(Some(job.install_all().await.map_err(|error| format!("{error:#}"))));
        });
        outcome
    }
}

impl JobFiles {
    fn copies(&self) -> MutexGuard<'_, Vec<FileCopy>> {
        self.copies.lock().expect("nothing panics under this lock")
    }

    async fn install_all(&self) -> Result<Option<Program>> {
        for folder in [&self.job_dir.maps(), &self.job_dir.files(), &self.log_dir.0] {
            fs::create_dir_all(folder).with_context(|| format!("cannot make the folder {folder:?}"))?;
        }
        if self.files.is_empty() {
            return Ok(None);
        }
        let program = self.files.iter().position(|file| file.is_program);
        ensure!(
            self.files.len() - usize::from(program.is_some()) <= MAX_FILES,
            "the job ships more than {MAX_FILES} files"
        );
        // A connection of its own, so that commands never queue behind a large file.
        let mut client = mr_rpc::client!(NodesClient, connect(&self.source.rm, &self.source.token)?);
        let in_place = self.copies().len();
        for file in &self.files[in_place..] {
            check_file_name(&file.name)?;
            let copy = self.install(&mut client, file).await?;
            self.copies().push(copy);
        }
        Ok(program.map(|place| Program {
            path: self.path(&self.files[place]),
            checked: self.copies()[place].checked.clone(),
        }))
    }

    fn path(&self, file: &JobFile) -> PathBuf {
        if file.is_program { self.job_dir.program() } else { self.job_dir.files() }.join(&file.name)
    }

    async fn install(&self, client: &mut NodesClient<Connection>, file: &JobFile) -> Result<FileCopy> {
        let path = self.path(file);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let (cache, wanted, to) = (self.source.cache.clone(), file.clone(), path.clone());
        let take = move || {
            // An earlier try may have left a part of it.
            remove_tree(&to);
            cache.take(&wanted, &to)
        };
        if let Some(copy) = spawn_blocking(take).await? {
            return Ok(copy);
        }
        let download = if file.unpack { self.job_dir.0.join("archive") } else { path.clone() };
        let what = if file.is_program { "program" } else { "file" };
        fetch_with_retries(client, file, &download)
            .await
            .with_context(|| format!("cannot fetch the job's {what} {:?}", file.name))?;
        if file.unpack {
            unpack(download, path.clone()).await.with_context(|| format!("cannot unpack {:?}", file.name))?;
        }
        let file = file.clone();
        Ok(spawn_blocking(move || FileCopy::new(&file, path)).await??)
    }
}

async fn unpack(archive: PathBuf, folder: PathBuf) -> Result<()> {
    spawn_blocking(move || {
        mr_archive::unpack(&archive, &folder)?;
        Ok(fs::remove_file(archive)?)
    })
    .await?
}

async fn fetch_with_retries(client: &mut NodesClient<Connection>, file: &JobFile, path: &Path) -> Result<()> {
    let (mut backoff, mut tries) = (Backoff::default(), 0);
    loop {
        let Err(error) = fetch(client, file, path).await else { return Ok(()) };
        let status = error.downcast::<Status>()?;
        tries += u32::from(!is_standby(&status));
        if !is_broken(&status) || tries == MAX_TRIES {
            return Err(anyhow!(describe(&status)));
        }
        backoff.wait().await;
    }
}

async fn fetch(client: &mut NodesClient<Connection>, file: &JobFile, path: &Path) -> Result<()> {
    let mut chunks = client.get_file(file.clone()).await?.into_inner();
    // Only writes to the open file leave this thread, so a cancelled fetch makes no new name.
    let mut download = Download::create(path)?;
    while let Some(chunk) = chunks.message().await? {
        download = spawn_blocking(move || download.append(&chunk.data).map(|()| download)).await??;
    }
    download.finish(&file.digest)
}

struct Download {
    file: File,
    hasher: digest::Context,
    len: u64,
}

impl Download {
    /// Replaces what an earlier try has left.
    fn create(path: &Path) -> io::Result<Self> {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let _ = fs::remove_file(path);
        Ok(Self { file: File::create_new(path)?, hasher: digest::Context::new(&digest::SHA256), len: 0 })
    }

    fn append(&mut self, data: &[u8]) -> Result<()> {
        self.len += data.len() as u64;
        ensure!(self.len <= MAX_FILE_BYTES, "it is over {MAX_FILE_BYTES} bytes long");
        self.hasher.update(data);
        Ok(self.file.write_all(data)?)
    }

    fn finish(self, expected: &str) -> Result<()> {
        let digest = hex::encode(self.hasher.finish());
        ensure!(
            digest == expected,
            "its SHA-256 is {digest}, not {expected}\nhint: the RM's copy is damaged; submit the job again"
        );
        Ok(self.file.set_permissions(Permissions::from_mode(READ_AND_RUN))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From FIPS 180-2.
    const DIGEST_OF_ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

    #[test]
    fn a_download_is_executable_only_with_the_right_digest() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("lib/map.py");
        for (last_chunk, is_right) in [("c", true), ("d", false), ("c", true)] {
            let mut download = Download::create(&path).unwrap();
            download.append(b"ab").unwrap();
            download.append(last_chunk.as_bytes()).unwrap();
            assert_eq!(download.finish(DIGEST_OF_ABC).is_ok(), is_right);
            assert_eq!(path.metadata().unwrap().permissions().mode() & 0o100 != 0, is_right);
        }
        assert_eq!(fs::read(path).unwrap(), b"abc");
    }

    #[tokio::test]
    async fn a_name_that_leads_out_of_the_folder_fails_every_launch() {
        let folder = tempfile::tempdir().unwrap();
        let mut setup = JobSetup::new(
            JobDir(folder.path().join("job")),
            LogDir(folder.path().join("logs")),
            vec![JobFile { name: "../x".into(), digest: DIGEST_OF_ABC.into(), ..JobFile::default() }],
            Arc::new(FileSource {
                rm: "127.0.0.1:0".into(),
                token: Token::new("0123456789abcdef", "a test").unwrap(),
                cache: Cache::new(folder.path().join("cache"), &Default::default()).into(),
            }),
        );
        for _ in 0..2 {
            assert!(setup.ready().await.err().unwrap().contains("cannot name a shipped file"));
        }
    }
}
