//! Carrying the local paths that the nodes do not share through the store: inputs in, and the output back.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{iter, process, slice};

use anyhow::{Result, anyhow, bail};
use mr_core::ids::{ContainerId, JobId, TaskId};
use mr_core::job::JobSpec;
use mr_core::location::Location;
use mr_core::properties::is_secret;
use mr_core::properties::{INPUT_NAMES, Properties};
use mr_core::task::InputFile;
use mr_core::text::{self, count, shell_word};
use mr_rpc::process::now;
use mr_rpc::signals::StopSignals;
use mr_storage::Staging;
use mr_storage::store::{self, Piece, Store, UPLOADS, uri};

use crate::cluster::Cluster;
use crate::runner::{Job, Printer, stopped_before_submission};
use crate::sharing::Unshared;
use crate::store::{Remote, Stop, transfer_until};
use crate::target::Rm;

/// More than this is uploaded only with `--upload`.
const MAX_UNASKED_BYTES: u64 = 1_000_000_000;
/// After this the RM is left to remove an upload.
pub(crate) const REMOVE_LIMIT: Duration = Duration::from_secs(5);

/// A job's temporary folder in the store.
pub(crate) struct Upload {
    store: Arc<dyn Store>,
    folder: PathBuf,
    /// The job, with paths in that folder.
    pub spec: JobSpec,
    /// Where the output is wanted, if that is not where the job writes it.
    fetch_to: Option<Location>,
    /// Each input's path in the store, and the file that it is a copy of.
    originals: Vec<(String, Location)>,
}

/// Files of rising names, which keep their order when they share a folder.
type Run = Vec<InputFile>;

impl Upload {
    /// Copies the inputs. None if the job can run as it is.
    pub async fn start(
        cluster: &Cluster,
        job: &Job,
        detach: bool,
        printer: &dyn Printer,
    ) -> Result<Option<Self>> {
        let mut signals = StopSignals::catch_all_but_hang_up()?;
        let unshared = tokio::select! {
            unshared = Unshared::find(cluster, &job.spec, job.upload, detach, printer) => unshared?,
            signal = signals.next() => return Err(stopped_before_submission(signal)),
        };
        if !unshared.output && !unshared.inputs.contains(&true) {
            return Ok(None);
        }
        let by_hand = || commands(&job.spec, &unshared, cluster.rm());
        if detach && unshared.output {
            bail!(
                "with --detach, nothing would fetch the output to this machine\nhint: leave out --detach, or run:{}",
                by_hand()
            );
        }
        let folder = temporary_folder();
        let mut spec = job.spec.clone();
        let runs = redirect_inputs(&mut spec, &unshared.inputs, &folder.join("in"), printer)?;
        let bytes = runs.iter().flatten().map(|file| file.len).sum();
        let files =
            format!("{} ({})", count(runs.iter().flatten().count() as u64, "file"), text::bytes(bytes));
        if bytes > MAX_UNASKED_BYTES && !job.upload {
            bail!(
                "the nodes do not share {files} of the input, and no more than {} is copied unasked\n\
                 hint: pass --upload, or keep the data in the cluster's store:{}",
                text::bytes(MAX_UNASKED_BYTES),
                by_hand()
            );
        }
        let fetch_to = unshared.output.then(|| spec.output.replace(uri(&folder.join("out")))).flatten();
        if let Some(output) = &fetch_to {
            stage(output, &spec.properties)?.remove()?;
        }
        let steps = [
            (!runs.is_empty()).then(|| format!("uploading {files} to the cluster's store")),
            fetch_to.as_ref().map(|output| format!("fetching the output to {output} at the end")),
        ];
        let cause = if job.upload { "" } else { "the nodes do not share these paths: " };
        printer.remark(&format!("{cause}{}", steps.into_iter().flatten().collect::<Vec<_>>().join(", and ")));

        let originals = runs.iter().enumerate().flat_map(|(number, run)| {
            let folder = folder.join("in").join(number.to_string());
            let copy = move |file: &InputFile| folder.join(file.location.file_name()).display().to_string();
            run.iter().map(move |file| (copy(file), file.location.clone()))
        });
        let upload =
            Self { store: Remote::of(cluster), originals: originals.collect(), folder, spec, fetch_to };
        let (store, folder) = (upload.store.clone(), upload.folder.clone());
        match transfer_until(&mut signals, move |stop| send(&*store, &folder, runs, &stop)).await.flatten() {
            Ok(()) => Ok(Some(upload)),
            Err(error) => {
                upload.remove().await;
                Err(error.context("cannot upload the job's files"))
            }
        }
    }

    /// For a job that has succeeded. If only the fetch fails, the result stays in the store.
    pub async fn finish(self, rm: &Rm) -> Result<()> {
        if let Some(output) = self.fetch_to.clone() {
            let (store, from, settings) =
                (self.store.clone(), self.folder.join("out"), self.spec.properties.clone());
            let work = move |stop| fetch(&*store, &from, &output, &settings, &stop);
            if let Err(error) =
                transfer_until(&mut StopSignals::catch_all_but_hang_up()?, work).await.flatten()
            {
                bail!(
                    "the job succeeded, but its output was not fetched: {error:#}\nhint: {}",
                    self.stranded_output(rm).unwrap_or_default()
                );
            }
        }
        self.remove().await;
        Ok(())
    }

    /// Tells which of the user's files `diagnostics` mean, as they name its copy.
    pub fn original_named_in(&self, diagnostics: &str) -> Option<String> {
        let named = &diagnostics[diagnostics.find(self.folder.to_str()?)?..];
        let matches = self.originals.iter().filter(|(copy, _)| named.starts_with(copy));
        let (_, original) = matches.max_by_key(|(copy, _)| copy.len())?;
        Some(format!("the input that the error names is the uploaded copy of {:?}", original.to_string()))
    }

    /// How to get an output that this process will not fetch.
    pub fn stranded_output(&self, rm: &Rm) -> Option<String> {
        let (from, to) = (uri(&self.folder.join("out")), free_word(self.fetch_to.as_ref()?));
        Some(format!(
            "the job's output stays in the store for a day: mr-client fs get {} {from} {to}",
            rm.flags()
        ))
    }

    /// A failure is ignored, since the RM removes what is left.
    pub async fn remove(self) {
        let removal = tokio::task::spawn_blocking(move || self.store.remove(&self.folder));
        let _ = tokio::time::timeout(REMOVE_LIMIT, removal).await;
    }
}

/// A new path in the store, which the RM removes once no job has used it for a day.
pub(crate) fn temporary_folder() -> PathBuf {
    Path::new(UPLOADS).join(format!("{}-{}", now(), uuid::Uuid::new_v4().simple()))
}

/// One for each input, or none.
fn input_names(spec: &JobSpec) -> Vec<String> {
    spec.properties
        .text(INPUT_NAMES.key())
        .filter(|list| !list.is_empty())
        .into_iter()
        .flat_map(|list| list.split(','))
        .map(Into::into)
        .collect()
}

/// Replaces the unshared inputs with numbered folders below `folder`, and gives the files of each.
fn redirect_inputs(
    spec: &mut JobSpec,
    unshared: &[bool],
    folder: &Path,
    printer: &dyn Printer,
) -> Result<Vec<Run>> {
    let (mut runs, mut may_extend) = (Vec::<Run>::new(), false);
    let (names, mut new_names) = (input_names(spec), Vec::new());
    for (number, (input, is_unshared)) in
        std::mem::take(&mut spec.inputs).into_iter().zip(unshared).enumerate()
    {
        let name = names.get(number).map(String::as_str);
        may_extend &= new_names.last().copied() == name;
        if !is_unshared {
            new_names.extend(name);
            spec.inputs.push(input);
            may_extend = false;
            continue;
        }
        let listing = mr_storage::list(slice::from_ref(&input), &spec.properties)?;
        listing.warning().inspect(|warning| printer.notice(&format!("warning: {input}: {warning}")));
        let mut start_run = |runs: &mut Vec<Run>| {
            spec.inputs.push(uri(&folder.join(runs.len().to_string())));
            new_names.extend(name);
            runs.push(Run::new());
        };
        if !std::mem::replace(&mut may_extend, true) {
            start_run(&mut runs);
        }
        for file in listing.files {
            let last = runs.last().and_then(|run| run.last());
            if last.is_some_and(|last| last.location.file_name() >= file.location.file_name()) {
                start_run(&mut runs);
            }
            runs.last_mut().expect("a run was started").push(file);
        }
    }
    if !names.is_empty() {
        spec.properties.set(INPUT_NAMES.key(), new_names.join(","))?;
    }
    Ok(runs)
}

fn send(store: &dyn Store, folder: &Path, runs: Vec<Run>, stop: &Stop) -> Result<()> {
    let files = runs.iter().enumerate().flat_map(|(number, run)| {
        let folder = Path::new("in").join(number.to_string());
        // S3 has no empty folders, and jobs skip such a name.
        let filler = run.is_empty().then(|| Ok(Piece::File(folder.join("_empty"))));
        filler.into_iter().chain(run.iter().flat_map(move |file| {
            let content = mr_storage::open(file, 0..file.len, &Properties::default());
            let content = content.map(|content| store::chunks(content, file.location.to_string()));
            let check = iter::once_with(|| mr_storage::check_unchanged(file));
            let changed = check.filter_map(Result::err).map(Err);
            store::file_pieces(folder.join(file.location.file_name()), content).chain(changed)
        }))
    });
    let pieces = iter::once(Ok(Piece::Folder(PathBuf::new()))).chain(files);
    store.put(folder, false, &mut stop.guard(pieces))
}

/// Fails unless the output is free, and may be written.
fn stage(output: &Location, settings: &Properties) -> Result<Staging> {
    Staging::create(output, ContainerId::master(JobId { cluster: now(), number: process::id() }, 1), settings)
}

fn fetch(
    store: &dyn Store,
    from: &Path,
    output: &Location,
    settings: &Properties,
    stop: &Stop,
) -> Result<()> {
    let (staging, attempt) = (stage(output, settings)?, TaskId::reduce(0).attempt(0));
    let publish = || {
        let (marks, parts): (Vec<_>, Vec<_>) =
            store.children(from)?.into_iter().partition(|entry| entry.path.ends_with("_SUCCESS"));
        if marks.is_empty() {
            bail!("{} is gone, or incomplete", uri(from));
        }
        let mut files = Vec::new();
        for part in parts {
            let name = part.path.file_name().and_then(|name| name.to_str());
            let name = name.ok_or_else(|| anyhow!("{} has an odd name", uri(&part.path)))?;
            let mut file = staging.create_file(attempt, name)?;
            stop.copy(store.read(&part.path)?, &mut file)?;
            file.finish()?;
            files.push((attempt, name.to_owned()));
        }
        stop.check()?;
        staging.publish(&files, output, &mut || ())
    };
    publish().and(staging.remove())
}

fn word(location: &Location) -> String {
    shell_word(&location.to_string())
}

/// A target for `fs get`, which would copy into a folder that exists.
fn free_word(output: &Location) -> String {
    match output {
        Location::File(path) if path.exists() => shell_word(&format!("{output}-{}", now())),
        _ => word(output),
    }
}

/// The commands that do by hand what an upload does, each on a line of its own.
fn commands(spec: &JobSpec, unshared: &Unshared, rm: &Rm) -> String {
    let (rm, place) = (rm.flags(), PathBuf::from(format!("job-{}", now())));
    let (mut lines, mut paths, mut fetch) = (String::new(), String::new(), String::new());
    let names = input_names(spec);
    for (number, (input, is_unshared)) in spec.inputs.iter().zip(&unshared.inputs).enumerate() {
        let mut path = word(input);
        if *is_unshared {
            let folder = place.join(format!("in{number}"));
            lines += &format!("\n  mr-client fs put {rm} {path} {}/", uri(&folder));
            path = word(&uri(&folder.join("*")));
        }
        let name = names.get(number).map(|name| shell_word(name) + "=").unwrap_or_default();
        paths += &format!(" -i {name}{path}");
    }
    if let Some(output) = &spec.output {
        let written = if unshared.output { uri(&place.join("out")) } else { output.clone() };
        paths += &format!(" -o {}", word(&written));
        if unshared.output {
            fetch = format!("\n  mr-client fs get {rm} {written} {}", free_word(output));
        }
    }
    let typed = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    let words = without_paths(typed);
    let (flags, rest) = words.split_at(words.iter().position(|word| word == "--").unwrap_or(words.len()));
    let quoted = |words: &[String]| {
        words.iter().map(|word| format!(" {}", shell_word(&without_secret(word)))).collect::<String>()
    };
    // It may be `hadoop`, which takes -i and -o too.
    let program = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let program = match crate::program::own() {
        Some(_) => crate::program::command(),
        None => shell_word(&program.file_name().unwrap_or_default().to_string_lossy()),
    };
    format!("{lines}\n  {program}{}{paths}{}{fetch}", quoted(flags), quoted(rest))
}

/// The hint may end in a log that others read.
fn without_secret(word: &str) -> String {
    match word.split_once('=') {
        Some((key, _)) if is_secret(key) => format!("{key}=..."),
        _ => word.into(),
    }
}

/// A command line without its inputs, its output, `--upload`, and `--detach`, after which there would be nothing to get.
fn without_paths(words: impl Iterator<Item = String>) -> Vec<String> {
    let (mut words, mut kept) = (words.peekable(), Vec::new());
    while let Some(word) = words.next_if(|word| word != "--") {
        match word.as_str() {
            "-i" | "--input" | "-input" => while words.next_if(|word| !word.starts_with('-')).is_some() {},
            "-o" | "--output" | "-output" => drop(words.next()),
            "-inputformat" | "-outputformat" | "-io" => kept.push(word),
            "--upload" | "--detach" => {}
            joined if ["-i", "-o", "--input=", "--output="].iter().any(|flag| joined.starts_with(flag)) => {}
            _ => kept.push(word),
        }
    }
    kept.extend(words);
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suggested_command_has_no_secret() {
        let typed = ["-Dfs.s3a.secret.key=a=b", "db.password=c", "mapreduce.job.name=d"];
        assert_eq!(typed.map(without_secret), ["-Dfs.s3a.secret.key=...", "db.password=...", typed[2]]);
    }
}
