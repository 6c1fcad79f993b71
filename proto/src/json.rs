//! The shapes that `--json` prints. Scripts depend on them: add fields, never change one.

use mr_core::ids::AttemptId;
use mr_core::task::TaskState;
use serde_json::{Value, json};

use crate::event::Subject;
use crate::{Attempt, Event, JobReport, NodeReport, TaskCounts, decode_counters};

pub fn job(report: &JobReport) -> Value {
    let progress = report.progress.clone().unwrap_or_default();
    let (maps, reduces) = (progress.maps.unwrap_or_default(), progress.reduces.unwrap_or_default());
    let mut counters = json!({});
    for ((group, name), value) in decode_counters(&progress.counters).iter() {
        counters[group][name] = value.into();
    }
    json!({
        "id": report.id,
        "name": report.name,
        "user": report.user,
        "queue": report.queue,
        "state": report.state().name(),
        "mode": progress.mode().name(),
        "mode_reason": progress.mode_reason,
        "maps": maps.total,
        "reduces": reduces.total,
        "map_tasks": tasks(&maps),
        "reduce_tasks": tasks(&reduces),
        "waiting_for": report.waiting_for,
        "diagnostics": report.diagnostics,
        "warnings": progress.warnings,
        "resume": progress.resume_note,
        "partial": progress.is_partial,
        "submitted_ms": report.submitted_ms,
        "finished_ms": report.state().is_final().then_some(report.finished_ms),
        "url": Some(&report.url).filter(|url| !url.is_empty()),
        "counters": counters,
    })
}

fn tasks(counts: &TaskCounts) -> Value {
    json!({
        "pending": counts.pending,
        "scheduled": counts.scheduled,
        "assigned": counts.assigned,
        "completed": counts.completed,
        "failed": counts.failed,
        "kept": counts.kept,
        "percent": counts.percent(),
    })
}

pub fn node(node: &NodeReport) -> Value {
    let (capacity, used) = (node.capacity.unwrap_or_default(), node.used.unwrap_or_default());
    json!({
        "id": node.id,
        "state": node.state().name(),
        "memory_mb": capacity.memory_mb,
        "vcores": capacity.vcores,
        "used_memory_mb": used.memory_mb,
        "used_vcores": used.vcores,
        "containers": node.containers,
        "jobs": node.jobs,
        "problem": node.problem,
    })
}

pub fn event(event: &Event) -> Value {
    let of_attempt = |attempt: Option<Attempt>, key: &str, what: &str| {
        let AttemptId { task, number } = attempt.unwrap_or_default().into();
        json!({ "time_ms": event.time_ms, "kind": task.kind.to_string(), "task": task.index, "attempt": number, key: what })
    };
    let mut object = match &event.subject {
        Some(Subject::Task(change)) => {
            of_attempt(change.attempt, "state", TaskState::from(change.state()).name())
        }
        Some(Subject::Milestone(reached)) => {
            let mut object = of_attempt(reached.attempt, "milestone", reached.milestone().name());
            object["records"] = reached.records.into();
            object
        }
        Some(Subject::Job(what)) => json!({ "time_ms": event.time_ms, "kind": "job", "event": what }),
        None => json!({ "time_ms": event.time_ms }),
    };
    object["reason"] = event.reason.as_str().into();
    for (key, value) in [("node", &event.node), ("container", &event.container)] {
        if !value.is_empty() {
            object[key] = value.as_str().into();
        }
    }
    object
}

#[cfg(test)]
mod tests {
    use mr_core::ids::TaskId;

    use super::*;
    use crate::{Counter, JobState, Mode, Progress, TaskChange};

    #[test]
    fn a_job_has_numbers_of_tasks_and_nested_counters() {
        let progress = Progress {
            mode: Mode::Containers.into(),
            maps: Some(TaskCounts { total: 2, ..TaskCounts::default() }),
            counters: vec![Counter {
                group: "Map-Reduce Framework".into(),
                name: "Map input records".into(),
                value: 10,
            }],
            ..Progress::default()
        };
        let object = job(&JobReport {
            state: JobState::Running.into(),
            progress: Some(progress),
            ..Default::default()
        });
        let fields =
            ["state", "mode", "maps", "reduces", "diagnostics", "finished_ms"].map(|key| &object[key]);
        assert_eq!(json!(fields), json!(["running", "containers", 2, 0, "", null]));
        assert_eq!(object["counters"]["Map-Reduce Framework"]["Map input records"], 10);
        assert_eq!(job(&JobReport::default())["counters"], json!({}));
    }

    #[test]
    fn only_a_tasks_event_has_a_task() {
        let attempt = Some(TaskId::reduce(3).attempt(1).into());
        let subject =
            Subject::Task(TaskChange { attempt, state: crate::TaskState::Assigned.into(), cause: 0 });
        assert_eq!(
            event(&Event { time_ms: 5, subject: Some(subject), node: "n:1".into(), ..Default::default() }),
            json!({"time_ms": 5, "kind": "reduce", "task": 3, "attempt": 1, "state": "assigned", "reason": "", "node": "n:1"})
        );
        assert_eq!(
            event(&Event::of_job(5, "killed", "why")),
            json!({"time_ms": 5, "kind": "job", "event": "killed", "reason": "why"})
        );
    }
}
