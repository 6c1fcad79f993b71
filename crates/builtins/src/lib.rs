//! The jobs that come with `mr`, written on its SDK. `mr-am` is this program.
//! Internal: only `mr-sdk` is a public API.

mod builtin;
mod needs;
mod sleep;
mod tera;
mod teravalidate;
mod text;

use std::process::ExitCode;
use std::sync::Arc;

use mr::{Format, Result, ensure};
use mr_core::job::{Commands, JobSpec, Program};
use mr_core::properties::classes::Partitioner;
use mr_core::properties::{PARTITIONER, REDUCES};
use mr_engine::{Jvms, Logic, Streaming, Workers};

use crate::builtin::Builtin;
pub use crate::builtin::HELP;
use crate::needs::Needs;

/// The code of a job that is no Rust program of a user's.
pub fn resolve(spec: &JobSpec) -> Result<Arc<dyn Logic>> {
    match &spec.program {
        Program::Streaming(commands) => Ok(Arc::new(Streaming::new(commands, &spec.properties)?)),
        Program::Native { name, args } => Ok(Builtin::from_words(name, args)?.job(spec)?.logic()),
        Program::Worker(worker) => Ok(Arc::new(Workers::new(worker))),
        Program::Java(java) => Ok(Arc::new(Jvms(java.clone()))),
    }
}

/// Checks a job before it is submitted, and sets the defaults that it needs. Errors are usage errors.
pub fn prepare(spec: &mut JobSpec) -> Result<()> {
    match &spec.program.clone() {
        Program::Streaming(commands) => prepare_streaming(commands, spec),
        Program::Native { name, args } => prepare_builtin(name, args, spec),
        Program::Worker(worker) => {
            Needs { input: true, output: true, reducers: 0..=u32::MAX }.enforce("the job", spec)?;
            (0..worker.readings.len().max(1)).try_for_each(|reading| {
                mr_engine::check_formats(Format::Lines, &spec.for_reading(reading)?.properties)
            })
        }
        // Its own formats have checked it.
        Program::Java(_) => Ok(()),
    }
}

fn prepare_streaming(commands: &Commands, spec: &mut JobSpec) -> Result<()> {
    let Commands { mappers, combiner, reducer, after_reduce } = commands;
    let after_maps: Vec<_> = combiner.iter().chain(reducer).chain(after_reduce).collect();
    ensure!(
        mappers.iter().chain(after_maps.iter().copied()).all(|command| !command.trim().is_empty()),
        "a command is empty\nhint: is a variable in your command unset? To pass lines through, use cat"
    );
    let (name, fewest) = match after_maps[..] {
        [] => ("a streaming job", 0),
        _ => ("a job with --reducer, --combiner or --after-reduce", 1),
    };
    Needs { input: true, output: true, reducers: fewest..=u32::MAX }.enforce(name, spec)?;
    // A job that only converts its input needs no shuffle, and nor does a sweep.
    let is_sweep = after_maps.is_empty() && mr_core::resume::is_meant_for_maps(&spec.properties);
    let is_sorted = spec.properties.get(&PARTITIONER) == Partitioner::TotalOrder;
    if (*commands == Commands::default() || is_sweep) && !spec.properties.is_set(&REDUCES) && !is_sorted {
        spec.properties.set(REDUCES.key(), "0")?;
    }
    mr_engine::check_formats(Format::Lines, &spec.properties)?;
    Streaming::new(commands, &spec.properties)?;
    Ok(())
}

fn prepare_builtin(name: &str, args: &[String], spec: &mut JobSpec) -> Result<()> {
    let builtin = Builtin::from_words(name, args)?;
    builtin.needs().enforce(name, spec)?;
    if !matches!(builtin, Builtin::Sort) {
        mr_engine::refuse_key_fields(name, &spec.properties)?;
    }
    let job = builtin.job(spec)?;
    job.check_formats(spec)?;
    job.set_defaults(spec)
}

/// Plays the AM or a task of any streaming or built-in job.
pub fn main() -> ExitCode {
    mr_am::main(resolve)
}
