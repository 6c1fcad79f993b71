//! Writing to stdout and stderr, either of which may be closed.

use std::io::{self, ErrorKind, Write};
use std::ops::ControlFlow;

use anyhow::{Context, Result};

/// Writes to stdout. Breaks if nothing reads it any more, which is no error.
pub fn stream(bytes: impl AsRef<[u8]>) -> Result<ControlFlow<()>> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(ControlFlow::Break(())),
        written => written.map(ControlFlow::Continue).context("cannot write to standard output"),
    }
}

/// Writes a result and a line feed to stdout.
pub fn print(text: impl std::fmt::Display) -> Result<()> {
    stream(format!("{text}\n")).map(drop)
}

/// Writes a line to stderr, in one piece and with nothing that could drive a terminal.
pub fn say(text: &str) {
    let _ = io::stderr().write_all((mr_core::text::printable(text) + "\n").as_bytes());
}
