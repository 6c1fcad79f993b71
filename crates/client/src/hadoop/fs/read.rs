//! The commands that print files.

use std::ffi::OsString;
use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Error, Result};

use super::place::MISSING;
use super::shell::{Shell, Usage};

/// How much `-head` and `-tail` print.
const EXCERPT_BYTES: u64 = 1024;
const FOLLOW_MS: u64 = 1000;

pub fn cat(shell: &Shell, paths: &[OsString]) -> Result<()> {
    shell.each(paths, |item| shell.print(item.read_from(0)?))
}

pub fn text(shell: &Shell, paths: &[OsString]) -> Result<()> {
    shell.each(paths, |item| {
        shell.print(mr_engine::decompress(&item.place.location(), item.read_from(0)?, &shell.settings)?)
    })
}

pub fn head(shell: &Shell, paths: &[OsString]) -> Result<()> {
    shell.each(paths, |item| shell.print(item.read_from(0)?.take(EXCERPT_BYTES)))
}

pub fn tail(shell: &Shell, paths: &[OsString]) -> Result<()> {
    let pause = shell.value("s").map_or(Ok(FOLLOW_MS), str::parse);
    let pause = pause.map_err(|_| Error::msg(Usage("-s takes a number of milliseconds".into())))?;
    shell.each(paths, |item| {
        let (mut item, mut offset) = (item.clone(), item.entry.len.saturating_sub(EXCERPT_BYTES));
        loop {
            shell.print(item.read_from(offset)?.take(item.entry.len.saturating_sub(offset)))?;
            if !shell.has("f") {
                return Ok(());
            }
            offset = item.entry.len;
            std::thread::sleep(Duration::from_millis(pause));
            item.entry = item.place.fs.stat(&item.place.path)?.context(MISSING)?;
        }
    })
}
