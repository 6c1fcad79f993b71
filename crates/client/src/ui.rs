//! `ui`: a link that signs in to the web UI, through the RM's own port if the UI cannot be reached from here.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use mr_core::ids::JobId;
use mr_os::output::{print, say};
use mr_os::signals;
use mr_submit::Cluster;
use tokio::net::TcpListener;

pub async fn run(cluster: &Cluster, job: Option<JobId>) -> Result<()> {
    let link = cluster.sign_in_link(job).await?;
    if !cluster.rm().serves_only_locally(&link) {
        return print(link);
    }
    let stop = signals::catch()?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("cannot listen on loopback")?;
    let (scheme, rest) = link.split_once("://").unwrap_or_default();
    let path = rest.split_once('/').unwrap_or_default().1;
    print(format!("{scheme}://{}/{path}", listener.local_addr()?))?;
    say(&format!(
        "the web UI of {} is at this link for as long as this command runs; Ctrl-C ends it",
        cluster.rm().address
    ));
    loop {
        let (browser, _) = tokio::select! {
            accepted = listener.accept() => accepted.context("cannot take a browser's connection")?,
            _ = stop.requested() => return Ok(()),
        };
        let cluster = cluster.clone();
        // The page itself tells of a connection that broke, and opens another.
        tokio::spawn(async move { cluster.tunnel(browser).await });
    }
}
