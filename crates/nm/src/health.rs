//! Whether the node's work folder can be used.

use std::collections::BTreeMap;
use std::mem::discriminant;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use mr_core::ids::{ContainerId, JobId};
use mr_core::properties::{DISK_CHECK_INTERVAL_MS, DISK_MAX_PERCENT, DISK_MIN_FREE_MB, Properties};
use mr_os::files::Space;

use crate::work_dir::WorkDir;

/// Good routine checks in a row that make a node healthy again. A margin of space in their place
/// would shut out for good a disk that is only just large enough.
const CHECKS_TO_RECOVER: u32 = 3;
/// A job that is too large for the disk would fill it, be removed and come back for ever.
const MAX_FILLS: u32 = 3;

/// Why the folder is checked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trigger {
    Timer,
    Failure,
    /// Happens for every container, so nothing is written.
    StartOrExit,
}

#[derive(Debug)]
enum Problem {
    Full(String),
    Unusable(String),
}

pub struct Health {
    pub interval: Duration,
    max_percent: f64,
    min_free_mb: u64,
    problem: Option<Problem>,
    good_checks: u32,
    /// The jobs that were here when the disk last filled, and how many times in a row they were.
    fills: BTreeMap<JobId, u32>,
}

impl Health {
    pub fn new(properties: &Properties) -> Self {
        Self {
            interval: Duration::from_millis(properties.get(&DISK_CHECK_INTERVAL_MS).into()),
            max_percent: properties.get(&DISK_MAX_PERCENT),
            min_free_mb: properties.get(&DISK_MIN_FREE_MB).into(),
            problem: None,
            good_checks: 0,
            fills: BTreeMap::new(),
        }
    }

    pub fn problem(&self) -> Option<&str> {
        self.problem.as_ref().map(|(Problem::Full(reason) | Problem::Unusable(reason))| reason.as_str())
    }

    /// Why this container may not start here.
    pub fn refusal(&self, container: ContainerId) -> Option<String> {
        if let Some(problem) = self.problem() {
            return Some(problem.into());
        }
        let fills = *self.fills.get(&container.job)?;
        // An AM gets one more turn, to fail the job and clean up. It fills the disk only if it is uber.
        (fills >= MAX_FILLS + u32::from(container.is_master())).then(|| {
            format!(
                "the disk of the node's work folder filled up {fills} times while this job ran there\n\
                 hint: give mr-nm a --work-dir on a larger disk, add nodes, or make the maps' output smaller"
            )
        })
    }

    /// Whether `problem` has changed.
    pub fn check(&mut self, work_dir: &WorkDir, trigger: Trigger, jobs: impl Iterator<Item = JobId>) -> bool {
        if self.problem.is_some() && trigger != Trigger::Timer {
            return false;
        }
        let found = self.examine(work_dir, trigger);
        if found.as_ref().is_err_and(|error| error.downcast_ref().is_some_and(mr_os::limits::is_shortage)) {
            return false;
        }
        let found = found.unwrap_or_else(|error| {
            Some(Problem::Unusable(format!(
                "cannot write in the work folder {:?}: {error:#}; make it a writable folder again, \
                 or restart mr-nm with another --work-dir",
                work_dir.root()
            )))
        });
        self.record(found, jobs)
    }

    fn examine(&self, work_dir: &WorkDir, trigger: Trigger) -> Result<Option<Problem>> {
        // Only once the RM has been told, since map output has gone with the folders.
        if self.problem.is_some() {
            work_dir.repair()?;
        }
        work_dir.check_intact()?;
        let Space { used, free } = mr_os::files::space(work_dir.root())?;
        let shortage = self.shortage(work_dir.root(), used >> 20, free >> 20).filter(|_| used + free > 0);
        if shortage.is_none() && trigger != Trigger::StartOrExit {
            work_dir.check_writable()?;
        }
        Ok(shortage)
    }

    fn shortage(&self, folder: &Path, used_mb: u64, free_mb: u64) -> Option<Problem> {
        let percent = 100.0 * used_mb as f64 / (used_mb + free_mb).max(1) as f64;
        let (min_free_mb, max_percent) = (self.min_free_mb, self.max_percent);
        let cause = if free_mb < min_free_mb {
            let key = DISK_MIN_FREE_MB.key();
            format!("{free_mb} MB are free, and {min_free_mb} MB must be; free some space, or lower {key}")
        } else if percent > max_percent {
            let key = DISK_MAX_PERCENT.key();
            format!("{percent:.1}% is used, and {max_percent}% may be; free some space, or raise {key}")
        } else {
            return None;
        };
        Some(Problem::Full(format!("the disk of the work folder {folder:?} is full: {cause}")))
    }

    fn record(&mut self, found: Option<Problem>, jobs: impl Iterator<Item = JobId>) -> bool {
        self.good_checks = if found.is_some() { 0 } else { self.good_checks.saturating_add(1) };
        let is_same_kind = found.as_ref().map(discriminant) == self.problem.as_ref().map(discriminant);
        if is_same_kind || (found.is_none() && self.good_checks < CHECKS_TO_RECOVER) {
            return false;
        }
        if let (None, Some(Problem::Full(_))) = (&self.problem, &found) {
            self.fills = jobs.map(|job| (job, self.fills.get(&job).unwrap_or(&0) + 1)).collect();
        }
        self.problem = found;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const JOB: JobId = JobId { cluster: 1, number: 1 };

    /// Whether the node is healthy after a check that finds this much of a terabyte free.
    fn is_healthy(health: &mut Health, free_mb: u64) -> bool {
        let found = health.shortage(Path::new("/work"), 1_000_000 - free_mb, free_mb);
        health.record(found, [JOB].into_iter());
        health.problem().is_none()
    }

    #[test]
    fn a_nearly_full_disk_works_and_a_full_one_recovers_once_it_stays_good() {
        let mut health = Health::new(&Properties::default());
        let states = [50_000, 256, 255, 256, 255, 256, 256, 256].map(|free| is_healthy(&mut health, free));
        assert_eq!(states, [true, true, false, false, false, false, false, true]);
    }

    #[test]
    fn hadoops_percentage_can_be_set() {
        let mut health = Health::new(&Properties::new([(DISK_MAX_PERCENT.key(), "90.0")]).unwrap());
        let states = [100_000, 99_000].map(|free| is_healthy(&mut health, free));
        assert_eq!(states, [true, false]);
    }

    #[test]
    fn a_job_that_keeps_filling_the_disk_is_refused_in_the_end() {
        let mut health = Health::new(&Properties::default());
        let master = ContainerId::master(JOB, 1);
        for _ in 0..MAX_FILLS {
            assert_eq!(health.refusal(master.sibling(2)), None);
            assert_eq!(
                [0, 999, 999, 999].map(|free| is_healthy(&mut health, free)),
                [false, false, false, true]
            );
        }
        assert!(health.refusal(master.sibling(2)).unwrap().contains("filled up 3 times"));
        assert_eq!(health.refusal(master), None);
        assert_eq!(health.refusal(ContainerId::master(JobId { number: 2, ..JOB }, 1).sibling(2)), None);
    }
}
