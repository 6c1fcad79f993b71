//! Where the database is, and what its failures mean. The password never leaves this file.

use std::fmt;
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, ensure};
use tokio::runtime::Handle;
use tokio_postgres::config::Host;
use tokio_postgres::error::{DbError, SqlState};
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls;

const EXAMPLE: &str = "write it as postgres://USER@HOST/DATABASE, with the password in PGPASSWORD";
const OPTIONS: [&str; 9] = [
    "host",
    "hostaddr",
    "port",
    "dbname",
    "user",
    "password",
    "sslmode",
    "sslrootcert",
    "target_session_attrs",
];
/// For a connection to be made, and for a question about the lease to be answered.
pub const ANSWER_LIMIT: Duration = Duration::from_secs(5);
/// The second setting frees the locks of an RM that is frozen, or cut off, within a transaction.
const SETTINGS: &str =
    "SET search_path = mr; SET idle_in_transaction_session_timeout = '10s'; SET lock_timeout = '1s';
                        SET default_transaction_isolation = 'read committed'; SET synchronous_commit = on";

pub struct Server {
    config: Config,
    tls: MakeRustlsConnect,
    /// Carries the connections, so that they go on whatever the RM's own thread does.
    pub runtime: Handle,
}

pub fn has_password(url: &str) -> bool {
    let credentials = url.split_once("://").map_or(url, |(_, rest)| rest).rsplit_once('@');
    url.contains("password=") || credentials.is_some_and(|(credentials, _)| credentials.contains(':'))
}

impl Server {
    /// No error quotes the URL.
    pub fn new(url: &str) -> Result<Self> {
        let url = url.trim();
        ensure!(
            url.starts_with("postgres://") || url.starts_with("postgresql://"),
            "--state is not a URL of PostgreSQL\nhint: {EXAMPLE}"
        );
        ensure!(
            url.matches('@').count() <= 1,
            "--state has more than one @\nhint: in a name or a password, write it as %40"
        );
        let (place, query) = url.split_once('?').unwrap_or((url, ""));
        // Otherwise the end of a password could be taken for the host or an option, and be shown.
        ensure!(
            !query.contains('@'),
            "--state has an @ after a ?\nhint: in a name or a password, write @ as %40 and ? as %3F"
        );
        let is_known = |pair: &str| {
            pair.is_empty() || pair.split_once('=').is_some_and(|(key, _)| OPTIONS.contains(&key))
        };
        ensure!(
            query.split('&').all(is_known),
            "--state has an unknown option\nhint: choose from {}; in a password, write & as %26",
            OPTIONS.join(", ")
        );
        let (ours, theirs): (Vec<_>, Vec<_>) = query
            .split('&')
            .partition(|pair| pair.starts_with("sslmode=") || pair.starts_with("sslrootcert="));
        let mut config: Config = format!("{place}?{}", theirs.join("&"))
            .parse()
            .map_err(|error| anyhow!("cannot use --state: {}\nhint: {EXAMPLE}", cause(&Error::new(error))))?;
        ensure!(!config.get_hosts().is_empty(), "--state names no host\nhint: {EXAMPLE}");
        if let (None, Some(password)) =
            (config.get_password(), std::env::var("PGPASSWORD").ok().filter(|it| !it.is_empty()))
        {
            config.password(password.trim_end_matches(['\r', '\n']));
        }
        let setting = |key: &str, variable: &str| match ours.iter().find_map(|pair| pair.strip_prefix(key)) {
            Some(value) => Some(percent_encoding::percent_decode_str(value).decode_utf8_lossy().into_owned()),
            None => std::env::var(variable).ok().filter(|value| !value.is_empty()),
        };
        let is_near = config.get_hostaddrs().is_empty() && config.get_hosts().iter().all(is_on_this_machine);
        let (mode, tls) = tls::configure(
            setting("sslmode=", "PGSSLMODE"),
            setting("sslrootcert=", "PGSSLROOTCERT"),
            is_near,
        )?;
        config.ssl_mode(mode).application_name("mr-rm").tcp_user_timeout(2 * ANSWER_LIMIT);
        config.keepalives_idle(ANSWER_LIMIT).keepalives_interval(Duration::from_secs(1));
        Ok(Self { config, tls, runtime: mr_os::process::lasting_threads("postgres", 1)? })
    }

    pub async fn connect(&self) -> Result<Client> {
        in_time(async {
            let (client, connection) = self.config.connect(self.tls.clone()).await?;
            self.runtime.spawn(connection);
            client.batch_execute(SETTINGS).await?;
            Ok(client)
        })
        .await
    }

    /// With the place, the cause and the fix.
    pub fn explain(&self, error: &Error) -> Error {
        let (cause, code) = (cause(error), code_of(error));
        let hint = match code {
            None if !error.is::<tokio_postgres::Error>() && !may_pass(error) => {
                return anyhow!("cannot use {self}: {error}");
            }
            Some(code) if code.code().starts_with("28") => {
                "check the user in --state, the password in PGPASSWORD, and the server's pg_hba.conf"
            }
            Some(&SqlState::INVALID_CATALOG_NAME) => "make it with `createdb --owner USER NAME`",
            Some(&SqlState::INSUFFICIENT_PRIVILEGE) => {
                "make this user the owner of the database, or of a schema `mr` in it"
            }
            Some(&SqlState::DUPLICATE_TABLE) => {
                "something else uses its schema `mr`, so name another database"
            }
            Some(&SqlState::READ_ONLY_SQL_TRANSACTION) => {
                "name the primary server in --state, and not a replica"
            }
            _ if may_pass(error) => "check that PostgreSQL runs, and listens at the host and port in --state",
            // The library tells the kind of its own errors only in words.
            _ if error.to_string().contains("TLS") => {
                "add ?sslrootcert=FILE with the server's CA. sslmode=require encrypts without that check, and sslmode=disable not at all"
            }
            _ => "check --state, and put the password in PGPASSWORD",
        };
        anyhow!("cannot use {self}: {cause}\nhint: {hint}")
    }
}

fn is_on_this_machine(host: &Host) -> bool {
    let Host::Tcp(name) = host else { return true };
    name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (config, port) = (&self.config, self.config.get_ports().first().unwrap_or(&5432));
        let name = config.get_dbname().or(config.get_user()).unwrap_or_default();
        match &config.get_hosts()[0] {
            Host::Tcp(host) => write!(f, "the database {name} at {host}:{port}"),
            Host::Unix(folder) => write!(f, "the database {name} at {}", folder.display()),
        }
    }
}

pub async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let late =
        |_| io::Error::new(io::ErrorKind::TimedOut, format!("no answer within {} s", ANSWER_LIMIT.as_secs()));
    tokio::time::timeout(ANSWER_LIMIT, work).await.map_err(late).context("timed out")?
}

fn from_server(error: &Error) -> Option<&DbError> {
    error.downcast_ref().and_then(tokio_postgres::Error::as_db_error)
}

pub fn code_of(error: &Error) -> Option<&SqlState> {
    from_server(error).map(DbError::code)
}

/// One line. The server's details are left out, as they may quote a row.
pub fn cause(error: &Error) -> String {
    mr_core::text::one_line(
        &from_server(error).map_or_else(|| error.root_cause().to_string(), |error| error.message().into()),
    )
}

/// Whether the server is away, restarting, busy or full, so that a later try may work.
pub fn may_pass(error: &Error) -> bool {
    if let Some(code) = code_of(error) {
        return ["08", "25", "40", "53", "55", "57", "58"].contains(&&code.code()[..2]);
    }
    let is_of_tls = |error: &io::Error| error.get_ref().is_some_and(|inner| inner.is::<rustls::Error>());
    error.downcast_ref().is_some_and(tokio_postgres::Error::is_closed)
        || error.chain().find_map(|cause| cause.downcast_ref()).is_some_and(|error| !is_of_tls(error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_message_about_a_url_has_its_password() {
        for url in [
            "postgres://mr:hush@db/mr",
            "postgres://mr:a@hush@db/mr",
            "postgres://mr:hush?x@db:port/mr",
            "postgresql://db/mr?password=hush&sslmode=yes",
            "postgres://mr:hush@db/mr?colour=red",
            "postgres://db/mr?password=a&hush=x",
            "postgres://db/mr?password=a@hush",
            "mysql://mr:hush@db/mr",
            "host=db password=hush",
        ] {
            let said =
                Server::new(url).map_or_else(|error| format!("{error:#}"), |server| server.to_string());
            assert!(has_password(url) && !said.contains("hush"), "{said}");
            assert_eq!(said.contains("hint: "), url != "postgres://mr:hush@db/mr", "{said}");
        }
        assert!(!has_password("postgres://mr@db:5432/mr"));
    }
}
