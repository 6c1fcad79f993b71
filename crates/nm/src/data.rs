//! Serving map output to reducers, and logs to the RM.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use mr_core::ids::{AttemptId, NodeId};
use mr_core::job::MAX_MAPS;
use mr_core::layout::{JobDir, LogDir};
use mr_core::map_output::find_segment;
use mr_proto::node_data_server::NodeData;
use mr_proto::{FetchChunk, FetchRequest, Findings, LogChunk, ProbeRequest, ReadLogsRequest};
use mr_rpc::CHUNK_BYTES;
use mr_rpc::auth::Caller;
use mr_rpc::replies::{self, Replies, Reply, Writer, on_thread};
use rustix::buffer::spare_capacity;
use rustix::fs::{Mode, OFlags};
use tokio::sync::Semaphore;
use tonic::{Request, Response, Status};

use crate::task_user::TaskUser;
use crate::work_dir::WorkDir;

/// Calls that are served at once, each by a thread with one open file. More wait for their turn.
const MAX_FETCHES: usize = 64;
/// Counted apart, so that a user who stops reading logs never holds up a shuffle.
const MAX_LOG_READS: usize = 16;

pub struct DataService {
    node: NodeId,
    work_dir: Arc<WorkDir>,
    run_as: Option<TaskUser>,
    fetches: Arc<Semaphore>,
    log_reads: Arc<Semaphore>,
}

impl DataService {
    pub fn new(node: NodeId, work_dir: Arc<WorkDir>, run_as: Option<TaskUser>) -> Self {
        let permits = |count| Arc::new(Semaphore::new(count));
        Self { node, work_dir, run_as, fetches: permits(MAX_FETCHES), log_reads: permits(MAX_LOG_READS) }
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
        let job_dir = self.work_dir.job(job);
        stream_from_disk(&self.fetches, move |out| send_segments(&job_dir, &request, out)).await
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

fn send_segments(job_dir: &JobDir, request: &FetchRequest, out: &Writer<FetchChunk>) -> io::Result<()> {
    for map in request.maps.iter().copied().map(AttemptId::from) {
        if let Err(error) = send_segment(&job_dir.map_output(map), request, out) {
            // The reduce tries again. An error in a chunk would have the map run again.
            if mr_os::limits::is_shortage(&error) {
                return Err(error);
            }
            let error = format!("cannot read the output of {map}: {error}");
            out.blocking_send(FetchChunk { error, ..FetchChunk::default() })?;
        }
    }
    Ok(())
}

fn send_segment(path: &Path, request: &FetchRequest, out: &Writer<FetchChunk>) -> io::Result<()> {
    let file = open_written_by_task(path)?;
    let mut rest = find_segment(&file, request.partition, request.partitions)?;
    let segment_len = rest.end - rest.start;
    loop {
        let data = read_chunk(&file, &mut rest)?;
        crate::metrics::SHUFFLED_BYTES.fetch_add(data.len() as u64, Relaxed);
        out.blocking_send(FetchChunk { segment_len, data: data.into(), error: String::new() })?;
        if rest.is_empty() {
            return Ok(());
        }
    }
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
            let data = read_chunk(&file, &mut rest)?;
            out.blocking_send(LogChunk { name: name.clone(), node: node.to_string(), data, log_len: len })?;
        }
    }
    Ok(())
}

/// Neither follows a link nor waits on a pipe that stands in the file's place.
fn open_written_by_task(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    if std::os::unix::fs::MetadataExt::nlink(&file.metadata()?) > 1 {
        return Err(io::Error::other("it is a hard link"));
    }
    Ok(file)
}

/// Takes the next chunk off the front of `rest`, into memory that is not zeroed first.
fn read_chunk(file: &File, rest: &mut Range<u64>) -> io::Result<Vec<u8>> {
    let wanted = (rest.end - rest.start).min(CHUNK_BYTES as u64) as usize;
    let mut chunk = Vec::with_capacity(wanted);
    if wanted > 0 && rustix::io::pread(file, spare_capacity(&mut chunk), rest.start)? == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    chunk.truncate(wanted);
    rest.start += chunk.len() as u64;
    Ok(chunk)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use mr_core::ids::{JobId, TaskId};
    use mr_core::map_output::encode_index;
    use tokio_stream::StreamExt;
    use tonic::Code;

    use super::*;

    const JOB: JobId = JobId { cluster: 1, number: 1 };

    fn service() -> (DataService, tempfile::TempDir) {
        let root = tempfile::tempdir().unwrap();
        let work_dir = WorkDir::open(root.path()).unwrap();
        fs::create_dir_all(work_dir.job(JOB).maps()).unwrap();
        fs::create_dir_all(work_dir.logs(JOB).0).unwrap();
        (DataService::new(NodeId::new("node:1"), Arc::new(work_dir), None), root)
    }

    fn by<T>(job: JobId, message: T) -> Request<T> {
        let mut request = Request::new(message);
        request.extensions_mut().insert(Caller::Job(job));
        request
    }

    fn map(index: u32) -> AttemptId {
        TaskId::map(index).attempt(0)
    }

    fn second_of_two_partitions(maps: &[u32]) -> FetchRequest {
        let maps = maps.iter().map(|&index| map(index).into()).collect();
        FetchRequest { job: JOB.to_string(), partition: 1, partitions: 2, maps }
    }

    #[tokio::test]
    async fn segments_come_in_order_and_end_at_the_first_that_is_missing() {
        let (service, _root) = service();
        let long: Vec<u8> = (0..CHUNK_BYTES + 7).map(|at| (at % 251) as u8).collect();
        for (index, segment) in [(0, long.as_slice()), (1, &[])] {
            let bytes = [b"other", segment, &encode_index(&[0..5, 5..5 + segment.len() as u64])].concat();
            fs::write(service.work_dir.job(JOB).map_output(map(index)), bytes).unwrap();
        }

        let stream = service.fetch(by(JOB, second_of_two_partitions(&[1, 0, 2, 1]))).await.unwrap();
        let chunks: Vec<_> = stream.into_inner().map(Result::unwrap).collect().await;

        let lens: Vec<_> =
            chunks.iter().map(|chunk| (chunk.segment_len as usize, chunk.data.len())).collect();
        assert_eq!(lens, [(0, 0), (long.len(), CHUNK_BYTES), (long.len(), 7), (0, 0), (0, 0)]);
        assert_eq!([&chunks[1].data[..], &chunks[2].data[..]].concat(), long);
        assert!(chunks[3].error.contains("m_000002_0"), "{}", chunks[3].error);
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
            service.fetch(by(other, second_of_two_partitions(&[0]))).await.unwrap_err(),
            service.read_logs(by(other, logs)).await.unwrap_err(),
        ];
        assert_eq!(refusals.map(|refusal| refusal.code()), [Code::PermissionDenied; 2]);
    }
}
