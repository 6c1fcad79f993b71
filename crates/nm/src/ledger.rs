//! The node's containers and jobs, and what each command means for them. No I/O happens here.

use std::collections::BTreeMap;

use mr_core::allocation::{Exit, ExitCause};
use mr_core::ids::{ContainerId, JobId};
use mr_core::resources::Resources;

#[derive(Default)]
pub struct Ledger {
    containers: BTreeMap<ContainerId, Container>,
    jobs: BTreeMap<JobId, Job>,
}

struct Container {
    size: Resources,
    state: State,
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

impl Ledger {
    /// Whether the container is new, and so must be started.
    pub fn launch(&mut self, id: ContainerId, size: Resources) -> bool {
        if self.containers.contains_key(&id) {
            return false;
        }
        self.containers.insert(id, Container { size, state: State::Running });
        let job = self.jobs.entry(id.job).or_default();
        job.live_containers += 1;
        job.has_ended = false;
        true
    }

    /// Whether the container was running, and so must be told to stop.
    pub fn stop(&mut self, id: ContainerId) -> bool {
        match self.containers.get_mut(&id) {
            Some(Container { state: state @ State::Running, .. }) => {
                *state = State::Stopping;
                true
            }
            _ => false,
        }
    }

    /// Records the end of a launch, and gives the exit to report.
    pub fn exited(&mut self, id: ContainerId, mut exit: Exit) -> Exit {
        let container = self.containers.get_mut(&id).expect("a container is kept until it has exited");
        if matches!(container.state, State::Stopping) {
            exit.cause = ExitCause::Killed;
        }
        container.state = State::Exited(exit.clone());
        self.jobs.get_mut(&id.job).expect("a job is kept while it has containers").live_containers -= 1;
        exit
    }

    pub fn forget(&mut self, id: ContainerId) {
        if let Some(Container { state: State::Exited(_), .. }) = self.containers.get(&id) {
            self.containers.remove(&id);
        }
    }

    /// Gives the job's containers, for `stop`.
    pub fn end_job(&mut self, id: JobId) -> Vec<ContainerId> {
        if let Some(job) = self.jobs.get_mut(&id) {
            job.has_ended = true;
        }
        self.containers.keys().copied().filter(|container| container.job == id).collect()
    }

    /// True once: when the job has ended and no container can touch its folder any more.
    pub fn release_job(&mut self, id: JobId) -> bool {
        let is_done = self.jobs.get(&id).is_some_and(|job| job.has_ended && job.live_containers == 0);
        is_done && self.jobs.remove(&id).is_some()
    }

    pub fn jobs(&self) -> impl Iterator<Item = JobId> {
        self.jobs.keys().copied()
    }

    /// The size of each container that has not exited.
    pub fn live_sizes(&self) -> impl Iterator<Item = Resources> {
        let live = self.containers.values().filter(|container| !matches!(container.state, State::Exited(_)));
        live.map(|container| container.size)
    }

    /// Running or not.
    pub fn containers(&self) -> impl Iterator<Item = (ContainerId, Resources)> {
        self.containers.iter().map(|(id, container)| (*id, container.size))
    }

    pub fn exits(&self) -> impl Iterator<Item = (ContainerId, &Exit)> {
        self.containers.iter().filter_map(|(id, container)| match &container.state {
            State::Exited(exit) => Some((*id, exit)),
            State::Running | State::Stopping => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const JOB: JobId = JobId { cluster: 1, number: 1 };
    const TASK: ContainerId = ContainerId { job: JOB, master_attempt: 1, number: 2 };
    const SIZE: Resources = Resources::new(128, 1);

    fn launched() -> Ledger {
        let mut ledger = Ledger::default();
        assert!(ledger.launch(TASK, SIZE));
        ledger
    }

    fn crash() -> Exit {
        Exit::new(ExitCause::Failed, "exited with status 3")
    }

    #[test]
    fn a_repeated_launch_starts_nothing() {
        let mut ledger = launched();
        assert!(!ledger.launch(TASK, SIZE));
        ledger.exited(TASK, crash());
        assert!(!ledger.launch(TASK, SIZE));
    }

    #[test]
    fn an_exit_is_kept_until_it_is_forgotten_and_not_forgotten_early() {
        let mut ledger = launched();
        ledger.forget(TASK);
        assert_eq!(ledger.exits().count(), 0);
        ledger.exited(TASK, crash());
        assert_eq!(ledger.containers().collect::<Vec<_>>(), [(TASK, SIZE)]);
        assert_eq!(ledger.exits().collect::<Vec<_>>(), [(TASK, &crash())]);
        ledger.forget(TASK);
        assert_eq!(ledger.containers().count(), 0);
    }

    #[test]
    fn a_container_that_was_told_to_stop_is_killed_however_it_ends() {
        for cause in [ExitCause::Finished, ExitCause::Failed] {
            let mut ledger = launched();
            assert!(ledger.stop(TASK) && !ledger.stop(TASK));
            assert_eq!(ledger.exited(TASK, Exit::new(cause, "")).cause, ExitCause::Killed);
        }
    }

    #[test]
    fn a_late_or_unknown_stop_changes_nothing() {
        let mut ledger = launched();
        ledger.exited(TASK, crash());
        assert!(!ledger.stop(TASK) && !ledger.stop(TASK.sibling(9)));
        assert_eq!(ledger.exits().collect::<Vec<_>>(), [(TASK, &crash())]);
    }

    #[test]
    fn map_output_stays_until_the_job_ends() {
        let mut ledger = launched();
        ledger.exited(TASK, crash());
        ledger.forget(TASK);
        assert!(!ledger.release_job(JOB));
        assert_eq!(ledger.jobs().collect::<Vec<_>>(), [JOB]);
    }

    #[test]
    fn an_ended_job_is_released_once_after_its_last_container() {
        let mut ledger = launched();
        ledger.launch(ContainerId::master(JobId { number: 2, ..JOB }, 1), SIZE);
        assert_eq!(ledger.end_job(JOB), [TASK]);
        assert!(!ledger.release_job(JOB));
        ledger.exited(TASK, crash());
        assert!(ledger.release_job(JOB) && !ledger.release_job(JOB));
    }

    #[test]
    fn a_launch_takes_back_the_end_of_its_job() {
        let mut ledger = launched();
        ledger.end_job(JOB);
        ledger.launch(TASK.sibling(3), SIZE);
        ledger.exited(TASK, crash());
        ledger.exited(TASK.sibling(3), crash());
        assert!(!ledger.release_job(JOB));
    }
}
