//! Jobs and nodes as they are shown, over gRPC and HTTP alike.

use mr_core::ids::JobId;
use mr_proto::{JobReport, JobState, NodeReport, NodeState};
use mr_scheduler::NodeStatus;
use tokio::sync::watch::Receiver;
use tonic::Status;

use crate::history::{self, Record};
use crate::rm::Rm;

/// What the scheduler cannot give the job, or else a wait that only its AM can see.
pub fn waiting_for(rm: &Rm, job: JobId, record: &Receiver<Record>) -> Option<String> {
    let seen_here = rm.lock().scheduler.waiting_for(job, rm.clock.now());
    seen_here.or_else(|| {
        let report = &record.borrow().report;
        let progress = report.progress.as_ref().filter(|_| report.state() == JobState::Running)?;
        Some(progress.waiting_for.clone()).filter(|what| !what.is_empty())
    })
}

pub fn report(rm: &Rm, job: JobId, record: &mut Receiver<Record>) -> JobReport {
    let report = record.borrow_and_update().report.clone();
    let waiting_for = waiting_for(rm, job, record).filter(|_| !report.state().is_final());
    JobReport { waiting_for: waiting_for.unwrap_or_default(), ..report }
}

pub fn report_with_usage(rm: &Rm, job: JobId, record: &mut Receiver<Record>) -> JobReport {
    let live = rm.lock().scheduler.usage(job, rm.clock.now()).map(history::usage_report);
    let report = report(rm, job, record);
    JobReport { usage: report.usage.or(live), ..report }
}

/// A page of all jobs, oldest first and without counters. Start `from` at 0.
pub async fn next_reports(rm: &Rm, from: &mut u64) -> Result<Option<Vec<JobReport>>, Status> {
    let start = *from;
    let page = rm.read(move |database| database.reports(start)).await?;
    *from = page.next;
    let bring_up_to_date = |stored: JobReport| {
        let job = stored.id.parse().ok().filter(|_| !stored.state().is_final());
        let live = job.and_then(|job| Some((job, rm.lock().jobs.follow(job)?)));
        let mut report = live.map_or(stored, |(job, mut record)| report_with_usage(rm, job, &mut record));
        report.progress.iter_mut().for_each(|progress| progress.counters = Vec::new());
        report
    };
    Ok((!page.items.is_empty()).then(|| page.items.into_iter().map(bring_up_to_date).collect()))
}

/// The jobs that pass the test, newest first, and how many there are in all.
pub async fn find_reports(
    rm: &Rm,
    test: impl Fn(&JobReport) -> bool,
) -> Result<(Vec<JobReport>, usize), Status> {
    let (mut from, mut found, mut known) = (0, Vec::new(), 0);
    while let Some(reports) = next_reports(rm, &mut from).await? {
        known += reports.len();
        found.extend(reports.into_iter().filter(&test));
    }
    found.reverse();
    Ok((found, known))
}

pub fn node_reports(rm: &Rm) -> Vec<NodeReport> {
    rm.lock().scheduler.node_statuses().into_iter().map(node_report).collect()
}

pub fn node_report(node: NodeStatus) -> NodeReport {
    let state = match node {
        NodeStatus { is_lost: true, .. } => NodeState::Lost,
        NodeStatus { is_draining: true, .. } => NodeState::Draining,
        NodeStatus { problem: Some(_), .. } => NodeState::Unhealthy,
        _ => NodeState::Running,
    };
    NodeReport {
        id: node.id.to_string(),
        state: state.into(),
        capacity: Some(node.capacity.into()),
        used: Some(node.used.into()),
        containers: node.containers as u32,
        problem: node.problem.unwrap_or_default(),
        jobs: node.jobs as u32,
        heard_ms: node.heard,
    }
}
