//! An AM that has yet to start is not late while its files are on their way, or while the RM holds its launch back.

use std::convert::Infallible;
use std::time::Duration;

use crate::rm::Rm;

const INTERVAL: Duration = Duration::from_secs(5);

/// Runs for as long as the file is being sent.
pub async fn note_sending(rm: &Rm, digest: &str) -> Infallible {
    loop {
        rm.lock().files_being_sent.insert(digest.into());
        tokio::time::sleep(INTERVAL).await;
    }
}

pub async fn extend(rm: &Rm) -> Infallible {
    loop {
        let stored = rm.lock().jobs.database.caught_up(0);
        tokio::time::sleep(INTERVAL).await;
        // A launch waits for its commit, which another program's lock can hold up.
        let is_held_up = tokio::time::timeout(Duration::ZERO, stored).await.is_err();
        rm.step(|state, now| {
            let sent = std::mem::take(&mut state.files_being_sent);
            for (id, job) in state.jobs.all() {
                if is_held_up || job.files.iter().any(|file| sent.contains(&file.digest)) {
                    state.scheduler.extend_start(*id, now);
                }
            }
        });
    }
}
