//! Properties that `mr-rm` reads.

use super::job::Megabytes;
use crate::properties::kinds::{Optional, Whole, Word};

/// A queue's keys are not in the table, since they hold its name: `queues.NAME.SETTING`, or `queues.NAME`
/// with no value for a queue that has no settings.
pub const QUEUES_PREFIX: &str = "queues.";

properties! {
    /// A container's memory is rounded up to a multiple of this, in MB.
    MIN_ALLOCATION_MB: Megabytes = "yarn.scheduler.minimum-allocation-mb", "128";
    /// Ended jobs whose reports and events are kept. Those that ended first are forgotten first.
    MAX_COMPLETED_JOBS: Whole<1, 10_000_000> = "yarn.resourcemanager.max-completed-applications", "1000";
    /// How links to the web UI begin, such as `https://mr.example.com`, if a proxy or a port mapping stands before it.
    WEB_URL: Optional<Word> = "mr.web.url", "";
}
