//! What a command leaves behind: output that nobody wants, and processes that hold its pipes.

use std::fs;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::process::Pid;

/// How much unwanted output is dropped, and for how long, while a command takes no input. Past
/// either it may be endless, like `yes`, and its pipe is closed.
const MAX_DRAIN_BYTES: usize = 256 << 20;
const MAX_DRAIN_TIME: Duration = Duration::from_secs(10);

/// The output that was dropped since the command last took input.
#[derive(Default)]
pub(super) struct Drain {
    bytes: usize,
    since: Option<Instant>,
}

impl Drain {
    /// Drops what one read gives, and tells whether the pipe should stay open.
    pub fn read(&mut self, stdout: &mut impl Read) -> io::Result<bool> {
        let len = stdout.read(&mut [0; 64 << 10])?;
        self.bytes += len;
        let since = self.since.get_or_insert_with(Instant::now);
        Ok(len > 0 && self.bytes < MAX_DRAIN_BYTES && since.elapsed() < MAX_DRAIN_TIME)
    }
}

/// Whether a process of the group has the pipe open. False where there is no `/proc`.
pub(super) fn is_held_by(group: Pid, pipe: BorrowedFd) -> bool {
    let Ok(pipe) = fs::read_link(format!("/proc/self/fd/{}", pipe.as_raw_fd())) else { return false };
    let group = group.as_raw_nonzero().to_string();
    let entries =
        |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    entries(Path::new("/proc")).any(|process| {
        let stat = fs::read(process.join("stat")).unwrap_or_default();
        let stat = String::from_utf8_lossy(&stat);
        stat.rsplit(") ").next().and_then(|fields| fields.split(' ').nth(2)) == Some(&group)
            && entries(&process.join("fd")).any(|fd| fs::read_link(fd).is_ok_and(|open| open == pipe))
    })
}
