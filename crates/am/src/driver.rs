//! A job from its start to its published output, the same in every mode. `mr_job` decides; this carries out.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use mr_core::allocation::{Exit, ExitCause};
use mr_core::ids::{AttemptId, ContainerId, TaskKind};
use mr_core::task::Completion;
use mr_engine::Resolve;
use mr_job::master::{Done, Effect, Launch, Master, Slots, Step};
use mr_job::{Action, Input, Job, Progress};
use mr_os::process::{SteadyClock, now};
use mr_proto::event::Subject;
use mr_proto::{Event, FetchFailure, Finish, TaskEnd, TaskProgress, master_message, task_message};
use tokio::sync::mpsc;
use tracing::info;

use crate::attempt::{Host, JobContext};
use crate::commit::commit_of;
use crate::feed::{FinishedMaps, MapOutput};
use crate::mode::{self, Choice};
use crate::slot::{self, Assigner, Assignment};
use crate::steps::Steps;
use crate::supervisor::Supervisor;
use crate::umbilical::{self, Umbilical};

/// The queue of these holds at most a few for each slot.
pub enum Notice {
    Task(task_message::Message),
    Job(Input),
}

pub struct Driver {
    own: ContainerId,
    host: Arc<Host>,
    resolve: Resolve,
    supervisor: Supervisor,
    clock: SteadyClock,
    master: Master,
    pub inbox: mpsc::UnboundedSender<Notice>,
    notices: mpsc::UnboundedReceiver<Notice>,
    steps: Option<Arc<Steps>>,
    /// The outer error leaves the job to the next AM.
    step: BoxFuture<'static, Result<Result<Done>>>,
    /// From the launch on.
    job: Option<Arc<JobContext>>,
    slots: umbilical::Slots,
    finished_maps: FinishedMaps,
}

impl Driver {
    pub fn new(own: ContainerId, host: Arc<Host>, resolve: Resolve, supervisor: Supervisor) -> Self {
        let (clock, (inbox, notices)) = (SteadyClock::starting_at(now()), mpsc::unbounded_channel());
        let master = Master::new(own, matches!(supervisor, Supervisor::Client(..)), clock.now());
        Self {
            own,
            host,
            resolve,
            supervisor,
            clock,
            master,
            inbox,
            notices,
            steps: None,
            step: pending().boxed(),
            job: None,
            slots: Default::default(),
            finished_maps: Default::default(),
        }
    }

    /// Returns once the output is published or cleaned up. It may end at any moment: what it leaves, as after an
    /// error, is the next AM's to finish.
    pub async fn run(mut self) -> Result<Finish> {
        loop {
            for effect in self.master.take_effects() {
                match effect {
                    Effect::Send(message) => {
                        if let master_message::Message::Propose(_) = message {
                            // A kill may have cut the planning short.
                            self.step = pending().boxed();
                            self.steps().crash_point();
                        }
                        self.supervisor.send(message);
                    }
                    Effect::Do(step) => self.step = self.begin(step),
                    Effect::Job(action) => self.carry_out(action),
                    Effect::Log(event) => self.log(event),
                    Effect::Exit(end) => {
                        let verdict = end.map_err(Error::msg)?;
                        info!(job = %self.own.job, state = verdict.state().name(), diagnostics = verdict.diagnostics, "job ended");
                        return Ok(verdict);
                    }
                }
            }
            let pause = self
                .master
                .next_deadline()
                .map(|due| Duration::from_millis(due.saturating_sub(self.clock.now())));
            tokio::select! {
                command = self.supervisor.next_command(&self.master) => self.master.on_command(command?, self.clock.now()),
                Some(notice) = self.notices.recv() => self.hear(notice)?,
                result = &mut self.step => {
                    self.step = pending().boxed();
                    self.master.on_step(result?.map_err(Into::into), self.clock.now());
                }
                () = tokio::time::sleep(pause.unwrap_or_default()), if pause.is_some() => self.master.on_input(Input::Tick, self.clock.now()),
            }
        }
    }

    fn steps(&mut self) -> Arc<Steps> {
        self.steps
            .get_or_insert_with(|| Steps::new(self.own, self.master.spec().clone(), self.resolve, &self.host))
            .clone()
    }

    fn begin(&mut self, step: Step) -> BoxFuture<'static, Result<Result<Done>>> {
        let steps = self.steps();
        let done = match step {
            Step::TakeOver if self.own.master_attempt == 1 => {
                async { Ok(Done::TakenOver(Default::default())) }.boxed()
            }
            Step::TakeOver => {
                let journal = self.supervisor.read_journal();
                return async {
                    let journal = journal.await?;
                    Ok(steps.on_thread(|steps| steps.take_over().map(|()| Done::TakenOver(journal))).await)
                }
                .boxed();
            }
            Step::Stage => steps.on_thread(|steps| steps.stage().map(|()| Done::Staged)).boxed(),
            Step::Plan => steps.on_thread(|steps| steps.plan().map(Done::Planned)).boxed(),
            Step::Launch(completions) => {
                self.launch(steps, completions).unwrap_or_else(|error| async { Err(error) }.boxed())
            }
            Step::Publish(_) if self.master.plan().resumption.is_up_to_date => {
                async { Ok(Done::Published) }.boxed()
            }
            Step::Publish(results) => {
                let spec = self.master.spec();
                let (commit, settings) =
                    (commit_of(results, self.master.plan(), spec), spec.properties.clone());
                steps
                    .on_thread(move |steps| steps.publish(&commit, &settings).map(|()| Done::Published))
                    .boxed()
            }
            Step::CleanUp(verdict) => {
                steps.on_thread(move |steps| steps.clean_up(verdict).map(|()| Done::CleanedUp)).boxed()
            }
        };
        done.map(Ok).boxed()
    }

    /// Chooses the mode at once. The future does what may be slow.
    fn launch(
        &mut self,
        steps: Arc<Steps>,
        completions: Vec<Completion>,
    ) -> Result<BoxFuture<'static, Result<Done>>> {
        let (plan, spec, host) = (self.master.plan(), self.master.spec().clone(), self.host.clone());
        let (maps, boundaries, staging) =
            (plan.splits.len() as u32, plan.boundaries.clone(), steps.staging.get().cloned());
        let Choice { mode, reason, uber_conditions, threads } = match self.supervisor {
            Supervisor::Client(..) => mode::local(&spec),
            Supervisor::Rm(_) => mode::on_cluster(self.own.job, &spec, plan),
        };
        let has_blocks = threads.is_none()
            && (spec.java().is_some() || spec.inputs.iter().any(|input| input.is_on_hdfs()));
        let (splits, settings) =
            (if has_blocks { plan.splits.clone() } else { Vec::new() }, spec.properties.clone());
        if threads.is_none() {
            // Sampling may have left a worker, which no task of this process will use.
            steps.logic()?.end_workers();
        }
        let job =
            Arc::new(JobContext { id: self.own.job, logic: steps.logic()?, spec, maps, boundaries, staging });
        let umbilical = Umbilical {
            own: self.own,
            job: self.job.insert(job).clone(),
            slots: self.slots.clone(),
            tell: Arc::new(self.tell()),
        };
        let launch = async move {
            let homes = steps.clone().on_thread(move |_| mr_storage::homes_of(&splits, &settings)).await;
            let homes =
                homes.map_err(|error| format!("{error:#}").lines().next().unwrap_or_default().to_owned());
            let recovered = steps
                .on_thread(|steps| Ok(completions.into_iter().map(|one| steps.inspect(one)).collect()))
                .await?;
            let slots = match threads {
                Some(threads) => Slots::Threads(host.node.clone(), threads),
                None => Slots::Containers(umbilical.listen(&host).await?),
            };
            Ok(Done::Launched(Launch { recovered, mode, reason, uber_conditions, slots, homes }))
        };
        Ok(launch.boxed())
    }

    fn tell(&self) -> impl Fn(task_message::Message) + use<> {
        let inbox = self.inbox.clone();
        move |message| drop(inbox.send(Notice::Task(message)))
    }

    fn carry_out(&mut self, action: Action) {
        let split_of = |attempt: AttemptId| &self.master.plan().splits[attempt.task.index as usize];
        match action {
            Action::Request(_, request) => {
                drop(self.slots.lock().insert(request.number, Assigner::default()))
            }
            Action::Release(container) => drop(self.slots.lock().remove(&container)),
            Action::Start { attempt, container, node } => {
                let split = (attempt.task.kind == TaskKind::Map).then(|| split_of(attempt).clone());
                let schema = self.master.job().map_or("", Job::schema).into();
                let assignment = Assignment { attempt, node, split, schema, maps: self.finished_maps.feed() };
                // A slot that was never asked of the RM is a thread.
                self.slots
                    .lock()
                    .entry(container)
                    .or_insert_with(|| self.start_thread(container))
                    .send_replace(Some(assignment));
            }
            Action::MapOutput { attempt, node } => {
                self.finished_maps.add(MapOutput { attempt, order: split_of(attempt).order, node })
            }
            Action::MapOutputLost(attempt) => self.finished_maps.withdraw(attempt),
            _ => {}
        }
    }

    fn start_thread(&self, container: u32) -> Assigner {
        let (assigner, inbox, job) =
            (Assigner::default(), self.inbox.clone(), self.job.clone().expect("the job was launched"));
        let input = Input::ContainerEnded { container, exit: Exit::new(ExitCause::Finished, "") };
        let ended = move |()| drop(inbox.send(Notice::Job(input)));
        tokio::spawn(slot::run(job, self.host.clone(), assigner.subscribe(), self.tell()).map(ended));
        assigner
    }

    fn hear(&mut self, notice: Notice) -> Result<()> {
        let mut inputs = Vec::new();
        match notice {
            Notice::Job(input) => inputs.push(input),
            Notice::Task(task_message::Message::Progress(report)) => {
                let TaskProgress { fraction, activity, status, silence, delay, is_shuffling, .. } = report;
                let attempt = report.attempt.unwrap_or_default().into();
                inputs.push(Input::Progress {
                    attempt,
                    progress: Progress { fraction, activity, is_shuffling, status, silence, delay },
                });
                let failed = |FetchFailure { map, gone, cause }| {
                    Some(Input::FetchFailed { reduce: attempt, map: map?.into(), gone, cause })
                };
                inputs.extend(report.fetch_failures.into_iter().filter_map(failed));
            }
            Notice::Task(task_message::Message::End(TaskEnd {
                attempt: Some(attempt),
                result: Some(result),
                has_log,
                is_spent,
                usage,
            })) => {
                self.master.on_usage(attempt.into(), usage.unwrap_or_default());
                if has_log {
                    self.master.on_task_logged();
                }
                inputs.extend(is_spent.then(|| Input::Spent(attempt.into())));
                inputs.push(Input::AttemptEnded { attempt: attempt.into(), result: result.try_into()? });
            }
            Notice::Task(_) => {}
        }
        inputs.into_iter().for_each(|input| self.master.on_input(input, self.clock.now()));
        Ok(())
    }

    fn log(&self, Event { subject, reason, node, container, .. }: Event) {
        let job = self.own.job;
        match subject {
            Some(Subject::Job(what)) => info!(%job, reason, "{what}"),
            Some(Subject::Task(change)) => {
                let task = AttemptId::from(change.attempt.unwrap_or_default());
                let state = mr_core::task::TaskState::from(change.state());
                let [container, node] =
                    [&container, &node].map(|name| (!name.is_empty()).then(|| tracing::field::display(name)));
                info!(%job, %task, container, node, reason, "{}", state.name());
            }
            _ => {}
        }
    }
}
