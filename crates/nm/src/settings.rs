//! The command line, checked.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use mr_core::allocation::UserIds;
use mr_core::properties::{NODE_MEMORY_MB, NODE_VCORES, Properties, RM_ADDRESS};
use mr_rpc::address::{RM_PORT, rm_list, with_port};
use mr_rpc::flags::{CommonFlags, IdentityFlags};
use mr_rpc::logging::LogFormat;

use crate::task_users::{TaskUsers, parse_range};

const NODE_PORT: u16 = 8041;
pub const HTTP_PORT: u16 = 8042;

/// The NodeManager of mr: offers this machine to a cluster, and runs its containers
#[derive(clap::Parser)]
#[command(
    name = "mr-nm",
    version,
    after_help = "Examples:
  mr-nm --rm localhost:8032
  mr-nm --rm host:8032 --memory-mb 8192 --vcores 4 --work-dir work"
)]
pub struct Flags {
    /// The ResourceManager to join, or several with commas [env: MR_RM]
    #[arg(long, value_name = "HOST:PORT")]
    rm: Option<String>,
    /// Where to serve map output and logs. ADDR defaults to the address from which this machine
    /// reaches the RM; port 0 picks a free one
    #[arg(long, value_name = "ADDR:PORT", default_value = ":8041", value_parser = Listen::parse)]
    pub listen: Listen,
    /// Where to serve /metrics [default: port 8042 or a free one, on loopback unless there is a certificate]
    #[arg(long, value_name = "ADDR:PORT", value_parser = |typed: &str| with_port(typed, HTTP_PORT))]
    pub http: Option<String>,
    /// The name by which other machines reach this one [default: the address listened on]
    #[arg(long, value_name = "HOST", value_parser = checked_host)]
    pub advertise: Option<String>,
    /// This machine's rack, as HDFS names it
    #[arg(long, value_name = "RACK", default_value = mr_core::allocation::DEFAULT_RACK)]
    pub rack: String,
    /// Where to keep job files, map output and logs [default: below mr/nodes in your data folder]
    #[arg(long, value_name = "DIR")]
    pub work_dir: Option<PathBuf>,
    /// Memory to offer [default: the machine's or its cgroup's, less a reserve]
    #[arg(long, value_name = "N")]
    memory_mb: Option<String>,
    /// Vcores to offer [default: twice the cores]
    #[arg(long, value_name = "N")]
    vcores: Option<String>,
    /// Run containers as this user, who must not be able to read the token. Needs root
    #[arg(long, value_name = "USER")]
    run_as: Option<String>,
    /// Run each job under a user id of its own, from a range such as 20000-29999 that nothing else on the machine
    /// uses, and in the groups of --run-as. Named users' jobs run only on such nodes. Needs root
    #[arg(long, value_name = "FIRST-LAST", value_parser = parse_range)]
    run_as_range: Option<UserIds>,
    /// How log lines are written, on stderr. RUST_LOG sets their level
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t)]
    pub log_format: LogFormat,
    #[command(flatten)]
    pub common: CommonFlags,
    #[command(flatten)]
    identity: IdentityFlags,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listen {
    pub host: Option<String>,
    pub port: u16,
}

impl Listen {
    /// Takes `HOST:PORT`, `HOST`, `:PORT` or `PORT`.
    fn parse(typed: &str) -> Result<Self> {
        let typed = typed.trim();
        let port = typed.strip_prefix(':').unwrap_or(typed);
        if port.bytes().all(|byte| byte.is_ascii_digit()) {
            return Ok(Self { host: None, port: port.parse().ok().context("a port is from 0 to 65535")? });
        }
        let address = with_port(typed, NODE_PORT)?;
        let (host, port) = address.rsplit_once(':').context("write it as ADDR:PORT")?;
        Ok(Self { host: Some(host.into()), port: port.parse()? })
    }
}

fn checked_host(typed: &str) -> Result<String> {
    with_port(typed, NODE_PORT).map(|_| typed.into())
}

pub struct Settings {
    /// `HOST:PORT`, or several with commas.
    pub rm: String,
    pub users: TaskUsers,
    pub flags: Flags,
    pub properties: Properties,
}

impl Settings {
    pub fn new(flags: Flags) -> Result<Self> {
        let given = |(key, value): (&'static str, Option<String>)| Some((key, value?));
        let from_environment = given((RM_ADDRESS.key(), env::var("MR_RM").ok().filter(|rm| !rm.is_empty())));
        let from_flags = [
            (RM_ADDRESS.key(), flags.rm.clone()),
            (NODE_MEMORY_MB.key(), flags.memory_mb.clone()),
            (NODE_VCORES.key(), flags.vcores.clone()),
        ];
        let from_flags: Vec<_> =
            from_flags.into_iter().filter_map(given).chain(flags.identity.settings()).collect();
        let properties = flags.common.properties(from_environment.as_slice(), &from_flags)?;
        properties.check_spelling()?;
        mr_rpc::tls::configure_daemon(&properties)?;
        ensure!(
            properties.is_set(&RM_ADDRESS),
            "no ResourceManager was named\nhint: pass --rm HOST:PORT, such as --rm localhost:{RM_PORT}, or set MR_RM"
        );
        Ok(Self {
            rm: rm_list(&properties.get(&RM_ADDRESS))?,
            users: TaskUsers::find(flags.run_as.as_deref(), flags.run_as_range)?,
            flags,
            properties,
        })
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn either_half_of_the_listening_address_may_be_left_out() {
        for (typed, host, port) in [
            (":0", None, 0),
            ("9000", None, 9000),
            ("0.0.0.0", Some("0.0.0.0"), 8041),
            ("node1:7", Some("node1"), 7),
            ("::1", Some("[::1]"), 8041),
        ] {
            assert_eq!(Listen::parse(typed).unwrap(), Listen { host: host.map(Into::into), port });
        }
        for typed in ["", ":", "70000", "a b", "http://node1:7"] {
            assert!(Listen::parse(typed).is_err(), "{typed}");
        }
    }

    #[test]
    fn flags_win_over_properties_and_are_checked_like_them() {
        let settings = |line: &str| Settings::new(Flags::parse_from(line.split(' ')));
        let good = settings("mr-nm --rm rm --vcores 3 -D yarn.nodemanager.resource.cpu-vcores=9").unwrap();
        assert_eq!((good.rm.as_str(), good.properties.get(&NODE_VCORES)), ("rm:8032", Some(3)));
        assert!(settings("mr-nm --rm rm --memory-mb 0").is_err());
    }
}
