//! The queues as they are shown, and the reading of their settings again.

use std::convert::Infallible;

use mr_core::properties::Properties;
use mr_proto::{QueueReport, refusal};
use mr_rpc::flags::CommonFlags;
use mr_rpc::replies::on_thread;
use mr_scheduler::{Config, QueueStatus};
use tokio::signal::unix::Signal;
use tonic::Status;
use tracing::{info, warn};

use crate::rm::Rm;

pub fn config_of(properties: &Properties) -> anyhow::Result<Config> {
    properties.check_spelling()?;
    Ok(Config::new(properties)?)
}

pub fn read_again(settings: &CommonFlags) -> anyhow::Result<Config> {
    config_of(&settings.properties(&[], &[])?)
}

pub fn reports(rm: &Rm) -> Vec<QueueReport> {
    let queues = rm.lock().scheduler.queue_statuses();
    let weights: u64 = queues.iter().map(|queue| queue.config.weight).sum();
    let capped = |cap: u64| (cap != u64::MAX).then_some(cap);
    let report =
        |QueueStatus { name, config, used, waiting_jobs, running_jobs, waiting_users, .. }| QueueReport {
            name,
            weight: config.weight,
            share: config.weight as f64 / weights as f64,
            max_memory_mb: capped(config.cap.memory_mb),
            max_vcores: capped(config.cap.vcores),
            used: Some(used.into()),
            running_jobs: running_jobs as u64,
            waiting_jobs: waiting_jobs as u64,
            users: config.users,
            preempt_after_seconds: config.preempt_after.map(|ms| ms / 1000),
            waiting_users: waiting_users.into_iter().collect(),
        };
    queues.into_iter().map(report).collect()
}

pub async fn reload(rm: &Rm, by: &str) -> Result<(), Status> {
    let settings = rm.settings.clone();
    let result = on_thread(move || read_again(&settings)).await.and_then(|config| {
        rm.step(|state, now| state.scheduler.reload_queues(config, now))
            .map_err(|cause| refusal(anyhow::anyhow!(cause)))
    });
    match &result {
        Ok(()) => info!(by, "queues reloaded"),
        Err(status) => warn!(by, reason = status.message(), "queues not reloaded, and stay as they were"),
    }
    result
}

pub async fn reload_on(rm: &Rm, mut hang_ups: Signal) -> Infallible {
    while hang_ups.recv().await.is_some() {
        let _ = reload(rm, "SIGHUP").await;
    }
    std::future::pending().await
}
