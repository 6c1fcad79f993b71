//! Doing an AM's steps on shared storage. They run on threads, since that may be slow and the heartbeats must go on.

use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use mr_core::client_view::SharedFolder;
use mr_core::ids::{AttemptId, ContainerId};
use mr_core::job::JobSpec;
use mr_core::task::{Completion, Plan};
use mr_engine::{Logic, Resolve};
use mr_job::Recovered;
use mr_storage::Staging;

/// In a debug build, makes a job's first AM die after so many steps of its commit.
const CRASH_PROPERTY: &str = "mr.test.crash-after-commit-steps";

pub struct Steps {
    own: ContainerId,
    spec: JobSpec,
    resolve: Resolve,
    logic: OnceLock<Arc<dyn Logic>>,
    /// A job with no output has none.
    pub staging: OnceLock<Staging>,
    commit_steps: AtomicU32,
}

impl Steps {
    pub fn new(own: ContainerId, spec: JobSpec, resolve: Resolve) -> Arc<Self> {
        Arc::new(Self {
            own,
            spec,
            resolve,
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

    pub fn take_over(&self) -> Result<()> {
        let Some(output) = &self.spec.output else { return Ok(()) };
        if let Some(taken) = Staging::take_over(output, self.own, &self.spec.properties)? {
            let _ = self.staging.set(taken);
        }
        Ok(())
    }

    pub fn stage(&self) -> Result<()> {
        self.spec.client.shared.iter().try_for_each(SharedFolder::check)?;
        if let (Some(output), None) = (&self.spec.output, self.staging.get()) {
            let _ = self.staging.set(Staging::create(output, self.own, &self.spec.properties)?);
        }
        Ok(())
    }

    pub fn plan(&self, job_folder: &Path) -> Result<Plan> {
        let plan = mr_engine::plan(&*self.logic()?, &self.spec, self.own.job, job_folder)?;
        if let Some(staging) = self.staging.get().filter(|_| plan.umask != 0) {
            staging.close_to(!plan.umask)?;
        }
        Ok(plan)
    }

    pub fn inspect(&self, completion: Completion) -> Recovered {
        let mut files = completion.success.iter().flat_map(|(_, output)| &output.files);
        let is_intact = files
            .all(|name| self.staging.get().is_some_and(|staging| staging.has_file(completion.attempt, name)));
        Recovered { completion, is_intact }
    }

    pub fn publish(&self, files: &[(AttemptId, String)]) -> Result<()> {
        self.crash_point();
        match (&self.spec.output, self.staging.get()) {
            (None, _) => Ok(()),
            (Some(output), Some(staging)) => staging.publish(files, output, &mut || self.crash_point()),
            (Some(output), None) => Staging::check_published(files, output, self.own, &self.spec.properties),
        }
    }

    pub fn clean_up(&self) -> Result<()> {
        self.staging.get().map_or(Ok(()), Staging::remove).inspect(|()| self.crash_point())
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
