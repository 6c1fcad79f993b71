//! The RM's one lock, its clock, and the carrying out of the scheduler's actions.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use mr_core::Millis;
use mr_core::ids::{ContainerId, JobId, NodeId};
use mr_proto as wire;
use mr_rpc::HEARTBEAT;
use mr_rpc::token::Token;
use mr_scheduler::{Action, Config, RestoredJob, Scheduler, StoredJob};
use mr_storage::store::Root;
use tokio::sync::{Notify, watch};
use tonic::Status;

use crate::files::FileStore;
use crate::history::{Record, Totals};
use crate::links::Links;
use crate::store::{Batch, Database, EntryCount, Recovered, RecoveredJob, Store, Survives, Write};
use crate::submission::needs;
use crate::web::Site;

type Effect = Box<dyn FnOnce(&mut State) + Send>;

#[derive(Clone)]
pub struct Rm(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    user_store: Root,
    token: Token,
    site: Site,
    started: (Instant, Millis),
    deadline_moved: Notify,
}

pub struct State {
    pub scheduler: Scheduler,
    pub store: Store,
    /// These two have each job until its end is stored.
    pub records: HashMap<JobId, watch::Sender<Record>>,
    pub nonces: HashMap<String, JobId>,
    pub files: FileStore,
    pub totals: Totals,
    pub live: HashMap<JobId, LiveJob>,
    pub nodes: Links<NodeId, wire::NodeCommand>,
    pub masters: Links<ContainerId, wire::MasterCommand>,
    /// What is to be done once each batch is committed.
    held: BTreeMap<Batch, Vec<Effect>>,
    /// The last batch whose effects are done.
    released: Batch,
    /// The batch that the scheduler's commands wait for.
    barrier: Batch,
}

/// What is needed of a job only until it ends.
pub struct LiveJob {
    pub spec: wire::JobSpec,
    pub files: Vec<wire::JobFile>,
    pub nonce: String,
    pub stored: StoredJob,
    /// Counts those that are on their way to the store.
    pub entries: EntryCount,
    pub job_log: crate::job_log::JobLog,
}

impl Rm {
    pub fn new(
        config: Config,
        store: Store,
        recovered: Recovered,
        files: FileStore,
        user_store: Root,
        token: Token,
        site: Site,
    ) -> Result<Self> {
        let Recovered { cluster, nodes, jobs } = recovered;
        let mut state = State {
            scheduler: Scheduler::new(config, cluster),
            store,
            records: HashMap::new(),
            nonces: HashMap::new(),
            files,
            totals: Totals::default(),
            live: HashMap::new(),
            nodes: Links::default(),
            masters: Links::default(),
            held: BTreeMap::new(),
            released: 0,
            barrier: 0,
        };
        let jobs = jobs.into_iter().map(|job| state.restore(job)).collect::<Result<_>>()?;
        let (state, started) = (Mutex::new(state), (Instant::now(), cluster));
        let rm =
            Self(Arc::new(Shared { state, user_store, token, site, started, deadline_moved: Notify::new() }));
        rm.step(|state, now| state.scheduler.restore(nodes, jobs, now));
        Ok(rm)
    }

    pub fn user_store(&self) -> &Root {
        &self.0.user_store
    }

    pub fn token(&self) -> &Token {
        &self.0.token
    }

    pub fn site(&self) -> &Site {
        &self.0.site
    }

    /// Also the first number in the ids of this run's jobs.
    pub fn started_ms(&self) -> Millis {
        self.0.started.1
    }

    /// The scheduler's time. It is steady, so that setting the machine's clock expires nothing.
    pub fn now(&self) -> Millis {
        let (instant, millis) = self.0.started;
        millis + instant.elapsed().as_millis() as Millis
    }

    /// To feed the scheduler, use `step`.
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().expect("a panic under the lock also ends the clock, and so the RM")
    }

    /// Feeds the scheduler, and does what it decides. What one step writes is stored whole or not at all.
    pub fn step<T>(&self, feed: impl FnOnce(&mut State, Millis) -> T) -> T {
        let mut state = self.lock();
        let deadline = state.scheduler.next_deadline();
        let result = feed(&mut state, self.now());
        let actions = state.scheduler.take_actions();
        // Writes go first: the command that tells of a job's end may come before its notice.
        for action in &actions {
            match action {
                Action::Store(stored) => state.store_for_scheduler(stored.clone()),
                Action::Notice(notice) => state.record(notice.clone()),
                Action::Node(..) | Action::Master(..) => {}
            }
        }
        for action in actions {
            match action {
                Action::Node(node, command) => state.command_node(node, command),
                Action::Master(master, command) => state.command_master(master, command),
                Action::Store(_) | Action::Notice(_) => {}
            }
        }
        state.store.close_batch();
        if state.scheduler.next_deadline() != deadline {
            self.0.deadline_moved.notify_one();
        }
        result
    }

    pub async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Database) -> Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        let answer = self.lock().store.read(query);
        answer.await
    }

    /// Waits until all but the last `backlog` steps are stored.
    pub async fn stored(&self, backlog: Batch) -> Result<(), Status> {
        let caught_up = self.lock().store.caught_up(backlog);
        caught_up.await
    }

    /// Does what was held back, as its batch is committed.
    pub async fn release_effects(&self) -> Infallible {
        let mut committed = self.lock().store.committed();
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
            let moved = self.0.deadline_moved.notified();
            let Some(deadline) = deadline else {
                moved.await;
                continue;
            };
            let wait = Duration::from_millis(deadline.saturating_sub(self.now()));
            if tokio::time::timeout(wait, moved).await.is_err() {
                // If the RM itself was paused, its peers get time to be heard before they are judged.
                if Duration::from_millis(self.now().saturating_sub(deadline)) > HEARTBEAT {
                    tokio::time::sleep(2 * HEARTBEAT).await;
                }
                self.step(|state, now| state.scheduler.on_deadline(now));
            }
        }
    }
}

impl State {
    pub fn add_job(&mut self, job: JobId, live: LiveJob, record: Record) {
        self.nonces.insert(live.nonce.clone(), job);
        self.records.insert(job, watch::Sender::new(record));
        self.live.insert(job, live);
    }

    fn restore(&mut self, job: RecoveredJob) -> Result<RestoredJob> {
        let RecoveredJob { id, submission, stored, entries, record } = job;
        let (spec, nodes) = (submission.spec.unwrap_or_default(), record.nodes.iter().cloned().collect());
        let checked = spec.clone().try_into().with_context(|| format!("cannot go on with {id}"))?;
        let wire::Submission { nonce, files, .. } = submission;
        self.add_job(
            id,
            LiveJob { spec, files, nonce, job_log: Default::default(), stored: stored.clone(), entries },
            record,
        );
        Ok(RestoredJob { id, submission: needs(&checked), stored, nodes })
    }

    /// No later command goes out before this is stored.
    pub fn write_first(&mut self, write: Write, survives: Survives) {
        self.barrier = self.store.write(write, survives);
    }

    /// For commands. They keep their order, and wait only for what `write_first` has written.
    pub fn in_turn(&mut self, effect: impl FnOnce(&mut Self) + Send + 'static) {
        self.hold(self.barrier, effect);
    }

    pub fn once_all_is_stored(&mut self, effect: impl FnOnce(&mut Self) + Send + 'static) {
        self.hold(self.store.latest(), effect);
    }

    fn hold(&mut self, batch: Batch, effect: impl FnOnce(&mut Self) + Send + 'static) {
        if batch <= self.released {
            effect(self);
        } else {
            self.held.entry(batch).or_default().push(Box::new(effect));
        }
    }

    fn release(&mut self, committed: Batch) {
        self.released = committed;
        while let Some(entry) = self.held.first_entry().filter(|entry| *entry.key() <= committed) {
            entry.remove().into_iter().for_each(|effect| effect(self));
        }
    }
}
