//! The commands that make, change and remove files where they are.

use std::ffi::OsString;

use anyhow::{Error, Result, ensure};
use chrono::{Local, NaiveDateTime};
use mr_os::modes::OPEN;
use mr_os::output::stream;
use mr_storage::{Entry, Kind};

use super::mode;
use super::place::{EXISTS, IS_FOLDER, Item, NOT_FOLDER, is_shown, line};
use super::shell::{Shell, Usage};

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

/// Files have one time here, which `-a` alone does not change.
pub fn touch(shell: &Shell, paths: &[OsString]) -> Result<()> {
    let parse = |typed: &str| {
        let time = NaiveDateTime::parse_from_str(typed, "%Y%m%d:%H%M%S")
            .ok()?
            .and_local_timezone(Local)
            .earliest()?;
        u64::try_from(time.timestamp_millis()).ok()
    };
    let time = shell.value("t").map_or(Some(mr_os::process::now()), parse);
    let time =
        time.ok_or_else(|| Error::msg(Usage("The time must be written as in 20180809:230000".into())))?;
    shell.each_place(paths, |place| {
        let mut paths: Vec<_> = place.matches()?.into_iter().map(|item| item.entry.path).collect();
        if paths.is_empty() && !shell.has("c") {
            place.check_parent()?;
            place.fs.clone().create(&place.path, Kind::File, OPEN, false)?.finish()?;
            paths.push(place.path.clone());
        }
        paths
            .iter()
            .filter(|_| shell.has("m") || !shell.has("a"))
            .try_for_each(|path| place.fs.set_modified(path, time))
    })
}

pub fn rm(shell: &Shell, paths: &[OsString]) -> Result<()> {
    shell.each_place(paths, |place| {
        let items = if shell.has("f") { place.matches()? } else { place.find()? };
        shell.each_of(&items, |item| {
            ensure!(!item.is_folder() || shell.has("r") || shell.has("R"), IS_FOLDER);
            shell.check_meant(&item.place)?;
            if !shell.has("skipTrash")
                && let Some(trash) = item.place.fs.move_to_trash(&item.place.path)?
            {
                return stream(format!("Moved: '{}' to trash at: {trash}\n", item.place.location()))
                    .map(drop);
            }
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
        changed_entries(shell, item)?.iter().try_for_each(|entry| {
            shell.stop.check()?;
            item.place.fs.set_mode(&entry.path, change(entry.mode & 0o1777, entry.kind == Kind::Folder)?)
        })
    })
}

/// The item, and with `-R` all that is below it. Content comes first, since a change to a folder may close it.
pub fn changed_entries(shell: &Shell, item: &Item) -> Result<Vec<Entry>> {
    let is_plain = |entry: &Entry| entry.kind != Kind::Other && !entry.is_link && is_shown(entry);
    if !shell.has("R") {
        return Ok(vec![item.entry.clone()]);
    }
    Ok(mr_storage::walk(&*item.place.fs, item.entry.clone(), is_plain)?.into_iter().rev().collect())
}

/// Except on HDFS a file has one copy, so there this only checks that the paths exist.
pub fn setrep(shell: &Shell, operands: &[OsString]) -> Result<()> {
    let said = format!("Replication {} set: ", mr_core::text::one_line(&operands[0].to_string_lossy()));
    let replicas = operands[0].to_str().and_then(|typed| typed.parse().ok()).filter(|replicas| *replicas > 0);
    let replicas = replicas.ok_or_else(|| Usage(format!("{:?} is not a number of copies", operands[0])))?;
    shell.each(&operands[1..], |item| {
        if item.entry.details.is_some() {
            let files = item.tree()?.into_iter().filter(|entry| entry.kind == Kind::File);
            files.into_iter().try_for_each(|file| item.place.fs.set_replicas(&file.path, replicas))?;
        }
        if item.is_folder() { Ok(()) } else { shell.write(line(&said, &item.place)) }
    })
}
