//! Lets a task's commands run `hadoop fs`.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::Path;
use std::process::Command;
use std::{env, io};

use anyhow::{Context, Result};
use mr_core::container_env::{ContainerEnv, TOKEN_VARIABLE};

use crate::Task;
use crate::variables::value_in;

const NAMES: [&str; 4] = ["hadoop", "hdfs", "mapred", "yarn"];
/// A file, since commands often print their environment.
const TOKEN_FILE: &str = ".token";

/// Call it once the command has its `PATH`. Does nothing if there is no `mr-client` beside this program.
pub(super) fn provide(command: &mut Command, task: &Task) -> Result<()> {
    let client = env::current_exe().map(|own| own.with_file_name("mr-client"));
    let Some(client) = client.ok().filter(|client| client.exists()) else { return Ok(()) };
    let files = std::path::absolute(task.files_dir)?;
    let folder = files.with_file_name("hadoop");
    // Only a job's token starts with its id, so the cluster's is never passed on.
    let token = env::var(TOKEN_VARIABLE).ok().filter(|token| token.starts_with(&format!("{}.", task.job)));
    if !folder.exists() {
        let draft = files.with_file_name(format!("hadoop-{}", task.attempt));
        let made = fill(&draft, &client, token.as_deref()).and_then(|()| fs::rename(&draft, &folder));
        if made.is_err() {
            let _ = fs::remove_dir_all(draft);
        }
        // The rename fails if another attempt on this node has put its own folder there since the check above.
        if !folder.exists() {
            made.with_context(|| format!("cannot make the folder {}", folder.display()))?;
        }
    }
    match token {
        Some(_) => command.env(ContainerEnv::TOKEN_FILE, folder.join(TOKEN_FILE)),
        None => command.env_remove(ContainerEnv::TOKEN_FILE),
    };
    let path = value_in(command, "PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    let mut folders: Vec<_> = env::split_paths(&path).collect();
    // After the shipped files, and before any real Hadoop.
    folders.insert(usize::from(folders.first() == Some(&files)), folder);
    // A folder whose name holds a colon cannot be on a PATH.
    command.envs(env::join_paths(folders).map(|path| ("PATH", path)));
    Ok(())
}

fn fill(folder: &Path, client: &Path, token: Option<&str>) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    NAMES.iter().try_for_each(|name| symlink(client, folder.join(name)))?;
    let Some(token) = token else { return Ok(()) };
    let mut file =
        OpenOptions::new().write(true).create_new(true).mode(0o600).open(folder.join(TOKEN_FILE))?;
    file.write_all(token.as_bytes())
}
