//! Which slow task is worth running twice.

use mr_core::Millis;
use mr_core::ids::AttemptId;
use mr_core::properties::kinds::Fraction;
use mr_core::properties::{self as keys, Properties};

use crate::pool::Pool;

/// A command that has been fed all its input reports 100%, however long it then takes.
const MAX_BELIEVED_PROGRESS: f32 = 0.9;
const MIN_BELIEVED_PROGRESS: f32 = 0.0001;
const MIN_AGE: Millis = 1000;

#[derive(Clone, Debug)]
pub(crate) struct Rules {
    pub pause_after_launch: Millis,
    pub pause_otherwise: Millis,
    minimum_allowed: u64,
    share_of_all: Fraction,
    share_of_running: Fraction,
}

pub(crate) struct Straggler {
    pub attempt: AttemptId,
    pub elapsed: Millis,
    pub progress: f32,
    pub typical: Millis,
}

impl Straggler {
    fn remaining(&self) -> Millis {
        let progress = self.progress.clamp(MIN_BELIEVED_PROGRESS, MAX_BELIEVED_PROGRESS);
        (self.elapsed as f32 * (1.0 / progress - 1.0)) as Millis
    }
}

impl Rules {
    pub fn new(settings: &Properties) -> Self {
        Self {
            pause_after_launch: settings.get(&keys::SPECULATE_PAUSE).into(),
            pause_otherwise: settings.get(&keys::NO_SPECULATE_PAUSE).into(),
            minimum_allowed: settings.get(&keys::SPECULATE_MINIMUM).into(),
            share_of_all: settings.get(&keys::SPECULATE_CAP_TOTAL),
            share_of_running: settings.get(&keys::SPECULATE_CAP_RUNNING),
        }
    }

    /// The task that a second attempt would speed up the most, if any.
    pub fn straggler(&self, pool: &Pool, now: Millis) -> Option<Straggler> {
        let (counts, typical) = (pool.counts(), pool.mean_duration()?);
        let twins = (pool.running().len() - counts.assigned as usize) as u64;
        let allowed = (self.share_of_all.floor_of(counts.total.into()))
            .max(self.share_of_running.floor_of(counts.assigned.into()))
            .max(self.minimum_allowed);
        if pool.scheduled() + pool.pending() > 0 || counts.completed * 20 < counts.total || twins >= allowed {
            return None;
        }
        let alone =
            pool.running().iter().filter(|(attempt, _)| pool.attempts_running(attempt.task).count() == 1);
        let stragglers = alone.map(|(&attempt, assigned)| Straggler {
            attempt,
            elapsed: now.saturating_sub(assigned.working_since),
            progress: assigned.progress.fraction,
            typical,
        });
        // The pace of an attempt that has only just begun says nothing.
        let judged = stragglers.filter(|one| one.elapsed >= typical.max(MIN_AGE));
        judged.filter(|one| one.remaining() > typical).max_by_key(Straggler::remaining)
    }
}
