//! Asking the nodes which paths they share with a client, or with the RM.

use std::time::Duration;

use mr_proto::node_data_client::NodeDataClient;
use mr_proto::sharing_server::Sharing;
use mr_proto::{Findings, ProbeRequest};
use mr_rpc::auth::Caller;
use mr_rpc::sharing::{MAX_PROBED, common};
use mr_rpc::{channel, client};
use tokio::task::JoinSet;
use tonic::{Request, Response, Status};

use crate::rm::Rm;

/// A node that takes longer has no say.
const ANSWER_LIMIT: Duration = Duration::from_secs(2);

pub struct SharingService(pub Rm);

#[tonic::async_trait]
impl Sharing for SharingService {
    async fn probe(&self, request: Request<ProbeRequest>) -> Result<Response<Findings>, Status> {
        Caller::of(&request)?.require_owner()?;
        if request.get_ref().inputs.len() > MAX_PROBED {
            return Err(Status::invalid_argument(format!("a probe may name at most {MAX_PROBED} inputs")));
        }
        Ok(Response::new(ask_nodes(&self.0, request.into_inner()).await))
    }
}

pub async fn ask_nodes(rm: &Rm, request: ProbeRequest) -> Findings {
    let nodes = rm.lock().scheduler.node_statuses().into_iter().map(|node| node.id);
    let mut calls = JoinSet::new();
    for node in nodes.filter(|node| rm.lock().nodes.is_open(node)) {
        let (request, token) = (request.clone(), rm.token.clone());
        calls.spawn(async move {
            let call = async {
                client!(NodeDataClient, channel::connect(node.address(), &token)?).probe(request).await
            };
            let answer = tokio::time::timeout(ANSWER_LIMIT, call).await;
            let answer = answer.unwrap_or_else(|_| Err(Status::deadline_exceeded("no answer")));
            answer.map_err(|status| format!("{node}: {}", channel::describe(&status)))
        });
    }
    let answers = calls.join_all().await;
    let failure = answers.iter().find_map(|answer| answer.as_ref().err().cloned()).unwrap_or_default();
    let findings = answers.into_iter().flatten().map(Response::into_inner).reduce(common);
    Findings { failure, ..findings.unwrap_or_default() }
}
