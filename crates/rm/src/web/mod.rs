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
use axum::extract::{DefaultBodyLimit, Request};
use axum::http::{HeaderValue, header};
use axum::middleware::{Next, from_fn, from_fn_with_state, map_response};
use axum::response::{Redirect, Response};
use axum::routing::{get, post};

use crate::rm::Rm;
use crate::sign_in_links::SIGN_IN_PATH;

/// With Trusted Types, a browser refuses to turn any string into markup.
const POLICY: &str = "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'self'; require-trusted-types-for 'script'";

pub fn routes(rm: Rm) -> Router {
    rest::routes()
        .route("/metrics", get(metrics::read))
        .merge(api::routes())
        .route("/api/session", post(sessions::sign_in).delete(sessions::sign_out))
        .merge(assets::routes())
        .route("/", get(Redirect::temporary("/cluster")))
        .route(SIGN_IN_PATH, get(sessions::follow_link).head(async || ()))
        .layer(from_fn_with_state(rm.clone(), sessions::guard))
        .layer(from_fn(without_challenge))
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
async fn without_challenge(request: Request, next: Next) -> Response {
    let (is_from_page, mut response) = (request.uri().path().starts_with("/api/"), next.run(request).await);
    if is_from_page {
        response.headers_mut().remove(header::WWW_AUTHENTICATE);
    }
    response
}
