//! Asking a user's executable whether it is an mr program that works here, and its answer.

use std::env::{self, consts};
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use mr_core::text::one_line;
use mr_proto::PROTOCOL_VERSION;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};

/// A variable and not a flag, since `main` may look at its arguments first.
const QUESTION: &str = "MR_ASK_PROTOCOL";
/// Followed by the protocol's number and the release. This never changes.
const ANSWER: &str = "mr-protocol ";
const ANSWER_LIMIT: Duration = Duration::from_secs(20);
const MAX_ANSWER_BYTES: u64 = 64 << 10;
/// What the dynamic loaders of glibc and musl print when a library is missing or too old.
const LOADER_ERRORS: [&str; 4] = [
    "error while loading shared libraries",
    "not found (required by",
    "Error loading shared",
    "Error relocating",
];

/// Why a program was not found fit.
pub enum Unfit {
    /// The cause, and a line with the fix.
    Program(String),
    /// This machine could not start it for now.
    Machine(io::Error),
}

/// True if this process was started only to answer, which it then has.
pub fn answer_if_asked() -> bool {
    env::var_os(QUESTION).inspect(|_| println!("\n{ANSWER}{PROTOCOL_VERSION} {}", mr_core::VERSION)).is_some()
}

/// Runs `command` for its answer. `spawn` only starts it.
pub async fn check(
    mut command: Command,
    spawn: impl FnOnce(&mut Command) -> io::Result<Child>,
) -> Result<(), Unfit> {
    let path = Path::new(command.as_std().get_program()).to_owned();
    let (reader, writer) = io::pipe().map_err(Unfit::Machine)?;
    let reader = pipe::Receiver::from_owned_fd(reader.into()).map_err(Unfit::Machine)?;
    command.env(QUESTION, "1").kill_on_drop(true).stdin(Stdio::null());
    command.stdout(writer.try_clone().map_err(Unfit::Machine)?).stderr(writer);
    let started = spawn(&mut command);
    // It holds the pipe open.
    drop(command);
    let mut child = started.map_err(|error| explain_start(&path, error))?;
    let (mut reader, mut said) = (reader.take(MAX_ANSWER_BYTES), Vec::new());
    let _ = tokio::time::timeout(ANSWER_LIMIT, reader.read_to_end(&mut said)).await;
    let _ = child.kill().await;
    check_answer(&String::from_utf8_lossy(&said))
        .map_err(|cause| Unfit::Program(foreign(&path).unwrap_or(cause)))
}

fn link_statically() -> String {
    format!(
        "hint: link it statically, with `cargo build --release --target {}-unknown-linux-musl`",
        consts::ARCH
    )
}

fn explain_start(path: &Path, error: io::Error) -> Unfit {
    Unfit::Program(match (foreign(path), error.kind()) {
        (Some(cause), _) => cause,
        (None, ErrorKind::NotFound) if path.exists() => {
            format!(
                "the loader that it names is missing, so it was built for another libc\n{}",
                link_statically()
            )
        }
        (None, ErrorKind::PermissionDenied) => {
            format!("{error}\nhint: it must be an executable file, on a file system not mounted noexec")
        }
        (None, _) if error.raw_os_error() == Some(rustix::io::Errno::NOEXEC.raw_os_error()) => {
            format!("it is no executable for {} on {}\n{}", consts::OS, consts::ARCH, link_statically())
        }
        (None, _) => return Unfit::Machine(error),
    })
}

/// The cause, if its ELF header names another processor.
fn foreign(path: &Path) -> Option<String> {
    let mut header = [0; 20];
    File::open(path).ok()?.read_exact(&mut header).ok()?;
    let built_for = match header {
        [0x7f, b'E', b'L', b'F', .., 0x3e, 0] => "x86_64",
        [0x7f, b'E', b'L', b'F', .., 0xb7, 0] => "aarch64",
        _ => return None,
    };
    (built_for != consts::ARCH).then(|| {
        format!(
            "it is built for {built_for}, and the machine is {}\n{}, and run it on such a machine",
            consts::ARCH,
            link_statically()
        )
    })
}

fn check_answer(said: &str) -> Result<(), String> {
    let answer = said.lines().find_map(|line| line.strip_prefix(ANSWER)?.split_once(' '));
    let short = |line: &str| one_line(&line.chars().take(400).collect::<String>());
    let is_loader_error = |line: &&str| LOADER_ERRORS.iter().any(|words| line.contains(words));
    Err(match (answer, said.lines().find(is_loader_error)) {
        (Some((protocol, _)), _) if protocol == PROTOCOL_VERSION.to_string() => return Ok(()),
        (Some((protocol, release)), _) => format!(
            "it is built on mr-sdk {}, which speaks protocol {}, and mr {own} speaks {PROTOCOL_VERSION}\n\
             hint: build it again on mr-sdk {own}",
            short(release),
            short(protocol),
            own = mr_core::VERSION
        ),
        (None, Some(line)) => {
            format!("a library is missing or too old: {}\n{}", short(line), link_statically())
        }
        (None, None) => {
            let last: Vec<_> = said.lines().filter(|line| !line.trim().is_empty()).map(short).collect();
            let last = last[last.len().saturating_sub(3)..].iter().map(|line| format!("\n  {line}"));
            format!(
                "it does not answer as an mr program{}\n\
                 hint: its main must reach Job::run or Program::run of mr-sdk on any machine, with no arguments",
                last.collect::<String>()
            )
        }
    })
}
