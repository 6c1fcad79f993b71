//! The commands that copy and move files.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::io::{Read, Write};

use anyhow::{Context, Result, ensure};
use mr_core::location::Location;
use mr_os::modes;
use mr_storage::{Entry, FileSystem, Kind};

use super::place::{EXISTS, IS_FOLDER, Item, MISSING, NOT_FOLDER, Place, is_shown};
use super::shell::Shell;
use crate::transfer;

/// `Shell::place` or `Shell::local`.
type Open = fn(&Shell, &OsStr) -> Result<Place>;

pub fn put(shell: &Shell, operands: &[OsString]) -> Result<()> {
    match operands {
        [source, target] if source == "-" => shell.attempt(target, || {
            let target = shell.place(target)?;
            ensure!(target.kind()? != Some(Kind::Folder), IS_FOLDER);
            check_new(&target)?;
            transfer::from_stdin(&target.fs, &target.path, may_replace(shell, &target)?, &shell.stop)
        }),
        _ => pair(shell, operands, (Shell::local, Shell::place), copy),
    }
}

pub fn move_from_local(shell: &Shell, operands: &[OsString]) -> Result<()> {
    pair(shell, operands, (Shell::local, Shell::place), |shell, source, target| {
        // To merge into a folder goes on past an error, and then the source would have to stay.
        ensure!(target.kind()? != Some(Kind::Folder), EXISTS);
        check_apart(source, target)?;
        remove_copied(&*source.place.fs, &copy_whole(shell, source, target)?)
    })
}

/// Only what is still as it was copied. A link or `..` may have led the copy onto or into the source.
fn remove_copied(fs: &dyn FileSystem, entries: &[Entry]) -> Result<()> {
    let links: HashSet<_> = entries.iter().filter(|entry| entry.is_link).map(|link| &*link.path).collect();
    for entry in entries
        .iter()
        .rev()
        .filter(|entry| !entry.path.ancestors().skip(1).any(|above| links.contains(above)))
    {
        if entry.kind == Kind::Folder && !entry.is_link {
            fs.remove_empty(&entry.path)
                .with_context(|| format!("It was copied, but {:?} is kept", entry.path))?;
        } else {
            let is_same = fs.stat(&entry.path)?.is_some_and(|now| now == *entry);
            ensure!(is_same, "It was copied, but {:?} has changed meanwhile, and is kept", entry.path);
            fs.remove(&entry.path)?;
        }
    }
    Ok(())
}

pub fn append(shell: &Shell, operands: &[OsString]) -> Result<()> {
    let (patterns, typed) = (&operands[..operands.len() - 1], &operands[operands.len() - 1]);
    shell.attempt(typed, || {
        let (target, mut sources) = (shell.place(typed)?, Vec::new());
        for pattern in patterns {
            ensure!(pattern != "-" || patterns.len() == 1, "Standard input must be the only source");
            sources.extend(if pattern == "-" { Vec::new() } else { shell.local(pattern)?.find()? });
        }
        let old = target.fs.stat(&target.path)?;
        let is_folder = old.as_ref().is_some_and(|old| old.kind == Kind::Folder);
        ensure!(!is_folder && !sources.iter().any(Item::is_folder), IS_FOLDER);
        if old.is_none() && sources.is_empty() {
            return transfer::from_stdin(&target.fs, &target.path, false, &shell.stop);
        }
        let copy_all = |to: &mut dyn Write| {
            if sources.is_empty() {
                return shell.stop.copy(std::io::stdin(), to);
            }
            sources.iter().try_for_each(|source| {
                // The target itself would never end.
                let is_target = old.as_ref().is_some_and(|old| old.inode == source.entry.inode);
                shell.stop.copy(source.read_from(0)?.take(if is_target { source.entry.len } else { u64::MAX }), to)
            })
        };
        if old.is_none() {
            let mut writer = target.fs.clone().create(&target.path, Kind::File, modes::OPEN, false)?;
            return copy_all(&mut writer).and_then(|()| writer.finish());
        }
        // To write a longer copy instead would lose what another command appends meanwhile.
        ensure!(
            matches!(target.location(), Location::File(_)),
            "Only a local file can be appended to\nhint: put each piece in a file of its own, and read their folder"
        );
        shell.check_meant(&target)?;
        copy_all(&mut std::fs::File::options().append(true).open(&target.path)?)
    })
}

pub fn get(shell: &Shell, operands: &[OsString]) -> Result<()> {
    match operands {
        [sources @ .., target] if !sources.is_empty() && is_stdout(target) => {
            super::read::cat(shell, sources)
        }
        _ => pair(shell, operands, (Shell::place, Shell::local), copy),
    }
}

pub fn cp(shell: &Shell, operands: &[OsString]) -> Result<()> {
    pair(shell, operands, (Shell::place, Shell::place), copy)
}

pub fn mv(shell: &Shell, operands: &[OsString]) -> Result<()> {
    pair(shell, operands, (Shell::place, Shell::place), |_, source, target| {
        ensure!(
            source.place.location().is_on_file_system_of(&target.location()),
            "Does not match target filesystem"
        );
        let check_free = || target.kind()?.map_or(Ok(()), |_| Err(target.error(EXISTS)));
        check_free()?;
        check_apart(source, target)?;
        target.fs.rename(&source.place.path, &target.path).or_else(|error| check_free().and(Err(error)))
    })
}

fn is_stdout(target: &OsStr) -> bool {
    target == "-" || target == "/dev/stdout"
}

/// Gives each source its target: the last operand, or a name in it if that is a folder.
fn pair(
    shell: &Shell,
    operands: &[OsString],
    (open_source, open_target): (Open, Open),
    act: fn(&Shell, &Item, &Place) -> Result<()>,
) -> Result<()> {
    let (patterns, typed) = match operands {
        [patterns @ .., target] if !patterns.is_empty() => (patterns, target.as_os_str()),
        _ => (operands, OsStr::new(".")),
    };
    let mut sources = Vec::new();
    for pattern in patterns {
        shell.attempt(pattern, || open_source(shell, pattern)?.find().map(|found| sources.extend(found)))?;
    }
    if sources.is_empty() {
        return Ok(());
    }
    shell.attempt(typed, || {
        let target = open_target(shell, typed)?;
        match target.kind()? {
            Some(Kind::Folder) => {
                return shell.each_of(&sources, |source| {
                    let name = source.place.path.file_name();
                    act(shell, source, &name.map_or_else(|| target.clone(), |name| target.child(name)))
                });
            }
            Some(_) => ensure!(sources.len() == 1 && patterns.len() == 1, NOT_FOLDER),
            None => {
                ensure!(sources.len() == 1 && patterns.len() == 1, MISSING);
                check_new(&target)?;
            }
        }
        shell.each_of(&sources, |source| act(shell, source, &target))
    })
}

/// A name that ends in a slash stands for a folder that exists.
fn check_new(target: &Place) -> Result<()> {
    ensure!(!target.spelled.as_encoded_bytes().ends_with(b"/"), MISSING);
    target.check_parent()
}

fn check_apart(source: &Item, target: &Place) -> Result<()> {
    let is_within = target.location().is_within(&source.place.location());
    let leads_out = target.path.iter().skip(source.place.path.iter().count()).any(|name| name == "..");
    ensure!(!is_within || leads_out, "The target is the source itself, or lies in it");
    Ok(())
}

fn copy(shell: &Shell, source: &Item, target: &Place) -> Result<()> {
    check_apart(source, target)?;

    // A folder is never replaced: it keeps what it holds, and gains the source's files.
    if source.is_folder() && target.kind()? == Some(Kind::Folder) {
        let mut children = source.children_that(is_copied)?;
        children.retain(|child| !transfer::is_token(&child.entry));
        return shell.each_of(&children, |child| copy(shell, child, &target.child(child.entry.name())));
    }
    copy_whole(shell, source, target).map(drop)
}

/// On this machine, a name that starts as ours do may be the user's own.
fn is_copied(entry: &Entry) -> bool {
    entry.path.is_absolute() || is_shown(entry)
}

/// To a name that is free, or that of a file. Gives what it has copied.
fn copy_whole(shell: &Shell, source: &Item, target: &Place) -> Result<Vec<Entry>> {
    let (from, replace) = (&*source.place.fs, may_replace(shell, target)?);
    let entries = transfer::tree(from, &source.entry, is_copied)?;
    mr_storage::copy(from, &entries, &target.fs, &target.path, replace, &shell.stop)?;
    for entry in entries.iter().rev().filter(|_| shell.has("p")) {
        let path = mr_storage::join(&target.path, entry.path.strip_prefix(&source.entry.path)?);
        // S3 has no modes to keep, and no times for its folders.
        if entry.modified_ms > 0 {
            target.fs.set_modified(&path, entry.modified_ms)?;
        }
        let (location, has_mode) = (target.location(), entry.group.is_some() || entry.details.is_some());
        // Only HDFS's superuser may give a file away, and only a member may give it to a group.
        let keeps_group = entry.details.as_ref().is_some_and(|details| {
            let _ = target.fs.set_owner(&path, Some(&details.owner), None);
            location.is_on_hdfs() && target.fs.set_owner(&path, None, Some(&details.group)).is_ok()
        });
        if has_mode && (location.is_on_hdfs() || matches!(location, Location::File(_))) {
            target
                .fs
                .set_mode(&path, if keeps_group { entry.mode } else { entry.mode_for(modes::own_group()) })?;
        }
    }
    Ok(entries)
}

/// False if there is nothing to replace, and an error if there is something that must stay.
fn may_replace(shell: &Shell, target: &Place) -> Result<bool> {
    match target.kind()? {
        None => Ok(false),
        Some(Kind::Folder) => Err(target.error(IS_FOLDER)),
        Some(_) if !shell.has("f") => Err(target.error(EXISTS)),
        Some(_) => shell.check_meant(target).map(|()| true).map_err(|error| target.error(&error.to_string())),
    }
}

pub fn getmerge(shell: &Shell, operands: &[OsString]) -> Result<()> {
    let (patterns, typed) = (&operands[..operands.len() - 1], &operands[operands.len() - 1]);
    let mut files = Vec::new();
    shell.each(patterns, |item| {
        let found = if item.is_folder() { item.children()? } else { vec![item.clone()] };
        let is_skipped =
            |file: &Item| file.is_folder() || shell.has("skip-empty-file") && file.entry.len == 0;
        files.extend(found.into_iter().filter(|file| !is_skipped(file)));
        Ok(())
    })?;
    if shell.has_failed() {
        return Ok(());
    }
    let ending = if shell.has("nl") { &b"\n"[..] } else { b"" };
    let mode = files.iter().fold(modes::OPEN, |mode, file| mode & file.entry.mode_for(modes::own_group()));
    let mut contents = files.iter().map(|file| file.read_from(0).map(|content| content.chain(ending)));
    shell.attempt(typed, || {
        if is_stdout(typed) {
            return contents.try_for_each(|content| shell.print(content?));
        }
        let target = shell.local(typed)?;
        ensure!(target.kind()? != Some(Kind::Folder), IS_FOLDER);
        let mut writer = target.fs.create(&target.path, Kind::File, mode, true)?;
        contents.try_for_each(|content| shell.stop.copy(content?, &mut *writer))?;
        writer.finish()
    })
}
