//! What the RM's log tells of a job's tasks: a few lines, however many tasks the job has.

use mr_core::Millis;
use mr_core::events::Note;
use mr_core::ids::{AttemptId, JobId, TaskId, TaskKind};
use mr_core::text::one_line;
use mr_proto::{Cause, Event, Progress, TaskState, event};
use tracing::{info, warn};

/// Progress gets a line for each of this many parts of the tasks, at most.
const PROGRESS_STEPS: u64 = 10;
const MIN_PROGRESS_GAP: Millis = 1000;
/// This many of a kind are all told. After them, only the 10th, the 100th and so on.
const FIRST_FEW: u64 = 3;
/// One that comes after this long a silence is told too, since its cause may be new.
const SILENCE: Millis = 60_000;
const MAX_TEXT_CHARS: usize = 500;

#[derive(Default)]
pub struct JobLog {
    pub retries: Repeats,
    pub preemptions: Repeats,
    task_notes: Repeats,
    job_notes: Repeats,
    progress_step: u64,
    progress_logged: Millis,
}

#[derive(Default)]
pub struct Repeats {
    pub count: u64,
    last: Millis,
}

impl Repeats {
    /// Counts one more, and gives the count if this one is worth a line.
    fn admit(&mut self, now: Millis) -> Option<u64> {
        self.count += 1;
        let is_after_silence = now.saturating_sub(std::mem::replace(&mut self.last, now)) >= SILENCE;
        let is_round = 10u64.pow(self.count.ilog10()) == self.count;
        (self.count <= FIRST_FEW || is_round || is_after_silence).then_some(self.count)
    }
}

impl JobLog {
    pub fn on_event(&mut self, job: JobId, event: &Event, now: Millis) {
        let reason = || clip(&event.reason);
        match &event.subject {
            Some(event::Subject::Job(what)) => {
                let is_of_task = Note::OF_TASKS.map(Note::name).contains(&what.as_str());
                let notes = if is_of_task { &mut self.task_notes } else { &mut self.job_notes };
                if notes.admit(now).is_some() {
                    info!(%job, reason = reason(), "AM: {}", one_line(&clip(what)));
                }
            }
            Some(event::Subject::Task(change)) => {
                let TaskId { kind, index } = AttemptId::from(change.attempt.unwrap_or_default()).task;
                let task = format!("{kind} {index}");
                // A speculative reduce is pending and then scheduled, for the same cause.
                let is_first_state = (change.state() == TaskState::Pending) == (kind == TaskKind::Reduce);
                match change.cause() {
                    Cause::Preemption if let Some(so_far) = self.preemptions.admit(now) => {
                        info!(%job, task, so_far, reason = reason(), "AM: task preempted")
                    }
                    Cause::Retry | Cause::Speculation
                        if is_first_state && let Some(so_far) = self.retries.admit(now) =>
                    {
                        warn!(%job, task, so_far, reason = reason(), "AM: task retried")
                    }
                    _ => {}
                }
            }
            _ => {}
        }
    }

    pub fn on_progress(&mut self, job: JobId, progress: &Progress, now: Millis) {
        let [maps, reduces] = [progress.maps, progress.reduces].map(Option::unwrap_or_default);
        let done = u64::from(maps.completed) + u64::from(reduces.completed);
        if self.admit_progress(done, u64::from(maps.total) + u64::from(reduces.total), now) {
            let running = u64::from(maps.assigned) + u64::from(reduces.assigned);
            let [maps, reduces] = [maps, reduces].map(|tasks| format!("{}/{}", tasks.completed, tasks.total));
            info!(%job, %maps, %reduces, running, "AM: progress");
        }
    }

    fn admit_progress(&mut self, done: u64, total: u64, now: Millis) -> bool {
        let step = done.min(total) * PROGRESS_STEPS / total.max(1);
        let is_due = step == PROGRESS_STEPS || now.saturating_sub(self.progress_logged) >= MIN_PROGRESS_GAP;
        let is_logged = step > self.progress_step && is_due;
        if is_logged {
            (self.progress_step, self.progress_logged) = (step, now);
        }
        is_logged
    }
}

pub fn clip(text: &str) -> String {
    match text.char_indices().nth(MAX_TEXT_CHARS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_million_repeats_are_nine_lines_and_one_after_a_silence_is_told() {
        let mut repeats = Repeats::default();
        let told: Vec<_> = (0..1_000_000).filter_map(|now| repeats.admit(now)).collect();
        assert_eq!(told, [1, 2, 3, 10, 100, 1000, 10_000, 100_000, 1_000_000]);
        assert_eq!(repeats.admit(1_000_000 + SILENCE), Some(1_000_001));
    }

    #[test]
    fn progress_is_ten_lines_at_most_and_fewer_for_a_quick_job() {
        for (ms_per_task, lines) in [(1000, 10), (0, 2)] {
            let mut job_log = JobLog::default();
            let told =
                (0..=5000).filter(|done| job_log.admit_progress(*done, 5000, 9999 + done * ms_per_task));
            assert_eq!(told.count(), lines);
        }
    }

    #[test]
    fn a_preemption_is_not_a_retry_and_a_ramp_down_is_neither() {
        let mut job_log = JobLog::default();
        let attempt = Some(mr_proto::Attempt { kind: mr_proto::TaskKind::Reduce.into(), task: 0, number: 0 });
        for cause in [Cause::JobStarted, Cause::RampDown, Cause::Preemption, Cause::Retry, Cause::Speculation]
        {
            let change = mr_proto::TaskChange {
                attempt,
                state: TaskState::Pending.into(),
                cause: cause.into(),
                input: String::new(),
            };
            let event = Event { subject: Some(event::Subject::Task(change)), ..Event::default() };
            job_log.on_event(JobId { cluster: 1, number: 1 }, &event, 0);
        }
        assert_eq!((job_log.preemptions.count, job_log.retries.count), (1, 2));
    }
}
