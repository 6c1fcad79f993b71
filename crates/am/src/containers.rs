//! The launcher of a job in containers: it asks the RM for them, and serves the tasks that call in.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result, bail};
use mr_core::allocation::Request;
use mr_core::ids::{AttemptId, ContainerId, NodeId, TaskKind};
use mr_core::properties::AM_PORTS;
use mr_core::task::Split;
use mr_job::Input;
use mr_proto::task_command::Command;
use mr_proto::task_message::Message;
use mr_proto::tasks_server::{Tasks, TasksServer};
use mr_proto::{Assignment, Empty, MapOutputPage, TaskCommand, TaskMessage};
use mr_rpc::auth::Caller;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Response, Status, Streaming};

use crate::attempt::inputs_of;
use crate::driver::{Launcher, Launchpad};
use crate::feed::MapOutput;
use crate::rm_link::RmLink;
use crate::supervisor::Notice;

const MAX_MAPS_PER_PAGE: usize = 5000;
/// Finished maps are gathered for this long, or there would be a message for each map and reduce.
/// The last one is not held back.
const PAGE_INTERVAL: std::time::Duration = std::time::Duration::from_millis(100);

/// What a container is to do.
#[derive(Clone)]
struct Start {
    attempt: AttemptId,
    node: NodeId,
    split: Option<Split>,
}

pub struct Containers {
    rm: RmLink,
    desk: Desk,
    requests: Vec<Request>,
    releases: Vec<u32>,
}

/// Where tasks call in.
#[derive(Clone)]
struct Desk {
    own: ContainerId,
    pad: Arc<Launchpad>,
    /// A task may call before the news of its grant, so each request has a slot to wait on.
    /// Dropping the slot tells the task to stop.
    slots: Arc<Mutex<BTreeMap<u32, watch::Sender<Option<Start>>>>>,
}

impl Containers {
    pub async fn listen(pad: Launchpad, own: ContainerId, rm: RmLink) -> Result<Self> {
        let node = pad.site.node.address();
        let host = node.rsplit_once(':').map_or(node, |(host, _)| host).to_owned();
        let (listener, port) = bind(&host, pad.job.spec.properties.get(&AM_PORTS)).await?;
        let token = pad.site.token.clone().context("an AM needs its job's token")?;
        let desk = Desk { own, pad: pad.into(), slots: Arc::default() };
        let service = mr_rpc::service!(TasksServer, desk.clone(), mr_rpc::auth::Gate(token.clone()));
        let incoming = mr_rpc::server::incoming(listener, &token);
        tokio::spawn(mr_rpc::server::builder().serve_with_incoming(service, incoming));
        rm.listening(format!("{host}:{port}"));
        Ok(Self { rm, desk, requests: Vec::new(), releases: Vec::new() })
    }
}

/// Listens where the node is advertised. Behind a NAT that is no address of this machine, so all must do.
async fn bind(host: &str, ports: std::ops::RangeInclusive<u16>) -> Result<(TcpListener, u16)> {
    for port in ports.clone() {
        let bound = match mr_rpc::server::listen(format!("{host}:{port}")).await {
            Err(error) if error.kind() != std::io::ErrorKind::AddrInUse => {
                mr_rpc::server::listen((Ipv4Addr::UNSPECIFIED, port)).await
            }
            bound => bound,
        };
        match bound {
            Ok((listener, address)) => return Ok((listener, address.port())),
            Err(error) if port == *ports.end() && error.kind() != std::io::ErrorKind::AddrInUse => {
                bail!("the AM cannot listen on {host}:{port}: {error}")
            }
            Err(_) => {}
        }
    }
    bail!(
        "the AM found no free port from {} to {} on {host}\nhint: widen {}",
        ports.start(),
        ports.end(),
        AM_PORTS.key()
    )
}

impl Launcher for Containers {
    fn request(&mut self, _: TaskKind, request: Request) {
        self.desk.slots().insert(request.number, watch::Sender::new(None));
        self.requests.push(request);
    }

    fn release(&mut self, container: u32) {
        self.desk.slots().remove(&container);
        self.releases.push(container);
    }

    fn start(&mut self, container: u32, node: NodeId, attempt: AttemptId, split: Option<Split>) {
        if let Some(slot) = self.desk.slots().get(&container) {
            slot.send_replace(Some(Start { attempt, node, split }));
        }
    }

    fn ended(&mut self, container: u32) {
        self.desk.slots().remove(&container);
    }

    fn avoid(&mut self, nodes: Vec<NodeId>) {
        self.rm.avoid(nodes);
    }

    fn flush(&mut self) {
        if !self.requests.is_empty() || !self.releases.is_empty() {
            self.rm.allocate(std::mem::take(&mut self.requests), std::mem::take(&mut self.releases));
        }
    }
}

type Commands = mpsc::Sender<Result<TaskCommand, Status>>;

#[tonic::async_trait]
impl Tasks for Desk {
    type WorkStream = ReceiverStream<Result<TaskCommand, Status>>;

    async fn work(
        &self,
        request: tonic::Request<Streaming<TaskMessage>>,
    ) -> Result<Response<Self::WorkStream>, Status> {
        Caller::of(&request)?.require_owner()?;
        let mut messages = request.into_inner();
        let Some(TaskMessage { message: Some(Message::Hello(hello)) }) = messages.message().await? else {
            return Err(Status::invalid_argument("a task must begin with hello"));
        };
        let unwanted = || Status::failed_precondition("the AM has no work for this container");
        let container = hello.container.parse::<ContainerId>().map_err(|_| unwanted())?;
        let slot = self.slots().get(&container.number).map(watch::Sender::subscribe);
        let mut slot =
            slot.filter(|_| container == self.own.sibling(container.number)).ok_or_else(unwanted)?;
        let start = slot.wait_for(Option::is_some).await.ok().and_then(|start| start.clone());
        let start = start.filter(|start| start.node.address() == hello.node).ok_or_else(unwanted)?;

        let (commands, stream) = mpsc::channel(2);
        let desk = self.clone();
        tokio::spawn(async move {
            tokio::select! {
                _ = slot.changed() => send(&commands, Command::Stop(Empty {})).await,
                () = desk.instruct(start, &commands) => {}
                () = desk.hear(container.number, messages) => {}
            }
        });
        Ok(Response::new(stream.into()))
    }
}

impl Desk {
    fn slots(&self) -> MutexGuard<'_, BTreeMap<u32, watch::Sender<Option<Start>>>> {
        self.slots.lock().expect("nothing panics while it holds the slots")
    }

    /// Sends the assignment and, to a reduce, each finished map. It ends only with the connection.
    async fn instruct(&self, start: Start, commands: &Commands) {
        let job = &self.pad.job;
        let is_map = start.split.is_some();
        let assignment = Assignment {
            attempt: Some(start.attempt.into()),
            spec: Some((&job.spec).into()),
            maps: job.maps,
            staging: job.staging.as_ref().map(|staging| staging.location().to_bytes()),
            split: start.split.as_ref().map(Into::into),
            boundaries: if is_map { job.boundaries.clone() } else { Vec::new() },
        };
        send(commands, Command::Assignment(assignment)).await;

        let (mut maps, mut sent) = (self.pad.maps.clone(), 0);
        while !is_map && maps.wait_for(|all| all.len() > sent).await.is_ok() {
            let outputs = {
                let page = &maps.borrow()[sent..];
                let page = &page[..page.len().min(MAX_MAPS_PER_PAGE)];
                sent += page.len();
                let encode = |output: &MapOutput| mr_proto::MapOutput {
                    attempt: Some(output.attempt.into()),
                    order: output.order,
                    node: output.node.as_ref().map(NodeId::to_string).unwrap_or_default(),
                };
                page.iter().flatten().map(encode).collect()
            };
            send(commands, Command::Maps(MapOutputPage { outputs })).await;
            let is_urgent = |all: &Vec<_>| all.len() >= (job.maps as usize).min(sent + MAX_MAPS_PER_PAGE);
            let _ = tokio::time::timeout(PAGE_INTERVAL, maps.wait_for(is_urgent)).await.is_ok();
        }
        commands.closed().await;
    }

    async fn hear(&self, container: u32, mut messages: Streaming<TaskMessage>) {
        let tell = |notice| drop(self.pad.inbox.send(notice));
        while let Ok(Some(TaskMessage { message })) = messages.message().await {
            match message {
                Some(Message::Progress(report)) => {
                    inputs_of(container, report).map(Notice::Job).for_each(tell)
                }
                Some(Message::End(end)) => {
                    if end.has_log {
                        tell(Notice::TaskLogged);
                    }
                    if let Some(Ok(result)) = end.result.map(TryInto::try_into) {
                        tell(Notice::Job(Input::AttemptEnded { container, result }));
                    }
                }
                Some(Message::Hello(_)) | None => {}
            }
        }
    }
}

/// A task that has gone is noticed by `hear`.
async fn send(commands: &Commands, command: Command) {
    let _ = commands.send(Ok(TaskCommand { command: Some(command) })).await;
}
