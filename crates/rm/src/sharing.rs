//! Asking the nodes which paths they share with a client, or with the RM.

use std::time::Duration;

use mr_core::ids::NodeId;
use mr_proto::node_data_client::NodeDataClient;
use mr_proto::sharing_server::Sharing;
use mr_proto::{Findings, ProbeRequest};
use mr_rpc::sharing::{MAX_PROBED, common};
use mr_rpc::{channel, client};
use mr_scheduler::Refusal;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};
use tonic::{Request, Response, Status};

use crate::access::Permit;
use crate::rm::Rm;

/// A node has no say if it takes longer than the first, or this much longer than another node.
const ANSWER_LIMIT: Duration = Duration::from_secs(10);
const LATENESS_LIMIT: Duration = Duration::from_secs(2);

pub struct SharingService(pub Rm);

#[tonic::async_trait]
impl Sharing for SharingService {
    async fn probe(&self, request: Request<ProbeRequest>) -> Result<Response<Findings>, Status> {
        let needs_isolation = Permit::of(&request)?.caller.user().is_some();
        if request.get_ref().inputs.len() > MAX_PROBED {
            return Err(Status::invalid_argument(format!("a probe may name at most {MAX_PROBED} inputs")));
        }
        let none_isolates = || {
            let nodes = self.0.lock().scheduler.node_statuses(self.0.clock.now());
            !nodes.is_empty() && !nodes.iter().any(|node| node.isolates_jobs)
        };
        if needs_isolation && none_isolates() {
            return Err(Status::failed_precondition(Refusal::NoIsolation.to_string()));
        }
        Ok(Response::new(ask_nodes(&self.0, request.into_inner(), needs_isolation).await))
    }
}

/// Asks those that could run such a job.
pub async fn ask_nodes(rm: &Rm, request: ProbeRequest, needs_isolation: bool) -> Findings {
    loop {
        let picked = {
            let state = &mut *rm.lock();
            let nodes = state
                .scheduler
                .node_statuses(rm.clock.now())
                .into_iter()
                .filter(|node| node.isolates_jobs || !needs_isolation)
                .map(|node| node.id);
            let nodes: Vec<_> = nodes.filter(|node| state.nodes.is_open(node)).collect();
            state.alike_nodes.pick(&request, &nodes, rm.clock.now())
        };
        let (answers, failure) = ask(rm, &request, picked).await;
        if rm.lock().alike_nodes.learn(&request, &answers, rm.clock.now()) {
            let findings = answers.into_iter().map(|(_, found)| found).reduce(common);
            return Findings { failure, ..findings.unwrap_or_default() };
        }
    }
}

/// Also tells why one of the nodes did not answer.
async fn ask(rm: &Rm, request: &ProbeRequest, mut silent: Vec<NodeId>) -> (Vec<(NodeId, Findings)>, String) {
    let mut calls = JoinSet::new();
    for node in silent.clone() {
        let (request, token) = (request.clone(), rm.token.clone());
        calls.spawn(async move {
            let call = async {
                client!(NodeDataClient, channel::connect(node.address(), &token)?).probe(request).await
            };
            (call.await, node)
        });
    }
    let (mut answers, mut failure, mut deadline) = (Vec::new(), None, Instant::now() + ANSWER_LIMIT);
    while let Ok(Some(Ok((answer, node)))) = timeout_at(deadline, calls.join_next()).await {
        silent.retain(|other| *other != node);
        match answer {
            Ok(found) => {
                deadline = deadline.min(Instant::now() + LATENESS_LIMIT);
                answers.push((node, found.into_inner()));
            }
            Err(status) => failure = Some(format!("{node}: {}", channel::describe(&status))),
        }
    }
    (answers, failure.or_else(|| Some(format!("{}: no answer", silent.first()?))).unwrap_or_default())
}
