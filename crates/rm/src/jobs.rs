//! The service that clients call.

use std::time::Duration;

use mr_core::ids::NodeId;
use mr_proto::jobs_server::Jobs;
use mr_proto::{self as wire, Empty, JobRef, JobReport};
use mr_rpc::replies::{self, Replies, Reply, Writer};
use mr_rpc::tunnel;
use tokio_stream::StreamExt;
use tonic::{Request, Response, Status, Streaming};
use tracing::info;

use crate::access::Permit;
use crate::followed_job::FollowedJob;
use crate::reports::{next_reports, node_report, node_reports};
use crate::rm::Rm;
use crate::submission::accept;
use crate::web_ui::job_url;
use crate::{details, history, log_keeper, queues};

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
        let digest = self.0.files.receive(request.into_inner(), self.0.clock).await?;
        Ok(Response::new(wire::FileDigest { digest }))
    }

    async fn hold_file(&self, request: Request<wire::JobFile>) -> Reply<Empty> {
        let is_held = self.0.files.index().hold(request.get_ref(), self.0.clock.now());
        is_held.then(|| Response::new(Empty {})).ok_or_else(|| Status::not_found("the RM has no such file"))
    }

    async fn reserve(&self, _: Request<Empty>) -> Reply<JobRef> {
        Ok(Response::new(JobRef { job: self.0.step(|state, _| state.scheduler.reserve()).to_string() }))
    }

    async fn submit(&self, request: Request<wire::Submission>) -> Reply<JobReport> {
        let with_url = url_adder(&self.0, &request);
        let permit = Permit::of(&request)?;
        let id = accept(&self.0, &permit, request.into_inner()).await?;
        Ok(Response::new(with_url(FollowedJob::open(&self.0, permit, &id.to_string()).await?.report())))
    }

    async fn status(&self, request: Request<JobRef>) -> Reply<JobReport> {
        let mut job = open(&self.0, &request, &request.get_ref().job).await?;
        Ok(Response::new(url_adder(&self.0, &request)(job.report_with_usage())))
    }

    async fn watch(&self, request: Request<JobRef>) -> Reply<Self::WatchStream> {
        let job = open_to_follow(&self.0, &request, &request.get_ref().job).await?;
        Ok(replies::stream(|out| send_reports(job, url_adder(&self.0, &request), out)))
    }

    async fn kill(&self, request: Request<wire::KillRequest>) -> Reply<JobReport> {
        let mut job = open(&self.0, &request, &request.get_ref().job).await?;
        let reason = &request.get_ref().reason;
        job.kill(if reason.is_empty() { "killed on request" } else { reason }).await?;
        Ok(Response::new(url_adder(&self.0, &request)(job.report())))
    }

    async fn list(&self, request: Request<Empty>) -> Reply<Self::ListStream> {
        let permit = Permit::of(&request)?;
        let (rm, with_url, mut position) = (self.0.clone(), url_adder(&self.0, &request), 0);
        Ok(replies::stream(|out| async move {
            while let Some(reports) = next_reports(&rm, &permit, &mut position).await? {
                for report in reports {
                    // A live report may be far longer than the stored one, by which the page was measured.
                    out.send(wire::JobPage { jobs: vec![with_url(report)] }).await?;
                }
            }
            Ok(())
        }))
    }

    async fn nodes(&self, _: Request<Empty>) -> Reply<wire::NodeList> {
        Ok(Response::new(wire::NodeList { nodes: node_reports(&self.0) }))
    }

    async fn drain(&self, request: Request<wire::DrainRequest>) -> Reply<wire::NodeReport> {
        let (permit, wire::DrainRequest { node: typed, undo, until_restart }) =
            (Permit::of(&request)?, request.into_inner());
        let node = NodeId::new(&typed);
        let (is_known, statuses) = self.0.step(|state, now| {
            let is_known = if until_restart {
                state.scheduler.drain_until_restart(&node, now)
            } else {
                state.scheduler.drain(&node, !undo, now)
            };
            (is_known, state.scheduler.node_statuses(now))
        });
        if !is_known {
            return Err(Status::not_found(format!(
                "the RM knows no node {typed:?}\nhint: a node's id is HOST:PORT, as `mr-client nodes` shows it"
            )));
        }
        self.0.stored(0).await?;
        info!(%node, by = permit.by(), "{}", if undo { "node no longer draining" } else { "node draining" });
        let gone =
            || wire::NodeReport { id: typed, state: wire::NodeState::Lost.into(), ..Default::default() };
        Ok(Response::new(
            statuses.into_iter().find(|status| status.id == node).map_or_else(gone, node_report),
        ))
    }

    async fn queues(&self, _: Request<Empty>) -> Reply<wire::QueueList> {
        Ok(Response::new(wire::QueueList { queues: queues::reports(&self.0) }))
    }

    async fn reload_queues(&self, request: Request<Empty>) -> Reply<wire::QueueList> {
        queues::reload(&self.0, &Permit::of(&request)?.by()).await?;
        self.queues(request).await
    }

    async fn describe(&self, request: Request<JobRef>) -> Reply<wire::JobDetails> {
        Ok(Response::new(details::of(&open(&self.0, &request, &request.get_ref().job).await?).await?))
    }

    async fn events(&self, request: Request<wire::EventsRequest>) -> Reply<Self::EventsStream> {
        let job = open_to_follow(&self.0, &request, &request.get_ref().job).await?;
        Ok(replies::stream(|out| send_events(job, request.into_inner(), out)))
    }

    async fn get_recipe(&self, request: Request<JobRef>) -> Reply<wire::Recipe> {
        let job = open(&self.0, &request, &request.get_ref().job).await?.id;
        let submission = self.0.read(move |database| database.submission(job)).await?;
        submission.and_then(|submission| submission.recipe).map(Response::new).ok_or_else(|| {
            Status::not_found(format!(
                "the RM has kept nothing to replay {job} from: it succeeded, it is a Java job, or its description is too long\n\
                 hint: submit the job without --rm to run it on this machine"
            ))
        })
    }

    async fn sign_in(&self, request: Request<JobRef>) -> Reply<wire::Link> {
        let job = match request.get_ref().job.as_str() {
            "" => None,
            id => Some(open(&self.0, &request, id).await?.id),
        };
        let path = self.0.sign_in_links.issue(Permit::of(&request)?.caller, job, self.0.clock.now());
        Ok(Response::new(wire::Link { url: self.0.web_ui.origin_for_call(&request) + &path }))
    }

    async fn tunnel(&self, request: Request<Streaming<wire::FileChunk>>) -> Reply<Self::TunnelStream> {
        let socket = tokio::net::TcpStream::connect(self.0.web_ui.http).await?;
        let (from_web, to_web) = socket.into_split();
        Ok(replies::stream(|out| async move {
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
        let job = open_to_follow(&self.0, &request, &request.get_ref().job).await?;
        Ok(replies::stream(|out| crate::logs::relay(job, request.into_inner(), out)))
    }
}

/// The job that a call names, if its caller may see it.
async fn open<T>(rm: &Rm, request: &Request<T>, id: &str) -> Result<FollowedJob, Status> {
    FollowedJob::open(rm, Permit::of(request)?, id).await
}

async fn open_to_follow<T>(rm: &Rm, request: &Request<T>, id: &str) -> Result<FollowedJob, Status> {
    let job = open(rm, request, id).await?;
    let has_ended = job.record.borrow().has_ended();
    if has_ended { Ok(job) } else { crate::descriptors::check_room_to_follow().map(|()| job) }
}

/// Gives a report the address of its page, as the caller of this request would reach that.
fn url_adder<T>(rm: &Rm, request: &Request<T>) -> impl Fn(JobReport) -> JobReport + Send + Sync + use<T> {
    let origin = rm.web_ui.origin_for_call(request);
    move |report| JobReport { url: job_url(&origin, &report.id), ..report }
}

async fn send_reports(
    mut job: FollowedJob,
    with_url: impl Fn(JobReport) -> JobReport,
    out: Writer<JobReport>,
) -> Result<(), Status> {
    let mut last = JobReport::default();
    loop {
        let report = job.report();
        if report.state().is_final() {
            log_keeper::wait_until_kept(&job, &report).await;
        }
        if report != last {
            last.clone_from(&report);
            out.send(with_url(report)).await?;
        }
        if last.state().is_final() {
            return Ok(());
        }
        let _ = tokio::time::timeout(WAITING_REFRESH, job.record.changed()).await;
    }
}

async fn send_events(
    mut job: FollowedJob,
    request: wire::EventsRequest,
    out: Writer<wire::EventPage>,
) -> Result<(), Status> {
    let mut position = request.skip;
    loop {
        let (count, has_ended) = {
            let record = job.record.borrow_and_update();
            (record.events, record.has_ended())
        };
        while position < count {
            let events = job.next_events(&mut position).await?.ok_or_else(|| history::unknown(job.id))?;
            out.send(wire::EventPage { events }).await?;
        }
        if has_ended || !request.follow || job.record.changed().await.is_err() {
            return Ok(());
        }
    }
}
