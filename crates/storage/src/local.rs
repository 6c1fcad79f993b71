//! This machine's own files. Paths are absolute and links are followed, so no RM serves it.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use mr_core::Millis;
use mr_core::location::Location;
use mr_os::files::Space;
use mr_os::modes::{OPEN, OWNER};
use rustix::fs::{CWD, FileType, Stat};
use rustix::io::Errno;

use crate::file_system::{
    Committer, Entry, FileSystem, Keep, Kind, Writer, check_count, check_not_root, sort_by_name,
};
use crate::renaming::{Folders, LOCK_LIMIT, Lock, RenamingCommitter, RenamingWriter, is_draft};

/// How much of a new file may pile up in the page cache before the disk is told to start on it.
const WRITEBACK_BYTES: u64 = 8 << 20;
/// No more of a new file stays in the page cache, where it would push out the map output that its task has yet to read.
const CACHED_BYTES: u64 = 1 << 30;

const MAX_NAME_BYTES: usize = 255;

pub struct Local;

impl FileSystem for Local {
    fn location(&self, path: &Path) -> Location {
        Location::File(path.into())
    }

    fn stat(&self, path: &Path) -> Result<Option<Entry>> {
        let own = match rustix::fs::lstat(path) {
            Err(Errno::NOENT | Errno::NOTDIR) => return Ok(None),
            // Such a name can only be a glob. A path that is too long as a whole may well exist.
            Err(Errno::NAMETOOLONG) if path.iter().any(|name| name.len() > MAX_NAME_BYTES) => {
                return Ok(None);
            }
            own => own.map_err(io::Error::from).with_context(|| format!("cannot look at {path:?}"))?,
        };
        // A link that leads nowhere is listed as itself.
        let is_link = FileType::from_raw_mode(own.st_mode) == FileType::Symlink;
        let stat = is_link.then(|| rustix::fs::stat(path).ok()).flatten().unwrap_or(own);
        Ok(Some(Entry { is_link, group: Some(stat.st_gid), ..entry(path.into(), &stat) }))
    }

    fn list(&self, folder: &Path, keep: Keep) -> Result<Vec<Entry>> {
        let (mut children, cannot_list) = (Vec::new(), || format!("cannot list {folder:?}"));
        for child in fs::read_dir(folder).with_context(cannot_list)? {
            let child = child.with_context(cannot_list)?;
            if keep(&child.file_name()) {
                children.extend(self.stat(&child.path())?);
                check_count(children.len(), folder)?;
            }
        }
        sort_by_name(&mut children);
        Ok(children)
    }

    fn read(&self, file: &Entry, wanted: Range<u64>) -> Result<Box<dyn Read + Send>> {
        let opened = File::open(&file.path).and_then(|file| from_offset(file, wanted.start));
        opened.with_context(|| format!("cannot read {}", self.location(&file.path)))
    }

    fn create(self: Arc<Self>, path: &Path, kind: Kind, mode: u32, replace: bool) -> Result<Box<dyn Writer>> {
        RenamingWriter::start(self, path, kind, mode, replace)
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        match mr_os::files::rename_to_free(CWD, from, CWD, to) {
            // An overlay gives this error for a folder of its lower layer too. The copy itself ends by renaming a draft.
            Err(error) if error.kind() == ErrorKind::CrossesDevices && !is_draft(from) => {
                crate::tree::move_by_copying(Arc::new(Self), from, to)
            }
            renamed => Ok(renamed?),
        }
    }

    fn remove(&self, path: &Path) -> Result<()> {
        check_not_root(path)?;
        mr_os::removal::remove_at(CWD, path).with_context(|| format!("cannot remove {}", self.location(path)))
    }

    fn remove_empty(&self, folder: &Path) -> Result<()> {
        Ok(fs::remove_dir(folder)?)
    }

    fn set_mode(&self, path: &Path, mode: u32) -> Result<()> {
        Ok(fs::set_permissions(path, Permissions::from_mode(mode))?)
    }

    fn set_modified(&self, path: &Path, time: Millis) -> Result<()> {
        Ok(mr_os::files::set_modified_at(CWD, &path.canonicalize()?, time)?)
    }

    fn space(&self, path: &Path) -> Result<Option<Space>> {
        Ok(Some(mr_os::files::space(path)?))
    }

    fn committer(self: Arc<Self>) -> Result<Arc<dyn Committer>> {
        Ok(Arc::new(RenamingCommitter(self)))
    }
}

/// The umask narrows the modes.
impl Folders for Local {
    fn new_file(&self, path: &Path, mode: u32) -> Result<Box<dyn Writer>> {
        Ok(DiskFile::writer(
            File::options().write(true).create_new(true).mode(mode & 0o666 | 0o600).open(path)?,
        ))
    }

    fn new_folder(&self, path: &Path, mode: u32) -> Result<()> {
        Ok(DirBuilder::new().mode(mode & OPEN | OWNER).create(path)?)
    }

    fn replace_file(&self, from: &Path, to: &Path) -> Result<()> {
        Ok(fs::rename(from, to)?)
    }

    fn sync(&self, folder: &Path) -> Result<()> {
        Ok(mr_os::files::sync_folder(File::open(folder)?)?)
    }

    fn exchange(&self, one: &Path, other: &Path) -> Result<bool> {
        Ok(mr_os::files::exchange(one, other)?)
    }

    /// Not every file system has locks.
    fn lock(&self, folder: &Path) -> Lock {
        let Some(Ok(folder)) = folder.is_dir().then(|| File::open(folder)) else { return Lock::Unsupported };
        let start = Instant::now();
        while matches!(folder.try_lock(), Err(TryLockError::WouldBlock)) {
            if start.elapsed() > LOCK_LIMIT {
                return Lock::Taken;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Lock::Held { _guard: Box::new(folder) }
    }
}

pub(crate) fn from_offset(mut file: File, offset: u64) -> io::Result<Box<dyn Read + Send>> {
    // A pipe cannot seek.
    if offset > 0 {
        file.seek(SeekFrom::Start(offset))?;
    }
    Ok(Box::new(file))
}

#[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
pub(crate) fn entry(path: PathBuf, stat: &Stat) -> Entry {
    let kind = match FileType::from_raw_mode(stat.st_mode) {
        FileType::RegularFile => Kind::File,
        FileType::Directory => Kind::Folder,
        _ => Kind::Other,
    };
    let (seconds, nanos) = (stat.st_mtime, stat.st_mtime_nsec as u64);
    Entry {
        path,
        kind,
        len: if kind == Kind::File { stat.st_size as u64 } else { 0 },
        modified_ms: (seconds.max(0) as u64).saturating_mul(1000).saturating_add(nanos / 1_000_000),
        version: format!("{seconds}.{nanos:09}"),
        inode: stat.st_ino,
        mode: stat.st_mode as u32 & 0o7777,
        ..Entry::default()
    }
}

/// A new file, unbuffered.
pub(crate) struct DiskFile {
    file: File,
    written: u64,
    handed_to_disk: u64,
}

impl DiskFile {
    pub fn writer(file: File) -> Box<dyn Writer> {
        Box::new(Self { file, written: 0, handed_to_disk: 0 })
    }
}

impl Writer for DiskFile {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes)?;
        self.written += bytes.len() as u64;
        // The disk then works while the task does, and little is left for `finish`.
        if self.written - self.handed_to_disk >= WRITEBACK_BYTES {
            let offset = std::mem::replace(&mut self.handed_to_disk, self.written);
            mr_os::hints::start_writeback(&self.file, offset.min(CACHED_BYTES));
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(if self.written > 0 { self.file.sync_data() } else { Ok(()) }?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_files_of_one_name_in_a_tree_are_refused() {
        let root = tempfile::tempdir().unwrap();
        let mut tree = Arc::new(Local).create(&root.path().join("tree"), Kind::Folder, 0o700, false).unwrap();
        tree.add("a".as_ref(), Kind::File, 0o600).unwrap();
        let error = tree.add("a".as_ref(), Kind::File, 0o600).unwrap_err().to_string();
        assert!(error.contains("would both become") && error.contains("tree/a\n"), "{error}");
    }
}
