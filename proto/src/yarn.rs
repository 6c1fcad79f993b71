//! Jobs and nodes in YARN's words.

use crate::{JobReport, JobState, NodeState};

/// The release whose behaviour is matched. Clients choose their flags by it.
pub const HADOOP_VERSION: &str = "3.4.1";
pub const APPLICATION_TYPE: &str = "MAPREDUCE";
/// Every state that YARN has, in its order. Some never occur here.
pub const APPLICATION_STATES: [&str; 8] =
    ["NEW", "NEW_SAVING", "SUBMITTED", "ACCEPTED", "RUNNING", "FINISHED", "FAILED", "KILLED"];
pub const NODE_STATES: [&str; 8] =
    ["NEW", "RUNNING", "UNHEALTHY", "DECOMMISSIONED", "LOST", "REBOOTED", "DECOMMISSIONING", "SHUTDOWN"];

impl JobReport {
    /// Every job passes an empty list.
    pub fn has_any_tag(&self, wanted: &[String]) -> bool {
        wanted.is_empty() || wanted.iter().any(|tag| self.tags.contains(&tag.trim().to_lowercase()))
    }

    pub fn application_id(&self) -> String {
        self.id.replacen("job_", "application_", 1)
    }

    /// To YARN, an application whose AM reported a failure has still finished.
    pub fn yarn_state(&self) -> &'static str {
        match self.state() {
            JobState::Waiting => "ACCEPTED",
            JobState::Running => "RUNNING",
            JobState::Failed if self.master_failed => "FAILED",
            JobState::Succeeded | JobState::Failed => "FINISHED",
            JobState::Killed => "KILLED",
        }
    }

    pub fn final_status(&self) -> &'static str {
        match self.state() {
            JobState::Waiting | JobState::Running => "UNDEFINED",
            JobState::Succeeded => "SUCCEEDED",
            JobState::Failed => "FAILED",
            JobState::Killed => "KILLED",
        }
    }

    /// YARN has one field for why a job waits and for why it ended.
    pub fn yarn_diagnostics(&self) -> String {
        match self.waiting_for.as_str() {
            "" => self.diagnostics.clone(),
            what => format!("waiting for {what}"),
        }
    }

    /// From 0 to 1. Maps and reduces weigh the same, and any job that has ended is at 1.
    pub fn yarn_progress(&self) -> f32 {
        if self.state().is_final() {
            return 1.0;
        }
        let kinds = self.progress.iter().flat_map(|progress| progress.maps.iter().chain(&progress.reduces));
        let parts: Vec<_> = kinds.filter(|tasks| tasks.total > 0).map(|tasks| tasks.progress).collect();
        parts.iter().fold(0.0, |sum, part| sum + part / parts.len() as f32)
    }
}

impl NodeState {
    pub fn yarn_name(self) -> &'static str {
        match self {
            Self::Running => "RUNNING",
            Self::Unspecified => "UNKNOWN",
            Self::Lost => "LOST",
            Self::Draining => "DECOMMISSIONING",
            Self::Unhealthy | Self::Resting => "UNHEALTHY",
        }
    }
}
