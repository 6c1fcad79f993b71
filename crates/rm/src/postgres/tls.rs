//! `sslmode` and `sslrootcert`, as libpq spells them.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

/// Unlike in libpq, a server on another machine must prove itself unless the URL says otherwise.
pub fn configure(
    mode: Option<String>,
    authority: Option<String>,
    is_near: bool,
) -> Result<(SslMode, MakeRustlsConnect)> {
    let usual = if is_near && authority.is_none() { "prefer" } else { "verify-full" };
    let (mode, verifies) = match mode.map_or(usual.into(), |mode| mode.to_ascii_lowercase()).as_str() {
        "disable" => (SslMode::Disable, false),
        "allow" | "prefer" => (SslMode::Prefer, false),
        "require" => (SslMode::Require, authority.is_some()),
        "verify-ca" | "verify-full" => (SslMode::Require, true),
        _ => bail!(
            "--state has an unknown sslmode\nhint: choose from verify-full, require, prefer and disable"
        ),
    };
    let builder = ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()?;
    let builder = match verifies {
        true => builder.with_root_certificates(roots(authority)?),
        false => builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyServer(
            default_provider().signature_verification_algorithms,
        ))),
    };
    Ok((mode, MakeRustlsConnect::new(builder.with_no_client_auth())))
}

fn roots(authority: Option<String>) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    match authority.filter(|path| path != "system") {
        None => drop(roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs)),
        Some(path) => {
            let found = CertificateDer::pem_file_iter(&path)
                .with_context(|| format!("cannot read the sslrootcert {path:?}"))?;
            roots.add_parsable_certificates(found.flatten());
            ensure!(
                !roots.is_empty(),
                "the sslrootcert {path:?} holds no certificate\nhint: name a PEM file"
            );
        }
    }
    Ok(roots)
}

/// Takes any certificate, and checks only that the server has its key.
#[derive(Debug)]
struct AnyServer(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn by_default_only_a_server_on_this_machine_may_do_without_tls() {
        assert_eq!(
            [true, false].map(|is_near| configure(None, None, is_near).unwrap().0),
            [SslMode::Prefer, SslMode::Require]
        );
    }
}
