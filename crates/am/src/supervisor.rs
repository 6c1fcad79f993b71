//! Whom a driver answers to: the client of a local job, or the RM.

use mr_core::ids::JobId;
use mr_job::Input;
use mr_os::process::now;
use mr_proto::{Entry, Event, Finish, Progress, entry};
use tokio::sync::{mpsc, watch};
use tracing::info;

use crate::rm_link::RmLink;

/// What reaches the driver. The queue holds at most a few for each open container.
pub enum Notice {
    Job(Input),
    TaskLogged,
    Verdict(Finish),
}

pub type Inbox = mpsc::UnboundedSender<Notice>;

pub enum Peer {
    Client(watch::Sender<Progress>),
    Rm(RmLink),
}

pub struct Supervisor {
    job: JobId,
    pub peer: Peer,
    pub inbox: Inbox,
    pub notices: mpsc::UnboundedReceiver<Notice>,
    /// `None` in an AM that only finishes the job, so that its predecessor's stands.
    pub progress: Option<Progress>,
    entries: Vec<Entry>,
}

impl Supervisor {
    pub fn new(job: JobId, peer: Peer, (inbox, notices): (Inbox, mpsc::UnboundedReceiver<Notice>)) -> Self {
        Self { job, peer, inbox, notices, progress: None, entries: Vec::new() }
    }

    pub fn progress(&mut self) -> &mut Progress {
        self.progress.get_or_insert_default()
    }

    pub fn add_event(&mut self, event: Event) {
        self.entries.push(Entry { entry: Some(entry::Entry::Event(event)) });
    }

    /// An event of the job as a whole, and its log line.
    pub fn note(&mut self, what: &str, details: String) {
        info!(job = %self.job, reason = details, "{what}");
        self.add_event(Event::of_job(now(), what, details));
    }

    /// A local job has no successor, so `records` is then not even looked at.
    pub fn add_records(&mut self, records: impl Iterator<Item = Vec<u8>>) {
        if let Peer::Rm(_) = self.peer {
            self.entries.extend(records.map(|record| Entry { entry: Some(entry::Entry::Record(record)) }));
        }
    }

    pub fn report(&mut self) {
        let (progress, entries) = (self.progress.clone(), std::mem::take(&mut self.entries));
        match &self.peer {
            Peer::Client(client) => drop(client.send_replace(progress.unwrap_or_default())),
            Peer::Rm(rm) => rm.report(progress, entries),
        }
    }

    /// Resolves, with the reason, if the job is killed while no task runs.
    pub async fn killed(&mut self) -> String {
        loop {
            if let Some(Notice::Job(Input::Kill(reason))) = self.notices.recv().await {
                return reason;
            }
        }
    }

    /// How the job is to end. Once this returns, any later AM of the job would be told the same.
    pub async fn verdict(&mut self, proposal: Finish) -> Finish {
        self.report();
        let Peer::Rm(rm) = &self.peer else { return proposal };
        rm.propose(proposal.clone());
        loop {
            match self.notices.recv().await {
                // After a failure to publish, the verdict before it may still be repeated.
                Some(Notice::Verdict(verdict)) if proposal.is_success() || !verdict.is_success() => {
                    return verdict;
                }
                _ => {}
            }
        }
    }
}
