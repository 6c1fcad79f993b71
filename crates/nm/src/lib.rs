//! The NodeManager: runs the containers that the RM sends it, and serves their map output and logs.
//! Internal: only `mr-sdk` is a public API.

mod cache;
mod capacity;
mod cgroup;
mod cleaner;
mod container;
mod container_output;
mod data;
mod environment;
mod fingerprint;
mod health;
mod job_setup;
pub mod ledger;
mod link;
mod memory;
mod metrics;
mod node;
mod room;
mod settings;
mod sharing;
mod startup;
mod task_user;
mod task_users;
mod work_dir;

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Parser;
use mr_core::properties::MEMORY_CHECK;
use mr_os::mark::Watchdog;
use mr_os::sibling::Pinned;
use mr_os::{process, signals};
use mr_proto::node_data_server::NodeDataServer;
use mr_rpc::{logging, server};
use tracing::{info, warn};

use crate::cache::Cache;
use crate::cgroup::Cgroups;
use crate::cleaner::Cleaner;
use crate::container::Launcher;
use crate::data::{DataService, Outputs};
use crate::health::Health;
use crate::ledger::Ledger;
use crate::link::RmLink;
use crate::node::Node;
use crate::settings::{Flags, Settings};
use crate::work_dir::WorkDir;

pub fn main() -> ExitCode {
    Watchdog::serve_if_asked();
    let flags = Flags::parse();
    logging::init(flags.log_format);
    let settings = match Settings::new(flags) {
        Ok(settings) => settings,
        Err(error) => return process::fail(&error, 2),
    };
    match process::block_on(run(settings)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => process::fail(&error, 1),
    }
}

async fn run(settings: Settings) -> Result<()> {
    let stop = signals::catch_as_daemon()?;
    mr_os::limits::raise_open_files();
    let program = Pinned::find("mr-am")?;
    let capacity = capacity::offered(&settings.properties)?;
    let work_dir = Arc::new(match &settings.flags.work_dir {
        Some(path) => WorkDir::open(path)?,
        None => WorkDir::open_default(settings.flags.listen.port)?,
    });
    match settings.users.typical() {
        Some(user) => user.prepare(work_dir.root(), &program.path())?,
        None if rustix::process::geteuid().is_root() => {
            warn!("containers will run as root; pass --run-as USER")
        }
        None => {}
    }
    let prepare =
        async { anyhow::Ok((startup::listen(&settings).await?, startup::find_token(&settings).await?)) };
    let ((listener, id, http), token) = tokio::select! {
        prepared = prepare => prepared?,
        _ = stop.requested() => return Ok(()),
    };

    let (outputs, cache) = (Outputs::default(), Arc::new(Cache::new(work_dir.cache(), &settings.properties)));
    let data = mr_rpc::service!(
        NodeDataServer,
        DataService::new(id.clone(), work_dir.clone(), outputs.clone(), settings.users.typical()),
        mr_rpc::auth::Gate(token.clone())
    );
    tokio::spawn(http.serve(metrics::routes(&settings.rm, token.clone(), capacity)?)?);
    mr_rpc::health::set_serving(false).await;
    let routes = server::standard_routes(mr_rpc::auth::Gate(token.clone()))?.add_service(data);
    let (listener, data_token) = (listener.into_std()?, token.clone());
    let serving = process::data_threads()?.spawn(async move {
        let incoming = server::incoming(tokio::net::TcpListener::from_std(listener)?, &data_token);
        anyhow::Ok(server::builder().add_routes(routes).serve_with_incoming(incoming).await?)
    });
    tokio::spawn(Cleaner::new(work_dir.clone(), &settings.properties).run(cache.clone()));
    let limits_memory = settings.properties.get(&MEMORY_CHECK);
    // Before the watchdog starts, while this process may be alone in its cgroup.
    let cgroups = limits_memory.then(Cgroups::claim_own).flatten();
    let mark = work_dir.mark().clone();
    let _watchdog = std::env::current_exe()
        .and_then(|own| Watchdog::start(&own, &mark))
        .context("cannot start the node's watchdog")?;
    let variables = environment::for_containers(&settings.properties, &token)?;
    let launcher = Launcher::new(program, variables, mark.clone(), limits_memory, cgroups);
    let health = Health::new(&settings.properties);
    let incarnation = uuid::Uuid::new_v4().as_u64_pair().1;
    let ledger = Ledger::new(id, &settings.flags.rack, incarnation, capacity, settings.users.ids);
    let rm = RmLink::new(settings.rm, token)?;
    let mut node = Node::new(ledger, rm, work_dir, outputs, cache, (launcher, settings.users), health);

    let outcome = tokio::select! {
        refusal = node.serve() => refusal.map(|never| match never {}),
        ended = serving => ended?.context("cannot serve map output any longer"),
        signal = stop.requested() => {
            info!(signal, "stopping");
            Ok(())
        }
    };
    let again = stop.later();
    tokio::select! {
        () = node.leave() => {}
        signal = again.requested() => warn!(signal, "stopping at once; the next start will clean up"),
    }
    mark.kill_bearers();
    outcome
}
