//! The RM's state as tables, in the SQL that all its databases share. `schema.sql` says what each holds.

mod reads;
#[cfg(test)]
pub mod tests;
mod values;
mod writes;

use std::fmt::Display;

use anyhow::Result;
pub use reads::recover;
pub(crate) use values::values;
pub use values::{Row, Value};
pub use writes::forget_old_jobs;

use crate::database::Backend;
use crate::recovery_log::Survives;

/// In SQLite's spelling.
pub const SCHEMA: &str = include_str!("schema.sql");
/// The version of the schema, and of what its rows mean.
pub const FORMAT: i32 = 4;

/// A connection. Parameters are written `?1`, `?2` and so on. It displays as the place that it leads to.
pub trait Sql: Display + Send {
    /// Only within a transaction, which may be the first to see its error.
    fn run(&self, statement: &str, values: &[Value]) -> Result<()>;
    fn rows(&self, query: &str, values: &[Value]) -> Result<Vec<Row>>;
    fn transaction<T>(&self, survives: Survives, work: impl Fn() -> Result<T>) -> Result<T>;
    /// How many ended jobs are remembered.
    fn kept_jobs(&self) -> u32;

    /// Secrets have been deleted, and are not to linger in any file.
    fn note_deleted_secrets(&self) {}

    /// Called after each commit, once nothing waits for it.
    fn wipe_deleted_secrets(&mut self) -> Result<()> {
        Ok(())
    }

    fn all<T>(&self, query: &str, values: &[Value], read: impl Fn(Row) -> Result<T>) -> Result<Vec<T>> {
        self.rows(query, values)?.into_iter().map(read).collect()
    }

    fn first<T>(&self, query: &str, values: &[Value], read: impl Fn(Row) -> Result<T>) -> Result<Option<T>> {
        self.rows(query, values)?.into_iter().next().map(read).transpose()
    }
}

impl<S: Sql> Backend for S {}
