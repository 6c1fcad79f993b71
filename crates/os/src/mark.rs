//! Ending what a process has left, even after that process has been killed.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Instant, SystemTime};
use std::{env, io, process, thread};

use rustix::process::{Pid, Signal, kill_process};

use crate::process_tree::{KILL_TIMEOUT, PAUSE, with_descendants};

const WATCHDOG_FLAG: &str = "--watchdog";

/// The value of a variable that processes inherit, by which they are found once their owner is dead.
/// It names the file that the owner has locked, and the owner's turn at that lock.
#[derive(Clone)]
pub struct Mark(String);

impl Mark {
    pub const VARIABLE: &str = "MR_OWNER";

    /// `lock` must stay open while the mark is in use, so that no other file gets its inode.
    pub fn new(lock: &File) -> io::Result<Self> {
        let turn = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        Ok(Self(format!("{}{turn}.", Self::any_turn(lock)?.0)))
    }

    /// Kills what earlier holders of `lock` have left. The caller holds it now.
    pub fn kill_leftovers(lock: &File) -> io::Result<()> {
        Self::any_turn(lock).map(|mark| mark.kill_bearers())
    }

    fn any_turn(lock: &File) -> io::Result<Self> {
        lock.metadata().map(|file| Self(format!("{}.{}.", file.dev(), file.ino())))
    }

    pub fn value(&self) -> &str {
        &self.0
    }

    /// Kills every other process that has this mark, and all below them.
    pub fn kill_bearers(&self) {
        let wanted = format!("{}={}", Self::VARIABLE, self.0);
        let is_marked = |id: &u32| {
            let variables = fs::read(format!("/proc/{id}/environ")).unwrap_or_default();
            *id != process::id()
                && variables.split(|byte| *byte == 0).any(|one| one.starts_with(wanted.as_bytes()))
        };
        let mut deadline = None;
        // A process shows no variables for a moment while it starts a program, so one look is too few.
        let mut empty_looks = 0;
        while empty_looks < 2 && deadline.is_none_or(|deadline| Instant::now() < deadline) {
            let targets = with_descendants(crate::usage::all_ids().filter(is_marked));
            empty_looks = if targets.is_empty() { empty_looks + 1 } else { 0 };
            for id in targets.into_iter().filter_map(|id| Pid::from_raw(id as i32)) {
                let _ = kill_process(id, Signal::KILL);
            }
            deadline.get_or_insert_with(|| Instant::now() + KILL_TIMEOUT);
            thread::sleep(PAUSE);
        }
    }
}

/// A process that sleeps until this one dies, and then kills the bearers of a mark. Dropping it
/// ends it without that.
pub struct Watchdog(Child);

impl Watchdog {
    /// The `main` of `program` must begin with `serve_if_asked`.
    pub fn start(program: &Path, mark: &Mark) -> io::Result<Self> {
        let mut command = Command::new(program);
        // In a group of its own, it survives a signal to ours.
        command.args([WATCHDOG_FLAG, mark.value()]).current_dir("/").process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Self)
    }

    /// Does not return if this process was started as a watchdog.
    pub fn serve_if_asked() {
        if let [_, flag, mark] = &env::args_os().collect::<Vec<_>>()[..]
            && flag == WATCHDOG_FLAG
            && let Some(mark) = mark.to_str().filter(|mark| mark.ends_with('.'))
        {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            Mark(mark.into()).kill_bearers();
            process::exit(0);
        }
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        if let Ok(None) = self.0.try_wait() {
            let _ = self.0.kill();
            let _ = self.0.wait();
        }
    }
}
