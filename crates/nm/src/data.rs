//! Serving map output to reducers, and logs to the RM.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};

use mr_core::ids::{JobId, NodeId};
use mr_core::job::MAX_MAPS;
use mr_core::layout::LogDir;
use mr_os::files::{open_written_by_task, read_front};
use mr_proto::node_data_server::NodeData;
use mr_proto::{FetchChunk, FetchRequest, Findings, LogChunk, ProbeRequest, ReadLogsRequest};
use mr_rpc::CHUNK_BYTES;
use mr_rpc::auth::Caller;
use mr_rpc::replies::{self, Replies, Reply, Writer, on_thread};
use mr_shuffle::MapOutputs;
use tokio::sync::Semaphore;
use tonic::{Request, Response, Status};

use crate::task_user::TaskUser;
use crate::work_dir::WorkDir;

/// Calls that are served at once, each by a thread with one open file. More wait for their turn.
const MAX_FETCHES: usize = 64;
/// Counted apart, so that a user who stops reading logs never holds up a shuffle.
const MAX_LOG_READS: usize = 16;

/// Of the jobs that are on the node.
#[derive(Clone, Default)]
pub struct Outputs(Arc<Mutex<BTreeMap<JobId, Arc<MapOutputs>>>>);

impl Outputs {
    pub fn lock(&self) -> MutexGuard<'_, BTreeMap<JobId, Arc<MapOutputs>>> {
        self.0.lock().expect("nothing panics under this lock")
    }
}

pub struct DataService {
    node: NodeId,
    work_dir: Arc<WorkDir>,
    outputs: Outputs,
    run_as: Option<TaskUser>,
    fetches: Arc<Semaphore>,
    log_reads: Arc<Semaphore>,
}

impl DataService {
    pub fn new(node: NodeId, work_dir: Arc<WorkDir>, outputs: Outputs, run_as: Option<TaskUser>) -> Self {
        let permits = |count| Arc::new(Semaphore::new(count));
        Self {
            node,
            work_dir,
            outputs,
            run_as,
            fetches: permits(MAX_FETCHES),
            log_reads: permits(MAX_LOG_READS),
        }
    }
}

#[tonic::async_trait]
impl NodeData for DataService {
    type FetchStream = Replies<FetchChunk>;
    type ReadLogsStream = Replies<LogChunk>;

    async fn fetch(&self, request: Request<FetchRequest>) -> Reply<Self::FetchStream> {
        let job = Caller::of(&request)?.require_job(&request.get_ref().job)?;
        let request = request.into_inner();
        let FetchRequest { partition, partitions, .. } = request;
        if partition >= partitions {
            return Err(Status::invalid_argument(format!(
                "there is no partition {partition} of {partitions}"
            )));
        }
        if request.maps.len() > MAX_MAPS {
            return Err(Status::invalid_argument(format!("a fetch may name at most {MAX_MAPS} maps")));
        }
        // A job that is not here has no files, which the answer says for each map.
        let outputs = self
            .outputs
            .lock()
            .get(&job)
            .cloned()
            .unwrap_or_else(|| MapOutputs::new(self.work_dir.job(job)).into());
        let serve = move |out: &Writer<FetchChunk>| {
            outputs.serve(&request, |chunk| {
                let sent = if request.is_on_node { 0 } else { chunk.data.len() as u64 };
                crate::metrics::SHUFFLED_BYTES.fetch_add(sent, Relaxed);
                out.blocking_send(chunk)
            })
        };
        stream_from_disk(&self.fetches, serve).await
    }

    async fn read_logs(&self, request: Request<ReadLogsRequest>) -> Reply<Self::ReadLogsStream> {
        // Logs outlive their job, and its token must not. A job reads its own through the RM.
        Caller::of(&request)?.require_owner()?;
        let job = Caller::Owner.require_job(&request.get_ref().job)?;
        let ReadLogsRequest { filter, offsets, .. } = request.into_inner();
        let (log_dir, node) = (self.work_dir.logs(job), self.node.clone());
        stream_from_disk(&self.log_reads, move |out| send_logs(&log_dir, &node, &filter, &offsets, out)).await
    }

    async fn probe(&self, request: Request<ProbeRequest>) -> Reply<Findings> {
        Caller::of(&request)?.require_owner()?;
        let user = self.run_as.clone();
        on_thread(move || Ok(Response::new(crate::sharing::probe(request.get_ref(), user.as_ref())))).await
    }
}

async fn stream_from_disk<T: Send + 'static>(
    permits: &Arc<Semaphore>,
    produce: impl FnOnce(&Writer<T>) -> io::Result<()> + Send + 'static,
) -> Reply<Replies<T>> {
    let permit = permits.clone().acquire_owned().await;
    Ok(replies::stream_from_thread(move |out| {
        let _permit = permit;
        produce(out).map_err(|error| Status::internal(format!("the node cannot read its disk: {error}")))
    }))
}

fn send_logs(
    log_dir: &LogDir,
    node: &NodeId,
    filter: &str,
    offsets: &BTreeMap<String, u64>,
    out: &Writer<LogChunk>,
) -> io::Result<()> {
    for (name, len) in log_dir.list(filter)? {
        let mut rest = offsets.get(&name).copied().unwrap_or(0)..len;
        if rest.is_empty() {
            continue;
        }
        let file = match open_written_by_task(&log_dir.file(&name)) {
            // It has expired since it was listed.
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            file => file?,
        };
        while !rest.is_empty() {
            let data = read_front(&file, &mut rest, CHUNK_BYTES)?;
            out.blocking_send(LogChunk { name: name.clone(), node: node.to_string(), data, log_len: len })?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tokio_stream::StreamExt;
    use tonic::Code;

    use super::*;

    const JOB: JobId = JobId { cluster: 1, number: 1 };

    fn service() -> (DataService, tempfile::TempDir) {
        let root = tempfile::tempdir().unwrap();
        let work_dir = WorkDir::open(root.path()).unwrap();
        fs::create_dir_all(work_dir.logs(JOB).0).unwrap();
        (DataService::new(NodeId::new("node:1"), Arc::new(work_dir), Outputs::default(), None), root)
    }

    fn by<T>(job: JobId, message: T) -> Request<T> {
        let mut request = Request::new(message);
        request.extensions_mut().insert(Caller::Job(job));
        request
    }

    #[tokio::test]
    async fn logs_are_filtered_pass_over_links_and_resume_at_their_offsets() {
        let (service, _root) = service();
        for name in ["attempt_a", "attempt_b", "attempt_c", "container_a"] {
            fs::write(service.work_dir.logs(JOB).file(name), "12345").unwrap();
        }
        let path = |name| service.work_dir.logs(JOB).file(name);
        fs::create_dir(path("attempt_1")).unwrap();
        std::os::unix::fs::symlink(path("container_a"), path("attempt_2")).unwrap();
        fs::hard_link(path("container_a"), path("attempt_3")).unwrap();
        let offsets = [("attempt_b".into(), 3), ("attempt_c".into(), 99)].into();
        let request = ReadLogsRequest { job: JOB.to_string(), filter: "attempt".into(), offsets };

        assert!(service.read_logs(by(JOB, request.clone())).await.is_err(), "logs outlive a job's token");
        let mut request = Request::new(request);
        request.extensions_mut().insert(Caller::Owner);
        let stream = service.read_logs(request).await.unwrap().into_inner().map(Result::unwrap);
        let logs: Vec<_> = stream.map(|chunk| (chunk.name, chunk.data)).collect().await;

        assert_eq!(logs, [("attempt_a".into(), b"12345".into()), ("attempt_b".into(), b"45".into())]);
    }

    #[tokio::test]
    async fn the_token_of_another_job_opens_nothing() {
        let ((service, _root), other) = (service(), JobId { number: 2, ..JOB });
        let logs = ReadLogsRequest { job: JOB.to_string(), ..ReadLogsRequest::default() };
        let refusals = [
            service
                .fetch(by(
                    other,
                    FetchRequest { job: JOB.to_string(), partitions: 1, ..FetchRequest::default() },
                ))
                .await
                .unwrap_err(),
            service.read_logs(by(other, logs)).await.unwrap_err(),
        ];
        assert_eq!(refusals.map(|refusal| refusal.code()), [Code::PermissionDenied; 2]);
    }
}
