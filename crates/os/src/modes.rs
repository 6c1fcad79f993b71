//! Permission bits. What mr writes is no more open than its source, what it replaces, or the user's umask.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// The bits of a source that limits nothing.
pub const OPEN: u32 = 0o777;
pub const OWNER: u32 = 0o700;
pub const GROUP: u32 = 0o070;
pub const OTHERS: u32 = 0o007;
/// What is made in a folder with this bit gets the folder's group.
pub const SETGID: u32 = 0o2000;

/// The system call that reads it also sets it, which other threads would notice.
pub fn umask() -> u32 {
    crate::usage::fields("self/status", ["Umask:"], 8).map_or(GROUP | OTHERS, |mask| mask as u32)
}

/// All the bits of those who may read a file or folder of this mode, and of its owner.
pub fn readers(mode: u32) -> u32 {
    [GROUP, OTHERS]
        .into_iter()
        .filter(|class| mode & class & 0o444 != 0)
        .fold(OWNER, |bits, class| bits | class)
}

/// The mode for a copy, in the group `to`, of a file in the group `from`. The rights of one group do not pass to
/// another. None stands for a group that is no copy's, such as that of a store's tasks.
pub fn for_group(mode: u32, from: Option<u32>, to: u32) -> u32 {
    if from == Some(to) || mode & 0o004 != 0 { mode } else { mode & !GROUP }
}

pub fn own_group() -> u32 {
    rustix::process::getegid().as_raw()
}

/// The group that a new file at this path gets.
pub fn group_at(path: &Path) -> u32 {
    let home = path.ancestors().skip(1).find_map(|folder| folder.metadata().ok());
    home.filter(|home| home.mode() & SETGID != 0).map_or_else(own_group, |home| home.gid())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_those_who_may_read_the_source_keep_their_bits() {
        assert_eq!([0o600, 0o640, 0o444, 0o711].map(readers), [0o700, 0o770, 0o777, 0o700]);
        let copy = |(mode, group)| for_group(mode, group, 1);
        let sources = [(0o640, Some(1)), (0o640, Some(2)), (0o644, Some(2)), (0o660, None), (0o664, None)];
        assert_eq!(sources.map(copy), [0o640, 0o600, 0o644, 0o600, 0o664]);
    }
}
