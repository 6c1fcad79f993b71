//! What the RM's services share: its one lock, its clock, and its parts.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::Result;
use mr_core::Millis;
use mr_core::ids::JobId;
use mr_os::process::SteadyClock;
use mr_rpc::HEARTBEAT;
use mr_rpc::token::Token;
use mr_storage::store::Root;
use tokio::sync::{Notify, watch};
use tonic::Status;

use crate::database::{Backend, Batch};
use crate::files::ShippedFiles;
use crate::history::{self, Record};
use crate::state::State;
use crate::web_ui::WebUi;

pub type Rm = Arc<ResourceManager>;

pub struct ResourceManager {
    pub state: Mutex<State>,
    pub files: Arc<ShippedFiles>,
    pub user_store: Root,
    pub token: Token,
    pub web_ui: WebUi,
    /// The scheduler's. Its start is also the first number in the ids of this run's jobs.
    pub clock: SteadyClock,
    pub deadline_moved: Notify,
}

impl ResourceManager {
    /// To feed the scheduler, use `step`.
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic under the lock also ends the clock, and so the RM")
    }

    /// Feeds the scheduler, and does what it decides.
    pub fn step<T>(&self, feed: impl FnOnce(&mut State, Millis) -> T) -> T {
        let mut state = self.lock();
        let deadline = state.scheduler.next_deadline();
        let result = feed(&mut state, self.clock.now());
        state.carry_out();
        if state.scheduler.next_deadline() != deadline {
            self.deadline_moved.notify_one();
        }
        result
    }

    pub async fn follow(&self, job: JobId) -> Result<watch::Receiver<Record>, Status> {
        if let Some(record) = self.lock().jobs.follow(job) {
            return Ok(record);
        }
        let record = self.read(move |database| database.record(job)).await?;
        Ok(watch::channel(record.ok_or_else(|| history::unknown(job))?).1)
    }

    pub async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&dyn Backend) -> Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        let answer = self.lock().jobs.database.read(query);
        answer.await
    }

    /// Waits until all but the last `backlog` steps are stored.
    pub async fn stored(&self, backlog: Batch) -> Result<(), Status> {
        let caught_up = self.lock().jobs.database.caught_up(backlog);
        caught_up.await
    }

    /// Does what was held back, as its batch is committed.
    pub async fn release_effects(&self) -> Infallible {
        let mut committed = self.lock().jobs.database.committed();
        loop {
            let batch = *committed.borrow_and_update();
            self.lock().release(batch);
            if committed.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }

    pub async fn keep_time(&self) -> Infallible {
        loop {
            let deadline = self.lock().scheduler.next_deadline();
            let moved = self.deadline_moved.notified();
            let Some(deadline) = deadline else {
                moved.await;
                continue;
            };
            let wait = Duration::from_millis(deadline.saturating_sub(self.clock.now()));
            if tokio::time::timeout(wait, moved).await.is_err() {
                // If the RM itself was paused, its peers get time to be heard before they are judged.
                if Duration::from_millis(self.clock.now().saturating_sub(deadline)) > HEARTBEAT {
                    tokio::time::sleep(2 * HEARTBEAT).await;
                }
                self.step(|state, now| state.scheduler.on_deadline(now));
            }
        }
    }
}
