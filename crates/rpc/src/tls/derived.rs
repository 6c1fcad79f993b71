//! Keys that come from a token, so that a cluster is encrypted with no set-up.
//!
//! Whoever has the token derives the same key, and so knows that a server holds it too before sending it.

use anyhow::Result;
use rcgen::{CertificateParams, Issuer, KeyPair, PublicKeyData, SignatureAlgorithm};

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
    let key = key_pair(token)?;
    Ok(Identity { certificate: parameters()?.self_signed(&key)?.pem(), key: key.serialize_pem() })
}

fn key_pair(token: &Token) -> Result<KeyPair> {
    Ok(KeyPair::try_from([ED25519_PREFIX, &token.derive("the TLS key")].concat())?)
}

fn parameters() -> Result<CertificateParams> {
    Ok(CertificateParams::new([NAME.to_owned()])?)
}

pub fn public_key(token: &Token) -> Result<Vec<u8>> {
    Ok(key_pair(token)?.public_key_raw().into())
}

struct PublicKey(Vec<u8>);

impl PublicKeyData for PublicKey {
    fn der_bytes(&self) -> &[u8] {
        &self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &rcgen::PKCS_ED25519
    }
}

/// What the holder of `token` is to trust, as PEM. Of a trusted certificate only the name and the key count, so for the key
/// in a user's token it does not matter who signs it.
pub(super) fn trusted_by(token: &Token) -> Result<String> {
    let Some((_, key)) = token.of_user() else { return Ok(identity(token)?.certificate) };
    Ok(parameters()?.signed_by(&PublicKey(key), &Issuer::new(parameters()?, key_pair(token)?))?.pem())
}
