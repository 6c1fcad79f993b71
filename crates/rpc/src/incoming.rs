//! The connections of a gRPC port, each plain or under TLS as its caller chooses.

use std::convert::Infallible;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::{Stream, stream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tonic::transport::server::Connected;

use crate::tls;
use crate::token::Token;

/// The first byte of a TLS handshake. That of plain HTTP/2 is a `P`.
const HANDSHAKE: u8 = 22;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

trait Io: AsyncRead + AsyncWrite + Send {}

impl<T: AsyncRead + AsyncWrite + Send> Io for T {}

pub struct Accepted(Pin<Box<dyn Io>>);

struct Greeter {
    token: Token,
    /// Made for the first caller who wants it, so that an AM on loopback pays nothing.
    tls: OnceLock<Option<TlsAcceptor>>,
}

/// For `serve_with_incoming`. `token` is the one that opens the server.
pub fn incoming(
    listener: TcpListener,
    token: &Token,
) -> impl Stream<Item = Result<Accepted, Infallible>> + use<> {
    let greeter = Arc::new(Greeter { token: token.clone(), tls: OnceLock::new() });
    stream::unfold((listener, greeter, JoinSet::new()), async |(listener, greeter, mut greetings)| {
        loop {
            tokio::select! {
                accepted = listener.accept() => match accepted {
                    Ok((socket, _)) => {
                        greetings.spawn(timeout(tls::HANDSHAKE_TIMEOUT, greeter.clone().greet(socket)));
                    }
                    Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
                },
                Some(greeted) = greetings.join_next() => if let Ok(Ok(Some(accepted))) = greeted {
                    return Some((Ok(accepted), (listener, greeter, greetings)));
                },
            }
        }
    })
}

impl Greeter {
    async fn greet(self: Arc<Self>, socket: TcpStream) -> Option<Accepted> {
        let mut first = [0];
        socket.set_nodelay(true).ok()?;
        socket.peek(&mut first).await.ok()?;
        if first != [HANDSHAKE] && !tls::is_required() {
            return Some(Accepted(Box::pin(socket)));
        }
        let tls = self.tls.get_or_init(|| Some(Arc::new(tls::for_grpc(&self.token).ok()?).into()));
        Some(Accepted(Box::pin(tls.as_ref()?.accept(socket).await.ok()?)))
    }
}

impl Connected for Accepted {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl AsyncRead for Accepted {
    fn poll_read(mut self: Pin<&mut Self>, task: &mut Context, to: &mut ReadBuf) -> Poll<io::Result<()>> {
        self.0.as_mut().poll_read(task, to)
    }
}

impl AsyncWrite for Accepted {
    fn poll_write(mut self: Pin<&mut Self>, task: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.0.as_mut().poll_write(task, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        task: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.0.as_mut().poll_write_vectored(task, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context) -> Poll<io::Result<()>> {
        self.0.as_mut().poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context) -> Poll<io::Result<()>> {
        self.0.as_mut().poll_shutdown(task)
    }
}
