//! A zip or tar archive as the folder of its files. It is unpacked on the task's disk, so they may be of any format.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mr_core::location::Location;
use mr_core::task::InputFile;
use mr_storage::{FileSystem, Kind, Local, is_hidden};
use tempfile::TempDir;

use super::Source;
use super::layout::Member;
use crate::{is_failure_to_write, permanent};

/// Its files in name order, and the folder that holds them for as long as it lives.
pub(super) fn unpack<'a>(source: Source<'a>, scratch: &Path) -> Result<(Vec<Source<'a>>, TempDir)> {
    fs::create_dir_all(scratch)?;
    let (folder, name) = (tempfile::tempdir_in(scratch)?, source.name());
    let (copy, root) = (folder.path().join("archive"), folder.path().join("files"));
    let archive = if let Location::File(path) = &source.file.location {
        path
    } else {
        download(source, &copy).map(|()| &copy)?
    };
    while_ticking(source, || mr_archive::unpack(archive, &root)).map_err(
        |error| match is_failure_to_write(&error) {
            true => error.context(format!("cannot unpack the input {name}")),
            false => permanent(format!("cannot read the archive {name}: {error:#}")),
        },
    )?;
    source.check_unchanged()?;
    let mut members = Vec::new();
    let top = Local.stat(&root)?.context("the unpacked archive is gone")?;
    // A link may lead anywhere on the node, so the walk must not follow one.
    let links = std::cell::RefCell::new(Vec::new());
    let entries = mr_storage::walk(&Local, top, |entry| {
        links
            .borrow_mut()
            .extend((entry.is_link && !is_hidden(entry.name())).then(|| entry.name().to_owned()));
        !entry.is_link && !is_hidden(entry.name())
    })?;
    if let Some(link) = links.borrow().first() {
        return Err(permanent(format!(
            "the archive {name} holds the link {link:?}\nhint: pack the files themselves, as `tar -h` does"
        )));
    }
    for entry in entries.into_iter().filter(|entry| entry.kind == Kind::File) {
        let shown = InputFile {
            input: source.file.input,
            ..InputFile::new(name.join(entry.path.strip_prefix(&root)?), entry.len, String::new())
        };
        members.push(Member { shown, copy: mr_storage::as_input(&Local, &entry, source.layout.settings)? });
    }
    let members = source.layout.members.alloc(members).iter();
    Ok((
        members.map(|member| Source { file: &member.shown, stored: &member.copy, ..source }).collect(),
        folder,
    ))
}

fn download(source: Source, to: &Path) -> Result<()> {
    let mut file = File::create(to)?;
    source.for_each_chunk(0..source.file.len, |chunk| {
        source.control.tick()?;
        file.write_all(chunk).with_context(|| format!("cannot write {to:?}"))
    })?;
    ensure!(file.metadata()?.len() == source.file.len, "{} ends early", source.file.location);
    Ok(())
}

/// A large archive takes longer than a task may be silent.
fn while_ticking(source: Source, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let ((working, ended), control) = (channel::<()>(), source.control);
    thread::scope(|scope| {
        scope.spawn(move || {
            while ended.recv_timeout(Duration::from_millis(250)) == Err(RecvTimeoutError::Timeout)
                && control.tick().is_ok()
            {}
        });
        let _working = working;
        work()
    })
}
