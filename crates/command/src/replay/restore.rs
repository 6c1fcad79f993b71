//! A job's description and files, from what was kept of it.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use mr_core::diagnostic::Diagnostic;
use mr_core::job::{JobSpec, check_file_name};
use mr_core::location::Location;
use mr_core::properties::Properties;
use mr_os::output::say;
use mr_os::stop::Stop;
use mr_proto::{Recipe, RecipeFile, decode_path};
use mr_submit::files::{Files, Source};
use mr_submit::recipe::FORMAT;
use mr_submit::{Rm, fetch};

const MAX_FILES_NAMED: usize = 10;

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

/// The job's files as they are now, or else the kept copies. It tells which, and puts what it fetches or restores in `copies`.
pub(super) async fn files(
    recipe: &Recipe,
    copies: &Path,
    rm: Option<&Rm>,
    settings: &Properties,
    stop: &Stop,
) -> Result<Files> {
    let (mut files, mut notes) = (Files::new(), Vec::new());
    for (number, RecipeFile { name, path, unpack, content }) in recipe.files.iter().enumerate() {
        check_file_name(name)?;
        let (origin, copy) = (decode_path(path), copies.join(number.to_string()));
        let now = match Location::parse(origin.as_os_str())? {
            Location::File(_) if origin.is_file() => Ok(origin.to_owned()),
            Location::File(_) => Err(format!("there is no {origin:?}")),
            remote => match fetch(&remote, copy.clone(), rm, settings, stop).await {
                Ok(()) => Ok(copy.clone()),
                Err(error) => {
                    Err(format!("{origin:?} cannot be read ({})", Diagnostic::from(error).first_line()))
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
                fs::create_dir_all(copies)?;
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
    // Only some are shown, so those that may change the result come first.
    notes.sort();
    notes.iter().take(MAX_FILES_NAMED).for_each(|(_, note)| say(note));
    if notes.len() > MAX_FILES_NAMED {
        say(&format!("and {} more, each as it is now if it is here", notes.len() - MAX_FILES_NAMED));
    }
    Ok(files)
}
