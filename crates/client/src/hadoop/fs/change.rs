//! The commands that make, change and remove files where they are.

use std::ffi::OsString;

use anyhow::{Error, Result, ensure};
use mr_os::modes::OPEN;
use mr_os::output::stream;
use mr_storage::{Entry, Kind};

use super::mode;
use super::shell::{EXISTS, IS_FOLDER, NOT_FOLDER, Shell, Usage, line};

pub fn mkdir(shell: &Shell, paths: &[OsString]) -> Result<()> {
    shell.each_place(paths, |place| match place.kind()? {
        // Scripts begin by making the home folder, which here always exists.
        Some(Kind::Folder) if shell.has("p") || place.is_home() => Ok(()),
        Some(Kind::Folder) => Err(place.error(EXISTS)),
        Some(_) => Err(place.error(if shell.has("p") { NOT_FOLDER } else { EXISTS })),
        None if shell.has("p") => mr_storage::make_folder(&place.fs, &place.path),
        None => {
            place.check_parent()?;
            // Of two that race, only one succeeds, so a folder can serve as a lock.
            let writer = place.fs.clone().create(&place.path, Kind::Folder, OPEN, false);
            match writer.and_then(|writer| writer.finish()) {
                Err(_) if place.kind()?.is_some() => Err(place.error(EXISTS)),
                made => made,
            }
        }
    })
}

pub fn touchz(shell: &Shell, paths: &[OsString]) -> Result<()> {
    shell.each_place(paths, |place| {
        let old = place.fs.stat(&place.path)?;
        match &old {
            Some(old) if old.kind == Kind::Folder => return Err(place.error(IS_FOLDER)),
            Some(old) => ensure!(old.kind == Kind::File && old.len == 0, "Not a zero-length file"),
            None => place.check_parent()?,
        }
        place.fs.create(&place.path, Kind::File, OPEN, old.is_some())?.finish()
    })
}

pub fn rm(shell: &Shell, paths: &[OsString]) -> Result<()> {
    shell.each_place(paths, |place| {
        let items = if shell.has("f") { place.matches()? } else { place.find()? };
        shell.each_of(&items, |item| {
            ensure!(!item.is_folder() || shell.has("r") || shell.has("R"), IS_FOLDER);
            shell.check_meant(&item.place)?;
            item.place.fs.remove(&item.place.path)?;
            // The rest is removed even if nothing reads this.
            stream(line("Deleted ", &item.place)).map(drop)
        })
    })
}

pub fn rmdir(shell: &Shell, paths: &[OsString]) -> Result<()> {
    shell.each(paths, |item| {
        ensure!(item.is_folder(), NOT_FOLDER);
        if item.place.fs.list(&item.place.path, &|_| true)?.is_empty() {
            return item.place.fs.remove_empty(&item.place.path);
        }
        ensure!(shell.has("-ignore-fail-on-non-empty"), "Directory is not empty");
        Ok(())
    })
}

pub fn chmod(shell: &Shell, operands: &[OsString]) -> Result<()> {
    let typed = operands[0].to_string_lossy();
    let change = |old, is_folder| {
        let problem = || Error::msg(Usage(format!("{typed:?} is not a mode, such as 755 or u+x,go-w")));
        mode::change(&typed, old, is_folder).ok_or_else(problem)
    };
    change(0, false)?;
    shell.each(&operands[1..], |item| {
        let fs = &*item.place.fs;
        let is_plain =
            |entry: &Entry| entry.kind != Kind::Other && !entry.is_link && super::shell::is_shown(entry);
        let entries = if shell.has("R") {
            mr_storage::walk(fs, item.entry.clone(), is_plain)?
        } else {
            vec![item.entry.clone()]
        };
        // Content first, since a folder's new mode may close it.
        entries.iter().rev().try_for_each(|entry| {
            shell.stop.check()?;
            fs.set_mode(&entry.path, change(entry.mode & 0o1777, entry.kind == Kind::Folder)?)
        })
    })
}

/// A file has one copy, so this only checks that the paths exist.
pub fn setrep(shell: &Shell, operands: &[OsString]) -> Result<()> {
    shell.each(&operands[1..], |_| Ok(()))
}
