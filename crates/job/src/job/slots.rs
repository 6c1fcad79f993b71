//! Asking for containers, putting one attempt after another in each, and giving them back.
//!
//! A request is for room of a size, and not for an attempt. Whatever room comes, from the RM or from an attempt
//! that has succeeded, goes to the scheduled attempt that is first in line then, or whose input is nearest.

use std::collections::BTreeSet;

use mr_core::allocation::{Exit, ExitCause, Headroom, MAX_OPEN_CONTAINERS, Request};
use mr_core::counters;
use mr_core::diagnostic::{Diagnostic, DiagnosticKind};
use mr_core::events::{Cause, Note};
use mr_core::ids::{AttemptId, NodeId, TaskKind};
use mr_core::task::TaskState;
use mr_core::text::count;

use super::Job;
use super::attempts::Ending;
use crate::containers::{Containers, Slot};
use crate::messages::{Action, Progress};
use crate::pool::{AssignedAttempt, Priority};

impl Job {
    /// How many more attempts of this kind its limit allows.
    fn allowance(&self, kind: TaskKind) -> usize {
        self.config.kinds[kind as usize].max_live.saturating_sub(self.pool(kind).running().len())
    }

    /// The kind of the attempt that is first in line.
    fn next_kind(&self) -> Option<TaskKind> {
        let waits = |priority: &Priority| self.pool(priority.kind()).scheduled_at(*priority) > 0;
        Priority::ALL.into_iter().filter(waits).map(Priority::kind).find(|kind| self.allowance(*kind) > 0)
    }

    /// Leaves one request for each scheduled attempt that the limits allow.
    pub(super) fn match_requests(&mut self) {
        if let Some(node) = self.config.own_node.clone() {
            return self.start_threads(&node);
        }
        let mut allowed = TaskKind::BOTH.map(|kind| self.allowance(kind));
        for priority in Priority::ALL {
            let kind = priority.kind();
            let wanted = self.pool(kind).scheduled_at(priority).min(allowed[kind as usize]);
            allowed[kind as usize] -= wanted;
            let mut numbers = self.containers.requested.remove(&priority).unwrap_or_default();
            // The RM grants the oldest first, so the newest is the least likely to be granted while we withdraw it.
            while numbers.len() > wanted
                && let Some(number) = numbers.pop_last()
            {
                self.leave(number, None);
            }
            let mut homes = self.homes_to_ask_for(priority, numbers.len()..wanted).into_iter();
            while numbers.len() < wanted && numbers.len() + self.containers.open() < MAX_OPEN_CONTAINERS {
                let (number, size) = (self.containers.next_number(), self.config.kinds[kind as usize].size);
                numbers.insert(number);
                let near = homes.next().unwrap_or_default();
                self.actions
                    .push(Action::Request(kind, Request { number, priority: priority as u32, size, near }));
            }
            self.containers.requested.insert(priority, numbers);
        }
    }

    /// In one process the job grants its own room.
    fn start_threads(&mut self, node: &NodeId) {
        while let Some(kind) = self.next_kind()
            && self.containers.open() < self.config.kinds[kind as usize].max_live
            && let Some(attempt) = self.choose_attempt(kind, node)
        {
            let number = self.containers.next_number();
            self.assign(
                attempt,
                number,
                node.clone(),
                self.config.attempts_per_container,
                "container granted",
            );
        }
        // So that a reduce gives up its thread to a map that must run again.
        self.containers.hear(Headroom { is_blocked: self.next_kind().is_some(), ..Headroom::default() });
    }

    pub(super) fn reuse_or_release_idle(&mut self) {
        let Some(container) = self.containers.idle.take() else { return };
        let Containers { slots, headroom, avoided, .. } = &self.containers;
        let Slot { node, attempt, attempts_left } = &slots[&container];
        let size = |kind: TaskKind| self.config.kinds[kind as usize].size;
        let is_due_back =
            headroom.others_wait || headroom.draining.contains(node) || avoided.contains_key(node);
        // If a reduce of another size is first in line, the RM needs this room in order to place it.
        let stays_with_maps = attempt.task.kind == TaskKind::Map
            && self.allowance(TaskKind::Map) > 0
            && self.needs_slot_on(node);
        let kind = if stays_with_maps { Some(TaskKind::Map) } else { self.next_kind() };
        let kind = kind.filter(|kind| size(*kind) == size(attempt.task.kind));
        let kind = kind.filter(|_| self.is_running() && *attempts_left > 0 && !is_due_back);
        let (node, attempts_left) = (node.clone(), *attempts_left);
        match kind.map(|kind| self.choose_attempt(kind, &node)) {
            Some(Some(next)) => self.assign(next, container, node, attempts_left, "container reused"),
            Some(None) => {
                // Before the release, or the RM would grant the room again.
                self.update_avoided_nodes();
                self.release(container);
            }
            None => self.release(container),
        }
    }

    pub(super) fn on_spent(&mut self, attempt: AttemptId) {
        if let Some(assigned) = self.pools[attempt.task.kind as usize].running().get(&attempt)
            && let Some(slot) = self.containers.slots.get_mut(&assigned.container)
        {
            slot.attempts_left = 0;
        }
    }

    /// Does nothing for a container that has ended.
    pub(super) fn release(&mut self, container: u32) {
        if let Some(slot) = self.containers.slots.remove(&container) {
            self.leave(container, Some(slot.attempt.task.kind));
        }
    }

    fn leave(&mut self, container: u32, granted_for: Option<TaskKind>) {
        self.containers.leaving.insert(container, granted_for);
        if let Some(kind) = granted_for {
            self.containers.freeing[kind as usize] += 1;
        }
        self.actions.push(Action::Release(container));
    }

    pub(super) fn on_granted(&mut self, container: u32, node: NodeId) {
        self.containers.headroom_is_current = false;
        let Some(kind) = self.containers.take_request(container) else { return };
        // A later request comes to an avoided node only when no other could ever hold it.
        if self.containers.avoided.get(&node).is_some_and(|last_unaware| container <= *last_unaware) {
            return self.leave(container, Some(kind));
        }
        let Some(attempt) = self.choose_attempt(kind, &node) else {
            self.update_avoided_nodes();
            return self.leave(container, Some(kind));
        };
        self.assign(attempt, container, node, self.config.attempts_per_container, "container granted");
    }

    fn assign(&mut self, attempt: AttemptId, container: u32, node: NodeId, attempts_left: u32, reason: &str) {
        let kind = attempt.task.kind;
        self.attempts_started += 1;
        let assigned = AssignedAttempt {
            container,
            node: node.clone(),
            start_order: self.attempts_started,
            working_since: self.now,
            last_active: self.now,
            has_reported: false,
            progress: Progress { is_shuffling: kind == TaskKind::Reduce, ..Progress::default() },
        };
        self.containers
            .slots
            .insert(container, Slot { node: node.clone(), attempt, attempts_left: attempts_left - 1 });
        self.pool_mut(kind).unschedule(attempt.task);
        self.pool_mut(kind).add_running(attempt, assigned);
        self.tally.bump([counters::LAUNCHED_MAPS, counters::LAUNCHED_REDUCES][kind as usize]);
        self.locality_of(attempt, &node).into_iter().for_each(|counter| self.tally.bump(counter));
        self.record(
            attempt,
            TaskState::Assigned,
            (Cause::Room, reason.into()),
            Some((container, node.clone())),
        );
        self.actions.push(Action::Start { attempt, container, node });
    }

    pub(super) fn on_container_ended(&mut self, container: u32, exit: Exit) {
        self.containers.headroom_is_current = false;
        if let Some(Some(kind)) = self.containers.leaving.remove(&container) {
            self.containers.freeing[kind as usize] -= 1;
        }
        if let Some((task, reason)) = self.held_back.remove(&container).filter(|_| self.is_running()) {
            self.start_over(task, true, reason);
        }
        let slot = self.containers.slots.remove(&container);
        if slot.is_some() || self.containers.take_request(container).is_some() {
            self.actions.push(Action::Release(container));
        }
        let failed = |kind| {
            Ending::Failed(Diagnostic { stderr: exit.log_tail, ..Diagnostic::new(kind, &exit.message) })
        };
        let ending = match exit.cause {
            ExitCause::Killed => Ending::Killed(exit.message),
            ExitCause::Unrunnable => failed(DiagnosticKind::Permanent),
            ExitCause::Failed | ExitCause::Finished => failed(DiagnosticKind::Failed),
        };
        if let Some(slot) = slot {
            self.end_attempt(slot.attempt, ending);
        }
    }

    pub(super) fn update_avoided_nodes(&mut self) {
        let blacklisted =
            self.config.blacklist.map(|rules| self.blacklist.avoided(rules, self.containers.headroom.nodes));
        let blacklisted = Vec::from_iter(blacklisted.into_iter().flatten());
        if blacklisted != self.blacklisted {
            let names: Vec<_> = blacklisted.iter().map(NodeId::address).collect();
            let note = format!(
                "avoiding {} after failed attempts: [{}]",
                count(names.len() as u64, "node"),
                names.join(", ")
            );
            self.actions.push(Action::Note(Note::Blacklist, note));
            self.blacklisted = blacklisted;
        }
        let nodes = BTreeSet::from_iter(self.blacklisted.iter().chain(self.waiting_nodes()).cloned());
        if nodes.iter().eq(self.containers.avoided.keys()) {
            return;
        }
        let last_unaware =
            |node| self.containers.avoided.get(node).copied().unwrap_or(self.containers.last_number());
        self.containers.avoided = nodes.iter().map(|node| (node.clone(), last_unaware(node))).collect();
        self.actions.push(Action::Avoid(nodes.into_iter().collect()));
    }
}
