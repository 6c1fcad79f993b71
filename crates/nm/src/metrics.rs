//! The node's figures for Prometheus.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use axum::Router;
use axum::http::HeaderMap;
use axum::routing::get;
use mr_core::resources::Resources;
use mr_http::{Metrics, require_token};
use mr_rpc::token::Token;

pub struct Figure(AtomicU64);

impl Figure {
    const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    pub fn add(&self, more: u64) {
        self.0.fetch_add(more, Relaxed);
    }

    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

pub static CONTAINERS: Figure = Figure::new();
pub static USED_MEMORY_MB: Figure = Figure::new();
pub static USED_VCORES: Figure = Figure::new();
pub static IS_HEALTHY: Figure = Figure::new();
pub static LAUNCHED: Figure = Figure::new();
pub static FAILED: Figure = Figure::new();
pub static SHUFFLED_BYTES: Figure = Figure::new();

pub fn routes(token: Token, capacity: Resources) -> Router {
    let answer = async move |headers: HeaderMap| require_token(&token, &headers).map(|()| read(capacity));
    Router::new().route("/metrics", get(answer))
}

fn read(capacity: Resources) -> Metrics {
    let mut metrics = Metrics::new("mr_nm");
    metrics.gauge("healthy", "1 while the node's disk is usable", IS_HEALTHY.get());
    metrics.gauge("memory_bytes", "Memory that the node offers", capacity.memory_mb << 20);
    metrics.gauge("vcores", "Vcores that the node offers", capacity.vcores);
    metrics.gauge("used_memory_bytes", "Memory that its containers hold", USED_MEMORY_MB.get() << 20);
    metrics.gauge("used_vcores", "Vcores that its containers hold", USED_VCORES.get());
    metrics.gauge("containers", "Containers that run now", CONTAINERS.get());
    metrics.counter("launched_containers", "Containers that the RM has sent", LAUNCHED.get());
    metrics.counter(
        "failed_containers",
        "Containers that could not start, crashed or broke a limit",
        FAILED.get(),
    );
    metrics.counter("shuffle_bytes", "Map output sent to other nodes", SHUFFLED_BYTES.get());
    metrics
}
