//! What the RM and the NMs share in serving HTTP. Internal: only `mr-sdk` is a public API.

mod listener;
mod metrics;
mod refusal;

use axum::http::HeaderMap;
use headers::HeaderMapExt;
use headers::authorization::{Authorization, Basic};
use mr_rpc::token::Token;

pub use listener::Listener;
pub use metrics::Metrics;
pub use refusal::Refusal;

/// Takes the cluster's token as a bearer's, or as the Basic password of any user. A job's opens nothing over HTTP.
pub fn require_token(token: &Token, headers: &HeaderMap) -> Result<(), Refusal> {
    let basic = headers.typed_get::<Authorization<Basic>>();
    let password = basic.as_ref().map(|basic| basic.password().as_bytes());
    // A token may hold letters that a typed header would refuse.
    let bearer = || {
        let (scheme, token) = headers.get("authorization")?.as_bytes().split_at_checked(7)?;
        scheme.eq_ignore_ascii_case(b"bearer ").then_some(token)
    };
    match password.or_else(bearer) {
        Some(presented) if token.matches(presented) => Ok(()),
        presented => Err(tonic::Status::unauthenticated(format!(
            "{}\nhint: send the cluster's token as the password of HTTP Basic, as in `curl -u :TOKEN`",
            if presented.is_some() { "the token is wrong" } else { "the request has no token" }
        ))
        .into()),
    }
}
