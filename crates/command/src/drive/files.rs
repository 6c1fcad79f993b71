//! What a driver asks about files, wherever they are, in order to tell which of its jobs it can skip.

use std::io::{BufRead, BufReader};

use anyhow::{Context, Result};
use mr_core::location::Location;
use mr_engine::digest_of;
use mr_storage::{FAILURES, Kind, contents_of, glob, is_hidden, walk};
use mr_submit::code_of_settings;
use serde_json::{Value, json};
use tokio::task::spawn_blocking;

use crate::flags::JobFlags;

/// Digests of the inputs' files, or null if this machine cannot list them; and of the settings.
pub(super) async fn identify(flags: &JobFlags) -> Result<Value> {
    let (settings, rm) = (flags.target.settings()?, flags.target.cluster()?);
    let list = async || {
        let mut pieces = Vec::new();
        for typed in &flags.input {
            let input = Location::parse_with(typed, &settings)?;
            let fs = mr_submit::store::mount(&input, rm.as_ref(), &settings).await?;
            let list = move || {
                let (mut pieces, matches) = (vec![input.to_bytes()], glob(&*fs, input.path(), "")?);
                matches.first().context("there is no such input")?;
                for top in matches {
                    for file in walk(&*fs, top, |entry| !is_hidden(entry.name()))?
                        .iter()
                        .filter(|entry| entry.kind == Kind::File)
                    {
                        pieces.extend([
                            fs.location(&file.path).to_bytes(),
                            format!("{} {}", file.len, file.version).into(),
                        ]);
                    }
                }
                anyhow::Ok(pieces)
            };
            pieces.extend(spawn_blocking(list).await??);
        }
        anyhow::Ok(digest_of(pieces))
    };
    Ok(json!({ "inputs": list().await.ok(), "settings": code_of_settings(&settings, &flags.env) }))
}

/// What is in the output's place, with the objects in its `_errors/`.
pub(super) async fn look(flags: &JobFlags) -> Result<Value> {
    let settings = flags.target.settings()?;
    let output =
        Location::parse_with(flags.output.as_ref().context("there is no output to look at")?, &settings)?;
    let fs = mr_submit::store::mount(&output, flags.target.cluster()?.as_ref(), &settings).await?;
    let look = move || {
        let found = contents_of(&*fs, output.path())?;
        let (manifest, mut errors) = (&found.manifest, Vec::new());
        let mut lists: Vec<_> = found.files.keys().filter(|name| name.starts_with("_errors/")).collect();
        lists.sort();
        for name in &lists {
            let file = fs.stat(&output.path().join(name))?.with_context(|| format!("{name} is gone"))?;
            for line in BufReader::new(fs.read(&file, 0..file.len)?).lines() {
                errors.push(serde_json::from_str::<Value>(&line?)?);
            }
        }
        let bytes = |files: &[String]| files.iter().map(|name| found.files.get(name)).sum::<Option<u64>>();
        let is_intact = manifest.units.iter().all(|unit| bytes(&unit.files) == Some(unit.bytes));
        Ok(json!({
            "exists": found.exists(),
            "is_whole": found.is_whole() && is_intact && manifest.committing.is_empty() && !found.files.contains_key(FAILURES),
            "code": manifest.code,
            "columns": manifest.columns,
            "counters": Vec::from_iter(manifest.units.iter().flat_map(|unit| &unit.counters)),
            "errors": errors,
        }))
    };
    spawn_blocking(look).await?
}
