//! Looking at what is in an output's place on S3, where a commit may have been left half done.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::client::Client;
use super::requests::STAMP;
use crate::file_system::{FileSystem, Kind};
use crate::occupant::contents;
use crate::output::{Contents, Mark, Occupant, REPLACING, SUCCESS, cannot_write};
use crate::runtime::block_on;

/// A job writes to a whole bucket, so its paths are keys.
pub(super) fn key(path: &Path) -> &str {
    path.to_str().unwrap_or_default()
}

pub(super) fn contents_of(fs: &dyn FileSystem, client: &Client, output: &Path) -> Result<Contents> {
    let mark = || {
        let Some(success) = block_on(client.head(key(&output.join(SUCCESS))))? else {
            let kept = block_on(client.get_text(key(&output.join(REPLACING))))?;
            return Ok(kept.and_then(|version| {
                Some(Mark { modified: version.split_once('-')?.0.parse().ok()?, version, is_whole: false })
            }));
        };
        let modified =
            chrono::DateTime::parse_from_rfc2822(success.header("last-modified"))?.timestamp_millis() as u64;
        // Times are in whole seconds, so the job's id tells two quick ones apart.
        Ok(Some(Mark { modified, version: format!("{modified}-{}", success.header(STAMP)), is_whole: true }))
    };
    let look = || {
        // The records are lines.
        ensure!(
            !key(output).contains(char::is_control),
            "its name holds a control character\nhint: choose another -o"
        );
        ensure!(
            output.file_name().is_some(),
            "it is a whole bucket\nhint: add a folder's name, as in s3://BUCKET/out"
        );
        let found = contents(fs, output, mark)?;
        // An empty object of the folder's name only marks it.
        let is_marker = found.occupant == Occupant::Other
            && fs.stat(output)?.is_none_or(|it| it.kind == Kind::File && it.len == 0);
        Ok(if is_marker { Occupant::Nothing.into() } else { found })
    };
    look().with_context(|| cannot_write(&fs.location(output)))
}
