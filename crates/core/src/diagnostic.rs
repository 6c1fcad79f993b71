//! An error as data. Code decides by its kind, and its text is put together only where it is shown.

use std::fmt::{self, Display, Formatter};
use std::io::{self, ErrorKind};

use crate::ids::AttemptId;

/// How every message in the source sets its fix apart from its cause.
const HINT: &str = "\nhint: ";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Diagnostic {
    pub kind: DiagnosticKind,
    /// The cause and its place.
    pub message: String,
    /// The fix. It may be empty, as may `stderr`.
    pub hint: String,
    /// The end of what a task's command wrote there.
    pub stderr: String,
    /// That of the task's command, if its exit is the cause.
    pub exit_status: Option<i32>,
    /// The one that the message blames.
    pub record: Option<Box<BadRecord>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BadRecord {
    /// Empty if it comes from no file.
    pub file: String,
    /// From 1, if that is known.
    pub line: Option<u64>,
    /// Its start.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiagnosticKind {
    /// Another try may succeed.
    Failed,
    /// Another try would fail in the same way: a missing command, damaged input, a bad request.
    Permanent,
    /// The work was told to stop.
    Cancelled,
    NotFound,
    AlreadyExists,
    /// A reduce found this map's output missing or damaged, which is not the reduce's fault.
    BadMapOutput(AttemptId),
}

impl Diagnostic {
    /// `text` is the cause, and then any fix on a line that starts with `hint: `.
    pub fn new(kind: DiagnosticKind, text: impl AsRef<str>) -> Self {
        let (message, hint) = text.as_ref().split_once(HINT).unwrap_or((text.as_ref(), ""));
        Self {
            kind,
            message: message.into(),
            hint: hint.into(),
            stderr: String::new(),
            exit_status: None,
            record: None,
        }
    }

    pub fn first_line(&self) -> &str {
        self.message.lines().next().unwrap_or_default()
    }

    /// For where the task's log is shown too.
    pub fn without_stderr(self) -> Self {
        Self { stderr: String::new(), ..self }
    }

    fn within(error: &anyhow::Error) -> Option<&Self> {
        let behind_io = || error.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref();
        error.downcast_ref().or_else(behind_io)
    }
}

impl DiagnosticKind {
    /// That of a `Diagnostic` or an I/O error, under any amount of context.
    pub fn of(error: &anyhow::Error) -> Self {
        match (Diagnostic::within(error), error.downcast_ref().map(io::Error::kind)) {
            (Some(inner), _) => inner.kind,
            (_, Some(ErrorKind::NotFound | ErrorKind::NotADirectory)) => Self::NotFound,
            (_, Some(ErrorKind::AlreadyExists)) => Self::AlreadyExists,
            _ => Self::Failed,
        }
    }

    pub fn error(self, text: impl AsRef<str>) -> anyhow::Error {
        Diagnostic::new(self, text).into()
    }
}

impl From<anyhow::Error> for Diagnostic {
    fn from(error: anyhow::Error) -> Self {
        let Some(inner) = Self::within(&error) else {
            return Self::new(DiagnosticKind::of(&error), format!("{error:#}"));
        };
        let context = error.chain().take(error.chain().len() - 1).map(|context| format!("{context}: "));
        Self { message: context.collect::<String>() + &inner.message, ..inner.clone() }
    }
}

/// For errors of `Read` and `Write`.
pub fn into_io(error: anyhow::Error) -> io::Error {
    io::Error::other(Diagnostic::from(error))
}

impl Display for Diagnostic {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        if !self.stderr.is_empty() {
            f.write_str("\nthe end of its stderr:")?;
            self.stderr.lines().try_for_each(|line| write!(f, "\n  {line}"))?;
        }
        if self.hint.is_empty() { Ok(()) } else { write!(f, "{HINT}{}", self.hint) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_outlast_context_and_io_whatever_a_task_wrote() {
        let stderr = "oops\nhint: not ours".to_owned();
        let first = Diagnostic { stderr, ..Diagnostic::new(DiagnosticKind::Permanent, "bad\nhint: mend it") };
        let last = Diagnostic::from(anyhow::Error::from(into_io(first.clone().into())).context("map 3"));
        assert_eq!(last, Diagnostic { message: "map 3: bad".into(), ..first });
        assert_eq!(
            last.to_string(),
            "map 3: bad\nthe end of its stderr:\n  oops\n  hint: not ours\nhint: mend it"
        );
    }
}
