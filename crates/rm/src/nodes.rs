//! The service that NMs call.

use std::str::FromStr;

use mr_core::ids::{BadId, NodeId};
use mr_proto::node_command::Command;
use mr_proto::node_message::Message;
use mr_proto::nodes_server::Nodes;
use mr_proto::{self as wire, Empty};
use mr_rpc::auth::Caller;
use mr_scheduler::{Launch, NodeCommand, NodeMessage, Registration};
use tonic::{Request, Response, Status, Streaming};
use tracing::debug;

use crate::links::{self, Outbox, Replies};
use crate::state::{Rm, State};

#[tonic::async_trait]
impl Nodes for Rm {
    type JoinStream = Replies<wire::NodeCommand>;
    type GetFileStream = Replies<wire::FileChunk>;

    async fn join(
        &self,
        request: Request<Streaming<wire::NodeMessage>>,
    ) -> Result<Response<Self::JoinStream>, Status> {
        Caller::of(&request)?.require_owner()?;
        let (outbox, replies) = links::link();
        tokio::spawn(self.clone().serve_node(request.into_inner(), outbox));
        Ok(replies)
    }

    async fn get_file(
        &self,
        request: Request<wire::JobFile>,
    ) -> Result<Response<Self::GetFileStream>, Status> {
        Caller::of(&request)?.require_owner()?;
        Ok(links::stream(|out| self.clone().send_file(request.into_inner(), out)))
    }
}

impl Rm {
    async fn serve_node(self, mut inbox: Streaming<wire::NodeMessage>, outbox: Outbox<wire::NodeCommand>) {
        let Ok(Some(first)) = inbox.message().await else { return };
        let (node, registration) = match read_registration(first) {
            Ok(registered) => registered,
            Err(status) => return drop(outbox.try_send(Err(status))),
        };
        let ticket = self.step(|state, now| {
            state.scheduler.on_node(&node, NodeMessage::Register(registration), now);
            state.nodes.open(node.clone(), outbox)
        });
        let status = loop {
            let message = match inbox.message().await {
                Ok(Some(message)) if self.lock().nodes.is_current(&node, &ticket) => read(&node, message),
                _ => break Status::unavailable("the stream has ended"),
            };
            match message {
                Ok(message) => self.step(|state, now| state.scheduler.on_node(&node, message, now)),
                Err(status) => break status,
            }
        };
        self.step(|state, now| {
            if state.nodes.is_current(&node, &ticket) || !state.nodes.is_open(&node) {
                debug!(%node, "node disconnected");
                state.nodes.close(&node, status);
                state.scheduler.on_node(&node, NodeMessage::Disconnected, now);
            }
        });
    }
}

pub fn parse_id<T: FromStr<Err = BadId>>(text: &str) -> Result<T, Status> {
    text.parse().map_err(|error: BadId| Status::invalid_argument(error.to_string()))
}

fn read_registration(first: wire::NodeMessage) -> Result<(NodeId, Registration), Status> {
    let Some(Message::Register(registration)) = first.message else {
        return Err(Status::invalid_argument("a node's first message must be its registration"));
    };
    let wire::Registration { node, incarnation, capacity, containers, jobs, problem } = registration;
    let address = mr_rpc::address::with_port(&node, 0).ok().filter(|address| *address == node);
    let address = address.ok_or_else(|| {
        mr_proto::refusal(anyhow::anyhow!(
            "the node's id, {node:?}, is not HOST:PORT\nhint: check its --advertise"
        ))
    })?;
    let container = |it: &wire::Container| Ok((parse_id(&it.id)?, it.size.unwrap_or_default().into()));
    let registration = Registration {
        incarnation,
        capacity: capacity.unwrap_or_default().into(),
        containers: containers.iter().map(container).collect::<Result<_, Status>>()?,
        jobs: jobs.iter().map(|job| parse_id(job)).collect::<Result<_, _>>()?,
        problem: problem_of(problem),
    };
    Ok((NodeId::new(&address), registration))
}

fn problem_of(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}

fn read(node: &NodeId, message: wire::NodeMessage) -> Result<NodeMessage, Status> {
    Ok(match message.message.ok_or_else(|| Status::invalid_argument("a message is of no known kind"))? {
        Message::Register(_) => return Err(Status::invalid_argument("a node registers once on a stream")),
        Message::Exited(wire::ContainerExit { container, exit }) => {
            let (container, exit) =
                (parse_id::<mr_core::ids::ContainerId>(&container)?, exit.unwrap_or_default());
            debug!(job = %container.job, %node, %container, cause = ?exit.cause(), "container exited");
            NodeMessage::Exited(container, exit.try_into().map_err(mr_proto::refusal)?)
        }
        Message::Heartbeat(_) => NodeMessage::Heartbeat,
        Message::Problem(text) => NodeMessage::Problem(problem_of(text)),
        Message::Leaving(_) => NodeMessage::Leaving,
    })
}

impl State {
    pub fn command_node(&mut self, node: NodeId, command: NodeCommand) {
        let command = match command {
            NodeCommand::Registered => Command::Registered(Empty {}),
            NodeCommand::Launch(Launch { container, size, master_address, is_first }) => {
                let job = container.job;
                debug!(%job, %node, %container, "container launched");
                let live = self.live.get(&job).filter(|_| is_first);
                let files = live.map(|live| live.files.clone()).unwrap_or_default();
                let container = Some(wire::Container { id: container.to_string(), size: Some(size.into()) });
                Command::Launch(wire::Launch { container, master_address, files })
            }
            NodeCommand::Stop(container) => Command::Stop(container.to_string()),
            NodeCommand::Forget(container) => Command::Forget(container.to_string()),
            NodeCommand::RemoveJob(job) => Command::RemoveJob(job.to_string()),
            NodeCommand::Disconnect => {
                return self
                    .send_node(node, Err(Status::unavailable("the RM has given this node up as lost")));
            }
        };
        self.send_node(node, Ok(wire::NodeCommand { command: Some(command) }));
    }

    fn send_node(&mut self, node: NodeId, content: Result<wire::NodeCommand, Status>) {
        let letter = self.nodes.address(node, content);
        self.in_turn(|state| state.nodes.deliver(letter));
    }
}
