//! Telling a dead connection from a slow one.
//!
//! Pings make a live peer say something every few seconds. HTTP/2 would give up on a ping that is late, but a ping
//! waits behind the data that was sent before it. So any byte counts as a sign of life here, and what we have
//! written is given time to leave.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};

pub(crate) const PING_INTERVAL: Duration = Duration::from_secs(3);
/// Long enough never to matter.
pub(crate) const PING_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
const MAX_SILENCE: Duration = Duration::from_secs(8);
const SLOWEST_BYTES_A_SECOND: u32 = 8000;
/// The most time that is allowed for written bytes to leave.
const MAX_BACKLOG: Duration = Duration::from_secs(300);

/// A socket that fails once its peer has been silent for too long.
pub(crate) struct Watched<S> {
    socket: S,
    last_read: Instant,
    /// When the slowest link would have carried all that was written.
    drained: Instant,
    timer: Pin<Box<Sleep>>,
}

impl<S> Watched<S> {
    pub fn new(socket: S) -> Self {
        Self {
            socket,
            last_read: Instant::now(),
            drained: Instant::now(),
            timer: Box::pin(sleep(MAX_SILENCE)),
        }
    }

    /// A peer pings again only once it has our answer, which lay behind the backlog. So while it goes on doing that,
    /// the backlog is likely gone.
    fn note_read(&mut self, now: Instant) {
        if now - self.last_read >= PING_INTERVAL / 2 {
            self.drained = now + self.drained.saturating_duration_since(now) / 2;
        }
        self.last_read = now;
    }

    /// For when the socket is not ready.
    fn poll_silence<T>(&mut self, context: &mut Context) -> Poll<io::Result<T>> {
        loop {
            ready!(self.timer.as_mut().poll(context));
            let deadline = self.last_read.max(self.drained) + MAX_SILENCE;
            if deadline <= Instant::now() {
                let cause = format!("it was silent for {} s", self.last_read.elapsed().as_secs());
                return Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, cause)));
            }
            self.timer.as_mut().reset(deadline);
        }
    }

    fn count(&mut self, written: Poll<io::Result<usize>>, context: &mut Context) -> Poll<io::Result<usize>> {
        let Poll::Ready(len) = written? else { return self.poll_silence(context) };
        // The backlog only counts from the last read, so heartbeats that go on do not keep a dead peer alive.
        let backlog = Duration::from_secs(len as u64) / SLOWEST_BYTES_A_SECOND;
        self.drained = (self.drained.max(self.last_read) + backlog).min(self.last_read + MAX_BACKLOG);
        Poll::Ready(Ok(len))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Watched<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        if Pin::new(&mut self.socket).poll_read(context, buffer)?.is_pending() {
            return self.poll_silence(context);
        }
        self.note_read(Instant::now());
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Watched<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.socket).poll_write(context, bytes);
        self.count(written, context)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        pieces: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.socket).poll_write_vectored(context, pieces);
        self.count(written, context)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn what_was_written_is_given_time_to_leave_but_not_for_ever() {
        let mut watched = Watched::new(tokio::io::sink());
        for (bytes, seconds) in [(50, 0), (800_000, 100), (7 << 20, 300)] {
            tokio::io::AsyncWriteExt::write_all(&mut watched, &vec![0; bytes]).await.unwrap();
            assert_eq!((watched.drained - watched.last_read).as_secs(), seconds);
        }
        (0..7).for_each(|_| watched.note_read(watched.last_read + PING_INTERVAL));
        assert_eq!(watched.drained, watched.last_read);
    }
}
