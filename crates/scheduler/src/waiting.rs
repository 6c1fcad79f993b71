//! Why a job waits, in its user's words.

use mr_core::Millis;
use mr_core::ids::JobId;
use mr_core::resources::Resources;
use mr_core::text::one_line;

use crate::Scheduler;
use crate::allocation::Obstacle;
use crate::refusals::{Misfit, describe_limit, misfit};

/// An AM that starts sooner than this is not worth a word.
const SLOW_START: Millis = 1_000;
const MAX_HOLDERS: usize = 3;

impl Scheduler {
    /// Completes "waiting for". A job with a task running is not waiting, even if it could use more.
    pub fn waiting_for(&self, job: JobId, now: Millis) -> Option<String> {
        let application = self.applications.get(&job)?;
        let queue = &self.queues.all[application.queue];
        let wanted = match &application.attempt {
            None => format!("its AM ({})", application.master.size),
            Some(attempt) if attempt.is_active() && attempt.address.is_none() => {
                let node = &self.nodes[attempt.node].id;
                return (now >= attempt.heard + SLOW_START).then(|| format!("its AM to start on {node}"));
            }
            Some(attempt) if attempt.tasks() == 0 => format!("a task ({})", attempt.next_request()?.size),
            Some(_) => return None,
        };
        let (masters, capacity) = (self.queues.used_by_masters, self.nodes.capacity);
        let avoided = application.attempt.iter().flat_map(|attempt| &attempt.avoided);
        let avoided: Vec<_> = avoided.map(|key| self.nodes[*key].id.address()).collect();
        let cap = describe_limit(queue.config.cap);
        let found = self.find_node(application, &[]);
        let reason = match found {
            Ok(_) | Err(Obstacle::Behind) => format!("room for {wanted}: other jobs are ahead of it"),
            Err(Obstacle::Busy(key)) if !self.nodes[key].is_connected() => {
                format!("room for {wanted}: the node {} has lost its connection", self.nodes[key].id)
            }
            Err(Obstacle::Busy(_)) if !avoided.is_empty() => {
                format!(
                    "room for {wanted}: the nodes are full, but for {}, on which the job has failed",
                    avoided.join(", ")
                )
            }
            Err(Obstacle::Busy(_)) if self.nodes.usable != Resources::ZERO => format!(
                "room for {wanted}: the cluster ({capacity}) is full, but for {} in smaller pieces",
                self.nodes.usable
            ),
            Err(Obstacle::Busy(_)) => format!("room for {wanted}: the cluster ({capacity}) is full"),
            Err(Obstacle::QueueCap) => {
                format!(
                    "room for {wanted}: the queue {} uses {} and is capped at {cap}",
                    queue.name, queue.used
                )
            }
            Err(Obstacle::Recount) => format!(
                "the nodes to report: the RM has restarted, and cannot yet tell what the queue {} uses",
                queue.name
            ),
            Err(Obstacle::QueueMasterShare) => format!(
                "another job of the queue {} to end: AMs hold {} of its cap of {cap}, and the rest is for tasks",
                queue.name, queue.used_by_masters
            ),
            Err(Obstacle::MasterShare) => format!(
                "another job to end: AMs may take half of the cluster ({capacity}), and hold {masters}"
            ),
            Err(Obstacle::TaskRoom) => format!("another job to end: {wanted} would leave no room for tasks"),
            Err(Obstacle::Masters) => format!("room for {wanted}: other jobs' AMs are making way"),
            Err(Obstacle::Nodes) if self.nodes.live.is_empty() => format!(
                "a node: none is running and fit for work{}; see `mr-client nodes`, undo a drain, or start one with `mr-nm --rm HOST:PORT`",
                self.unhealthy_node()
            ),
            Err(Obstacle::Nodes)
                if self
                    .nodes
                    .fitting(&self.nodes.live, Resources::new(1, 1), application.needs_isolation)
                    .next()
                    .is_none() =>
            {
                format!("a node with --run-as-range, which a named user's job needs{}", self.unhealthy_node())
            }
            Err(Obstacle::Nodes) => {
                let tasks = self.tasks_to_promise(application);
                let misfit = match misfit(&self.nodes, &self.nodes.live, application, tasks)? {
                    Misfit::Alone(need) => format!(
                        "a larger node: {} needs {}, which no running node offers",
                        need.what, need.size
                    ),
                    Misfit::BesideMaster(task, key) => format!(
                        "another node: {} needs {} beside {wanted}, and {} offers {}",
                        task.what, task.size, self.nodes[key].id, self.nodes[key].capacity
                    ),
                };
                misfit + &self.unhealthy_node()
            }
        };
        let holders = match found {
            Err(Obstacle::QueueCap | Obstacle::QueueMasterShare) => {
                self.holders(job, Some(application.queue))
            }
            Err(Obstacle::Busy(_) | Obstacle::MasterShare | Obstacle::TaskRoom) => self.holders(job, None),
            _ => String::new(),
        };
        Some(reason + &holders)
    }

    /// The other jobs that hold the most, of the cluster or of one queue. Empty if there is none.
    fn holders(&self, own: JobId, within: Option<usize>) -> String {
        let describe = |(_, job): &(u64, JobId)| {
            let application =
                self.applications.get(job).filter(|other| within.is_none_or(|queue| queue == other.queue))?;
            let (user, queue) = (one_line(&application.user), &self.queues.all[application.queue].name);
            let held = application.attempt.as_ref().filter(|_| *job != own)?.used;
            Some(format!("{job} of {user} in the queue {queue} ({held})"))
        };
        let mut all = self.queues.holding.iter().rev().filter_map(describe);
        match Vec::from_iter(all.by_ref().take(MAX_HOLDERS)).join(", ") {
            named if named.is_empty() => named,
            named => format!(
                "; the room is held by {named}{}",
                if all.next().is_some() { " and others" } else { "" }
            ),
        }
    }

    /// The first node that is up but cannot work, and why, in brackets. Empty if there is none.
    fn unhealthy_node(&self) -> String {
        let unhealthy =
            self.nodes.iter().find_map(|node| Some((&node.id, node.problem.as_ref()?.lines().next()?)));
        unhealthy.map(|(node, problem)| format!(" ({node} is unhealthy: {problem})")).unwrap_or_default()
    }
}
