//! What an output is like on a file system and on S3 alike: its names, and when it may be replaced.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use md5::{Digest, Md5};
use mr_core::Millis;
use mr_core::ids::AttemptId;
use mr_core::location::Location;
use mr_core::properties::{OVERWRITE, Properties, REPLACES};
use mr_core::text::shell_word;

use crate::manifest::Manifest;

/// Starts the name of a staging folder.
pub(crate) const PREFIX: &str = ".mr-staging-";
pub const SUCCESS: &str = "_SUCCESS";
/// On S3, it holds the version of the old `_SUCCESS` during a commit. If that fails, the next job knows what it finds.
pub(crate) const REPLACING: &str = ".mr-replacing";
/// Those of the codecs.
const EXTENSIONS: [&str; 8] = ["", ".gz", ".bz2", ".zst", ".deflate", ".snappy", ".lz4", ".xz"];
/// With an attempt's id before it, it is still a name that every disk takes.
const MAX_STAGED_BYTES: usize = 200;

/// The values of `REPLACES`, besides an output's version.
const NOTHING: &str = "nothing";
const BEFORE: &str = "before:";
/// How far the clock of a file system or of S3 may be ahead of the RM's.
const CLOCK_SLACK: Millis = 5000;

/// A name that tasks give: `part-00000`, or a named output such as `errors-m-00000.gz`.
pub(crate) fn is_task_file(name: &str) -> bool {
    let after = |kind| name.rsplit_once(kind).map(|(_, rest)| rest);
    [name.strip_prefix("part-"), after("-m-"), after("-r-")].into_iter().flatten().any(|rest| {
        let extension = rest.trim_start_matches(|c: char| c.is_ascii_digit());
        matches!(rest.len() - extension.len(), 5 | 6)
            && EXTENSIONS.contains(&extension)
            && !name.contains('/')
    })
}

/// A task's file, a commit's mark, or Hadoop's checksum of either.
pub(crate) fn is_written_by_jobs(name: &str) -> bool {
    let name = name.strip_prefix('.').and_then(|name| name.strip_suffix(".crc")).unwrap_or(name);
    [SUCCESS, REPLACING].contains(&name) || is_task_file(name)
}

pub fn may_replace(settings: &Properties) -> bool {
    settings.get(&OVERWRITE) || mr_core::resume::resumes(settings)
}

/// Lets the job replace only an output from before its submission. It yields to `replace_only_current`.
pub fn replace_only_before(submitted: Millis, settings: &mut Properties) -> Result<()> {
    if settings.get(&OVERWRITE) && !settings.is_set(&REPLACES) {
        settings.set(REPLACES.key(), format!("{BEFORE}{}", submitted + CLOCK_SLACK))?;
    }
    Ok(())
}

/// An output's `_SUCCESS` or, if it is partial, its manifest.
#[derive(Clone, PartialEq)]
pub struct Mark {
    pub modified: Millis,
    /// No other output at that place has had it.
    pub version: String,
    /// False for a partial output, and once a job has begun to replace a whole one.
    pub is_whole: bool,
}

/// Which output a job may replace.
#[derive(Clone)]
pub struct Overwrite {
    pub is_allowed: bool,
    replaces: String,
}

impl Overwrite {
    pub fn new(settings: &Properties) -> Self {
        Self { is_allowed: may_replace(settings), replaces: settings.get(&REPLACES) }
    }

    /// Whether it is known to be the very one that stood there at submission.
    pub fn has_seen(&self, mark: &Mark) -> bool {
        self.replaces == mark.version
    }

    fn covers(&self, mark: &Mark) -> bool {
        match self.replaces.strip_prefix(BEFORE).and_then(|time| time.parse().ok()) {
            Some(time) => mark.modified <= time,
            None => self.replaces.is_empty() || self.has_seen(mark),
        }
    }
}

/// What is in the output's place.
#[derive(Clone, PartialEq)]
pub enum Occupant {
    Nothing,
    /// A folder with a mark, and only what jobs write.
    Output(Mark),
    /// An output to which someone has added this name.
    Added {
        name: String,
        has_manifest: bool,
    },
    Other,
}

impl Occupant {
    /// The value of `REPLACES` that stands for it.
    pub fn version(&self) -> &str {
        if let Self::Output(mark) = self { &mark.version } else { NOTHING }
    }

    /// For the commit. The job's start has passed `check`.
    pub fn check_again(&self, output: &Location, overwrite: &Overwrite) -> Result<()> {
        ensure!(
            *self != Self::Other,
            "Output directory {output} already exists: it was made, or lost its {SUCCESS}, while the job ran\n\
             hint: the output appears in one step at the end, so a task that saves files of its own needs another folder for them"
        );
        self.check(output, overwrite)
    }

    pub fn check(&self, output: &Location, overwrite: &Overwrite) -> Result<()> {
        let (advice, remove) = match self {
            Self::Nothing => return Ok(()),
            Self::Output(mark) if overwrite.is_allowed && overwrite.covers(mark) => return Ok(()),
            Self::Output(_) if overwrite.is_allowed => bail!(
                "another job has written {output} since this one was submitted, so it is not replaced\n\
                 hint: to replace that result too, submit this job again"
            ),
            Self::Added { name, has_manifest } => bail!(
                "Output directory {output} already exists, and holds {name:?}, which no job wrote{}\n\
                 hint: --overwrite and --resume replace only a job's own files; move that away, or choose another output",
                if *has_manifest { ", as far as its .mr-manifest tells" } else { "" }
            ),
            Self::Output(mark) => (
                format!(
                    "it holds {}; choose another output, or pass --overwrite (-D {}=true)",
                    if mark.is_whole {
                        "a finished job's result"
                    } else {
                        "part of a result, which --resume would finish"
                    },
                    OVERWRITE.key()
                ),
                "or: rm -r",
            ),
            // It may be the user's only copy of something, so `rm` is to ask first.
            Self::Other => (
                "it is not a finished job's result, so neither --overwrite nor --resume replaces it; choose a name that is free".into(),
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

/// What is in an output's place. All but `occupant` is empty unless that is a job's output.
pub struct Contents {
    pub(crate) occupant: Occupant,
    /// With no code, it vouches for nothing.
    pub manifest: Manifest,
    /// The size of each, besides `_SUCCESS` and the manifest.
    pub files: HashMap<String, u64>,
}

impl From<Occupant> for Contents {
    fn from(occupant: Occupant) -> Self {
        Self { occupant, manifest: Manifest::default(), files: HashMap::new() }
    }
}

impl Contents {
    pub fn exists(&self) -> bool {
        self.occupant != Occupant::Nothing
    }

    pub fn is_whole(&self) -> bool {
        matches!(self.occupant, Occupant::Output(Mark { is_whole: true, .. }))
    }
}

pub(crate) fn cannot_write(output: &Location) -> String {
    format!("cannot write the output {output}")
}

pub(crate) fn files_are_gone(output: &Location) -> String {
    format!(
        "the files staged for {output} are gone\nhint: leave folders named {PREFIX}* alone while a job runs"
    )
}

/// One name, even for a file that lies in a folder of the output.
pub(crate) fn staged_name(attempt: AttemptId, name: &str) -> String {
    let flat = name.replace('%', "%25").replace('/', "%2F");
    if flat.len() <= MAX_STAGED_BYTES {
        return format!("{attempt}.{flat}");
    }
    format!("{attempt}.%{:032x}", u128::from_be_bytes(Md5::digest(name).into()))
}
