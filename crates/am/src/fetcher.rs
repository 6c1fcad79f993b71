//! One reduce's connection to one node. What comes is always drained at once: into memory while the
//! budget lasts, then to disk.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Context;
use mr_core::ids::NodeId;
use mr_core::properties::SHUFFLE_READ_TIMEOUT;
use mr_engine::{Segment, SegmentData};
use mr_proto::node_data_client::NodeDataClient;
use mr_proto::{FetchChunk, FetchFailure, FetchRequest};
use mr_rpc::channel::{self, Backoff, Connection};
use tonic::{Status, Streaming};

use crate::attempt::Attempt;
use crate::feed::MapOutput;

pub struct Fetcher {
    pub node: NodeId,
    reduce: Arc<Attempt>,
    client: NodeDataClient<Connection>,
    /// Bytes of memory that are left, shared by the reduce's fetchers.
    budget: Arc<AtomicU64>,
    overflow: Arc<Path>,
    overflow_len: u64,
    patience: Duration,
    /// Set while tries in a row fail.
    backoff: Option<Backoff>,
}

enum FetchError {
    /// The node's fault, or the network's.
    Remote(String),
    /// The node does not have the output.
    Gone(String),
    Own(anyhow::Error),
}

impl From<Status> for FetchError {
    fn from(status: Status) -> Self {
        Self::Remote(channel::describe(&status))
    }
}

impl Fetcher {
    pub fn new(
        reduce: &Arc<Attempt>,
        node: &NodeId,
        serial: usize,
        budget: &Arc<AtomicU64>,
    ) -> anyhow::Result<Self> {
        let token = reduce.host.token.as_ref().context("a local job has no other node")?;
        Ok(Self {
            node: node.clone(),
            reduce: reduce.clone(),
            client: mr_rpc::client!(NodeDataClient, channel::connect(node.address(), token)?),
            budget: budget.clone(),
            overflow: reduce.scratch().join(format!("fetched-{serial}")).into(),
            overflow_len: 0,
            patience: Duration::from_millis(reduce.job.spec.properties.get(&SHUFFLE_READ_TIMEOUT).into()),
            backoff: None,
        })
    }

    /// Gives the segments that it could get. It fails only by this side's own fault: of the rest the AM
    /// hears, and decides whether the map runs again.
    pub async fn fetch(&mut self, outputs: &[MapOutput]) -> anyhow::Result<Vec<Segment>> {
        let (mut segments, mut unanswered) = (Vec::new(), outputs);
        match self.try_fetch(&mut unanswered, &mut segments).await {
            Err(FetchError::Own(error)) => return Err(error),
            // One broken connection says little about the node.
            Err(FetchError::Remote(cause)) if self.backoff.is_some() => {
                unanswered.iter().for_each(|output| self.complain(output, false, &cause));
            }
            _ => {}
        }
        if segments.len() == outputs.len() {
            self.backoff = None;
        } else {
            self.backoff.get_or_insert_default().wait().await;
        }
        Ok(segments)
    }

    fn complain(&self, output: &MapOutput, gone: bool, cause: &str) {
        self.reduce.complain(FetchFailure { map: Some(output.attempt.into()), gone, cause: cause.into() });
    }

    async fn try_fetch(
        &mut self,
        unanswered: &mut &[MapOutput],
        segments: &mut Vec<Segment>,
    ) -> Result<(), FetchError> {
        let request = FetchRequest {
            job: self.reduce.job.id.to_string(),
            partition: self.reduce.id.task.index,
            partitions: self.reduce.job.spec.reduces(),
            maps: unanswered.iter().map(|output| output.attempt.into()).collect(),
        };
        let mut chunks = within(self.patience, self.client.fetch(request)).await?.into_inner();
        while let [output, rest @ ..] = *unanswered {
            match self.receive_segment(&mut chunks).await {
                Ok(data) => segments.push(Segment { map: output.attempt, order: output.order, data }),
                Err(FetchError::Gone(cause)) => self.complain(output, true, &cause),
                Err(error) => return Err(error),
            }
            *unanswered = rest;
        }
        Ok(())
    }

    async fn receive_segment(
        &mut self,
        chunks: &mut Streaming<FetchChunk>,
    ) -> Result<SegmentData, FetchError> {
        let first = self.next_chunk(chunks).await?;
        let len = first.segment_len;
        if self.budget.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(len)).is_ok() {
            let mut memory = Vec::with_capacity(len as usize);
            let received = self.drain(first, chunks, |bytes, _| memory.write_all(bytes)).await;
            received.inspect_err(|_| _ = self.budget.fetch_add(len, Relaxed))?;
            return Ok(SegmentData::Memory(memory.into()));
        }
        let (file, start) = (self.open_overflow().map_err(|error| self.own(error))?, self.overflow_len);
        self.drain(first, chunks, |bytes, offset| file.write_all_at(bytes, start + offset)).await?;
        self.overflow_len += len;
        Ok(SegmentData::File { path: self.overflow.clone(), range: start..start + len })
    }

    /// Hands each chunk of one segment to `keep`, with its offset.
    async fn drain(
        &self,
        mut chunk: FetchChunk,
        chunks: &mut Streaming<FetchChunk>,
        mut keep: impl FnMut(&[u8], u64) -> std::io::Result<()>,
    ) -> Result<(), FetchError> {
        let (len, mut received) = (chunk.segment_len, 0);
        loop {
            if chunk.data.len() as u64 > len - received {
                return Err(FetchError::Remote("it sent more than it announced".into()));
            }
            keep(&chunk.data, received).map_err(|error| self.own(error))?;
            received += chunk.data.len() as u64;
            self.reduce.fetched.bytes.fetch_add(chunk.data.len() as u64, Relaxed);
            if received == len {
                return Ok(());
            }
            chunk = self.next_chunk(chunks).await?;
        }
    }

    async fn next_chunk(&self, chunks: &mut Streaming<FetchChunk>) -> Result<FetchChunk, FetchError> {
        match within(self.patience, chunks.message()).await? {
            Some(chunk) if chunk.error.is_empty() => Ok(chunk),
            Some(chunk) => Err(FetchError::Gone(chunk.error)),
            None => Err(FetchError::Remote("its answer was cut short".into())),
        }
    }

    fn open_overflow(&self) -> std::io::Result<File> {
        fs::create_dir_all(self.reduce.scratch())?;
        File::options().write(true).create(true).truncate(false).open(&self.overflow)
    }

    fn own(&self, error: std::io::Error) -> FetchError {
        FetchError::Own(anyhow::Error::new(error).context(format!("cannot write {:?}", self.overflow)))
    }
}

/// A node that is stuck on its disk still answers pings.
async fn within<T>(
    patience: Duration,
    answer: impl Future<Output = Result<T, Status>>,
) -> Result<T, FetchError> {
    let silent = |_| FetchError::Remote(format!("it sent nothing for {} ms", patience.as_millis()));
    Ok(tokio::time::timeout(patience, answer).await.map_err(silent)??)
}
