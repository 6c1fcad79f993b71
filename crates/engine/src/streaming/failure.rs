//! Telling a user why a command failed.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use mr_core::properties::{MAY_STOP_EARLY, VARIABLE_LIMIT};
use mr_core::task::{Split, TaskError, TaskErrorKind};
use mr_core::text::count;
use rustix::io::Errno;

use super::CommandLine;
use super::environment::Shell;
use super::hints::{CANNOT_RUN, Evidence, NOT_FOUND};

pub(super) struct Failure<'a> {
    pub shell: &'a Shell<'a>,
    pub line: CommandLine<'a>,
    pub status: ExitStatus,
    /// As in `3 lines`.
    pub fed: String,
    pub stderr: String,
}

impl Failure<'_> {
    pub fn into_error(self) -> anyhow::Error {
        let message =
            self.describe(&format!("{}, having been fed {}", ending(self.line, self.status), self.fed));
        let Self { shell, line, .. } = self;
        explained(message, &Evidence { shell, line, code: self.status.code(), stderr: Some(&self.stderr) })
    }

    /// For a command that has succeeded, but left much of its input unread.
    pub fn into_early_stop(self, read: u64, offered: u64) -> anyhow::Error {
        let cause = format!("{} stopped reading after about {read} of {offered} bytes", self.line.title());
        anyhow::anyhow!(
            "{}\nhint: does it hide an error? If it needs no more, pass -D {}=true",
            self.describe(&cause),
            MAY_STOP_EARLY.key()
        )
    }

    fn describe(&self, cause: &str) -> String {
        let place = match self.shell.split {
            Some(Split { file: Some(file), more, .. }) if !more.is_empty() => {
                format!(" from {} and {}", file.location, count(more.len() as u64, "more piece"))
            }
            Some(Split { file: Some(file), start: 0, .. }) => format!(" from {}", file.location),
            Some(Split { file: Some(file), start, .. }) => {
                format!(" from {}, past byte {start}", file.location)
            }
            _ => String::new(),
        };
        let mut message = format!("{cause}{place}");
        if !self.stderr.is_empty() {
            message += "\nthe end of its stderr:";
            message.extend(self.stderr.lines().flat_map(|line| ["\n  ", line]));
        }
        message
    }
}

pub(super) fn ending(line: CommandLine, status: ExitStatus) -> String {
    match status.code() {
        Some(code) => format!("{} exited with status {code}", line.title()),
        None => format!("{} was killed by signal {}", line.title(), status.signal().unwrap_or_default()),
    }
}

pub(super) fn cannot_start(shell: &Shell, line: CommandLine, error: &io::Error) -> anyhow::Error {
    let message = format!("{} could not be started: {error}", line.title());
    let code = match Errno::from_io_error(error) {
        Some(Errno::NOENT) => NOT_FOUND,
        Some(Errno::ACCESS) => CANNOT_RUN,
        Some(Errno::TOOBIG) => {
            return crate::permanent(format!(
                "{message}\nhint: each property is a variable; cut the long ones with -D {}=20000",
                VARIABLE_LIMIT.key()
            ));
        }
        _ => return anyhow::anyhow!(message),
    };
    explained(message, &Evidence { shell, line, code: Some(code), stderr: None })
}

fn explained(mut message: String, evidence: &Evidence) -> anyhow::Error {
    if let Some(hint) = evidence.hint() {
        message += &format!("\nhint: {hint}");
    }
    let kind = if evidence.never_ran() { TaskErrorKind::Permanent } else { TaskErrorKind::Failed };
    TaskError::new(kind, message).into()
}
