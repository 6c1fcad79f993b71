//! Running a job's tasks, the same in every mode. `mr_job` decides; this carries out.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use mr_core::allocation::Request;
use mr_core::counters::{self, Counters};
use mr_core::events::Note;
use mr_core::ids::{AttemptId, ContainerId, NodeId, TaskKind};
use mr_core::task::{Completion, Split, add_warning};
use mr_core::{Millis, properties};
use mr_job::uber::{Decision, Shape};
use mr_job::{Action, Change, Config, Counts, Input, Job, Milestone, Outcome, Recovered};
use mr_os::process::now;
use mr_proto::{AttemptMilestone, Condition, Culprit, Event, Mode, TaskChange, TaskCounts, event};
use tracing::info;

use crate::attempt::{JobContext, Site};
use crate::containers::Containers;
use crate::feed::{FinishedMaps, MapFeed, MapOutput};
use crate::journal;
use crate::supervisor::{Inbox, Notice, Peer, Supervisor};
use crate::threads::Threads;

/// Progress and events are batched for this long. Grants and completions never are.
const REPORT_INTERVAL: Millis = 50;
/// Beyond these, tolerated failures are only in the events.
const MAX_WARNINGS: usize = 5;

/// Finds room for attempts and runs them, answering through the `Inbox` as the RM would.
pub trait Launcher: Send {
    fn request(&mut self, kind: TaskKind, request: Request);
    fn release(&mut self, container: u32);
    fn start(&mut self, container: u32, node: NodeId, attempt: AttemptId, split: Option<Split>);
    fn ended(&mut self, container: u32);
    fn avoid(&mut self, _nodes: Vec<NodeId>) {}
    /// Called after each batch of the above.
    fn flush(&mut self);
}

/// What a launcher is made from.
pub struct Launchpad {
    pub job: Arc<JobContext>,
    pub site: Arc<Site>,
    pub maps: MapFeed,
    pub inbox: Inbox,
}

pub struct Driver<'a> {
    own: ContainerId,
    job: Arc<JobContext>,
    site: Arc<Site>,
    supervisor: &'a mut Supervisor,
    mode: Mode,
    tolerated: usize,
}

impl<'a> Driver<'a> {
    pub fn new(own: ContainerId, job: JobContext, site: Arc<Site>, supervisor: &'a mut Supervisor) -> Self {
        Self { own, job: job.into(), site, supervisor, mode: Mode::Undecided, tolerated: 0 }
    }

    async fn choose_launcher(&mut self, pad: Launchpad, splits: &[Split]) -> Result<Box<dyn Launcher>> {
        let spec = &pad.job.spec;
        let (mode, reason, launcher): (_, _, Box<dyn Launcher>) = match &self.supervisor.peer {
            Peer::Client(_) => {
                let cores = std::thread::available_parallelism().map_or(1, usize::from);
                let slots = [&properties::LOCAL_MAPS, &properties::LOCAL_REDUCES]
                    .map(|limit| spec.properties.get(limit).map_or(cores, |limit| limit as usize));
                (
                    Mode::Local,
                    format!("{} is local", properties::FRAMEWORK.key()),
                    Box::new(Threads::new(pad, slots)),
                )
            }
            Peer::Rm(rm) => {
                let input_bytes = splits.iter().map(Split::input_bytes).sum();
                let shape = Shape { maps: pad.job.maps, input_bytes, is_chain: spec.is_chain() };
                let decision = Decision::new(&spec.properties, shape);
                for failed in decision.0.iter().filter(|condition| !condition.holds) {
                    info!(job = %self.own.job, "not uber: {}", failed.text);
                }
                let conditions =
                    decision.0.iter().map(|one| Condition { holds: one.holds, text: one.text.clone() });
                let rm = rm.clone();
                self.supervisor.progress().uber_conditions = conditions.collect();
                if decision.is_uber() {
                    (Mode::Uber, decision.reason(), Box::new(Threads::new(pad, [1, 1])))
                } else {
                    (
                        Mode::Containers,
                        decision.reason(),
                        Box::new(Containers::listen(pad, self.own, rm).await?),
                    )
                }
            }
        };
        let name = mode.name().unwrap_or_default();
        self.supervisor.note("mode", format!("{name}: {reason}"));
        self.mode = mode;
        self.supervisor.progress().set_mode(mode);
        self.supervisor.progress().mode_reason = reason;
        Ok(launcher)
    }

    fn config(&self) -> Result<Config> {
        let mut settings = self.job.spec.properties.clone();
        // Its user is watching, and may have a debugger on the mapper.
        if self.mode == Mode::Local && !settings.is_set(&properties::TASK_TIMEOUT) {
            settings.set(properties::TASK_TIMEOUT.key(), "0")?;
        }
        let config = Config::new(self.own, self.job.maps, &settings);
        Ok(if self.mode == Mode::Containers { config } else { config.in_one_process() })
    }

    pub async fn run(mut self, splits: &[Split], recovered: Vec<Recovered>) -> Result<Outcome> {
        let mut finished_maps = FinishedMaps::default();
        let maps = finished_maps.feed();
        let pad = Launchpad {
            job: self.job.clone(),
            site: self.site.clone(),
            maps,
            inbox: self.supervisor.inbox.clone(),
        };
        let mut launcher = self.choose_launcher(pad, splits).await?;
        recovered.iter().for_each(|task| self.take_warnings(&task.completion));
        let mut job = Job::new(self.config()?, recovered, 0);
        let mut clock = Clock::start();

        let split_of = |attempt: AttemptId| &splits[attempt.task.index as usize];
        let mut report_due = Some(0);
        let mut notices = Vec::new();
        loop {
            let mut outcome = None;
            for action in job.take_actions() {
                match action {
                    Action::Request(kind, request) => launcher.request(kind, request),
                    Action::Avoid(nodes) => launcher.avoid(nodes),
                    Action::Release(container) => launcher.release(container),
                    Action::Start { attempt, container, node } => {
                        let split = (attempt.task.kind == TaskKind::Map).then(|| split_of(attempt).clone());
                        launcher.start(container, node, attempt, split);
                    }
                    Action::MapOutput { attempt, node } => {
                        let output = MapOutput { attempt, order: split_of(attempt).order, node };
                        finished_maps.add(output);
                    }
                    Action::MapOutputLost(attempt) => finished_maps.withdraw(attempt),
                    Action::Remember(completion) => {
                        self.take_warnings(&completion);
                        self.supervisor
                            .add_records(std::iter::once(completion).map(journal::completion_record));
                    }
                    Action::Note(note, details) => self.note(note, details),
                    Action::Record(change) => self.record(change),
                    Action::Reached(attempt, milestone) => {
                        self.supervisor.add_event(event_of(attempt, milestone))
                    }
                    Action::Finish(end) => outcome = Some(end),
                }
            }
            launcher.flush();
            if outcome.is_some() || report_due.is_some_and(|due| clock.now() >= due) {
                self.read_progress(&job, splits);
                self.supervisor.report();
                report_due = None;
            }
            if let Some(outcome) = outcome {
                return Ok(outcome);
            }

            let deadline = report_due.into_iter().chain(job.next_deadline()).min();
            let pause =
                Duration::from_millis(deadline.map_or(0, |deadline| deadline.saturating_sub(clock.now())));
            tokio::select! {
                _ = self.supervisor.notices.recv_many(&mut notices, 1024) => {}
                _ = tokio::time::sleep(pause), if deadline.is_some() => job.handle(Input::Tick, clock.now()),
            }
            for notice in notices.drain(..) {
                match notice {
                    Notice::Job(input) => {
                        if let Input::ContainerEnded { container, .. } = input {
                            launcher.ended(container);
                        }
                        job.handle(input, clock.now());
                    }
                    Notice::TaskLogged => self.supervisor.progress().has_task_logs = true,
                    Notice::Verdict(_) => {}
                }
            }
            report_due.get_or_insert(clock.now() + REPORT_INTERVAL);
        }
    }

    fn take_warnings(&mut self, completion: &Completion) {
        for warning in completion.success.iter().flat_map(|(_, output)| &output.warnings) {
            add_warning(&mut self.supervisor.progress().warnings, warning);
        }
    }

    fn note(&mut self, note: Note, details: String) {
        let warning = match note {
            Note::Tolerated => {
                self.tolerated += 1;
                (self.tolerated <= MAX_WARNINGS)
                    .then(|| format!("the output lacks the share of a task, since {details}"))
            }
            Note::Skew => Some(details.clone()),
            Note::Recovered => {
                Some(format!("the job's AM was replaced (`mr-client events` says why); {details}"))
            }
            Note::Attempt | Note::Blacklist => None,
        };
        self.supervisor.progress().warnings.extend(warning);
        self.supervisor.note(note.name(), details);
    }

    fn record(&mut self, Change { attempt, state, cause, reason, place }: Change) {
        let in_containers = self.mode == Mode::Containers;
        let (container, node) = place.map_or_else(Default::default, |(number, node)| {
            (if in_containers { self.own.sibling(number) } else { self.own }.to_string(), node.to_string())
        });
        let job = self.own.job;
        if node.is_empty() {
            info!(%job, task = %attempt, reason, "{}", state.name());
        } else {
            info!(%job, task = %attempt, %container, %node, reason, "{}", state.name());
        }
        let change = TaskChange {
            attempt: Some(attempt.into()),
            state: mr_proto::TaskState::from(state).into(),
            cause: mr_proto::Cause::from(cause).into(),
        };
        self.supervisor.add_event(Event {
            time_ms: now(),
            subject: Some(event::Subject::Task(change)),
            reason,
            node,
            container,
        });
    }

    fn read_progress(&mut self, job: &Job, splits: &[Split]) {
        let progress = self.supervisor.progress();
        [progress.maps, progress.reduces] = [TaskKind::Map, TaskKind::Reduce].map(|kind| {
            let Counts { total, pending, scheduled, assigned, completed } = job.counts(kind);
            Some(TaskCounts { total, pending, scheduled, assigned, completed, progress: job.progress(kind) })
        });
        progress.waiting_for = job.waiting_for().unwrap_or_default();
        progress.retries = (job.retries().iter().cloned())
            .map(|(attempt, cause)| mr_proto::Retry { failed: Some(attempt.into()), cause })
            .collect();
        progress.culprit = job.culprit().cloned().map(|(attempt, failure)| Culprit {
            failure: Some(failure.into()),
            attempt: Some(attempt.into()),
            order: splits.get(attempt.task.index as usize).map_or(0, |split| split.order),
            input_bytes: splits.iter().map(Split::input_bytes).sum(),
        });
        let mut totals = job.counters();
        if self.mode == Mode::Uber {
            add_uber_counters(&mut totals);
        }
        progress.counters = mr_proto::encode_counters(&totals);
    }
}

fn event_of(attempt: AttemptId, milestone: Milestone) -> Event {
    use mr_proto::Milestone as Wire;
    let (milestone, records, reason) = match milestone {
        Milestone::Shuffled => (Wire::Shuffled, 0, String::new()),
        Milestone::Succeeded { input_records } => (Wire::Succeeded, input_records, String::new()),
        Milestone::Failed(cause) => (Wire::Failed, 0, cause),
        Milestone::Killed(cause) => (Wire::Killed, 0, cause),
        Milestone::Preempted(cause) => (Wire::Preempted, 0, cause),
    };
    let reached = AttemptMilestone { attempt: Some(attempt.into()), milestone: milestone.into(), records };
    Event { time_ms: now(), subject: Some(event::Subject::Milestone(reached)), reason, ..Event::default() }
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

/// The state machine's time. It ignores the wall clock, and all but stands still while this process
/// does, so that tasks are not timed out because their driver was suspended.
struct Clock {
    last_read: Instant,
    elapsed: Duration,
}

impl Clock {
    /// A running driver reads the time several times within this.
    const MAX_STEP: Duration = Duration::from_secs(3);

    fn start() -> Self {
        Self { last_read: Instant::now(), elapsed: Duration::ZERO }
    }

    fn now(&mut self) -> Millis {
        let before = std::mem::replace(&mut self.last_read, Instant::now());
        self.elapsed += (self.last_read - before).min(Self::MAX_STEP);
        self.elapsed.as_millis() as Millis
    }
}
