//! The two directions of a TCP connection, as the two streams of a call.

use futures_util::{Stream, stream};
use mr_proto::FileChunk;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tonic::{Status, Streaming};

const READ_BYTES: usize = 64 << 10;

/// Ends when the socket does, however it does.
pub fn read(socket: OwnedReadHalf) -> impl Stream<Item = FileChunk> {
    stream::unfold(socket, async |mut socket| {
        let mut data = Vec::with_capacity(READ_BYTES);
        (socket.read_buf(&mut data).await.ok()? > 0).then_some((FileChunk { data }, socket))
    })
}

/// The socket is shut for writing at the end.
pub async fn write(mut chunks: Streaming<FileChunk>, mut socket: OwnedWriteHalf) -> Result<(), Status> {
    while let Some(chunk) = chunks.message().await? {
        socket.write_all(&chunk.data).await?;
    }
    Ok(())
}
