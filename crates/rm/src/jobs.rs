//! The service that clients call.

use std::time::Duration;

use mr_core::ids::{JobId, NodeId};
use mr_proto::jobs_server::Jobs;
use mr_proto::{self as wire, Empty, JobRef, JobReport};
use mr_rpc::auth::Caller;
use mr_rpc::tunnel;
use tokio::sync::watch::Receiver;
use tokio_stream::StreamExt;
use tonic::{Request, Response, Status, Streaming};
use tracing::info;

use crate::history::{self, Record};
use crate::links::{self, Replies, Reply, Writer};
use crate::reports::{next_reports, node_report, node_reports, report, report_with_usage};
use crate::rm::Rm;
use crate::submission::accept;
use crate::web_ui::job_url;

/// Why a job waits depends on every other job, so a watcher looks at it this often. Changes to the
/// job itself are pushed at once.
const WAITING_REFRESH: Duration = Duration::from_millis(500);

pub struct JobsService(pub Rm);

#[tonic::async_trait]
impl Jobs for JobsService {
    type WatchStream = Replies<JobReport>;
    type ListStream = Replies<wire::JobPage>;
    type EventsStream = Replies<wire::EventPage>;
    type TunnelStream = Replies<wire::FileChunk>;
    type LogsStream = Replies<wire::LogChunk>;

    async fn put_file(&self, request: Request<Streaming<wire::FileChunk>>) -> Reply<wire::FileDigest> {
        Caller::of(&request)?.require_owner()?;
        Ok(Response::new(wire::FileDigest { digest: self.0.files.receive(request.into_inner()).await? }))
    }

    async fn hold_file(&self, request: Request<wire::FileDigest>) -> Reply<Empty> {
        Caller::of(&request)?.require_owner()?;
        let is_held = self.0.files.hold(&request.get_ref().digest);
        is_held.then(|| Response::new(Empty {})).ok_or_else(|| Status::not_found("the RM has no such file"))
    }

    async fn submit(&self, request: Request<wire::Submission>) -> Reply<JobReport> {
        Caller::of(&request)?.require_owner()?;
        let link = linker(&self.0, &request);
        let job = accept(&self.0, request.into_inner()).await?;
        let mut record = self.0.follow(job).await?;
        Ok(Response::new(link(report(&self.0, job, &mut record))))
    }

    async fn status(&self, request: Request<JobRef>) -> Reply<JobReport> {
        let (job, mut record) = open(&self.0, &request, &request.get_ref().job).await?;
        Ok(Response::new(linker(&self.0, &request)(report_with_usage(&self.0, job, &mut record))))
    }

    async fn watch(&self, request: Request<JobRef>) -> Reply<Self::WatchStream> {
        let (job, record) = open(&self.0, &request, &request.get_ref().job).await?;
        Ok(links::stream(|out| send_reports(self.0.clone(), job, record, linker(&self.0, &request), out)))
    }

    async fn kill(&self, request: Request<wire::KillRequest>) -> Reply<JobReport> {
        let (job, mut record) = open(&self.0, &request, &request.get_ref().job).await?;
        let reason = Some(request.get_ref().reason.as_str()).filter(|reason| !reason.is_empty());
        self.0.step(|state, now| state.scheduler.kill(job, reason.unwrap_or("killed on request"), now));
        // A record is let go of only after its job has ended.
        let _ = record.wait_for(|record| record.report.state().is_final()).await.is_ok();
        Ok(Response::new(linker(&self.0, &request)(report(&self.0, job, &mut record))))
    }

    async fn list(&self, request: Request<Empty>) -> Reply<Self::ListStream> {
        Caller::of(&request)?.require_owner()?;
        Ok(links::stream(|out| send_list(self.0.clone(), linker(&self.0, &request), out)))
    }

    async fn nodes(&self, request: Request<Empty>) -> Reply<wire::NodeList> {
        Caller::of(&request)?.require_owner()?;
        Ok(Response::new(wire::NodeList { nodes: node_reports(&self.0) }))
    }

    async fn drain(&self, request: Request<wire::DrainRequest>) -> Reply<wire::NodeReport> {
        Caller::of(&request)?.require_owner()?;
        let wire::DrainRequest { node: typed, undo } = request.into_inner();
        let node = NodeId::new(&typed);
        let status = self.0.step(|state, now| {
            let is_up = state.scheduler.drain(&node, !undo, now);
            state.scheduler.node_statuses().into_iter().find(|status| is_up && status.id == node)
        });
        let status = status.ok_or_else(|| {
            Status::not_found(format!(
                "no node {typed:?} is up\nhint: a node's id is HOST:PORT, as `mr-client nodes` shows it"
            ))
        })?;
        self.0.stored(0).await?;
        info!(%node, "{}", if undo { "node no longer draining" } else { "node draining" });
        Ok(Response::new(node_report(status)))
    }

    async fn events(&self, request: Request<wire::EventsRequest>) -> Reply<Self::EventsStream> {
        let (job, record) = open(&self.0, &request, &request.get_ref().job).await?;
        Ok(links::stream(|out| send_events(self.0.clone(), job, record, request.into_inner(), out)))
    }

    async fn get_recipe(&self, request: Request<JobRef>) -> Reply<wire::Recipe> {
        Caller::of(&request)?.require_owner()?;
        let (job, _) = open(&self.0, &request, &request.get_ref().job).await?;
        let submission = self.0.read(move |database| database.submission(job)).await?;
        submission.and_then(|submission| submission.recipe).map(Response::new).ok_or_else(|| {
            Status::not_found(format!(
                "the RM has kept nothing to replay {job} from: it succeeded, or its description is too long\n\
                 hint: submit the job without --rm to run it on this machine"
            ))
        })
    }

    async fn sign_in(&self, request: Request<JobRef>) -> Reply<wire::Link> {
        Caller::of(&request)?.require_owner()?;
        let job = match request.get_ref().job.as_str() {
            "" => None,
            id => Some(open(&self.0, &request, id).await?.0),
        };
        let path = self.0.web_ui.sign_in_path(job, self.0.clock.now());
        Ok(Response::new(wire::Link { url: self.0.web_ui.origin_for_call(&request) + &path }))
    }

    async fn tunnel(&self, request: Request<Streaming<wire::FileChunk>>) -> Reply<Self::TunnelStream> {
        Caller::of(&request)?.require_owner()?;
        let socket = tokio::net::TcpStream::connect(self.0.web_ui.http).await?;
        let (from_web, to_web) = socket.into_split();
        Ok(links::stream(|out| async move {
            let answer = async {
                let mut chunks = std::pin::pin!(tunnel::read(from_web));
                while let Some(chunk) = chunks.next().await {
                    out.send(chunk).await?;
                }
                Ok(())
            };
            let ask = async {
                tunnel::write(request.into_inner(), to_web).await?;
                std::future::pending().await
            };
            tokio::select! {
                ended = answer => ended,
                failed = ask => failed,
            }
        }))
    }

    async fn logs(&self, request: Request<wire::LogsRequest>) -> Reply<Self::LogsStream> {
        let (job, record) = open(&self.0, &request, &request.get_ref().job).await?;
        let token = self.0.token.clone();
        Ok(links::stream(|out| crate::logs::relay(job, token, record, request.into_inner(), out)))
    }
}

/// The record of the job that a call names, if its caller may see it.
async fn open<T>(rm: &Rm, request: &Request<T>, id: &str) -> Result<(JobId, Receiver<Record>), Status> {
    let job = Caller::of(request)?.require_job(id)?;
    Ok((job, rm.follow(job).await?))
}

/// Gives a report the address of its page, as the caller of this request would reach that.
fn linker<T>(rm: &Rm, request: &Request<T>) -> impl Fn(JobReport) -> JobReport + Send + Sync + use<T> {
    let origin = rm.web_ui.origin_for_call(request);
    move |report| JobReport { url: job_url(&origin, &report.id), ..report }
}

async fn send_reports(
    rm: Rm,
    job: JobId,
    mut record: Receiver<Record>,
    link: impl Fn(JobReport) -> JobReport,
    out: Writer<JobReport>,
) -> Result<(), Status> {
    let mut last = JobReport::default();
    loop {
        let report = report(&rm, job, &mut record);
        if report != last {
            last.clone_from(&report);
            out.send(link(report)).await?;
        }
        if last.state().is_final() {
            return Ok(());
        }
        let _ = tokio::time::timeout(WAITING_REFRESH, record.changed()).await;
    }
}

async fn send_list(
    rm: Rm,
    link: impl Fn(JobReport) -> JobReport,
    out: Writer<wire::JobPage>,
) -> Result<(), Status> {
    let mut from = 0;
    while let Some(reports) = next_reports(&rm, &mut from).await? {
        for report in reports {
            // A live report may be far longer than the stored one, by which the page was measured.
            out.send(wire::JobPage { jobs: vec![link(report)] }).await?;
        }
    }
    Ok(())
}

async fn send_events(
    rm: Rm,
    job: JobId,
    mut record: Receiver<Record>,
    request: wire::EventsRequest,
    out: Writer<wire::EventPage>,
) -> Result<(), Status> {
    let mut from = request.skip;
    loop {
        let (count, has_ended) = {
            let record = record.borrow_and_update();
            (record.events, record.report.state().is_final())
        };
        while from < count {
            let page = rm.read(move |database| database.events(job, from)).await?;
            if page.items.is_empty() {
                return Err(history::unknown(job));
            }
            from = page.next;
            out.send(wire::EventPage { events: page.items }).await?;
        }
        if has_ended || !request.follow || record.changed().await.is_err() {
            return Ok(());
        }
    }
}
