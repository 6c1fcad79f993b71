//! Daemons as children of `mr-client cluster`.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStderr, Command};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

/// How long a daemon has between SIGTERM and SIGKILL.
const STOP_LIMIT: Duration = Duration::from_secs(10);
/// How long a daemon's log may stay open after its end, held by something that it started.
const DRAIN_LIMIT: Duration = Duration::from_secs(1);
/// A longer line is relayed in pieces.
const MAX_LINE_BYTES: u64 = 1 << 20;

/// Daemons that are stopped together.
#[derive(Default)]
pub struct Daemons {
    /// Each gives the description of its end.
    running: JoinSet<String>,
    stop: watch::Sender<()>,
}

impl Daemons {
    /// Relays each line of its log for which `inspect` says so. Call it on the main thread: the
    /// daemon is told to stop when the thread that started it ends.
    pub fn start(
        &mut self,
        name: String,
        mut command: Command,
        inspect: impl FnMut(&str) -> bool + Send + 'static,
    ) -> Result<()> {
        // In a group of its own it does not get the terminal's Ctrl-C, and so can be stopped in turn.
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).process_group(0);
        mr_os::process_tree::stop_with_parent(command.as_std_mut());
        let mut child = command.spawn().with_context(|| format!("cannot start {name}"))?;
        let log = child.stderr.take().context("the log is not a pipe")?;
        let (relay, stop) =
            (tokio::spawn(relay(format!("{name:<3} | "), log, inspect)), self.stop.subscribe());
        self.running.spawn(async move {
            let status = supervise(child, stop).await;
            let _ = timeout(DRAIN_LIMIT, relay).await;
            format!("{name} ended ({status})")
        });
        Ok(())
    }

    /// Describes the next one to end.
    pub async fn next_end(&mut self) -> Option<String> {
        Some(self.running.join_next().await?.unwrap_or_else(|error| error.to_string()))
    }

    pub async fn stop(self) {
        self.stop.send_replace(());
        self.running.join_all().await;
    }
}

/// Waits for its end, which `stop` brings about, and gives its exit status.
async fn supervise(mut child: Child, mut stop: watch::Receiver<()>) -> String {
    tokio::select! {
        _ = child.wait() => {}
        _ = stop.changed() => {
            if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id as i32)) {
                let _ = kill_process(pid, Signal::TERM);
            }
            if timeout(STOP_LIMIT, child.wait()).await.is_err() {
                let _ = child.start_kill();
            }
        }
    }
    child.wait().await.map_or_else(|error| error.to_string(), |status| status.to_string())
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
