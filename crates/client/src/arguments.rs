//! The commands and their help.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{CommandFactory, Parser};
use mr_command::RmFlags;
use mr_command::flags::{JobFlags, NUMERIC_ORDER_HELP, ProgramFlags, ShowFlags, take_program_flags};
use mr_core::ids::JobId;
use mr_rpc::address::{RM_PORT, with_port};
use mr_rpc::flags::CommonFlags;

use crate::cluster::ClusterFlags;
use crate::drain::DrainFlags;
use crate::fs::FsFlags;
use crate::list::ListFlags;
use crate::logs::LogsFlags;
use crate::tokens::TokenFlags;

const SUBMIT_EXAMPLES: &str = "Examples:
  mr-client submit wordcount -i books/ -o counts
  mr-client submit grep 'error [0-9]+' -i logs/*.gz -o errors
  mr-client submit --file map.py --mapper 'python3 map.py' --reducer 'uniq -c' -i in -o out
  mr-client submit --program target/release/my-job -i in -o result
  mr-client submit --rm host:8032 sort -i /data/in -o /data/sorted -r 4";

/// Runs MapReduce jobs, on this machine or on a cluster
#[derive(Parser, Debug)]
#[command(name = "mr-client", version = mr_core::VERSION, propagate_version = true, max_term_width = 110)]
#[command(after_help = "Examples:
  mr-client submit wordcount -i README.md -o counts
  mr-client cluster
  mr-client submit --rm localhost sleep --maps 4 --map-ms 1000")]
pub enum Command {
    /// Run a job: here, or with --rm on a cluster
    #[command(after_help = format!("{}\n\n{NUMERIC_ORDER_HELP}\n\n{SUBMIT_EXAMPLES}", mr_builtins::HELP.trim_end()))]
    Submit {
        #[command(flatten)]
        program: ProgramFlags,
        #[command(flatten)]
        job: Box<JobFlags>,
    },
    /// List a cluster's jobs, oldest first
    #[command(after_help = "Examples:
  mr-client list --rm host:8032
  mr-client list --user ana --state failed,killed --since 1d
  mr-client list --since 1d --json | jq 'map(.vcore_seconds) | add'")]
    List(ListFlags),
    /// List a cluster's queues: their shares, what they use, and who waits
    #[command(after_help = "Examples:
  mr-client queues --rm host:8032
  mr-client queues --reload")]
    Queues {
        /// First have the RM read its --config files again
        #[arg(long)]
        reload: bool,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        rm: RmFlags,
    },
    /// List a cluster's nodes and how full they are
    #[command(after_help = "Examples:
  mr-client nodes --rm host:8032
  mr-client nodes --json | jq 'map(.vcores) | add'")]
    Nodes {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        rm: RmFlags,
    },
    /// Give a node no more work, and wait until it can be stopped without harm to a job
    #[command(after_help = "Examples:
  mr-client drain worker3:8041 --rm host:8032
  mr-client drain worker3:8041 --undo")]
    Drain(DrainFlags),
    /// Show a job's state, what it runs, what it waits for, where its time went, or why it failed
    #[command(after_help = "Examples:
  mr-client status job_1766678400000_0001 --rm host:8032
  mr-client status job_1766678400000_0001 --json | jq .counters")]
    Status {
        /// The job's id
        job: JobId,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        rm: RmFlags,
    },
    /// Wait for a job's end, and exit with 0 only if it succeeded
    #[command(after_help = "Examples:
  job=$(mr-client submit --rm host:8032 --detach sleep --maps 4)
  mr-client wait $job --rm host:8032")]
    Wait {
        /// The job's id
        job: JobId,
        #[command(flatten)]
        show: ShowFlags,
        #[command(flatten)]
        rm: RmFlags,
    },
    /// Kill a job, and return once it has ended
    #[command(after_help = "Examples:
  mr-client kill job_1766678400000_0001 --rm host:8032")]
    Kill {
        /// The job's id
        job: JobId,
        /// Print the ended job as one JSON object
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        rm: RmFlags,
    },
    /// Show each change of state of a job and its tasks
    #[command(after_help = "Examples:
  mr-client events job_1766678400000_0001 --rm host:8032 --follow
  mr-client events job_1766678400000_0001 --json | jq 'select(.kind == \"reduce\")'")]
    Events {
        /// The job's id
        job: JobId,
        /// Go on until the job ends
        #[arg(short, long)]
        follow: bool,
        /// Print one JSON object a line
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        rm: RmFlags,
    },
    /// Show what a job's tasks and its AM wrote to stderr
    #[command(after_help = "Examples:
  mr-client logs job_1766678400000_0001 --task m3
  mr-client logs job_1766678400000_0001 --rm host:8032 --task am --follow")]
    Logs(LogsFlags),
    /// Print a link that signs a browser in to the web UI. It works once
    #[command(after_help = "Examples:
  mr-client ui --rm host:8032
  xdg-open \"$(mr-client ui job_1766678400000_0001)\"")]
    Ui {
        /// Open this job's page
        job: Option<JobId>,
        #[command(flatten)]
        rm: RmFlags,
    },
    /// Run one task of a failed job again on this machine, and find the line that it fails on
    #[command(after_help = "Examples:
  mr-client replay job_1766678400000_0001 m3 --narrow
  mr-client replay job_1766678400000_0001 r0 --rm host:8032")]
    Replay(mr_command::ReplayFlags),
    /// List, read, copy and remove files in the cluster's store, or without --rm in your own
    #[command(mut_args = |flag| flag.global(true), after_help = "Examples:
  mr-client fs put --rm host:8032 books/ /data/
  mr-client submit --rm host:8032 wordcount -i cluster:///data/books -o cluster:///counts
  mr-client fs cat --rm host:8032 counts")]
    Fs(FsFlags),
    /// Exit with 0 if the RM or NM at this address is serving. Needs no token
    #[command(after_help = "Examples:
  mr-client health localhost:8032
  mr-client health worker3:8041")]
    Health {
        /// The daemon's address; the port defaults to 8032
        #[arg(value_name = "HOST:PORT", value_parser = |typed: &str| with_port(typed, RM_PORT))]
        address: String,
        #[command(flatten)]
        common: CommonFlags,
    },
    /// Make, list and revoke the tokens of named users
    #[command(mut_args = |flag| flag.global(true), after_help = "Examples:
  mr-client token create ana --rm host:8032
  mr-client token create prometheus --role viewer --expires 90d
  mr-client token revoke ana")]
    Token(TokenFlags),
    /// Read a token from standard input, check it, and save it for this RM
    #[command(after_help = "Examples:
  mr-client login --rm host:8032
  ssh host cat .config/mr/token | mr-client login --rm host")]
    Login(RmFlags),
    /// Run an RM and some NMs on this machine, until Ctrl-C
    #[command(after_help = "Examples:
  mr-client cluster
  mr-client cluster --nodes 3 --memory-mb 8192 --listen 127.0.0.1:0")]
    Cluster(ClusterFlags),
    /// Make a folder with the commands hadoop, hdfs, mapred and yarn, and print its path
    #[command(after_help = "Examples:
  export HADOOP_HOME=$(mr-client hadoop-home)
  export PATH=$HADOOP_HOME/bin:$PATH")]
    HadoopHome {
        /// Where to make it [default: ~/.local/share/mr/hadoop]
        #[arg(value_name = "DIR")]
        folder: Option<PathBuf>,
    },
    /// Run the jobs of a driver in another language, which speaks JSON on standard input and output
    #[command(hide = true)]
    Drive,
    /// Print the script that lets a shell complete this program's commands and flags
    #[command(after_help = "Examples:
  source <(mr-client completions bash)
  mr-client completions fish > mr-client.fish")]
    Completions {
        /// Which shell
        shell: clap_complete::Shell,
    },
}

pub fn completions(shell: clap_complete::Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "mr-client", &mut script);
    // For bash, clap_complete spells a name with a dash in two ways, and then completes no command's flags.
    String::from_utf8_lossy(&script).replace("mr__subcmd__client", "mr__client")
}

/// The command, and the flags that belong to the built-in that it submits.
pub fn parse(typed: Vec<OsString>) -> Result<(Command, Vec<String>), clap::Error> {
    let mut words = typed.clone();
    let mut program_flags = Vec::new();
    if let Some(name) = typed.get(1).filter(|name| *name == "submit")
        && let Some(submit) = Command::command().find_subcommand(name)
    {
        program_flags = take_program_flags(&mut words, submit, mr_builtins::HELP);
    }
    match Command::try_parse_from(words)? {
        // With no built-in to take them, they are typos, which clap explains.
        Command::Submit { program, .. } if !program.names_built_in() && !program_flags.is_empty() => {
            Ok((Command::try_parse_from(typed)?, Vec::new()))
        }
        command => Ok((command, program_flags)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(line: &str) -> Result<Vec<String>, String> {
        let words = ["mr-client"].into_iter().chain(line.split(' ')).map(OsString::from).collect();
        parse(words).map(|(_, flags)| flags).map_err(|error| error.to_string())
    }

    #[test]
    fn the_commands_are_well_formed() {
        Command::command().debug_assert();
    }

    #[test]
    fn the_version_names_the_binary() {
        assert_eq!(parsed("--version").unwrap_err(), format!("mr-client {}\n", mr_core::VERSION));
    }

    #[test]
    fn the_flags_of_sleep_reach_it() {
        let flags = parsed("submit sleep --maps 3 --reducers 2 --map-ms 10 --reduce-ms 5").unwrap();
        assert_eq!(flags.join(" "), "--maps 3 --map-ms 10 --reduce-ms 5");
    }

    #[test]
    fn without_a_built_in_its_flags_are_typos() {
        assert!(parsed("submit --map cat -i a -o b").unwrap_err().contains("'--mapper'"));
    }
}
