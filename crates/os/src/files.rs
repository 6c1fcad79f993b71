//! Listing, reading, renaming and changing files, where systems and file systems differ.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use mr_core::Millis;
use rustix::buffer::spare_capacity;
use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags, RenameFlags, Timespec, Timestamps};
use rustix::io::Errno;

pub const OPEN_FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// Without `.` and `..`.
pub fn names_in(folder: &OwnedFd) -> io::Result<impl Iterator<Item = io::Result<OsString>> + use<>> {
    let names =
        Dir::read_from(folder)?.map(|entry| Ok(OsStr::from_bytes(entry?.file_name().to_bytes()).into()));
    Ok(names
        .filter(|name: &io::Result<OsString>| !name.as_ref().is_ok_and(|name| name == "." || name == "..")))
}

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

/// Swaps two names in one step. False where that cannot be done, as on NFS, or in a lower layer of an overlay.
pub fn exchange(one: &Path, other: &Path) -> io::Result<bool> {
    match rustix::fs::renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE) {
        Err(Errno::INVAL | Errno::NOTSUP | Errno::XDEV) => Ok(false),
        exchanged => Ok(exchanged.map(|()| true)?),
    }
}

/// The names and values, which include access control lists. There are none on a file system that has no such thing.
pub fn extended_attributes(path: &Path) -> io::Result<Vec<(Vec<u8>, Vec<u8>)>> {
    // The most that Linux allows, for the names and for one value.
    let room = || Vec::with_capacity(64 << 10);
    let mut names = room();
    match rustix::fs::llistxattr(path, spare_capacity(&mut names)) {
        Ok(_) | Err(Errno::NOTSUP) => {}
        Err(error) => return Err(error.into()),
    }
    let read = |name: &[u8]| {
        let mut value = room();
        rustix::fs::lgetxattr(path, name, spare_capacity(&mut value))?;
        Ok((name.into(), value))
    };
    names.split(|byte| *byte == 0).filter(|name| !name.is_empty()).map(read).collect()
}

pub fn mode(bits: u32) -> Mode {
    Mode::from_raw_mode(bits as _)
}

/// It never changes what a link leads to, even if the name becomes one meanwhile.
pub fn set_mode_at(folder: impl AsFd, name: &Path, bits: u32) -> io::Result<()> {
    cfg_select! {
        target_os = "linux" => {
            // This opens even what may not be read.
            let held = rustix::fs::openat(folder, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
            Ok(rustix::fs::chmod(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&held)), mode(bits))?)
        }
        _ => Ok(rustix::fs::chmodat(folder, name, mode(bits), AtFlags::SYMLINK_NOFOLLOW)?),
    }
}

/// Makes the names in a folder survive a power cut, where the file system can. Some shared folders cannot.
pub fn sync_folder(folder: impl AsFd) -> io::Result<()> {
    match rustix::fs::fsync(folder) {
        Err(Errno::INVAL | Errno::BADF | Errno::NOTSUP | Errno::NOSYS) => Ok(()),
        synced => Ok(synced?),
    }
}

/// It never follows a link at the end of the path.
pub fn set_modified_at(folder: impl AsFd, name: &Path, time: Millis) -> io::Result<()> {
    let time = Timespec { tv_sec: (time / 1000) as _, tv_nsec: (time % 1000 * 1_000_000) as _ };
    let times = Timestamps { last_access: time, last_modification: time };
    Ok(rustix::fs::utimensat(folder, name, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

/// The size of a disk, in bytes. Some network and FUSE file systems give 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space {
    pub used: u64,
    /// To a user who is not root.
    pub free: u64,
}

pub fn space(path: &Path) -> io::Result<Space> {
    let disk = rustix::fs::statvfs(path)?;
    let [used, free] = [disk.f_blocks.saturating_sub(disk.f_bfree), disk.f_bavail]
        .map(|blocks| blocks.saturating_mul(disk.f_frsize));
    Ok(Space { used, free })
}

/// Whether its disk is mounted `noexec`.
pub fn is_on_noexec_disk(_path: &Path) -> bool {
    cfg_select! {
        target_os = "linux" => rustix::fs::statvfs(_path).is_ok_and(|disk| disk.f_flag.contains(rustix::fs::StatVfsMountFlags::NOEXEC)),
        _ => false,
    }
}

/// Neither follows a link nor waits on a pipe that stands in the file's place.
pub fn open_written_by_task(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    if file.metadata()?.nlink() > 1 {
        return Err(io::Error::other("it is a hard link"));
    }
    Ok(file)
}

/// Takes up to `most` bytes off the front of `rest`, into memory that is not zeroed first.
pub fn read_front(file: &File, rest: &mut Range<u64>, most: usize) -> io::Result<Vec<u8>> {
    let wanted = (rest.end - rest.start).min(most as u64) as usize;
    let mut bytes = Vec::with_capacity(wanted);
    while bytes.len() < wanted {
        let offset = rest.start + bytes.len() as u64;
        if rustix::io::pread(file, spare_capacity(&mut bytes), offset)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    bytes.truncate(wanted);
    rest.start += wanted as u64;
    Ok(bytes)
}
