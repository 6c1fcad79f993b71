//! `hadoop jar` and `mapred streaming`: a job, from its options to its exit status.

use std::ffi::OsString;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use mr_command::Failure;
use mr_command::flags::NUMERIC_ORDER_HELP;
use mr_core::text::one_line;
use mr_os::output::{print, say};
use mr_proto::JobState;
use mr_submit::Job;

use super::generic::Generic;
use super::jar_log::{JobLog, STREAM_JOB, has_tasks, record};
use super::jar_options::{HELP, Options};
use super::java;

const FAILED: u8 = 1;
const REFUSED: u8 = 5;
/// Luigi logs what it reads from our pipe only while we run, and the cause of a failure comes last.
const TIME_TO_LOG: Duration = Duration::from_millis(100);

pub async fn run(generic: Generic, jar: Option<&Path>, words: &[OsString]) -> ExitCode {
    let (job, output) = match describe(generic, jar, words).await {
        Ok(Some(described)) => described,
        Ok(None) => return ExitCode::SUCCESS,
        Err(error) => return fail(&format!("{error:#}"), FAILED),
    };
    job.warnings.iter().for_each(|warning| record("WARN", STREAM_JOB, warning));
    let log = JobLog::new(job.rm.as_ref());
    let refuse = |cause: &str| fail(&format!("Error Launching job : {}", cause.trim_end()), REFUSED);
    match mr_command::run(&job, mr_builtins::resolve, &log).await {
        Err(error) if log.was_submitted() => fail(&format!("{error:#}"), FAILED),
        Err(error) => refuse(&format!("{error:#}")),
        // Hadoop's client plans the job by itself, so to its users this is a refusal.
        Ok(report) if report.state() == JobState::Failed && !has_tasks(&report) => {
            refuse(&report.diagnostics)
        }
        Ok(report) => {
            log.conclude(&report);
            if report.state() != JobState::Succeeded {
                return fail("Job not successful!", FAILED);
            }
            record("INFO", STREAM_JOB, &format!("Output directory: {}", one_line(&output)));
            ExitCode::SUCCESS
        }
    }
}

/// The job, and its output as it was typed. None if only the help was wanted.
async fn describe(generic: Generic, jar: Option<&Path>, words: &[OsString]) -> Result<Option<(Job, String)>> {
    let Some(mut options) = Options::parse(generic, words)? else {
        return print(format!("{HELP}\n\n{NUMERIC_ORDER_HELP}")).map(|()| None);
    };
    if let Some(class) = options.java_class()? {
        return java::run_streaming(&options.generic, jar, &class, words).map(|_| None);
    }
    let (flags, program) = options.translate()?;
    let mut job = flags.job(program, mr_builtins::prepare).await.map_err(Failure::into_error)?;
    job.warnings.append(&mut options.generic.warnings);
    Ok(Some((job, options.output()?.to_string_lossy().into())))
}

fn fail(message: &str, status: u8) -> ExitCode {
    record("ERROR", STREAM_JOB, message);
    say("Streaming Command Failed!");
    if std::fs::metadata("/dev/stderr").is_ok_and(|stderr| stderr.file_type().is_fifo()) {
        std::thread::sleep(TIME_TO_LOG);
    }
    ExitCode::from(status)
}
