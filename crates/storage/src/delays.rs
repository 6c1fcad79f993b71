//! Saying that a file system keeps a call waiting, which may go on for minutes.

use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

/// Many calls wait for the same cause at once.
const INTERVAL: Duration = Duration::from_secs(30);

static REPORTER: OnceLock<fn(&str)> = OnceLock::new();

static UNTOLD: Mutex<String> = Mutex::new(String::new());

/// In a container, the latest cause since the last call, for the job's user. Empty if there is none.
pub fn take_delay() -> String {
    std::mem::take(&mut UNTOLD.lock().unwrap_or_else(PoisonError::into_inner))
}

/// For a program with no log. It gets one line for each report.
pub fn report_delays_to(reporter: fn(&str)) {
    REPORTER.get_or_init(|| reporter);
}

pub fn report_delay(cause: &str) {
    static LAST: Mutex<Option<Instant>> = Mutex::new(None);
    let mut last = LAST.lock().unwrap_or_else(PoisonError::into_inner);
    if last.is_none_or(|last| last.elapsed() >= INTERVAL) {
        *last = Some(Instant::now());
        match REPORTER.get() {
            Some(reporter) => reporter(&format!("{cause}; trying again")),
            None => {
                tracing::warn!(cause, "trying again");
                *UNTOLD.lock().unwrap_or_else(PoisonError::into_inner) = cause.into();
            }
        }
    }
}
