//! Plain requests to a daemon's HTTP port.

use super::sandbox::TOKEN;

/// `url` has no scheme. Gives the status and the body.
pub fn request(method: &str, url: &str, token: Option<&str>) -> (u16, String) {
    let client = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
    let mut request =
        client.tls_certs_only([]).build().unwrap().request(method.parse().unwrap(), format!("http://{url}"));
    if token.is_some() {
        request = request.basic_auth("", token);
    }
    let answer = async {
        let response = request.send().await?;
        Ok((response.status().as_u16(), response.text().await?))
    };
    mr_os::process::on_plain_thread(|| mr_os::process::block_on(answer)).unwrap()
}

/// With the cluster's token. It must succeed.
#[track_caller]
pub fn get(url: &str) -> String {
    let (status, body) = request("GET", url, Some(TOKEN));
    assert_eq!(status, 200, "{url}: {body}");
    body
}
