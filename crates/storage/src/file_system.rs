//! What every file system offers. `tests/e2e/file_systems.rs` holds each of them to it.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Error, Result, bail, ensure};
use mr_core::Millis;
use mr_core::diagnostic::{DiagnosticKind, into_io};
use mr_core::ids::{AttemptId, ContainerId};
use mr_core::location::Location;
use mr_core::properties::{GROWING_INPUT, Properties};
use mr_os::files::Space;
use mr_os::modes;

use crate::commit::Commit;
use crate::output::{Contents, Occupant, Overwrite};

/// The most entries in one folder, one glob's matches, or one tree that is copied.
pub const MAX_ENTRIES: usize = 1_000_000;
/// The most names in a path of the store, and the most levels in a tree.
pub const MAX_DEPTH: usize = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    File,
    Folder,
    /// A pipe, a device, a link that is not followed, or a key that no path can name.
    Other,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    pub path: PathBuf,
    pub kind: Kind,
    /// All else describes what the link leads to.
    pub is_link: bool,
    pub len: u64,
    /// 0 for a folder on S3.
    pub modified_ms: Millis,
    /// Changes when the content does.
    pub version: String,
    /// It stays the same through a rename. 0 where there is none.
    pub inode: u64,
    /// S3 has no modes, and shows all permissions as given.
    pub mode: u32,
    /// Only on this machine.
    pub group: Option<u32>,
    pub details: Option<Box<Details>>,
}

/// What only HDFS tells of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Details {
    pub owner: String,
    pub group: String,
    pub replicas: u32,
    pub block_bytes: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Quota {
    pub limit: u64,
    pub used: u64,
}

#[derive(Debug)]
pub struct Block {
    pub offset: u64,
    /// The addresses, names and racks of the hosts that have it.
    pub places: Vec<String>,
}

/// Chooses among a folder's names, before their entries are looked at.
pub type Keep<'a> = &'a dyn Fn(&OsStr) -> bool;

pub trait FileSystem: Send + Sync {
    /// The path as users spell it.
    fn location(&self, path: &Path) -> Location;
    /// None only if there is no such thing, since any other failure could hide a part of the input.
    fn stat(&self, path: &Path) -> Result<Option<Entry>>;
    /// In name order. For what is no folder, it is empty or fails with `NotFound`.
    fn list(&self, folder: &Path, keep: Keep) -> Result<Vec<Entry>>;
    /// From the start of `wanted` to the end of the file, unbuffered. Only `wanted` is read ahead.
    fn read(&self, file: &Entry, wanted: Range<u64>) -> Result<Box<dyn Read + Send>>;
    /// Starts a file or a tree, with no other permission bits than `mode`. It appears, with any missing parents,
    /// when the writer finishes. If that is dropped, nothing has changed.
    fn create(self: Arc<Self>, path: &Path, kind: Kind, mode: u32, replace: bool) -> Result<Box<dyn Writer>>;
    /// Never replaces. It is one step, except on S3 and between devices.
    fn rename(&self, from: &Path, to: &Path) -> Result<()>;
    /// With all that is below it. What does not exist is no error.
    fn remove(&self, path: &Path) -> Result<()>;
    /// Fails if the folder holds anything.
    fn remove_empty(&self, folder: &Path) -> Result<()>;
    fn set_mode(&self, path: &Path, mode: u32) -> Result<()>;

    /// As in Hadoop, it does nothing where times cannot be set.
    fn set_modified(&self, _: &Path, _: Millis) -> Result<()> {
        Ok(())
    }

    /// These two do nothing where entries have no `details`.
    fn set_owner(&self, _: &Path, _user: Option<&str>, _group: Option<&str>) -> Result<()> {
        Ok(())
    }

    fn set_replicas(&self, _: &Path, _: u32) -> Result<()> {
        Ok(())
    }

    /// Gives its new place. None if there is no trash, and then nothing has changed.
    fn move_to_trash(&self, _: &Path) -> Result<Option<Location>> {
        Ok(None)
    }

    /// Those of each file, in order. Empty where files are not kept near any node.
    fn blocks(&self, _files: &[&Path]) -> Result<Vec<Vec<Block>>> {
        Ok(Vec::new())
    }

    /// Of a folder's names, and of its bytes with all replicas.
    fn quotas(&self, _: &Path) -> Result<[Option<Quota>; 2]> {
        Ok([None; 2])
    }

    fn is_in_safe_mode(&self) -> Result<bool> {
        Ok(false)
    }

    /// Of the disk that holds the path. None if it has no size, as S3 has not.
    fn space(&self, _: &Path) -> Result<Option<Space>> {
        Ok(None)
    }

    /// Whether a reader fails by itself if its file is not of the entry's version.
    fn checks_versions(&self) -> bool {
        false
    }

    fn committer(self: Arc<Self>) -> Result<Arc<dyn Committer>> {
        bail!("no job writes straight to {}", self.location("".as_ref()))
    }
}

/// A file or a tree on its way into a file system.
pub trait Writer: Send {
    /// To the file itself, or to the latest of the tree.
    fn append(&mut self, bytes: &[u8]) -> Result<()>;
    /// Starts a file or folder within a tree.
    fn add(&mut self, below: &Path, _: Kind, _mode: u32) -> Result<()> {
        bail!("a file cannot hold {below:?}")
    }
    /// Makes all of it durable.
    fn finish(self: Box<Self>) -> Result<()>;
}

/// All-or-nothing output. `staging` is the path that `start` or `take_over` gave, and `Staging` tells the rest.
pub trait Committer: Send + Sync {
    fn contents(&self, output: &Path) -> Result<Contents>;
    fn occupant(&self, output: &Path) -> Result<Occupant> {
        Ok(self.contents(output)?.occupant)
    }
    /// `check` judges what is in the output's place.
    fn start(
        &self,
        output: &Path,
        master: ContainerId,
        settings: &Properties,
        check: &dyn Fn(Occupant) -> Result<()>,
    ) -> Result<PathBuf>;
    fn take_over(&self, output: &Path, master: ContainerId) -> Result<Option<PathBuf>>;
    fn close_to(&self, staging: &Path, allowed: u32) -> Result<()>;
    fn has_file(&self, staging: &Path, attempt: AttemptId, name: &str) -> Result<bool>;
    fn create_file(&self, staging: &Path, attempt: AttemptId, name: &str) -> Result<Box<dyn Writer>>;
    fn publish(
        &self,
        staging: &Path,
        commit: &Commit,
        output: &Path,
        overwrite: &Overwrite,
        on_step: &mut dyn FnMut(),
    ) -> Result<()>;
    fn is_published(
        &self,
        commit: &Commit,
        output: &Path,
        master: ContainerId,
        overwrite: &Overwrite,
    ) -> Result<bool>;
    fn remove(&self, staging: &Path) -> Result<()>;
}

impl Write for dyn Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append(bytes).map(|()| bytes.len()).map_err(into_io)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Entry {
    pub fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or_default()
    }

    /// A group of HDFS has only a name, which gets a number above those of this machine's.
    pub(crate) fn group_id(&self) -> Option<u32> {
        self.group.or_else(|| Some(crc32fast::hash(self.details.as_ref()?.group.as_bytes()) | 1 << 31))
    }

    /// The most that a copy of it may allow, if that belongs to `group`.
    pub fn mode_for(&self, group: u32) -> u32 {
        modes::for_group(self.mode, self.group_id(), group) & modes::OPEN
    }
}

/// The group that a new file at this path gets.
pub(crate) fn group_at(fs: &dyn FileSystem, path: &Path) -> Result<u32> {
    match fs.location(path) {
        Location::File(path) => return Ok(modes::group_at(&path)),
        location if location.is_on_hdfs() => {
            for folder in path.ancestors().skip(1) {
                if let Some(group) = fs.stat(folder)?.and_then(|folder| folder.group_id()) {
                    return Ok(group);
                }
            }
        }
        _ => {}
    }
    Ok(modes::own_group())
}

/// Jobs skip such names, and so does joining an output's parts.
pub fn is_hidden(name: &OsStr) -> bool {
    matches!(name.as_bytes(), [b'_' | b'.', ..])
}

/// `Path::join`, which would add a slash for an empty `below`.
pub fn join(path: &Path, below: &Path) -> PathBuf {
    if below.as_os_str().is_empty() { path.into() } else { path.join(below) }
}

/// The names in a relative path that stays below where it starts.
pub(crate) fn names(path: &Path) -> Result<Vec<&OsStr>> {
    let names = path.components().map(|part| match part {
        Component::Normal(name) => Ok(name),
        _ => bail!("{path:?} could lead out of the store\nhint: write it without `..`"),
    });
    let names = names.collect::<Result<Vec<_>>>()?;
    ensure!(names.len() <= MAX_DEPTH, "{path:?} is over {MAX_DEPTH} folders deep\nhint: use a shorter path");
    Ok(names)
}

/// For the entries of one folder. Bytes are compared, which is cheaper than to take each path apart.
pub(crate) fn sort_by_name(entries: &mut [Entry]) {
    entries.sort_by(|one, other| one.path.as_os_str().cmp(other.path.as_os_str()));
}

pub(crate) fn check_count(count: usize, path: &Path) -> Result<()> {
    ensure!(count <= MAX_ENTRIES, "{path:?} has over {MAX_ENTRIES} entries\nhint: take it in parts");
    Ok(())
}

pub(crate) fn check_not_root(path: &Path) -> Result<()> {
    ensure!(
        path.file_name().is_some(),
        "a root cannot be removed or replaced\nhint: end the path with a name"
    );
    Ok(())
}

/// Whether a file or folder may be created here. Gives what it would replace.
pub(crate) fn check_free(
    fs: &dyn FileSystem,
    path: &Path,
    new: Kind,
    replace: bool,
) -> Result<Option<Entry>> {
    check_not_root(path)?;
    let Some(old) = fs.stat(path)? else { return Ok(None) };
    let advice = match old.kind {
        _ if old.is_link || old.kind == Kind::Other => {
            ", and is not a plain file\nhint: remove it first, or choose another name"
        }
        Kind::Folder if !replace => "\nhint: -f replaces it, and removes all that it holds now",
        _ if !replace => "\nhint: pass -f to replace it",
        old if old != new => ", and a file and a folder do not replace each other\nhint: remove it first",
        _ => return Ok(Some(old)),
    };
    Err(DiagnosticKind::AlreadyExists.error(format!("{} already exists{advice}", fs.location(path))))
}

pub(crate) fn changed(file: &Location, has_grown: bool) -> Error {
    let if_grown = format!(", or if lines are only appended to it, pass -D {}=true", GROWING_INPUT.key());
    let advice = format!(
        "hint: run the job on a copy that nothing writes to{}",
        if has_grown { &if_grown } else { "" }
    );
    DiagnosticKind::Permanent.error(format!("the input {file} changed while the job ran\n{advice}"))
}

/// Takes an error of this kind for None.
pub(crate) fn unless<T>(kind: DiagnosticKind, result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if DiagnosticKind::of(&error) == kind => Ok(None),
        other => other.map(Some),
    }
}
