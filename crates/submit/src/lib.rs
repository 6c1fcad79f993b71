//! The client as a library: it submits and follows jobs. Internal: only `mr-sdk` is a public API.
//!
//! It prints nothing and catches no signal. An [`Observer`] hears what happens, and a `Stop` ends the work.

mod by_hand;
mod client_protocol;
mod cluster;
mod download;
mod fetch;
pub mod files;
mod job;
mod job_folder;
mod kept;
mod local;
mod observer;
mod preflight;
pub mod program;
pub mod recipe;
mod rm;
mod runner;
mod sharing;
pub mod store;
mod upload;
mod yarn;

pub use cluster::Cluster;
pub use download::fetch_output;
pub use fetch::{Fetched, fetch};
pub use job::Job;
pub use job_folder::JobFolder;
pub use kept::{KEPT_LOGS, log_dir};
pub use observer::Observer;
pub use rm::Rm;
pub use runner::{detach, follow, run};
pub use upload::{REMOVE_LIMIT, temporary_folder};
