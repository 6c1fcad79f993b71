//! The standard error of a command or a worker: counters and status for us, and the rest for the log.

use std::io::{PipeReader, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Context as _, Result};
use mr_core::properties::{HADOOP_COMPATIBLE, REPORTER_PREFIX};
use mr_core::text;

use crate::child::is_transient;
use crate::{Context, permanent};

/// A longer line is handled in pieces.
const MAX_LINE_BYTES: usize = 64 << 10;
/// How much of the end is kept for an error message.
const TAIL_BYTES: usize = 8192;
/// Enough for a Python traceback that another one follows.
const TAIL_LINES: usize = 40;
/// How many reads end a log: more than its pipe holds, and yet a bound if a leftover process writes on.
const LAST_READS: usize = 256;

pub(crate) struct Stderr {
    /// None once it is closed.
    pipe: Option<PipeReader>,
    unfinished: Vec<u8>,
    tail: Vec<u8>,
}

impl Stderr {
    /// The pipe must be made not to block before it is read.
    pub fn new(pipe: Option<OwnedFd>) -> Self {
        Self { pipe: pipe.map(Into::into), unfinished: Vec::new(), tail: Vec::new() }
    }

    pub fn pipe(&self) -> Option<BorrowedFd<'_>> {
        self.pipe.as_ref().map(AsFd::as_fd)
    }

    /// Reads once, and tells whether there may be more right now.
    pub fn read(&mut self, context: &Context) -> Result<bool> {
        let Some(pipe) = &mut self.pipe else { return Ok(false) };
        let mut bytes = [0; 16 << 10];
        match pipe.read(&mut bytes) {
            Ok(0) => self.pipe = None,
            Ok(len) => return self.take(&bytes[..len], context).map(|()| true),
            Err(error) if is_transient(&error) => {}
            Err(error) => return Err(error).context("cannot read the stderr of the task's code"),
        }
        Ok(false)
    }

    /// At the end of a command, or of a worker's attempt: takes all that is waiting, even half a line.
    pub fn read_rest(&mut self, context: &Context) -> Result<()> {
        for _ in 0..LAST_READS {
            if !self.read(context)? {
                break;
            }
        }
        self.take(&[], context)
    }

    /// Takes the next bytes, or none at the end.
    fn take(&mut self, bytes: &[u8], context: &Context) -> Result<()> {
        // As in Hadoop, any word from a command shows that it is alive.
        context.task.control.tick()?;
        self.unfinished.extend_from_slice(bytes);
        let whole = match memchr::memrchr(b'\n', &self.unfinished) {
            Some(at) if !bytes.is_empty() => at + 1,
            _ if bytes.is_empty() || self.unfinished.len() > MAX_LINE_BYTES => self.unfinished.len(),
            _ => 0,
        };
        let mut logged = Vec::new();
        let settings = context.settings;
        let prefix = settings.get(&REPORTER_PREFIX);
        for line in lines_with_ends(&self.unfinished[..whole]) {
            match line.strip_prefix(prefix.as_bytes()) {
                Some(report) if follow_report(&String::from_utf8_lossy(report), context)? => {}
                Some(_) if !prefix.is_empty() && !settings.get(&HADOOP_COMPATIBLE) => {
                    return Err(permanent(format!(
                        "a command wrote {} to stderr, which is no counter or status\n\
                         hint: write {prefix}counter:GROUP,NAME,AMOUNT with a whole number, or {prefix}status:TEXT",
                        text::excerpt(line.trim_ascii_end())
                    )));
                }
                _ => logged.extend_from_slice(line),
            }
        }
        self.unfinished.drain(..whole);
        context.log(&logged);
        self.tail.extend(logged);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
        Ok(())
    }

    /// The last lines, safe to print.
    pub fn tail(&self) -> String {
        let tail = String::from_utf8_lossy(&self.tail);
        let lines: Vec<_> = tail.trim_end_matches('\n').split('\n').collect();
        text::printable(&lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n"))
    }

    /// So that a worker's next attempt quotes nothing of this one.
    pub fn forget_tail(&mut self) {
        self.tail.clear();
    }
}

/// A line ends in LF, CRLF or a lone CR.
fn lines_with_ends(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.chunk_by(|&byte, &next| byte != b'\n' && (byte != b'\r' || next == b'\n'))
}

/// False for what is neither a status nor a counter.
fn follow_report(report: &str, context: &Context) -> Result<bool> {
    if let Some(status) = report.strip_prefix("status:") {
        context.task.control.set_status(status);
    } else if let Some(counter) = report.strip_prefix("counter:") {
        let [group, name, amount] = counter.trim().trim_end_matches(',').split(',').collect::<Vec<_>>()[..]
        else {
            return Ok(false);
        };
        let is_hadoops = context.settings.get(&HADOOP_COMPATIBLE);
        let Ok(amount) = (if is_hadoops { amount } else { amount.trim() }).parse() else { return Ok(false) };
        context.add_to_counter(group, name, amount)?;
    } else {
        return Ok(false);
    }
    Ok(true)
}
