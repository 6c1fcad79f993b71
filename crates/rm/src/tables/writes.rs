//! Every write to the database.

use anyhow::Result;
use mr_core::ids::JobId;
use mr_proto as wire;
use mr_scheduler::{Stored, StoredJob, StoredNode};
use prost::Message;

use super::{Sql, reads, values};
use crate::history::{History, PIECE_OVERHEAD_BYTES, Page};
use crate::recovery_log::{EntryCount, RecoveryLog, Survives, Write};
use crate::redaction::{fit_to_show, has_secrets};

/// Of all jobs' logs. The oldest make room.
const MAX_LOG_BYTES: u64 = 1 << 30;

impl<S: Sql> RecoveryLog for S {
    fn commit(&mut self, writes: Vec<Write>, survives: Survives) -> Result<()> {
        self.transaction(survives, || writes.iter().try_for_each(|write| apply(self, write)))
    }

    fn tidy(&mut self) -> Result<()> {
        self.wipe_deleted_secrets()
    }

    fn find_nonce(&self, nonce: &str) -> Result<Option<JobId>> {
        self.first("SELECT id FROM jobs WHERE nonce = ?1", values![nonce], |row| Ok(row.text(0)?.parse()?))
    }

    fn journal(&self, job: JobId, from: u64) -> Result<Page<Vec<u8>>> {
        reads::journal(self, job, from)
    }
}

fn apply(sql: &impl Sql, write: &Write) -> Result<()> {
    match write {
        Write::Submitted(job, submission, report) => {
            sql.run(
                "INSERT INTO jobs VALUES ((SELECT coalesce(max(serial), 0) + 1 FROM jobs), ?1, ?2, ?3, NULL)",
                values![*job, &*submission.nonce, report.encode_to_vec()],
            )?;
            sql.run("INSERT INTO submissions VALUES (?1, ?2)", values![*job, submission.encode_to_vec()])?;
            sql.run("INSERT INTO masters (job) VALUES (?1)", values![*job])
        }
        Write::Report(job, report) => update_report(sql, *job, report.clone()),
        Write::Event(job, position, event) => {
            sql.run("INSERT INTO events VALUES (?1, ?2, ?3)", values![*job, *position, event.encode_to_vec()])
        }
        Write::Entries(job, records, EntryCount { master_attempt, entries }) => {
            for record in records {
                sql.run(
                    "INSERT INTO journal VALUES ((SELECT coalesce(max(position), 0) + 1 FROM journal), ?1, ?2)",
                    values![*job, record.clone()],
                )?;
            }
            sql.run(
                "UPDATE masters SET entries_attempt = ?1, entries = ?2 WHERE job = ?3",
                values![*master_attempt, *entries, *job],
            )
        }
        Write::Scheduler(stored) => apply_scheduler(sql, stored),
        Write::Ended(job, report) => apply_end(sql, *job, report),
        Write::Account(name, account) => {
            sql.run("DELETE FROM accounts WHERE name = ?1", values![&**name])?;
            account.iter().try_for_each(|account| {
                sql.run("INSERT INTO accounts VALUES (?1, ?2)", values![&**name, account.encode_to_vec()])
            })
        }
        // Its job may have been forgotten since its end.
        Write::Log(job, position, chunk) => {
            let size = chunk.data.len() as u64 + PIECE_OVERHEAD_BYTES;
            sql.run(
                "INSERT INTO logs SELECT (SELECT coalesce(max(serial), 0) FROM logs) + ?1, id, ?3, ?4, ?5, ?6 FROM jobs WHERE id = ?2",
                values![size, *job, &*chunk.node, &*chunk.name, *position, chunk.data.clone()],
            )?;
            sql.run(
                "DELETE FROM logs WHERE serial <= (SELECT max(serial) FROM logs) - ?1",
                values![MAX_LOG_BYTES],
            )
        }
        Write::WholeLogs(job, node, bytes) => sql.run(
            "INSERT INTO whole_logs SELECT id, ?2, ?3 FROM jobs WHERE id = ?1 ON CONFLICT DO NOTHING",
            values![*job, node, *bytes],
        ),
    }
}

fn update_report(sql: &impl Sql, job: JobId, mut report: wire::JobReport) -> Result<()> {
    sql.run(
        "INSERT INTO counters VALUES (?1, ?2) ON CONFLICT (job) DO UPDATE SET progress = excluded.progress",
        values![job, report.take_counters().encode_to_vec()],
    )?;
    sql.run("UPDATE jobs SET report = ?1 WHERE id = ?2", values![report.encode_to_vec(), job])
}

/// What is kept of an ended job: what its page shows, and what replays it if it did not succeed.
fn apply_end(sql: &impl Sql, job: JobId, report: &wire::JobReport) -> Result<()> {
    let submission = sql.submission(job)?;
    update_report(sql, job, report.clone())?;
    sql.run(
        "UPDATE jobs SET ended = (SELECT coalesce(max(ended), 0) + 1 FROM jobs) WHERE id = ?1",
        values![job],
    )?;
    for table in ["submissions", "masters", "journal"] {
        sql.run(&format!("DELETE FROM {table} WHERE job = ?1"), values![job])?;
    }
    if let Some(wire::Submission { spec, recipe, .. }) = submission {
        if spec.as_ref().is_some_and(has_secrets) {
            sql.note_deleted_secrets();
        }
        let recipe = recipe.filter(|_| report.state() != wire::JobState::Succeeded);
        let kept = wire::Submission { spec: spec.map(fit_to_show), recipe, ..Default::default() };
        sql.run("INSERT INTO submissions VALUES (?1, ?2)", values![job, kept.encode_to_vec()])?;
    }
    forget_old_jobs(sql)
}

fn apply_scheduler(sql: &impl Sql, stored: &Stored) -> Result<()> {
    match stored {
        Stored::Node(node, StoredNode { incarnation, capacity, user_ids }) => {
            let capacity = wire::Resources::from(*capacity).encode_to_vec();
            let user_ids = user_ids.map(|ids| wire::UserIds::from(ids).encode_to_vec());
            sql.run("DELETE FROM nodes WHERE id = ?1", values![node])?;
            sql.run(
                "INSERT INTO nodes VALUES (?1, ?2, ?3, ?4)",
                values![node, *incarnation, capacity, user_ids],
            )
        }
        Stored::NodeGone(node) => sql.run("DELETE FROM nodes WHERE id = ?1", values![node]),
        Stored::Drain(node, true) => {
            sql.run("INSERT INTO drains VALUES (?1) ON CONFLICT DO NOTHING", values![node])
        }
        Stored::Drain(node, false) => sql.run("DELETE FROM drains WHERE node = ?1", values![node]),
        Stored::Job(job, StoredJob { masters_launched, master_node, master_failures, verdict }) => {
            let verdict = verdict.clone().map(|outcome| wire::Finish::from(outcome).encode_to_vec());
            sql.run(
                "UPDATE masters SET launched = ?1, node = ?2, failures = ?3, verdict = ?4 WHERE job = ?5",
                values![*masters_launched, master_node.as_ref(), *master_failures, verdict, *job],
            )
        }
        Stored::JobNode(job, node) => {
            sql.run("INSERT INTO job_nodes VALUES (?1, ?2) ON CONFLICT DO NOTHING", values![*job, node])
        }
    }
}

pub fn forget_old_jobs(sql: &impl Sql) -> Result<()> {
    let query = "SELECT id FROM jobs WHERE ended <= (SELECT max(ended) FROM jobs) - ?1";
    for old in sql.rows(query, values![sql.kept_jobs()])? {
        for table in ["events", "counters", "job_nodes", "submissions", "logs", "whole_logs"] {
            sql.run(&format!("DELETE FROM {table} WHERE job = ?1"), &old.0)?;
        }
        sql.run("DELETE FROM jobs WHERE id = ?1", &old.0)?;
    }
    Ok(())
}
