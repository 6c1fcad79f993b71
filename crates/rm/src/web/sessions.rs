//! Who makes a request. A session is a signed cookie, so it outlasts a restart of the RM.

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderMap, HeaderName, Method, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use headers::{Cookie, HeaderMapExt};
use mr_core::Millis;
use mr_http::{Refusal, presented_token};
use mr_os::process::now;
use mr_rpc::token::Token;
use serde::Deserialize;
use serde_json::json;
use subtle::ConstantTimeEq;
use tonic::Status;

use super::requests::{Query, bad_body};
use crate::access::{Caller, Permit, Right, identify, right_for};
use crate::rm::Rm;
use crate::web_ui::host_of;

const SESSION_LIFE: Millis = 7 * 24 * 3600 * 1000;

/// `user` is the digest of a user's token, or empty for the cluster's.
fn session(token: &Token, user: &str, expires: Millis) -> String {
    format!(
        "{expires}.{user}.{}",
        hex::encode(token.derive(&format!("a web session of {user:?} until {expires}")))
    )
}

fn user_of_session<'a>(token: &Token, presented: &'a str, now: Millis) -> Option<&'a str> {
    let mut parts = presented.split('.');
    let (expires, user) = (parts.next()?.parse().ok()?, parts.next()?);
    (now < expires && bool::from(session(token, user, expires).as_bytes().ct_eq(presented.as_bytes())))
        .then_some(user)
}

/// Browsers share cookies between the ports of a host, where there may be several clusters.
fn cookie_name(token: &Token) -> String {
    format!("mr-session-{}", hex::encode(&token.derive("the name of the cookie")[..2]))
}

/// With no caller, it signs out.
fn set_cookie(rm: &Rm, headers: &HeaderMap, caller: Option<&Caller>) -> [(HeaderName, String); 1] {
    let (value, life) = match caller {
        Some(Caller::Cluster) => (session(&rm.token, "", now() + SESSION_LIFE), SESSION_LIFE),
        Some(Caller::User(account)) => {
            (session(&rm.token, &account.digest, now() + SESSION_LIFE), SESSION_LIFE)
        }
        Some(Caller::Job(..)) | None => (String::new(), 0),
    };
    let name = cookie_name(&rm.token);
    let secure = if rm.web_ui.origin_for_page(headers).starts_with("https:") { "; Secure" } else { "" };
    [(
        header::SET_COOKIE,
        format!("{name}={value}; Max-Age={}; Path=/; HttpOnly; SameSite=Lax{secure}", life / 1000),
    )]
}

/// A job's token opens nothing over HTTP.
fn holder_of(rm: &Rm, token: &str, call: &str) -> Result<Caller, Status> {
    match identify(rm, token.as_bytes(), call) {
        Ok(Caller::Job(..)) => Err(Status::unauthenticated("the token is wrong: it is a job's")),
        found => found.map_err(|status| Status::unauthenticated(status.message())),
    }
}

fn caller_of(rm: &Rm, headers: &HeaderMap, call: &str) -> Result<Caller, Status> {
    let cookies = headers.typed_get::<Cookie>();
    let cookie = cookies.as_ref().and_then(|cookies| cookies.get(&cookie_name(&rm.token)));
    match (cookie.and_then(|cookie| user_of_session(&rm.token, cookie, now())), presented_token(headers)) {
        (Some(""), _) => Ok(Caller::Cluster),
        (Some(user), Err(_)) => rm.accounts.find(user).map(Caller::User),
        (Some(user), _) if let Ok(account) = rm.accounts.find(user) => Ok(Caller::User(account)),
        (_, token) => holder_of(rm, &token?, call),
    }
}

/// The check in front of every route.
pub async fn guard(State(rm): State<Rm>, mut request: Request, next: Next) -> Result<Response, Refusal> {
    let method = if request.method() == Method::HEAD { &Method::GET } else { request.method() };
    let route = request.extensions().get().map_or("", MatchedPath::as_str);
    let call =
        format!("{method} {}", route.strip_suffix('/').filter(|route| !route.is_empty()).unwrap_or(route));
    let permit =
        |request: &Request, right| Permit::new(caller_of(&rm, request.headers(), &call)?, right, &call);
    match right_for(&call) {
        Some(Right::Open) => {}
        Some(right) => {
            let permit = permit(&request, right)?;
            request.extensions_mut().insert(permit);
        }
        None if request.uri().path().starts_with("/ws/v1/cluster") => {
            permit(&request, Right::Look)?;
            return Err(super::rest::unsupported(request.method(), request.uri()));
        }
        None => return Err(Status::not_found("there is no such page\nhint: start at /cluster").into()),
    }
    Ok(next.run(request).await)
}

/// A browser adds its cookie, or a Basic password that it remembers, to requests that other pages make.
pub async fn refuse_other_sites(request: Request, next: Next) -> Result<Response, Refusal> {
    if !request.method().is_safe() && is_from_another_site(request.headers()) {
        return Err(Status::permission_denied("a page of another site may change nothing here").into());
    }
    Ok(next.run(request).await)
}

/// Browsers send the first header only over HTTPS and to localhost. Programs send neither.
fn is_from_another_site(headers: &HeaderMap) -> bool {
    match (headers.get("sec-fetch-site"), headers.get(header::ORIGIN)) {
        (Some(site), _) => site != "same-origin",
        (None, Some(origin)) => {
            let from = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
            from.zip(host_of(headers)).is_none_or(|((_, from), host)| host != from)
        }
        (None, None) => false,
    }
}

#[derive(Deserialize)]
pub struct Form {
    token: String,
}

pub async fn sign_in(
    State(rm): State<Rm>,
    headers: HeaderMap,
    form: Result<Json<Form>, JsonRejection>,
) -> Result<impl IntoResponse, Refusal> {
    let Json(form) = form.map_err(|error| bad_body(error.status(), error.body_text()))?;
    let caller = holder_of(&rm, form.token.trim(), "POST /api/session").map_err(|status| {
        Status::unauthenticated(format!(
            "{}\nhint: `mr-client ui` prints a link that signs you in",
            status.message()
        ))
    })?;
    Ok((set_cookie(&rm, &headers, Some(&caller)), Json(json!({}))))
}

pub async fn sign_out(State(rm): State<Rm>, headers: HeaderMap) -> impl IntoResponse {
    (set_cookie(&rm, &headers, None), Json(json!({})))
}

#[derive(Deserialize)]
pub struct Link {
    code: String,
}

pub async fn follow_link(State(rm): State<Rm>, headers: HeaderMap, Query(link): Query<Link>) -> Response {
    match rm.sign_in_links.redeem(&link.code, rm.clock.now()) {
        Some((caller, page)) => {
            (set_cookie(&rm, &headers, Some(&caller)), Redirect::to(&page)).into_response()
        }
        None => Redirect::to("/cluster?link=expired").into_response(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_holds_for_its_token_and_until_its_time() {
        let [token, other] =
            ["this cluster's own token", "another cluster's token"].map(|text| Token::new(text, "").unwrap());
        let good = session(&token, "ana", 10);
        assert_eq!(user_of_session(&token, &good, 9), Some("ana"));
        assert_eq!([user_of_session(&token, &good, 10), user_of_session(&other, &good, 9)], [None; 2]);
        for forged in [good.replacen("10.", "99.", 1), good.replacen("ana", "", 1), String::new()] {
            assert_eq!(user_of_session(&token, &forged, 9), None);
        }
    }

    #[test]
    fn another_port_is_another_site() {
        for (name, value, is_other) in [
            ("accept", "*/*", false),
            ("origin", "http://rm:8088", false),
            ("origin", "http://rm:8000", true),
            ("origin", "null", true),
            ("sec-fetch-site", "same-origin", false),
            ("sec-fetch-site", "same-site", true),
        ] {
            let headers = [("host", "rm:8088"), (name, value)]
                .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            assert_eq!(is_from_another_site(&HeaderMap::from_iter(headers)), is_other, "{value}");
        }
    }
}
