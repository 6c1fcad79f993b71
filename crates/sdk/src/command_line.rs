//! The command line of a user's program.

use std::env;
use std::path::PathBuf;

use clap::{Args, FromArgMatches};
use mr_command::ReplayFlags;
use mr_command::flags::JobFlags;

use crate::AnyJob;

pub(crate) enum Command {
    Submit(Box<SubmitFlags>),
    Replay(Box<ReplayFlags>),
}

#[derive(Args)]
pub(crate) struct SubmitFlags {
    /// The job's own arguments. Put them before -i, or after `--` if one starts with a dash
    #[arg(value_name = "ARG")]
    pub args: Vec<String>,
    #[command(flatten)]
    pub job: JobFlags,
}

/// Exits after `--help` or bad usage.
pub(crate) fn parse(jobs: &[AnyJob]) -> Command {
    mr_command::warn_of_delays();
    let path = PathBuf::from(env::args_os().next().unwrap_or_default());
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if env::args_os().nth(1).is_some_and(|word| word == "replay") {
        let about = "Run one task of a failed job again on this machine, and find the line that it fails on";
        let help = format!("Examples:\n  {name} replay job_1766678400000_0001 m3 --narrow");
        return Command::Replay(read(format!("{name} replay"), about.into(), help, 1));
    }
    let names: Vec<_> = jobs.iter().map(|job| job.common.name.as_str()).collect();
    let about = format!("Runs {} on mr: here, or with --rm on a cluster", names.join(", "));
    let inputs = match jobs.first().map(|job| &job.common.input_names[..]) {
        None | Some([]) => " -i in".into(),
        Some(names) => names.iter().map(|name| format!(" -i {name}=PATH")).collect::<String>(),
    };
    let help = format!(
        "Examples:\n  {name}{inputs} -o out\n  {name} --rm host:8032{inputs} -o out\n  {name} replay --help"
    );
    Command::Submit(read(name.into(), about, help, 0))
}

fn read<T: Args + FromArgMatches>(name: String, about: String, help: String, skip: usize) -> T {
    let command = T::augment_args(clap::Command::new("mr-sdk")).bin_name(name).version(mr_core::VERSION);
    let command = command.about(about).long_about(None).after_help(help).max_term_width(110);
    T::from_arg_matches(&command.get_matches_from(env::args_os().skip(skip)))
        .unwrap_or_else(|error| error.exit())
}
