//! What passes between a slot and its worker. docs/workers.md tells the whole exchange.

use serde::{Deserialize, Serialize};

/// From the slot. `Start` opens an attempt, and the others answer `Next`.
#[derive(Clone, Copy)]
pub(super) enum Command {
    Start = b'S' as isize,
    /// Names the file of the batches that follow.
    File = b'F' as isize,
    Lines = b'L' as isize,
    Rows = b'R' as isize,
    Groups = b'G' as isize,
    End = b'E' as isize,
}

/// From the worker, which ends each attempt with one of the last two.
pub(super) const NEXT: u8 = b'n';
pub(super) const ALIVE: u8 = b'a';
pub(super) const PAIRS: u8 = b'p';
pub(super) const BROADCAST: u8 = b'b';
pub(super) const COLUMNS: u8 = b'c';
pub(super) const LINES: u8 = b'l';
pub(super) const REJECT: u8 = b'r';
pub(super) const DONE: u8 = b'd';
pub(super) const FAILED: u8 = b'f';

#[derive(Serialize)]
pub(super) struct Start<'a> {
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
pub(super) struct Done {
    /// The group, name and amount of each.
    pub counters: Vec<(String, String, i64)>,
    /// Those that the worker has listed by itself, since they are of no file.
    pub bad_records: u64,
}

/// For `Reject` and `Failed`.
#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct Failure {
    pub error: String,
    pub hint: String,
    pub traceback: String,
    /// Of the record to blame, in the latest batch.
    pub index: Option<u64>,
    /// Or else its text, if one is to blame.
    pub record: Option<String>,
    pub is_permanent: bool,
}
