//! A store in a folder. Paths are relative to it, and each is opened one name at a time, following no link.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, Read};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Error, Result, anyhow, bail};
use mr_core::diagnostic::DiagnosticKind::NotFound;
use mr_core::location::Location;
use mr_os::files::{self, OPEN_FOLDER, mode, names_in};
use mr_os::modes::{OWNER, SETGID};
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;

use crate::file_system::{
    Entry, FileSystem, Keep, Kind, Writer, check_count, check_not_root, names, sort_by_name, unless,
};
use crate::local::{DiskFile, entry, from_offset};
use crate::renaming::{Folders, RenamingWriter};

/// The RM and the tasks may be different users of one group. Others keep the right to read where they had
/// it, so that a copy that leaves the store has it again, but they cannot enter its root.
const FOLDER_MODE: u32 = SETGID | 0o770;
const FILE_MODE: u32 = 0o660;

pub(crate) struct StoreFolder(PathBuf);

impl StoreFolder {
    /// Makes the folder if there is none.
    pub fn open(root: &Path) -> Result<Self> {
        if !root.exists() {
            fs::create_dir_all(root)?;
            rustix::fs::chmod(root, mode(FOLDER_MODE))?;
        }
        let this = Self(root.into());
        this.descend("".as_ref()).map(|_| this)
    }

    fn descend(&self, path: &Path) -> Result<OwnedFd> {
        let root = rustix::fs::open(&self.0, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
        let (mut folder, mut so_far) =
            (root.with_context(|| format!("cannot open {:?}", self.0))?, PathBuf::new());
        for name in names(path)? {
            so_far.push(name);
            folder = match rustix::fs::openat(&folder, name, OPEN_FOLDER, Mode::empty()) {
                Ok(deeper) => deeper,
                Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NAMETOOLONG) => {
                    return Err(match kind_at(&folder, name)? {
                        Some(Kind::Other) => not_plain(&so_far),
                        _ => NotFound.error(format!("there is no folder {}", self.location(&so_far))),
                    });
                }
                Err(error) => bail!("cannot open {}: {error}", self.location(&so_far)),
            };
        }
        Ok(folder)
    }

    /// Does something to `path`, given the folder that holds it and its name there.
    fn at<T>(
        &self,
        verb: &str,
        path: &Path,
        act: impl FnOnce(OwnedFd, &OsStr) -> io::Result<T>,
    ) -> Result<T> {
        let name = names(path)?.pop().unwrap_or(".".as_ref());
        act(self.descend(path.parent().unwrap_or(path))?, name)
            .with_context(|| format!("cannot {verb} {}", self.location(path)))
    }

    fn check_plain(&self, path: &Path) -> Result<Kind> {
        match self.stat(path)?.map(|entry| entry.kind) {
            Some(Kind::Other) => Err(not_plain(path)),
            kind => Ok(kind.unwrap_or_default()),
        }
    }

    fn move_with(
        &self,
        from: &Path,
        to: &Path,
        rename: fn(&OwnedFd, &Path, &OwnedFd, &Path) -> io::Result<()>,
    ) -> Result<()> {
        check_not_root(from).and(check_not_root(to))?;
        let (old_home, old) = self.at("move", from, |folder, name| Ok((folder, PathBuf::from(name))))?;
        self.at("move it to", to, |home, new| {
            rename(&old_home, &old, &home, new.as_ref()).and_then(|()| files::sync_folder(home))
        })
    }
}

impl FileSystem for StoreFolder {
    fn location(&self, path: &Path) -> Location {
        Location::Store(path.into())
    }

    fn stat(&self, path: &Path) -> Result<Option<Entry>> {
        Ok(unless(NotFound, self.at("look at", path, |folder, name| entry_at(&folder, name, path.into())))?
            .flatten())
    }

    fn list(&self, path: &Path, keep: Keep) -> Result<Vec<Entry>> {
        let (folder, mut children) = (self.descend(path)?, Vec::new());
        let cannot_list = || format!("cannot list {}", self.location(path));
        for name in names_in(&folder).with_context(cannot_list)? {
            let name = name.with_context(cannot_list)?;
            if keep(&name) {
                children.extend(entry_at(&folder, &name, path.join(&name)).with_context(cannot_list)?);
                check_count(children.len(), path)?;
            }
        }
        sort_by_name(&mut children);
        Ok(children)
    }

    fn read(&self, Entry { path, .. }: &Entry, wanted: Range<u64>) -> Result<Box<dyn Read + Send>> {
        self.check_plain(path)?;
        // The name may have become a link or a pipe since.
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        self.at("read", path, |folder, name| {
            from_offset(rustix::fs::openat(folder, name, flags, Mode::empty())?.into(), wanted.start)
        })
    }

    fn create(self: Arc<Self>, path: &Path, kind: Kind, mode: u32, replace: bool) -> Result<Box<dyn Writer>> {
        RenamingWriter::start(self, path, kind, mode, replace)
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.move_with(from, to, |old_home, old, home, new| files::rename_to_free(old_home, old, home, new))
    }

    fn remove(&self, path: &Path) -> Result<()> {
        check_not_root(path)?;
        unless(
            NotFound,
            self.at("remove", path, |folder, name| mr_os::removal::remove_at(folder, name.as_ref())),
        )
        .map(drop)
    }

    fn remove_empty(&self, path: &Path) -> Result<()> {
        check_not_root(path)?;
        self.at("remove", path, |folder, name| Ok(rustix::fs::unlinkat(folder, name, AtFlags::REMOVEDIR)?))
    }

    fn set_mode(&self, path: &Path, bits: u32) -> Result<()> {
        check_not_root(path)?;
        let inherited = if self.check_plain(path)? == Kind::Folder { SETGID } else { 0 };
        self.at("change the mode of", path, |folder, name| {
            files::set_mode_at(folder, name.as_ref(), bits & 0o1777 | inherited)
        })
    }

    fn set_modified(&self, path: &Path, time: mr_core::Millis) -> Result<()> {
        self.at("change the time of", path, |folder, name| {
            files::set_modified_at(folder, name.as_ref(), time)
        })
    }

    fn space(&self, _: &Path) -> Result<Option<files::Space>> {
        Ok(Some(files::space(&self.0)?))
    }
}

impl Folders for StoreFolder {
    fn new_file(&self, path: &Path, bits: u32) -> Result<Box<dyn Writer>> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        self.at("make", path, |folder, name| {
            let file = rustix::fs::openat(folder, name, flags, mode(0o600))?;
            rustix::fs::fchmod(&file, mode(FILE_MODE | bits & 0o004))?;
            Ok(DiskFile::writer(file.into()))
        })
    }

    fn new_folder(&self, path: &Path, bits: u32) -> Result<()> {
        self.at("make", path, |parent, name| {
            rustix::fs::mkdirat(&parent, name, mode(OWNER))?;
            let folder = rustix::fs::openat(&parent, name, OPEN_FOLDER, Mode::empty())?;
            Ok(rustix::fs::fchmod(folder, mode(FOLDER_MODE | bits & 0o005))?)
        })
    }

    fn replace_file(&self, from: &Path, to: &Path) -> Result<()> {
        self.move_with(from, to, |old_home, old, home, new| {
            Ok(rustix::fs::renameat(old_home, old, home, new)?)
        })
    }

    fn sync(&self, folder: &Path) -> Result<()> {
        Ok(files::sync_folder(self.descend(folder)?)?)
    }
}

pub(crate) fn not_plain(path: &Path) -> Error {
    anyhow!(
        "{} is a symbolic link, pipe or device, which could lead out of the store\nhint: put the data itself there",
        Location::Store(path.into())
    )
}

fn entry_at(folder: &OwnedFd, name: &OsStr, path: PathBuf) -> io::Result<Option<Entry>> {
    match rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT | Errno::NAMETOOLONG) => Ok(None),
        stat => Ok(Some(entry(path, &stat?))),
    }
}

fn kind_at(folder: &OwnedFd, name: &OsStr) -> io::Result<Option<Kind>> {
    Ok(entry_at(folder, name, PathBuf::new())?.map(|entry| entry.kind))
}
