//! The node's event loop: the RM's commands in, containers' exits out.

use std::collections::HashMap;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use mr_core::allocation::{Exit, ExitCause};
use mr_core::ids::{BadId, ContainerId, JobId, NodeId};
use mr_core::layout::ContainerEnv;
use mr_core::resources::Resources;
use mr_core::text::one_line;
use mr_proto::node_command::Command;
use mr_proto::node_message::Message;
use mr_proto::{Container, ContainerExit, Empty, Launch, Registration};
use mr_rpc::token::Token;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{MissedTickBehavior, timeout};
use tracing::{debug, info, warn};
use uuid::Uuid;

use crate::container::Launcher;
use crate::health::{Health, Occasion};
use crate::job_setup::{FileSource, JobSetup};
use crate::ledger::Ledger;
use crate::link::{self, LinkEvent, Outbox};
use crate::metrics;
use crate::programs::Programs;
use crate::work_dir::{WorkDir, remove_tree};

/// How long a leaving node waits for its containers: above their grace, below the RM's patience.
const STOP_TIMEOUT: Duration = Duration::from_secs(4);
/// How long it then waits for the RM to hear that it is leaving.
const GOODBYE_TIMEOUT: Duration = Duration::from_millis(500);

pub struct Node {
    id: NodeId,
    incarnation: u64,
    capacity: Resources,
    rm: String,
    token: Token,
    work_dir: Arc<WorkDir>,
    programs: Arc<Programs>,
    launcher: Arc<Launcher>,
    health: Health,
    ledger: Ledger,
    link_events: mpsc::Receiver<LinkEvent>,
    link: JoinHandle<()>,
    outbox: Option<Outbox>,
    setups: HashMap<JobId, JobSetup>,
    /// Dropping a container's entry tells it to stop.
    leashes: HashMap<ContainerId, oneshot::Sender<()>>,
    containers: JoinSet<(ContainerId, Exit)>,
    removals: JoinSet<()>,
}

impl Node {
    pub fn join(
        id: NodeId,
        capacity: Resources,
        rm: String,
        token: Token,
        work_dir: Arc<WorkDir>,
        launcher: Launcher,
        health: Health,
    ) -> Result<Self> {
        let (link_events, link) =
            link::open(mr_rpc::channel::connect(&rm, &token)?, rm.clone(), token.clone());
        Ok(Self {
            id,
            incarnation: Uuid::new_v4().as_u64_pair().1,
            capacity,
            rm,
            token,
            programs: Arc::new(Programs::new(work_dir.programs())),
            work_dir,
            launcher: Arc::new(launcher),
            health,
            ledger: Ledger::default(),
            link_events,
            link,
            outbox: None,
            setups: HashMap::new(),
            leashes: HashMap::new(),
            containers: JoinSet::new(),
            removals: JoinSet::new(),
        })
    }

    /// Serves the RM, and returns only with the reason why it cannot.
    pub async fn obey(&mut self) -> Error {
        let mut heartbeats = tokio::time::interval(mr_rpc::HEARTBEAT);
        heartbeats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut disk_checks = tokio::time::interval(self.health.interval);
        disk_checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        self.check_disk(Occasion::Routine);
        disk_checks.reset();
        loop {
            self.update_metrics();
            tokio::select! {
                event = self.link_events.recv() => match event {
                    Some(LinkEvent::Opened(outbox)) => self.register(outbox),
                    Some(LinkEvent::Command(command)) => self.on_command(command),
                    Some(LinkEvent::Refused(refusal)) => return refusal,
                    None => return anyhow!("the link to the RM has crashed"),
                },
                Some(ended) = self.containers.join_next() => match ended {
                    Ok((id, exit)) => self.on_exit(id, exit),
                    Err(crash) => return crash.into(),
                },
                Some(_) = self.removals.join_next() => {}
                _ = disk_checks.tick() => self.check_disk(Occasion::Routine),
                _ = heartbeats.tick() => self.send(Message::Heartbeat(Empty {})),
            }
        }
    }

    /// Stops every container, tells the RM, and removes the jobs' folders.
    pub async fn leave(mut self) {
        self.link_events.close();
        // Their exits go unreported, or the RM would fill the room that they leave.
        self.leashes.clear();
        let _ = timeout(STOP_TIMEOUT, async { while self.containers.join_next().await.is_some() {} }).await;
        self.send(Message::Leaving(Empty {}));
        if self.outbox.take().is_some_and(|outbox| !outbox.is_closed()) {
            let _ = timeout(GOODBYE_TIMEOUT, &mut self.link).await;
        }
        for job in self.ledger.jobs().collect::<Vec<_>>() {
            self.remove_job_folder(job);
        }
        while self.removals.join_next().await.is_some() {}
    }

    fn update_metrics(&self) {
        let used = self.ledger.live_sizes().fold(Resources::ZERO, |sum, size| sum + size);
        metrics::CONTAINERS.set(self.ledger.live_sizes().count() as u64);
        metrics::USED_MEMORY_MB.set(used.memory_mb);
        metrics::USED_VCORES.set(used.vcores);
        metrics::IS_HEALTHY.set(self.health.problem().is_none().into());
    }

    /// What a broken stream loses is sent again after the next registration.
    fn send(&self, message: Message) {
        if let Some(outbox) = &self.outbox {
            let _ = outbox.send(message);
        }
    }

    fn check_disk(&mut self, occasion: Occasion) {
        if !self.health.check(&self.work_dir, occasion, self.ledger.jobs()) {
            return;
        }
        match self.health.problem() {
            Some(problem) => warn!(reason = %problem, "unhealthy"),
            None => info!(node = %self.id, "healthy again"),
        }
        self.send(Message::Problem(self.health.problem().unwrap_or_default().into()));
    }

    fn register(&mut self, outbox: Outbox) {
        self.outbox = Some(outbox);
        let container =
            |(id, size): (ContainerId, Resources)| Container { id: id.to_string(), size: Some(size.into()) };
        self.send(Message::Register(Registration {
            node: self.id.to_string(),
            incarnation: self.incarnation,
            capacity: Some(self.capacity.into()),
            containers: self.ledger.containers().map(container).collect(),
            jobs: self.ledger.jobs().map(|job| job.to_string()).collect(),
            problem: self.health.problem().unwrap_or_default().into(),
        }));
        self.ledger.exits().for_each(|(id, exit)| self.report(id, exit.clone()));
    }

    fn report(&self, id: ContainerId, exit: Exit) {
        self.send(Message::Exited(ContainerExit { container: id.to_string(), exit: Some(exit.into()) }));
    }

    fn on_command(&mut self, command: Command) {
        let outcome = match command {
            Command::Registered(Empty {}) => {
                let Resources { memory_mb, vcores } = self.capacity;
                info!(node = %self.id, rm = %self.rm, memory_mb, vcores, "registered");
                Ok(())
            }
            Command::Launch(launch) => self.launch(launch),
            Command::Stop(id) => id.parse().map(|id| self.stop(id)),
            Command::Forget(id) => id.parse().map(|id| self.ledger.forget(id)),
            Command::RemoveJob(id) => id.parse().map(|id| self.end_job(id)),
        };
        if let Err(error) = outcome {
            warn!(%error, "ignored a command of the RM");
        }
    }

    fn launch(&mut self, Launch { container, master_address, files }: Launch) -> Result<(), BadId> {
        let container = container.unwrap_or_default();
        let id = ContainerId::from_str(&container.id)?;
        let size: Resources = container.size.unwrap_or_default().into();
        self.check_disk(Occasion::InPassing);
        if !self.ledger.launch(id, size) {
            return Ok(());
        }
        metrics::LAUNCHED.add(1);
        let env = ContainerEnv {
            container: id,
            node: self.id.clone(),
            parent: if id.is_master() { self.rm.clone() } else { master_address },
            rm: self.rm.clone(),
            token: self.token.for_job(id.job).secret().into(),
            job_dir: self.work_dir.job(id.job),
            log_dir: self.work_dir.logs(id.job),
        };
        let setup = self.setups.entry(id.job).or_insert_with(|| {
            info!(job = %id.job, node = %self.id, container = %id, "job arrived");
            let source = FileSource {
                rm: self.rm.clone(),
                token: self.token.clone(),
                programs: self.programs.clone(),
            };
            JobSetup::new(env.job_dir.clone(), env.log_dir.clone(), files, source)
        });
        // After the setup is made, since only a job's first launch here names its files.
        if let Some(refusal) = self.health.refusal(id) {
            self.on_exit(id, Exit::new(ExitCause::Failed, refusal));
            return Ok(());
        }
        debug!(job = %id.job, container = %id, "launching");
        let (job_is_ready, program, launcher) = (setup.ready(), setup.program(), self.launcher.clone());
        let (leash, stop) = oneshot::channel();
        self.leashes.insert(id, leash);
        self.containers
            .spawn(async move { (id, launcher.run(env, program, size.memory_mb, job_is_ready, stop).await) });
        Ok(())
    }

    fn stop(&mut self, id: ContainerId) {
        if self.ledger.stop(id) {
            self.leashes.remove(&id);
        }
    }

    fn on_exit(&mut self, id: ContainerId, mut exit: Exit) {
        self.leashes.remove(&id);
        // Before the report and before its files go, so that a bad disk is not held against the task.
        self.check_disk(if exit.cause == ExitCause::Failed {
            Occasion::Failure
        } else {
            Occasion::InPassing
        });
        if let Some(problem) = self.health.problem() {
            exit = Exit::new(ExitCause::Killed, format!("its node is unhealthy: {problem}"));
        }
        let exit = self.ledger.exited(id, exit);
        metrics::FAILED.add(matches!(exit.cause, ExitCause::Failed | ExitCause::Unrunnable).into());
        // Tasks may fail by the thousand, and the RM's log tells of their retries.
        if exit.cause == ExitCause::Failed && id.is_master() {
            warn!(job = %id.job, container = %id, reason = %one_line(&exit.message), "container failed");
        } else {
            debug!(job = %id.job, container = %id, cause = ?exit.cause, reason = exit.message, "container ended");
        }
        self.report(id, exit);
        let scratch = self.work_dir.job(id.job).scratch(id);
        if self.ledger.release_job(id.job) {
            self.remove_job_folder(id.job);
        } else if scratch.exists() {
            self.remove(scratch);
        }
    }

    fn end_job(&mut self, job: JobId) {
        self.ledger.end_job(job).into_iter().for_each(|container| self.stop(container));
        if self.ledger.release_job(job) {
            self.remove_job_folder(job);
        }
    }

    fn remove_job_folder(&mut self, job: JobId) {
        if self.setups.remove(&job).is_some() {
            info!(%job, node = %self.id, "job left");
        }
        self.remove(self.work_dir.retire(job));
    }

    fn remove(&mut self, folder: PathBuf) {
        self.removals.spawn_blocking(move || remove_tree(&folder));
    }
}
