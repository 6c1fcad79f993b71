//! Looking at what is in an output's place.

use std::path::Path;

use anyhow::Result;

use crate::file_system::{FileSystem, Kind};
use crate::output::{Mark, Occupant, is_written_by_jobs};

/// `mark` reads its `_SUCCESS`.
pub(crate) fn occupant(
    fs: &dyn FileSystem,
    output: &Path,
    mark: impl FnOnce() -> Result<Option<Mark>>,
) -> Result<Occupant> {
    let Some(found) = fs.stat(output)? else { return Ok(Occupant::Nothing) };
    let mark = if found.kind == Kind::Folder && !found.is_link { mark()? } else { None };
    let Some(mark) = mark else { return Ok(Occupant::Other) };
    for entry in fs.list(output, &|_| true)? {
        let name = entry.name().to_string_lossy();
        if entry.kind != Kind::File || entry.is_link || !is_written_by_jobs(&name) {
            return Ok(Occupant::Added(name.into()));
        }
    }
    Ok(Occupant::Output(mark))
}
