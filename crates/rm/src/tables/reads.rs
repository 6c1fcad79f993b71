//! Every query of the database.

use anyhow::{Context, Result};
use mr_core::ids::{JobId, NodeId};
use mr_proto::{self as wire, Event, JobReport};
use mr_rpc::CHUNK_BYTES;
use mr_scheduler::{StoredJob, StoredNode};

use super::{Row, Sql, Value, values};
use crate::history::{History, KeptLogs, LogPiece, Page, Record};
use crate::recovery_log::{EntryCount, Recovered, RecoveredJob};

const MAX_PAGE_ROWS: usize = 2000;

impl<S: Sql> History for S {
    fn record(&self, job: JobId) -> Result<Option<Record>> {
        let query = "SELECT report, (SELECT coalesce(max(position) + 1, 0) FROM events WHERE job = ?1),
                     (SELECT progress FROM counters WHERE job = ?1) FROM jobs WHERE id = ?1";
        self.first(query, values![job], |row| {
            let nodes =
                self.all("SELECT node FROM job_nodes WHERE job = ?1", values![job], |row| row.node(0))?;
            let mut report: JobReport = row.message(0)?;
            if let Some(progress) = &mut report.progress {
                progress.counters =
                    row.optional(2, Row::message::<wire::Progress>)?.unwrap_or_default().counters;
            }
            Ok(Record { report, events: row.number(1)?, nodes: nodes.into_iter().collect() })
        })
    }

    fn submission(&self, job: JobId) -> Result<Option<wire::Submission>> {
        self.first("SELECT submission FROM submissions WHERE job = ?1", values![job], |row| row.message(0))
    }

    fn reports(&self, from: u64) -> Result<Page<JobReport>> {
        page(self, ["serial", "report", "jobs WHERE"], values![from], |row| row.message(0))
    }

    fn events(&self, job: JobId, from: u64) -> Result<Page<Event>> {
        page(self, ["position", "event", "events WHERE job = ?2 AND"], values![from, job], |row| {
            row.message(0)
        })
    }

    fn kept_logs(&self, job: JobId, node: &NodeId) -> Result<KeptLogs> {
        let query = "SELECT name, position, length(data), serial FROM logs WHERE job = ?1 AND node = ?2";
        let mut pieces = self.all(query, values![job, node], |row| {
            let start = row.number(1)?;
            Ok(LogPiece {
                name: row.text(0)?.into(),
                bytes: start..start + row.number(2)?,
                serial: row.number(3)?,
            })
        })?;
        pieces.sort_by(|one, other| (&one.name, one.bytes.start).cmp(&(&other.name, other.bytes.start)));
        let query = "SELECT bytes FROM whole_logs WHERE job = ?1 AND node = ?2";
        let whole = self.first(query, values![job, node], |row| row.number(0))?;
        let is_whole = whole == Some(pieces.iter().map(|piece| piece.bytes.end - piece.bytes.start).sum());
        Ok(KeptLogs { pieces, is_whole })
    }

    fn log_piece(&self, job: JobId, serial: u64) -> Result<Option<Vec<u8>>> {
        self.first("SELECT data FROM logs WHERE serial = ?1 AND job = ?2", values![serial, job], |row| {
            Ok(row.blob(0)?.into())
        })
    }
}

pub(super) fn journal(sql: &impl Sql, job: JobId, from: u64) -> Result<Page<Vec<u8>>> {
    page(sql, ["position", "record", "journal WHERE job = ?2 AND"], values![from, job], |row| {
        Ok(row.blob(0)?.into())
    })
}

/// The blobs from the position `?1` on. Their lengths are read first, as a database may send all that a query finds.
fn page<T>(
    sql: &impl Sql,
    [position, blob, rows]: [&str; 3],
    values: &[Value],
    read: impl Fn(Row) -> Result<T>,
) -> Result<Page<T>> {
    let rows = format!("FROM {rows} {position} >= ?1");
    let query = format!("SELECT {position}, length({blob}) {rows} ORDER BY {position} LIMIT {MAX_PAGE_ROWS}");
    let (mut next, mut bytes) = (0, 0);
    for row in sql.rows(&query, values)? {
        if bytes < CHUNK_BYTES as u64 {
            (next, bytes) = (row.number(0)? + 1, bytes + row.number(1)?);
        }
    }
    let query = format!("SELECT {blob} {rows} AND {position} < ?{} ORDER BY {position}", values.len() + 1);
    Ok(Page { items: sql.all(&query, &[values, values![next]].concat(), read)?, next })
}

pub fn recover(sql: &impl Sql) -> Result<Recovered> {
    let cluster =
        sql.first("SELECT cluster FROM last_run", &[], |row| row.number(0))?.context("no run is recorded")?;
    let nodes = sql.all("SELECT id, incarnation, capacity, user_ids FROM nodes", &[], |row| {
        let stored = StoredNode {
            incarnation: row.number(1)?,
            capacity: row.message::<wire::Resources>(2)?.into(),
            user_ids: row.optional(3, Row::message::<wire::UserIds>)?.map(Into::into),
        };
        Ok((row.node(0)?, stored))
    })?;
    let drained = sql.all("SELECT node FROM drains", &[], |row| row.node(0))?;
    let accounts = sql.all("SELECT account FROM accounts", &[], |row| row.message(0))?;
    let live = "SELECT id, submission, launched, node, failures, verdict, entries_attempt, entries
                FROM jobs LEFT JOIN submissions ON submissions.job = id LEFT JOIN masters ON masters.job = id
                WHERE ended IS NULL ORDER BY serial";
    let jobs = sql.all(live, &[], |row| {
        let id = row.text(0)?.parse()?;
        let stored = StoredJob {
            masters_launched: row.number(2)?.try_into()?,
            master_node: row.optional(3, Row::node)?,
            master_failures: row.number(4)?.try_into()?,
            verdict: row.optional(5, Row::message::<wire::Finish>)?.map(Into::into),
        };
        let entries = EntryCount { master_attempt: row.number(6)?.try_into()?, entries: row.number(7)? };
        let record = sql.record(id)?.with_context(|| format!("{id} has no report"))?;
        Ok(RecoveredJob { id, submission: row.message(1)?, stored, entries, record })
    })?;
    Ok(Recovered { cluster, nodes, drained, accounts, jobs })
}
