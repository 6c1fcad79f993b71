//! Who may look and act. A session is a signed cookie, so it outlasts a restart of the RM.

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderName, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use headers::{Cookie, HeaderMapExt};
use mr_core::Millis;
use mr_http::{Refusal, require_token};
use mr_os::process::now;
use mr_rpc::token::Token;
use serde::Deserialize;
use serde_json::json;
use subtle::ConstantTimeEq;
use tonic::Status;

use super::requests::{Query, bad_body};
use crate::rm::Rm;
use crate::web_ui::host_of;

const SESSION_LIFE: Millis = 7 * 24 * 3600 * 1000;

fn session(token: &Token, expires: Millis) -> String {
    format!("{expires}.{}", hex::encode(token.derive(&format!("a web session until {expires}"))))
}

fn is_session(token: &Token, presented: &str, now: Millis) -> bool {
    let expires = presented.split_once('.').and_then(|(expires, _)| expires.parse().ok());
    expires.is_some_and(|expires| {
        now < expires && bool::from(session(token, expires).as_bytes().ct_eq(presented.as_bytes()))
    })
}

/// Browsers share cookies between the ports of a host, where there may be several clusters.
fn cookie_name(token: &Token) -> String {
    format!("mr-session-{}", hex::encode(&token.derive("the name of the cookie")[..2]))
}

fn set_cookie(rm: &Rm, headers: &HeaderMap, life: Millis) -> [(HeaderName, String); 1] {
    let (name, value) = (cookie_name(&rm.token), session(&rm.token, now() + life));
    let secure = if rm.web_ui.origin_for_page(headers).starts_with("https:") { "; Secure" } else { "" };
    [(
        header::SET_COOKIE,
        format!("{name}={value}; Max-Age={}; Path=/; HttpOnly; SameSite=Lax{secure}", life / 1000),
    )]
}

pub async fn require_sign_in(
    State(rm): State<Rm>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let cookies = request.headers().typed_get::<Cookie>();
    let presented = cookies.as_ref().and_then(|cookies| cookies.get(&cookie_name(&rm.token)));
    if !presented.is_some_and(|presented| is_session(&rm.token, presented, now())) {
        require_token(&rm.token, request.headers())?;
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
    if !rm.token.matches(form.token.trim().as_bytes()) {
        return Err(Status::unauthenticated(
            "the token is wrong\nhint: `mr-client ui` prints a link that signs you in",
        )
        .into());
    }
    Ok((set_cookie(&rm, &headers, SESSION_LIFE), Json(json!({}))))
}

pub async fn sign_out(State(rm): State<Rm>, headers: HeaderMap) -> impl IntoResponse {
    (set_cookie(&rm, &headers, 0), Json(json!({})))
}

#[derive(Deserialize)]
pub struct Link {
    code: String,
}

pub async fn follow_link(State(rm): State<Rm>, headers: HeaderMap, Query(link): Query<Link>) -> Response {
    match rm.web_ui.sign_in_links.redeem(&link.code, rm.clock.now()) {
        Some(page) => (set_cookie(&rm, &headers, SESSION_LIFE), Redirect::to(&page)).into_response(),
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
        let good = session(&token, 10);
        assert!(is_session(&token, &good, 9));
        assert!(!is_session(&token, &good, 10) && !is_session(&other, &good, 9));
        assert!(!is_session(&token, &good.replacen("10.", "99.", 1), 9) && !is_session(&token, "", 9));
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
