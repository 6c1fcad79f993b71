//! The decisions of a job's AM, in every mode: an input and the time go in, actions come out.
//! There is no I/O, clock or randomness here. Internal: only `mr-sdk` is a public API.

mod blacklist;
mod config;
mod containers;
mod job;
pub mod master;
mod messages;
mod policy;
mod pool;
mod schemas;
mod skew;
mod speculation;
mod tally;
pub mod uber;

pub use job::Job;
pub use messages::{
    Action, Change, Counts, Input, Milestone, Outcome, Progress, Recovered, Results, TaskSummary,
};
