//! Why a task changed its state, and what else a job's events tell.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    JobStarted,
    /// An attempt failed or was killed, or its output is of no use.
    Retry,
    /// A reduce that gave way to maps starts over.
    Preemption,
    Speculation,
    RampUp,
    /// A reduce goes back to pending, and keeps its attempt.
    RampDown,
    /// The attempt got a container.
    Room,
    /// The attempt succeeded, or failed for good.
    End,
    JobEnding,
}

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
    /// A task waits for a file system.
    Storage,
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
            Self::Storage => "storage",
        }
    }
}
