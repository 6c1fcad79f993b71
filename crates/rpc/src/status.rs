//! Why a call failed.

use std::error::Error;

use tonic::{Code, Status};

/// Whether the connection failed, rather than the server refusing. Our servers use none of these
/// codes for a refusal.
pub fn is_broken(status: &Status) -> bool {
    status.source().is_some()
        || matches!(
            status.code(),
            Code::Unavailable | Code::Unknown | Code::Cancelled | Code::DeadlineExceeded
        )
}

/// A server's own words, or the root cause of a broken connection.
pub fn describe(status: &Status) -> String {
    let root = std::iter::successors(status.source(), |&error| error.source()).last();
    root.map_or_else(|| status.message().into(), ToString::to_string)
}

const STANDBY: &str = "mr-standby";

/// The answer of an RM that does not lead.
pub fn standby(why: &str) -> Status {
    let mut status = Status::unavailable(why);
    status.metadata_mut().insert(STANDBY, 1.into());
    status
}

pub fn is_standby(status: &Status) -> bool {
    status.metadata().contains_key(STANDBY)
}
