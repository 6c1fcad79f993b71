//! A command's output that nobody wants any more.

use std::io::{self, Read};
use std::time::{Duration, Instant};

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
