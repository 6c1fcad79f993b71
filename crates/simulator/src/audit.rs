//! Follows one `Job`'s actions, and holds each round of them to `docs/scheduling.md`.

use std::collections::BTreeMap;
use std::rc::Rc;

use mr_core::events::{Cause, Note};
use mr_core::ids::{AttemptId, ContainerId, TaskId, TaskKind};
use mr_core::task::TaskState::{self, Assigned, Completed, Pending, Scheduled};
use mr_job::{Action, Change, Counts, Milestone};

use crate::scenario::JobPlan;
use crate::{Seen, Tally};

pub struct Audit {
    master: ContainerId,
    plan: Rc<JobPlan>,
    tasks: [Vec<Task>; 2],
    /// Those that are not released, each with the kind that it was asked for and the attempt that runs in it.
    containers: BTreeMap<u32, (TaskKind, Option<AttemptId>)>,
    /// How many attempts each has had.
    uses: BTreeMap<u32, u32>,
    is_ending: bool,
}

#[derive(Clone, Debug, Default)]
struct Task {
    last_attempt: Option<u32>,
    /// Its last attempt, if that is pending or scheduled.
    waiting: Option<TaskState>,
    running: usize,
    started: Vec<u32>,
    is_completed: bool,
    has_lost_output: bool,
}

/// What a round has done so far.
#[derive(Default)]
struct Round {
    ramps_up: bool,
    gives_way: bool,
    completes_map: bool,
}

impl Task {
    fn state(&self) -> Option<TaskState> {
        match self {
            Self { is_completed: true, .. } => Some(Completed),
            Self { running: 1.., .. } => Some(Assigned),
            _ => self.waiting,
        }
    }
}

impl Audit {
    pub fn new(master: ContainerId, plan: Rc<JobPlan>) -> Self {
        let tasks = plan.tasks.map(|count| vec![Task::default(); count as usize]);
        Self { master, plan, tasks, containers: BTreeMap::new(), uses: BTreeMap::new(), is_ending: false }
    }

    fn task(&mut self, task: TaskId) -> &mut Task {
        &mut self.tasks[task.kind as usize][task.index as usize]
    }

    /// The job's first round leaves alone what it keeps of its journal. Gives how many tasks that is.
    pub fn recover(&mut self, journal: &[TaskId], first_round: &[&Action]) -> usize {
        journal.iter().for_each(|task| self.task(*task).is_completed = true);
        // The round goes on with what came early, such as the loss of a node that held some of them.
        for action in first_round {
            if let Action::Record(change @ Change { cause: Cause::JobStarted, .. }) = action {
                self.task(change.attempt.task).is_completed = false;
            }
        }
        self.tasks.iter().flatten().filter(|task| task.is_completed).count()
    }

    fn vacate(&mut self, container: u32) {
        if let Some(attempt) = self.containers.get_mut(&container).and_then(|(_, attempt)| attempt.take()) {
            self.task(attempt.task).running -= 1;
        }
    }

    /// `counts` are the job's own after the round, unless that has ended it.
    pub fn check_round(&mut self, actions: &[&Action], counts: Option<[Counts; 2]>, tally: &mut Tally) {
        let (master, mut round) = (self.master, Round::default());
        for action in actions {
            match action {
                Action::Request(kind, request) => _ = self.containers.insert(request.number, (*kind, None)),
                Action::Release(container) => {
                    self.vacate(*container);
                    self.containers.remove(container);
                }
                Action::Reached(attempt, Milestone::Succeeded { .. }) => {
                    let slot = self.containers.iter().find(|(_, (_, running))| *running == Some(*attempt));
                    self.vacate(
                        *slot.unwrap_or_else(|| panic!("{attempt} of {master} succeeds without running")).0,
                    );
                }
                Action::Start { attempt, container, node } => {
                    let home = self
                        .plan
                        .homes
                        .get(attempt.task.index as usize)
                        .filter(|_| attempt.task.kind == TaskKind::Map);
                    if home.is_some_and(|home| home.contains(&node.address().into())) {
                        tally.count(Seen::LocalMaps);
                    }
                    self.on_start(*attempt, *container, tally);
                    tally.count(Seen::Attempts);
                }
                Action::Record(change) => self.on_change(change, &mut round, tally),
                Action::MapOutputLost(map) => {
                    self.task(map.task).has_lost_output = true;
                    tally.count(Seen::MapOutputsLost);
                }
                Action::Avoid(nodes) if !nodes.is_empty() => tally.count(Seen::NodesAvoided),
                Action::Note(Note::Blacklist, _) => tally.count(Seen::Blacklistings),
                Action::Note(Note::Tolerated, _) => tally.count(Seen::ToleratedFailures),
                _ => {}
            }
        }
        assert!(!(round.ramps_up && round.gives_way), "{master} ramps reduces up and down in one round");
        TaskKind::BOTH
            .into_iter()
            .zip(counts.into_iter().flatten())
            .for_each(|(kind, counts)| self.check_kind(kind, counts));
    }

    fn on_start(&mut self, attempt: AttemptId, container: u32, tally: &mut Tally) {
        let (master, task, uses) = (self.master, attempt.task, self.uses.entry(container).or_default());
        *uses += 1;
        assert!(
            *uses <= self.plan.attempts_per_container,
            "{master} uses its container {container} {uses} times"
        );
        if *uses > 1 {
            tally.count(Seen::SlotsReused);
        }
        let size = |kind: TaskKind| self.plan.sizes[kind as usize];
        let is_fit = match self.containers.insert(container, (task.kind, Some(attempt))) {
            Some((kind, None)) => size(kind) == size(task.kind),
            before => before.is_none() && self.plan.is_uber && self.containers.len() == 1,
        };
        assert!(is_fit, "{master} starts {attempt} in a container that is busy, or not meant for it");
        self.task(task).running += 1;
        self.task(task).started.push(attempt.number);
    }

    fn on_change(
        &mut self,
        Change { attempt, state, cause, reason, .. }: &Change,
        round: &mut Round,
        tally: &mut Tally,
    ) {
        self.is_ending |= *cause == Cause::JobEnding;
        let (master, is_ending, speculates) = (self.master, self.is_ending, self.plan.speculates);
        let is_map = attempt.task.kind == TaskKind::Map;
        let task = self.task(attempt.task);
        let is_new = Some(attempt.number) > task.last_attempt;
        let from = task.waiting.filter(|_| Some(attempt.number) == task.last_attempt);
        let may_start_over = match task.state() {
            None => true,
            Some(Assigned) => speculates && task.running == 1 && task.waiting.is_none(),
            Some(Completed) if is_map => task.has_lost_output,
            Some(Completed) => round.completes_map,
            Some(Pending | Scheduled) => false,
        };
        let is_allowed = match (from, state) {
            _ if is_ending => *state == Completed,
            (None, Scheduled) => is_map && is_new && may_start_over,
            (None, Pending) => !is_map && is_new && may_start_over,
            (Some(Pending), Scheduled) | (Some(Scheduled), Pending) => !is_map,
            (Some(Scheduled), Assigned) => true,
            (None, Completed) => {
                task.started.contains(&attempt.number) && (!task.is_completed || task.has_lost_output)
            }
            _ => false,
        };
        assert!(is_allowed, "{master} may not make {attempt} {} ({reason}) from {task:?}", state.name());

        let is_twin = task.running > 0;
        let seen = match (from, state) {
            (None, Pending | Scheduled) if is_twin => Some(Seen::Speculations),
            (None, Pending) if task.is_completed => Some(Seen::FinishedReducesRunAgain),
            (None, Pending) if *cause == Cause::Preemption => Some(Seen::Preemptions),
            (Some(Pending), Scheduled) if !is_twin => Some(Seen::RampUps),
            (Some(Scheduled), Pending) => Some(Seen::RampDowns),
            _ => None,
        };
        seen.into_iter().for_each(|seen| tally.count(seen));
        round.ramps_up |= seen == Some(Seen::RampUps);
        round.gives_way |= matches!(seen, Some(Seen::RampDowns | Seen::Preemptions));
        round.completes_map |= is_map && *state == Completed;
        task.waiting = match state {
            // A twin that is ramped down is dropped.
            Pending if is_twin && !is_new => None,
            Pending | Scheduled => Some(*state),
            Assigned | Completed => None,
        };
        task.last_attempt = task.last_attempt.max(Some(attempt.number));
        (task.is_completed, task.has_lost_output) = (*state == Completed, false);
    }

    fn check_kind(&self, kind: TaskKind, counts: Counts) {
        let (master, tasks) = (self.master, &self.tasks[kind as usize]);
        let mut by_state = [0; 4];
        for (index, task) in tasks.iter().enumerate() {
            let Some(state) = task.state() else {
                panic!("{kind} {index} of {master} is neither pending, scheduled nor running");
            };
            assert!(
                state != Completed || task.running == 0,
                "{kind} {index} of {master} is completed but runs"
            );
            by_state[state as usize] += 1;
        }
        let Counts { pending, scheduled, assigned, completed, .. } = counts;
        // A job that is ending leaves the tasks that it cuts short out of its counts.
        let counted = [pending, scheduled, assigned, completed];
        assert!(
            by_state[..3] == counted[..3] && by_state[3] >= completed,
            "{master} counts its {kind}s as {counted:?}, but its events say {by_state:?}"
        );

        let requests = self.containers.values().filter(|container| **container == (kind, None)).count();
        let running: usize = tasks.iter().map(|task| task.running).sum();
        let needed = tasks.iter().filter(|task| task.waiting == Some(Scheduled)).count();
        let limit = self.plan.limits[kind as usize].unwrap_or(usize::MAX);
        assert!(running <= limit, "{master} runs {running} {kind}s, over its limit of {limit}");
        assert!(
            requests == if self.plan.is_uber { 0 } else { needed.min(limit - running) },
            "{master} has {requests} requests for {needed} scheduled {kind}s, with {running} running"
        );
    }
}
