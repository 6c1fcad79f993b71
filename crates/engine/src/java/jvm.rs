//! Starting JVMs, and keeping them warm from one attempt to the next.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::{env, fs, io};

use anyhow::{Context as _, Result};
use mr_core::ids::TaskKind;
use mr_core::job::Java;
use mr_core::properties::TASKS_PER_CONTAINER;
use mr_os::mark::Mark;
use tempfile::TempDir;

use crate::Context;
use crate::child::link_shipped_files;
use crate::variables::{expand, set_by_properties};
use crate::worker::process::Process;

/// Hadoop's caches keep each attempt's classes alive.
const MAX_ATTEMPTS: u64 = 500;
const IF_MISSING: &str = "\nhint: every node needs Java, on the PATH of its mr-nm or in JAVA_HOME; on Debian, `apt install default-jre-headless`";
/// In its working folder, as on YARN.
const TEMPORARY: &str = ".mr-tmp";

/// One in a container, and in a client one for each thread.
static IDLE: Mutex<Vec<Jvm>> = Mutex::new(Vec::new());
static HOME: OnceLock<(PathBuf, Mark)> = OnceLock::new();

/// For a client that runs one local job after another. Its JVMs get their folders in this one, and bear the mark.
pub fn keep_jvms_in(folder: &Path, mark: Mark) {
    HOME.get_or_init(|| (folder.into(), mark));
}

fn idle() -> MutexGuard<'static, Vec<Jvm>> {
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn idle_ids() -> Vec<u32> {
    idle().iter().map(|jvm| jvm.process.id().as_raw_pid() as u32).collect()
}

pub(super) fn end_idle() {
    idle().clear();
}

/// All that a JVM cannot change once it runs.
#[derive(PartialEq)]
struct Launch {
    command: Vec<String>,
    variables: Vec<(String, OsString)>,
}

pub(super) struct Jvm {
    pub process: Process,
    launch: Launch,
    /// A JVM cannot change its working folder, so the links in it change.
    folder: TempDir,
    attempts: u64,
    max_attempts: u64,
}

impl Jvm {
    pub fn take(java: &Java, context: &Context) -> Result<Self> {
        let (task, kind) = (context.task, context.task.attempt.task.kind);
        let command = if kind == TaskKind::Map { &java.map_command } else { &java.reduce_command };
        let variables = set_by_properties(context.settings, kind).into_iter();
        let variables = variables.map(|(name, value)| (name, expand(&value, |name| env::var_os(name))));
        let launch = Launch { command: command.clone(), variables: variables.collect() };
        let wanted =
            u64::try_from(context.settings.get(&TASKS_PER_CONTAINER)).ok().filter(|limit| *limit > 0);
        let max_attempts = wanted.map_or(MAX_ATTEMPTS, |limit| limit.min(MAX_ATTEMPTS));
        let warm = {
            let mut idle = idle();
            idle.retain(|jvm| {
                jvm.launch == launch && jvm.attempts < max_attempts && !jvm.process.has_exited()
            });
            idle.pop()
        };
        let cannot_prepare = "cannot make the JVM's working folder";
        if let Some(jvm) = warm {
            link_files(jvm.folder.path(), task.files_dir).context(cannot_prepare)?;
            return Ok(Self { max_attempts, ..jvm });
        }
        let home =
            HOME.get().map(|(folder, _)| &**folder).or(task.scratch_dir.parent()).context(cannot_prepare)?;
        let folder = fs::create_dir_all(home)
            .and_then(|()| TempDir::with_prefix_in("jvm-", home))
            .context(cannot_prepare)?;
        link_files(folder.path(), task.files_dir).context(cannot_prepare)?;
        let process = Process::start(launch.command(folder.path())?, IF_MISSING)?;
        Ok(Self { process, launch, folder, attempts: 0, max_attempts })
    }

    pub fn give_back(mut self) {
        self.attempts += 1;
        if self.attempts < self.max_attempts {
            idle().push(self);
        }
    }
}

impl Launch {
    fn command(&self, folder: &Path) -> Result<Command> {
        let (program, arguments) = self.command.split_first().context("the JVM has no command")?;
        let own_home =
            self.variables.iter().rfind(|(name, _)| name == "JAVA_HOME").map(|(_, home)| home.clone());
        let home = own_home.or(env::var_os("JAVA_HOME")).filter(|home| !home.is_empty());
        // An absolute path stays as it is.
        let mut command =
            Command::new(home.map_or(program.into(), |home| Path::new(&home).join("bin").join(program)));
        let mut temporary = OsString::from("-Djava.io.tmpdir=");
        temporary.push(folder.join(TEMPORARY));
        // In the C locale, a JVM cannot name a file that is not ASCII.
        command
            .arg(temporary)
            .args(arguments)
            .current_dir(folder)
            .env("PWD", folder)
            .env("LC_ALL", "C.UTF-8");
        command
            .envs(self.variables.iter().cloned())
            .envs(HOME.get().map(|(_, mark)| (Mark::VARIABLE, mark.value())));
        Ok(command)
    }
}

/// Leaves nothing of the last attempt.
fn link_files(folder: &Path, files: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            mr_os::removal::remove_tree(&entry.path())?
        } else {
            fs::remove_file(entry.path())?
        }
    }
    fs::create_dir(folder.join(TEMPORARY))?;
    link_shipped_files(files, folder)
}
