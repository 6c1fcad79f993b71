//! S3 cannot rename a folder, so two jobs could commit into one output at once. An object beside the output
//! prevents that. It is written by conditional PUTs, and holds the key of its job's `owner-N` and a number that
//! changes while that job lives. No clocks are compared.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use mr_core::text::one_line;

use super::client::{Client, unless_status};

const PREFIX: &str = ".mr-claim-";
const RENEWAL: Duration = Duration::from_secs(2);
/// A claim that has not changed for this long is a dead job's.
const SILENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(200);

pub(super) struct Claim<'a> {
    client: &'a Client,
    output: &'a str,
    key: String,
    owner: &'a str,
}

/// A claim as it was read.
#[derive(PartialEq)]
struct Held {
    owner: String,
    e_tag: String,
}

impl<'a> Claim<'a> {
    pub fn new(client: &'a Client, output: &'a str, owner: &'a str) -> Self {
        let (parent, name) = output.split_at(output.rfind('/').map_or(0, |slash| slash + 1));
        Self { client, output, key: format!("{parent}{PREFIX}{name}"), owner }
    }

    pub async fn exists(&self) -> Result<bool> {
        Ok(self.read().await?.is_some())
    }

    /// Fails if a live job holds it. Gives the `owner-N` of a dead one that did.
    pub async fn take(&self) -> Result<Option<String>> {
        let (start, mut first_seen) = (Instant::now(), None);
        while start.elapsed() < 2 * SILENCE {
            let held = self.read().await?;
            let rival = held.as_ref().filter(|held| !self.is_ours(held));
            if let Some(rival) = rival {
                let (e_tag, since) = first_seen.get_or_insert_with(|| (rival.e_tag.clone(), Instant::now()));
                if *e_tag != rival.e_tag {
                    break;
                }
                if since.elapsed() < SILENCE {
                    tokio::time::sleep(POLL).await;
                    continue;
                }
            }
            if self.write(held.as_ref()).await? {
                return Ok(rival.map(|rival| rival.owner.clone()));
            }
            tokio::time::sleep(POLL).await;
        }
        bail!(
            "another job is writing s3://{}/{}\nhint: choose another output",
            self.client.access.bucket,
            one_line(self.output)
        )
    }

    /// Ends only if the claim is lost.
    pub async fn renew(&self) -> Result<Infallible> {
        loop {
            tokio::time::sleep(RENEWAL).await;
            let held = self.read().await?;
            ensure!(
                held.as_ref().is_some_and(|held| self.is_ours(held)),
                "another job took the output while this one stood still\nhint: run it again"
            );
            self.write(held.as_ref()).await?;
        }
    }

    pub async fn release(&self) -> Result<()> {
        if self.read().await?.is_some_and(|held| self.is_ours(&held)) {
            self.client.delete([self.key.clone()]).await?;
        }
        Ok(())
    }

    /// Any AM of this job counts.
    fn is_ours(&self, held: &Held) -> bool {
        let [ours, theirs] =
            [self.owner, &held.owner].map(|key| key.rsplit_once('/').map(|(folder, _)| folder));
        ours == theirs
    }

    async fn read(&self) -> Result<Option<Held>> {
        Ok(self.client.get(&self.key).await?.map(|object| Held {
            owner: String::from_utf8_lossy(&object.body).lines().next().unwrap_or_default().into(),
            e_tag: object.header("etag").into(),
        }))
    }

    /// False if it is no longer as it was read.
    async fn write(&self, held: Option<&Held>) -> Result<bool> {
        let condition = held.map_or(("if-none-match", "*".into()), |held| ("if-match", held.e_tag.clone()));
        let text = format!("{}\n{}", self.owner, uuid::Uuid::new_v4());
        let put = unless_status(&[404, 409, 412], self.client.put(&self.key, &text, vec![condition]).await);
        if let Some(written) = unless_status(&[501], put)? {
            return Ok(written.is_some());
        }
        // With no conditional PUT, the last writer wins. A pause lets it show.
        self.client.put(&self.key, &text, Vec::new()).await?;
        tokio::time::sleep(RENEWAL).await;
        Ok(self.read().await?.is_some_and(|held| self.is_ours(&held)))
    }
}
