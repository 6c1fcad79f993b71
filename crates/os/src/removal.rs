//! Removing a tree of any depth, with a small stack and few descriptors. Links are never followed.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Mode, openat, renameat, statat, unlinkat};
use rustix::io::Errno;

use crate::files::{OPEN_FOLDER, names_in, set_mode_at};
use crate::modes::OWNER;

/// A folder that lies deeper is moved to the top of the tree, and emptied there.
const MAX_OPEN_FOLDERS: usize = 16;
/// The folders of an overlay's lower layer cannot be moved.
const MAX_UNMOVED_FOLDERS: usize = 500;

/// A file or a tree. What does not exist is no error.
pub fn remove_at(home: impl AsFd, name: &Path) -> io::Result<()> {
    Removal { opens_folders: false, moved: 0 }.remove(home.as_fd(), name, None, 0)
}

/// As `remove_at`, even if a task has left read-only folders in it.
pub fn remove_tree(root: &Path) -> io::Result<()> {
    remove_at(CWD, root).or_else(|_| Removal { opens_folders: true, moved: 0 }.remove(CWD, root, None, 0))
}

struct Removal {
    opens_folders: bool,
    /// How many folders have been moved to the top.
    moved: u64,
}

impl Removal {
    fn remove(
        &mut self,
        home: BorrowedFd,
        name: &Path,
        top: Option<BorrowedFd>,
        depth: usize,
    ) -> io::Result<()> {
        let refusal = match unlinkat(home, name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT | Errno::NOTDIR) => return Ok(()),
            Err(refusal @ (Errno::ISDIR | Errno::PERM)) => refusal,
            Err(error) => return Err(error.into()),
        };
        if self.opens_folders {
            let _ = set_mode_at(home, name, OWNER);
        }
        if let Some(top) = top.filter(|_| depth >= MAX_OPEN_FOLDERS) {
            let inode = statat(home, name, AtFlags::SYMLINK_NOFOLLOW)?.st_ino;
            match renameat(home, name, top, format!(".mr-deep-{inode}")) {
                Err(Errno::XDEV) if depth < MAX_UNMOVED_FOLDERS => {}
                moved => {
                    self.moved += 1;
                    return Ok(moved?);
                }
            }
        }
        let folder = match openat(home, name, OPEN_FOLDER, Mode::empty()) {
            Err(Errno::NOENT) => return Ok(()),
            Err(Errno::NOTDIR) => return Err(refusal.into()),
            folder => folder?,
        };
        loop {
            let moved = self.moved;
            for child in names_in(&folder)?.collect::<io::Result<Vec<_>>>()? {
                self.remove(folder.as_fd(), child.as_ref(), top.or(Some(folder.as_fd())), depth + 1)?;
            }
            if top.is_some() || self.moved == moved {
                break;
            }
        }
        match unlinkat(home, name, AtFlags::REMOVEDIR) {
            Err(Errno::NOENT) => Ok(()),
            removed => Ok(removed?),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_of_any_depth_goes_with_its_closed_folders_and_without_what_its_links_lead_to() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(root.path().join("kept/file")).unwrap();
        let mut folder = openat(CWD, root.path(), OPEN_FOLDER, Mode::empty()).unwrap();
        for depth in 0..5000 {
            rustix::fs::mkdirat(&folder, "d", Mode::RWXU).unwrap();
            let inner = openat(&folder, "d", OPEN_FOLDER, Mode::empty()).unwrap();
            rustix::fs::symlinkat(root.path().join("kept"), &inner, "link").unwrap();
            if depth % 7 == 1 {
                rustix::fs::fchmod(&folder, Mode::empty()).unwrap();
            }
            folder = inner;
        }
        remove_tree(&root.path().join("d")).unwrap();
        assert!(!root.path().join("d").exists() && root.path().join("kept/file").exists());
    }
}
