//! Reading a job's logs on one node, each from where the last reading ended.

use std::collections::BTreeMap;

use mr_core::ids::NodeId;
use mr_proto::node_data_client::NodeDataClient;
use mr_proto::{LogChunk, ReadLogsRequest};
use mr_rpc::channel::{self, Connection};
use tonic::{Status, Streaming};

use crate::followed_job::FollowedJob;
use crate::history::{KeptLogs, LogPiece};

pub struct NodeLogs<'a> {
    job: &'a FollowedJob,
    node: NodeId,
    filter: &'a str,
    client: Option<NodeDataClient<Connection>>,
    /// How much of each log has been read.
    pub offsets: BTreeMap<String, u64>,
}

impl<'a> NodeLogs<'a> {
    pub fn new(job: &'a FollowedJob, node: NodeId, filter: &'a str) -> Self {
        Self { job, node, filter, client: None, offsets: BTreeMap::new() }
    }

    /// What is new on the node. Pass each chunk to `advance`.
    pub async fn ask_node(&mut self) -> Result<Streaming<LogChunk>, Status> {
        let client = match &mut self.client {
            Some(client) => client,
            none => none.insert(mr_rpc::client!(
                NodeDataClient,
                channel::connect_verified(self.node.address(), &self.job.rm.token)?
            )),
        };
        let request = ReadLogsRequest {
            job: self.job.id.to_string(),
            filter: self.filter.into(),
            offsets: self.offsets.clone(),
        };
        Ok(client.read_logs(request).await?.into_inner())
    }

    /// Gives where the chunk starts in its log, and the chunk with its node.
    pub fn advance(&mut self, chunk: LogChunk) -> (u64, LogChunk) {
        let offset = self.offsets.entry(chunk.name.clone()).or_default();
        (
            std::mem::replace(offset, *offset + chunk.data.len() as u64),
            LogChunk { node: self.node.to_string(), ..chunk },
        )
    }

    pub async fn kept(&self) -> Result<KeptLogs, Status> {
        let (job, node) = (self.job.id, self.node.clone());
        self.job.rm.read(move |database| database.kept_logs(job, &node)).await
    }

    /// What a piece of the RM's copy has that is next to be read, if anything.
    pub async fn read_kept(&mut self, piece: &LogPiece) -> Result<Option<LogChunk>, Status> {
        let (job, serial, offset) =
            (self.job.id, piece.serial, self.offsets.get(&piece.name).copied().unwrap_or(0));
        if !piece.name.contains(self.filter) || !piece.bytes.contains(&offset) {
            return Ok(None);
        }
        let data = self.job.rm.read(move |database| database.log_piece(job, serial)).await?;
        let data = data.and_then(|data| Some(data.get((offset - piece.bytes.start) as usize..)?.into()));
        let chunk = data.map(|data| LogChunk {
            name: piece.name.clone(),
            data,
            log_len: piece.bytes.end,
            ..LogChunk::default()
        });
        Ok(chunk.map(|chunk| self.advance(chunk).1))
    }
}
