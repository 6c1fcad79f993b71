//! Blocking work, such as a transfer, that a signal can stop.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use mr_rpc::signals::StopSignals;
use mr_storage::store::{Chunks, Piece};

/// How long a transfer that was told to stop may take to clean up.
const STOP_LIMIT: Duration = Duration::from_secs(2);

/// Tells a transfer that a signal has come.
#[derive(Clone, Default)]
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    pub fn check(&self) -> Result<()> {
        ensure!(!self.0.load(Relaxed), "stopped");
        Ok(())
    }

    pub(crate) fn copy(&self, mut chunks: Chunks, to: &mut impl Write) -> Result<()> {
        chunks.try_for_each(|chunk| Ok(to.write_all(&self.check().and(chunk)?)?))
    }

    /// Also checks after the last piece, so that a transfer that was stopped is never published.
    pub fn guard(&self, pieces: impl Iterator<Item = Result<Piece>>) -> impl Iterator<Item = Result<Piece>> {
        let at_end = std::iter::once_with(|| self.check().err()).flatten().map(Err);
        pieces.map(|piece| self.check().and(piece)).chain(at_end)
    }
}

/// Runs blocking work. A signal to stop gives it a moment to clean up, and is then the error.
pub async fn transfer<T: Send + 'static>(work: impl FnOnce(Stop) -> Result<T> + Send + 'static) -> Result<T> {
    transfer_until(&mut StopSignals::catch_all_but_hang_up()?, work).await?
}

/// The outer error is the signal, and the inner the work's.
pub(crate) async fn transfer_until<T: Send + 'static>(
    signals: &mut StopSignals,
    work: impl FnOnce(Stop) -> Result<T> + Send + 'static,
) -> Result<Result<T>> {
    let stop = Stop::default();
    let told = stop.clone();
    let mut thread = tokio::task::spawn_blocking(move || work(told));
    let signal = tokio::select! {
        done = &mut thread => return Ok(done?),
        signal = signals.next() => signal,
    };
    stop.0.store(true, Relaxed);
    match tokio::time::timeout(STOP_LIMIT, thread).await {
        Ok(Ok(Ok(done))) => {
            signals.put_back(signal);
            Ok(Ok(done))
        }
        _ => bail!("stopped by {signal}"),
    }
}
