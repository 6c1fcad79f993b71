//! What outlives the RM. One thread owns the database, so the event loop never waits for the disk.

mod database;
mod migration;
mod reads;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::mpsc;
use std::{io, iter, mem, thread};

use anyhow::{Error, Result, anyhow};
use tokio::sync::{oneshot, watch};
use tonic::Status;

pub use database::{Database, EntryCount, Write};
pub use reads::{Recovered, RecoveredJob};

/// The most requests that share a transaction.
const MAX_GROUP: usize = 1000;

/// Numbers the batches of writes, from 1. A batch is stored whole or not at all, and in order.
pub type Batch = u64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Survives {
    /// The death of the RM.
    #[default]
    Process,
    /// A power cut too, as does everything before it. It costs a sync.
    Machine,
}

enum Request {
    Write(Batch, Vec<Write>, Survives),
    Read(Box<dyn FnOnce(&Database) + Send>),
    Close,
}

pub struct Store {
    requests: mpsc::Sender<Request>,
    committed: watch::Receiver<Batch>,
    open: (Vec<Write>, Survives),
    sent: Batch,
}

impl Store {
    /// The receiver gets the error of the first write that fails. Nothing is stored or read after it.
    pub fn start(database: Database) -> io::Result<(Self, oneshot::Receiver<Error>)> {
        let ((requests, inbox), (tell, committed)) = (mpsc::channel(), watch::channel(0));
        let (fail, failure) = oneshot::channel();
        thread::Builder::new().name("store".into()).spawn(move || {
            if let Err(error) = serve(database, &inbox, &tell) {
                let _ = fail.send(error);
            }
        })?;
        Ok((Self { requests, committed, open: Default::default(), sent: 0 }, failure))
    }

    /// Adds to the open batch, and gives its number.
    pub fn write(&mut self, write: Write, survives: Survives) -> Batch {
        self.open.0.push(write);
        self.open.1 = self.open.1.max(survives);
        self.latest()
    }

    /// The batch of the latest write.
    pub fn latest(&self) -> Batch {
        self.sent + Batch::from(!self.open.0.is_empty())
    }

    pub fn close_batch(&mut self) {
        if !self.open.0.is_empty() {
            let (writes, survives) = mem::take(&mut self.open);
            self.sent += 1;
            // If the thread has ended, its error is on the way to stop the RM.
            let _ = self.requests.send(Request::Write(self.sent, writes, survives));
        }
    }

    /// Stores the closed batches, and folds the write-ahead log into the file. The receiver that `start`
    /// gave then resolves.
    pub fn close(&self) {
        let _ = self.requests.send(Request::Close);
    }

    pub fn committed(&self) -> watch::Receiver<Batch> {
        self.committed.clone()
    }

    /// Resolves once all but the last `backlog` of the closed batches are committed.
    pub fn caught_up(&self, backlog: Batch) -> impl Future<Output = Result<(), Status>> + use<> {
        let (mut committed, wanted) = (self.committed(), self.sent.saturating_sub(backlog));
        async move { committed.wait_for(|batch| *batch >= wanted).await.map(drop).map_err(|_| stopping()) }
    }

    /// The query sees every batch that is closed by now, and nothing that is not committed.
    pub fn read<T: Send + 'static, Q: FnOnce(&Database) -> Result<T> + Send + 'static>(
        &self,
        query: Q,
    ) -> impl Future<Output = Result<T, Status>> + use<T, Q> {
        let (reply, answer) = oneshot::channel();
        let _ = self.requests.send(Request::Read(Box::new(|database| {
            let _ = reply.send(query(database).map_err(|error| {
                Status::data_loss(format!(
                    "the RM cannot read {:?}: {error}\nhint: check the disk of its --state-dir",
                    database.path
                ))
            }));
        })));
        async { answer.await.map_err(|_| stopping())? }
    }
}

fn stopping() -> Status {
    Status::unavailable("the RM is stopping")
}

/// Whatever arrives during one commit shares the next.
fn serve(mut database: Database, inbox: &mpsc::Receiver<Request>, tell: &watch::Sender<Batch>) -> Result<()> {
    let mut is_open = true;
    while is_open && let Ok(first) = inbox.recv() {
        let (mut writes, mut reads, mut survives, mut last) =
            (Vec::new(), Vec::new(), Survives::Process, None);
        for request in iter::once(first).chain(inbox.try_iter()).take(MAX_GROUP) {
            match request {
                Request::Write(batch, more, wanted) => {
                    writes.extend(more);
                    (survives, last) = (survives.max(wanted), Some(batch));
                }
                Request::Read(read) => reads.push(read),
                Request::Close => is_open = false,
            }
        }
        let cannot_write = |path: &Path, error: Error| {
            anyhow!(
                "cannot write to {path:?}: {error}\n\
                 hint: make room on its disk or repair it, and start mr-rm again; its jobs go on from there"
            )
        };
        if let Some(batch) = last {
            database.commit(writes, survives).map_err(|error| cannot_write(&database.path, error))?;
            tell.send_replace(batch);
        }
        reads.into_iter().for_each(|read| read(&database));
        if database.has_stale_secrets.take() {
            database.empty_log().map_err(|error| cannot_write(&database.path, error))?;
        }
    }
    Ok(())
}
