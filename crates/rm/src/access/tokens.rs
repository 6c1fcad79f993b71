//! The service that makes and revokes users' tokens.

use mr_os::process::now;
use mr_proto::tokens_server::Tokens;
use mr_proto::{Account, AccountList, Empty, Secret, refusal};
use mr_rpc::replies::Reply;
use mr_rpc::token::Token;
use tonic::{Request, Response, Status};
use tracing::info;

use super::Permit;
use super::accounts::{digest_of, has_expired};
use crate::recovery_log::{Survives, Write};
use crate::rm::Rm;

const MAX_ACCOUNTS: usize = 10_000;
const MAX_NAME_BYTES: usize = 64;

pub struct TokensService(pub Rm);

impl TokensService {
    /// `change` is given the name's account and how many there are, and gives the new one.
    async fn set(
        &self,
        name: &str,
        change: impl FnOnce(Option<&Account>, usize) -> Result<Option<Account>, Status>,
    ) -> Result<(), Status> {
        let accounts = &self.0.accounts;
        self.0.step(|state, _| {
            let all = accounts.all();
            let account = change(all.iter().find(|account| account.name == name), all.len())?;
            accounts.set(name, account.clone());
            state.jobs.database.write(Write::Account(name.into(), account), Survives::Machine);
            Ok::<_, Status>(())
        })?;
        self.0.stored(0).await
    }
}

#[tonic::async_trait]
impl Tokens for TokensService {
    async fn create(&self, request: Request<Account>) -> Reply<Secret> {
        let (permit, wanted) = (Permit::of(&request)?, request.into_inner());
        let (name, role, expires_ms) = (wanted.name.clone(), wanted.role(), wanted.expires_ms);
        check_name(&name)?;
        let token = mr_rpc::tls::public_key(&self.0.token)
            .and_then(|key| Token::for_user(&name, &key))
            .map_err(refusal)?;
        let account = Account {
            role: role.into(),
            created_ms: now(),
            digest: digest_of(token.secret().as_bytes()),
            ..wanted
        };
        self.set(&name, |old, count| match old {
            Some(old) if !has_expired(old) => Err(Status::already_exists(format!(
                "{name} has a token already\nhint: to replace it, first run `mr-client token revoke {name}`"
            ))),
            None if count >= MAX_ACCOUNTS => Err(Status::resource_exhausted(format!(
                "the RM has {MAX_ACCOUNTS} tokens, its limit\nhint: revoke those that have expired"
            ))),
            _ => Ok(Some(account)),
        })
        .await?;
        info!(by = permit.by(), name, role = role.name(), expires_ms, "token created");
        Ok(Response::new(Secret { token: token.secret().into() }))
    }

    async fn list(&self, _: Request<Empty>) -> Reply<AccountList> {
        let accounts =
            self.0.accounts.all().into_iter().map(|account| Account { digest: String::new(), ..account });
        Ok(Response::new(AccountList { accounts: accounts.collect() }))
    }

    async fn revoke(&self, request: Request<Account>) -> Reply<Empty> {
        let (permit, name) = (Permit::of(&request)?, &request.get_ref().name);
        let unknown = || {
            Status::not_found(format!(
                "{name:?} has no token\nhint: `mr-client token list` shows who has one"
            ))
        };
        self.set(name, |old, _| old.map(|_| None).ok_or_else(unknown)).await?;
        info!(by = permit.by(), name, "token revoked");
        Ok(Response::new(Empty {}))
    }
}

/// A name goes into tokens, paths and commands as it is.
fn check_name(name: &str) -> Result<(), Status> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-@".contains(c));
    if is_plain && name.len() <= MAX_NAME_BYTES && name.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        return Ok(());
    }
    Err(Status::invalid_argument(format!(
        "{name:?} cannot be a user's name\nhint: start with a letter or digit, and use at most {MAX_NAME_BYTES} of A-Z, a-z, 0-9 and ._-@"
    )))
}
