//! Reading a request's parts, with refusals in our own shape.

use axum::Json;
use axum::extract::{FromRequestParts, Path};
use axum::http::StatusCode;
use axum::http::request::Parts;
use mr_http::Refusal;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tonic::Status;

use crate::access::Permit;
use crate::followed_job::FollowedJob;
use crate::rm::Rm;

/// The longest is a token.
pub const MAX_BODY_BYTES: usize = 16 << 10;

pub type Answer = Result<Json<serde_json::Value>, Refusal>;

pub fn bad_request(message: impl ToString) -> Refusal {
    Status::invalid_argument(message.to_string()).into()
}

/// For a body that could not be read or parsed.
pub fn bad_body(status: StatusCode, cause: String) -> Refusal {
    let is_too_long = status == StatusCode::PAYLOAD_TOO_LARGE;
    bad_request(if is_too_long {
        format!("the request's body is over {MAX_BODY_BYTES} bytes")
    } else {
        cause
    })
}

pub struct Query<T>(pub T);

impl<T: DeserializeOwned> FromRequestParts<Rm> for Query<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &Rm) -> Result<Self, Refusal> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        Ok(Self(query.map_err(|error| bad_request(error.body_text()))?.0))
    }
}

impl FromRequestParts<Rm> for Permit {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &Rm) -> Result<Self, Refusal> {
        Ok(parts
            .extensions
            .get()
            .cloned()
            .ok_or_else(|| Status::unauthenticated("the request was not checked"))?)
    }
}

/// The job that a route's `{job}` names, if the route's right holds for it.
impl FromRequestParts<Rm> for FollowedJob {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, rm: &Rm) -> Result<Self, Refusal> {
        #[derive(Deserialize)]
        struct Named {
            job: String,
        }
        let Path(Named { job }) = Path::from_request_parts(parts, rm).await.map_err(bad_request)?;
        Ok(Self::open(rm, Permit::from_request_parts(parts, rm).await?, &job).await?)
    }
}
