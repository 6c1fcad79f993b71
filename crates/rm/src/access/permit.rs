//! A call that has been let in, and the checks that need its body.

use std::path::Path;

use mr_proto::{JobReport, Progress};
use mr_storage::uploads::Zone;
use tonic::{Request, Status};
use tracing::warn;

use super::rights::{Caller, Right, Subject, decide};

#[derive(Clone)]
pub struct Permit {
    pub caller: Caller,
    right: Right,
    call: String,
}

impl Permit {
    pub fn new(caller: Caller, right: Right, call: &str) -> Result<Self, Status> {
        let permit = Self { caller, right, call: call.into() };
        permit.check(Subject::Any).map(|()| permit)
    }

    pub fn of<T>(request: &Request<T>) -> Result<Self, Status> {
        request.extensions().get().cloned().ok_or_else(|| Status::unauthenticated("the call was not checked"))
    }

    pub fn check(&self, subject: Subject) -> Result<(), Status> {
        decide(&self.caller, self.right, subject).map_err(|cause| {
            let job =
                if let Subject::Job(job, _) = subject { Some(tracing::field::display(job)) } else { None };
            warn!(by = self.by(), call = self.call, job, reason = cause.lines().next(), "refused");
            Status::permission_denied(cause)
        })
    }

    /// For the log.
    pub fn by(&self) -> String {
        self.caller.to_string()
    }

    /// The report, or of another user's job only that which says how far it is.
    pub fn show(&self, report: JobReport) -> JobReport {
        let is_open = |id| decide(&self.caller, Right::OwnJob, Subject::Job(id, &report.user)).is_ok();
        if report.id.parse().is_ok_and(is_open) {
            return report;
        }
        let JobReport {
            id,
            name,
            user,
            queue,
            state,
            submitted_ms,
            finished_ms,
            master_node,
            usage,
            tags,
            priority,
            ..
        } = report;
        // What an AM waits for may be a path.
        let is_from_master =
            report.progress.as_ref().is_some_and(|progress| progress.waiting_for == report.waiting_for);
        JobReport {
            waiting_for: if is_from_master { String::new() } else { report.waiting_for },
            progress: report.progress.map(|Progress { mode, maps, reduces, .. }| Progress {
                mode,
                maps,
                reduces,
                ..Progress::default()
            }),
            is_redacted: true,
            id,
            name,
            user,
            queue,
            state,
            submitted_ms,
            finished_ms,
            master_node,
            usage,
            tags,
            priority,
            ..JobReport::default()
        }
    }

    /// For a path of the store.
    pub fn check_path(&self, path: &Path) -> Result<(), Status> {
        self.check(subject_at(path))
    }

    pub fn may_use(&self, path: &Path) -> bool {
        decide(&self.caller, Right::Store, subject_at(path)).is_ok()
    }
}

fn subject_at(path: &Path) -> Subject<'_> {
    match Zone::of(path) {
        Zone::Shared => Subject::Any,
        Zone::Uploads => Subject::Uploads,
        upload => Subject::Upload(upload.owner()),
    }
}
