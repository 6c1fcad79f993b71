//! What the RM serves over HTTP: the web UI with its API, YARN's REST API, and metrics.

mod api;
mod app_filter;
mod assets;
mod metrics;
mod overview;
mod requests;
mod rest;
mod sessions;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderValue, header};
use axum::middleware::{from_fn, from_fn_with_state, map_response};
use axum::response::{Redirect, Response};
use axum::routing::{get, post};
use mr_http::Refusal;
use tonic::Status;

use crate::rm::Rm;
use crate::web_ui::SIGN_IN_PATH;

/// With Trusted Types, a browser refuses to turn any string into markup.
const POLICY: &str = "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'self'; require-trusted-types-for 'script'";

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
        .layer(map_response(add_security_headers))
        .layer(DefaultBodyLimit::max(requests::MAX_BODY_BYTES))
        .with_state(rm)
}

async fn add_security_headers(mut response: Response) -> Response {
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
