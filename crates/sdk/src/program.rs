//! A user's executable in each of its roles: the client, an AM, a task, and `replay`.

use std::process::ExitCode;
use std::sync::{Arc, OnceLock};

use mr_command::{Failure, Session};
use mr_core::job::{self, JobSpec};
use mr_core::layout::ContainerEnv;
use mr_engine::Logic;
use mr_os::process::block_on;

use crate::command_line::{self, Command};
use crate::driver::{Driver, Usage};
use crate::job::AnyJob;
use crate::{Result, anyhow, bail};

/// The code of this process's jobs, by name.
static LOGIC: OnceLock<Vec<(String, Arc<dyn Logic>)>> = OnceLock::new();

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
    /// Call it once, and return its result from `main`: 0 for success, 2 for bad usage, and
    /// otherwise 1. Any error has been printed.
    pub fn run(self, drive: impl FnOnce(&mut Driver) -> Result<()>) -> ExitCode {
        self.play(Session::of_several_jobs, drive)
    }

    fn play(
        self,
        open: impl FnOnce(mr_command::flags::JobFlags, mr_engine::Resolve) -> Result<Session, Failure>,
        drive: impl FnOnce(&mut Driver) -> Result<()>,
    ) -> ExitCode {
        if mr_rpc::program::answer_if_asked() {
            return ExitCode::SUCCESS;
        }
        if let Err(error) = self.register() {
            return Failure::Usage(error).exit();
        }
        if std::env::args_os().len() <= 1 && ContainerEnv::from_environment().is_ok() {
            return mr_am::main(resolve);
        }
        let client = || {
            mr_submit::program::adopt()?;
            match command_line::parse(&self.jobs) {
                Command::Replay(flags) => block_on(async { Ok(mr_command::replay(&flags, resolve).await) })?,
                Command::Submit(flags) => {
                    let mut driver = Driver::new(self.jobs, flags.args, open(flags.job, resolve)?);
                    drive(&mut driver).map_err(|error| {
                        if error.is::<Usage>() { Failure::Usage(error) } else { Failure::Failed(error) }
                    })
                }
            }
        };
        client().map_or_else(Failure::exit, |()| ExitCode::SUCCESS)
    }

    fn register(&self) -> Result<()> {
        for (at, job) in self.jobs.iter().enumerate() {
            if self.jobs[..at].iter().any(|earlier| earlier.name == job.name) {
                bail!(
                    "two jobs are named {:?}\nhint: give each job of a program a name of its own",
                    job.name
                );
            }
        }
        let logic = self.jobs.iter().map(|job| (job.name.clone(), job.logic())).collect();
        LOGIC.set(logic).map_err(|_| {
            anyhow!("`run` was called twice\nhint: to run several jobs, add them all to one mr::Program")
        })
    }
}

pub(crate) fn run_one(job: AnyJob) -> ExitCode {
    let name = job.name.clone();
    Program::new().job(job).play(
        |flags, resolve| Ok(Session::of_one_job(flags, resolve)),
        |driver| {
            let (inputs, output) = (driver.inputs(), driver.output().ok());
            let run = driver.job(&name).inputs(inputs);
            if let Some(output) = output { run.output(output) } else { run }.run().map(drop)
        },
    )
}

fn resolve(spec: &JobSpec) -> Result<Arc<dyn Logic>> {
    let job::Program::Native { name, .. } = &spec.program else {
        bail!("this program runs no streaming job")
    };
    let found = LOGIC.get().into_iter().flatten().find(|(known, _)| known == name);
    found.map(|(_, logic)| logic.clone()).ok_or_else(|| {
        anyhow!(
            "this program has no job named {name:?}\n\
             hint: main must make the same jobs wherever it runs, and on a node it has no arguments"
        )
    })
}
