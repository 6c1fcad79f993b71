//! The node's event loop: the RM's commands in, containers' exits out.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use mr_core::allocation::{Exit, ExitCause};
use mr_core::container_env::ContainerEnv;
use mr_core::ids::{ContainerId, JobId};
use mr_core::resources::Resources;
use mr_core::text::one_line;
use mr_proto::node_command::Command;
use mr_proto::node_message::Message;
use mr_proto::{Empty, Failures, Launch};
use mr_rpc::link::LinkEvent;
use mr_shuffle::MapOutputs;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tracing::{debug, info, warn};

use crate::cache::Cache;
use crate::container::{Container, Launcher};
use crate::data::Outputs;
use crate::health::{Health, Trigger};
use crate::job_setup::{FileSource, JobSetup};
use crate::ledger::{Effect, Ledger};
use crate::link::RmLink;
use crate::metrics;
use crate::task_users::TaskUsers;
use crate::work_dir::{WorkDir, remove_tree};

/// How long a leaving node waits for its containers: above their grace, below the time after which the RM gives it up.
const STOP_TIMEOUT: Duration = Duration::from_secs(4);
/// How long it then waits for the RM to hear that it is leaving.
const GOODBYE_TIMEOUT: Duration = Duration::from_millis(500);

pub struct Node {
    rm: RmLink,
    work_dir: Arc<WorkDir>,
    outputs: Outputs,
    file_source: Arc<FileSource>,
    launcher: Arc<Launcher>,
    health: Health,
    ledger: Ledger,
    setups: HashMap<JobId, JobSetup>,
    users: TaskUsers,
    /// The jobs whose failures the log has told of.
    failing: HashSet<JobId>,
    /// Dropping a container's entry tells it to stop.
    stoppers: HashMap<ContainerId, oneshot::Sender<()>>,
    containers: JoinSet<(ContainerId, Exit)>,
    removals: JoinSet<()>,
}

impl Node {
    pub fn new(
        ledger: Ledger,
        rm: RmLink,
        work_dir: Arc<WorkDir>,
        outputs: Outputs,
        cache: Arc<Cache>,
        (launcher, users): (Launcher, TaskUsers),
        health: Health,
    ) -> Self {
        Self {
            file_source: Arc::new(FileSource { rm: rm.address.clone(), token: rm.token.clone(), cache }),
            outputs,
            rm,
            work_dir,
            launcher: Arc::new(launcher),
            health,
            ledger,
            setups: HashMap::new(),
            users,
            failing: HashSet::new(),
            stoppers: HashMap::new(),
            containers: JoinSet::new(),
            removals: JoinSet::new(),
        }
    }

    /// Serves the RM, and returns only with the reason why it cannot.
    pub async fn serve(&mut self) -> Result<Infallible> {
        let mut disk_checks = mr_rpc::ticks(self.health.interval);
        self.check_disk(Trigger::Timer);
        loop {
            self.carry_out();
            self.update_metrics();
            tokio::select! {
                event = self.rm.stream.next() => match event {
                    LinkEvent::Opened => self.ledger.greeting().into_iter().for_each(|message| self.rm.send(message)),
                    LinkEvent::Received(received) => self.on_command(received.command.context("the RM's command is of no known kind")?).await,
                    LinkEvent::Broken { status, was_answered } => self.rm.on_break(status, was_answered).await?,
                },
                Some(ended) = self.containers.join_next() => ended.map(|(id, exit)| self.on_exit(id, exit))?,
                Some(_) = self.removals.join_next() => {}
                _ = disk_checks.tick() => self.check_disk(Trigger::Timer),
            }
        }
    }

    /// Stops every container, tells the RM, and removes the jobs' folders.
    pub async fn leave(mut self) {
        // Their exits go unreported, or the RM would fill the room that they leave.
        self.stoppers.clear();
        let _ = timeout(STOP_TIMEOUT, async { while self.containers.join_next().await.is_some() {} }).await;
        self.rm.send(Message::Leaving(Empty {}));
        let _ = timeout(GOODBYE_TIMEOUT, self.rm.stream.close()).await;
        for job in self.ledger.jobs().collect::<Vec<_>>() {
            self.remove_job_folder(job);
        }
        while self.removals.join_next().await.is_some() {}
        self.remove(self.work_dir.cache());
        self.removals.join_next().await;
    }

    fn update_metrics(&self) {
        let used = self.ledger.live().fold(Resources::ZERO, |sum, (_, size)| sum + size);
        metrics::CONTAINERS.store(self.ledger.live().count() as u64, Relaxed);
        metrics::USED_MEMORY_MB.store(used.memory_mb, Relaxed);
        metrics::USED_VCORES.store(used.vcores, Relaxed);
        metrics::IS_HEALTHY.store(self.health.problem().is_none().into(), Relaxed);
    }

    fn carry_out(&mut self) {
        while let Some(effects) = Some(self.ledger.take_effects()).filter(|effects| !effects.is_empty()) {
            for effect in effects {
                match effect {
                    Effect::Send(message) => self.rm.send(message),
                    Effect::Start(id, size, launch) => self.start(id, size, launch),
                    Effect::Stop(id) => drop(self.stoppers.remove(&id)),
                    Effect::RemoveJob(job) => self.remove_job_folder(job),
                }
            }
        }
    }

    fn check_disk(&mut self, trigger: Trigger) {
        if !self.health.check(&self.work_dir, trigger, self.ledger.jobs()) {
            return;
        }
        match self.health.problem() {
            Some(problem) => warn!(reason = %problem, "unhealthy"),
            None => info!(node = %self.ledger.node, "healthy again"),
        }
        self.ledger.set_problem(self.health.problem().map(Into::into));
    }

    async fn on_command(&mut self, command: Command) {
        match &command {
            Command::Registered(_) => {
                mr_rpc::health::set_serving(true).await;
                let Resources { memory_mb, vcores } = self.ledger.capacity;
                info!(node = %self.ledger.node, rm = %self.rm.address, memory_mb, vcores, "registered");
            }
            Command::Launch(_) => self.check_disk(Trigger::StartOrExit),
            Command::Failures(Failures { job, attempts }) => {
                metrics::FAILED_ATTEMPTS.fetch_add((*attempts).into(), Relaxed);
                if job.parse().is_ok_and(|job| self.setups.contains_key(&job) && self.failing.insert(job)) {
                    warn!(%job, node = %self.ledger.node, "an attempt failed");
                }
            }
            Command::Rest(reason) if reason.is_empty() => info!(node = %self.ledger.node, "working again"),
            Command::Rest(reason) => warn!(node = %self.ledger.node, reason, "resting"),
            _ => {}
        }
        if let Err(error) = self.ledger.on_command(command) {
            warn!(%error, "ignored a command of the RM");
        }
    }

    fn start(&mut self, id: ContainerId, size: Resources, launch: Launch) {
        let Launch { master_address, files, user_number, is_restricted, .. } = launch;
        metrics::LAUNCHED.fetch_add(1, Relaxed);
        let env = ContainerEnv {
            container: id,
            node: self.ledger.node.clone(),
            parent: if id.is_master() { self.rm.address.clone() } else { master_address },
            rm: self.rm.address.clone(),
            token: self.rm.token.for_job(id.job).secret().into(),
            job_dir: self.work_dir.job(id.job),
            log_dir: self.work_dir.logs(id.job),
        };
        // Before any refusal, since only a job's first launch here names its files.
        let setup = self.setups.entry(id.job).or_insert_with(|| {
            info!(job = %id.job, node = %self.ledger.node, container = %id, "job arrived");
            self.outputs.lock().insert(id.job, MapOutputs::new(env.job_dir.clone()).into());
            JobSetup::new(env.job_dir.clone(), env.log_dir.clone(), files, self.file_source.clone())
        });
        if let Some(refusal) =
            self.health.refusal(id).or_else(|| self.users.claim(id.job, user_number, is_restricted))
        {
            return self.on_exit(id, Exit::new(ExitCause::Failed, refusal));
        }
        debug!(job = %id.job, container = %id, "launching");
        let (job_is_ready, user) = (setup.ready(), self.users.of_job(user_number));
        let (container, launcher) =
            (Container { env, memory_mb: size.memory_mb, user, is_restricted }, self.launcher.clone());
        let (stopper, stop) = oneshot::channel();
        self.stoppers.insert(id, stopper);
        self.containers.spawn(async move { (id, launcher.run(container, job_is_ready, stop).await) });
    }

    fn on_exit(&mut self, id: ContainerId, exit: Exit) {
        self.stoppers.remove(&id);
        // Before the report and before its files go, so that a bad disk is not held against the task.
        let has_failed = exit.cause == ExitCause::Failed;
        self.check_disk(if has_failed { Trigger::Failure } else { Trigger::StartOrExit });
        let exit = self.ledger.on_exit(id, exit);
        metrics::FAILED
            .fetch_add(matches!(exit.cause, ExitCause::Failed | ExitCause::Unrunnable).into(), Relaxed);
        // Tasks may fail by the thousand, and the RM's log tells of their retries.
        if exit.cause == ExitCause::Failed && id.is_master() {
            warn!(job = %id.job, container = %id, reason = %one_line(&exit.to_string()), "container failed");
        } else {
            debug!(job = %id.job, container = %id, cause = ?exit.cause, reason = exit.to_string(), "container ended");
        }
        self.carry_out();
        let scratch = self.work_dir.job(id.job).scratch(id);
        if scratch.exists() {
            self.remove(scratch);
        }
    }

    fn remove_job_folder(&mut self, job: JobId) {
        self.users.release(job);
        self.failing.remove(&job);
        let setup = self.setups.remove(&job).inspect(|_| info!(%job, node = %self.ledger.node, "job left"));
        let (copies, outputs) = (setup.map(JobSetup::into_copies), self.outputs.lock().remove(&job));
        let (cache, folder, retired) =
            (self.file_source.cache.clone(), self.work_dir.job(job).0, self.work_dir.retire(job));
        self.removals.spawn_blocking(move || {
            cache.keep(copies.unwrap_or_default(), &folder, &retired);
            drop(outputs);
            remove_tree(&retired);
        });
    }

    fn remove(&mut self, folder: PathBuf) {
        self.removals.spawn_blocking(move || remove_tree(&folder));
    }
}
