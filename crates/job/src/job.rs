//! A job's state machine: its start, its inputs and its end. The modules below hold the rest.

mod attempts;
mod ending;
mod locality;
mod outputs;
mod recovery;
mod reduces;
mod slots;
mod stragglers;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use mr_core::Millis;
use mr_core::counters::Counters;
use mr_core::diagnostic::Diagnostic;
use mr_core::events::Cause;
use mr_core::ids::{AttemptId, NodeId, TaskId, TaskKind};
use mr_core::task::TaskState;

use crate::blacklist::Blacklist;
use crate::config::Config;
use crate::containers::Containers;
use crate::messages::{Action, Change, Counts, Input, Outcome, Place, Recovered};
use crate::pool::Pool;
use crate::schemas::Schemas;
use crate::skew::Skew;
use crate::tally::Tally;

/// How long a job that has failed or been killed waits for its containers to go.
const STOP_TIMEOUT: Millis = 3000;
/// How often timeouts and the preemption delays are checked. All else happens as its input comes.
const SCAN_INTERVAL: Millis = 250;

/// Why a task changes its state: for code, and for users.
type Reason = (Cause, String);

#[derive(Debug)]
enum Phase {
    Running,
    Stopping { outcome: Outcome, deadline: Millis },
    Ended,
}

/// What reduces have reported of one map's output.
#[derive(Debug, Default)]
struct Complaints {
    reduces: BTreeSet<TaskId>,
    fetches: u32,
    checksums: u32,
}

#[derive(Debug)]
pub struct Job {
    config: Config,
    phase: Phase,
    now: Millis,
    next_scan: Millis,
    next_speculation: Millis,
    /// The maps and the reduces.
    pools: [Pool; 2],
    /// The maps that have yet to be scheduled for the first time, and so have no attempt.
    later_maps: VecDeque<TaskId>,
    containers: Containers,
    slow_start_met: bool,
    attempts_started: u64,
    /// Maps of `--each-line` whose next attempt waits until this container, and so the command in it, is gone.
    held_back: BTreeMap<u32, (TaskId, Reason)>,
    complaints: BTreeMap<AttemptId, Complaints>,
    blacklist: Blacklist,
    /// The nodes that it rules out now.
    blacklisted: Vec<NodeId>,
    /// The waits for storage that the user has been told of.
    delays: BTreeSet<String>,
    racks: BTreeMap<NodeId, String>,
    /// The nodes that have run out of local maps, and until when each waits.
    locality_waits: BTreeMap<NodeId, Millis>,
    tally: Tally,
    schemas: Schemas,
    retries: Vec<(AttemptId, Diagnostic)>,
    skew: Skew,
    culprit: Option<(AttemptId, Diagnostic)>,
    actions: Vec<Action>,
}

impl Job {
    /// `recovered` is what earlier AMs of the job remembered, in order. `early` came before there was a job, and counts
    /// for its first decision: no reduce should start on a recovered map whose node is known to be lost.
    pub(crate) fn new(mut config: Config, recovered: Vec<Recovered>, early: Vec<Input>, now: Millis) -> Self {
        let mut job = Self {
            phase: Phase::Running,
            now,
            next_scan: now + SCAN_INTERVAL,
            next_speculation: now + config.speculation.pause_otherwise,
            pools: [
                Pool::new(config.kinds[0].tasks, std::mem::take(&mut config.homes)),
                Pool::new(config.kinds[1].tasks, Vec::new()),
            ],
            skew: Skew::new(config.kinds[0].tasks, config.kinds[1].tasks),
            culprit: None,
            config,
            later_maps: VecDeque::new(),
            containers: Containers::default(),
            slow_start_met: false,
            attempts_started: 0,
            held_back: BTreeMap::new(),
            complaints: BTreeMap::new(),
            blacklist: Blacklist::default(),
            blacklisted: Vec::new(),
            delays: BTreeSet::new(),
            racks: BTreeMap::new(),
            locality_waits: BTreeMap::new(),
            tally: Tally::default(),
            schemas: Schemas::default(),
            retries: Vec::new(),
            actions: Vec::new(),
        };
        job.recover(recovered);
        let (maps, reduces): (Vec<_>, _) =
            job.unfinished_tasks().into_iter().partition(|task| task.kind == TaskKind::Map);
        job.later_maps = maps.into();
        job.schedule_later_maps("job started");
        for task in reduces {
            job.start_over(task, false, (Cause::JobStarted, "job started".into()));
        }
        early.into_iter().for_each(|input| job.take_in(input));
        job.advance();
        job
    }

    fn schedule_later_maps(&mut self, reason: &str) {
        while self.pool(TaskKind::Map).scheduled() < self.config.max_scheduled_maps
            && let Some(map) = self.later_maps.pop_front()
        {
            self.start_over(map, false, (Cause::JobStarted, reason.into()));
        }
    }

    fn take_in(&mut self, input: Input) {
        match input {
            Input::ContainerEnded { container, exit } => self.on_container_ended(container, exit),
            _ if !self.is_running() => {}
            Input::Granted { container, node, rack } => {
                self.racks.insert(node.clone(), rack);
                self.on_granted(container, node)
            }
            Input::Headroom(headroom) => self.containers.hear(headroom),
            Input::Progress { attempt, progress } => self.on_progress(attempt, progress),
            Input::FetchFailed { reduce, map, gone, cause } => {
                self.on_fetch_failed(reduce, map, gone, &cause)
            }
            Input::Spent(attempt) => self.on_spent(attempt),
            Input::AttemptEnded { attempt, result } => self.on_attempt_ended(attempt, result),
            Input::NodeLost(node) => self.on_node_lost(&node),
            Input::Kill(reason) => self.stop(Outcome::Killed(reason)),
            Input::Tick => {}
        }
    }

    pub(crate) fn handle(&mut self, input: Input, now: Millis) {
        self.now = now;
        self.take_in(input);
        if self.is_running() && now >= self.next_scan {
            self.next_scan = now + SCAN_INTERVAL;
            self.fail_silent_attempts();
            self.speculate();
            self.tell_of_skew();
        }
        self.advance();
    }

    /// What to do, in order, for the inputs so far.
    pub(crate) fn take_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }

    /// The first few attempts that failed and were followed by another, each with its cause.
    pub fn retries(&self) -> &[(AttemptId, Diagnostic)] {
        &self.retries
    }

    pub fn next_deadline(&self) -> Option<Millis> {
        match self.phase {
            Phase::Running => Some(self.next_scan),
            Phase::Stopping { deadline, .. } => Some(deadline),
            Phase::Ended => None,
        }
    }

    /// Once the job has stopped, the tasks that it cut short are in no state.
    pub fn counts(&self, kind: TaskKind) -> Counts {
        let counts = self.pool(kind).counts();
        if self.is_running() { counts } else { Counts { pending: 0, ..counts } }
    }

    /// How many of the completed ones have failed for good.
    pub fn failed(&self, kind: TaskKind) -> u32 {
        self.pool(kind).failed
    }

    /// From 0 to 1, with running tasks counted in part.
    pub fn progress(&self, kind: TaskKind) -> f32 {
        let Counts { total, completed, .. } = self.counts(kind);
        let running: f32 =
            self.pool(kind).running().values().map(|assigned| assigned.progress.fraction).sum();
        if total == 0 { 1.0 } else { ((completed as f32 + running) / total as f32).min(1.0) }
    }

    pub fn counters(&self) -> Counters {
        self.tally.totals()
    }

    /// The columns that a part must have from now on. Empty until two parts have differed.
    pub fn schema(&self) -> &str {
        &self.schemas.agreed
    }

    /// The attempt whose failure ended the job or, if that has kept going, the first to fail for good.
    pub fn culprit(&self) -> Option<&(AttemptId, Diagnostic)> {
        self.culprit.as_ref()
    }

    fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Running)
    }

    fn pool(&self, kind: TaskKind) -> &Pool {
        &self.pools[kind as usize]
    }

    fn pool_mut(&mut self, kind: TaskKind) -> &mut Pool {
        &mut self.pools[kind as usize]
    }

    fn has_reduces(&self) -> bool {
        self.pool(TaskKind::Reduce).counts().total > 0
    }

    fn unfinished_tasks(&self) -> Vec<TaskId> {
        let of_kind = |kind| (0..self.pool(kind).counts().total).map(move |index| TaskId { kind, index });
        TaskKind::BOTH
            .into_iter()
            .flat_map(of_kind)
            .filter(|task| !self.pool(task.kind).is_completed(*task))
            .collect()
    }

    fn record(&mut self, attempt: AttemptId, state: TaskState, (cause, reason): Reason, place: Place) {
        self.actions.push(Action::Record(Change { attempt, state, cause, reason, place }));
    }

    /// Does whatever the state now allows.
    fn advance(&mut self) {
        // Maps that are running again are of no use once the last reduce is done.
        let last = if self.has_reduces() { TaskKind::Reduce } else { TaskKind::Map };
        if self.is_running() && self.pool(last).all_completed() {
            self.finish_or_align_parts();
        }
        if self.is_running() {
            self.schedule_later_maps("its turn has come");
            self.update_avoided_nodes();
            if self.containers.idle.is_none() {
                // The policy must not judge a map starved before the RM has been asked.
                self.match_requests();
            }
            self.move_reduces();
        }
        self.reuse_or_release_idle();
        self.match_requests();
        if let Phase::Stopping { outcome, deadline } = &self.phase
            && (self.containers.open() == 0 || self.now >= *deadline)
        {
            self.actions.push(Action::Finish(outcome.clone()));
            self.phase = Phase::Ended;
        }
    }

    /// Ends every unfinished task.
    fn stop(&mut self, outcome: Outcome) {
        if !self.is_running() {
            return;
        }
        // Only the winners' files are published, so a success need not wait for anything.
        let patience = if outcome == Outcome::Succeeded { 0 } else { STOP_TIMEOUT };
        self.phase = Phase::Stopping { outcome, deadline: self.now + patience };
        let reason = || (Cause::JobEnding, "killed: the job is ending".to_owned());
        while let Some(attempt) = self.pool_mut(TaskKind::Reduce).take_pending() {
            self.record(attempt, TaskState::Completed, reason(), None);
        }
        for task in self.unfinished_tasks().into_iter().rev() {
            if let Some((attempt, place)) = self.abandon_attempts(task, "the job is ending") {
                self.record(attempt, TaskState::Completed, reason(), place);
            }
        }
    }
}
