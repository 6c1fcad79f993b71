//! The AM's shell around a real `Job` and a real `Ledger`: its link to the RM, and its driver.

use std::collections::BTreeMap;
use std::rc::Rc;

use mr_core::Millis;
use mr_core::allocation::{Exit, ExitCause};
use mr_core::ids::{AttemptId, ContainerId, NodeId, TaskKind};
use mr_core::task::Completion;
use mr_job::{Action, Config, Input, Job, Ledger, Recovered};
use mr_scheduler::{MasterCommand, MasterMessage, OpenContainer, Outcome};

use crate::Seen;
use crate::audit::Audit;
use crate::network::{Packet, Peer};
use crate::scenario::JobPlan;
use crate::staging::Files;
use crate::threads::Threads;
use crate::verdict::Evidence;
use crate::world::{Event, World};

/// The job's clock moves no further than this while its process stands still.
const MAX_CLOCK_STEP: Millis = 3000;

pub struct Master {
    pub node: NodeId,
    pub plan: Rc<JobPlan>,
    pub stage: Stage,
    /// What came while it was taking over.
    pub inbox: Vec<MasterCommand>,
    entries: Vec<Completion>,
    pub entries_stored: usize,
    pub proposal: Option<Outcome>,
    pub finish: Option<Outcome>,
    /// The job's time, and the world's when that was read.
    clock: (Millis, Millis),
    ledger: Ledger,
    /// The launcher of an uber job.
    threads: Option<Threads>,
    /// Each container that is wanted, with its attempt once granted. A task with no slot must stop.
    pub slots: BTreeMap<u32, Option<AttemptId>>,
    /// Where each container was granted.
    pub homes: BTreeMap<u32, NodeId>,
    /// The finished maps, with the node that has each one's output. What was lost is blanked.
    pub feed: Vec<Option<(AttemptId, Option<NodeId>)>>,
    audit: Audit,
    pub evidence: Evidence,
}

pub enum Stage {
    Attaching,
    /// With the job's verdict, if it has one.
    TakingOver(Option<Outcome>),
    Running(Box<Job>),
    Proposing(Files),
    Publishing(Files, Outcome),
    Cleaning(Outcome),
    /// For the RM to store the job's end.
    Waiting,
}

impl Master {
    /// What it says on a new connection.
    pub fn replay(&self) -> Vec<Packet> {
        let open =
            self.ledger.open().map(|(request, node)| OpenContainer { request: *request, node: node.clone() });
        let mut messages = vec![
            MasterMessage::Attach { address: self.node.to_string(), open: open.collect() },
            MasterMessage::Avoid(self.ledger.avoided.clone()),
            MasterMessage::Allocate {
                requests: Vec::new(),
                releases: self.ledger.unanswered_releases().collect(),
            },
        ];
        messages.extend(self.threads.as_ref().map(|_| MasterMessage::RunsAlone));
        let entries = Packet::Entries(self.entries_stored, self.entries[self.entries_stored..].to_vec());
        let last_words = [
            self.proposal.clone().map(MasterMessage::Propose),
            self.finish.clone().map(MasterMessage::Finish),
        ];
        let last_words = last_words.into_iter().flatten().map(Packet::FromMaster);
        messages.into_iter().map(Packet::FromMaster).chain([entries]).chain(last_words).collect()
    }

    fn read_clock(&mut self, now: Millis) -> Millis {
        let (time, last_read) = self.clock;
        self.clock = (time + (now - last_read).min(MAX_CLOCK_STEP), now);
        self.clock.0
    }

    /// What the `Job` waits for, whatever the ledger says.
    pub fn requests_to_rm(&self) -> impl Iterator<Item = u32> {
        let waiting = self.slots.iter().filter(|(_, attempt)| attempt.is_none() && self.threads.is_none());
        waiting.map(|(number, _)| *number)
    }
}

impl World {
    pub fn master(&mut self, id: ContainerId) -> &mut Master {
        self.masters.get_mut(&id).expect("the AM is alive")
    }

    pub fn start_master(&mut self, id: ContainerId, node: &NodeId) {
        let record = self.record(id.job);
        assert!(record.masters.insert(id.master_attempt), "{id} is started twice");
        let plan = record.plan.clone();
        let master = Master {
            node: node.clone(),
            stage: Stage::Attaching,
            inbox: Vec::new(),
            entries: Vec::new(),
            entries_stored: 0,
            proposal: None,
            finish: None,
            clock: (0, self.now),
            homes: BTreeMap::new(),
            ledger: Ledger::default(),
            threads: None,
            slots: BTreeMap::new(),
            feed: Vec::new(),
            audit: Audit::new(id, plan.clone()),
            evidence: Evidence::default(),
            plan,
        };
        self.masters.insert(id, master);
        self.within(100, Event::Connect(Peer::Master(id)));
    }

    pub fn command_master(&mut self, id: ContainerId, command: MasterCommand) {
        let master = self.master(id);
        let input = match (command, &master.stage) {
            (MasterCommand::Attached(verdict), Stage::Attaching) => {
                return self.plan_step(id, Stage::TakingOver(verdict));
            }
            (MasterCommand::Attached(_), _) => return,
            (MasterCommand::FinishStored, _) => return self.quit(id, ExitCause::Finished),
            (MasterCommand::Dismiss, _) => {
                self.tally.count(Seen::AmsDismissed);
                return self.quit(id, ExitCause::Failed);
            }
            (command, Stage::TakingOver(_)) => return master.inbox.push(command),
            (MasterCommand::Verdict(verdict), _) => return self.on_verdict(id, verdict),
            (MasterCommand::Granted(container, node), _) => {
                master.ledger.granted(container, &node);
                Input::Granted { container, node }
            }
            (MasterCommand::Ended(container, exit), _) => {
                master.ledger.ended(container);
                if let Some(home) = master.homes.get(&container).cloned() {
                    self.check_spared(id.sibling(container), &home);
                }
                Input::ContainerEnded { container, exit }
            }
            (MasterCommand::Headroom(headroom), _) => Input::Headroom(headroom),
            (MasterCommand::NodeLost(node), _) => Input::NodeLost(node),
            (MasterCommand::Kill(reason), _) => Input::Kill(reason),
        };
        self.tell_job(id, input);
    }

    pub fn quit(&mut self, id: ContainerId, cause: ExitCause) {
        let node = self.master(id).node.clone();
        self.exit(&node, id, Exit::new(cause, "the AM quit"));
    }

    pub fn start_job(&mut self, id: ContainerId, recovered: Vec<Recovered>) {
        let plan = self.master(id).plan.clone();
        let mut config = Config::new(id, plan.tasks[0], &plan.properties());
        if plan.is_uber {
            self.tally.count(Seen::UberJobs);
            config = config.in_one_process();
            self.master(id).threads = Some(Threads::default());
            self.tell_rm(id, MasterMessage::RunsAlone);
        } else {
            // It attaches anew, with the address on which it serves its tasks.
            self.reconnect(Peer::Master(id), 0);
        }
        let journal: Vec<_> = recovered.iter().map(|it| it.completion.attempt.task).collect();
        let mut job = Job::new(config, recovered, 0);
        let (actions, now) = (job.take_actions(), self.now);
        let master = self.master(id);
        (master.stage, master.clock) = (Stage::Running(job.into()), (0, now));
        (0..master.audit.recover(&journal, &actions)).for_each(|_| self.tally.count(Seen::TasksRecovered));
        self.drive(id, actions);
        self.tick(id);
    }

    pub fn tick(&mut self, id: ContainerId) {
        let pause = |world: &mut Self| {
            let master = world.masters.get_mut(&id)?;
            let time = master.read_clock(world.now);
            let Stage::Running(job) = &master.stage else { return None };
            Some(job.next_deadline()?.saturating_sub(time))
        };
        if pause(self) == Some(0) {
            self.tell_job(id, Input::Tick);
        }
        if let Some(pause) = pause(self) {
            self.after(pause, Event::Tick(id));
        }
    }

    /// Does nothing once the job has finished.
    pub fn tell_job(&mut self, id: ContainerId, input: Input) {
        if let Input::AttemptEnded { .. } | Input::FetchFailed { .. } = input {
            self.trace(format_args!("{} <- task: {input:?}", Peer::Master(id)));
        }
        let Some(master) = self.masters.get_mut(&id) else { return };
        let time = master.read_clock(self.now);
        let Master { stage: Stage::Running(job), slots, threads, audit, .. } = master else { return };
        if let Input::ContainerEnded { container, .. } = input {
            slots.remove(&container);
            audit.on_container_gone(container);
            threads.iter_mut().for_each(|threads| threads.ended(container));
        }
        job.handle(input, time);
        let actions = job.take_actions();
        self.drive(id, actions);
    }

    /// Carries out what the job has decided.
    fn drive(&mut self, id: ContainerId, actions: Vec<Action>) {
        let Some(Master { stage: Stage::Running(job), .. }) = self.masters.get_mut(&id) else { return };
        let counts = TaskKind::BOTH.map(|kind| job.counts(kind));
        actions.iter().for_each(|action| self.trace_action(id, action));
        self.masters.entry(id).and_modify(|it| it.audit.check_round(&actions, counts, &mut self.tally));

        let (mut requests, mut releases, mut outcome) = (Vec::new(), Vec::new(), None);
        for action in actions {
            let master = self.master(id);
            match action {
                Action::Request(_, request) => {
                    master.slots.insert(request.number, None);
                    requests.push(request);
                    self.note_request();
                }
                Action::Release(container) => {
                    master.slots.remove(&container);
                    releases.push(container);
                }
                Action::Avoid(nodes) => {
                    master.ledger.avoided.clone_from(&nodes);
                    self.tell_rm(id, MasterMessage::Avoid(nodes));
                }
                Action::Start { attempt, container, node } => {
                    master.slots.insert(container, Some(attempt));
                    master.homes.insert(container, node.clone());
                    if master.threads.is_some() {
                        self.start_task(id.sibling(container), &node);
                    }
                    assert!(self.record(id.job).started.insert(attempt), "{id} starts {attempt} again");
                }
                Action::MapOutput { attempt, node } => master.feed.push(Some((attempt, node))),
                Action::MapOutputLost(lost) => {
                    master
                        .feed
                        .iter_mut()
                        .for_each(|entry| _ = entry.take_if(|(attempt, _)| *attempt == lost));
                }
                Action::Remember(completion) => self.remember(id, completion),
                Action::Record(_) | Action::Reached(..) | Action::Note(..) => {}
                Action::Finish(end) => outcome = Some(end),
            }
        }
        let master = self.master(id);
        if let Some(threads) = &mut master.threads {
            for input in threads.allocate(&requests, &releases, &master.slots, &master.node) {
                self.after(0, Event::Tell(id, input));
            }
        } else if !requests.is_empty() || !releases.is_empty() {
            requests.iter().for_each(|request| master.ledger.requested(*request));
            releases.iter().for_each(|number| master.ledger.released(*number));
            self.tell_rm(id, MasterMessage::Allocate { requests, releases });
        }
        outcome.into_iter().for_each(|outcome| self.finish(id, outcome));
    }

    fn remember(&mut self, id: ContainerId, completion: Completion) {
        let (master, task) = (self.master(id), completion.attempt.task);
        let first = master.entries.len();
        master.entries.push(completion.clone());
        if completion.success.is_none() {
            assert!(master.evidence.may_give_up(task, &master.plan), "{id} had no reason to give up {task}");
            self.record(id.job).tolerated.insert(task);
        }
        self.send(&Peer::Master(id), Packet::Entries(first, vec![completion]));
    }

    pub fn tell_rm(&mut self, id: ContainerId, message: MasterMessage) {
        self.send(&Peer::Master(id), Packet::FromMaster(message));
    }

    fn trace_action(&self, id: ContainerId, action: &Action) {
        let master = Peer::Master(id);
        match action {
            Action::Record(it) => {
                self.trace(format_args!("{master}: {} is {}: {}", it.attempt, it.state.name(), it.reason));
            }
            Action::Note(what, details) => self.trace(format_args!("{master}: {}: {details}", what.name())),
            Action::Finish(outcome) => self.trace(format_args!("{master}: {outcome:?}")),
            _ => {}
        }
    }
}
