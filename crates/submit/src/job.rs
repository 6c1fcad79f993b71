//! A job that is ready to be submitted.

use std::fs;

use mr_core::ids::JobId;
use mr_core::job::JobSpec;
use mr_proto::{Recipe, RecipeFile, encode_path};
use prost::Message;

use crate::fetch::Fetched;
use crate::files::{Files, Source};
use crate::map_slots::with_map_slots;
use crate::recipe::FORMAT;
use crate::rm::Rm;

/// For the copies of all of a job's files. The smallest come first, as scripts are small.
const MAX_KEPT_BYTES: u64 = 256 << 10;
const MAX_RECIPE_BYTES: usize = 4 << 20;

pub struct Job {
    /// From `reserve_id`, for a job that must know its own before it is submitted.
    pub id: Option<JobId>,
    pub spec: JobSpec,
    pub files: Files,
    /// Holds those of the files that came from a store.
    pub fetched: Fetched,
    /// None for a local job.
    pub rm: Option<Rm>,
    /// Whether local paths go through the store even if the nodes share them, and whatever their size.
    pub upload: bool,
    /// The command that made it, for hints that repeat that.
    pub command_line: Vec<String>,
    /// What is doubtful about its flags.
    pub warnings: Vec<String>,
}

impl Job {
    /// What a replay needs. None for a job whose description is too long, and for a Java job, whose files may hold secrets.
    pub(crate) fn recipe(&self, map_slots: Option<u64>) -> Option<Recipe> {
        if self.spec.java().is_some() {
            return None;
        }
        let spec =
            Some(mr_proto::JobSpec { output: None, ..(&with_map_slots(&self.spec, map_slots)).into() });
        let len = |source: &Source| source.path.metadata().map_or(u64::MAX, |metadata| metadata.len());
        let mut files: Vec<_> = self.files.iter().map(|(name, source)| (len(source), name, source)).collect();
        files.sort_by_key(|(len, ..)| *len);
        let mut total = 0u64;
        let describe = |(len, name, Source { path, unpack }): (u64, &String, &Source)| {
            total = total.saturating_add(len);
            Some(RecipeFile {
                name: name.clone(),
                path: match self.fetched.origin(path) {
                    Some(remote) => remote.to_bytes(),
                    None => encode_path(&std::path::absolute(path).ok()?),
                },
                unpack: *unpack,
                content: (total <= MAX_KEPT_BYTES).then(|| fs::read(path).ok()).flatten(),
            })
        };
        let files = files.into_iter().map(describe).collect::<Option<_>>()?;
        let program = crate::program::own().map(|own| encode_path(&own.path)).unwrap_or_default();
        let mut recipe = Recipe { format: FORMAT, spec, files, program, ..Recipe::default() };
        recipe.withhold_secrets();
        Some(recipe).filter(|recipe| recipe.encoded_len() <= MAX_RECIPE_BYTES)
    }
}
