//! Calling another process, and calling it again.

use std::time::Duration;

use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tonic::Status;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tower::ServiceExt;

use crate::auth::Credentials;
use crate::liveness::{PING_INTERVAL, PING_TIMEOUT, Watched};
use crate::peers::Peers;
pub use crate::status::{describe, is_broken, is_standby, standby};
use crate::tls;
use crate::token::Token;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// How much of one answer may be in flight, and so wait in memory for a slow reader.
const WINDOW_BYTES: u32 = 4 << 20;
/// It fills a link of 10 Gbit/s whose round trip takes 50 ms. A window is renewed only once half of it is used.
const MAX_WINDOW_BYTES: u32 = 128 << 20;

pub type Connection = InterceptedService<Peers, Credentials>;

/// Connects on the first call, and again on the first call after a break. Pass it to `client!`.
/// `address` may list several RMs, with commas.
pub fn connect(address: &str, token: &Token) -> Result<Connection, Status> {
    connect_to_fetch(address, token, WINDOW_BYTES.into())
}

/// As `connect`, for a caller that can spare `window` bytes of memory in order to fill a long link.
pub fn connect_to_fetch(address: &str, token: &Token, window: u64) -> Result<Connection, Status> {
    let window = window.clamp(WINDOW_BYTES.into(), MAX_WINDOW_BYTES.into()) as u32;
    with_token(address, token, tls::is_used_towards(address).then(|| tls::trusting_daemons(token)), window)
}

/// As `connect`, but the daemon proves itself on loopback too: anyone may have taken the port of a node that has gone.
pub fn connect_verified(address: &str, token: &Token) -> Result<Connection, Status> {
    with_token(address, token, Some(tls::trusting_daemons(token)), WINDOW_BYTES)
}

/// As `connect`, from a task to its AM.
pub fn connect_to_master(address: &str, job_token: &Token) -> Result<Connection, Status> {
    with_token(
        address,
        job_token,
        tls::is_used_towards(address).then(|| tls::trusting_holder_of(job_token)),
        WINDOW_BYTES,
    )
}

/// Encrypted only under a CA, so it must carry nothing private.
pub fn without_token(address: &str) -> Result<Channel, Status> {
    open(address, tls::trusting_authority(), WINDOW_BYTES)
}

fn with_token(
    address: &str,
    token: &Token,
    tls: Option<anyhow::Result<ClientTlsConfig>>,
    window: u32,
) -> Result<Connection, Status> {
    let tls =
        tls.transpose().map_err(|error| Status::internal(format!("cannot derive a TLS key: {error}")))?;
    let channels = address.split(',').map(|one| open(one, tls.clone(), window)).collect::<Result<_, _>>()?;
    Ok(InterceptedService::new(Peers::new(channels), Credentials(token.clone())))
}

fn open(address: &str, tls: Option<ClientTlsConfig>, window: u32) -> Result<Channel, Status> {
    let endpoint = match tls {
        Some(tls) => {
            Endpoint::from_shared(format!("https://{address}")).and_then(|plain| plain.tls_config(tls))
        }
        None => Endpoint::from_shared(format!("http://{address}")),
    };
    let endpoint = endpoint
        .map_err(|_| Status::invalid_argument(format!("{address:?} is not an address")))?
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        .initial_stream_window_size(window)
        .initial_connection_window_size(crate::CONNECTION_WINDOW_BYTES)
        .max_frame_size(crate::FRAME_BYTES);
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let watch = |socket: TokioIo<TcpStream>| TokioIo::new(Watched::new(socket.into_inner()));
    Ok(endpoint.connect_with_connector_lazy(connector.map_response(watch)))
}

/// A generated client on a `Connection`, with our message limit: `client!(JobsClient, connection)`.
#[macro_export]
macro_rules! client {
    ($client:ident, $connection:expr) => {
        $client::new($connection).max_decoding_message_size($crate::MAX_MESSAGE_BYTES)
    };
}

/// The pauses between tries: 50 ms, doubling to 1 s. Make a new one after a success.
pub struct Backoff(Duration);

impl Default for Backoff {
    fn default() -> Self {
        Self(Duration::from_millis(50))
    }
}

impl Backoff {
    pub fn wait(&mut self) -> tokio::time::Sleep {
        let next = (self.0 * 2).min(Duration::from_secs(1));
        tokio::time::sleep(std::mem::replace(&mut self.0, next))
    }
}
