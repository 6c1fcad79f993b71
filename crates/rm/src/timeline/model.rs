//! A job's events, folded into its attempts and its phases.

use std::collections::{BTreeMap, BTreeSet};

use mr_core::Millis;
use mr_core::ids::{AttemptId, TaskId, TaskKind};
use mr_proto::event::Subject;
use mr_proto::{AttemptMilestone, AttemptUsage, Event, Milestone, TaskState};

use crate::live_jobs::{REQUEUED, STARTED, WAITING};

pub const PHASES: [&str; 6] =
    ["in the queue", "planning", "waiting for containers", "in maps", "in reduces", "committing"];

/// In the order of `PHASES`.
enum Phase {
    Queued,
    Planning,
    WaitingForContainers,
    Maps,
    Reduces,
    Committing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Outcome {
    #[default]
    Running,
    Succeeded,
    Failed,
    Killed,
    Preempted,
    /// It had succeeded, and its output is gone.
    Lost,
}

#[derive(Default)]
pub struct Attempt {
    pub node: String,
    /// Only an AM has one.
    pub container: String,
    pub start: Millis,
    pub end: Option<Millis>,
    /// When a reduce no longer waited for maps.
    unblocked: Option<Millis>,
    pub outcome: Outcome,
    pub reason: String,
    pub records: u64,
    pub usage: Option<AttemptUsage>,
    pub is_speculative: bool,
}

#[derive(Default)]
pub struct Timeline {
    pub events: u64,
    pub is_cut_short: bool,
    pub attempts: BTreeMap<AttemptId, Attempt>,
    pub masters: Vec<Attempt>,
    /// These two are by kind.
    running: [BTreeSet<AttemptId>; 2],
    unfinished: [BTreeSet<TaskId>; 2],
    has_tasks: bool,
    has_ended: bool,
    last_map_end: Millis,
    /// The RM's clock and the AM's may differ, and no time may run backwards.
    latest: Option<Millis>,
    phases: [Millis; PHASES.len()],
}

impl Timeline {
    pub fn add(&mut self, event: Event) {
        let now = self.latest.unwrap_or(0).max(event.time_ms);
        self.phases[self.phase() as usize] += now - self.latest.unwrap_or(now);
        (self.events, self.latest) = (self.events + 1, Some(now));
        match event.subject {
            Some(Subject::Job(what)) if what == STARTED => {
                self.masters.push(Attempt {
                    node: event.node,
                    container: event.container,
                    start: now,
                    ..Attempt::default()
                });
                self.has_tasks = false;
            }
            Some(Subject::Job(what)) => match &*what {
                WAITING => self.stop_all(Outcome::Failed, event.reason, "its AM died", now),
                REQUEUED => {
                    self.stop_all(Outcome::Killed, event.reason, "its job went back to the queue", now)
                }
                // A job's failure is seldom its AM's.
                "succeeded" | "failed" | "killed" => {
                    self.stop_all(Outcome::Succeeded, event.reason, "the job ended", now);
                    self.has_ended = true;
                }
                _ => {}
            },
            Some(Subject::Task(change)) => {
                self.on_change(change.attempt.unwrap_or_default().into(), change.state(), event.node, now)
            }
            Some(Subject::Milestone(reached)) => self.on_milestone(reached, event.reason, now),
            None => {}
        }
    }

    fn phase(&self) -> Phase {
        let [has_maps, has_reduces] = TaskKind::BOTH.map(|kind| !self.running[kind as usize].is_empty());
        match self.masters.last() {
            None | Some(Attempt { end: Some(_), .. }) => Phase::Queued,
            _ if !self.has_tasks => Phase::Planning,
            _ if has_maps => Phase::Maps,
            _ if has_reduces && self.is_done(TaskKind::Map) => Phase::Reduces,
            _ if self.unfinished.iter().all(BTreeSet::is_empty) => Phase::Committing,
            _ => Phase::WaitingForContainers,
        }
    }

    /// The time up to which the events tell what happened.
    pub fn known_until(&self, now: Millis) -> Millis {
        let latest = self.latest.unwrap_or(now);
        if self.has_ended || self.is_cut_short { latest } else { latest.max(now) }
    }

    pub fn phases(&self, now: Millis) -> [Millis; PHASES.len()] {
        let mut phases = self.phases;
        phases[self.phase() as usize] += self.known_until(now) - self.latest.unwrap_or(now);
        phases
    }

    pub fn is_done(&self, kind: TaskKind) -> bool {
        self.unfinished[kind as usize].is_empty()
    }

    /// How long an attempt has worked, which leaves out a reduce's wait for maps.
    pub fn work(&self, id: AttemptId, attempt: &Attempt, now: Millis) -> Millis {
        let is_at_work = attempt.end.is_none() && self.is_done(TaskKind::Map);
        let since = match id.task.kind {
            TaskKind::Map => Some(attempt.start),
            TaskKind::Reduce => {
                attempt.unblocked.or(is_at_work.then(|| attempt.start.max(self.last_map_end)))
            }
        };
        since.map_or(0, |since| attempt.end.unwrap_or(now).saturating_sub(since))
    }

    fn stop_all(&mut self, of_master: Outcome, why: String, why_tasks: &str, now: Millis) {
        if let Some(master) = self.masters.last_mut().filter(|master| master.end.is_none()) {
            (master.end, master.outcome, master.reason) = (Some(now), of_master, why);
        }
        for id in std::mem::take(&mut self.running).into_iter().flatten() {
            self.attempts.entry(id).and_modify(|attempt| {
                (attempt.end, attempt.outcome, attempt.reason) =
                    (Some(now), Outcome::Killed, why_tasks.into());
            });
        }
    }

    fn on_change(&mut self, id: AttemptId, state: TaskState, node: String, now: Millis) {
        let (running, unfinished) =
            (&mut self.running[id.task.kind as usize], &mut self.unfinished[id.task.kind as usize]);
        self.has_tasks = true;
        if state == TaskState::Completed {
            unfinished.remove(&id.task)
        } else {
            unfinished.insert(id.task)
        };
        if state == TaskState::Assigned && !self.attempts.contains_key(&id) {
            let is_speculative = running.range(AttemptId { number: 0, ..id }..id).next().is_some();
            self.attempts.insert(id, Attempt { node, start: now, is_speculative, ..Attempt::default() });
            running.insert(id);
        }
    }

    fn on_milestone(&mut self, reached: AttemptMilestone, reason: String, now: Millis) {
        let (id, has_all_maps) =
            (AttemptId::from(reached.attempt.unwrap_or_default()), self.is_done(TaskKind::Map));
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        let outcome = match reached.milestone() {
            Milestone::Shuffled => Outcome::Running,
            Milestone::Succeeded => Outcome::Succeeded,
            Milestone::Failed => Outcome::Failed,
            Milestone::Killed => Outcome::Killed,
            Milestone::Preempted => Outcome::Preempted,
        };
        match (attempt.outcome, outcome) {
            (Outcome::Succeeded, Outcome::Failed | Outcome::Killed) => {
                (attempt.outcome, attempt.reason) = (Outcome::Lost, reason)
            }
            (Outcome::Running, _) => {
                if has_all_maps || matches!(outcome, Outcome::Running | Outcome::Succeeded) {
                    attempt.unblocked.get_or_insert(attempt.start.max(self.last_map_end));
                }
                if outcome != Outcome::Running {
                    (attempt.end, attempt.outcome, attempt.reason) = (Some(now), outcome, reason);
                    (attempt.records, attempt.usage) = (reached.records, reached.usage);
                    self.running[id.task.kind as usize].remove(&id);
                }
                if (id.task.kind, outcome) == (TaskKind::Map, Outcome::Succeeded) {
                    self.last_map_end = now;
                }
            }
            _ => {}
        }
    }
}
