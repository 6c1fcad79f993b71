//! The ResourceManager: a thin shell that feeds `mr-scheduler` and sends what it decides.
//! Internal: only `mr-sdk` is a public API.

mod access;
mod alike_nodes;
mod backup;
mod daemon;
mod database;
mod deadlines;
mod descriptors;
mod details;
mod files;
mod flags;
mod followed_job;
mod history;
mod job_log;
mod jobs;
mod leadership;
mod links;
mod live_jobs;
mod log_keeper;
mod logs;
mod masters;
mod node_logs;
mod nodes;
mod postgres;
mod queues;
mod recovery_log;
mod redaction;
mod reports;
mod rm;
mod services;
mod sharing;
mod sign_in_links;
mod slow_starts;
mod sqlite;
mod standby;
mod state;
mod state_dir;
mod store_paths;
mod stored_files;
mod submission;
mod tables;
mod timeline;
mod uploads;
mod user_store;
mod waits;
mod web;
mod web_ui;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;
use flags::Flags;
use mr_core::properties::Properties;
use mr_os::process::fail;
use mr_scheduler::Config;
use postgres::Server;
use tracing::info;

pub fn main() -> ExitCode {
    if let Err(error) = flags::hide_password() {
        return fail(&error, 1);
    }
    let flags = Flags::parse();
    mr_rpc::logging::init(flags.log_format);
    let result = match read_settings(&flags) {
        Err(error) => return fail(&error, 2),
        Ok((.., database)) if only_copies(&flags) => copy_state(&flags, database),
        Ok((config, properties, database)) => daemon::run(flags, config, properties, database),
    };
    result.map_or_else(|error| fail(&error, 1), |()| ExitCode::SUCCESS)
}

fn only_copies(flags: &Flags) -> bool {
    flags.backup.is_some() || flags.restore.is_some() || flags.import_state.is_some()
}

fn read_settings(flags: &Flags) -> Result<(Config, Properties, Option<Server>)> {
    let properties = flags.common.properties(&[], &flags.identity.settings())?;
    mr_rpc::tls::configure_daemon(&properties)?;
    let database = flags.state.as_deref().filter(|url| !url.is_empty()).map(Server::new).transpose()?;
    if database.is_some() {
        ensure!(
            flags.backup.is_none() && flags.restore.is_none(),
            "--backup and --restore are for a state in SQLite\nhint: for PostgreSQL, use `pg_dump --schema mr`"
        );
        ensure!(
            flags.store.is_some() || only_copies(flags),
            "--state needs a --store, since this machine may be lost\nhint: name a folder that every RM and node mounts, or s3://BUCKET/PREFIX"
        );
    }
    Ok((queues::config_of(&properties)?, properties, database))
}

fn copy_state(flags: &Flags, database: Option<Server>) -> Result<()> {
    if let Some(file) = &flags.backup {
        let live_jobs = backup::write(&flags.state_dir()?, file)?;
        info!(?file, live_jobs, "backup written");
    } else if let Some(file) = &flags.restore {
        let folder = flags.state_dir()?;
        let live_jobs = state_dir::lock(&folder).and_then(|_lock| backup::restore(file, &folder))?;
        info!(?folder, live_jobs, "state restored; start mr-rm without --restore");
    } else if let (Some(folder), Some(server)) = (&flags.import_state, database) {
        ensure!(
            folder.join(sqlite::FILE_NAME).exists(),
            "{folder:?} has no {}\nhint: name the old RM's --state-dir",
            sqlite::FILE_NAME
        );
        let _lock = state_dir::lock(folder)?;
        let (copy, recovered, _draft) = backup::gather(folder, folder)?;
        postgres::import(&copy, recovered.cluster, &server)?;
        info!(
            live_jobs = recovered.jobs.len(),
            "state imported; start mr-rm without --import-state, and with the old --store"
        );
    }
    Ok(())
}
