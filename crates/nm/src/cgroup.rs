//! Hard memory limits through cgroup v2, below the NM's own cgroup, if that was delegated to it.

use std::path::{Path, PathBuf};
use std::{fs, io, process};

use mr_core::ids::ContainerId;
use tracing::{info, warn};

const MOUNT: &str = "/sys/fs/cgroup";

pub struct Cgroups(PathBuf);

/// One container's cgroup, which is removed when this is dropped.
pub struct Cgroup(PathBuf);

impl Cgroups {
    pub fn claim_own() -> Option<Self> {
        let name = mr_os::usage::own_cgroup()?;
        let own = Path::new(MOUNT).join(&name);
        // Root can write anywhere, so it needs systemd's word, or the top of a container's namespace.
        let is_flagged = |flag| rustix::fs::getxattr(&own, flag, &mut [0; 8]).is_ok();
        let is_delegated = !rustix::process::geteuid().is_root()
            || name.is_empty()
            || ["trusted.delegate", "user.delegate"].into_iter().any(is_flagged);
        let cgroups =
            (is_delegated && !name.starts_with("..")).then(|| Self::claim(own, process::id()))??;
        info!(cgroup = ?cgroups.0, "limiting memory through cgroups");
        Some(cgroups)
    }

    /// A cgroup that hands a controller down may hold no process, so the NM moves to a leaf.
    fn claim(own: PathBuf, pid: u32) -> Option<Self> {
        let (pid, leaf) = (pid.to_string(), own.join("mr-nm"));
        let read = |file| fs::read_to_string(own.join(file)).ok();
        let has_memory = read("cgroup.controllers")?.split_whitespace().any(|name| name == "memory");
        if !has_memory || read("cgroup.procs")?.trim() != pid {
            return None;
        }
        fs::create_dir_all(&leaf).ok()?;
        let moved = fs::write(leaf.join("cgroup.procs"), &pid);
        if moved.and_then(|()| fs::write(own.join("cgroup.subtree_control"), "+memory")).is_err() {
            let _ = fs::write(own.join("cgroup.procs"), &pid);
            let _ = fs::remove_dir(leaf);
            return None;
        }
        Some(Self(own))
    }

    /// None if it fails. The container is watched all the same.
    pub fn confine(&self, container: ContainerId, pid: u32, memory_mb: u64) -> Option<Cgroup> {
        let cgroup = Cgroup(self.0.join(container.to_string()));
        let entered = cgroup.enter(pid, memory_mb);
        entered.inspect_err(|error| warn!(%container, %error, "cannot use a cgroup")).ok().map(|()| cgroup)
    }
}

impl Cgroup {
    fn enter(&self, pid: u32, memory_mb: u64) -> io::Result<()> {
        fs::create_dir_all(&self.0)?;
        fs::write(self.0.join("memory.max"), (memory_mb << 20).to_string())?;
        fs::write(self.0.join("memory.oom.group"), "1")?;
        // Missing where the kernel does not account for swap.
        let _ = fs::write(self.0.join("memory.swap.max"), "0");
        fs::write(self.0.join("cgroup.procs"), pid.to_string())
    }

    /// A kill alone may be for the whole machine's lack of memory.
    pub fn ran_out_of_memory(&self) -> bool {
        let events = fs::read_to_string(self.0.join("memory.events")).unwrap_or_default();
        let happened =
            |event| events.lines().any(|line| line.strip_prefix(event).is_some_and(|count| count != "0"));
        happened("oom ") && happened("oom_kill ")
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

#[cfg(test)]
mod tests {
    use mr_core::ids::JobId;

    use super::*;

    fn fake(controllers: &str, processes: &str) -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("cgroup.controllers"), controllers).unwrap();
        fs::write(folder.path().join("cgroup.procs"), processes).unwrap();
        folder
    }

    #[test]
    fn a_cgroup_that_is_shared_or_lacks_the_controller_is_left_alone() {
        for own in [fake("cpu memory\n", "7\n8\n"), fake("cpu\n", "7\n")] {
            assert!(Cgroups::claim(own.path().into(), 7).is_none());
            assert_eq!(own.path().read_dir().unwrap().count(), 2);
        }
    }

    #[test]
    fn a_container_gets_a_limited_cgroup_beside_the_nodes() {
        let (own, id) =
            (fake("cpu memory\n", "7\n"), ContainerId::master(JobId { cluster: 1, number: 1 }, 1));
        let cgroup = Cgroups::claim(own.path().into(), 7).unwrap().confine(id, 9, 2).unwrap();
        let files = [
            "mr-nm/cgroup.procs",
            "cgroup.subtree_control",
            &format!("{id}/memory.max"),
            &format!("{id}/cgroup.procs"),
        ];
        assert_eq!(
            files.map(|file| fs::read_to_string(own.path().join(file)).unwrap()),
            ["7", "+memory", "2097152", "9"]
        );
        for (events, ran_out) in [("oom 0\noom_kill 1\n", false), ("oom 1\noom_kill 2\n", true)] {
            fs::write(cgroup.0.join("memory.events"), events).unwrap();
            assert_eq!(cgroup.ran_out_of_memory(), ran_out);
        }
    }
}
