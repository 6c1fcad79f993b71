//! Bringing the state that an earlier release stored to the current format.

use anyhow::Result;
use mr_core::job::JobSpec;
use mr_core::properties::HADOOP_COMPATIBLE;
use mr_proto::{JobReport, Submission};
use prost::Message;

use super::Sqlite;
use crate::history::History;
use crate::redaction::fit_to_show;

/// The first leads from format 1 to 2, and so on. All that are due run in one transaction.
pub(super) const MIGRATIONS: [fn(&Sqlite) -> Result<()>; 1] = [Sqlite::migrate_from_1];

impl Sqlite {
    /// Format 1 has the same tables. Its jobs knew fewer secrets, and could replace any output.
    fn migrate_from_1(&self) -> Result<()> {
        let query = "SELECT id, report, ended IS NULL FROM jobs JOIN submissions ON job = id";
        let mut statement = self.connection.prepare(query)?;
        let rows = statement.query_map([], |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?)))?;
        for (job, report, is_live) in rows.collect::<Result<Vec<(String, Vec<u8>, bool)>, _>>()? {
            let Some(Submission { mut spec, mut recipe, nonce, files, user }) =
                self.submission(job.parse()?)?
            else {
                continue;
            };
            recipe.iter_mut().for_each(mr_proto::Recipe::withhold_secrets);
            if let Some(stored) = spec.as_mut().filter(|_| is_live) {
                stored.drop_invalid_properties();
                let mut live = JobSpec::try_from(stored.clone())?;
                // Its maps that have run cut lines by the old rule, and the others must agree.
                live.properties.set(HADOOP_COMPATIBLE.key(), "true")?;
                mr_storage::replace_only_before(
                    JobReport::decode(&report[..])?.submitted_ms,
                    &mut live.properties,
                )?;
                *stored = (&live).into();
            } else {
                spec = spec.map(fit_to_show);
            }
            let submission = Submission { spec, recipe, nonce, files, user }.encode_to_vec();
            self.connection
                .execute("UPDATE submissions SET submission = ? WHERE job = ?", (submission, job))?;
        }
        Ok(())
    }
}
