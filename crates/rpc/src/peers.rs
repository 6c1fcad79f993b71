//! The way to one process, or to whichever of several RMs leads.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use tonic::body::Body;
use tonic::codegen::http::{Request, Response};
use tonic::transport::{Channel, Error};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tower::{Service, ServiceExt};

/// By gRPC's health check, only the leader serves this.
pub(crate) const LEADERS_SERVICE: &str = "mr.v1.Jobs";
/// For how long after being found a leader is called with no new search.
const TRUSTED_FOR: Duration = Duration::from_millis(500);
/// How long a search waits for the others once one has said that it does not lead, and how long in all.
const LATENESS_LIMIT: Duration = Duration::from_secs(1);
const SEARCH_LIMIT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Peers {
    channels: Arc<[Channel]>,
    leader: Arc<Mutex<Option<(usize, Instant)>>>,
}

impl Peers {
    pub(crate) fn new(channels: Vec<Channel>) -> Self {
        Self { channels: channels.into(), leader: Arc::default() }
    }

    fn known_leader(&self) -> std::sync::MutexGuard<'_, Option<(usize, Instant)>> {
        self.leader.lock().expect("nothing panics under this lock")
    }

    /// All are asked at once, since one that is frozen never answers. With no leader, it gives the one that can best say why.
    async fn search(&self) -> usize {
        let ask = async |place: usize| {
            let request = HealthCheckRequest { service: LEADERS_SERVICE.into() };
            let answer = HealthClient::new(self.channels[place].clone()).check(request).await;
            (place, answer.map(|answer| answer.get_ref().status() == ServingStatus::Serving))
        };
        let mut answers: FuturesUnordered<_> = (0..self.channels.len()).map(ask).collect();
        let (mut standby, mut failed, mut deadline) =
            (None, None, tokio::time::Instant::now() + SEARCH_LIMIT);
        while let Ok(Some((place, leads))) = tokio::time::timeout_at(deadline, answers.next()).await {
            match leads {
                Ok(true) => return self.known_leader().insert((place, Instant::now())).0,
                Ok(false) => {
                    (standby, deadline) =
                        (Some(place), deadline.min(tokio::time::Instant::now() + LATENESS_LIMIT))
                }
                Err(_) => failed = Some(place),
            }
        }
        standby.or(failed).unwrap_or(0)
    }
}

impl Service<Request<Body>> for Peers {
    type Response = Response<Body>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Response<Body>, Error>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let this = self.clone();
        Box::pin(async move {
            let known = this.known_leader().filter(|(_, found)| found.elapsed() < TRUSTED_FOR);
            let place = match known {
                _ if this.channels.len() == 1 => 0,
                Some((place, _)) => place,
                None => this.search().await,
            };
            this.channels[place].clone().oneshot(request).await.inspect_err(|_| *this.known_leader() = None)
        })
    }
}
