//! Walking and copying trees, on any file system.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use mr_os::modes;
use mr_os::stop::Stop;

use crate::file_system::{Entry, FileSystem, Kind, MAX_DEPTH, check_count, group_at};

/// `top` and the wanted entries below it, each folder before its content, in name order.
pub fn walk(fs: &dyn FileSystem, top: Entry, is_wanted: impl Fn(&Entry) -> bool) -> Result<Vec<Entry>> {
    let (path, mut found, mut ahead) = (top.path.clone(), Vec::new(), vec![(0, top)]);
    while let Some((depth, entry)) = ahead.pop() {
        if entry.kind == Kind::Folder {
            ensure!(
                depth < MAX_DEPTH,
                "{path:?} is over {MAX_DEPTH} folders deep\nhint: is there a loop of links?"
            );
            let children = fs.list(&entry.path, &|_| true)?.into_iter().rev().filter(&is_wanted);
            ahead.extend(children.map(|child| (depth + 1, child)));
        }
        found.push(entry);
        check_count(found.len() + ahead.len(), &path)?;
    }
    Ok(found)
}

/// Copies what `walk` found, whole or not at all. As that was listed first, it never includes its own copy.
pub fn copy(
    from: &dyn FileSystem,
    entries: &[Entry],
    to: &Arc<dyn FileSystem>,
    target: &Path,
    replace: bool,
    stop: &Stop,
) -> Result<()> {
    let top = entries.first().context("there is nothing to copy")?;
    let group = if to.location(target).is_on_hdfs() { group_at(&**to, target)? } else { modes::own_group() };
    // A pipe that is named outright is read like a file.
    let kind = if top.kind == Kind::Folder { Kind::Folder } else { Kind::File };
    let mut writer = to.clone().create(target, kind, top.mode_for(group), replace)?;
    for (number, entry) in entries.iter().enumerate() {
        let source = || from.location(&entry.path);
        if number > 0 {
            ensure!(
                entry.kind != Kind::Other,
                "{} is a pipe or device, or a link that leads nowhere or could lead out of the store\nhint: move it out of the folder",
                source()
            );
            let below: PathBuf = entry.path.iter().skip(top.path.iter().count()).collect();
            writer.add(&below, entry.kind, entry.mode_for(group))?;
        }
        if entry.kind != Kind::Folder {
            stop.copy(from.read(entry, 0..entry.len)?, &mut *writer)?;
        }
    }
    writer.finish()
}

/// With any missing parents. One that exists is no error.
pub fn make_folder(fs: &Arc<dyn FileSystem>, path: &Path) -> Result<()> {
    let exists = || anyhow::Ok(fs.stat(path)?.is_some_and(|entry| entry.kind == Kind::Folder));
    if exists()? {
        return Ok(());
    }
    match fs.clone().create(path, Kind::Folder, modes::OPEN, false).and_then(|writer| writer.finish()) {
        Err(_) if exists()? => Ok(()),
        made => made,
    }
}

/// For where there is no rename. The original goes only once the copy is whole.
pub(crate) fn move_by_copying(fs: Arc<dyn FileSystem>, from: &Path, to: &Path) -> Result<()> {
    ensure!(!to.starts_with(from), "{} cannot be moved into itself", fs.location(from));
    let top = fs.stat(from)?.context("No such file or directory")?;
    copy(&*fs, &walk(&*fs, top, |_| true)?, &fs, to, false, &Stop::default())?;
    fs.remove(from)
}
