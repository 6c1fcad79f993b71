//! The command line of `mr-rm`.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use clap::Parser;
use mr_rpc::address::{RM_PORT, with_port};
use mr_rpc::flags::{CommonFlags, IdentityFlags};
use mr_rpc::logging::LogFormat;

const STATE_VARIABLE: &str = "MR_STATE";

/// The ResourceManager: takes jobs from clients, and shares the cluster's nodes between them.
#[derive(Parser)]
#[command(name = "mr-rm", version, after_help = MORE_HELP)]
pub struct Flags {
    /// Where clients, nodes and AMs reach the RM. Port 0 picks a free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8032", value_parser = |typed: &str| with_port(typed, RM_PORT))]
    pub listen: String,
    /// Where to serve the web UI, the REST API and /metrics [default: port 8088 or a free one, on loopback unless there is a certificate]
    #[arg(long, value_name = "HOST:PORT", value_parser = |typed: &str| with_port(typed, HTTP_PORT))]
    pub http: Option<String>,
    /// Keep the state in PostgreSQL, where several RMs can share it, of which one leads. The password may be in PGPASSWORD
    #[arg(long, value_name = "postgres://USER@HOST/DATABASE", env = STATE_VARIABLE, hide_env_values = true)]
    pub state: Option<String>,
    /// Copy the state of a stopped RM from its --state-dir into the database of --state, and exit
    #[arg(long, value_name = "DIR", requires = "state")]
    pub import_state: Option<PathBuf>,
    /// Where the RM keeps its jobs and their history, on a local disk. With --state it is only a cache [default: mr/rm in the user's data folder]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// What cluster:/// paths name: a folder that every node mounts at this path, or a prefix in S3
    /// [default: `store` in the state folder, which suits nodes on this machine]
    #[arg(long, value_name = "PATH|hdfs://...|s3://...")]
    pub store: Option<PathBuf>,
    /// Copy the state of the RM in --state-dir, which may be running, to this new file, and exit
    #[arg(long, value_name = "FILE", conflicts_with = "restore")]
    pub backup: Option<PathBuf>,
    /// Make a backup the state in --state-dir, which must have none, and exit
    #[arg(long, value_name = "FILE")]
    pub restore: Option<PathBuf>,
    /// How log lines are written, on stderr. RUST_LOG sets their level
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t)]
    pub log_format: LogFormat,
    #[command(flatten)]
    pub common: CommonFlags,
    #[command(flatten)]
    pub identity: IdentityFlags,
}

pub const HTTP_PORT: u16 = 8088;
const MORE_HELP: &str = "Queues beside `default` go in the --config file.  Each setting is optional:
  [queues.nightly]
  weight = 2
  max-memory-mb = 65536
  max-vcores = 32
  users = [\"ana\", \"ben\"]
  preempt-after-seconds = 30
SIGHUP, or `mr-client queues --reload`, reads them again.

Examples:
  mr-rm
  mr-rm --listen 0.0.0.0:8032 --state-dir state --store /srv/mr
  mr-rm --listen 0.0.0.0:8032 --state postgres://mr@db/mr --store /srv/mr";

impl Flags {
    pub fn state_dir(&self) -> Result<PathBuf> {
        let state_dir = self.state_dir.clone().or_else(|| Some(dirs::data_dir()?.join("mr/rm")));
        state_dir.context("there is no home folder for the RM's state\nhint: pass --state-dir")
    }
}

/// Every user of the machine can read a command line. So if `--state` has a password, this starts the program again with
/// that URL in its environment instead.
pub fn hide_password() -> Result<()> {
    let mut words: Vec<OsString> = std::env::args_os().collect();
    let found =
        words.iter().enumerate().find_map(|(place, word)| match word.to_str()?.strip_prefix("--state")? {
            "" => Some((place..place + 2, words.get(place + 1)?.to_str()?.to_owned())),
            rest => Some((place..place + 1, rest.strip_prefix('=')?.to_owned())),
        });
    let Some((flag, url)) = found.filter(|(_, url)| crate::postgres::has_password(url)) else {
        return Ok(());
    };
    words.drain(flag);
    let error = Command::new(std::env::current_exe()?)
        .arg0(&words[0])
        .args(&words[1..])
        .env(STATE_VARIABLE, url)
        .exec();
    Err(error).context("cannot take the password off the command line\nhint: put it in PGPASSWORD")
}
