//! What an AM and the RM's scheduler say to each other about containers.

use crate::ids::NodeId;
use crate::resources::Resources;
use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

/// The most containers that one AM may have asked for or hold at once. It keeps the rest back, so
/// its whole state always fits in one message.
pub const MAX_OPEN_CONTAINERS: usize = 50_000;

/// That of a node or a DataNode that has been given none, as in Hadoop.
pub const DEFAULT_RACK: &str = "/default-rack";

/// Hosts, in lower case, and racks, which start with a slash.
pub type Places = Vec<Arc<str>>;

/// The ids under which a node runs jobs. The last is no job's: the node itself looks at paths with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UserIds {
    pub first: u32,
    pub count: u32,
}

impl UserIds {
    pub fn last(self) -> u32 {
        self.first.saturating_add(self.for_jobs())
    }

    /// How many jobs can each have one.
    pub fn for_jobs(self) -> u32 {
        self.count.max(2) - 1
    }

    pub fn of_job(self, user_number: u32) -> u32 {
        self.first + user_number % self.for_jobs()
    }
}

impl Display for UserIds {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.first, self.last())
    }
}

/// Asks for one container. Numbers only grow within one AM, so a repeated request is recognised.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub number: u32,
    /// Lower is served first.
    pub priority: u32,
    pub size: Resources,
    /// Where it would best run, if there is room at once.
    pub near: Places,
}

/// What the RM tells an AM after each change to its requests or containers, having granted all it can.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Headroom {
    /// What is free for this job, summed over nodes, so it does not promise that any container fits.
    pub room: Resources,
    /// The job's most urgent request cannot be placed now.
    pub is_blocked: bool,
    /// Requests are rounded up to a multiple of this.
    pub memory_step_mb: u64,
    /// How many nodes are up.
    pub nodes: u32,
    /// The highest request that the RM has seen.
    pub last_request: u32,
    /// A job that is ahead in line waits for room, so each container is to be released when its attempt ends.
    pub others_wait: bool,
    /// So is each container on these nodes.
    pub draining: Vec<NodeId>,
}

/// Why a container is gone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exit {
    pub cause: ExitCause,
    /// For users, such as the exit status or signal.
    pub message: String,
    /// The end of the container's own log.
    pub log_tail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitCause {
    /// The process exited with status 0.
    Finished,
    /// The process could not start, crashed or broke a limit. This counts against its task.
    Failed,
    /// It was released, or its node was stopped or lost. This does not count against its task.
    Killed,
    /// The node cannot run the job's own program. This fails the job.
    Unrunnable,
}

impl Exit {
    pub fn new(cause: ExitCause, message: impl Into<String>) -> Self {
        Self { cause, message: message.into(), log_tail: String::new() }
    }
}

impl Display for Exit {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        if self.log_tail.is_empty() { Ok(()) } else { write!(f, "; its log ends with:\n{}", self.log_tail) }
    }
}
