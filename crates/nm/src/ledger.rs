//! The node's side of its protocol with the RM, as a state machine: its containers, its jobs, and what each command
//! means for them. `mr-nm` and the simulator drive this same one.

use std::collections::btree_map::{BTreeMap, Entry};

use mr_core::allocation::{Exit, ExitCause, UserIds};
use mr_core::ids::{BadId, ContainerId, JobId, NodeId};
use mr_core::resources::Resources;
use mr_proto::node_command::Command;
use mr_proto::node_message::Message;
use mr_proto::{Container, ContainerExit, Launch, Registration};

pub struct Ledger {
    pub node: NodeId,
    rack: String,
    incarnation: u64,
    pub capacity: Resources,
    user_ids: Option<UserIds>,
    problem: Option<String>,
    containers: BTreeMap<ContainerId, (Resources, State)>,
    jobs: BTreeMap<JobId, Job>,
    effects: Vec<Effect>,
}

enum State {
    /// From the launch on, so also while its job's files are fetched.
    Running,
    Stopping,
    /// Kept until the RM has taken it in.
    Exited(Exit),
}

#[derive(Default)]
struct Job {
    live_containers: usize,
    has_ended: bool,
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    /// It may be lost, since `greeting` says all that matters again.
    Send(Message),
    /// Each start must end in one call of `on_exit`.
    Start(ContainerId, Resources, Launch),
    Stop(ContainerId),
    /// The job has ended, and no container can touch its folder any more.
    RemoveJob(JobId),
}

impl Ledger {
    /// `incarnation` is random.
    pub fn new(
        node: NodeId,
        rack: &str,
        incarnation: u64,
        capacity: Resources,
        user_ids: Option<UserIds>,
    ) -> Self {
        let (problem, containers, jobs, effects) = Default::default();
        let rack = format!("/{}", rack.trim().trim_matches('/'));
        Self { node, rack, incarnation, capacity, user_ids, problem, containers, jobs, effects }
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    /// How each stream to the RM begins.
    pub fn greeting(&self) -> Vec<Message> {
        let container = |(id, (size, _)): (&ContainerId, &(Resources, _))| Container {
            id: id.to_string(),
            size: Some((*size).into()),
        };
        let registration = Registration {
            node: self.node.to_string(),
            rack: self.rack.clone(),
            incarnation: self.incarnation,
            capacity: Some(self.capacity.into()),
            user_ids: self.user_ids.map(Into::into),
            containers: self.containers.iter().map(container).collect(),
            jobs: self.jobs().map(|job| job.to_string()).collect(),
            problem: self.problem.clone().unwrap_or_default(),
        };
        let exits = self.containers.iter().filter_map(|(id, (_, state))| {
            if let State::Exited(exit) = state { Some(exited(*id, exit)) } else { None }
        });
        [Message::Register(registration)].into_iter().chain(exits).collect()
    }

    /// Any command may come late, or twice.
    pub fn on_command(&mut self, command: Command) -> Result<(), BadId> {
        match command {
            Command::Registered(_) | Command::Failures(_) | Command::Rest(_) => {}
            Command::Launch(launch) => {
                let Container { id, size } = launch.container.clone().unwrap_or_default();
                let (id, size): (ContainerId, _) = (id.parse()?, size.unwrap_or_default().into());
                if let Entry::Vacant(place) = self.containers.entry(id) {
                    place.insert((size, State::Running));
                    // A node that was unhealthy is told to remove its jobs, and may get them again once it is well.
                    let job = self.jobs.entry(id.job).or_default();
                    (job.live_containers, job.has_ended) = (job.live_containers + 1, false);
                    self.effects.push(Effect::Start(id, size, launch));
                }
            }
            Command::Stop(id) => self.stop(id.parse()?),
            Command::Forget(id) => {
                let id = id.parse()?;
                if let Some((_, State::Exited(_))) = self.containers.get(&id) {
                    self.containers.remove(&id);
                }
            }
            Command::RemoveJob(job) => {
                let job = job.parse()?;
                self.jobs.entry(job).and_modify(|job| job.has_ended = true);
                let containers: Vec<_> = self.containers.keys().copied().filter(|id| id.job == job).collect();
                containers.into_iter().for_each(|id| self.stop(id));
                self.release(job);
            }
        }
        Ok(())
    }

    /// Gives the exit as it is reported. Neither a stop nor a bad disk is held against the task.
    pub fn on_exit(&mut self, id: ContainerId, mut exit: Exit) -> Exit {
        let (_, state) = self.containers.get_mut(&id).expect("a container is kept until it has exited");
        if let Some(problem) = &self.problem {
            exit = Exit::new(ExitCause::Killed, format!("its node is unhealthy: {problem}"));
        } else if let State::Stopping = state {
            exit.cause = ExitCause::Killed;
        }
        *state = State::Exited(exit.clone());
        self.jobs.get_mut(&id.job).expect("a job is kept while it has containers").live_containers -= 1;
        self.effects.push(Effect::Send(exited(id, &exit)));
        self.release(id.job);
        exit
    }

    /// Why the node cannot work, or None once it can again.
    pub fn set_problem(&mut self, problem: Option<String>) {
        if std::mem::replace(&mut self.problem, problem.clone()) != problem {
            self.effects.push(Effect::Send(Message::Problem(problem.unwrap_or_default())));
        }
    }

    pub fn jobs(&self) -> impl Iterator<Item = JobId> {
        self.jobs.keys().copied()
    }

    /// The containers that have not exited.
    pub fn live(&self) -> impl Iterator<Item = (ContainerId, Resources)> {
        let live = self.containers.iter().filter(|(_, (_, state))| !matches!(state, State::Exited(_)));
        live.map(|(id, (size, _))| (*id, *size))
    }

    pub fn is_empty(&self) -> bool {
        self.containers.is_empty() && self.jobs.is_empty()
    }

    fn stop(&mut self, id: ContainerId) {
        if let Some((_, state @ State::Running)) = self.containers.get_mut(&id) {
            *state = State::Stopping;
            self.effects.push(Effect::Stop(id));
        }
    }

    fn release(&mut self, id: JobId) {
        if self.jobs.get(&id).is_some_and(|job| job.has_ended && job.live_containers == 0) {
            self.jobs.remove(&id);
            self.effects.push(Effect::RemoveJob(id));
        }
    }
}

fn exited(id: ContainerId, exit: &Exit) -> Message {
    Message::Exited(ContainerExit { container: id.to_string(), exit: Some(exit.clone().into()) })
}

#[cfg(test)]
mod tests {
    use super::*;

    const JOB: JobId = JobId { cluster: 1, number: 1 };
    const TASK: ContainerId = ContainerId { job: JOB, master_attempt: 1, number: 2 };

    fn obey(ledger: &mut Ledger, command: Command) -> Vec<Effect> {
        ledger.take_effects();
        ledger.on_command(command).unwrap();
        ledger.take_effects()
    }

    fn launch(id: ContainerId) -> Command {
        Command::Launch(Launch {
            container: Some(Container { id: id.to_string(), size: None }),
            ..Launch::default()
        })
    }

    fn launched() -> Ledger {
        let mut ledger = Ledger::new(NodeId::new("a:1"), "r", 7, Resources::ZERO, None);
        assert!(matches!(obey(&mut ledger, launch(TASK))[..], [Effect::Start(TASK, ..)]));
        ledger
    }

    fn crash() -> Exit {
        Exit::new(ExitCause::Failed, "exited with status 3")
    }

    #[test]
    fn a_repeated_launch_starts_nothing() {
        let mut ledger = launched();
        assert_eq!(obey(&mut ledger, launch(TASK)), []);
        ledger.on_exit(TASK, crash());
        assert_eq!(obey(&mut ledger, launch(TASK)), []);
    }

    #[test]
    fn an_exit_is_repeated_until_it_is_forgotten_and_map_output_stays_even_then() {
        let mut ledger = launched();
        obey(&mut ledger, Command::Forget(TASK.to_string()));
        ledger.on_exit(TASK, crash());
        assert_eq!(obey(&mut ledger, Command::Stop(TASK.to_string())), []);
        assert_eq!(ledger.greeting()[1..], [exited(TASK, &crash())]);
        assert_eq!(obey(&mut ledger, Command::Forget(TASK.to_string())), []);
        assert_eq!((ledger.greeting().len(), Vec::from_iter(ledger.jobs())), (1, vec![JOB]));
    }

    #[test]
    fn a_container_that_was_told_to_stop_or_lost_its_disk_is_killed_however_it_ends() {
        let (mut stopped, mut unhealthy) = (launched(), launched());
        let stops = [(); 2].map(|()| obey(&mut stopped, Command::Stop(TASK.to_string())));
        assert_eq!(stops, [vec![Effect::Stop(TASK)], vec![]]);
        unhealthy.set_problem(Some("its disk is full".into()));
        assert_eq!(
            [stopped, unhealthy].map(|mut it| it.on_exit(TASK, crash()).cause),
            [ExitCause::Killed; 2]
        );
    }

    #[test]
    fn an_ended_job_is_removed_after_its_last_container_unless_it_comes_back() {
        for comes_back in [false, true] {
            let mut ledger = launched();
            obey(&mut ledger, launch(ContainerId::master(JobId { number: 2, ..JOB }, 1)));
            assert_eq!(obey(&mut ledger, Command::RemoveJob(JOB.to_string())), [Effect::Stop(TASK)]);
            if comes_back {
                obey(&mut ledger, launch(TASK.sibling(3)));
                ledger.on_exit(TASK.sibling(3), crash());
            }
            ledger.on_exit(TASK, crash());
            assert_eq!(ledger.take_effects().contains(&Effect::RemoveJob(JOB)), !comes_back);
        }
    }
}
