//! `cluster`: an RM and some NMs as processes on this machine.

use std::env;
use std::ffi::OsString;
use std::fs::Permissions;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use mr_command::flag_settings;
use mr_core::container_env::TOKEN_VARIABLE;
use mr_core::ids::TaskKind;
use mr_core::job::{master_size, task_size};
use mr_core::properties::{
    AM_MEMORY_MB, MAP_MEMORY_MB, MIN_ALLOCATION_MB, NODE_MEMORY_MB, NODE_VCORES, Properties,
    REDUCE_MEMORY_MB, RM_ADDRESS, TLS_CA,
};
use mr_core::resources::Resources;
use mr_core::text::{count, shell_word};
use mr_os::output::{print, say};
use mr_os::{sibling, signals};
use mr_rpc::address::{RM_PORT, with_port};
use mr_rpc::flags::{CommonFlags, IdentityFlags};
use mr_rpc::token::Token;
use mr_submit::{Cluster, Rm};
use tokio::process::Command;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};

use crate::daemon::Daemons;

const MAX_NODES: i64 = 100;
const START_LIMIT: Duration = Duration::from_secs(30);
const START_POLL: Duration = Duration::from_millis(10);
/// How long running jobs get to clean up when the cluster stops.
const KILL_LIMIT: Duration = Duration::from_secs(5);
/// An AM and three tasks. They are limits rather than needs, so a small machine can offer them.
const MIN_VCORES: u32 = 4;
const RM_LOG_TARGET: &str = "mr_rm";

#[derive(clap::Args, Debug)]
pub struct ClusterFlags {
    /// How many NMs to start
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..=MAX_NODES))]
    nodes: u32,
    /// Where the RM listens; port 0 picks a free one [default: 127.0.0.1:8032]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Where the RM serves the web UI [default: port 8088 or a free one, on loopback unless there is a certificate]
    #[arg(long, value_name = "ADDR")]
    http: Option<String>,
    /// Memory that each node offers [default: room for an AM and a task on each other vcore]
    #[arg(long, value_name = "N")]
    memory_mb: Option<String>,
    /// Vcores that each node offers [default: its share of twice the cores, and at least 4]
    #[arg(long, value_name = "N")]
    vcores: Option<String>,
    #[command(flatten)]
    common: CommonFlags,
    #[command(flatten)]
    identity: IdentityFlags,
}

/// The flags, checked and with their defaults.
pub struct Plan<'a> {
    flags: &'a ClusterFlags,
    listen: String,
    memory_mb: u32,
    vcores: u32,
    /// What a job needs among its flags to fit these nodes.
    fitting_flags: String,
}

impl ClusterFlags {
    pub fn plan(&self) -> Result<Plan<'_>> {
        let settings = flag_settings(&[
            ("--listen", RM_ADDRESS.key(), &self.listen),
            ("--memory-mb", NODE_MEMORY_MB.key(), &self.memory_mb),
            ("--vcores", NODE_VCORES.key(), &self.vcores),
        ])?;
        let properties = self.common.properties(&[], &[settings, self.identity.settings()].concat())?;
        mr_rpc::tls::configure_daemon(&properties)?;
        let cores = mr_os::process::cores() as u32;
        let vcores = properties.get(&NODE_VCORES).unwrap_or((2 * cores / self.nodes).max(MIN_VCORES));
        let memory_mb =
            properties.get(&NODE_MEMORY_MB).unwrap_or(1536 + 1024 * (vcores.clamp(MIN_VCORES, 10_000) - 1));
        let step = properties.get(&MIN_ALLOCATION_MB);
        ensure!(
            memory_mb >= step,
            "a node of {memory_mb} MB holds no container, since the smallest has {step} MB\nhint: raise --memory-mb"
        );
        let fitting_flags = fitting_flags(self.nodes, memory_mb / step * step, vcores);
        let listen = with_port(&properties.get(&RM_ADDRESS), RM_PORT)?;
        Ok(Plan { flags: self, listen, memory_mb, vcores, fitting_flags })
    }
}

/// Nothing if an AM and a task of the default sizes fit at once. Otherwise the job runs inside its AM.
fn fitting_flags(nodes: u32, memory_mb: u32, vcores: u32) -> String {
    let (defaults, node) = (Properties::default(), Resources::new(memory_mb.into(), vcores.into()));
    let (master, task) = (master_size(&defaults), task_size(&defaults, TaskKind::Map));
    if (master + task).fits_in(node) || (nodes > 1 && master.fits_in(node) && task.fits_in(node)) {
        return String::new();
    }
    let too_large = [&AM_MEMORY_MB, &MAP_MEMORY_MB, &REDUCE_MEMORY_MB]
        .into_iter()
        .filter(|size| defaults.get(size) > memory_mb);
    too_large.fold(" --uber".into(), |flags, size| format!("{flags} -D {}={memory_mb}", size.key()))
}

#[derive(Default)]
struct Processes {
    rm: Daemons,
    nodes: Daemons,
    cluster: Option<Cluster>,
}

pub async fn run(plan: &Plan<'_>) -> Result<()> {
    let stop = signals::catch()?;
    let folder =
        tempfile::Builder::new().prefix("mr-cluster-").permissions(Permissions::from_mode(0o700)).tempdir();
    let folder = folder.context("cannot make the cluster's temporary folder")?;
    let mut processes = Processes::default();
    let result = tokio::select! {
        biased;
        signal = stop.requested() => {
            say(&format!("{signal}: stopping the cluster"));
            Ok(())
        }
        failure = processes.serve(plan, folder.path()) => failure,
    };
    let (again, wind_down) = (stop.later(), async {
        if let (Ok(()), Some(cluster)) = (&result, &processes.cluster) {
            let _ = timeout(KILL_LIMIT, kill_jobs(cluster)).await;
        }
        processes.nodes.stop().await;
        processes.rm.stop().await;
    });
    // After a second signal, the caller's `leaving_no_process` kills what is left.
    tokio::select! {
        () = wind_down => {}
        _ = again.requested() => {}
    }
    result
}

/// Lets each job remove its unfinished output, and tells its client why it ended.
async fn kill_jobs(cluster: &Cluster) -> Result<()> {
    for job in cluster.jobs().await?.iter().filter(|job| !job.state().is_final()) {
        cluster.kill_now(job.id.parse()?, Some("the cluster was stopped")).await?;
    }
    Ok(())
}

impl Processes {
    /// Returns only with the reason why the cluster cannot go on.
    async fn serve(&mut self, plan: &Plan<'_>, folder: &Path) -> Result<()> {
        let Ok(started) = timeout(START_LIMIT, self.start(plan, folder)).await else {
            bail!(
                "the cluster did not come up within {} s\nhint: see the lines above",
                START_LIMIT.as_secs()
            );
        };
        let cluster = started?;
        let link = cluster.sign_in_link(None).await?;
        let rm = self.cluster.insert(cluster).rm();
        let program = env::args_os().next().unwrap_or_default();
        print(format!(
            "The cluster is up at {} with {} of {} MB and {}. Ctrl-C stops it.\n\
             This link signs you in to its web UI, once: {link}\n\
             In another terminal, try:\n  \
             {} submit {}{} sleep --maps 4 --map-ms 1000",
            rm.address,
            count(plan.flags.nodes.into(), "node"),
            plan.memory_mb,
            count(plan.vcores.into(), "vcore"),
            shell_word(&program.to_string_lossy()),
            rm.flags(),
            plan.fitting_flags
        ))?;
        loop {
            tokio::select! {
                Some(end) = self.nodes.next_end() => say(&format!("warning: {end}; the cluster goes on without it")),
                end = self.rm.next_end() => bail!("{}, so the cluster was stopped", end.unwrap_or_default()),
            }
        }
    }

    async fn start(&mut self, plan: &Plan<'_>, folder: &Path) -> Result<Cluster> {
        let [rm_path, nm_path, _] =
            [sibling::find("mr-rm")?, sibling::find("mr-nm")?, sibling::find("mr-am")?];
        let common = &plan.flags.common;
        // Found once for all: where a daemon would look depends on the address that it is given.
        let dialled = plan.listen.parse().map_or(plan.listen.clone(), |listen| reachable(listen).to_string());
        let token = Token::find_or_create(common.token_file.as_deref(), &dialled)?;
        let found_in = (token.source() != TOKEN_VARIABLE).then(|| PathBuf::from(token.source()));
        let passed_on = passed_on(plan.flags, common.token_file.as_deref().or(found_in.as_deref()));

        let mut command = Command::new(rm_path);
        command.args(["--listen", &plan.listen, "--state-dir"]).arg(folder.join("rm")).args(&passed_on);
        command.args(plan.flags.http.iter().flat_map(|address| ["--http", address]));
        // The user's own store, as for local jobs, so that it outlives this cluster.
        if let Some(store) = mr_submit::store::user_folder() {
            command.arg("--store").arg(store);
        }
        let (filter, shows_info) = rm_log_filter(&env::var("RUST_LOG").unwrap_or_default());
        command.env("RUST_LOG", filter);
        let (tell, told) = oneshot::channel();
        let mut tell = Some(tell);
        self.rm.start("rm".into(), command, move |line| {
            if let Some(address) = tell.as_ref().and_then(|_| listening_address(line)) {
                tell.take().map(|tell| tell.send(address));
            }
            shows_info || line.split_whitespace().nth(1) != Some("INFO")
        })?;
        let Ok(address) = told.await.map(reachable) else {
            bail!(
                "{} before it listened at {}\nhint: its reason is above; if the port is taken, pass --listen 127.0.0.1:0",
                self.rm.next_end().await.unwrap_or_default(),
                plan.listen
            );
        };

        let (any_port, address) = (SocketAddr::new(address.ip(), 0).to_string(), address.to_string());
        for number in 1..=plan.flags.nodes {
            let name = format!("nm{number}");
            let mut command = Command::new(&nm_path);
            command.args(["--rm", &address, "--listen", &any_port]);
            command.args(["--memory-mb", &plan.memory_mb.to_string(), "--vcores", &plan.vcores.to_string()]);
            command.arg("--work-dir").arg(folder.join(&name)).args(&passed_on);
            self.nodes.start(name, command, |_| true)?;
        }
        let rm = Rm { address, origin: "just started", token_file: common.token_file.clone() };
        let registered = async {
            let cluster = Cluster::connect(&rm).await?;
            while cluster.nodes().await?.len() < plan.flags.nodes as usize {
                sleep(START_POLL).await;
            }
            Ok(cluster)
        };
        tokio::select! {
            cluster = registered => cluster,
            Some(end) = self.nodes.next_end() => bail!("{end} as the cluster started\nhint: its reason is above"),
        }
    }
}

fn passed_on(
    ClusterFlags { common, identity, .. }: &ClusterFlags,
    token_file: Option<&Path>,
) -> Vec<OsString> {
    let joined = |flag: &str, path: &Path| OsString::from_iter([flag.as_ref(), path.as_os_str()]);
    let defines = common.defines.iter().map(|(key, value)| format!("-D{key}={value}").into());
    let tls = identity.settings().into_iter().chain(common.tls_ca.clone().map(|path| (TLS_CA.key(), path)));
    let defines = defines.chain(tls.map(|(key, path)| format!("-D{key}={path}").into()));
    let configs = common.config.iter().map(|path| joined("--config=", path));
    defines.chain(configs).chain(token_file.map(|path| joined("--token-file=", path))).collect()
}

/// A listener on every interface is reached through loopback.
fn reachable(listener: SocketAddr) -> SocketAddr {
    match listener {
        _ if !listener.ip().is_unspecified() => listener,
        SocketAddr::V4(_) => (Ipv4Addr::LOCALHOST, listener.port()).into(),
        SocketAddr::V6(_) => (Ipv6Addr::LOCALHOST, listener.port()).into(),
    }
}

fn listening_address(line: &str) -> Option<SocketAddr> {
    let mut fields = line.split_whitespace().skip_while(|word| *word != "listening");
    fields.find_map(|field| field.strip_prefix("address="))?.trim_matches('"').parse().ok()
}

/// The user's `RUST_LOG`, raised so that the RM tells its address, and whether they want info lines.
fn rm_log_filter(typed: &str) -> (String, bool) {
    let Some(wanted) = typed.parse::<Targets>().ok().filter(|_| !typed.is_empty()) else {
        return ("info".into(), true);
    };
    let own = wanted.iter().filter(|(target, _)| target.starts_with(RM_LOG_TARGET));
    let mut raised =
        wanted.clone().with_targets(own.map(|(target, level)| (target, level.max(LevelFilter::INFO))));
    let shows_info = wanted.would_enable(RM_LOG_TARGET, &Level::INFO);
    if !shows_info {
        raised = raised.with_target(RM_LOG_TARGET, Level::INFO);
    }
    (raised.to_string(), shows_info)
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::arguments;

    fn node_size(flags: &str) -> Result<Resources> {
        let words = ["mr-client", "cluster"].into_iter().chain(flags.split(' '));
        let arguments::Command::Cluster(flags) = arguments::Command::try_parse_from(words)? else {
            unreachable!()
        };
        flags.plan().map(|plan| Resources::new(plan.memory_mb.into(), plan.vcores.into()))
    }

    #[test]
    fn the_smallest_default_node_holds_a_default_job() {
        let defaults = Properties::default();
        let job = master_size(&defaults)
            + task_size(&defaults, TaskKind::Map)
            + task_size(&defaults, TaskKind::Reduce);
        assert!(job.fits_in(node_size("--nodes 100").unwrap()));
    }

    #[test]
    fn node_sizes_come_from_flags_or_properties_and_are_checked() {
        let size = node_size("--vcores 2 -D yarn.nodemanager.resource.memory-mb=3000");
        assert_eq!(size.unwrap(), Resources::new(3000, 2));
        assert!(["--nodes 0", "--memory-mb 0", "--listen a:b"].iter().all(|flags| node_size(flags).is_err()));
    }

    #[test]
    fn the_rms_address_is_read_from_its_log() {
        let address =
            listening_address("2026-01-01T00:00:00Z  INFO listening version=1 address=0.0.0.0:41\n");
        assert_eq!(address.map(reachable), Some(([127, 0, 0, 1], 41).into()));
        assert_eq!(listening_address("2026-01-01T00:00:00Z  INFO registered address=127.0.0.1:41"), None);
    }

    #[test]
    fn the_rm_logs_its_address_whatever_rust_log_says() {
        for (typed, wants_info) in
            [("", true), ("off", false), ("mr_rm=warn", false), ("debug,mr_rm::x=off", true)]
        {
            let (filter, shows_info) = rm_log_filter(typed);
            assert!(
                filter.parse::<Targets>().unwrap().would_enable("mr_rm::x", &Level::INFO),
                "{typed}: {filter}"
            );
            assert_eq!(shows_info, wants_info, "{typed}");
        }
    }
}
