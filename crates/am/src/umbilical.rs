//! Where a job's containers call their AM, hear what to run, and report.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result, bail};
use mr_core::ids::ContainerId;
use mr_core::properties::AM_PORTS;
use mr_proto::task_command::Command;
use mr_proto::task_message::Message;
use mr_proto::tasks_server::{Tasks, TasksServer};
use mr_proto::{Empty, TaskCommand, TaskMessage};
use mr_rpc::auth::Caller;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Response, Status, Streaming};

use crate::attempt::{Host, JobContext};
use crate::feed;
use crate::slot::{Assigner, Assignment};

const MAX_MAPS_PER_PAGE: usize = 20_000;
/// Finished maps are gathered for this long, or there would be a message for each map and reduce.
/// The last one is not held back.
const PAGE_INTERVAL: std::time::Duration = std::time::Duration::from_millis(100);

/// The job's slots, by the number of their container. A container may call before the news of its grant has come,
/// so each request has a slot to wait on.
#[derive(Clone, Default)]
pub struct Slots(Arc<Mutex<BTreeMap<u32, Assigner>>>);

impl Slots {
    pub fn lock(&self) -> MutexGuard<'_, BTreeMap<u32, Assigner>> {
        self.0.lock().expect("nothing panics while it holds the slots")
    }
}

#[derive(Clone)]
pub struct Umbilical {
    pub own: ContainerId,
    pub job: Arc<JobContext>,
    pub slots: Slots,
    pub tell: Arc<dyn Fn(Message) + Send + Sync>,
}

type Commands = mpsc::Sender<Result<TaskCommand, Status>>;

impl Umbilical {
    /// Gives the address at which it is reached.
    pub async fn listen(self, host: &Host) -> Result<String> {
        let (node, token) =
            (host.node.address(), host.token.as_ref().context("an AM needs its job's token")?);
        let name = node.rsplit_once(':').map_or(node, |(name, _)| name);
        let (listener, port) = bind(name, self.job.spec.properties.get(&AM_PORTS)).await?;
        let service = mr_rpc::service!(TasksServer, self, mr_rpc::auth::Gate(token.clone()));
        tokio::spawn(
            mr_rpc::server::builder().serve_with_incoming(service, mr_rpc::server::incoming(listener, token)),
        );
        Ok(format!("{name}:{port}"))
    }

    fn describe_job(&self) -> Command {
        let JobContext { spec, maps, boundaries, staging, .. } = &*self.job;
        let staging = staging.as_ref().map(|staging| staging.location().to_bytes());
        Command::Job(mr_proto::JobContext {
            spec: Some((&spec.for_tasks()).into()),
            maps: *maps,
            staging,
            boundaries: boundaries.clone(),
        })
    }

    /// Sends the assignment and, to a reduce, each finished map. It ends only with the connection.
    async fn instruct(
        &self,
        Assignment { attempt, split, schema, mut maps, .. }: Assignment,
        commands: &Commands,
    ) {
        let assignment = mr_proto::Assignment {
            attempt: Some(attempt.into()),
            split: split.as_ref().map(Into::into),
            schema,
        };
        send(commands, Command::Assignment(assignment)).await;
        let mut sent = 0;
        while split.is_none() && maps.wait_for(|all| all.len() > sent).await.is_ok() {
            let page = {
                let unsent = &maps.borrow()[sent..];
                let page = &unsent[..unsent.len().min(MAX_MAPS_PER_PAGE)];
                sent += page.len();
                feed::encode_page(page)
            };
            send(commands, Command::Maps(page)).await;
            let is_urgent =
                |all: &Vec<_>| all.len() >= (self.job.maps as usize).min(sent + MAX_MAPS_PER_PAGE);
            let _ = tokio::time::timeout(PAGE_INTERVAL, maps.wait_for(is_urgent)).await.is_ok();
        }
        commands.closed().await;
    }
}

#[tonic::async_trait]
impl Tasks for Umbilical {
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
        let slot = self.slots.lock().get(&container.number).map(Assigner::subscribe);
        let mut slot =
            slot.filter(|_| container == self.own.sibling(container.number)).ok_or_else(unwanted)?;
        // A restarted RM may grant a request a second time, on another node, before it hears of the first grant.
        let is_home = slot
            .wait_for(Option::is_some)
            .await
            .is_ok_and(|first| first.iter().any(|it| it.node.address() == hello.node));
        if !is_home {
            return Err(unwanted());
        }

        let ((commands, stream), this) = (mpsc::channel(2), self.clone());
        tokio::spawn(async move {
            let instruct = async {
                send(&commands, this.describe_job()).await;
                while let Some(assignment) = { slot.borrow_and_update().clone() } {
                    tokio::select! {
                        changed = slot.changed() => if changed.is_err() {
                            return send(&commands, Command::Stop(Empty {})).await;
                        },
                        () = this.instruct(assignment, &commands) => return,
                    }
                }
            };
            let hear = async {
                while let Ok(Some(TaskMessage { message: Some(message) })) = messages.message().await {
                    (this.tell)(message);
                }
            };
            tokio::select! {
                () = instruct => {}
                () = hear => {}
            }
        });
        Ok(Response::new(stream.into()))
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

/// A task that has gone is noticed by `hear`.
async fn send(commands: &Commands, command: Command) {
    let _ = commands.send(Ok(TaskCommand { command: Some(command) })).await;
}
