//! An AM's steps on shared storage, each in parts between which it may die.

use mr_core::allocation::ExitCause;
use mr_core::diagnostic::{Diagnostic, DiagnosticKind};
use mr_core::ids::ContainerId;
use mr_core::task::{Completion, Plan, Split};
use mr_job::Recovered;
use mr_job::master::{Done, Launch, Slots, Step};
use mr_proto::Mode;

use crate::Seen;
use crate::event::Event;
use crate::staging::Publishing;
use crate::world::World;

impl World {
    pub fn plan_step(&mut self, id: ContainerId, step: Step) {
        let am = self.master(id);
        (am.step, am.steps_planned) = (Some(step), am.steps_planned + 1);
        let event = Event::Step(id, am.steps_planned);
        self.within(self.scenario.longest_step, event);
        self.maybe_aim_fault(id);
    }

    pub fn take_step(&mut self, id: ContainerId, number: u32) {
        let Some(step) =
            self.masters.get_mut(&id).filter(|am| am.steps_planned == number).and_then(|am| am.step.take())
        else {
            return;
        };
        let (plan, is_replaced) = (self.master(id).plan.clone(), self.store.has_replaced(id));
        let failure = |text| Err(Diagnostic::new(DiagnosticKind::Failed, text));
        let disk = &mut self.jobs.get_mut(&id.job).expect("the job was accepted").disk;
        let result = match step {
            Step::TakeOver if id.master_attempt == 1 => Ok(Done::TakenOver(Default::default())),
            // The journal is at the RM.
            Step::TakeOver if !self.rm.is_up => {
                self.master(id).step = Some(step);
                return self.after(200, Event::Step(id, number));
            }
            Step::TakeOver => {
                if disk.take_over(id) {
                    self.tally.count(Seen::FoldersTakenOver);
                }
                match self.store.verdict(id.job) {
                    Some(mr_scheduler::FinalState::Succeeded) => self.tally.count(Seen::CommitsResumed),
                    Some(_) => self.tally.count(Seen::CleanUpsResumed),
                    None => {}
                }
                Ok(Done::TakenOver(self.store.journal(id.job)))
            }
            // Not modelled: nothing fences a folder that does not exist yet, so a real AM that is
            // replaced between attaching and this step does make one.
            Step::Stage if is_replaced && !disk.has_folder_of(id) => return self.quit(id, ExitCause::Failed),
            Step::Stage if disk.has_folder_of(id) || disk.create(id) => Ok(Done::Staged),
            Step::Stage => failure("the output exists"),
            Step::Plan => Ok(Done::Planned(Plan {
                splits: vec![Split::default(); plan.tasks[0] as usize],
                ..Plan::default()
            })),
            Step::Launch(completions) => {
                let tasks = completions.iter().map(|completion| completion.attempt.task).collect();
                let inspect = |completion: Completion| Recovered {
                    is_intact: completion.success.is_none() || disk.has_file(id, completion.attempt),
                    completion,
                };
                let recovered = completions.into_iter().map(inspect).collect();
                if plan.is_uber {
                    self.tally.count(Seen::UberJobs);
                }
                let am = self.master(id);
                am.recovering = Some(tasks);
                let (mode, slots) = match plan.is_uber {
                    true => (Mode::Uber, Slots::Threads(am.node.clone(), [1, 1])),
                    false => (Mode::Containers, Slots::Containers(am.node.to_string())),
                };
                Ok(Done::Launched(Launch {
                    recovered,
                    mode,
                    reason: String::new(),
                    uber_conditions: Vec::new(),
                    slots,
                    homes: Ok(plan.homes.clone()),
                }))
            }
            Step::Publish(ref results) => {
                let winners = results.tasks.iter().filter(|task| !task.has_failed);
                let attempts: Vec<_> = winners.map(|task| task.attempt).collect();
                let files = attempts.iter().copied().collect();
                let published = disk.publish_step(id, &files);
                self.record(id.job).check_manifest(id, &attempts);
                match published {
                    Publishing::Gathered => return self.plan_step(id, step),
                    Publishing::Renamed | Publishing::DoneAlready => {
                        self.record(id.job).check_publication(id, files);
                        Ok(Done::Published)
                    }
                    Publishing::Failed => {
                        self.tally.count(if is_replaced {
                            Seen::PublishersFenced
                        } else {
                            Seen::PublishingFailures
                        });
                        failure("cannot publish")
                    }
                }
            }
            Step::CleanUp(_) if disk.remove_step(id) => return self.plan_step(id, step),
            Step::CleanUp(_) => Ok(Done::CleanedUp),
        };
        self.drive(id, |machine, now| machine.on_step(result, now));
    }
}
