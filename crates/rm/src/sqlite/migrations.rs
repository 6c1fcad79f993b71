//! Bringing the state that an earlier release stored to the current format.

use anyhow::Result;
use mr_core::job::JobSpec;
use mr_core::properties::HADOOP_COMPATIBLE;
use mr_proto::{JobReport, Submission};
use prost::Message;
use rusqlite::Connection;

use crate::redaction::fit_to_show;
use crate::tables::FORMAT;

/// The first leads from format 1 to 2, and so on. All that are due run in one transaction.
pub(super) const MIGRATIONS: [fn(&Connection) -> Result<()>; FORMAT as usize - 1] =
    [from_format_1, from_format_2, from_format_3];

/// Format 1 has the same tables. Its jobs knew fewer secrets, and could replace any output.
fn from_format_1(connection: &Connection) -> Result<()> {
    let mut jobs =
        connection.prepare("SELECT id, report, ended IS NULL FROM jobs JOIN submissions ON job = id")?;
    let rows = jobs.query_map([], |row| row.try_into())?;
    for (job, report, is_live) in rows.collect::<Result<Vec<(String, Vec<u8>, bool)>, _>>()? {
        let old: Vec<u8> =
            connection
                .query_row("SELECT submission FROM submissions WHERE job = ?", [&job], |row| row.get(0))?;
        let mut submission = Submission::decode(&old[..])?;
        submission.recipe.iter_mut().for_each(mr_proto::Recipe::withhold_secrets);
        if let Some(stored) = submission.spec.as_mut().filter(|_| is_live) {
            stored.drop_invalid_properties();
            let mut live = JobSpec::try_from(stored.clone())?;
            // Its maps that have run cut lines by the old rule, and the others must agree.
            live.properties.set(HADOOP_COMPATIBLE.key(), "true")?;
            let submitted_ms = JobReport::decode(&report[..])?.submitted_ms;
            mr_storage::replace_only_before(submitted_ms, &mut live.properties)?;
            *stored = (&live).into();
        } else {
            submission.spec = submission.spec.map(fit_to_show);
        }
        let new = submission.encode_to_vec();
        connection.execute("UPDATE submissions SET submission = ? WHERE job = ?", (new, job))?;
    }
    Ok(())
}

/// Format 2 keeps a job's counters in its report.
fn from_format_2(connection: &Connection) -> Result<()> {
    connection.execute_batch("CREATE TABLE counters (job TEXT PRIMARY KEY, progress BLOB NOT NULL)")?;
    let mut jobs = connection.prepare("SELECT id FROM jobs")?;
    for job in jobs.query_map([], |row| row.get(0))?.collect::<Result<Vec<String>, _>>()? {
        let old: Vec<u8> =
            connection.query_row("SELECT report FROM jobs WHERE id = ?", [&job], |row| row.get(0))?;
        let mut report = JobReport::decode(&old[..])?;
        let counters = report.take_counters();
        connection.execute("UPDATE jobs SET report = ? WHERE id = ?", (report.encode_to_vec(), &job))?;
        connection.execute("INSERT INTO counters VALUES (?, ?)", (&job, counters.encode_to_vec()))?;
    }
    Ok(())
}

/// Format 3 has no users and no logs, and a drain ends with its node.
fn from_format_3(connection: &Connection) -> Result<()> {
    connection.execute_batch(
        "CREATE TABLE drains (node TEXT PRIMARY KEY);
         INSERT INTO drains SELECT id FROM nodes WHERE is_draining;
         ALTER TABLE nodes DROP COLUMN is_draining;
         ALTER TABLE nodes ADD COLUMN user_ids BLOB;
         CREATE TABLE accounts (name TEXT PRIMARY KEY, account BLOB NOT NULL);
         CREATE TABLE logs (serial INTEGER PRIMARY KEY, job TEXT NOT NULL, node TEXT NOT NULL, name TEXT NOT NULL,
                            position INTEGER NOT NULL, data BLOB NOT NULL);
         CREATE INDEX logs_by_job ON logs (job, node);
         CREATE TABLE whole_logs (job TEXT, node TEXT, bytes INTEGER NOT NULL, PRIMARY KEY (job, node));
         CREATE TABLE files (digest TEXT, position INTEGER, data BLOB NOT NULL, PRIMARY KEY (digest, position));",
    )?;
    let mut live = connection.prepare("SELECT job, submission FROM submissions JOIN masters USING (job)")?;
    let live = live.query_map([], |row| row.try_into())?.collect::<Result<Vec<(String, Vec<u8>)>, _>>()?;
    for (user_number, (job, old)) in (0..).zip(live) {
        let new = Submission { user_number, ..Submission::decode(&old[..])? }.encode_to_vec();
        connection.execute("UPDATE submissions SET submission = ? WHERE job = ?", (new, job))?;
    }
    Ok(())
}
