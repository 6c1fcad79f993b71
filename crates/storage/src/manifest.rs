//! `.mr-manifest`, in which an output that holds more than parts lists its files. So `--overwrite` can tell them from
//! what someone has added since.

use std::collections::BTreeSet;
use std::io::{BufReader, Read};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::file_system::{Entry, FileSystem};
use crate::output::is_task_file;

pub const MANIFEST: &str = ".mr-manifest";
const VERSION: u32 = 1;
const MAX_BYTES: u64 = 1 << 30;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    /// Paths below the output.
    files: BTreeSet<String>,
}

/// None if all of these are parts.
pub(crate) fn text<'a>(names: impl Iterator<Item = &'a str> + Clone) -> Option<String> {
    if names.clone().all(is_task_file) {
        return None;
    }
    let stored = Stored { version: VERSION, files: names.map(Into::into).collect() };
    Some(serde_json::to_string_pretty(&stored).expect("it holds only a number and strings") + "\n")
}

pub(crate) fn read(fs: &dyn FileSystem, file: &Entry) -> Result<BTreeSet<String>> {
    let stored = serde_json::from_reader(BufReader::new(fs.read(file, 0..file.len)?.take(MAX_BYTES)));
    let stored = match stored {
        Err(error) if error.is_io() => return Err(error.into()),
        other => other.ok().filter(|stored: &Stored| stored.version == VERSION),
    };
    Ok(stored
        .with_context(|| format!("it exists, and its {MANIFEST} is damaged or from a later release"))?
        .files)
}
