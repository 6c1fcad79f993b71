//! Whose turn it is: dominant-resource fairness between queues, and between the jobs of each.

use std::cmp::Reverse;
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
    /// Jobs with no AM, by their priority, and then oldest first.
    pub waiting: BTreeSet<(Reverse<i32>, JobId)>,
    /// Jobs that ask for a container, by their priority and then their share.
    pub asking: BTreeSet<(Reverse<i32>, u64, JobId)>,
    /// Since when a queue that preempts has wanted room that another holds beyond its share.
    pub short_since: Option<Millis>,
    /// Its last job to get an AM, which is about to ask for tasks.
    pub starting: Option<JobId>,
}

pub(crate) struct Queues {
    pub all: Vec<Queue>,
    pub used_by_masters: Resources,
    pub promised: Sizes,
    /// Jobs that ask for a container and have none, by when that began.
    pub starving: BTreeSet<(Millis, JobId)>,
    /// Jobs that have an AM, by their share.
    pub holding: BTreeSet<(u64, JobId)>,
    /// Jobs that can get nothing until a node comes or an AM goes, and so are in no other line.
    pub parked: BTreeSet<JobId>,
    /// Comparing dominant shares needs only the cluster's proportions, which seldom change.
    pub kb_per_vcore: u64,
}

/// A job that would get the room that another gave back.
pub(crate) struct Blocked {
    pub job: JobId,
    pub queue: usize,
    pub priority: i32,
    /// None while it runs no task.
    pub held: Option<Resources>,
    /// Only the jobs of its own queue can make room for it.
    pub is_capped: bool,
}

/// A multiset of container sizes, each with whether it needs a node that isolates jobs.
#[derive(Default)]
pub(crate) struct Sizes(BTreeMap<(u64, u64, bool), usize>);

impl Sizes {
    pub fn add(&mut self, size: Resources, needs_isolation: bool) {
        *self.0.entry((size.memory_mb, size.vcores, needs_isolation)).or_default() += 1;
    }

    pub fn remove(&mut self, size: Resources, needs_isolation: bool) {
        let key = (size.memory_mb, size.vcores, needs_isolation);
        if let Some(count) = self.0.remove(&key).filter(|count| *count > 1) {
            self.0.insert(key, count - 1);
        }
    }

    pub fn distinct(&self) -> impl Iterator<Item = (Resources, bool)> {
        self.0
            .keys()
            .map(|&(memory_mb, vcores, needs_isolation)| (Resources::new(memory_mb, vcores), needs_isolation))
    }
}

impl Queue {
    pub fn new(name: String, config: QueueConfig) -> Self {
        let (promised, waiting, asking, short_since, starting) = Default::default();
        let (used, used_by_masters) = (Resources::ZERO, Resources::ZERO);
        Self { name, config, used, used_by_masters, promised, waiting, asking, short_since, starting }
    }

    /// A queue that preempts could not get its share without one AM, however many the others have.
    pub fn is_owed_master(&self) -> bool {
        self.config.preempt_after.is_some() && self.used_by_masters == Resources::ZERO
    }

    /// Its next job that passes the test. Of two with one priority, the one with no AM goes first.
    pub fn head(&self, admits: bool, is_new: impl Fn(&JobId) -> bool) -> Option<JobId> {
        let waiting = self.waiting.first().copied().filter(|(_, job)| admits && is_new(job));
        let asking =
            self.asking.iter().map(|(priority, _, job)| (*priority, *job)).find(|(_, job)| is_new(job));
        waiting.into_iter().chain(asking).min_by_key(|(priority, _)| *priority).map(|(_, job)| job)
    }
}

impl Queues {
    pub fn new(configs: BTreeMap<String, QueueConfig>) -> Self {
        Self {
            all: configs.into_iter().map(|(name, config)| Queue::new(name, config)).collect(),
            used_by_masters: Resources::ZERO,
            promised: Sizes::default(),
            starving: BTreeSet::new(),
            holding: BTreeSet::new(),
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
            && self.holding.is_empty()
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.all.iter().position(|queue| queue.name == name)
    }

    /// What it would be if the queue held `used`.
    pub fn weighted_share(&self, queue: &Queue, used: Resources) -> u128 {
        (u128::from(self.share(used)) << 32) / u128::from(queue.config.weight)
    }

    /// Puts a job in the lines that its state calls for. Call it after any change to the job.
    pub fn line_up(&mut self, job: JobId, application: &mut Application, now: Millis) {
        let old = application.positions;
        let holds = application.attempt.as_ref().map(|attempt| self.share(attempt.used));
        let mut new = LinePositions { holds, ..LinePositions::default() };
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
        let (queue, priority) = (&mut self.all[application.queue], Reverse(application.priority));
        replace(&mut queue.waiting, both.map(|it| it.is_waiting.then_some((priority, job))));
        replace(&mut queue.asking, both.map(|it| Some((priority, it.share?, job))));
        replace(&mut self.holding, both.map(|it| Some((it.holds?, job))));
        replace(&mut self.starving, both.map(|it| Some((it.starving_since?, job))));
    }
}
