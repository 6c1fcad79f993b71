//! What the RM and the NMs share in serving HTTP. Internal: only `mr-sdk` is a public API.

mod listener;
mod metrics;
mod refusal;

use axum::http::HeaderMap;
use headers::HeaderMapExt;
use headers::authorization::{Authorization, Basic};

pub use listener::Listener;
pub use metrics::Metrics;
pub use refusal::Refusal;

/// A token comes as a bearer's, or as the Basic password of any user.
pub fn presented_token(headers: &HeaderMap) -> Result<String, tonic::Status> {
    let basic = headers.typed_get::<Authorization<Basic>>().map(|basic| basic.password().into());
    // A token may hold letters that a typed header would refuse.
    let bearer = || {
        let (scheme, token) = headers.get("authorization")?.as_bytes().split_at_checked(7)?;
        scheme.eq_ignore_ascii_case(b"bearer ").then(|| String::from_utf8_lossy(token).into())
    };
    basic.or_else(bearer).ok_or_else(|| {
        tonic::Status::unauthenticated(
            "the request has no token\nhint: send a token as the password of HTTP Basic, as in `curl -u :TOKEN`",
        )
    })
}
