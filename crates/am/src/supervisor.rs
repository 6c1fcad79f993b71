//! Whom an AM's state machine answers to: the RM, or the client of a local job, which agrees to all that it proposes.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mr_core::ids::JobId;
use mr_job::master::{Journal, Master};
use mr_proto::master_command::Command;
use mr_proto::master_message::Message;
use mr_proto::masters_client::MastersClient;
use mr_proto::{Empty, JournalRequest, MasterCommand, MasterMessage, Progress};
use mr_rpc::channel::{self, Backoff, Connection};
use mr_rpc::heartbeat::Heartbeats;
use mr_rpc::link::{Link, LinkEvent};
use mr_rpc::token::Token;
use tokio::sync::watch;
use tonic::Status;
use tracing::{info, warn};

/// How long an AM goes on without its RM.
const PATIENCE: Duration = Duration::from_secs(360);

pub enum Supervisor {
    Client(watch::Sender<Progress>, VecDeque<Command>),
    Rm(Box<Rm>),
}

pub struct Rm {
    job: JobId,
    client: MastersClient<Connection>,
    link: Link<MasterMessage, MasterCommand>,
    is_lost: bool,
}

impl Supervisor {
    pub fn rm(job: JobId, address: &str, token: &Token) -> Result<Self> {
        let heartbeats = Heartbeats::new(|| MasterMessage { message: Some(Message::Heartbeat(Empty {})) })?;
        let client =
            mr_rpc::client!(MastersClient, heartbeats.on_their_thread(|| channel::connect(address, token))?);
        let caller = client.clone();
        let link = Link::new(move |messages| {
            let mut caller = caller.clone();
            async move { caller.attach(messages).await }
        });
        Ok(Self::Rm(Box::new(Rm { job, client, link: link.with_heartbeats(heartbeats), is_lost: false })))
    }

    pub fn send(&mut self, message: Message) {
        match (self, message) {
            (Self::Rm(rm), message) => rm.send(message),
            (Self::Client(client, _), Message::Progress(progress)) => drop(client.send_replace(progress)),
            (Self::Client(_, answers), Message::Propose(proposal)) => {
                answers.push_back(Command::Verdict(proposal))
            }
            (Self::Client(_, answers), Message::Finish(_)) => {
                answers.push_back(Command::FinishStored(Empty {}))
            }
            (Self::Client(..), _) => {}
        }
    }

    /// Fails if the RM disowns this AM or stays away. To abandon the call loses nothing.
    pub async fn next_command(&mut self, master: &Master) -> Result<Command> {
        match self {
            Self::Rm(rm) => rm.next_command(master).await,
            Self::Client(_, answers) => match answers.pop_front() {
                Some(answer) => Ok(answer),
                None => std::future::pending().await,
            },
        }
    }

    /// Tries for as long as the AM does.
    pub fn read_journal(&self) -> impl Future<Output = Result<Journal>> + use<> {
        let rm = if let Self::Rm(rm) = self { Some((rm.job, rm.client.clone())) } else { None };
        async move {
            let Some((job, mut client)) = rm else { return Ok(Journal::default()) };
            let mut backoff = Backoff::default();
            loop {
                let read = async {
                    let mut pages =
                        client.read_journal(JournalRequest { job: job.to_string() }).await?.into_inner();
                    let mut journal = Journal::default();
                    while let Some(page) = pages.message().await? {
                        page.records.iter().try_for_each(|record| journal.read(record))?;
                    }
                    anyhow::Ok(journal)
                };
                match read.await {
                    Err(error) if error.downcast_ref::<Status>().is_some_and(channel::is_broken) => {
                        backoff.wait().await
                    }
                    result => return result,
                }
            }
        }
    }
}

impl Rm {
    fn send(&self, message: Message) {
        self.link.send(MasterMessage { message: Some(message) });
    }

    async fn next_command(&mut self, master: &Master) -> Result<Command> {
        loop {
            match self.link.next().await {
                LinkEvent::Opened => master.greeting().into_iter().for_each(|message| self.send(message)),
                LinkEvent::Received(MasterCommand { command }) => {
                    if std::mem::take(&mut self.is_lost) {
                        info!(job = %self.job, "reached the RM again");
                    }
                    return command.context("the RM's command is of no known kind");
                }
                LinkEvent::Broken { status, .. } => {
                    let cause = channel::describe(&status);
                    ensure!(channel::is_broken(&status), "the RM refused this AM: {cause}");
                    ensure!(
                        self.link.outage() <= PATIENCE,
                        "the AM could not reach the RM for {} s: {cause}",
                        PATIENCE.as_secs()
                    );
                    if !std::mem::replace(&mut self.is_lost, true) {
                        warn!(job = %self.job, cause, "cannot reach the RM; trying again");
                    }
                }
            }
        }
    }
}
