//! What is kept of a job in order to replay it: by the RM, or for a local job in the user's state folder.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use mr_core::ids::JobId;
use mr_core::job::{JobSpec, check_file_name};
use mr_core::location::Location;
use mr_core::properties::Properties;
use mr_proto::{Recipe, RecipeFile};
use mr_rpc::sharing::{decode_path, encode_path};
use prost::Message;
use tempfile::NamedTempFile;

use crate::fetch::fetch;
use crate::files::{Files, Source};
use crate::local::{remove_old_jobs, state_folder};
use crate::output::say;
use crate::runner::Job;
use crate::target::Rm;

const FORMAT: u32 = 1;
/// For the copies of all of a job's files. The smallest come first, as scripts are small.
const MAX_KEPT_BYTES: u64 = 256 << 10;
const MAX_RECIPE_BYTES: usize = 4 << 20;
const MAX_FILES_NAMED: usize = 10;

/// None for a job whose description is too long.
pub(crate) fn of(job: &Job) -> Option<Recipe> {
    let spec = Some(mr_proto::JobSpec { output: None, ..(&job.spec).into() });
    let len = |source: &Source| source.path.metadata().map_or(u64::MAX, |metadata| metadata.len());
    let mut files: Vec<_> = job.files.iter().map(|(name, source)| (len(source), name, source)).collect();
    files.sort_by_key(|(len, ..)| *len);
    let mut total = 0u64;
    let describe = |(len, name, Source { path, unpack }): (u64, &String, &Source)| {
        total = total.saturating_add(len);
        Some(RecipeFile {
            name: name.clone(),
            path: match job.fetched.origin(path) {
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

/// Only its owner can read the file, as it holds copies of shipped files.
pub(crate) fn save(job: JobId, recipe: &Recipe) -> Result<()> {
    let folder = state_folder("replay").context("there is no home folder")?;
    let write = || {
        fs::create_dir_all(&folder)?;
        let mut file = NamedTempFile::new_in(&folder)?;
        file.write_all(&recipe.encode_to_vec())?;
        anyhow::Ok(file.persist(folder.join(job.to_string()))?)
    };
    write().with_context(|| format!("cannot write in {folder:?}"))?;
    remove_old_jobs(&folder, job);
    Ok(())
}

pub(super) fn load(job: JobId) -> Result<Option<Recipe>> {
    let Some(path) = state_folder("replay").map(|folder| folder.join(job.to_string())) else {
        return Ok(None);
    };
    let recipe = match fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.map_err(anyhow::Error::from).and_then(|bytes| Ok(Recipe::decode(&*bytes)?)),
    };
    recipe
        .map(Some)
        .map_err(|error| anyhow::anyhow!("cannot read {path:?}: {error}\nhint: run the job again"))
}

/// The job, with `settings` over its own.
pub(super) fn spec(recipe: &Recipe, settings: &Properties) -> Result<JobSpec> {
    ensure!(
        recipe.format == FORMAT,
        "another release of mr submitted this job\nhint: replay it with that one"
    );
    let mut kept = recipe.spec.clone().context("what was kept of the job is damaged")?;
    kept.drop_invalid_properties();
    let mut spec: JobSpec = kept.try_into()?;
    // The task inherits this process's variables.
    for name in recipe.withheld_variables.iter().filter(|name| std::env::var_os(name).is_none()) {
        say(&format!("warning: the secret variable {name:?} was not kept; if it is needed, export it"));
    }
    settings.iter().try_for_each(|(key, value)| spec.properties.set(key, value))?;
    for key in recipe.withheld.iter().filter(|key| settings.text(key).is_none()) {
        say(&format!(
            "warning: the secret {key:?} was not kept; if it is needed, pass it with -D or --config"
        ));
    }
    Ok(spec)
}

/// The job's files as they are now, or else the kept copies. It tells which, and makes its copies in `spare`.
pub(super) async fn files(
    recipe: &Recipe,
    spare: &Path,
    rm: Option<&Rm>,
    settings: &Properties,
) -> Result<Files> {
    let (mut files, mut notes) = (Files::new(), Vec::new());
    for (number, RecipeFile { name, path, unpack, content }) in recipe.files.iter().enumerate() {
        check_file_name(name)?;
        let (origin, copy) = (decode_path(path), spare.join(number.to_string()));
        let now = match Location::parse(origin.as_os_str())? {
            Location::File(_) if origin.is_file() => Ok(origin.to_owned()),
            Location::File(_) => Err(format!("there is no {origin:?}")),
            remote => match fetch(&remote, copy.clone(), rm, settings).await {
                Ok(()) => Ok(copy.clone()),
                Err(error) => {
                    let cause = format!("{error:#}");
                    Err(format!("{origin:?} cannot be read ({})", cause.lines().next().unwrap_or_default()))
                }
            },
        };
        let is_same = |path: &Path, shipped: &[u8]| {
            path.metadata().is_ok_and(|now| now.len() == shipped.len() as u64)
                && fs::read(path).is_ok_and(|now| now == shipped)
        };
        let (path, rank, note) = match (now, content) {
            (Ok(path), Some(shipped)) if is_same(&path, shipped) => {
                (path, 2, format!("using {origin:?}, which is as it was shipped"))
            }
            (Ok(path), Some(_)) => {
                (path, 0, format!("using {origin:?}, which has changed since it was shipped"))
            }
            (Ok(path), None) => (path, 1, format!("using {origin:?} as it is now")),
            (Err(lack), Some(shipped)) => {
                fs::create_dir_all(spare)?;
                fs::write(&copy, shipped)?;
                (copy, 0, format!("using the shipped copy of {name:?}, as {lack}"))
            }
            (Err(lack), None) => bail!(
                "{lack}, and what the job shipped from there was too large to keep\n\
                 hint: put it back, or replay on the machine that submitted the job"
            ),
        };
        notes.push((rank, note));
        files.insert(name.clone(), Source { path, unpack: *unpack });
    }
    notes.sort();
    notes.iter().take(MAX_FILES_NAMED).for_each(|(_, note)| say(note));
    if notes.len() > MAX_FILES_NAMED {
        say(&format!("and {} more, each as it is now if it is here", notes.len() - MAX_FILES_NAMED));
    }
    Ok(files)
}
