//! Staging what an attempt has left in its folder for side files.

use std::fs::File;
use std::io::Read;

use anyhow::{Context as _, Result};
use mr_storage::{FileSystem, Kind, Local};

use super::file::OutputFile;
use crate::{Context, permanent};

pub(crate) fn stage_side_files(context: &Context) -> Result<()> {
    let root = context.side_files();
    let Some(top) = Local.stat(&root)? else { return Ok(()) };
    let parts = context.output.borrow().files.clone();
    for entry in
        mr_storage::walk(&Local, top, |_| true)?.into_iter().filter(|entry| entry.kind != Kind::Folder)
    {
        let below = entry.path.strip_prefix(&root)?;
        let refuse = |why| {
            Err(permanent(format!("the side file {below:?} {why}\nhint: write a plain file of another name")))
        };
        let name = match below.to_str().filter(|name| !name.is_empty() && !name.contains(char::is_control)) {
            _ if entry.kind == Kind::Other => {
                return refuse("is a pipe, a device or a link that leads nowhere");
            }
            None => return refuse("has a name that is not printable UTF-8"),
            Some(name)
                if below.starts_with(mr_storage::SUCCESS)
                    || name.starts_with(".mr-")
                    || name == mr_storage::FAILURES
                    || parts.iter().any(|part| part == name) =>
            {
                return refuse("has a name that mr gives to one of its own");
            }
            Some(name) => name,
        };
        let cannot_read = || format!("cannot read the side file {below:?}");
        let (mut from, mut chunk) = (File::open(&entry.path).with_context(cannot_read)?, Vec::new());
        let mut file = OutputFile::create(context, name.into())?;
        while from.by_ref().take(1 << 20).read_to_end(&mut chunk).with_context(cannot_read)? > 0 {
            file.write(&chunk)?;
            chunk.clear();
        }
        file.finish()?;
    }
    Ok(())
}
