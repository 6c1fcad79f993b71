//! Starting a command: through bash, or by its words as Hadoop does.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::{env, io};

use anyhow::Result;
use mr_core::properties::VARIABLE_LIMIT;
use rustix::io::Errno;

use super::environment::{Environment, is_executable};
use super::failure::Failure;
use super::{CommandLine, is_below};
use crate::child::{CANNOT_RUN, NOT_FOUND};
use crate::permanent;

/// `pipefail` gives the status of the last stage that failed, so a SIGPIPE (141) would hide a crash
/// before it. This trap brings that out.
const FIND_CRASH: &str = r#"mr_statuses=("$?" "${PIPESTATUS[@]}")
if [[ ${mr_statuses[0]} == 141 && ${#mr_statuses[@]} -gt 2 ]]; then
  for mr_status in "${mr_statuses[@]}"; do case $mr_status in 0 | 141) ;; *) exit "$mr_status" ;; esac; done
fi"#;
/// For a pipe whose last stage had read enough, this fills a file, which tells that the command's status of 141
/// is no death. Under `set -e` it is one, since the rest of the command does not run. A later death empties the
/// file, but not the subshell or function around that pipe, which only passes its status on.
const MARK_CUT_OFF: &str = r#"
if [[ ${mr_statuses[0]} == 141 && ${mr_statuses[-1]} == 0 && $- != *e* ]]; then mr_cut=$BASH_COMMAND; echo >|"$mr_mark$$"
elif [[ ${mr_statuses[0]} == 141 && $BASH_COMMAND != *'|'* && $BASH_COMMAND != "${mr_cut-}" ]]; then : >|"$mr_mark$$"; fi"#;
const CUT_OFF_MARK: &str = "cut-off-";

/// Whether a later stage of one of the command's pipes has cut an earlier one off.
pub(super) fn has_cut_off_stage(env: &Environment, child: &Child) -> bool {
    let mark = env.work_dir.with_file_name(format!("{CUT_OFF_MARK}{}", child.id()));
    mark.metadata().is_ok_and(|mark| mark.len() > 0)
}

/// The child has three pipes, and leads a process group.
pub(super) fn launch(env: &Environment, line: CommandLine) -> Result<Child> {
    env.prepare_folder(line)?;
    let spawn = |program: &Path, arguments: &[&OsStr]| -> Result<io::Result<Child>> {
        let mut command = env.command(program)?;
        command.args(arguments).process_group(0);
        Ok(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn())
    };
    let child = if line.uses_shell {
        let trapped = format!("trap \"$1$2\" ERR; trap \"$1\" EXIT; mr_mark=$3; shift 3; {}", line.text);
        let mark = env.work_dir.with_file_name(CUT_OFF_MARK);
        // A trap keeps bash from replacing itself with a lone command, so only a pipe gets one.
        let arguments = if line.text.contains('|') {
            // With -E, ERR reaches subshells and functions. EXIT sees a pipe that `&&` follows.
            let words = ["-o", "pipefail", "-E", "-c", &trapped, "bash", FIND_CRASH, MARK_CUT_OFF];
            [&words.map(OsStr::new)[..], &[mark.as_ref()]].concat()
        } else {
            ["-o", "pipefail", "-c", "--", line.text, "bash"].map(OsStr::new).into()
        };
        spawn(&find_bash()?, &arguments)?
    } else {
        let words = line.words();
        let Some((name, arguments)) = words.split_first() else {
            return Err(permanent(format!("{} is empty\nhint: is a variable in it unset?", line.title())));
        };
        let arguments: Vec<_> = arguments.iter().map(OsStr::new).collect();
        make_executable(&env.work_dir, name);
        match env.find_program(name) {
            None => Err(Errno::NOENT.into()),
            Some(program) => match spawn(&program, &arguments)? {
                // It has no `#!` line.
                Err(error) if Errno::from_io_error(&error) == Some(Errno::NOEXEC) => {
                    spawn("/bin/sh".as_ref(), &[&[program.as_os_str()], &arguments[..]].concat())?
                }
                child => child,
            },
        }
    };
    child.map_err(|error| cannot_start(env, line, &error))
}

fn cannot_start(env: &Environment, line: CommandLine, error: &io::Error) -> anyhow::Error {
    let message = format!("{} could not be started: {error}", line.title());
    let code = match Errno::from_io_error(error) {
        Some(Errno::NOENT) => NOT_FOUND,
        Some(Errno::ACCESS) => CANNOT_RUN,
        Some(Errno::TOOBIG) => {
            return permanent(format!(
                "{message}\nhint: each property is a variable; cut the long ones with -D {}=20000",
                VARIABLE_LIMIT.key()
            ));
        }
        _ => return anyhow::anyhow!(message),
    };
    Failure { env, line, code: Some(code), stderr: None }.into_error(message)
}

/// A file from an archive may lack the bit. If it cannot be set, starting the file tells.
fn make_executable(work_dir: &Path, name: &str) {
    let path = work_dir.join(name);
    if is_below(name)
        && let Ok(file) = fs::metadata(&path)
        && !is_executable(&path)
    {
        let _ = fs::set_permissions(path, Permissions::from_mode(file.permissions().mode() | 0o111));
    }
}

/// On our own `PATH`, since the job may set another for its commands.
fn find_bash() -> Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).filter(|folder| folder.is_absolute()).chain(["/bin".into()]);
    folders.map(|folder| folder.join("bash")).find(|bash| bash.is_file()).ok_or_else(|| {
        permanent(
            "commands are run by bash, which is not on this machine's PATH\nhint: install bash on every node",
        )
    })
}
