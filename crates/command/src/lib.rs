//! The command line that `mr-client` and Rust jobs share: flags, signals, progress and exit statuses around
//! `mr-submit`. Internal: only `mr-sdk` is a public API.

mod drive;
mod failure;
pub mod flags;
mod progress;
mod replay;
mod session;
mod submit;
pub mod summary;
mod target;

pub use drive::drive;
pub use failure::Failure;
pub use progress::{Console, ProgressLines, warn_of_delays};
pub use replay::{ReplayFlags, replay};
pub use session::{Session, Step};
pub use submit::{run, submit, wait};
pub use target::{RmFlags, flag_settings, names_cluster};
