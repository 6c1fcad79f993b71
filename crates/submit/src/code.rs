//! Digests of what decides a job's bytes, besides its input. `--resume` compares them with those in the output's manifest.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use mr_core::job::Program;
use mr_core::properties::{CODE, Properties, decides_bytes, definition, is_credential};
use mr_engine::digest_of;

use crate::files::digest;
use crate::job::Job;
use crate::preflight::{lines, sees_callers_file};

/// Properties that `mr` does not know are the job's own, but for these, which are about the cluster.
const OF_THE_CLUSTER: [&str; 5] = ["fs.", "dfs.", "yarn.", "hadoop.", "mr."];

const SCRIPT_EXTENSIONS: [&str; 14] =
    ["sh", "bash", "py", "awk", "sed", "jq", "pl", "rb", "r", "js", "php", "lua", "jl", "jar"];

/// Does nothing for a job whose output has no such record. It blocks.
pub fn record_code(job: &mut Job) -> Result<()> {
    let settings = &job.spec.properties;
    if !mr_core::resume::is_recorded(settings) {
        return Ok(());
    }
    let commands = match &job.spec.program {
        // Its driver knows its code.
        Program::Worker(_) | Program::Java(_) => return Ok(()),
        Program::Native { name, args } => digest_of([name].into_iter().chain(args)),
        Program::Streaming(all) => digest_of(
            [&all.mappers[..], all.combiner.as_slice(), all.reducer.as_slice(), &all.after_reduce]
                .map(digest_of),
        ),
    };
    let shipped = job.files.iter().map(|(name, source)| (name.as_str(), &*source.path));
    let in_place = scripts_in_place(job);
    let in_place = in_place.iter().map(|(name, path)| (*name, &**path));
    let mut files = Vec::new();
    for (name, path) in shipped.chain(in_place).chain(crate::program::own().map(|own| ("", own.content()))) {
        files.extend([name.into(), digest(path).with_context(|| format!("cannot read {path:?}"))?]);
    }
    let code = format!(
        "commands={commands},files={},{}",
        digest_of(files),
        code_of_settings(settings, &job.spec.env)
    );
    Ok(job.spec.properties.set(CODE.key(), code)?)
}

/// The last two parts of a job's code.
pub fn code_of_settings(settings: &Properties, env: &[(String, String)]) -> String {
    // A credential may be renewed, and even its digest is kept out of the output.
    let (known, own): (Vec<_>, Vec<_>) = settings.iter().partition(|(key, _)| definition(key).is_some());
    let own = own.into_iter().filter(|(key, _)| !OF_THE_CLUSTER.iter().any(|start| key.starts_with(start)));
    let variables = env.iter().map(|(name, value)| (name.as_str(), value.as_str())).chain(own);
    let variables =
        digest_of(variables.filter(|(name, value)| !is_credential(name, value)).flat_map(<[_; 2]>::from));
    let is_default = |key, value: &str| definition(key).is_some_and(|row| row.default == value);
    let known = known.into_iter().filter(|(key, value)| decides_bytes(key) && !is_default(key, value));
    let known = digest_of(known.flat_map(<[_; 2]>::from));
    format!("variables={variables},settings={known}")
}

/// The code on this machine that its commands name without its being shipped. Other files are data, and may be written to.
fn scripts_in_place(job: &Job) -> Vec<(&str, PathBuf)> {
    let starts_as_script = |path: &Path| {
        let mut start = [0; 2];
        File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *b"#!"
    };
    let is_code = |path: &Path| {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let has_sign =
            |mode: u32| mode & 0o111 != 0 || SCRIPT_EXTENSIONS.iter().any(|known| extension == *known);
        path.metadata().is_ok_and(|file| file.is_file() && has_sign(file.permissions().mode()))
            && File::open(path).is_ok()
    };
    let folders = Vec::from_iter(std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()));
    let mut scripts = Vec::new();
    for (line, _) in lines(&job.spec) {
        let mut entered = None::<PathBuf>;
        let words = line.text.split(|c: char| c.is_whitespace() || "'\"`;|&<>()=".contains(c));
        for word in
            words.chain(line.stages().into_iter().flatten()).filter(|word| !job.files.contains_key(*word))
        {
            let below_home = ["~/", "$HOME/", "${HOME}/"].iter().find_map(|start| word.strip_prefix(start));
            let path = below_home.zip(dirs::home_dir()).map_or(word.into(), |(below, home)| home.join(below));
            if path.is_absolute() && path.is_dir() {
                entered = Some(path);
                continue;
            }
            let own = (path.is_absolute() || sees_callers_file(job, line, word)).then_some(path.clone());
            let named = own
                .into_iter()
                .chain(entered.as_ref().map(|folder| folder.join(&path)))
                .find(|path| is_code(path));
            let installed = || folders.iter().map(|folder| folder.join(word)).find(|path| is_code(path));
            // The system's own programs change with any upgrade.
            let is_users = |path: &PathBuf| {
                starts_as_script(path) && !["/usr/bin", "/bin"].iter().any(|folder| path.starts_with(folder))
            };
            scripts.extend(named.or_else(|| installed().filter(is_users)).map(|path| (word, path)));
        }
    }
    scripts
}
