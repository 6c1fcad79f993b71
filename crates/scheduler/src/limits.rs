//! The scheduler's timeouts and limits.

use mr_core::Millis;

/// A node or an AM that says nothing for this long is dead.
pub const EXPIRY: Millis = 10_000;
/// How long an AM may take to its first word, from its launch or from the last sending of its job's files.
pub(crate) const MASTER_START: Millis = 120_000;
/// How long an AM has to stop its tasks after a kill, before its container is stopped.
pub(crate) const KILL_GRACE: Millis = 5_000;
/// How long a failed or killed job with no AM waits for room for one, to remove its staging folder.
pub(crate) const CLEANUP_WAIT: Millis = 10_000;
/// How long a job's result is held back for its containers to exit.
pub(crate) const EXIT_WAIT: Millis = 2_000;
/// A job that has run no task for this long, though it asks for one, goes ahead of fairness.
pub(crate) const STARVED_AFTER: Millis = 3_000;
/// The most jobs that may wait or run at once.
pub(crate) const MAX_LIVE_JOBS: usize = 10_000;
