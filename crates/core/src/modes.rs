//! Permission bits. What mr writes is no more open than its source, what it replaces, or the user's umask.

use std::fs;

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
    }
}
