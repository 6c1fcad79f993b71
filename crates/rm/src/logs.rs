//! Passing a job's logs from its nodes to a client, which can reach only the RM.

use std::collections::btree_map::{BTreeMap, Entry};
use std::time::Duration;

use mr_core::ids::NodeId;
use mr_proto::node_data_client::NodeDataClient;
use mr_proto::{LogChunk, LogsRequest, ReadLogsRequest};
use mr_rpc::channel::{self, Connection};
use mr_rpc::replies::Writer;
use tonic::Status;

use crate::reports::FollowedJob;

/// Between two looks at this many logs. A node looks at each, and should spend about a hundredth of a core on that.
fn pause(logs: usize) -> Duration {
    Duration::from_millis(200) + Duration::from_micros(250) * logs as u32
}

/// A job's logs on one node.
struct NodeLogs {
    client: NodeDataClient<Connection>,
    /// Its offsets say how much has been passed on.
    request: ReadLogsRequest,
}

impl NodeLogs {
    fn new(job: &FollowedJob, node: &NodeId, filter: &str) -> Result<Self, Status> {
        let connection = channel::connect_verified(node.address(), &job.rm.token)?;
        let request =
            ReadLogsRequest { job: job.id.to_string(), filter: filter.into(), ..Default::default() };
        Ok(Self { client: mr_rpc::client!(NodeDataClient, connection), request })
    }

    async fn send_new(&mut self, node: &NodeId, out: &Writer<LogChunk>) -> Result<(), Status> {
        let mut chunks = self.client.read_logs(self.request.clone()).await?.into_inner();
        while let Some(chunk) = chunks.message().await? {
            *self.request.offsets.entry(chunk.name.clone()).or_default() += chunk.data.len() as u64;
            out.send(LogChunk { node: node.to_string(), ..chunk }).await?;
        }
        Ok(())
    }

    async fn chunk_at(mut self, name: &str, from: u64) -> Result<Option<LogChunk>, Status> {
        self.request.offsets.insert(name.into(), from);
        let mut chunks = self.client.read_logs(self.request).await?.into_inner();
        while let Some(chunk) = chunks.message().await? {
            // The name of attempt 1 begins that of attempt 10.
            if chunk.name == name {
                return Ok(Some(chunk));
            }
        }
        Ok(None)
    }
}

/// Sends all that can be read, and then fails if any node's logs are missing from it.
pub async fn relay(mut job: FollowedJob, request: LogsRequest, out: Writer<LogChunk>) -> Result<(), Status> {
    let mut sources = BTreeMap::new();
    loop {
        let (nodes, has_ended) = {
            let record = job.record.borrow();
            (record.nodes.clone(), record.report.state().is_final())
        };
        let mut failures = Vec::new();
        for node in nodes {
            let logs = match sources.entry(node.clone()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(NodeLogs::new(&job, &node, &request.filter)?),
            };
            failures.extend(logs.send_new(&node, &out).await.err().map(|status| (node, status)));
        }
        if has_ended || !request.follow {
            return if failures.is_empty() { Ok(()) } else { Err(unreadable(&job, &failures)) };
        }
        let pause = pause(sources.values().map(|logs| logs.request.offsets.len()).sum());
        let _ =
            tokio::time::timeout(pause, job.record.wait_for(|record| record.report.state().is_final())).await;
    }
}

/// The next chunk of one log, from the first node that has something past `from`.
pub async fn read_chunk(
    job: &FollowedJob,
    only_node: Option<&str>,
    name: &str,
    from: u64,
) -> Result<Option<LogChunk>, Status> {
    // A request only chooses among the job's own nodes, and so cannot send the RM elsewhere.
    let mut nodes = job.record.borrow().nodes.clone();
    nodes.retain(|node| only_node.is_none_or(|only| node.address() == only));
    let mut not_found = Ok(None);
    for node in nodes {
        match async { NodeLogs::new(job, &node, name)?.chunk_at(name, from).await }.await {
            Ok(None) => {}
            Ok(chunk) => return Ok(chunk),
            Err(status) => not_found = Err(unreadable(job, &[(node, status)])),
        }
    }
    not_found
}

fn unreadable(job: &FollowedJob, failures: &[(NodeId, Status)]) -> Status {
    let nodes: Vec<_> =
        failures.iter().map(|(node, status)| format!("{node} ({})", channel::describe(status))).collect();
    Status::failed_precondition(format!(
        "the RM cannot read the logs of {} on {}\nhint: a node serves its logs only while its mr-nm runs",
        job.id,
        nodes.join(", ")
    ))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_few_logs_are_followed_closely_and_many_at_leisure() {
        assert_eq!([4, 20_000].map(|logs| super::pause(logs).as_millis()), [201, 5200]);
    }
}
