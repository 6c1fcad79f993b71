//! Errors that no retry can mend, and panics as errors.

use std::cell::Cell;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use anyhow::{Result, anyhow};
use mr_core::diagnostic::DiagnosticKind;
use mr_core::text;

thread_local! {
    static IS_CATCHING: Cell<bool> = const { Cell::new(false) };
    static PLACE: Cell<String> = const { Cell::new(String::new()) };
}

/// An error that another attempt would meet again, so that the job fails at once.
pub fn permanent(message: impl AsRef<str>) -> anyhow::Error {
    DiagnosticKind::Permanent.error(message)
}

/// A panic in a job's code becomes an error that says where it was.
pub fn catch_panic<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            PLACE.set(info.location().map(|place| format!(" at {place}")).unwrap_or_default());
            if !IS_CATCHING.get() || std::env::var_os("RUST_BACKTRACE").is_some_and(|wanted| wanted != "0") {
                usual(info);
            }
        }));
    });
    let was_catching = IS_CATCHING.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(body));
    IS_CATCHING.set(was_catching);
    result.unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        Err(anyhow!(
            "the job's code panicked{}: {}",
            PLACE.take(),
            text::printable(message.unwrap_or("no message"))
        ))
    })
}

/// As an error's context, it shows that the record at hand is not the cause.
#[derive(Debug, thiserror::Error)]
#[error("cannot write {0} of the output")]
pub(crate) struct CannotWrite(pub String);

/// Whether the error is about a disk or the output, and would have struck at any other record too.
pub fn is_failure_to_write(error: &anyhow::Error) -> bool {
    let is_full =
        |error: &io::Error| matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
    error.is::<CannotWrite>() || error.downcast_ref().is_some_and(is_full)
}
