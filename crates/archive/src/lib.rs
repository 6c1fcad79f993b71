//! Unpacking a shipped zip or tar archive. Its symbolic links are kept, wherever they lead, but nothing
//! is ever written through one or outside the folder. Internal: only `mr-sdk` is a public API.

mod entries;
pub mod members;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use entries::{Entry, MAX_PATH_BYTES, MAX_UNPACKED_BYTES};

const MAX_ENTRIES: usize = 1_000_000;
/// For the paths of all entries, and the targets of their links.
const MAX_NAMES_BYTES: usize = 200 << 20;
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

/// A folder's number, and a name in it. Whole paths would make a deep tree cost the square of its depth.
type Place = (usize, OsString);

/// What the archive has put at a place.
#[derive(PartialEq)]
enum Made {
    /// With its number. The root's is 0.
    Folder(usize),
    File,
    /// Its path and its target.
    Link(Box<[PathBuf; 2]>),
}

struct Unpacker<'a> {
    /// `None` for a dry run.
    root: Option<&'a Path>,
    made: HashMap<Place, Made>,
    folders: usize,
    entries: usize,
    names_bytes: usize,
    bytes_left: u64,
}

fn walk(archive: &Path, root: Option<&Path>) -> Result<()> {
    let (made, folders, entries, names_bytes) = Default::default();
    let mut unpacker = Unpacker { root, made, folders, entries, names_bytes, bytes_left: MAX_UNPACKED_BYTES };
    entries::for_each(archive, &mut |name, entry| {
        check_path(name).context("the name of an entry")?;
        unpacker.count(name, &entry)?;
        unpacker.add(name, entry).with_context(|| format!("its entry {name:?}"))
    })?;
    let Some(root) = root else { return Ok(()) };
    // Links come last, so that nothing can go through one even where names ignore case.
    let mut links: Vec<_> = unpacker
        .made
        .values()
        .filter_map(|made| if let Made::Link(link) = made { Some(&**link) } else { None })
        .collect();
    links.sort();
    for [path, target] in links {
        symlink(target, root.join(path)).with_context(|| format!("its link {path:?}"))?;
    }
    Ok(())
}

impl Unpacker<'_> {
    fn count(&mut self, name: &Path, entry: &Entry) -> Result<()> {
        let target = if let Entry::Link(target) | Entry::HardLink(target) = entry {
            target.as_os_str().len()
        } else {
            0
        };
        (self.entries, self.names_bytes) =
            (self.entries + 1, self.names_bytes + name.as_os_str().len() + target);
        ensure!(
            self.entries.max(self.made.len()) <= MAX_ENTRIES,
            "it has over {MAX_ENTRIES} entries\nhint: ship less"
        );
        ensure!(
            self.names_bytes <= MAX_NAMES_BYTES,
            "its paths are over {MAX_NAMES_BYTES} bytes long in all\nhint: ship less"
        );
        Ok(())
    }

    fn add(&mut self, name: &Path, entry: Entry) -> Result<()> {
        let path = within(name)?;
        if let Entry::Folder = entry {
            return self.make_folders(&path).map(drop);
        }
        let (folder, name) = path.parent().zip(path.file_name()).context("it has no name")?;
        let place = (self.make_folders(folder)?, name.to_owned());
        let made = match entry {
            Entry::Folder => unreachable!("it has been made above"),
            Entry::Link(target) => {
                ensure!(target != Path::new(""), "it is a link to nothing");
                check_path(&target).context("its target")?;
                self.vacate(&place, &path).map(|_| Made::Link([path, target].into()))?
            }
            Entry::File(content, modified) => {
                let file = self.vacate(&place, &path)?;
                self.write(file, content, modified).map(|()| Made::File)?
            }
            Entry::HardLink(target) => {
                let target = within(&target)?;
                ensure!(
                    self.find(&target) == Some(&Made::File),
                    "it is a hard link to no file of the archive"
                );
                if target != path
                    && let Some((root, link)) = self.root.zip(self.vacate(&place, &path)?)
                {
                    fs::hard_link(root.join(target), link)?;
                }
                Made::File
            }
        };
        self.made.insert(place, made);
        Ok(())
    }

    fn find(&self, path: &Path) -> Option<&Made> {
        path.iter().try_fold(&Made::Folder(0), |above, name| match above {
            Made::Folder(number) => self.made.get(&(*number, name.into())),
            _ => None,
        })
    }

    /// Gives the number of the last.
    fn make_folders(&mut self, folders: &Path) -> Result<usize> {
        let (mut number, mut path) = (0, PathBuf::new());
        for name in folders {
            path.push(name);
            let place = (number, name.to_owned());
            number = match self.made.get(&place) {
                Some(Made::Folder(number)) => *number,
                Some(Made::Link(_)) => bail!("it would be written through the link {path:?}"),
                Some(Made::File) => bail!("{path:?} is both a file and a folder"),
                None => {
                    match self.root.map(|root| fs::create_dir(root.join(&path))) {
                        Some(Err(error)) if error.kind() != ErrorKind::AlreadyExists => {
                            return Err(error.into());
                        }
                        _ => self.folders += 1,
                    }
                    self.made.insert(place, Made::Folder(self.folders));
                    self.folders
                }
            };
        }
        Ok(number)
    }

    /// A later entry replaces an earlier one, as in tar. Gives the whole path, unless this is a dry run.
    fn vacate(&mut self, place: &Place, path: &Path) -> Result<Option<PathBuf>> {
        let whole = self.root.map(|root| root.join(path));
        match (self.made.remove(place), &whole) {
            (Some(Made::Folder(_)), _) => bail!("{path:?} is both a file and a folder"),
            (Some(Made::File), Some(whole)) => fs::remove_file(whole)?,
            _ => {}
        }
        Ok(whole)
    }

    fn write(
        &mut self,
        path: Option<PathBuf>,
        content: &mut dyn Read,
        modified: Option<SystemTime>,
    ) -> Result<()> {
        let mut content = content.take(self.bytes_left + 1);
        let len = match path {
            None => io::copy(&mut content, &mut io::sink())?,
            Some(path) => {
                let mut file = File::create_new(path)?;
                file.set_permissions(Permissions::from_mode(READ_AND_RUN))?;
                let len = io::copy(&mut content, &mut file)?;
                modified.map_or(Ok(()), |time| file.set_modified(time))?;
                len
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
