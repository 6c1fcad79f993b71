//! One job as a call or a task of the RM holds on to it.

use std::time::Duration;

use mr_core::ids::JobId;
use mr_proto::{Event, JobReport, JobState};
use tokio::sync::watch;
use tokio::time::timeout;
use tonic::Status;
use tracing::info;

use crate::access::{Permit, Subject};
use crate::history::{self, Record};
use crate::job_log::clip;
use crate::rm::Rm;

const KILL_CHECK: Duration = Duration::from_millis(500);

/// A job whose record stays current, even past its end.
pub struct FollowedJob {
    pub rm: Rm,
    pub id: JobId,
    pub record: watch::Receiver<Record>,
    /// For whom its reports are. None for the RM itself.
    pub reader: Option<Permit>,
}

impl FollowedJob {
    pub fn live(rm: &Rm, id: JobId) -> Option<Self> {
        Some(Self { rm: rm.clone(), id, record: rm.lock().jobs.follow(id)?, reader: None })
    }

    /// The job that a call names, if the call's right holds for it.
    pub async fn open(rm: &Rm, permit: Permit, id: &str) -> Result<Self, Status> {
        let id = id.parse::<JobId>().map_err(|error| Status::invalid_argument(error.to_string()))?;
        let live = rm.lock().jobs.follow(id);
        let record = match live {
            Some(record) => record,
            None => {
                watch::channel(
                    rm.read(move |database| database.record(id))
                        .await?
                        .ok_or_else(|| history::unknown(id))?,
                )
                .1
            }
        };
        permit.check(Subject::Job(id, &record.borrow().report.user))?;
        Ok(Self { rm: rm.clone(), id, record, reader: Some(permit) })
    }

    /// What the scheduler cannot give the job, or else a wait that only its AM can see.
    pub fn waiting_for(&self) -> Option<String> {
        let database = self.rm.leadership.as_ref().and_then(|leadership| leadership.waiting_for());
        let seen_here =
            database.or_else(|| self.rm.lock().scheduler.waiting_for(self.id, self.rm.clock.now()));
        seen_here.or_else(|| {
            let report = &self.record.borrow().report;
            let progress = report.progress.as_ref().filter(|_| report.state() == JobState::Running)?;
            Some(progress.waiting_for.clone()).filter(|what| !what.is_empty())
        })
    }

    pub fn report(&mut self) -> JobReport {
        let report = self.record.borrow_and_update().report.clone();
        let waiting_for = self.waiting_for().filter(|_| !report.state().is_final());
        let report = JobReport { waiting_for: waiting_for.unwrap_or_default(), ..report };
        match &self.reader {
            Some(reader) => reader.show(report),
            None => report,
        }
    }

    pub fn report_with_usage(&mut self) -> JobReport {
        let live = self.rm.lock().scheduler.usage(self.id, self.rm.clock.now()).map(history::usage_report);
        let report = self.report();
        JobReport { usage: report.usage.or(live), ..report }
    }

    pub async fn next_events(&self, position: &mut u64) -> Result<Option<Vec<Event>>, Status> {
        let id = self.id;
        self.rm.next_page(position, move |database, from| database.events(id, from)).await
    }

    /// Returns once the job has ended, in whichever state. Fails if it is past being killed, and cannot end for now.
    pub async fn kill(&mut self, reason: &str) -> Result<(), Status> {
        if !self.record.borrow().has_ended() {
            info!(job = %self.id, by = self.reader.as_ref().map(Permit::by), reason = clip(reason), "kill requested");
        }
        self.rm.step(|state, now| state.scheduler.kill(self.id, reason, now));
        // A record is let go of only after its job has ended.
        while timeout(KILL_CHECK, self.record.wait_for(Record::has_ended)).await.is_err() {
            if self.rm.lock().scheduler.is_waiting_to_publish(self.id) {
                return Err(Status::failed_precondition(format!(
                    "{} is past being killed, since all its tasks have succeeded. To publish its output, it waits for {}\n\
                     hint: it ends as soon as a node has room for its AM",
                    self.id,
                    self.waiting_for().unwrap_or_else(|| "a new AM".into())
                )));
            }
        }
        Ok(())
    }
}
