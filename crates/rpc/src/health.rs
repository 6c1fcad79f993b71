//! gRPC's standard health check, the only service that needs no token.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Result, bail};
use tonic_health::ServingStatus;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus as Answer;
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};

use crate::channel;
use crate::tls::Mismatch;

const ANSWER_LIMIT: Duration = Duration::from_secs(4);
/// A check names a service and no more, and anyone may send one.
const MAX_REQUEST_BYTES: usize = 1024;

static OWN: LazyLock<HealthReporter> = LazyLock::new(HealthReporter::new);

/// A process counts as serving until it says otherwise.
pub async fn set_serving(is_serving: bool) {
    set("", is_serving).await;
}

/// For an RM. A standby is serving, and does not lead.
pub async fn set_leading(leads: bool) {
    set(crate::peers::LEADERS_SERVICE, leads).await;
}

async fn set(service: &str, is_serving: bool) {
    OWN.set_service_status(
        service,
        if is_serving { ServingStatus::Serving } else { ServingStatus::NotServing },
    )
    .await;
}

pub(crate) fn service() -> HealthServer<HealthService> {
    HealthServer::new(HealthService::from_health_reporter(OWN.clone()))
        .max_decoding_message_size(MAX_REQUEST_BYTES)
}

/// Succeeds if the daemon at `address` is serving.
pub async fn check(address: &str) -> Result<()> {
    let mut client = HealthClient::new(channel::without_token(address)?);
    let cause = match tokio::time::timeout(ANSWER_LIMIT, client.check(HealthCheckRequest::default())).await {
        Ok(Ok(answer)) if answer.get_ref().status() == Answer::Serving => return Ok(()),
        Ok(Ok(_)) => bail!(
            "{address} is not serving yet\nhint: an NM serves once it has registered; its log says what it waits for"
        ),
        Ok(Err(status)) => match crate::tls::mismatch(address, &status).await {
            Some(Mismatch::Other(cause)) => bail!("cannot talk to {address}: {cause}"),
            _ => channel::describe(&status),
        },
        Err(_) => format!("no answer within {} s", ANSWER_LIMIT.as_secs()),
    };
    bail!("cannot reach {address}: {cause}\nhint: check the address, and that mr-rm or mr-nm runs there")
}
