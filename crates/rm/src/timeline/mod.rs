//! Working out from a job's events where its time went.

mod findings;
mod model;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;

pub use findings::explain;
pub use model::Timeline;
use mr_core::ids::JobId;
use tokio::sync::Mutex;

/// A page asks every second, and then only the new events are read.
const CACHED_JOBS: usize = 4;

#[derive(Default)]
pub struct Timelines(std::sync::Mutex<VecDeque<(JobId, Arc<Mutex<Timeline>>)>>);

impl Timelines {
    pub fn of(&self, job: JobId) -> Arc<Mutex<Timeline>> {
        let mut cache = self.0.lock().expect("nothing panics under this lock");
        let known = cache.iter().position(|(id, _)| *id == job).and_then(|place| cache.remove(place));
        let timeline = known.map(|(_, timeline)| timeline).unwrap_or_default();
        cache.push_front((job, timeline.clone()));
        cache.truncate(CACHED_JOBS);
        timeline
    }
}
