//! The RM's state in one SQLite file, and the opening of it.

mod migrations;

#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::fmt;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use migrations::MIGRATIONS;
use mr_core::Millis;
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{Connection, ErrorCode, ToSql, Transaction, TransactionBehavior, params_from_iter};
use tracing::warn;

use crate::recovery_log::{Recovered, Survives};
use crate::tables::{self, FORMAT, Row, Sql, Value, values};

pub const FILE_NAME: &str = "state.sqlite";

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
    pub fn open(state_dir: &Path, kept_jobs: u32, now: Millis) -> Result<(Self, Recovered), CannotOpen> {
        let path = state_dir.join(FILE_NAME);
        // SQLite would read a relative path that starts with `file:` as a URI.
        let path = std::path::absolute(&path).map_err(|error| CannotOpen { path, cause: error.into() })?;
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
        open().map_err(|cause| CannotOpen { path, cause })
    }

    /// Copies the state of an RM, which may be running, into another folder.
    pub fn snapshot(state_dir: &Path, into: &Path) -> Result<()> {
        let [from, to] = [state_dir, into].map(|folder| std::path::absolute(folder.join(FILE_NAME)));
        let (from, to) = (from?, to?);
        ensure!(from.exists(), "there is no {from:?}\nhint: pass the RM's own --state-dir");
        File::options().write(true).create_new(true).mode(0o600).open(&to)?;
        let source = Connection::open_with_flags(&from, rusqlite::OpenFlags::SQLITE_OPEN_READ_WRITE);
        let to = ValueRef::Text(to.as_os_str().as_encoded_bytes());
        let copied = source.and_then(|source| source.execute("VACUUM INTO ?", [to]));
        copied.map(drop).map_err(|error| anyhow!("cannot copy {from:?}: {error}"))
    }

    pub fn for_each_row(
        &self,
        query: &str,
        values: &[Value],
        mut each: impl FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        let mut statement = self.connection.prepare_cached(query)?;
        let columns = statement.column_count();
        let read = |row: &rusqlite::Row| {
            (0..columns).map(|column| value_of(row.get_ref(column)?)).collect::<Result<_>>().map(Row)
        };
        statement.query_and_then(params_from_iter(values), read)?.try_for_each(|row| each(row?))
    }

    /// Leaves all of the state in its one file.
    pub fn close(self) -> Result<()> {
        self.connection.pragma_update(None, "journal_mode", "DELETE")?;
        Ok(self.connection.close().map_err(|(_, error)| error)?)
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
        let recovered = self.transaction(Survives::Machine, || {
            if format == 0 {
                self.connection.execute_batch(tables::SCHEMA)?;
                self.connection.pragma_update(None, "application_id", APPLICATION_ID)?;
            } else {
                for migrate in &MIGRATIONS[format as usize - 1..] {
                    migrate(&self.connection).map_err(|error| Unusable::Damaged(error.to_string()))?;
                }
            }
            if format != FORMAT {
                self.connection.pragma_update(None, "user_version", FORMAT)?;
            }
            self.run("UPDATE last_run SET cluster = max(cluster + 1, ?1)", values![now])?;
            tables::forget_old_jobs(self)?;
            Ok(tables::recover(self).map_err(|error| Unusable::Damaged(error.to_string()))?)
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

impl Sql for Sqlite {
    fn run(&self, statement: &str, values: &[Value]) -> Result<()> {
        self.connection.prepare_cached(statement)?.execute(params_from_iter(values))?;
        Ok(())
    }

    fn rows(&self, query: &str, values: &[Value]) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        self.for_each_row(query, values, |row| {
            rows.push(row);
            Ok(())
        })?;
        Ok(rows)
    }

    fn transaction<T>(&self, survives: Survives, work: impl Fn() -> Result<T>) -> Result<T> {
        // With a write-ahead log, FULL syncs it at each commit, and NORMAL only at checkpoints.
        let level = if survives == Survives::Machine { "FULL" } else { "NORMAL" };
        self.connection.pragma_update(None, "synchronous", level)?;
        // One that began by reading could not wait for the lock when it came to write.
        let transaction = Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)?;
        let result = work()?;
        transaction.commit()?;
        Ok(result)
    }

    fn kept_jobs(&self) -> u32 {
        self.kept_jobs
    }

    fn note_deleted_secrets(&self) {
        self.has_stale_secrets.set(true);
    }

    fn wipe_deleted_secrets(&mut self) -> Result<()> {
        if self.has_stale_secrets.get() { self.empty_log() } else { Ok(()) }
    }
}

fn value_of(stored: ValueRef) -> Result<Value> {
    Ok(match stored {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => Value::Integer(number),
        ValueRef::Blob(bytes) => Value::Blob(bytes.into()),
        text => text.as_str()?.into(),
    })
}

impl ToSql for Value {
    fn to_sql(&self, assign: Assign) -> rusqlite::Result<()> {
        let value = match self {
            Self::Null => ValueRef::Null,
            Self::Integer(number) => ValueRef::Integer(*number),
            Self::Text(text) => text.as_str().into(),
            Self::Blob(bytes) => ValueRef::Blob(bytes),
        };
        value.to_sql(assign)
    }
}

impl fmt::Display for Sqlite {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:?}", self.path)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot use {path:?}: {cause}\nhint: {}", hint_for(.cause))]
pub struct CannotOpen {
    path: PathBuf,
    pub cause: anyhow::Error,
}

fn hint_for(cause: &anyhow::Error) -> &'static str {
    let code = cause.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
    match (cause.downcast_ref(), code) {
        (Some(Unusable::Newer(_)), _) => "run that release of mr-rm, or pass another --state-dir",
        (Some(Unusable::Foreign), _) => "pass another --state-dir",
        (Some(Unusable::Damaged(_)), _) | (_, Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)) => {
            "restore the folder from a backup, or move it away to start with no jobs and no history"
        }
        (_, Some(ErrorCode::DatabaseBusy)) => {
            "another program, such as a backup, holds its lock; start again when that is done"
        }
        _ => "check its permissions and the room on its disk, or pass another --state-dir",
    }
}

#[derive(Debug, thiserror::Error)]
enum Unusable {
    #[error("a newer release wrote it, in format {0}, and this one reads up to format {FORMAT}")]
    Newer(i32),
    #[error("it is the database of another program")]
    Foreign,
    #[error("it is damaged ({0})")]
    Damaged(String),
}
