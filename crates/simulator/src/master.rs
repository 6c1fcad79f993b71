//! The shell around a real AM: its slots, and what becomes of its effects.

use mr_core::Millis;
use mr_core::allocation::{Exit, ExitCause};
use mr_core::ids::{ContainerId, NodeId, TaskKind};
use mr_job::master::{Effect, Master};
use mr_job::{Action, Input, Outcome};
use mr_proto::master_command::Command;
use mr_proto::master_message::Message;

use crate::Seen;
use crate::audit::Audit;
use crate::event::{Event, Packet, Peer};
use crate::processes::Am;
use crate::world::World;

impl World {
    pub fn master(&mut self, id: ContainerId) -> &mut Am {
        self.masters.get_mut(&id).expect("the AM is alive")
    }

    pub fn start_master(&mut self, id: ContainerId, node: &NodeId) {
        let record = self.record(id.job);
        assert!(record.masters.insert(id.master_attempt), "{id} is started twice");
        let plan = record.plan.clone();
        let am = Am {
            node: node.clone(),
            audit: Audit::new(id, plan.clone()),
            plan,
            machine: Master::new(id, false, self.now),
            step: None,
            steps_planned: 0,
            next_tick: None,
            slots: Default::default(),
            homes: Default::default(),
            feed: Vec::new(),
            recovering: None,
            evidence: Default::default(),
        };
        self.masters.insert(id, am);
        self.within(100, Event::Connect(Peer::Master(id)));
    }

    /// None closes its stream.
    pub fn command_master(&mut self, id: ContainerId, command: Option<Command>) {
        let Some(command) = command else {
            self.tally.count(Seen::AmsDismissed);
            return self.quit(id, ExitCause::Failed);
        };
        match &command {
            Command::Ended(ended) if let Some(home) = self.master(id).homes.get(&ended.number).cloned() => {
                self.check_spared(id.sibling(ended.number), &home)
            }
            Command::Headroom(headroom) if headroom.others_wait => self.tally.count(Seen::SlotsAskedBack),
            _ => {}
        }
        self.drive(id, |machine, now| machine.on_command(command, now));
    }

    pub fn quit(&mut self, id: ContainerId, cause: ExitCause) {
        let node = self.master(id).node.clone();
        self.exit(&node, id, Exit::new(cause, "the AM quit"));
    }

    pub fn tick(&mut self, id: ContainerId) {
        if self.masters.get_mut(&id).is_some_and(|am| am.next_tick.take_if(|due| *due <= self.now).is_some())
        {
            self.tell_job(id, Input::Tick);
        }
    }

    pub fn tell_job(&mut self, id: ContainerId, input: Input) {
        if let Input::AttemptEnded { .. } | Input::FetchFailed { .. } = input {
            self.trace(format_args!("{} <- task: {input:?}", Peer::Master(id)));
        }
        self.drive(id, |machine, now| machine.on_input(input, now));
    }

    /// Feeds an AM that lives, and carries out what it decides.
    pub fn drive(&mut self, id: ContainerId, feed: impl FnOnce(&mut Master, Millis)) {
        let Some(am) = self.masters.get_mut(&id) else { return };
        feed(&mut am.machine, self.now);
        let effects = am.machine.take_effects();
        let actions: Vec<_> = effects
            .iter()
            .filter_map(|effect| if let Effect::Job(action) = effect { Some(action) } else { None })
            .collect();
        if let Some(journal) = am.recovering.take_if(|_| !actions.is_empty()) {
            (0..am.audit.recover(&journal, &actions)).for_each(|_| self.tally.count(Seen::TasksRecovered));
        }
        let counts = am.machine.job().map(|job| TaskKind::BOTH.map(|kind| job.counts(kind)));
        am.audit.check_round(&actions, counts, &mut self.tally);
        if let Some(due) =
            am.machine.next_deadline().filter(|due| am.next_tick.is_none_or(|next| *due < next))
        {
            am.next_tick = Some(due);
            self.at(due.max(self.now), Event::Tick(id));
        }
        for effect in effects {
            match effect {
                Effect::Send(message) => {
                    if let Message::Propose(_) | Message::Finish(_) = message {
                        self.master(id).step = None;
                        self.maybe_aim_fault(id);
                    }
                    self.send(&Peer::Master(id), Packet::FromMaster(message));
                }
                Effect::Do(step) => self.plan_step(id, step),
                Effect::Job(action) => self.carry_out(id, action),
                Effect::Log(event) => {
                    self.trace(format_args!("{}: {:?}: {}", Peer::Master(id), event.subject, event.reason))
                }
                Effect::Exit(end) => {
                    end.unwrap_or_else(|cause| panic!("{id} gives up: {cause}"));
                    self.quit(id, ExitCause::Finished);
                }
            }
        }
    }

    fn carry_out(&mut self, id: ContainerId, action: Action) {
        let am = self.master(id);
        match action {
            Action::Request(_, request) => {
                am.slots.insert(request.number, None);
                self.note_request();
            }
            Action::Release(container) => _ = am.slots.remove(&container),
            Action::Start { attempt, container, node } => {
                am.homes.insert(container, node.clone());
                if am.slots.insert(container, Some(attempt)).is_none() {
                    self.start_task(id.sibling(container), &node);
                }
                assert!(self.record(id.job).started.insert(attempt), "{id} starts {attempt} again");
            }
            Action::MapOutput { attempt, node } => am.feed.push(Some((attempt, node))),
            Action::MapOutputLost(lost) => {
                am.feed.iter_mut().for_each(|entry| _ = entry.take_if(|(attempt, _)| *attempt == lost))
            }
            Action::Remember(completion) if completion.success.is_none() => {
                let task = completion.attempt.task;
                assert!(am.evidence.may_give_up(task, &am.plan), "{id} had no reason to give up {task}");
                self.record(id.job).tolerated.insert(task);
            }
            Action::Finish(Outcome::Failed(reason)) => {
                assert!(am.evidence.explains_failure(&am.plan), "{id} had no reason to fail: {reason}");
                let is_current = !self.store.has_replaced(id);
                self.record(id.job).may_fail |= is_current;
            }
            _ => {}
        }
    }
}
