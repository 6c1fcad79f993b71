//! The few requests that jobs make of a bucket, with errors fit to show.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use mr_core::location::Location;
use mr_core::properties::{Properties, S3_ENDPOINT, S3_REGION};
use mr_core::text::one_line;
use object_store::aws::AmazonS3;
use object_store::client::HttpError;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::{Error, ListResult, ObjectStore, ObjectStoreExt};

/// The most names in one listing.
const MAX_LISTED: usize = 1_000_000;

#[derive(Clone)]
pub(crate) struct Bucket {
    name: String,
    pub client: Arc<AmazonS3>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Depth {
    Children,
    All,
}

impl Bucket {
    pub fn open(name: &str, key: &str, settings: &Properties) -> Result<(Self, Path)> {
        let key = Path::parse(key).ok().with_context(|| {
            format!(
                "the key {key:?} cannot be used\nhint: write it without //, . or .. or control characters"
            )
        })?;
        Ok((Self { name: name.into(), client: super::client(name, settings)? }, key))
    }

    pub fn location(&self, key: &Path) -> Location {
        Location::S3 { bucket: self.name.clone(), key: key.to_string() }
    }

    /// An object that only marks `folder` as one is listed under the folder's own key.
    pub async fn list(&self, folder: &Path, depth: Depth) -> Result<ListResult> {
        let prefix = (!folder.as_ref().is_empty()).then(|| format!("{folder}/"));
        self.list_by_prefix(prefix.as_deref(), depth).await
    }

    pub async fn list_by_prefix(&self, prefix: Option<&str>, depth: Depth) -> Result<ListResult> {
        let page = async |page_token| {
            let delimiter = (depth == Depth::Children).then(|| "/".into());
            let options = PaginatedListOptions { delimiter, page_token, ..Default::default() };
            self.client.list_paginated(prefix, options).await.map_err(explain)
        };
        let first = page(None).await?;
        let (mut all, mut token) = (first.result, first.page_token);
        while token.as_ref().is_some_and(|token| !token.is_empty()) {
            let next = page(token).await?;
            token = next.page_token;
            all.objects.extend(next.result.objects);
            all.common_prefixes.extend(next.result.common_prefixes);
            ensure!(
                all.objects.len() + all.common_prefixes.len() <= MAX_LISTED,
                "{} holds over {MAX_LISTED} names\nhint: name a smaller folder",
                self.location(&Path::parse(prefix.unwrap_or_default())?)
            );
        }
        Ok(all)
    }

    pub async fn has_keys_below(&self, folder: &Path) -> Result<bool> {
        let options = PaginatedListOptions { max_keys: Some(1), ..Default::default() };
        let page = self.client.list_paginated(Some(&format!("{folder}/")), options).await.map_err(explain)?;
        Ok(!page.result.objects.is_empty() || page.page_token.is_some_and(|token| !token.is_empty()))
    }

    pub async fn keys_below(&self, folder: &Path) -> Result<Vec<Path>> {
        let objects = self.list(folder, Depth::All).await?.objects;
        Ok(objects.into_iter().map(|object| object.location).filter(|key| key != folder).collect())
    }

    pub async fn read(&self, key: &Path) -> Result<Option<String>> {
        let bytes = found(async { self.client.get(key).await?.bytes().await }.await)?;
        Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into()))
    }

    pub async fn write(&self, key: &Path, text: String) -> Result<()> {
        self.client.put(key, text.into()).await.map(drop).map_err(explain)
    }

    pub async fn delete(&self, keys: Vec<Path>) -> Result<()> {
        let deleted = self.client.delete_stream(stream::iter(keys).map(Ok).boxed());
        deleted.map(found).try_for_each(async |_| Ok(())).await
    }
}

pub(crate) fn found<T>(result: object_store::Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::NotFound { .. }) => Ok(None),
        other => other.map(Some).map_err(explain),
    }
}

/// Says what to do about it. Of the service's answer only the code is kept: the rest may quote keys.
pub fn explain(error: Error) -> anyhow::Error {
    let text = error.to_string();
    let code = text.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<')).map(|(code, _)| code);
    let url = text.split([' ', '?']).find(|word| word.starts_with("http") && word.contains("://"));
    let service = url.map_or("S3".into(), |url| format!("S3 at {}", url.split('/').nth(2).unwrap_or(url)));
    let causes = || std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
    let (endpoint, region) = (S3_ENDPOINT.key(), S3_REGION.key());
    if causes().any(|cause| cause.is::<HttpError>()) {
        let cause = causes().last().map(ToString::to_string).unwrap_or_default();
        return anyhow!(
            "{service} does not answer: {cause}\nhint: check {endpoint} or AWS_ENDPOINT_URL; one without TLS starts with http://"
        );
    }
    let is_refusal = text.contains("403 Forbidden") || text.contains("401 Unauthorized");
    match code {
        Some("NoSuchBucket") => anyhow!("{service} has no such bucket\nhint: check its name, or create it"),
        _ if is_refusal || matches!(code, Some("ExpiredToken" | "InvalidToken")) => anyhow!(
            "{service} refused the credentials ({})\nhint: check the keys in fs.s3a.* or AWS_*, and what they may do in this bucket",
            one_line(code.unwrap_or("access denied"))
        ),
        Some(code) => anyhow!("{service} answered {}\nhint: check {endpoint} and {region}", one_line(code)),
        None => {
            let before_body = text.split(['<', '{', '\n']).next().unwrap_or_default();
            anyhow!("{}\nhint: check {endpoint} and {region}", one_line(before_body))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_service_quotes_is_not_shown() {
        for status in ["403 Forbidden", "400 Bad Request"] {
            let answer =
                format!("GET http://host:1/b?x - {status}: <Error><Code>Odd</Code><Token>hush</Token>");
            let shown = format!("{:#}", explain(Error::Generic { store: "S3", source: answer.into() }));
            assert!(shown.contains("host:1") && shown.contains("Odd") && !shown.contains("hush"), "{shown}");
        }
    }
}
