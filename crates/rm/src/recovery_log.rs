//! What the RM must store so that its next run goes on where this one stopped.

use anyhow::Result;
use mr_core::ids::{JobId, NodeId};
use mr_proto::{self as wire, Event, JobReport};
use mr_scheduler::{Stored, StoredJob, StoredNode};

use crate::history::{Page, Record};

/// Opening one gives what is `Recovered`. Every call may block.
pub trait RecoveryLog {
    /// Stores all of the writes or none. An error stops the RM.
    fn commit(&mut self, writes: Vec<Write>, survives: Survives) -> Result<()>;
    /// Called after each commit, once nothing waits for it.
    fn tidy(&mut self) -> Result<()>;
    /// The job that a client has submitted with this nonce, so that a repeat starts no second one.
    fn find_nonce(&self, nonce: &str) -> Result<Option<JobId>>;
    /// What a job's AMs have written for the next one.
    fn journal(&self, job: JobId, from: u64) -> Result<Page<Vec<u8>>>;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Survives {
    /// The death of the RM.
    #[default]
    Process,
    /// A power cut too, as does everything before it. It costs a sync.
    Machine,
}

/// How many entries one of a job's AMs has sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EntryCount {
    pub master_attempt: u32,
    pub entries: u64,
}

pub enum Write {
    Submitted(JobId, Box<wire::Submission>, JobReport),
    Report(JobId, JobReport),
    /// At this position among the job's events.
    Event(JobId, u64, Event),
    /// Journal records, and the count that includes them and the events beside them.
    Entries(JobId, Vec<Vec<u8>>, EntryCount),
    Scheduler(Stored),
    Ended(JobId, JobReport),
    /// That of this name. None revokes it.
    Account(String, Option<wire::Account>),
    /// A piece of a log, and where in the log it starts.
    Log(JobId, u64, wire::LogChunk),
    /// All of the job's logs on this node are kept, and have so many bytes.
    WholeLogs(JobId, NodeId, u64),
}

/// What the last run of the RM left.
pub struct Recovered {
    /// For this run's job ids: above that of every earlier run, even if the clock went back.
    pub cluster: u64,
    pub nodes: Vec<(NodeId, StoredNode)>,
    pub drained: Vec<NodeId>,
    pub accounts: Vec<wire::Account>,
    /// The live ones, oldest first.
    pub jobs: Vec<RecoveredJob>,
}

impl Recovered {
    /// Of the live jobs' shipped files.
    pub fn digests(&self) -> std::collections::BTreeSet<String> {
        self.jobs.iter().flat_map(|job| &job.submission.files).map(|file| file.digest.clone()).collect()
    }
}

pub struct RecoveredJob {
    pub id: JobId,
    pub submission: wire::Submission,
    pub stored: StoredJob,
    pub entries: EntryCount,
    pub record: Record,
}
