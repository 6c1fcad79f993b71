//! Permission bits. What mr writes is no more open than its source, what it replaces, or the user's umask.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::Mode;

/// The bits of a source that limits nothing.
pub const OPEN: u32 = 0o777;
pub const OWNER: u32 = 0o700;
pub const GROUP: u32 = 0o070;
pub const OTHERS: u32 = 0o007;

/// The system call that reads it also sets it, which other threads would notice.
pub fn umask() -> u32 {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let digits = status.lines().find_map(|line| line.strip_prefix("Umask:"));
    digits.and_then(|digits| u32::from_str_radix(digits.trim(), 8).ok()).unwrap_or(GROUP | OTHERS)
}

/// All the bits of those who may read a file or folder of this mode, and of its owner.
pub fn readers(mode: u32) -> u32 {
    [GROUP, OTHERS]
        .into_iter()
        .filter(|class| mode & class & 0o444 != 0)
        .fold(OWNER, |bits, class| bits | class)
}

/// Who may use a file or folder.
#[derive(Clone, Copy)]
pub struct Access {
    mode: u32,
    group: u32,
}

impl Access {
    pub fn of(source: &Metadata) -> Self {
        Self { mode: source.mode(), group: source.gid() }
    }

    /// The mode for a copy that belongs to `group`. The rights of one group do not pass to another.
    pub fn for_group(self, group: u32) -> u32 {
        if self.group == group || self.mode & 0o004 != 0 { self.mode } else { self.mode & !GROUP }
    }
}

pub fn own_group() -> u32 {
    rustix::process::getegid().as_raw()
}

/// The group that a new file at this path gets.
pub fn group_at(path: &Path) -> u32 {
    let home = path.ancestors().skip(1).find_map(|folder| folder.metadata().ok());
    home.filter(|home| home.mode() & Mode::SGID.bits() != 0).map_or_else(own_group, |home| home.gid())
}

/// For a copy of what is in the store. There the group is that of the tasks, and may always read.
pub fn outside_store(mode: u32) -> u32 {
    if mode & 0o004 == 0 { mode & OWNER } else { mode }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_those_who_may_read_the_source_keep_their_bits() {
        assert_eq!([0o600, 0o640, 0o444, 0o711].map(readers), [0o700, 0o770, 0o777, 0o700]);
        assert_eq!([0o660, 0o664].map(outside_store), [0o600, 0o664]);
        let copy = |(mode, group)| Access { mode, group: 1 }.for_group(group);
        assert_eq!([(0o640, 1), (0o640, 2), (0o644, 2)].map(copy), [0o640, 0o600, 0o644]);
    }
}
