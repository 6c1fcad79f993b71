//! A client's connection to the RM: making it, explaining its errors, and getting it back when it is lost.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow, bail};
use mr_os::process::user;
use mr_proto::jobs_client::JobsClient;
use mr_proto::{JobRef, JobReport, refused_for};
use mr_rpc::channel::{self, Backoff, Connection, describe, is_broken, is_standby};
use mr_rpc::tls::Mismatch;
use mr_rpc::token::{NEARBY_FILE, Token};
use tokio::time::error::Elapsed;
use tonic::{Code, Response, Status, Streaming};

use crate::observer::Observer;
use crate::rm::Rm;

/// How long an RM may take over its first answer.
const FIRST_ANSWER_LIMIT: Duration = Duration::from_secs(4);
/// How long a client tries to get a lost connection back.
const RECONNECT_LIMIT: Duration = Duration::from_secs(300);
const LEADER_CHECK: Duration = Duration::from_millis(200);
/// A stream that stays open this long has ended an outage, even if it carried nothing.
const STEADY: Duration = Duration::from_secs(1);

/// An RM that has answered.
#[derive(Clone)]
pub struct Cluster {
    rm: Rm,
    token: Token,
    pub(crate) connection: Connection,
}

/// The time since a connection was lost.
pub(crate) struct Outage {
    since: Instant,
    backoff: Backoff,
    /// What a standby has last said.
    said: String,
}

impl Cluster {
    pub async fn connect(rm: &Rm) -> Result<Self> {
        Self::probe(rm, rm.token(), "only jobs that were submitted to a cluster are known there").await
    }

    pub async fn connect_with(rm: &Rm, token: Token) -> Result<Self> {
        Self::probe(rm, Ok(token), "a token is saved only once its RM has accepted it").await
    }

    pub(crate) async fn connect_to_submit(rm: &Rm) -> Result<Self> {
        let advice = "to run the job on this machine alone, pass -D mapreduce.framework.name=local";
        Self::probe(rm, rm.token(), advice).await
    }

    async fn probe(rm: &Rm, found: Result<Token>, advice: &str) -> Result<Self> {
        // An RM that never started has written no token, and then the RM is the thing to report.
        let token = found
            .as_ref()
            .map_or_else(|_| Token::new("no token was found", "nowhere"), |token| Ok(token.clone()))?;
        let connection = channel::connect(&rm.address, &token)?;
        let cluster = Self { rm: rm.clone(), token, connection };
        let cause = match cluster.first_answer().await {
            Err(_) => format!("no answer within {} s", FIRST_ANSWER_LIMIT.as_secs()),
            Ok(Err(status)) if is_broken(&status) => {
                match mr_rpc::tls::mismatch(&rm.address, &status).await {
                    Some(Mismatch::Token) => {
                        return found.and(Err(cluster.explain(&Status::unauthenticated(""))));
                    }
                    Some(Mismatch::Other(cause)) => {
                        bail!("cannot talk to the RM at {} ({}): {cause}", rm.address, rm.origin)
                    }
                    None => describe(&status),
                }
            }
            Ok(Err(status))
                if matches!(status.code(), Code::Unauthenticated | Code::PermissionDenied)
                    || refused_for(&status).is_some() =>
            {
                return found.and(Err(cluster.explain(&status)));
            }
            Ok(Err(status)) if matches!(status.code(), Code::InvalidArgument | Code::NotFound) => {
                return found.map(|_| cluster);
            }
            Ok(_) => "what answers there is not an mr-rm of this release".into(),
        };
        bail!(
            "cannot reach an RM at {} ({}): {cause}\n\
             hint: check the address (the RM's own port is usually 8032, and is not that of its web UI) and that \
             mr-rm runs there, or start a cluster with `mr-client cluster`; {advice}",
            rm.address,
            rm.origin
        )
    }

    /// Waits while there are only standbys.
    async fn first_answer(&self) -> Result<Result<Response<JobReport>, Status>, Elapsed> {
        let (start, mut has_standby) = (Instant::now(), false);
        loop {
            // The cheapest call that only an RM answers as expected: it refuses the empty id.
            let answer =
                tokio::time::timeout(FIRST_ANSWER_LIMIT, self.client().status(JobRef::default())).await;
            let broken = answer
                .as_ref()
                .ok()
                .and_then(|answer| answer.as_ref().err())
                .filter(|status| is_broken(status));
            if let Some(status) = broken.filter(|status| is_standby(status)) {
                has_standby = true;
                mr_storage::report_delay(&format!(
                    "waiting for a leader among {}: {}",
                    self.rm.address,
                    describe(status)
                ));
            }
            // A standby closes its connections as it takes the lead.
            let may_be_taking_over = self.rm.address.contains(',') && start.elapsed() < LEADER_CHECK;
            if broken.is_none() || !(has_standby || may_be_taking_over) || start.elapsed() > RECONNECT_LIMIT {
                return answer;
            }
            tokio::time::sleep(LEADER_CHECK).await;
        }
    }

    pub fn rm(&self) -> &Rm {
        &self.rm
    }

    /// The name under which this client acts.
    pub fn user(&self) -> String {
        self.token.user().map_or_else(user, Into::into)
    }

    pub(crate) fn client(&self) -> JobsClient<Connection> {
        mr_rpc::client!(JobsClient, self.connection.clone())
    }

    pub(crate) fn explain(&self, status: &Status) -> Error {
        let address = &self.rm.address;
        if is_broken(status) {
            anyhow!(
                "lost the connection to the RM at {address}: {}\nhint: check that it runs, and try again",
                describe(status)
            )
        } else if status.code() == Code::Unauthenticated && self.token.user().is_some() {
            let cause = status.message().lines().next().unwrap_or("it is for another cluster, or is damaged");
            anyhow!(
                "the RM at {address} refused the token from {}: {cause}\n\
                 hint: an admin makes a new one with `mr-client token create`; give it to `mr-client login --rm {}`",
                self.token.source(),
                mr_core::text::shell_word(address)
            )
        } else if status.code() == Code::Unauthenticated && self.token.source().ends_with(NEARBY_FILE) {
            anyhow!(
                "the RM at {address} refused the token from {}\n\
                 hint: Compose left that file; if this RM is another, remove it, or pass the RM's own with --token-file",
                self.token.source()
            )
        } else if status.code() == Code::Unauthenticated {
            anyhow!(
                "the RM at {address} refused the token from {}\n\
                 hint: give the RM's own to `mr-client login --rm {}`, or pass it with --token-file or MR_TOKEN; \
                 unless it was given one, it is in ~/.config/mr/token on its machine, or in {NEARBY_FILE} of the \
                 folder where Compose or it was started",
                self.token.source(),
                mr_core::text::shell_word(address)
            )
        } else if status.code() == Code::OutOfRange {
            // By this code, tonic refuses a message that is over the limit.
            anyhow!(
                "{}\nhint: name a folder instead of many inputs, and ship data with --file",
                describe(status)
            )
        } else {
            refused_for(status).map_or_else(|| anyhow!(describe(status)), Into::into)
        }
    }

    /// Waits until a failed call is worth making again, or gives the error to end with.
    pub(crate) async fn wait_to_retry(
        &self,
        outage: &mut Option<Outage>,
        status: &Status,
        observer: Option<&dyn Observer>,
    ) -> Result<()> {
        if !is_broken(status) {
            return Err(self.explain(status));
        }
        let (address, minutes) = (&self.rm.address, RECONNECT_LIMIT.as_secs() / 60);
        if let (None, Some(observer)) = (&outage, observer) {
            observer.notice(&format!(
                "lost the connection to the RM at {address} ({}); trying again for up to {minutes} minutes",
                describe(status)
            ));
        }
        let outage = outage.get_or_insert_with(|| Outage {
            since: Instant::now(),
            backoff: Backoff::default(),
            said: String::new(),
        });
        // The cluster is there, and its jobs wait too.
        if is_standby(status) {
            outage.since = Instant::now();
            if std::mem::replace(&mut outage.said, describe(status)) != outage.said {
                observer.inspect(|observer| {
                    observer.notice(&format!("waiting for a leader among {address}: {}", outage.said))
                });
            }
        }
        if outage.since.elapsed() > RECONNECT_LIMIT {
            bail!(
                "the RM at {address} has not answered for {minutes} minutes: {}\n\
                 hint: no job was killed; once the RM is back, see `mr-client list {}`",
                describe(status),
                self.rm.flags()
            );
        }
        outage.backoff.wait().await;
        Ok(())
    }

    /// Makes a call that is safe to repeat until it is answered.
    pub(crate) async fn retry<T>(
        &self,
        observer: Option<&dyn Observer>,
        call: impl AsyncFn() -> Result<Response<T>, Status>,
    ) -> Result<T> {
        let mut outage = None;
        loop {
            match call().await {
                Ok(answer) => return Ok(answer.into_inner()),
                Err(status) => self.wait_to_retry(&mut outage, &status, observer).await?,
            }
        }
    }

    /// Reads a stream to its end. With an observer to tell, it opens a broken one again.
    pub(crate) async fn read<T>(
        &self,
        observer: Option<&dyn Observer>,
        open: impl AsyncFn() -> Result<Response<Streaming<T>>, Status>,
        mut each: impl FnMut(T) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let mut outage = None;
        loop {
            let status = match open().await {
                Err(status) => status,
                Ok(answer) => {
                    let (mut stream, opened) = (answer.into_inner(), Instant::now());
                    loop {
                        let message = stream.message().await;
                        if message.is_ok() || opened.elapsed() > STEADY {
                            outage = None;
                        }
                        match message {
                            Ok(Some(message)) => {
                                if each(message)?.is_break() {
                                    return Ok(());
                                }
                            }
                            Ok(None) => return Ok(()),
                            Err(status) => break status,
                        }
                    }
                }
            };
            if observer.is_none() {
                return Err(self.explain(&status));
            }
            self.wait_to_retry(&mut outage, &status, observer).await?;
        }
    }
}
