//! The clock, standard output and exit status of a process.

use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::process::ExitCode;
use std::time::SystemTime;

use mr_core::Millis;

pub fn now() -> Millis {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as Millis)
}

/// Runs `work` on this thread, and does not wait for blocking calls that it leaves behind.
pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}

/// Prints an error as users see it, and gives `status` to exit with.
pub fn fail(error: &anyhow::Error, status: u8) -> ExitCode {
    let _ = writeln!(io::stderr(), "error: {}", mr_core::text::printable(&format!("{error:#}")));
    ExitCode::from(status)
}

/// While this lives, what is printed to standard output goes elsewhere.
pub struct DivertedStdout(OwnedFd);

impl DivertedStdout {
    pub fn to(target: impl AsFd) -> io::Result<Self> {
        let original = io::stdout().as_fd().try_clone_to_owned()?;
        replace_stdout(target.as_fd());
        Ok(Self(original))
    }
}

impl Drop for DivertedStdout {
    fn drop(&mut self) {
        replace_stdout(self.0.as_fd());
    }
}

fn replace_stdout(with: BorrowedFd) {
    let _ = io::stdout().flush();
    // SAFETY: `with` is open, and standard output stays open, since it is replaced in one step.
    unsafe { libc::dup2(with.as_raw_fd(), libc::STDOUT_FILENO) };
}
