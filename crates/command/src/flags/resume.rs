//! The flags that keep a job from doing finished work twice. Each sets a property.

use anyhow::Result;
use mr_core::properties::*;

use crate::target::flag_settings;

#[derive(clap::Args, Debug, Default)]
#[command(about = None, long_about = None, next_help_heading = "Sweeps and nightly runs")]
pub struct ResumeFlags {
    /// Run one map for each line that is not blank; the command gets the line on stdin
    #[arg(long)]
    each_line: bool,
    /// Write one file for each input file, under the same name
    #[arg(long)]
    name_by_input: bool,
    /// Go on when a map fails: keep what succeeds, list the rest in _errors/, and exit with 3
    #[arg(long)]
    keep_going: bool,
    /// Bring the output up to date: run only what failed, is new or has changed, or all if the code has changed
    #[arg(long, conflicts_with = "overwrite")]
    resume: bool,
    /// Like --resume, but keep finished work although the code has changed
    #[arg(long, conflicts_with = "overwrite")]
    resume_anyway: bool,
    /// Kill the job once this long has passed since its submission, such as 90m or 2h
    #[arg(long, value_name = "TIME")]
    deadline: Option<String>,
}

impl ResumeFlags {
    pub(crate) fn settings(&self) -> Result<Vec<(&'static str, String)>> {
        let when = |is_given: bool| is_given.then(|| "true".to_owned());
        flag_settings(&[
            ("--each-line", EACH_LINE.key(), &when(self.each_line)),
            ("--name-by-input", NAME_BY_INPUT.key(), &when(self.name_by_input)),
            ("--keep-going", KEEP_GOING.key(), &when(self.keep_going)),
            ("--resume", RESUME.key(), &self.resume_anyway.then(|| "anyway".into()).or(when(self.resume))),
            ("--deadline", DEADLINE.key(), &self.deadline),
        ])
    }
}
