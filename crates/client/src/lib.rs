//! The command line of `mr`. Internal: only `mr-sdk` is a public API.

mod arguments;
mod cluster;
mod daemon;
mod drain;
mod fs;
mod hadoop;
mod list;
mod login;
mod logs;
#[cfg(test)]
mod properties_page;
mod tables;
mod tokens;
mod transfer;
mod ui;

use std::process::ExitCode;

use anyhow::Result;
use mr_command::{Console, Failure, RmFlags, summary};
use mr_os::output::{print, say, stream};
use mr_os::process::{block_on, now};
use mr_os::process_tree::leaving_no_process;
use mr_proto::event::Subject;
use mr_proto::{Event, JobState, json};
use mr_submit::{Cluster, Observer};

use crate::arguments::Command;

pub fn main() -> ExitCode {
    mr_command::warn_of_delays();
    let mut words: Vec<_> = std::env::args_os().collect();
    if let Some(status) = hadoop::run_if_named(&words) {
        return status;
    }
    if words.get(1).is_some_and(|command| command == "submit")
        && let Some(path) = mr_command::flags::take_program(&mut words)
    {
        let (Ok(error) | Err(error)) =
            block_on(async { Ok(mr_submit::program::exec(&path, words.drain(2..)).await) });
        return Failure::Usage(error).exit();
    }
    let (command, program_flags) = arguments::parse(words).unwrap_or_else(|error| error.exit());
    let outcome = block_on(async { Ok(run(command, program_flags).await) });
    outcome.unwrap_or_else(|error| Err(error.into())).map_or_else(Failure::exit, |()| ExitCode::SUCCESS)
}

async fn run(command: Command, program_flags: Vec<String>) -> Result<(), Failure> {
    match command {
        Command::Submit { program, job: flags } => {
            let program =
                program.program(program_flags, !flags.formats.is_empty()).map_err(Failure::Usage)?;
            let job = flags.job(program, mr_builtins::prepare).await?;
            mr_command::submit(&job, &flags, mr_builtins::resolve).await?;
        }
        Command::List(flags) => {
            let mut jobs = connect(&flags.rm).await?.jobs().await?;
            jobs.retain(|job| flags.admit(job, now()));
            print(if flags.json {
                json::array(jobs.iter().map(json::job))
            } else {
                tables::jobs(&jobs, now())
            })?;
        }
        Command::Queues { reload, json, rm } => {
            let queues = connect(&rm).await?.queues(reload).await?;
            print(if json { json::array(queues.iter().map(json::queue)) } else { tables::queues(&queues) })?;
        }
        Command::Token(flags) => tokens::run(&connect(&flags.rm).await?, flags).await?,
        Command::Nodes { json, rm } => {
            let nodes = connect(&rm).await?.nodes().await?;
            print(if json { json::array(nodes.iter().map(json::node)) } else { tables::nodes(&nodes) })?;
        }
        Command::Drain(flags) => drain::run(&connect(&flags.rm).await?, &flags).await?,
        Command::Status { job, json, rm } => {
            let cluster = connect(&rm).await?;
            let report = cluster.status(job).await?;
            let details = if report.is_redacted { None } else { Some(cluster.details(job).await?) };
            print(match json {
                true => format!("{:#}", json::with_details(json::job(&report), details.as_ref())),
                false => summary::of_status(&report, details.as_ref(), cluster.rm(), now()),
            })?;
        }
        Command::Wait { job, show, rm } => mr_command::wait(&connect(&rm).await?, job, show).await?,
        Command::Kill { job, json, rm } => {
            let report = connect(&rm).await?.kill_now(job, None).await?;
            match report.state() {
                _ if json => print(format!("{:#}", json::job(&report)))?,
                JobState::Killed => say(&format!("{job} was killed")),
                state => say(&format!("{job} had already {}", state.name())),
            }
        }
        Command::Events { job, follow, json, rm } => {
            let (console, mut start) = (Console::new(true), None);
            let mut line = |event: &Event| match json {
                true => format!("{}\n", json::event(event)),
                false => tables::event(event, *start.get_or_insert(event.time_ms)) + "\n",
            };
            // Milestones are for the timeline. In words, the tasks' own events say as much.
            let is_shown = |event: &&Event| !matches!(event.subject, Some(Subject::Milestone(_)));
            let each =
                |events: &[_]| stream(events.iter().filter(is_shown).map(&mut line).collect::<String>());
            connect(&rm).await?.events(job, follow.then_some(&console as &dyn Observer), each).await?;
        }
        Command::Ui { job, rm } => ui::run(&connect(&rm).await?, job).await?,
        Command::Completions { shell } => stream(arguments::completions(shell)).map(drop)?,
        Command::Drive => mr_command::drive(mr_builtins::resolve, mr_builtins::prepare).await?,
        Command::Fs(flags) => fs::run(flags).await?,
        Command::HadoopHome { folder } => hadoop::home::run(folder)?,
        Command::Logs(flags) => logs::run(&flags).await?,
        Command::Replay(flags) => mr_command::replay(&flags, mr_builtins::resolve).await?,
        Command::Login(rm) => login::run(&rm.locate().map_err(Failure::Usage)?).await?,
        Command::Health { address, common } => {
            let properties = common.properties(&[], &[]);
            properties.and_then(|all| mr_rpc::tls::configure_client(&all)).map_err(Failure::Usage)?;
            mr_rpc::health::check(&address).await?;
            print(format!("{address} is serving"))?;
        }
        Command::Cluster(flags) => {
            let plan = flags.plan().map_err(Failure::Usage)?;
            leaving_no_process(cluster::run(&plan)).await?;
        }
    }
    Ok(())
}

async fn connect(flags: &RmFlags) -> Result<Cluster, Failure> {
    Ok(Cluster::connect(&flags.locate().map_err(Failure::Usage)?).await?)
}
