//! What a job makes of its output.

use mr_core::ids::AttemptId;

use crate::manifest::{self, MANIFEST, UnitRecord};
use crate::output::{SUCCESS, is_task_file};

/// Lists the tasks that have failed for good.
pub const FAILURES: &str = "_errors/failed.jsonl";

/// All its names are paths below the output.
#[derive(Clone, Debug, Default)]
pub struct Commit {
    /// Each with the attempt that won.
    pub staged: Vec<(AttemptId, String)>,
    /// They are in the output already.
    pub kept: Vec<String>,
    /// The content of `FAILURES`, or nothing.
    pub failures: String,
    /// These three are for the manifest, and empty unless the output can be resumed.
    pub code: String,
    pub columns: String,
    pub units: Vec<UnitRecord>,
    /// It gets no `_SUCCESS`.
    pub is_partial: bool,
    /// Hadoop's drivers list an output and read each file whose name has no `_` in front, so theirs has no manifest.
    pub is_unlisted: bool,
}

impl Commit {
    pub fn of(staged: impl Into<Vec<(AttemptId, String)>>) -> Self {
        Self { staged: staged.into(), ..Self::default() }
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> + Clone {
        let files = self.staged.iter().map(|(_, name)| name).chain(&self.kept).map(String::as_str);
        files.chain((!self.failures.is_empty()).then_some(FAILURES))
    }

    /// The name and text of each file that follows the tasks' own, in the order of writing.
    pub(crate) fn closing_files(&self) -> impl Iterator<Item = (&'static str, String)> + use<> {
        let failures = (!self.failures.is_empty()).then(|| (FAILURES, self.failures.clone()));
        let success = (!self.is_partial).then(|| (SUCCESS, String::new()));
        [failures, self.manifest().map(|text| (MANIFEST, text)), success].into_iter().flatten()
    }

    pub(crate) fn manifest(&self) -> Option<String> {
        if self.code.is_empty() {
            return manifest_of(self.names()).filter(|_| !self.is_unlisted);
        }
        Some(manifest::text(self.names(), [&self.code, &self.columns], self.units.iter().collect(), ""))
    }
}

/// For an output that cannot be resumed. None if all of these are parts.
pub(crate) fn manifest_of<'a>(names: impl Iterator<Item = &'a str> + Clone) -> Option<String> {
    (!names.clone().all(is_task_file)).then(|| manifest::text(names, [""; 2], Vec::new(), ""))
}
