//! Whose turn it is: dominant-resource fairness between queues, and between the jobs of each.

use std::collections::{BTreeMap, BTreeSet};

use mr_core::Millis;
use mr_core::ids::JobId;
use mr_core::resources::Resources;

use crate::application::{Application, LinePositions};
use crate::config::QueueConfig;

pub(crate) struct Queue {
    pub name: String,
    pub config: QueueConfig,
    pub used: Resources,
    pub used_by_masters: Resources,
    /// The sizes that its admitted jobs may ask for.
    pub promised: Sizes,
    /// Jobs with no AM, oldest first.
    pub waiting: BTreeSet<JobId>,
    /// Jobs that ask for a container, by their share.
    pub asking: BTreeSet<(u64, JobId)>,
}

pub(crate) struct Queues {
    pub all: Vec<Queue>,
    pub used_by_masters: Resources,
    pub promised: Sizes,
    /// Jobs that ask for a container and have none, by when that began.
    pub starving: BTreeSet<(Millis, JobId)>,
    /// Jobs that can get nothing until a node comes or an AM goes, and so are in no other line.
    pub parked: BTreeSet<JobId>,
    /// Comparing dominant shares needs only the cluster's proportions, which seldom change.
    pub kb_per_vcore: u64,
}

/// A job that would get the room that another gave back.
pub(crate) struct Blocked {
    pub job: JobId,
    pub queue: usize,
    /// None while it runs no task.
    pub held: Option<Resources>,
    /// Only the jobs of its own queue can make room for it.
    pub is_capped: bool,
}

/// A multiset of container sizes.
#[derive(Default)]
pub(crate) struct Sizes(BTreeMap<(u64, u64), usize>);

impl Sizes {
    pub fn add(&mut self, size: Resources) {
        *self.0.entry((size.memory_mb, size.vcores)).or_default() += 1;
    }

    pub fn remove(&mut self, size: Resources) {
        let key = (size.memory_mb, size.vcores);
        if let Some(count) = self.0.remove(&key).filter(|count| *count > 1) {
            self.0.insert(key, count - 1);
        }
    }

    pub fn distinct(&self) -> impl Iterator<Item = Resources> {
        self.0.keys().map(|&(memory_mb, vcores)| Resources::new(memory_mb, vcores))
    }
}

impl Queues {
    pub fn new(configs: BTreeMap<String, QueueConfig>) -> Self {
        let queue = |(name, config)| Queue {
            name,
            config,
            used: Resources::ZERO,
            used_by_masters: Resources::ZERO,
            promised: Sizes::default(),
            waiting: BTreeSet::new(),
            asking: BTreeSet::new(),
        };
        Self {
            all: configs.into_iter().map(queue).collect(),
            used_by_masters: Resources::ZERO,
            promised: Sizes::default(),
            starving: BTreeSet::new(),
            parked: BTreeSet::new(),
            kb_per_vcore: 1,
        }
    }

    pub fn share(&self, used: Resources) -> u64 {
        used.memory_mb.saturating_mul(1024).max(used.vcores.saturating_mul(self.kb_per_vcore))
    }

    pub fn is_idle(&self) -> bool {
        let is_idle = |queue: &Queue| {
            queue.used + queue.used_by_masters == Resources::ZERO
                && queue.promised.distinct().next().is_none()
                && queue.waiting.is_empty()
                && queue.asking.is_empty()
        };
        self.all.iter().all(is_idle)
            && self.used_by_masters == Resources::ZERO
            && self.promised.distinct().next().is_none()
            && self.parked.is_empty()
            && self.starving.is_empty()
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.all.iter().position(|queue| queue.name == name)
    }

    /// What it would be once the queue had given up `freed`.
    pub fn weighted_share(&self, queue: &Queue, freed: Resources) -> u128 {
        (u128::from(self.share(queue.used - freed)) << 32) / u128::from(queue.config.weight)
    }

    /// Puts a job in the lines that its state calls for. Call it after any change to the job.
    pub fn line_up(&mut self, job: JobId, application: &mut Application, now: Millis) {
        let old = application.positions;
        let mut new = LinePositions::default();
        match &application.attempt {
            _ if self.parked.contains(&job) => {}
            None => new.is_waiting = true,
            Some(attempt) if attempt.next_request().is_some() => {
                new.share = Some(self.share(attempt.used));
                new.starving_since = (attempt.tasks() == 0).then(|| old.starving_since.unwrap_or(now));
            }
            Some(_) => {}
        }
        self.set_positions(job, application, new);
    }

    pub fn leave_lines(&mut self, job: JobId, application: &mut Application) {
        self.set_positions(job, application, LinePositions::default());
    }

    fn set_positions(&mut self, job: JobId, application: &mut Application, new: LinePositions) {
        fn replace<T: Ord>(line: &mut BTreeSet<T>, [old, new]: [Option<T>; 2]) {
            if old != new {
                if let Some(old) = old {
                    line.remove(&old);
                }
                line.extend(new);
            }
        }
        let both = [std::mem::replace(&mut application.positions, new), new];
        let queue = &mut self.all[application.queue];
        replace(&mut queue.waiting, both.map(|it| it.is_waiting.then_some(job)));
        replace(&mut queue.asking, both.map(|it| Some((it.share?, job))));
        replace(&mut self.starving, both.map(|it| Some((it.starving_since?, job))));
    }
}
