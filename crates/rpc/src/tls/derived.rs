//! Keys that come from a token, so that a cluster is encrypted with no set-up.
//!
//! Whoever has the token derives the same key, and so knows that a server holds it too before sending it.

use anyhow::Result;

use crate::token::Token;

/// What comes before the 32 bytes of an Ed25519 key in PKCS #8 (RFC 8410, section 10.3).
const ED25519_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
/// The name in every such certificate. It is never looked up.
pub(super) const NAME: &str = "mr.invalid";

/// Both as PEM.
pub(super) struct Identity {
    pub certificate: String,
    pub key: String,
}

/// That of the daemons for the cluster's token, and of a job's AM for the job's.
pub(super) fn identity(token: &Token) -> Result<Identity> {
    let key = rcgen::KeyPair::try_from([ED25519_PREFIX, &token.derive("the TLS key")].concat())?;
    let certificate = rcgen::CertificateParams::new([NAME.to_owned()])?.self_signed(&key)?;
    Ok(Identity { certificate: certificate.pem(), key: key.serialize_pem() })
}
