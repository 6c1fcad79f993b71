//! A store in a folder. Each path is opened one name at a time, following no link.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, bail};
use mr_core::location::Location;
use mr_core::modes::{OPEN, OWNER, readers};
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, RenameFlags, Stat};
use rustix::io::Errno;

use super::{Chunks, Entry, Kind, Piece, Pieces, Store};
use super::{check_count, check_free, check_not_root, names, not_plain, out_of_order, top_kind, uri};

/// The RM and the tasks may be different users of one group. Others keep the right to read where they had
/// it, so that a copy that leaves the store has it again, but they cannot enter its root.
const FOLDER_MODE: u32 = 0o2770;
const FILE_MODE: u32 = 0o660;
const OPEN_FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

pub struct Folder {
    root: PathBuf,
    is_store: bool,
}

impl Folder {
    pub(super) fn store(root: &Path) -> Result<Self> {
        let folder = Self { root: root.into(), is_store: true };
        if !root.exists() {
            fs::create_dir_all(root)?;
            rustix::fs::chmod(root, Mode::from_raw_mode(FOLDER_MODE))?;
        }
        folder.descend(Path::new(""))?;
        Ok(folder)
    }

    /// A folder of the user's to put things in, whole. The umask narrows their modes.
    pub fn of_user(root: &Path) -> Self {
        Self { root: root.into(), is_store: false }
    }

    fn shown(&self, path: &Path) -> Location {
        if self.is_store { uri(path) } else { Location::File(self.root.join(path)) }
    }

    /// The deepest folder on the way that exists, and the names that are left.
    fn descend<'a>(&self, path: &'a Path) -> Result<(OwnedFd, Vec<&'a OsStr>)> {
        let mut names = names(path)?;
        let mut folder = rustix::fs::open(&self.root, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
            .with_context(|| format!("cannot open {:?}", self.root))?;
        for depth in 0..names.len() {
            let so_far = || names[..=depth].iter().collect::<PathBuf>();
            match rustix::fs::openat(&folder, names[depth], OPEN_FOLDER, Mode::empty()) {
                Ok(deeper) => folder = deeper,
                Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => {
                    if kind_at(&folder, names[depth])? == Some(Kind::Other) {
                        return Err(not_plain(&so_far()));
                    }
                    return Ok((folder, names.split_off(depth)));
                }
                Err(error) => bail!("cannot open {}: {error}", self.shown(&so_far())),
            }
        }
        Ok((folder, Vec::new()))
    }

    /// The folder that holds `path`, if there is one, and its name there.
    fn parent<'a>(&self, path: &'a Path) -> Result<Option<(OwnedFd, &'a OsStr)>> {
        let name = names(path)?.pop().unwrap_or(".".as_ref());
        let (folder, missing) = self.descend(path.parent().unwrap_or(path))?;
        Ok(missing.is_empty().then_some((folder, name)))
    }

    /// As `parent`, for a change: the folder must exist, and the path is not the root.
    fn holder<'a>(&self, path: &'a Path) -> Result<(OwnedFd, &'a OsStr)> {
        check_not_root(path)?;
        self.parent(path)?.with_context(|| format!("the folder of {} does not exist", self.shown(path)))
    }

    /// Opens the folder that `names` lead to, and makes those that are missing.
    fn make_folders(&self, from: &OwnedFd, names: &[&OsStr], mode: u32) -> io::Result<OwnedFd> {
        names.iter().try_fold(from.try_clone()?, |parent, &name| {
            let is_new = match rustix::fs::mkdirat(&parent, name, Mode::from_raw_mode(mode & OPEN | OWNER)) {
                Err(Errno::EXIST) => false,
                made => made.map(|()| true)?,
            };
            let folder = rustix::fs::openat(&parent, name, OPEN_FOLDER, Mode::empty())?;
            if is_new && self.is_store {
                rustix::fs::fchmod(&folder, Mode::from_raw_mode(FOLDER_MODE | mode & 0o005))?;
            }
            if is_new {
                rustix::fs::fsync(&parent)?;
            }
            Ok(folder)
        })
    }

    fn make_file(&self, folder: &OwnedFd, name: &OsStr, mode: u32) -> io::Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = rustix::fs::openat(folder, name, flags, Mode::from_raw_mode(mode & 0o666 | 0o600))?;
        if self.is_store {
            rustix::fs::fchmod(&file, Mode::from_raw_mode(FILE_MODE | mode & 0o004))?;
        }
        Ok(file.into())
    }

    /// Writes the file or tree durably, as `top` in `home`, and with no other permission bits than `allowed`.
    fn write(&self, home: &OwnedFd, top: &OsStr, first: Piece, pieces: Pieces, allowed: u32) -> Result<()> {
        let (mut open, mut count) = (None::<(File, OwnedFd)>, 0);
        let close = |open: Option<(File, OwnedFd)>| {
            open.map_or(Ok(()), |(file, folder)| file.sync_all().and(File::from(folder).sync_all()))
        };
        for piece in std::iter::once(Ok(first)).chain(pieces) {
            let (path, mode, is_file) = match piece? {
                Piece::Data(data) => {
                    open.as_mut().ok_or_else(out_of_order)?.0.write_all(&data)?;
                    continue;
                }
                Piece::File(path, mode) => (path, mode, true),
                Piece::Folder(path, mode) => (path, mode, false),
            };
            close(open.take())?;
            count += 1;
            check_count(count, &path)?;
            let mut names = [vec![top], names(&path)?].concat();
            let name = names.pop_if(|_| is_file);
            let mode = mode & allowed;
            let folder = self.make_folders(home, &names, if is_file { readers(mode) } else { mode })?;
            if let Some(name) = name {
                open = Some((self.make_file(&folder, name, mode)?, folder));
            }
        }
        Ok(close(open)?)
    }
}

impl Store for Folder {
    fn stat(&self, path: &Path) -> Result<Option<Entry>> {
        let Some((folder, name)) = self.parent(path)? else { return Ok(None) };
        let stat = stat_at(&folder, name).with_context(|| format!("cannot look at {}", self.shown(path)))?;
        Ok(stat.map(|stat| entry(path.into(), &stat)))
    }

    fn children(&self, path: &Path) -> Result<Vec<Entry>> {
        let (folder, missing) = self.descend(path)?;
        let mut children = Vec::new();
        if missing.is_empty() {
            let cannot_list = || format!("cannot list {}", self.shown(path));
            for name in names_in(&folder).with_context(cannot_list)? {
                let name = name.with_context(cannot_list)?;
                let stat = stat_at(&folder, &name).with_context(cannot_list)?;
                children.extend(stat.map(|stat| entry(path.join(name), &stat)));
                check_count(children.len(), path)?;
            }
        }
        children.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(children)
    }

    fn read_from(&self, path: &Path, offset: u64) -> Result<Chunks> {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let open = |(folder, name)| rustix::fs::openat(folder, name, flags, Mode::empty());
        let file = match self.parent(path)?.ok_or(Errno::NOENT).and_then(open) {
            Err(Errno::LOOP) => return Err(not_plain(path)),
            file => file.with_context(|| format!("cannot read {}", self.shown(path)))?,
        };
        if kind_of(&rustix::fs::fstat(&file)?) == Kind::Other {
            return Err(not_plain(path));
        }
        let mut file = File::from(file);
        file.seek(SeekFrom::Start(offset))?;
        Ok(super::chunks(file, self.shown(path).to_string()))
    }

    fn put(&self, path: &Path, replace: bool, pieces: Pieces) -> Result<()> {
        check_not_root(path)?;
        let (shown, (kind, mode), old) = (self.shown(path), top_kind(pieces)?, self.stat(path)?);
        check_free(&shown, old.as_ref().map(|old| old.kind), kind, replace)?;
        let first = if kind == Kind::File { Piece::File } else { Piece::Folder }(PathBuf::new(), mode);
        let allowed = old.map_or(OPEN, |old| old.mode);
        let name = path.file_name().unwrap_or_default();
        // In the nearest folder that exists, so that a failure leaves no new parents behind.
        let (home, missing) = self.descend(path.parent().unwrap_or(path))?;
        let unfinished = temporary_name();
        let published = self.write(&home, &unfinished, first, pieces, allowed).and_then(|()| {
            let parent = self.make_folders(&home, &missing, OPEN)?;
            let old = kind_at(&parent, name)?;
            check_free(&shown, old, kind, replace)?;
            if old == Some(Kind::Folder) {
                let aside = temporary_name();
                rustix::fs::renameat(&parent, name, &parent, &aside)?;
                if let Err(error) = rustix::fs::renameat(&home, &unfinished, &parent, name) {
                    rustix::fs::renameat(&parent, &aside, &parent, name)?;
                    return Err(error.into());
                }
                remove_at(&parent, &aside, 0)?;
            } else if replace {
                rustix::fs::renameat(&home, &unfinished, &parent, name)?;
            } else {
                rename_to_free(&home, &unfinished, &parent, name)?;
            }
            Ok(rustix::fs::fsync(&parent)?)
        });
        published.map_err(|error: Error| {
            let _ = remove_at(&home, &unfinished, 0);
            error.context(format!("cannot write {shown}"))
        })
    }

    fn remove(&self, path: &Path) -> Result<()> {
        check_not_root(path)?;
        let Some((folder, name)) = self.parent(path)? else { return Ok(()) };
        remove_at(&folder, name, 0).with_context(|| format!("cannot remove {}", self.shown(path)))
    }

    fn remove_empty(&self, path: &Path) -> Result<()> {
        let (folder, name) = self.holder(path)?;
        rustix::fs::unlinkat(folder, name, AtFlags::REMOVEDIR)
            .with_context(|| format!("cannot remove {}", self.shown(path)))
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        let ((old_home, old), (new_home, new)) = (self.holder(from)?, self.holder(to)?);
        rename_to_free(&old_home, old, &new_home, new)
            .and_then(|()| rustix::fs::fsync(&new_home))
            .with_context(|| format!("cannot move {} to {}", self.shown(from), self.shown(to)))
    }

    fn set_mode(&self, path: &Path, mode: u32) -> Result<()> {
        let (folder, name) = self.holder(path)?;
        let cannot_change = || format!("cannot change the mode of {}", self.shown(path));
        // This opens even what may not be read, and the name cannot become a link afterwards.
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let held = rustix::fs::openat(folder, name, flags, Mode::empty()).with_context(cannot_change)?;
        let inherited = match kind_of(&rustix::fs::fstat(&held)?) {
            Kind::File => Mode::empty(),
            Kind::Folder => Mode::SGID,
            Kind::Other => return Err(not_plain(path)),
        };
        let mode = Mode::from_raw_mode(mode & 0o1777) | inherited;
        rustix::fs::chmod(format!("/proc/self/fd/{}", held.as_raw_fd()), mode).with_context(cannot_change)
    }
}

pub(super) fn rename_to_free(
    old_home: impl AsFd,
    old: &OsStr,
    new_home: impl AsFd,
    new: &OsStr,
) -> rustix::io::Result<()> {
    match rustix::fs::renameat_with(&old_home, old, &new_home, new, RenameFlags::NOREPLACE) {
        // NFS has no such flag.
        Err(Errno::INVAL) => match rustix::fs::statat(&new_home, new, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(_) => Err(Errno::EXIST),
            Err(_) => rustix::fs::renameat(old_home, old, new_home, new),
        },
        renamed => renamed,
    }
}

fn temporary_name() -> OsString {
    format!(".mr-put-{}", uuid::Uuid::new_v4().simple()).into()
}

fn stat_at(folder: &OwnedFd, name: &OsStr) -> io::Result<Option<Stat>> {
    match rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => Ok(None),
        stat => Ok(Some(stat?)),
    }
}

fn kind_at(folder: &OwnedFd, name: &OsStr) -> io::Result<Option<Kind>> {
    Ok(stat_at(folder, name)?.as_ref().map(kind_of))
}

fn kind_of(stat: &Stat) -> Kind {
    match FileType::from_raw_mode(stat.st_mode) {
        FileType::RegularFile => Kind::File,
        FileType::Directory => Kind::Folder,
        _ => Kind::Other,
    }
}

pub(super) fn entry(path: PathBuf, stat: &Stat) -> Entry {
    let kind = kind_of(stat);
    let len = if kind == Kind::File { stat.st_size as u64 } else { 0 };
    let modified_ms =
        (stat.st_mtime.max(0) as u64).saturating_mul(1000).saturating_add(stat.st_mtime_nsec / 1_000_000);
    Entry { path, kind, len, modified_ms, mode: stat.st_mode & 0o1777 }
}

fn names_in(folder: &OwnedFd) -> io::Result<impl Iterator<Item = io::Result<OsString>> + use<>> {
    let names =
        Dir::read_from(folder)?.map(|entry| Ok(OsStr::from_bytes(entry?.file_name().to_bytes()).into()));
    Ok(names
        .filter(|name: &io::Result<OsString>| !name.as_ref().is_ok_and(|name| name == "." || name == "..")))
}

fn remove_at(parent: &OwnedFd, name: &OsStr, depth: usize) -> io::Result<()> {
    let mut flags = AtFlags::empty();
    if kind_at(parent, name)? == Some(Kind::Folder) {
        if depth > super::MAX_DEPTH {
            return Err(io::Error::other(format!("it is over {} folders deep", super::MAX_DEPTH)));
        }
        let folder = rustix::fs::openat(parent, name, OPEN_FOLDER, Mode::empty())?;
        names_in(&folder)?.try_for_each(|child| remove_at(&folder, &child?, depth + 1))?;
        flags = AtFlags::REMOVEDIR;
    }
    match rustix::fs::unlinkat(parent, name, flags) {
        Err(Errno::NOENT) => Ok(()),
        removed => Ok(removed?),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(last: Result<Piece>) -> impl Iterator<Item = Result<Piece>> {
        [Ok(Piece::Folder("".into(), OPEN)), Ok(Piece::File("a/b".into(), OPEN)), last].into_iter()
    }

    #[test]
    fn a_put_that_goes_wrong_changes_nothing() {
        let root = tempfile::tempdir().unwrap();
        let store = Folder::store(&root.path().join("store")).unwrap();
        store.put("kept".as_ref(), false, &mut tree(Ok(Piece::Data("old".into())))).unwrap();
        for path in ["new/tree", "kept"] {
            let escapes = ["../../out", "/out"].map(|path| Ok(Piece::File(path.into(), OPEN)));
            for last in escapes.into_iter().chain([Err(Error::msg("cut off"))]) {
                assert!(store.put(path.as_ref(), true, &mut tree(last)).is_err());
            }
        }
        assert_eq!(store.children("".as_ref()).unwrap().len(), 1);
        assert_eq!(fs::read(root.path().join("store/kept/a/b")).unwrap(), b"old");
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 1);
    }

    #[test]
    fn no_path_leaves_the_root_or_removes_it() {
        let root = tempfile::tempdir().unwrap();
        let store = Folder::store(&root.path().join("store")).unwrap();
        let secret = root.path().join("secret");
        fs::write(&secret, "x").unwrap();
        for path in [Path::new("../secret"), Path::new(".."), &secret] {
            assert!(store.stat(path).is_err() && store.read(path).is_err(), "{path:?}");
            assert!(store.children(path).is_err() && store.remove(path).is_err(), "{path:?}");
            assert!(store.set_mode(path, 0).is_err() && store.remove_empty(path).is_err(), "{path:?}");
            assert!(store.rename(path, "in".as_ref()).is_err(), "{path:?}");
        }
        assert!(store.remove("".as_ref()).is_err());
    }
}
