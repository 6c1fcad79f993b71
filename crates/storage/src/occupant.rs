//! Looking at what is in an output's place.

use std::collections::{BTreeSet, HashMap};
use std::io::Read;
use std::path::Path;

use anyhow::Result;

use crate::file_system::{Entry, FileSystem, Kind};
use crate::manifest::{MANIFEST, Manifest};
use crate::output::{Contents, Mark, Occupant, REPLACING, SUCCESS, is_written_by_jobs};

const MAX_MANIFEST_BYTES: u64 = 1 << 30;

pub(crate) fn mark_of(file: Entry, is_whole: bool) -> Mark {
    // With the time in front, as `REPLACING` keeps it.
    let version = if is_whole { file.version } else { format!("{}-{}", file.modified_ms, file.version) };
    Mark { modified: file.modified_ms, version, is_whole }
}

pub(crate) fn manifest_file(fs: &dyn FileSystem, output: &Path) -> Result<Option<Entry>> {
    Ok(fs.stat(&output.join(MANIFEST))?.filter(|file| file.kind == Kind::File))
}

pub(crate) fn manifest_bytes(fs: &dyn FileSystem, output: &Path) -> Result<Option<Vec<u8>>> {
    let Some(file) = manifest_file(fs, output)? else { return Ok(None) };
    let mut bytes = Vec::with_capacity(file.len.min(MAX_MANIFEST_BYTES) as usize);
    fs.read(&file, 0..file.len)?.take(MAX_MANIFEST_BYTES).read_to_end(&mut bytes)?;
    Ok(Some(bytes))
}

pub fn read_manifest(fs: &dyn FileSystem, output: &Path) -> Result<Option<Manifest>> {
    manifest_bytes(fs, output)?.map(|bytes| Manifest::parse(&bytes)).transpose()
}

/// For any file system, though it may not tell what a commit has left half done.
pub fn contents_of(fs: &dyn FileSystem, output: &Path) -> Result<Contents> {
    contents(fs, output, || Ok(fs.stat(&output.join(SUCCESS))?.map(|file| mark_of(file, true))))
}

/// `mark` reads its `_SUCCESS`.
pub(crate) fn contents(
    fs: &dyn FileSystem,
    output: &Path,
    mark: impl FnOnce() -> Result<Option<Mark>>,
) -> Result<Contents> {
    let Some(found) = fs.stat(output)? else { return Ok(Occupant::Nothing.into()) };
    if found.kind != Kind::Folder || found.is_link {
        return Ok(Occupant::Other.into());
    }
    // The mark comes first. If a job commits while we look, the version is then the old one, and our commit is refused.
    let (mark, file) = (mark()?, manifest_file(fs, output)?);
    let manifest = read_manifest(fs, output)?;
    let can_be_resumed = manifest.as_ref().is_some_and(|manifest| !manifest.code.is_empty());
    let partial = || file.filter(|_| can_be_resumed).map(|file| mark_of(file, false));
    let Some(mark) = mark.or_else(partial) else { return Ok(Occupant::Other.into()) };

    let listed: Option<BTreeSet<_>> = manifest.as_ref().map(|manifest| manifest.names().collect());
    let (mut entries, mut files) = (fs.list(output, &|_| true)?, HashMap::new());
    entries.reverse();
    while let Some(entry) = entries.pop() {
        let name = entry.path.strip_prefix(output).unwrap_or(&entry.path).to_string_lossy();
        let is_the_jobs = match (&listed, entry.kind) {
            _ if entry.is_link => false,
            (_, Kind::File) if [SUCCESS, MANIFEST].contains(&&*name) => continue,
            (None, Kind::File) => is_written_by_jobs(&name),
            (Some(listed), Kind::File) => listed.contains(&*name) || name == REPLACING,
            (Some(listed), Kind::Folder) => {
                let start = format!("{name}/");
                listed.range(&*start..).next().is_some_and(|first| first.starts_with(&start))
                    // S3 servers that have real folders may list one for a while after its last key has gone.
                    || fs.stat(&entry.path)?.is_none()
            }
            _ => false,
        };
        if !is_the_jobs {
            return Ok(Occupant::Added { name: name.into(), has_manifest: listed.is_some() }.into());
        }
        match entry.kind {
            Kind::Folder => entries.extend(fs.list(&entry.path, &|_| true)?.into_iter().rev()),
            _ => drop(files.insert(name.into_owned(), entry.len)),
        }
    }
    // Another job has begun to overwrite the files that the manifest describes.
    let manifest = manifest.filter(|_| !files.contains_key(REPLACING)).unwrap_or_default();
    Ok(Contents { occupant: Occupant::Output(mark), manifest, files })
}
