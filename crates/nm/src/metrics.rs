//! The node's figures for Prometheus.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use axum::Router;
use axum::http::HeaderMap;
use axum::routing::get;
use mr_core::resources::Resources;
use mr_http::{Metrics, Refusal, presented_token};
use mr_proto::Secret;
use mr_proto::nodes_client::NodesClient;
use mr_rpc::channel;
use mr_rpc::token::Token;
use tonic::Status;

pub static CONTAINERS: AtomicU64 = AtomicU64::new(0);
pub static USED_MEMORY_MB: AtomicU64 = AtomicU64::new(0);
pub static USED_VCORES: AtomicU64 = AtomicU64::new(0);
pub static IS_HEALTHY: AtomicU64 = AtomicU64::new(0);
pub static LAUNCHED: AtomicU64 = AtomicU64::new(0);
pub static FAILED: AtomicU64 = AtomicU64::new(0);
pub static FAILED_ATTEMPTS: AtomicU64 = AtomicU64::new(0);
pub static SHUFFLED_BYTES: AtomicU64 = AtomicU64::new(0);

pub fn routes(rm: &str, token: Token, capacity: Resources) -> Result<Router, Status> {
    let rm = mr_rpc::client!(NodesClient, channel::connect(rm, &token)?);
    let answer = async move |headers: HeaderMap| {
        let presented = presented_token(&headers)?;
        // Only the RM knows users' tokens.
        if !token.matches(presented.as_bytes()) {
            let user = Token::new(&presented, "the request").ok().filter(|token| token.user().is_some());
            user.ok_or_else(|| Status::unauthenticated("the token is wrong"))?;
            rm.clone().check_token(Secret { token: presented }).await?;
        }
        Ok::<_, Refusal>(read(capacity))
    };
    Ok(Router::new().route("/metrics", get(answer)))
}

fn read(capacity: Resources) -> Metrics {
    let mut metrics = Metrics::new("mr_nm");
    metrics.gauge("healthy", "1 while the node's disk is usable", IS_HEALTHY.load(Relaxed));
    metrics.gauge("memory_bytes", "Memory that the node offers", capacity.memory_mb << 20);
    metrics.gauge("vcores", "Vcores that the node offers", capacity.vcores);
    metrics.gauge("used_memory_bytes", "Memory that its containers hold", USED_MEMORY_MB.load(Relaxed) << 20);
    metrics.gauge("used_vcores", "Vcores that its containers hold", USED_VCORES.load(Relaxed));
    metrics.gauge("containers", "Containers that run now", CONTAINERS.load(Relaxed));
    metrics.counter("launched_containers", "Containers that the RM has sent", LAUNCHED.load(Relaxed));
    let failed = FAILED.load(Relaxed);
    metrics.counter("failed_containers", "Containers that could not start, crashed or broke a limit", failed);
    metrics.counter("failed_attempts", "Attempts of tasks that failed here", FAILED_ATTEMPTS.load(Relaxed));
    metrics.counter("shuffle_bytes", "Map output sent to other nodes", SHUFFLED_BYTES.load(Relaxed));
    metrics
}
