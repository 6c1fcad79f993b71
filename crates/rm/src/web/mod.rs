//! What the RM serves over HTTP: the web UI with its API, YARN's REST API, and metrics.

mod api;
mod app_filter;
mod assets;
mod metrics;
mod overview;
mod rest;
mod sessions;

use axum::extract::{DefaultBodyLimit, FromRequestParts, Path, Query};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{from_fn, from_fn_with_state, map_response};
use axum::response::{Redirect, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use mr_core::ids::JobId;
use mr_http::Refusal;
use mr_proto::JobReport;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::watch::Receiver;
use tonic::Status;

use crate::history::Record;
use crate::rm::Rm;
use crate::web_ui::{SIGN_IN_PATH, job_url};

/// The longest is a token.
const MAX_BODY_BYTES: usize = 16 << 10;
/// With Trusted Types, a browser refuses to turn any string into markup.
const POLICY: &str = "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'self'; require-trusted-types-for 'script'";

type Answer = Result<Json<Value>, Refusal>;

pub fn routes(rm: Rm) -> Router {
    let guard = || from_fn_with_state(rm.clone(), sessions::require_sign_in);
    let api = api::routes()
        .layer(guard())
        .route("/api/session", post(sessions::sign_in).delete(sessions::sign_out))
        .layer(map_response(without_challenge));
    rest::routes()
        .route("/metrics", get(metrics::read))
        .layer(guard())
        .merge(api)
        .merge(assets::routes())
        .route("/", get(Redirect::temporary("/cluster")))
        .route(SIGN_IN_PATH, get(sessions::follow_link).head(async || ()))
        .fallback(async || Refusal::from(Status::not_found("there is no such page\nhint: start at /cluster")))
        .layer(from_fn(sessions::refuse_other_sites))
        .layer(map_response(harden))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(rm)
}

async fn harden(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// The pages have a form, and the browser's own dialog must not come before it.
async fn without_challenge(mut response: Response) -> Response {
    response.headers_mut().remove(header::WWW_AUTHENTICATE);
    response
}

fn bad_request(message: impl ToString) -> Refusal {
    Status::invalid_argument(message.to_string()).into()
}

/// For a body that could not be read or parsed.
fn bad_body(status: StatusCode, cause: String) -> Refusal {
    match status {
        StatusCode::PAYLOAD_TOO_LARGE => {
            bad_request(format!("the request's body is over {MAX_BODY_BYTES} bytes"))
        }
        _ => bad_request(cause),
    }
}

/// A query string, refused in our shape.
struct Asked<T>(T);

impl<T: DeserializeOwned> FromRequestParts<Rm> for Asked<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &Rm) -> Result<Self, Refusal> {
        Query::try_from_uri(&parts.uri)
            .map(|Query(asked)| Self(asked))
            .map_err(|error| bad_request(error.body_text()))
    }
}

/// The job that a route's `{job}` names, as it is now.
struct Job {
    id: JobId,
    report: JobReport,
    record: Receiver<Record>,
}

impl FromRequestParts<Rm> for Job {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, rm: &Rm) -> Result<Self, Refusal> {
        #[derive(Deserialize)]
        struct Named {
            job: String,
        }
        let Path(Named { job }) = Path::from_request_parts(parts, rm).await.map_err(bad_request)?;
        let id = job.parse().map_err(bad_request)?;
        let mut record = rm.follow(id).await?;
        Ok(Self { id, report: crate::reports::report_with_usage(rm, id, &mut record), record })
    }
}
