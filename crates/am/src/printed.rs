//! Taking what a user's program prints during an attempt to that attempt's log.

use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;
use std::{io, thread};

use mr_os::capped_log::CappedLog;
use mr_os::process::DivertedStdout;

/// A process that the task has left running keeps the pipe open.
const DRAIN_LIMIT: Duration = Duration::from_secs(1);

/// Only for a process that runs one attempt at a time.
pub fn into_log<T>(log: PathBuf, work: impl FnOnce() -> T) -> io::Result<T> {
    let ((reader, writer), (copying, copied)) = (io::pipe()?, mpsc::channel::<()>());
    thread::Builder::new().name("stdout".into()).spawn(move || {
        let _ = io::copy(&mut &reader, &mut CappedLog::new(log));
        drop(copying);
    })?;
    let diverted = DivertedStdout::to(writer)?;
    let result = work();
    drop(diverted);
    let _ = copied.recv_timeout(DRAIN_LIMIT);
    Ok(result)
}
