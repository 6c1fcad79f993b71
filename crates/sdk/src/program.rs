//! A user's executable in each of its roles: the client, an AM, a task, and `replay`.

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::sync::{Arc, OnceLock};

use mr_command::{Failure, Session};
use mr_core::container_env::ContainerEnv;
use mr_core::job::{self, JobSpec};
use mr_engine::Logic;
use mr_os::process::{block_on, on_plain_thread};

use crate::command_line::{self, Command};
use crate::driver::{Driver, Usage};
use crate::{AnyJob, Job, Result, Stage, anyhow, bail};

/// This process's jobs. A task finds its own here, by name.
static JOBS: OnceLock<Vec<AnyJob>> = OnceLock::new();

/// Several jobs, which one `main` runs in sequence.
///
/// The same executable is started for each AM and task, and finds its job by name. So `main` must
/// add the same jobs wherever it runs, and leave all other work to the closure of [`Program::run`].
///
/// ```no_run
/// fn run(count: mr::AnyJob, rank: mr::AnyJob) -> std::process::ExitCode {
///     mr::Program::new().job(count).job(rank).run(|driver| {
///         let (inputs, counts, output) = (driver.inputs(), driver.scratch("counts"), driver.output()?);
///         driver.job("count").inputs(inputs).output(&counts).run()?;
///         driver.job("rank").input(&counts).output(output).set("top", 10).run()?;
///         Ok(())
///     })
/// }
/// ```
#[derive(Default)]
#[must_use = "a program does nothing until it is run"]
pub struct Program {
    jobs: Vec<AnyJob>,
}

impl Program {
    /// A program with no jobs yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a job, which needs a name that no other has.
    pub fn job(mut self, job: impl Into<AnyJob>) -> Self {
        self.jobs.push(job.into());
        self
    }

    /// Reads the command line, which is that of `mr-client submit`, and calls `drive` to run the
    /// jobs. `drive` runs only where the user started the program, never in an AM or a task.
    ///
    /// Call it once, and return its result from `main`: 0 for success, 2 for bad usage, 3 for a job
    /// that kept going past failures, and otherwise 1. Any error has been printed.
    pub fn run(self, drive: impl FnOnce(&mut Driver) -> Result<()>) -> ExitCode {
        self.run_role(Session::of_several_jobs, drive)
    }

    fn run_role(
        self,
        open: impl FnOnce(mr_command::flags::JobFlags, mr_engine::Resolve) -> Result<Session, Failure>,
        drive: impl FnOnce(&mut Driver) -> Result<()>,
    ) -> ExitCode {
        if mr_rpc::program::answer_if_asked() {
            return ExitCode::SUCCESS;
        }
        let jobs = match self.register() {
            Ok(jobs) => jobs,
            Err(error) => return Failure::Usage(error).exit(),
        };
        if std::env::args_os().len() <= 1 && ContainerEnv::from_environment().is_ok() {
            return on_plain_thread(|| mr_am::main(resolve));
        }
        let client = || {
            mr_submit::program::adopt()?;
            match command_line::parse(jobs) {
                Command::Replay(flags) => {
                    on_plain_thread(|| block_on(async { Ok(mr_command::replay(&flags, resolve).await) }))?
                }
                Command::Submit(flags) => {
                    let mut driver = Driver { jobs, args: flags.args, session: open(flags.job, resolve)? };
                    drive(&mut driver).map_err(|error| {
                        if error.is::<Usage>() { Failure::Usage(error) } else { Failure::Failed(error) }
                    })
                }
            }
        };
        client().map_or_else(Failure::exit, |()| ExitCode::SUCCESS)
    }

    fn register(self) -> Result<&'static [AnyJob]> {
        let mut names = BTreeSet::new();
        if let Some(name) = self.jobs.iter().map(|job| &job.common.name).find(|name| !names.insert(*name)) {
            bail!("two jobs are named {name:?}\nhint: give each job of a program a name of its own");
        }
        if JOBS.set(self.jobs).is_err() {
            bail!("`run` was called twice\nhint: to run several jobs, add them all to one mr::Program");
        }
        Ok(JOBS.wait())
    }
}

impl<S: Stage> Job<S> {
    /// Does what the command line says, which has the flags of `mr-client submit`. On a cluster the same program
    /// runs the job's tasks, so `main` should do nothing but build the job and call this.
    pub fn run(self) -> ExitCode {
        let name = self.common.name.clone();
        let drive = |driver: &mut Driver| {
            let (inputs, output) = (driver.inputs(), driver.output().ok());
            let run = driver.job(&name).inputs(inputs);
            if let Some(output) = output { run.output(output) } else { run }.run().map(drop)
        };
        Program::new().job(self).run_role(|flags, resolve| Ok(Session::of_one_job(flags, resolve)), drive)
    }
}

fn resolve(spec: &JobSpec) -> Result<Arc<dyn Logic>> {
    let job::Program::Native { name, .. } = &spec.program else {
        bail!("this program runs no streaming job")
    };
    let found = JOBS.get().into_iter().flatten().find(|job| job.common.name == *name);
    found.map(AnyJob::logic).ok_or_else(|| {
        anyhow!(
            "this program has no job named {name:?}\n\
             hint: main must make the same jobs wherever it runs, and on a node it has no arguments"
        )
    })
}
