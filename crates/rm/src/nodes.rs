//! The service that NMs call.

use mr_core::ids::NodeId;
use mr_proto::node_message::Message;
use mr_proto::nodes_server::Nodes;
use mr_proto::{self as wire, refusal};
use mr_rpc::HEARTBEAT;
use mr_rpc::replies::{self, Replies, Reply, on_thread};
use mr_scheduler::{NodeMessage, Registration};
use tonic::{Request, Status, Streaming};
use tracing::{debug, warn};

use crate::access::{Permit, Right, identify};
use crate::links::{self, Outbox};
use crate::rm::Rm;

pub struct NodesService(pub Rm);

#[tonic::async_trait]
impl Nodes for NodesService {
    type JoinStream = Replies<wire::NodeCommand>;
    type GetFileStream = Replies<wire::FileChunk>;

    async fn join(&self, request: Request<Streaming<wire::NodeMessage>>) -> Reply<Self::JoinStream> {
        let (outbox, replies) = links::link();
        tokio::spawn(serve_node(self.0.clone(), request.into_inner(), outbox));
        Ok(mr_rpc::link::with_epoch(replies, self.0.clock.started))
    }

    async fn check_token(&self, request: Request<wire::Secret>) -> Reply<wire::Empty> {
        let call = "GET /metrics of a node";
        Permit::new(identify(&self.0, request.get_ref().token.as_bytes(), call)?, Right::Look, call)?;
        Ok(tonic::Response::new(wire::Empty {}))
    }

    async fn get_file(&self, request: Request<wire::JobFile>) -> Reply<Self::GetFileStream> {
        let (rm, file) = (self.0.clone(), request.into_inner());
        Ok(replies::stream(|out| async move {
            let (files, digest) = (rm.files.clone(), file.digest.clone());
            tokio::select! {
                biased;
                never = crate::slow_starts::note_sending(&rm, &digest) => match never {},
                sent = on_thread(move || Ok(files.send(file, &out))) => sent?,
            }
        }))
    }
}

async fn serve_node(rm: Rm, mut inbox: Streaming<wire::NodeMessage>, outbox: Outbox<wire::NodeCommand>) {
    let Ok(Some(first)) = inbox.message().await else { return };
    let (node, registration) = match read_registration(first) {
        Ok(registered) => registered,
        Err(status) => return drop(outbox.try_send(Err(status))),
    };
    if let Err(status) =
        wait_for_id(&rm, &node, &registration).await.and_then(|()| check_user_ids(&rm, &node, &registration))
    {
        return drop(outbox.try_send(Err(status)));
    }
    let stream = rm.step(|state, now| {
        state.scheduler.on_node(&node, registration, now);
        state.alike_nodes.forget(&node);
        state.nodes.open(node.clone(), outbox)
    });
    let status = loop {
        let message = match inbox.message().await {
            Ok(Some(message)) if rm.lock().nodes.is_current(&node, &stream) => read(&node, message),
            _ => break Status::unavailable("the stream has ended"),
        };
        match message {
            Ok(message) => rm.step(|state, now| state.scheduler.on_node(&node, message, now)),
            Err(status) => break status,
        }
    };
    rm.step(|state, now| {
        // The NM may have registered on a new stream before this one was seen to break. Then it is still connected.
        if state.nodes.is_current(&node, &stream) || !state.nodes.is_open(&node) {
            debug!(%node, "node disconnected");
            state.nodes.close(&node, status);
            state.scheduler.on_node(&node, NodeMessage::Disconnected, now);
        }
    });
}

/// Another NM may be connected under this id. After a reboot that one is dead, which its silence will show.
async fn wait_for_id(rm: &Rm, node: &NodeId, registration: &NodeMessage) -> Result<(), Status> {
    let NodeMessage::Register(Registration { incarnation, .. }) = *registration else { return Ok(()) };
    // A last heartbeat may still be on its way.
    let alive_if_after = rm.clock.now() + HEARTBEAT.as_millis() as u64 / 2;
    let rival_heard = || rm.lock().scheduler.rival_heard(node, incarnation);
    while let Some(heard) = rival_heard() {
        if heard > alive_if_after {
            warn!(%node, "refused a second node with this id");
            return Err(refusal(anyhow::anyhow!(
                "another mr-nm is running as {node}\nhint: give each node an address of its own, with --listen or --advertise"
            )));
        }
        tokio::time::sleep(HEARTBEAT / 20).await;
    }
    Ok(())
}

/// A job's files on a shared disk must be its own on every node.
fn check_user_ids(rm: &Rm, node: &NodeId, registration: &NodeMessage) -> Result<(), Status> {
    let NodeMessage::Register(Registration { user_ids: Some(own), .. }) = *registration else {
        return Ok(());
    };
    let Some((other, theirs)) = rm.lock().scheduler.clashing_ids(node, own) else { return Ok(()) };
    warn!(%node, %own, %theirs, "refused a node with another range of user ids");
    Err(refusal(anyhow::anyhow!(
        "this node has --run-as-range {own}, and {other} has {theirs}\nhint: give every node the same range"
    )))
}

fn read_registration(first: wire::NodeMessage) -> Result<(NodeId, NodeMessage), Status> {
    let Some(Message::Register(wire::Registration { node, .. })) = &first.message else {
        return Err(Status::invalid_argument("a node's first message must be its registration"));
    };
    if !mr_rpc::address::with_port(node, 0).is_ok_and(|address| address == *node) {
        return Err(refusal(anyhow::anyhow!(
            "the node's id, {node:?}, is not HOST:PORT\nhint: check its --advertise"
        )));
    }
    Ok((NodeId::new(node), first.try_into().map_err(refusal)?))
}

fn read(node: &NodeId, message: wire::NodeMessage) -> Result<NodeMessage, Status> {
    let message = message.try_into().map_err(refusal)?;
    match &message {
        NodeMessage::Register(_) => {
            return Err(Status::invalid_argument("a node registers once on a stream"));
        }
        NodeMessage::Exited(container, exit) => {
            debug!(job = %container.job, %node, %container, cause = ?exit.cause, "container exited");
        }
        _ => {}
    }
    Ok(message)
}
