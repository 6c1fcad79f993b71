//! Digests of what decides a job's bytes, besides its input. `--resume` compares them with those in the output's manifest.

use std::path::Path;

use anyhow::{Context, Result};
use mr_core::job::Program;
use mr_core::properties::{CODE, decides_bytes, definition, is_credential};
use mr_engine::digest_of;

use crate::files::digest;
use crate::job::Job;
use crate::preflight::scripts_in_place;

/// Properties that `mr` does not know are the job's own, but for these, which are about the cluster.
const OF_THE_CLUSTER: [&str; 5] = ["fs.", "dfs.", "yarn.", "hadoop.", "mr."];

/// Does nothing for a job whose output has no such record. It blocks.
pub fn record_code(job: &mut Job) -> Result<()> {
    let settings = &job.spec.properties;
    if !mr_core::resume::is_recorded(settings) {
        return Ok(());
    }
    let commands = match &job.spec.program {
        Program::Native { name, args } => digest_of([name].into_iter().chain(args)),
        Program::Streaming(all) => digest_of(
            [&all.mappers[..], all.combiner.as_slice(), all.reducer.as_slice(), &all.after_reduce]
                .map(digest_of),
        ),
    };
    let shipped = job.files.iter().map(|(name, source)| (name.as_str(), &*source.path));
    let in_place = scripts_in_place(job).into_iter().map(|name| (name, Path::new(name)));
    let mut files = Vec::new();
    for (name, path) in shipped.chain(in_place).chain(crate::program::own().map(|own| ("", own.content()))) {
        files.extend([name.into(), digest(path).with_context(|| format!("cannot read {path:?}"))?]);
    }
    // A credential may be renewed, and even its digest is kept out of the output.
    let (known, own): (Vec<_>, Vec<_>) = settings.iter().partition(|(key, _)| definition(key).is_some());
    let own = own.into_iter().filter(|(key, _)| !OF_THE_CLUSTER.iter().any(|start| key.starts_with(start)));
    let variables = job.spec.env.iter().map(|(name, value)| (name.as_str(), value.as_str())).chain(own);
    let variables = digest_of(variables.filter(|(name, _)| !is_credential(name)).flat_map(<[_; 2]>::from));
    let is_default = |key, value: &str| definition(key).is_some_and(|row| row.default == value);
    let known = known.into_iter().filter(|(key, value)| decides_bytes(key) && !is_default(key, value));
    let known = digest_of(known.flat_map(<[_; 2]>::from));
    let code =
        format!("commands={commands},files={},variables={variables},settings={known}", digest_of(files));
    Ok(job.spec.properties.set(CODE.key(), code)?)
}
