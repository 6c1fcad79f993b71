//! What the pages ask for. It is theirs alone, and changes with them.

use axum::extract::{Path, State};
use axum::http::{HeaderMap, header};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use mr_core::diagnostic::Diagnostic;
use mr_core::ids::AttemptId;
use mr_core::properties::{REDACTED, definition};
use mr_http::Refusal;
use mr_os::process::now;
use mr_proto::{JobReport, JobState, NodeReport, json as shapes};
use serde::Deserialize;
use serde_json::{Value, json};

use super::overview::Overview;
use super::requests::{Answer, Query};
use crate::access::Permit;
use crate::details;
use crate::followed_job::FollowedJob;
use crate::redaction::is_hidden;
use crate::reports::find_reports;
use crate::rm::Rm;

const MAX_LISTED_JOBS: usize = 200;
/// Starts the tag that the jobs of one Python pipeline share.
const PIPELINE_TAG: &str = "pipeline-";

pub fn routes() -> Router<Rm> {
    Router::new()
        .route("/api/cluster", get(cluster))
        .route("/api/jobs", get(jobs))
        .route("/api/jobs/{job}", get(job))
        .route("/api/jobs/{job}/settings", get(settings))
        .route("/api/jobs/{job}/details", get(details))
        .route("/api/jobs/{job}/events", get(events))
        .route("/api/jobs/{job}/logs/{name}", get(log))
}

async fn cluster(State(rm): State<Rm>, permit: Permit, headers: HeaderMap) -> Json<Value> {
    let (overview, web_ui) = (Overview::of(&rm), &rm.web_ui);
    let node = |node: &NodeReport| {
        let mut object = shapes::node(node);
        object["heard_ms"] = node.heard_ms.into();
        object
    };
    Json(json!({
        "version": mr_core::VERSION,
        "user": permit.caller.user(),
        "now_ms": rm.clock.now(),
        "started_ms": rm.clock.started,
        "rm": web_ui.rm_for_page(&headers),
        "uses_tls": web_ui.scheme == "https",
        "memory_mb": overview.capacity.memory_mb,
        "vcores": overview.capacity.vcores,
        "used_memory_mb": overview.used.memory_mb,
        "used_vcores": overview.used.vcores,
        "containers": overview.containers,
        "waiting_jobs": overview.over_queues(|queue| queue.waiting_jobs),
        "running_jobs": overview.over_queues(|queue| queue.running_jobs),
        "queues": Value::from_iter(crate::queues::reports(&rm).iter().map(shapes::queue)),
        "nodes": Value::from_iter(overview.nodes.iter().map(node)),
    }))
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Search {
    q: String,
    state: String,
    tag: Option<String>,
    offset: usize,
    limit: Option<usize>,
}

async fn jobs(State(rm): State<Rm>, permit: Permit, Query(search): Query<Search>) -> Answer {
    let text = search.q.trim().to_lowercase();
    let matches = |job: &JobReport| {
        let fields = [&job.id, &job.application_id(), &job.name, &job.user, &job.queue];
        (search.state.is_empty() || search.state == job.state().name())
            && search.tag.as_ref().is_none_or(|tag| job.tags.contains(tag))
            && fields.iter().any(|field| field.to_lowercase().contains(&text))
    };
    let (found, known) = find_reports(&rm, &permit, matches).await?;
    let page = found.iter().skip(search.offset).take(search.limit.unwrap_or(usize::MAX).min(MAX_LISTED_JOBS));
    let jobs = Value::from_iter(page.map(shapes::job));
    Ok(Json(json!({ "now_ms": now(), "known": known, "matching": found.len(), "jobs": jobs })))
}

async fn job(mut job: FollowedJob) -> Json<Value> {
    let report = job.report_with_usage();
    let (mut object, has_failed) = (shapes::job(&report), report.state() == JobState::Failed);
    let (progress, usage) = (report.progress.unwrap_or_default(), report.usage.unwrap_or_default());
    let (culprit, held) = (progress.culprit.unwrap_or_default(), usage.held.unwrap_or_default());
    let failure =
        culprit.failure.and_then(|failure| Diagnostic::try_from(failure).ok()).filter(|_| has_failed);
    object["diagnostics_without_stderr"] = failure.map(|failure| failure.without_stderr().to_string()).into();
    object["now_ms"] = now().into();
    object["pipeline"] = report.tags.into_iter().find(|tag| tag.starts_with(PIPELINE_TAG)).into();
    object["culprit"] = culprit.attempt.map(|attempt| AttemptId::from(attempt).name(job.id)).into();
    object["uber_conditions"] =
        progress.uber_conditions.iter().map(|one| json!({ "holds": one.holds, "text": one.text })).collect();
    object["usage"] = json!({
        "containers": usage.containers,
        "memory_mb": held.memory_mb,
        "vcores": held.vcores,
        "memory_mb_seconds": usage.memory_mb_seconds,
        "vcore_seconds": usage.vcore_seconds,
    });
    Json(object)
}

async fn details(job: FollowedJob) -> Answer {
    Ok(Json(shapes::with_details(json!({}), Some(&details::of(&job).await?))))
}

async fn settings(job: FollowedJob) -> Answer {
    let spec = details::shown_spec(&job).await?;
    let property = |(key, value): (&String, &String)| {
        let value = (!is_hidden(key, &spec.properties)).then_some(value.as_str());
        let default = definition(key).map(|row| row.default);
        (key != REDACTED.key() && (value.is_none() || value != default))
            .then(|| json!({ "key": key, "value": value, "default": default }))
    };
    Ok(Json(json!({ "properties": Value::from_iter(spec.properties.iter().filter_map(property)) })))
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Position {
    from: u64,
    node: Option<String>,
}

async fn events(job: FollowedJob, Query(Position { from, .. }): Query<Position>) -> Answer {
    let total = job.record.borrow().events;
    let mut next = from.min(total);
    let events = job.next_events(&mut next).await?.unwrap_or_default();
    let events = Value::from_iter(events.iter().map(shapes::event));
    Ok(Json(json!({ "events": events, "next": next, "total": total.max(next) })))
}

async fn log(
    job: FollowedJob,
    Path((_, name)): Path<(String, String)>,
    Query(Position { from, node }): Query<Position>,
) -> Result<impl IntoResponse, Refusal> {
    let chunk = crate::logs::read_chunk(&job, node.as_deref(), &name, from).await?;
    let (len, data) = chunk.map_or((from, Vec::new()), |chunk| (chunk.log_len, chunk.data));
    Ok(([("x-log-bytes", len.to_string())], [(header::CONTENT_TYPE, "application/octet-stream")], data))
}
