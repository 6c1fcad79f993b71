//! The signals that ask a process to stop.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::{Mutex, PoisonError};
use std::task::Poll;
use std::{io, mem};

use tokio::signal::unix::{Signal, SignalKind, signal};

const HANG_UP: &str = "SIGHUP";

/// A handler outlasts its `StopSignals`, so a signal that came before the next one is made would be lost.
static HANDED_ON: Mutex<Option<Inbox>> = Mutex::new(None);

/// Ctrl-C, SIGTERM, SIGQUIT and SIGHUP. From the moment that this is made, they no longer end the
/// process. The last two stay ignored if they were, as under `nohup`. What it has not taken when
/// it is dropped, and what comes after, is left for the next one.
pub struct StopSignals(Inbox);

#[derive(Default)]
struct Inbox {
    by_name: BTreeMap<&'static str, Signal>,
    put_back: Option<&'static str>,
}

impl StopSignals {
    pub fn catch() -> io::Result<Self> {
        let mut signals = Self::catch_all_but_hang_up()?;
        signals.add_unless_ignored(HANG_UP, SignalKind::hangup())?;
        Ok(signals)
    }

    pub fn catch_all_but_hang_up() -> io::Result<Self> {
        let mut signals =
            Self(HANDED_ON.lock().unwrap_or_else(PoisonError::into_inner).take().unwrap_or_default());
        signals.add("Ctrl-C", SignalKind::interrupt())?;
        signals.add("SIGTERM", SignalKind::terminate())?;
        signals.add_unless_ignored("SIGQUIT", SignalKind::quit())?;
        Ok(signals)
    }

    /// The name of the next signal.
    pub async fn next(&mut self) -> &'static str {
        if let Some(name) = self.0.put_back.take() {
            return name;
        }
        let name = poll_fn(|context| {
            let mut all = self.0.by_name.iter_mut();
            let came = all.find_map(|(name, signal)| signal.poll_recv(context).is_ready().then_some(*name));
            came.map_or(Poll::Pending, Poll::Ready)
        })
        .await;
        if name == HANG_UP {
            // Both the shell and the kernel tell of one hang-up.
            self.0.by_name.remove(HANG_UP);
        }
        name
    }

    /// The name of a signal that has come already.
    pub async fn pending(&mut self) -> Option<&'static str> {
        tokio::select! {
            biased;
            name = self.next() => Some(name),
            () = async {} => None,
        }
    }

    /// For a signal that came too late to stop one step, so that it stops the next.
    pub fn put_back(&mut self, name: &'static str) {
        self.0.put_back = Some(name);
    }

    fn add(&mut self, name: &'static str, kind: SignalKind) -> io::Result<()> {
        self.0.by_name.entry(name).or_insert(signal(kind)?);
        Ok(())
    }

    fn add_unless_ignored(&mut self, name: &'static str, kind: SignalKind) -> io::Result<()> {
        // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills in the old one.
        let is_ignored = unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(kind.as_raw_value(), std::ptr::null(), &mut action) == 0
                && action.sa_sigaction == libc::SIG_IGN
        };
        if is_ignored { Ok(()) } else { self.add(name, kind) }
    }
}

impl Drop for StopSignals {
    fn drop(&mut self) {
        *HANDED_ON.lock().unwrap_or_else(PoisonError::into_inner) = Some(mem::take(&mut self.0));
    }
}

#[cfg(test)]
mod tests {
    use rustix::process::{Signal, getpid, kill_process};

    use super::*;

    #[tokio::test]
    async fn a_signal_between_two_listeners_reaches_the_second_once() {
        drop(StopSignals::catch().unwrap());
        let mut witness = signal(SignalKind::terminate()).unwrap();
        kill_process(getpid(), Signal::TERM).unwrap();
        witness.recv().await;

        let mut second = StopSignals::catch().unwrap();
        assert_eq!(second.pending().await, Some("SIGTERM"));
        assert_eq!(second.pending().await, None);

        second.put_back("SIGTERM");
        drop(second);
        let mut third = StopSignals::catch().unwrap();
        assert_eq!(third.pending().await, Some("SIGTERM"));
        assert_eq!(third.pending().await, None);
    }
}
