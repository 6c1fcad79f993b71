//! The records that `--max-errors` lets a map go past. They are kept in a side file, and so only those of the attempt that wins.

use std::cell::Cell;
use std::fmt::{self, Display, Formatter};
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use mr_core::diagnostic::{BadRecord, Diagnostic, DiagnosticKind};
use mr_core::location::Location;
use mr_core::text::excerpt;
use serde_json::json;

pub(crate) const FOLDER: &str = "_errors";
const MAX_BLAMED_BYTES: usize = 4096;

/// Where a record is.
#[derive(Clone, Debug)]
pub struct Place {
    /// None for rows that the job makes up.
    pub file: Option<Location>,
    /// `line`, `row` or `record`.
    pub unit: &'static str,
    /// From 1.
    pub number: u64,
    /// Set if the number counts from here, since the file's start is too far away.
    pub after_byte: Option<u64>,
}

impl Place {
    pub(crate) fn blame(&self, record: &[u8]) -> Box<BadRecord> {
        Box::new(BadRecord {
            file: self.file.as_ref().map(Location::to_text).unwrap_or_default(),
            line: Some(self.number).filter(|_| self.after_byte.is_none()),
            text: String::from_utf8_lossy(&record[..record.len().min(MAX_BLAMED_BYTES)]).into(),
        })
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.unit, self.number)?;
        self.after_byte.map_or(Ok(()), |byte| write!(f, " after byte {byte}"))?;
        self.file.as_ref().map_or(Ok(()), |file| write!(f, " of {file}"))
    }
}

pub(crate) struct BadRecords {
    pub limit: u64,
    pub count: Cell<u64>,
    /// None where the input is only looked at.
    pub file: Option<PathBuf>,
}

impl BadRecords {
    /// Fails if it is one too many.
    pub fn add(&self, place: &Place, record: &[u8], error: anyhow::Error) -> Result<()> {
        let Diagnostic { message, hint, .. } = error.into();
        self.count.update(|count| count + 1);
        if self.count.get() > self.limit {
            let (cause, advice) = match self.limit {
                0 => (String::new(), "to set such records aside, pass --max-errors N"),
                limit => (
                    format!(", and --max-errors allows only {limit}"),
                    "to set more aside, raise --max-errors",
                ),
            };
            let hint = if hint.is_empty() { advice.into() } else { format!("{hint}; {advice}") };
            let text = format!("{place} is bad{cause}: {message}: {}\nhint: {hint}", excerpt(record));
            return Err(Diagnostic {
                record: Some(place.blame(record)),
                ..Diagnostic::new(DiagnosticKind::Permanent, text)
            }
            .into());
        }
        let Some(path) = &self.file else { return Ok(()) };
        let file = place.file.as_ref().map(Location::to_text);
        let line = Some(place.number).filter(|_| place.after_byte.is_none());
        let mut entry = json!({ "file": file, "line": line, "record": String::from_utf8_lossy(record), "error": message });
        if let Some(byte) = place.after_byte {
            (entry["after_byte"], entry["line_after_byte"]) = (byte.into(), place.number.into());
        }
        if str::from_utf8(record).is_err() {
            entry["record_base64"] = BASE64_STANDARD.encode(record).into();
        }
        let append = || {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            File::options().append(true).create(true).open(path)?.write_all(format!("{entry}\n").as_bytes())
        };
        append().with_context(|| format!("cannot keep a bad record in {path:?}"))
    }
}
