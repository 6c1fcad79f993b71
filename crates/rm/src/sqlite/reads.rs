//! Every query of the database.

use anyhow::{Context, Result};
use mr_core::ids::{JobId, NodeId};
use mr_proto::{self as wire, Event, JobReport};
use mr_rpc::CHUNK_BYTES;
use mr_scheduler::{StoredJob, StoredNode};
use prost::Message;
use rusqlite::{Params, Row};

use super::Sqlite;
use crate::history::{History, Page, Record};
use crate::recovery_log::{EntryCount, Recovered, RecoveredJob};

impl History for Sqlite {
    fn record(&self, job: JobId) -> Result<Option<Record>> {
        let job = job.to_string();
        let query = "SELECT report, (SELECT coalesce(max(position) + 1, 0) FROM events WHERE job = ?1),
                     coalesce((SELECT progress FROM counters WHERE job = ?1), x'') FROM jobs WHERE id = ?1";
        let mut records = self.all(query, [&job], |row| {
            let nodes = self.all("SELECT node FROM job_nodes WHERE job = ?", [&job], node)?;
            let (mut report, counted): (JobReport, wire::Progress) = (decode(row, 0)?, decode(row, 2)?);
            if let Some(progress) = &mut report.progress {
                progress.counters = counted.counters;
            }
            Ok(Record { report, events: row.get(1)?, nodes: nodes.into_iter().collect() })
        })?;
        Ok(records.pop())
    }

    fn submission(&self, job: JobId) -> Result<Option<wire::Submission>> {
        let query = "SELECT submission FROM submissions WHERE job = ?";
        Ok(self.all(query, [job.to_string()], |row| decode(row, 0))?.pop())
    }

    fn reports(&self, from: u64) -> Result<Page<JobReport>> {
        self.page("SELECT serial, report FROM jobs WHERE serial >= ? ORDER BY serial", [from], |row| {
            decode(row, 1)
        })
    }

    fn events(&self, job: JobId, from: u64) -> Result<Page<Event>> {
        let query = "SELECT position, event FROM events WHERE job = ? AND position >= ? ORDER BY position";
        self.page(query, (job.to_string(), from), |row| decode(row, 1))
    }
}

impl Sqlite {
    pub(super) fn recover(&self) -> Result<Recovered> {
        let cluster = self.connection.query_row("SELECT cluster FROM last_run", [], |row| row.get(0))?;
        let nodes = self.all("SELECT id, incarnation, capacity, is_draining FROM nodes", [], |row| {
            let stored = StoredNode {
                incarnation: row.get::<_, i64>(1)?.cast_unsigned(),
                capacity: decode::<wire::Resources>(row, 2)?.into(),
                is_draining: row.get(3)?,
            };
            Ok((node(row)?, stored))
        })?;
        let live = "SELECT id, submission, launched, node, failures, verdict, entries_attempt, entries
                    FROM jobs LEFT JOIN submissions ON submissions.job = id LEFT JOIN masters ON masters.job = id
                    WHERE ended IS NULL ORDER BY serial";
        let jobs = self.all(live, [], |row| {
            let id = row.get::<_, String>(0)?.parse()?;
            let verdict = row.get_ref(5)?.as_blob_or_null()?.map(wire::Finish::decode).transpose()?;
            let stored = StoredJob {
                masters_launched: row.get(2)?,
                master_node: row.get_ref(3)?.as_str_or_null()?.map(NodeId::new),
                master_failures: row.get(4)?,
                verdict: verdict.map(Into::into),
            };
            let entries = EntryCount { master_attempt: row.get(6)?, entries: row.get(7)? };
            let record = self.record(id)?.with_context(|| format!("{id} has no report"))?;
            Ok(RecoveredJob { id, submission: decode(row, 1)?, stored, entries, record })
        })?;
        Ok(Recovered { cluster, nodes, jobs })
    }

    pub(super) fn all<T>(
        &self,
        query: &str,
        values: impl Params,
        read: impl Fn(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.connection.prepare_cached(query)?.query_and_then(values, read)?.collect()
    }

    /// Each row of the query is a position and a blob.
    pub(super) fn page<T>(
        &self,
        query: &str,
        values: impl Params,
        read: impl Fn(&Row) -> Result<T>,
    ) -> Result<Page<T>> {
        let mut statement = self.connection.prepare_cached(query)?;
        let (mut rows, mut page, mut bytes) =
            (statement.query(values)?, Page { items: Vec::new(), next: 0 }, 0);
        while bytes < CHUNK_BYTES
            && let Some(row) = rows.next()?
        {
            bytes += row.get_ref(1)?.as_blob()?.len() + 1;
            page.items.push(read(row)?);
            page.next = row.get::<_, u64>(0)? + 1;
        }
        Ok(page)
    }
}

fn decode<T: Message + Default>(row: &Row, column: usize) -> Result<T> {
    Ok(T::decode(row.get_ref(column)?.as_blob()?)?)
}

fn node(row: &Row) -> Result<NodeId> {
    Ok(NodeId::new(row.get_ref(0)?.as_str()?))
}
