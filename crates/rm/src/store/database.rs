//! The SQLite file: opening it, and every write.

use std::cell::Cell;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use mr_core::Millis;
use mr_core::ids::{JobId, NodeId};
use mr_proto::{self as wire, Event, JobReport};
use mr_scheduler::{Stored, StoredJob, StoredNode};
use prost::Message;
use rusqlite::{Connection, ErrorCode, Params, params};

use super::{Recovered, Survives};
use crate::masters::finish_of;

pub const FILE_NAME: &str = "state.sqlite";
/// The version of `schema.sql`, and of what its rows mean.
const FORMAT: i32 = 2;
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"mrRM");
/// What a start depends on. To check the events too would make it as slow as the history is long.
const CHECKED_TABLES: [&str; 7] =
    ["last_run", "nodes", "jobs", "job_nodes", "submissions", "masters", "journal"];
/// After a burst, the write-ahead log shrinks back to this.
const MAX_IDLE_LOG_BYTES: i32 = 16 << 20;
/// Room for every statement in use.
const CACHED_STATEMENTS: usize = 64;

/// How many entries one of a job's AMs has sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EntryCount {
    pub master_attempt: u32,
    pub entries: u64,
}

pub enum Write {
    Submitted(JobId, Box<wire::Submission>, JobReport),
    Report(JobId, JobReport),
    /// At this position among the job's events.
    Event(JobId, u64, Event),
    /// Journal records, and the count that includes them and the events beside them.
    Entries(JobId, Vec<Vec<u8>>, EntryCount),
    Scheduler(Stored),
    Ended(JobId, JobReport),
}

pub struct Database {
    pub(super) connection: Connection,
    pub(super) path: PathBuf,
    kept_jobs: u32,
    /// Set once secrets have been deleted, until `empty_log` is due.
    pub(super) has_stale_secrets: Cell<bool>,
}

impl Database {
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
            File::open(state_dir)?.sync_all()?;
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
            if format == 1 {
                this.migrate_from_1().map_err(|error| Unusable::Damaged(error.to_string()))?;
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
    pub(super) fn empty_log(&self) -> Result<()> {
        Ok(self.connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?)
    }

    pub(super) fn commit(&mut self, writes: Vec<Write>, survives: Survives) -> Result<()> {
        self.transaction(survives, |this| writes.into_iter().try_for_each(|write| this.apply(write)))
    }

    fn transaction<T>(&mut self, survives: Survives, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        // With a write-ahead log, FULL syncs it at each commit, and NORMAL only at checkpoints.
        let level = if survives == Survives::Machine { "FULL" } else { "NORMAL" };
        self.connection.pragma_update(None, "synchronous", level)?;
        let transaction = self.connection.unchecked_transaction()?;
        let result = work(self)?;
        transaction.commit()?;
        Ok(result)
    }

    fn run(&self, statement: &str, values: impl Params) -> Result<()> {
        self.connection.prepare_cached(statement)?.execute(values)?;
        Ok(())
    }

    fn apply(&self, write: Write) -> Result<()> {
        match write {
            Write::Submitted(job, submission, report) => {
                let job = job.to_string();
                self.run(
                    "INSERT INTO jobs (id, nonce, report) VALUES (?, ?, ?)",
                    params![job, submission.nonce, report.encode_to_vec()],
                )?;
                self.run("INSERT INTO submissions VALUES (?, ?)", params![job, submission.encode_to_vec()])?;
                self.run("INSERT INTO masters (job) VALUES (?)", [job])
            }
            Write::Report(job, report) => {
                self.run("UPDATE jobs SET report = ? WHERE id = ?", (report.encode_to_vec(), job.to_string()))
            }
            Write::Event(job, position, event) => self.run(
                "INSERT INTO events VALUES (?, ?, ?)",
                (job.to_string(), position, event.encode_to_vec()),
            ),
            Write::Entries(job, records, EntryCount { master_attempt, entries }) => {
                let job = job.to_string();
                for record in records {
                    self.run("INSERT INTO journal (job, record) VALUES (?, ?)", (&job, record))?;
                }
                self.run(
                    "UPDATE masters SET entries_attempt = ?, entries = ? WHERE job = ?",
                    (master_attempt, entries, job),
                )
            }
            Write::Scheduler(stored) => self.apply_scheduler(stored),
            Write::Ended(job, report) => {
                let submission = self.submission(job)?;
                if submission
                    .as_ref()
                    .and_then(|submission| submission.spec.as_ref())
                    .is_some_and(crate::redaction::has_secrets)
                {
                    self.has_stale_secrets.set(true);
                }
                let remains = submission.map(|submission| remains_of(submission, report.state()));
                let job = job.to_string();
                self.run(
                    "UPDATE jobs SET report = ?, ended = (SELECT coalesce(max(ended), 0) + 1 FROM jobs) WHERE id = ?",
                    (report.encode_to_vec(), &job),
                )?;
                for table in ["submissions", "masters", "journal"] {
                    self.run(&format!("DELETE FROM {table} WHERE job = ?"), [&job])?;
                }
                if let Some(remains) = remains {
                    self.run("INSERT INTO submissions VALUES (?, ?)", (&job, remains.encode_to_vec()))?;
                }
                self.forget_old_jobs()
            }
        }
    }

    fn apply_scheduler(&self, stored: Stored) -> Result<()> {
        match stored {
            Stored::Node(node, StoredNode { incarnation, capacity, is_draining }) => {
                let capacity = wire::Resources::from(capacity).encode_to_vec();
                self.run(
                    "REPLACE INTO nodes VALUES (?, ?, ?, ?)",
                    (node.address(), incarnation.cast_signed(), capacity, is_draining),
                )
            }
            Stored::NodeGone(node) => self.run("DELETE FROM nodes WHERE id = ?", [node.address()]),
            Stored::Job(job, StoredJob { masters_launched, master_node, master_failures, verdict }) => {
                let node = master_node.as_ref().map(NodeId::address);
                let verdict = verdict.map(|outcome| finish_of(outcome).encode_to_vec());
                self.run(
                    "UPDATE masters SET launched = ?, node = ?, failures = ?, verdict = ? WHERE job = ?",
                    (masters_launched, node, master_failures, verdict, job.to_string()),
                )
            }
            Stored::JobNode(job, node) => {
                self.run("INSERT OR IGNORE INTO job_nodes VALUES (?, ?)", (job.to_string(), node.address()))
            }
        }
    }

    fn forget_old_jobs(&self) -> Result<()> {
        const OLD: &str = "SELECT id FROM jobs WHERE ended <= (SELECT max(ended) FROM jobs) - ?";
        for (table, job) in [("events", "job"), ("job_nodes", "job"), ("submissions", "job"), ("jobs", "id")]
        {
            self.run(&format!("DELETE FROM {table} WHERE {job} IN ({OLD})"), [self.kept_jobs])?;
        }
        Ok(())
    }
}

/// What is kept of an ended job: what its page shows, and what replays it if it did not succeed.
fn remains_of(submission: wire::Submission, state: wire::JobState) -> wire::Submission {
    wire::Submission {
        spec: submission.spec.map(crate::redaction::fit_to_show),
        recipe: submission.recipe.filter(|_| state != wire::JobState::Succeeded),
        ..Default::default()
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
