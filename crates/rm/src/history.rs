//! The record of each job. A live job's report is in memory too; all else is only in the store.

use std::collections::BTreeSet;

use mr_core::ids::{ContainerId, JobId, NodeId};
use mr_core::properties;
use mr_os::process::now;
use mr_proto::{Event, JobReport, JobState, event};
use mr_scheduler::{FinalState, Notice, Outcome, Stored, Usage};
use tokio::sync::watch;
use tonic::Status;
use tracing::{info, warn};

use crate::job_log;
use crate::masters::finish_of;
use crate::state::{Rm, State};
use crate::store::{Survives, Write};

/// A job's task events beyond this are dropped. It is five for each task of the largest job.
const MAX_JOB_EVENTS: u64 = 5_500_000;

#[derive(Debug, Default, PartialEq)]
pub struct Record {
    pub report: JobReport,
    /// How many there are, counting those that are on their way to the store.
    pub events: u64,
    /// Every node that has been asked to run one of its containers, and so may have logs.
    pub nodes: BTreeSet<NodeId>,
}

/// What has happened since the RM started.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub submitted: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub killed: u64,
    /// From submission to end, of the jobs that have ended.
    pub job_ms: u64,
    pub retries: u64,
    pub preemptions: u64,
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

impl Rm {
    /// A reader holds on to its record, and is woken once for any number of changes.
    pub async fn follow(&self, job: JobId) -> Result<watch::Receiver<Record>, Status> {
        if let Some(record) = self.lock().records.get(&job) {
            return Ok(record.subscribe());
        }
        let record = self.read(move |database| database.record(job)).await?;
        Ok(watch::channel(record.ok_or_else(|| unknown(job))?).1)
    }
}

impl State {
    pub fn update(&mut self, job: JobId, change: impl FnOnce(&mut Record)) {
        if let Some(record) = self.records.get(&job) {
            record.send_modify(change);
        }
    }

    fn report(&self, job: JobId) -> Option<JobReport> {
        self.records.get(&job).map(|record| record.borrow().report.clone())
    }

    pub fn add_event(&mut self, job: JobId, event: Event) {
        let Some(record) = self.records.get(&job) else { return };
        record.send_modify(|record| {
            let truncated = (record.events == MAX_JOB_EVENTS).then(|| {
                let reason = format!("task events after the first {MAX_JOB_EVENTS} are not kept");
                Event::of_job(event.time_ms, "truncated", reason)
            });
            let is_of_job = matches!(event.subject, Some(event::Subject::Job(_)));
            let has_room = record.events < if is_of_job { 2 * MAX_JOB_EVENTS } else { MAX_JOB_EVENTS };
            for event in truncated.into_iter().chain(has_room.then_some(event)) {
                self.store.write(Write::Event(job, record.events, event), Survives::Process);
                record.events += 1;
            }
        });
    }

    /// Progress changes too often to be worth a write of its own, and the AM repeats it after a restart.
    fn store_report(&mut self, job: JobId) {
        if let Some(report) = self.report(job) {
            self.store.write(Write::Report(job, report), Survives::Process);
        }
    }

    pub fn store_for_scheduler(&mut self, stored: Stored) {
        let mut survives = Survives::Process;
        match &stored {
            Stored::Job(job, new) => {
                let Some(live) = self.live.get_mut(job) else { return };
                if (new.masters_launched, &new.verdict)
                    != (live.stored.masters_launched, &live.stored.verdict)
                {
                    survives = Survives::Machine;
                }
                let master_failed = live.stored.verdict.is_none()
                    && new.master_node.is_none()
                    && new.verdict.as_ref().is_some_and(|verdict| verdict.state == FinalState::Failed);
                live.stored.clone_from(new);
                if master_failed {
                    self.update(*job, |record| record.report.master_failed = true);
                }
                self.store_report(*job);
            }
            Stored::JobNode(job, node) => self.update(*job, |record| record.nodes.extend([node.clone()])),
            Stored::Node(..) | Stored::NodeGone(_) => {}
        }
        self.write_first(Write::Scheduler(stored), survives);
    }

    pub fn record(&mut self, notice: Notice) {
        match notice {
            Notice::NodeJoined { node, capacity } => {
                info!(%node, memory_mb = capacity.memory_mb, vcores = capacity.vcores, "node joined");
            }
            Notice::NodeLeft { node } => info!(%node, "node left"),
            Notice::NodeHealth { node, problem: Some(problem) } => warn!(%node, problem, "node unhealthy"),
            Notice::NodeHealth { node, problem: None } => info!(%node, "node healthy again"),
            Notice::NodeLost { node, reason } => warn!(%node, reason, "node lost"),
            Notice::JobStarted { master, node } => self.record_start(master, &node),
            Notice::JobQueuedAgain { job, reason, .. } => {
                warn!(%job, reason, "job queued again");
                self.update(job, |record| {
                    let progress = record.report.progress.iter_mut();
                    for tasks in
                        progress.flat_map(|progress| progress.maps.iter_mut().chain(&mut progress.reduces))
                    {
                        (tasks.pending, tasks.scheduled, tasks.assigned) =
                            (tasks.total.saturating_sub(tasks.completed), 0, 0);
                    }
                });
                self.change_state(job, JobState::Waiting, Event::of_job(now(), "waiting", reason));
            }
            Notice::JobEnded { job, outcome, usage, .. } => self.record_end(job, outcome, usage),
        }
    }

    /// Does nothing if the job is running already.
    pub fn record_start(&mut self, master: ContainerId, node: &NodeId) {
        if self.report(master.job).is_some_and(|report| report.state() == JobState::Waiting) {
            info!(job = %master.job, %node, container = %master, "job started");
            self.update(master.job, |record| record.report.master_node = node.to_string());
            let (node, container) = (node.to_string(), master.to_string());
            let event = Event { node, container, ..Event::of_job(now(), "started", "") };
            self.change_state(master.job, JobState::Running, event);
        }
    }

    fn change_state(&mut self, job: JobId, state: JobState, event: Event) {
        self.update(job, |record| record.report.set_state(state));
        self.add_event(job, event);
        self.store_report(job);
    }

    fn record_end(&mut self, job: JobId, outcome: Outcome, usage: Usage) {
        let (Some(live), Some(mut report)) = (self.live.remove(&job), self.report(job)) else { return };
        let finish = finish_of(outcome);
        let state = finish.state();
        report.set_state(state);
        report.usage = Some(usage_report(usage));
        (report.diagnostics, report.finished_ms) = (finish.diagnostics, now());
        self.add_event(job, Event::of_job(report.finished_ms, state.name(), &report.diagnostics));
        self.write_first(Write::Ended(job, report.clone()), Survives::Machine);
        // Only now is the result final, and so fit to be seen.
        self.once_all_is_stored(move |this| {
            let reason = report.diagnostics.lines().next().map(job_log::clip);
            let elapsed_ms = report.finished_ms.saturating_sub(report.submitted_ms);
            let [retries, preemptions] = [&live.job_log.retries, &live.job_log.preemptions]
                .map(|all| Some(all.count).filter(|count| *count > 0));
            info!(%job, elapsed_ms, retries, preemptions, reason, "job {}", state.name());
            let totals = &mut this.totals;
            match state {
                JobState::Succeeded => totals.succeeded += 1,
                JobState::Killed => totals.killed += 1,
                _ => totals.failed += 1,
            }
            totals.job_ms += elapsed_ms;
            totals.retries += live.job_log.retries.count;
            totals.preemptions += live.job_log.preemptions.count;
            this.update(job, |record| record.report = report);
            this.records.remove(&job);
            this.nonces.remove(&live.nonce);
            this.files.release(&live.files);
        });
    }
}
