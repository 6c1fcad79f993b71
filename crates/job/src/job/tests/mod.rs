//! The job's state machine against a stand-in RM that does as each test says.

mod locality;
mod recovery;
mod scheduling;
mod slots;

use std::collections::BTreeMap;

use mr_core::allocation::{Exit, ExitCause, Headroom, Request};
use mr_core::counters::Counter;
use mr_core::diagnostic::{Diagnostic, DiagnosticKind};
use mr_core::ids::{ContainerId, JobId};
use mr_core::properties::Properties;
use mr_core::resources::Resources;
use mr_core::task::{TaskOutput, TaskResult};

use super::*;
use crate::Progress;

const RECORDS: Counter = ("test", "records");
const M0: TaskId = TaskId { kind: TaskKind::Map, index: 0 };
const M1: TaskId = TaskId { kind: TaskKind::Map, index: 1 };
const R0: TaskId = TaskId { kind: TaskKind::Reduce, index: 0 };
const R1: TaskId = TaskId { kind: TaskKind::Reduce, index: 1 };
const NUM_TASKS: &str = "mapreduce.job.jvm.numtasks";
const SLOW_START: &str = "mapreduce.job.reduce.slowstart.completedmaps";

fn config(master_attempt: u32, maps: u32, reduces: u32, settings: &[(&str, &str)]) -> Config {
    // Reuse has tests of its own. Elsewhere the test chooses the node of each attempt.
    let mut properties =
        Properties::new([(NUM_TASKS, "1")].into_iter().chain(settings.iter().copied())).unwrap();
    properties.set("mapreduce.job.reduces", reduces.to_string()).unwrap();
    Config::new(ContainerId::master(JobId { cluster: 1, number: 1 }, master_attempt), maps, &properties)
}

struct Harness {
    job: Job,
    now: Millis,
    /// Everything that the job has done.
    actions: Vec<Action>,
    /// What the RM would hold: requests not yet granted, and releases not yet answered.
    requests: BTreeMap<u32, Request>,
    releases: Vec<u32>,
    last_request: u32,
}

impl Harness {
    fn new(maps: u32, reduces: u32, settings: &[(&str, &str)]) -> Self {
        Self::of(Job::new(config(1, maps, reduces, settings), Vec::new(), Vec::new(), 0))
    }

    fn of(job: Job) -> Self {
        let mut test = Self {
            job,
            now: 0,
            actions: Vec::new(),
            requests: BTreeMap::new(),
            releases: Vec::new(),
            last_request: 1,
        };
        test.tell(Input::Tick);
        test
    }

    fn tell(&mut self, input: Input) {
        self.job.handle(input, self.now);
        for action in self.job.take_actions() {
            match action {
                Action::Request(_, ref request) => {
                    self.requests.insert(request.number, request.clone());
                    self.last_request = request.number;
                }
                Action::Release(container) => {
                    self.requests.remove(&container);
                    self.releases.push(container);
                }
                _ => {}
            }
            self.actions.push(action);
        }
    }

    fn wait(&mut self, time: Millis) {
        self.now += time;
        self.tell(Input::Tick);
    }

    fn answer_releases(&mut self) {
        for container in std::mem::take(&mut self.releases) {
            self.tell(Input::ContainerEnded { container, exit: Exit::new(ExitCause::Killed, "released") });
        }
    }

    /// Answers the releases, and reports room for so many tasks on a cluster of two nodes.
    fn report_room(&mut self, tasks: u64) {
        self.answer_releases();
        let room = Resources::new(1024, 1) * tasks;
        let headroom = Headroom {
            room,
            is_blocked: tasks == 0,
            memory_step_mb: 128,
            nodes: 2,
            last_request: self.last_request,
            ..Headroom::default()
        };
        self.tell(Input::Headroom(headroom));
    }

    fn priorities(&self) -> Vec<u32> {
        self.requests.values().map(|request| request.priority).collect()
    }

    /// Grants the request that the RM would serve first, and gives its container.
    fn grant_next(&mut self, node: &str) -> u32 {
        let container = self.requests.values().min_by_key(|request| request.priority).unwrap().number;
        self.grant(container, node)
    }

    fn grant(&mut self, container: u32, node: &str) -> u32 {
        self.requests.remove(&container).unwrap();
        self.tell(Input::Granted { container, node: NodeId::new(node), rack: format!("/{}", &node[..1]) });
        container
    }

    /// The task must be the first in line among those of its priority.
    fn start(&mut self, task: TaskId, node: &str) -> u32 {
        let is_of_kind = |request: &&Request| (request.priority == 10) == (task.kind == TaskKind::Reduce);
        let container =
            self.requests.values().filter(is_of_kind).min_by_key(|request| request.priority).unwrap().number;
        self.grant(container, node);
        assert_eq!(self.attempt_in(container).task, task);
        container
    }

    /// The latest.
    fn attempt_in(&self, wanted: u32) -> AttemptId {
        let started = self.actions.iter().rev().find_map(|action| match action {
            Action::Start { attempt, container, .. } if *container == wanted => Some(*attempt),
            _ => None,
        });
        started.unwrap()
    }

    fn end(&mut self, container: u32, result: TaskResult) {
        self.tell(Input::AttemptEnded { attempt: self.attempt_in(container), result });
    }

    fn succeed(&mut self, container: u32) {
        self.succeed_with(container, 7);
    }

    fn succeed_with(&mut self, container: u32, digest: u64) {
        let mut output = TaskOutput {
            digest,
            files: vec![self.attempt_in(container).task.to_string()],
            ..TaskOutput::default()
        };
        output.counters.add(RECORDS, 1);
        self.end(container, Ok(output));
    }

    fn run(&mut self, task: TaskId, node: &str) {
        let container = self.start(task, node);
        self.succeed(container);
    }

    fn fail(&mut self, container: u32, kind: DiagnosticKind) {
        self.end(container, Err(Diagnostic::new(kind, "boom")));
    }

    fn run_and_fail(&mut self, task: TaskId, node: &str) {
        let container = self.start(task, node);
        self.fail(container, DiagnosticKind::Failed);
    }

    fn progress(&mut self, container: u32, fraction: f32, activity: u64) {
        self.tell(Input::Progress {
            attempt: self.attempt_in(container),
            progress: Progress { fraction, activity, ..Progress::default() },
        });
    }

    fn lose(&mut self, node: &str) {
        self.tell(Input::NodeLost(NodeId::new(node)));
    }

    fn changes(&self, task: TaskId) -> impl Iterator<Item = &Change> {
        self.actions.iter().filter_map(move |action| match action {
            Action::Record(change) if change.attempt.task == task => Some(change),
            _ => None,
        })
    }

    /// The task's states so far, each with its attempt: `scheduled 0, assigned 0`.
    fn states(&self, task: TaskId) -> String {
        let steps: Vec<_> = self
            .changes(task)
            .map(|change| format!("{} {}", change.state.name(), change.attempt.number))
            .collect();
        steps.join(", ")
    }

    fn last_reason(&self, task: TaskId) -> &str {
        &self.changes(task).last().unwrap().reason
    }

    fn outcome(&mut self) -> Option<Outcome> {
        self.answer_releases();
        self.actions.iter().find_map(|action| match action {
            Action::Finish(outcome) => Some(outcome.clone()),
            _ => None,
        })
    }

    /// The attempts whose files the job has published.
    fn winners(&mut self) -> Vec<String> {
        match self.outcome() {
            Some(Outcome::Succeeded) => {
                let tasks = self.job.results(true).unwrap().tasks;
                tasks.iter().flat_map(|task| task.files.iter().map(|_| task.attempt.to_string())).collect()
            }
            other => panic!("the job has not succeeded: {other:?}"),
        }
    }

    fn failure(&mut self) -> String {
        match self.outcome() {
            Some(Outcome::Failed(message)) => message,
            other => panic!("the job has not failed: {other:?}"),
        }
    }
}
