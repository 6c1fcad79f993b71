//! Errors across the wire: in messages, and as the status of a call that is refused.

use anyhow::{Error, Result, bail};
use mr_core::diagnostic::{BadRecord, Diagnostic, DiagnosticKind};
use prost::Message;
use tonic::{Code, Status};

use crate::generated as wire;

/// Of each part of a refusal. A status travels in headers, and over 16 KiB of those break the stream.
const MAX_REFUSAL_BYTES: usize = 1500;

impl From<Diagnostic> for wire::Diagnostic {
    fn from(Diagnostic { kind, message, hint, stderr, exit_status, record }: Diagnostic) -> Self {
        let (kind, map) = match kind {
            DiagnosticKind::Failed => (wire::DiagnosticKind::Failed, None),
            DiagnosticKind::Permanent => (wire::DiagnosticKind::Permanent, None),
            DiagnosticKind::Cancelled => (wire::DiagnosticKind::Cancelled, None),
            DiagnosticKind::NotFound => (wire::DiagnosticKind::NotFound, None),
            DiagnosticKind::AlreadyExists => (wire::DiagnosticKind::AlreadyExists, None),
            DiagnosticKind::BadMapOutput(map) => (wire::DiagnosticKind::BadMapOutput, Some(map.into())),
        };
        let record =
            record.map(|record| wire::BadRecord { file: record.file, line: record.line, text: record.text });
        Self { kind: kind.into(), message, hint, stderr, map, exit_status, record }
    }
}

impl TryFrom<wire::Diagnostic> for Diagnostic {
    type Error = Error;

    fn try_from(diagnostic: wire::Diagnostic) -> Result<Self> {
        let kind = match (diagnostic.kind(), diagnostic.map) {
            (wire::DiagnosticKind::Failed, _) => DiagnosticKind::Failed,
            (wire::DiagnosticKind::Permanent, _) => DiagnosticKind::Permanent,
            (wire::DiagnosticKind::Cancelled, _) => DiagnosticKind::Cancelled,
            (wire::DiagnosticKind::NotFound, _) => DiagnosticKind::NotFound,
            (wire::DiagnosticKind::AlreadyExists, _) => DiagnosticKind::AlreadyExists,
            (wire::DiagnosticKind::BadMapOutput, Some(map)) => DiagnosticKind::BadMapOutput(map.into()),
            _ => bail!("an error is of the unknown kind {}", diagnostic.kind),
        };
        let wire::Diagnostic { message, hint, stderr, exit_status, record, .. } = diagnostic;
        let record = record.map(|wire::BadRecord { file, line, text }| BadRecord { file, line, text }.into());
        Ok(Self { kind, message, hint, stderr, exit_status, record })
    }
}

/// The status that refuses a call for this reason.
pub fn refusal(error: impl Into<Diagnostic>) -> Status {
    let mut diagnostic = error.into().without_stderr();
    for part in [&mut diagnostic.message, &mut diagnostic.hint] {
        *part = mr_core::text::abridged(part, MAX_REFUSAL_BYTES);
    }
    let code = match diagnostic.kind {
        DiagnosticKind::Permanent => Code::InvalidArgument,
        DiagnosticKind::NotFound => Code::NotFound,
        DiagnosticKind::AlreadyExists => Code::AlreadyExists,
        _ => Code::FailedPrecondition,
    };
    Status::with_details(
        code,
        diagnostic.to_string(),
        wire::Diagnostic::from(diagnostic).encode_to_vec().into(),
    )
}

/// The reverse of `refusal`. None for any other status, such as one from a server that is not ours.
pub fn refused_for(status: &Status) -> Option<Diagnostic> {
    wire::Diagnostic::decode(status.details()).ok()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_keeps_its_kind_and_hint_however_long_its_path() {
        let text = format!("{} is gone\nhint: look", "é".repeat(100_000));
        let status = refusal(Diagnostic::new(DiagnosticKind::NotFound, text));
        let Diagnostic { kind, message, hint, .. } = refused_for(&status).unwrap();
        assert_eq!((status.code(), kind, &*hint), (Code::NotFound, DiagnosticKind::NotFound, "look"));
        assert!(message.len() < 2 * MAX_REFUSAL_BYTES && message.ends_with("é is gone"));
    }

    #[test]
    fn an_absent_or_unknown_kind_is_no_real_one() {
        assert_eq!(refused_for(&Status::not_found("")), None);
        assert!(Diagnostic::try_from(wire::Diagnostic { kind: 99, ..Default::default() }).is_err());
    }
}
