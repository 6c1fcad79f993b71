//! A daemon as a child of `mr-client cluster`.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStderr, Command};
use tokio::sync::watch;
use tokio::time::timeout;

/// How long a daemon has between SIGTERM and SIGKILL.
const STOP_LIMIT: Duration = Duration::from_secs(10);
/// How long a daemon's log may stay open after its end, held by something that it started.
const DRAIN_LIMIT: Duration = Duration::from_secs(1);
/// A longer line is relayed in pieces.
const MAX_LINE_BYTES: u64 = 1 << 20;

pub struct Daemon {
    name: String,
    child: Child,
    relay: tokio::task::JoinHandle<()>,
}

impl Daemon {
    /// Relays each line of its log for which `inspect` says so. Call it on the main thread: the
    /// daemon is told to stop when the thread that started it ends.
    pub fn start(
        name: String,
        mut command: Command,
        inspect: impl FnMut(&str) -> bool + Send + 'static,
    ) -> Result<Self> {
        // In a group of its own it does not get the terminal's Ctrl-C, and so can be stopped in turn.
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).process_group(0);
        mr_os::process_tree::stop_with_parent(command.as_std_mut());
        let mut child = command.spawn().with_context(|| format!("cannot start {name}"))?;
        let log = child.stderr.take().context("the log is not a pipe")?;
        let relay = tokio::spawn(relay(format!("{name:<3} | "), log, inspect));
        Ok(Self { name, child, relay })
    }

    /// Waits for its end, which `stop` brings about, and describes it.
    pub async fn supervise(mut self, mut stop: watch::Receiver<()>) -> String {
        tokio::select! {
            _ = self.child.wait() => {}
            _ = stop.changed() => {
                if let Some(pid) = self.child.id().and_then(|id| Pid::from_raw(id as i32)) {
                    let _ = kill_process(pid, Signal::TERM);
                }
                if timeout(STOP_LIMIT, self.child.wait()).await.is_err() {
                    let _ = self.child.start_kill();
                }
            }
        }
        let status =
            self.child.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string());
        let _ = timeout(DRAIN_LIMIT, self.relay).await;
        format!("{} ended ({status})", self.name)
    }
}

async fn relay(prefix: String, log: ChildStderr, mut inspect: impl FnMut(&str) -> bool) {
    let (mut log, mut bytes) = (BufReader::new(log), Vec::new());
    while let Ok(1..) = (&mut log).take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes).await {
        let line = String::from_utf8_lossy(&bytes);
        if inspect(&line) {
            mr_os::output::say(&format!("{prefix}{}", line.trim_end()));
        }
        bytes.clear();
    }
}
