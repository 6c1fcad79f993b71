//! Output on S3. Attempts upload to the final keys but complete nothing, so nothing shows. Small
//! objects in a hidden folder beside the output keep track:
//!
//! - `owner-N` holds the output's key while the job's Nth AM is in charge. It is the fence.
//! - `started/FILE` names an upload before its first part, and `finished/FILE` lists its parts.
//! - `committing` says that the output was found free, or fit to be replaced.
//!
//! While it commits, a job also holds the output's [claim](super::claim).

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use mr_core::ids::{AttemptId, ContainerId};
use mr_core::location::Location;
use mr_core::properties::Properties;
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use object_store::{Attribute, Attributes, GetOptions, ObjectStore, ObjectStoreExt};

use super::bucket::{Bucket, Depth, found};
use super::claim::Claim;
use super::open_uploads::OpenUpload;
use super::upload::Upload;
use super::{block_on, explain};
use crate::output::{
    Mark, Occupant, Overwrite, PREFIX, SUCCESS, files_are_gone, is_task_file, is_written_by_jobs, staged_name,
};
use crate::store::FOLDER_MARK;

/// Ends the folder's name. The number is the format's version.
const SUFFIX: &str = "-uploads1";
const OWNER: &str = "owner-";
const COMMITTING: &str = "committing";
pub(super) const STARTED: &str = "started";
pub(super) const FINISHED: &str = "finished";
/// The metadata by which a job knows the objects that it has published.
const STAMP: Attribute = Attribute::Metadata(std::borrow::Cow::Borrowed("mr-job"));
const REQUESTS_AT_ONCE: usize = 16;

/// Stored as one line for each of these, and for each part's etag.
pub(super) struct Record {
    pub key: Path,
    pub id: String,
    pub parts: Vec<String>,
}

#[derive(Clone)]
pub(crate) struct Uploads {
    pub(super) bucket: Bucket,
    folder: Path,
    owner: Path,
}

impl Uploads {
    /// Those of one AM, and the output's key. Makes no request.
    pub fn beside(
        bucket: &str,
        key: &str,
        master: ContainerId,
        settings: &Properties,
    ) -> Result<(Self, Path)> {
        let (bucket, output) = Bucket::open(bucket, key, settings)?;
        let folder = Path::parse(format!("{}{}{SUFFIX}", hidden_prefix(key), master.job))?;
        let owner = below(&folder, &format!("{OWNER}{}", master.master_attempt));
        Ok((Self { bucket, folder, owner }, output))
    }

    /// The reverse of `location`.
    pub fn at(bucket: &str, key: &str, settings: &Properties) -> Result<Self> {
        let (bucket, owner) = Bucket::open(bucket, key, settings)?;
        Self::of_owner(bucket, owner)
    }

    fn of_owner(bucket: Bucket, owner: Path) -> Result<Self> {
        Ok(Self {
            bucket,
            folder: Path::parse(owner.as_ref().rsplit_once('/').unwrap_or_default().0)?,
            owner,
        })
    }

    pub fn location(&self) -> Location {
        self.bucket.location(&self.owner)
    }

    pub async fn own(&self, output: &Path) -> Result<()> {
        self.bucket.write(&self.owner, output.to_string()).await
    }

    /// False if there is nothing to take, or a later AM has it.
    pub async fn take_over(&self, output: &Path) -> Result<bool> {
        let number = |key: &Path| key.filename()?.strip_prefix(OWNER)?.parse::<u32>().ok();
        let mut keys = self.bucket.keys_below(&self.folder).await?;
        if keys.is_empty() || keys.iter().any(|key| number(key) > number(&self.owner)) {
            return Ok(false);
        }
        self.own(output).await?;
        keys.retain(|key| number(key).is_some() && *key != self.owner);
        self.bucket.delete(keys).await?;
        Ok(true)
    }

    /// The output's key, unless the job has ended or has another AM.
    async fn check_owner(&self) -> Result<Path> {
        let output = self.bucket.read(&self.owner).await?.with_context(|| {
            format!(
                "{} is gone\nhint: leave names that start with {PREFIX} alone while a job runs; every node must reach the same S3",
                self.location()
            )
        })?;
        Ok(Path::parse(output)?)
    }

    pub fn create_file(&self, attempt: AttemptId, name: &str) -> Result<Upload> {
        let output = block_on(self.check_owner())?;
        Upload::start(self.clone(), staged_name(attempt, name), Path::parse(format!("{output}/{name}"))?)
    }

    pub async fn finished(&self, attempt: AttemptId, name: &str) -> Result<bool> {
        Ok(self.record(&self.record_key(FINISHED, &staged_name(attempt, name))).await?.is_some())
    }

    /// Writes first and looks at the fence second, while clean-up does the reverse. So one of the two
    /// sees the other, and a late attempt leaves nothing.
    pub(super) async fn keep(&self, stage: &str, name: &str, record: &Record) -> Result<()> {
        let lines =
            [record.key.as_ref(), &record.id].into_iter().chain(record.parts.iter().map(String::as_str));
        let kept = async {
            self.bucket.write(&self.record_key(stage, name), lines.collect::<Vec<_>>().join("\n")).await?;
            self.check_owner().await.map(drop)
        };
        let kept = kept.await;
        if kept.is_err() && self.abort(record).await.is_ok() {
            let _ = self
                .bucket
                .delete([STARTED, FINISHED].map(|stage| self.record_key(stage, name)).into())
                .await;
        }
        kept
    }

    pub async fn publish(
        &self,
        files: &[(AttemptId, String)],
        output: &Path,
        overwrite: &Overwrite,
        on_step: &mut dyn FnMut(),
    ) -> Result<()> {
        if self.is_published(output).await? {
            return Ok(());
        }
        let location = self.bucket.location(output);
        let read = async |(attempt, name): &(AttemptId, String)| {
            let record = self.record(&self.record_key(FINISHED, &staged_name(*attempt, name))).await?;
            record.with_context(|| files_are_gone(&location))
        };
        let records: Vec<_> = stream::iter(files).map(read).buffered(REQUESTS_AT_ONCE).try_collect().await?;
        self.with_claim(output, self.commit(&records, output, overwrite, on_step)).await
    }

    fn claim(&self, output: &Path) -> Result<Claim<'_>> {
        Claim::new(&self.bucket, output, &self.owner)
    }

    /// Takes back first what a job that died in its commit has left.
    async fn with_claim(&self, output: &Path, work: impl Future<Output = Result<()>>) -> Result<()> {
        let claim = self.claim(output)?;
        let dead = claim.take().await?;
        let hidden = Path::parse(hidden_prefix(output.as_ref()))?;
        let dead = dead.filter(|owner| owner.as_ref().starts_with(hidden.as_ref()));
        let work = async {
            if let Some(owner) = dead {
                Self::of_owner(self.bucket.clone(), owner)?.remove().await?;
            }
            work.await
        };
        tokio::select! {
            done = work => done,
            lost = claim.renew() => lost.map(|never| match never {}),
        }
    }

    /// Whether there was a claim. What lies in the output may then have been half of a dead job's commit.
    pub async fn clear_dead_commit(&self, output: &Path) -> Result<bool> {
        let claim = self.claim(output)?;
        if !claim.exists().await? {
            return Ok(false);
        }
        self.with_claim(output, async { Ok(()) }).await?;
        claim.release().await.map(|()| true)
    }

    async fn commit(
        &self,
        records: &[Record],
        output: &Path,
        overwrite: &Overwrite,
        on_step: &mut dyn FnMut(),
    ) -> Result<()> {
        let location = self.bucket.location(output);
        let (committing, success) = (below(&self.folder, COMMITTING), below(output, SUCCESS));
        let occupant = self.bucket.occupant(output).await?;
        let has_mark = matches!(occupant, Occupant::Output(_) | Occupant::Added(_));
        // A commit that was cut off leaves what looks like no job's output.
        if has_mark || self.bucket.read(&committing).await?.is_none() {
            occupant.check(&location, overwrite)?;
            self.check_owner().await?;
            self.bucket.write(&committing, String::new()).await?;
            on_step();
        }
        if has_mark {
            self.check_owner().await?;
            self.bucket.delete(vec![success.clone()]).await?;
            on_step();
        }

        let mut completions =
            stream::iter(records).map(|record| self.complete(record)).buffered(REQUESTS_AT_ONCE);
        while completions.try_next().await?.is_some() {
            on_step();
        }
        if overwrite.is_allowed {
            let ours: BTreeSet<_> = records.iter().map(|record| &record.key).collect();
            let children = self.bucket.list(output, Depth::Children).await?.objects;
            let mut stale: Vec<_> = children.into_iter().map(|object| object.location).collect();
            stale.retain(|key| {
                key != output && !ours.contains(key) && key.filename().is_some_and(is_written_by_jobs)
            });
            self.check_owner().await?;
            self.bucket.delete(stale).await?;
            on_step();
        }
        self.check_owner().await?;
        let options = object_store::PutOptions { attributes: self.stamp(), ..Default::default() };
        self.bucket.client.put_opts(&success, Default::default(), options).await.map_err(explain)?;
        on_step();
        Ok(())
    }

    async fn complete(&self, record: &Record) -> Result<()> {
        let parts = record.parts.iter().map(|etag| PartId { content_id: etag.clone() }).collect();
        if let Err(error) = self.bucket.client.complete_multipart(&record.key, &record.id, parts).await
            && !self.is_ours(&record.key).await?
        {
            bail!("cannot complete {}: {}", self.bucket.location(&record.key), explain(error));
        }
        Ok(())
    }

    pub async fn is_published(&self, output: &Path) -> Result<bool> {
        self.is_ours(&below(output, SUCCESS)).await
    }

    /// Aborts every upload that is open, and takes back the files of a commit that failed half way.
    pub async fn remove(&self) -> Result<()> {
        let Some(output) = self.bucket.read(&self.owner).await? else { return Ok(()) };
        let output = Path::parse(output)?;
        let is_half_done = self.bucket.read(&below(&self.folder, COMMITTING)).await?.is_some()
            && !self.is_published(&output).await?;
        self.bucket.delete(vec![self.owner.clone()]).await?;
        let keys = self.bucket.keys_below(&self.folder).await?;
        let undo = async |key| {
            let Some(record) = self.record(key).await? else { return Ok(()) };
            self.abort(&record).await?;
            if is_half_done && self.is_ours(&record.key).await? {
                self.bucket.delete(vec![record.key]).await?;
            }
            anyhow::Ok(())
        };
        let started = below(&self.folder, STARTED);
        let started = keys.iter().filter(|key| key.prefix_matches(&started));
        stream::iter(started).map(undo).buffer_unordered(REQUESTS_AT_ONCE).try_collect::<()>().await?;
        // These hold no data, and not every key may list them, so a failure must not stop the clean-up.
        let _ = self.abort_unnoted(&output).await;
        self.claim(&output)?.release().await?;
        self.bucket.delete(keys).await
    }

    /// An upload has no record if its task was killed before it could write one, or if S3's answer
    /// was lost and the request repeated. No part is sent before the record, so one with parts is not ours.
    async fn abort_unnoted(&self, output: &Path) -> Result<()> {
        let prefix = format!("{output}/");
        let mut open = self.bucket.open_uploads(&prefix).await?;
        let is_part = |name: &str| !name.contains('/') && is_task_file(name);
        open.retain(|upload| upload.key.strip_prefix(&prefix).is_some_and(is_part));
        // In this order: a job owns its folder before it starts an upload.
        if open.is_empty() || self.may_be_written(output).await? {
            return Ok(());
        }
        let abort_if_empty = async |upload: OpenUpload| {
            let record = Record { key: Path::parse(upload.key)?, id: upload.upload_id, parts: Vec::new() };
            if self.bucket.has_parts(&record.key, &record.id).await? {
                Ok(())
            } else {
                self.abort(&record).await
            }
        };
        let results = stream::iter(open).map(abort_if_empty).buffer_unordered(REQUESTS_AT_ONCE);
        results.collect::<Vec<_>>().await.into_iter().collect()
    }

    /// Whether any job's `owner-N` names this output. One that goes while we look counts, as the job's
    /// next AM may have replaced it.
    async fn may_be_written(&self, output: &Path) -> Result<bool> {
        let hidden = Path::parse(hidden_prefix(output.as_ref()))?;
        let folders = self.bucket.list_by_prefix(Some(hidden.as_ref()), Depth::Children).await?;
        for folder in folders.common_prefixes {
            let owners = format!("{folder}/{OWNER}");
            for owner in self.bucket.list_by_prefix(Some(&owners), Depth::All).await?.objects {
                if self.bucket.read(&owner.location).await?.is_none_or(|named| named == output.as_ref()) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    async fn abort(&self, record: &Record) -> Result<()> {
        found(self.bucket.client.abort_multipart(&record.key, &record.id).await).map(drop)
    }

    fn record_key(&self, stage: &str, name: &str) -> Path {
        below(&below(&self.folder, stage), name)
    }

    async fn record(&self, key: &Path) -> Result<Option<Record>> {
        let Some(text) = self.bucket.read(key).await? else { return Ok(None) };
        let mut lines = text.lines().map(String::from);
        let (Some(key), Some(id)) = (lines.next(), lines.next()) else {
            bail!("{} is damaged", self.bucket.location(key))
        };
        Ok(Some(Record { key: Path::parse(key)?, id, parts: lines.collect() }))
    }

    pub(super) fn stamp(&self) -> Attributes {
        let name = self.folder.filename().unwrap_or_default();
        Attributes::from_iter([(STAMP, name.trim_start_matches(PREFIX).trim_end_matches(SUFFIX).to_owned())])
    }

    async fn is_ours(&self, key: &Path) -> Result<bool> {
        let head = self.bucket.client.get_opts(key, GetOptions { head: true, ..Default::default() }).await;
        Ok(found(head)?.is_some_and(|object| object.attributes.get(&STAMP) == self.stamp().get(&STAMP)))
    }
}

impl Bucket {
    pub(crate) async fn occupant(&self, output: &Path) -> Result<Occupant> {
        ensure!(
            !output.as_ref().is_empty(),
            "it is a whole bucket\nhint: add a folder's name, as in s3://BUCKET/out"
        );
        if !self.has_keys_below(output).await? {
            // An empty object of the folder's name only marks it.
            let is_free = found(self.client.head(output).await)?.is_none_or(|object| object.size == 0);
            return Ok(if is_free { Occupant::Nothing } else { Occupant::Other });
        }
        let head = GetOptions { head: true, ..Default::default() };
        let Some(success) = found(self.client.get_opts(&below(output, SUCCESS), head).await)? else {
            return Ok(Occupant::Other);
        };
        let listed = self.list(output, Depth::Children).await?;
        let files = listed.objects.iter().map(|object| &object.location).filter(|key| *key != output);
        let added =
            files.filter_map(Path::filename).find(|name| *name != FOLDER_MARK && !is_written_by_jobs(name));
        if let Some(name) = added.or(listed.common_prefixes.first().and_then(Path::filename)) {
            return Ok(Occupant::Added(name.into()));
        }
        // Times are in whole seconds, so the job's id tells two quick ones apart.
        let modified = success.meta.last_modified.timestamp_millis().max(0) as u64;
        let job = success.attributes.get(&STAMP).map_or("", |job| job);
        Ok(Occupant::Output(Mark { modified, version: format!("{modified}-{job}") }))
    }
}

/// How the keys of the hidden folders beside this output start.
fn hidden_prefix(output: &str) -> String {
    format!("{}/{PREFIX}", output.rsplit_once('/').map_or("", |(parent, _)| parent))
}

fn below(folder: &Path, name: &str) -> Path {
    folder.clone().join(name)
}
