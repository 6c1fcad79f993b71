//! Telling a disagreement about TLS, which no retry mends, from a peer that is down.

use std::error::Error;
use std::io;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tonic::Status;

use super::certificates::{explain, is_required};
use crate::status::is_broken;

const ANSWER_LIMIT: Duration = Duration::from_secs(1);
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
/// How a TLS record of the type `alert` begins.
const TLS_ALERT: [u8; 2] = [21, 3];

pub enum Mismatch {
    /// The server has shown a key that is not derived from the caller's token. That was not sent.
    Token,
    /// The cause, and a line with the fix.
    Other(String),
}

/// Why the call to `address` failed, if TLS is the reason.
pub async fn mismatch(address: &str, status: &Status) -> Option<Mismatch> {
    if !is_broken(status) {
        return None;
    }
    let error = std::iter::successors(status.source(), |&error| error.source())
        .find_map(|error| error.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref());
    if is_required() {
        return Some(Mismatch::Other(explain(error?, "--rm")));
    }
    let answer =
        futures_util::future::select_ok(address.split(',').map(|one| Box::pin(answer_to_plain_call(one))));
    let other = |text: &str| Some(Mismatch::Other(text.into()));
    match (tokio::time::timeout(ANSWER_LIMIT, answer).await, error) {
        (Ok(Ok((TLS_ALERT, _))), _) => other(
            "it uses TLS with certificates, and this process has no CA\n\
             hint: pass --tls-ca with the cluster's CA, or set MR_TLS_CA; an NM also needs --tls-cert and --tls-key",
        ),
        (_, Some(rustls::Error::InvalidCertificate(_))) => Some(Mismatch::Token),
        (_, Some(rustls::Error::InvalidMessage(_))) => other(
            "it does not use TLS, which is needed beyond loopback\n\
             hint: check that the port is the RM's own, and install the same release of mr everywhere",
        ),
        _ => None,
    }
}

/// The first bytes with which a server answers plain HTTP/2. A plain call only sees it hang up.
async fn answer_to_plain_call(address: &str) -> io::Result<[u8; 2]> {
    let (mut stream, mut answer) = (TcpStream::connect(address).await?, [0; 2]);
    stream.write_all(HTTP2_PREFACE).await?;
    stream.read_exact(&mut answer).await?;
    Ok(answer)
}
