//! One file of a job's input: noting its version when it is listed, and reading it only as it was then.

use std::io::Read;
use std::ops::Range;

use anyhow::{Context, Result};
use mr_core::diagnostic::DiagnosticKind::Permanent;
use mr_core::properties::{GROWING_INPUT, Properties};
use mr_core::task::InputFile;

use crate::file_system::{Entry, FileSystem, Kind, changed};
use crate::mount::mount;

/// How much of its start tells a growing file from its successor.
const MARK_BYTES: u64 = 4096;

/// The file as it is now.
pub fn as_input(fs: &dyn FileSystem, file: &Entry, settings: &Properties) -> Result<InputFile> {
    Ok(InputFile::new(
        fs.location(&file.path),
        file.len,
        version_of(fs, file, file.len.min(MARK_BYTES), settings)?,
    ))
}

/// As `FileSystem::read`, but it fails if the file is not as it was when listed. An error in reading may hold a `Diagnostic`.
pub fn open(input: &InputFile, wanted: Range<u64>, settings: &Properties) -> Result<Box<dyn Read + Send>> {
    check_unchanged(input, settings)?;
    let InputFile { location, len, version, .. } = input;
    let entry =
        Entry { path: location.path().into(), len: *len, version: version.clone(), ..Entry::default() };
    let (left, mut reader) =
        (len.saturating_sub(wanted.start), mount(location, settings)?.read(&entry, wanted)?);
    if settings.get(&GROWING_INPUT) {
        return Ok(Box::new(reader.take(left)));
    }
    if *len == 0 && reader.read(&mut [0]).with_context(|| format!("cannot read the input {location}"))? > 0 {
        return Err(Permanent.error(format!(
            "the input {location} has content although its size is 0, as files in /proc do\nhint: copy it to a file with cat"
        )));
    }
    Ok(reader)
}

/// Fails if the file is not as it was when listed. What was read can be trusted only after this.
pub fn check_unchanged(
    InputFile { location, len, version, .. }: &InputFile,
    settings: &Properties,
) -> Result<()> {
    let fs = mount(location, settings)?;
    if fs.checks_versions() {
        return Ok(());
    }
    let look = || {
        fs.stat(location.path())?
            .with_context(|| format!("cannot read the input {location}: No such file or directory"))
    };
    let is_as_listed = |now: &Entry| {
        let marked = version.split(' ').next().and_then(|bytes| bytes.parse().ok()).unwrap_or(0);
        (now.len == *len || now.len > *len && settings.get(&GROWING_INPUT))
            && version_of(&*fs, now, marked, settings).is_ok_and(|now| now == *version)
    };
    let cached = look()?;
    if is_as_listed(&cached) {
        return Ok(());
    }
    // On NFS, this node may remember the file as it was before the listing. Opening it asks the server.
    let _ = (cached.kind == Kind::File).then(|| fs.read(&cached, 0..0));
    let now = look()?;
    if is_as_listed(&now) {
        Ok(())
    } else {
        Err(changed(location, now.len > *len && !settings.get(&GROWING_INPUT)))
    }
}

/// A file that may grow only has to stay the same file, with the same first bytes. A rotated log does not.
fn version_of(fs: &dyn FileSystem, file: &Entry, first_bytes: u64, settings: &Properties) -> Result<String> {
    if file.inode == 0 || !settings.get(&GROWING_INPUT) {
        return Ok(file.version.clone());
    }
    let mut start = Vec::new();
    fs.read(file, 0..first_bytes)?.take(first_bytes).read_to_end(&mut start)?;
    Ok(format!("{first_bytes} {:x} {}", crc32fast::hash(&start), file.inode))
}
