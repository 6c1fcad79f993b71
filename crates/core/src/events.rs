//! The words in a job's events that the AM writes and the RM reads.

/// The reason of every task's first attempt.
pub const JOB_STARTED: &str = "job started";
/// Starts the reason of a reduce whose request was withdrawn, and which keeps its attempt.
pub const RAMP_DOWN: &str = "ramp-down";

/// Something worth telling, though no task has changed its state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Note {
    /// An attempt has ended badly, and its twin goes on.
    Attempt,
    /// A task has failed for good, and the job goes on without it.
    Tolerated,
    Skew,
    /// Tasks that an earlier AM saw finish need not run again.
    Recovered,
    Blacklist,
}

impl Note {
    /// Those that are about one task, and so may be as many as the tasks.
    pub const OF_TASKS: [Self; 2] = [Self::Attempt, Self::Tolerated];

    /// The subject of its event.
    pub fn name(self) -> &'static str {
        match self {
            Self::Attempt => "attempt",
            Self::Tolerated => "tolerated",
            Self::Skew => "skew",
            Self::Recovered => "recovered",
            Self::Blacklist => "blacklist",
        }
    }
}
