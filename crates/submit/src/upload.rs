//! Carrying the local paths that the nodes do not share through the store: inputs in, and the output back.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{iter, slice};

use anyhow::{Result, bail};
use mr_core::client_view::Fetch;
use mr_core::job::JobSpec;
use mr_core::location::Location;
use mr_core::properties::{INPUT_NAMES, OVERWRITE, Properties, current_key, is_secret, looks_secret};
use mr_core::task::InputFile;
use mr_core::text::{self, count, shell_word};
use mr_rpc::process::now;
use mr_rpc::signals::StopSignals;
use mr_storage::store::{self, Piece, Store, UPLOADS, uri};

use crate::cluster::Cluster;
use crate::download::{Download, free_word, stranded};
use crate::runner::{Job, Printer, stopped_before_submission};
use crate::sharing::Unshared;
use crate::store::{Remote, Stop, transfer_until};
use crate::target::Rm;

/// More than this is uploaded only with `--upload`.
const MAX_UNASKED_BYTES: u64 = 1_000_000_000;
/// After this the RM is left to remove an upload.
pub(crate) const REMOVE_LIMIT: Duration = Duration::from_secs(5);

/// A job as the nodes can run it, and its temporary folder in the store.
pub(crate) struct Upload {
    store: Arc<dyn Store>,
    /// None if the nodes share all its paths.
    folder: Option<PathBuf>,
    /// The job, with paths in that folder.
    pub spec: JobSpec,
    download: Option<Download>,
    /// Each input's path in the store, and the file that it is a copy of.
    originals: Vec<(String, Location)>,
}

/// Files of one folder with rising names, which keep their order in a copy of it.
type Run = Vec<InputFile>;

impl Upload {
    /// Copies the inputs that the nodes do not share.
    pub async fn start(cluster: &Cluster, job: &Job, detach: bool, printer: &dyn Printer) -> Result<Self> {
        let mut signals = StopSignals::catch_all_but_hang_up()?;
        let unshared = tokio::select! {
            unshared = Unshared::find(cluster, &job.spec, job.upload, detach, printer) => unshared?,
            signal = signals.next() => return Err(stopped_before_submission(signal)),
        };
        let mut spec = job.spec.clone();
        spec.client.shared = unshared.shared.clone();
        if let Some(output @ Location::File(_)) = &spec.output
            && !unshared.output
            && !unshared.is_output_elsewhere
            && spec.properties.get(&OVERWRITE)
        {
            // If this user cannot look there, the RM goes by the time.
            let _ = mr_storage::replace_only_current(output, &mut spec.properties);
        }
        let store = Remote::of(cluster);
        if !unshared.output && !unshared.inputs.contains(&true) {
            return Ok(Self { store, folder: None, spec, download: None, originals: Vec::new() });
        }
        let by_hand = || commands(&job.spec, &unshared, cluster.rm());
        if detach && unshared.output {
            bail!(
                "with --detach, nothing would fetch the output to this machine\nhint: leave out --detach, or run:{}",
                by_hand()
            );
        }
        let folder = temporary_folder();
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
        spec.client.fetch = fetch_to.clone().map(|to| Fetch { from: folder.join("out"), to });
        let download = spec
            .client
            .fetch
            .clone()
            .map(|fetch| Download::prepare(fetch, &spec.properties, unshared.readers));
        let download = download.transpose()?;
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
        let originals = originals.collect();
        let upload = Self { store: store.clone(), originals, folder: Some(folder.clone()), spec, download };
        let work = move |stop| send(&*store, &folder, runs, unshared.readers, &stop);
        match transfer_until(&mut signals, work).await.flatten() {
            Ok(()) => Ok(upload),
            Err(error) => {
                upload.remove().await;
                Err(error.context("cannot upload the job's files"))
            }
        }
    }

    /// For a job that has succeeded. If only the fetch fails, the result stays in the store.
    pub async fn finish(mut self, rm: &Rm) -> Result<()> {
        if let Some(download) = self.download.take() {
            download.run(self.store.clone(), rm).await?;
        }
        self.remove().await;
        Ok(())
    }

    /// Tells which of the user's files `diagnostics` mean, as they name its copy.
    pub fn original_named_in(&self, diagnostics: &str) -> Option<String> {
        let named = &diagnostics[diagnostics.find(self.folder.as_ref()?.to_str()?)?..];
        let matches = self.originals.iter().filter(|(copy, _)| named.starts_with(copy));
        let (_, original) = matches.max_by_key(|(copy, _)| copy.len())?;
        Some(format!("the input that the error names is the uploaded copy of {:?}", original.to_string()))
    }

    /// How to get an output that this process will not fetch.
    pub fn stranded_output(&self, rm: &Rm) -> Option<String> {
        Some(stranded(self.spec.client.fetch.as_ref()?, rm))
    }

    /// A failure is ignored, since the RM removes what is left.
    pub async fn remove(self) {
        let Self { store, folder: Some(folder), download, .. } = self else { return };
        download.into_iter().for_each(Download::forget);
        let removal = tokio::task::spawn_blocking(move || store.remove(&folder));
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
    spec.client.inputs = spec.inputs.clone();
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
        let listing = mr_storage::list(slice::from_ref(&input), spec.output.as_ref(), &spec.properties)?;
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
            let follows = |last: &InputFile| {
                last.location.file_name() < file.location.file_name() && parent(last) == parent(&file)
            };
            if !last.is_none_or(follows) {
                start_run(&mut runs);
            }
            runs.last_mut().expect("a run was started").push(file);
        }
    }
    let mut folders = runs.iter().map(|run| run.first().and_then(parent));
    let copied_from =
        spec.inputs.iter().map(|input| input.is_within(&uri(folder)).then(|| folders.next()?).flatten());
    spec.client.copied_from = copied_from.collect();
    if !names.is_empty() {
        spec.properties.set(INPUT_NAMES.key(), new_names.join(","))?;
    }
    Ok(runs)
}

fn parent(file: &InputFile) -> Option<Location> {
    let Location::File(path) = &file.location else { return None };
    Some(Location::File(path.parent()?.into()))
}

fn send(store: &dyn Store, folder: &Path, runs: Vec<Run>, mode: u32, stop: &Stop) -> Result<()> {
    let files = runs.iter().enumerate().flat_map(|(number, run)| {
        let folder = Path::new("in").join(number.to_string());
        // S3 has no empty folders, and jobs skip such a name.
        let filler = run.is_empty().then(|| Ok(Piece::File(folder.join("_empty"), mode)));
        filler.into_iter().chain(run.iter().flat_map(move |file| {
            let content = mr_storage::open(file, 0..file.len, &Properties::default());
            let content = content.map(|content| store::chunks(content, file.location.to_string()));
            let check = iter::once_with(|| mr_storage::check_unchanged(file));
            let changed = check.filter_map(Result::err).map(Err);
            store::file_pieces(folder.join(file.location.file_name()), mode, content).chain(changed)
        }))
    });
    let pieces = iter::once(Ok(Piece::Folder(PathBuf::new(), mode))).chain(files);
    store.put(folder, false, &mut stop.guard(pieces))
}

fn word(location: &Location) -> String {
    shell_word(&location.to_string())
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
    let words = without_secrets(without_paths(typed), spec);
    let (flags, rest) = words.split_at(words.iter().position(|word| word == "--").unwrap_or(words.len()));
    let quoted =
        |words: &[String]| words.iter().map(|word| format!(" {}", shell_word(word))).collect::<String>();
    // It may be `hadoop`, which takes -i and -o too.
    let program = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let program = match crate::program::own() {
        Some(_) => crate::program::command(),
        None => shell_word(&program.file_name().unwrap_or_default().to_string_lossy()),
    };
    format!("{lines}\n  {program}{}{paths}{}{fetch}", quoted(flags), quoted(rest))
}

/// The hint may end in a log that others read. Like the web UI, it shows no variable's value.
fn without_secrets(mut words: Vec<String>, spec: &JobSpec) -> Vec<String> {
    let variables = spec.env.iter().map(|(name, _)| name.as_str());
    let keys = spec
        .properties
        .iter()
        .map(|(key, _)| key)
        .filter(|key| is_secret(key, |key| spec.properties.text(key)));
    let names: Vec<_> = variables.chain(keys).collect();
    for word in &mut words {
        let setting = ["--env=", "-D=", "-D"].iter().find_map(|flag| word.strip_prefix(flag)).unwrap_or(word);
        if let Some((name, value)) = setting.split_once('=')
            && (names.contains(&current_key(name)) || looks_secret(name.trim(), value))
        {
            *word = format!("{}...", &word[..word.len() - value.len()]);
        }
    }
    words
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
        let spec = JobSpec {
            program: mr_core::job::Program::Streaming(Default::default()),
            inputs: Vec::new(),
            output: None,
            env: vec![("A".into(), "hush".into())],
            properties: Properties::new([("mapreduce.job.redacted-properties", "b"), ("b", "hush")]).unwrap(),
            client: Default::default(),
        };
        let typed = [
            "-Dfs.s3a.secret.key=a=b",
            "my.token=c",
            "A=hush",
            "--env=A=hush",
            "-Db=hush",
            "mapreduce.job.name=d",
        ];
        assert_eq!(
            without_secrets(typed.map(Into::into).into(), &spec),
            ["-Dfs.s3a.secret.key=...", "my.token=...", "A=...", "--env=A=...", "-Db=...", typed[5]]
        );
    }
}
