//! The built-in jobs by name, with their arguments.

use clap::{CommandFactory, Parser};
use mr::{AnyJob, Result, anyhow, bail};
use mr_core::job::{JobSpec, MAX_MAPS};
use mr_core::properties::MAPS;

use crate::needs::Needs;
use crate::{sleep, tera, teravalidate, text};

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
pub(crate) enum Builtin {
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

impl Builtin {
    pub fn from_words(name: &str, args: &[String]) -> Result<Self> {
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

    pub fn needs(&self) -> Needs {
        match self {
            Self::Wordcount | Self::Grep { .. } | Self::Sort | Self::Terasort => {
                Needs { input: true, output: true, reducers: 1..=u32::MAX }
            }
            Self::Teragen { .. } => Needs { input: false, output: true, reducers: 0..=0 },
            Self::Teravalidate => Needs { input: true, output: true, reducers: 1..=1 },
            Self::Sleep { .. } => Needs { input: false, output: false, reducers: 0..=u32::MAX },
        }
    }

    pub fn job(self, spec: &JobSpec) -> Result<AnyJob> {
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
