//! What a task is given, and what it reports.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::counters::Counters;
use crate::diagnostic::Diagnostic;
use crate::ids::{AttemptId, NodeId};
use crate::location::Location;
use crate::properties::{Properties, PropertyError};
use crate::resume::{Kept, Line, Resumption, Unit};

/// How a job's input is shared out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// By map number: the largest first, except that lines keep their order.
    pub splits: Vec<Split>,
    /// For a job in total order, the least key of each reducer but the first.
    pub boundaries: Vec<Vec<u8>>,
    pub warnings: Vec<String>,
    /// The permission bits that the input denies, and so the output does not get.
    pub umask: u32,
    /// Properties that depend on the input, such as the number of reduces for `-r auto`.
    pub settings: BTreeMap<String, String>,
    pub resumption: Resumption,
}

impl Plan {
    /// To be done before any task runs.
    pub fn apply_to(&self, properties: &mut Properties) -> Result<(), PropertyError> {
        self.settings.iter().try_for_each(|(key, value)| properties.set(key, value))
    }
}

/// One map's share of the input.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Split {
    /// Its place in the input (argument, file name, offset). Maps are numbered by size instead, so
    /// this is what keeps the values of a key in input order.
    pub order: u32,
    /// With no file, the range counts records that the job makes up.
    pub file: Option<InputFile>,
    pub start: u64,
    pub len: u64,
    /// What a combined split reads after the range above, which is the one that commands are told of.
    pub more: Vec<Piece>,
    /// In place of the range.
    pub line: Option<Box<Line>>,
    pub unit: Option<Box<Unit>>,
    /// In place of the file.
    pub opaque: Option<Box<Opaque>>,
}

/// A split that only the job's own code can read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Opaque {
    /// Where it is described, in a file that the job ships.
    pub offset: u64,
    pub hosts: Vec<String>,
}

impl Split {
    /// All that it reads of files, in order.
    pub fn pieces(&self) -> impl Iterator<Item = (&InputFile, Range<u64>)> {
        let first = self.file.iter().map(|file| (file, self.start..self.start + self.len));
        first.chain(self.more.iter().map(|piece| (&piece.file, piece.start..piece.start + piece.len)))
    }

    /// Set if its map need not run.
    pub fn kept(&self) -> Option<&Kept> {
        self.unit.as_ref()?.kept.as_ref()
    }

    /// In bytes, or with no file in records.
    pub fn size(&self) -> u64 {
        self.len + self.more.iter().map(|piece| piece.len).sum::<u64>()
    }

    pub fn input_bytes(&self) -> u64 {
        if self.file.is_some() || self.opaque.is_some() { self.size() } else { 0 }
    }
}

/// A range of one file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    pub file: InputFile,
    pub start: u64,
    pub len: u64,
}

/// A file as it was when the job was planned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InputFile {
    pub location: Location,
    pub len: u64,
    /// Changes when the content does: a modification time.
    pub version: String,
    /// Which of the job's inputs selected it, from 0.
    pub input: u32,
    /// A lone CR ends its lines, as in a file with no LF. Known only for a file that is cut into splits.
    pub cr_ends_line: bool,
    /// Likewise, as a later piece cannot tell them from its own bytes.
    pub is_parquet: bool,
    pub is_bzip2: bool,
}

impl InputFile {
    pub fn new(location: Location, len: u64, version: String) -> Self {
        Self { location, len, version, input: 0, cr_ends_line: false, is_parquet: false, is_bzip2: false }
    }
}

/// The report of an attempt that succeeded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TaskOutput {
    pub counters: Counters,
    /// Names of the files that the attempt staged for the job's output.
    pub files: Vec<String>,
    /// Of a map's output to the reducers: it tells whether a second run wrote the same.
    pub digest: u64,
    pub load: Load,
    /// For users. Those of a job that differ only in their figures are shown once.
    pub warnings: Vec<String>,
    /// Set if it wrote rows whose columns no flag has named.
    pub columns: Option<PartColumns>,
}

/// All parts must have the same in the end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartColumns {
    /// That of a map's split, or a reduce's number. Columns are listed as they first appear in this order.
    pub order: u32,
    /// A `Schema`, as text.
    pub schema: String,
}

/// The most files that a job's output may have, and that one task may write.
pub const MAX_OUTPUT_FILES: usize = 1_000_000;
pub const MAX_TASK_FILES: usize = 50_000;

/// The most warnings that a task reports, and that a job takes from all its tasks.
pub const MAX_WARNINGS: usize = 10;

/// Adds a task's warning, unless there is one like it or no room.
pub fn add_warning(warnings: &mut Vec<String>, new: &str) {
    let wording = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "");
    if warnings.len() < MAX_WARNINGS && !warnings.iter().any(|known| wording(known) == wording(new)) {
        warnings.push(new.into());
    }
}

/// What a map has for the reduces. Its size does not grow with their number.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub records: u64,
    pub bytes: u64,
    /// The records for the few reduces that get the most.
    pub reduces: BTreeMap<u32, u64>,
    /// About how many records the few heaviest keys have, by their reduce and the start of their text.
    pub keys: BTreeMap<(u32, String), u64>,
}

/// The `limit` entries with the most records, heaviest first.
pub fn heaviest<K>(entries: impl IntoIterator<Item = (K, u64)>, limit: usize) -> Vec<(K, u64)> {
    let mut entries: Vec<_> = entries.into_iter().filter(|(_, records)| *records > 0).collect();
    entries.sort_by_key(|(_, records)| std::cmp::Reverse(*records));
    entries.truncate(limit);
    entries
}

/// How a task completed: all that a later AM needs in order not to run it again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Completion {
    pub attempt: AttemptId,
    /// With the node that it ran on. `None` for a failure that the job tolerates.
    pub success: Option<(NodeId, TaskOutput)>,
    /// The cause of that failure.
    pub failure: Option<Box<Diagnostic>>,
}

pub type TaskResult = Result<TaskOutput, Diagnostic>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TaskState {
    /// Not yet asked of the RM.
    #[default]
    Pending,
    /// Asked for, with no container yet.
    Scheduled,
    /// Holds a container.
    Assigned,
    Completed,
}

impl TaskState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Scheduled => "scheduled",
            Self::Assigned => "assigned",
            Self::Completed => "completed",
        }
    }
}
