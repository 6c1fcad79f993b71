//! Attempts that are silent or slow.

use mr_core::diagnostic::DiagnosticKind;
use mr_core::events::{Cause, Note};
use mr_core::ids::{AttemptId, TaskId, TaskKind};
use mr_core::properties::{TASK_STUCK_TIMEOUT, TASK_TIMEOUT};

use super::Job;
use super::attempts::Ending;
use crate::messages::{Action, Milestone, Progress};
use crate::pool::AssignedAttempt;

/// Many tasks wait for the same cause.
const MAX_DELAYS_TOLD: usize = 5;

impl Job {
    pub(super) fn on_progress(&mut self, attempt: AttemptId, progress: Progress) {
        let Some(assigned) = self.pools[attempt.task.kind as usize].running_mut(attempt) else { return };
        // A reduce that waits for maps is not to blame for their pace.
        if progress.activity != assigned.progress.activity || progress.is_shuffling || !assigned.has_reported
        {
            assigned.last_active = self.now;
        }
        if assigned.progress.is_shuffling && !progress.is_shuffling {
            self.actions.push(Action::Reached(attempt, Milestone::Shuffled));
        }
        if !progress.delay.is_empty()
            && self.delays.len() < MAX_DELAYS_TOLD
            && self.delays.insert(progress.delay.clone())
        {
            self.actions.push(Action::Note(Note::Storage, format!("{}; trying again", progress.delay)));
        }
        let fraction = if progress.fraction > 0.0 { progress.fraction.min(1.0) } else { 0.0 };
        (assigned.progress, assigned.has_reported) = (Progress { fraction, ..progress }, true);
    }

    pub(super) fn fail_silent_attempts(&mut self) {
        let running = self.pools.iter().flat_map(|pool| pool.running());
        let silent: Vec<_> =
            running.filter_map(|(attempt, assigned)| Some((*attempt, self.silence_of(assigned)?))).collect();
        for (attempt, cause) in silent {
            self.end_attempt(attempt, Ending::failed(DiagnosticKind::Failed, cause));
        }
    }

    /// What to tell the user, if the attempt has been silent for too long.
    fn silence_of(&self, assigned: &AssignedAttempt) -> Option<String> {
        let limit =
            if assigned.has_reported { self.config.timeout } else { self.config.first_contact_timeout }?;
        if self.now.saturating_sub(assigned.last_active) <= limit {
            return None;
        }
        let seconds = limit as f64 / 1000.0;
        if !assigned.has_reported {
            return Some(format!(
                "its container did not call in for {seconds} s\nhint: raise {}",
                TASK_STUCK_TIMEOUT.key()
            ));
        }
        let status = Some(&assigned.progress.status).filter(|status| !status.is_empty());
        let silence = Some(&assigned.progress.silence).filter(|silence| !silence.is_empty());
        Some(format!(
            "timed out: it read, wrote and reported nothing for {seconds} s{}{}\n\
             hint: have it print `reporter:status:TEXT` to stderr as it works, or raise {}",
            status.map(|status| format!(", after saying {status:?}")).unwrap_or_default(),
            silence.map(|silence| format!("; {silence}")).unwrap_or_default(),
            TASK_TIMEOUT.key()
        ))
    }

    pub(super) fn tell_of_skew(&mut self) {
        let reduces = self.pool(TaskKind::Reduce);
        let busiest = reduces.attempts_running(TaskId::reduce(self.skew.busiest()));
        let since = busiest.map(|attempt| reduces.running()[&attempt].working_since).min();
        let since = since.filter(|_| self.pool(TaskKind::Map).all_completed());
        let busy_for = since.map_or(0, |since| self.now.saturating_sub(since));
        self.actions.extend(self.skew.warning(busy_for).map(|warning| Action::Note(Note::Skew, warning)));
    }

    pub(super) fn speculate(&mut self) {
        if !self.is_running() || self.now < self.next_speculation {
            return;
        }
        let mut pause = self.config.speculation.pause_otherwise;
        let has_all_maps = self.pool(TaskKind::Map).all_completed();
        for kind in TaskKind::BOTH {
            // While a map is missing, a second reduce would wait just as the first does.
            let may_help =
                self.config.kinds[kind as usize].speculates && (kind == TaskKind::Map || has_all_maps);
            let Some(slow) =
                self.config.speculation.straggler(self.pool(kind), self.now).filter(|_| may_help)
            else {
                continue;
            };
            let reason = format!(
                "speculative: attempt {} is at {:.0}% after {} ms, where a whole {kind} takes {} ms",
                slow.attempt.number,
                slow.progress * 100.0,
                slow.elapsed,
                slow.typical
            );
            let twin = self.start_over(slow.attempt.task, false, (Cause::Speculation, reason.clone()));
            if kind == TaskKind::Reduce {
                self.pool_mut(kind).take_pending();
                self.schedule(twin, false, (Cause::Speculation, reason));
            }
            pause = self.config.speculation.pause_after_launch;
        }
        self.next_speculation = self.now + pause;
    }
}
