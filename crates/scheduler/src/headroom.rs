//! Telling an AM how much more its job could have, and when to give room back.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use mr_core::allocation::Headroom;
use mr_core::ids::{ContainerId, JobId};
use mr_core::resources::Resources;

use crate::queues::Blocked;
use crate::{Action, MasterCommand, Scheduler};

impl Scheduler {
    /// The others hear of it with their next task or heartbeat, but at once if a job has begun to wait with no task.
    pub(crate) fn set_blocked(&mut self, blocked: Vec<Blocked>) {
        let has_idle_job = |all: &[Blocked]| all.iter().any(|one| one.held.is_none());
        if !has_idle_job(&std::mem::replace(&mut self.blocked, blocked)) && has_idle_job(&self.blocked) {
            self.owed_headroom
                .extend(self.queues.all.iter().flat_map(|queue| &queue.asking).map(|(.., job)| job));
        }
    }

    /// Whether a container that this job released would go to another. If it would only come back, the job may keep it.
    fn others_wait(&self, job: JobId) -> bool {
        let (application, queues) = (&self.applications[&job], &self.queues);
        let (own_queue, Some(attempt)) = (application.queue, &application.attempt) else { return false };
        let freed = attempt.containers.values().next_back().map_or(Resources::ZERO, |(_, size)| *size);
        self.blocked.iter().filter(|other| other.job != job).any(|other| match other.held {
            _ if other.is_capped && other.queue != own_queue => false,
            None => true,
            Some(held) if other.queue == own_queue => {
                (Reverse(other.priority), queues.share(held), other.job)
                    < (Reverse(application.priority), queues.share(attempt.used - freed), job)
            }
            Some(_) => {
                let share = |queue: usize, freed| {
                    queues.weighted_share(&queues.all[queue], queues.all[queue].used - freed)
                };
                (share(other.queue, Resources::ZERO), other.job) < (share(own_queue, freed), job)
            }
        })
    }

    /// Ends every round of allocation, so that a headroom always follows the grants that it reflects.
    pub(crate) fn send_owed_headroom(&mut self) {
        while let Some(job) = self.owed_headroom.pop_first() {
            self.send_headroom(job, true);
        }
    }

    /// Other jobs change it all the time, so for their sake it goes only in answer to a heartbeat.
    pub(crate) fn send_headroom(&mut self, job: JobId, is_owed: bool) {
        let Some(headroom) = self.headroom(job) else { return };
        let attempt = self.attempt(job);
        if attempt.headroom.replace(headroom.clone()).as_ref() != Some(&headroom) || is_owed {
            let master = attempt.master;
            self.actions.push(Action::Master(master, MasterCommand::Headroom(headroom)));
        }
    }

    fn headroom(&self, job: JobId) -> Option<Headroom> {
        // The room on the nodes that have reported so far is too little, and would get reduces preempted.
        if self.nodes.expected > 0 {
            return None;
        }
        let application = self.applications.get(&job)?;
        let attempt = application
            .attempt
            .as_ref()
            .filter(|attempt| attempt.is_active() && attempt.highest_number > ContainerId::MASTER)?;
        let queue = &self.queues.all[application.queue];
        let unfit = application.needs_isolation.then_some(&self.nodes.without_isolation);
        let mut closed = BTreeSet::from_iter(attempt.avoided.iter().chain(unfit.into_iter().flatten()));
        if self.nodes.resting.len() < self.nodes.live.len() {
            closed.extend(&self.nodes.resting);
        }
        let usable = closed.into_iter().fold(self.nodes.usable, |sum, key| sum - self.nodes[*key].usable());
        let room = self.rounded_down(usable.min(queue.config.cap - queue.used));
        let nodes = application.nodes.iter().map(|key| &self.nodes[*key]);
        Some(Headroom {
            room,
            is_blocked: attempt.next_request().is_some(),
            memory_step_mb: self.min_allocation_mb,
            nodes: self.nodes.live.len() as u32,
            last_request: attempt.highest_number,
            others_wait: self.others_wait(job),
            draining: nodes.filter(|node| node.is_draining).map(|node| node.id.clone()).collect(),
        })
    }
}
