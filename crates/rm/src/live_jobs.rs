//! The jobs that have not ended: their records in memory, and what is written of each change to them.

use std::collections::{HashMap, HashSet};

use mr_core::Millis;
use mr_core::allocation::UserIds;
use mr_core::ids::{ContainerId, JobId, NodeId};
use mr_os::process::now;
use mr_proto::{self as wire, Event, JobReport, JobState, event};
use mr_scheduler::{FinalState, Notice, Outcome, Stored, StoredJob, Usage};
use tokio::sync::watch;
use tonic::Status;
use tracing::{info, warn};

use crate::database::Database;
use crate::history::{Record, usage_report};
use crate::job_log::{self, JobLog};
use crate::recovery_log::{EntryCount, Survives, Write};

/// A job's task events beyond this are dropped. It is five for each task of the largest job.
const MAX_JOB_EVENTS: u64 = 5_500_000;
/// The event of a job for each AM that starts.
pub const STARTED: &str = "started";
/// The event of a job whose AM has died, and which waits for another.
pub const WAITING: &str = "waiting";
/// The event of a job whose AM the RM has stopped for lack of room, as when the last node is drained.
pub const REQUEUED: &str = "requeued";

pub struct LiveJobs {
    pub database: Database,
    pub totals: Totals,
    live: HashMap<JobId, LiveJob>,
    /// These two have each job until its end is stored.
    records: HashMap<JobId, watch::Sender<Record>>,
    nonces: HashMap<String, JobId>,
    next_user_number: u32,
}

/// What is needed of a job only until it ends.
#[derive(Default)]
pub struct LiveJob {
    pub spec: wire::JobSpec,
    pub files: Vec<wire::JobFile>,
    pub nonce: String,
    pub stored: StoredJob,
    /// Counts those that are on their way to the database.
    pub entries: EntryCount,
    pub job_log: JobLog,
    /// The name in the token that submitted it.
    pub named_user: Option<String>,
    pub user_number: u32,
    /// What it had cost when that was last stored.
    pub usage: Option<wire::Usage>,
}

impl LiveJob {
    pub fn new(spec: wire::JobSpec, submission: &wire::Submission) -> Self {
        let wire::Submission { nonce, files, user, user_number, is_restricted, .. } = submission;
        let named_user = is_restricted.then(|| user.clone());
        Self {
            spec,
            files: files.clone(),
            nonce: nonce.clone(),
            named_user,
            user_number: *user_number,
            ..Self::default()
        }
    }
}

/// A job whose end is on its way to the database.
pub struct EndedJob {
    id: JobId,
    pub live: LiveJob,
    report: JobReport,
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

impl LiveJobs {
    pub fn new(database: Database) -> Self {
        let (totals, live, records, nonces) = Default::default();
        // So that a restart does not hand the ids of the last run's first jobs out again.
        let next_user_number = uuid::Uuid::new_v4().as_fields().0;
        Self { database, totals, live, records, nonces, next_user_number }
    }

    /// One that gives a new job a user id that no live job has. They go round, so an id is used again as late as can be.
    pub fn free_user_number(&mut self, ids: Option<UserIds>) -> Result<u32, Status> {
        let taken: HashSet<_> =
            ids.iter().flat_map(|ids| self.live.values().map(|live| ids.of_job(live.user_number))).collect();
        if let Some(ids) = ids.filter(|ids| taken.len() >= ids.for_jobs() as usize) {
            return Err(Status::resource_exhausted(format!(
                "every user id of the nodes' --run-as-range, {ids}, has a live job\nhint: try again when one has ended, or widen the range"
            )));
        }
        loop {
            self.next_user_number = self.next_user_number.wrapping_add(1);
            if ids.is_none_or(|ids| !taken.contains(&ids.of_job(self.next_user_number))) {
                return Ok(self.next_user_number);
            }
        }
    }

    /// So that what a job has cost outlasts the RM.
    pub fn store_usage(&mut self, job: JobId, usage: Usage) {
        let Usage { memory_mb_seconds, vcore_seconds, .. } = usage;
        let usage = Some(wire::Usage { memory_mb_seconds, vcore_seconds, ..wire::Usage::default() });
        if self.live.get_mut(&job).is_some_and(|live| std::mem::replace(&mut live.usage, usage) != usage) {
            self.store_report(job);
        }
    }

    pub fn add(&mut self, job: JobId, live: LiveJob, record: Record) {
        self.nonces.insert(live.nonce.clone(), job);
        self.records.insert(job, watch::Sender::new(record));
        self.live.insert(job, live);
    }

    pub fn all(&self) -> &HashMap<JobId, LiveJob> {
        &self.live
    }

    pub fn find_nonce(&self, nonce: &str) -> Option<JobId> {
        self.nonces.get(nonce).copied()
    }

    /// A reader holds on to its record, and is woken once for any number of changes.
    pub fn follow(&self, job: JobId) -> Option<watch::Receiver<Record>> {
        self.records.get(&job).map(watch::Sender::subscribe)
    }

    pub fn on_progress(&mut self, job: JobId, progress: wire::Progress, now: Millis) {
        self.live.entry(job).and_modify(|live| live.job_log.on_progress(job, &progress, now));
        self.update(job, |record| record.report.progress = Some(progress));
    }

    /// Skips the entries that have come before. False if some are missing between those and these.
    pub fn on_entries(&mut self, master: ContainerId, batch: wire::EntryBatch, now: Millis) -> bool {
        let (job, known) = (master.job, self.entries_of(master));
        let Some(repeated) = known.checked_sub(batch.first) else { return false };
        let new = batch.entries.into_iter().skip(repeated as usize);
        let count = EntryCount { master_attempt: master.master_attempt, entries: known + new.len() as u64 };
        self.live.entry(job).and_modify(|live| live.entries = count);
        let mut records = Vec::new();
        for entry in new.filter_map(|entry| entry.entry) {
            match entry {
                wire::entry::Entry::Event(event) => {
                    self.live.entry(job).and_modify(|live| live.job_log.on_event(job, &event, now));
                    self.add_event(job, event);
                }
                wire::entry::Entry::Record(bytes) => records.push(bytes),
            }
        }
        self.database.write(Write::Entries(job, records, count), Survives::Process);
        true
    }

    pub fn entries_of(&self, master: ContainerId) -> u64 {
        let count = self.live.get(&master.job).map(|live| live.entries);
        count.filter(|count| count.master_attempt == master.master_attempt).map_or(0, |count| count.entries)
    }

    fn update(&mut self, job: JobId, change: impl FnOnce(&mut Record)) {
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
                self.database.write(Write::Event(job, record.events, event), Survives::Process);
                record.events += 1;
            }
        });
    }

    /// Progress changes too often to be worth a write of its own, and the AM repeats it after a restart.
    fn store_report(&mut self, job: JobId) {
        if let Some(report) = self.report(job) {
            let usage = self.live.get(&job).and_then(|live| live.usage);
            self.database.write(Write::Report(job, JobReport { usage, ..report }), Survives::Process);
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
            Stored::Drain(..) => survives = Survives::Machine,
            Stored::Node(..) | Stored::NodeGone(_) => {}
        }
        self.database.write_first(Write::Scheduler(stored), survives);
    }

    pub fn on_notice(&mut self, notice: Notice) -> Option<EndedJob> {
        match notice {
            Notice::NodeJoined { node, capacity } => {
                info!(%node, memory_mb = capacity.memory_mb, vcores = capacity.vcores, "node joined");
            }
            Notice::NodeLeft { node } => info!(%node, "node left"),
            Notice::NodeHealth { node, problem: Some(problem) } => warn!(%node, problem, "node unhealthy"),
            Notice::NodeHealth { node, problem: None } => info!(%node, "node healthy again"),
            Notice::NodeLost { node, reason } => warn!(%node, reason, "node lost"),
            Notice::NodeRests { node, reason: Some(reason) } => warn!(%node, reason, "node resting"),
            Notice::NodeRests { node, reason: None } => info!(%node, "node working again"),
            Notice::Preempted { job, containers, queue } => {
                info!(%job, containers, queue, "containers preempted for a queue")
            }
            Notice::JobStarted { master, node } => self.record_start(master, &node),
            Notice::JobQueuedAgain { job, reason, is_for_room } => {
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
                let what = if is_for_room { REQUEUED } else { WAITING };
                self.change_state(job, JobState::Waiting, Event::of_job(now(), what, reason));
            }
            Notice::JobEnded { job, outcome, usage, .. } => return self.record_end(job, outcome, usage),
        }
        None
    }

    /// Does nothing if the job is running already.
    pub fn record_start(&mut self, master: ContainerId, node: &NodeId) {
        if self.report(master.job).is_some_and(|report| report.state() == JobState::Waiting) {
            info!(job = %master.job, %node, container = %master, "job started");
            self.update(master.job, |record| record.report.master_node = node.to_string());
            let (node, container) = (node.to_string(), master.to_string());
            let event = Event { node, container, ..Event::of_job(now(), STARTED, "") };
            self.change_state(master.job, JobState::Running, event);
        }
    }

    fn change_state(&mut self, job: JobId, state: JobState, event: Event) {
        self.update(job, |record| record.report.set_state(state));
        self.add_event(job, event);
        self.store_report(job);
    }

    fn record_end(&mut self, job: JobId, outcome: Outcome, usage: Usage) -> Option<EndedJob> {
        let (live, mut report) = (self.live.remove(&job)?, self.report(job)?);
        let finish = wire::Finish::from(outcome);
        let state = finish.state();
        report.set_state(state);
        report.usage = Some(usage_report(usage));
        (report.diagnostics, report.finished_ms) = (finish.diagnostics, now());
        self.add_event(job, Event::of_job(report.finished_ms, state.name(), &report.diagnostics));
        self.database.write_first(Write::Ended(job, report.clone()), Survives::Machine);
        Some(EndedJob { id: job, live, report })
    }

    /// Only once its end is stored is a job's result final, and so fit to be seen.
    pub fn show_end(&mut self, EndedJob { id: job, live, report }: EndedJob) {
        let state = report.state();
        let reason = report.diagnostics.lines().next().map(job_log::clip);
        let elapsed_ms = report.finished_ms.saturating_sub(report.submitted_ms);
        let [retries, preemptions] = [&live.job_log.retries, &live.job_log.preemptions]
            .map(|all| Some(all.count).filter(|count| *count > 0));
        let vcore_seconds = report.usage.map(|usage| usage.vcore_seconds);
        info!(%job, user = report.user, elapsed_ms, vcore_seconds, retries, preemptions, reason, "job {}", state.name());
        let totals = &mut self.totals;
        match state {
            JobState::Succeeded => totals.succeeded += 1,
            JobState::Killed => totals.killed += 1,
            _ => totals.failed += 1,
        }
        totals.job_ms += elapsed_ms;
        totals.retries += live.job_log.retries.count;
        totals.preemptions += live.job_log.preemptions.count;
        self.update(job, |record| record.report = report);
        self.records.remove(&job);
        self.nonces.remove(&live.nonce);
    }
}
