//! A job's life at the RM: submitted, waiting, run by one AM at a time, and ended.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use mr_core::Millis;
use mr_core::allocation::{Exit, Headroom, Request};
use mr_core::ids::{ContainerId, JobId, NodeId};
use mr_core::location::Location;
use mr_core::resources::Resources;

use crate::nodes::NodeKey;
use crate::queues::Standing;
use crate::usage::Meter;
use crate::*;

pub(crate) struct Application {
    pub queue: usize,
    pub master: Need,
    pub tasks: Vec<Need>,
    pub may_run_alone: bool,
    pub output: Option<Location>,
    pub max_master_attempts: u32,
    pub stored: StoredJob,
    /// When a failed or killed job stops waiting for an AM to clean up after it.
    pub gives_up: Option<Millis>,
    /// The nodes that went with map output of the job.
    pub lost_nodes: BTreeSet<NodeId>,
    /// None while it waits for an AM.
    pub run: Option<Run>,
    /// The nodes that have a folder of the job.
    pub nodes: BTreeSet<NodeKey>,
    /// The node that is being drained for its next container.
    pub kept_node: Option<NodeKey>,
    pub standing: Standing,
    pub meter: Meter,
}

/// One AM and its containers.
pub(crate) struct Run {
    pub master: ContainerId,
    pub node: NodeKey,
    pub phase: Phase,
    /// None until the AM has attached.
    pub address: Option<String>,
    pub heard: Millis,
    pub used: Resources,
    /// The task sizes that other AMs must leave room for.
    promised: Vec<Resources>,
    pub highest_number: u32,
    pub requests: BTreeMap<u32, Request>,
    /// The requests, as priority and number.
    pub request_order: BTreeSet<(u32, u32)>,
    /// By number, with the AM's own.
    pub containers: BTreeMap<u32, (NodeKey, Resources)>,
    /// For an AM that was not connected when they happened.
    pub recent_exits: VecDeque<(u32, Exit)>,
    /// The RM has restarted, and the AM has yet to say which containers it has.
    pub is_inherited: bool,
    /// The job's blacklist.
    pub avoided: BTreeSet<NodeKey>,
    /// As the AM was last told.
    pub headroom: Option<Headroom>,
}

pub(crate) enum Phase {
    Active,
    /// The job has its verdict, and the AM has been told to stop its tasks.
    Killing {
        until: Millis,
    },
    /// The AM is publishing the output or cleaning up.
    Decided,
    /// The AM has given its result, and is about to exit.
    Finished {
        outcome: Outcome,
        until: Millis,
    },
    /// The AM has been given up for this reason, and the containers are being stopped.
    Stopping {
        reason: String,
        is_for_room: bool,
        until: Millis,
    },
}

impl Application {
    pub fn deadline(&self) -> Option<Millis> {
        let Some(run) = &self.run else { return self.gives_up };
        Some(match run.phase {
            Phase::Active | Phase::Decided if run.address.is_none() => run.heard + MASTER_START,
            Phase::Active | Phase::Decided => run.heard + EXPIRY,
            Phase::Killing { until } | Phase::Finished { until, .. } | Phase::Stopping { until, .. } => until,
        })
    }
}

impl Run {
    pub fn is_active(&self) -> bool {
        matches!(self.phase, Phase::Active)
    }

    pub fn next_request(&self) -> Option<Request> {
        let (_, number) = self.request_order.first().filter(|_| self.is_active())?;
        Some(self.requests[number])
    }

    /// False if there is no such request.
    pub fn withdraw(&mut self, number: u32) -> bool {
        self.requests
            .remove(&number)
            .is_some_and(|request| self.request_order.remove(&(request.priority, number)))
    }

    pub fn tasks(&self) -> usize {
        self.containers.len() - usize::from(self.containers.contains_key(&ContainerId::MASTER))
    }
}

impl Scheduler {
    pub fn submit(&mut self, submission: Submission, now: Millis) -> Result<JobId, Refusal> {
        let Some(queue) = self.queues.find(&submission.queue) else {
            let known: Vec<_> = self.queues.all.iter().map(|queue| queue.name.as_str()).collect();
            return Err(Refusal::UnknownQueue { name: submission.queue, known: known.join(", ") });
        };
        if self.applications.len() >= MAX_LIVE_JOBS {
            return Err(Refusal::TooManyJobs);
        }
        submission.output.iter().try_for_each(|output| self.check_output(output))?;
        let application = self.new_application(submission, queue);
        self.check_sizes(&application)?;
        self.last_job.number += 1;
        let job = self.last_job;
        self.add_application(job, application);
        self.line_up(job, now);
        self.allocate(now);
        Ok(job)
    }

    pub(crate) fn new_application(&self, submission: Submission, queue: usize) -> Application {
        let Submission { master, tasks, may_run_alone, output, max_master_attempts, .. } = submission;
        let normalised = |need: Need| Need { size: self.normalise(need.size), ..need };
        Application {
            queue,
            master: normalised(master),
            tasks: tasks.into_iter().map(normalised).collect(),
            may_run_alone,
            output,
            max_master_attempts,
            stored: StoredJob::default(),
            gives_up: None,
            lost_nodes: BTreeSet::new(),
            run: None,
            nodes: BTreeSet::new(),
            kept_node: None,
            standing: Standing::default(),
            meter: Meter::default(),
        }
    }

    pub(crate) fn add_application(&mut self, job: JobId, application: Application) {
        self.outputs.extend(application.output.clone().map(|output| (output, job)));
        self.applications.insert(job, Box::new(application));
    }

    /// Changes what a restarted RM would know of the job.
    pub(crate) fn store_job(&mut self, job: JobId, change: impl FnOnce(&mut StoredJob)) {
        let stored = &mut self.application(job).stored;
        change(stored);
        let stored = stored.clone();
        self.actions.push(Action::Store(Stored::Job(job, stored)));
    }

    /// Does nothing to a job that has its verdict, or is gone.
    pub fn kill(&mut self, job: JobId, reason: &str, now: Millis) {
        self.abort(job, Outcome::new(FinalState::Killed, reason), now);
        self.allocate(now);
    }

    /// For a job that is known to be live.
    pub(crate) fn application(&mut self, job: JobId) -> &mut Application {
        self.applications.get_mut(&job).expect("only live jobs are in line or have an AM")
    }

    /// For a job that is known to have an AM.
    pub(crate) fn run(&mut self, job: JobId) -> &mut Run {
        self.application(job).run.as_mut().expect("the job has an AM")
    }

    pub(crate) fn launch_master(&mut self, job: JobId, node: NodeKey, now: Millis) {
        let id = self.nodes[node].id.clone();
        self.store_job(job, |stored| {
            stored.masters_launched += 1;
            stored.master_node = Some(id);
        });
        self.begin_run(job, node, now);
        let size = self.application(job).master.size;
        self.start_container(job, ContainerId::MASTER, size, node, now);
    }

    /// For the job's latest AM.
    pub(crate) fn begin_run(&mut self, job: JobId, node: NodeKey, now: Millis) {
        let promised = self.tasks_to_promise(&self.applications[&job]).iter().map(|task| task.size).collect();
        let application = self.application(job);
        let (queue, size) = (application.queue, application.master.size);
        application.run = Some(Run {
            master: ContainerId::master(job, application.stored.masters_launched),
            node,
            phase: if application.stored.verdict.is_some() { Phase::Decided } else { Phase::Active },
            address: None,
            heard: now,
            used: Resources::ZERO,
            promised: Vec::new(),
            highest_number: ContainerId::MASTER,
            requests: BTreeMap::new(),
            request_order: BTreeSet::new(),
            containers: BTreeMap::new(),
            recent_exits: VecDeque::new(),
            is_inherited: false,
            avoided: BTreeSet::new(),
            headroom: None,
        });
        self.queues.used_by_masters += size;
        self.queues.all[queue].used_by_masters += size;
        self.promise(job, promised);
        self.set_timer(job);
    }

    pub(crate) fn start_container(
        &mut self,
        job: JobId,
        number: u32,
        size: Resources,
        node: NodeKey,
        now: Millis,
    ) {
        let container = self.charge(job, number, size, node, now);
        self.launch(node, container, size);
    }

    /// Counts a container against its job and its queue.
    pub(crate) fn charge(
        &mut self,
        job: JobId,
        number: u32,
        size: Resources,
        node: NodeKey,
        now: Millis,
    ) -> ContainerId {
        if self.application(job).nodes.insert(node) {
            self.actions.push(Action::Store(Stored::JobNode(job, self.nodes[node].id.clone())));
        }
        let application = self.application(job);
        application.kept_node = None;
        application.meter.change(now, |held| held + size);
        let queue = application.queue;
        self.queues.all[queue].used += size;
        let run = self.run(job);
        run.used += size;
        run.containers.insert(number, (node, size));
        let container = run.master.sibling(number);
        self.line_up(job, now);
        container
    }

    /// Replaces the task sizes that the job is sure of room for.
    pub(crate) fn promise(&mut self, job: JobId, sizes: Vec<Resources>) {
        let old = std::mem::replace(&mut self.run(job).promised, sizes.clone());
        let queue = self.application(job).queue;
        for promised in [&mut self.queues.promised, &mut self.queues.all[queue].promised] {
            old.iter().for_each(|size| promised.remove(*size));
            sizes.iter().for_each(|size| promised.add(*size));
        }
    }
}
