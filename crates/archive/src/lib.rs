//! Unpacking a shipped zip or tar archive. Its symbolic links are kept, wherever they lead, but nothing
//! is ever written through one or outside the folder. Internal: only `mr-sdk` is a public API.

mod entries;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use entries::{Entry, MAX_PATH_BYTES, MAX_UNPACKED_BYTES};

const MAX_ENTRIES: usize = 1_000_000;
const MAX_DEPTH: usize = 200;
/// What Linux takes for one name in a path.
const MAX_NAME_BYTES: usize = 255;
/// Any file may be a script, and every task of the job shares it.
const READ_AND_RUN: u32 = 0o555;

/// Reads the whole archive, and fails where `unpack` would.
pub fn check(archive: &Path) -> Result<()> {
    walk(archive, None)
}

/// Makes `folder`, whose parent must exist.
pub fn unpack(archive: &Path, folder: &Path) -> Result<()> {
    fs::create_dir(folder)?;
    walk(archive, Some(folder))
}

/// What the archive has put at a path.
#[derive(PartialEq)]
enum Made {
    Folder,
    File,
    Link(PathBuf),
}

struct Unpacker<'a> {
    /// `None` for a dry run.
    root: Option<&'a Path>,
    made: BTreeMap<PathBuf, Made>,
    entries: usize,
    bytes_left: u64,
}

fn walk(archive: &Path, root: Option<&Path>) -> Result<()> {
    let mut unpacker = Unpacker { root, made: BTreeMap::new(), entries: 0, bytes_left: MAX_UNPACKED_BYTES };
    entries::for_each(archive, &mut |name, entry| {
        check_path(name).context("the name of an entry")?;
        unpacker.add(name, entry).with_context(|| format!("its entry {name:?}"))
    })?;
    // Links come last, so that nothing can go through one even where names ignore case.
    for (path, made) in &unpacker.made {
        if let (Made::Link(target), Some(root)) = (made, root) {
            symlink(target, root.join(path)).with_context(|| format!("its link {path:?}"))?;
        }
    }
    Ok(())
}

impl Unpacker<'_> {
    fn add(&mut self, name: &Path, entry: Entry) -> Result<()> {
        self.entries += 1;
        ensure!(
            self.entries.max(self.made.len()) <= MAX_ENTRIES,
            "the archive has over {MAX_ENTRIES} entries"
        );
        let path = within(name)?;
        let folders = path.ancestors().skip(usize::from(!matches!(entry, Entry::Folder)));
        for folder in folders.collect::<Vec<_>>().into_iter().rev().skip(1) {
            self.make_folder(folder)?;
        }
        let made = match entry {
            Entry::Folder => return Ok(()),
            Entry::Link(target) => {
                ensure!(target != Path::new(""), "it is a link to nothing");
                check_path(&target).context("its target")?;
                self.vacate(&path).map(|_| Made::Link(target))?
            }
            Entry::File(content) => self.write(&path, content).map(|()| Made::File)?,
            Entry::HardLink(target) => {
                let target = within(&target)?;
                ensure!(
                    self.made.get(&target) == Some(&Made::File),
                    "it is a hard link to no file of the archive"
                );
                if target != path
                    && let Some((root, place)) = self.root.zip(self.vacate(&path)?)
                {
                    fs::hard_link(root.join(target), place)?;
                }
                Made::File
            }
        };
        self.made.insert(path, made);
        Ok(())
    }

    fn make_folder(&mut self, path: &Path) -> Result<()> {
        match self.made.get(path) {
            Some(Made::Folder) => {}
            Some(Made::Link(_)) => bail!("it would be written through the link {path:?}"),
            Some(Made::File) => bail!("{path:?} is both a file and a folder"),
            None => {
                match self.root.map(|root| fs::create_dir(root.join(path))) {
                    Some(Err(error)) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
                    _ => self.made.insert(path.into(), Made::Folder),
                };
            }
        }
        Ok(())
    }

    /// A later entry replaces an earlier one, as in tar. Gives the place, unless this is a dry run.
    fn vacate(&mut self, path: &Path) -> Result<Option<PathBuf>> {
        let place = self.root.map(|root| root.join(path));
        ensure!(path != Path::new(""), "it has no name");
        match (self.made.remove(path), &place) {
            (Some(Made::Folder), _) => bail!("{path:?} is both a file and a folder"),
            (Some(Made::File), Some(place)) => fs::remove_file(place)?,
            _ => {}
        }
        Ok(place)
    }

    fn write(&mut self, path: &Path, content: &mut dyn Read) -> Result<()> {
        let mut content = content.take(self.bytes_left + 1);
        let len = match self.vacate(path)? {
            None => io::copy(&mut content, &mut io::sink())?,
            Some(place) => {
                let mut file = File::create_new(place)?;
                file.set_permissions(Permissions::from_mode(READ_AND_RUN))?;
                io::copy(&mut content, &mut file)?
            }
        };
        let too_large = || format!("the archive unpacks to over {MAX_UNPACKED_BYTES} bytes");
        self.bytes_left = self.bytes_left.checked_sub(len).with_context(too_large)?;
        Ok(())
    }
}

fn check_path(path: &Path) -> Result<()> {
    let bytes = path.as_os_str().as_bytes();
    ensure!(bytes.len() <= MAX_PATH_BYTES, "it is over {MAX_PATH_BYTES} bytes long");
    ensure!(!bytes.contains(&0), "it holds a zero byte");
    Ok(())
}

fn within(name: &Path) -> Result<PathBuf> {
    let parts: Vec<_> = name.components().filter(|part| *part != Component::CurDir).collect();
    ensure!(
        parts.iter().all(|part| matches!(part, Component::Normal(_))),
        "it leads out of the archive's folder"
    );
    ensure!(parts.len() <= MAX_DEPTH, "it is over {MAX_DEPTH} folders deep");
    ensure!(
        parts.iter().all(|part| part.as_os_str().len() <= MAX_NAME_BYTES),
        "a name in it is over {MAX_NAME_BYTES} bytes long"
    );
    Ok(parts.into_iter().collect())
}
