//! Where the web UI is, as each caller would reach it.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use axum::extract::OriginalUri;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Uri, header};
use mr_core::properties::WEB_URL;
use mr_http::Listener;

pub struct WebUi {
    pub scheme: &'static str,
    pub http: SocketAddr,
    grpc: SocketAddr,
    configured: Option<String>,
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
        Ok(Self { scheme: http.scheme(), http: http.address, grpc, configured })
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
