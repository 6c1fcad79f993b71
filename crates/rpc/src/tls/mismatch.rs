//! Telling a disagreement about TLS, which no retry mends, from a peer that is down.

use std::error::Error;
use std::io;
use std::time::Duration;

use rustls::CertificateError as Fault;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tonic::Status;

use crate::channel::is_broken;

const GREETING_LIMIT: Duration = Duration::from_secs(1);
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
    if super::is_required() {
        return Some(Mismatch::Other(explain(error?, "--rm")));
    }
    let other = |text: &str| Some(Mismatch::Other(text.into()));
    match (tokio::time::timeout(GREETING_LIMIT, greet(address)).await, error) {
        (Ok(Ok(TLS_ALERT)), _) => other(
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
async fn greet(address: &str) -> io::Result<[u8; 2]> {
    let (mut stream, mut answer) = (TcpStream::connect(address).await?, [0; 2]);
    stream.write_all(HTTP2_PREFACE).await?;
    stream.read_exact(&mut answer).await?;
    Ok(answer)
}

/// `flag` is the one that chose the name.
pub(super) fn explain(error: &rustls::Error, flag: &str) -> String {
    match error {
        rustls::Error::InvalidCertificate(Fault::UnknownIssuer | Fault::BadSignature) => format!(
            "its certificate is not signed by a CA in {:?}\n\
             hint: pass --tls-ca with the CA that signed it; if it was given no certificate, do without --tls-ca and MR_TLS_CA",
            super::authority_path().unwrap_or_default()
        ),
        rustls::Error::InvalidCertificate(
            fault @ (Fault::NotValidForName | Fault::NotValidForNameContext { .. }),
        ) => {
            format!(
                "{fault}\nhint: give {flag} a name that the certificate has, or add this one to its subjectAltName"
            )
        }
        rustls::Error::InvalidCertificate(fault) => format!(
            "its certificate is not valid: {fault}\nhint: check the clocks, or make a new one as docs/security.md shows"
        ),
        other => format!("TLS failed: {other}\nhint: check that the address is that of an mr daemon"),
    }
}
