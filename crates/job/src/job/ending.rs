//! What must hold of all tasks together before the job succeeds.

use std::collections::{BTreeMap, BTreeSet};

use mr_core::counters::BAD_RECORDS;
use mr_core::events::Cause;
use mr_core::ids::{AttemptId, TaskKind};
use mr_core::resume::KEPT_ATTEMPT;
use mr_core::task::MAX_OUTPUT_FILES;
use mr_core::text::count;

use super::Job;
use crate::messages::{Outcome, Results, TaskSummary};
use crate::pool::{Pool, Winner};

impl Job {
    /// Once every part has been written.
    pub(super) fn finish_or_align_parts(&mut self) {
        // An earlier AM may have died between a task's end and the failure that follows from it.
        self.check_bad_records();
        if self.is_running() && self.rerun_kept_that_clash() {
            return;
        }
        let results = || self.pools.iter().flat_map(Pool::results);
        let parts = results().filter_map(|one| one.columns.clone()).collect();
        let odd = match check_names(&self.files()).and_then(|()| self.schemas.agree(parts)) {
            Ok(odd) if odd.is_empty() || !self.is_running() => return self.stop(self.outcome()),
            Ok(odd) => odd,
            Err(message) => return self.stop(Outcome::Failed(message)),
        };
        let stale =
            results().filter(|one| one.columns.as_ref().is_some_and(|(_, schema)| odd.contains(schema)));
        for task in stale.map(|one| one.attempt.task).collect::<Vec<_>>() {
            // A map keeps its result until it has another, as the journal does, so every AM would publish the same.
            if self.has_reduces() {
                self.drop_result(task);
            }
            let reason =
                "other parts have more columns or wider types; with --output-schema it would run once";
            self.start_over(task, false, (Cause::Retry, reason.into()));
        }
    }

    /// A side file may be named after its map's number, which another map has now. Tells whether there was one.
    fn rerun_kept_that_clash(&mut self) -> bool {
        let (kept, new): (Vec<_>, Vec<_>) =
            self.files().into_iter().partition(|(attempt, _)| attempt.number == KEPT_ATTEMPT);
        let new: BTreeSet<_> = new.into_iter().map(|(_, name)| name).filter(|_| !kept.is_empty()).collect();
        let tasks: BTreeSet<_> =
            kept.iter().filter(|(_, name)| new.contains(name)).map(|(attempt, _)| attempt.task).collect();
        for task in &tasks {
            self.start_over(
                *task,
                false,
                (Cause::Retry, "another map has written a file of the same name".into()),
            );
        }
        !tasks.is_empty()
    }

    fn outcome(&self) -> Outcome {
        let (failed, total) = (self.failed(TaskKind::Map), self.counts(TaskKind::Map).total);
        if self.tolerates(TaskKind::Map, failed) {
            return Outcome::Succeeded;
        }
        let first = self.culprit.as_ref().map(|(_, failure)| format!("; {failure}")).unwrap_or_default();
        Outcome::Failed(format!("{failed} of {} failed{first}", count(total.into(), "map")))
    }

    fn files(&self) -> Vec<(AttemptId, &str)> {
        let results = self.pools.iter().flat_map(Pool::results);
        results.flat_map(|one| one.files.iter().map(|name| (one.attempt, name.as_str()))).collect()
    }

    /// What to publish once the job has ended so. None if that is nothing.
    pub fn results(&self, has_succeeded: bool) -> Option<Results> {
        let has_any = self.pool(TaskKind::Map).results().next().is_some();
        if !(has_succeeded || self.config.keeps_going && has_any && check_names(&self.files()).is_ok()) {
            return None;
        }
        let has_units = self.config.is_recorded && !self.has_reduces();
        let summary = |one: &Winner| TaskSummary {
            attempt: one.attempt,
            files: one.files.clone(),
            schema: one.columns.as_ref().map(|(_, schema)| schema.clone()),
            counters: if has_units { self.tally.counters_of(&one.counters) } else { Default::default() },
            has_failed: one.output.is_none(),
            failure: one.failure.clone(),
        };
        let results = self.pools.iter().flat_map(Pool::results);
        let tasks =
            results.filter(|one| has_units || !one.files.is_empty() || one.output.is_none()).map(summary);
        Some(Results { tasks: tasks.collect(), counters: self.counters(), is_partial: !has_succeeded })
    }

    pub(super) fn check_bad_records(&mut self) {
        let (bad, limit) = (self.tally.get(BAD_RECORDS), self.config.max_bad_records);
        if bad > limit.into() {
            self.stop(Outcome::Failed(format!(
                "the input has {bad} bad records so far, and --max-errors allows {limit}\n\
                 hint: raise it, and look at them in _errors/ of the output; without it, the job names the first"
            )));
        }
    }
}

fn check_names(files: &[(AttemptId, &str)]) -> Result<(), String> {
    if files.len() > MAX_OUTPUT_FILES {
        return Err(format!(
            "the output would have over {MAX_OUTPUT_FILES} files\nhint: pass a larger --split-size, or partition by a column with fewer values"
        ));
    }
    let clash = |name: &str, [one, other]: [&AttemptId; 2]| {
        let [one, other] =
            [one, other].map(|attempt| format!("{} {}", attempt.task.kind, attempt.task.index));
        Err(format!(
            "{one} and {other} both wrote {name:?} in the output\nhint: name a side file after its input, or put $mapreduce_task_id in its name"
        ))
    };
    let mut writers = BTreeMap::new();
    for (attempt, name) in files {
        writers.insert(*name, attempt).map_or(Ok(()), |first| clash(name, [first, attempt]))?;
    }
    for (attempt, name) in files {
        for folder in name.match_indices('/').map(|(at, _)| &name[..at]) {
            writers.get(folder).map_or(Ok(()), |first| clash(folder, [first, attempt]))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use mr_core::ids::TaskId;

    use super::*;

    #[test]
    fn two_tasks_may_share_a_folder_but_no_name() {
        let check = |names: [&str; 2]| {
            check_names(&[0, 1].map(|map| (TaskId::map(map).attempt(0), names[map as usize])))
        };
        assert_eq!(check(["a/b", "a/c"]), Ok(()));
        assert!(check(["a/b", "a/b"]).unwrap_err().starts_with("map 0 and map 1 both wrote \"a/b\""));
        assert!(check(["a/b/c", "a/b"]).unwrap_err().contains("both wrote \"a/b\""));
    }
}
