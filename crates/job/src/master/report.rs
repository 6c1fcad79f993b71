//! A job as its users see it: its events, and its progress.

use std::collections::BTreeMap;

use mr_core::Millis;
use mr_core::counters::{self, Counters};
use mr_core::events::Note;
use mr_core::ids::{AttemptId, ContainerId, NodeId, TaskKind};
use mr_core::task::{Completion, Plan, add_warning};
use mr_proto::{
    AttemptMilestone, AttemptUsage, Culprit, Event, Mode, Progress, TaskChange, TaskCounts, event,
};

use super::usage::UsageTotals;
use crate::job::Job;
use crate::messages::{Action, Change, Counts, Milestone};

/// Beyond these, tolerated failures are only in the events.
const MAX_TOLERATED_WARNINGS: usize = 5;

#[derive(Debug, Default)]
pub struct Report {
    /// None in an AM that only finishes the job, so that its predecessor's stands.
    pub progress: Option<Progress>,
    /// Maps that an earlier job has run.
    pub kept: u32,
    pub input_bytes: u64,
    tolerated: usize,
    pub usage: UsageTotals,
    /// The node of each attempt that runs, and its usage once its slot has told that.
    running: BTreeMap<AttemptId, (NodeId, Option<AttemptUsage>)>,
    last_ended: Option<(AttemptId, AttemptUsage)>,
}

impl Report {
    pub fn progress(&mut self) -> &mut Progress {
        self.progress.get_or_insert_default()
    }

    /// A slot may repeat it, and it counts once.
    pub fn on_usage(&mut self, attempt: AttemptId, usage: AttemptUsage) {
        if let Some((_, unknown @ None)) = self.running.get_mut(&attempt) {
            *unknown = Some(usage);
            self.usage.add(attempt.task.kind, usage);
        }
    }

    /// For the attempt that has just ended.
    pub fn usage_of(&self, attempt: AttemptId) -> Option<AttemptUsage> {
        self.last_ended.filter(|(ended, _)| *ended == attempt).map(|(_, usage)| usage)
    }

    /// Takes in what the action means for the progress, and gives its event if it has one.
    pub fn follow(&mut self, own: ContainerId, action: &Action, now: Millis) -> Option<Event> {
        match action {
            Action::Remember(completion) => self.take_warnings(completion),
            Action::Note(note, details) => {
                self.tolerated += usize::from(*note == Note::Tolerated);
                let warning = match note {
                    Note::Tolerated if self.tolerated <= MAX_TOLERATED_WARNINGS => {
                        Some(format!("the output lacks the share of a task, since {details}"))
                    }
                    Note::Skew | Note::Storage => Some(details.clone()),
                    Note::Recovered => {
                        Some(format!("the job's AM was replaced (`mr-client events` says why); {details}"))
                    }
                    Note::Tolerated | Note::Attempt | Note::Blacklist => None,
                };
                self.progress().warnings.extend(warning);
                return Some(Event::of_job(now, note.name(), details));
            }
            Action::Record(Change { attempt, state, cause, reason, place }) => {
                let in_containers = self.progress().mode() == Mode::Containers;
                let (container, node) = place.as_ref().map_or_else(Default::default, |(number, node)| {
                    (if in_containers { own.sibling(*number) } else { own }.to_string(), node.to_string())
                });
                let (state, cause) =
                    (mr_proto::TaskState::from(*state).into(), mr_proto::Cause::from(*cause).into());
                let subject = Some(event::Subject::Task(TaskChange {
                    attempt: Some((*attempt).into()),
                    state,
                    cause,
                    input: String::new(),
                }));
                return Some(Event { time_ms: now, subject, reason: reason.clone(), node, container });
            }
            Action::Start { attempt, node, .. } => _ = self.running.insert(*attempt, (node.clone(), None)),
            Action::Reached(attempt, milestone) => {
                let ended =
                    (*milestone != Milestone::Shuffled).then(|| self.running.remove(attempt)).flatten();
                let (node, usage) = ended.map(|(node, usage)| (node.to_string(), usage)).unwrap_or_default();
                self.last_ended = usage.map(|usage| (*attempt, usage)).or(self.last_ended);
                return Some(Event { node, ..event_of(*attempt, milestone.clone(), usage, now) });
            }
            _ => {}
        }
        None
    }

    pub fn take_warnings(&mut self, completion: &Completion) {
        for warning in completion.success.iter().flat_map(|(_, output)| &output.warnings) {
            add_warning(&mut self.progress().warnings, warning);
        }
    }

    pub fn read_progress(&mut self, job: &Job, Plan { splits, resumption, .. }: &Plan) {
        let (kept, input_bytes, usage) = ([self.kept, 0], self.input_bytes, self.usage);
        let progress = self.progress();
        (progress.resume_note, progress.is_up_to_date) = (resumption.note.clone(), resumption.is_up_to_date);
        [progress.maps, progress.reduces] = [TaskKind::Map, TaskKind::Reduce].map(|kind| {
            let Counts { total, pending, scheduled, assigned, completed } = job.counts(kind);
            let (progress, failed, kept) = (job.progress(kind), job.failed(kind), kept[kind as usize]);
            Some(TaskCounts { total, pending, scheduled, assigned, completed, progress, failed, kept })
        });
        progress.waiting_for = job.waiting_for().unwrap_or_default();
        progress.retries = (job.retries().iter())
            .map(|(attempt, failure)| mr_proto::Retry {
                failed: Some((*attempt).into()),
                cause: failure.first_line().into(),
                exit_status: failure.exit_status,
            })
            .collect();
        progress.culprit = job.culprit().cloned().map(|(attempt, failure)| Culprit {
            failure: Some(failure.into()),
            attempt: Some(attempt.into()),
            order: splits.get(attempt.task.index as usize).map_or(0, |split| split.order),
            input_bytes,
        });
        let mut totals = job.counters();
        totals.merge(&resumption.counters);
        usage.add_to(&mut totals);
        if progress.mode() == Mode::Uber {
            add_uber_counters(&mut totals);
        }
        progress.counters = mr_proto::encode_counters(&totals);
    }
}

fn event_of(attempt: AttemptId, milestone: Milestone, usage: Option<AttemptUsage>, now: Millis) -> Event {
    use mr_proto::Milestone as Wire;
    let (milestone, records, reason) = match milestone {
        Milestone::Shuffled => (Wire::Shuffled, 0, String::new()),
        Milestone::Succeeded { input_records } => (Wire::Succeeded, input_records, String::new()),
        Milestone::Failed(cause) => (Wire::Failed, 0, cause),
        Milestone::Killed(cause) => (Wire::Killed, 0, cause),
        Milestone::Preempted(cause) => (Wire::Preempted, 0, cause),
    };
    let reached =
        AttemptMilestone { attempt: Some(attempt.into()), milestone: milestone.into(), records, usage };
    Event { time_ms: now, subject: Some(event::Subject::Milestone(reached)), reason, ..Event::default() }
}

fn add_uber_counters(totals: &mut Counters) {
    for (from, to) in [
        (counters::LAUNCHED_MAPS, counters::UBER_MAPS),
        (counters::LAUNCHED_REDUCES, counters::UBER_REDUCES),
        (counters::LAUNCHED_MAPS, counters::LAUNCHED_UBER_TASKS),
        (counters::LAUNCHED_REDUCES, counters::LAUNCHED_UBER_TASKS),
        (counters::FAILED_MAPS, counters::FAILED_UBER_TASKS),
        (counters::FAILED_REDUCES, counters::FAILED_UBER_TASKS),
    ] {
        totals.add(to, totals.get(from).unwrap_or(0));
    }
}
