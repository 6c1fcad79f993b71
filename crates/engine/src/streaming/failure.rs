//! Telling a user why a command failed.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use mr_core::diagnostic::{Diagnostic, DiagnosticKind};
use mr_core::properties::{MAY_STOP_EARLY, VARIABLE_LIMIT};
use mr_core::task::Split;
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
        let diagnostic =
            self.describe(&format!("{}, having been fed {}", ending(self.line, self.status), self.fed));
        let Self { shell, line, .. } = self;
        explained(diagnostic, &Evidence { shell, line, code: self.status.code(), stderr: Some(&self.stderr) })
    }

    /// For a command that has succeeded, but left much of its input unread.
    pub fn into_early_stop(self, read: u64, offered: u64) -> anyhow::Error {
        let cause = format!("{} stopped reading after about {read} of {offered} bytes", self.line.title());
        let hint =
            format!("does it hide an error? If it needs no more, pass -D {}=true", MAY_STOP_EARLY.key());
        Diagnostic { hint, ..self.describe(&cause) }.into()
    }

    fn describe(&self, cause: &str) -> Diagnostic {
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
        let (message, stderr) = (format!("{cause}{place}"), self.stderr.clone());
        Diagnostic { kind: DiagnosticKind::Failed, message, hint: String::new(), stderr }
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
    explained(
        Diagnostic::new(DiagnosticKind::Failed, message),
        &Evidence { shell, line, code: Some(code), stderr: None },
    )
}

fn explained(diagnostic: Diagnostic, evidence: &Evidence) -> anyhow::Error {
    let kind = if evidence.never_ran() { DiagnosticKind::Permanent } else { DiagnosticKind::Failed };
    Diagnostic { kind, hint: evidence.hint().unwrap_or_default(), ..diagnostic }.into()
}
