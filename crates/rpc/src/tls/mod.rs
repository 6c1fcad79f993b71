//! TLS. A process has one configuration, which it sets as it starts.
//!
//! With a CA, every connection uses TLS, and daemons show certificates that it has signed. Without one they show a
//! key that is derived from the cluster's token, and a caller speaks plainly to a loopback address alone.
//! An AM must not have its node's key, so it always shows one that is derived from its job's token.

mod certificates;
mod derived;
mod mismatch;

use std::time::Duration;

use anyhow::Result;
use rustls::ServerConfig;
use tonic::transport::{Certificate, ClientTlsConfig};

use crate::address::is_loopback;
use crate::token::Token;
pub(crate) use certificates::is_required;
use certificates::{AUTHORITY, CONTAINER_VARIABLE, server_config};
pub use certificates::{
    authority_path, check_own_certificate, configure_client, configure_container, configure_daemon, for_http,
};
pub use derived::public_key;
pub use mismatch::{Mismatch, mismatch};

pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Holds the daemons' derived certificate, which a job's token cannot make.
const DAEMONS_VARIABLE: &str = "MR_CONTAINER_DAEMONS";

/// What an NM sets, so that its containers can tell the daemons from others.
pub fn container_variable(cluster_token: &Token) -> Result<(&'static str, String)> {
    Ok(match AUTHORITY.get() {
        Some(authority) => (CONTAINER_VARIABLE, authority.text.clone()),
        None => (DAEMONS_VARIABLE, derived::identity(cluster_token)?.certificate),
    })
}

/// What a server that is opened by `token` shows to callers.
pub(crate) fn for_grpc(token: &Token) -> Result<ServerConfig> {
    let derive = || derived::identity(token).and_then(|own| server_config(&own.certificate, &own.key));
    let mut config = for_http().map_or_else(derive, Ok)?;
    config.alpn_protocols = vec![b"h2".into()];
    Ok(config)
}

pub(crate) fn is_used_towards(address: &str) -> bool {
    is_required() || !is_loopback(address)
}

pub(crate) fn trusting_authority() -> Option<ClientTlsConfig> {
    AUTHORITY.get().map(|authority| trusting(&authority.text))
}

/// `token` is the caller's: the cluster's, a user's, or in a container a job's.
pub(crate) fn trusting_daemons(token: &Token) -> Result<ClientTlsConfig> {
    let from_node = || std::env::var(DAEMONS_VARIABLE).ok().filter(|_| token.job().is_some());
    let given = trusting_authority().or_else(|| Some(trusting(&from_node()?).domain_name(derived::NAME)));
    given.map_or_else(|| trusting_holder_of(token), Ok)
}

pub(crate) fn trusting_holder_of(token: &Token) -> Result<ClientTlsConfig> {
    Ok(trusting(&derived::trusted_by(token)?).domain_name(derived::NAME))
}

fn trusting(pem: &str) -> ClientTlsConfig {
    ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)).timeout(HANDSHAKE_TIMEOUT)
}
