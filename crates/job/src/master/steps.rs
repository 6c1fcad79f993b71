//! What the AM's state machine asks of its shell, and what the shell answers.

use mr_core::allocation::Places;
use mr_core::ids::NodeId;
use mr_core::task::{Completion, Plan};
use mr_proto::master_message::Message;
use mr_proto::{Condition, Event, Finish, JobState, Mode};

use super::journal::Journal;
use crate::messages::{Action, Recovered, Results};

/// To be done in order.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "few exist at once, and each is matched on at once")]
pub enum Effect {
    /// It may be lost, since `greeting` says all that matters again.
    Send(Message),
    /// It takes the place of any step that is under way. `on_step` takes its result.
    Do(Step),
    /// What the job has decided. All of it that concerns the RM is in `Send` already.
    Job(Action),
    Log(Event),
    /// The RM has stored the job's end, or else the rest is left to the next AM for this reason.
    Exit(Result<Finish, String>),
}

/// Work on shared storage. The AM may die at any point of it.
#[derive(Clone, Debug)]
pub enum Step {
    /// Read the journal, take what earlier AMs have staged, and fence them off.
    TakeOver,
    /// Make the staging folder, unless there is one.
    Stage,
    /// List the input, cut it into splits, and find those whose results the output has.
    Plan,
    /// Look whether these tasks' files are still staged, and choose where the rest will run.
    Launch(Vec<Completion>),
    Publish(Results),
    /// With the verdict.
    CleanUp(JobState),
}

#[derive(Debug)]
pub enum Done {
    TakenOver(Journal),
    Staged,
    Planned(Plan),
    Launched(Launch),
    Published,
    CleanedUp,
}

#[derive(Debug)]
pub struct Launch {
    pub recovered: Vec<Recovered>,
    pub mode: Mode,
    pub reason: String,
    pub uber_conditions: Vec<Condition>,
    pub slots: Slots,
    /// By map, where its input lies, or why that is not known. It may be empty.
    pub homes: Result<Vec<Places>, String>,
}

#[derive(Debug)]
pub enum Slots {
    /// So many for maps, and for reduces, on this node.
    Threads(NodeId, [usize; 2]),
    /// They reach the AM at this address.
    Containers(String),
}
