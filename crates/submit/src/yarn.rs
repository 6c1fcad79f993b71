//! The YARN runner: shipping a job's files to the RM, submitting it, and watching it there.

use std::ops::ControlFlow::{Break, Continue};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use mr_core::ids::JobId;
use mr_core::job::JobSpec;
use mr_os::process::user;
use mr_proto::{FileChunk, FileDigest, JobFile, JobRef, JobReport, KillRequest, Recipe, Submission};
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Status};

use crate::client_protocol::Runner;
use crate::cluster::Cluster;
use crate::files::Source;
use crate::job::Job;
use crate::observer::Observer;
use crate::program::{self, Own};
use crate::recipe;

/// How long a client that was told to stop waits for an RM that does not answer.
const SILENCE_LIMIT: Duration = Duration::from_secs(5);
const SILENCE_CHECK: Duration = Duration::from_millis(500);
/// How often a job's files are shipped again, because a restart of the RM came before the submission.
const MAX_RESHIPMENTS: usize = 20;

impl Runner for Cluster {
    type Shipped = (Vec<(JobFile, PathBuf)>, Option<Recipe>);

    async fn ship(&self, job: &Job) -> Result<Self::Shipped> {
        let mut shipped = Vec::new();
        for (name, Source { path, unpack }) in &job.files {
            let file = JobFile { name: name.clone(), unpack: *unpack, ..JobFile::default() };
            shipped.push((self.ship_file(&file, path).await?, path.clone()));
        }
        if let Some(own) = program::own() {
            shipped.push((self.ship_program(own).await?, own.content().into()));
        }
        Ok((shipped, recipe::of(job)))
    }

    async fn submit(
        &self,
        spec: &JobSpec,
        (shipped, recipe): Self::Shipped,
        observer: &dyn Observer,
    ) -> Result<JobReport> {
        let nonce = uuid::Uuid::new_v4().to_string();
        let (files, paths): (_, Vec<_>) = shipped.into_iter().unzip();
        let mut submission = Submission { nonce, spec: Some(spec.into()), files, user: user(), recipe };
        let (mut outage, mut reshipments) = (None, 0);
        loop {
            match self.client().submit(submission.clone()).await {
                Ok(answer) => return Ok(answer.into_inner()),
                Err(status)
                    if status.code() == Code::Aborted
                        && !paths.is_empty()
                        && reshipments < MAX_RESHIPMENTS =>
                {
                    reshipments += 1;
                    for (file, path) in submission.files.iter_mut().zip(&paths) {
                        *file = self.ship_file(file, path).await?;
                    }
                }
                Err(status) => self.pause(&mut outage, &status, Some(observer)).await?,
            }
        }
    }

    async fn watch(&self, job: JobId, observer: &dyn Observer) -> Result<JobReport> {
        let mut last = None;
        let open = async || self.client().watch(JobRef { job: job.to_string() }).await;
        self.read(Some(observer), open, |report| {
            observer.report(&report);
            last = Some(report).filter(|report| report.state().is_final());
            Ok(if last.is_some() { Break(()) } else { Continue(()) })
        })
        .await?;
        let last = last.map(|report| recipe::offer(report, Some(self.rm())));
        last.with_context(|| format!("the RM stopped reporting on {job}\n{}", self.abandoned(Some(job))))
    }

    async fn kill(&self, job: JobId, reason: String) -> Result<()> {
        let request = KillRequest { job: job.to_string(), reason };
        // `watch` tells of a lost connection.
        self.insist(None, async || self.client().kill(request.clone()).await).await.map(drop)
    }

    async fn silence(&self) -> String {
        // Any answer will do, even the refusal of an empty id.
        let ask = async || self.client().status(JobRef::default()).await;
        while tokio::time::timeout(SILENCE_LIMIT, self.insist(None, &ask)).await.is_ok() {
            tokio::time::sleep(SILENCE_CHECK).await;
        }
        format!("the RM at {} has not answered for {} s", self.rm().address, SILENCE_LIMIT.as_secs())
    }

    fn abandoned(&self, job: Option<JobId>) -> String {
        let command = job.map_or_else(|| "list".into(), |job| format!("status {job}"));
        format!("hint: it may still run; see `mr-client {command} {}`", self.rm().flags())
    }
}

impl Cluster {
    /// Sends it only if the RM does not have it.
    async fn ship_program(&self, own: &'static Own) -> Result<JobFile> {
        let digest = tokio::task::spawn_blocking(|| own.digest()).await?;
        let digest = digest.with_context(|| format!("cannot read this program, {:?}", own.path))?;
        let file = JobFile { name: own.name(), digest: digest.clone(), unpack: false, is_program: true };
        match self.client().hold_file(FileDigest { digest }).await {
            Ok(_) => Ok(file),
            Err(_) => self.ship_file(&file, own.content()).await,
        }
    }

    /// Gives `file` with its digest.
    async fn ship_file(&self, file: &JobFile, path: &Path) -> Result<JobFile> {
        let mut outage = None;
        let ship = async {
            loop {
                match self.put_file(path).await? {
                    Ok(digest) => return anyhow::Ok(JobFile { digest, ..file.clone() }),
                    Err(status) => self.pause(&mut outage, &status, None).await?,
                }
            }
        };
        ship.await.with_context(|| format!("cannot ship {path:?}"))
    }

    /// The outer error is the file's, and the inner the call's.
    async fn put_file(&self, path: &Path) -> Result<Result<String, Status>> {
        let (chunks, receiver) = mpsc::channel(2);
        let read = async move {
            let mut file = tokio::fs::File::open(path).await?;
            loop {
                let mut data = Vec::with_capacity(mr_rpc::CHUNK_BYTES);
                // If the RM stops reading, the call has the reason.
                if file.read_buf(&mut data).await? == 0 || chunks.send(FileChunk { data }).await.is_err() {
                    return anyhow::Ok(());
                }
            }
        };
        let call = async { Ok(self.client().put_file(ReceiverStream::new(receiver)).await) };
        Ok(tokio::try_join!(read, call)?.1.map(|answer| answer.into_inner().digest))
    }
}
