//! Whose turn it is: dominant-resource fairness between queues, and between the jobs of each.

use std::collections::{BTreeMap, BTreeSet};

use mr_core::Millis;
use mr_core::ids::JobId;
use mr_core::resources::Resources;

use crate::applications::Application;
use crate::{QueueConfig, Scheduler};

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
    kb_per_vcore: u64,
}

/// The lines that a job stands in.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Standing {
    is_waiting: bool,
    share: Option<u64>,
    starving_since: Option<Millis>,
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
        let old = application.standing;
        let mut new = Standing::default();
        match &application.run {
            _ if self.parked.contains(&job) => {}
            None => new.is_waiting = true,
            Some(run) if run.next_request().is_some() => {
                new.share = Some(self.share(run.used));
                new.starving_since = (run.tasks() == 0).then(|| old.starving_since.unwrap_or(now));
            }
            Some(_) => {}
        }
        self.stand(job, application, new);
    }

    pub fn leave_lines(&mut self, job: JobId, application: &mut Application) {
        self.stand(job, application, Standing::default());
    }

    fn stand(&mut self, job: JobId, application: &mut Application, new: Standing) {
        fn replace<T: Ord>(line: &mut BTreeSet<T>, [old, new]: [Option<T>; 2]) {
            if old != new {
                if let Some(old) = old {
                    line.remove(&old);
                }
                line.extend(new);
            }
        }
        let both = [std::mem::replace(&mut application.standing, new), new];
        let queue = &mut self.all[application.queue];
        replace(&mut queue.waiting, both.map(|it| it.is_waiting.then_some(job)));
        replace(&mut queue.asking, both.map(|it| Some((it.share?, job))));
        replace(&mut self.starving, both.map(|it| Some((it.starving_since?, job))));
    }
}

impl Scheduler {
    pub(crate) fn line_up(&mut self, job: JobId, now: Millis) {
        if let Some(application) = self.applications.get_mut(&job) {
            self.queues.line_up(job, application, now);
        }
    }

    pub(crate) fn park(&mut self, job: JobId, now: Millis) {
        self.queues.parked.insert(job);
        self.line_up(job, now);
    }

    pub(crate) fn unpark(&mut self, now: Millis) {
        for job in std::mem::take(&mut self.queues.parked) {
            self.line_up(job, now);
        }
    }

    /// Shares are worked out afresh only once the cluster's proportions have moved by a sixteenth.
    pub(crate) fn on_capacity_change(&mut self, now: Millis) {
        self.unpark(now);
        let Resources { memory_mb, vcores } = self.nodes.capacity;
        let Some(kb_per_vcore) = (memory_mb * 1024).checked_div(vcores) else { return };
        if kb_per_vcore.abs_diff(self.queues.kb_per_vcore) > kb_per_vcore / 16 {
            self.queues.kb_per_vcore = kb_per_vcore;
            for (job, application) in &mut self.applications {
                self.queues.line_up(*job, application, now);
            }
        }
    }
}
