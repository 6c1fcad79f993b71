//! Who gets the next container, and on which node.

use mr_core::Millis;
use mr_core::ids::JobId;
use mr_core::resources::Resources;

use crate::application::Application;
use crate::limits::STARVED_AFTER;
use crate::queues::{Blocked, Queue};
use crate::refusals::misfit;
use crate::room::NodeKey;
use crate::{QueueConfig, Scheduler};

/// A round ends once this many jobs have found no room, so that it never visits every job.
const MAX_PASSED_OVER: usize = 8;

/// Why a job cannot have its next container now.
#[derive(Clone, Copy)]
pub(crate) enum Obstacle {
    /// It will fit on this node once tasks end there, so jobs further back must keep off the node.
    Busy(NodeKey),
    /// Every node where it could go is being kept for a job further ahead.
    Behind,
    QueueCap,
    /// The RM has restarted, and cannot tell what a capped queue holds until every node has reported.
    Recount,
    QueueMasterShare,
    MasterShare,
    /// Its AM would leave an admitted job, or itself, no room for a task.
    TaskRoom,
    /// It fits on the nodes that are up, but AMs are in the way.
    Masters,
    /// It does not fit on the nodes that are up.
    Nodes,
}

/// What one round of allocation has ruled out so far.
#[derive(Default)]
struct Round {
    passed_over: Vec<JobId>,
    kept_nodes: Vec<NodeKey>,
    full_queues: Vec<usize>,
    queues_admitting_none: Vec<usize>,
    admits_none: bool,
    blocked: Vec<Blocked>,
}

impl Scheduler {
    /// Grants all that can be granted. Whatever stops a job also holds back those behind it from
    /// the thing that it waits for, so small containers cannot starve a large one.
    pub(crate) fn allocate(&mut self, now: Millis) {
        let mut round = Round::default();
        while round.passed_over.len() < MAX_PASSED_OVER
            && let Some(job) = self.next_in_line(&round, now)
        {
            let application = &self.applications[&job];
            let (queue, has_master) = (application.queue, application.attempt.is_some());
            let found = self.find_node(application, &round.kept_nodes);
            if let Err(obstacle @ (Obstacle::Busy(_) | Obstacle::Behind | Obstacle::QueueCap)) = found {
                let held = application
                    .attempt
                    .as_ref()
                    .filter(|attempt| attempt.tasks() > 0)
                    .map(|attempt| attempt.used);
                round.blocked.push(Blocked {
                    job,
                    queue,
                    priority: application.priority,
                    held,
                    is_capped: matches!(obstacle, Obstacle::QueueCap),
                });
            }
            match found {
                Ok(node) if has_master => self.grant_task(job, node, now),
                Ok(node) => self.launch_master(job, node, now),
                Err(Obstacle::Busy(_) | Obstacle::Behind) if self.nodes.free.is_empty() => break,
                Err(Obstacle::Busy(node)) => {
                    self.application(job).kept_node = Some(node);
                    round.kept_nodes.push(node);
                    round.passed_over.push(job);
                }
                Err(Obstacle::Behind) => round.passed_over.push(job),
                Err(Obstacle::QueueCap | Obstacle::Recount) => round.full_queues.push(queue),
                Err(Obstacle::QueueMasterShare) => round.queues_admitting_none.push(queue),
                Err(Obstacle::MasterShare | Obstacle::TaskRoom) => {
                    round.admits_none = true;
                    round.queues_admitting_none.push(queue);
                }
                Err(Obstacle::Masters) => {
                    self.park(job, now);
                    self.clear_masters_for(job, now);
                }
                Err(Obstacle::Nodes) if has_master => {
                    self.queue_again(job, "the nodes that are left cannot hold its tasks", now);
                }
                Err(Obstacle::Nodes) => self.park(job, now),
            }
        }
        self.set_blocked(round.blocked);
        self.note_short_queues(now);
        self.send_owed_headroom();
    }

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

    fn next_in_line(&self, round: &Round, now: Millis) -> Option<JobId> {
        let is_new = |job: &JobId| !round.passed_over.contains(job);
        let starved = self.queues.starving.iter().take(MAX_PASSED_OVER);
        let mut starved = starved.take_while(|(since, _)| since + STARVED_AFTER <= now).map(|(_, job)| *job);
        let is_open = |queue: usize| !round.full_queues.contains(&queue);
        // What was taken back for a queue must not return to the one that gave it, unless that runs no task at all.
        let is_claimed = self.overdue_queues(now).next().is_some();
        let may_go_ahead = |queue: usize| {
            let Queue { used, used_by_masters, .. } = self.queues.all[queue];
            is_open(queue) && (!is_claimed || used.fits_in(used_by_masters))
        };
        starved.find(|job| is_new(job) && may_go_ahead(self.applications[job].queue)).or_else(|| {
            let open = self.queues.all.iter().enumerate().filter(|(index, _)| is_open(*index));
            let heads = open.filter_map(|(index, queue)| {
                let admits = (!round.admits_none || queue.is_owed_master())
                    && !round.queues_admitting_none.contains(&index);
                let job = queue.head(admits, is_new)?;
                Some((self.queues.weighted_share(queue, queue.used), job))
            });
            heads.min().map(|(_, job)| job)
        })
    }

    /// A node for the job's AM or, if it has one, for its most urgent request.
    pub(crate) fn find_node(&self, application: &Application, kept: &[NodeKey]) -> Result<NodeKey, Obstacle> {
        let queue = &self.queues.all[application.queue];
        if self.nodes.expected > 0 && queue.config.cap != QueueConfig::default().cap {
            return Err(Obstacle::Recount);
        }
        let Some((attempt, request)) =
            application.attempt.as_ref().and_then(|attempt| Some((attempt, attempt.next_request()?)))
        else {
            return self.find_master_node(application, kept);
        };
        if !(queue.used + request.size).fits_in(queue.config.cap) {
            let is_ever = (queue.used_by_masters + request.size).fits_in(queue.config.cap);
            return Err(if is_ever { Obstacle::QueueCap } else { Obstacle::Masters });
        }
        let is_wanted = |key: NodeKey| !attempt.avoided.contains(&key) && !self.nodes.resting.contains(&key);
        let may_run = |key: NodeKey| self.nodes[key].may_run(application.needs_isolation);
        if let Some(node) =
            self.nodes.nearest(request, |key| !kept.contains(key) && is_wanted(*key) && may_run(*key))
        {
            return Ok(node);
        }
        // A node that is blacklisted or rests is still better than waiting for ever.
        let elsewhere = self.pick(application, request.size, kept, is_wanted);
        elsewhere.or_else(|| self.pick(application, request.size, kept, |_| true)).unwrap_or_else(|| {
            let fits = misfit(&self.nodes, &self.nodes.live, application, &application.tasks).is_none();
            Err(if fits { Obstacle::Masters } else { Obstacle::Nodes })
        })
    }

    fn find_master_node(&self, application: &Application, kept: &[NodeKey]) -> Result<NodeKey, Obstacle> {
        let (master, tasks) = (&application.master, self.tasks_to_promise(application));
        if misfit(&self.nodes, &self.nodes.live, application, tasks).is_some() {
            return Err(Obstacle::Nodes);
        }
        let own_sizes = || tasks.iter().map(|task| (task.size, application.needs_isolation));
        let homes =
            |(size, needs_isolation)| self.nodes.fitting(&self.nodes.beside_masters, size, needs_isolation);
        let within_half = |masters: Resources, whole: Resources| {
            masters == Resources::ZERO || ((masters + master.size) * 2).fits_in(whole)
        };
        let queue = &self.queues.all[application.queue];
        let left_for_tasks = queue.config.cap - queue.used_by_masters - master.size;
        if !within_half(queue.used_by_masters, queue.config.cap)
            || !queue.promised.distinct().chain(own_sizes()).all(|(size, _)| size.fits_in(left_for_tasks))
        {
            return Err(Obstacle::QueueMasterShare);
        }
        if !within_half(self.queues.used_by_masters, self.nodes.capacity) && !queue.is_owed_master() {
            return Err(Obstacle::MasterShare);
        }
        if !own_sizes().all(|wanted| homes(wanted).next().is_some()) {
            return Err(Obstacle::TaskRoom);
        }
        if !(queue.used + master.size).fits_in(queue.config.cap) {
            return Err(Obstacle::QueueCap);
        }
        let leaves_room = |key: NodeKey| self.leaves_room(application, key);
        let at_work = self.pick(application, master.size, kept, |key| {
            !self.nodes.resting.contains(&key) && leaves_room(key)
        });
        at_work
            .or_else(|| self.pick(application, master.size, kept, leaves_room))
            .unwrap_or(Err(Obstacle::TaskRoom))
    }

    /// Whether every admitted job, and this one, would still have a node for its tasks with this job's AM on that one.
    pub(crate) fn leaves_room(&self, application: &Application, key: NodeKey) -> bool {
        let node = &self.nodes[key];
        let own =
            self.tasks_to_promise(application).iter().map(|task| (task.size, application.needs_isolation));
        self.queues.promised.distinct().chain(own).all(|(size, needs_isolation)| {
            size.fits_in(node.beside_masters() - application.master.size)
                || !(size.fits_in(node.capacity) && node.may_run(needs_isolation))
                || self
                    .nodes
                    .fitting(&self.nodes.beside_masters, size, needs_isolation)
                    .any(|other| other != key)
        })
    }

    /// A node with room now, or else one to wait for. None if the end of every task would not help.
    fn pick(
        &self,
        application: &Application,
        size: Resources,
        kept: &[NodeKey],
        suits: impl Fn(NodeKey) -> bool,
    ) -> Option<Result<NodeKey, Obstacle>> {
        let suits = |key: NodeKey| self.nodes[key].may_run(application.needs_isolation) && suits(key);
        let is_open = |key: &NodeKey| !kept.contains(key) && suits(*key);
        if let Some(node) = self.nodes.free.fitting(size).find(is_open) {
            return Some(Ok(node));
        }
        // Staying with one node is what lets it drain.
        let same = application.kept_node.filter(|key| size.fits_in(self.nodes[*key].beside_masters()));
        let later = || self.nodes.beside_masters.fitting(size);
        match same.filter(is_open).or_else(|| later().find(is_open)) {
            Some(node) => Some(Err(Obstacle::Busy(node))),
            None => later().any(suits).then_some(Err(Obstacle::Behind)),
        }
    }

    /// The cluster has shrunk, or the job was admitted in the hope that it would run alone. The
    /// youngest AMs in the way of its next request go back to the queue.
    fn clear_masters_for(&mut self, job: JobId, now: Millis) {
        let application = &self.applications[&job];
        let Some(request) = application.attempt.as_ref().and_then(|attempt| attempt.next_request().cloned())
        else {
            return;
        };
        let queue = &self.queues.all[application.queue];
        let (mut room, mut masters): (_, Vec<_>) = if (queue.used_by_masters + request.size)
            .fits_in(queue.config.cap)
        {
            let mut homes = self.nodes.fitting(&self.nodes.live, request.size, application.needs_isolation);
            let Some(key) = homes.next() else { return };
            let node = &self.nodes[key];
            (node.capacity, node.masters().map(|(master, size)| (master.job, size)).collect())
        } else {
            let is_staying = |other: &Application| {
                other.queue == application.queue
                    && other.attempt.as_ref().is_some_and(|attempt| attempt.is_active())
            };
            let staying = self.applications.iter().filter(|(_, other)| is_staying(other));
            (queue.config.cap, staying.map(|(job, other)| (*job, other.master.size)).collect())
        };
        masters.sort_by_key(|(job, _)| *job);
        for (other, size) in masters {
            if (size + request.size).fits_in(room) {
                room -= size;
            } else {
                self.queue_again(other, &format!("its AM left no room for the tasks of {job}"), now);
            }
        }
    }
}
