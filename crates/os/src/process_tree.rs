//! Making sure that nothing outlives the process that started it. Only Linux offers the means.

use std::collections::BTreeSet;

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, process, thread};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitOptions, kill_process, waitid, waitpid};

/// How long to wait for killed processes. One that is stuck on a disk ends when the disk answers.
pub(crate) const KILL_TIMEOUT: Duration = Duration::from_millis(500);
const REAPING_INTERVAL: Duration = Duration::from_millis(100);
pub(crate) const PAUSE: Duration = Duration::from_micros(200);

/// From now on, a descendant whose parent ends becomes a child of this process, and not of init.
pub fn adopt_orphans() {
    // Fails only before Linux 3.4.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
}

/// The child gets SIGTERM when the thread that started it ends.
pub fn stop_with_parent(_command: &mut Command) {
    #[cfg(target_os = "linux")]
    {
        let parent = rustix::process::getpid();
        let arrange = move || {
            rustix::process::set_parent_process_death_signal(Some(Signal::TERM))?;
            // No signal comes for a parent that died before the call above.
            if rustix::process::getppid() == Some(parent) { Ok(()) } else { Err(Errno::SRCH.into()) }
        };
        // SAFETY: between fork and exec the closure makes two system calls, and neither allocates nor locks.
        unsafe { _command.pre_exec(arrange) };
    }
}

/// Kills whatever `work` leaves running, even a daemon that one of its commands started.
pub async fn leaving_no_process<T>(work: impl Future<Output = T>) -> T {
    // A shell can hand this process children that are none of its business, as in `2> >(tee log)`.
    let inherited = children();
    adopt_orphans();
    let result = work.await;
    kill_children(|child| inherited.contains(&child));
    result
}

/// Reaps the orphans that end while `work` runs. As zombies they would use up process ids, and seem to live.
pub async fn reaping_orphans<T>(work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    loop {
        match tokio::time::timeout(REAPING_INTERVAL, &mut work).await {
            Ok(result) => return result,
            Err(_) if has_zombie() == Ok(true) => reap_orphans(),
            Err(_) => {}
        }
    }
}

/// The kernel hands orphans to the first thread. Commands are started by other threads, and have their own process groups, so
/// a child of that thread in another group is no child that our code waits for.
fn reap_orphans() {
    let children =
        fs::read_to_string(format!("/proc/self/task/{}/children", process::id())).unwrap_or_default();
    let stats = children.split_whitespace().filter_map(|id| crate::usage::stat(id.parse().ok()?));
    for orphan in
        stats.filter(|child| child.state == 'Z' && child.pgrp != rustix::process::getpgrp().as_raw_pid())
    {
        let _ = Pid::from_raw(orphan.pid).map(|orphan| waitpid(Some(orphan), WaitOptions::NOHANG));
    }
}

/// The ids of this process's children, zombies included. None where there is no `/proc`.
pub fn children() -> Vec<u32> {
    if matches!(has_zombie(), Err(Errno::CHILD)) { Vec::new() } else { children_of(process::id()) }
}

/// Fails with `CHILD` if there is no child at all. It costs a tenth of a look at `/proc`, and a slot asks after each attempt.
fn has_zombie() -> Result<bool, Errno> {
    Ok(waitid(WaitId::All, WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT)?.is_some())
}

fn children_of(parent: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
    let lists = threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    lists.flat_map(|list| list.split_whitespace().flat_map(str::parse).collect::<Vec<_>>()).collect()
}

/// The ids of `roots` and of all processes below them.
pub fn with_descendants(roots: impl IntoIterator<Item = u32>) -> BTreeSet<u32> {
    let (mut found, mut unvisited) = (BTreeSet::new(), Vec::from_iter(roots));
    while let Some(id) = unvisited.pop() {
        if found.insert(id) {
            unvisited.extend(children_of(id));
        }
    }
    found
}

/// Kills and reaps every child that is not spared and, after `adopt_orphans`, all below them. False if one is left.
pub fn kill_children(spare: impl Fn(u32) -> bool) -> bool {
    let deadline = Instant::now() + KILL_TIMEOUT;
    loop {
        let targets: Vec<_> = children().into_iter().filter(|&id| !spare(id)).collect();
        let (mut any_killed, mut any_reaped) = (false, false);
        for child in targets.iter().filter_map(|id| Pid::from_raw(*id as i32)) {
            any_killed |= kill_process(child, Signal::KILL).is_ok();
            any_reaped |= matches!(waitpid(Some(child), WaitOptions::NOHANG), Ok(Some(_)));
        }
        if !(any_killed || any_reaped) || Instant::now() >= deadline {
            return targets.is_empty();
        }
        if !any_reaped {
            thread::sleep(PAUSE);
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::path::Path;
    use std::process::Stdio;

    use super::*;

    #[test]
    fn a_whole_tree_goes_even_from_another_session_but_a_spared_child_stays() {
        adopt_orphans();
        let mut spared = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let script = "setsid sh -c 'sleep 600 & echo $!; wait' & wait";
        let mut tree = Command::new("sh").args(["-c", script]).stdout(Stdio::piped()).spawn().unwrap();
        let deepest = BufReader::new(tree.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        assert!(Path::new("/proc").join(&deepest).exists());

        kill_children(|id| id == spared.id());

        assert!(!Path::new("/proc").join(&deepest).exists());
        assert!(tree.wait().is_err(), "it has been reaped already");
        assert!(spared.wait().unwrap().success());
    }
}
