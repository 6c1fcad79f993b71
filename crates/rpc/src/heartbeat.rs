//! Heartbeats on a thread of their own, so that a process that is busy, or waits for its disk, is not taken for dead.

use std::io;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};

use crate::{HEARTBEAT, ticks};

/// A process whose own thread stands still for this long is of no use, so its heartbeats stop until it moves again.
const MAX_STALL: Duration = Duration::from_secs(60);

pub struct Heartbeats<T> {
    thread: Handle,
    message: fn() -> T,
    /// When the thread that made this last had time for its tasks.
    moved: Arc<watch::Sender<Instant>>,
}

impl<T: Send + 'static> Heartbeats<T> {
    pub fn new(message: fn() -> T) -> io::Result<Self> {
        let moved = Arc::new(watch::Sender::new(Instant::now()));
        tokio::spawn(note_moves(Arc::downgrade(&moved)));
        Ok(Self { thread: mr_os::process::lasting_threads("heartbeat", 1)?, message, moved })
    }

    /// A connection that is made in `connect` is served by the heartbeats' thread, as theirs must be.
    pub fn on_their_thread<C>(&self, connect: impl FnOnce() -> C) -> C {
        let _entered = self.thread.enter();
        connect()
    }

    /// They go on for as long as the stream has another sender.
    pub(crate) fn start(&self, stream: mpsc::WeakUnboundedSender<T>) {
        let (message, moved) = (self.message, self.moved.subscribe());
        self.thread.spawn(async move {
            let mut ticks = ticks(HEARTBEAT);
            loop {
                ticks.tick().await;
                let Some(stream) = stream.upgrade() else { return };
                if moved.borrow().elapsed() < MAX_STALL {
                    let _ = stream.send(message());
                }
            }
        });
    }
}

async fn note_moves(moved: Weak<watch::Sender<Instant>>) {
    while moved.upgrade().map(|moved| moved.send_replace(Instant::now())).is_some() {
        tokio::time::sleep(HEARTBEAT).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn they_go_on_while_their_owner_blocks_and_end_with_its_stream() {
        let (heartbeats, (stream, mut sent)) =
            (Heartbeats::new(|| "beat").unwrap(), mpsc::unbounded_channel());
        heartbeats.start(stream.downgrade());
        // To join blocks the only thread of the test's runtime.
        let (first, mut sent) = std::thread::spawn(move || (sent.blocking_recv(), sent)).join().unwrap();
        assert_eq!(first, Some("beat"));
        drop(stream);
        while sent.recv().await.is_some() {}
    }
}
