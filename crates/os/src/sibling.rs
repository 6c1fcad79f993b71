//! The other binaries of `mr`, which are installed beside the running one.

use std::fs::{File, Metadata};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use anyhow::{Context, Result, ensure};
use mr_core::VERSION;

/// The path of the binary `name`, once it is known to run and to be of this release.
pub fn find(name: &str) -> Result<PathBuf> {
    let own = env::current_exe().context("cannot tell where this program is")?;
    let path = own.with_file_name(name);
    check(&path, name)?;
    Ok(path)
}

/// A binary as it was when it was checked, whatever is installed in its place later.
pub struct Pinned(PathBuf, File);

impl Pinned {
    pub fn find(name: &str) -> Result<Self> {
        let path = find(name)?;
        Ok(Self(path.clone(), File::open(path)?))
    }

    /// For a child of this process. The usual path gives the child its usual name in `ps`.
    pub fn path(&self) -> PathBuf {
        let inode = |file: io::Result<Metadata>| file.ok().map(|file| file.ino());
        if cfg!(target_os = "linux") && inode(self.0.metadata()) != inode(self.1.metadata()) {
            return format!("/proc/self/fd/{}", self.1.as_raw_fd()).into();
        }
        self.0.clone()
    }
}

fn check(path: &Path, name: &str) -> Result<()> {
    let build = if cfg!(debug_assertions) { "cargo build" } else { "cargo build --release" };
    let hint = format!(
        "hint: run `{build}` (`cargo run` builds only one binary), \
         or install all four with `cargo install --path .`"
    );
    ensure!(path.exists(), "{name} is missing: it should be at {path:?}\n{hint}");
    let output = Command::new(path).arg("--version").output();
    let output = output.map_err(|error| anyhow::anyhow!("cannot run {path:?}: {error}\n{hint}"))?;
    let (found, wanted) = (String::from_utf8_lossy(&output.stdout), format!("{name} {VERSION}"));
    let found = found.trim();
    ensure!(found == wanted, "{path:?} gives its version as {found:?}, but {wanted} is needed\n{hint}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_or_foreign_binary_is_refused_with_the_command_to_run() {
        for (path, cause) in [("/no/such/mr-am", "mr-am is missing"), ("/bin/echo", "is needed")] {
            let message = check(Path::new(path), "mr-am").unwrap_err().to_string();
            assert!(message.contains(cause) && message.contains("cargo build"), "{message}");
        }
    }
}
