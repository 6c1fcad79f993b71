//! Every write to the database.

use anyhow::Result;
use mr_core::ids::{JobId, NodeId};
use mr_proto as wire;
use mr_scheduler::{Stored, StoredJob, StoredNode};
use prost::Message;
use rusqlite::{Params, params};

use super::Sqlite;
use crate::history::History;
use crate::recovery_log::{EntryCount, Write};
use crate::redaction::{fit_to_show, has_secrets};

impl Sqlite {
    pub(super) fn run(&self, statement: &str, values: impl Params) -> Result<()> {
        self.connection.prepare_cached(statement)?.execute(values)?;
        Ok(())
    }

    pub(super) fn apply(&self, write: Write) -> Result<()> {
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
            Write::Report(job, report) => self.update_report(job, report),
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
            Write::Ended(job, report) => self.apply_end(job, report),
        }
    }

    fn update_report(&self, job: JobId, mut report: wire::JobReport) -> Result<()> {
        self.run(
            "REPLACE INTO counters VALUES (?, ?)",
            (job.to_string(), report.take_counters().encode_to_vec()),
        )?;
        self.run("UPDATE jobs SET report = ? WHERE id = ?", (report.encode_to_vec(), job.to_string()))
    }

    /// What is kept of an ended job: what its page shows, and what replays it if it did not succeed.
    fn apply_end(&self, job: JobId, report: wire::JobReport) -> Result<()> {
        let has_succeeded = report.state() == wire::JobState::Succeeded;
        self.update_report(job, report)?;
        let (submission, job) = (self.submission(job)?, job.to_string());
        self.run(
            "UPDATE jobs SET ended = (SELECT coalesce(max(ended), 0) + 1 FROM jobs) WHERE id = ?",
            [&job],
        )?;
        for table in ["submissions", "masters", "journal"] {
            self.run(&format!("DELETE FROM {table} WHERE job = ?"), [&job])?;
        }
        if let Some(wire::Submission { spec, recipe, .. }) = submission {
            if spec.as_ref().is_some_and(has_secrets) {
                self.has_stale_secrets.set(true);
            }
            let recipe = recipe.filter(|_| !has_succeeded);
            let kept = wire::Submission { spec: spec.map(fit_to_show), recipe, ..Default::default() };
            self.run("INSERT INTO submissions VALUES (?, ?)", (&job, kept.encode_to_vec()))?;
        }
        self.forget_old_jobs()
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
                let verdict = verdict.map(|outcome| wire::Finish::from(outcome).encode_to_vec());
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

    pub(super) fn forget_old_jobs(&self) -> Result<()> {
        const OLD: &str = "SELECT id FROM jobs WHERE ended <= (SELECT max(ended) FROM jobs) - ?";
        for (table, job) in [
            ("events", "job"),
            ("counters", "job"),
            ("job_nodes", "job"),
            ("submissions", "job"),
            ("jobs", "id"),
        ] {
            self.run(&format!("DELETE FROM {table} WHERE {job} IN ({OLD})"), [self.kept_jobs])?;
        }
        Ok(())
    }
}
