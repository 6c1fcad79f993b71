//! Passing a job's logs from its nodes to a client, which can reach only the RM.

use std::collections::btree_map::{BTreeMap, Entry};
use std::time::Duration;

use mr_core::ids::{JobId, NodeId};
use mr_proto::node_data_client::NodeDataClient;
use mr_proto::{LogChunk, LogsRequest, ReadLogsRequest};
use mr_rpc::channel::{self, Connection};
use mr_rpc::client;
use mr_rpc::token::Token;
use tokio::sync::watch::Receiver;
use tonic::Status;

use crate::history::Record;
use crate::links::Writer;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);

struct Source {
    connection: Connection,
    /// Its offsets say how much has been passed on.
    request: ReadLogsRequest,
    /// Why the last read failed.
    failure: Option<String>,
}

/// Sends all that can be read, and then fails if any node's logs are missing from it.
pub async fn relay(
    job: JobId,
    token: Token,
    record: Receiver<Record>,
    LogsRequest { filter, follow, .. }: LogsRequest,
    out: Writer<LogChunk>,
) -> Result<(), Status> {
    let mut sources = BTreeMap::<NodeId, Source>::new();
    loop {
        let (nodes, has_ended) = {
            let record = record.borrow();
            (record.nodes.clone(), record.report.state().is_final())
        };
        for node in nodes {
            if let Entry::Vacant(entry) = sources.entry(node) {
                let request =
                    ReadLogsRequest { job: job.to_string(), filter: filter.clone(), ..Default::default() };
                let connection = channel::connect_verified(entry.key().address(), &token)?;
                entry.insert(Source { connection, request, failure: None });
            }
        }
        for (node, source) in &mut sources {
            source.failure = source.read(node, &out).await.err().map(|status| channel::describe(&status));
        }
        if has_ended || !follow {
            break;
        }
        tokio::time::sleep(FOLLOW_INTERVAL).await;
    }
    let describe = |(node, source): (NodeId, Source)| Some(format!("{node} ({})", source.failure?));
    let failures: Vec<_> = sources.into_iter().filter_map(describe).collect();
    if failures.is_empty() { Ok(()) } else { Err(unreadable(job, &failures.join(", "))) }
}

/// The next piece of one log on one node. None if the node has nothing past `from`.
pub async fn read_piece(
    job: JobId,
    token: &Token,
    node: &NodeId,
    name: &str,
    from: u64,
) -> Result<Option<LogChunk>, Status> {
    let request =
        ReadLogsRequest { job: job.to_string(), filter: name.into(), offsets: [(name.into(), from)].into() };
    let read = async {
        let mut client = client!(NodeDataClient, channel::connect_verified(node.address(), token)?);
        let mut chunks = client.read_logs(request).await?.into_inner();
        while let Some(chunk) = chunks.message().await? {
            // The name of attempt 1 begins that of attempt 10.
            if chunk.name == name {
                return Ok(Some(chunk));
            }
        }
        Ok(None)
    };
    read.await.map_err(|status: Status| unreadable(job, &format!("{node} ({})", channel::describe(&status))))
}

fn unreadable(job: JobId, nodes: &str) -> Status {
    Status::failed_precondition(format!(
        "the RM cannot read the logs of {job} on {nodes}\nhint: a node serves its logs only while its mr-nm runs"
    ))
}

impl Source {
    async fn read(&mut self, node: &NodeId, out: &Writer<LogChunk>) -> Result<(), Status> {
        let mut client = client!(NodeDataClient, self.connection.clone());
        let mut chunks = client.read_logs(self.request.clone()).await?.into_inner();
        while let Some(chunk) = chunks.message().await? {
            *self.request.offsets.entry(chunk.name.clone()).or_default() += chunk.data.len() as u64;
            out.send(LogChunk { node: node.to_string(), ..chunk }).await?;
        }
        Ok(())
    }
}
