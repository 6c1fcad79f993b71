//! `mr-client drive`, through which a driver in another language runs its jobs. It reads one request after another from
//! standard input, and writes what happens and then the answer, each as a line of JSON. docs/workers.md lists them.

mod files;
mod java;
mod relay;

use std::collections::BTreeMap;
use std::io::BufRead;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use clap::Parser;
use mr_core::diagnostic::Diagnostic;
use mr_core::ids::JobId;
use mr_core::job::{JobSpec, Program, Worker};
use mr_engine::{FileService, Resolve};
use mr_os::process_tree::{leaving_no_process, reaping_orphans};
use mr_os::stop::{Stop, Stopper};
use mr_proto::{JobReport, JobState, NodeState, json as shapes};
use mr_storage::store::uri;
use mr_submit::{Cluster, Job, JobFolder, Rm};
use rustix::process::{Signal, getpid, kill_process};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedReceiver;

use self::java::JavaJob;
use self::relay::{Relay, describe, describe_job, tell};
use crate::failure::Failure;
use crate::flags::JobFlags;
use crate::summary;
use crate::target::catch_signals;

#[derive(Deserialize)]
struct Request {
    op: Op,
    /// Flags of `submit`.
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    command: Vec<String>,
    #[serde(default)]
    readings: Vec<BTreeMap<String, String>>,
    /// Properties that are taken as they are written, above those of the flags.
    #[serde(default)]
    settings: BTreeMap<String, String>,
    /// In place of the flags and the command.
    java: Option<JavaJob>,
    /// For `file`, in Base64.
    #[serde(default)]
    data: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Op {
    Begin,
    Run,
    Identify,
    Look,
    Reserve,
    Nodes,
    Mount,
    File,
    /// These two may come while a job runs, and have no answer of their own.
    Kill,
    Leave,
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
    requests: UnboundedReceiver<Result<Request>>,
    signals: Stop,
    is_leaving: bool,
    files: Option<FileService>,
    /// Holds the working folders of the JVMs that local jobs share.
    jvms: Option<JobFolder>,
}

/// The end of the input kills any job that runs, as Ctrl-C does.
pub async fn drive(resolve: Resolve, prepare: fn(&mut JobSpec) -> Result<()>) -> Result<()> {
    let (signals, (sender, requests)) = (catch_signals(None)?, tokio::sync::mpsc::unbounded_channel());
    std::thread::spawn(move || {
        let parse = |line: String| serde_json::from_str(&line).context("the driver is of another release");
        let _ = std::io::stdin()
            .lock()
            .lines()
            .map_while(Result::ok)
            .try_for_each(|line| sender.send(parse(line)).map_err(drop));
        let _ = kill_process(getpid(), Signal::INT);
    });
    let mut driven = Driven {
        resolve,
        prepare,
        scratch: None,
        has_failed: false,
        requests,
        signals,
        is_leaving: false,
        files: None,
        jvms: None,
    };
    // The futures of a debug build would fill the stack.
    leaving_no_process(Box::pin(driven.serve())).await;
    // A job that has failed needs its input for `replay`. The RM removes what is left.
    if let Some((rm, folder)) = driven.scratch.filter(|_| !driven.has_failed) {
        let _ = mr_submit::store::remove_temporary(&rm, folder).await;
    }
    // A file that is still open is given up, which blocks.
    Ok(tokio::task::spawn_blocking(move || drop(driven.files)).await?)
}

impl Driven {
    async fn serve(&mut self) {
        while !self.is_leaving
            && let Some(request) =
                tokio::select! { next = self.requests.recv() => next, _ = self.signals.requested() => None }
        {
            let answer = match request {
                Ok(Request { op: Op::Leave, .. }) => return,
                // The job has ended meanwhile.
                Ok(Request { op: Op::Kill, .. }) => continue,
                Ok(request) => self.answer(request).await,
                Err(error) => Err(error),
            };
            match answer {
                Ok(answer) => tell(json!({ "answer": answer })),
                Err(_) if self.is_leaving => {}
                Err(error) => tell(json!({ "error": describe(error.into()) })),
            }
        }
    }

    async fn answer(&mut self, request: Request) -> Result<Value> {
        let flags = Arguments::try_parse_from(&request.args)?.job;
        match request.op {
            Op::Begin => {
                self.scratch = flags.target.cluster()?.map(|rm| (rm.clone(), rm.temporary_folder()));
                let scratch = self.scratch.as_ref().map(|(_, folder)| uri(folder).to_text());
                Ok(json!({ "version": mr_core::VERSION, "scratch": scratch }))
            }
            Op::Run => match request.java {
                Some(java) => Box::pin(self.run_java(java, &request.settings)).await,
                None => Box::pin(self.run(request, &flags)).await,
            },
            Op::Reserve => {
                let rm = java::target(&request.settings).0.cluster()?;
                Ok(
                    json!({ "id": mr_submit::reserve_id(rm.as_ref()).await?.to_string(), "is_local": rm.is_none() }),
                )
            }
            Op::Nodes => Ok(match java::target(&request.settings).0.cluster()? {
                Some(rm) => {
                    let nodes = Cluster::connect(&rm).await?.nodes().await?;
                    nodes.iter().filter(|node| node.state() == NodeState::Running).map(shapes::node).collect()
                }
                // As Hadoop's local runner answers.
                None => json!([{ "id": "local", "vcores": 1 }]),
            }),
            Op::Mount => {
                let target = java::target(&request.settings).0;
                let (rm, runtime) = (target.cluster()?, tokio::runtime::Handle::current());
                let open_store = move || runtime.block_on(mr_submit::store::open(rm.as_ref()));
                self.files = Some(FileService::new(Box::new(open_store), target.settings()?));
                Ok(Value::Null)
            }
            Op::File => {
                let (mut files, data) =
                    (self.files.take().context("nothing is mounted")?, BASE64.decode(request.data)?);
                let (answer, files) =
                    tokio::task::spawn_blocking(move || (files.answer(&data), files)).await?;
                self.files = Some(files);
                Ok(BASE64.encode(answer).into())
            }
            Op::Kill | Op::Leave => Ok(Value::Null),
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
        let job = job.map_err(Failure::into_error)?;
        let report = crate::submit::run(&job, self.resolve, &Relay::of(&job)).await?;
        Ok(self.conclude(&job, &report))
    }

    /// Unlike `run`, it leaves the JVMs of a local job for the next.
    async fn run_java(&mut self, java: JavaJob, settings: &BTreeMap<String, String>) -> Result<Value> {
        let job = java.describe(settings).await?;
        if job.rm.is_none() && self.jvms.is_none() {
            let folder = self.jvms.insert(JobFolder::in_temp_dir()?);
            let mark = folder.guard(JobId::default(), None)?;
            mr_engine::keep_jvms_in(folder.path(), mark);
        }
        let (relay, stopper) = (Relay::of(&job), Stopper::default());
        let (stop, mut signals) = (stopper.listener(), self.signals.clone());
        let listen = async {
            loop {
                let op = tokio::select! {
                    Some(Ok(request)) = self.requests.recv() => request.op,
                    signal = signals.requested() => {
                        signals = signals.later();
                        stopper.request(signal);
                        continue;
                    }
                };
                self.is_leaving |= matches!(op, Op::Leave);
                match op {
                    _ if stop.cause().is_some() => {}
                    // Only this process can bring such an output home.
                    Op::Leave if relay.has_fetch.get() => {}
                    Op::Leave if job.rm.is_some() => {
                        return Err(anyhow!("the job goes on without its driver"));
                    }
                    Op::Leave => stopper.request("the end of its driver"),
                    _ => stopper.request("a request from its driver"),
                }
            }
        };
        let report = tokio::select! {
            report = reaping_orphans(mr_submit::run(&job, self.resolve, &relay, &stop)) => report?,
            left = listen => return left,
        };
        Ok(self.conclude(&job, &report))
    }

    fn conclude(&mut self, job: &Job, report: &JobReport) -> Value {
        self.has_failed = report.state() == JobState::Failed;
        let (mut answer, progress) = (describe_job(report), report.progress.clone().unwrap_or_default());
        let failure = progress.culprit.and_then(|culprit| Diagnostic::try_from(culprit.failure?).ok());
        answer["failure"] = failure.filter(|_| self.has_failed).map(describe).into();
        answer["replay"] = mr_submit::recipe::replay_command(report, job.rm.as_ref()).into();
        answer["logs"] = summary::logs(report, job.rm.as_ref()).map(|(_, command)| command).into();
        answer["columns"] = progress.columns.into();
        answer
    }
}
