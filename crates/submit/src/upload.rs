//! Carrying the local paths that the nodes do not share through the store: inputs in, and the output back.

use std::path::{Path, PathBuf};
use std::slice;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use mr_core::client_view::Fetch;
use mr_core::job::JobSpec;
use mr_core::location::Location;
use mr_core::properties::{INPUT_NAMES, KEEP_GOING, OVERWRITE, Properties};
use mr_core::resume::{is_recorded, keeps_going, resumes};
use mr_core::task::InputFile;
use mr_core::text::{self, count};
use mr_os::stop::Stop;
use mr_storage::store::uri;
use mr_storage::{Entry, FileSystem, Kind, Local, ORIGINS, Origin};

use crate::by_hand::{commands, input_names, put_commands};
use crate::cluster::Cluster;
use crate::download::Download;
use crate::job::Job;
use crate::observer::Observer;
use crate::rm::Rm;
use crate::sharing::Unshared;
use crate::stopping::before_submission;
use crate::store::{REMOVE_LIMIT, Remote};

/// More than this is uploaded only with `--upload`.
const MAX_UNASKED_BYTES: u64 = 1_000_000_000;

/// A job as the nodes can run it, and its temporary folder in the store.
pub(crate) struct Upload {
    store: Arc<dyn FileSystem>,
    /// None if the nodes share all its paths.
    folder: Option<PathBuf>,
    /// The job, with paths in that folder.
    pub spec: JobSpec,
    download: Option<Download>,
    /// Each input's path in the store, and the file that it is a copy of.
    originals: Vec<(String, Location)>,
}

/// Files of one folder with rising names, which keep their order in a copy of it.
type Batch = Vec<(InputFile, Origin)>;

impl Upload {
    /// Copies the inputs that the nodes do not share.
    pub async fn start(
        cluster: &Cluster,
        job: &Job,
        detach: bool,
        observer: &dyn Observer,
        stop: &Stop,
    ) -> Result<Self> {
        let unshared =
            before_submission(stop, Unshared::find(cluster, &job.spec, job.upload, detach, observer)).await?;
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
        if job.spec.java().is_some() && unshared.inputs.contains(&true) {
            bail!(
                "the nodes do not share the job's local input, and a Java job's splits name its files\n\
                 hint: put it in the cluster's store, and give the job the new path:{}",
                put_commands(&job.spec, &unshared, cluster.rm())
            );
        }
        let by_hand = || commands(job, &unshared, cluster.rm());
        if detach && unshared.output {
            bail!(
                "with --detach, nothing would fetch the output to this machine\nhint: leave out --detach, or run:{}",
                by_hand()
            );
        }
        let folder = cluster.rm().temporary_folder();
        let batches = redirect_inputs(&mut spec, &unshared.inputs, &folder.join("in"), observer)?;
        let bytes = batches.iter().flatten().map(|(file, _)| file.len).sum();
        let files =
            format!("{} ({})", count(batches.iter().flatten().count() as u64, "file"), text::bytes(bytes));
        if bytes > MAX_UNASKED_BYTES && !job.upload {
            bail!(
                "the nodes do not share {files} of the input, and no more than {} is copied unasked\n\
                 hint: pass --upload, or keep the data in the cluster's store:{}",
                text::bytes(MAX_UNASKED_BYTES),
                by_hand()
            );
        }
        let mut steps = Vec::new();
        if !batches.is_empty() {
            steps.push(format!("uploading {files} to the cluster's store"));
        }
        let (mut download, mut old_output) = (None, Vec::new());
        if let Some(to) = spec.output.take_if(|_| unshared.output) {
            steps.push(format!("fetching the output to {to} at the end"));
            let fetch = Fetch { from: folder.join("out"), to };
            download = Some(Download::prepare(fetch.clone(), &spec.properties, unshared.readers)?);
            let is_whole = Local.stat(&fetch.to.path().join(mr_storage::SUCCESS))?.is_some();
            match Local.stat(fetch.to.path())? {
                // The job then resumes a copy, which the client brings back as it would any output.
                Some(top) if resumes(&spec.properties) => {
                    old_output = mr_storage::walk(&Local, top, |_| true)?
                }
                // The job cannot see the whole output that only a whole one may replace.
                _ if is_whole && keeps_going(&spec.properties) => {
                    spec.properties.set(KEEP_GOING.key(), "false")?
                }
                _ => {}
            }
            let bytes = old_output.iter().map(|entry| entry.len).sum();
            ensure!(
                bytes <= MAX_UNASKED_BYTES || job.upload,
                "the nodes do not share the output, so --resume would copy its {} there and back\n\
                 hint: pass --upload, or keep it in the cluster's store, with -o cluster:///NAME",
                text::bytes(bytes)
            );
            (spec.output, spec.client.fetch) = (Some(uri(&fetch.from)), Some(fetch));
        }
        let cause = if job.upload { "" } else { "the nodes do not share these paths: " };
        observer.remark(&format!("{cause}{}", steps.join(", and ")));

        let originals = batches.iter().enumerate().flat_map(|(number, batch)| {
            let folder = folder.join("in").join(number.to_string());
            let copy = move |file: &InputFile| folder.join(file.location.file_name()).display().to_string();
            batch.iter().map(move |(file, _)| (copy(file), file.location.clone()))
        });
        let originals = originals.collect();
        let upload = Self { store: store.clone(), originals, folder: Some(folder.clone()), spec, download };
        let settings = job.spec.properties.clone();
        let work =
            move |stop: &Stop| send(store, &folder, batches, &old_output, unshared.readers, &settings, stop);
        match stop.run_blocking(work).await {
            Ok(()) => Ok(upload),
            Err(error) => {
                upload.remove().await;
                Err(error.context("cannot upload the job's files"))
            }
        }
    }

    /// For a job that has an output. If only the fetch fails, the result stays in the store.
    pub async fn finish(mut self, rm: &Rm, stop: &Stop) -> Result<()> {
        if let Some(download) = self.download.take() {
            download.run(self.store.clone(), rm, stop).await?;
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

    /// A failure is ignored, since the RM removes what is left.
    pub async fn remove(self) {
        let Self { store, folder: Some(folder), download, .. } = self else { return };
        download.into_iter().for_each(Download::forget);
        let removal = tokio::task::spawn_blocking(move || store.remove(&folder));
        let _ = tokio::time::timeout(REMOVE_LIMIT, removal).await;
    }
}

/// Replaces the unshared inputs with numbered folders below `folder`, and gives the files of each.
fn redirect_inputs(
    spec: &mut JobSpec,
    unshared: &[bool],
    folder: &Path,
    observer: &dyn Observer,
) -> Result<Vec<Batch>> {
    let (mut batches, mut may_extend) = (Vec::<Batch>::new(), false);
    let (names, mut new_names) = (input_names(spec), Vec::new());
    spec.client.inputs = spec.inputs.clone();
    let typed = std::mem::take(&mut spec.inputs);
    for (number, (input, is_unshared)) in typed.into_iter().zip(unshared).enumerate() {
        let name = names.get(number).map(String::as_str);
        may_extend &= new_names.last().copied() == name;
        if !is_unshared {
            new_names.extend(name);
            spec.inputs.push(input);
            may_extend = false;
            continue;
        }
        let listing = mr_storage::list(slice::from_ref(&input), spec.output.as_ref(), &spec.properties)?;
        listing.warning().inspect(|warning| observer.warn(&format!("{input}: {warning}")));
        let mut start_batch = |batches: &mut Vec<Batch>| {
            spec.inputs.push(uri(&folder.join(batches.len().to_string())));
            new_names.extend(name);
            batches.push(Batch::new());
        };
        if !std::mem::replace(&mut may_extend, true) {
            start_batch(&mut batches);
        }
        for file in listing.files {
            let last = batches.last().and_then(|batch| batch.last()).map(|(last, _)| last);
            let follows = |last: &InputFile| {
                last.location.file_name() < file.location.file_name() && parent(last) == parent(&file)
            };
            if !last.is_none_or(follows) {
                start_batch(&mut batches);
            }
            let origin = Origin::of(&file, &input);
            batches.last_mut().expect("a batch was started").push((file, origin));
        }
    }
    let mut folders = batches.iter().map(|batch| parent(&batch.first()?.0));
    let copied_from =
        spec.inputs.iter().map(|input| input.is_within(&uri(folder)).then(|| folders.next()?).flatten());
    spec.client.copied_from = copied_from.collect();
    if !names.is_empty() {
        spec.properties.set(INPUT_NAMES.key(), new_names.join(","))?;
    }
    Ok(batches)
}

fn parent(file: &InputFile) -> Option<Location> {
    let Location::File(path) = &file.location else { return None };
    Some(Location::File(path.parent()?.into()))
}

fn send(
    store: Arc<dyn FileSystem>,
    folder: &Path,
    batches: Vec<Batch>,
    old_output: &[Entry],
    mode: u32,
    settings: &Properties,
    stop: &Stop,
) -> Result<()> {
    let mut writer = store.create(folder, Kind::Folder, mode, false)?;
    for (number, batch) in batches.iter().enumerate() {
        let folder = Path::new("in").join(number.to_string());
        if batch.is_empty() {
            // S3 has no empty folders, and jobs skip such a name.
            writer.add(&folder.join("_empty"), Kind::File, mode)?;
        }
        if is_recorded(settings) {
            writer.add(&folder.join(ORIGINS), Kind::File, mode)?;
            writer.append(mr_storage::describe_origins(batch.iter().map(|(_, origin)| origin)).as_bytes())?;
        }
        for (file, _) in batch {
            writer.add(&folder.join(file.location.file_name()), Kind::File, mode)?;
            stop.copy(mr_storage::open(file, 0..file.len, settings)?, &mut *writer)?;
            mr_storage::check_unchanged(file, settings)?;
        }
    }
    for file in old_output.iter().filter(|entry| entry.kind == Kind::File) {
        let below = file.path.strip_prefix(&old_output[0].path)?;
        writer.add(&Path::new("out").join(below), Kind::File, mode & file.mode)?;
        stop.copy(Local.read(file, 0..file.len)?, &mut *writer)?;
    }
    writer.finish()
}
