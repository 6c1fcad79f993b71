//! S3 cannot rename a folder, so two jobs could commit into one output at once. An object beside the output
//! prevents that. It is written by conditional PUTs, and holds the key of its job's `owner-N` and a number that
//! changes while that job lives. No clocks are compared.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};

use super::bucket::{Bucket, found};
use super::explain;

const PREFIX: &str = ".mr-claim-";
const RENEWAL: Duration = Duration::from_secs(2);
/// A claim that has not changed for this long is a dead job's.
const SILENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(200);

pub(super) struct Claim<'a> {
    bucket: &'a Bucket,
    output: Path,
    key: Path,
    owner: &'a Path,
}

/// A claim as it was read.
#[derive(PartialEq)]
struct Held {
    owner: String,
    e_tag: Option<String>,
}

impl<'a> Claim<'a> {
    pub fn new(bucket: &'a Bucket, output: &Path, owner: &'a Path) -> Result<Self> {
        let (parent, name) = output.as_ref().rsplit_once('/').unwrap_or(("", output.as_ref()));
        Ok(Self {
            bucket,
            output: output.clone(),
            key: Path::parse(format!("{parent}/{PREFIX}{name}"))?,
            owner,
        })
    }

    pub async fn exists(&self) -> Result<bool> {
        Ok(self.read().await?.is_some())
    }

    /// Fails if a live job holds it. Gives the `owner-N` of a dead one that did.
    pub async fn take(&self) -> Result<Option<Path>> {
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
                return Ok(rival.and_then(|rival| Path::parse(&rival.owner).ok()));
            }
            tokio::time::sleep(POLL).await;
        }
        bail!("another job is writing {}\nhint: choose another output", self.bucket.location(&self.output))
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
            self.bucket.delete(vec![self.key.clone()]).await?;
        }
        Ok(())
    }

    /// Any AM of this job counts.
    fn is_ours(&self, held: &Held) -> bool {
        let [ours, theirs] =
            [self.owner.as_ref(), &held.owner].map(|key| key.rsplit_once('/').map(|(folder, _)| folder));
        ours == theirs
    }

    async fn read(&self) -> Result<Option<Held>> {
        let read = async {
            let object = self.bucket.client.get(&self.key).await?;
            let e_tag = object.meta.e_tag.clone();
            let owner =
                String::from_utf8_lossy(&object.bytes().await?).lines().next().unwrap_or_default().into();
            Ok(Held { owner, e_tag })
        };
        found(read.await)
    }

    /// False if it is no longer as it was read.
    async fn write(&self, held: Option<&Held>) -> Result<bool> {
        let mode = held.map_or(PutMode::Create, |held| {
            PutMode::Update(UpdateVersion { e_tag: held.e_tag.clone(), version: None })
        });
        let text = format!("{}\n{}", self.owner, uuid::Uuid::new_v4());
        match self.bucket.client.put_opts(&self.key, text.clone().into(), mode.into()).await {
            Ok(_) => Ok(true),
            Err(Error::AlreadyExists { .. } | Error::Precondition { .. } | Error::NotFound { .. }) => {
                Ok(false)
            }
            // With no conditional PUT, the last writer wins. A pause lets it show.
            Err(error) if error.to_string().contains("501 Not Implemented") => {
                self.bucket.write(&self.key, text).await?;
                tokio::time::sleep(RENEWAL).await;
                Ok(self.read().await?.is_some_and(|held| self.is_ours(&held)))
            }
            Err(error) => Err(explain(error)),
        }
    }
}
