//! What a seed decides before its run starts: the cluster, the jobs and how bad things get.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use mr_core::Millis;
use mr_core::allocation::Places;
use mr_core::ids::{NodeId, TaskId, TaskKind};
use mr_core::location::Location;
use mr_core::properties as keys;
use mr_core::resources::Resources;
use mr_proto::JobSpec;
use mr_proto::job_spec::Program;
use mr_scheduler::{Config, Need, QueueConfig, Submission};

/// Longer than any delay of a task's reports, so that only a task that hangs or dies reaches it.
const TASK_TIMEOUT: Millis = 4000;

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub fn chance(rng: &mut Rng, percent: u32) -> bool {
    rng.u32(..100) < percent
}

/// Each kind of fault is absent from many runs, so that it cannot hide what the others would show.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rates {
    /// In percent of attempts.
    pub failing: u32,
    pub hanging: u32,
    pub lagging: u32,
    pub spoiled_output: u32,
    /// In percent of messages.
    pub repeated: u32,
    /// In percent of an AM's steps before and after its tasks.
    pub aimed_faults: u32,
    pub max_delay: Millis,
}

#[derive(Debug)]
pub struct Scenario {
    pub config: Config,
    pub nodes: BTreeMap<NodeId, Resources>,
    /// Those that give each job a user id of its own.
    pub isolating: BTreeSet<NodeId>,
    /// Most attempts fail here.
    pub bad_node: Option<NodeId>,
    pub rates: Rates,
    pub heals_at: Millis,
    /// Of an AM on shared storage.
    pub longest_step: Millis,
    /// Nothing else befalls a process or a link, so no running attempt may suffer.
    pub only_rm_crashes: bool,
}

#[derive(Clone, Debug)]
pub struct JobPlan {
    pub queue: String,
    pub priority: i32,
    pub needs_isolation: bool,
    pub master: Resources,
    /// Of maps and of reduces, as are the next two.
    pub sizes: [Resources; 2],
    pub tasks: [u32; 2],
    pub limits: [Option<usize>; 2],
    pub max_attempts: usize,
    pub max_master_attempts: u32,
    pub attempts_per_container: u32,
    pub speculates: bool,
    pub may_run_alone: bool,
    pub is_uber: bool,
    /// Each run of a map writes other output.
    pub is_erratic: bool,
    /// It fails for good.
    pub doomed_task: Option<TaskId>,
    pub longest_task: Millis,
    pub tuning: Vec<(&'static str, &'static str)>,
    /// By map, where its input lies. It may be empty.
    pub homes: Vec<Places>,
}

pub fn rack_of(host: &str) -> &'static str {
    if host < "n3" { "/low" } else { "/high" }
}

impl Scenario {
    pub fn new(rng: &mut Rng) -> Self {
        let min_allocation_mb = pick(rng, &[128, 128, 512, 1024]);
        let count = pick(rng, &[1, 1, 2, 2, 3, 4, 5, 8]);
        let mut node = |number| {
            // The first holds at least an AM and a task of the smallest kind.
            let least = if number == 0 { 2 } else { 1 };
            let slots = pick(rng, &[1, 2, 2, 3, 4, 6, 8]).max(least);
            let memory_mb = slots * 1024 + pick(rng, &[0, 0, 300, 2048]);
            (NodeId::new(&format!("n{number}")), Resources::new(memory_mb, slots + pick(rng, &[0, 0, 2])))
        };
        let nodes: BTreeMap<_, _> = (0..count).map(&mut node).collect();
        let isolating = nodes.keys().filter(|id| id.address() == "n0" || rng.bool()).cloned().collect();
        let only_rm_crashes = chance(rng, 15);
        let queues = (0..rng.u32(1..=3)).map(|number| {
            let memory_mb = pick(rng, &[u64::MAX, u64::MAX, u64::MAX, 2048, 5000, 8192]);
            let cap = Resources::new(memory_mb, pick(rng, &[u64::MAX, u64::MAX, u64::MAX, 2, 4, 7]));
            let preempt_after = pick(rng, &[None, Some(0), Some(1000)]).filter(|_| !only_rm_crashes);
            (
                format!("q{number}"),
                QueueConfig { weight: rng.u64(1..=4), cap, preempt_after, users: Vec::new() },
            )
        });
        Self {
            config: Config { min_allocation_mb, queues: queues.collect() },
            bad_node: nodes.keys().nth(rng.usize(..count * 4)).cloned(),
            nodes,
            rates: Rates {
                failing: pick(rng, &[0, 0, 10, 40]),
                hanging: pick(rng, &[0, 0, 3]),
                lagging: pick(rng, &[0, 10]),
                spoiled_output: pick(rng, &[0, 5, 30]),
                repeated: pick(rng, &[0, 10]),
                aimed_faults: pick(rng, &[0, 0, 10, 40]),
                max_delay: pick(rng, &[1, 20, 300]),
            },
            heals_at: rng.u64(2_000..40_000),
            longest_step: pick(rng, &[1, 20, 200]),
            only_rm_crashes,
            isolating,
        }
    }

    /// A job that the whole cluster can run, if only just.
    pub fn job(&self, rng: &mut Rng) -> JobPlan {
        let queue = format!("q{}", rng.usize(..self.config.queues.len()));
        let needs_isolation = chance(rng, 30);
        let (master, sizes) = loop {
            let mut size = || {
                Resources::new(pick(rng, &[200, 1024, 1024, 1024, 1536, 3000]), pick(rng, &[1, 1, 1, 2, 3]))
            };
            let (master, map, reduce) = (size(), size(), size());
            let sizes = [map, if rng.bool() { map } else { reduce }];
            if self.could_run(master, sizes, self.config.queues[&queue].cap, needs_isolation) {
                break (master, sizes);
            }
        };
        let tasks = [pick(rng, &[0, 1, 2, 3, 5, 8, 16]), pick(rng, &[0, 1, 1, 2, 3, 6])];
        let kind = pick(rng, &TaskKind::BOTH);
        let is_uber = chance(rng, 12);
        let speculates = chance(rng, 50);
        let choices: [(_, &[_]); 8] = [
            (keys::SLOW_START.key(), &["0", "0", "0.05", "0.5", "1"]),
            (keys::RAMP_UP_LIMIT.key(), &["0", "0.5", "0.5", "1"]),
            (keys::PREEMPTION_LIMIT.key(), &["0", "0.5", "0.5", "1"]),
            (keys::PREEMPT_DELAY.key(), &["0", "0", "0", "2"]),
            (keys::UNCONDITIONAL_PREEMPT_DELAY.key(), &["-1", "0", "1", "300", "300"]),
            (keys::MAX_FAILURES_PER_NODE.key(), &["1", "3"]),
            (keys::MAP_FAILURES_PERCENT.key(), &["0", "0", "40"]),
            (keys::REDUCE_FAILURES_PERCENT.key(), &["0", "0", "40"]),
        ];
        let maps_with_homes = if is_uber || rng.bool() { 0 } else { tasks[0] };
        // Some hosts have no node.
        let mut home = |_| {
            let hosts = (0..rng.u32(..3)).map(|_| format!("n{}", rng.usize(..=self.nodes.len())));
            BTreeSet::from_iter(hosts.flat_map(|host| [rack_of(&host).into(), host.into()]))
                .into_iter()
                .collect()
        };
        JobPlan {
            homes: (0..maps_with_homes).map(&mut home).collect(),
            priority: pick(rng, &[0, 0, 0, 1]),
            needs_isolation,
            queue,
            master,
            sizes,
            tasks,
            limits: [(); 2].map(|()| chance(rng, 25).then(|| rng.usize(1..=3))),
            max_attempts: if is_uber { 1 } else { pick(rng, &[2, 4, 4, 8]) },
            max_master_attempts: pick(rng, &[1, 2, 4, 8]),
            attempts_per_container: pick(rng, &[1, 2, 1000, 1000]),
            speculates: speculates && !is_uber,
            may_run_alone: is_uber || chance(rng, 10),
            is_uber,
            is_erratic: chance(rng, 40),
            doomed_task: chance(rng, 5).then(|| TaskId { kind, index: rng.u32(..=tasks[kind as usize]) }),
            longest_task: pick(rng, &[50, 500, 1500]),
            tuning: choices.map(|(key, values)| (key, pick(rng, values))).into(),
        }
    }

    fn could_run(
        &self,
        master: Resources,
        tasks: [Resources; 2],
        cap: Resources,
        needs_isolation: bool,
    ) -> bool {
        let nodes = || self.nodes.iter().filter(|(id, _)| !needs_isolation || self.isolating.contains(*id));
        let [master, map, reduce] =
            [master, tasks[0], tasks[1]].map(|size| size.rounded_up(self.config.min_allocation_mb));
        let fits_beside = |home: &NodeId, task: Resources| {
            let room = |(id, capacity): (&NodeId, &Resources)| {
                if id == home { *capacity - master } else { *capacity }
            };
            (master + task).fits_in(cap) && nodes().map(room).any(|room| task.fits_in(room))
        };
        nodes().any(|(home, capacity)| {
            master.fits_in(*capacity) && fits_beside(home, map) && fits_beside(home, reduce)
        })
    }
}

impl JobPlan {
    pub fn all_tasks(&self) -> impl Iterator<Item = TaskId> {
        (0..self.tasks[0]).map(TaskId::map).chain((0..self.tasks[1]).map(TaskId::reduce))
    }

    pub fn submission(&self, number: usize) -> Submission {
        let need = |what, size| Need { what, size, memory_property: "memory", vcores_property: "vcores" };
        let kinds = if self.tasks[1] == 0 { 1 } else { 2 };
        Submission {
            queue: self.queue.clone(),
            user: "user".into(),
            priority: self.priority,
            needs_isolation: self.needs_isolation,
            master: need("the AM", self.master),
            tasks: self.sizes[..kinds].iter().map(|size| need("a task", *size)).collect(),
            may_run_alone: self.may_run_alone,
            output: Some(Location::File(format!("/output-{number}").into())),
            max_master_attempts: self.max_master_attempts,
        }
    }

    pub fn spec(&self) -> JobSpec {
        let mut pairs: Vec<_> =
            self.tuning.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        pairs.push((keys::REDUCES.key().into(), self.tasks[1].to_string()));
        pairs.push((keys::TASK_TIMEOUT.key().into(), TASK_TIMEOUT.to_string()));
        pairs.push((keys::TASKS_PER_CONTAINER.key().into(), self.attempts_per_container.to_string()));
        for (at, kind) in TaskKind::BOTH.into_iter().enumerate() {
            pairs.extend([
                (format!("mapreduce.{kind}.memory.mb"), self.sizes[at].memory_mb.to_string()),
                (format!("mapreduce.{kind}.cpu.vcores"), self.sizes[at].vcores.to_string()),
                (format!("mapreduce.{kind}.maxattempts"), self.max_attempts.to_string()),
                (format!("mapreduce.{kind}.speculative"), self.speculates.to_string()),
                (format!("mapreduce.job.running.{kind}.limit"), self.limits[at].unwrap_or(0).to_string()),
            ]);
        }
        let program = Some(Program::Streaming(Default::default()));
        JobSpec { program, properties: pairs.into_iter().collect(), ..JobSpec::default() }
    }
}
