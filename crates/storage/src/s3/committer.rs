//! Output on S3. Attempts upload to the final keys but complete nothing, so nothing shows. Small
//! objects in a hidden folder beside the output keep track:
//!
//! - `owner-N` holds the output's key while the job's Nth AM is in charge. It is the fence.
//! - `started/FILE` names an upload before its first part, and `finished/FILE` lists its parts.
//! - `committing` says that the output was found free, or fit to be replaced.
//!
//! While it commits, a job also holds the output's [claim](super::claim).

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use mr_core::ids::{AttemptId, ContainerId};
use mr_core::location::Location;
use mr_core::properties::Properties;

use super::claim::Claim;
use super::client::Client;
use super::requests::{Depth, Multipart, REQUESTS_AT_ONCE, STAMP};
use super::upload::Upload;
use crate::commit::{Commit, FAILURES, manifest_of};
use crate::file_system::{Committer, FileSystem, Kind, Writer};
use crate::manifest::MANIFEST;
use crate::occupant::contents;
use crate::output::{
    Contents, Mark, Occupant, Overwrite, PREFIX, REPLACING, SUCCESS, files_are_gone, is_task_file,
    is_written_by_jobs, staged_name,
};
use crate::runtime::block_on;
use crate::update::{self, Change};

/// Ends the folder's name. The number is the format's version.
const SUFFIX: &str = "-uploads1";
const OWNER: &str = "owner-";
const COMMITTING: &str = "committing";
const STARTED: &str = "started";
const FINISHED: &str = "finished";

/// Its paths are keys. That of the staging is the AM's `owner-N`.
#[derive(Clone)]
pub(super) struct MultipartCommitter {
    pub fs: Arc<dyn FileSystem>,
    pub client: Arc<Client>,
}

/// Those of one AM.
#[derive(Clone)]
struct Uploads {
    committer: MultipartCommitter,
    client: Arc<Client>,
    folder: String,
    owner: String,
}

/// The job's clean-up aborts its upload, as it does that of an attempt that crashed.
struct StagedUpload(Uploads, String, Upload);

fn key(path: &Path) -> &str {
    path.to_str().unwrap_or_default()
}

/// How the keys of the hidden folders beside this output start.
fn hidden_prefix(output: &str) -> String {
    format!("{}{PREFIX}", &output[..output.rfind('/').map_or(0, |slash| slash + 1)])
}

impl MultipartCommitter {
    fn at(&self, owner: &Path) -> Uploads {
        let folder = key(owner).rsplit_once('/').unwrap_or_default().0.into();
        Uploads { committer: self.clone(), client: self.client.clone(), folder, owner: key(owner).into() }
    }

    fn beside(&self, output: &Path, master: ContainerId) -> Uploads {
        self.at(format!(
            "{}{}{SUFFIX}/{OWNER}{}",
            hidden_prefix(key(output)),
            master.job,
            master.master_attempt
        )
        .as_ref())
    }

    fn cannot_write(&self, output: &Path) -> String {
        format!("cannot write the output {}", self.fs.location(output))
    }
}

impl Committer for MultipartCommitter {
    fn contents(&self, output: &Path) -> Result<Contents> {
        let mark = || {
            let Some(success) = block_on(self.client.head(key(&output.join(SUCCESS))))? else {
                let kept = block_on(self.client.get_text(key(&output.join(REPLACING))))?;
                return Ok(kept.and_then(|version| {
                    Some(Mark {
                        modified: version.split_once('-')?.0.parse().ok()?,
                        version,
                        is_whole: false,
                    })
                }));
            };
            let modified = chrono::DateTime::parse_from_rfc2822(success.header("last-modified"))?
                .timestamp_millis() as u64;
            // Times are in whole seconds, so the job's id tells two quick ones apart.
            Ok(Some(Mark {
                modified,
                version: format!("{modified}-{}", success.header(STAMP)),
                is_whole: true,
            }))
        };
        let look = || {
            // The records are lines.
            ensure!(
                !key(output).contains(char::is_control),
                "its name holds a control character\nhint: choose another -o"
            );
            ensure!(
                output.file_name().is_some(),
                "it is a whole bucket\nhint: add a folder's name, as in s3://BUCKET/out"
            );
            let found = contents(&*self.fs, output, mark)?;
            // An empty object of the folder's name only marks it.
            let is_marker = found.occupant == Occupant::Other
                && self.fs.stat(output)?.is_none_or(|it| it.kind == Kind::File && it.len == 0);
            Ok(if is_marker { Occupant::Nothing.into() } else { found })
        };
        look().with_context(|| self.cannot_write(output))
    }

    fn start(
        &self,
        output: &Path,
        master: ContainerId,
        _: &Properties,
        check: &dyn Fn(Occupant) -> Result<()>,
    ) -> Result<PathBuf> {
        let (uploads, mut found) = (self.beside(output, master), self.occupant(output)?);
        if found == Occupant::Other
            && block_on(uploads.clear_dead_commit(key(output))).with_context(|| self.cannot_write(output))?
        {
            found = self.occupant(output)?;
        }
        check(found)?;
        block_on(self.client.put(&uploads.owner, key(output), Vec::new()))
            .with_context(|| self.cannot_write(output))?;
        Ok(uploads.owner.into())
    }

    /// None if there is nothing to take, or a later AM has it.
    fn take_over(&self, output: &Path, master: ContainerId) -> Result<Option<PathBuf>> {
        let Uploads { folder, owner, .. } = self.beside(output, master);
        let number = |key: &str| key.rsplit('/').next()?.strip_prefix(OWNER)?.parse::<u32>().ok();
        let keys = block_on(self.client.keys(&format!("{folder}/"), Depth::All))?;
        if keys.iter().all(|key| key.ends_with('/')) || keys.iter().any(|key| number(key) > number(&owner)) {
            return Ok(None);
        }
        block_on(self.client.put(&owner, key(output), Vec::new()))?;
        block_on(self.client.delete(keys.into_iter().filter(|key| number(key).is_some() && *key != owner)))?;
        Ok(Some(owner.into()))
    }

    fn close_to(&self, _: &Path, _: u32) -> Result<()> {
        Ok(())
    }

    fn has_file(&self, staging: &Path, attempt: AttemptId, name: &str) -> Result<bool> {
        Ok(block_on(self.at(staging).finished(attempt, name))?.is_some())
    }

    fn create_file(&self, staging: &Path, attempt: AttemptId, name: &str) -> Result<Box<dyn Writer>> {
        let (uploads, staged) = (self.at(staging), staged_name(attempt, name));
        let start = || {
            let upload = Upload::start(
                &self.client,
                &format!("{}/{name}", block_on(uploads.check_owner())?),
                uploads.job(),
            )?;
            block_on(uploads.keep(STARTED, &staged, &upload.multipart)).map(|()| upload)
        };
        let upload = start().with_context(|| format!("cannot write {name} of the output"))?;
        Ok(Box::new(StagedUpload(uploads, staged, upload)))
    }

    fn publish(
        &self,
        staging: &Path,
        commit: &Commit,
        output: &Path,
        overwrite: &Overwrite,
        on_step: &mut dyn FnMut(),
    ) -> Result<()> {
        let (uploads, shown, output) = (self.at(staging), self.fs.location(output), key(output));
        let read = async |(attempt, name): &(_, String)| {
            uploads.finished(*attempt, name).await?.with_context(|| files_are_gone(&shown))
        };
        let publish = async {
            if uploads.is_published(output).await? {
                return Ok(());
            }
            let records: Vec<_> =
                stream::iter(&commit.staged).map(read).buffered(REQUESTS_AT_ONCE).try_collect().await?;
            if commit.code.is_empty() {
                uploads.with_claim(output, uploads.commit(&records, commit, output, overwrite, on_step)).await
            } else {
                uploads.with_claim(output, uploads.update(&records, commit, output, overwrite, on_step)).await
            }
        };
        block_on(publish).with_context(|| format!("cannot publish the output {shown}"))
    }

    fn is_published(
        &self,
        commit: &Commit,
        output: &Path,
        master: ContainerId,
        _: &Overwrite,
    ) -> Result<bool> {
        if commit.is_partial {
            return update::is_done(&*self.fs, output, commit);
        }
        block_on(self.beside(output, master).is_published(key(output)))
    }

    fn remove(&self, staging: &Path) -> Result<()> {
        block_on(self.at(staging).remove()).with_context(|| {
            format!("uploads may be left open, as noted beside {}", self.fs.location(staging))
        })
    }
}

impl Writer for StagedUpload {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.2.append(bytes)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        let Self(uploads, name, mut upload) = *self;
        upload.flush()?;
        block_on(uploads.keep(FINISHED, &name, &upload.multipart))
    }
}

impl Uploads {
    fn location(&self, key: &str) -> Location {
        self.committer.fs.location(key.as_ref())
    }

    fn note(&self, name: &str) -> String {
        format!("{}/{name}", self.folder)
    }

    /// The output's key, unless the job has ended or has another AM.
    async fn check_owner(&self) -> Result<String> {
        self.client.get_text(&self.owner).await?.with_context(|| {
            format!(
                "{} is gone\nhint: leave names that start with {PREFIX} alone while a job runs; every node must reach the same S3",
                self.location(&self.owner)
            )
        })
    }

    /// Writes first and looks at the fence second, while clean-up does the reverse. So one of the two
    /// sees the other, and a late attempt leaves nothing.
    async fn keep(&self, stage: &str, name: &str, upload: &Multipart) -> Result<()> {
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

    async fn finished(&self, attempt: AttemptId, name: &str) -> Result<Option<Multipart>> {
        self.record(&self.note(&format!("{FINISHED}/{}", staged_name(attempt, name)))).await
    }

    /// Takes back first what a job that died in its commit has left.
    async fn with_claim(&self, output: &str, work: impl Future<Output = Result<()>>) -> Result<()> {
        let claim = Claim::new(&self.client, output, &self.owner);
        let dead = claim.take().await?.filter(|owner| owner.starts_with(&hidden_prefix(output)));
        let work = async {
            if let Some(owner) = dead {
                self.committer.at(owner.as_ref()).remove().await?;
            }
            work.await
        };
        tokio::select! {
            done = work => done,
            lost = claim.renew() => lost.map(|never| match never {}),
        }
    }

    /// Whether there was a claim. What lies in the output may then have been half of a dead job's commit.
    async fn clear_dead_commit(&self, output: &str) -> Result<bool> {
        let claim = Claim::new(&self.client, output, &self.owner);
        if !claim.exists().await? {
            return Ok(false);
        }
        self.with_claim(output, async { Ok(()) }).await?;
        claim.release().await.map(|()| true)
    }

    async fn commit(
        &self,
        uploads: &[Multipart],
        commit: &Commit,
        output: &str,
        overwrite: &Overwrite,
        on_step: &mut dyn FnMut(),
    ) -> Result<()> {
        let (committer, path, success) =
            (self.committer.clone(), PathBuf::from(output), format!("{output}/{SUCCESS}"));
        let Contents { occupant, files, .. } =
            tokio::task::spawn_blocking(move || committer.contents(&path)).await??;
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
        let failures = Some(commit.failures.clone()).filter(|text| !text.is_empty());
        for (name, text) in
            [(FAILURES, failures), (MANIFEST, commit.manifest()), (SUCCESS, Some(String::new()))]
        {
            if let Some(text) = text {
                self.put(output, name, &text).await?;
                on_step();
            }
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
                let found = this.committer.contents(&path)?;
                found.occupant.check_again(&this.location(key(&path)), &overwrite)?;
                Ok(found.files.into_keys().collect())
            };
            update::changes((&*this.committer.fs, &path), this.job(), &commit, old_files, || has_moved_in)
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

    async fn is_published(&self, output: &str) -> Result<bool> {
        self.is_ours(&format!("{output}/{SUCCESS}")).await
    }

    /// Aborts every upload that is open, and takes back the files of a commit that failed half way.
    async fn remove(&self) -> Result<()> {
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

    fn job(&self) -> &str {
        self.folder.rsplit(PREFIX).next().unwrap_or_default().trim_end_matches(SUFFIX)
    }

    async fn is_ours(&self, key: &str) -> Result<bool> {
        self.client.has_stamp(key, self.job()).await
    }
}
