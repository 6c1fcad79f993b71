//! What processes use and what the machine has, from `/proc`. Where there is none, nothing is known.

use std::fs;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

pub use procfs_core::process::Stat;
use procfs_core::{FromRead, ProcessCGroups};
use rustix::process::Pid;

/// Tells one run of one machine from all others.
pub static BOOT_ID: LazyLock<String> =
    LazyLock::new(|| read("sys/kernel/random/boot_id").unwrap_or_default());

/// A process's name may be any bytes.
fn read(file: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(format!("/proc/{file}")).ok()?).into())
}

fn parse<T: FromRead>(file: &str) -> Option<T> {
    T::from_read(read(file)?.as_bytes()).ok()
}

/// The sum of the numbers after these names. Kernels and sandboxes differ in which other lines these files have.
pub(crate) fn fields<const N: usize>(file: &str, names: [&str; N], radix: u32) -> Option<u64> {
    let text = read(file)?;
    let word = |name| text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next();
    names.into_iter().map(|name| u64::from_str_radix(word(name)?, radix).ok()).sum()
}

pub(crate) fn all_ids() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn stat(id: u32) -> Option<Stat> {
    parse(&format!("{id}/stat"))
}

/// Anonymous and shared memory, but no mapped files.
pub fn resident_kb(id: u32) -> Option<u64> {
    fields(&format!("{id}/status"), ["RssAnon:", "RssShmem:"], 10)
}

/// The same, with each page divided among those who share it. It walks the page tables, and so is slow.
pub fn share_kb(id: u32) -> Option<u64> {
    fields(&format!("{id}/smaps_rollup"), ["Pss_Anon:", "Pss_Shmem:"], 10).or_else(|| resident_kb(id))
}

/// Whether a process of the group has the pipe open.
pub fn is_held_by(group: Pid, pipe: BorrowedFd) -> bool {
    let Ok(pipe) = fs::read_link(format!("/proc/self/fd/{}", pipe.as_raw_fd())) else { return false };
    let members = all_ids().filter(|id| stat(*id).is_some_and(|stat| stat.pgrp == group.as_raw_pid()));
    let mut open = members.flat_map(|id| fs::read_dir(format!("/proc/{id}/fd"))).flatten().flatten();
    open.any(|fd| fs::read_link(fd.path()).is_ok_and(|open| open == pipe))
}

/// The machine's memory, or what our cgroups leave of it.
pub fn usable_memory_mb() -> Option<u64> {
    let files = parse("self/cgroup").map(limit_files).unwrap_or_default();
    // A file that is missing, or says `max`, sets no limit.
    let limits = files.iter().filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok());
    Some(limits.fold(fields("meminfo", ["MemTotal:"], 10)? << 10, u64::min) >> 20)
}

/// This process's cgroup of version 2, below the mount.
pub fn own_cgroup() -> Option<String> {
    let group = parse::<ProcessCGroups>("self/cgroup")?.into_iter().find(|group| group.hierarchy == 0)?;
    Some(group.pathname.strip_prefix('/')?.into())
}

/// The files that may limit our memory: those of our cgroup and all above it, in version 2 or 1.
fn limit_files(cgroups: ProcessCGroups) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for group in cgroups {
        let (mount, file) = match &group.controllers[..] {
            [] => ("/sys/fs/cgroup", "memory.max"),
            [only] if only == "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => continue,
        };
        let groups = Path::new(group.pathname.trim_start_matches('/')).ancestors();
        files.extend(groups.map(|group| Path::new(mount).join(group).join(file)));
    }
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cgroup_above_ours_may_set_the_limit() {
        let cgroups = ProcessCGroups::from_read(&b"4:memory:/\n3:cpu:/x\n0::/a/b\n"[..]).unwrap();
        let files = ["memory/memory.limit_in_bytes", "a/b/memory.max", "a/memory.max", "memory.max"];
        assert_eq!(limit_files(cgroups), files.map(|file| Path::new("/sys/fs/cgroup").join(file)));
    }
}
