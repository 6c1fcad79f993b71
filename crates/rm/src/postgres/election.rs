//! Waiting for the lead, and keeping it. `mr_scheduler::lease` has the rules.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use mr_os::process::{SteadyClock, now};
use mr_scheduler::lease::{Holder, INTERVAL, Lease, Watch};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;
use tracing::{info, warn};

use super::schema;
use super::server::{Server, cause, code_of, in_time, may_pass};
use crate::leadership::Leadership;

const PAUSE: Duration = Duration::from_millis(INTERVAL);
const WARNING_PAUSE: Duration = Duration::from_secs(10);
const LOOK: &str = "SELECT beat, session IS NULL, EXISTS (SELECT FROM pg_stat_activity WHERE pid = session), host, url FROM lease";
/// The epoch is also the first number in the ids of its jobs, so it starts from the time of day.
const TAKE_OVER: &str = "
    WITH won AS (SELECT FROM lease WHERE beat = $1 FOR UPDATE),
         run AS (UPDATE last_run SET cluster = greatest(cluster + 1, $2), batch = 0 FROM won RETURNING cluster)
    UPDATE lease SET epoch = cluster, beat = beat + 1, session = pg_backend_pid(), host = $3, url = $4 FROM run RETURNING epoch";
/// A leader that froze within a transaction still holds the fence's lock.
const END_WRITERS: &str = "
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE datname = current_database() AND application_name = 'mr-rm' AND pid <> pg_backend_pid()
      AND relation = 'last_run'::regclass AND granted";
const BEAT: &str =
    "UPDATE lease SET beat = beat + 1, session = pg_backend_pid() WHERE epoch = $1 AND session IS NOT NULL";

/// How people find an RM.
#[derive(Clone, Debug, PartialEq)]
pub struct Contact {
    pub host: String,
    pub url: String,
}

/// What a standby knows.
#[derive(Clone, Debug, PartialEq)]
pub enum News {
    Leader(Contact),
    NoLeader,
    /// With the cause.
    NoDatabase(String),
}

/// The task ends soon after the leadership, when it has told the database.
pub type Won = (Arc<Leadership>, JoinHandle<()>);

/// On the RM's first run, it fails for what no waiting mends, such as a wrong password.
pub async fn campaign(
    server: Arc<Server>,
    own: Contact,
    news: watch::Sender<News>,
    mut is_first_run: bool,
) -> Result<Won> {
    let mut warned: Option<Instant> = None;
    loop {
        let attempt = async {
            let client = server.connect().await?;
            in_time(schema::prepare(&client)).await?;
            is_first_run = false;
            wait_for_lead(&client, &own, &news).await.map(|won| (client, won))
        };
        match attempt.await {
            Ok((client, (epoch, clock, lease))) => {
                let leadership = Arc::new(Leadership::new(epoch, clock, lease));
                return Ok((leadership.clone(), tokio::spawn(keep_lead(server, client, leadership, clock))));
            }
            Err(error) if is_first_run && !may_pass(&error) => return Err(server.explain(&error)),
            Err(error) => {
                let is_new =
                    !matches!(news.send_replace(News::NoDatabase(cause(&error))), News::NoDatabase(_));
                // A database that can be read and not written fails anew at each try.
                if is_new && warned.is_none_or(|then| then.elapsed() > WARNING_PAUSE) {
                    warned = Some(Instant::now());
                    warn!(
                        reason = server.explain(&error).to_string().replace('\n', "; "),
                        "waiting for the database"
                    );
                }
            }
        }
        tokio::time::sleep(PAUSE).await;
    }
}

async fn wait_for_lead(
    client: &Client,
    own: &Contact,
    news: &watch::Sender<News>,
) -> Result<(u64, SteadyClock, Lease)> {
    let (clock, mut watch) = (SteadyClock::starting_at(0), Watch::default());
    loop {
        let row = in_time(async { Ok(client.query_one(LOOK, &[]).await?) }).await?;
        let (beat, leader) = (row.get::<_, i64>(0), Contact { host: row.get(3), url: row.get(4) });
        let holder = match (row.get(1), row.get(2)) {
            (true, _) => Holder::Nobody,
            (_, true) => Holder::Connected,
            _ => Holder::Gone,
        };
        let latest = if holder == Holder::Connected { News::Leader(leader) } else { News::NoLeader };
        if news.send_replace(latest.clone()) != latest
            && let News::Leader(leader) = latest
        {
            info!(leader = leader.host, url = leader.url, "standing by");
        }
        if watch.may_take_over(beat.cast_unsigned(), holder, clock.now()) {
            let (lease, time) = (Lease(clock.now()), now().cast_signed());
            match in_time(async {
                Ok(client.query_opt(TAKE_OVER, &[&beat, &time, &own.host, &own.url]).await?)
            })
            .await
            {
                Ok(Some(won)) => return Ok((won.get::<_, i64>(0).cast_unsigned(), clock, lease)),
                Ok(None) => {}
                Err(error) if code_of(&error) == Some(&SqlState::LOCK_NOT_AVAILABLE) => {
                    in_time(async { Ok(client.batch_execute(END_WRITERS).await?) }).await?
                }
                Err(error) => return Err(error),
            }
        }
        tokio::time::sleep(PAUSE).await;
    }
}

async fn keep_lead(server: Arc<Server>, first: Client, leadership: Arc<Leadership>, clock: SteadyClock) {
    let (epoch, mut client) = (leadership.epoch.cast_signed(), first);
    let beat_on = async |client: &Client| -> Result<()> {
        in_time(async { Ok(client.batch_execute("SET synchronous_commit = off").await?) }).await?;
        loop {
            let lease = Lease(clock.now());
            if in_time(async { Ok(client.execute(BEAT, &[&epoch]).await?) }).await? == 0 {
                leadership.end("another RM has taken over");
                return Ok(());
            }
            leadership.renew(lease);
            tokio::time::sleep(PAUSE).await;
        }
    };
    let beat = async {
        while let Err(error) = beat_on(&client).await {
            warn!(reason = cause(&error), "cannot renew the lease; jobs wait for the database");
            client = loop {
                tokio::time::sleep(PAUSE / 2).await;
                if let Ok(client) = server.connect().await {
                    break client;
                }
            };
        }
    };
    tokio::select! {
        () = beat => {}
        _ = leadership.ended() => {}
    }
    // It acts no more, so a standby need not wait.
    let resign =
        async { client.execute("UPDATE lease SET session = NULL WHERE epoch = $1", &[&epoch]).await };
    let _ = tokio::time::timeout(PAUSE, resign).await;
}
