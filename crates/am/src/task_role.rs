//! A task's container: it calls its AM, runs the attempt that it is given, and reports.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use mr_core::ids::{JobId, NodeId};
use mr_core::job::JobSpec;
use mr_core::layout::ContainerEnv;
use mr_engine::Resolve;
use mr_proto::task_command::Command;
use mr_proto::task_message::Message;
use mr_proto::tasks_client::TasksClient;
use mr_proto::{Assignment, Hello, TaskEnd, TaskMessage};
use mr_rpc::channel::{self, Backoff};
use mr_rpc::token::Token;
use mr_storage::Staging;
use tokio::sync::watch;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::WatchStream;
use tonic::{Code, Status};

use crate::attempt::{Attempt, JobContext, Site, Worker};
use crate::feed::{MapFeed, MapOutput};

/// How long a task tries to reach its AM.
const PATIENCE: Duration = Duration::from_secs(15);

pub async fn run(env: &ContainerEnv, token: &Token, site: Site, resolve: Resolve) -> Result<()> {
    let mut client = mr_rpc::client!(TasksClient, channel::connect_to_master(&env.parent, token)?);
    // Only the latest progress matters, and the end comes last, so one value is the whole outbox.
    // A failed fetch whose report is overwritten is reported again by the next try.
    let latest = watch::Sender::new(None);
    let maps = watch::Sender::new(Vec::new());
    let mut site = Some(site);
    let (mut backoff, mut last_heard) = (Backoff::default(), Instant::now());
    loop {
        let hello = Hello { container: env.container.to_string(), node: env.node.to_string() };
        let messages = tokio_stream::once(Message::Hello(hello))
            .chain(WatchStream::new(latest.subscribe()).filter_map(|message| message))
            .map(|message| TaskMessage { message: Some(message) });
        let status = match client.work(messages).await {
            Err(status) => status,
            Ok(commands) => {
                let mut commands = commands.into_inner();
                let status = loop {
                    match commands.message().await.map(|next| next.map(|next| next.command)) {
                        Ok(Some(Some(Command::Assignment(assignment)))) => {
                            if let Some(site) = site.take() {
                                let attempt = accept(env.container.job, assignment, site, resolve)?;
                                tokio::spawn(work(attempt, maps.subscribe(), latest.clone()));
                            }
                        }
                        Ok(Some(Some(Command::Maps(page)))) => maps.send_modify(|all| {
                            all.extend(page.outputs.into_iter().map(|output| {
                                Some(MapOutput {
                                    attempt: output.attempt.unwrap_or_default().into(),
                                    order: output.order,
                                    node: (!output.node.is_empty()).then(|| NodeId::new(&output.node)),
                                })
                            }));
                        }),
                        Ok(Some(Some(Command::Stop(_)))) => return Ok(()),
                        Ok(Some(None)) => {}
                        Ok(None) => break Status::unavailable("it ended the call"),
                        Err(status) => break status,
                    }
                };
                (backoff, last_heard) = (Backoff::default(), Instant::now());
                status
            }
        };
        if status.code() == Code::FailedPrecondition {
            return Ok(());
        }
        if !channel::is_broken(&status) || last_heard.elapsed() > PATIENCE {
            bail!(
                "the task cannot reach its AM at {}: {}\nhint: nodes must reach each other at their --advertise names",
                env.parent,
                channel::describe(&status)
            );
        }
        backoff.wait().await;
    }
}

fn accept(id: JobId, assignment: Assignment, site: Site, resolve: Resolve) -> Result<Attempt> {
    let Assignment { attempt, spec, maps, staging, split, boundaries } = assignment;
    let spec = JobSpec::try_from(spec.unwrap_or_default())?;
    let staging = staging.as_deref().map(mr_proto::decode_location).transpose()?;
    let staging = staging.map(|location| Staging::at(&location, &spec.properties)).transpose()?;
    Ok(Attempt {
        id: attempt.context("the assignment names no attempt")?.into(),
        job: Arc::new(JobContext { id, logic: resolve(&spec)?, spec, maps, boundaries, staging }),
        site: site.into(),
        split: split.map(TryInto::try_into).transpose()?,
        control: Arc::default(),
    })
}

async fn work(attempt: Attempt, maps: MapFeed, latest: watch::Sender<Option<Message>>) {
    let on_progress = |progress| drop(latest.send_replace(Some(Message::Progress(progress))));
    let report = attempt.run(&Worker::spawn(), maps, on_progress).await;
    latest.send_replace(Some(Message::End(TaskEnd {
        result: Some(report.result.into()),
        has_log: report.has_log,
    })));
}
