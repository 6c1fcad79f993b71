//! Asking S3 which multipart uploads are open and what they hold, for which `object_store` has no calls.

use anyhow::{Result, ensure};
use object_store::client::{HttpConnector, HttpRequest, HttpRequestBody, ReqwestConnector};
use object_store::path::Path;
use object_store::signer::{Method, SignedUrlOptions, Signer};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::bucket::Bucket;
use super::{REQUEST_TIMEOUT, client_options};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct OpenUpload {
    pub key: String,
    pub upload_id: String,
}

#[derive(Deserialize)]
struct UploadList {
    #[serde(rename = "Upload", default)]
    uploads: Vec<OpenUpload>,
}

#[derive(Deserialize)]
struct PartList {
    #[serde(rename = "Part", default)]
    parts: Vec<IgnoredAny>,
}

impl Bucket {
    /// The first thousand whose keys start with `prefix`.
    pub(super) async fn open_uploads(&self, prefix: &str) -> Result<Vec<OpenUpload>> {
        Ok(self.ask::<UploadList>(&Path::ROOT, [("uploads", ""), ("prefix", prefix)]).await?.uploads)
    }

    pub(super) async fn has_parts(&self, key: &Path, upload_id: &str) -> Result<bool> {
        Ok(!self.ask::<PartList>(key, [("uploadId", upload_id), ("max-parts", "1")]).await?.parts.is_empty())
    }

    /// Asks once. An error may quote the signed URL, which holds the session's token.
    async fn ask<T: DeserializeOwned>(&self, key: &Path, query: [(&str, &str); 2]) -> Result<T> {
        let query = SignedUrlOptions::new().with_query(query);
        let url = self.client.signed_url_opts(Method::GET, key, REQUEST_TIMEOUT, &query).await?;
        let mut request = HttpRequest::new(HttpRequestBody::empty());
        *request.uri_mut() = url.as_str().parse()?;
        let client = ReqwestConnector::default().connect(&client_options(url.scheme() == "http"))?;
        let answer = client.execute(request).await?;
        ensure!(answer.status().is_success(), "S3 answered {}", answer.status());
        Ok(quick_xml::de::from_reader(&*answer.into_body().bytes().await?)?)
    }
}
