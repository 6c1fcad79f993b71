//! An attempt that is running, with all that it needs to know.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use mr_core::ids::{AttemptId, JobId, NodeId, TaskKind};
use mr_core::job::JobSpec;
use mr_core::layout::{JobDir, LogDir};
use mr_core::task::Split;
use mr_engine::{Control, Logic};
use mr_os::meter::Meter;
use mr_proto::{FetchFailure, TaskProgress};
use mr_rpc::token::Token;
use mr_shuffle::MapOutputs;
use mr_storage::Staging;

/// What all attempts of a job share.
pub struct JobContext {
    pub id: JobId,
    pub spec: JobSpec,
    pub logic: Arc<dyn Logic>,
    pub maps: u32,
    pub boundaries: Vec<Vec<u8>>,
    pub staging: Option<Staging>,
}

/// The process that runs attempts: the client, an uber AM or a task's container.
pub struct Host {
    pub node: NodeId,
    pub job_dir: JobDir,
    pub log_dir: LogDir,
    pub outputs: Arc<MapOutputs>,
    /// It is a user's own program, on a node.
    pub is_shipped_program: bool,
    /// Each attempt gets a folder below it.
    pub scratch: PathBuf,
    /// For fetching from other nodes. A local job has none.
    pub token: Option<Token>,
    /// In a container, which runs one attempt at a time, the children that are no attempt's.
    pub own_children: Option<Vec<u32>>,
    /// Attempts that run side by side in one process share what it shows.
    pub meter: Meter,
}

pub struct Attempt {
    pub id: AttemptId,
    pub job: Arc<JobContext>,
    pub host: Arc<Host>,
    /// A map has one.
    pub split: Option<Split>,
    /// The columns that its part must have, or nothing.
    pub schema: String,
    pub control: Control,
    pub fetched: Fetched,
}

/// How a reduce's shuffle is going.
#[derive(Default)]
pub struct Fetched {
    pub maps: AtomicU64,
    pub bytes: AtomicU64,
    failures: Mutex<Vec<FetchFailure>>,
}

impl Fetched {
    fn failures(&self) -> MutexGuard<'_, Vec<FetchFailure>> {
        self.failures.lock().expect("nothing panics under this lock")
    }
}

impl Attempt {
    pub fn scratch(&self) -> PathBuf {
        self.host.scratch.join(self.id.to_string())
    }

    pub fn log(&self) -> PathBuf {
        self.host.log_dir.attempt(self.job.id, self.id)
    }

    /// The AM hears of it with the next progress.
    pub fn complain(&self, failure: FetchFailure) {
        self.fetched.failures().push(failure);
    }

    pub fn progress(&self) -> TaskProgress {
        let (is_reduce, maps) = (self.id.task.kind == TaskKind::Reduce, self.fetched.maps.load(Relaxed));
        let shuffled = if self.job.maps == 0 { 1.0 } else { maps as f32 / self.job.maps as f32 };
        let computed = self.control.progress();
        TaskProgress {
            attempt: Some(self.id.into()),
            // As in Hadoop, the shuffle is a third of a reduce.
            fraction: if is_reduce { (shuffled + 2.0 * computed) / 3.0 } else { computed },
            activity: self.control.activity() + maps + self.fetched.bytes.load(Relaxed),
            status: self.control.status(),
            silence: self.control.watch_silence().unwrap_or_default(),
            delay: mr_storage::take_delay(),
            is_shuffling: is_reduce && maps < self.job.maps.into(),
            fetch_failures: std::mem::take(&mut self.fetched.failures()),
        }
    }
}
