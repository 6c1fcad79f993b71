//! Answering a call with a stream, or from a thread that may block.

use std::io::{self, Read};

use mr_proto::FileChunk;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Response, Status};

use crate::CHUNK_BYTES;

/// How far a stream is produced ahead of the network.
const MESSAGES_AHEAD: usize = 4;

pub type Reply<T> = Result<Response<T>, Status>;
pub type Replies<T> = ReceiverStream<Result<T, Status>>;

/// Answers a call with what `produce` sends, at its reader's pace, and then with its error if it
/// has one. It is cancelled when the reader goes away.
pub fn stream<T: Send + 'static, F: Future<Output = Result<(), Status>> + Send + 'static>(
    produce: impl FnOnce(Writer<T>) -> F,
) -> Response<Replies<T>> {
    let (outbox, replies) = mpsc::channel(MESSAGES_AHEAD);
    let work = produce(Writer(outbox.clone()));
    tokio::spawn(async move {
        let result = tokio::select! {
            result = work => result,
            () = outbox.closed() => return,
        };
        if let Err(status) = result {
            let _ = outbox.send(Err(status)).await;
        }
    });
    Response::new(replies.into())
}

/// As `stream`, with `produce` on a thread that may block.
pub fn stream_from_thread<T: Send + 'static>(
    produce: impl FnOnce(&Writer<T>) -> Result<(), Status> + Send + 'static,
) -> Response<Replies<T>> {
    stream(|out| async move { on_thread(move || Ok(produce(&out))).await? })
}

pub struct Writer<T>(mpsc::Sender<Result<T, Status>>);

impl<T> Writer<T> {
    pub async fn send(&self, item: T) -> Result<(), Status> {
        self.0.send(Ok(item)).await.map_err(|_| Status::cancelled("the caller has gone"))
    }

    pub fn blocking_send(&self, item: T) -> io::Result<()> {
        self.0.blocking_send(Ok(item)).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

impl Writer<FileChunk> {
    /// Sends all that `reader` holds, from a thread that may block.
    pub fn send_chunks(&self, mut reader: impl Read, mut inspect: impl FnMut(&[u8])) -> io::Result<()> {
        loop {
            let mut data = Vec::with_capacity(CHUNK_BYTES);
            if reader.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut data)? == 0 {
                return Ok(());
            }
            inspect(&data);
            self.blocking_send(FileChunk { data })?;
        }
    }
}

/// Runs blocking work. Its error refuses the call.
pub async fn on_thread<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> Result<T, Status> {
    let done =
        tokio::task::spawn_blocking(work).await.map_err(|error| Status::internal(error.to_string()))?;
    done.map_err(mr_proto::refusal)
}

#[cfg(test)]
mod tests {
    use tokio_stream::StreamExt;

    use super::*;

    #[tokio::test]
    async fn a_stream_whose_thread_panics_does_not_look_complete() {
        let replies = stream_from_thread(|out| {
            out.blocking_send(1)?;
            panic!("on purpose")
        });
        let codes = replies.into_inner().map(|reply| reply.map_err(|status| status.code()));
        assert_eq!(codes.collect::<Vec<_>>().await, [Ok(1), Err(tonic::Code::Internal)]);
    }
}
