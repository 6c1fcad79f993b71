//! Running containers as another user, who cannot read the cluster's token.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use mr_core::container_env::ContainerEnv;
use rustix::fs::{Gid, Mode, Uid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

/// The user's group may add to such a folder, but may not move what the NM has put there.
const SHARED_AND_STICKY: u32 = 0o1770;
/// So that the store's other users, of the same group, can remove a job's output.
const UMASK: u32 = 0o002;

#[derive(Clone, Debug)]
pub struct TaskUser {
    name: String,
    /// With none, each job has one in its folder.
    home: Option<String>,
    pub uid: u32,
    pub gid: u32,
    /// With `gid`.
    groups: Vec<u32>,
    /// The one of them to which its jobs' folders are open.
    folder_group: u32,
}

impl TaskUser {
    pub fn find(name: &str) -> Result<Self> {
        let ask = |program: &str, flag: &str| {
            let output = Command::new(program).args([flag, "--", name]).output().ok()?;
            output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
        };
        let find = || {
            let entry = ask("getent", "passwd")?;
            let [name, _, uid, gid, _, home, ..] = entry.split(':').collect::<Vec<_>>()[..] else {
                return None;
            };
            let groups = ask("id", "-G")?.split(' ').map(str::parse).collect::<Result<_, _>>().ok()?;
            let (uid, gid) = (uid.parse().ok()?, gid.parse().ok()?);
            Some(Self { name: name.into(), home: Some(home.into()), uid, gid, groups, folder_group: gid })
        };
        find().with_context(|| {
            format!("--run-as names no user: {name:?}\nhint: make one, as with `useradd --system mr-task`")
        })
    }

    /// It has no account. Its folders are the NM's, so they are opened to it through a group of the same number.
    pub fn of_job(id: u32, shared: Option<&Self>) -> Self {
        let groups = shared.iter().flat_map(|shared| shared.groups.iter().copied()).chain([id]).collect();
        let gid = shared.map_or(id, |shared| shared.gid);
        Self { name: format!("mr-{id}"), home: None, uid: id, gid, groups, folder_group: id }
    }

    /// Fails at the start for what would fail every container.
    pub fn prepare(&self, work_dir: &Path, program: &Path) -> Result<()> {
        // The shipped files must be readable, whatever the service manager has set.
        rustix::process::umask(Mode::from_raw_mode(0o022));
        allow_passage(work_dir)?;
        for (path, what) in [(work_dir, "reach the work folder"), (program, "run")] {
            let mut probe = Command::new("test");
            self.impose(probe.arg("-x").arg(path));
            ensure!(
                probe.status().context("cannot change to the tasks' user")?.success(),
                "the user {} cannot {what} {path:?}\nhint: move it, or `chmod o+x` the folders above it",
                self.name
            );
        }
        Ok(())
    }

    /// Opens the folders of the container's job to the user, and makes the command the user's.
    pub fn admit(&self, env: &ContainerEnv, command: &mut Command) -> io::Result<()> {
        self.impose(command);
        let own_home = env.job_dir.0.join("home");
        match &self.home {
            Some(home) => _ = command.env("HOME", home),
            // What a task left in /tmp would be open to the other jobs' users.
            None => {
                fs::create_dir_all(&own_home)?;
                command.env("HOME", &own_home).env("TMPDIR", &own_home);
            }
        }
        for folder in [&env.job_dir.0, &env.log_dir.0] {
            folder.ancestors().skip(1).take(2).try_for_each(allow_passage)?;
        }
        let maps = env.job_dir.maps();
        let folders = [&env.job_dir.0, &maps, &env.log_dir.0];
        folders.into_iter().chain(self.home.is_none().then_some(&own_home)).try_for_each(|folder| {
            chown(folder, None, Some(self.folder_group))?;
            fs::set_permissions(folder, Permissions::from_mode(SHARED_AND_STICKY))
        })
    }

    /// Does `work` with the user's rights to files and to `/proc`. Root may have fewer: an NFS export demotes it, and
    /// in Docker it cannot look into another user's processes.
    pub fn act<T: Send>(user: Option<&Self>, work: impl FnOnce() -> T + Send) -> T {
        let Some(Self { uid, gid, groups, .. }) = user else { return work() };
        // On Linux each thread has its own ids. The real one stays root's, so that no task can signal the thread.
        let become_user = || {
            set_thread_groups(&groups.iter().copied().map(Gid::from_raw).collect::<Vec<_>>())?;
            set_thread_res_gid(None, Gid::from_raw(*gid), None)?;
            set_thread_res_uid(None, Uid::from_raw(*uid), None)
        };
        let as_user = || {
            // `prepare` has shown that this process may change its user.
            let _ = become_user();
            work()
        };
        mr_os::process::on_plain_thread(as_user)
    }

    fn impose(&self, command: &mut Command) {
        command.env("USER", &self.name).env("LOGNAME", &self.name);
        let Self { uid, gid, groups, .. } = self.clone();
        // SAFETY: between fork and exec this only makes system calls, on values that it owns. The safe
        // `Command::uid` cannot set groups or a umask, and forks just the same.
        unsafe {
            command.pre_exec(move || {
                libc::umask(UMASK as libc::mode_t);
                let has_failed = libc::setgroups(groups.len() as _, groups.as_ptr()) != 0
                    || libc::setgid(gid) != 0
                    || libc::setuid(uid) != 0;
                if has_failed { Err(io::Error::last_os_error()) } else { Ok(()) }
            });
        }
    }
}

/// Lets others pass through a folder, but not list it.
fn allow_passage(folder: &Path) -> io::Result<()> {
    let mode = folder.metadata()?.permissions().mode();
    if mode & 0o011 == 0o011 {
        Ok(())
    } else {
        fs::set_permissions(folder, Permissions::from_mode(mode | 0o011))
    }
}
