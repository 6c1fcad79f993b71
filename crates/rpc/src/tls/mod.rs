//! Optional TLS. A process has one configuration, which it sets as it starts; without one it is plain.
//!
//! Daemons show certificates that the operator's CA has signed. An AM must not have its node's key,
//! so it shows one that it derives from the job's token, and its tasks derive the same to trust it.

mod mismatch;

use std::fs::File;
use std::io::{self, Read};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use mr_core::properties::{Properties, TLS_CA, TLS_CERT, TLS_KEY};
use rustls::RootCertStore;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tonic::transport::{Certificate, ClientTlsConfig, Identity, Server, ServerTlsConfig};

use crate::token::Token;
pub use mismatch::mismatch;

/// The CA's file goes to containers in an environment variable, which Linux caps at 128 KiB.
const MAX_FILE_BYTES: usize = 100_000;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Holds the certificates themselves, since a container's user may be unable to read their file.
const CONTAINER_VARIABLE: &str = "MR_CONTAINER_CA";
/// The name in an AM's certificate. It is never looked up.
const MASTER_NAME: &str = "mr-am.invalid";
/// What comes before the 32 bytes of an Ed25519 key in PKCS #8 (RFC 8410, section 10.3).
const ED25519_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

static AUTHORITY: OnceLock<Pem> = OnceLock::new();
static OWN: OnceLock<Own> = OnceLock::new();

struct Pem {
    path: String,
    text: String,
}

/// What this process serves with.
struct Own {
    certificate: Pem,
    key: String,
    server: Server,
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
    serve_with(certificate, &key.text).map_err(|error| {
        let cause = error.root_cause();
        anyhow!("cannot use {files}: {cause}\nhint: pass the key for which that certificate was made")
    })
}

/// Uses TLS if the NM does. An AM also gets what it needs to serve its tasks.
pub fn configure_container(job_token: &Token, is_master: bool) -> Result<()> {
    let Some(text) = std::env::var(CONTAINER_VARIABLE).ok().filter(|text| !text.is_empty()) else {
        return Ok(());
    };
    AUTHORITY.get_or_init(|| Pem { path: CONTAINER_VARIABLE.into(), text });
    if is_master {
        let (text, key) = master_identity(job_token)?;
        serve_with(Pem { path: MASTER_NAME.into(), text }, &key)?;
    }
    Ok(())
}

/// What an NM sets for `configure_container`.
pub fn container_variable() -> (&'static str, &'static str) {
    (CONTAINER_VARIABLE, AUTHORITY.get().map_or("", |authority| &authority.text))
}

/// The file that this process trusts, if it uses TLS.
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

fn serve_with(certificate: Pem, key: &str) -> Result<()> {
    let identity = Identity::from_pem(&certificate.text, key);
    let server =
        Server::builder().tls_config(ServerTlsConfig::new().identity(identity).timeout(HANDSHAKE_TIMEOUT))?;
    OWN.get_or_init(|| Own { certificate, key: key.into(), server });
    Ok(())
}

/// A certificate and its key, as PEM. Only a holder of the job's token can make them.
fn master_identity(job_token: &Token) -> Result<(String, String)> {
    let key = rcgen::KeyPair::try_from([ED25519_PREFIX, &job_token.derive("the AM's TLS key")].concat())?;
    let certificate = rcgen::CertificateParams::new([MASTER_NAME.to_owned()])?.self_signed(&key)?;
    Ok((certificate.pem(), key.serialize_pem()))
}

/// What a daemon serves HTTPS with, if it uses TLS.
pub fn for_http() -> Result<Option<rustls::ServerConfig>> {
    let Some(Own { certificate, key, .. }) = OWN.get() else { return Ok(None) };
    let (chain, key) =
        (certificate.certificates("--tls-cert")?, PrivateKeyDer::from_pem_slice(key.as_bytes())?);
    let builder = rustls::ServerConfig::builder_with_provider(default_provider().into());
    Ok(Some(
        builder.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key)?,
    ))
}

pub(crate) fn server() -> Server {
    OWN.get().map_or_else(Server::builder, |own| own.server.clone())
}

pub(crate) fn towards_daemons() -> Option<ClientTlsConfig> {
    AUTHORITY.get().map(|authority| trusting(&authority.text))
}

pub(crate) fn towards_master(job_token: &Token) -> Result<Option<ClientTlsConfig>> {
    let config = |_| Ok(trusting(&master_identity(job_token)?.0).domain_name(MASTER_NAME));
    AUTHORITY.get().map(config).transpose()
}

fn trusting(pem: &str) -> ClientTlsConfig {
    ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)).timeout(HANDSHAKE_TIMEOUT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_trusts_only_the_am_of_its_own_job() {
        let certificate = |token| Pem {
            path: String::new(),
            text: master_identity(&Token::new(token, "a test").unwrap()).unwrap().0,
        };
        let roots = certificate("the token of one job").roots().unwrap();
        let verifier =
            WebPkiServerVerifier::builder_with_provider(roots.into(), Arc::new(default_provider()));
        let (verifier, name) = (verifier.build().unwrap(), ServerName::try_from(MASTER_NAME).unwrap());
        let is_trusted = |token| {
            let shown = certificate(token).certificates("").unwrap();
            verifier.verify_server_cert(&shown[0], &[], &name, &[], UnixTime::now()).is_ok()
        };
        assert_eq!(["the token of one job", "the token of another job"].map(is_trusted), [true, false]);
    }
}
