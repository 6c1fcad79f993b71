//! One container, from the start of its process to its exit report.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::io::{self, PipeWriter};
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result};
use mr_core::allocation::{Exit, ExitCause};
use mr_core::container_env::ContainerEnv;
use mr_os::mark::Mark;
use mr_os::node_variables;
use mr_os::process_tree;
use mr_os::sibling::Pinned;
use mr_rpc::program::{self, Unfit};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use tokio::sync::oneshot;

use crate::cgroup::Cgroups;
use crate::container_output::Output;
use crate::job_setup::Ready;
use crate::memory::MemoryWatch;
use crate::task_user::TaskUser;

/// The time from closing a container's standard input to SIGKILL.
const GRACE: Duration = Duration::from_millis(250);

pub struct Container {
    pub env: ContainerEnv,
    pub memory_mb: u64,
    pub user: Option<TaskUser>,
    /// Its job is a named user's, whose own program must not get the node's keys.
    pub is_restricted: bool,
}

pub struct Launcher {
    /// For jobs that have none of their own.
    program: Pinned,
    mark: Mark,
    limits_memory: bool,
    cgroups: Option<Cgroups>,
    variables: Vec<(OsString, OsString)>,
    s3_variables: BTreeMap<String, String>,
    /// The children that may live. Any other is an orphan of a container that has ended.
    spared: Mutex<HashSet<u32>>,
}

impl Launcher {
    pub fn new(
        program: Pinned,
        variables: Vec<(OsString, OsString)>,
        mark: Mark,
        limits_memory: bool,
        cgroups: Option<Cgroups>,
    ) -> Self {
        process_tree::adopt_orphans();
        Self {
            program,
            mark,
            limits_memory,
            cgroups,
            variables,
            s3_variables: node_variables::for_s3(),
            // The watchdog, and any that a shell has left us, as in `mr-nm 2> >(tee log)`.
            spared: Mutex::new(process_tree::children().into_iter().collect()),
        }
    }

    /// Returns once the container and all its processes are gone. `stop` resolves to stop it.
    pub async fn run(
        &self,
        container: Container,
        job_is_ready: impl Future<Output = Ready>,
        mut stop: oneshot::Receiver<()>,
    ) -> Exit {
        let not_started = |why| Exit::new(ExitCause::Failed, format!("the container could not start: {why}"));
        let prepare = async {
            let Some(own) = job_is_ready.await.map_err(not_started)? else { return Ok(self.program.path()) };
            own.checked.get_or_try_init(|| self.check(&own.path, &container)).await.map_err(|unfit| {
                match unfit {
                    Unfit::Machine(error) => not_started(format!("cannot run {:?}: {error}", own.path)),
                    Unfit::Program(cause) => {
                        let name = own.path.file_name().unwrap_or_default();
                        Exit::new(
                            ExitCause::Unrunnable,
                            format!("the node cannot run the program {name:?}: {cause}"),
                        )
                    }
                }
            })?;
            Ok(own.path)
        };
        let program = tokio::select! {
            biased;
            _ = &mut stop => return Exit::new(ExitCause::Killed, "the container was stopped before it started"),
            prepared = prepare => match prepared {
                Ok(program) => program,
                Err(exit) => return exit,
            },
        };
        self.supervise(&program, &container, stop)
            .await
            .unwrap_or_else(|error| not_started(format!("{error:#}")))
    }

    /// The program is a user's, so it is asked with no more rights than its containers have.
    async fn check(&self, program: &Path, container: &Container) -> Result<(), Unfit> {
        let command = self
            .command(program, container)
            .map_err(|error| Unfit::Machine(io::Error::other(format!("{error:#}"))))?;
        let mut spared = None;
        let spawn = |command: &mut Command| {
            let (child, guard) = self.start(command)?;
            spared = Some(guard);
            Ok(child)
        };
        program::check(command, spawn).await
    }

    async fn supervise(
        &self,
        program: &Path,
        container: &Container,
        stop: oneshot::Receiver<()>,
    ) -> Result<Exit> {
        let Container { ref env, memory_mb, ref user, is_restricted } = *container;
        let mut variables = self.s3_variables.clone();
        if is_restricted && program.starts_with(env.job_dir.program()) {
            variables.clear();
        }
        let (mut output, writer) = Output::new(env.log_dir.container(env.container))?;
        let (mut child, spared) = self.spawn(program, container, writer)?;
        let pid = spared.pid;
        let cgroup = self.cgroups.as_ref().and_then(|all| all.confine(env.container, pid, memory_mb));
        let mut memory = MemoryWatch::new(pid, memory_mb, user.clone());
        let mut lifeline = child.stdin.take().context("the container has no standard input")?;
        let overdue = async {
            let tell = async {
                // A container that does not read it has exited, and its log says why.
                let _ = lifeline.write_all(&node_variables::message(&variables)).await;
                std::future::pending().await
            };
            tokio::select! {
                biased;
                () = tell => {}
                _ = stop => {}
            }
            drop(lifeline);
            tokio::time::sleep(GRACE).await;
        };
        let (status, is_over_limit) = tokio::select! {
            status = child.wait() => (Some(status), false),
            () = overdue => (None, false),
            () = memory.until_over_limit(), if self.limits_memory => (None, true),
            never = output.follow() => match never {},
        };
        let status = match status {
            Some(status) => status,
            None => {
                // The leader is not reaped yet, so its id cannot name anyone else's group.
                let _ = Pid::from_raw(pid as i32).map(|group| kill_process_group(group, Signal::KILL));
                child.wait().await
            }
        };
        drop(spared);
        self.kill_orphans();
        let last_lines = output.finish();
        if is_over_limit || cgroup.is_some_and(|cgroup| cgroup.ran_out_of_memory()) {
            return Ok(Exit::new(ExitCause::Failed, memory.describe_excess(env.container.is_master())));
        }
        Ok(describe_exit(status?, &last_lines))
    }

    fn spawn(&self, program: &Path, container: &Container, log: PipeWriter) -> Result<(Child, Spared<'_>)> {
        let mut command = self.command(program, container)?;
        command.envs(container.env.variables()).stdin(Stdio::piped()).stdout(log.try_clone()?).stderr(log);
        self.start(&mut command).with_context(|| format!("cannot run {program:?}"))
    }

    /// Unless the user changes, it uses nothing, such as `pre_exec`, that would make std fork instead of calling `posix_spawn`.
    fn command(&self, program: &Path, Container { env, user, .. }: &Container) -> Result<Command> {
        let mut command = Command::new(program);
        command.env_clear().envs(self.variables.iter().cloned());
        if let Some(user) = user {
            user.admit(env, command.as_std_mut()).context("cannot open the job's folders to its user")?;
        }
        command.env(Mark::VARIABLE, self.mark.value());
        command.current_dir(&env.job_dir.0).process_group(0);
        Ok(command)
    }

    fn start(&self, command: &mut Command) -> io::Result<(Child, Spared<'_>)> {
        // Held across the start, or another container's end could kill the new child as an orphan.
        let mut spared = self.spared();
        let child = command.spawn()?;
        let pid = child.id().expect("a child has an id until it is waited for");
        spared.insert(pid);
        Ok((child, Spared { launcher: self, pid }))
    }

    fn kill_orphans(&self) {
        let spared = self.spared();
        process_tree::kill_children(|child| spared.contains(&child));
    }

    fn spared(&self) -> MutexGuard<'_, HashSet<u32>> {
        self.spared.lock().expect("nothing panics under this lock")
    }
}

/// A child that is not taken for an orphan while this lives.
struct Spared<'a> {
    launcher: &'a Launcher,
    pid: u32,
}

impl Drop for Spared<'_> {
    fn drop(&mut self) {
        self.launcher.spared().remove(&self.pid);
    }
}

fn describe_exit(status: ExitStatus, log_tail: &str) -> Exit {
    let message = match status.code() {
        Some(code) => format!("the container exited with status {code}"),
        None => format!("the container was ended by {}", status.to_string().replacen(':', "", 1)),
    };
    // An AM's routine lines would bury the cause.
    let unusual: Vec<_> = log_tail.lines().filter(|line| !mr_rpc::logging::is_routine(line)).collect();
    let cause = if status.success() { ExitCause::Finished } else { ExitCause::Failed };
    Exit { cause, message, log_tail: unusual.join("\n") }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    #[test]
    fn an_exit_names_its_status_or_signal_and_ends_with_the_log() {
        for (raw, tail, cause, message) in [
            (0, "", ExitCause::Finished, "the container exited with status 0"),
            (
                3 << 8,
                "2026-01-02T03:04:05Z  INFO assigned\noops",
                ExitCause::Failed,
                "the container exited with status 3; its log ends with:\noops",
            ),
            (9, "", ExitCause::Failed, "the container was ended by signal 9 (SIGKILL)"),
        ] {
            let exit = describe_exit(ExitStatus::from_raw(raw), tail);
            assert_eq!((exit.cause, exit.to_string()), (cause, message.into()));
        }
    }
}
