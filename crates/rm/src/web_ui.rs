//! Where the web UI is, and the links that sign in to it once.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Mutex;

use anyhow::{Result, ensure};
use axum::extract::OriginalUri;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Uri, header};
use mr_core::Millis;
use mr_core::ids::JobId;
use mr_core::properties::WEB_URL;
use mr_http::Listener;
use subtle::ConstantTimeEq;
use uuid::Uuid;

use crate::access::Caller;

pub const SIGN_IN_PATH: &str = "/cluster/sign-in";
const LINK_LIFE: Millis = 10 * 60 * 1000;
/// Past this many unused links, the oldest stops working.
const MAX_LINKS: usize = 100;

pub struct WebUi {
    pub scheme: &'static str,
    pub http: SocketAddr,
    grpc: SocketAddr,
    configured: Option<String>,
    pub sign_in_links: SignInLinks,
}

pub fn job_url(origin: &str, job: &str) -> String {
    format!("{origin}/cluster/app/{job}")
}

impl WebUi {
    pub fn new(http: &Listener, grpc: SocketAddr, configured: Option<String>) -> Result<Self> {
        let configured = configured.map(|url| url.trim_end_matches('/').to_owned());
        if let Some(url) = &configured {
            let is_origin = |uri: Uri| {
                matches!(uri.scheme_str(), Some("http" | "https"))
                    && uri.path() == "/"
                    && uri.query().is_none()
            };
            ensure!(
                url.parse().is_ok_and(is_origin),
                "{} cannot be {url:?}\nhint: write a scheme, a host and no path, such as https://mr.example.com:8088",
                WEB_URL.key()
            );
        }
        Ok(Self {
            scheme: http.scheme(),
            http: http.address,
            grpc,
            configured,
            sign_in_links: Default::default(),
        })
    }

    /// Only the caller knows a name by which it reaches this machine.
    pub fn origin_for_call<T>(&self, request: &tonic::Request<T>) -> String {
        let dialled = request.extensions().get::<OriginalUri>().and_then(|uri| uri.host());
        self.origin(dialled.and_then(|host| on_same_host(host, self.grpc, self.http)))
    }

    /// What the reader of a page would pass as `--rm`.
    pub fn rm_for_page(&self, headers: &HeaderMap) -> String {
        let reached = host_of(headers).and_then(|host| on_same_host(host.host(), self.http, self.grpc));
        reached.unwrap_or_else(|| self.grpc.to_string())
    }

    pub fn origin_for_page(&self, headers: &HeaderMap) -> String {
        self.origin(host_of(headers).map(|host| host.to_string()))
    }

    /// For a standby, which sends people here. `host` is this machine's name.
    pub fn origin_for_others(&self, host: &str) -> String {
        self.origin(self.http.ip().is_unspecified().then(|| format!("{host}:{}", self.http.port())))
    }

    fn origin(&self, reached_at: Option<String>) -> String {
        let address = reached_at.unwrap_or_else(|| self.http.to_string());
        self.configured.clone().unwrap_or_else(|| format!("{}://{address}", self.scheme))
    }
}

/// The address of `other`, if the name by which a caller reached `reached` leads to it too.
fn on_same_host(host: &str, reached: SocketAddr, other: SocketAddr) -> Option<String> {
    (other.ip().is_unspecified() || other.ip() == reached.ip()).then(|| format!("{host}:{}", other.port()))
}

pub fn host_of(headers: &HeaderMap) -> Option<Authority> {
    headers.get(header::HOST)?.as_bytes().try_into().ok()
}

struct Link {
    code: String,
    caller: Caller,
    job: Option<JobId>,
    expires: Millis,
}

#[derive(Default)]
pub struct SignInLinks(Mutex<VecDeque<Link>>);

impl SignInLinks {
    /// The path of a new link.
    pub fn issue(&self, caller: Caller, job: Option<JobId>, now: Millis) -> String {
        let code = Uuid::new_v4().simple().to_string();
        let mut links = self.0.lock().expect("nothing panics under this lock");
        links.push_front(Link { code: code.clone(), caller, job, expires: now + LINK_LIFE });
        links.truncate(MAX_LINKS);
        format!("{SIGN_IN_PATH}?code={code}")
    }

    /// Who asked for the link and the page that it leads to, if it still works. Then it never does again.
    pub fn redeem(&self, code: &str, now: Millis) -> Option<(Caller, String)> {
        let mut links = self.0.lock().expect("nothing panics under this lock");
        let at = links.iter().position(|link| link.code.as_bytes().ct_eq(code.as_bytes()).into())?;
        let link = links.remove(at).filter(|link| now < link.expires)?;
        Some((link.caller, link.job.map_or_else(|| "/cluster".into(), |job| job_url("", &job.to_string()))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_works_once_in_time_and_while_it_is_among_the_latest() {
        let links = SignInLinks::default();
        let paths: Vec<_> = (0..=MAX_LINKS).map(|_| links.issue(Caller::Cluster, None, 0)).collect();
        let code = |number: usize| paths[number].split_once('=').unwrap().1;
        let last = LINK_LIFE - 1;
        let tries = [(code(1), last), (code(1), last), (code(2), LINK_LIFE), (code(0), last), ("", last)];
        assert_eq!(
            tries.map(|(code, now)| links.redeem(code, now).is_some()),
            [true, false, false, false, false]
        );
    }
}
