//! A job's life at the RM: submitted, waiting, run by one AM at a time, and ended.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use mr_core::Millis;
use mr_core::ids::{ContainerId, JobId};
use mr_core::resources::Resources;

use crate::application::{AppAttempt, Application, LinePositions, Phase, ResourceSeconds};
use crate::limits::MAX_LIVE_JOBS;
use crate::room::NodeKey;
use crate::*;

impl Scheduler {
    pub fn submit(&mut self, submission: Submission, now: Millis) -> Result<JobId, Refusal> {
        self.submit_as(None, submission, now)
    }

    pub fn reserve(&mut self) -> JobId {
        self.last_job.number += 1;
        self.last_job
    }

    /// Whether `reserve` may have given it, in this run of the RM or an earlier one.
    pub fn is_reserved(&self, job: JobId) -> bool {
        job <= self.last_job && !self.applications.contains_key(&job)
    }

    /// Under an id from `reserve`, if one is given.
    pub fn submit_as(
        &mut self,
        reserved: Option<JobId>,
        submission: Submission,
        now: Millis,
    ) -> Result<JobId, Refusal> {
        let Some(queue) = self.queues.find(&submission.queue) else {
            let known: Vec<_> = self.queues.all.iter().map(|queue| queue.name.as_str()).collect();
            return Err(Refusal::UnknownQueue { name: submission.queue, known: known.join(", ") });
        };
        if self.applications.len() >= MAX_LIVE_JOBS {
            return Err(Refusal::TooManyJobs);
        }
        self.check_user(&self.queues.all[queue], &submission.user)?;
        if submission.needs_isolation && self.user_ids().is_none() {
            return Err(Refusal::NoIsolation);
        }
        submission.output.iter().try_for_each(|output| self.check_output(output, &submission.user))?;
        let application = self.new_application(submission, queue);
        self.check_sizes(&application)?;
        let job = reserved.unwrap_or_else(|| self.reserve());
        self.add_application(job, application);
        self.line_up(job, now);
        self.allocate(now);
        Ok(job)
    }

    pub(crate) fn new_application(&self, submission: Submission, queue: usize) -> Application {
        let Submission {
            user,
            needs_isolation,
            priority,
            master,
            tasks,
            may_run_alone,
            output,
            max_master_attempts,
            ..
        } = submission;
        let normalised = |need: Need| Need { size: self.normalise(need.size), ..need };
        Application {
            user,
            needs_isolation,
            priority,
            results: BTreeMap::new(),
            queue,
            master: normalised(master),
            tasks: tasks.into_iter().map(normalised).collect(),
            may_run_alone,
            output,
            max_master_attempts,
            stored: StoredJob::default(),
            gives_up: None,
            lost_nodes: BTreeSet::new(),
            attempt: None,
            nodes: BTreeSet::new(),
            kept_node: None,
            positions: LinePositions::default(),
            resource_seconds: ResourceSeconds::default(),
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

    /// None if the job has no AM, or has ended.
    pub(crate) fn find_attempt(&self, job: JobId) -> Option<&AppAttempt> {
        self.applications.get(&job)?.attempt.as_ref()
    }

    /// For a job that is known to have an AM.
    pub(crate) fn attempt(&mut self, job: JobId) -> &mut AppAttempt {
        self.application(job).attempt.as_mut().expect("the job has an AM")
    }

    pub(crate) fn launch_master(&mut self, job: JobId, node: NodeKey, now: Millis) {
        let id = self.nodes[node].id.clone();
        self.store_job(job, |stored| {
            stored.masters_launched += 1;
            stored.master_node = Some(id);
        });
        self.begin_attempt(job, node, now);
        let queue = self.application(job).queue;
        self.queues.all[queue].starting = Some(job);
        let size = self.application(job).master.size;
        self.start_container(job, ContainerId::MASTER, size, node, now);
    }

    /// For the job's latest AM.
    pub(crate) fn begin_attempt(&mut self, job: JobId, node: NodeKey, now: Millis) {
        let promised = self.tasks_to_promise(&self.applications[&job]).iter().map(|task| task.size).collect();
        let application = self.application(job);
        let (queue, size) = (application.queue, application.master.size);
        application.attempt = Some(AppAttempt {
            master: ContainerId::master(job, application.stored.masters_launched),
            node,
            phase: if application.stored.verdict.is_some() { Phase::Decided } else { Phase::Active },
            address: None,
            heard: now,
            start_counts_from: now,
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
        application.resource_seconds.change(now, |held| held + size);
        let queue = application.queue;
        self.queues.all[queue].used += size;
        let attempt = self.attempt(job);
        attempt.used += size;
        attempt.containers.insert(number, (node, size));
        let container = attempt.master.sibling(number);
        self.line_up(job, now);
        container
    }

    /// Replaces the task sizes that the job is sure of room for.
    pub(crate) fn promise(&mut self, job: JobId, sizes: Vec<Resources>) {
        let old = std::mem::replace(&mut self.attempt(job).promised, sizes.clone());
        let Application { queue, needs_isolation, .. } = *self.application(job);
        for promised in [&mut self.queues.promised, &mut self.queues.all[queue].promised] {
            old.iter().for_each(|size| promised.remove(*size, needs_isolation));
            sizes.iter().for_each(|size| promised.add(*size, needs_isolation));
        }
    }
}
