//! What every child of a task needs, be it a streaming command, a worker or a JVM.

use std::os::fd::BorrowedFd;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

/// The shell's statuses for a program that it cannot run and cannot find. With either, a worker says that it can never
/// start here.
pub(crate) const CANNOT_RUN: i32 = 126;
pub(crate) const NOT_FOUND: i32 = 127;
/// How often a silent child is checked for having exited while something that it started holds its pipes.
pub(crate) const EXIT_CHECK: Duration = Duration::from_millis(50);

/// Waits up to `EXIT_CHECK` for any of these to be ready, and tells which are. A closed one never is.
pub(crate) fn wait_for<const N: usize>(pipes: [(Option<BorrowedFd>, PollFlags); N]) -> io::Result<[bool; N]> {
    let mut polled: Vec<_> =
        pipes.iter().filter_map(|(pipe, wanted)| Some(PollFd::new(pipe.as_ref()?, *wanted))).collect();
    let timeout = Timespec::try_from(EXIT_CHECK).map_err(io::Error::other)?;
    match poll(&mut polled, Some(&timeout)) {
        Ok(_) | Err(Errno::INTR) => {}
        Err(error) => return Err(error.into()),
    }
    let mut ready = polled.iter().map(|pipe| !pipe.revents().is_empty());
    Ok(pipes.map(|(pipe, _)| pipe.is_some() && ready.next() == Some(true)))
}

/// For a pipe or socket that does not block: the call is to be made again.
pub(crate) fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
}

/// Puts a link to each of the job's shipped files in a child's working folder. `files_dir` need not exist.
pub(crate) fn link_shipped_files(files_dir: &Path, folder: &Path) -> io::Result<()> {
    let entries = match fs::read_dir(std::path::absolute(files_dir)?) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        entries => entries?,
    };
    for entry in entries {
        let entry = entry?;
        symlink(entry.path(), folder.join(entry.file_name()))?;
    }
    Ok(())
}
