//! Keeping descriptors for nodes and AMs. If waiting clients held them all, no job could end to free one.

use mr_os::limits::{files_in_use, open_files};
use tonic::Status;

/// A new job brings an AM, and a client that will wait for it.
pub fn check_room_for_job() -> Result<(), Status> {
    check_spare(|limit| (limit / 8).max(8))
}

/// For a call that lasts as long as its job. The clients of jobs that were just let in still pass.
pub fn check_room_to_follow() -> Result<(), Status> {
    check_spare(|limit| (limit / 32).max(2))
}

fn check_spare(wanted: fn(u64) -> u64) -> Result<(), Status> {
    let (used, limit) = (files_in_use().unwrap_or(0), open_files());
    if used + wanted(limit) <= limit {
        return Ok(());
    }
    Err(Status::resource_exhausted(format!(
        "the RM is short of file descriptors: it uses {used} of {limit}\n\
         hint: try again when some jobs have ended, or submit with --detach; to raise the limit, set LimitNOFILE or `ulimit -n` for mr-rm"
    )))
}
