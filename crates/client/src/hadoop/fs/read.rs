//! The commands that print files.

use std::ffi::OsString;
use std::io::Read;

use anyhow::Result;

use super::shell::Shell;

/// How much `-head` and `-tail` print.
const EXCERPT_BYTES: u64 = 1024;

pub fn cat(shell: &Shell, paths: &[OsString]) -> Result<()> {
    shell.each(paths, |item| shell.print(item.read_from(0)?))
}

pub fn text(shell: &Shell, paths: &[OsString]) -> Result<()> {
    shell.each(paths, |item| shell.print(mr_engine::decompress(&item.place.location(), item.read_from(0)?)?))
}

pub fn head(shell: &Shell, paths: &[OsString]) -> Result<()> {
    shell.each(paths, |item| shell.print(item.read_from(0)?.take(EXCERPT_BYTES)))
}

pub fn tail(shell: &Shell, paths: &[OsString]) -> Result<()> {
    shell.each(paths, |item| shell.print(item.read_from(item.entry.len.saturating_sub(EXCERPT_BYTES))?))
}
