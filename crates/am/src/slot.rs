//! A slot runs one attempt after another, in a container or as a thread of a local or uber job. An attempt is the
//! shuffle if it is a reduce, then the engine, and then the clearing away of all that it has left.

use std::io::Write;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use anyhow::Context;
use mr_core::container_env::ContainerEnv;
use mr_core::diagnostic::{Diagnostic, DiagnosticKind};
use mr_core::ids::{AttemptId, NodeId, TaskKind};
use mr_core::job::Program;
use mr_core::task::{Split, TaskResult};
use mr_engine::{ALL_RECORDS, Task};
use mr_os::process_tree;
use mr_proto::task_message::Message;
use mr_proto::{AttemptUsage, TaskEnd};
use tokio::sync::{oneshot, watch};

use crate::attempt::{Attempt, Host, JobContext};
use crate::feed::MapFeed;
use crate::printed;
use crate::shuffle::{self, Gathered};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Assignment {
    pub attempt: AttemptId,
    pub node: NodeId,
    pub split: Option<Split>,
    /// The columns that its part must have, or nothing.
    pub schema: String,
    pub maps: MapFeed,
}

/// Holds a slot's latest assignment. To drop it ends the slot, and any attempt in it.
pub type Assigner = watch::Sender<Option<Assignment>>;

type Work = Box<dyn FnOnce() + Send>;

/// `tell` gets each attempt's progress a few times a second, and then its end.
pub async fn run(
    job: Arc<JobContext>,
    host: Arc<Host>,
    mut assignments: watch::Receiver<Option<Assignment>>,
    tell: impl Fn(Message),
) {
    let (thread, queue) = mpsc::channel::<Work>();
    // If it cannot start, its queue closes, and the attempt says so.
    let _ =
        thread::Builder::new().name("task".into()).spawn(move || queue.into_iter().for_each(|work| work()));
    assignments.mark_changed();
    while assignments.changed().await.is_ok() && assignments.has_changed().is_ok() {
        let Some(Assignment { attempt: id, split, schema, maps, .. }) =
            assignments.borrow_and_update().clone()
        else {
            continue;
        };
        let (control, fetched) = Default::default();
        let attempt =
            Arc::new(Attempt { id, job: job.clone(), host: host.clone(), split, schema, control, fetched });
        let (mut released, start) = (assignments.clone(), Instant::now());
        let work = async {
            let gather = async {
                let is_map = id.task.kind == TaskKind::Map;
                let is_built_in =
                    matches!(job.spec.program, Program::Native { .. }) && !host.is_shipped_program;
                // Earlier maps have left buffers, which count against the container's limit. Only a built-in map is sure
                // to need no memory but those.
                if host.own_children.is_some() && !(is_map && is_built_in) {
                    mr_engine::free_spare_buffers();
                }
                if is_map {
                    return Ok(None);
                }
                shuffle::gather(&attempt, maps).await.map(Some)
            };
            // The engine sees a cancel for itself, but the shuffle does not.
            let gathered = tokio::select! {
                gathered = gather => gathered?,
                _ = released.changed() => return Err(Diagnostic::new(DiagnosticKind::Cancelled, "it was told to stop")),
            };
            let ((sender, mut ended), running) = (oneshot::channel(), attempt.clone());
            let _ = thread.send(Box::new(move || drop(sender.send(compute_and_clear(&running, gathered)))));
            let ended = tokio::select! {
                ended = &mut ended => ended,
                _ = released.changed() => {
                    attempt.control.cancel();
                    ended.await
                }
            };
            Ok(ended.context("the task's thread could not start, or panicked")?)
        };
        let report = async {
            let mut ticks = mr_rpc::ticks(PROGRESS_INTERVAL);
            loop {
                ticks.tick().await;
                host.meter.sample();
                tell(Message::Progress(attempt.progress()));
            }
        };
        let (result, is_spent) = tokio::select! {
            ended = work => ended.unwrap_or_else(|error| (Err(error), true)),
            never = report => never,
        };
        tell(Message::End(TaskEnd {
            attempt: Some(id.into()),
            result: Some(result.into()),
            has_log: attempt.log().exists(),
            usage: Some(usage_since(start, &attempt)),
            is_spent,
        }));
    }
}

fn usage_since(start: Instant, attempt: &Attempt) -> AttemptUsage {
    let reading = attempt.host.meter.read(&attempt.job.logic.idle_workers());
    let ms = |time: Duration| (time.as_micros() as u64 + 500) / 1000;
    AttemptUsage {
        cpu_ms: ms(reading.cpu),
        peak_memory_bytes: reading.peak_memory_kb << 10,
        first_record_ms: attempt.control.first_record().map(|first| ms(first - start)),
        elapsed_ms: ms(start.elapsed()),
    }
}

/// Also tells whether anything is left that the next attempt could notice.
fn compute_and_clear(attempt: &Attempt, gathered: Option<Gathered>) -> (TaskResult, bool) {
    let compute = || {
        let (result, mut is_spent) = (compute(attempt, gathered), false);
        if let Some(own) = &attempt.host.own_children {
            let workers = attempt.job.logic.idle_workers();
            is_spent = !process_tree::kill_children(|child| own.contains(&child) || workers.contains(&child));
        }
        (result, is_spent | mr_os::removal::remove_tree(&attempt.scratch()).is_err())
    };
    if !attempt.host.is_shipped_program {
        return compute();
    }
    let surroundings = || (env::vars_os().collect::<Vec<_>>(), env::current_dir().ok());
    let before = surroundings();
    let _ = io::stderr().write_all(&[ContainerEnv::NEXT_ATTEMPT]);
    match printed::into_log(attempt.log(), compute).context("cannot open the task's log") {
        Ok((result, is_spent)) => (result, is_spent || surroundings() != before),
        Err(error) => (Err(error.into()), true),
    }
}

fn compute(attempt: &Attempt, gathered: Option<Gathered>) -> TaskResult {
    let Attempt { id, job, host, split, schema, control, .. } = attempt;
    let task = Task {
        schema,
        job: job.id,
        attempt: *id,
        spec: &job.spec,
        maps: job.maps,
        files_dir: &host.job_dir.files(),
        scratch_dir: &attempt.scratch(),
        log: &attempt.log(),
        staging: job.staging.as_ref(),
        control,
    };
    let Some(Gathered { segments, counters }) = gathered else {
        let split = split.as_ref().context("the map was given no split")?;
        return mr_engine::run_map(
            &*job.logic,
            &task,
            split,
            ALL_RECORDS,
            &job.boundaries,
            &host.job_dir.map_output(*id),
        );
    };

    let mut output = mr_engine::run_reduce(&*job.logic, &task, segments)?;
    output.counters.merge(&counters);
    Ok(output)
}
