//! Killing a job whose `--deadline` has passed, whether it runs or still waits.

use std::time::Duration;

use mr_core::ids::JobId;
use mr_core::properties::{DEADLINE, Properties};

use crate::followed_job::FollowedJob;
use crate::history::Record;
use crate::rm::Rm;

/// It goes by the time of day, which a restart of the RM does not lose.
pub fn enforce(rm: &Rm, job: JobId) {
    let typed =
        rm.lock().jobs.all().get(&job).and_then(|live| live.spec.properties.get(DEADLINE.key()).cloned());
    let deadline =
        typed.and_then(|typed| mr_core::job::deadline(&Properties::new([(DEADLINE.key(), typed)]).ok()?));
    let Some(((limit, reason), FollowedJob { rm, mut record, .. })) =
        deadline.zip(FollowedJob::live(rm, job))
    else {
        return;
    };
    let age =
        Duration::from_millis(mr_os::process::now().saturating_sub(record.borrow().report.submitted_ms));
    tokio::spawn(async move {
        let end = record.wait_for(Record::has_ended);
        if tokio::time::timeout(limit.saturating_sub(age), end).await.is_err() {
            rm.step(|state, now| state.scheduler.kill(job, &reason, now));
        }
    });
}
