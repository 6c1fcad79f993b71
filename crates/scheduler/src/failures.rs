//! A node's record of failed attempts, and how long it rests for them.

use std::collections::VecDeque;

use mr_core::Millis;
use mr_core::ids::JobId;
use mr_core::text::duration;

/// A node rests once so many jobs in a row have had no success on it, and some elsewhere.
pub(crate) const JOBS_TO_REST: u32 = 3;
/// After a rest it is tried again. Each further job that fails on it doubles the next rest, so many times at most.
pub(crate) const FIRST_REST: Millis = 60_000;
const MAX_DOUBLINGS: u32 = 4;
const MINUTE: Millis = 60_000;
const RECENT_MINUTES: u64 = 60;

#[derive(Default)]
pub(crate) struct Failures {
    /// How many attempts have failed in each recent minute that had any.
    minutes: VecDeque<(u64, u64)>,
    /// How many jobs have blamed the node since its last success, and the latest of them.
    pub blame: Option<(u32, JobId)>,
    pub rests_until: Option<Millis>,
}

impl Failures {
    pub fn add(&mut self, attempts: u64, now: Millis) {
        self.minutes.retain(|(minute, _)| minute + RECENT_MINUTES > now / MINUTE);
        match self.minutes.back_mut() {
            Some((minute, count)) if *minute == now / MINUTE => *count += attempts,
            _ => self.minutes.push_back((now / MINUTE, attempts)),
        }
    }

    pub fn recent(&self, now: Millis) -> u64 {
        let recent = self.minutes.iter().filter(|(minute, _)| minute + RECENT_MINUTES > now / MINUTE);
        recent.map(|(_, count)| count).sum()
    }

    /// Why the node rests, if it does.
    pub fn rest(&self) -> Option<String> {
        let (jobs, last) = self.blame.filter(|_| self.rests_until.is_some())?;
        Some(format!(
            "it failed every attempt of {jobs} jobs that worked on other nodes, last of {last}; it is tried again after {}",
            duration(rest_after(jobs))
        ))
    }
}

pub(crate) fn rest_after(jobs: u32) -> Millis {
    FIRST_REST << jobs.saturating_sub(JOBS_TO_REST).min(MAX_DOUBLINGS)
}
