//! The commands that describe files.

use std::cmp::Reverse;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;

use anyhow::{Error, Result, ensure};
use chrono::{DateTime, Local, Utc};
use mr_core::text::one_line;
use mr_storage::{Entry, Kind, MAX_DEPTH};
use rustix::fs::Access;

use super::mode;
use super::place::{Item, line};
use super::shell::{Shell, Usage};
use super::sizes::size;

/// Hadoop's usual block size.
const BLOCK_BYTES: u64 = 128 << 20;

fn modified(entry: &Entry) -> DateTime<Utc> {
    DateTime::from_timestamp_millis(entry.modified_ms as i64).unwrap_or_default()
}

/// The user and the group. Only HDFS and this machine have accounts.
fn owners(item: &Item) -> [String; 2] {
    if let Some(details) = &item.entry.details {
        return [&details.owner, &details.group].map(|name| one_line(name));
    }
    let local = item.entry.group.and_then(|_| item.entry.path.metadata().ok());
    let Some(file) = local else { return [mr_os::process::user(), "supergroup".into()] };
    let user = uzers::get_user_by_uid(file.uid()).map(|user| user.name().to_string_lossy().into_owned());
    let group = uzers::get_group_by_gid(file.gid()).map(|group| group.name().to_string_lossy().into_owned());
    [user.unwrap_or_else(|| file.uid().to_string()), group.unwrap_or_else(|| file.gid().to_string())]
}

fn replicas(item: &Item) -> u32 {
    item.entry.details.as_ref().map_or(u32::from(!item.is_folder()), |details| details.replicas)
}

pub fn ls(shell: &Shell, paths: &[OsString]) -> Result<()> {
    shell.each(paths, |item| {
        if item.is_folder() && !shell.has("d") { list_folder(shell, item, 0) } else { describe(shell, item) }
    })
}

fn list_folder(shell: &Shell, folder: &Item, depth: usize) -> Result<()> {
    ensure!(depth < MAX_DEPTH, "it is over {MAX_DEPTH} folders deep");
    let mut children = folder.children()?;
    if shell.has("t") {
        children.sort_by_key(|child| Reverse(child.entry.modified_ms));
    } else if shell.has("S") {
        children.sort_by_key(|child| Reverse(child.entry.len));
    }
    if shell.has("r") {
        children.reverse();
    }
    if !shell.has("R") && !shell.has("C") && !children.is_empty() {
        shell.write(format!("Found {} items\n", children.len()))?;
    }
    shell.each_of(&children, |child| {
        describe(shell, child)?;
        if shell.has("R") && child.is_folder() { list_folder(shell, child, depth + 1) } else { Ok(()) }
    })
}

fn describe(shell: &Shell, item: &Item) -> Result<()> {
    if shell.has("C") {
        return shell.write(line("", &item.place));
    }
    let (kind, copies) = if item.is_folder() { ('d', "-".into()) } else { ('-', replicas(item).to_string()) };
    let (mode, [user, group], size) =
        (mode::letters(item.entry.mode), owners(item), size(shell, item.entry.len));
    let time = modified(&item.entry).with_timezone(&Local).format("%Y-%m-%d %H:%M");
    shell.write(line(&format!("{kind}{mode} {copies:>3} {user} {group} {size:>10} {time} "), &item.place))
}

pub fn stat(shell: &Shell, operands: &[OsString]) -> Result<()> {
    let (format, paths) = match operands[0].to_str().filter(|first| first.contains('%') && operands.len() > 1)
    {
        Some(format) => (format, &operands[1..]),
        None => ("%y", operands),
    };
    shell.each(paths, |item| {
        let (entry, mut text, mut letters) = (&item.entry, String::new(), format.chars());
        while let Some(letter) = letters.next() {
            if letter != '%' {
                text.push(letter);
                continue;
            }
            text += &match letters.next().unwrap_or('%') {
                'a' => format!("{:o}", entry.mode & 0o1777),
                'A' => mode::letters(entry.mode),
                'b' => entry.len.to_string(),
                'F' if item.is_folder() => "directory".into(),
                'F' if entry.kind == Kind::File => "regular file".into(),
                'F' => "symlink".into(),
                'n' => one_line(&entry.name().to_string_lossy()),
                'o' => entry
                    .details
                    .as_ref()
                    .map_or(u64::from(!item.is_folder()) * BLOCK_BYTES, |it| it.block_bytes)
                    .to_string(),
                'r' => replicas(item).to_string(),
                'u' => owners(item)[0].clone(),
                'g' => owners(item)[1].clone(),
                'x' | 'y' => modified(entry).format("%Y-%m-%d %H:%M:%S").to_string(),
                'X' | 'Y' => entry.modified_ms.to_string(),
                other => other.into(),
            };
        }
        shell.write(text + "\n")
    })
}

/// Elsewhere than on this machine, every user counts as the owner.
fn may(item: &Item, access: Access) -> bool {
    match item.entry.group {
        Some(_) => rustix::fs::access(&item.entry.path, access).is_ok(),
        None => item.entry.mode & if access == Access::READ_OK { 0o400 } else { 0o200 } != 0,
    }
}

pub fn test(shell: &Shell, paths: &[OsString]) -> Result<()> {
    let given: Vec<_> =
        ["e", "d", "f", "s", "z", "r", "w"].into_iter().filter(|flag| shell.has(flag)).collect();
    let [flag] = given[..] else { return Err(Error::msg(Usage("Exactly one test flag is needed".into()))) };
    let passes = |item: &Item| match flag {
        "d" => item.is_folder(),
        "f" => item.entry.kind == Kind::File,
        "s" => item.entry.len > 0,
        "z" => item.entry.len == 0,
        "r" => may(item, Access::READ_OK),
        "w" => may(item, Access::WRITE_OK),
        _ => true,
    };
    shell.each_place(paths, |place| {
        let items = place.matches()?;
        if items.is_empty() || !items.iter().all(passes) {
            shell.fail();
        }
        Ok(())
    })
}
