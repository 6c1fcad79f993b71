//! The cluster's figures for Prometheus. No label holds the id of a job, task or node.

use axum::extract::State;
use mr_http::Metrics;
use mr_proto::NodeState;
use mr_scheduler::QueueStatus;

use super::overview::Overview;
use crate::rm::Rm;

pub async fn read(State(rm): State<Rm>) -> Metrics {
    let (overview, mut metrics) = (Overview::of(&rm), Metrics::new("mr_rm"));
    let states =
        [NodeState::Running, NodeState::Draining, NodeState::Unhealthy, NodeState::Resting, NodeState::Lost];
    let nodes = states.map(|state| (state.name(), overview.nodes_that_are(state)));
    metrics.gauges("nodes", "Nodes in each state", "state", nodes);
    metrics.gauge("memory_bytes", "Memory that the nodes offer", overview.capacity.memory_mb << 20);
    metrics.gauge("vcores", "Vcores that the nodes offer", overview.capacity.vcores);
    metrics.gauge("containers", "Containers that run now", overview.containers);

    let wanted = overview.over_queues(|queue| queue.wanted_containers) as u64;
    metrics.gauge(
        "demand",
        "Containers that run or are wanted, by which to scale the nodes",
        overview.containers + wanted,
    );
    metrics.gauge("leader", "1 on the RM that leads, and 0 on a standby", 1);

    let mut by_queue = |name, help, figure: fn(&QueueStatus) -> u64| {
        let queues = overview.queues.iter().map(|queue| (queue.name.as_str(), figure(queue)));
        metrics.gauges(name, help, "queue", queues);
    };
    by_queue("used_memory_bytes", "Memory that containers hold", |queue| queue.used.memory_mb << 20);
    by_queue("used_vcores", "Vcores that containers hold", |queue| queue.used.vcores);
    by_queue("wanted_containers", "Containers asked for and not yet granted", |queue| {
        queue.wanted_containers as u64
    });
    by_queue("waiting_jobs", "Jobs that wait for an AM", |queue| queue.waiting_jobs as u64);
    by_queue("running_jobs", "Jobs that have an AM", |queue| queue.running_jobs as u64);

    let totals = overview.totals;
    metrics.counter("submitted_jobs", "Jobs accepted", totals.submitted);
    let ended = [("succeeded", totals.succeeded), ("failed", totals.failed), ("killed", totals.killed)];
    metrics.counters("ended_jobs", "Jobs that have ended", "state", ended);
    metrics.counter("job_milliseconds", "Time from submission to end, summed over ended jobs", totals.job_ms);
    metrics.counter("task_retries", "Attempts that followed or raced another, in ended jobs", totals.retries);
    metrics.counter("task_preemptions", "Reduces that gave way to maps, in ended jobs", totals.preemptions);
    metrics
}
