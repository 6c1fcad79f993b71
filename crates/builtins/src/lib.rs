//! The jobs that come with `mr`, written on its SDK. `mr-am` is this program.
//! Internal: only `mr-sdk` is a public API.

mod sleep;
mod tera;
mod teravalidate;
mod text;

use std::ops::RangeInclusive;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{CommandFactory, Parser};
use mr::{AnyJob, Format, Result, anyhow, bail, ensure};
use mr_core::job::{Commands, JobSpec, MAX_MAPS, Program};
use mr_core::properties::classes::Partitioner;
use mr_core::properties::{AUTO_REDUCES, MAPS, PARTITIONER, REDUCES};
use mr_engine::{Jvms, Logic, Streaming, Workers};

/// For `submit --help`.
pub const HELP: &str = "\
Built-in jobs:
  wordcount      Count the words between ASCII white space: `word TAB count`
  grep PATTERN   Count each match of a regular expression: `match TAB count`
  sort           Sort lines, by their bytes or a comparator; the parts are in total order
  teragen ROWS   Make the sort benchmark's 100-byte records; takes no input
  terasort       Sort such records by their 10-byte keys
  teravalidate   Check that they are in order and that none is lost, repeated or altered
  sleep --maps N [--map-ms T] [--reduce-ms T]
                 Only wait, for trying a cluster; takes no input or output";

#[derive(Debug, Parser)]
#[command(
    name = "mr-client submit",
    no_binary_name = true,
    disable_help_subcommand = true,
    disable_help_flag = true
)]
enum Builtin {
    Wordcount,
    Grep {
        #[arg(allow_hyphen_values = true)]
        pattern: String,
    },
    Sort,
    Teragen {
        #[arg(value_parser = clap::value_parser!(u64).range(..=tera::MAX_ROWS), allow_negative_numbers = true)]
        rows: u64,
    },
    Terasort,
    Teravalidate,
    Sleep {
        #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=MAX_MAPS as i64))]
        maps: u32,
        #[arg(long, default_value_t = 0)]
        map_ms: u64,
        #[arg(long, default_value_t = 0)]
        reduce_ms: u64,
    },
}

/// What a job must be given.
struct Needs {
    input: bool,
    output: bool,
    reducers: RangeInclusive<u32>,
}

impl Builtin {
    fn from_words(name: &str, args: &[String]) -> Result<Self> {
        let command = Self::command();
        let Some(known) = command.find_subcommand(name) else {
            let names: Vec<_> = command.get_subcommands().map(clap::Command::get_name).collect();
            bail!(
                "there is no built-in job named {name:?}\nhint: choose one of {}, or run your own with --mapper",
                names.join(", ")
            );
        };
        Self::try_parse_from([name].into_iter().chain(args.iter().map(String::as_str))).map_err(|error| {
            let error = error.to_string();
            let cause = error.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
            let cause = mr_core::text::one_line(&cause.split_whitespace().collect::<Vec<_>>().join(" "));
            let mut usages = HELP.lines().map(str::trim).filter(|line| line.starts_with(known.get_name()));
            let usage = usages.next().and_then(|line| line.split("  ").next()).unwrap_or(name);
            anyhow!("{name}: {cause}\nhint: it is run as `{usage}`")
        })
    }

    fn needs(&self) -> Needs {
        match self {
            Self::Wordcount | Self::Grep { .. } | Self::Sort | Self::Terasort => {
                Needs { input: true, output: true, reducers: 1..=u32::MAX }
            }
            Self::Teragen { .. } => Needs { input: false, output: true, reducers: 0..=0 },
            Self::Teravalidate => Needs { input: true, output: true, reducers: 1..=1 },
            Self::Sleep { .. } => Needs { input: false, output: false, reducers: 0..=u32::MAX },
        }
    }

    fn job(self, spec: &JobSpec) -> Result<AnyJob> {
        Ok(match self {
            Self::Wordcount => text::wordcount(),
            Self::Grep { pattern } => text::grep(&pattern)?,
            Self::Sort => text::sort(&spec.properties)?,
            Self::Teragen { rows } => {
                tera::teragen(rows, spec.properties.is_set(&MAPS).then(|| spec.properties.get(&MAPS)))
            }
            Self::Terasort => tera::terasort(),
            Self::Teravalidate => teravalidate::job(),
            Self::Sleep { maps, map_ms, reduce_ms } => sleep::job(maps, spec.reduces(), map_ms, reduce_ms),
        })
    }
}

/// Also how messages name the job.
fn streaming_needs(commands: &Commands) -> Result<(&'static str, Needs)> {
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
    Ok((name, Needs { input: true, output: true, reducers: fewest..=u32::MAX }))
}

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
    let (name, needs) = match &spec.program {
        Program::Streaming(commands) => streaming_needs(commands)?,
        Program::Native { name, args } => (name.as_str(), Builtin::from_words(name, args)?.needs()),
        // Its own formats have checked it.
        Program::Java(_) => return Ok(()),
        Program::Worker(_) => ("the job", Needs { input: true, output: true, reducers: 0..=u32::MAX }),
    };
    spec.check_paths(name, needs.input, needs.output)?;
    let (reducers, fewest) = (spec.reduces(), *needs.reducers.start());
    if !needs.reducers.contains(&reducers) {
        ensure!(
            !spec.properties.is_set(&REDUCES),
            "{name} cannot run with {}\nhint: leave out -r, or pass -r {fewest}",
            mr_core::text::count(reducers.into(), "reducer")
        );
        spec.properties.set(REDUCES.key(), fewest.to_string())?;
    }
    ensure!(
        !spec.properties.get(&AUTO_REDUCES) || *needs.reducers.end() > 1,
        "{name} has a set number of reducers\nhint: leave out -r"
    );
    match &spec.program {
        Program::Streaming(commands) => {
            // A job that only converts its input needs no shuffle, and nor does a sweep.
            let is_sorted = spec.properties.get(&PARTITIONER) == Partitioner::TotalOrder;
            let has_only_mappers = *needs.reducers.start() == 0;
            let is_for_maps = has_only_mappers && mr_core::resume::is_meant_for_maps(&spec.properties);
            if (*commands == Commands::default() || is_for_maps)
                && !spec.properties.is_set(&REDUCES)
                && !is_sorted
            {
                spec.properties.set(REDUCES.key(), "0")?;
            }
            mr_engine::check_formats(Format::Lines, &spec.properties)?;
            resolve(spec).map(drop)
        }
        Program::Native { name, args } => {
            let builtin = Builtin::from_words(name, args)?;
            if !matches!(builtin, Builtin::Sort) {
                mr_engine::refuse_key_fields(name, &spec.properties)?;
            }
            let job = builtin.job(spec)?;
            job.check_formats(spec).and_then(|()| job.set_defaults(spec))
        }
        Program::Java(_) => Ok(()),
        Program::Worker(worker) => (0..worker.readings.len().max(1)).try_for_each(|reading| {
            mr_engine::check_formats(Format::Lines, &spec.for_reading(reading)?.properties)
        }),
    }
}

/// Plays the AM or a task of any streaming or built-in job.
pub fn main() -> ExitCode {
    mr_am::main(resolve)
}
