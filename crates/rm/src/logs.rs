//! Passing a job's logs to a client, which can reach only the RM: from its nodes, or from the RM's copy.

use std::collections::BTreeMap;
use std::time::Duration;

use mr_core::ids::NodeId;
use mr_proto::{LogChunk, LogsRequest};
use mr_rpc::channel;
use mr_rpc::replies::Writer;
use tonic::Status;

use crate::followed_job::FollowedJob;
use crate::history::Record;
use crate::node_logs::NodeLogs;

/// Between two looks at this many logs. A node looks at each, and should spend about a hundredth of a core on that.
fn pause(logs: usize) -> Duration {
    Duration::from_millis(200) + Duration::from_micros(250) * logs as u32
}

async fn send_from_node(logs: &mut NodeLogs<'_>, out: &Writer<LogChunk>) -> Result<(), Status> {
    let mut chunks = logs.ask_node().await?;
    while let Some(chunk) = chunks.message().await? {
        out.send(logs.advance(chunk).1).await?;
    }
    Ok(())
}

/// The copy goes on where the node has stopped, which may be down or have lost its disk. The error is the node's.
async fn send_rest(logs: &mut NodeLogs<'_>, out: &Writer<LogChunk>) -> Result<Result<(), Status>, Status> {
    let kept = logs.kept().await?;
    let from_node = if kept.is_whole { Ok(()) } else { send_from_node(logs, out).await };
    for piece in &kept.pieces {
        if let Some(chunk) = logs.read_kept(piece).await? {
            out.send(chunk).await?;
        }
    }
    Ok(from_node)
}

/// Sends all that can be read, and then fails if any node's logs may be missing from it.
pub async fn relay(job: FollowedJob, request: LogsRequest, out: Writer<LogChunk>) -> Result<(), Status> {
    let (mut sources, mut record) = (BTreeMap::new(), job.record.clone());
    loop {
        let (nodes, has_ended) = {
            let record = record.borrow();
            (record.nodes.clone(), record.has_ended())
        };
        let (is_last, mut failures) = (has_ended || !request.follow, Vec::new());
        for node in nodes {
            let logs = sources
                .entry(node.clone())
                .or_insert_with(|| NodeLogs::new(&job, node.clone(), &request.filter));
            let sent = if is_last { send_rest(logs, &out).await? } else { send_from_node(logs, &out).await };
            failures.extend(sent.err().map(|status| (node, status)));
        }
        if is_last {
            return if failures.is_empty() { Ok(()) } else { Err(unreadable(&job, &failures)) };
        }
        let pause = pause(sources.values().map(|logs| logs.offsets.len()).sum());
        let _ = tokio::time::timeout(pause, record.wait_for(Record::has_ended)).await;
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
        let mut logs = NodeLogs::new(job, node.clone(), name);
        logs.offsets.insert(name.into(), from);
        let mut kept = logs.kept().await?;
        if !kept.is_whole {
            match chunk_on_node(&mut logs, name).await {
                Ok(None) => {}
                Ok(chunk) => return Ok(chunk),
                Err(status) => not_found = Err(unreadable(job, &[(node, status)])),
            }
        }
        kept.pieces.retain(|piece| piece.name == name);
        let log_len = kept.pieces.last().map_or(0, |last| last.bytes.end);
        for piece in &kept.pieces {
            if let Some(chunk) = logs.read_kept(piece).await? {
                return Ok(Some(LogChunk { log_len, ..chunk }));
            }
        }
    }
    not_found
}

async fn chunk_on_node(logs: &mut NodeLogs<'_>, name: &str) -> Result<Option<LogChunk>, Status> {
    let mut chunks = logs.ask_node().await?;
    while let Some(chunk) = chunks.message().await? {
        // The name of attempt 1 begins that of attempt 10.
        if chunk.name == name {
            return Ok(Some(chunk));
        }
    }
    Ok(None)
}

fn unreadable(job: &FollowedJob, failures: &[(NodeId, Status)]) -> Status {
    let nodes: Vec<_> =
        failures.iter().map(|(node, status)| format!("{node} ({})", channel::describe(status))).collect();
    Status::failed_precondition(format!(
        "the RM cannot read the logs of {} on {}, and has no whole copy of them\nhint: the rest can be read once that mr-nm runs again",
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
