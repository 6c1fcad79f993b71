//! Taking over what earlier AMs of the job finished.

use std::collections::BTreeSet;

use mr_core::events::Note;
use mr_core::ids::{TaskId, TaskKind};
use mr_core::text::count;

use super::Job;
use crate::messages::{Action, Recovered};

impl Job {
    /// Any prefix of the record is consistent: a reduce is remembered only after the maps that it
    /// read, and is forgotten here if one of them later wrote other output.
    pub(super) fn recover(&mut self, recovered: Vec<Recovered>) {
        let mut damaged = BTreeSet::new();
        for Recovered { completion, is_intact } in recovered {
            let task = completion.attempt.task;
            if task.index >= self.pool(task.kind).counts().total {
                continue;
            }
            let digest = completion.success.as_ref().map(|(_, output)| output.digest);
            let has_changed =
                self.adopt_result(&completion).is_some_and(|earlier| earlier.digest() != digest);
            if task.kind == TaskKind::Map && has_changed {
                let readers = self.pool(TaskKind::Reduce).tasks_with_results();
                readers.into_iter().for_each(|reduce| self.forget(reduce));
            }
            if is_intact {
                damaged.remove(&task)
            } else {
                damaged.insert(task)
            };
        }
        // Which reduces read a damaged map no longer matters if they all run again.
        if damaged.iter().any(|task| task.kind == TaskKind::Map) {
            damaged.extend(self.pool(TaskKind::Reduce).tasks_with_results());
        }
        damaged.into_iter().for_each(|task| self.forget(task));

        for map in self.pool(TaskKind::Map).tasks_with_results() {
            self.announce(map);
        }
        if self.config.own.master_attempt > 1 {
            let [maps, reduces] =
                TaskKind::BOTH.map(|kind| count(self.counts(kind).completed.into(), &kind.to_string()));
            self.actions
                .push(Action::Note(Note::Recovered, format!("{maps} and {reduces} were finished already")));
        }
    }

    fn forget(&mut self, task: TaskId) {
        self.drop_result(task);
        self.pool_mut(task.kind).refresh(task);
    }
}
