//! A private home for each test, and clusters of real processes inside it.

mod cluster;
mod hdfs;
pub mod http;
pub mod java;
mod process;
mod relay;
mod sandbox;

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::{Duration, Instant};

pub use cluster::{Cluster, MODES, Mode};
pub use hdfs::Hdfs;
pub use process::{Process, Ran, signal};
pub use relay::{Link, Relay};
pub use sandbox::{Sandbox, TOKEN};

/// Only a hang gets here, even on a busy machine.
const PATIENCE: Duration = Duration::from_secs(90);

/// A server's port must stay free while it restarts, so each has an address of its own.
pub fn own_loopback() -> String {
    static SERVERS: AtomicU8 = AtomicU8::new(1);
    let [.., high, low] = std::process::id().to_be_bytes();
    format!("127.{}.{low}.{}", high | 1, SERVERS.fetch_add(1, Relaxed))
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Splits a command line as a shell would.
pub fn words(line: &str) -> Vec<String> {
    shlex::split(line).expect("balanced quotes")
}

/// An address that refuses connections, and that no other test can take while the socket is held.
pub fn closed_port() -> (tokio::net::TcpSocket, String) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    (socket, address)
}
