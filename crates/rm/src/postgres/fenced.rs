//! A leader's use of the database. Every transaction names its epoch, and all work is tried again while that lasts.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result};
use tokio_postgres::error::SqlState;
use tonic::Status;

use super::connection::Connection;
use super::server::{Server, cause, code_of, may_pass};
use crate::leadership::Leadership;
use crate::recovery_log::{Recovered, Survives};
use crate::tables::{self, Row, Sql, Value, values};

const RETRY_PAUSE: Duration = Duration::from_millis(100);
const SLOW: Duration = Duration::from_secs(2);

/// The first statement of each transaction. For a leader that has been replaced it divides by zero, which undoes the rest. Its
/// lock keeps the next leader from starting before the transaction has ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Fence {
    /// It also numbers the commit, so that one whose answer was lost is not made twice.
    Numbered,
    /// For writes that are safe to repeat, beside those of the one numbered connection.
    Shared,
}

pub struct Postgres {
    server: Arc<Server>,
    leadership: Arc<Leadership>,
    fence: Fence,
    kept_jobs: u32,
    connection: RefCell<Option<Connection>>,
    commits: Cell<u64>,
    is_in_transaction: Cell<bool>,
}

impl Postgres {
    pub fn new(server: Arc<Server>, leadership: Arc<Leadership>, fence: Fence, kept_jobs: u32) -> Self {
        let (connection, commits, is_in_transaction) = Default::default();
        Self { server, leadership, fence, kept_jobs, connection, commits, is_in_transaction }
    }

    /// Begins a leader's run.
    pub fn recover(&self) -> Result<Recovered> {
        self.transaction(Survives::Process, || {
            tables::forget_old_jobs(self).and_then(|()| tables::recover(self))
        })
    }

    /// A connection that fails is dropped, and its transaction with it.
    fn call<T>(&self, work: impl AsyncFnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let known = self.connection.take();
        let work = async {
            let mut connection = match known {
                Some(connection) => connection,
                None => Connection::new(self.server.connect().await?),
            };
            let result = work(&mut connection).await?;
            self.connection.replace(Some(connection));
            Ok(result)
        };
        let work = async {
            let mut work = std::pin::pin!(work);
            if let Ok(result) = tokio::time::timeout(SLOW, &mut work).await {
                return result;
            }
            self.leadership
                .set_trouble(Some("a statement has not ended; it may wait for a lock or a replica".into()));
            work.await.inspect(|_| self.leadership.set_trouble(None))
        };
        self.server.runtime.block_on(async {
            tokio::select! {
                biased;
                reason = self.leadership.ended() => Err(Status::unavailable(format!("this RM no longer leads: {reason}")).into()),
                result = work => result,
            }
        })
    }

    /// `work` is told whether it has been tried before.
    fn retrying<T>(&self, mut work: impl FnMut(bool) -> Result<T>) -> Result<T> {
        let mut is_retry = false;
        loop {
            match work(is_retry) {
                Err(error) if may_pass(&error) || is_fenced(&error) => {
                    // A connection may have ended long ago, with the server's last restart.
                    if std::mem::replace(&mut is_retry, true) {
                        self.leadership.set_trouble(Some(cause(&error)));
                        std::thread::sleep(RETRY_PAUSE);
                    }
                }
                Err(error) if error.is::<tokio_postgres::Error>() => return Err(Error::msg(cause(&error))),
                result => {
                    if is_retry && result.is_ok() {
                        self.leadership.set_trouble(None);
                    }
                    return result;
                }
            }
        }
    }

    /// After a failure: whether the commit with this number was made after all.
    fn has_committed(&self, number: u64) -> Result<bool> {
        // The lock waits for a transaction whose connection the server has yet to find broken.
        let rows = self.call(async |connection| {
            connection.query("SELECT cluster, batch FROM last_run FOR SHARE", &[]).await
        })?;
        let (epoch, last) =
            rows.first().map_or(Ok((0, 0)), |row| anyhow::Ok((row.number(0)?, row.number(1)?)))?;
        if epoch != self.leadership.epoch {
            self.leadership.end("another RM has taken over");
        } else if self.fence == Fence::Numbered && last + 1 < number {
            self.leadership.end("the database has lost its latest commits, as after a failover to a replica");
        }
        Ok(self.fence == Fence::Numbered && (epoch, last) == (self.leadership.epoch, number))
    }

    fn begin(&self, number: u64) -> Result<()> {
        self.run("BEGIN", &[])?;
        let epoch = self.leadership.epoch;
        match self.fence {
            Fence::Numbered => self.run(
                "UPDATE last_run SET batch = ?2::bigint / (cluster = ?1 AND batch + 1 = ?2)::integer",
                values![epoch, number],
            ),
            Fence::Shared => self.run(
                "SELECT 1 / count(*) FROM (SELECT FROM last_run WHERE cluster = ?1 FOR KEY SHARE) AS own",
                values![epoch],
            ),
        }
    }
}

fn is_fenced(error: &Error) -> bool {
    code_of(error) == Some(&SqlState::DIVISION_BY_ZERO)
}

impl Sql for Postgres {
    fn run(&self, statement: &str, values: &[Value]) -> Result<()> {
        self.call(async |connection| connection.send(statement, values).await)
    }

    fn rows(&self, query: &str, values: &[Value]) -> Result<Vec<Row>> {
        let ask = |_| self.call(async |connection| connection.query(query, values).await);
        if self.is_in_transaction.get() { ask(false) } else { self.retrying(ask) }
    }

    /// Every commit is durable, since the database may crash while the RM and its AMs live on.
    fn transaction<T>(&self, _: Survives, work: impl Fn() -> Result<T>) -> Result<T> {
        let (number, mut sent) = (self.commits.get() + 1, None);
        self.is_in_transaction.set(true);
        let committed = self.retrying(|is_retry| {
            if is_retry && self.has_committed(number)? {
                return Ok(());
            }
            self.begin(number)?;
            sent = Some(work().inspect_err(|_| drop(self.connection.take()))?);
            self.run("COMMIT", &[])?;
            self.call(async |connection| connection.finish().await)
        });
        self.is_in_transaction.set(false);
        committed.inspect(|()| self.commits.set(number))?;
        sent.ok_or_else(|| Error::msg("something else has written with this RM's epoch"))
    }

    fn kept_jobs(&self) -> u32 {
        self.kept_jobs
    }
}

impl fmt::Display for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.server.fmt(f)
    }
}
