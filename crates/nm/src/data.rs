//! Serving map output to reducers, and logs to the RM.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use mr_core::ids::{AttemptId, NodeId};
use mr_core::job::MAX_MAPS;
use mr_core::layout::{JobDir, LogDir};
use mr_core::map_output::find_segment;
use mr_proto::node_data_server::NodeData;
use mr_proto::{FetchChunk, FetchRequest, Findings, LogChunk, ProbeRequest, ReadLogsRequest};
use mr_rpc::CHUNK_BYTES;
use mr_rpc::auth::Caller;
use rustix::buffer::spare_capacity;
use rustix::fs::{Mode, OFlags};
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use crate::task_user::TaskUser;
use crate::work_dir::WorkDir;

/// Calls that are served at once, each by a thread with one open file. More wait for their turn.
const MAX_FETCHES: usize = 64;
/// Counted apart, so that a user who stops reading logs never holds up a shuffle.
const MAX_LOG_READS: usize = 16;
/// How far a call's thread reads ahead of the network.
const CHUNKS_AHEAD: usize = 4;

type Chunks<T> = ReceiverStream<Result<T, Status>>;

pub struct DataService {
    node: NodeId,
    work_dir: Arc<WorkDir>,
    run_as: Option<TaskUser>,
    fetches: Arc<Semaphore>,
    log_reads: Arc<Semaphore>,
}

impl DataService {
    pub fn new(node: NodeId, work_dir: Arc<WorkDir>, run_as: Option<TaskUser>) -> Self {
        let turns = |count| Arc::new(Semaphore::new(count));
        Self { node, work_dir, run_as, fetches: turns(MAX_FETCHES), log_reads: turns(MAX_LOG_READS) }
    }
}

#[tonic::async_trait]
impl NodeData for DataService {
    type FetchStream = Chunks<FetchChunk>;
    type ReadLogsStream = Chunks<LogChunk>;

    async fn fetch(&self, request: Request<FetchRequest>) -> Result<Response<Self::FetchStream>, Status> {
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
        Ok(stream_from_thread(&self.fetches, move |sink| send_segments(&job_dir, &request, sink)).await)
    }

    async fn read_logs(
        &self,
        request: Request<ReadLogsRequest>,
    ) -> Result<Response<Self::ReadLogsStream>, Status> {
        // Logs outlive their job, and its token must not. A job reads its own through the RM.
        Caller::of(&request)?.require_owner()?;
        let job = Caller::Owner.require_job(&request.get_ref().job)?;
        let ReadLogsRequest { filter, offsets, .. } = request.into_inner();
        let (log_dir, node) = (self.work_dir.logs(job), self.node.clone());
        let produce = move |sink: &Sink<_>| send_logs(&log_dir, &node, &filter, &offsets, sink);
        Ok(stream_from_thread(&self.log_reads, produce).await)
    }

    async fn probe(&self, request: Request<ProbeRequest>) -> Result<Response<Findings>, Status> {
        Caller::of(&request)?.require_owner()?;
        let user = self.run_as.clone();
        let found =
            tokio::task::spawn_blocking(move || crate::sharing::probe(request.get_ref(), user.as_ref()));
        found.await.map(Response::new).map_err(|error| Status::internal(error.to_string()))
    }
}

struct Sink<T>(mpsc::Sender<Result<T, Status>>);

impl<T> Sink<T> {
    /// Blocks while the caller is behind, and fails once it has gone.
    fn send(&self, chunk: T) -> io::Result<()> {
        self.0.blocking_send(Ok(chunk)).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

async fn stream_from_thread<T: Send + 'static>(
    turns: &Arc<Semaphore>,
    produce: impl FnOnce(&Sink<T>) -> io::Result<()> + Send + 'static,
) -> Response<Chunks<T>> {
    let turn = turns.clone().acquire_owned().await;
    let (sender, chunks) = mpsc::channel(CHUNKS_AHEAD);
    tokio::task::spawn_blocking(move || {
        let (_turn, sink) = (turn, Sink(sender));
        if let Err(error) = produce(&sink) {
            let _ = sink
                .0
                .blocking_send(Err(Status::internal(format!("the node cannot read its disk: {error}"))));
        }
    });
    Response::new(ReceiverStream::new(chunks))
}

fn send_segments(job_dir: &JobDir, request: &FetchRequest, sink: &Sink<FetchChunk>) -> io::Result<()> {
    for map in request.maps.iter().copied().map(AttemptId::from) {
        if let Err(error) = send_segment(&job_dir.map_output(map), request, sink) {
            let error = format!("cannot read the output of {map}: {error}");
            sink.send(FetchChunk { error, ..FetchChunk::default() })?;
        }
    }
    Ok(())
}

fn send_segment(path: &Path, request: &FetchRequest, sink: &Sink<FetchChunk>) -> io::Result<()> {
    let file = open_written_by_task(path)?;
    let mut rest = find_segment(&file, request.partition, request.partitions)?;
    let segment_len = rest.end - rest.start;
    loop {
        let data = read_chunk(&file, &mut rest)?;
        crate::metrics::SHUFFLED_BYTES.add(data.len() as u64);
        sink.send(FetchChunk { segment_len, data: data.into(), error: String::new() })?;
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
    sink: &Sink<LogChunk>,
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
            sink.send(LogChunk { name: name.clone(), node: node.to_string(), data, log_len: len })?;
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
