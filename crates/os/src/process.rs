//! The clock, user, cores, executable, runtimes, standard output and exit status of a process.

use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::process::ExitCode;
use std::time::{Instant, SystemTime};

use mr_core::Millis;
use tokio::runtime::Handle;

/// The first line of an error may quote a path or a glob of any length.
const MAX_CAUSE_BYTES: usize = 8000;
/// The futures of a debug build need more than a thread's usual 2 MiB.
const MAIN_STACK_BYTES: usize = 8 << 20;
/// Each can encrypt and send about a gigabyte a second.
const MAX_DATA_THREADS: usize = 8;

pub fn now() -> Millis {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as Millis)
}

/// Starts at a time of day, and then ignores changes to the machine's clock.
#[derive(Clone, Copy)]
pub struct SteadyClock {
    pub started: Millis,
    origin: Instant,
}

impl SteadyClock {
    pub fn starting_at(started: Millis) -> Self {
        Self { started, origin: Instant::now() }
    }

    pub fn now(&self) -> Millis {
        self.started + self.origin.elapsed().as_millis() as Millis
    }
}

pub fn user() -> String {
    let name =
        ["USER", "LOGNAME"].iter().find_map(|name| std::env::var(name).ok().filter(|name| !name.is_empty()));
    let name = name.or_else(|| uzers::get_current_username()?.into_string().ok());
    name.unwrap_or_else(|| format!("uid-{}", rustix::process::getuid().as_raw()))
}

/// On Linux it stays the running code even if the program at `path` is built again meanwhile.
pub fn running_code(path: &Path) -> &Path {
    if cfg!(target_os = "linux") { Path::new("/proc/self/exe") } else { path }
}

/// Runs `work` on this thread, and does not wait for blocking calls that it leaves behind.
pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    crate::hints::keep_freed_memory();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}

/// Those that this process may use.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Threads for as long as the process lives, on which bulk data can use several cores and holds up no decision.
pub fn data_threads() -> io::Result<Handle> {
    lasting_threads("data", cores().min(MAX_DATA_THREADS))
}

/// A runtime that is never shut down.
pub fn lasting_threads(name: &str, count: usize) -> io::Result<Handle> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(count)
        .thread_name(name)
        .enable_all()
        .build()?;
    Ok(Box::leak(Box::new(runtime)).handle().clone())
}

/// For `block_on` and other blocking calls, when the caller's thread may belong to a runtime of its own.
pub fn on_plain_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let thread = std::thread::Builder::new().stack_size(MAIN_STACK_BYTES);
    let ended =
        std::thread::scope(|scope| thread.spawn_scoped(scope, work).expect("a thread can be started").join());
    ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Prints an error as users see it, and gives `status` to exit with.
pub fn fail(error: &anyhow::Error, status: u8) -> ExitCode {
    let text = format!("error: {error:#}");
    let (cause, rest) = text.split_at(text.find('\n').unwrap_or(text.len()));
    crate::output::say(&(mr_core::text::abridged(cause, MAX_CAUSE_BYTES) + rest));
    ExitCode::from(status)
}

/// While this lives, what is printed to standard output goes elsewhere.
pub struct DivertedStdout(OwnedFd);

impl DivertedStdout {
    pub fn to(target: impl AsFd) -> io::Result<Self> {
        let original = io::stdout().as_fd().try_clone_to_owned()?;
        replace_stdout(target.as_fd());
        Ok(Self(original))
    }
}

impl Drop for DivertedStdout {
    fn drop(&mut self) {
        replace_stdout(self.0.as_fd());
    }
}

fn replace_stdout(with: BorrowedFd) {
    let _ = io::stdout().flush();
    let _ = rustix::stdio::dup2_stdout(with);
}
