//! Renaming and changing files, where systems and file systems differ.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Mode, RenameFlags};
use rustix::io::Errno;

/// Fails if the new name is taken.
pub fn rename_to_free(old_home: impl AsFd, old: &Path, new_home: impl AsFd, new: &Path) -> io::Result<()> {
    Ok(match rustix::fs::renameat_with(&old_home, old, &new_home, new, RenameFlags::NOREPLACE) {
        // NFS has no such flag.
        Err(Errno::INVAL | Errno::NOTSUP) => {
            match rustix::fs::statat(&new_home, new, AtFlags::SYMLINK_NOFOLLOW) {
                Ok(_) => Err(Errno::EXIST),
                Err(_) => rustix::fs::renameat(old_home, old, new_home, new),
            }
        }
        renamed => renamed,
    }?)
}

/// Swaps two names in one step. False where that cannot be done, as on NFS.
pub fn exchange(one: &Path, other: &Path) -> io::Result<bool> {
    match rustix::fs::renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE) {
        Err(Errno::INVAL | Errno::NOTSUP) => Ok(false),
        exchanged => Ok(exchanged.map(|()| true)?),
    }
}

pub fn mode(bits: u32) -> Mode {
    Mode::from_raw_mode(bits as _)
}

/// It never changes what a link leads to, even if the name becomes one meanwhile.
pub fn set_mode_at(folder: impl AsFd, name: &Path, bits: u32) -> io::Result<()> {
    cfg_select! {
        target_os = "linux" => {
            use rustix::fs::OFlags;
            // This opens even what may not be read.
            let held = rustix::fs::openat(folder, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
            Ok(rustix::fs::chmod(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&held)), mode(bits))?)
        }
        _ => Ok(rustix::fs::chmodat(folder, name, mode(bits), AtFlags::SYMLINK_NOFOLLOW)?),
    }
}

/// Removes a folder, even one in which a task has left read-only folders. Links are not followed.
pub fn remove_tree(root: &Path) -> io::Result<()> {
    let remove = || match fs::remove_dir_all(root) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    };
    remove().or_else(|_| {
        let mut paths = vec![root.to_owned()];
        while let Some(path) = paths.pop() {
            if path.symlink_metadata().is_ok_and(|entry| entry.is_dir()) {
                let _ = fs::set_permissions(&path, Permissions::from_mode(crate::modes::OWNER));
                paths.extend(fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.path()));
            }
        }
        remove()
    })
}
