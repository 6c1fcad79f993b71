//! The client as a library: it submits and follows jobs. Internal: only `mr-sdk` is a public API.
//!
//! It prints nothing and catches no signal. An [`Observer`] hears what happens, and a `Stop` ends the work.

mod by_hand;
mod calls;
mod cluster;
mod code;
mod download;
mod fetch;
pub mod files;
mod job;
mod job_folder;
mod kept;
mod local;
mod map_slots;
mod observer;
mod preflight;
pub mod program;
pub mod recipe;
mod rm;
mod sharing;
mod shipping;
mod stopping;
pub mod store;
mod upload;
mod yarn;

use anyhow::Result;
use mr_core::ids::JobId;
use mr_engine::Resolve;
use mr_os::stop::Stop;
use mr_proto::{Empty, JobReport};

pub use cluster::Cluster;
pub use code::{code_of_settings, record_code};
pub use download::fetch_output;
pub use fetch::{Fetched, fetch};
pub use job::Job;
pub use job_folder::JobFolder;
pub use kept::{KEPT_LOGS, log_dir};
pub use observer::Observer;
pub use rm::Rm;
pub use yarn::{Unfetched, detach, follow};

/// For `Job::id`.
pub async fn reserve_id(rm: Option<&Rm>) -> Result<JobId> {
    let Some(rm) = rm else { return Ok(local::new_job_id()) };
    let cluster = Cluster::connect_to_submit(rm).await?;
    Ok(cluster.retry(None, async || cluster.client().reserve(Empty {}).await).await?.job.parse()?)
}

/// Runs a job to its end, in whichever state. A request to stop kills it, and a second one gives up waiting for that.
pub async fn run(job: &Job, resolve: Resolve, observer: &dyn Observer, stop: &Stop) -> Result<JobReport> {
    preflight::check(job, observer)?;
    match &job.rm {
        Some(rm) => yarn::run(job, rm, observer, stop).await,
        None => local::run(job, resolve, observer, stop).await,
    }
}
