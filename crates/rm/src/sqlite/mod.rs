//! The RM's state in one SQLite file, and the opening of it.

mod migrations;
mod reads;
#[cfg(test)]
mod tests;
mod writes;

use std::cell::Cell;
use std::fmt;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use migrations::MIGRATIONS;
use mr_core::Millis;
use mr_core::ids::JobId;
use rusqlite::{Connection, ErrorCode, Row, Transaction, TransactionBehavior};

use tracing::warn;

use crate::database::Backend;
use crate::history::Page;
use crate::recovery_log::{Recovered, RecoveryLog, Survives, Write};

const FILE_NAME: &str = "state.sqlite";
/// The version of `schema.sql`, and of what its rows mean.
const FORMAT: i32 = MIGRATIONS.len() as i32 + 1;
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"mrRM");
/// What a start depends on. To check the events too would make it as slow as the history is long.
const CHECKED_TABLES: [&str; 7] =
    ["last_run", "nodes", "jobs", "job_nodes", "submissions", "masters", "journal"];
/// After a burst, the write-ahead log shrinks back to this.
const MAX_IDLE_LOG_BYTES: i32 = 16 << 20;
/// Room for every statement in use.
const CACHED_STATEMENTS: usize = 64;

pub struct Sqlite {
    connection: Connection,
    path: PathBuf,
    kept_jobs: u32,
    /// Set once secrets have been deleted, until `empty_log` is due.
    has_stale_secrets: Cell<bool>,
}

impl Sqlite {
    /// Begins a run of the RM, which keeps the `kept_jobs` that ended last.
    pub fn open(state_dir: &Path, kept_jobs: u32, now: Millis) -> Result<(Self, Recovered)> {
        // SQLite would read a relative path that starts with `file:` as a URI.
        let path = std::path::absolute(state_dir.join(FILE_NAME))?;
        let open = || {
            // Jobs' settings may hold secrets. SQLite gives its other files the mode of this one.
            File::options().append(true).create(true).mode(0o600).open(&path)?;
            let mut database = Self {
                connection: Connection::open(&path)?,
                path: path.clone(),
                kept_jobs,
                has_stale_secrets: Cell::new(false),
            };
            let format = database.check()?;
            let recovered = database.begin_run(format, now)?;
            mr_os::files::sync_folder(File::open(state_dir)?)?;
            database.connection.busy_handler(Some(wait_for_lock))?;
            anyhow::Ok((database, recovered))
        };
        open().map_err(|error| {
            let code = error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
            let hint = match (error.downcast_ref(), code) {
                (Some(Unusable::Newer(_)), _) => "run that release of mr-rm, or pass another --state-dir",
                (Some(Unusable::Foreign), _) => "pass another --state-dir",
                (Some(Unusable::Damaged(_)), _)
                | (_, Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)) => {
                    "restore the folder from a backup, or move it away to start with no jobs and no history"
                }
                (_, Some(ErrorCode::DatabaseBusy)) => {
                    "another program, such as a backup, holds its lock; start again when that is done"
                }
                _ => "check its permissions and the room on its disk, or pass another --state-dir",
            };
            anyhow!("cannot use {path:?}: {error}\nhint: {hint}")
        })
    }

    /// The file's format, or 0 if it is new. It only reads, so that a file that is refused stays as it was.
    fn check(&self) -> Result<i32> {
        let number = |query| self.connection.query_row(query, [], |row| row.get::<_, i32>(0));
        let (application, format) = (number("PRAGMA application_id")?, number("PRAGMA user_version")?);
        match (application, format, number("SELECT count(*) FROM sqlite_schema")?) {
            (0, 0, 0) => return Ok(0),
            (APPLICATION_ID, 1..=FORMAT, _) => {}
            (APPLICATION_ID, _, _) if format > FORMAT => bail!(Unusable::Newer(format)),
            _ => bail!(Unusable::Foreign),
        }
        for table in CHECKED_TABLES {
            let finding: String =
                self.connection.query_row(&format!("PRAGMA quick_check({table})"), [], |row| row.get(0))?;
            ensure!(finding == "ok", Unusable::Damaged(mr_core::text::one_line(&finding)));
        }
        Ok(format)
    }

    fn begin_run(&mut self, format: i32, now: Millis) -> Result<Recovered> {
        self.connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
        self.connection.pragma_update(None, "journal_mode", "WAL")?;
        self.connection.pragma_update(None, "journal_size_limit", MAX_IDLE_LOG_BYTES)?;
        self.connection.pragma_update(None, "fullfsync", true)?;
        // Otherwise the secrets of an ended job would stay in the file's free pages.
        self.connection.pragma_update(None, "secure_delete", true)?;
        if format == 1 {
            // Those that are there already go only with a new copy of the file.
            self.connection.execute_batch("VACUUM")?;
        }
        let recovered = self.transaction(Survives::Machine, |this| {
            if format == 0 {
                this.connection.execute_batch(include_str!("schema.sql"))?;
                this.connection.pragma_update(None, "application_id", APPLICATION_ID)?;
            }
            for migrate in MIGRATIONS.iter().skip(usize::try_from(format - 1).unwrap_or(usize::MAX)) {
                migrate(&this.connection).map_err(|error| Unusable::Damaged(error.to_string()))?;
            }
            if format != FORMAT {
                this.connection.pragma_update(None, "user_version", FORMAT)?;
            }
            this.run("UPDATE last_run SET cluster = max(cluster + 1, ?)", [now])?;
            this.forget_old_jobs()?;
            Ok(this.recover().map_err(|error| Unusable::Damaged(error.to_string()))?)
        })?;
        if format != 0 {
            self.empty_log()?;
        }
        Ok(recovered)
    }

    /// The write-ahead log keeps old pages, and the file keeps its own until the log is folded into it.
    /// Another program's reading keeps that from happening, and is not waited for: a later commit tries again.
    fn empty_log(&mut self) -> Result<()> {
        self.connection.busy_timeout(Duration::ZERO)?;
        let is_busy = self.connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?;
        self.has_stale_secrets.set(is_busy);
        Ok(self.connection.busy_handler(Some(wait_for_lock))?)
    }

    fn transaction<T>(&mut self, survives: Survives, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        // With a write-ahead log, FULL syncs it at each commit, and NORMAL only at checkpoints.
        let level = if survives == Survives::Machine { "FULL" } else { "NORMAL" };
        self.connection.pragma_update(None, "synchronous", level)?;
        // One that began by reading could not wait for the lock when it came to write.
        let transaction = Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)?;
        let result = work(self)?;
        transaction.commit()?;
        Ok(result)
    }
}

/// Another program, such as a backup, holds the lock. Running jobs go on meanwhile, and all else waits.
fn wait_for_lock(tries: i32) -> bool {
    const TRIES_A_SECOND: i32 = 20;
    if tries % (60 * TRIES_A_SECOND) == TRIES_A_SECOND {
        warn!(seconds = tries / TRIES_A_SECOND, "waiting for another program to unlock {FILE_NAME}");
    }
    std::thread::sleep(Duration::from_secs(1) / TRIES_A_SECOND as u32);
    true
}

impl RecoveryLog for Sqlite {
    fn commit(&mut self, writes: Vec<Write>, survives: Survives) -> Result<()> {
        self.transaction(survives, |this| writes.into_iter().try_for_each(|write| this.apply(write)))
    }

    fn tidy(&mut self) -> Result<()> {
        if self.has_stale_secrets.get() { self.empty_log() } else { Ok(()) }
    }

    fn find_nonce(&self, nonce: &str) -> Result<Option<JobId>> {
        let id = |row: &Row| Ok(row.get::<_, String>(0)?.parse()?);
        Ok(self.all("SELECT id FROM jobs WHERE nonce = ?", [nonce], id)?.pop())
    }

    fn journal(&self, job: JobId, from: u64) -> Result<Page<Vec<u8>>> {
        let query = "SELECT position, record FROM journal WHERE job = ? AND position >= ? ORDER BY position";
        self.page(query, (job.to_string(), from), |row| Ok(row.get(1)?))
    }
}

impl fmt::Display for Sqlite {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:?}", self.path)
    }
}

impl Backend for Sqlite {}

#[derive(Debug, thiserror::Error)]
enum Unusable {
    #[error("a newer release wrote it, in format {0}, and this one reads up to format {FORMAT}")]
    Newer(i32),
    #[error("it is the database of another program")]
    Foreign,
    #[error("it is damaged ({0})")]
    Damaged(String),
}
