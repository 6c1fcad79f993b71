//! Whether a job has ended as it should, judged by what really happened to it.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use mr_core::ids::{AttemptId, ContainerId, JobId, TaskId, TaskKind};
use mr_scheduler::{FinalState, Outcome};

use crate::Seen;
use crate::scenario::JobPlan;
use crate::staging::{Disk, Files, Output};

/// A job gives up on a map whose output was gone or damaged this often.
const MAX_SPOILED: usize = 10;
/// The RM gives up on a commit once so many AMs have died in it.
const MAX_FINISHERS: usize = 3;

/// What is known of a job across all its AMs.
pub struct JobRecord {
    pub plan: Rc<JobPlan>,
    pub disk: Disk,
    pub may_fail: bool,
    pub is_killed: bool,
    /// The numbers of the AMs that have started, and of those that crashed or fell silent.
    pub masters: BTreeSet<u32>,
    pub troubled_masters: BTreeSet<u32>,
    /// The RM has given up an AM that was running tasks, and has yet to say why.
    pub has_lost_live_master: bool,
    /// The attempts that an AM has started, and those that a task has taken up.
    pub started: BTreeSet<AttemptId>,
    pub begun: BTreeSet<AttemptId>,
    /// For a reduce, with the digest of what it read of each map.
    pub succeeded: BTreeMap<AttemptId, Vec<Option<u64>>>,
    pub tolerated: BTreeSet<TaskId>,
    verdict: Option<FinalState>,
    outcome: Option<Outcome>,
    is_unfinished: bool,
}

impl JobRecord {
    pub fn new(plan: Rc<JobPlan>) -> Self {
        Self {
            plan,
            disk: Disk::default(),
            may_fail: false,
            is_killed: false,
            masters: BTreeSet::new(),
            troubled_masters: BTreeSet::new(),
            has_lost_live_master: false,
            started: BTreeSet::new(),
            begun: BTreeSet::new(),
            succeeded: BTreeMap::new(),
            tolerated: BTreeSet::new(),
            verdict: None,
            outcome: None,
            is_unfinished: false,
        }
    }

    /// A job that was let in as uber may turn out too large for the nodes that the RM knows.
    pub fn note_unknown_nodes(&mut self) {
        self.may_fail |= self.plan.may_run_alone && !self.plan.is_uber;
    }

    pub fn note_verdict(&mut self, job: JobId, new: Option<FinalState>) {
        let old = std::mem::replace(&mut self.verdict, new);
        let could_not_publish =
            (old, new) == (Some(FinalState::Succeeded), Some(FinalState::Failed)) && self.may_fail;
        assert!(old.is_none() || old == new || could_not_publish, "{job}'s verdict {old:?} becomes {new:?}");
    }

    pub fn check_manifest(&self, master: ContainerId, attempts: &[AttemptId]) {
        for task in self.plan.all_tasks() {
            let count = attempts.iter().filter(|attempt| attempt.task == task).count();
            let is_excused = count == 0 && self.tolerated.contains(&task);
            assert!(count == 1 || is_excused, "{master} publishes {count} attempts of {task}");
        }
        let mut first_read = None;
        for attempt in attempts {
            let Some(read) = self.succeeded.get(attempt) else {
                panic!("{master} publishes {attempt}, which did not succeed");
            };
            if attempt.task.kind == TaskKind::Reduce {
                let first = *first_read.get_or_insert(read);
                assert!(
                    first == read,
                    "the reduces of {master} read other map output: {first:?} and {read:?}"
                );
            }
        }
    }

    /// Each AM that publishes must find exactly its own choice of files in the output.
    pub fn check_publication(&self, master: ContainerId, files: Files) {
        assert!(self.verdict == Some(FinalState::Succeeded), "{master} publishes after {:?}", self.verdict);
        let (output, meant) = (&self.disk.output, Some(Output::Published(files)));
        assert!(*output == meant, "{master} means {meant:?}, but the output is {output:?}");
    }

    pub fn end(&mut self, job: JobId, outcome: Outcome, is_unfinished: bool) -> Seen {
        self.is_unfinished = is_unfinished;
        let deaths = self.troubled_masters.len();
        let (is_right, seen) = match outcome.state {
            FinalState::Succeeded => (self.disk.is_published(), Seen::JobsSucceeded),
            FinalState::Failed if self.is_in_doubt() => (deaths >= MAX_FINISHERS, Seen::JobsFailed),
            FinalState::Failed => {
                (self.may_fail || deaths >= self.plan.max_master_attempts as usize, Seen::JobsFailed)
            }
            FinalState::Killed => (self.is_killed, Seen::JobsKilled),
        };
        assert!(is_right, "{job} had no reason to end as {outcome:?}");
        let before = self.outcome.replace(outcome);
        assert!(before.is_none(), "{job} ends again, after {before:?}");
        seen
    }

    /// The RM cannot see the output, so it can only say that an abandoned commit may have got through.
    fn is_in_doubt(&self) -> bool {
        self.verdict == Some(FinalState::Succeeded) && self.is_unfinished
    }

    /// For when no process of the job is left.
    pub fn check_remains(&self, job: JobId) {
        let outcome = self.outcome.as_ref().expect("a run goes on until every job has ended");
        assert!(
            self.disk.is_published() == (outcome.state == FinalState::Succeeded) || self.is_in_doubt(),
            "{job} ended as {outcome:?}, with the output {:?}",
            self.disk.output
        );

        assert!(
            !self.disk.has_folder() || self.is_unfinished,
            "{job} leaves a staging folder, after {outcome:?}"
        );
    }
}

/// What went wrong for the attempts of one AM.
#[derive(Default)]
pub struct Evidence {
    /// They failed, hung, died with their node, or their output could not be reached.
    pub blamed: BTreeSet<AttemptId>,
    /// Their output was found gone or damaged.
    pub spoiled: BTreeSet<AttemptId>,
}

impl Evidence {
    pub fn explains_failure(&self, plan: &JobPlan) -> bool {
        plan.all_tasks().any(|task| self.may_give_up(task, plan))
    }

    pub fn may_give_up(&self, task: TaskId, plan: &JobPlan) -> bool {
        let count = |attempts: &BTreeSet<_>| attempts.range(task.attempt(0)..=task.attempt(u32::MAX)).count();
        plan.doomed_task == Some(task)
            || count(&self.blamed) >= plan.max_attempts
            || count(&self.spoiled) >= MAX_SPOILED
    }
}
