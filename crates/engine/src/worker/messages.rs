//! What passes between a slot and its worker. docs/workers.md tells the whole exchange.

use anyhow::Result;
use mr_core::counters::BAD_RECORDS;
use mr_core::diagnostic::{Diagnostic, DiagnosticKind};
use mr_core::text::{one_line, printable};
use serde::{Deserialize, Serialize};

use crate::Context;

/// From the slot. `Start` opens an attempt, and the others answer `NEXT`.
#[derive(Clone, Copy)]
pub(crate) enum Command {
    Start = b'S' as isize,
    /// Names the file of the batches that follow.
    File = b'F' as isize,
    Lines = b'L' as isize,
    Rows = b'R' as isize,
    Groups = b'G' as isize,
    End = b'E' as isize,
    /// To a JVM, whatever it has asked.
    Answer = b'A' as isize,
}

/// From the worker, which ends each attempt with one of the last two.
pub(crate) const NEXT: u8 = b'n';
pub(crate) const ALIVE: u8 = b'a';
pub(crate) const PAIRS: u8 = b'p';
pub(crate) const BROADCAST: u8 = b'b';
pub(crate) const COLUMNS: u8 = b'c';
pub(crate) const LINES: u8 = b'l';
pub(crate) const REJECT: u8 = b'r';
pub(crate) const OUTPUT: u8 = b'o';
pub(crate) const MERGE: u8 = b'm';
pub(crate) const FILE: u8 = b'i';
pub(crate) const DONE: u8 = b'd';
pub(crate) const FAILED: u8 = b'f';

#[derive(Serialize)]
pub(crate) struct Start<'a> {
    /// `map`, `reduce`, or `sample` for a map whose keys alone are wanted.
    pub kind: &'a str,
    pub attempt: String,
    /// Its place among the job's parts, and its name in those of its files.
    pub order: u32,
    pub name: &'a str,
    pub reading: usize,
    pub scratch: String,
    pub side_files: String,
    pub memory_mb: u64,
    pub max_errors: u32,
    pub columns: &'a str,
}

#[derive(Deserialize)]
pub(crate) struct Done {
    /// The group, name and amount of each.
    pub counters: Vec<(String, String, i64)>,
    /// Those that the worker has listed by itself, since they are of no file.
    #[serde(default)]
    pub bad_records: u64,
    /// The attempt has left something behind, so the worker gets no other.
    #[serde(default)]
    pub is_spent: bool,
}

impl Done {
    pub fn count(&self, context: &Context) -> Result<()> {
        if self.bad_records > 0 {
            context.count(BAD_RECORDS, self.bad_records);
        }
        self.counters
            .iter()
            .try_for_each(|(group, name, amount)| context.add_to_counter(group, name, *amount))
    }
}

/// For `REJECT` and `FAILED`.
#[derive(Deserialize, Default)]
#[serde(default)]
pub(crate) struct Failure {
    pub error: String,
    pub hint: String,
    pub traceback: String,
    /// Of the record to blame, in the latest batch.
    pub index: Option<u64>,
    /// Or else its text, if one is to blame.
    pub record: Option<String>,
    pub is_permanent: bool,
}

impl From<Failure> for Diagnostic {
    fn from(Failure { error, hint, traceback, is_permanent, .. }: Failure) -> Self {
        let kind = if is_permanent { DiagnosticKind::Permanent } else { DiagnosticKind::Failed };
        let stderr = printable(traceback.trim_end());
        Self { kind, message: one_line(&error), hint, stderr, exit_status: None, record: None }
    }
}
