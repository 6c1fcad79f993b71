//! An RM's life: its ports, and its turns as a standby and as the leader.
//!
//! Each turn has a runtime of its own, so its end drops every task and connection that it had.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use mr_core::location::Location;
use mr_core::properties::{MAX_COMPLETED_JOBS, Properties, WEB_URL};
use mr_http::Listener;
use mr_os::process::{self, SteadyClock, block_on};
use mr_os::signals;
use mr_os::stop::Stop;
use mr_rpc::server;
use mr_rpc::token::Token;
use mr_scheduler::{Config, Scheduler};
use mr_storage::store::Root;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tonic::service::Routes;
use tracing::{info, warn};

use crate::database::{Backend, Database};
use crate::files::{Mirror, ShippedFiles};
use crate::flags::{Flags, HTTP_PORT};
use crate::leadership::Leadership;
use crate::live_jobs::LiveJobs;
use crate::postgres::election::{self, Contact, News, Won};
use crate::postgres::{Fence, Postgres, Server};
use crate::recovery_log::Recovered;
use crate::rm::{ResourceManager, Rm};
use crate::sqlite::Sqlite;
use crate::state::State;
use crate::web_ui::WebUi;
use crate::{
    access, deadlines, log_keeper, queues, services, slow_starts, standby, state_dir, stored_files,
    submission, uploads, waits, web,
};

/// How long an RM that is to stop waits for PostgreSQL. All that it has acknowledged is stored by then.
const LAST_WRITE: Duration = Duration::from_secs(5);

struct Daemon {
    flags: Flags,
    properties: Properties,
    config: Config,
    stop: Stop,
    token: Token,
    grpc: std::net::TcpListener,
    address: SocketAddr,
    http: Listener,
    user_store: Root,
}

/// What a leader starts from.
struct Opened {
    backend: Box<dyn Backend>,
    recovered: Recovered,
    /// Of the shipped files.
    folder: PathBuf,
    mirror: Option<mpsc::Sender<Mirror>>,
    leadership: Option<Arc<Leadership>>,
}

pub fn run(flags: Flags, config: Config, properties: Properties, database: Option<Server>) -> Result<()> {
    let stop = signals::catch_as_daemon()?;
    mr_os::limits::raise_open_files();
    let token = Token::find_or_create(flags.common.token_file.as_deref(), &flags.listen)?;
    let (grpc, address) = block_on(listen(&flags.listen))?;
    let folder = flags.state_dir()?;
    let _lock = state_dir::lock(&folder)?;
    let place = match &flags.store {
        Some(typed) => {
            Location::parse_with(typed.as_os_str(), &properties).context("cannot use that --store")?
        }
        None => Location::File(std::path::absolute(folder.join("store"))?),
    };
    let user_store = Root::open(place.clone(), &properties)
        .with_context(|| format!("cannot use {place} as the --store"))?;
    let usual_port = if flags.listen.ends_with(":0") { 0 } else { HTTP_PORT };
    let http = block_on(Listener::bind(flags.http.as_deref(), address, usual_port))?;
    let daemon = Daemon { flags, properties, config, stop, token, grpc, address, http, user_store };
    match database {
        // Apart from any files of a state in SQLite, which has yet to be imported.
        Some(server) => daemon.take_turns(&server.into(), &folder.join("cache")),
        None => {
            let (sqlite, recovered) =
                Sqlite::open(&folder, daemon.properties.get(&MAX_COMPLETED_JOBS), process::now())?;
            block_on(daemon.lead(Opened {
                backend: Box::new(sqlite),
                recovered,
                folder,
                mirror: None,
                leadership: None,
            }))
        }
    }
}

async fn listen(address: &str) -> Result<(std::net::TcpListener, SocketAddr)> {
    let (listener, bound) = server::listen(address).await.map_err(|error| {
        let hint = match error.kind() {
            ErrorKind::AddrInUse => "is another mr-rm running? Stop it, or pass --listen with another port",
            _ => "pass --listen with an address of this machine, such as 0.0.0.0:8032",
        };
        anyhow!("cannot listen on {address}: {error}\nhint: {hint}")
    })?;
    Ok((listener.into_std()?, bound))
}

impl Daemon {
    fn announce(&self) {
        info!(address = %self.address, http = %self.http.address, certificate = mr_rpc::tls::authority_path().is_some(), "listening");
    }

    fn web_ui(&self) -> Result<WebUi> {
        WebUi::new(&self.http, self.address, self.properties.get(&WEB_URL))
    }

    /// It only ends by failing.
    async fn serve(&self, grpc: Routes, web: axum::Router) -> Result<()> {
        let incoming =
            server::incoming(tokio::net::TcpListener::from_std(self.grpc.try_clone()?)?, &self.token);
        tokio::select! {
            result = server::builder().add_routes(grpc).serve_with_incoming(incoming) => result.context("the server stopped"),
            never = self.http.serve(web)? => match never {},
        }
    }

    fn take_turns(&self, server: &Arc<Server>, cache: &Path) -> Result<()> {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let (own, mut is_first_run) = (Contact { url: self.web_ui()?.origin_for_others(&host), host }, true);
        self.announce();
        while let Some((leadership, beats)) =
            block_on(self.stand_by(server, &own, std::mem::take(&mut is_first_run)))?
        {
            info!(epoch = leadership.epoch, "leading");
            let result = self.open(server, &leadership, cache).and_then(|opened| block_on(self.lead(opened)));
            let lost = leadership.reason_for_end();
            leadership.end("it is stopping");
            server.runtime.block_on(beats)?;
            match lost {
                Some(reason) => warn!(reason, "no longer leading"),
                None => return result,
            }
        }
        Ok(())
    }

    /// None if it was asked to stop.
    async fn stand_by(&self, server: &Arc<Server>, own: &Contact, is_first_run: bool) -> Result<Option<Won>> {
        mr_rpc::health::set_leading(false).await;
        let (tell, news) = watch::channel(News::NoLeader);
        let (grpc, web) = (standby::grpc_routes(news.clone())?, standby::web_routes(news, own.clone()));
        let campaign =
            || server.runtime.spawn(election::campaign(server.clone(), own.clone(), tell, is_first_run));
        tokio::select! {
            biased;
            signal = self.stop.requested() => info!(signal, "stopping"),
            won = async { campaign().await } => return won?.map(Some),
            failure = self.serve(grpc, web) => failure?,
        }
        Ok(None)
    }

    fn open(&self, server: &Arc<Server>, leadership: &Arc<Leadership>, cache: &Path) -> Result<Opened> {
        let connect = |fence| {
            Postgres::new(server.clone(), leadership.clone(), fence, self.properties.get(&MAX_COMPLETED_JOBS))
        };
        let postgres = connect(Fence::Numbered);
        let recovered = postgres.recover().with_context(|| format!("cannot read {server}"))?;
        let ((mirror, requests), live) = (mpsc::channel(), recovered.digests());
        let (for_files, folder, own) = (connect(Fence::Shared), cache.to_owned(), leadership.clone());
        std::thread::Builder::new().name("files".into()).spawn(move || {
            if let Err(error) = stored_files::mirror(&for_files, &folder, &live, requests) {
                own.end(&format!("it cannot keep a shipped file: {error}"));
            }
        })?;
        Ok(Opened {
            backend: Box::new(postgres),
            recovered,
            folder: cache.into(),
            mirror: Some(mirror),
            leadership: Some(leadership.clone()),
        })
    }

    fn restore(&self, opened: Opened) -> Result<(Rm, tokio::sync::oneshot::Receiver<anyhow::Error>)> {
        let Opened { backend, recovered, folder, mirror, leadership } = opened;
        let files =
            ShippedFiles::open(&folder, recovered.jobs.iter().map(|job| &job.submission.files[..]), mirror);
        let files = Arc::new(files.map_err(|error| state_dir::unusable(&folder, error))?);
        let (jobs, nodes) = (recovered.jobs.len(), recovered.nodes.len());
        if jobs + nodes > 0 {
            info!(jobs, nodes, "going on from the last run");
        }
        // A standby may have read its file months ago.
        let latest = leadership.as_ref().and_then(|_| queues::read_again(&self.flags.common).ok());
        let config =
            Config { queues: latest.unwrap_or_else(|| self.config.clone()).queues, ..self.config.clone() };
        let (database, failure) = Database::start(backend)?;
        let mut jobs = LiveJobs::new(database);
        let restored = recovered
            .jobs
            .into_iter()
            .map(|job| submission::restore(&mut jobs, job))
            .collect::<Result<_>>()?;
        let rm = Arc::new(ResourceManager {
            state: State::new(
                Scheduler::new(config, recovered.cluster),
                jobs,
                files.clone(),
                leadership.clone(),
            )
            .into(),
            files,
            leadership,
            user_store: self.user_store.clone(),
            token: self.token.clone(),
            accounts: access::Accounts::new(recovered.accounts),
            settings: self.flags.common.clone(),
            timelines: Default::default(),
            web_ui: self.web_ui()?,
            sign_in_links: Default::default(),
            clock: SteadyClock::starting_at(recovered.cluster),
            deadline_moved: Default::default(),
            paused: Default::default(),
        });
        rm.step(|state, now| state.scheduler.restore(recovered.nodes, recovered.drained, restored, now));
        let live: Vec<_> = rm.lock().jobs.all().keys().copied().collect();
        for job in live {
            deadlines::enforce(&rm, job);
            log_keeper::start(&rm, job);
        }
        Ok((rm, failure))
    }

    /// Until it is asked to stop, or has lost the lead.
    async fn lead(&self, opened: Opened) -> Result<()> {
        let (hang_ups, (rm, mut failure)) = (signal(SignalKind::hangup())?, self.restore(opened)?);
        mr_rpc::health::set_leading(true).await;
        let lead_lost = async {
            match &rm.leadership {
                Some(leadership) => leadership.ended().await,
                None => {
                    self.announce();
                    std::future::pending().await
                }
            }
        };
        tokio::select! {
            _ = lead_lost => return Ok(()),
            error = &mut failure => return Err(error.context("the database has stopped")?),
            failure = self.serve(services::routes(&rm)?, web::routes(rm.clone())) => failure?,
            never = rm.release_effects() => match never {},
            never = rm.keep_usage() => match never {},
            never = queues::reload_on(&rm, hang_ups) => match never {},
            never = rm.keep_time() => match never {},
            never = waits::log_waits(&rm) => match never {},
            never = slow_starts::extend(&rm) => match never {},
            never = rm.files.sweep(rm.clock) => match never {},
            never = uploads::sweep_uploads(&rm) => match never {},
            signal = self.stop.requested() => info!(signal, "stopping"),
        }
        rm.step(State::store_usage);
        rm.lock().jobs.database.close();
        let again = self.stop.later();
        tokio::select! {
            failure = failure => failure.map_or(Ok(()), Err),
            signal = again.requested() => bail!("stopped by {signal} before the last changes were stored"),
            () = tokio::time::sleep(LAST_WRITE), if rm.leadership.is_some() => bail!("stopped before the database had confirmed the last changes"),
        }
    }
}
