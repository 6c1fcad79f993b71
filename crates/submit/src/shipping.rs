//! Sending one of a job's files to the RM, unless that has it already.

use std::path::Path;

use anyhow::{Context, Result};
use mr_core::job::MIN_KEPT_FILE_BYTES;
use mr_proto::{FileChunk, JobFile};
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use crate::cluster::Cluster;
use crate::files;

impl Cluster {
    /// Gives `file` with its digest, if it is large and the RM has it.
    async fn hold_file(&self, file: &JobFile, path: &Path) -> Option<JobFile> {
        let path = Some(path.to_owned())
            .filter(|path| path.metadata().is_ok_and(|it| it.len() >= MIN_KEPT_FILE_BYTES))?;
        let digest = tokio::task::spawn_blocking(move || files::digest(&path)).await.ok()?.ok()?;
        let file = JobFile { digest, ..file.clone() };
        self.client().hold_file(file.clone()).await.is_ok().then_some(file)
    }

    /// Gives `file` with its digest.
    pub(crate) async fn ship_file(&self, file: &JobFile, path: &Path) -> Result<JobFile> {
        if let Some(held) = self.hold_file(file, path).await {
            return Ok(held);
        }
        if file.unpack {
            // Here the error reaches the user at once. On a node it would only keep the AM from starting.
            files::check_archive(path).await?;
        }
        let mut outage = None;
        let ship = async {
            loop {
                match self.put_file(path).await? {
                    Ok(digest) => return anyhow::Ok(JobFile { digest, ..file.clone() }),
                    Err(status) => self.wait_to_retry(&mut outage, &status, None).await?,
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
