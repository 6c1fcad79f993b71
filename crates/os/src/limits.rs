//! The limit on open files, and telling a shortage from a fault.

use std::io;

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Commands inherit the limit, and some close every possible descriptor as they start.
const WANTED_OPEN_FILES: u64 = 65_536;

/// Raises the soft limit as far as it may, and gives it.
pub fn raise_open_files() -> u64 {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(WANTED_OPEN_FILES);
    if current.is_some_and(|current| current < wanted) {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
    open_files()
}

pub fn open_files() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// None where that cannot be told. Linux before 6.2 gives the folder no size, and has to list it.
pub fn files_in_use() -> Option<u64> {
    let counted = std::fs::metadata("/proc/self/fd").ok()?.len();
    if counted > 0 { Some(counted) } else { Some(std::fs::read_dir("/proc/self/fd").ok()?.count() as u64) }
}

/// Whether the process is out of descriptors or memory. That says nothing about the file, and it may pass.
pub fn is_shortage(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::NOBUFS))
}
