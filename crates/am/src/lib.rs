//! The shell around an AM's state machine, and the slots that run its attempts. Internal: only `mr-sdk` is a public API.

mod attempt;
mod commit;
mod container;
mod driver;
mod earlier_output;
mod feed;
mod fetcher;
mod java_committer;
mod local;
mod mode;
mod printed;
mod resume;
mod shuffle;
mod slot;
mod steps;
mod supervisor;
mod task_role;
mod threads;
mod umbilical;

pub use container::main;
pub use local::{LocalJob, run_local};
pub use threads::local_map_slots;
