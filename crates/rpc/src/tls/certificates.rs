//! The CA and the certificate that a process was given, if any.

use std::fs::File;
use std::io::{self, Read};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, anyhow, bail, ensure};
use mr_core::properties::{Properties, TLS_CA, TLS_CERT, TLS_KEY};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{CertificateError as Fault, RootCertStore, ServerConfig};

/// The CA's file goes to containers in an environment variable, which Linux caps at 128 KiB.
const MAX_FILE_BYTES: usize = 100_000;
/// Holds the certificates themselves, since a container's user may be unable to read their file.
pub(super) const CONTAINER_VARIABLE: &str = "MR_CONTAINER_CA";

pub(super) static AUTHORITY: OnceLock<Pem> = OnceLock::new();
static OWN: OnceLock<OwnCertificate> = OnceLock::new();

pub(super) struct Pem {
    path: String,
    pub text: String,
}

/// The certificate that a daemon was given.
struct OwnCertificate {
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
    OWN.get_or_init(|| OwnCertificate { certificate, config });
    Ok(())
}

/// Trusts the NM's CA, if it has one.
pub fn configure_container() {
    if let Ok(text) = std::env::var(CONTAINER_VARIABLE) {
        AUTHORITY.get_or_init(|| Pem { path: CONTAINER_VARIABLE.into(), text });
    }
}

/// The file of the CA that this process trusts, if it has one.
pub fn authority_path() -> Option<&'static str> {
    AUTHORITY.get().map(|authority| authority.path.as_str())
}

/// Fails if those who call this daemon at `address` would refuse its certificate.
pub fn check_own_certificate(address: &str) -> Result<()> {
    let (Some(authority), Some(OwnCertificate { certificate, .. })) = (AUTHORITY.get(), OWN.get()) else {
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
            explain(&error, "--advertise")
        ),
    }
}

pub(super) fn server_config(certificates: &str, key: &str) -> Result<ServerConfig> {
    let chain = CertificateDer::pem_slice_iter(certificates.as_bytes()).collect::<Result<_, _>>()?;
    let builder = ServerConfig::builder_with_provider(default_provider().into());
    let builder = builder.with_safe_default_protocol_versions()?.with_no_client_auth();
    Ok(builder.with_single_cert(chain, PrivateKeyDer::from_pem_slice(key.as_bytes())?)?)
}

/// What a daemon serves HTTPS with. None without a certificate, since a browser cannot check a derived key.
pub fn for_http() -> Option<ServerConfig> {
    OWN.get().map(|own| own.config.clone())
}

/// Whether this process was given a CA, and so neither speaks nor accepts plain text.
pub(crate) fn is_required() -> bool {
    AUTHORITY.get().is_some()
}

/// `flag` is the one that chose the name.
pub(super) fn explain(error: &rustls::Error, flag: &str) -> String {
    match error {
        rustls::Error::InvalidCertificate(Fault::UnknownIssuer | Fault::BadSignature) => format!(
            "its certificate is not signed by a CA in {:?}\n\
             hint: pass --tls-ca with the CA that signed it; if it was given no certificate, do without --tls-ca and MR_TLS_CA",
            authority_path().unwrap_or_default()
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tls::derived;
    use crate::token::Token;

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
