//! The shapes that `--json` prints. Scripts depend on them: add fields, never change one.

use mr_core::ids::AttemptId;
use mr_core::task::TaskState;
use serde_json::{Value, json};

use crate::event::Subject;
use crate::{
    Account, Attempt, Event, Finding, JobDetails, JobReport, NodeReport, QueueReport, TaskCounts,
    decode_counters,
};

pub fn array(items: impl Iterator<Item = Value>) -> String {
    format!("{:#}", Value::from_iter(items))
}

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
        "priority": report.priority,
        "redacted": report.is_redacted,
        "vcore_seconds": report.usage.map(|usage| usage.vcore_seconds),
        "memory_mb_seconds": report.usage.map(|usage| usage.memory_mb_seconds),
    })
}

pub fn with_details(mut job: Value, details: Option<&JobDetails>) -> Value {
    let Some(details) = details else { return job };
    let finding = |Finding { topic, log, node, label, text }: &Finding| json!({ "topic": topic, "log": log, "node": node, "label": label, "text": text });
    let commands = details.commands.iter().map(|one| json!({ "role": one.role, "command": one.command }));
    let more = json!({
        "program": Value::from_iter(commands),
        "inputs": details.inputs,
        "may_have_more_inputs": details.may_have_more_inputs,
        "output": details.output,
        "phases": Value::from_iter(details.phases.iter().map(|phase| json!({ "name": phase.name, "ms": phase.ms }))),
        "findings": Value::from_iter(details.findings.iter().map(finding)),
        "unlisted_findings": details.unlisted,
        "stragglers": details.stragglers,
    });
    more.as_object().into_iter().flatten().for_each(|(key, value)| job[key] = value.clone());
    job
}

pub fn queue(queue: &QueueReport) -> Value {
    let used = queue.used.unwrap_or_default();
    json!({
        "name": queue.name,
        "weight": queue.weight,
        "share": queue.share,
        "max_memory_mb": queue.max_memory_mb,
        "max_vcores": queue.max_vcores,
        "used_memory_mb": used.memory_mb,
        "used_vcores": used.vcores,
        "running_jobs": queue.running_jobs,
        "waiting_jobs": queue.waiting_jobs,
        "waiting_users": queue.waiting_users,
        "users": queue.users,
        "preempt_after_seconds": queue.preempt_after_seconds,
    })
}

pub fn account(account: &Account) -> Value {
    json!({
        "name": account.name,
        "role": account.role().name(),
        "created_ms": account.created_ms,
        "expires_ms": account.expires_ms,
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
        "recent_failures": node.recent_failures,
        "isolates_jobs": node.isolates_jobs,
    })
}

pub fn event(event: &Event) -> Value {
    let of_attempt = |attempt: Option<Attempt>, key: &str, what: &str| {
        let AttemptId { task, number } = attempt.unwrap_or_default().into();
        json!({ "time_ms": event.time_ms, "kind": task.kind.to_string(), "task": task.index, "attempt": number, key: what })
    };
    let mut object = match &event.subject {
        Some(Subject::Task(change)) => {
            let mut object = of_attempt(change.attempt, "state", TaskState::from(change.state()).name());
            if !change.input.is_empty() {
                object["input"] = change.input.as_str().into();
            }
            object
        }
        Some(Subject::Milestone(reached)) => {
            let mut object = of_attempt(reached.attempt, "milestone", reached.milestone().name());
            object["records"] = reached.records.into();
            if let Some(usage) = reached.usage {
                object["cpu_ms"] = usage.cpu_ms.into();
                object["peak_memory_bytes"] = usage.peak_memory_bytes.into();
                object["first_record_ms"] = usage.first_record_ms.into();
            }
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
        let subject = Subject::Task(TaskChange {
            input: String::new(),
            attempt,
            state: crate::TaskState::Assigned.into(),
            cause: 0,
        });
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
