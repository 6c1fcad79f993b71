//! A job from its plan, or from where an earlier AM left it, to its published output.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result};
use mr_core::client_view::SharedFolder;
use mr_core::ids::{AttemptId, ContainerId};
use mr_core::job::JobSpec;
use mr_core::location::Location;
use mr_core::properties::Properties;
use mr_core::task::{Completion, Plan};
use mr_engine::Resolve;
use mr_job::{Action, Config, Job, Outcome, Recovered};
use mr_proto::{Finish, JobState};
use mr_storage::Staging;
use tokio::task::spawn_blocking;
use tracing::info;

use crate::attempt::{JobContext, Site};
use crate::driver::Driver;
use crate::journal::{self, Journal};
use crate::supervisor::Supervisor;

/// In a debug build, makes a job's first AM die after so many steps of its commit.
const CRASH_PROPERTY: &str = "mr.test.crash-after-commit-steps";

type Files = Vec<(AttemptId, String)>;

/// What a job's earlier AMs have left. For the first, nothing.
#[derive(Default)]
pub struct Past {
    pub journal: Journal,
    pub verdict: Option<Finish>,
}

pub struct Run<'a> {
    /// The AM's own container. A local job has a made-up one.
    pub own: ContainerId,
    pub spec: JobSpec,
    pub resolve: Resolve,
    pub site: Arc<Site>,
    pub supervisor: &'a mut Supervisor,
}

impl Run<'_> {
    /// Returns once the output is published or cleaned up. An error leaves that to the next AM.
    pub async fn until_finished(mut self, past: Past) -> Result<Finish> {
        let on_step = self.crash_point();
        let (mut staging, has_verdict) = (None, past.verdict.is_some());
        let (proposal, files) = match self.work(past, &mut staging).await {
            Ok(Outcome::Succeeded(files)) => (Finish::new(JobState::Succeeded, ""), files),
            Ok(Outcome::Killed(reason)) => (Finish::new(JobState::Killed, reason), Files::new()),
            Ok(Outcome::Failed(message)) => (Finish::new(JobState::Failed, message), Files::new()),
            Err(error) if has_verdict => return Err(error),
            Err(error) => (Finish::new(JobState::Failed, format!("{error:#}")), Files::new()),
        };
        on_step();
        let mut verdict = self.supervisor.verdict(proposal).await;
        on_step();

        if let Some(output) = self.spec.output.clone().filter(|_| verdict.is_success()) {
            let (staging, mut on_step) = (staging.clone(), on_step.clone());
            let (own, settings) = (self.own, self.spec.properties.clone());
            let published = blocking(move || match staging {
                Some(staging) => staging.publish(&files, &output, &mut on_step),
                None => Staging::check_published(&files, &output, own, &settings),
            });
            if let Err(error) = published.await {
                verdict = self.supervisor.verdict(Finish::new(JobState::Failed, format!("{error:#}"))).await;
            }
        }
        if let Some(staging) = staging
            && let Err(error) = blocking(move || staging.remove()).await
        {
            let warning = format!("{error:#}");
            match &mut self.supervisor.progress {
                Some(progress) => progress.warnings.push(warning),
                // To report any progress would replace its predecessor's.
                None => {
                    tracing::warn!(job = %self.own.job, reason = warning, "cannot remove the staging folder")
                }
            }
            self.supervisor.report();
        }
        on_step();
        info!(job = %self.own.job, state = verdict.state().name(), diagnostics = verdict.diagnostics, "job ended");
        Ok(verdict)
    }

    /// Leaves in `staging` whatever folder there is to clean up, even when it fails.
    async fn work(&mut self, past: Past, staging: &mut Option<Staging>) -> Result<Outcome> {
        let own = self.own;
        *staging = self.stage(Staging::take_over).await?.flatten();
        match past.verdict {
            Some(verdict) if verdict.is_success() => return self.manifest(past.journal),
            Some(verdict) if verdict.state() == JobState::Killed => {
                return Ok(Outcome::Killed(verdict.diagnostics));
            }
            Some(verdict) => return Ok(Outcome::Failed(verdict.diagnostics)),
            None => {}
        }
        let shared = self.spec.client.shared.clone();
        if !shared.is_empty() {
            blocking(move || shared.iter().try_for_each(SharedFolder::check)).await?;
        }
        if staging.is_none() {
            *staging = self.stage(Staging::create).await?;
        }

        let logic = (self.resolve)(&self.spec)?;
        let (plan, completions) = match past.journal.into_parts() {
            Some(recovered) => recovered,
            None => {
                let (logic, spec) = (logic.clone(), self.spec.clone());
                let plan = tokio::select! {
                    plan = blocking(move || mr_engine::plan(&*logic, &spec)) => plan?,
                    reason = self.supervisor.killed() => return Ok(Outcome::Killed(reason)),
                };
                if let Some(staging) = staging.clone().filter(|_| plan.umask != 0) {
                    blocking(move || staging.close_to(!plan.umask)).await?;
                }
                self.supervisor.add_records(journal::plan_records(&plan));
                (plan, Vec::new())
            }
        };
        let Plan { splits, boundaries, warnings, .. } = plan;
        self.supervisor.progress().warnings = warnings;
        let folder = staging.clone();
        let recovered = if completions.is_empty() {
            Vec::new()
        } else {
            blocking(move || Ok(inspect(completions, folder))).await?
        };
        let (id, spec, staging) = (own.job, self.spec.clone(), staging.clone());
        let job = JobContext { id, spec, logic, maps: splits.len() as u32, boundaries, staging };
        Driver::new(own, job, self.site.clone(), self.supervisor).run(&splits, recovered).await
    }

    /// None for a job with no output.
    async fn stage<T: Send + 'static>(
        &mut self,
        how: fn(&Location, ContainerId, &Properties) -> Result<T>,
    ) -> Result<Option<T>> {
        let Some(output) = self.spec.output.clone() else { return Ok(None) };
        let (own, settings) = (self.own, self.spec.properties.clone());
        blocking(move || how(&output, own, &settings)).await.map(Some)
    }

    /// The files of a job whose commit was cut off. The journal is complete, as the verdict followed it.
    fn manifest(&self, journal: Journal) -> Result<Outcome> {
        let incomplete = "the job's journal does not hold all its tasks";
        let (plan, completions) = journal.into_parts().context(incomplete)?;
        let config = Config::new(self.own, plan.splits.len() as u32, &self.spec.properties);
        let recovered = completions.into_iter().map(|completion| Recovered { completion, is_intact: true });
        match Job::new(config, recovered.collect(), 0).take_actions().pop() {
            Some(Action::Finish(outcome)) => Ok(outcome),
            _ => anyhow::bail!(incomplete),
        }
    }

    fn crash_point(&self) -> impl Fn() + Clone + Send + 'static {
        let limit = self.spec.properties.text(CRASH_PROPERTY).and_then(|steps| steps.parse::<u32>().ok());
        let limit = limit.filter(|_| cfg!(debug_assertions) && self.own.master_attempt == 1);
        let steps = Arc::new(AtomicU32::new(0));
        move || {
            if Some(steps.fetch_add(1, Ordering::Relaxed)) == limit {
                std::process::exit(70);
            }
        }
    }
}

fn inspect(completions: Vec<Completion>, staging: Option<Staging>) -> Vec<Recovered> {
    let inspect = |completion: Completion| {
        let mut files = completion.success.iter().flat_map(|(_, output)| &output.files);
        let is_intact = files
            .all(|name| staging.as_ref().is_some_and(|staging| staging.has_file(completion.attempt, name)));
        Recovered { completion, is_intact }
    };
    completions.into_iter().map(inspect).collect()
}

/// Storage may be slow, and the heartbeats must go on meanwhile.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    spawn_blocking(work).await.context("a thread of the AM panicked")?
}
