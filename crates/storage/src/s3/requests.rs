//! The calls of S3 that we use. A key is any text, just as S3 has it.

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use md5::{Digest, Md5};
use quick_xml::escape::escape;
use reqwest::Method;
use serde::Deserialize;

use super::client::{Answer, Client, Headers, Request, unless_status};
use crate::file_system::check_count;
use crate::uploads::reveals_upload;

pub(super) const REQUESTS_AT_ONCE: usize = 16;
const MAX_DELETED_AT_ONCE: usize = 1000;
/// The metadata by which a job, or a copy, knows the objects that it has written.
pub(super) const STAMP: &str = "x-amz-meta-mr-job";

/// What any of the answers that we read may hold.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Page {
    pub contents: Vec<Item>,
    pub common_prefixes: Vec<Item>,
    upload: Vec<Item>,
    part: Vec<Item>,
    error: Vec<Item>,
    upload_id: String,
    encoding_type: String,
    pub is_truncated: bool,
    next_continuation_token: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Item {
    #[serde(alias = "Prefix")]
    pub key: String,
    pub size: u64,
    pub last_modified: String,
    pub e_tag: String,
    upload_id: String,
    code: String,
}

/// A multipart upload that is open. Nothing of it shows until it is completed.
#[derive(Clone)]
pub(super) struct Multipart {
    pub key: String,
    pub id: String,
    /// The etag of each.
    pub parts: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Depth {
    Children,
    All,
}

impl Client {
    pub async fn head(&self, key: &str) -> Result<Option<Answer>> {
        unless_status(&[404], self.send(Request { method: Method::HEAD, key, ..Request::default() }).await)
    }

    pub async fn get(&self, key: &str) -> Result<Option<Answer>> {
        unless_status(&[404], self.send(Request { key, ..Request::default() }).await)
    }

    pub async fn get_text(&self, key: &str) -> Result<Option<String>> {
        Ok(self.get(key).await?.map(|answer| String::from_utf8_lossy(&answer.body).into()))
    }

    pub async fn put(&self, key: &str, text: &str, headers: Headers) -> Result<()> {
        let (headers, body) = (self.with_encryption(headers), text.to_owned().into());
        self.send(Request { method: Method::PUT, key, headers, body, ..Request::default() }).await.map(drop)
    }

    fn with_encryption(&self, mut headers: Headers) -> Headers {
        headers.extend(self.access.encryption.map(|how| ("x-amz-server-side-encryption", how.into())));
        headers.extend(
            self.access.kms_key.clone().map(|key| ("x-amz-server-side-encryption-aws-kms-key-id", key)),
        );
        headers
    }

    /// The next page of the keys that start with `prefix`.
    pub async fn page(&self, prefix: &str, depth: Depth, last: Option<&Page>) -> Result<Page> {
        // XML cannot hold every key.
        let mut query = vec![("list-type", "2"), ("encoding-type", "url"), ("prefix", prefix)];
        query.extend((depth == Depth::Children).then_some(("delimiter", "/")));
        let token = last.map(|last| &*last.next_continuation_token);
        query.extend(token.map(|token| ("continuation-token", token)));
        let mut page: Page = self.send(Request { query, ..Request::default() }).await?.parse()?;
        ensure!(
            !page.is_truncated || page.next_continuation_token != token.unwrap_or_default(),
            "S3 gives a listing with no end"
        );
        for item in
            page.contents.iter_mut().chain(&mut page.common_prefixes).filter(|_| page.encoding_type == "url")
        {
            item.key =
                percent_encoding::percent_decode_str(&item.key.replace('+', " ")).decode_utf8_lossy().into();
        }
        // A task has its node's keys, which open every user's uploads.
        if std::env::var_os(mr_core::container_env::ContainerEnv::CONTAINER).is_some() {
            page.contents.retain(|item| !reveals_upload(prefix, &item.key));
            page.common_prefixes.retain(|item| !reveals_upload(prefix, &item.key));
        }
        Ok(page)
    }

    pub async fn for_each_page(
        &self,
        prefix: &str,
        depth: Depth,
        mut each: impl AsyncFnMut(&mut Page) -> Result<()>,
    ) -> Result<()> {
        let mut last = None;
        while last.as_ref().is_none_or(|last: &Page| last.is_truncated) {
            each(last.insert(self.page(prefix, depth, last.as_ref()).await?)).await?;
        }
        Ok(())
    }

    /// Those of objects, and with `Depth::Children` those of folders too, which end in a slash.
    pub async fn keys(&self, prefix: &str, depth: Depth) -> Result<Vec<String>> {
        let mut keys = Vec::new();
        let collect = async |page: &mut Page| {
            keys.extend(page.contents.drain(..).chain(page.common_prefixes.drain(..)).map(|item| item.key));
            check_count(keys.len(), prefix.as_ref())
        };
        self.for_each_page(prefix, depth, collect).await.map(|()| keys)
    }

    /// What does not exist is no error.
    pub async fn delete(&self, keys: impl IntoIterator<Item = String>) -> Result<()> {
        // A service that read one of the others from XML might take it for another key.
        let fits_xml = |key: &String| !key.contains(char::is_control) && key.trim() == key;
        let (plain, mut singly): (Vec<_>, Vec<_>) = keys.into_iter().partition(fits_xml);
        for batch in plain.chunks(MAX_DELETED_AT_ONCE) {
            if batch.len() == 1 && !batch[0].contains("/.") || !self.delete_at_once(batch).await? {
                singly.extend_from_slice(batch);
            }
        }
        let delete = async |key: String| {
            unless_status(
                &[404],
                self.send(Request { method: Method::DELETE, key: &key, ..Request::default() }).await,
            )
            .map(drop)
        };
        stream::iter(singly).map(delete).buffer_unordered(REQUESTS_AT_ONCE).try_collect().await
    }

    /// False if the service has no such call.
    async fn delete_at_once(&self, keys: &[String]) -> Result<bool> {
        let objects: String =
            keys.iter().map(|key| format!("<Object><Key>{}</Key></Object>", escape(key))).collect();
        let body = Bytes::from(format!("<Delete><Quiet>true</Quiet>{objects}</Delete>"));
        let headers = vec![("content-md5", base64::prelude::BASE64_STANDARD.encode(Md5::digest(&body)))];
        let request = Request { method: Method::POST, key: "", query: vec![("delete", "")], headers, body };
        let Some(answer) = unless_status(&[400, 405, 501], self.send(request).await)? else {
            return Ok(false);
        };
        match answer.parse::<Page>()?.error.iter().find(|error| error.code != "NoSuchKey") {
            Some(Item { key, code, .. }) => {
                bail!("S3 did not delete {key:?} ({code:?})\nhint: check what the keys may do in this bucket")
            }
            None => Ok(true),
        }
    }

    pub async fn has_stamp(&self, key: &str, stamp: &str) -> Result<bool> {
        Ok(self.head(key).await?.is_some_and(|object| object.header(STAMP) == stamp))
    }

    pub async fn start_upload(&self, key: &str, stamp: &str) -> Result<Multipart> {
        let (query, headers) = (vec![("uploads", "")], self.with_encryption(vec![(STAMP, stamp.into())]));
        let page: Page = self
            .send(Request { method: Method::POST, key, query, headers, ..Request::default() })
            .await?
            .parse()?;
        Ok(Multipart { key: key.into(), id: page.upload_id, parts: Vec::new() })
    }

    /// Parts count from 1. Gives the etag.
    pub async fn put_part(&self, key: &str, id: &str, number: usize, body: Bytes) -> Result<String> {
        let number = number.to_string();
        let query = vec![("partNumber", &*number), ("uploadId", id)];
        let answer =
            self.send(Request { method: Method::PUT, key, query, body, ..Request::default() }).await?;
        Some(answer.header("etag").to_owned())
            .filter(|etag| !etag.is_empty())
            .context("S3 gave a part no etag")
    }

    pub async fn complete(&self, Multipart { key, id, parts }: &Multipart, stamp: &str) -> Result<()> {
        let part = |(number, etag)| {
            format!("<Part><ETag>{}</ETag><PartNumber>{number}</PartNumber></Part>", escape(etag))
        };
        let parts: String = (1..).zip(parts).map(part).collect();
        let body = format!("<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>").into();
        let query = vec![("uploadId", &**id)];
        match self.send(Request { method: Method::POST, key, query, body, ..Request::default() }).await {
            // An earlier AM has completed it, or a try whose answer was lost.
            Err(_) if self.has_stamp(key, stamp).await? => Ok(()),
            completed => completed.map(drop),
        }
    }

    pub async fn abort(&self, Multipart { key, id, .. }: &Multipart) -> Result<()> {
        let request =
            Request { method: Method::DELETE, key, query: vec![("uploadId", id)], ..Request::default() };
        unless_status(&[404], self.send(request).await).map(drop)
    }

    /// The first thousand whose keys start with `prefix`, without their parts.
    pub async fn open_uploads(&self, prefix: &str) -> Result<Vec<Multipart>> {
        let page: Page = self
            .send(Request { query: vec![("uploads", ""), ("prefix", prefix)], ..Request::default() })
            .await?
            .parse()?;
        Ok(page
            .upload
            .into_iter()
            .map(|item| Multipart { key: item.key, id: item.upload_id, parts: Vec::new() })
            .collect())
    }

    pub async fn has_parts(&self, Multipart { key, id, .. }: &Multipart) -> Result<bool> {
        let query = vec![("uploadId", &**id), ("max-parts", "1")];
        Ok(!self.send(Request { key, query, ..Request::default() }).await?.parse::<Page>()?.part.is_empty())
    }
}
