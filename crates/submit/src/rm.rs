//! Where a cluster is, and how to prove oneself to it.

use std::path::PathBuf;

use anyhow::Result;
use mr_core::text::shell_word;
use mr_rpc::address::{is_loopback, with_port};
use mr_rpc::token::Token;

/// An RM that has not been contacted yet.
#[derive(Clone, Debug)]
pub struct Rm {
    pub address: String,
    /// Where the address came from, such as `set by --rm`.
    pub origin: &'static str,
    pub token_file: Option<PathBuf>,
}

impl Rm {
    pub(crate) fn token(&self) -> Result<Token> {
        Token::find(self.token_file.as_deref(), &self.address)
    }

    /// A new path in the store that is this user's own. The RM removes it once no job has used it for a day.
    pub fn temporary_folder(&self) -> PathBuf {
        mr_storage::uploads::new_upload(self.token().ok().as_ref().and_then(Token::user))
    }

    /// Whether `url`, which this RM gave, leads to a page that only its own machine can open.
    pub fn serves_only_locally(&self, url: &str) -> bool {
        let host = url.split('/').nth(2).and_then(|host| with_port(host, 80).ok());
        host.is_some_and(|host| is_loopback(&host)) && !is_loopback(&self.address)
    }

    /// The flags with which another command reaches this RM.
    pub fn flags(&self) -> String {
        let token = self
            .token_file
            .as_ref()
            .map(|file| format!(" --token-file {}", shell_word(&file.to_string_lossy())));
        let tls = mr_rpc::tls::authority_path().map(|file| format!(" --tls-ca {}", shell_word(file)));
        format!("--rm {}{}{}", shell_word(&self.address), token.unwrap_or_default(), tls.unwrap_or_default())
    }
}
