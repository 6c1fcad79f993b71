//! The uploads that a job has left open, and completing or aborting them. Small objects in a hidden folder
//! beside the output keep track:
//!
//! - `owner-N` holds the output's key while the job's Nth AM is in charge. It is the fence.
//! - `started/FILE` names an upload before its first part, and `finished/FILE` lists its parts.
//! - `committing` says that the output was found free, or fit to be replaced.
//!
//! While it commits, a job also holds the output's [claim](super::claim).

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use futures_util::{StreamExt, TryStreamExt, stream};
use mr_core::ids::{AttemptId, ContainerId};
use mr_core::location::Location;

use super::claim::Claim;
use super::client::Client;
use super::occupant::{contents_of, key};
use super::requests::{Depth, Multipart, REQUESTS_AT_ONCE, STAMP};
use crate::commit::{Commit, FAILURES, manifest_of};
use crate::file_system::FileSystem;
use crate::manifest::MANIFEST;
use crate::output::{
    Contents, Occupant, Overwrite, PREFIX, REPLACING, SUCCESS, files_are_gone, is_task_file,
    is_written_by_jobs, staged_name,
};
use crate::update::{self, Change};

/// Ends the folder's name. The number is the format's version.
const SUFFIX: &str = "-uploads1";
const OWNER: &str = "owner-";
const COMMITTING: &str = "committing";
pub(super) const STARTED: &str = "started";
pub(super) const FINISHED: &str = "finished";

/// As one AM sees them.
#[derive(Clone)]
pub(super) struct StagedUploads {
    fs: Arc<dyn FileSystem>,
    client: Arc<Client>,
    /// The keys of the hidden folder, and of this AM's `owner-N` in it.
    folder: String,
    pub owner: String,
}

/// How the keys of the hidden folders beside this output start.
fn hidden_prefix(output: &str) -> String {
    format!("{}{PREFIX}", &output[..output.rfind('/').map_or(0, |slash| slash + 1)])
}

impl StagedUploads {
    pub fn at(fs: &Arc<dyn FileSystem>, client: &Arc<Client>, owner: &str) -> Self {
        let folder = owner.rsplit_once('/').unwrap_or_default().0.into();
        Self { fs: fs.clone(), client: client.clone(), folder, owner: owner.into() }
    }

    pub fn beside(fs: &Arc<dyn FileSystem>, client: &Arc<Client>, output: &str, master: ContainerId) -> Self {
        let owner =
            format!("{}{}{SUFFIX}/{OWNER}{}", hidden_prefix(output), master.job, master.master_attempt);
        Self::at(fs, client, &owner)
    }

    /// False if there is nothing to take, or a later AM has it.
    pub async fn take_over(&self, output: &str) -> Result<bool> {
        let Self { client, owner, .. } = self;
        let number = |key: &str| key.rsplit('/').next()?.strip_prefix(OWNER)?.parse::<u32>().ok();
        let keys = client.keys(&self.note(""), Depth::All).await?;
        if keys.iter().all(|key| key.ends_with('/')) || keys.iter().any(|key| number(key) > number(owner)) {
            return Ok(false);
        }
        client.put(owner, output, Vec::new()).await?;
        client.delete(keys.into_iter().filter(|key| number(key).is_some() && key != owner)).await?;
        Ok(true)
    }

    fn location(&self, key: &str) -> Location {
        self.fs.location(key.as_ref())
    }

    fn note(&self, name: &str) -> String {
        format!("{}/{name}", self.folder)
    }

    /// The output's key, unless the job has ended or has another AM.
    pub async fn check_owner(&self) -> Result<String> {
        self.client.get_text(&self.owner).await?.with_context(|| {
            format!(
                "{} is gone\nhint: leave names that start with {PREFIX} alone while a job runs; every node must reach the same S3",
                self.location(&self.owner)
            )
        })
    }

    /// Writes first and looks at the fence second, while clean-up does the reverse. So one of the two
    /// sees the other, and a late attempt leaves nothing.
    pub async fn keep(&self, stage: &str, name: &str, upload: &Multipart) -> Result<()> {
        let lines = [&upload.key, &upload.id].into_iter().chain(&upload.parts).map(String::as_str);
        let text = lines.collect::<Vec<_>>().join("\n");
        let kept = async {
            self.client.put(&self.note(&format!("{stage}/{name}")), &text, Vec::new()).await?;
            self.check_owner().await.map(drop)
        };
        let kept = kept.await;
        if kept.is_err() && self.client.abort(upload).await.is_ok() {
            let _ = self
                .client
                .delete([STARTED, FINISHED].map(|stage| self.note(&format!("{stage}/{name}"))))
                .await;
        }
        kept
    }

    /// The reverse of `keep`.
    async fn record(&self, key: &str) -> Result<Option<Multipart>> {
        let Some(text) = self.client.get_text(key).await? else { return Ok(None) };
        let mut lines = text.lines().map(String::from);
        let (Some(key), Some(id)) = (lines.next(), lines.next()) else {
            bail!("{} is damaged", self.location(key))
        };
        Ok(Some(Multipart { key, id, parts: lines.collect() }))
    }

    pub async fn finished(&self, attempt: AttemptId, name: &str) -> Result<Option<Multipart>> {
        self.record(&self.note(&format!("{FINISHED}/{}", staged_name(attempt, name)))).await
    }

    /// Takes back first what a job that died in its commit has left.
    async fn with_claim(&self, output: &str, work: impl Future<Output = Result<()>>) -> Result<()> {
        let claim = Claim::new(&self.client, output, &self.owner);
        let dead = claim.take().await?.filter(|owner| owner.starts_with(&hidden_prefix(output)));
        let work = async {
            if let Some(owner) = dead {
                Self::at(&self.fs, &self.client, &owner).remove().await?;
            }
            work.await
        };
        tokio::select! {
            done = work => done,
            lost = claim.renew() => lost.map(|never| match never {}),
        }
    }

    /// Whether there was a claim. What lies in the output may then have been half of a dead job's commit.
    pub async fn clear_dead_commit(&self, output: &str) -> Result<bool> {
        let claim = Claim::new(&self.client, output, &self.owner);
        if !claim.exists().await? {
            return Ok(false);
        }
        self.with_claim(output, async { Ok(()) }).await?;
        claim.release().await.map(|()| true)
    }

    pub async fn publish(
        &self,
        commit: &Commit,
        output: &str,
        overwrite: &Overwrite,
        on_step: &mut dyn FnMut(),
    ) -> Result<()> {
        if self.is_published(output).await? {
            return Ok(());
        }
        let read = async |(attempt, name): &(_, String)| {
            self.finished(*attempt, name).await?.with_context(|| files_are_gone(&self.location(output)))
        };
        let records: Vec<_> =
            stream::iter(&commit.staged).map(read).buffered(REQUESTS_AT_ONCE).try_collect().await?;
        if commit.code.is_empty() {
            self.with_claim(output, self.commit(&records, commit, output, overwrite, on_step)).await
        } else {
            self.with_claim(output, self.update(&records, commit, output, overwrite, on_step)).await
        }
    }

    /// It blocks.
    fn contents(&self, output: &Path) -> Result<Contents> {
        contents_of(&*self.fs, &self.client, output)
    }

    async fn commit(
        &self,
        uploads: &[Multipart],
        commit: &Commit,
        output: &str,
        overwrite: &Overwrite,
        on_step: &mut dyn FnMut(),
    ) -> Result<()> {
        let (this, path, success) = (self.clone(), PathBuf::from(output), format!("{output}/{SUCCESS}"));
        let Contents { occupant, files, .. } =
            tokio::task::spawn_blocking(move || this.contents(&path)).await??;
        let has_mark = matches!(occupant, Occupant::Output(_) | Occupant::Added { .. });
        // A commit that was cut off leaves what looks like no job's output.
        if has_mark || self.client.get(&self.note(COMMITTING)).await?.is_none() {
            occupant.check_again(&self.location(output), overwrite)?;
            self.check_owner().await?;
            self.client.put(&self.note(COMMITTING), "", Vec::new()).await?;
            on_step();
        }
        let (prefix, manifest) = (format!("{output}/"), format!("{output}/{MANIFEST}"));
        let ours: BTreeSet<_> = commit.names().collect();
        let old: Vec<_> = files.into_keys().filter(|name| name != REPLACING).collect();
        if let Occupant::Output(mark) = &occupant {
            self.put(output, REPLACING, &mark.version).await?;
            // Should this commit fail, the next job must know the files of both outputs.
            match manifest_of(old.iter().map(String::as_str).chain(ours.iter().copied())) {
                Some(both) => self.client.put(&manifest, &both, Vec::new()).await?,
                None => self.client.delete([manifest.clone()]).await?,
            }
            on_step();
            self.check_owner().await?;
            self.client.delete([success]).await?;
            on_step();
        }
        self.complete(uploads, on_step).await?;
        if overwrite.is_allowed {
            let mut stale = self.client.keys(&prefix, Depth::Children).await?;
            stale.retain(|key| key.strip_prefix(&prefix).is_some_and(is_written_by_jobs));
            stale.extend(
                old.iter().filter(|name| !is_written_by_jobs(name)).map(|name| format!("{prefix}{name}")),
            );
            stale.retain(|key| !ours.contains(&key[prefix.len()..]));
            // It goes last, since without it the next try would not know the old files for a job's.
            let last = Vec::from_iter(stale.extract_if(.., |key| key[prefix.len()..] == *REPLACING));
            self.check_owner().await?;
            self.client.delete(stale).await?;
            self.client.delete(last.into_iter().chain([manifest.clone()])).await?;
            on_step();
        }
        for (name, text) in commit.closing_files() {
            self.put(output, name, &text).await?;
            on_step();
        }
        Ok(())
    }

    /// For an output that can be resumed. Nothing is taken back if it fails, since the manifest accounts for every file.
    async fn update(
        &self,
        uploads: &[Multipart],
        commit: &Commit,
        output: &str,
        overwrite: &Overwrite,
        on_step: &mut dyn FnMut(),
    ) -> Result<()> {
        let has_moved_in = self.is_ours(&format!("{output}/{MANIFEST}")).await?;
        let (this, path, commit, overwrite) =
            (self.clone(), PathBuf::from(output), commit.clone(), overwrite.clone());
        let changes = move || {
            let old_files = |_| {
                let found = this.contents(&path)?;
                found.occupant.check_again(&this.location(key(&path)), &overwrite)?;
                Ok(found.files.into_keys().collect())
            };
            update::changes(&*this.fs, &path, this.job(), &commit, old_files, || has_moved_in)
        };
        for change in tokio::task::spawn_blocking(changes).await?? {
            match change {
                Change::Put(name, text) => self.put(output, name, &text).await?,
                Change::Remove(names) => {
                    self.check_owner().await?;
                    self.client.delete(names.iter().map(|name| format!("{output}/{name}"))).await?
                }
                Change::MoveIn => self.complete(uploads, on_step).await?,
            }
            on_step();
        }
        Ok(())
    }

    async fn put(&self, output: &str, name: &str, text: &str) -> Result<()> {
        self.check_owner().await?;
        self.client.put(&format!("{output}/{name}"), text, vec![(STAMP, self.job().into())]).await
    }

    async fn complete(&self, uploads: &[Multipart], on_step: &mut dyn FnMut()) -> Result<()> {
        let complete = async |upload: &Multipart| {
            let completed = self.client.complete(upload, self.job()).await;
            completed.with_context(|| format!("cannot complete {}", self.location(&upload.key)))
        };
        let mut completions = stream::iter(uploads).map(complete).buffered(REQUESTS_AT_ONCE);
        while completions.try_next().await?.is_some() {
            on_step();
        }
        Ok(())
    }

    pub async fn is_published(&self, output: &str) -> Result<bool> {
        self.is_ours(&format!("{output}/{SUCCESS}")).await
    }

    /// Aborts every upload that is open, and takes back the files of a commit that failed half way.
    pub async fn remove(&self) -> Result<()> {
        let Some(output) = self.client.get_text(&self.owner).await? else { return Ok(()) };
        let is_half_done =
            self.client.get(&self.note(COMMITTING)).await?.is_some() && !self.is_published(&output).await?;
        self.client.delete([self.owner.clone()]).await?;
        let keys = self.client.keys(&self.note(""), Depth::All).await?;
        let undo = async |key: &String| {
            let Some(upload) = self.record(key).await? else { return Ok(()) };
            self.client.abort(&upload).await?;
            if is_half_done && self.is_ours(&upload.key).await? {
                self.client.delete([upload.key]).await?;
            }
            anyhow::Ok(())
        };
        let started = keys.iter().filter(|key| key.starts_with(&self.note(STARTED)) && !key.ends_with('/'));
        stream::iter(started).map(undo).buffer_unordered(REQUESTS_AT_ONCE).try_collect::<()>().await?;
        for key in [FAILURES, MANIFEST].map(|name| format!("{output}/{name}")) {
            if is_half_done && self.is_ours(&key).await? {
                self.client.delete([key]).await?;
            }
        }
        // These hold no data, and not every key may list them, so a failure must not stop the clean-up.
        let _ = self.abort_unnoted(&output).await;
        Claim::new(&self.client, &output, &self.owner).release().await?;
        self.client.delete(keys).await
    }

    /// An upload has no record if its task was killed before it could write one, or if S3's answer
    /// was lost and the request repeated. No part is sent before the record, so one with parts is not ours.
    async fn abort_unnoted(&self, output: &str) -> Result<()> {
        let prefix = format!("{output}/");
        let mut open = self.client.open_uploads(&prefix).await?;
        open.retain(|upload| {
            upload.key.strip_prefix(&prefix).is_some_and(|name| !name.contains('/') && is_task_file(name))
        });
        // In this order: a job owns its folder before it starts an upload.
        if open.is_empty() || self.may_be_written(output).await? {
            return Ok(());
        }
        let abort_if_empty = async |upload| {
            if self.client.has_parts(upload).await? { Ok(()) } else { self.client.abort(upload).await }
        };
        let results = stream::iter(&open).map(abort_if_empty).buffer_unordered(REQUESTS_AT_ONCE);
        results.collect::<Vec<_>>().await.into_iter().collect()
    }

    /// Whether any job's `owner-N` names this output. One that goes while we look counts, as the job's
    /// next AM may have replaced it.
    async fn may_be_written(&self, output: &str) -> Result<bool> {
        for folder in self.client.keys(&hidden_prefix(output), Depth::Children).await? {
            for owner in self.client.keys(&format!("{folder}{OWNER}"), Depth::All).await? {
                if self.client.get_text(&owner).await?.is_none_or(|named| named == output) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    pub fn job(&self) -> &str {
        self.folder.rsplit(PREFIX).next().unwrap_or_default().trim_end_matches(SUFFIX)
    }

    async fn is_ours(&self, key: &str) -> Result<bool> {
        self.client.has_stamp(key, self.job()).await
    }
}
