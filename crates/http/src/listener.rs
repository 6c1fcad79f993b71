//! A daemon's HTTP port, with TLS if it was given a certificate.

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use axum::Router;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tracing::warn;

/// More wait their turn, so that browsers cannot use up the files that the daemon's work needs.
const MAX_CONNECTIONS: usize = 256;
/// For a handshake or a request's head, and so also for an idle connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// Bounds a body that never comes and an answer that is never read. Clients simply connect again.
const MAX_CONNECTION_AGE: Duration = Duration::from_secs(300);

pub struct Listener {
    socket: std::net::TcpListener,
    tls: Option<TlsAcceptor>,
    pub address: SocketAddr,
}

impl Listener {
    /// At `chosen`, or else beside the gRPC port, but with no certificate only on loopback. There it is at the usual
    /// port if that is free, since a port that nobody asked for must not keep a daemon from starting.
    pub async fn bind(chosen: Option<&str>, beside: SocketAddr, usual_port: u16) -> Result<Self> {
        let tls = mr_rpc::tls::for_http().map(|config| Arc::new(config).into());
        let is_private = tls.is_some() || beside.ip().is_loopback();
        let usual =
            SocketAddr::new(if is_private { beside.ip() } else { Ipv4Addr::LOCALHOST.into() }, usual_port);
        let socket = match chosen {
            Some(address) => TcpListener::bind(address).await.map_err(|error| {
                anyhow!("cannot listen on {address}: {error}\nhint: pass --http with an address of this machine and a free port")
            })?,
            None => match TcpListener::bind(usual).await {
                Ok(socket) => socket,
                Err(error) => {
                    warn!(%usual, %error, "serving HTTP on a free port instead; pass --http to choose one");
                    TcpListener::bind((usual.ip(), 0)).await?
                }
            },
        };
        Ok(Self { address: socket.local_addr()?, socket: socket.into_std()?, tls })
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    /// The port stays open when this is dropped, and may be served again.
    pub fn serve(&self, routes: Router) -> io::Result<impl Future<Output = Infallible> + use<>> {
        Ok(accept_all(TcpListener::from_std(self.socket.try_clone()?)?, self.tls.clone(), routes))
    }
}

async fn accept_all(socket: TcpListener, tls: Option<TlsAcceptor>, routes: Router) -> Infallible {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let permit = permits.clone().acquire_owned().await;
        let stream = mr_rpc::server::accept(&socket).await;
        let (tls, routes) = (tls.clone(), routes.clone());
        tokio::spawn(async move {
            let _ = stream.set_nodelay(true);
            match tls {
                None => serve_connection(stream, routes).await,
                Some(tls) => {
                    if let Ok(Ok(stream)) = timeout(IDLE_TIMEOUT, tls.accept(stream)).await {
                        serve_connection(stream, routes).await;
                    }
                }
            }
            drop(permit);
        });
    }
}

async fn serve_connection(stream: impl AsyncRead + AsyncWrite + Unpin, routes: Router) {
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    let mut connection = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes));
    if timeout(MAX_CONNECTION_AGE, &mut connection).await.is_err() {
        std::pin::Pin::new(&mut connection).graceful_shutdown();
        let _ = timeout(IDLE_TIMEOUT, connection).await;
    }
}
