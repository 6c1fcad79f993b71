//! How an AM ends, and whether its job then ends too or gets another.
//!
//! A job ends in two steps. First it gets a verdict, which is stored and never changes, unless
//! publishing fails. Then an AM publishes the output or cleans up. If that AM dies, another finishes.

use mr_core::Millis;
use mr_core::allocation::{Exit, ExitCause};
use mr_core::ids::{ContainerId, JobId};
use mr_core::properties::AM_MAX_ATTEMPTS;
use mr_core::text::count;

use crate::application::Phase;
use crate::limits::{CLEANUP_WAIT, EXIT_WAIT, KILL_GRACE, MASTER_START};
use crate::*;

/// AMs that may die while they only publish or clean up.
const MAX_FINISHER_FAILURES: u32 = 3;
/// AMs of one job, whoever's fault their ends were. Attempt numbers leave room for a thousand.
const MAX_MASTERS: u32 = 900;
/// An AM's silence is its own fault only if its node was heard this recently.
const NODE_IS_ALIVE: Millis = 3_000;

/// Why an AM is given up.
#[derive(Clone, Copy, PartialEq)]
enum Blame {
    Master,
    Node,
    Room,
}

impl Scheduler {
    /// Ends a job early, letting its AM clean up first.
    pub(crate) fn abort(&mut self, job: JobId, outcome: Outcome, now: Millis) {
        if self.applications.get(&job).is_none_or(|application| application.stored.verdict.is_some()) {
            return;
        }
        self.set_verdict(job, outcome);
        match &self.application(job).attempt {
            None => self.await_master(job, None, now),
            Some(attempt) if attempt.is_active() => {
                self.enter(job, Phase::Killing { until: now + KILL_GRACE }, now);
                self.tell_phase(job);
            }
            Some(_) => {}
        }
    }

    /// All its tasks have succeeded, and it has no AM.
    pub fn is_waiting_to_publish(&self, job: JobId) -> bool {
        self.applications.get(&job).is_some_and(|application| {
            let verdict = application.stored.verdict.as_ref();
            application.attempt.is_none()
                && verdict.is_some_and(|verdict| verdict.state == FinalState::Succeeded)
        })
    }

    /// An AM that has yet to start gets all its time again.
    pub fn extend_start(&mut self, job: JobId, now: Millis) {
        if let Some(attempt) =
            self.applications.get_mut(&job).and_then(|application| application.attempt.as_mut())
        {
            attempt.start_counts_from = now;
        }
    }

    pub(crate) fn on_proposal(&mut self, job: JobId, proposal: Outcome, now: Millis) {
        let stands = |verdict: &Outcome| {
            verdict.state != FinalState::Succeeded || proposal.state != FinalState::Failed
        };
        if !matches!(self.attempt(job).phase, Phase::Finished { .. }) {
            if !self.application(job).stored.verdict.as_ref().is_some_and(stands) {
                self.set_verdict(job, proposal);
            }
            self.enter(job, Phase::Decided, now);
        }
        self.tell_phase(job);
    }

    pub(crate) fn on_finish(&mut self, job: JobId, reported: Outcome, now: Millis) {
        if !matches!(self.attempt(job).phase, Phase::Finished { .. }) {
            if self.application(job).stored.verdict.is_none() {
                self.set_verdict(job, reported.clone());
            }
            let outcome = self.application(job).stored.verdict.clone().unwrap_or(reported);
            self.enter(job, Phase::Finished { outcome, until: now + EXIT_WAIT }, now);
        }
        self.tell_phase(job);
    }

    fn set_verdict(&mut self, job: JobId, verdict: Outcome) {
        self.store_job(job, |stored| (stored.verdict, stored.master_failures) = (Some(verdict), 0));
    }

    /// Says, or says again, how the job is to end.
    pub(crate) fn tell_phase(&mut self, job: JobId) {
        let Some(verdict) = self.application(job).stored.verdict.clone() else { return };
        let attempt = self.attempt(job);
        let command = match attempt.phase {
            _ if attempt.address.is_none() => return,
            Phase::Active | Phase::Stopping { .. } => return,
            Phase::Killing { .. } => MasterCommand::Kill(verdict.diagnostics),
            Phase::Decided => MasterCommand::Verdict(verdict),
            Phase::Finished { .. } => MasterCommand::FinishStored,
        };
        self.tell_master(job, command);
    }

    /// Takes a job's AM away through no fault of the job. One that is about to end is left to do so.
    pub(crate) fn queue_again(&mut self, job: JobId, reason: &str, now: Millis) {
        if self.attempt(job).is_active() {
            self.give_up_master(job, reason.into(), Blame::Room, now);
        }
    }

    pub(crate) fn expire_job(&mut self, job: JobId, now: Millis) {
        let application = &self.applications[&job];
        let Some(attempt) = &application.attempt else {
            return self.end_unfinished(job, "found no room", now);
        };
        let what = match (&attempt.phase, &attempt.address) {
            (Phase::Finished { .. } | Phase::Stopping { .. }, _) => return self.end_attempt(job, now),
            (Phase::Killing { .. }, _) => format!("did not stop within {} s", KILL_GRACE / 1000),
            (_, None) => format!("did not start within {} s", MASTER_START / 1000),
            (_, Some(_)) => format!("was silent for {} s", EXPIRY / 1000),
        };
        let is_own_fault = !attempt.is_inherited
            && self.nodes[attempt.node].was_heard_since(now.saturating_sub(NODE_IS_ALIVE));
        let what = if is_own_fault || attempt.is_inherited {
            what
        } else {
            format!("{what}, and its node is silent too")
        };
        self.on_master_gone(job, &what, is_own_fault, now);
    }

    pub(crate) fn on_master_exit(&mut self, job: JobId, exit: Exit, now: Millis) {
        let is_unrunnable = exit.cause == ExitCause::Unrunnable;
        if is_unrunnable && self.application(job).stored.verdict.is_none() {
            let node = self.attempt(job).node;
            let diagnostics = format!("on {}, {exit}", self.nodes[node].id);
            self.set_verdict(job, Outcome::new(FinalState::Failed, diagnostics));
        }
        let verdict = self.application(job).stored.verdict.clone();
        let attempt = self.attempt(job);
        // An AM exits cleanly only once the RM has its result, which an earlier run of the RM then had.
        let has_finished = attempt.is_inherited && exit.cause == ExitCause::Finished;
        let has_left_nothing = is_unrunnable && attempt.master.master_attempt == 1;
        match verdict {
            Some(outcome)
                if (has_finished || has_left_nothing) && !matches!(attempt.phase, Phase::Stopping { .. }) =>
            {
                self.enter(job, Phase::Finished { outcome, until: now + EXIT_WAIT }, now);
            }
            _ => {
                let what = format!("ended without a result: {exit}");
                self.on_master_gone(job, &what, exit.cause != ExitCause::Killed, now);
            }
        }
    }

    fn on_master_gone(&mut self, job: JobId, what: &str, is_own_fault: bool, now: Millis) {
        let attempt = self.attempt(job);
        if !matches!(attempt.phase, Phase::Finished { .. } | Phase::Stopping { .. }) {
            let node = attempt.node;
            self.give_up_master(
                job,
                format!("its AM on {} {}", self.nodes[node].id, what.trim_end()),
                if is_own_fault { Blame::Master } else { Blame::Node },
                now,
            );
        }
    }

    fn give_up_master(&mut self, job: JobId, reason: String, blame: Blame, now: Millis) {
        let application = self.application(job);
        let mut stored = application.stored.clone();
        stored.master_node = None;
        stored.master_failures += u32::from(blame == Blame::Master);
        let is_last = stored.master_failures >= application.max_master_attempts
            || stored.masters_launched >= MAX_MASTERS;
        if is_last && stored.verdict.is_none() {
            let diagnostics = format!(
                "the job has had {}, and the last time {reason}\n\
                 hint: see `mr-client logs {job} --task am`; {} sets how many may die",
                count(stored.masters_launched.into(), "AM"),
                AM_MAX_ATTEMPTS.key()
            );
            (stored.verdict, stored.master_failures) =
                (Some(Outcome::new(FinalState::Failed, diagnostics)), 0);
        }
        self.store_job(job, |old| *old = stored);
        self.enter(
            job,
            Phase::Stopping { reason, is_for_room: blame == Blame::Room, until: now + EXIT_WAIT },
            now,
        );
    }

    pub(crate) fn enter(&mut self, job: JobId, phase: Phase, now: Millis) {
        let attempt = self.attempt(job);
        let master = attempt.master;
        let first_to_stop = match phase {
            Phase::Stopping { .. } => Some(ContainerId::MASTER),
            Phase::Finished { .. } => Some(ContainerId::MASTER + 1),
            Phase::Active | Phase::Killing { .. } | Phase::Decided => None,
        };
        attempt.phase = phase;
        if let Some(first) = first_to_stop {
            let stops: Vec<_> =
                attempt.containers.range(first..).map(|(number, (node, _))| (*node, *number)).collect();
            if first == ContainerId::MASTER {
                self.actions.push(Action::Master(master, MasterCommand::Dismiss));
            }
            stops.into_iter().for_each(|(node, number)| self.stop(node, master.sibling(number)));
        }
        self.set_timer(job);
        self.line_up(job, now);
    }

    pub(crate) fn set_timer(&mut self, job: JobId) {
        self.timers.extend(self.applications[&job].deadline().map(|due| (due, Timer::Job(job))));
    }

    /// A container that is still there goes on counting against its node, but not against its queue.
    pub(crate) fn end_attempt(&mut self, job: JobId, now: Millis) {
        self.promise(job, Vec::new());
        let application = self.application(job);
        let (queue, master_size) = (application.queue, application.master.size);
        let Some(attempt) = application.attempt.take() else { return };
        application.resource_seconds.change(now, |held| held - attempt.used);
        self.queues.used_by_masters -= master_size;
        self.queues.all[queue].used_by_masters -= master_size;
        self.queues.all[queue].used -= attempt.used;
        for (number, (node, _)) in attempt.containers {
            self.stop(node, attempt.master.sibling(number));
        }
        match attempt.phase {
            Phase::Finished { outcome, .. } => {
                self.actions.push(Action::Master(attempt.master, MasterCommand::Dismiss));
                self.retire(job, outcome, false, now);
            }
            Phase::Stopping { reason, is_for_room, .. } => {
                self.await_master(job, Some((reason, is_for_room)), now)
            }
            Phase::Active | Phase::Killing { .. } | Phase::Decided => self.await_master(job, None, now),
        }
        self.unpark(now);
    }

    /// For a job with no AM: it gets in line for one, or ends if there is nothing left for one to do.
    pub(crate) fn await_master(&mut self, job: JobId, reason: Option<(String, bool)>, now: Millis) {
        let application = self.application(job);
        if let Some(verdict) = application.stored.verdict.clone() {
            if application.output.is_none() || application.stored.masters_launched == 0 {
                return self.retire(job, verdict, false, now);
            }
            if application.stored.master_failures >= MAX_FINISHER_FAILURES {
                return self.end_unfinished(job, &format!("died {MAX_FINISHER_FAILURES} times"), now);
            }
            // A finished result is worth any wait; a kill must not depend on there being a node.
            application.gives_up = (verdict.state != FinalState::Succeeded).then_some(now + CLEANUP_WAIT);
            self.set_timer(job);
        }
        if let Some((reason, is_for_room)) = reason {
            self.notify(Notice::JobQueuedAgain { job, reason, is_for_room });
        }
        self.queues.parked.remove(&job);
        self.line_up(job, now);
    }

    fn end_unfinished(&mut self, job: JobId, what: &str, now: Millis) {
        let Some(Outcome { state, diagnostics }) = self.application(job).stored.verdict.clone() else {
            return;
        };
        let leftover = format!("hint: remove .mr-staging-{job}-* beside the output");
        let outcome = match state {
            FinalState::Succeeded => Outcome::new(
                FinalState::Failed,
                format!(
                    "every task succeeded, but the AM that was to publish the output {what}; if that exists, it is whole\n{leftover}"
                ),
            ),
            _ => {
                Outcome::new(state, format!("{diagnostics}\nThe AM that was to clean up {what}\n{leftover}"))
            }
        };
        self.retire(job, outcome, true, now);
    }

    fn retire(&mut self, job: JobId, outcome: Outcome, is_unfinished: bool, now: Millis) {
        let Some(mut application) = self.applications.remove(&job) else { return };
        self.queues.leave_lines(job, &mut application);
        self.queues.parked.remove(&job);
        self.judge_nodes(job, &application.results, now);
        if let Some(output) = &application.output {
            self.outputs.remove(output);
        }
        // First, so that it is stored before the nodes let go of anything.
        self.notify(Notice::JobEnded {
            job,
            outcome,
            usage: application.resource_seconds.read(),
            is_unfinished,
        });
        application.nodes.iter().for_each(|node| self.remove_job(*node, job));
    }
}
