//! HDFS, or the part of it that is a store, as a `FileSystem`.

use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use hdfs_native::HdfsError;
use hdfs_native::client::FileStatus;
use mr_core::Millis;
use mr_core::diagnostic::Diagnostic;
use mr_core::diagnostic::DiagnosticKind::{self, AlreadyExists};
use mr_core::location::Location;
use mr_core::properties::Properties;
use mr_os::files::Space;
use mr_os::modes::{GROUP, OPEN, OWNER};

use super::errors::Trouble;
use super::name_node::NameNode;
use super::reader::Reader;
use super::rpc;
use super::writer::NewFile;
use crate::file_system::{
    Block, Committer, Details, Entry, FileSystem, Keep, Kind, MAX_ENTRIES, Quota, Writer, check_count,
    check_not_root, names, sort_by_name,
};
use crate::renaming::{Folders, LOCK_LIMIT, Lock, RenamingCommitter, RenamingWriter};

/// A lock that is older was left by a job that died.
const LOCK_LIFE: Millis = 600_000;

#[derive(Clone)]
pub(crate) struct Hdfs {
    node: Arc<NameNode>,
    root: String,
    /// That root, as users spell it.
    shown: Location,
}

impl Hdfs {
    pub fn open(authority: &str, root: &str, shown: Location, settings: &Properties) -> Result<Self> {
        Ok(Self { node: NameNode::at(authority, settings)?, root: format!("/{root}"), shown })
    }

    /// Closed to other users, as a store in a folder is.
    pub fn make_root(&self) -> Result<()> {
        if self.stat("".as_ref())?.is_some() {
            return Ok(());
        }
        let parent = self.root.rsplit_once('/').map_or("/", |(parent, _)| parent).max("/");
        self.node.call(async |client| {
            client.mkdirs(parent, OPEN, true).await?;
            client.mkdirs(&self.root, OWNER | GROUP, false).await
        })
    }

    fn absolute(&self, path: &Path) -> Result<String> {
        let absolute = Path::new(&self.root).join(PathBuf::from_iter(names(path)?));
        let text =
            absolute.to_str().with_context(|| format!("{path:?} is not UTF-8, as names on HDFS must be"))?;
        Ok(text.trim_end_matches('/').max("/").into())
    }

    /// For a request on one path that may be repeated.
    fn on<T>(
        &self,
        path: &Path,
        request: impl AsyncFn(&hdfs_native::Client, &str) -> Result<T, HdfsError>,
    ) -> Result<T> {
        let absolute = self.absolute(path)?;
        self.node.call(async |client| request(client, &absolute).await)
    }

    fn move_to(&self, from: &Path, to: &Path, replace: bool) -> Result<()> {
        let (from, to) = (self.absolute(from)?, self.absolute(to)?);
        let moved =
            self.node.try_call(async |client, may_be_done| match client.rename(&from, &to, replace).await {
                Err(HdfsError::FileNotFound(_)) if may_be_done => client.get_file_info(&to).await.map(drop),
                // A file and a folder do not replace each other, which has no exception of its own.
                Err(HdfsError::RPCError(_, text)) if text.contains("must both be directories") => {
                    Err(HdfsError::AlreadyExists(text))
                }
                moved => moved,
            });
        moved.map_err(|error| self.node.explain(&error))
    }
}

fn entry(path: PathBuf, status: FileStatus) -> Entry {
    let FileStatus {
        isdir, length, permission, owner, group, modification_time, replication, blocksize, ..
    } = status;
    Entry {
        path,
        kind: if isdir { Kind::Folder } else { Kind::File },
        len: length as u64,
        modified_ms: modification_time,
        version: modification_time.to_string(),
        mode: u32::from(permission) & 0o1777,
        details: Some(Box::new(Details {
            owner,
            group,
            replicas: replication.unwrap_or_default(),
            block_bytes: blocksize.unwrap_or_default(),
        })),
        ..Entry::default()
    }
}

impl FileSystem for Hdfs {
    fn location(&self, path: &Path) -> Location {
        self.shown.with_path(path)
    }

    fn stat(&self, path: &Path) -> Result<Option<Entry>> {
        let found = self.on(path, async |client, path| match client.get_file_info(path).await {
            Err(error) if Trouble::of(&error) == Trouble::Missing => Ok(None),
            found => found.map(Some),
        });
        Ok(found?.map(|status| entry(path.into(), status)))
    }

    fn list(&self, folder: &Path, keep: Keep) -> Result<Vec<Entry>> {
        let mut children = self.on(folder, async |client, absolute| {
            let (listing, mut children) = (client.list_status_iter(absolute, false), Vec::new());
            while children.len() <= MAX_ENTRIES
                && let Some(status) = listing.next().await.transpose()?
            {
                let name = status.path.rsplit('/').next().unwrap_or_default();
                // A file lists itself.
                if status.path != absolute && keep(name.as_ref()) {
                    children.push(entry(folder.join(name), status));
                }
            }
            Ok(children)
        })?;
        check_count(children.len(), folder)?;
        sort_by_name(&mut children);
        Ok(children)
    }

    fn read(&self, file: &Entry, wanted: Range<u64>) -> Result<Box<dyn Read + Send>> {
        Ok(Box::new(Reader::open(
            self.node.clone(),
            self.absolute(&file.path)?,
            self.location(&file.path),
            wanted,
        )?))
    }

    fn create(self: Arc<Self>, path: &Path, kind: Kind, mode: u32, replace: bool) -> Result<Box<dyn Writer>> {
        RenamingWriter::start(self, path, kind, mode, replace)
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.move_to(from, to, false)
    }

    fn remove(&self, path: &Path) -> Result<()> {
        check_not_root(path)?;
        // The NameNode checks the right to remove even what does not exist.
        let remove = || {
            self.stat(path)?
                .map_or(Ok(false), |_| self.on(path, async |client, path| client.delete(path, true).await))
        };
        remove().map(drop).with_context(|| format!("cannot remove {}", self.location(path)))
    }

    fn remove_empty(&self, folder: &Path) -> Result<()> {
        ensure!(self.stat(folder)?.is_none_or(|found| found.kind == Kind::Folder), "it is no folder");
        self.on(folder, async |client, path| client.delete(path, false).await).map(drop)
    }

    fn move_to_trash(&self, path: &Path) -> Result<Option<Location>> {
        // The trash of a store would be out of its users' reach.
        if matches!(self.shown, Location::Store(_)) {
            return Ok(None);
        }
        let moved = self.on(path, async |client, path| match client.trash(path).await {
            Err(HdfsError::TrashNotEnabled) => Ok(None),
            moved => moved,
        });
        let moved = moved.map_err(|error| {
            let cause = Diagnostic::from(error).message;
            anyhow!("cannot move it to the trash: {cause}\nhint: -skipTrash removes it for good")
        });
        Ok(moved?.map(|path| self.location(path.trim_start_matches('/').as_ref())))
    }

    fn set_mode(&self, path: &Path, mode: u32) -> Result<()> {
        self.on(path, async |client, path| client.set_permission(path, mode & 0o1777).await)
    }

    fn set_modified(&self, path: &Path, time: Millis) -> Result<()> {
        self.on(path, async |client, path| client.set_times(path, time, time).await)
    }

    fn set_owner(&self, path: &Path, user: Option<&str>, group: Option<&str>) -> Result<()> {
        self.on(path, async |client, path| client.set_owner(path, user, group).await)
    }

    fn set_replicas(&self, path: &Path, replicas: u32) -> Result<()> {
        self.on(path, async |client, path| client.set_replication(path, replicas).await).map(drop)
    }

    fn blocks(&self, files: &[&Path]) -> Result<Vec<Vec<Block>>> {
        rpc::blocks_of(&self.node, files.iter().map(|file| self.absolute(file)).collect::<Result<_>>()?)
    }

    fn space(&self, _: &Path) -> Result<Option<Space>> {
        rpc::space(&self.node)
    }

    fn quotas(&self, path: &Path) -> Result<[Option<Quota>; 2]> {
        let summary = self.on(path, async |client, path| client.get_content_summary(path).await)?;
        // None is -1, and the root's is the largest number.
        let quota = |limit: u64, used| (limit < i64::MAX as u64).then_some(Quota { limit, used });
        Ok([
            quota(summary.quota, summary.file_count + summary.directory_count),
            quota(summary.space_quota, summary.space_consumed),
        ])
    }

    fn is_in_safe_mode(&self) -> Result<bool> {
        rpc::is_in_safe_mode(&self.node)
    }

    fn committer(self: Arc<Self>) -> Result<Arc<dyn Committer>> {
        Ok(Arc::new(RenamingCommitter(self)))
    }
}

/// `fs.permissions.umask-mode` narrows the modes.
impl Folders for Hdfs {
    fn new_file(&self, path: &Path, mode: u32) -> Result<Box<dyn Writer>> {
        Ok(Box::new(NewFile::create(self.node.clone(), self.absolute(path)?, mode & 0o666 | 0o600)?))
    }

    fn new_folder(&self, path: &Path, mode: u32) -> Result<()> {
        if self.stat(path)?.is_some() {
            return Err(AlreadyExists.error("File exists"));
        }
        self.on(path, async |client, path| client.mkdirs(path, mode & OPEN | OWNER, false).await)
    }

    fn replace_file(&self, from: &Path, to: &Path) -> Result<()> {
        self.move_to(from, to, true)
    }

    /// The NameNode answers only once its log has the change.
    fn sync(&self, _: &Path) -> Result<()> {
        Ok(())
    }

    /// It is an empty file beside the folder.
    fn lock(&self, folder: &Path) -> Lock {
        let name = format!(".mr-lock-{:08x}", crc32fast::hash(folder.as_os_str().as_encoded_bytes()));
        let (path, start) = (folder.with_file_name(name), Instant::now());
        while let Err(error) = self.new_file(&path, OPEN).and_then(Writer::finish) {
            if DiagnosticKind::of(&error) != AlreadyExists {
                return Lock::Unsupported;
            } else if start.elapsed() > LOCK_LIMIT {
                return Lock::Taken;
            } else if self.stat(&path).is_ok_and(|lock| {
                lock.is_some_and(|lock| lock.modified_ms + LOCK_LIFE < mr_os::process::now())
            }) {
                let _ = self.remove(&path);
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Lock::Held { _guard: Box::new(LockFile(self.clone(), path)) }
    }
}

struct LockFile(Hdfs, PathBuf);

impl Drop for LockFile {
    fn drop(&mut self) {
        let _ = self.0.remove(&self.1);
    }
}
