//! Copying a job's logs into the RM's state, while it runs and at its end, so that they outlast their nodes.

use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::StreamExt;
use mr_core::ids::{JobId, NodeId};
use mr_proto::{JobReport, JobState};
use tokio::sync::watch;
use tokio::time::timeout;
use tonic::Status;

use crate::database::Batch;
use crate::followed_job::FollowedJob;
use crate::history::{PIECE_OVERHEAD_BYTES, Record};
use crate::node_logs::NodeLogs;
use crate::recovery_log::{Survives, Write};
use crate::rm::Rm;

const MAX_JOB_BYTES: u64 = 32 << 20;
const INTERVAL: Duration = Duration::from_secs(10);
const NODES_AT_ONCE: usize = 8;
const MAX_BACKLOG: Batch = 16;
/// How long the news of a job's end waits for its logs.
const END_WAIT: Duration = Duration::from_secs(1);

/// Does nothing for a job that has a keeper.
pub fn start(rm: &Rm, id: JobId) {
    let Some(job) = FollowedJob::live(rm, id) else { return };
    let (done, waiter) = watch::channel(());
    if rm.lock().log_keepers.entry(id).or_insert_with(|| waiter.clone()).same_channel(&waiter) {
        tokio::spawn(async move {
            keep(&job).await;
            job.rm.lock().log_keepers.remove(&id);
            drop(done);
        });
    }
}

/// Whoever hears of a job's end may stop its nodes at once. A job that gives no reason to read its logs is not held up.
pub async fn wait_until_kept(job: &FollowedJob, report: &JobReport) {
    let is_wanted = report.state() == JobState::Failed
        || report.progress.as_ref().is_some_and(|progress| progress.has_task_logs);
    let keeper = job.rm.lock().log_keepers.get(&job.id).cloned();
    if let Some(mut keeper) = keeper.filter(|_| is_wanted) {
        let _ = timeout(END_WAIT, keeper.changed()).await;
    }
}

async fn keep(job: &FollowedJob) {
    let (mut record, mut sources, used) = (job.record.clone(), BTreeMap::new(), AtomicU64::new(0));
    loop {
        let has_ended = timeout(INTERVAL, record.wait_for(Record::has_ended)).await.is_ok();
        let nodes = record.borrow().nodes.clone();
        for node in nodes {
            if let Entry::Vacant(new) = sources.entry(node.clone()) {
                let Ok(logs) = resume(job, node, &used).await else { return };
                new.insert(logs);
            }
        }
        let mut copies = Vec::new();
        for (node, logs) in sources.iter_mut().filter(|(node, _)| job.rm.lock().nodes.is_open(node)) {
            copies.push(with_time_limit(copy(job, node, logs, &used, has_ended)));
        }
        futures_util::stream::iter(copies).buffer_unordered(NODES_AT_ONCE).count().await;
        if has_ended {
            return drop(job.rm.stored(0).await);
        }
    }
}

/// A node that does not answer is asked again in the next round, and otherwise by whoever reads its logs.
async fn with_time_limit(copy: impl Future<Output = Result<(), Status>>) {
    let _ = timeout(3 * INTERVAL, copy).await;
}

/// The RM's last run may have copied some.
async fn resume<'a>(job: &'a FollowedJob, node: NodeId, used: &AtomicU64) -> Result<NodeLogs<'a>, Status> {
    let mut logs = NodeLogs::new(job, node, "");
    for piece in logs.kept().await?.pieces {
        used.fetch_add(piece.bytes.end - piece.bytes.start + PIECE_OVERHEAD_BYTES, Relaxed);
        logs.offsets.insert(piece.name, piece.bytes.end);
    }
    Ok(logs)
}

async fn copy(
    job: &FollowedJob,
    node: &NodeId,
    logs: &mut NodeLogs<'_>,
    used: &AtomicU64,
    has_ended: bool,
) -> Result<(), Status> {
    let write = |write| job.rm.step(|state, _| state.jobs.database.write(write, Survives::Process));
    if used.load(Relaxed) >= MAX_JOB_BYTES {
        return Ok(());
    }
    let mut chunks = logs.ask_node().await?;
    while let Some(chunk) = chunks.message().await? {
        if used.fetch_add(chunk.data.len() as u64 + PIECE_OVERHEAD_BYTES, Relaxed) >= MAX_JOB_BYTES {
            return Ok(());
        }
        let (position, chunk) = logs.advance(chunk);
        write(Write::Log(job.id, position, chunk));
        // A launch must not wait behind a pile of logs.
        job.rm.stored(MAX_BACKLOG).await?;
    }
    if has_ended {
        write(Write::WholeLogs(job.id, node.clone(), logs.offsets.values().sum()));
    }
    Ok(())
}
