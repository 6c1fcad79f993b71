//! `hadoop-home`: a folder that passes for an installation of Hadoop.

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use mr_os::output::stream;
use mr_proto::yarn::HADOOP_VERSION;

use super::NAMES;

pub fn run(folder: Option<PathBuf>) -> Result<()> {
    let folder = folder.or_else(|| Some(dirs::data_dir()?.join("mr/hadoop")));
    let folder = path::absolute(folder.context("you have no home folder\nhint: name a folder")?)?;
    let program = std::env::current_exe().context("cannot tell where mr-client is")?;
    for link in NAMES.map(|name| folder.join("bin").join(name)) {
        let is_ours = link.read_link().is_ok_and(|old| old.file_name() == program.file_name());
        ensure!(
            is_ours || link.symlink_metadata().is_err(),
            "{link:?} exists, and is not a link to mr-client\nhint: name another folder"
        );
    }
    fill(&folder, &program)
        .map_err(|error| anyhow!("cannot write in {folder:?}: {error}\nhint: name another folder"))?;
    stream([folder.as_os_str().as_bytes(), b"\n"].concat()).map(drop)
}

fn fill(folder: &Path, program: &Path) -> std::io::Result<()> {
    let (bin, lib) = (folder.join("bin"), folder.join("share/hadoop/tools/lib"));
    [&bin, &lib].into_iter().try_for_each(fs::create_dir_all)?;
    for link in NAMES.map(|name| bin.join(name)) {
        if link.read_link().ok().as_deref() != Some(program) {
            // In one step, since a script may be about to run it.
            tempfile::Builder::new().make_in(&bin, |path| symlink(program, path))?.persist(link)?;
        }
    }
    // Clients look for this file, and pass it to `hadoop jar`, which never opens it.
    let jar = lib.join(format!("hadoop-streaming-{HADOOP_VERSION}.jar"));
    if jar.exists() { Ok(()) } else { File::create(jar).map(drop) }
}
