//! Doing an AM's steps on shared storage. They run on threads, since that may be slow and the heartbeats must go on.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};
use mr_core::client_view::SharedFolder;
use mr_core::ids::ContainerId;
use mr_core::job::JobSpec;
use mr_core::layout::{JobDir, LogDir};
use mr_core::location::Location;
use mr_core::properties::Properties;
use mr_core::resume::{keeps_going, resumes};
use mr_core::task::{Completion, Plan};
use mr_engine::{CommitStep, Logic, Resolve};
use mr_job::Recovered;
use mr_proto::JobState;
use mr_storage::{Commit, Staging};

use crate::attempt::Host;
use crate::earlier_output::EarlierOutput;
use crate::java_committer::JavaCommitter;

/// In a debug build, makes a job's first AM die after so many steps of its commit.
const CRASH_PROPERTY: &str = "mr.test.crash-after-commit-steps";

pub struct Steps {
    own: ContainerId,
    spec: JobSpec,
    resolve: Resolve,
    job_dir: JobDir,
    log_dir: LogDir,
    logic: OnceLock<Arc<dyn Logic>>,
    /// A job with no output has none.
    pub staging: OnceLock<Staging>,
    commit_steps: AtomicU32,
}

impl Steps {
    pub fn new(own: ContainerId, spec: JobSpec, resolve: Resolve, host: &Host) -> Arc<Self> {
        Arc::new(Self {
            own,
            spec,
            resolve,
            job_dir: host.job_dir.clone(),
            log_dir: host.log_dir.clone(),
            logic: OnceLock::new(),
            staging: OnceLock::new(),
            commit_steps: 0.into(),
        })
    }

    pub async fn on_thread<T: Send + 'static>(
        self: Arc<Self>,
        step: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        tokio::task::spawn_blocking(move || step(&self)).await.context("a thread of the AM panicked")?
    }

    pub fn logic(&self) -> Result<Arc<dyn Logic>> {
        let logic = self.logic.get().cloned().map_or_else(|| (self.resolve)(&self.spec), Ok)?;
        Ok(self.logic.get_or_init(|| logic).clone())
    }

    fn committer(&self) -> Result<Option<JavaCommitter>> {
        JavaCommitter::of(&self.spec, self.own, &self.job_dir)
    }

    fn run_committer(&self, step: CommitStep) -> Result<()> {
        let log = self.log_dir.file(&format!("committer_{}", self.own));
        self.committer()?.map_or(Ok(()), |committer| committer.run(step, &*self.logic()?, &self.spec, &log))
    }

    /// Where mr's own commit puts the winners' files.
    fn target(&self) -> Result<Option<Location>> {
        let gathering = self.committer()?.and_then(|committer| committer.gathering);
        Ok(gathering.map(|gathering| gathering.winners).or(self.spec.output.clone()))
    }

    pub fn take_over(&self) -> Result<()> {
        let Some(output) = &self.target()? else { return Ok(()) };
        if let Some(taken) = Staging::take_over(output, self.own, &self.spec.properties)? {
            let _ = self.staging.set(taken);
        }
        Ok(())
    }

    pub fn stage(&self) -> Result<()> {
        self.spec.client.shared.iter().try_for_each(SharedFolder::check)?;
        if let (Some(output), None) = (&self.target()?, self.staging.get()) {
            let _ = self.staging.set(Staging::create(output, self.own, &self.spec.properties)?);
        }
        self.run_committer(CommitStep::Setup)
    }

    pub fn plan(&self) -> Result<Plan> {
        let mut plan = mr_engine::plan(&*self.logic()?, &self.spec, self.own.job, &self.job_dir.0)?;
        if let Some(staging) = self.staging.get().filter(|_| plan.umask != 0) {
            staging.close_to(!plan.umask)?;
        }
        let settings = &self.spec.properties;
        if let Some(output) = self.spec.output.as_ref().filter(|_| resumes(settings) || keeps_going(settings))
        {
            let staging = self.staging.get();
            EarlierOutput { output, settings, staging }.compare_with(&mut plan, self.own.master_attempt)?;
        }
        Ok(plan)
    }

    pub fn inspect(&self, completion: Completion) -> Recovered {
        let mut files = completion.success.iter().flat_map(|(_, output)| &output.files);
        let is_intact = files
            .all(|name| self.staging.get().is_some_and(|staging| staging.has_file(completion.attempt, name)));
        Recovered { completion, is_intact }
    }

    /// `settings` include those of the plan.
    pub fn publish(&self, commit: &Commit, settings: &Properties) -> Result<()> {
        self.crash_point();
        let Some(committer) = self.committer()? else { return self.publish_winners(commit, settings) };
        let Some(gathering) = &committer.gathering else { return self.run_committer(CommitStep::Commit) };
        // The staged files go only once the committer has succeeded, so a later AM that finds none goes on from there.
        if let Some(staging) = self.staging.get() {
            self.publish_winners(commit, settings).context(if self.own.master_attempt > 1 {
                "an earlier AM died while the job's own committer ran, which cannot be repeated"
            } else {
                "cannot gather the output"
            })?;
            gathering.move_winners(committer.joins_output)?;
            self.run_committer(CommitStep::Commit)?;
            staging.remove()?;
            self.crash_point();
        } else {
            ensure!(gathering.has_result()?, "the files staged for the output are gone");
        }
        gathering.publish_draft()
    }

    fn publish_winners(&self, commit: &Commit, settings: &Properties) -> Result<()> {
        match (&self.target()?, self.staging.get()) {
            (None, _) => Ok(()),
            (Some(output), Some(staging)) => {
                Staging::at(staging.location(), settings)?.publish(commit, output, &mut || self.crash_point())
            }
            (Some(output), None) => Staging::check_published(commit, output, self.own, settings),
        }
    }

    pub fn clean_up(&self, verdict: JobState) -> Result<()> {
        let aborted = match verdict {
            JobState::Succeeded => Ok(()),
            JobState::Killed => self.run_committer(CommitStep::AbortKilled),
            _ => self.run_committer(CommitStep::AbortFailed),
        };
        let gathering = self.committer().map(|committer| committer.and_then(|committer| committer.gathering));
        let removed =
            gathering.and_then(|gathering| gathering.map_or(Ok(()), |gathering| gathering.remove()));
        self.staging
            .get()
            .map_or(Ok(()), Staging::remove)
            .inspect(|()| self.crash_point())
            .and(aborted)
            .and(removed)
    }

    pub fn crash_point(&self) {
        let limit = self.spec.properties.text(CRASH_PROPERTY).and_then(|steps| steps.parse::<u32>().ok());
        if cfg!(debug_assertions)
            && self.own.master_attempt == 1
            && Some(self.commit_steps.fetch_add(1, Ordering::Relaxed)) == limit
        {
            std::process::exit(70);
        }
    }
}
