//! Who calls the RM, and whether they may.

mod accounts;
pub mod grpc;
mod permit;
mod rights;
pub mod tokens;

pub use accounts::Accounts;
use mr_rpc::auth::{self, Gate};
use mr_rpc::token::Token;
pub use permit::Permit;
pub use rights::{Caller, Right, Subject, right_for};
use tonic::Status;
use tracing::warn;

use crate::job_log::clip;
use crate::rm::Rm;

/// Whose token this is. `call` is for the log.
pub fn identify(rm: &Rm, presented: &[u8], call: &str) -> Result<Caller, Status> {
    match Gate(rm.token.clone()).identify(presented) {
        Some(auth::Caller::Owner) => Ok(Caller::Cluster),
        Some(auth::Caller::Job(job)) => match rm.lock().jobs.all().get(&job) {
            Some(live) => Ok(Caller::Job(job, live.named_user.clone())),
            None => Err(Status::permission_denied(format!("{job} has ended, and its token with it"))),
        },
        None => {
            let token = Token::new(&String::from_utf8_lossy(presented), "").ok();
            let claimed = token.as_ref().and_then(Token::user);
            let found = match claimed {
                Some(_) => rm.accounts.find(&accounts::digest_of(presented)),
                None => Err(Status::unauthenticated("the token is wrong")),
            };
            found.map(Caller::User).inspect_err(|status| {
                warn!(
                    by = "an unknown token",
                    claims = claimed.map(clip),
                    call,
                    reason = status.message(),
                    "refused"
                )
            })
        }
    }
}
