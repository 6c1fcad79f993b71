//! The commands that describe files.

use std::cmp::Reverse;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;

use anyhow::{Error, Result, ensure};
use chrono::{DateTime, Local, Utc};
use mr_core::text::one_line;
use mr_storage::{Entry, Kind, MAX_DEPTH};

use super::mode;
use super::shell::{Item, Shell, Usage, line};

/// Hadoop's usual block size.
const BLOCK_BYTES: u64 = 128 << 20;

fn modified(entry: &Entry) -> DateTime<Utc> {
    DateTime::from_timestamp_millis(entry.modified_ms as i64).unwrap_or_default()
}

/// The user and the group. Only this machine has accounts.
fn owners(item: &Item) -> [String; 2] {
    let local = item.entry.group.and_then(|_| item.entry.path.metadata().ok());
    let Some(file) = local else { return [mr_os::process::user(), "supergroup".into()] };
    let user = uzers::get_user_by_uid(file.uid()).map(|user| user.name().to_string_lossy().into_owned());
    let group = uzers::get_group_by_gid(file.gid()).map(|group| group.name().to_string_lossy().into_owned());
    [user.unwrap_or_else(|| file.uid().to_string()), group.unwrap_or_else(|| file.gid().to_string())]
}

/// With `-h`, `8.7 K`, in powers of two.
fn size(shell: &Shell, number: u64) -> String {
    if !shell.has("h") || number < 1024 {
        return number.to_string();
    }
    let power = number.ilog2() / 10;
    let (unit, prefix) = (1u64 << (10 * power), char::from(b"KMGTPE"[power as usize - 1]));
    match number % unit {
        0 => format!("{} {prefix}", number / unit),
        _ => format!("{:.1} {prefix}", number as f64 / unit as f64),
    }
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
    let (kind, copies) = if item.is_folder() { ('d', '-') } else { ('-', '1') };
    let (mode, [user, group], size) =
        (mode::letters(item.entry.mode), owners(item), size(shell, item.entry.len));
    let time = modified(&item.entry).with_timezone(&Local).format("%Y-%m-%d %H:%M");
    shell.write(line(&format!("{kind}{mode}   {copies} {user} {group} {size:>10} {time} "), &item.place))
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
                'o' => (u64::from(!item.is_folder()) * BLOCK_BYTES).to_string(),
                'r' => u8::from(!item.is_folder()).to_string(),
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

pub fn test(shell: &Shell, paths: &[OsString]) -> Result<()> {
    let given: Vec<_> = ["e", "d", "f", "s", "z"].into_iter().filter(|flag| shell.has(flag)).collect();
    let [flag] = given[..] else { return Err(Error::msg(Usage("Exactly one test flag is needed".into()))) };
    let passes = |item: &Item| match flag {
        "d" => item.is_folder(),
        "f" => item.entry.kind == Kind::File,
        "s" => item.entry.len > 0,
        "z" => item.entry.len == 0,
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

pub fn du(shell: &Shell, paths: &[OsString]) -> Result<()> {
    let mut rows = Vec::new();
    shell.each(paths, |item| {
        let items = if item.is_folder() && !shell.has("s") { item.children()? } else { vec![item.clone()] };
        shell.each_of(&items, |item| {
            let bytes = item.tree()?.iter().map(|entry| entry.len).sum();
            rows.push((size(shell, bytes), item.place.clone()));
            Ok(())
        })
    })?;
    let width = rows.iter().map(|(size, _)| size.len()).max().unwrap_or_default();
    rows.iter().try_for_each(|(size, place)| {
        shell.attempt(&place.spelled, || shell.write(line(&format!("{size:width$}  {size:width$}  "), place)))
    })
}

pub fn count(shell: &Shell, paths: &[OsString]) -> Result<()> {
    shell.each(paths, |item| {
        let tree = item.tree()?;
        let folders = tree.iter().filter(|entry| entry.kind == Kind::Folder).count() as u64;
        let numbers = [folders, tree.len() as u64 - folders, tree.iter().map(|entry| entry.len).sum()];
        let [folders, files, bytes] = numbers.map(|number| size(shell, number));
        shell.write(line(&format!("{folders:>12} {files:>12} {bytes:>18} "), &item.place))
    })
}
