//! The ResourceManager: a thin shell that feeds `mr-scheduler` and sends what it decides.
//! Internal: only `mr-sdk` is a public API.

mod access;
mod alike_nodes;
mod backup;
mod database;
mod deadlines;
mod descriptors;
mod details;
mod files;
mod history;
mod job_log;
mod jobs;
mod links;
mod live_jobs;
mod log_keeper;
mod logs;
mod masters;
mod node_logs;
mod nodes;
mod queues;
mod recovery_log;
mod redaction;
mod reports;
mod rm;
mod sharing;
mod slow_starts;
mod sqlite;
mod state;
mod store_paths;
mod stored_files;
mod submission;
mod tables;
mod timeline;
mod user_store;
mod waits;
mod web;
mod web_ui;

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use clap::Parser;
use database::Database;
use files::ShippedFiles;
use live_jobs::LiveJobs;
use mr_core::location::Location;
use mr_core::properties::{MAX_COMPLETED_JOBS, Properties, WEB_URL};
use mr_http::Listener;
use mr_os::process::SteadyClock;
use mr_os::{process, signals};
use mr_proto::jobs_server::JobsServer;
use mr_proto::masters_server::MastersServer;
use mr_proto::nodes_server::NodesServer;
use mr_proto::sharing_server::SharingServer;
use mr_proto::store_server::StoreServer;
use mr_proto::tokens_server::TokensServer;
use mr_rpc::address::{RM_PORT, with_port};
use mr_rpc::flags::{CommonFlags, IdentityFlags};
use mr_rpc::logging::{self, LogFormat};
use mr_rpc::token::Token;
use mr_rpc::{MAX_MESSAGE_BYTES, server};
use mr_scheduler::{Config, Scheduler};
use mr_storage::store::Root;
use rm::ResourceManager;
use sqlite::Sqlite;
use state::State;
use tokio::signal::unix::{SignalKind, signal};
use tracing::info;
use user_store::StoreService;
use web_ui::WebUi;

/// The ResourceManager: takes jobs from clients, and shares the cluster's nodes between them.
#[derive(Parser)]
#[command(name = "mr-rm", version, after_help = MORE_HELP)]
struct Flags {
    /// Where clients, nodes and AMs reach the RM. Port 0 picks a free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8032", value_parser = |typed: &str| with_port(typed, RM_PORT))]
    listen: String,
    /// Where to serve the web UI, the REST API and /metrics [default: port 8088 or a free one, on loopback unless there is a certificate]
    #[arg(long, value_name = "HOST:PORT", value_parser = |typed: &str| with_port(typed, HTTP_PORT))]
    http: Option<String>,
    /// Where the RM keeps its jobs and their history, on a local disk [default: mr/rm in the user's data folder]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// What cluster:/// paths name: a folder that every node mounts at this path, or a prefix in S3
    /// [default: `store` in the state folder, which suits nodes on this machine]
    #[arg(long, value_name = "PATH|hdfs://...|s3://...")]
    store: Option<PathBuf>,
    /// Copy the state of the RM in --state-dir, which may be running, to this new file, and exit
    #[arg(long, value_name = "FILE", conflicts_with = "restore")]
    backup: Option<PathBuf>,
    /// Make a backup the state in --state-dir, which must have none, and exit
    #[arg(long, value_name = "FILE")]
    restore: Option<PathBuf>,
    /// How log lines are written, on stderr. RUST_LOG sets their level
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t)]
    log_format: LogFormat,
    #[command(flatten)]
    common: CommonFlags,
    #[command(flatten)]
    identity: IdentityFlags,
}

const HTTP_PORT: u16 = 8088;
const MORE_HELP: &str = "Queues beside `default` go in the --config file. Each needs one setting or more:
  [queues.nightly]
  weight = 2
  max-memory-mb = 65536
  max-vcores = 32
  users = [\"ana\", \"ben\"]
  preempt-after-seconds = 30
SIGHUP, or `mr-client queues --reload`, reads them again.

Examples:
  mr-rm
  mr-rm --listen 0.0.0.0:8032 --state-dir state --store /srv/mr";

pub fn main() -> ExitCode {
    let flags = Flags::parse();
    logging::init(flags.log_format);
    if flags.backup.is_some() || flags.restore.is_some() {
        return copy_state(&flags).map_or_else(|error| process::fail(&error, 1), |()| ExitCode::SUCCESS);
    }
    match read_config(&flags) {
        Err(error) => process::fail(&error, 2),
        Ok((config, properties)) => match process::block_on(serve(flags, config, properties)) {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => process::fail(&error, 1),
        },
    }
}

fn state_dir(flags: &Flags) -> Result<PathBuf> {
    let state_dir = flags.state_dir.clone().or_else(|| Some(dirs::data_dir()?.join("mr/rm")));
    state_dir.context("there is no home folder for the RM's state\nhint: pass --state-dir")
}

fn unusable(state_dir: &Path, error: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("cannot use {state_dir:?}: {error}\nhint: pass another --state-dir")
}

fn copy_state(flags: &Flags) -> Result<()> {
    let state_dir = state_dir(flags)?;
    if let Some(file) = &flags.backup {
        let live_jobs = backup::write(&state_dir, file)?;
        info!(?file, live_jobs, "backup written");
    }
    if let Some(file) = &flags.restore {
        let _lock = lock(&state_dir).map_err(|error| unusable(&state_dir, error))?;
        let live_jobs = backup::restore(file, &state_dir)?;
        info!(?state_dir, live_jobs, "state restored; start mr-rm without --restore");
    }
    Ok(())
}

/// The scheduler's settings, and all properties.
fn read_config(flags: &Flags) -> Result<(Config, Properties)> {
    let properties = flags.common.properties(&[], &flags.identity.settings())?;
    mr_rpc::tls::configure_daemon(&properties)?;
    Ok((queues::config_of(&properties)?, properties))
}

async fn serve(flags: Flags, config: Config, properties: Properties) -> Result<()> {
    let (stop, hang_ups) = (signals::catch_as_daemon()?, signal(SignalKind::hangup())?);
    mr_os::limits::raise_open_files();
    let token = Token::find_or_create(flags.common.token_file.as_deref(), &flags.listen)?;
    let (listener, address) = server::listen(&flags.listen).await.map_err(|error| {
        let hint = match error.kind() {
            ErrorKind::AddrInUse => "is another mr-rm running? Stop it, or pass --listen with another port",
            _ => "pass --listen with an address of this machine, such as 0.0.0.0:8032",
        };
        anyhow!("cannot listen on {}: {error}\nhint: {hint}", flags.listen)
    })?;
    let state_dir = state_dir(&flags)?;
    let _lock = lock(&state_dir).map_err(|error| unusable(&state_dir, error))?;
    let place = match flags.store {
        Some(typed) => {
            Location::parse_with(typed.as_os_str(), &properties).context("cannot use that --store")?
        }
        None => Location::File(std::path::absolute(state_dir.join("store"))?),
    };
    let user_store = Root::open(place.clone(), &properties)
        .with_context(|| format!("cannot use {place} as the --store"))?;
    let kept_jobs = properties.get(&MAX_COMPLETED_JOBS);
    let (sqlite, recovered) = Sqlite::open(&state_dir, kept_jobs, process::now())?;
    let files = ShippedFiles::open(&state_dir, recovered.jobs.iter().map(|job| &job.submission.files[..]))
        .map(Arc::new)
        .map_err(|error| unusable(&state_dir, error))?;
    let (jobs, nodes) = (recovered.jobs.len(), recovered.nodes.len());
    if jobs + nodes > 0 {
        info!(jobs, nodes, "going on from the last run");
    }
    let (database, mut failure) = Database::start(Box::new(sqlite))?;
    let usual_port = if flags.listen.ends_with(":0") { 0 } else { HTTP_PORT };
    let http = Listener::bind(flags.http.as_deref(), address, usual_port).await?;
    let mut jobs = LiveJobs::new(database);
    let restored =
        recovered.jobs.into_iter().map(|job| submission::restore(&mut jobs, job)).collect::<Result<_>>()?;
    let rm = Arc::new(ResourceManager {
        state: State::new(Scheduler::new(config, recovered.cluster), jobs, files.clone()).into(),
        files,
        user_store,
        token: token.clone(),
        accounts: access::Accounts::new(recovered.accounts),
        settings: flags.common,
        timelines: Default::default(),
        web_ui: WebUi::new(&http, address, properties.get(&WEB_URL))?,
        clock: SteadyClock::starting_at(recovered.cluster),
        deadline_moved: Default::default(),
    });
    rm.step(|state, now| state.scheduler.restore(recovered.nodes, recovered.drained, restored, now));
    let live: Vec<_> = rm.lock().jobs.all().keys().copied().collect();
    for job in live {
        deadlines::enforce(&rm, job);
        log_keeper::start(&rm, job);
    }
    macro_rules! service {
        ($server:ident, $implementation:expr) => {
            $server::new($implementation).max_decoding_message_size(MAX_MESSAGE_BYTES)
        };
    }
    let routes = server::standard_routes(Ok)?
        .add_service(service!(JobsServer, jobs::JobsService(rm.clone())))
        .add_service(service!(TokensServer, access::tokens::TokensService(rm.clone())))
        .add_service(service!(NodesServer, nodes::NodesService(rm.clone())))
        .add_service(service!(MastersServer, masters::MastersService(rm.clone())))
        .add_service(service!(SharingServer, sharing::SharingService(rm.clone())))
        .add_service(service!(StoreServer, StoreService::new(rm.user_store.clone())));
    let server = server::builder()
        .add_routes(access::grpc::guarded(routes, &rm))
        .serve_with_incoming(server::incoming(listener, &token));
    info!(%address, http = %http.address, certificate = mr_rpc::tls::authority_path().is_some(), "listening");
    tokio::select! {
        error = &mut failure => return Err(error.context("the database has stopped")?),
        never = rm.release_effects() => match never {},
        result = server => result.context("the server stopped")?,
        never = http.serve(web::routes(rm.clone())) => match never {},
        never = rm.keep_usage() => match never {},
        never = queues::reload_on(&rm, hang_ups) => match never {},
        never = rm.keep_time() => match never {},
        never = waits::log_waits(&rm) => match never {},
        never = slow_starts::extend(&rm) => match never {},
        never = rm.files.sweep(rm.clock) => match never {},
        never = store_paths::sweep_uploads(&rm) => match never {},
        signal = stop.requested() => info!(signal, "stopping"),
    }
    rm.step(State::store_usage);
    rm.lock().jobs.database.close();
    let again = stop.later();
    tokio::select! {
        failure = failure => failure.map_or(Ok(()), Err),
        signal = again.requested() => bail!("stopped by {signal} before the last changes were stored"),
    }
}

/// The folder is this RM's for as long as the returned file is open.
fn lock(folder: &Path) -> Result<File> {
    fs::create_dir_all(folder)?;
    let lock = File::create(folder.join("rm.lock"))?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => bail!("another mr-rm is using it"),
        result => result?,
    }
    Ok(lock)
}
