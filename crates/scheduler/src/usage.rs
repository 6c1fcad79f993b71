//! What jobs and queues take of the cluster, now and over time.

use mr_core::Millis;
use mr_core::ids::JobId;
use mr_core::resources::Resources;

use crate::{QueueConfig, Scheduler};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueStatus {
    pub name: String,
    pub config: QueueConfig,
    pub used: Resources,
    /// Those with no AM.
    pub waiting_jobs: usize,
    pub running_jobs: usize,
    /// Asked for, and not yet granted.
    pub wanted_containers: usize,
}

/// With the job's AM.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub containers: usize,
    pub held: Resources,
    /// Asked for, and not yet granted.
    pub wanted: Resources,
    pub memory_mb_seconds: u64,
    pub vcore_seconds: u64,
}

/// Adds up what a job holds, times how long.
#[derive(Clone, Copy, Default)]
pub(crate) struct Meter {
    held: Resources,
    since: Millis,
    memory_mb_ms: u128,
    vcore_ms: u128,
}

impl Meter {
    pub fn change(&mut self, now: Millis, change: impl FnOnce(Resources) -> Resources) {
        let elapsed = u128::from(now.saturating_sub(self.since));
        self.memory_mb_ms += u128::from(self.held.memory_mb) * elapsed;
        self.vcore_ms += u128::from(self.held.vcores) * elapsed;
        (self.held, self.since) = (change(self.held), now);
    }

    /// As of the last change.
    pub fn read(&self) -> Usage {
        let [memory_mb_seconds, vcore_seconds] =
            [self.memory_mb_ms, self.vcore_ms].map(|ms| (ms / 1000).try_into().unwrap_or(u64::MAX));
        Usage { held: self.held, memory_mb_seconds, vcore_seconds, ..Usage::default() }
    }
}

impl Scheduler {
    /// In name order.
    pub fn queue_statuses(&self) -> Vec<QueueStatus> {
        let idle = |queue: &crate::queues::Queue| QueueStatus {
            name: queue.name.clone(),
            config: queue.config,
            used: queue.used,
            waiting_jobs: 0,
            running_jobs: 0,
            wanted_containers: 0,
        };
        let mut queues: Vec<_> = self.queues.all.iter().map(idle).collect();
        for application in self.applications.values() {
            let queue = &mut queues[application.queue];
            *if application.run.is_some() { &mut queue.running_jobs } else { &mut queue.waiting_jobs } += 1;
            queue.wanted_containers += application.run.as_ref().map_or(1, |run| run.requests.len());
        }
        queues
    }

    /// None once the job has ended.
    pub fn usage(&self, job: JobId, now: Millis) -> Option<Usage> {
        let application = self.applications.get(&job)?;
        let mut meter = application.meter;
        meter.change(now, |held| held);
        let (containers, wanted) = application.run.as_ref().map_or((0, application.master.size), |run| {
            (
                run.containers.len(),
                run.requests.values().fold(Resources::ZERO, |sum, request| sum + request.size),
            )
        });
        Some(Usage { containers, wanted, ..meter.read() })
    }
}
