//! Reaching S3: where it is, with which keys, and from threads that are not async.

mod bucket;
mod claim;
mod listing;
mod open_uploads;
mod reading;
mod staging;
mod upload;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use mr_core::layout::ContainerEnv;
use mr_core::node_variables;
use mr_core::properties::kinds::Text;
use mr_core::properties::{
    Properties, Property, S3_ACCESS_KEY, S3_ENCRYPTION, S3_ENCRYPTION_KEY, S3_ENDPOINT,
    S3_INSTANCE_CREDENTIALS, S3_REGION, S3_SECRET_KEY, S3_SESSION_TOKEN, bucket_key,
};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::{BackoffConfig, ClientOptions, RetryConfig};
use tokio::runtime::Runtime;
use url::Url;

pub(crate) use bucket::{Bucket, explain};
pub(crate) use reading::Reader;
pub(crate) use staging::Uploads;
pub(crate) use upload::Upload;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// For a whole request, which is why objects are read in ranges and written in parts.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// A request that fails is repeated so often, within about five seconds of pauses.
const RETRIES: usize = 6;
const MAX_PAUSE: Duration = Duration::from_secs(1);
const MAX_CACHED_CLIENTS: usize = 64;
/// Settings of Hadoop's S3 client that decide who may read what is written, or the way that it takes. Each
/// is given without `fs.s3a.`, and with a value that changes nothing.
const UNSUPPORTED: [(&str, &str); 5] = [
    ("acl.default", "Private"),
    ("assumed.role.arn", ""),
    ("create.storage.class", "standard"),
    ("encryption.context", ""),
    ("proxy.host", ""),
];

/// Started by its first use, so that a job without S3 pays nothing.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(2).thread_name("s3").enable_all().build().expect("two threads can be started")
});

/// For plain threads and those of `spawn_blocking`. Async code awaits the future itself.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(future)
}

/// Contacts nothing yet. Callers with the same settings share their connections.
pub fn client(bucket: &str, settings: &Properties) -> Result<Arc<AmazonS3>> {
    static CLIENTS: Mutex<BTreeMap<Access, Arc<AmazonS3>>> = Mutex::new(BTreeMap::new());
    let variables = node_variables::for_s3();
    let access = Access::decide(bucket, settings, |name| variables.get(name).cloned())?;
    let mut clients = CLIENTS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(client) = clients.get(&access) {
        return Ok(client.clone());
    }
    if clients.len() >= MAX_CACHED_CLIENTS {
        clients.clear();
    }
    let client = Arc::new(access.build()?);
    clients.insert(access, client.clone());
    Ok(client)
}

/// Not `Debug`, as it holds secrets.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Access {
    bucket: String,
    endpoint: Option<String>,
    region: String,
    credentials: Credentials,
    /// As the header names it.
    encryption: Option<&'static str>,
    kms_key: Option<String>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Credentials {
    Keys { id: String, secret: String, token: Option<String> },
    Instance,
}

impl Access {
    fn decide(bucket: &str, settings: &Properties, env: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let clean = |text: String| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
        let env = |name| env(name).and_then(clean);
        let of_bucket = |key: &str| settings.text(&bucket_key(key, bucket));
        let set = |property: &Property<Text>| {
            let mut keys = [property.key()].into_iter().chain(property.definition.old_keys.iter().copied());
            clean(keys.find_map(of_bucket).map_or_else(|| settings.get(property), Into::into))
        };
        for (name, harmless) in UNSUPPORTED {
            let key = format!("fs.s3a.{name}");
            let value = of_bucket(&key).or(settings.text(&key)).unwrap_or_default().trim();
            ensure!(
                value.is_empty() || value.eq_ignore_ascii_case(harmless),
                "{key} is set for s3://{bucket}, and mr cannot obey it\n\
                 hint: set it to nothing, and use the bucket's own policy, the role's keys or HTTPS_PROXY instead"
            );
        }
        let encryption = match set(&S3_ENCRYPTION).map(|name| name.to_ascii_uppercase()).as_deref() {
            None => None,
            Some("AES256" | "SSE-S3") => Some("AES256"),
            Some("SSE-KMS") => Some("aws:kms"),
            Some("DSSE-KMS") => Some("aws:kms:dsse"),
            Some(_) => anyhow::bail!(
                "{} is set for s3://{bucket} to what mr cannot obey\nhint: use AES256, SSE-KMS or DSSE-KMS",
                S3_ENCRYPTION.key()
            ),
        };
        let kms_key = set(&S3_ENCRYPTION_KEY);
        ensure!(
            kms_key.is_none() || encryption.is_some(),
            "{} is set for s3://{bucket}, but not {}\nhint: set that to SSE-KMS",
            S3_ENCRYPTION_KEY.key(),
            S3_ENCRYPTION.key()
        );
        ensure!(
            is_name(bucket) && bucket.starts_with(|c: char| c.is_ascii_alphanumeric()),
            "that is not the name of a bucket\nhint: write s3://BUCKET/KEY, with no keys, port or glob in BUCKET"
        );

        // All from one source: a key of one and a token of the other never belong together.
        let keys = match [&S3_ACCESS_KEY, &S3_SECRET_KEY, &S3_SESSION_TOKEN].map(set) {
            [None, None, _] => ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"].map(env),
            keys => keys,
        };
        ensure!(
            keys.iter().flatten().all(|key| !key.contains(char::is_control)),
            "an S3 key holds a line break or another control character\nhint: copy it again"
        );
        let credentials = match keys {
            [Some(id), Some(secret), token] => Credentials::Keys { id, secret, token },
            [None, None, _] if settings.get(&S3_INSTANCE_CREDENTIALS) => Credentials::Instance,
            [None, None, _] => {
                return Err(no_credentials(bucket, std::env::var_os(ContainerEnv::CONTAINER).is_some()));
            }
            _ => anyhow::bail!(
                "only one of the two S3 keys is set\nhint: set both {} and {}, or both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
                S3_ACCESS_KEY.key(),
                S3_SECRET_KEY.key()
            ),
        };

        let region = set(&S3_REGION).or_else(|| env("AWS_REGION")).or_else(|| env("AWS_DEFAULT_REGION"));
        let region = region.unwrap_or_else(|| "us-east-1".into());
        ensure!(is_name(&region), "{region:?} is not an S3 region\nhint: write one such as eu-west-1");
        let endpoint =
            set(&S3_ENDPOINT).or_else(|| env("AWS_ENDPOINT_URL_S3")).or_else(|| env("AWS_ENDPOINT_URL"));
        let endpoint = endpoint.map(|typed| endpoint_url(&typed)).transpose()?;
        Ok(Self { bucket: bucket.into(), endpoint, region, credentials, encryption, kms_key })
    }

    fn build(&self) -> Result<AmazonS3> {
        let is_plain = self.endpoint.as_ref().is_some_and(|url| url.starts_with("http://"));
        let retry = RetryConfig {
            backoff: BackoffConfig { max_backoff: MAX_PAUSE, ..BackoffConfig::default() },
            max_retries: RETRIES,
            retry_timeout: REQUEST_TIMEOUT / 2,
        };
        let mut builder = match &self.credentials {
            // The environment says which service hands out keys in a container or a pod.
            Credentials::Instance => {
                let variables =
                    node_variables::for_s3().into_iter().filter(|(name, _)| name.starts_with("AWS_"));
                let known = variables
                    .filter_map(|(name, value)| Some((name.to_ascii_lowercase().parse().ok()?, value)));
                known.fold(AmazonS3Builder::new(), |builder, (key, value)| builder.with_config(key, value))
            }
            Credentials::Keys { id, secret, token } => {
                let builder = AmazonS3Builder::new().with_access_key_id(id).with_secret_access_key(secret);
                token.iter().fold(builder, AmazonS3Builder::with_token)
            }
        };
        if let Some(endpoint) = &self.endpoint {
            builder = builder.with_config(object_store::aws::AmazonS3ConfigKey::S3Endpoint, endpoint);
        }
        let headers = [
            ("aws_server_side_encryption", self.encryption),
            ("aws_sse_kms_key_id", self.kms_key.as_deref()),
        ];
        for (key, value) in headers.into_iter().filter_map(|(key, value)| Some((key, value?))) {
            builder = builder.with_config(key.parse()?, value);
        }
        let builder = builder.with_bucket_name(&self.bucket).with_region(&self.region);
        Ok(builder.with_client_options(client_options(is_plain)).with_retry(retry).build()?)
    }
}

fn client_options(is_plain: bool) -> ClientOptions {
    let variables = node_variables::for_s3();
    let either_case = |name: &str| {
        [name.to_ascii_uppercase(), name.into()]
            .iter()
            .find_map(|name| variables.get(name).filter(|text| !text.is_empty()))
    };
    let mut options = ClientOptions::new();
    if let Some(proxy) =
        either_case(if is_plain { "http_proxy" } else { "https_proxy" }).or(either_case("all_proxy"))
    {
        options = either_case("no_proxy")
            .into_iter()
            .fold(options.with_proxy_url(proxy), ClientOptions::with_proxy_excludes);
    }
    options
        .with_allow_http(is_plain)
        .with_no_system_certificates(is_plain)
        .with_connect_timeout(CONNECT_TIMEOUT)
        .with_timeout(REQUEST_TIMEOUT)
}

/// As in Hadoop, a bare host is reached by HTTPS.
fn endpoint_url(typed: &str) -> Result<String> {
    let url = if typed.contains("://") { typed.to_owned() } else { format!("https://{typed}") };
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && url.domain().is_none_or(is_name)
            && !url.as_str().contains(['@', '?', '#'])
    };
    // It is not quoted, as it may hold a password.
    Url::parse(&url).ok().filter(is_plain).map(String::from).ok_or_else(|| {
        anyhow!(
            "the S3 endpoint is not a host or a plain URL\nhint: write it as in https://s3.example.com:9000"
        )
    })
}

fn is_name(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
}

fn no_credentials(bucket: &str, is_on_node: bool) -> anyhow::Error {
    let (keys, opt_in) = ("fs.s3a.access.key and fs.s3a.secret.key", S3_INSTANCE_CREDENTIALS.key());
    let variables = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";
    if is_on_node {
        anyhow!(
            "the cluster's nodes have no credentials for s3://{bucket}, and the client's AWS_* variables do not travel with a job\n\
             hint: pass {keys} with --config FILE, or set {variables} for mr-nm; for the nodes' own cloud role, pass -D {opt_in}=true"
        )
    } else {
        anyhow!(
            "there are no credentials for s3://{bucket}\n\
             hint: set {variables}, or pass {keys} with --config FILE; for this machine's own cloud role, pass -D {opt_in}=true"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENV_KEYS: [(&str, &str); 3] =
        [("AWS_ACCESS_KEY_ID", "id"), ("AWS_SECRET_ACCESS_KEY", "hush"), ("AWS_SESSION_TOKEN", "token")];

    fn decide(settings: &[(&str, &str)], env: &[(&str, &str)]) -> Result<Access, String> {
        let env = |name: &str| env.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
        Access::decide("b", &Properties::new(settings.to_vec()).unwrap(), env)
            .map_err(|error| error.to_string())
    }

    #[test]
    fn a_metadata_service_is_chosen_only_on_request_and_without_keys() {
        let opt_in = [("mr.s3.instance-credentials", "true")];
        assert!(decide(&[], &[("AWS_ACCESS_KEY_ID", " ")]).err().unwrap().contains("no credentials"));
        assert!(decide(&opt_in, &[]).unwrap().credentials == Credentials::Instance);
        assert!(decide(&opt_in, &ENV_KEYS).unwrap().credentials != Credentials::Instance);
        assert!(decide(&opt_in, &ENV_KEYS[..1]).err().unwrap().contains("only one"));
    }

    #[test]
    fn properties_win_and_are_not_mixed_with_variables() {
        let access = decide(&[("fs.s3a.access.key", "a"), ("fs.s3a.secret.key", "b\r\n")], &ENV_KEYS);
        assert!(
            access.unwrap().credentials
                == Credentials::Keys { id: "a".into(), secret: "b".into(), token: None }
        );
    }

    #[test]
    fn a_buckets_own_settings_win_and_encryption_is_obeyed_or_refused() {
        let settings = [
            ("fs.s3a.endpoint", "all"),
            ("fs.s3a.bucket.b.endpoint", "own"),
            ("fs.s3a.bucket.other.acl.default", "PublicRead"),
            ("fs.s3a.bucket.b.server-side-encryption-algorithm", "SSE-KMS"),
            ("fs.s3a.encryption.key", "k"),
        ];
        let access = decide(&settings, &ENV_KEYS).unwrap();
        access.build().unwrap();
        assert_eq!(
            (access.endpoint.as_deref(), access.encryption, access.kms_key.as_deref()),
            (Some("https://own/"), Some("aws:kms"), Some("k"))
        );
        for setting in [
            ("fs.s3a.encryption.algorithm", "CSE-KMS"),
            ("fs.s3a.encryption.key", "k"),
            ("fs.s3a.acl.default", "x"),
        ] {
            assert!(decide(&[setting], &ENV_KEYS).err().unwrap().starts_with(setting.0));
        }
    }

    #[test]
    fn an_endpoint_is_https_unless_spelled_otherwise() {
        assert_eq!(endpoint_url("host:9000").unwrap(), "https://host:9000/");
        assert_eq!(endpoint_url("HTTP://host").unwrap(), "http://host/");
        for typed in ["http://me:hush@host", "ftp://host", "a b", "http://", "host:port", "a{b}"] {
            assert!(!endpoint_url(typed).unwrap_err().to_string().contains("hush"), "{typed}");
        }
    }
}
