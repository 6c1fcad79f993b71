//! The named users whose tokens work.

use std::collections::HashMap;
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use mr_os::process::now;
use mr_proto::Account;
use tokio::sync::watch;
use tonic::Status;

/// The time of day may jump.
const EXPIRY_CHECK: Duration = Duration::from_secs(10);

/// By the digests of their tokens.
pub struct Accounts(watch::Sender<HashMap<String, Account>>);

pub fn digest_of(token: &[u8]) -> String {
    hex::encode(digest(&SHA256, token))
}

pub fn has_expired(account: &Account) -> bool {
    account.expires_ms.is_some_and(|expires| expires <= now())
}

impl Accounts {
    pub fn new(all: Vec<Account>) -> Self {
        Self(watch::Sender::new(all.into_iter().map(|account| (account.digest.clone(), account)).collect()))
    }

    pub fn find(&self, digest: &str) -> Result<Account, Status> {
        match self.0.borrow().get(digest) {
            None => Err(Status::unauthenticated("the token has been revoked, or is wrong")),
            Some(account) if has_expired(account) => {
                Err(Status::unauthenticated(format!("the token of {} has expired", account.name)))
            }
            Some(account) => Ok(account.clone()),
        }
    }

    /// In name order.
    pub fn all(&self) -> Vec<Account> {
        let mut all = Vec::from_iter(self.0.borrow().values().cloned());
        all.sort_by(|one, other| one.name.cmp(&other.name));
        all
    }

    pub fn set(&self, name: &str, account: Option<Account>) {
        self.0.send_modify(|all| {
            all.retain(|_, other| other.name != name);
            all.extend(account.map(|account| (account.digest.clone(), account)));
        });
    }

    /// Resolves once the token no longer works, with the reason.
    pub async fn end_of(&self, digest: &str) -> Status {
        let mut changes = self.0.subscribe();
        loop {
            let left = match self.find(digest) {
                Ok(account) => {
                    account.expires_ms.map(|expires| Duration::from_millis(expires.saturating_sub(now())))
                }
                Err(status) => return status,
            };
            let _ =
                tokio::time::timeout(left.unwrap_or(EXPIRY_CHECK).min(EXPIRY_CHECK), changes.changed()).await;
        }
    }
}
