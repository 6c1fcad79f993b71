//! YARN's REST API, as far as it has a meaning here.

use std::time::Duration;

use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::routing::{MethodRouter, get};
use axum::{Json, Router};
use mr_core::ids::JobId;
use mr_core::resources::Resources;
use mr_http::Refusal;
use mr_os::process::now;
use mr_proto::event::Subject;
use mr_proto::yarn::{APPLICATION_STATES, APPLICATION_TYPE, HADOOP_VERSION, NODE_STATES};
use mr_proto::{Event, JobReport, NodeReport, NodeState};
use mr_scheduler::QueueStatus;
use serde_json::{Value, json};
use tonic::Status;

use super::app_filter::{self, AllowedValues};
use super::overview::Overview;
use super::requests::{Answer, Query, bad_body, bad_request};
use crate::access::Permit;
use crate::followed_job::FollowedJob;
use crate::live_jobs::STARTED;
use crate::reports::{find_reports, node_reports};
use crate::rm::Rm;
use crate::web_ui::job_url;

/// Most kills take less, and are then answered with the final state.
const KILL_WAIT: Duration = Duration::from_secs(1);
/// Words in YARN's routes that have no counterpart, and why.
const UNSUPPORTED: [(&[&str], &str); 5] = [
    (
        &["reservation", "activities", "app-activities", "signal", "containers", "get-node-labels"],
        "it has no reservations, activities, labels or signals, and lists no containers",
    ),
    (&["new-application", "apps"], "jobs are submitted with `mr-client submit`"),
    (
        &["queue", "priority", "timeout", "timeouts"],
        "a job keeps its queue and its priority, and has no timeout",
    ),
    (&["delegation-token"], "tokens are made with `mr-client token create`"),
    (&["scheduler-conf"], "queues are set in the RM's --config file"),
];

type Parameters = Query<app_filter::Parameters>;

pub fn routes() -> Router<Rm> {
    let routes = [
        ("", get(info)),
        ("/info", get(info)),
        ("/metrics", get(metrics)),
        ("/scheduler", get(scheduler)),
        ("/apps", get(apps)),
        ("/apps/new-application", MethodRouter::new()),
        ("/apps/{job}", get(app)),
        ("/apps/{job}/state", get(async |mut job: FollowedJob| state_of(&job.report())).put(kill)),
        ("/apps/{job}/queue", get(async |mut job: FollowedJob| Json(json!({ "queue": job.report().queue })))),
        ("/apps/{job}/appattempts", get(attempts)),
        ("/appstatistics", get(statistics)),
        ("/nodes", get(nodes)),
        ("/nodes/{node}", get(node)),
    ];
    let mut all = Router::new();
    for (path, route) in routes {
        all = all
            .route(&format!("/ws/v1/cluster{path}/"), route.clone())
            .route(&format!("/ws/v1/cluster{path}"), route);
    }
    all
}

pub fn unsupported(method: &Method, uri: &Uri) -> Refusal {
    let reason_for =
        |word| UNSUPPORTED.iter().find(|(words, _)| words.contains(&word)).map(|(_, reason)| *reason);
    // Below an application, `apps` itself tells nothing.
    let words = uri.path().split('/').rev().filter(|word| !word.is_empty());
    let mut words = words.enumerate().filter(|(from_end, word)| *word != "apps" || *from_end == 0);
    let Some(reason) = words.find_map(|(_, word)| reason_for(word)) else {
        return Status::not_found(format!(
            "there is no {method} {}\nhint: docs/web.md lists the routes",
            uri.path()
        ))
        .into();
    };
    Status::unimplemented(format!("mr does not offer {method} {}: {reason}", uri.path())).into()
}

async fn info(State(rm): State<Rm>) -> Json<Value> {
    Json(json!({ "clusterInfo": {
        "id": rm.clock.started,
        "startedOn": rm.clock.started,
        "state": "STARTED",
        "haState": "ACTIVE",
        "resourceManagerVersion": mr_core::VERSION,
        "hadoopVersion": HADOOP_VERSION,
    }}))
}

async fn metrics(State(rm): State<Rm>) -> Json<Value> {
    let overview = Overview::of(&rm);
    let Overview { capacity, used, totals, .. } = overview;
    Json(json!({ "clusterMetrics": {
        "appsSubmitted": totals.submitted,
        "appsCompleted": totals.succeeded,
        "appsPending": overview.over_queues(|queue| queue.waiting_jobs),
        "appsRunning": overview.over_queues(|queue| queue.running_jobs),
        "appsFailed": totals.failed,
        "appsKilled": totals.killed,
        "reservedMB": 0,
        "availableMB": capacity.memory_mb.saturating_sub(used.memory_mb),
        "allocatedMB": used.memory_mb,
        "totalMB": capacity.memory_mb,
        "reservedVirtualCores": 0,
        "availableVirtualCores": capacity.vcores.saturating_sub(used.vcores),
        "allocatedVirtualCores": used.vcores,
        "totalVirtualCores": capacity.vcores,
        "containersAllocated": overview.containers,
        "containersReserved": 0,
        "containersPending": overview.over_queues(|queue| queue.wanted_containers),
        "totalNodes": overview.nodes.len(),
        "activeNodes": overview.nodes_that_are(NodeState::Running),
        "lostNodes": overview.nodes_that_are(NodeState::Lost),
        "unhealthyNodes": overview.nodes_that_are(NodeState::Unhealthy) + overview.nodes_that_are(NodeState::Resting),
        "decommissioningNodes": overview.nodes_that_are(NodeState::Draining),
        "decommissionedNodes": 0,
        "rebootedNodes": 0,
    }}))
}

/// A queue's capacity is its weight's part of all the weights.
async fn scheduler(State(rm): State<Rm>) -> Json<Value> {
    let overview = Overview::of(&rm);
    let percent = |part: u64, whole: u64| 100.0 * part.min(whole) as f64 / whole.max(1) as f64;
    let memory = |part: Resources| percent(part.memory_mb, overview.capacity.memory_mb);
    let vcores = |part: Resources| percent(part.vcores, overview.capacity.vcores);
    let describe = |name: &str, capacity: f64, used: Resources, max: f64, jobs: usize| {
        let used = memory(used).max(vcores(used));
        json!({
            "type": "capacityScheduler",
            "queueName": name,
            "capacity": capacity,
            "usedCapacity": 100.0 * used / capacity,
            "maxCapacity": max,
            "numApplications": jobs,
            "capacities": { "queueCapacitiesByPartition": [
                { "partitionName": "", "capacity": capacity, "absoluteCapacity": capacity, "absoluteUsedCapacity": used }
            ]},
        })
    };
    let weights = overview.queues.iter().map(|queue| queue.config.weight).sum();
    let jobs = |queue: &QueueStatus| queue.waiting_jobs + queue.running_jobs;
    let leaf = |queue: &QueueStatus| {
        let max = memory(queue.config.cap).min(vcores(queue.config.cap));
        let capacity = percent(queue.config.weight, weights);
        let mut leaf = describe(&queue.name, capacity, queue.used, max, jobs(queue));
        let own_fields = [
            ("type", json!("capacitySchedulerLeafQueueInfo")),
            ("state", json!("RUNNING")),
            ("queuePath", json!(format!("root.{}", queue.name))),
            ("absoluteCapacity", json!(capacity)),
            ("absoluteMaxCapacity", json!(max)),
            ("absoluteUsedCapacity", json!(memory(queue.used).max(vcores(queue.used)))),
            ("resourcesUsed", json!({ "memory": queue.used.memory_mb, "vCores": queue.used.vcores })),
            ("numActiveApplications", json!(queue.running_jobs)),
            ("numPendingApplications", json!(queue.waiting_jobs)),
            ("pendingContainers", json!(queue.wanted_containers)),
        ];
        own_fields.into_iter().for_each(|(name, value)| leaf[name] = value);
        leaf
    };
    let mut root = describe("root", 100.0, overview.used, 100.0, overview.over_queues(jobs));
    root["queues"] = json!({ "queue": Value::from_iter(overview.queues.iter().map(leaf)) });
    Json(json!({ "scheduler": { "schedulerInfo": root } }))
}

fn describe_app(job: &JobReport, origin: &str) -> Value {
    let (usage, url) = (job.usage.unwrap_or_default(), job_url(origin, &job.id));
    let (held, has_ended) = (usage.held.unwrap_or_default(), job.state().is_final());
    json!({
        "id": job.application_id(),
        "user": job.user,
        "name": job.name,
        "queue": job.queue,
        "state": job.yarn_state(),
        "finalStatus": job.final_status(),
        "progress": 100.0 * job.yarn_progress(),
        "trackingUI": if has_ended { "History" } else { "ApplicationMaster" },
        "trackingUrl": url,
        "diagnostics": job.yarn_diagnostics(),
        "clusterId": job.id.parse::<JobId>().ok().map(|id| id.cluster),
        "applicationType": APPLICATION_TYPE,
        "applicationTags": job.tags.join(","),
        "priority": job.priority,
        "startedTime": job.submitted_ms,
        "finishedTime": job.finished_ms,
        "elapsedTime": if has_ended { job.finished_ms } else { now() }.saturating_sub(job.submitted_ms),
        "amContainerLogs": url,
        "amHostHttpAddress": "",
        "allocatedMB": held.memory_mb,
        "allocatedVCores": held.vcores,
        "runningContainers": usage.containers,
        "memorySeconds": usage.memory_mb_seconds,
        "vcoreSeconds": usage.vcore_seconds,
    })
}

async fn apps(
    State(rm): State<Rm>,
    permit: Permit,
    headers: HeaderMap,
    Query(parameters): Parameters,
) -> Answer {
    let (passes, limit) = app_filter::parse(&parameters).map_err(bad_request)?;
    let (origin, (found, _)) =
        (rm.web_ui.origin_for_page(&headers), find_reports(&rm, &permit, passes).await?);
    let apps = found.iter().take(limit).map(|job| describe_app(job, &origin));
    Ok(Json(json!({ "apps": { "app": Value::from_iter(apps) } })))
}

async fn app(headers: HeaderMap, mut job: FollowedJob) -> Json<Value> {
    Json(json!({ "app": describe_app(&job.report_with_usage(), &job.rm.web_ui.origin_for_page(&headers)) }))
}

fn state_of(job: &JobReport) -> Json<Value> {
    Json(json!({ "state": job.yarn_state() }))
}

async fn kill(
    permit: Permit,
    mut job: FollowedJob,
    body: Result<Bytes, BytesRejection>,
) -> Result<(StatusCode, Json<Value>), Refusal> {
    let body = body.map_err(|error| bad_body(error.status(), error.body_text()))?;
    let wanted = serde_json::from_slice::<Value>(&body).ok();
    if wanted.is_none_or(|wanted| wanted["state"] != "KILLED") {
        return Err(bad_request(
            "a job's state can only be set to KILLED\nhint: send {\"state\":\"KILLED\"}",
        ));
    }
    let by = permit.caller.user().map(|name| format!(" by {name}")).unwrap_or_default();
    tokio::time::timeout(KILL_WAIT, job.kill(&format!("killed{by} from the web UI or the REST API")))
        .await
        .unwrap_or(Ok(()))?;
    let report = job.report();
    Ok((if report.state().is_final() { StatusCode::OK } else { StatusCode::ACCEPTED }, state_of(&report)))
}

async fn attempts(headers: HeaderMap, job: FollowedJob) -> Answer {
    let url = job_url(&job.rm.web_ui.origin_for_page(&headers), &job.id.to_string());
    let describe = |start: &Event| {
        json!({
            "id": start.container.parse::<mr_core::ids::ContainerId>().ok().map(|master| master.master_attempt),
            "startTime": start.time_ms,
            "containerId": start.container,
            "nodeId": start.node,
            "nodeHttpAddress": "",
            "logsLink": format!("{url}/logs/{}", start.container),
        })
    };
    let is_start = |event: &&Event| matches!(&event.subject, Some(Subject::Job(what)) if what == STARTED);
    let (mut position, mut attempts) = (0, Vec::new());
    while let Some(events) = job.next_events(&mut position).await? {
        attempts.extend(events.iter().filter(is_start).map(describe));
    }
    Ok(Json(json!({ "appAttempts": { "appAttempt": attempts } })))
}

async fn statistics(State(rm): State<Rm>, permit: Permit, Query(parameters): Parameters) -> Answer {
    let states = AllowedValues::among(&parameters, "states", &APPLICATION_STATES).map_err(bad_request)?;
    let types = AllowedValues::of(&parameters, "applicationTypes");
    let (jobs, _) = find_reports(&rm, &permit, |_| true).await?;
    let mut items = Vec::new();
    for state in APPLICATION_STATES.into_iter().filter(|state| states.allow(state)) {
        let count = jobs.iter().filter(|job| job.yarn_state() == state).count();
        for kind in if types.0.is_empty() { vec!["*".into()] } else { types.0.clone() } {
            let count = if kind == "*" || kind == APPLICATION_TYPE { count } else { 0 };
            items.push(json!({ "state": state, "type": kind.to_lowercase(), "count": count }));
        }
    }
    Ok(Json(json!({ "appStatInfo": { "statItem": items } })))
}

fn describe_node(node: &NodeReport) -> Value {
    let (capacity, used) = (node.capacity.unwrap_or_default(), node.used.unwrap_or_default());
    json!({
        "id": node.id,
        "rack": node.rack,
        "state": node.state().yarn_name(),
        "nodeHostName": node.id.rsplit_once(':').map(|(host, _)| host),
        "nodeHTTPAddress": "",
        "lastHealthUpdate": node.heard_ms,
        "version": mr_core::VERSION,
        "healthReport": node.problem,
        "numContainers": node.containers,
        "usedMemoryMB": used.memory_mb,
        "availMemoryMB": capacity.memory_mb.saturating_sub(used.memory_mb),
        "usedVirtualCores": used.vcores,
        "availableVirtualCores": capacity.vcores.saturating_sub(used.vcores),
    })
}

async fn nodes(State(rm): State<Rm>, Query(parameters): Parameters) -> Answer {
    let states = AllowedValues::among(&parameters, "states", &NODE_STATES).map_err(bad_request)?;
    let nodes = node_reports(&rm);
    let wanted = nodes.iter().filter(|node| states.allow(node.state().yarn_name()));
    Ok(Json(json!({ "nodes": { "node": Value::from_iter(wanted.map(describe_node)) } })))
}

async fn node(State(rm): State<Rm>, Path(id): Path<String>) -> Answer {
    let node = node_reports(&rm).into_iter().find(|node| node.id == id);
    let node = node.ok_or_else(|| Status::not_found(format!("the RM knows no node {id:?}")))?;
    Ok(Json(json!({ "node": describe_node(&node) })))
}
