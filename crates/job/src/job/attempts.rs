//! How attempts begin and end, and what follows for their task.

use mr_core::counters::{self, MAX_COUNTERS};
use mr_core::diagnostic::{Diagnostic, DiagnosticKind};
use mr_core::events::{Cause, Note};
use mr_core::ids::{AttemptId, NodeId, TaskId, TaskKind};
use mr_core::task::{Completion, TaskResult, TaskState};
use mr_core::text::count;

use super::{Job, Reason};
use crate::messages::{Action, Milestone, Outcome, Place};
use crate::pool::{Priority, Winner};

/// The second AM of a job numbers its attempts from here, the third from twice this.
const ATTEMPTS_PER_MASTER: u32 = 1000;
/// The others are only in the events.
const MAX_RETRIES_KEPT: usize = 20;
/// Tasks that fail after so many are listed with their error alone.
const MAX_STDERRS_KEPT: u32 = 10_000;

/// An attempt's end other than success, with its cause.
pub(super) enum Ending {
    /// Counts against the task and the node. After a permanent one, no attempt follows.
    Failed(Diagnostic),
    /// No fault of the task.
    Killed(String),
    /// A reduce that gives way to maps.
    Preempted(String),
}

impl Ending {
    pub fn failed(kind: DiagnosticKind, text: impl AsRef<str>) -> Self {
        Self::Failed(Diagnostic::new(kind, text))
    }
}

impl Job {
    /// Gives the task a new attempt: scheduled for a map, pending for a reduce.
    pub(super) fn start_over(&mut self, task: TaskId, is_urgent: bool, reason: Reason) -> AttemptId {
        let attempt = self.new_attempt(task);
        let is_urgent = is_urgent || self.pool(task.kind).task(task).failures > 0;
        match task.kind {
            TaskKind::Map => self.schedule(attempt, is_urgent, reason),
            TaskKind::Reduce => {
                self.pool_mut(task.kind).add_pending(attempt, is_urgent);
                self.record(attempt, TaskState::Pending, reason, None);
            }
        }
        attempt
    }

    /// Numbers never repeat, in this AM or across AMs, since files are named after them.
    fn new_attempt(&mut self, task: TaskId) -> AttemptId {
        let first = self.config.own.master_attempt.saturating_sub(1) * ATTEMPTS_PER_MASTER;
        let made = &mut self.pool_mut(task.kind).task_mut(task).attempts;
        let (lap, number) = (*made / ATTEMPTS_PER_MASTER, *made % ATTEMPTS_PER_MASTER);
        *made += 1;
        task.attempt(lap.wrapping_mul(ATTEMPTS_PER_MASTER * 1000) + first + number)
    }

    pub(super) fn schedule(&mut self, attempt: AttemptId, is_urgent: bool, reason: Reason) {
        let priority = match attempt.task.kind {
            TaskKind::Map if is_urgent => Priority::RerunMap,
            TaskKind::Map => Priority::Map,
            TaskKind::Reduce => Priority::Reduce,
        };
        self.pools[attempt.task.kind as usize].schedule(attempt, priority, self.now);
        self.record(attempt, TaskState::Scheduled, reason, None);
    }

    /// Ends the task's scheduled and assigned attempts with none to follow, and gives the furthest.
    pub(super) fn abandon_attempts(&mut self, task: TaskId, cause: &str) -> Option<(AttemptId, Place)> {
        let mut furthest = self.pool_mut(task.kind).unschedule(task).map(|attempt| (attempt, None));
        for attempt in self.pool(task.kind).attempts_running(task).collect::<Vec<_>>() {
            furthest = Some((attempt, self.stop_running(attempt)));
            self.actions.push(Action::Reached(attempt, Milestone::Killed(cause.into())));
            self.count_killed(task.kind);
        }
        furthest
    }

    fn stop_running(&mut self, attempt: AttemptId) -> Place {
        let assigned = self.pool_mut(attempt.task.kind).take_running(attempt)?;
        self.release(assigned.container);
        Some((assigned.container, assigned.node))
    }

    fn count_killed(&mut self, kind: TaskKind) {
        self.tally.bump([counters::KILLED_MAPS, counters::KILLED_REDUCES][kind as usize]);
    }

    pub(super) fn on_attempt_ended(&mut self, attempt: AttemptId, result: TaskResult) {
        let pool = &mut self.pools[attempt.task.kind as usize];
        let Some(assigned) = pool.running().get(&attempt) else { return };
        let error = match result {
            Ok(output) => {
                let read =
                    [counters::MAP_INPUT_RECORDS, counters::REDUCE_INPUT_RECORDS][attempt.task.kind as usize];
                let input_records = output.counters.get(read).unwrap_or(0).unsigned_abs();
                self.actions.push(Action::Reached(attempt, Milestone::Succeeded { input_records }));
                self.blacklist.count_success(&assigned.node);
                let completion =
                    Completion { attempt, success: Some((assigned.node.clone(), output)), failure: None };
                pool.time_success(self.now.saturating_sub(assigned.working_since));
                let place = pool.take_running(attempt).map(|assigned| (assigned.container, assigned.node));
                self.containers.idle = place.as_ref().map(|(container, _)| *container);
                return self.complete(completion, "succeeded".into(), place);
            }
            Err(error) => error,
        };
        match error.kind {
            DiagnosticKind::Cancelled => self.end_attempt(attempt, Ending::Killed(error.message)),
            DiagnosticKind::BadMapOutput(map) => self.on_bad_map_output(attempt, map, error.message),
            _ => self.end_attempt(attempt, Ending::Failed(error)),
        }
    }

    /// Does nothing if the attempt is not running.
    pub(super) fn end_attempt(&mut self, attempt: AttemptId, ending: Ending) {
        if let Some((container, node)) = self.stop_running(attempt) {
            self.replace(attempt, &node, Some(container), ending);
        }
    }

    /// Decides what follows an attempt that has ended badly, or a completed one whose output is of no use.
    pub(super) fn replace(
        &mut self,
        attempt: AttemptId,
        node: &NodeId,
        container: Option<u32>,
        ending: Ending,
    ) {
        let (task, kind) = (attempt.task, attempt.task.kind);
        let (verb, cause, milestone): (_, _, fn(_) -> _) = match &ending {
            Ending::Killed(cause) => ("was killed", cause, Milestone::Killed),
            Ending::Preempted(cause) => ("was killed", cause, Milestone::Preempted),
            Ending::Failed(failure) => ("failed", &failure.message, Milestone::Failed),
        };
        let first_line = cause.lines().next().unwrap_or_default();
        self.actions.push(Action::Reached(attempt, milestone(first_line.into())));
        let reason = format!("attempt {} {verb} on {node}: {first_line}", attempt.number);
        if let Ending::Failed(failure) = &ending {
            self.tally.bump([counters::FAILED_MAPS, counters::FAILED_REDUCES][kind as usize]);
            let runs_others =
                self.pools.iter().flat_map(|pool| pool.running().values()).any(|other| other.node == *node);
            match container {
                Some(_) => self.blacklist.count_failure_of(task, node, runs_others),
                // It is a finished map whose output cannot be fetched.
                None => self.blacklist.count_failure(node),
            }
            let failures = &mut self.pools[kind as usize].task_mut(task).failures;
            *failures += 1;
            if *failures >= self.config.kinds[kind as usize].max_attempts
                || failure.kind == DiagnosticKind::Permanent
            {
                return self.give_up(attempt, node, container, reason, failure);
            }
            if self.retries.len() < MAX_RETRIES_KEPT {
                self.retries.push((attempt, failure.clone().without_stderr()));
            }
        } else {
            self.count_killed(kind);
        }
        if self.pool(kind).has_live_attempt(task) {
            self.actions.push(Action::Note(
                Note::Attempt,
                format!("{kind} {}: {reason}; its twin goes on", task.index),
            ));
        } else {
            let cause = if let Ending::Preempted(_) = ending { Cause::Preemption } else { Cause::Retry };
            let has_line = kind == TaskKind::Map && !self.config.lines.is_empty();
            match container.filter(|container| has_line && self.containers.leaving.contains_key(container)) {
                Some(container) => drop(self.held_back.insert(container, (task, (cause, reason)))),
                None => drop(self.start_over(task, kind == TaskKind::Map, (cause, reason))),
            }
        }
    }

    fn give_up(
        &mut self,
        attempt: AttemptId,
        node: &NodeId,
        container: Option<u32>,
        reason: String,
        cause: &Diagnostic,
    ) {
        let TaskId { kind, index } = attempt.task;
        let pool = self.pool(kind);
        let times = match pool.task(attempt.task).failures {
            1 => String::new(),
            failures => format!(" {}, last", count(failures.into(), "time")),
        };
        let name = attempt.name(self.config.own.job);
        let line = self.config.lines.get(index as usize).filter(|_| kind == TaskKind::Map);
        let line = line.map(|line| format!(", for {line},")).unwrap_or_default();
        let message = format!("{kind} {index}{line} failed{times} on {node} ({name}): {}", cause.message);
        let failure = Diagnostic { message, ..cause.clone() };
        let place = container.map(|container| (container, node.clone()));
        let is_tolerated = self.tolerates(kind, pool.failed + 1);
        if is_tolerated || self.config.keeps_going {
            let cause =
                if pool.failed < MAX_STDERRS_KEPT { cause.clone() } else { cause.clone().without_stderr() };
            self.actions.push(Action::Note(Note::Tolerated, failure.to_string()));
            if !is_tolerated {
                self.culprit.get_or_insert((attempt, failure));
            }
            return self.complete(
                Completion { attempt, success: None, failure: Some(cause.into()) },
                reason,
                place,
            );
        }
        self.abandon_attempts(attempt.task, "its task has failed");
        self.record(attempt, TaskState::Completed, (Cause::End, reason), place);
        if self.is_running() {
            self.stop(Outcome::Failed(failure.to_string()));
            self.culprit = Some((attempt, failure));
        }
    }

    /// Whether the job succeeds although so many tasks have failed.
    pub(super) fn tolerates(&self, kind: TaskKind, failed: u32) -> bool {
        let config = &self.config.kinds[kind as usize];
        u64::from(failed) * 100 <= u64::from(config.tolerated_percent) * u64::from(config.tasks)
    }

    /// The first attempt to get here stands, and its twin is stopped.
    fn complete(&mut self, completion: Completion, mut reason: String, place: Place) {
        let attempt = completion.attempt;
        if let Some((twin, _)) = self.abandon_attempts(attempt.task, "its twin ended first") {
            reason += &format!("; attempt {} is stopped", twin.number);
        }
        self.record(attempt, TaskState::Completed, (Cause::End, reason), place);
        let earlier = self.adopt_result(&completion);
        self.actions.push(Action::Remember(completion));
        if attempt.task.kind == TaskKind::Map {
            self.on_map_completed(attempt.task, earlier);
        }
        self.check_bad_records();
        if self.tally.users_len() > MAX_COUNTERS {
            self.stop(Outcome::Failed(format!(
                "the job has over {MAX_COUNTERS} counters\nhint: keep data out of their names"
            )));
        }
    }

    /// Makes this the task's result, and gives the one that it replaces.
    pub(super) fn adopt_result(
        &mut self,
        Completion { attempt, success, failure }: &Completion,
    ) -> Option<Box<Winner>> {
        let earlier = self.drop_result(attempt.task);
        let output = success.as_ref().map(|(_, output)| output);
        if let (TaskKind::Map, Some(output)) = (attempt.task.kind, output) {
            self.skew.add(attempt.task.index, &output.load);
        }
        let winner = Winner {
            attempt: *attempt,
            output: success.as_ref().map(|(node, output)| (node.clone(), output.digest)),
            files: output.map(|output| output.files.clone()).unwrap_or_default(),
            columns: output.and_then(|output| Some(self.schemas.note(output.columns.as_ref()?))),
            counters: output.map(|output| self.tally.add(&output.counters)).unwrap_or_default(),
            failure: failure.clone(),
            lost_at: None,
        };
        let pool = self.pool_mut(attempt.task.kind);
        pool.failed += u32::from(success.is_none());
        pool.task_mut(attempt.task).result = Some(winner.into());
        pool.complete(attempt.task);
        earlier
    }

    pub(super) fn drop_result(&mut self, task: TaskId) -> Option<Box<Winner>> {
        let result = self.pool_mut(task.kind).task_mut(task).result.take()?;
        self.pool_mut(task.kind).failed -= u32::from(result.output.is_none());
        self.tally.subtract(&result.counters);
        Some(result)
    }
}
