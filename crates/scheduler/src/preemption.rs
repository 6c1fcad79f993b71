//! Taking containers back for a queue that has been under its share for too long.
//!
//! A container is taken only if its queue then still has at least the weighted share of the one that gets the room, so
//! two queues never take the same room from each other. Each queue keeps its oldest task, so each goes on finishing work.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use mr_core::Millis;
use mr_core::ids::{ContainerId, JobId};
use mr_core::resources::Resources;

use crate::allocation::Obstacle;
use crate::application::Application;
use crate::queues::Queue;
use crate::room::NodeKey;
use crate::{Notice, Scheduler, Timer};

/// A look costs a pass over all containers, so two are at least this far apart.
const LOOK_INTERVAL: Millis = 250;
/// These bound the work of one look. What is left waits for the next.
const MAX_JOBS: usize = 32;
const MAX_REQUESTS: usize = 500;

#[derive(Clone, Copy)]
struct Victim {
    container: ContainerId,
    node: NodeKey,
    size: Resources,
    queue: usize,
}

/// The cluster as it will be once all that is stopping has gone, and has been given to those who wait.
struct Outlook {
    /// Only nodes that take work have any.
    room: BTreeMap<NodeKey, Resources>,
    /// By queue.
    used: Vec<Resources>,
    /// Youngest first.
    victims: Vec<Victim>,
}

impl Scheduler {
    /// Ends each round of allocation. It goes by the queues' sums alone, and leaves the containers to `preempt`.
    pub(crate) fn note_short_queues(&mut self, now: Millis) {
        for index in 0..self.queues.all.len() {
            let queue = &self.queues.all[index];
            let is_short = queue.config.preempt_after.is_some() && self.is_short(queue);
            let since = is_short.then(|| queue.short_since.unwrap_or(now));
            self.queues.all[index].short_since = since;
        }
        self.timers.extend(self.preemption_due().map(|due| (due, Timer::Preemption)));
    }

    fn is_short(&self, queue: &Queue) -> bool {
        // The wait for its AM and the wait for its first tasks count as one.
        let attempt = queue.starting.and_then(|job| self.find_attempt(job));
        let is_starting = attempt.is_some_and(|attempt| {
            attempt.is_active()
                && attempt.highest_number == ContainerId::MASTER
                && !attempt.promised.is_empty()
        });
        let heads = [queue.head(true, |_| true), queue.head(false, |_| true)].into_iter().flatten();
        let mut wanted = heads.filter_map(|job| wanted_by(&self.applications[&job]).next());
        is_starting && queue.short_since.is_some()
            || wanted.any(|size| {
                let share = self.queues.weighted_share(queue, queue.used + size);
                (queue.used + size).fits_in(queue.config.cap)
                    && self
                        .queues
                        .all
                        .iter()
                        .any(|other| self.queues.weighted_share(other, other.used) > share)
            })
    }

    pub(crate) fn preemption_due(&self) -> Option<Millis> {
        let due = self.queues.all.iter().filter_map(due).min()?;
        Some(self.last_preemption.map_or(due, |last| due.max(last + LOOK_INTERVAL)))
    }

    pub(crate) fn overdue_queues(&self, now: Millis) -> impl Iterator<Item = usize> {
        (0..self.queues.all.len())
            .filter(move |index| due(&self.queues.all[*index]).is_some_and(|due| due <= now))
    }

    pub(crate) fn preempt(&mut self, now: Millis) {
        self.last_preemption = Some(now);
        // What each queue holds is not known yet.
        if self.nodes.expected > 0 {
            return;
        }
        let (mut outlook, mut overdue) = (self.outlook(), Vec::from_iter(self.overdue_queues(now)));
        overdue
            .sort_by_key(|index| self.queues.weighted_share(&self.queues.all[*index], outlook.used[*index]));
        for index in overdue {
            let queue = &self.queues.all[index];
            let waiting = queue.waiting.first().map(|(priority, job)| (*priority, *job));
            let asking = queue.asking.iter().map(|(priority, _, job)| (*priority, *job));
            let mut jobs = Vec::from_iter(waiting.into_iter().chain(asking).take(MAX_JOBS));
            jobs.sort_by_key(|(priority, _)| *priority);
            let mut taken = BTreeMap::<JobId, usize>::new();
            for (_, job) in jobs {
                let victims = self.make_room(&mut outlook, &self.applications[&job]);
                if let Some(first) = victims.first() {
                    self.application(job).kept_node = Some(first.node);
                }
                for victim in victims {
                    self.stop_for_queue(victim.node, victim.container);
                    *taken.entry(victim.container.job).or_default() += 1;
                }
            }
            for (job, containers) in taken {
                self.notify(Notice::Preempted {
                    job,
                    containers,
                    queue: self.queues.all[index].name.clone(),
                });
            }
        }
    }

    fn outlook(&self) -> Outlook {
        let (mut room, mut tasks) = (BTreeMap::new(), Vec::new());
        let mut used = Vec::from_iter(self.queues.all.iter().map(|queue| queue.used));
        for key in self.nodes.keys() {
            let (node, mut staying) = (&self.nodes[key], Resources::ZERO);
            for (container, size, serial) in node.containers() {
                let application = self.applications.get(&container.job).filter(|application| {
                    application
                        .attempt
                        .as_ref()
                        .is_some_and(|attempt| attempt.master.sibling(container.number) == container)
                });
                match (application.map(|application| application.queue), serial) {
                    (Some(queue), None) => used[queue] -= size,
                    (Some(queue), Some(serial)) if !container.is_master() => {
                        tasks.push((serial, Victim { container, node: key, size, queue }))
                    }
                    _ => {}
                }
                staying += serial.map_or(Resources::ZERO, |_| size);
            }
            if node.is_connected() && node.live_capacity() != Resources::ZERO {
                room.insert(key, node.live_capacity() - staying);
            }
        }
        tasks.sort_by_key(|(serial, _)| *serial);
        let mut has_oldest = BTreeSet::new();
        tasks.retain(|(_, victim)| !has_oldest.insert(victim.queue));
        tasks.sort_by_key(|(serial, _)| Reverse(*serial));
        Outlook { room, used, victims: tasks.into_iter().map(|(_, victim)| victim).collect() }
    }

    /// What must go so that the job gets as many of its requests as is fair.
    fn make_room(&self, outlook: &mut Outlook, application: &Application) -> Vec<Victim> {
        let (queue, mut taken) = (application.queue, Vec::new());
        let Err(Obstacle::Busy(awaited)) = self.find_node(application, &[]) else { return taken };
        let suits = |key: NodeKey| {
            let is_welcome = match &application.attempt {
                Some(attempt) => !attempt.avoided.contains(&key),
                None => self.leaves_room(application, key),
            };
            key == awaited
                || is_welcome
                    && self.nodes[key].may_run(application.needs_isolation)
                    && !self.nodes.resting.contains(&key)
        };
        for size in wanted_by(application).take(MAX_REQUESTS) {
            if !(outlook.used[queue] + size).fits_in(self.queues.all[queue].config.cap) {
                break;
            }
            let free = outlook.room.iter().find(|(key, room)| size.fits_in(**room) && suits(**key));
            let found = free
                .map(|(key, _)| (*key, Vec::new()))
                .or_else(|| self.victims_for(outlook, queue, size, suits));
            let Some((node, victims)) = found else { break };
            for victim in &victims {
                outlook.used[victim.queue] -= victim.size;
                outlook.room.entry(node).and_modify(|room| *room += victim.size);
                outlook.victims.retain(|other| other.container != victim.container);
            }
            outlook.room.entry(node).and_modify(|room| *room -= size);
            outlook.used[queue] += size;
            taken.extend(victims);
        }
        taken
    }

    /// The youngest containers that make room for `size` on one node.
    fn victims_for(
        &self,
        outlook: &Outlook,
        queue: usize,
        size: Resources,
        suits: impl Fn(NodeKey) -> bool,
    ) -> Option<(NodeKey, Vec<Victim>)> {
        let share = |queue: usize, used| self.queues.weighted_share(&self.queues.all[queue], used);
        let (least, mut by_node) =
            (share(queue, outlook.used[queue] + size), BTreeMap::<_, Vec<Victim>>::new());
        for victim in outlook.victims.iter().filter(|victim| victim.queue != queue && suits(victim.node)) {
            let Some(room) = outlook.room.get(&victim.node) else { continue };
            let chosen = by_node.entry(victim.node).or_default();
            let of_queue = chosen.iter().filter(|other| other.queue == victim.queue);
            let left =
                of_queue.fold(outlook.used[victim.queue] - victim.size, |left, other| left - other.size);
            if share(victim.queue, left) >= least {
                chosen.push(*victim);
                if size.fits_in(chosen.iter().fold(*room, |room, other| room + other.size)) {
                    return by_node.remove_entry(&victim.node);
                }
            }
        }
        None
    }
}

fn due(queue: &Queue) -> Option<Millis> {
    Some(queue.short_since? + queue.config.preempt_after?)
}

/// The sizes that a job asks for, in the order in which it would get them.
fn wanted_by(application: &Application) -> impl Iterator<Item = Resources> {
    let master = application.attempt.is_none().then_some(application.master.size);
    let attempt = application.attempt.iter();
    let tasks = attempt
        .flat_map(|attempt| attempt.request_order.iter().map(|(_, number)| attempt.requests[number].size));
    master.into_iter().chain(tasks)
}
