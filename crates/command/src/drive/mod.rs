//! `mr-client drive`, through which a driver in another language runs its jobs. It reads one request after another from
//! standard input, and writes what happens and then the answer, each as a line of JSON. docs/workers.md lists them.

mod files;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::BufRead;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::Parser;
use mr_core::diagnostic::Diagnostic;
use mr_core::job::{JobSpec, Program, Worker};
use mr_engine::Resolve;
use mr_os::output::print;
use mr_proto::{JobReport, JobState, json as shapes};
use mr_storage::store::uri;
use mr_submit::{Observer, REMOVE_LIMIT, Rm, temporary_folder};
use rustix::process::{Signal, getpid, kill_process};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::flags::JobFlags;
use crate::progress::ProgressLines;
use crate::summary;
use crate::target::catch_signals;

#[derive(Deserialize)]
struct Request {
    op: Op,
    /// Flags of `submit`.
    args: Vec<String>,
    #[serde(default)]
    command: Vec<String>,
    #[serde(default)]
    readings: Vec<BTreeMap<String, String>>,
    /// Properties that are taken as they are written, above those of the flags.
    #[serde(default)]
    settings: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Op {
    Begin,
    Run,
    Identify,
    Look,
}

#[derive(Parser)]
#[command(no_binary_name = true)]
struct Arguments {
    #[command(flatten)]
    job: JobFlags,
}

struct Driven {
    resolve: Resolve,
    prepare: fn(&mut JobSpec) -> Result<()>,
    /// In a cluster's store, for what passes between jobs.
    scratch: Option<(Rm, PathBuf)>,
    has_failed: bool,
}

/// The end of the input kills any job that runs, as Ctrl-C does.
pub async fn drive(resolve: Resolve, prepare: fn(&mut JobSpec) -> Result<()>) -> Result<()> {
    let (stop, (sender, mut requests)) = (catch_signals(None)?, tokio::sync::mpsc::unbounded_channel());
    std::thread::spawn(move || {
        let _ = std::io::stdin().lock().lines().map_while(Result::ok).try_for_each(|line| sender.send(line));
        let _ = kill_process(getpid(), Signal::INT);
    });
    let mut driven = Driven { resolve, prepare, scratch: None, has_failed: false };
    while let Some(line) = tokio::select! { line = requests.recv() => line, _ = stop.requested() => None } {
        tell(match driven.answer(&line).await {
            Ok(answer) => json!({ "answer": answer }),
            Err(error) => json!({ "error": describe(error.into()) }),
        });
    }
    // A job that has failed needs its input for `replay`. The RM removes what is left.
    if let Some((rm, folder)) = driven.scratch.filter(|_| !driven.has_failed) {
        let removal = async move {
            let store = mr_submit::store::open(Some(&rm)).await?;
            tokio::task::spawn_blocking(move || store.remove(&folder)).await?
        };
        let _ = tokio::time::timeout(REMOVE_LIMIT, removal).await;
    }
    Ok(())
}

/// A driver that has gone is noticed by the end of the input.
fn tell(message: Value) {
    let _ = print(message.to_string());
}

fn describe(Diagnostic { message, hint, stderr, exit_status, record, .. }: Diagnostic) -> Value {
    let record =
        record.map(|record| json!({ "file": record.file, "line": record.line, "text": record.text }));
    json!({ "message": message, "hint": hint, "stderr": stderr, "exit_status": exit_status, "record": record })
}

impl Driven {
    async fn answer(&mut self, line: &str) -> Result<Value> {
        let request: Request = serde_json::from_str(line).context("the driver is of another release")?;
        let flags = Arguments::try_parse_from(&request.args)?.job;
        match request.op {
            Op::Begin => {
                self.scratch = flags.target.cluster()?.map(|rm| (rm, temporary_folder()));
                let scratch = self.scratch.as_ref().map(|(_, folder)| uri(folder).to_text());
                Ok(json!({ "version": mr_core::VERSION, "scratch": scratch }))
            }
            Op::Run => self.run(request, &flags).await,
            Op::Identify => files::identify(&flags).await,
            Op::Look => files::look(&flags).await,
        }
    }

    async fn run(
        &mut self,
        Request { command, readings, settings, .. }: Request,
        flags: &JobFlags,
    ) -> Result<Value> {
        let prepare = |spec: &mut JobSpec| {
            settings.iter().try_for_each(|(key, value)| spec.properties.set(key, value))?;
            (self.prepare)(spec)
        };
        let job = flags.job(Program::Worker(Worker { command, readings }), prepare).await;
        let job = job.map_err(|(Failure::Failed(error) | Failure::Usage(error))| error)?;
        let relay = Relay { started: Instant::now(), lines: RefCell::default() };
        job.warnings.iter().for_each(|warning| relay.warn(warning));
        let report = crate::submit::run(&job, self.resolve, &relay).await?;
        self.has_failed = report.state() == JobState::Failed;
        let (mut answer, progress) = (shapes::job(&report), report.progress.clone().unwrap_or_default());
        let failure = progress.culprit.and_then(|culprit| Diagnostic::try_from(culprit.failure?).ok());
        answer["failure"] = failure.filter(|_| self.has_failed).map(describe).into();
        answer["replay"] = mr_submit::recipe::replay_command(&report, job.rm.as_ref()).into();
        answer["logs"] = summary::logs(&report, job.rm.as_ref()).map(|(_, command)| command).into();
        answer["columns"] = progress.columns.into();
        Ok(answer)
    }
}

struct Relay {
    started: Instant,
    lines: RefCell<ProgressLines>,
}

impl Observer for Relay {
    fn report(&self, report: &JobReport) {
        let mut lines = self.lines.borrow_mut();
        lines.update(report, self.started.elapsed());
        lines.new_warnings().iter().for_each(|warning| tell(json!({ "warning": warning })));
        tell(json!({ "report": shapes::job(report) }));
    }

    fn notice(&self, text: &str) {
        tell(json!({ "notice": text }));
    }

    fn remark(&self, _: &str) {}

    fn tick(&self) {
        self.lines.borrow_mut().new_wait(self.started.elapsed()).inspect(|line| self.notice(line));
    }
}
