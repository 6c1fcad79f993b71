//! What a driver is told, each message as a line of JSON on standard output.

use std::cell::{Cell, RefCell};
use std::time::Instant;

use mr_core::diagnostic::Diagnostic;
use mr_core::ids::AttemptId;
use mr_os::output::print;
use mr_proto::{Attempt, JobReport, JobState, json as shapes};
use mr_submit::{Job, Observer};
use serde_json::{Value, json};

use crate::progress::ProgressLines;

/// A driver that has gone is noticed by the end of the input.
pub(super) fn tell(message: Value) {
    let _ = print(message.to_string());
}

pub(super) fn describe(Diagnostic { message, hint, stderr, exit_status, record, .. }: Diagnostic) -> Value {
    let record =
        record.map(|record| json!({ "file": record.file, "line": record.line, "text": record.text }));
    json!({ "message": message, "hint": hint, "stderr": stderr, "exit_status": exit_status, "record": record })
}

pub(super) fn describe_job(report: &JobReport) -> Value {
    let (mut job, progress) = (shapes::job(report), report.progress.clone().unwrap_or_default());
    let retried = progress.retries.into_iter().map(|retry| (retry.failed, retry.cause));
    let culprit = progress.culprit.filter(|_| report.state() == JobState::Failed);
    let last = culprit.map(|culprit| (culprit.attempt, culprit.failure.unwrap_or_default().message));
    let name = |attempt: Option<Attempt>| Some(AttemptId::from(attempt?).name(report.id.parse().ok()?));
    let failed = retried
        .chain(last)
        .filter_map(|(attempt, cause)| Some(json!({ "attempt": name(attempt)?, "cause": cause })));
    job["failed_attempts"] = failed.collect();
    job
}

/// Passes on what happens to a running job.
pub(super) struct Relay {
    started: Instant,
    lines: RefCell<ProgressLines>,
    /// The output goes through the store, from where this process fetches it.
    pub has_fetch: Cell<bool>,
}

impl Relay {
    pub fn of(job: &Job) -> Self {
        let relay = Self { started: Instant::now(), lines: RefCell::default(), has_fetch: false.into() };
        job.warnings.iter().for_each(|warning| relay.warn(warning));
        relay
    }
}

impl Observer for Relay {
    fn report(&self, report: &JobReport) {
        let mut lines = self.lines.borrow_mut();
        lines.update(report, self.started.elapsed());
        lines.new_warnings().iter().for_each(|warning| tell(json!({ "warning": warning })));
        self.has_fetch.set(report.fetch.is_some());
        tell(json!({ "report": describe_job(report) }));
    }

    fn notice(&self, text: &str) {
        tell(json!({ "notice": text }));
    }

    fn remark(&self, _: &str) {}

    fn tick(&self) {
        self.lines.borrow_mut().new_wait(self.started.elapsed()).inspect(|line| self.notice(line));
    }
}
