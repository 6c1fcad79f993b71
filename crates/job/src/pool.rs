//! The tasks of one kind, and the queues that their attempts stand in. It only keeps track; `Job` decides.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use mr_core::Millis;
use mr_core::allocation::Places;
use mr_core::diagnostic::Diagnostic;
use mr_core::ids::{AttemptId, NodeId, TaskId, TaskKind};
use mr_core::task::TaskState;

use crate::messages::{Counts, Progress};
use crate::tally::Share;

/// The place of a map whose input is near no node.
pub(crate) const ANYWHERE: &str = "";

/// Lower is served first. Reduces outrank ordinary maps, which is why ramp-down exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    RerunMap = 5,
    Reduce = 10,
    Map = 20,
}

impl Priority {
    pub const ALL: [Self; 3] = [Self::RerunMap, Self::Reduce, Self::Map];

    pub fn kind(self) -> TaskKind {
        if self == Self::Reduce { TaskKind::Reduce } else { TaskKind::Map }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Task {
    state: TaskState,
    /// The place in line of its scheduled attempt. It never has two.
    turn: Option<(Priority, u64)>,
    pub attempts: u32,
    pub failures: u32,
    /// How often its output was found bad.
    pub bad_outputs: u32,
    /// How it last completed. A map that runs again keeps this until it has completed anew.
    pub result: Option<Box<Winner>>,
}

#[derive(Debug)]
pub(crate) struct Winner {
    pub attempt: AttemptId,
    /// Where it ran, and its digest. `None` for a failure that the job tolerates.
    pub output: Option<(NodeId, u64)>,
    pub failure: Option<Box<Diagnostic>>,
    pub files: Vec<String>,
    /// Its order among the parts, and its schema.
    pub columns: Option<(u32, Arc<str>)>,
    pub counters: Share,
    /// How many attempts had started when a map's output was lost. No reduce that started later can have read it.
    pub lost_at: Option<u64>,
}

impl Winner {
    pub fn digest(&self) -> Option<u64> {
        self.output.as_ref().map(|(_, digest)| *digest)
    }
}

#[derive(Debug)]
pub(crate) struct ScheduledAttempt {
    pub attempt: AttemptId,
    pub since: Millis,
}

#[derive(Debug)]
pub(crate) struct AssignedAttempt {
    pub container: u32,
    pub node: NodeId,
    /// How many of the job's attempts had started, with this one.
    pub start_order: u64,
    /// For a reduce, the time spent waiting for maps is left out.
    pub working_since: Millis,
    pub last_active: Millis,
    pub has_reported: bool,
    pub progress: Progress,
}

#[derive(Debug, Default)]
pub(crate) struct Pool {
    tasks: Vec<Task>,
    by_state: [u32; 4],
    pending: VecDeque<AttemptId>,
    /// By priority, and then by turn, which is oldest first.
    scheduled: BTreeMap<Priority, BTreeMap<u64, ScheduledAttempt>>,
    turns: u64,
    /// By task, where its input lies. It may be empty.
    homes: Vec<Places>,
    /// The turns at `Priority::Map`, by each place of their homes.
    by_place: BTreeMap<Arc<str>, BTreeSet<u64>>,
    running: BTreeMap<AttemptId, AssignedAttempt>,
    successes: u64,
    success_time: Millis,
    /// Tasks that have failed for good.
    pub failed: u32,
}

impl Pool {
    pub fn new(total: u32, homes: Vec<Places>) -> Self {
        let tasks = (0..total).map(|_| Task::default()).collect();
        Self { tasks, homes, by_state: [total, 0, 0, 0], ..Self::default() }
    }

    pub fn counts(&self) -> Counts {
        let [pending, scheduled, assigned, completed] = self.by_state;
        Counts { total: self.tasks.len() as u32, pending, scheduled, assigned, completed }
    }

    pub fn task(&self, task: TaskId) -> &Task {
        &self.tasks[task.index as usize]
    }

    pub fn task_mut(&mut self, task: TaskId) -> &mut Task {
        &mut self.tasks[task.index as usize]
    }

    pub fn is_completed(&self, task: TaskId) -> bool {
        self.tasks.get(task.index as usize).is_some_and(|task| task.state == TaskState::Completed)
    }

    pub fn all_completed(&self) -> bool {
        let Counts { total, completed, .. } = self.counts();
        completed == total
    }

    pub fn results(&self) -> impl Iterator<Item = &Winner> {
        self.tasks.iter().filter_map(|task| task.result.as_deref())
    }

    /// With those that run again, and so are not completed.
    pub fn tasks_with_results(&self) -> Vec<TaskId> {
        self.results().map(|result| result.attempt.task).collect()
    }

    pub fn pending(&self) -> usize {
        self.pending.len()
    }

    pub fn scheduled(&self) -> usize {
        self.scheduled.values().map(BTreeMap::len).sum()
    }

    pub fn scheduled_at(&self, priority: Priority) -> usize {
        self.scheduled.get(&priority).map_or(0, BTreeMap::len)
    }

    /// Those of each priority, oldest first.
    pub fn queues(&self) -> impl Iterator<Item = impl Iterator<Item = &ScheduledAttempt>> {
        self.scheduled.values().map(BTreeMap::values)
    }

    pub fn has_homes(&self) -> bool {
        !self.homes.is_empty()
    }

    pub fn home_of(&self, task: TaskId) -> &[Arc<str>] {
        self.homes.get(task.index as usize).map_or(&[], Vec::as_slice)
    }

    /// The oldest scheduled map whose input lies on this host or in this rack.
    pub fn first_at(&self, place: &str) -> Option<AttemptId> {
        Some(self.scheduled.get(&Priority::Map)?[self.by_place.get(place)?.first()?].attempt)
    }

    fn for_each_place(
        &mut self,
        task: TaskId,
        priority: Priority,
        change: impl Fn(&mut BTreeSet<u64>) -> bool,
    ) {
        let Some(home) = self.homes.get(task.index as usize).filter(|_| priority == Priority::Map) else {
            return;
        };
        for place in home.iter().cloned().chain(home.is_empty().then(|| ANYWHERE.into())) {
            change(self.by_place.entry(place).or_default());
        }
    }

    pub fn running(&self) -> &BTreeMap<AttemptId, AssignedAttempt> {
        &self.running
    }

    pub fn all_running_mut(&mut self) -> impl Iterator<Item = &mut AssignedAttempt> {
        self.running.values_mut()
    }

    pub fn running_mut(&mut self, attempt: AttemptId) -> Option<&mut AssignedAttempt> {
        self.running.get_mut(&attempt)
    }

    pub fn attempts_running(&self, task: TaskId) -> impl Iterator<Item = AttemptId> {
        self.running.range(task.attempt(0)..=task.attempt(u32::MAX)).map(|(attempt, _)| *attempt)
    }

    pub fn has_live_attempt(&self, task: TaskId) -> bool {
        self.task(task).turn.is_some() || self.attempts_running(task).next().is_some()
    }

    pub fn mean_duration(&self) -> Option<Millis> {
        self.success_time.checked_div(self.successes)
    }

    pub fn time_success(&mut self, duration: Millis) {
        self.successes += 1;
        self.success_time += duration;
    }

    pub fn add_pending(&mut self, attempt: AttemptId, at_head: bool) {
        if at_head {
            self.pending.push_front(attempt)
        } else {
            self.pending.push_back(attempt)
        }
        self.refresh(attempt.task);
    }

    pub fn take_pending(&mut self) -> Option<AttemptId> {
        self.pending.pop_front()
    }

    pub fn schedule(&mut self, attempt: AttemptId, priority: Priority, since: Millis) {
        self.turns += 1;
        self.scheduled.entry(priority).or_default().insert(self.turns, ScheduledAttempt { attempt, since });
        let turn = self.turns;
        self.task_mut(attempt.task).turn = Some((priority, turn));
        self.for_each_place(attempt.task, priority, |turns| turns.insert(turn));
        self.refresh(attempt.task);
    }

    /// Withdraws the task's scheduled attempt, if it has one.
    pub fn unschedule(&mut self, task: TaskId) -> Option<AttemptId> {
        let (priority, turn) = self.task_mut(task).turn.take()?;
        self.for_each_place(task, priority, |turns| turns.remove(&turn));
        self.refresh(task);
        Some(self.scheduled.get_mut(&priority)?.remove(&turn)?.attempt)
    }

    pub fn add_running(&mut self, attempt: AttemptId, assigned: AssignedAttempt) {
        self.running.insert(attempt, assigned);
        self.refresh(attempt.task);
    }

    pub fn take_running(&mut self, attempt: AttemptId) -> Option<AssignedAttempt> {
        let assigned = self.running.remove(&attempt)?;
        self.refresh(attempt.task);
        Some(assigned)
    }

    pub fn complete(&mut self, task: TaskId) {
        self.set_state(task, TaskState::Completed);
    }

    /// An unfinished task is in the state of its furthest attempt.
    pub fn refresh(&mut self, task: TaskId) {
        let state = match (self.attempts_running(task).next(), self.task(task).turn) {
            (Some(_), _) => TaskState::Assigned,
            (None, Some(_)) => TaskState::Scheduled,
            (None, None) => TaskState::Pending,
        };
        self.set_state(task, state);
    }

    fn set_state(&mut self, task: TaskId, state: TaskState) {
        let before = std::mem::replace(&mut self.task_mut(task).state, state);
        self.by_state[before as usize] -= 1;
        self.by_state[state as usize] += 1;
    }
}
