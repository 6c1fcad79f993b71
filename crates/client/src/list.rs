//! `list`: which of a cluster's jobs are shown.

use std::time::Duration;

use clap::builder::PossibleValuesParser;
use mr_command::RmFlags;
use mr_core::Millis;
use mr_core::properties::kinds::{Kind, Span};
use mr_proto::{JobReport, JobState};

const STATES: [JobState; 5] =
    [JobState::Waiting, JobState::Running, JobState::Succeeded, JobState::Failed, JobState::Killed];

#[derive(clap::Args, Debug, Default)]
pub struct ListFlags {
    /// Only jobs in these states
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = PossibleValuesParser::new(STATES.map(JobState::name)))]
    state: Vec<String>,
    /// Only these users' jobs
    #[arg(long, value_delimiter = ',')]
    user: Vec<String>,
    /// Only these queues' jobs
    #[arg(long, value_delimiter = ',')]
    queue: Vec<String>,
    /// Only jobs whose name contains this, in either case
    #[arg(long, value_name = "TEXT")]
    name: Option<String>,
    /// Only jobs that were live within this time, such as 1d or 90m
    #[arg(long, value_name = "TIME", value_parser = parse_span)]
    since: Option<Duration>,
    /// Print a JSON array
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub rm: RmFlags,
}

pub fn parse_span(typed: &str) -> Result<Duration, String> {
    Span::parse(typed).ok_or_else(|| Span::advice(typed))
}

impl ListFlags {
    pub fn admit(&self, job: &JobReport, now: Millis) -> bool {
        let is =
            |wanted: &[String], own: &str| wanted.is_empty() || wanted.iter().any(|one| one.trim() == own);
        let is_recent = |since: Duration| now.saturating_sub(job.finished_ms) <= since.as_millis() as u64;
        (self.state.is_empty()
            || self.state.iter().any(|state| state.eq_ignore_ascii_case(job.state().name())))
            && is(&self.user, &job.user)
            && is(&self.queue, &job.queue)
            && self.name.as_ref().is_none_or(|text| job.name.to_lowercase().contains(&text.to_lowercase()))
            && (!job.state().is_final() || self.since.is_none_or(is_recent))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn since_goes_by_the_end_and_keeps_what_still_runs() {
        let flags = ListFlags { since: Some(Duration::from_secs(1)), ..ListFlags::default() };
        let job = |state: JobState, finished_ms| JobReport {
            state: state.into(),
            finished_ms,
            ..JobReport::default()
        };
        let jobs = [job(JobState::Failed, 3999), job(JobState::Failed, 4000), job(JobState::Running, 0)];
        assert_eq!(jobs.map(|job| flags.admit(&job, 5000)), [false, true, true]);
    }
}
