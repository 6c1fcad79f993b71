//! A model of a slot and its attempts, in a container or on an uber AM's thread.

use mr_core::Millis;
use mr_core::allocation::{Exit, ExitCause};
use mr_core::diagnostic::{Diagnostic, DiagnosticKind};
use mr_core::ids::{AttemptId, ContainerId, NodeId, TaskKind};
use mr_core::task::{TaskOutput, TaskResult};
use mr_job::{Input, Progress};

use crate::Seen;
use crate::event::Event;
use crate::processes::{Am, Ending, MapOutput, Task, Work};
use crate::scenario::{chance, pick};
use crate::world::World;

/// How often a task reports, and how often one that waits looks again.
const REPORT: Millis = 500;
const POLL: Millis = 200;
const LAG: Millis = 8;
const BAD_NODE_FAILING: u32 = 95;

fn master_of(container: ContainerId) -> ContainerId {
    container.sibling(ContainerId::MASTER)
}

impl World {
    pub fn start_task(&mut self, container: ContainerId, node: &NodeId) {
        self.tasks.insert(
            (container, node.clone()),
            Task { node: node.clone(), attempt: None, work: None, busy_until: 0 },
        );
        self.within(30, Event::Work(container, node.clone()));
    }

    pub fn blame_task_in(&mut self, container: ContainerId) {
        if let Some(master) = self.masters.get_mut(&master_of(container)) {
            master.evidence.blamed.extend(master.slots.get(&container.number).copied().flatten());
        }
    }

    /// Where only the RM crashes, it ends no attempt that a job still wants.
    pub fn check_spared(&self, container: ContainerId, node: &NodeId) {
        let id = master_of(container);
        let is_wanted = |master: &Am| {
            master.slots.contains_key(&container.number) && master.homes.get(&container.number) == Some(node)
        };
        assert!(
            !self.scenario.only_rm_crashes
                || self.store.has_replaced(id)
                || self.store.has_verdict(id.job)
                || !self.tasks.contains_key(&(container, node.clone()))
                || !self.masters.get(&id).is_some_and(is_wanted),
            "a restart of the RM has cost the attempt in {container}"
        );
    }

    fn is_reachable(&self, node: &NodeId) -> bool {
        self.nodes.get(node).is_some_and(|node| !node.is_cut_off) && !self.is_node_frozen(node)
    }

    pub fn work(&mut self, container: ContainerId, node: NodeId) {
        let key = (container, node.clone());
        if self.tasks.contains_key(&key) && !self.is_reachable(&node) {
            self.blame_task_in(container);
            return self.after(POLL, Event::Work(container, node));
        }
        let Some(mut task) = self.tasks.remove(&key) else { return };
        let Some(master) = self.masters.get(&master_of(container)) else {
            return self.exit(&task.node, container, Exit::new(ExitCause::Failed, "its AM is gone"));
        };
        let is_home = master.homes.get(&container.number).is_none_or(|home| *home == node);
        let Some(&slot) = master.slots.get(&container.number).filter(|_| is_home) else {
            if master.plan.is_uber {
                let exit = Exit::new(ExitCause::Finished, "");
                return self.report(
                    container,
                    &mut task,
                    Input::ContainerEnded { container: container.number, exit },
                );
            }
            return self.exit(&task.node, container, Exit::new(ExitCause::Finished, "it was told to stop"));
        };
        if let Some(attempt) = slot.filter(|_| std::mem::replace(&mut task.attempt, slot) != slot) {
            assert!(task.work.is_none(), "{container} is given {attempt} while it is busy");
            task.work = Some(self.begin(container, &task.node, attempt));
        }
        let work = task.work.take();
        let pause = work.map_or(POLL, |work| self.advance(container, &mut task, work));
        self.tasks.insert(key, task);
        self.after(pause, Event::Work(container, node));
    }

    fn begin(&mut self, container: ContainerId, node: &NodeId, attempt: AttemptId) -> Box<Work> {
        assert!(self.record(container.job).begun.insert(attempt), "{attempt} runs again in {container}");
        let plan = self.master(master_of(container)).plan.clone();
        let (rng, rates) = (&mut self.rng, self.scenario.rates);
        let is_bad_node = self.scenario.bad_node.as_ref() == Some(node);
        let ending = if plan.doomed_task == Some(attempt.task) {
            Ending::Fails(DiagnosticKind::Permanent)
        } else if chance(rng, if is_bad_node { BAD_NODE_FAILING } else { rates.failing }) {
            if !plan.is_uber && rng.bool() { Ending::Crashes } else { Ending::Fails(DiagnosticKind::Failed) }
        } else if chance(rng, rates.hanging) {
            Ending::Hangs
        } else {
            Ending::Succeeds
        };
        let duration = rng.u64(1..=plan.longest_task) * if chance(rng, rates.lagging) { LAG } else { 1 };
        let (unfetched, read) = Default::default();
        Box::new(Work { attempt, ending, duration, done: 0, position: 0, unfetched, read })
    }

    /// Gives the time until the task's next step.
    fn advance(&mut self, container: ContainerId, task: &mut Task, mut work: Box<Work>) -> Millis {
        let has_input = match self.shuffle(container, task, &mut work) {
            Ok(has_input) => has_input,
            Err(error) => {
                self.end(container, task, Err(error));
                return POLL;
            }
        };
        let fraction = work.done as f32 / work.duration as f32;
        let progress =
            Progress { fraction, activity: self.now, is_shuffling: !has_input, ..Progress::default() };
        self.report(container, task, Input::Progress { attempt: work.attempt, progress });
        if work.done == work.duration {
            self.end_work(container, task, *work);
            return POLL;
        }
        let stretch = if has_input { REPORT.min(work.duration - work.done) } else { 0 };
        work.done += stretch;
        task.work = Some(work);
        if has_input { stretch } else { POLL }
    }

    /// Whether the task has all its input. A reduce keeps the first copy that it gets of each map.
    fn shuffle(
        &mut self,
        container: ContainerId,
        task: &mut Task,
        work: &mut Work,
    ) -> Result<bool, Diagnostic> {
        let master = self.master(master_of(container));
        let maps = master.plan.tasks[0] as usize;
        if work.attempt.task.kind == TaskKind::Map || work.read.len() == maps {
            return Ok(true);
        }
        let news = master.feed[work.position..].iter().flatten();
        let news = news.filter(|(map, _)| !work.read.contains_key(&map.task.index));
        work.unfetched.extend(news.map(|output| (output.0.task.index, output.clone())));
        work.position = master.feed.len();
        for (index, (map, holder)) in std::mem::take(&mut work.unfetched) {
            let Some(node) = &holder else {
                work.read.insert(index, None);
                continue;
            };
            let reached = self.nodes.get(node).filter(|_| self.is_reachable(node));
            let found = reached.map(|node| node.outputs.get(&(container.job, map)).copied());
            let evidence = &mut self.master(master_of(container)).evidence;
            let gone = match found {
                Some(Some(MapOutput::Intact { digest })) => {
                    work.read.insert(index, Some(digest));
                    continue;
                }
                Some(Some(MapOutput::Damaged)) => {
                    evidence.spoiled.insert(map);
                    return Err(Diagnostic::new(DiagnosticKind::BadMapOutput(map), "a checksum is wrong"));
                }
                Some(None) => true,
                None => false,
            };
            if gone { &mut evidence.spoiled } else { &mut evidence.blamed }.insert(map);
            let cause = format!("no output from {node}");
            self.report(container, task, Input::FetchFailed { reduce: work.attempt, map, gone, cause });
            work.unfetched.insert(index, (map, holder));
        }
        Ok(work.read.len() == maps)
    }

    fn end_work(&mut self, container: ContainerId, task: &mut Task, work: Work) {
        self.note_progress();
        match work.ending {
            Ending::Succeeds => return self.succeed(container, task, work),
            Ending::Fails(kind) => self.end(container, task, Err(Diagnostic::new(kind, "the task failed"))),
            Ending::Crashes => {
                self.after(
                    0,
                    Event::Exit(task.node.clone(), container, Exit::new(ExitCause::Failed, "it crashed")),
                );
            }
            Ending::Hangs => {}
        }
        self.tally.count(if matches!(work.ending, Ending::Hangs) {
            Seen::TaskHangs
        } else {
            Seen::TaskFailures
        });
        self.blame_task_in(container);
    }

    fn succeed(&mut self, container: ContainerId, task: &mut Task, Work { attempt, read, .. }: Work) {
        let record = self.record(container.job);
        if !record.disk.write(master_of(container), attempt) {
            self.blame_task_in(container);
            return self.end(
                container,
                task,
                Err(Diagnostic::new(DiagnosticKind::Failed, "no staging folder")),
            );
        }
        let digest = if record.plan.is_erratic { attempt.number.into() } else { 0 };
        record.succeeded.insert(attempt, read.into_values().collect());
        let output = if chance(&mut self.rng, self.scenario.rates.spoiled_output) {
            pick(&mut self.rng, &[None, Some(MapOutput::Damaged)])
        } else {
            Some(MapOutput::Intact { digest })
        };
        let node = self.nodes.get_mut(&task.node).expect("a task dies with its node");
        node.outputs.extend(output.map(|output| ((container.job, attempt), output)));
        self.end(
            container,
            task,
            Ok(TaskOutput { digest, files: vec![attempt.task.to_string()], ..TaskOutput::default() }),
        );
    }

    fn end(&mut self, container: ContainerId, task: &mut Task, result: TaskResult) {
        let attempt = task.attempt.expect("it has begun");
        if chance(&mut self.rng, 5) {
            self.report(container, task, Input::Spent(attempt));
        }
        self.report(container, task, Input::AttemptEnded { attempt, result });
    }

    fn report(&mut self, container: ContainerId, task: &mut Task, input: Input) {
        task.busy_until = task.busy_until.max(self.now + self.delay());
        self.at(task.busy_until, Event::Tell(master_of(container), input));
    }
}
