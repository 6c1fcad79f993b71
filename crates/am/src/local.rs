//! A local job: the driver, answering to the client whose process it runs in.

use std::fs;

use mr_core::ids::{ContainerId, JobId, NodeId};
use mr_core::job::{JobSpec, deadline};
use mr_core::layout::{JobDir, LogDir};
use mr_engine::Resolve;
use mr_job::Input;
use mr_proto::master_command::Command;
use mr_proto::{Attached, Finish, JobState, Progress};
use tokio::sync::{oneshot, watch};

use crate::attempt::Host;
use crate::driver::{Driver, Notice};
use crate::supervisor::Supervisor;

pub struct LocalJob {
    pub id: JobId,
    pub spec: JobSpec,
    pub resolve: Resolve,
    /// An existing private folder with the shipped files in place. The caller removes it.
    pub job_dir: JobDir,
    /// Made only if a task writes to stderr.
    pub log_dir: LogDir,
}

/// Returns once the output is published or cleaned up. `kill` takes the reason.
pub async fn run_local(
    job: LocalJob,
    progress: watch::Sender<Progress>,
    kill: oneshot::Receiver<String>,
) -> Finish {
    let LocalJob { id, spec, resolve, job_dir, log_dir } = job;
    if let Err(error) = fs::create_dir_all(job_dir.maps()) {
        let diagnostics =
            format!("cannot write in {:?}: {error}\nhint: set TMPDIR to a folder with room", job_dir.0);
        return Finish::new(JobState::Failed, diagnostics);
    }
    let own = ContainerId::master(id, 1);
    let host = Host {
        node: NodeId::new("this machine"),
        scratch: job_dir.scratch(own),
        outputs: mr_shuffle::MapOutputs::new(job_dir.clone()).into(),
        job_dir,
        log_dir,
        is_shipped_program: false,
        token: None,
        own_children: None,
        meter: mr_os::meter::Meter::from_now(),
    };
    let attached = Command::Attached(Attached { spec: Some((&spec).into()), verdict: None });
    let deadline = deadline(&spec.properties);
    let driver = Driver::new(own, host.into(), resolve, Supervisor::Client(progress, [attached].into()));
    let inbox = driver.inbox.clone();
    let killer = tokio::spawn(async move {
        let (limit, late) = deadline.unzip();
        let reason = tokio::select! {
            Ok(reason) = kill => reason,
            () = tokio::time::sleep(limit.unwrap_or_default()), if limit.is_some() => late.unwrap_or_default(),
            else => return,
        };
        let _ = inbox.send(Notice::Job(Input::Kill(reason)));
    });
    let finish = driver.run().await;
    killer.abort();
    finish.unwrap_or_else(|error| Finish::new(JobState::Failed, format!("{error:#}")))
}
