//! TLS. A process has one configuration, which it sets as it starts.
//!
//! With a CA, every connection uses TLS, and daemons show certificates that it has signed. Without one they show a
//! key that is derived from the cluster's token, and a caller speaks plainly to a loopback address alone.
//! An AM must not have its node's key, so it always shows one that is derived from its job's token.

mod derived;
mod mismatch;

use std::fs::File;
use std::io::{self, Read};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use mr_core::properties::{Properties, TLS_CA, TLS_CERT, TLS_KEY};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tonic::transport::{Certificate, ClientTlsConfig};

use crate::address::is_loopback;
use crate::token::Token;
pub use mismatch::{Mismatch, mismatch};
use rustls::{RootCertStore, ServerConfig};

/// The CA's file goes to containers in an environment variable, which Linux caps at 128 KiB.
const MAX_FILE_BYTES: usize = 100_000;
pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Holds the certificates themselves, since a container's user may be unable to read their file.
const CONTAINER_VARIABLE: &str = "MR_CONTAINER_CA";
/// Holds the daemons' derived certificate, which a job's token cannot make.
const DAEMONS_VARIABLE: &str = "MR_CONTAINER_DAEMONS";

static AUTHORITY: OnceLock<Pem> = OnceLock::new();
static OWN: OnceLock<Own> = OnceLock::new();

struct Pem {
    path: String,
    text: String,
}

/// The certificate that a daemon was given.
struct Own {
    certificate: Pem,
    config: ServerConfig,
}

impl Pem {
    fn read(flag: &str, path: String) -> Result<Self> {
        let text =
            File::open(&path).and_then(|file| io::read_to_string(file.take(MAX_FILE_BYTES as u64 + 1)));
        let text = text.map_err(|error| {
            anyhow!(
                "cannot read {flag} {path:?}: {error}\nhint: it must be a PEM file that this user may read"
            )
        })?;
        ensure!(
            text.len() <= MAX_FILE_BYTES,
            "{flag} {path:?} is over {MAX_FILE_BYTES} bytes long\nhint: keep only what this cluster needs in it"
        );
        Ok(Self { path, text: text.trim_start_matches('\u{feff}').into() })
    }

    fn certificates(&self, flag: &str) -> Result<Vec<CertificateDer<'static>>> {
        let found = CertificateDer::pem_slice_iter(self.text.as_bytes()).collect::<Result<Vec<_>, _>>();
        found.ok().filter(|found| !found.is_empty()).with_context(|| {
            format!(
                "{flag} {:?} holds no certificate\nhint: it must be a PEM file, with a BEGIN CERTIFICATE line",
                self.path
            )
        })
    }

    fn roots(&self) -> Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        for certificate in self.certificates("--tls-ca")? {
            roots.add(certificate).map_err(|error| {
                anyhow!("--tls-ca {:?} is damaged: {error}\nhint: copy it again", self.path)
            })?;
        }
        Ok(roots)
    }
}

pub fn configure_client(properties: &Properties) -> Result<()> {
    let Some(path) = properties.get(&TLS_CA) else { return Ok(()) };
    let authority = Pem::read("--tls-ca", path)?;
    authority.roots()?;
    ensure!(
        !authority.text.contains("PRIVATE KEY"),
        "--tls-ca {:?} holds a private key, and every task gets that file\nhint: keep only certificates in it",
        authority.path
    );
    AUTHORITY.get_or_init(|| authority);
    Ok(())
}

/// A daemon both serves and calls, so it needs all three files or none.
pub fn configure_daemon(properties: &Properties) -> Result<()> {
    let paths = [&TLS_CA, &TLS_CERT, &TLS_KEY].map(|property| properties.get(property));
    let flags = ["--tls-ca", "--tls-cert", "--tls-key"].into_iter().zip(&paths);
    let missing: Vec<_> = flags.filter(|(_, path)| path.is_none()).map(|(flag, _)| flag).collect();
    let (certificate, key) = match paths {
        [None, None, None] => return Ok(()),
        [Some(_), Some(cert), Some(key)] => (Pem::read("--tls-cert", cert)?, Pem::read("--tls-key", key)?),
        _ => bail!(
            "TLS is set up in part, without {}\nhint: a daemon needs all of --tls-ca, --tls-cert and --tls-key",
            missing.join(" and ")
        ),
    };
    configure_client(properties)?;
    certificate.certificates("--tls-cert")?;
    ensure!(
        PrivateKeyDer::from_pem_slice(key.text.as_bytes()).is_ok(),
        "--tls-key {:?} holds no private key\nhint: it must be a PEM file without a passphrase, as `openssl pkey` writes",
        key.path
    );
    let files = format!("--tls-key {:?} with --tls-cert {:?}", key.path, certificate.path);
    let config = server_config(&certificate.text, &key.text).map_err(|error| {
        let cause = error.root_cause();
        anyhow!("cannot use {files}: {cause}\nhint: pass the key for which that certificate was made")
    })?;
    OWN.get_or_init(|| Own { certificate, config });
    Ok(())
}

/// Trusts the NM's CA, if it has one.
pub fn configure_container() {
    if let Ok(text) = std::env::var(CONTAINER_VARIABLE) {
        AUTHORITY.get_or_init(|| Pem { path: CONTAINER_VARIABLE.into(), text });
    }
}

/// What an NM sets, so that its containers can tell the daemons from others.
pub fn container_variable(cluster_token: &Token) -> Result<(&'static str, String)> {
    Ok(match AUTHORITY.get() {
        Some(authority) => (CONTAINER_VARIABLE, authority.text.clone()),
        None => (DAEMONS_VARIABLE, derived::identity(cluster_token)?.certificate),
    })
}

/// The file of the CA that this process trusts, if it has one.
pub fn authority_path() -> Option<&'static str> {
    AUTHORITY.get().map(|authority| authority.path.as_str())
}

/// Fails if those who call this daemon at `address` would refuse its certificate.
pub fn check_own_certificate(address: &str) -> Result<()> {
    let (Some(authority), Some(Own { certificate, .. })) = (AUTHORITY.get(), OWN.get()) else {
        return Ok(());
    };
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']']);
    let chain = certificate.certificates("--tls-cert")?;
    let verifier =
        WebPkiServerVerifier::builder_with_provider(authority.roots()?.into(), Arc::new(default_provider()));
    let name = ServerName::try_from(host).with_context(|| format!("no certificate can name {host:?}"))?;
    match verifier.build()?.verify_server_cert(&chain[0], &chain[1..], &name, &[], UnixTime::now()) {
        Ok(_) => Ok(()),
        Err(error) => bail!(
            "others would refuse --tls-cert {:?} at {address}: {}",
            certificate.path,
            mismatch::explain(&error, "--advertise")
        ),
    }
}

fn server_config(certificates: &str, key: &str) -> Result<ServerConfig> {
    let chain = CertificateDer::pem_slice_iter(certificates.as_bytes()).collect::<Result<_, _>>()?;
    let builder = ServerConfig::builder_with_provider(default_provider().into());
    let builder = builder.with_safe_default_protocol_versions()?.with_no_client_auth();
    Ok(builder.with_single_cert(chain, PrivateKeyDer::from_pem_slice(key.as_bytes())?)?)
}

/// What a daemon serves HTTPS with. None without a certificate, since a browser cannot check a derived key.
pub fn for_http() -> Option<ServerConfig> {
    OWN.get().map(|own| own.config.clone())
}

/// What a server that is opened by `token` shows to callers.
pub(crate) fn for_grpc(token: &Token) -> Result<ServerConfig> {
    let derive = || derived::identity(token).and_then(|own| server_config(&own.certificate, &own.key));
    let mut config = for_http().map_or_else(derive, Ok)?;
    config.alpn_protocols = vec![b"h2".into()];
    Ok(config)
}

/// Whether this process was given a CA, and so neither speaks nor accepts plain text.
pub(crate) fn is_required() -> bool {
    AUTHORITY.get().is_some()
}

pub(crate) fn is_used_towards(address: &str) -> bool {
    is_required() || !is_loopback(address)
}

pub(crate) fn trusting_authority() -> Option<ClientTlsConfig> {
    AUTHORITY.get().map(|authority| trusting(&authority.text))
}

/// `token` is the caller's: the cluster's, or in a container a job's.
pub(crate) fn trusting_daemons(token: &Token) -> Result<ClientTlsConfig> {
    let from_node = || std::env::var(DAEMONS_VARIABLE).ok().filter(|_| token.job().is_some());
    let given = trusting_authority().or_else(|| Some(trusting(&from_node()?).domain_name(derived::NAME)));
    given.map_or_else(|| trusting_holder_of(token), Ok)
}

pub(crate) fn trusting_holder_of(token: &Token) -> Result<ClientTlsConfig> {
    Ok(trusting(&derived::identity(token)?.certificate).domain_name(derived::NAME))
}

fn trusting(pem: &str) -> ClientTlsConfig {
    ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)).timeout(HANDSHAKE_TIMEOUT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_trusts_only_a_holder_of_its_own_token() {
        let certificate = |token| Pem {
            path: String::new(),
            text: derived::identity(&Token::new(token, "a test").unwrap()).unwrap().certificate,
        };
        let roots = certificate("the token of one job").roots().unwrap();
        let verifier =
            WebPkiServerVerifier::builder_with_provider(roots.into(), Arc::new(default_provider()));
        let (verifier, name) = (verifier.build().unwrap(), ServerName::try_from(derived::NAME).unwrap());
        let is_trusted = |token| {
            let shown = certificate(token).certificates("").unwrap();
            verifier.verify_server_cert(&shown[0], &[], &name, &[], UnixTime::now()).is_ok()
        };
        assert_eq!(["the token of one job", "the token of another job"].map(is_trusted), [true, false]);
    }
}
