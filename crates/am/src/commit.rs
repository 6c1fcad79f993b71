//! From the tasks' results to what the output is to hold.

use mr_core::counters::{BAD_RECORDS, BUILT_IN, BYTES_WRITTEN, Counters};
use mr_core::ids::TaskKind;
use mr_core::job::{JobSpec, Program, original};
use mr_core::properties::{CODE, FOUND_COLUMNS};
use mr_core::resume::{KEPT_ATTEMPT, is_recorded};
use mr_core::task::{Plan, Split};
use mr_job::{Results, TaskSummary};
use mr_storage::{Commit, UnitRecord};
use serde_json::json;

pub fn commit_of(
    Results { mut tasks, counters, is_partial }: Results,
    plan: &Plan,
    spec: &JobSpec,
) -> Commit {
    let split_of = |task: &TaskSummary| {
        (task.attempt.task.kind == TaskKind::Map).then(|| &plan.splits[task.attempt.task.index as usize])
    };
    tasks.sort_by_key(|task| split_of(task).map_or(u32::MAX, |split| split.order));
    let mut commit = Commit { is_partial, is_unlisted: spec.java().is_some(), ..Commit::default() };
    for task in tasks {
        let split = split_of(&task);
        let kept = split.and_then(Split::kept).filter(|_| task.attempt.number == KEPT_ATTEMPT);
        for name in task.files.iter().cloned() {
            match kept {
                Some(kept) if kept.copies.contains(&name) => {
                    commit.staged.push((task.attempt.task.attempt(kept.copier), name))
                }
                Some(_) => commit.kept.push(name),
                None => commit.staged.push((task.attempt, name)),
            }
        }
        if task.has_failed {
            commit.failures += &describe_failure(&task, split, spec);
        }
        if let Some(unit) = split.and_then(|split| split.unit.as_deref()) {
            let made = record(task.files, &task.counters);
            commit.units.push(UnitRecord {
                name: unit.name.clone(),
                input: unit.input.clone(),
                identity: unit.identity.clone(),
                failed: task.has_failed,
                bytes: kept.map_or(made.bytes, |kept| kept.bytes),
                schema: task.schema.as_deref().map(Into::into),
                ..made
            });
        }
    }
    if is_recorded(&spec.properties) {
        commit.code = spec.properties.get(&CODE);
        if let Program::Worker(_) = spec.program {
            commit.columns = spec.properties.text(FOUND_COLUMNS.key()).unwrap_or_default().into();
        }
    }
    if !plan.resumption.inputs.is_empty() {
        let files = commit.staged.iter().map(|(_, name)| name.clone()).collect();
        let (identity, failed) = (plan.resumption.inputs.clone(), !commit.failures.is_empty());
        commit.units.push(UnitRecord { identity, failed, ..record(files, &counters) });
    }
    commit
}

/// It keeps the counters that depend on neither the mode nor the timing.
fn record(files: Vec<String>, counters: &Counters) -> UnitRecord {
    let kept = counters
        .iter()
        .filter(|(counter, value)| !BUILT_IN.contains(counter) || *counter == BAD_RECORDS && *value > 0);
    UnitRecord {
        files,
        bytes: counters.get(BYTES_WRITTEN).unwrap_or(0) as u64,
        counters: kept.map(|((group, name), value)| (group.into(), name.into(), value)).collect(),
        ..UnitRecord::default()
    }
}

/// A line of JSON, with the members that a bad record has, and more.
fn describe_failure(task: &TaskSummary, split: Option<&Split>, spec: &JobSpec) -> String {
    let pieces = split.into_iter().flat_map(Split::pieces);
    let files: Vec<_> = pieces.map(|(file, _)| original(file, &spec.client.copied_from).to_text()).collect();
    let (line, failure) = (split.and_then(|split| split.line.as_ref()), task.failure.as_ref());
    let mut entry = json!({
        "file": files.first(),
        "line": line.map(|line| line.number),
        "record": line.map(|line| String::from_utf8_lossy(&line.text)),
        "error": failure.map(|failure| &failure.message),
        "exit_status": failure.and_then(|failure| failure.exit_status),
        "stderr": failure.map(|failure| &failure.stderr),
        "task": format!("{}{}", task.attempt.task.kind.letter(), task.attempt.task.index),
    });
    if let Some(Split { file: Some(file), start, len, .. }) = split.filter(|_| line.is_none())
        && *len < file.len
    {
        entry["bytes"] = json!([start, start + len]);
    }
    if files.len() > 1 {
        entry["more_files"] = json!(files[1..]);
    }
    format!("{entry}\n")
}
