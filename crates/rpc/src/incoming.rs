//! The connections of a gRPC port, each plain or under TLS as its caller chooses.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use futures_util::{Stream, stream};
use mr_os::limits::{is_shortage, open_files};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tonic::transport::server::Connected;
use tracing::warn;

use crate::liveness::Watched;
use crate::tls;
use crate::token::Token;

/// The first byte of a TLS handshake. That of plain HTTP/2 is a `P`.
const HANDSHAKE: u8 = 22;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// A connection, plain or under TLS.
pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

impl Connected for Box<dyn Io + '_> {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

struct Acceptor {
    token: Token,
    /// Made for the first caller who wants it, so that an AM on loopback pays nothing.
    tls: OnceLock<Option<TlsAcceptor>>,
}

/// For `serve_with_incoming`. `token` is the one that opens the server.
pub fn incoming(
    listener: TcpListener,
    token: &Token,
) -> impl Stream<Item = Result<Box<dyn Io>, Infallible>> + use<> {
    let acceptor = Arc::new(Acceptor { token: token.clone(), tls: OnceLock::new() });
    stream::unfold((listener, acceptor, JoinSet::new()), async |(listener, acceptor, mut handshakes)| {
        loop {
            tokio::select! {
                socket = accept(&listener) => {
                    handshakes.spawn(timeout(tls::HANDSHAKE_TIMEOUT, acceptor.clone().handshake(socket)));
                }
                Some(finished) = handshakes.join_next() => if let Ok(Ok(Some(accepted))) = finished {
                    return Some((Ok(accepted), (listener, acceptor, handshakes)));
                },
            }
        }
    })
}

/// The next connection, however long the process is short of what that takes.
pub async fn accept(listener: &TcpListener) -> TcpStream {
    static WARNED: Mutex<Option<Instant>> = Mutex::new(None);
    loop {
        let error = match listener.accept().await {
            Ok((socket, _)) => return socket,
            Err(error) => error,
        };
        if let Ok(mut warned) = WARNED.lock()
            && is_shortage(&error)
            && warned.is_none_or(|warned| warned.elapsed() >= WARNING_INTERVAL)
        {
            *warned = Some(Instant::now());
            warn!(%error, limit = open_files(), "cannot take connections; raise the limit on open files");
        }
        tokio::time::sleep(ACCEPT_PAUSE).await;
    }
}

impl Acceptor {
    async fn handshake(self: Arc<Self>, socket: TcpStream) -> Option<Box<dyn Io>> {
        let mut first = [0];
        socket.set_nodelay(true).ok()?;
        socket.peek(&mut first).await.ok()?;
        let socket = Watched::new(socket);
        if first != [HANDSHAKE] && !tls::is_required() {
            return Some(Box::new(socket));
        }
        let tls = self.tls.get_or_init(|| Some(Arc::new(tls::for_grpc(&self.token).ok()?).into()));
        Some(Box::new(tls.as_ref()?.accept(socket).await.ok()?))
    }
}
