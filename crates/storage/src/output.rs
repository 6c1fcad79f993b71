//! What an output is like on a file system and on S3 alike: its names, and when it may be replaced.

use anyhow::{Result, bail};
use mr_core::ids::AttemptId;
use mr_core::location::Location;
use mr_core::properties::OVERWRITE;
use mr_core::text::shell_word;

pub(crate) const PREFIX: &str = ".mr-staging-";
pub(crate) const PART: &str = "part-";
pub(crate) const SUCCESS: &str = "_SUCCESS";

/// A name that our tasks give: `part-00000`, or a named output such as `errors-m-00000.gz`.
pub(crate) fn is_task_file(name: &str) -> bool {
    let after = |kind| name.rsplit_once(kind).map(|(_, rest)| rest);
    [name.strip_prefix(PART), after("-m-"), after("-r-")].into_iter().flatten().any(|rest| {
        let number = rest.split('.').next().unwrap_or_default();
        number.len() >= 5 && number.bytes().all(|byte| byte.is_ascii_digit())
    })
}

/// What is in the output's place.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Occupant {
    Nothing,
    /// A folder with `_SUCCESS`.
    Output,
    Other,
}

impl Occupant {
    pub fn check(self, output: &Location, overwrite: bool) -> Result<()> {
        let (advice, remove) = match self {
            Self::Nothing => return Ok(()),
            Self::Output if overwrite => return Ok(()),
            Self::Output => (
                format!(
                    "it holds a finished job's result; choose another output, or pass --overwrite (-D {}=true)",
                    OVERWRITE.key()
                ),
                "or: rm -r",
            ),
            // It may be the user's only copy of something, so `rm` is to ask first.
            Self::Other => (
                format!(
                    "it is not a finished job's result, a folder with only {SUCCESS} and part files, so --overwrite does not replace it; choose a name that is free"
                ),
                "or if none of it is needed: rm -ri",
            ),
        };
        let hint = match output {
            Location::File(_) => format!("{advice}, {remove} {}", shell_word(&output.to_string())),
            _ => advice,
        };
        bail!("Output directory {output} already exists\nhint: {hint}")
    }
}

pub(crate) fn files_are_gone(output: &Location) -> String {
    format!(
        "the files staged for {output} are gone\nhint: leave folders named {PREFIX}* alone while a job runs"
    )
}

pub(crate) fn staged_name(attempt: AttemptId, name: &str) -> String {
    format!("{attempt}.{name}")
}
