//! Work that has a name, and so can be kept from one job to the next.

use anyhow::{Result, bail, ensure};

use crate::counters::Counters;
use crate::properties::kinds::Resume;
use crate::properties::{EACH_LINE, KEEP_GOING, NAME_BY_INPUT, Properties, REDUCES, RESUME};

/// The attempt of a map that an earlier job has run.
pub const KEPT_ATTEMPT: u32 = u32::MAX;
/// The longest line of `--each-line`, and the most bytes in all of them.
pub const MAX_LINE_BYTES: usize = 512 << 10;
pub const MAX_LINES_BYTES: usize = 256 << 20;

/// A map of a job with no reducers, as the output's manifest knows it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Unit {
    /// In the names of its files: a number, or with `--name-by-input` a path.
    pub name: String,
    /// Its file as the user knows it. Empty for a line, which is known by its text alone.
    pub input: String,
    /// Changes when what it reads does.
    pub identity: String,
    pub kept: Option<Kept>,
}

/// What an earlier job has made of a unit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Kept {
    pub files: Vec<String>,
    /// Those of them that had another name, since a line has moved. They are staged as files of the attempt `copier`.
    pub copies: Vec<String>,
    pub copier: u32,
    pub bytes: u64,
    pub schema: Option<String>,
    pub counters: Counters,
}

/// One line of `--each-line`. It travels with its split, so the file may be edited while the job runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Line {
    /// In its file, from 1.
    pub number: u64,
    pub text: Vec<u8>,
}

/// How a job stands to the output that it has found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resumption {
    /// For users: what is kept, what runs, and why.
    pub note: String,
    /// For a job with reducers, which is kept only as a whole: a digest of all that it reads.
    pub inputs: String,
    /// There is an output, which is not to give way to one that holds only failures.
    pub has_output: bool,
    /// Then no task runs, and these are the counters of the jobs that made the output.
    pub is_up_to_date: bool,
    pub counters: Counters,
}

pub fn resumes(settings: &Properties) -> bool {
    settings.get(&RESUME) != Resume::No
}

/// Whether a map that fails stops no other, and what has succeeded is published however the job ends.
pub fn keeps_going(settings: &Properties) -> bool {
    settings.get(&REDUCES) == 0 && settings.get(&KEEP_GOING).unwrap_or_else(|| resumes(settings))
}

/// Whether the output's manifest says what made it.
pub fn is_recorded(settings: &Properties) -> bool {
    resumes(settings) || is_meant_for_maps(settings)
}

/// Whether a flag is given that makes `-r 0` the default.
pub fn is_meant_for_maps(settings: &Properties) -> bool {
    settings.get(&EACH_LINE) || settings.get(&NAME_BY_INPUT) || settings.get(&KEEP_GOING) == Some(true)
}

/// Fails if the flags do not go together.
pub fn check(settings: &Properties) -> Result<()> {
    let (by_input, has_reducers) = (settings.get(&NAME_BY_INPUT), settings.get(&REDUCES) > 0);
    if has_reducers && (by_input || settings.get(&KEEP_GOING) == Some(true)) {
        bail!(
            "{} needs a job with no reducers, since each reducer's part depends on all the input\n\
             hint: run the mapper with -r 0, and the reducer as a second job on that output",
            if by_input { "--name-by-input" } else { "--keep-going" }
        );
    }
    ensure!(
        !by_input || !settings.get(&EACH_LINE),
        "--each-line writes a part for each line, and --name-by-input one for each file\nhint: keep one of the two"
    );
    Ok(())
}
