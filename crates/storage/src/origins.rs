//! Who a job's input files are from one job to the next, although the job may read uploaded copies.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use mr_core::job::{JobSpec, original};
use mr_core::location::Location;
use mr_core::task::InputFile;
use serde::{Deserialize, Serialize};

use crate::mount::mount;

/// In a folder of uploaded copies, it has an `Origin` for each, in their order.
pub const ORIGINS: &str = ".mr-origins";

#[derive(Clone, Serialize, Deserialize)]
pub struct Origin {
    /// That of the user's own file.
    pub version: String,
    /// How many names at the end of its path lie below the input that selected it.
    depth: usize,
}

impl Origin {
    /// `input` is a file, a folder or a glob.
    pub fn of(file: &InputFile, input: &Location) -> Self {
        let shared = file.location.path().iter().zip(input.path()).take_while(|(own, typed)| own == typed);
        let depth = file.location.path().iter().count() - shared.count();
        Self { version: file.version.clone(), depth: depth.max(1) }
    }

    /// `path` is that of the user's own file.
    pub fn below_input(&self, path: &Path) -> PathBuf {
        path.iter().skip(path.iter().count().saturating_sub(self.depth)).collect()
    }
}

/// The content of `ORIGINS`.
pub fn describe_origins<'a>(origins: impl Iterator<Item = &'a Origin>) -> String {
    serde_json::to_string(&Vec::from_iter(origins)).expect("it holds only numbers and strings")
}

/// For each of the files that `list` gave for the job: the user's own path, and its origin.
pub fn origins(files: &[InputFile], spec: &JobSpec) -> Result<Vec<(Location, Origin)>> {
    let (copied_from, mut uploaded) = (&spec.client.copied_from, BTreeMap::new());
    for (number, input) in spec.inputs.iter().enumerate() {
        if copied_from.get(number).is_some_and(Option::is_some) {
            let fs = mount(input, &spec.properties)?;
            let file =
                fs.stat(&input.path().join(ORIGINS))?.with_context(|| format!("{input} is incomplete"))?;
            let text = std::io::read_to_string(fs.read(&file, 0..file.len)?)?;
            uploaded.insert(number, serde_json::from_str::<Vec<Origin>>(&text)?.into_iter());
        }
    }
    let origin = |file: &InputFile| match uploaded.get_mut(&(file.input as usize)) {
        Some(origins) => Some((original(file, copied_from), origins.next()?)),
        None => Some((file.location.clone(), Origin::of(file, &spec.inputs[file.input as usize]))),
    };
    let found: Vec<_> = files.iter().map_while(origin).collect();
    ensure!(found.len() == files.len(), "the job's uploaded input has changed\nhint: submit it again");
    Ok(found)
}
