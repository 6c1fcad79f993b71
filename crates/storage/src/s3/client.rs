//! One request to a bucket: signed, given up on silence but never on length, and tried again.
//!
//! `object_store` only signs and finds keys. Its own calls time out whole requests, and cannot name every key.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use mr_core::container_env::ContainerEnv;
use mr_core::properties::{Properties, S3_ENDPOINT, S3_REGION};
use mr_core::text::one_line;
use object_store::aws::{AwsAuthorizer, AwsCredentialProvider};
use object_store::client::HttpRequest;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::HeaderMap;
use reqwest::{Body, Method, NoProxy, Proxy};
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, watch};

use super::access::{Access, is_name};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// A service that has never answered is more likely misspelt than away.
const FIRST_CONTACT: Limits = Limits { retrying: Duration::from_secs(4), silence: Duration::from_secs(20) };
const KNOWN_SERVICE: Limits = Limits { retrying: Duration::from_secs(300), silence: Duration::from_secs(60) };
const MAX_PAUSE: Duration = Duration::from_secs(4);
/// A body is sent in such pieces, each of which shows that the request is alive.
const PIECE_BYTES: usize = 64 << 10;
/// Far above a range or a page of a listing.
const MAX_ANSWER_BYTES: usize = 64 << 20;
const MAX_CACHED_CLIENTS: usize = 64;
const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const IN_PATH: &AsciiSet = &IN_QUERY.remove(b'/');

struct Limits {
    /// How long a request is tried again.
    retrying: Duration,
    /// How long its first try may be silent.
    silence: Duration,
}

pub(super) type Headers = Vec<(&'static str, String)>;

pub(super) struct Client {
    pub access: Arc<Access>,
    http: reqwest::Client,
    keys: Option<AwsCredentialProvider>,
    /// S3 corrects a wrong one.
    region: watch::Sender<String>,
    has_answered: AtomicBool,
}

#[derive(Default)]
pub(super) struct Request<'a> {
    pub method: Method,
    pub key: &'a str,
    pub query: Vec<(&'a str, &'a str)>,
    pub headers: Headers,
    pub body: Bytes,
}

pub(super) struct Answer {
    status: u16,
    headers: HeaderMap,
    pub body: Bytes,
}

/// Of the service's answer only the code is kept: the rest may quote keys.
#[derive(Debug, thiserror::Error)]
struct Refusal {
    service: String,
    status: u16,
    code: String,
}

#[derive(serde::Deserialize)]
struct ErrorBody {
    #[serde(default, rename = "Code")]
    code: String,
}

impl Answer {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    /// Of the object that a HEAD asked about.
    pub fn len(&self) -> Result<u64> {
        self.header("content-length").parse().ok().with_context(not_s3)
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        // A web server's page would pass for an empty listing.
        let is_page =
            self.header("content-type").starts_with("text/html") && !self.body.starts_with(b"<?xml");
        quick_xml::de::from_reader(&*self.body).ok().filter(|_| !is_page).with_context(not_s3)
    }
}

fn not_s3() -> String {
    format!("the answer is not that of S3\nhint: check {}", S3_ENDPOINT.key())
}

impl Client {
    /// Contacts nothing yet. Callers with the same settings share their connections.
    pub fn of(bucket: &str, settings: &Properties) -> Result<Arc<Self>> {
        static CLIENTS: Mutex<BTreeMap<Arc<Access>, Arc<Client>>> = Mutex::new(BTreeMap::new());
        let access = Arc::new(Access::decide(
            bucket,
            settings,
            mr_os::node_variables::for_s3(),
            dirs::home_dir().as_deref(),
        )?);
        let mut clients = CLIENTS.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(client) = clients.get(&access) {
            return Ok(client.clone());
        }
        if clients.len() >= MAX_CACHED_CLIENTS {
            clients.clear();
        }
        let mut http = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        if let Some((url, but)) = &access.proxy {
            let proxy = Proxy::all(url)
                .ok()
                .context("the proxy is not a URL\nhint: check HTTPS_PROXY and HTTP_PROXY")?;
            http = http.proxy(proxy.no_proxy(NoProxy::from_string(but)));
        } else if access.endpoint.as_ref().is_some_and(|url| url.starts_with("http://")) {
            // To load the system's certificates takes longer than a small job.
            http = http.tls_certs_only([]);
        }
        let is_later = ContainerEnv::is_later_container();
        let client = Self {
            http: http.http1_only().connect_timeout(CONNECT_TIMEOUT).build()?,
            keys: access.keys()?,
            region: watch::Sender::new(access.region.clone()),
            has_answered: is_later.into(),
            access: access.clone(),
        };
        Ok(clients.entry(access).or_insert(client.into()).clone())
    }

    fn endpoint(&self, region: &str) -> String {
        let given = self.access.endpoint.as_ref().map(|url| url.trim_end_matches('/').into());
        given.unwrap_or_else(|| format!("https://s3.{region}.amazonaws.com"))
    }

    /// A request may be sent twice, which only `complete` must allow for. An error may hold a `Refusal`.
    pub async fn send(&self, request: Request<'_>) -> Result<Answer> {
        ensure!(
            !request.key.split('/').any(|name| matches!(name, "." | "..")),
            "the key {:?} cannot be used\nhint: write it without . or ..",
            request.key
        );
        let limits = || if self.has_answered.load(Relaxed) { KNOWN_SERVICE } else { FIRST_CONTACT };
        let mut silence = limits().silence;
        let (mut pause, mut failing_since) = (Duration::from_millis(50), None);
        loop {
            let (region, activity) = (self.region.borrow().clone(), Arc::new(Notify::new()));
            let service = format!("S3 at {}", self.endpoint(&region).split('/').nth(2).unwrap_or_default());
            let signed = self.sign(&request, &region, activity.clone()).await?;
            let silent = async { while tokio::time::timeout(silence, activity.notified()).await.is_ok() {} };
            let answer = tokio::select! {
                answer = receive(signed, &activity) => answer,
                () = silent => {
                    // On a slow link, what the kernel has buffered may take this long to leave.
                    silence *= 2;
                    Err(anyhow!("it was silent for {} s", silence.as_secs() / 2))
                }
            };
            let error = match answer {
                Err(error) => anyhow!(
                    "{service} does not answer: {}\nhint: check {} or AWS_ENDPOINT_URL; one without TLS starts with http://",
                    error.root_cause(),
                    S3_ENDPOINT.key()
                ),
                Ok(answer) => {
                    let (status, real_region) = (answer.status, answer.header("x-amz-bucket-region"));
                    let code = match (status >= 300 || request.method == Method::POST).then(|| answer.parse())
                    {
                        Some(Ok(ErrorBody { code })) => one_line(&code),
                        // A POST that takes long is answered with 200 at once, and may still end in an error, or in nothing.
                        Some(Err(_)) if status < 300 => "InternalError".into(),
                        _ => String::new(),
                    };
                    // Even a refusal shows that the address is right, if it has a code of S3's.
                    self.has_answered.fetch_or(status >= 300 && !code.is_empty() || status == 404, Relaxed);
                    let refusal = Refusal { service, status, code };
                    let is_elsewhere = matches!(status, 301 | 307 | 400)
                        && is_name(real_region)
                        && !["", &region].contains(&real_region);
                    if status < 300 && refusal.code.is_empty() {
                        self.has_answered.store(true, Relaxed);
                        return Ok(answer);
                    } else if is_elsewhere {
                        self.region.send_replace(real_region.into());
                    } else if !refusal.may_pass() {
                        return Err(refusal.into());
                    }
                    refusal.into()
                }
            };
            let failing = failing_since.get_or_insert_with(Instant::now).elapsed();
            let was_always_silent = !self.has_answered.load(Relaxed) && silence > FIRST_CONTACT.silence;
            if failing > limits().retrying || was_always_silent {
                return Err(error);
            }
            if pause == MAX_PAUSE {
                crate::delays::report_delay(error.to_string().lines().next().unwrap_or_default());
            }
            tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            pause = MAX_PAUSE.min(pause * 2);
        }
    }

    async fn sign(
        &self,
        request: &Request<'_>,
        region: &str,
        activity: Arc<Notify>,
    ) -> Result<reqwest::RequestBuilder> {
        let Request { method, key, query, headers, body } = request;
        let mut url = format!("{}/{}", self.endpoint(region), self.access.bucket);
        if !key.is_empty() {
            url += &format!("/{}", utf8_percent_encode(key, IN_PATH));
        }
        for (at, (name, value)) in query.iter().enumerate() {
            url += &format!(
                "{}{name}={}",
                if at == 0 { '?' } else { '&' },
                utf8_percent_encode(value, IN_QUERY)
            );
        }
        let mut signed = HttpRequest::new(body.clone().into());
        (*signed.method_mut(), *signed.uri_mut()) = (method.clone(), url.parse()?);
        for (name, value) in headers {
            signed.headers_mut().insert(*name, value.parse()?);
        }
        if let Some(keys) = &self.keys {
            // The library's own words may quote the answer of the service that hands out keys.
            let keys = keys.get_credential().await.ok().context(
                "this machine's cloud role gave no keys\nhint: check that it has one, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
            )?;
            AwsAuthorizer::new(&keys, "s3", region).try_authorize(&mut signed, None)?;
        }
        let builder = self.http.request(method.clone(), url).headers(signed.into_parts().0.headers);
        if matches!(*method, Method::GET | Method::HEAD | Method::DELETE) {
            return Ok(builder);
        }
        let (whole, len) = (body.clone(), body.len());
        let pieces = (0..len).step_by(PIECE_BYTES).map(move |start| {
            activity.notify_one();
            std::io::Result::Ok(whole.slice(start..len.min(start + PIECE_BYTES)))
        });
        Ok(builder.header("content-length", len).body(Body::wrap_stream(futures_util::stream::iter(pieces))))
    }
}

async fn receive(request: reqwest::RequestBuilder, activity: &Notify) -> Result<Answer> {
    let mut response = request.send().await?;
    let mut body = Vec::with_capacity(MAX_ANSWER_BYTES.min(response.content_length().unwrap_or(0) as usize));
    while let Some(chunk) = response.chunk().await? {
        activity.notify_one();
        body.extend_from_slice(&chunk);
        ensure!(body.len() <= MAX_ANSWER_BYTES, "its answer has no end");
    }
    Ok(Answer {
        status: response.status().as_u16(),
        headers: std::mem::take(response.headers_mut()),
        body: body.into(),
    })
}

impl Refusal {
    fn may_pass(&self) -> bool {
        matches!(self.status, 408 | 429 | 500 | 502..=504)
            || matches!(&*self.code, "InternalError" | "SlowDown" | "RequestTimeout")
    }
}

/// Takes a refusal with one of these statuses for None.
pub(super) fn unless_status<T>(statuses: &[u16], result: Result<T>) -> Result<Option<T>> {
    let is_expected =
        |refusal: &Refusal| statuses.contains(&refusal.status) && refusal.code != "NoSuchBucket";
    match result {
        Err(error) if error.downcast_ref().is_some_and(is_expected) => Ok(None),
        other => other.map(Some),
    }
}

impl Display for Refusal {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { service, status, code } = self;
        let named = if code.is_empty() { format!("status {status}") } else { code.clone() };
        match (&**code, status) {
            ("NoSuchBucket", _) => {
                write!(f, "{service} has no such bucket\nhint: check its name, or create it")
            }
            ("InvalidObjectState", _) => {
                write!(f, "the object is archived\nhint: restore it first, with `aws s3api restore-object`")
            }
            ("ExpiredToken" | "InvalidToken", _) | (_, 401 | 403) => write!(
                f,
                "{service} refused the credentials ({named})\nhint: check the keys in fs.s3a.*, AWS_* or ~/.aws, and what they may do in this bucket"
            ),
            _ if self.may_pass() => write!(
                f,
                "{service} kept answering {named}\nhint: it is overloaded or broken; try again later"
            ),
            _ => write!(
                f,
                "{service} answered {named}\nhint: check {} and {}",
                S3_ENDPOINT.key(),
                S3_REGION.key()
            ),
        }
    }
}
