//! What goes into a job's state machine, and what comes out.

use std::sync::Arc;

use mr_core::allocation::{Exit, Headroom, Request};
use mr_core::counters::Counters;
use mr_core::diagnostic::Diagnostic;
use mr_core::events::{Cause, Note};
use mr_core::ids::{AttemptId, NodeId, TaskKind};
use mr_core::task::{Completion, TaskResult, TaskState};

/// Containers are named by their number. Any input may come late, or twice.
#[derive(Clone, Debug)]
pub enum Input {
    Granted {
        container: u32,
        node: NodeId,
        rack: String,
    },
    Headroom(Headroom),
    Progress {
        attempt: AttemptId,
        progress: Progress,
    },
    /// A reduce cannot get a map's output, and goes on trying. `gone` if the node said that it has none.
    FetchFailed {
        reduce: AttemptId,
        map: AttemptId,
        gone: bool,
        cause: String,
    },
    /// Its container must get no other attempt.
    Spent(AttemptId),
    AttemptEnded {
        attempt: AttemptId,
        result: TaskResult,
    },
    ContainerEnded {
        container: u32,
        exit: Exit,
    },
    NodeLost(NodeId),
    Kill(String),
    /// The time has reached `next_deadline`.
    Tick,
}

#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub fraction: f32,
    /// Changes while the task reads, writes or reports.
    pub activity: u64,
    /// A reduce that does not have every map's output yet.
    pub is_shuffling: bool,
    /// What the task last said of itself.
    pub status: String,
    /// What its commands have done since `activity` last changed, if that is known.
    pub silence: String,
    /// Why a file system keeps it waiting, if one does.
    pub delay: String,
}

/// A completion that an earlier AM remembered.
#[derive(Clone, Debug)]
pub struct Recovered {
    pub completion: Completion,
    /// The files that it staged are still there.
    pub is_intact: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Request(TaskKind, Request),
    /// Withdraw the request or stop the container. `ContainerEnded` answers it, unless that has come already.
    Release(u32),
    /// The nodes on which the job now wants no container.
    Avoid(Vec<NodeId>),
    Start {
        attempt: AttemptId,
        container: u32,
        node: NodeId,
    },
    /// Tell the reduces where a map's output is. With no node, the map has failed and has none.
    MapOutput {
        attempt: AttemptId,
        node: Option<NodeId>,
    },
    /// From now on, no reduce may be told of this output.
    MapOutputLost(AttemptId),
    /// Store this, after all before it, for the AM that may follow this one.
    Remember(Completion),
    Record(Change),
    Reached(AttemptId, Milestone),
    /// With its details.
    Note(Note, String),
    /// The last action.
    Finish(Outcome),
}

/// An attempt has entered a state. A task goes back by getting a new attempt.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub attempt: AttemptId,
    pub state: TaskState,
    pub cause: Cause,
    /// The same for users, with its figures.
    pub reason: String,
    pub place: Place,
}

/// An attempt's container and its node, once it is assigned.
pub type Place = Option<(u32, NodeId)>;

/// How far a running attempt has got. An end comes with one line on its cause.
#[derive(Clone, Debug, PartialEq)]
pub enum Milestone {
    /// A reduce has every map's output.
    Shuffled,
    Succeeded {
        input_records: u64,
    },
    Failed(String),
    Killed(String),
    Preempted(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Succeeded,
    Failed(String),
    Killed(String),
}

/// What the tasks have left for the output.
#[derive(Clone, Debug, Default)]
pub struct Results {
    /// Those that have completed, but for maps that have only fed the reduces.
    pub tasks: Vec<TaskSummary>,
    pub counters: Counters,
    /// The job has not succeeded.
    pub is_partial: bool,
}

#[derive(Clone, Debug)]
pub struct TaskSummary {
    pub attempt: AttemptId,
    pub files: Vec<String>,
    pub schema: Option<Arc<str>>,
    /// Empty unless the output's manifest keeps them.
    pub counters: Counters,
    pub has_failed: bool,
    /// The cause, if it has.
    pub failure: Option<Box<Diagnostic>>,
}

/// How many tasks of one kind are in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub total: u32,
    pub pending: u32,
    pub scheduled: u32,
    pub assigned: u32,
    pub completed: u32,
}
