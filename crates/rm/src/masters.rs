//! The service that AMs call.

use mr_core::ids::ContainerId;
use mr_proto as wire;
use mr_proto::master_message::Message;
use mr_proto::masters_server::Masters;
use mr_rpc::replies::{self, Replies, Reply};
use tonic::{Request, Status, Streaming};

use crate::access::{Permit, Subject};
use crate::database::Batch;
use crate::followed_job::FollowedJob;
use crate::links::{self, Outbox};
use crate::rm::Rm;

/// AMs are not read while this many steps wait for the disk.
const MAX_BACKLOG: Batch = 10_000;

pub struct MastersService(pub Rm);

#[tonic::async_trait]
impl Masters for MastersService {
    type AttachStream = Replies<wire::MasterCommand>;
    type ReadJournalStream = Replies<wire::JournalPage>;

    async fn read_journal(&self, request: Request<wire::JournalRequest>) -> Reply<Self::ReadJournalStream> {
        let job = FollowedJob::open(&self.0, Permit::of(&request)?, &request.get_ref().job).await?.id;
        let (rm, mut position) = (self.0.clone(), 0);
        Ok(replies::stream(|out| async move {
            while let Some(records) =
                rm.next_page(&mut position, move |database, from| database.journal(job, from)).await?
            {
                out.send(wire::JournalPage { records }).await?;
            }
            Ok(())
        }))
    }

    async fn attach(&self, request: Request<Streaming<wire::MasterMessage>>) -> Reply<Self::AttachStream> {
        let permit = Permit::of(&request)?;
        let (outbox, replies) = links::link();
        tokio::spawn(serve_master(self.0.clone(), permit, request.into_inner(), outbox));
        Ok(mr_rpc::link::with_epoch(replies, self.0.clock.started))
    }
}

async fn serve_master(
    rm: Rm,
    permit: Permit,
    mut inbox: Streaming<wire::MasterMessage>,
    outbox: Outbox<wire::MasterCommand>,
) {
    let Ok(Some(first)) = inbox.message().await else { return };
    let master = match identify(&permit, &first) {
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
    // The AM may have attached on a new stream before this one was seen to break. That one stays open.
    let masters = &mut rm.lock().masters;
    if masters.is_current(&master, &stream) {
        masters.close(&master, Status::unavailable("the stream has ended"));
    }
}

fn identify(permit: &Permit, first: &wire::MasterMessage) -> Result<ContainerId, Status> {
    let Some(Message::Attach(attachment)) = &first.message else {
        return Err(Status::invalid_argument("an AM's first message must be its attachment"));
    };
    let master: ContainerId =
        attachment.container.parse().map_err(|error| Status::invalid_argument(format!("{error}")))?;
    permit.check(Subject::Job(master.job, ""))?;
    Ok(master)
}
