//! A task's container: it calls its AM, and is a slot for the attempts that it is given.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use mr_core::container_env::ContainerEnv;
use mr_core::job::JobSpec;
use mr_engine::Resolve;
use mr_proto::task_command::Command;
use mr_proto::task_message::Message;
use mr_proto::tasks_client::TasksClient;
use mr_proto::{Hello, TaskCommand, TaskMessage};
use mr_rpc::channel;
use mr_rpc::link::{Link, LinkEvent};
use mr_rpc::token::Token;
use mr_storage::Staging;
use tokio::sync::{mpsc, watch};
use tonic::Code;

use crate::attempt::{Host, JobContext};
use crate::feed;
use crate::slot::{self, Assigner, Assignment};

/// How long a task tries to reach its AM.
const PATIENCE: Duration = Duration::from_secs(15);

pub async fn run(env: &ContainerEnv, token: &Token, host: Arc<Host>, resolve: Resolve) -> Result<()> {
    let client = mr_rpc::client!(TasksClient, channel::connect_to_master(&env.parent, token)?);
    let mut link = Link::new(move |messages| {
        let mut client = client.clone();
        async move { client.work(messages).await }
    });
    let (slot, mut maps) = (Assigner::new(None), watch::Sender::default());
    let (tell, mut reports) = mpsc::unbounded_channel();
    let (mut tell, mut last_end) = (Some(tell), None);
    let hello = Message::Hello(Hello { container: env.container.to_string(), node: env.node.to_string() });
    loop {
        let event = tokio::select! {
            event = link.next() => event,
            Some(report) = reports.recv() => {
                // Progress that is lost is followed by more, and a failed fetch by another try.
                last_end = matches!(report, Message::End(_)).then(|| report.clone());
                link.send(TaskMessage { message: Some(report) });
                continue;
            }
        };
        match event {
            // The last attempt's end may have been lost with the old stream.
            LinkEvent::Opened => {
                for message in [&hello].into_iter().chain(&last_end) {
                    link.send(TaskMessage { message: Some(message.clone()) });
                }
            }
            LinkEvent::Received(TaskCommand { command }) => {
                match command.context("the AM's command is of no known kind")? {
                    Command::Job(job) if let Some(tell) = tell.take() => {
                        let job = Arc::new(read_job(env, job, resolve)?);
                        let tell = move |report| drop(tell.send(report));
                        tokio::spawn(slot::run(job, host.clone(), slot.subscribe(), tell));
                    }
                    Command::Job(_) => {}
                    Command::Assignment(mr_proto::Assignment { attempt, split, schema }) => {
                        let attempt = attempt.context("the assignment names no attempt")?.into();
                        if slot.borrow().as_ref().is_none_or(|current| current.attempt != attempt) {
                            maps = watch::Sender::default();
                            let split = split.map(TryInto::try_into).transpose()?;
                            slot.send_replace(Some(Assignment {
                                attempt,
                                node: env.node.clone(),
                                split,
                                schema,
                                maps: maps.subscribe(),
                            }));
                        }
                    }
                    Command::Maps(page) => maps.send_modify(|all| all.extend(feed::decode_page(page))),
                    Command::Stop(_) => return Ok(()),
                }
            }
            LinkEvent::Broken { status, .. } if status.code() == Code::FailedPrecondition => return Ok(()),
            LinkEvent::Broken { status, .. } if !channel::is_broken(&status) || link.outage() > PATIENCE => {
                bail!(
                    "the task cannot reach its AM at {}: {}\nhint: nodes must reach each other at their --advertise names",
                    env.parent,
                    channel::describe(&status)
                )
            }
            LinkEvent::Broken { .. } => {}
        }
    }
}

fn read_job(env: &ContainerEnv, job: mr_proto::JobContext, resolve: Resolve) -> Result<JobContext> {
    let mr_proto::JobContext { spec, maps, staging, boundaries } = job;
    let spec = JobSpec::try_from(spec.unwrap_or_default())?;
    let staging = staging.map(|bytes| Staging::at(&mr_proto::decode_location(&bytes)?, &spec.properties));
    let (logic, staging) = (resolve(&spec)?, staging.transpose()?);
    Ok(JobContext { id: env.container.job, logic, spec, maps, boundaries, staging })
}
