//! What goes into the scheduler and what comes out. The `.proto` files say what each message promises.

use mr_core::allocation::{Exit, Headroom, Request, UserIds};
use mr_core::ids::{ContainerId, JobId, NodeId};
use mr_core::location::Location;
use mr_core::resources::Resources;

use crate::config::QueueConfig;

#[derive(Clone, Debug)]
pub struct Submission {
    pub user: String,
    /// It may run only on nodes that give each job a user id of its own.
    pub needs_isolation: bool,
    pub priority: i32,
    pub queue: String,
    pub master: Need,
    /// Each size of container that the AM may ask for.
    pub tasks: Vec<Need>,
    /// The AM may turn out to run the tasks itself, so their sizes must not keep it from starting.
    pub may_run_alone: bool,
    pub output: Option<Location>,
    /// How many AMs may die by their own fault.
    pub max_master_attempts: u32,
}

/// A size of container, with the words that a message about it needs.
#[derive(Clone, Copy, Debug)]
pub struct Need {
    /// Such as `the AM`.
    pub what: &'static str,
    pub size: Resources,
    pub memory_property: &'static str,
    pub vcores_property: &'static str,
}

#[derive(Clone, Debug)]
pub struct Registration {
    pub incarnation: u64,
    pub rack: String,
    pub capacity: Resources,
    pub user_ids: Option<UserIds>,
    pub containers: Vec<(ContainerId, Resources)>,
    pub jobs: Vec<JobId>,
    pub problem: Option<String>,
}

#[derive(Clone, Debug)]
pub enum NodeMessage {
    Register(Registration),
    Exited(ContainerId, Exit),
    Heartbeat,
    /// Why the node cannot work, or `None` once it can again.
    Problem(Option<String>),
    Leaving,
    /// The connection broke. The node is given nothing new until it registers again.
    Disconnected,
}

#[derive(Clone, Debug)]
pub enum MasterMessage {
    Attach {
        address: String,
        open: Vec<OpenContainer>,
    },
    Allocate {
        requests: Vec<Request>,
        releases: Vec<u32>,
    },
    Listening(String),
    /// Replaces the nodes that the job's tasks keep off.
    Avoid(Vec<NodeId>),
    /// The AM will ask for no container.
    RunsAlone,
    Propose(Outcome),
    Finish(Outcome),
    /// Attempts have ended on these nodes, each with success or by failing.
    AttemptsEnded(Vec<(NodeId, bool)>),
    Heartbeat,
}

#[derive(Clone, Debug)]
pub struct OpenContainer {
    pub request: Request,
    /// Where the AM has heard that it was granted.
    pub node: Option<NodeId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub state: FinalState,
    pub diagnostics: String,
}

/// An outcome travels in one message with the rest of its job's report.
const MAX_DIAGNOSTICS_BYTES: usize = 1 << 20;

impl Outcome {
    pub fn new(state: FinalState, diagnostics: impl Into<String>) -> Self {
        let mut diagnostics = diagnostics.into();
        diagnostics.truncate(diagnostics.floor_char_boundary(MAX_DIAGNOSTICS_BYTES));
        Self { state, diagnostics }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FinalState {
    Succeeded,
    Failed,
    Killed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Node(NodeId, NodeCommand),
    /// For the AM in this container.
    Master(ContainerId, MasterCommand),
    Notice(Notice),
    /// No later action may be done until this would survive the death of the RM's process, nor, if it
    /// has a new AM or verdict, of its machine.
    Store(Stored),
}

/// What a restarted RM needs. Each replaces the last for its subject. A job's goes when it ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stored {
    Node(NodeId, StoredNode),
    /// The node is lost or has left.
    NodeGone(NodeId),
    /// Whether the node is drained, which outlasts it.
    Drain(NodeId, bool),
    Job(JobId, StoredJob),
    /// The job has had a container on this node.
    JobNode(JobId, NodeId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoredNode {
    pub incarnation: u64,
    pub capacity: Resources,
    pub user_ids: Option<UserIds>,
}

/// The default is that of a job that was just submitted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StoredJob {
    pub masters_launched: u32,
    /// Where the last AM runs, unless it has been given up.
    pub master_node: Option<NodeId>,
    /// AMs that died by their own fault: before the verdict, or since it if there is one.
    pub master_failures: u32,
    /// How the job is to end. Any later AM only publishes the output or cleans up.
    pub verdict: Option<Outcome>,
}

/// A job that was live when the RM stopped.
#[derive(Clone, Debug)]
pub struct RestoredJob {
    pub id: JobId,
    pub submission: Submission,
    pub stored: StoredJob,
    pub nodes: Vec<NodeId>,
    /// What it had cost when that was last stored.
    pub usage: Usage,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NodeCommand {
    Registered,
    Launch(Launch),
    Stop(ContainerId),
    Forget(ContainerId),
    RemoveJob(JobId),
    /// So many more attempts of the job have failed there.
    Failures(JobId, u32),
    /// Why it rests, or `None` once it has worked again.
    Rest(Option<String>),
    /// Close the connection, so that a node that still lives registers again.
    Disconnect,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launch {
    pub container: ContainerId,
    pub size: Resources,
    /// Empty for an AM.
    pub master_address: String,
    /// The job's first launch on this connection, which must list its files.
    pub is_first: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MasterCommand {
    /// With the job's verdict, if it has one.
    Attached(Option<Outcome>),
    /// With the node's rack.
    Granted(u32, NodeId, String),
    Ended(u32, Exit),
    Headroom(Headroom),
    Kill(String),
    Verdict(Outcome),
    FinishStored,
    NodeLost(NodeId),
    /// Close the connection: this AM is unknown or has been replaced, and must touch nothing.
    Dismiss,
}

/// What belongs in the log and the jobs' records.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    NodeJoined {
        node: NodeId,
        capacity: Resources,
    },
    NodeLeft {
        node: NodeId,
    },
    NodeHealth {
        node: NodeId,
        problem: Option<String>,
    },
    NodeLost {
        node: NodeId,
        reason: String,
    },
    NodeRests {
        node: NodeId,
        reason: Option<String>,
    },
    /// Containers of the job are taken back for this queue.
    Preempted {
        job: JobId,
        containers: usize,
        queue: String,
    },
    JobStarted {
        master: ContainerId,
        node: NodeId,
    },
    /// Its AM has died or was taken away, and it waits for another.
    JobQueuedAgain {
        job: JobId,
        reason: String,
        /// It was taken away because it, or another job, had no room for tasks.
        is_for_room: bool,
    },
    JobEnded {
        job: JobId,
        outcome: Outcome,
        usage: Usage,
        /// No AM could finish the commit or the clean-up, so a staging folder may be left, or a whole output.
        is_unfinished: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeStatus {
    pub id: NodeId,
    pub rack: String,
    pub is_lost: bool,
    pub capacity: Resources,
    pub used: Resources,
    pub containers: usize,
    pub is_draining: bool,
    pub problem: Option<String>,
    /// The running jobs that have containers or map output here.
    pub jobs: usize,
    pub heard: mr_core::Millis,
    /// Why it rests, if it does.
    pub rest: Option<String>,
    pub recent_failures: u64,
    pub isolates_jobs: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueStatus {
    pub name: String,
    pub config: QueueConfig,
    pub used: Resources,
    /// Those with no AM.
    pub waiting_jobs: usize,
    pub running_jobs: usize,
    /// Asked for, and not yet granted.
    pub wanted_containers: usize,
    /// Those who have a job here that waits and runs no task.
    pub waiting_users: std::collections::BTreeSet<String>,
}

/// With the job's AM.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub containers: usize,
    pub held: Resources,
    /// Asked for, and not yet granted.
    pub wanted: Resources,
    pub memory_mb_seconds: u64,
    pub vcore_seconds: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_diagnostics_are_cut_between_characters() {
        let outcome = Outcome::new(FinalState::Killed, "€".repeat(1 << 20));
        assert_eq!(outcome.diagnostics, "€".repeat(MAX_DIAGNOSTICS_BYTES / 3));
    }
}
