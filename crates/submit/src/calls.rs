//! What a client asks of the RM, besides running a job.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::ControlFlow::{self, Continue};

use anyhow::Result;
use mr_core::ids::JobId;
use mr_proto::tokens_client::TokensClient;
use mr_proto::{
    Account, DrainRequest, Empty, Event, EventsRequest, JobDetails, JobRef, JobReport, KillRequest, LogChunk,
    LogsRequest, NodeReport, QueueReport, Recipe,
};
use mr_rpc::channel::Connection;
use tonic::{Code, Response, Status};

use crate::cluster::Cluster;
use crate::observer::Observer;
use crate::recipe::with_replay_hint;

impl Cluster {
    fn answer<T>(&self, result: Result<Response<T>, Status>) -> Result<T> {
        result.map(Response::into_inner).map_err(|status| self.explain(&status))
    }

    pub async fn status(&self, job: JobId) -> Result<JobReport> {
        let report = self.answer(self.client().status(JobRef { job: job.to_string() }).await)?;
        Ok(with_replay_hint(report, Some(self.rm())))
    }

    pub async fn details(&self, job: JobId) -> Result<JobDetails> {
        self.answer(self.client().describe(JobRef { job: job.to_string() }).await)
    }

    pub async fn recipe(&self, job: JobId) -> Result<Recipe> {
        let recipe = self.answer(self.client().get_recipe(JobRef { job: job.to_string() }).await)?;
        Ok(Recipe { progress: self.status(job).await?.progress, ..recipe })
    }

    /// Like `status`, for callers that have their own words for an unknown job.
    pub async fn find(&self, job: JobId) -> Result<Option<JobReport>> {
        match self.client().status(JobRef { job: job.to_string() }).await {
            Err(status) if status.code() == Code::NotFound => Ok(None),
            answer => self.answer(answer).map(Some),
        }
    }

    /// Returns once the job has ended, in whichever state.
    pub async fn kill_now(&self, job: JobId, reason: Option<&str>) -> Result<JobReport> {
        let reason = reason.map_or_else(|| format!("{} ran `mr-client kill`", self.user()), Into::into);
        self.answer(self.client().kill(KillRequest { job: job.to_string(), reason }).await)
    }

    /// Oldest first, with no counters.
    pub async fn jobs(&self) -> Result<Vec<JobReport>> {
        let mut jobs = Vec::new();
        let open = async || self.client().list(Empty {}).await;
        self.read(None, open, |page| {
            jobs.extend(page.jobs);
            Ok(Continue(()))
        })
        .await?;
        Ok(jobs)
    }

    pub async fn sign_in_link(&self, job: Option<JobId>) -> Result<String> {
        let job = job.map(|job| job.to_string()).unwrap_or_default();
        Ok(self.answer(self.client().sign_in(JobRef { job }).await)?.url)
    }

    /// Joins a browser's connection to the RM's HTTP port, until either closes it.
    pub async fn tunnel(&self, browser: tokio::net::TcpStream) -> Result<()> {
        let (requests, answers) = browser.into_split();
        let chunks = self.answer(self.client().tunnel(mr_rpc::tunnel::read(requests)).await)?;
        mr_rpc::tunnel::write(chunks, answers).await.map_err(|status| self.explain(&status))
    }

    pub async fn nodes(&self) -> Result<Vec<NodeReport>> {
        Ok(self.answer(self.client().nodes(Empty {}).await)?.nodes)
    }

    /// Like `nodes`, but across lost connections.
    pub async fn nodes_with_retries(&self, observer: &dyn Observer) -> Result<Vec<NodeReport>> {
        Ok(self.retry(Some(observer), async || self.client().nodes(Empty {}).await).await?.nodes)
    }

    pub async fn queues(&self, reload: bool) -> Result<Vec<QueueReport>> {
        let mut client = self.client();
        let answer =
            if reload { client.reload_queues(Empty {}).await } else { client.queues(Empty {}).await };
        Ok(self.answer(answer)?.queues)
    }

    fn tokens(&self) -> TokensClient<Connection> {
        mr_rpc::client!(TokensClient, self.connection.clone())
    }

    pub async fn create_token(&self, account: Account) -> Result<String> {
        Ok(self.answer(self.tokens().create(account).await)?.token)
    }

    pub async fn list_tokens(&self) -> Result<Vec<Account>> {
        Ok(self.answer(self.tokens().list(Empty {}).await)?.accounts)
    }

    pub async fn revoke_token(&self, name: &str) -> Result<()> {
        self.answer(self.tokens().revoke(Account { name: name.into(), ..Account::default() }).await).map(drop)
    }

    pub async fn drain(&self, request: DrainRequest) -> Result<NodeReport> {
        self.answer(self.client().drain(request).await)
    }

    /// Each event once, in order. With `follow`, until the job ends and across lost connections.
    pub async fn events(
        &self,
        job: JobId,
        follow: Option<&dyn Observer>,
        mut each: impl FnMut(&[Event]) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let seen = Cell::new(0);
        let open = async || {
            let request = EventsRequest { job: job.to_string(), skip: seen.get(), follow: follow.is_some() };
            self.client().events(request).await
        };
        self.read(follow, open, |page| {
            seen.set(seen.get() + page.events.len() as u64);
            each(&page.events)
        })
        .await
    }

    /// Each byte of the logs whose name contains `filter` once. `follow` is as for `events`.
    pub async fn logs(
        &self,
        job: JobId,
        filter: &str,
        follow: Option<&dyn Observer>,
        mut each: impl FnMut(LogChunk) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        // A new stream starts every log again.
        let (mut passed_on, to_skip) = (HashMap::<String, usize>::new(), RefCell::new(None));
        let open = async || {
            to_skip.take();
            let request =
                LogsRequest { job: job.to_string(), filter: filter.into(), follow: follow.is_some() };
            self.client().logs(request).await
        };
        self.read(follow, open, |mut chunk| {
            if let Some(left) =
                to_skip.borrow_mut().get_or_insert_with(|| passed_on.clone()).get_mut(&chunk.name)
            {
                *left -= chunk.data.drain(..chunk.data.len().min(*left)).len();
            }
            *passed_on.entry(chunk.name.clone()).or_default() += chunk.data.len();
            if chunk.data.is_empty() { Ok(Continue(())) } else { each(chunk) }
        })
        .await
    }
}
