//! The lists of jobs and of nodes, over gRPC and HTTP alike.

use mr_proto::{JobReport, NodeReport, NodeState};
use mr_scheduler::NodeStatus;
use tonic::Status;

use crate::access::Permit;
use crate::followed_job::FollowedJob;
use crate::rm::Rm;

/// A page of all jobs, oldest first and without counters. Start `position` at 0.
pub async fn next_reports(
    rm: &Rm,
    reader: &Permit,
    position: &mut u64,
) -> Result<Option<Vec<JobReport>>, Status> {
    let page = rm.next_page(position, |database, from| database.reports(from)).await?;
    let bring_up_to_date = |stored: JobReport| {
        let id = stored.id.parse().ok().filter(|_| !stored.state().is_final());
        let live = id.and_then(|id| FollowedJob::live(rm, id));
        let mut report = live.map_or(stored, |mut job| job.report_with_usage());
        report.take_counters();
        reader.show(report)
    };
    Ok(page.map(|reports| reports.into_iter().map(bring_up_to_date).collect()))
}

/// The jobs that pass the test, newest first, and how many there are in all.
pub async fn find_reports(
    rm: &Rm,
    reader: &Permit,
    test: impl Fn(&JobReport) -> bool,
) -> Result<(Vec<JobReport>, usize), Status> {
    let (mut from, mut found, mut known) = (0, Vec::new(), 0);
    while let Some(reports) = next_reports(rm, reader, &mut from).await? {
        known += reports.len();
        found.extend(reports.into_iter().filter(&test));
    }
    found.reverse();
    Ok((found, known))
}

pub fn node_reports(rm: &Rm) -> Vec<NodeReport> {
    rm.lock().scheduler.node_statuses(rm.clock.now()).into_iter().map(node_report).collect()
}

pub fn node_report(node: NodeStatus) -> NodeReport {
    let state = match node {
        NodeStatus { is_lost: true, .. } => NodeState::Lost,
        NodeStatus { is_draining: true, .. } => NodeState::Draining,
        NodeStatus { problem: Some(_), .. } => NodeState::Unhealthy,
        NodeStatus { rest: Some(_), .. } => NodeState::Resting,
        _ => NodeState::Running,
    };
    NodeReport {
        id: node.id.to_string(),
        state: state.into(),
        capacity: Some(node.capacity.into()),
        used: Some(node.used.into()),
        containers: node.containers as u32,
        problem: node.problem.or(node.rest).unwrap_or_default(),
        recent_failures: node.recent_failures,
        isolates_jobs: node.isolates_jobs,
        jobs: node.jobs as u32,
        heard_ms: node.heard,
        rack: node.rack,
    }
}
