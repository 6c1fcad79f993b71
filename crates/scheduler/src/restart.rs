//! Going on after a restart of the RM. Only jobs, their AMs and the nodes are stored. The tasks'
//! containers are learnt again from the nodes and the AMs, in whichever order they call.

use mr_core::Millis;
use mr_core::ids::{ContainerId, JobId, NodeId};
use mr_core::resources::Resources;

use crate::application::{Phase, ResourceSeconds};
use crate::room::NodeKey;
use crate::*;

impl Scheduler {
    /// Call it before anything else. Every peer then has the usual time in which to be heard.
    pub fn restore(
        &mut self,
        nodes: Vec<(NodeId, StoredNode)>,
        drained: Vec<NodeId>,
        jobs: Vec<RestoredJob>,
        now: Millis,
    ) {
        self.drained.extend(drained);
        nodes.into_iter().for_each(|(id, stored)| self.expect_node(&id, stored, now));
        jobs.into_iter().for_each(|job| self.restore_job(job, now));
        self.on_capacity_change(now);
    }

    fn restore_job(
        &mut self,
        RestoredJob { id: job, submission, stored, nodes, usage }: RestoredJob,
        now: Millis,
    ) {
        let queue = self
            .queues
            .find(&submission.queue)
            .or(self.queues.find(mr_core::properties::QUEUE.definition.default));
        let mut application = self.new_application(submission, queue.unwrap_or_default());
        let home = stored.master_node.as_ref().and_then(|id| self.nodes.find_live(id));
        (application.stored, application.resource_seconds) = (stored, ResourceSeconds::after(usage));
        for id in nodes {
            match self.nodes.find_live(&id) {
                Some(key) => {
                    application.nodes.insert(key);
                    self.nodes.note_folder(key, job);
                }
                None => drop(application.lost_nodes.insert(id)),
            }
        }
        let size = application.master.size;
        let is_killing =
            application.stored.verdict.as_ref().is_some_and(|verdict| verdict.state != FinalState::Succeeded);
        self.add_application(job, application);
        let Some(home) = home else {
            // Its AM is dismissed if it calls. Should its node join again, a further restart must not take it back.
            if self.application(job).stored.master_node.is_some() {
                self.store_job(job, |stored| stored.master_node = None);
            }
            let had_master = self.application(job).stored.masters_launched > 0;
            return self.await_master(
                job,
                had_master.then(|| ("it had lost its AM when the RM restarted".into(), false)),
                now,
            );
        };

        self.begin_attempt(job, home, now);
        self.inherit(job, ContainerId::MASTER, size, home, now);
        let attempt = self.attempt(job);
        (attempt.is_inherited, attempt.address) = (true, Some(String::new()));
        // The AM may not have heard of the verdict.
        if is_killing {
            attempt.phase = Phase::Killing { until: now + EXPIRY };
        }
        self.set_timer(job);
    }

    /// Takes over a container that an earlier run of the RM started.
    pub(crate) fn inherit(&mut self, job: JobId, number: u32, size: Resources, node: NodeKey, now: Millis) {
        let container = self.charge(job, number, size, node, now);
        self.nodes.inherit(node, container, size);
    }

    /// For a container that a node has and the RM does not. False if nobody wants it.
    pub(crate) fn adopt(
        &mut self,
        container: ContainerId,
        size: Resources,
        node: NodeKey,
        now: Millis,
    ) -> bool {
        let ContainerId { job, number, .. } = container;
        if container.is_master() || !self.is_current(container.sibling(ContainerId::MASTER)) {
            return false;
        }
        let attempt = self.attempt(job);
        // The AM never heard of the grant, and has asked again.
        if attempt.withdraw(number) {
            self.tell_master(job, self.nodes[node].grant(number));
        } else if !attempt.is_inherited || attempt.containers.contains_key(&number) {
            return false;
        }
        self.inherit(job, number, size, node, now);
        true
    }
}
