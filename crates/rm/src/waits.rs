//! Telling the RM's log of jobs that wait, which no message marks.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use mr_core::ids::JobId;
use tracing::info;

use crate::followed_job::FollowedJob;
use crate::rm::Rm;

const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// A wait is told once, when it has been seen at so many looks in a row.
const LOOKS: u32 = 3;

pub async fn log_waits(rm: &Rm) -> Infallible {
    let mut looks = HashMap::<JobId, u32>::new();
    loop {
        tokio::time::sleep(LOOK_INTERVAL).await;
        let jobs: Vec<_> = rm.lock().jobs.all().keys().copied().collect();
        let earlier = std::mem::take(&mut looks);
        for job in jobs {
            let Some(waiting_for) = FollowedJob::live(rm, job).and_then(|job| job.waiting_for()) else {
                continue;
            };
            let seen = earlier.get(&job).map_or(1, |seen| seen.saturating_add(1));
            looks.insert(job, seen);
            if seen == LOOKS {
                info!(%job, waiting_for, "job waits");
            }
        }
    }
}
