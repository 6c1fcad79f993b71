//! What the RM's services share: its one lock, its clock, and its parts.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::Result;
use mr_core::Millis;
use mr_os::process::SteadyClock;
use mr_rpc::HEARTBEAT;
use mr_rpc::token::Token;
use mr_storage::store::Root;
use tokio::sync::Notify;
use tonic::Status;

use crate::access::Accounts;
use crate::database::{Backend, Batch};
use crate::files::ShippedFiles;
use crate::history::Page;
use crate::leadership::Leadership;
use crate::sign_in_links::SignInLinks;
use crate::state::State;
use crate::timeline::Timelines;
use crate::web_ui::WebUi;

/// If the RM crashes, its jobs are not charged for this long before that, at most.
const USAGE_INTERVAL: Duration = Duration::from_secs(10);

pub type Rm = Arc<ResourceManager>;

pub struct ResourceManager {
    pub state: Mutex<State>,
    pub files: Arc<ShippedFiles>,
    pub user_store: Root,
    pub token: Token,
    /// None if this RM is the only one.
    pub leadership: Option<Arc<Leadership>>,
    pub accounts: Accounts,
    /// The flags that say where its settings are, to read them again.
    pub settings: mr_rpc::flags::CommonFlags,
    pub timelines: Timelines,
    pub web_ui: WebUi,
    pub sign_in_links: SignInLinks,
    /// The scheduler's. Its start is also the first number in the ids of this run's jobs.
    pub clock: SteadyClock,
    pub deadline_moved: Notify,
    pub paused: Notify,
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
        if state.is_paused() {
            self.paused.notify_one();
        }
        if state.scheduler.next_deadline() != deadline {
            self.deadline_moved.notify_one();
        }
        result
    }

    pub async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&dyn Backend) -> Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        let answer = self.lock().jobs.database.read(query);
        answer.await
    }

    /// Reads the page at `position`, and moves that past it. None after the last page.
    pub async fn next_page<T: Send + 'static>(
        &self,
        position: &mut u64,
        query: impl FnOnce(&dyn Backend, u64) -> Result<Page<T>> + Send + 'static,
    ) -> Result<Option<Vec<T>>, Status> {
        let from = *position;
        let Page { items, next } = self.read(move |database| query(database, from)).await?;
        *position = next.max(from);
        Ok((!items.is_empty()).then_some(items))
    }

    /// Waits until all but the last `backlog` steps are stored.
    pub async fn stored(&self, backlog: Batch) -> Result<(), Status> {
        let caught_up = self.lock().jobs.database.caught_up(backlog);
        caught_up.await
    }

    /// Returns at once, unless this RM is unsure whether it still leads.
    pub async fn wait_to_act(&self) {
        if let Some(leadership) = &self.leadership {
            leadership.wait_to_act().await;
        }
    }

    /// Does what was held back, as its batch is committed.
    pub async fn release_effects(&self) -> Infallible {
        let mut committed = self.lock().jobs.database.committed();
        loop {
            self.wait_to_act().await;
            let batch = *committed.borrow_and_update();
            self.step(|state, _| state.release(batch));
            let renewed = async {
                self.paused.notified().await;
                self.wait_to_act().await;
            };
            tokio::select! {
                Ok(()) = committed.changed() => {}
                () = renewed => {}
            }
        }
    }

    pub async fn keep_usage(&self) -> Infallible {
        loop {
            tokio::time::sleep(USAGE_INTERVAL).await;
            self.step(State::store_usage);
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
