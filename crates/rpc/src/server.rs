//! Serving calls.

use std::io;
use std::net::SocketAddr;

use tokio::net::{TcpListener, ToSocketAddrs};
use tonic::service::interceptor::InterceptedService;
use tonic::service::{Interceptor, Routes};
use tonic::transport::Server;

pub use crate::incoming::{accept, incoming};
use crate::liveness::{PING_INTERVAL, PING_TIMEOUT};

/// Binds, and tells the address that port 0 led to. Pass the first to `incoming`.
pub async fn listen(address: impl ToSocketAddrs) -> io::Result<(TcpListener, SocketAddr)> {
    let listener = TcpListener::bind(address).await?;
    let bound = listener.local_addr()?;
    Ok((listener, bound))
}

pub fn builder() -> Server {
    Server::builder()
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
        .initial_connection_window_size(crate::CONNECTION_WINDOW_BYTES)
        .max_frame_size(crate::FRAME_BYTES)
}

/// What a daemon serves beside its own services: health for anyone, and reflection behind `gate`.
pub fn standard_routes(gate: impl Interceptor + Clone + Send + Sync + 'static) -> anyhow::Result<Routes> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(mr_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    Ok(Routes::new(crate::health::service())
        .add_service(InterceptedService::new(reflection().build_v1()?, gate.clone()))
        .add_service(InterceptedService::new(reflection().build_v1alpha()?, gate)))
}

/// A generated service with our message limit, behind the token check: `service!(TasksServer, implementation, Gate(token))`.
/// The RM names no gate, since it has one check in front of all its routes.
#[macro_export]
macro_rules! service {
    ($server:ident, $implementation:expr) => {
        $server::new($implementation).max_decoding_message_size($crate::MAX_MESSAGE_BYTES)
    };
    ($server:ident, $implementation:expr, $gate:expr) => {
        ::tonic::service::interceptor::InterceptedService::new(
            $crate::service!($server, $implementation),
            $gate,
        )
    };
}
