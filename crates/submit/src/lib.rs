//! Submitting and following jobs. Internal: only `mr-sdk` is a public API.
//!
//! `flags` turns a command line into a `Job`, `run` takes it through the local or the YARN runner,
//! and a `Printer` shows what happens. `submit` joins the three as `mr-client submit` does.

mod cluster;
mod command;
mod download;
mod fetch;
mod files;
pub mod flags;
mod job_folder;
pub mod local;
pub mod output;
mod preflight;
pub mod program;
mod progress;
mod replay;
mod runner;
mod session;
mod sharing;
pub mod store;
pub mod summary;
mod target;
mod upload;
mod yarn;

pub use cluster::Cluster;
pub use command::{Failure, leaving_no_process, submit, wait};
pub use files::split_name;
pub use progress::{Console, Story};
pub use replay::{ReplayFlags, replay};
pub use runner::{Job, Printer, run, second_signal, user};
pub use session::{Session, Step};
pub use target::{Rm, RmFlags, flag_settings};
