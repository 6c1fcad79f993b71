//! Asking S3 which multipart uploads are open, for which `object_store` has no call.

use anyhow::{Result, ensure};
use object_store::client::{HttpConnector, HttpRequest, HttpRequestBody, ReqwestConnector};
use object_store::path::Path;
use object_store::signer::{Method, SignedUrlOptions, Signer};
use serde::Deserialize;

use super::bucket::Bucket;
use super::{REQUEST_TIMEOUT, client_options, explain};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct OpenUpload {
    pub key: String,
    pub upload_id: String,
}

#[derive(Deserialize)]
struct Page {
    #[serde(rename = "Upload", default)]
    uploads: Vec<OpenUpload>,
}

impl Bucket {
    /// The first thousand whose keys start with `prefix`.
    pub(super) async fn open_uploads(&self, prefix: &str) -> Result<Vec<OpenUpload>> {
        let query = SignedUrlOptions::new().with_query([("uploads", ""), ("prefix", prefix)]);
        let url = self.client.signed_url_opts(Method::GET, &Path::ROOT, REQUEST_TIMEOUT, &query).await;
        let url = url.map_err(explain)?;
        let mut request = HttpRequest::new(HttpRequestBody::empty());
        *request.uri_mut() = url.as_str().parse()?;
        let client = ReqwestConnector::default().connect(&client_options(url.scheme() == "http"))?;
        let answer = client.execute(request).await?;
        ensure!(answer.status().is_success(), "S3 does not list open uploads: {}", answer.status());
        let page: Page = quick_xml::de::from_reader(&*answer.into_body().bytes().await?)?;
        Ok(page.uploads)
    }
}
