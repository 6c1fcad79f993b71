//! The service that AMs call.

use mr_core::ids::ContainerId;
use mr_proto as wire;
use mr_proto::master_message::Message;
use mr_proto::masters_server::Masters;
use mr_rpc::auth::Caller;
use tonic::{Request, Response, Status, Streaming};

use crate::database::Batch;
use crate::links::{self, Outbox, Replies};
use crate::rm::Rm;

/// AMs are not read while this many steps wait for the disk.
const MAX_BACKLOG: Batch = 10_000;

pub struct MastersService(pub Rm);

#[tonic::async_trait]
impl Masters for MastersService {
    type AttachStream = Replies<wire::MasterCommand>;

    type ReadJournalStream = Replies<wire::JournalPage>;

    async fn read_journal(
        &self,
        request: Request<wire::JournalRequest>,
    ) -> Result<Response<Self::ReadJournalStream>, Status> {
        let job = Caller::of(&request)?.require_job(&request.get_ref().job)?;
        let rm = self.0.clone();
        Ok(links::stream(|out| async move {
            let mut from = 0;
            loop {
                let page = rm.read(move |database| database.journal(job, from)).await?;
                if page.items.is_empty() {
                    return Ok(());
                }
                from = page.next;
                out.send(wire::JournalPage { records: page.items }).await?;
            }
        }))
    }

    async fn attach(
        &self,
        request: Request<Streaming<wire::MasterMessage>>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        let caller = Caller::of(&request)?;
        let (outbox, replies) = links::link();
        tokio::spawn(serve_master(self.0.clone(), caller, request.into_inner(), outbox));
        Ok(replies)
    }
}

async fn serve_master(
    rm: Rm,
    caller: Caller,
    mut inbox: Streaming<wire::MasterMessage>,
    outbox: Outbox<wire::MasterCommand>,
) {
    let Ok(Some(first)) = inbox.message().await else { return };
    let master = match identify(caller, &first) {
        Ok(master) => master,
        Err(status) => return drop(outbox.try_send(Err(status))),
    };
    let stream = rm.lock().masters.open(master, outbox);
    let mut next = Some(first);
    while let Some(message) = next
        && rm.stored(MAX_BACKLOG).await.is_ok()
        && rm.lock().masters.is_current(&master, &stream)
    {
        rm.step(|state, now| state.on_master(master, message, now));
        next = inbox.message().await.ok().flatten();
    }
    let masters = &mut rm.lock().masters;
    if masters.is_current(&master, &stream) {
        masters.close(&master, Status::unavailable("the stream has ended"));
    }
}

fn identify(caller: Caller, first: &wire::MasterMessage) -> Result<ContainerId, Status> {
    let Some(Message::Attach(attachment)) = &first.message else {
        return Err(Status::invalid_argument("an AM's first message must be its attachment"));
    };
    let master: ContainerId =
        attachment.container.parse().map_err(|error| Status::invalid_argument(format!("{error}")))?;
    caller.require_job(&master.job.to_string())?;
    Ok(master)
}
