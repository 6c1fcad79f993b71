//! What the RM can tell of its jobs, live or ended.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::Result;
use mr_core::ids::{JobId, NodeId};
use mr_core::properties;
use mr_proto::{Event, JobReport, Submission};
use mr_scheduler::Usage;
use tonic::Status;

/// It is written with the `RecoveryLog`, in the same commits. Every call may block.
pub trait History {
    fn record(&self, job: JobId) -> Result<Option<Record>>;
    /// Of a job that has ended, only what may be shown and what replays it.
    fn submission(&self, job: JobId) -> Result<Option<Submission>>;
    /// Oldest first, and without counters.
    fn reports(&self, from: u64) -> Result<Page<JobReport>>;
    fn events(&self, job: JobId, from: u64) -> Result<Page<Event>>;
    fn kept_logs(&self, job: JobId, node: &NodeId) -> Result<KeptLogs>;
    /// None if it has made room for newer ones.
    fn log_piece(&self, job: JobId, serial: u64) -> Result<Option<Vec<u8>>>;
}

/// What a piece of a log counts for in the limits, beside its length.
pub const PIECE_OVERHEAD_BYTES: u64 = 256;

/// The RM's copy of a job's logs on one node.
pub struct KeptLogs {
    /// By name and position.
    pub pieces: Vec<LogPiece>,
    /// The job has ended, and the node has nothing more.
    pub is_whole: bool,
}

pub struct LogPiece {
    pub name: String,
    pub bytes: Range<u64>,
    pub serial: u64,
}

#[derive(Debug, Default, PartialEq)]
pub struct Record {
    pub report: JobReport,
    /// How many there are, counting those that are on their way to the store.
    pub events: u64,
    /// Every node that has been asked to run one of its containers, and so may have logs.
    pub nodes: BTreeSet<NodeId>,
}

impl Record {
    pub fn has_ended(&self) -> bool {
        self.report.state().is_final()
    }
}

/// About one message's worth of items, and the position that the next page starts from.
pub struct Page<T> {
    pub items: Vec<T>,
    pub next: u64,
}

pub fn unknown(job: JobId) -> Status {
    Status::not_found(format!(
        "the RM knows no {job}\nhint: `mr-client list` shows its jobs; it keeps as many ended ones as its {} says",
        properties::MAX_COMPLETED_JOBS.key()
    ))
}

pub fn usage_report(usage: Usage) -> mr_proto::Usage {
    mr_proto::Usage {
        containers: usage.containers as u32,
        held: Some(usage.held.into()),
        wanted: Some(usage.wanted.into()),
        memory_mb_seconds: usage.memory_mb_seconds,
        vcore_seconds: usage.vcore_seconds,
    }
}
