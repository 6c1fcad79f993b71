//! A user's own program: this process as one, and replacing this process with one.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context, Error, Result, anyhow};
use mr_core::text::shell_word;
use mr_rpc::program::{Unfit, check};

static OWN: OnceLock<OwnProgram> = OnceLock::new();

/// The running executable.
pub struct OwnProgram {
    pub path: PathBuf,
}

/// From now on, the jobs that this process submits run in its own executable.
pub fn adopt() -> Result<()> {
    let path = std::env::current_exe().context("cannot tell where this program is")?;
    OWN.get_or_init(|| OwnProgram { path });
    Ok(())
}

/// None in `mr-client`.
pub fn own() -> Option<&'static OwnProgram> {
    OWN.get()
}

/// How a user starts this process again.
pub(crate) fn command() -> String {
    own().map_or("mr-client".into(), |own| shell_word(&own.path.to_string_lossy()))
}

impl OwnProgram {
    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into()
    }

    pub fn content(&self) -> &Path {
        mr_os::process::running_code(&self.path)
    }
}

/// Replaces this process with an mr program, and returns only with the reason why it cannot.
pub async fn exec(typed: &Path, args: impl IntoIterator<Item = OsString>) -> Error {
    // A bare name is not looked for on PATH.
    let path = Path::new(".").join(typed);
    let cause = match check(tokio::process::Command::new(&path), |command| command.spawn()).await {
        Ok(()) => Command::new(&path).args(args).exec().to_string(),
        Err(Unfit::Program(cause)) => cause,
        Err(Unfit::Machine(error)) => {
            format!("{error}\nhint: it must be an executable that is built on mr-sdk")
        }
    };
    anyhow!("cannot run the program {typed:?}: {cause}")
}
