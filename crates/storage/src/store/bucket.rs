//! A store under a prefix in S3, where a folder exists for as long as it holds a file or a mark.

use std::collections::HashSet;
use std::iter;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt};
use mr_core::location::Location;
use mr_core::properties::Properties;
use mr_core::text;
use object_store::aws::AmazonS3;
use object_store::path::Path as Key;
use object_store::{
    GetOptions, GetRange, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt, PutPayloadMut,
};

use super::{Chunks, Entry, Kind, Piece, Pieces, Store};
use super::{check_count, check_free, check_not_root, join, names, out_of_order, top_kind, uri};
use crate::s3::{self, block_on, explain};

/// What one put holds in memory.
const PART_BYTES: usize = 16 << 20;
/// S3 takes 10,000 parts.
const MAX_FILE_BYTES: u64 = 10_000 * PART_BYTES as u64;

/// An empty object that stands for a folder with no file. It is never listed.
pub(crate) const FOLDER_MARK: &str = ".mr-folder";

pub struct Bucket {
    client: Arc<AmazonS3>,
    prefix: PathBuf,
    /// What errors call the top.
    shown_root: Location,
}

/// A file that is not visible yet.
struct Upload {
    key: Key,
    parts: Box<dyn MultipartUpload>,
    unsent: PutPayloadMut,
    len: u64,
}

impl Upload {
    fn write(&mut self, mut data: &[u8]) -> Result<()> {
        self.len += data.len() as u64;
        ensure!(
            self.len <= MAX_FILE_BYTES,
            "a file in a store on S3 has at most {}\nhint: split it",
            text::bytes(MAX_FILE_BYTES)
        );
        while !data.is_empty() {
            let (now, later) = data.split_at(data.len().min(PART_BYTES - self.unsent.content_length()));
            self.unsent.extend_from_slice(now);
            data = later;
            if self.unsent.content_length() == PART_BYTES {
                self.flush()?;
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        if !self.unsent.is_empty() {
            call(async { self.parts.put_part(std::mem::take(&mut self.unsent).freeze()).await })?;
        }
        Ok(())
    }
}

impl Bucket {
    pub(super) fn store(bucket: &str, prefix: &str, settings: &Properties) -> Result<Self> {
        Ok(Self {
            client: s3::client(bucket, settings)?,
            prefix: prefix.into(),
            shown_root: uri(Path::new("")),
        })
    }

    /// A whole bucket, which the user names with `s3://`.
    pub fn of_user(bucket: &str, settings: &Properties) -> Result<Self> {
        let shown_root = Location::S3 { bucket: bucket.into(), key: String::new() };
        Ok(Self { shown_root, ..Self::store(bucket, "", settings)? })
    }

    fn shown(&self, path: &Path) -> Location {
        self.shown_root.join(path)
    }

    fn key(&self, path: &Path) -> Result<Key> {
        names(path)?;
        let key = join(&self.prefix, path);
        let key = key.to_str().and_then(|key| Key::parse(key).ok());
        key.with_context(|| format!("{} cannot be a name on S3\nhint: use printable UTF-8", self.shown(path)))
    }

    /// Removes the files at and below `path`, a job's mark of success first.
    fn remove_all_but(&self, path: &Path, kept: &HashSet<Key>) -> Result<()> {
        let key = self.key(path)?;
        let first = [self.key(&path.join("_SUCCESS"))?, key.clone()];
        call(async {
            for key in first.iter().filter(|key| !kept.contains(key)) {
                match self.client.head(key).await {
                    Ok(_) => self.client.delete(key).await?,
                    Err(object_store::Error::NotFound { .. }) => {}
                    Err(error) => return Err(error),
                }
            }
            let mut listed = self.client.list(Some(&key));
            while let Some(object) = listed.try_next().await? {
                if !kept.contains(&object.location) {
                    self.client.delete(&object.location).await?;
                }
            }
            Ok(())
        })
    }

    fn send(&self, path: &Path, kind: Kind, pieces: Pieces, uploads: &mut Vec<Upload>) -> Result<()> {
        let first = (kind == Kind::File).then(|| Ok(Piece::File(PathBuf::new(), 0)));
        for piece in first.into_iter().chain(pieces) {
            match piece? {
                Piece::Folder(..) => {}
                Piece::Data(data) => uploads.last_mut().ok_or_else(out_of_order)?.write(&data)?,
                Piece::File(below, _) => {
                    uploads.last_mut().map_or(Ok(()), Upload::flush)?;
                    check_count(uploads.len() + 1, path)?;
                    let key = self.key(&join(path, &below))?;
                    let parts = call(self.client.put_multipart(&key))?;
                    uploads.push(Upload { key, parts, unsent: PutPayloadMut::new(), len: 0 });
                }
            }
        }
        uploads.last_mut().map_or(Ok(()), Upload::flush)
    }

    /// What is left in `uploads` after an error has not been completed.
    fn publish(&self, path: &Path, replace: bool, pieces: Pieces, uploads: &mut Vec<Upload>) -> Result<()> {
        let (kind, _) = top_kind(pieces)?;
        let check = || check_free(&self.shown(path), self.stat(path)?.map(|old| old.kind), kind, replace);
        check()?;
        for above in path.ancestors().skip(1) {
            ensure!(
                self.stat(above)?.is_none_or(|entry| entry.kind == Kind::Folder),
                "{} is a file",
                above.display()
            );
        }
        self.send(path, kind, pieces, uploads)?;
        check()?;
        let is_mark = |key: &Key| kind == Kind::Folder && key.filename() == Some("_SUCCESS");
        if replace {
            let keys = uploads.iter().map(|upload| upload.key.clone());
            self.remove_all_but(path, &keys.filter(|key| !is_mark(key)).collect())?;
        }
        if uploads.is_empty() {
            call(self.client.put(&self.key(&path.join(FOLDER_MARK))?, Vec::new().into()))?;
        }
        uploads.sort_by_key(|upload| !is_mark(&upload.key));
        while let Some(upload) = uploads.last_mut() {
            call(upload.parts.complete())?;
            uploads.pop();
        }
        Ok(())
    }
}

/// The service's own errors may quote keys, so none is passed on as it is.
fn call<T>(request: impl Future<Output = object_store::Result<T>>) -> Result<T> {
    block_on(request).map_err(explain)
}

fn file(path: PathBuf, object: &ObjectMeta) -> Entry {
    let modified_ms = object.last_modified.timestamp_millis().max(0) as u64;
    Entry { path, kind: Kind::File, len: object.size, modified_ms, mode: 0o666 }
}

fn folder(path: PathBuf) -> Entry {
    Entry { path, kind: Kind::Folder, len: 0, modified_ms: 0, mode: 0o777 }
}

impl Store for Bucket {
    fn stat(&self, path: &Path) -> Result<Option<Entry>> {
        let key = self.key(path)?;
        if path.as_os_str().is_empty() {
            return Ok(Some(folder(path.into())));
        }
        let found = call(async {
            match self.client.head(&key).await {
                Err(object_store::Error::NotFound { .. }) => {
                    Ok(self.client.list(Some(&key)).try_next().await?.map(|_| folder(path.into())))
                }
                object => object.map(|object| Some(file(path.into(), &object))),
            }
        });
        found.with_context(|| format!("cannot look at {}", self.shown(path)))
    }

    fn children(&self, path: &Path) -> Result<Vec<Entry>> {
        let key = self.key(path)?;
        let listed = call(self.client.list_with_delimiter(Some(&key)))
            .with_context(|| format!("cannot list {}", self.shown(path)))?;
        let below = |child: &Key| path.join(child.filename().unwrap_or_default());
        // Some tools mark a folder with an object of its own name.
        let files = listed
            .objects
            .iter()
            .filter(|object| object.location != key && object.location.filename() != Some(FOLDER_MARK));
        let mut children: Vec<_> = (files.map(|object| file(below(&object.location), object)))
            .chain(listed.common_prefixes.iter().map(|child| folder(below(child))))
            .collect();
        check_count(children.len(), path)?;
        children.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(children)
    }

    fn read_from(&self, path: &Path, offset: u64) -> Result<Chunks> {
        let source = self.shown(path);
        let cannot_read = move || format!("cannot read {source}");
        let options =
            GetOptions { range: (offset > 0).then_some(GetRange::Offset(offset)), ..GetOptions::default() };
        let mut body =
            call(self.client.get_opts(&self.key(path)?, options)).with_context(&cannot_read)?.into_stream();
        Ok(Box::new(iter::from_fn(move || {
            Some(block_on(body.next())?.map(Vec::from).map_err(explain).with_context(&cannot_read))
        })))
    }

    fn put(&self, path: &Path, replace: bool, pieces: Pieces) -> Result<()> {
        check_not_root(path)?;
        let mut uploads = Vec::new();
        let published = self.publish(path, replace, pieces, &mut uploads);
        for mut upload in uploads {
            let _ = call(upload.parts.abort());
        }
        published.with_context(|| format!("cannot write {}", self.shown(path)))
    }

    fn remove(&self, path: &Path) -> Result<()> {
        check_not_root(path)?;
        self.remove_all_but(path, &HashSet::new())
            .with_context(|| format!("cannot remove {}", self.shown(path)))
    }

    fn remove_empty(&self, path: &Path) -> Result<()> {
        check_not_root(path)?;
        ensure!(self.children(path)?.is_empty(), "{} is not empty", self.shown(path));
        call(self.client.delete(&self.key(&path.join(FOLDER_MARK))?))
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        ensure!(!to.starts_with(from), "{} cannot be moved into itself", self.shown(from));
        super::move_by_copying(self, from, to)
    }

    fn set_mode(&self, _: &Path, _: u32) -> Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_spells_its_path_as_the_user_does() {
        // The name is refused before any request is made.
        let keys = [
            ("fs.s3a.endpoint", "http://127.0.0.1:1"),
            ("fs.s3a.access.key", "id"),
            ("fs.s3a.secret.key", "secret"),
        ];
        let settings = &Properties::new(keys).unwrap();
        for (bucket, start) in [
            (Bucket::store("b", "p", settings), "cluster:///a/"),
            (Bucket::of_user("b", settings), "s3://b/a/"),
        ] {
            let error = bucket.unwrap().key(Path::new("a/\x01")).unwrap_err().to_string();
            assert!(error.starts_with(start), "{error}");
        }
    }
}
