//! A bucket as a file system. A folder exists for as long as a key starts with its path and a slash.

use std::collections::HashSet;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use chrono::DateTime;
use mr_core::location::Location;
use mr_core::properties::Properties;

use super::client::{Answer, Client};
use super::committer::MultipartCommitter;
use super::reader::Reader;
use super::requests::{Depth, Page};
use super::upload::Upload;
use crate::file_system::{
    Committer, Entry, FileSystem, Keep, Kind, Writer, check_count, check_free, check_not_root, join, names,
};
use crate::output::SUCCESS;
use crate::runtime::block_on;

/// An empty object that stands for a folder with no file. It is never listed.
const FOLDER_MARK: &str = ".mr-folder";
/// Parts of a key that cannot be in a path, and how a listing shows them.
const UNNAMED: [(&str, &str); 3] = [("", "%2F"), (".", "%2E"), ("..", "%2E%2E")];
/// Uploads that are dropped after an outage should not wait out a second one.
const ABORT_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub(crate) struct Bucket {
    client: Arc<Client>,
    prefix: PathBuf,
    /// What users call the prefix.
    root: Location,
}

impl Bucket {
    pub fn open(name: &str, prefix: &str, root: Location, settings: &Properties) -> Result<Self> {
        Ok(Self { client: Client::of(name, settings)?, prefix: prefix.into(), root })
    }

    fn key(&self, path: &Path) -> Result<String> {
        names(path)?;
        let key = join(&self.prefix, path).into_os_string().into_string().ok();
        key.with_context(|| format!("{} cannot be a name on S3\nhint: use UTF-8", self.location(path)))
    }

    /// How the keys in a folder start.
    fn below(&self, folder: &Path) -> Result<String> {
        self.key(folder).map(|key| if key.is_empty() { key } else { key + "/" })
    }

    /// Removes a file, or the objects in a folder, a job's mark of success first.
    fn remove_all_but(&self, path: &Path, kept: &HashSet<&str>) -> Result<()> {
        block_on(async {
            let own = self.key(path)?;
            let len = self.client.head(&own).await?.map(|object| object.len()).transpose()?;
            if len.is_some() && !kept.contains(&*own) {
                self.client.delete([own]).await?;
            }
            // A file may have the name of a folder, which then stays.
            if len > Some(0) {
                return Ok(());
            }
            let success = self.key(&path.join(SUCCESS))?;
            if self.client.head(&success).await?.is_some() {
                self.client.delete([success]).await?;
            }
            let delete = async |page: &mut Page| {
                self.client
                    .delete(page.contents.drain(..).map(|item| item.key).filter(|key| !kept.contains(&**key)))
                    .await
            };
            self.client.for_each_page(&self.below(path)?, Depth::All, delete).await
        })
    }

    /// `folder` ends in a slash, or is empty.
    fn list_into(&self, folder: &str, keep: Keep, entries: &mut Vec<Entry>) -> Result<bool> {
        let (prefix, mut has_unnamed) = (self.below("".as_ref())? + folder, false);
        let collect = async |page: &mut Page| {
            for item in page.contents.drain(..).chain(page.common_prefixes.drain(..)) {
                let name = item.key.strip_prefix(&prefix).unwrap_or_default();
                let (name, kind) =
                    name.strip_suffix('/').map_or((name, Kind::File), |name| (name, Kind::Folder));
                let (name, kind) = match (name, kind) {
                    // Consoles and S3A mark a folder with an object whose key ends in a slash.
                    ("", Kind::File) | (FOLDER_MARK, _) => continue,
                    ("", _) if !folder.is_empty() => {
                        has_unnamed = true;
                        continue;
                    }
                    _ => UNNAMED
                        .iter()
                        .find(|(real, _)| *real == name)
                        .map_or((name, kind), |(_, shown)| (shown, Kind::Other)),
                };
                if keep(name.as_ref()) {
                    let modified_ms = DateTime::parse_from_rfc3339(&item.last_modified).map_or(0, millis);
                    let entry = entry(format!("{folder}{name}").into(), kind);
                    entries.push(Entry { len: item.size, modified_ms, version: item.e_tag, ..entry });
                }
            }
            check_count(entries.len(), folder.as_ref())
        };
        block_on(self.client.for_each_page(&prefix, Depth::Children, collect)).map(|()| has_unnamed)
    }
}

fn entry(path: PathBuf, kind: Kind) -> Entry {
    Entry { path, kind, mode: if kind == Kind::Folder { 0o777 } else { 0o666 }, ..Entry::default() }
}

fn millis(time: DateTime<chrono::FixedOffset>) -> u64 {
    time.timestamp_millis().max(0) as u64
}

impl FileSystem for Bucket {
    fn location(&self, path: &Path) -> Location {
        self.root.with_path(path)
    }

    fn stat(&self, path: &Path) -> Result<Option<Entry>> {
        let (key, folder) = (self.key(path)?, Some(entry(path.into(), Kind::Folder)));
        if path.as_os_str().is_empty() {
            return Ok(folder);
        }
        let file = |answer: Answer| {
            anyhow::Ok(Entry {
                len: answer.len()?,
                modified_ms: DateTime::parse_from_rfc2822(answer.header("last-modified")).map_or(0, millis),
                version: answer.header("etag").into(),
                ..entry(path.into(), Kind::File)
            })
        };
        let object = block_on(self.client.head(&key)).and_then(|answer| answer.map(file).transpose());
        // Some tools mark a folder with an empty object of its name. And only a listing's error tells its cause.
        if !matches!(&object, Ok(Some(object)) if object.len > 0) {
            // A whole page: asked for one key, SeaweedFS gives none where a few folders have just been emptied.
            let page = block_on(self.client.page(&self.below(path)?, Depth::All, None))?;
            if page.is_truncated || !page.contents.is_empty() {
                return Ok(folder);
            }
        }
        object
    }

    /// As on a disk, `a//b` is in the folder `a`. Its path keeps both slashes.
    fn list(&self, path: &Path, keep: Keep) -> Result<Vec<Entry>> {
        let mut folder = self.below(path)?.split_off(self.below("".as_ref())?.len());
        let mut entries = Vec::new();
        while self
            .list_into(&folder, keep, &mut entries)
            .with_context(|| format!("cannot list {}", self.location(path)))?
        {
            folder.push('/');
        }
        entries.sort_by(|one, other| {
            (one.name(), one.kind == Kind::File).cmp(&(other.name(), other.kind == Kind::File))
        });
        entries
            .dedup_by(|marker, folder| marker.len == 0 && marker.path.as_os_str() == folder.path.as_os_str());
        Ok(entries)
    }

    fn read(&self, file: &Entry, wanted: Range<u64>) -> Result<Box<dyn Read + Send>> {
        let shown = self.location(&file.path);
        ensure!(file.kind == Kind::File, "{shown} is not a file");
        Ok(Box::new(Reader::new(self.client.clone(), self.key(&file.path)?, file.clone(), shown, wanted)))
    }

    fn create(self: Arc<Self>, path: &Path, kind: Kind, _: u32, replace: bool) -> Result<Box<dyn Writer>> {
        check_free(&*self, path, kind, replace)?;
        for above in path.ancestors().skip(1) {
            ensure!(
                self.stat(above)?.is_none_or(|entry| entry.kind == Kind::Folder),
                "{} is a file",
                self.location(above)
            );
        }
        let (stamp, (uploads, names)) = (uuid::Uuid::new_v4().to_string(), Default::default());
        let mut writer = TreeUpload { bucket: self, path: path.into(), kind, replace, stamp, uploads, names };
        writer.add("".as_ref(), kind, 0)?;
        Ok(Box::new(writer))
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        crate::tree::move_by_copying(Arc::new(self.clone()), from, to)
    }

    fn remove(&self, path: &Path) -> Result<()> {
        check_not_root(path)?;
        ensure!(
            UNNAMED.iter().all(|(_, shown)| !path.ends_with(shown)) || self.stat(path)?.is_some(),
            "that stands for a key with . or .. in it, or with a slash at its start\nhint: remove the folder that holds it"
        );
        self.remove_all_but(path, &HashSet::new())
            .with_context(|| format!("cannot remove {}", self.location(path)))
    }

    fn remove_empty(&self, path: &Path) -> Result<()> {
        check_not_root(path)?;
        ensure!(self.list(path, &|_| true)?.is_empty(), "{} is not empty", self.location(path));
        block_on(self.client.delete([self.key(&path.join(FOLDER_MARK))?, self.below(path)?]))
    }

    fn set_mode(&self, _: &Path, _: u32) -> Result<()> {
        Ok(())
    }

    fn checks_versions(&self) -> bool {
        true
    }

    fn committer(self: Arc<Self>) -> Result<Arc<dyn Committer>> {
        ensure!(self.prefix.as_os_str().is_empty(), "a job writes to the bucket, and not to the store in it");
        Ok(Arc::new(MultipartCommitter { client: self.client.clone(), fs: self }))
    }
}

/// Uploads that are completed only once all of them are whole, and are aborted when this is dropped.
struct TreeUpload {
    bucket: Arc<Bucket>,
    path: PathBuf,
    kind: Kind,
    replace: bool,
    stamp: String,
    uploads: Vec<Upload>,
    names: HashSet<PathBuf>,
}

impl Writer for TreeUpload {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.uploads.last_mut().context("a folder takes no data")?.append(bytes)
    }

    fn add(&mut self, below: &Path, kind: Kind, _: u32) -> Result<()> {
        if kind != Kind::Folder {
            self.uploads.last_mut().map_or(Ok(()), Upload::flush)?;
            names(below).and(check_count(self.uploads.len() + 1, &self.path))?;
            let key = self.bucket.key(&join(&self.path, below))?;
            ensure!(
                self.names.insert(below.into()),
                "two files would both become {key:?}, as a//b and a/b do\nhint: move one of them first"
            );
            self.uploads.push(Upload::start(&self.bucket.client, &key, &self.stamp)?);
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        let Self { bucket, path, kind, replace, stamp, uploads, .. } = &mut *self;
        uploads.last_mut().map_or(Ok(()), Upload::flush)?;
        let is_success =
            |upload: &Upload| *kind == Kind::Folder && Path::new(&upload.multipart.key).ends_with(SUCCESS);
        if check_free(&**bucket, path, *kind, *replace)?.is_some() {
            let kept =
                uploads.iter().filter(|upload| !is_success(upload)).map(|upload| &*upload.multipart.key);
            bucket.remove_all_but(path, &kept.collect())?;
        }
        if uploads.is_empty() {
            block_on(bucket.client.put(&bucket.key(&path.join(FOLDER_MARK))?, "", Vec::new()))?;
        }
        // The mark of success comes last.
        uploads.sort_by_key(|upload| !is_success(upload));
        while let Some(upload) = uploads.last() {
            block_on(bucket.client.complete(&upload.multipart, stamp))
                .with_context(|| format!("cannot write {}", bucket.location(path)))?;
            uploads.pop();
        }
        Ok(())
    }
}

impl Drop for TreeUpload {
    fn drop(&mut self) {
        let abort = async |upload: Upload| {
            tokio::time::timeout(ABORT_TIMEOUT, self.bucket.client.abort(&upload.multipart)).await?
        };
        let _: Result<()> = self.uploads.drain(..).try_for_each(|upload| block_on(abort(upload)));
    }
}
