//! One reduce's fetches from one node. A large segment on its own node is read where it lies. All else is drained at once:
//! into memory while the budget lasts, then to disk.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};
use mr_core::ids::NodeId;
use mr_core::properties::SHUFFLE_READ_TIMEOUT;
use mr_engine::{Segment, SegmentData};
use mr_proto::node_data_client::NodeDataClient;
use mr_proto::{FetchChunk, FetchFailure, FetchRequest};
use mr_rpc::channel::{self, Backoff, Connection};
use mr_rpc::replies;
use tonic::Status;

use crate::attempt::Attempt;
use crate::feed::MapOutput;

pub struct Fetcher {
    pub node: NodeId,
    reduce: Arc<Attempt>,
    /// None if this process serves itself.
    client: Option<NodeDataClient<Connection>>,
    /// Bytes of memory that are left, shared by the reduce's fetchers.
    budget: Arc<AtomicU64>,
    overflow: Arc<Path>,
    overflow_len: u64,
    patience: Duration,
    /// Set while tries in a row fail.
    backoff: Option<Backoff>,
}

type Chunks = BoxStream<'static, Result<FetchChunk, Status>>;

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
        window: u64,
    ) -> anyhow::Result<Self> {
        // Bundles are worth making only once on a node, and so by its NM.
        let needs_nm =
            *node != reduce.host.node || mr_shuffle::may_bundle(reduce.job.maps, reduce.job.spec.reduces());
        let token = reduce.host.token.as_ref().filter(|_| needs_nm);
        let connection =
            token.map(|token| channel::connect_to_fetch(node.address(), token, window)).transpose()?;
        Ok(Self {
            node: node.clone(),
            reduce: reduce.clone(),
            client: connection.map(|connection| mr_rpc::client!(NodeDataClient, connection)),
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
            maps: unanswered.iter().map(|output| output.attempt.task.index).collect(),
            attempts: unanswered.iter().map(|output| output.attempt.number).collect(),
            is_on_node: self.node == self.reduce.host.node,
        };
        let mut chunks = self.open(request).await?;
        while let [next, rest @ ..] = *unanswered {
            let (lens, mut data) = match self.receive(&mut chunks, next).await {
                Err(FetchError::Gone(cause)) => {
                    self.complain(next, true, &cause);
                    *unanswered = rest;
                    continue;
                }
                received => received?,
            };
            let answered = unanswered.split_off(..lens.len());
            let answered =
                answered.ok_or_else(|| FetchError::Remote("it sent more maps than were asked for".into()))?;
            for (output, len) in answered.iter().zip(lens) {
                segments.push(Segment { map: output.attempt, order: output.order, data: data.split_to(len) });
            }
        }
        Ok(())
    }

    async fn open(&mut self, request: FetchRequest) -> Result<Chunks, FetchError> {
        if let Some(client) = &mut self.client {
            return Ok(within(self.patience, client.fetch(request)).await?.into_inner().boxed());
        }
        let outputs = self.reduce.host.outputs.clone();
        let chunks = replies::stream_from_thread(move |out| {
            outputs
                .serve(&request, |chunk| out.blocking_send(chunk))
                .map_err(|error| Status::internal(error.to_string()))
        });
        Ok(chunks.into_inner().boxed())
    }

    /// The lengths of one or more segments from that of `next` on, and where they now lie back to back.
    async fn receive(
        &mut self,
        chunks: &mut Chunks,
        next: &MapOutput,
    ) -> Result<(Vec<u64>, SegmentData), FetchError> {
        let mut first = self.next_chunk(chunks).await?;
        let lens = std::mem::take(&mut first.lens);
        let len = lens.iter().copied().fold(0, u64::saturating_add);
        if let Some(start) = first.offset {
            let path = self.reduce.host.job_dir.map_output(next.attempt).into();
            return Ok((lens, SegmentData::File { path, range: start..start.saturating_add(len) }));
        }
        if self.budget.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(len)).is_ok() {
            let mut memory = mr_engine::huge_vec(len as usize);
            let received = self.drain(first, len, chunks, |bytes, _| memory.write_all(bytes)).await;
            received.inspect_err(|_| _ = self.budget.fetch_add(len, Relaxed))?;
            return Ok((lens, SegmentData::Memory(memory.into())));
        }
        let (file, start) = (self.open_overflow().map_err(|error| self.own(error))?, self.overflow_len);
        self.drain(first, len, chunks, |bytes, offset| file.write_all_at(bytes, start + offset)).await?;
        self.overflow_len += len;
        Ok((lens, SegmentData::File { path: self.overflow.clone(), range: start..start + len }))
    }

    /// Hands `len` bytes to `keep`, a chunk at a time, each with its offset.
    async fn drain(
        &self,
        mut chunk: FetchChunk,
        len: u64,
        chunks: &mut Chunks,
        mut keep: impl FnMut(&[u8], u64) -> std::io::Result<()>,
    ) -> Result<(), FetchError> {
        let mut received = 0;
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

    async fn next_chunk(&self, chunks: &mut Chunks) -> Result<FetchChunk, FetchError> {
        match within(self.patience, chunks.try_next()).await? {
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
