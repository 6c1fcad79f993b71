//! A job on stderr, in the records that Hadoop's clients parse. A terminal gets the same.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::time::Instant;

use mr_command::{ProgressLines, summary};
use mr_core::ids::{AttemptId, JobId};
use mr_core::text::one_line;
use mr_os::output::say;
use mr_proto::{JobReport, JobState, Mode, Progress, decode_counters};
use mr_submit::{Observer, Rm};

pub const STREAM_JOB: &str = "streaming.StreamJob";
const JOB: &str = "mapreduce.Job";
/// Luigi takes an id or an address from any line that holds one of these, in any letter case.
const LUIGI_PHRASES: [&str; 4] = ["running job", "submitted application", "tracking url", "the url to track"];

/// Writes one record, whatever its message quotes.
pub fn record(level: &str, logger: &str, message: &str) {
    let mut lines = message.lines().map(without_luigi_phrases);
    let first = lines.next().unwrap_or_default();
    write(level, logger, &lines.fold(first, |text, line| text + "\n" + &without_levels(&line)));
}

fn write(level: &str, logger: &str, message: &str) {
    say(&format!("{} {level} {logger}: {message}", chrono::Local::now().format("%Y-%m-%d %H:%M:%S,%3f")));
}

/// Doubles a space in each phrase.
fn without_luigi_phrases(line: &str) -> String {
    LUIGI_PHRASES.iter().fold(line.to_owned(), |mut line, phrase| {
        let space = phrase.find(' ').unwrap_or_default();
        line.to_ascii_lowercase().rmatch_indices(phrase).for_each(|(at, _)| line.insert(at + space, ' '));
        line
    })
}

/// Brackets each word in capitals that mrjob would take for the level of a new record.
fn without_levels(line: &str) -> String {
    let mut text = String::new();
    let mut rest = line;
    for piece in line.split_inclusive(char::is_whitespace) {
        rest = &rest[piece.len()..];
        let word = piece.trim_end();
        let is_level =
            !text.is_empty() && !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_uppercase());
        if is_level && starts_with_logger(rest) {
            text += &format!("[{word}]{}", &piece[word.len()..]);
        } else {
            text += piece;
        }
    }
    text
}

/// `NAME: `, `NAME - `, `NAME (THREAD): ` or `[THREAD] NAME: `.
fn starts_with_logger(text: &str) -> bool {
    let mut words = text.split_whitespace();
    let (first, second) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    let has_thread = first.starts_with('[') || second.starts_with('(');
    first.ends_with(':') || second == "-" || has_thread && (text.contains(": ") || text.contains(" - "))
}

/// False until the job is planned.
pub fn has_tasks(report: &JobReport) -> bool {
    report.progress.as_ref().is_some_and(|progress| progress.maps.is_some())
}

/// The line by which clients know that a command has failed.
fn exception(status: i32) -> String {
    format!(
        "Error: java.lang.RuntimeException: PipeMapRed.waitOutputThreads(): subprocess failed with code {status}"
    )
}

fn task_failed(attempt: &str, details: &str) {
    record("INFO", JOB, &format!("Task Id : {attempt}, Status : FAILED\n{details}"));
}

/// The name of the attempt whose failure ended the job.
fn culprit(report: &JobReport) -> Option<String> {
    let attempt = AttemptId::from(report.progress.as_ref()?.culprit.as_ref()?.attempt?);
    Some(attempt.name(report.id.parse().ok()?)).filter(|_| report.state() == JobState::Failed)
}

pub fn counters(progress: &Progress) -> String {
    let all = decode_counters(&progress.counters);
    let (mut text, mut current) = (format!("Counters: {}", all.len()), None);
    for ((group, name), value) in all.iter() {
        if current.replace(group) != Some(group) {
            text += &format!("\n\t{}", one_line(group));
        }
        text += &format!("\n\t\t{}={value}", one_line(name));
    }
    text
}

pub struct JobLog<'a> {
    rm: Option<&'a Rm>,
    started: Instant,
    lines: RefCell<ProgressLines>,
    was_submitted: Cell<bool>,
    told_id: Cell<bool>,
    told_percents: Cell<Option<[u32; 2]>>,
    told_retries: RefCell<HashSet<AttemptId>>,
}

impl<'a> JobLog<'a> {
    pub fn new(rm: Option<&'a Rm>) -> Self {
        let (lines, was_submitted, told_id, told_percents, told_retries) = Default::default();
        Self { rm, started: Instant::now(), lines, was_submitted, told_id, told_percents, told_retries }
    }

    pub fn was_submitted(&self) -> bool {
        self.was_submitted.get()
    }

    /// How the job has ended, and its counters.
    pub fn conclude(&self, report: &JobReport) {
        let (id, cause) = (&report.id, report.diagnostics.trim_end());
        if report.state() == JobState::Succeeded {
            self.tell_percents([100, 100]);
            record("INFO", JOB, &format!("Job {id} completed successfully"));
        } else {
            let mut why = cause.to_owned();
            if let Some(attempt) = culprit(report) {
                let status = || report.progress.as_ref()?.culprit.as_ref()?.failure.as_ref()?.exit_status;
                let details =
                    status().map_or_else(|| "Error: ".into(), |status| exception(status) + "\n") + cause;
                task_failed(&attempt, &details);
                why = format!("the failure of {attempt}, shown above");
            }
            why.extend(
                summary::logs(report, self.rm).map(|(label, command)| format!("\n{label}: {command}")),
            );
            let state = report.state().name().to_ascii_uppercase();
            record("INFO", JOB, &format!("Job {id} failed with state {state} due to: {why}"));
        }
        write("INFO", JOB, &counters(&report.progress.clone().unwrap_or_default()));
    }

    fn tell_percents(&self, now @ [map, reduce]: [u32; 2]) {
        if self.told_percents.replace(Some(now)) != Some(now) {
            write("INFO", JOB, &format!(" map {map}% reduce {reduce}%"));
        }
    }

    /// Without the whole cause, which the last attempt shows.
    fn tell_retries(&self, job: JobId, progress: &Progress) {
        for retry in &progress.retries {
            let attempt = AttemptId::from(retry.failed.unwrap_or_default());
            if self.told_retries.borrow_mut().insert(attempt) {
                let details = retry.exit_status.map_or_else(|| format!("Error: {}", retry.cause), exception);
                task_failed(&attempt.name(job), &details);
            }
        }
    }
}

impl Observer for JobLog<'_> {
    fn report(&self, report: &JobReport) {
        let id = &report.id;
        self.was_submitted.set(true);
        // A local job is planned at once, and so gets no id if it is refused.
        if (self.rm.is_some() || has_tasks(report)) && !self.told_id.replace(true) {
            write("INFO", JOB, &format!("Submitted application {}", report.application_id()));
            if !report.url.is_empty() {
                write("INFO", JOB, &format!("The url to track the job: {}", report.url));
            }
            write("INFO", JOB, &format!("Running job: {id}"));
        }
        let mut lines = self.lines.borrow_mut();
        lines.update(report, self.started.elapsed());
        lines.new_warnings().iter().for_each(|warning| record("WARN", JOB, warning));
        let Some(progress) = report.progress.as_ref().filter(|_| has_tasks(report)) else { return };
        if self.told_percents.get().is_none() {
            write("INFO", JOB, &format!("Job {id} running in uber mode : {}", progress.mode() == Mode::Uber));
        }
        let tasks = [progress.maps, progress.reduces].map(Option::unwrap_or_default);
        // A task that has been fed all its input may still fail.
        self.tell_percents(tasks.map(|tasks| match tasks.total {
            0 => 0,
            total => tasks.percent().min(if tasks.completed == total { 100 } else { 99 }),
        }));
        if let Ok(job) = id.parse() {
            self.tell_retries(job, progress);
        }
    }

    fn notice(&self, text: &str) {
        record("WARN", JOB, text);
    }

    fn warn(&self, text: &str) {
        self.notice(text);
    }

    fn remark(&self, text: &str) {
        record("INFO", JOB, text);
    }

    fn tick(&self) {
        let wait = self.lines.borrow_mut().new_wait(self.started.elapsed());
        wait.inspect(|line| self.remark(line));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quoted_line_starts_no_record() {
        for (line, expected) in [
            ("  12:00 ERROR app: x", "  12:00 [ERROR] app: x"),
            ("  WARN app - x", "  [WARN] app - x"),
            ("t INFO [main] app: x", "t [INFO] [main] app: x"),
            ("t INFO app (main): é", "t [INFO] app (main): é"),
            ("hint: a BOM is there; run X -D a=b", "hint: a BOM is there; run X -D a=b"),
        ] {
            assert_eq!(without_levels(line), expected);
        }
    }

    #[test]
    fn a_quoted_line_gives_no_id() {
        assert_eq!(without_luigi_phrases("é Running Job: 1, running job"), "é Running  Job: 1, running  job");
    }
}
