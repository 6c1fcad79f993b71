//! An AM's life as a state machine around its `Job`: attaching to the RM, taking over from earlier AMs, getting the
//! verdict, publishing and cleaning up. `mr-am` and the simulator drive this same one, and so does a local job.

mod journal;
mod link;
mod report;
mod steps;
mod usage;

use std::mem;

use mr_core::Millis;
use mr_core::diagnostic::Diagnostic;
use mr_core::ids::{AttemptId, ContainerId, NodeId, TaskId, TaskKind};
use mr_core::job::{JobSpec, Program};
use mr_core::properties::{FOUND_COLUMNS, TASK_TIMEOUT};
use mr_core::resume::{KEPT_ATTEMPT, keeps_going};
use mr_core::task::{Completion, PartColumns, Plan, Split, TaskOutput};
use mr_proto::event::Subject;
use mr_proto::master_command::Command;
use mr_proto::master_message::Message;
use mr_proto::{AttemptUsage, Entry, Event, Finish, JobState, TaskState, entry};

use crate::config::Config;
use crate::job::Job;
use crate::messages::{Action, Input, Outcome, Recovered, Results};
pub use journal::Journal;
use link::Link;
use report::Report;
pub use steps::{Done, Effect, Launch, Slots, Step};

/// Progress and events are batched for this long. Grants and completions never are.
const REPORT_INTERVAL: Millis = 50;
/// The job's time moves no further than this at once. A running AM reads it several times within that, so it all but
/// stands still while the process does, and tasks are not timed out because their AM was suspended.
const MAX_CLOCK_STEP: Millis = 3000;

/// What the AM waits for.
#[derive(Debug, Default)]
enum Stage {
    #[default]
    Attaching,
    /// With the job's verdict, if an earlier AM has got one.
    TakingOver(Option<Finish>),
    Staging(Journal),
    Planning,
    Launching,
    Running(Box<Job>),
    /// With what there is to publish.
    Proposing(Option<Results>),
    Publishing(Finish),
    CleaningUp(Finish),
    Finishing(Finish),
    Ended,
}

#[derive(Debug, Default)]
pub struct Master {
    own: ContainerId,
    /// A local job has no successor, and nobody stores its events.
    is_local: bool,
    stage: Stage,
    spec: Option<JobSpec>,
    plan: Plan,
    /// What came before the job could hear it.
    early: Vec<Input>,
    link: Link,
    report: Report,
    unreported: Vec<Entry>,
    report_due: Option<Millis>,
    now: Millis,
    job_time: Millis,
    effects: Vec<Effect>,
}

impl Master {
    /// `own` is the AM's container. A local job has a made-up one.
    pub fn new(own: ContainerId, is_local: bool, now: Millis) -> Self {
        Self { own, is_local, now, ..Self::default() }
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        mem::take(&mut self.effects)
    }

    /// How each stream to the RM begins.
    pub fn greeting(&self) -> Vec<Message> {
        self.link.greeting(self.own)
    }

    /// From the first step on.
    pub fn spec(&self) -> &JobSpec {
        self.spec.as_ref().expect("no step comes before the RM's first answer")
    }

    /// From `Step::Launch` on.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn job(&self) -> Option<&Job> {
        if let Stage::Running(job) = &self.stage { Some(job) } else { None }
    }

    /// The requests that it has withdrawn, of which the RM will hear with the next report.
    pub fn unsent_releases(&self) -> &[u32] {
        self.link.unsent_releases()
    }

    /// When `Input::Tick` is next due.
    pub fn next_deadline(&self) -> Option<Millis> {
        let of_job =
            self.job().and_then(Job::next_deadline).map(|due| self.now + due.saturating_sub(self.job_time));
        of_job.into_iter().chain(self.report_due).min()
    }

    /// Any command may come late, or twice.
    pub fn on_command(&mut self, command: Command, now: Millis) {
        self.read_clock(now);
        match (command, &self.stage) {
            (Command::Attached(attached), Stage::Attaching) => {
                match attached.spec.unwrap_or_default().try_into() {
                    Ok(spec) => {
                        self.spec = Some(spec);
                        self.begin(Stage::TakingOver(attached.verdict), Step::TakeOver);
                    }
                    Err(error) => self.exit(Err(format!("{error:#}"))),
                }
            }
            (Command::EntriesStored(count), _) => self.link.entries_stored(count),
            (Command::Granted(granted), _) => {
                self.link.granted(granted.number, &granted.node);
                self.on_input(
                    Input::Granted {
                        container: granted.number,
                        node: NodeId::new(&granted.node),
                        rack: granted.rack,
                    },
                    now,
                );
            }
            (Command::Ended(ended), _) => match ended.exit.unwrap_or_default().try_into() {
                Ok(exit) => {
                    self.link.ended(ended.number);
                    self.on_input(Input::ContainerEnded { container: ended.number, exit }, now);
                }
                Err(error) => self.exit(Err(format!("{error:#}"))),
            },
            (Command::Headroom(headroom), _) => self.on_input(Input::Headroom(headroom.into()), now),
            (Command::NodeLost(node), _) => self.on_input(Input::NodeLost(NodeId::new(&node)), now),
            (Command::Kill(reason), _) => self.on_input(Input::Kill(reason), now),
            // A job that keeps going publishes what it has, also if a kill has overtaken its proposal of success.
            (Command::Verdict(verdict), Stage::Proposing(Some(results)))
                if !verdict.is_success() && keeps_going(&self.spec().properties) =>
            {
                self.begin(
                    Stage::Publishing(verdict),
                    Step::Publish(Results { is_partial: true, ..results.clone() }),
                )
            }
            (Command::Verdict(verdict), Stage::Proposing(_)) if !verdict.is_success() => {
                self.clean_up(verdict)
            }
            // Only in answer to a proposal of success. After a failure to publish, a new stream may still repeat the
            // success that the RM had stored before, and that must not start the publishing again.
            (Command::Verdict(verdict), Stage::Proposing(Some(results))) if !results.is_partial => {
                self.begin(Stage::Publishing(verdict), Step::Publish(results.clone()))
            }
            (Command::FinishStored(_), Stage::Finishing(verdict)) => self.exit(Ok(verdict.clone())),
            (Command::Attached(_) | Command::Verdict(_) | Command::FinishStored(_), _) => {}
        }
    }

    /// From the tasks, the clock, and the client of a local job.
    pub fn on_input(&mut self, input: Input, now: Millis) {
        self.read_clock(now);
        match (&mut self.stage, input) {
            (Stage::Running(job), input) => {
                job.handle(input, self.job_time);
                self.follow_job();
            }
            (Stage::Planning, Input::Kill(reason)) => self.conclude(Outcome::Killed(reason)),
            (
                Stage::Attaching
                | Stage::TakingOver(_)
                | Stage::Staging(_)
                | Stage::Planning
                | Stage::Launching,
                input,
            ) => self.early.push(input),
            _ => {}
        }
    }

    /// Comes just before the attempt's end.
    pub fn on_usage(&mut self, attempt: AttemptId, usage: AttemptUsage) {
        self.report.on_usage(attempt, usage);
    }

    pub fn on_task_logged(&mut self) {
        self.report.progress().has_task_logs = true;
    }

    pub fn on_step(&mut self, result: Result<Done, Diagnostic>, now: Millis) {
        self.read_clock(now);
        match (mem::replace(&mut self.stage, Stage::Ended), result) {
            (Stage::TakingOver(None), Ok(Done::TakenOver(journal))) => {
                self.report.usage = journal.usage;
                self.begin(Stage::Staging(journal), Step::Stage)
            }
            (Stage::TakingOver(Some(verdict)), Ok(Done::TakenOver(journal))) => {
                self.finish_for_predecessor(verdict, journal)
            }
            // The verdict stands, so this AM may not fail the job.
            (Stage::TakingOver(Some(_)), Err(error)) => self.exit(Err(error.to_string())),
            (Stage::Staging(journal), Ok(Done::Staged)) => match (journal.into_parts(), self.early_kill()) {
                (Some((plan, completions)), _) => {
                    self.adopt(plan);
                    self.begin(Stage::Launching, Step::Launch(completions));
                }
                (None, Some(reason)) => self.conclude(Outcome::Killed(reason)),
                (None, None) => self.begin(Stage::Planning, Step::Plan),
            },
            (Stage::Planning, Ok(Done::Planned(plan))) => {
                if !self.is_local {
                    self.unreported.extend(journal::plan_records(&plan).map(record));
                }
                self.adopt(plan);
                self.begin(Stage::Launching, Step::Launch(Vec::new()));
            }
            (Stage::Launching, Ok(Done::Launched(launch))) => self.start_job(launch),
            (Stage::Publishing(verdict), result) if !verdict.is_success() => {
                let progress = self.report.progress();
                progress.is_partial = result.is_ok();
                progress
                    .warnings
                    .extend(result.err().map(|error| format!("the finished work is not kept: {error}")));
                self.send_report();
                self.clean_up(verdict)
            }
            (Stage::Publishing(verdict), Ok(Done::Published)) => self.clean_up(verdict),
            (Stage::CleaningUp(verdict), result) => {
                if let Err(error) = result {
                    // An AM that only finishes the job has no progress. To report one would replace its predecessor's.
                    if let Some(progress) = &mut self.report.progress {
                        progress.warnings.push(error.to_string());
                    }
                    self.add_event(Event::of_job(now, "clean-up", error.to_string()));
                    self.send_report();
                }
                self.effects.push(Effect::Send(self.link.finish(verdict.clone())));
                self.stage = Stage::Finishing(verdict);
            }
            (_, Err(error)) => self.conclude(Outcome::Failed(error.to_string())),
            (stage, Ok(done)) => unreachable!("{done:?} answers no step of {stage:?}"),
        }
    }

    fn adopt(&mut self, plan: Plan) {
        let spec = self.spec.as_mut().expect("a job is planned after it is described");
        plan.apply_to(&mut spec.properties).expect("planning has tried its settings");
        self.report.kept = plan.splits.iter().filter_map(Split::kept).count() as u32;
        self.report.input_bytes = plan.splits.iter().map(Split::input_bytes).sum();
        self.plan = plan;
    }

    fn read_clock(&mut self, now: Millis) {
        self.job_time += now.saturating_sub(mem::replace(&mut self.now, now)).min(MAX_CLOCK_STEP);
    }

    fn begin(&mut self, stage: Stage, step: Step) {
        self.stage = stage;
        self.effects.push(Effect::Do(step));
    }

    fn clean_up(&mut self, verdict: Finish) {
        let step = Step::CleanUp(verdict.state());
        self.begin(Stage::CleaningUp(verdict), step)
    }

    fn exit(&mut self, result: Result<Finish, String>) {
        self.stage = Stage::Ended;
        self.effects.push(Effect::Exit(result));
    }

    fn early_kill(&self) -> Option<String> {
        self.early
            .iter()
            .find_map(|input| if let Input::Kill(reason) = input { Some(reason.clone()) } else { None })
    }

    fn config(&self) -> Config {
        let lines = self.plan.splits.iter().map_while(|split| self.spec().line_of(split)).collect();
        Config { lines, ..Config::new(self.own, self.plan.splits.len() as u32, &self.spec().properties) }
    }

    /// The maps that earlier jobs have run count as recovered, before those of this job's earlier AMs.
    fn with_kept(&self, recovered: impl IntoIterator<Item = Recovered>) -> Vec<Recovered> {
        let kept = (0..).zip(&self.plan.splits).filter_map(|(map, split)| {
            let kept = split.kept()?;
            let columns = kept.schema.clone().map(|schema| PartColumns { order: split.order, schema });
            let output = TaskOutput {
                files: kept.files.clone(),
                counters: kept.counters.clone(),
                columns,
                ..TaskOutput::default()
            };
            let (attempt, success) =
                (TaskId::map(map).attempt(KEPT_ATTEMPT), Some((NodeId::new(""), output)));
            Some(Recovered { completion: Completion { attempt, success, failure: None }, is_intact: true })
        });
        kept.chain(recovered).collect()
    }

    fn start_job(&mut self, Launch { recovered, mode, reason, uber_conditions, slots, homes }: Launch) {
        self.add_event(Event::of_job(
            self.now,
            "mode",
            format!("{}: {reason}", mode.name().unwrap_or_default()),
        ));
        if !self.plan.resumption.note.is_empty() {
            self.add_event(Event::of_job(self.now, "resume", &self.plan.resumption.note));
        }
        if let Program::Worker(_) = self.spec().program {
            self.report.progress().columns =
                self.spec().properties.text(FOUND_COLUMNS.key()).unwrap_or_default().into();
        }
        let is_java = self.spec().java().is_some();
        let homes = homes.unwrap_or_else(|cause| {
            self.plan
                .warnings
                .push(format!("maps run with no regard to where their blocks are, since {cause}"));
            Vec::new()
        });
        let progress = self.report.progress();
        (progress.mode, progress.mode_reason, progress.uber_conditions) =
            (mode.into(), reason, uber_conditions);
        progress.is_java = is_java;
        progress.warnings.clone_from(&self.plan.warnings);
        recovered.iter().for_each(|task| self.report.take_warnings(&task.completion));
        let mut config = Config { homes, ..self.config() };
        // Its user is watching, and may have a debugger on the mapper.
        config.timeout =
            config.timeout.filter(|_| !self.is_local || self.spec().properties.is_set(&TASK_TIMEOUT));
        match slots {
            Slots::Threads(node, threads) => config = config.in_one_process(node, threads),
            Slots::Containers(address) => self.effects.push(Effect::Send(self.link.listen(address))),
        }
        let job = Job::new(config, self.with_kept(recovered), mem::take(&mut self.early), self.job_time);
        (self.stage, self.report_due) = (Stage::Running(job.into()), Some(self.now));
        self.follow_job();
    }

    fn follow_job(&mut self) {
        let Stage::Running(job) = &mut self.stage else { return };
        let mut outcome = None;
        for action in job.take_actions() {
            if let Some(mut event) = self.report.follow(self.own, &action, self.now) {
                if !self.is_local {
                    self.name_input(&mut event);
                }
                self.add_event(event);
            }
            match &action {
                Action::Request(_, request) => self.link.request(request.clone()),
                Action::Release(container) => self.link.release(*container),
                Action::Avoid(nodes) => self.effects.push(Effect::Send(self.link.avoid(nodes))),
                Action::Remember(completion) if !self.is_local => {
                    let usage = self.report.usage_of(completion.attempt);
                    self.unreported.push(record(journal::completion_record(completion.clone(), usage)))
                }
                Action::Finish(end) => outcome = Some(end.clone()),
                _ => {}
            }
            self.effects.push(Effect::Job(action));
        }
        self.effects.extend(self.link.allocate(false).map(Effect::Send));
        match outcome {
            Some(outcome) => self.conclude(outcome),
            None if self.now >= *self.report_due.get_or_insert(self.now + REPORT_INTERVAL) => {
                self.send_report()
            }
            None => {}
        }
    }

    fn name_input(&self, event: &mut Event) {
        if let Some(Subject::Task(change)) = &mut event.subject
            && change.state() == TaskState::Assigned
            && let Some(AttemptId { task, .. }) = change.attempt.map(Into::into)
            && task.kind == TaskKind::Map
        {
            change.input = self.spec().describe_input(&self.plan.splits[task.index as usize]);
        }
    }

    fn add_event(&mut self, event: Event) {
        if !self.is_local {
            self.unreported.push(Entry { entry: Some(entry::Entry::Event(event.clone())) });
            self.effects.push(Effect::Log(event));
        }
    }

    fn send_report(&mut self) {
        if let Stage::Running(job) = &self.stage {
            self.report.read_progress(job, &self.plan);
        }
        self.effects.extend(self.link.allocate(true).map(Effect::Send));
        let messages = self.link.report(mem::take(&mut self.unreported), self.report.progress.as_ref());
        self.effects.extend(messages.into_iter().map(Effect::Send));
        self.report_due = None;
    }

    /// The journal has all that an AM may have begun to publish, as the verdict followed it.
    fn finish_for_predecessor(&mut self, verdict: Finish, journal: Journal) {
        let incomplete = || Err("the job's journal does not hold all its tasks".into());
        let completions = journal.into_parts().map(|(plan, completions)| {
            self.adopt(plan);
            completions
        });
        let Some(completions) =
            completions.filter(|_| verdict.is_success() || keeps_going(&self.spec().properties))
        else {
            return if verdict.is_success() { self.exit(incomplete()) } else { self.propose(verdict, None) };
        };
        let recovered = completions.into_iter().map(|completion| Recovered { completion, is_intact: true });
        let stop = Vec::from_iter((!verdict.is_success()).then(|| Input::Kill(String::new())));
        let mut job = Job::new(self.config(), self.with_kept(recovered), stop, 0);
        match job.take_actions().pop() {
            _ if !verdict.is_success() => {
                // That the output is partial is told with the progress, so there must be one.
                self.report.read_progress(&job, &self.plan);
                self.propose(verdict, self.results_of(&job, false))
            }
            Some(Action::Finish(Outcome::Succeeded)) => self.propose(verdict, job.results(true)),
            Some(Action::Finish(outcome)) => self.conclude(outcome),
            _ => self.exit(incomplete()),
        }
    }

    /// A typo in the command fails every map, and that must not cost the results that there are.
    fn results_of(&self, job: &Job, has_succeeded: bool) -> Option<Results> {
        let is_worth_it = |results: &Results| results.tasks.iter().any(|task| !task.has_failed);
        job.results(has_succeeded)
            .filter(|results| has_succeeded || !self.plan.resumption.has_output || is_worth_it(results))
    }

    fn conclude(&mut self, outcome: Outcome) {
        let results = self.job().and_then(|job| self.results_of(job, outcome == Outcome::Succeeded));
        let proposal = match outcome {
            Outcome::Succeeded => Finish::new(JobState::Succeeded, ""),
            Outcome::Killed(reason) => Finish::new(JobState::Killed, reason),
            Outcome::Failed(message) => Finish::new(JobState::Failed, message),
        };
        self.propose(proposal, results)
    }

    /// The entries go first: once the RM has stored the verdict, the next AM publishes from the journal alone.
    fn propose(&mut self, proposal: Finish, results: Option<Results>) {
        self.send_report();
        self.stage = Stage::Proposing(results);
        self.effects.push(Effect::Send(self.link.propose(proposal)));
    }
}

fn record(bytes: Vec<u8>) -> Entry {
    Entry { entry: Some(entry::Entry::Record(bytes)) }
}
