//! Telling whether a shipped file, or the folder of an archive, is still as the node made it.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// A hash for each entry of a tree, of its path and of what a change to it would show in.
pub struct Fingerprint {
    entries: HashSet<u64>,
    /// On the disk.
    pub bytes: u64,
}

impl Fingerprint {
    pub fn of(root: &Path) -> io::Result<Self> {
        let (mut entries, mut bytes) = (HashSet::new(), 0);
        walk(root, |_, hash, entry| {
            entries.insert(hash);
            bytes += entry.blocks() * 512;
            Ok(true)
        })?;
        Ok(Self { entries, bytes })
    }

    pub fn entries(&self) -> usize {
        self.entries.len()
    }

    /// Removes whatever is new in the tree, as Python's `__pycache__` is, and tells whether all else is as it was.
    pub fn restore(&self, root: &Path) -> bool {
        let mut found = 0;
        let walked = walk(root, |path, hash, _| {
            let is_known = self.entries.contains(&hash);
            found += usize::from(is_known);
            if is_known { Ok(true) } else { mr_os::removal::remove_tree(path).map(|()| false) }
        });
        walked.is_ok() && found == self.entries.len()
    }
}

/// No program can set it back.
pub fn change_time(entry: &Metadata) -> (i64, i64) {
    (entry.ctime(), entry.ctime_nsec())
}

/// Follows no link, and enters a folder only if `visit` gives true.
fn walk(root: &Path, mut visit: impl FnMut(&Path, u64, &Metadata) -> io::Result<bool>) -> io::Result<()> {
    let mut waiting = vec![(PathBuf::from(root), root.symlink_metadata()?)];
    while let Some((path, entry)) = waiting.pop() {
        let mut hasher = DefaultHasher::new();
        (path.strip_prefix(root).ok(), entry.ino(), entry.mode(), entry.uid(), entry.gid()).hash(&mut hasher);
        if entry.is_dir() {
            // Its time of change cannot tell, since a new name in it moves that too.
            mr_os::files::extended_attributes(&path)?.hash(&mut hasher);
        } else {
            // To rename the root moves its time of change.
            let changed = (path != root).then(|| change_time(&entry));
            (entry.len(), entry.mtime(), entry.mtime_nsec(), changed).hash(&mut hasher);
        }
        if visit(&path, hasher.finish(), &entry)? && entry.is_dir() {
            for child in fs::read_dir(&path)? {
                waiting.push(child.and_then(|child| Ok((child.path(), child.metadata()?)))?);
            }
        }
    }
    Ok(())
}
