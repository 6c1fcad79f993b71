//! The thread that owns the RM's stored state, so that the event loop never waits for the disk.

use std::fmt::Display;
use std::sync::mpsc;
use std::{io, iter, mem, thread};

use anyhow::{Error, Result, anyhow};
use tokio::sync::{oneshot, watch};
use tonic::Status;

use crate::history::History;
use crate::recovery_log::{RecoveryLog, Survives, Write};

/// It displays as the place that it is in.
pub trait Backend: RecoveryLog + History + Display + Send {}

/// The most requests that share a transaction.
const MAX_GROUP: usize = 1000;

/// Numbers the batches of writes, from 1. A batch is stored whole or not at all, and in order.
pub type Batch = u64;

type Query = Box<dyn FnOnce(&dyn Backend) + Send>;

enum Request {
    Write(Batch, Vec<Write>, Survives),
    Read(Query),
    Close,
}

pub struct Database {
    requests: mpsc::Sender<Request>,
    committed: watch::Receiver<Batch>,
    open: (Vec<Write>, Survives),
    sent: Batch,
    /// The batch that the scheduler's commands wait for.
    pub barrier: Batch,
}

impl Database {
    /// The receiver gets the error of the first write that fails. Nothing is stored or read after it.
    pub fn start(backend: Box<dyn Backend>) -> io::Result<(Self, oneshot::Receiver<Error>)> {
        let ((requests, inbox), (tell, committed)) = (mpsc::channel(), watch::channel(0));
        let (fail, failure) = oneshot::channel();
        thread::Builder::new().name("database".into()).spawn(move || {
            if let Err(error) = serve(backend, &inbox, &tell) {
                let _ = fail.send(error);
            }
        })?;
        Ok((Self { requests, committed, open: Default::default(), sent: 0, barrier: 0 }, failure))
    }

    /// Adds to the open batch.
    pub fn write(&mut self, write: Write, survives: Survives) {
        self.open.0.push(write);
        self.open.1 = self.open.1.max(survives);
    }

    /// No later command goes out before this is stored.
    pub fn write_first(&mut self, write: Write, survives: Survives) {
        self.write(write, survives);
        self.barrier = self.latest();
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

    /// Stores the closed batches. The receiver that `start` gave then resolves.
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
    pub fn read<T: Send + 'static, Q: FnOnce(&dyn Backend) -> Result<T> + Send + 'static>(
        &self,
        query: Q,
    ) -> impl Future<Output = Result<T, Status>> + use<T, Q> {
        let (reply, answer) = oneshot::channel();
        let _ = self.requests.send(Request::Read(Box::new(|backend| {
            let _ = reply.send(query(backend).map_err(|error| {
                error.downcast().unwrap_or_else(|error| {
                    Status::data_loss(format!(
                        "the RM cannot read {backend}: {error}\nhint: check the disk that holds it"
                    ))
                })
            }));
        })));
        async { answer.await.map_err(|_| stopping())? }
    }
}

fn stopping() -> Status {
    Status::unavailable("the RM is stopping")
}

/// Whatever arrives during one commit shares the next.
fn serve(
    mut backend: Box<dyn Backend>,
    inbox: &mpsc::Receiver<Request>,
    tell: &watch::Sender<Batch>,
) -> Result<()> {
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
        let cannot_write = |backend: &dyn Backend, error: Error| {
            anyhow!(
                "cannot write to {backend}: {error}\n\
                 hint: make room on its disk or repair it, and start mr-rm again; its jobs go on from there"
            )
        };
        if let Some(batch) = last {
            backend.commit(writes, survives).map_err(|error| cannot_write(&*backend, error))?;
            tell.send_replace(batch);
        }
        reads.into_iter().for_each(|read| read(&*backend));
        backend.tidy().map_err(|error| cannot_write(&*backend, error))?;
    }
    Ok(())
}
