//! Looking at what is in an output's place.

use std::path::Path;

use anyhow::Result;

use crate::file_system::{FileSystem, Kind};
use crate::manifest::{self, MANIFEST};
use crate::output::{Mark, Occupant, REPLACING, SUCCESS, is_written_by_jobs};

/// `mark` reads its `_SUCCESS`.
pub(crate) fn occupant(
    fs: &dyn FileSystem,
    output: &Path,
    mark: impl FnOnce() -> Result<Option<Mark>>,
) -> Result<Occupant> {
    let Some(found) = fs.stat(output)? else { return Ok(Occupant::Nothing) };
    let mark = if found.kind == Kind::Folder && !found.is_link { mark()? } else { None };
    let Some(mark) = mark else { return Ok(Occupant::Other) };
    let mut entries = fs.list(output, &|_| true)?;
    let manifest = entries.iter().find(|entry| entry.name() == MANIFEST && entry.kind == Kind::File);
    let listed = manifest.map(|file| manifest::read(fs, file)).transpose()?;
    entries.reverse();
    while let Some(entry) = entries.pop() {
        let name = entry.path.strip_prefix(output).unwrap_or(&entry.path).to_string_lossy();
        let is_the_jobs = match (&listed, entry.kind) {
            _ if entry.is_link => false,
            (None, Kind::File) => is_written_by_jobs(&name),
            (Some(listed), Kind::File) => {
                listed.contains(&*name) || [SUCCESS, REPLACING, MANIFEST].contains(&&*name)
            }
            (Some(listed), Kind::Folder) => {
                let start = format!("{name}/");
                listed.range(start.clone()..).next().is_some_and(|first| first.starts_with(&start))
            }
            _ => false,
        };
        if !is_the_jobs {
            return Ok(Occupant::Added(name.into()));
        }
        if entry.kind == Kind::Folder {
            entries.extend(fs.list(&entry.path, &|_| true)?.into_iter().rev());
        }
    }
    Ok(Occupant::Output(mark))
}
