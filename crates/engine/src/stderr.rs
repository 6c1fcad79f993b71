//! The standard error of a command or a worker: counters and status for us, and the rest for the log.

use anyhow::Result;
use mr_core::properties::{HADOOP_COMPATIBLE, REPORTER_PREFIX};
use mr_core::text;

use crate::{Context, permanent};

/// A longer line is handled in pieces.
const MAX_LINE_BYTES: usize = 64 << 10;
/// How much of the end is kept for an error message.
const TAIL_BYTES: usize = 8192;
/// Enough for a Python traceback that another one follows.
const TAIL_LINES: usize = 40;

#[derive(Default)]
pub(crate) struct Stderr {
    unfinished: Vec<u8>,
    tail: Vec<u8>,
}

impl Stderr {
    /// Takes the next bytes, or none at the end.
    pub fn take(&mut self, bytes: &[u8], context: &Context) -> Result<()> {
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
