//! A job that is ready to be submitted.

use mr_core::job::JobSpec;

use crate::fetch::Fetched;
use crate::files::Files;
use crate::rm::Rm;

#[derive(Debug)]
pub struct Job {
    pub spec: JobSpec,
    pub files: Files,
    /// Holds those of the files that came from a store.
    pub fetched: Fetched,
    /// None for a local job.
    pub rm: Option<Rm>,
    /// Whether local paths go through the store even if the nodes share them, and whatever their size.
    pub upload: bool,
    /// The command that made it, for hints that repeat that.
    pub command_line: Vec<String>,
    /// What is doubtful about its flags.
    pub warnings: Vec<String>,
}
