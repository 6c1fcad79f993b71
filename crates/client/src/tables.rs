//! Jobs, nodes and events as plain text.

use chrono::{DateTime, Local};
use console::{Alignment, measure_text_width, pad_str};
use mr_command::summary::elapsed;
use mr_core::Millis;
use mr_core::ids::AttemptId;
use mr_core::task::TaskState;
use mr_core::text::{duration, one_line};
use mr_proto::event::Subject;
use mr_proto::{Account, Event, JobReport, NodeReport, QueueReport, TaskCounts};

pub fn jobs(jobs: &[JobReport], now: Millis) -> String {
    let done = |tasks: Option<TaskCounts>| {
        tasks.map_or("-".into(), |TaskCounts { completed, total, failed, .. }| match failed {
            0 => format!("{completed}/{total}"),
            _ => format!("{}/{total}, {failed} failed", completed - failed),
        })
    };
    let rows = jobs.iter().map(|job| {
        let progress = job.progress.as_ref();
        [
            job.id.clone(),
            job.state().name().into(),
            progress.and_then(|progress| progress.mode().name()).unwrap_or("-").into(),
            done(progress.and_then(|progress| progress.maps)),
            done(progress.and_then(|progress| progress.reduces)),
            moment(job.submitted_ms),
            duration(elapsed(job, now)),
            job.usage.map_or("-".into(), |usage| usage.vcore_seconds.to_string()),
            job.user.clone(),
            job.queue.clone(),
            job.name.clone(),
            job.waiting_for.clone(),
        ]
    });
    let wait = if jobs.iter().all(|job| job.waiting_for.is_empty()) { "" } else { "WAITING FOR" };
    table(
        [
            "JOB",
            "STATE",
            "MODE",
            "MAPS",
            "REDUCES",
            "SUBMITTED",
            "TIME",
            "VCORE-S",
            "USER",
            "QUEUE",
            "NAME",
            wait,
        ],
        rows,
    )
}

pub fn nodes(nodes: &[NodeReport]) -> String {
    let rows = nodes.iter().map(|node| {
        let (capacity, used) = (node.capacity.unwrap_or_default(), node.used.unwrap_or_default());
        [
            node.id.clone(),
            node.state().name().into(),
            format!("{}/{}", used.memory_mb, capacity.memory_mb),
            format!("{}/{}", used.vcores, capacity.vcores),
            node.containers.to_string(),
            node.recent_failures.to_string(),
            node.problem.lines().next().unwrap_or_default().into(),
        ]
    });
    let problem = if nodes.iter().all(|node| node.problem.is_empty()) { "" } else { "PROBLEM" };
    table(["NODE", "STATE", "MEMORY MB", "VCORES", "CONTAINERS", "FAILED IN 1 H", problem], rows)
}

pub fn queues(queues: &[QueueReport]) -> String {
    let of = |used: u64, cap: Option<u64>| cap.map_or(used.to_string(), |cap| format!("{used}/{cap}"));
    let rows = queues.iter().map(|queue| {
        let used = queue.used.unwrap_or_default();
        [
            queue.name.clone(),
            queue.weight.to_string(),
            format!("{:.0}%", 100.0 * queue.share),
            of(used.memory_mb, queue.max_memory_mb),
            of(used.vcores, queue.max_vcores),
            queue.running_jobs.to_string(),
            queue.waiting_jobs.to_string(),
            queue.preempt_after_seconds.map_or("-".into(), |seconds| format!("{seconds} s")),
            if queue.users.is_empty() { "everyone".into() } else { queue.users.join(",") },
            queue.waiting_users.join(","),
        ]
    });
    let who = if queues.iter().all(|queue| queue.waiting_users.is_empty()) { "" } else { "WHO WAITS" };
    table(
        [
            "QUEUE",
            "WEIGHT",
            "SHARE",
            "MEMORY MB",
            "VCORES",
            "RUNNING",
            "WAITING",
            "PREEMPTS AFTER",
            "USERS",
            who,
        ],
        rows,
    )
}

pub fn accounts(accounts: &[Account], now: Millis) -> String {
    let expiry = |ms| format!("{}{}", moment(ms), if ms <= now { " (expired)" } else { "" });
    let rows = accounts.iter().map(|account| {
        [
            account.name.clone(),
            account.role().name().into(),
            moment(account.created_ms),
            account.expires_ms.map_or("never".into(), expiry),
        ]
    });
    table(["NAME", "ROLE", "CREATED", "EXPIRES"], rows)
}

/// In local time, and as one word, so that the columns after it can be counted.
fn moment(ms: Millis) -> String {
    let time = DateTime::from_timestamp_millis(ms as i64).unwrap_or_default();
    time.with_timezone(&Local).format("%Y-%m-%dT%H:%M:%S").to_string()
}

/// Its time counts from `start`.
pub fn event(event: &Event, start: Millis) -> String {
    let (subject, what) = match &event.subject {
        Some(Subject::Task(change)) => (
            AttemptId::from(change.attempt.unwrap_or_default()).to_string(),
            TaskState::from(change.state()).name(),
        ),
        Some(Subject::Job(what)) => ("job".into(), what.as_str()),
        Some(Subject::Milestone(_)) | None => (String::new(), ""),
    };
    let seconds = event.time_ms.saturating_sub(start) as f64 / 1000.0;
    let details = [&event.node, &event.container, &event.reason].map(String::as_str);
    let details: Vec<_> = details.into_iter().filter(|detail| !detail.is_empty()).collect();
    one_line(format!("{seconds:8.3}s  {subject:<10}  {what:<10}  {}", details.join("  ")).trim_end())
}

fn table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows = rows.map(|row| row.map(|cell| one_line(&cell)));
    let rows: Vec<_> = [headings.map(String::from)].into_iter().chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| measure_text_width(&row[at])).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells =
            row.iter().zip(widths).map(|(cell, width)| pad_str(cell, width + 2, Alignment::Left, None));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_and_a_name_stays_in_its_cell() {
        let job = JobReport {
            id: "job_1_0001".into(),
            user: "zoë".into(),
            queue: "q".into(),
            name: "a\nb".into(),
            ..Default::default()
        };
        assert_eq!(
            jobs(&[job], 20).replace(&moment(0), "in any zone of time"),
            "JOB         STATE    MODE  MAPS  REDUCES  SUBMITTED            TIME   VCORE-S  USER  QUEUE  NAME\n\
             job_1_0001  waiting  -     -     -        in any zone of time  20 ms  -        zoë   q      a\\nb"
        );
    }

    #[test]
    fn an_unhealthy_node_shows_why() {
        let state = mr_proto::NodeState::Unhealthy.into();
        let node = NodeReport { id: "n:1".into(), state, problem: "disk full".into(), ..Default::default() };
        assert_eq!(
            nodes(&[node]),
            "NODE  STATE      MEMORY MB  VCORES  CONTAINERS  FAILED IN 1 H  PROBLEM\n\
             n:1   unhealthy  0/0        0/0     0           0              disk full"
        );
    }

    #[test]
    fn an_event_is_one_line() {
        assert_eq!(
            event(&Event::of_job(2500, "failed", "a\nb"), 1000),
            "   1.500s  job         failed      a\\nb"
        );
    }
}
