//! Where a bucket is, and with which keys it is reached.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use mr_core::container_env::ContainerEnv;
use mr_core::properties::kinds::Text;
use mr_core::properties::{
    Properties, Property, S3_ACCESS_KEY, S3_CREDENTIALS_PROVIDER, S3_ENCRYPTION, S3_ENCRYPTION_KEY,
    S3_ENDPOINT, S3_INSTANCE_CREDENTIALS, S3_PART_SIZE, S3_REGION, S3_SECRET_KEY, S3_SESSION_TOKEN,
    bucket_key,
};
use object_store::aws::{AmazonS3Builder, AwsCredential, AwsCredentialProvider};
use object_store::{ClientOptions, StaticCredentialProvider};
use url::Url;

use super::profile::Profile;

const ANONYMOUS: &str = "AnonymousAWSCredentialsProvider";
/// Settings of Hadoop's S3 client that decide who may read what is written, or the way that it takes. Each
/// is given without `fs.s3a.`, and with a value that changes nothing.
const UNSUPPORTED: [(&str, &str); 5] = [
    ("acl.default", "Private"),
    ("assumed.role.arn", ""),
    ("create.storage.class", "standard"),
    ("encryption.context", ""),
    ("proxy.host", ""),
];

/// Not `Debug`, as it holds secrets.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Access {
    pub bucket: String,
    pub endpoint: Option<String>,
    pub region: String,
    credentials: Credentials,
    /// As the header names it.
    pub encryption: Option<&'static str>,
    pub kms_key: Option<String>,
    /// With the hosts that are reached without it.
    pub proxy: Option<(String, String)>,
    pub part_bytes: usize,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Credentials {
    Keys {
        id: String,
        secret: String,
        token: Option<String>,
    },
    /// With the variables that say which service hands out keys in a container or a pod.
    Instance(BTreeMap<String, String>),
    Anonymous,
}

impl Access {
    pub fn decide(
        bucket: &str,
        settings: &Properties,
        variables: BTreeMap<String, String>,
        home: Option<&Path>,
    ) -> Result<Self> {
        let clean = |text: String| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
        let env = |name: &str| variables.get(name).cloned().and_then(clean);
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
        // Hadoop tries the classes in turn.
        let providers = set(&S3_CREDENTIALS_PROVIDER).unwrap_or_default();
        let is_anonymous = providers.ends_with(ANONYMOUS);
        // A profile counts only as a whole, so that its endpoint never gets keys that are not its own.
        let uses_profile =
            keys[..2] == [None, None] && !is_anonymous && !settings.get(&S3_INSTANCE_CREDENTIALS);
        let profile = uses_profile.then(|| Profile::read(home, env)).transpose()?;
        let keys = profile.as_ref().map_or(Ok(keys), Profile::keys)?;
        let of_profile = |key: &str| profile.as_ref()?.get(key);
        ensure!(
            keys.iter().flatten().all(|key| !key.contains(char::is_control)),
            "an S3 key holds a line break or another control character\nhint: copy it again"
        );
        let credentials = match keys {
            _ if is_anonymous && !providers.contains(',') => Credentials::Anonymous,
            [Some(id), Some(secret), token] => Credentials::Keys { id, secret, token },
            [None, None, _] if settings.get(&S3_INSTANCE_CREDENTIALS) => {
                Credentials::Instance(variables.clone())
            }
            [None, None, _] if is_anonymous => Credentials::Anonymous,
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
        let region = region.or_else(|| of_profile("region")).unwrap_or_else(|| "us-east-1".into());
        ensure!(is_name(&region), "{region:?} is not an S3 region\nhint: write one such as eu-west-1");
        let endpoint =
            set(&S3_ENDPOINT).or_else(|| env("AWS_ENDPOINT_URL_S3")).or_else(|| env("AWS_ENDPOINT_URL"));
        ensure!(
            endpoint.is_some() || of_profile("services").is_none(),
            "the AWS profile names its endpoints under `services`, which mr does not read\nhint: set AWS_ENDPOINT_URL"
        );
        let endpoint =
            endpoint.or_else(|| of_profile("endpoint_url")).map(|typed| endpoint_url(&typed)).transpose()?;
        let either_case = |name: &str| env(&name.to_ascii_uppercase()).or_else(|| env(name));
        let is_plain = endpoint.as_ref().is_some_and(|url| url.starts_with("http://"));
        let proxy = either_case(if is_plain { "http_proxy" } else { "https_proxy" })
            .or_else(|| either_case("all_proxy"));
        let proxy = proxy.map(|url| (url, either_case("no_proxy").unwrap_or_default()));
        let part_bytes = settings.get(&S3_PART_SIZE).clamp(5 << 20, 5 << 30) as usize;
        Ok(Self {
            bucket: bucket.into(),
            endpoint,
            region,
            credentials,
            encryption,
            kms_key,
            proxy,
            part_bytes,
        })
    }

    /// None if requests are not signed.
    pub fn keys(&self) -> Result<Option<AwsCredentialProvider>> {
        Ok(match &self.credentials {
            Credentials::Anonymous => None,
            Credentials::Keys { id, secret, token } => {
                let keys =
                    AwsCredential { key_id: id.clone(), secret_key: secret.clone(), token: token.clone() };
                Some(Arc::new(StaticCredentialProvider::new(keys)))
            }
            Credentials::Instance(variables) => {
                let ours = variables.iter().filter(|(name, _)| name.starts_with("AWS_"));
                let known =
                    ours.filter_map(|(name, value)| Some((name.to_ascii_lowercase().parse().ok()?, value)));
                let builder = known
                    .fold(AmazonS3Builder::new(), |builder, (key, value)| builder.with_config(key, value));
                let through =
                    |(url, but): &(_, _)| ClientOptions::new().with_proxy_url(url).with_proxy_excludes(but);
                let builder =
                    builder.with_client_options(self.proxy.as_ref().map(through).unwrap_or_default());
                Some(
                    builder
                        .with_bucket_name(&self.bucket)
                        .with_region(&self.region)
                        .build()?
                        .credentials()
                        .clone(),
                )
            }
        })
    }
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

pub(super) fn is_name(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
}

fn no_credentials(bucket: &str, is_on_node: bool) -> anyhow::Error {
    let (whose, remark, place) = match is_on_node {
        true => (
            "the cluster's nodes have",
            ", and the client's AWS_* variables do not travel with a job",
            " for mr-nm",
        ),
        false => ("there are", "", ""),
    };
    anyhow!(
        "{whose} no credentials for s3://{bucket}{remark}\n\
         hint: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY{place}, or run `aws configure`, or pass fs.s3a.access.key and fs.s3a.secret.key with \
         --config FILE; for the machine's own cloud role, pass -D {}=true; for a public bucket, -D {}={ANONYMOUS}",
        S3_INSTANCE_CREDENTIALS.key(),
        S3_CREDENTIALS_PROVIDER.key()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENV_KEYS: [(&str, &str); 3] =
        [("AWS_ACCESS_KEY_ID", "id"), ("AWS_SECRET_ACCESS_KEY", "hush"), ("AWS_SESSION_TOKEN", "token")];

    fn decide(settings: &[(&str, &str)], env: &[(&str, &str)]) -> Result<Access, String> {
        let env = env.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        Access::decide("b", &Properties::new(settings.to_vec()).unwrap(), env, None)
            .map_err(|error| error.to_string())
    }

    #[test]
    fn a_metadata_service_is_chosen_only_on_request_and_without_keys() {
        let opt_in = [("mr.s3.instance-credentials", "true")];
        assert!(decide(&[], &[("AWS_ACCESS_KEY_ID", " ")]).err().unwrap().contains("no credentials"));
        assert!(matches!(decide(&opt_in, &[]).unwrap().credentials, Credentials::Instance(_)));
        assert!(matches!(decide(&opt_in, &ENV_KEYS).unwrap().credentials, Credentials::Keys { .. }));
        assert!(decide(&opt_in, &ENV_KEYS[..1]).err().unwrap().contains("only one"));
    }

    #[test]
    fn keys_in_the_environment_are_not_used_if_only_anonymous_access_is_asked_for() {
        let is_anonymous = |classes: &str| {
            let access = decide(&[(S3_CREDENTIALS_PROVIDER.key(), classes)], &ENV_KEYS);
            access.unwrap().credentials == Credentials::Anonymous
        };
        assert!(
            is_anonymous(ANONYMOUS)
                && !is_anonymous(&format!("EnvironmentVariableCredentialsProvider,{ANONYMOUS}"))
        );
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
