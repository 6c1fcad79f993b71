//! Bringing a job's output from the store to this machine: by its own client, or by `wait` once that has gone.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use mr_core::client_view::Fetch;
use mr_core::ids::{ContainerId, TaskId};
use mr_core::location::Location;
use mr_core::properties::{OVERWRITE, Properties, REPLACES, UMASK};
use mr_core::text::shell_word;
use mr_os::modes;
use mr_os::process::now;
use mr_os::stop::Stop;
use mr_storage::store::uri;
use mr_storage::{Commit, FileSystem, Kind, MANIFEST, Staging};

use crate::cluster::Cluster;
use crate::kept::state_folder;
use crate::local::new_job_id;
use crate::rm::Rm;
use crate::store::Remote;

/// Starts a note, as the version of its format. Then come lines with the umask, what may be replaced, and the path.
const NOTE_FORMAT: &str = "1";
/// By then the store has long forgotten the output.
const NOTE_LIFE: Duration = Duration::from_secs(90 * 24 * 3600);
/// How long `wait` gives a client on another machine.
const GRACE: Duration = Duration::from_secs(3);

pub(crate) struct Download {
    fetch: Fetch,
    /// Those that say how the output is written.
    settings: Properties,
    /// A file in the user's state folder, which tells `wait` what to do. It is locked while a client means to do that.
    note: Option<(File, PathBuf)>,
}

impl Download {
    /// Fails unless the output is free, and may be written. It gets no other permission bits than `allowed`.
    pub fn prepare(fetch: Fetch, job: &Properties, allowed: u32) -> Result<Self> {
        let umask = format!("{:03o}", (job.get(&UMASK) | !allowed) & modes::OPEN);
        let mut settings = Properties::new([
            (OVERWRITE.key(), mr_storage::may_replace(job).to_string()),
            (UMASK.key(), umask),
        ])?;
        mr_storage::replace_only_current(&fetch.to, &mut settings)?;
        let mut download = Self { fetch, settings, note: None };
        download.stage()?.remove()?;
        // Without it, `wait` still tells how to get the output.
        download.note = download.write_note().ok();
        Ok(download)
    }

    fn write_note(&self) -> Result<(File, PathBuf)> {
        let path = note_path(&self.fetch).context("there is no home folder")?;
        let folder = path.parent().unwrap_or(&path);
        fs::create_dir_all(folder)?;
        for old in fs::read_dir(folder)?.flatten() {
            let modified = old.metadata().and_then(|old| old.modified());
            if modified.is_ok_and(|time| time.elapsed().unwrap_or_default() > NOTE_LIFE) {
                let _ = fs::remove_file(old.path());
            }
        }
        let mut file = File::create_new(&path)?;
        file.lock()?;
        let (umask, replaces) = (self.settings.get(&UMASK), self.settings.get(&REPLACES));
        let head = format!("{NOTE_FORMAT}\n{umask:o}\n{replaces}\n");
        file.write_all(&[head.into_bytes(), self.fetch.to.to_bytes()].concat())?;
        Ok((file, path))
    }

    /// Waits for the client that wrote the note. None if there is no note, or that client has done the work.
    fn from_note(fetch: &Fetch) -> Result<Option<Self>> {
        let Some(path) = note_path(fetch) else { return Ok(None) };
        let Ok(file) = File::open(&path) else { return Ok(None) };
        file.lock()?;
        let text = fs::read(&path).unwrap_or_default();
        let lines: Vec<_> = text.splitn(4, |byte| *byte == b'\n').collect();
        let [format, umask, replaces, to] = lines[..] else { return Ok(None) };
        ensure!(format == NOTE_FORMAT.as_bytes(), "another release wrote {path:?}\nhint: run its mr-client");
        let (umask, replaces) = (str::from_utf8(umask)?, str::from_utf8(replaces)?);
        let overwrite = if replaces.is_empty() { "false" } else { "true" };
        let settings = Properties::new([
            (OVERWRITE.key(), overwrite),
            (REPLACES.key(), replaces),
            (UMASK.key(), umask),
        ])?;
        let fetch = Fetch { from: fetch.from.clone(), to: Location::parse(std::ffi::OsStr::from_bytes(to))? };
        Ok(Some(Self { fetch, settings, note: Some((file, path)) }))
    }

    /// If it fails, the result stays in the store.
    pub async fn run(self, store: Arc<dyn FileSystem>, rm: &Rm, stop: &Stop) -> Result<()> {
        let hint = fetch_hint(&self.fetch, rm);
        let copied = stop.run_blocking(move |stop| self.copy(&*store, stop).map(|()| self.forget())).await;
        copied.map_err(|error| {
            anyhow!("the job has ended, but its output was not fetched: {error:#}\nhint: {hint}")
        })
    }

    /// For when there is nothing to fetch any more.
    pub fn forget(self) {
        if let Some((_, path)) = &self.note {
            let _ = fs::remove_file(path);
        }
    }

    fn stage(&self) -> Result<Staging> {
        Staging::create(&self.fetch.to, ContainerId::master(new_job_id(), 1), &self.settings)
    }

    fn copy(&self, store: &dyn FileSystem, stop: &Stop) -> Result<()> {
        let (Fetch { from, to }, attempt) = (&self.fetch, TaskId::reduce(0).attempt(0));
        let gone = || format!("{} is gone, or incomplete", uri(from));
        let top = store.stat(from)?.with_context(gone)?;
        let mut parts = mr_storage::walk(store, top, |entry| entry.path != from.join(MANIFEST))?;
        parts.retain(|entry| entry.kind != Kind::Folder);
        let (manifest, success) =
            (mr_storage::read_manifest(store, from)?.unwrap_or_default(), from.join(mr_storage::SUCCESS));
        let is_partial = !parts.iter().any(|entry| entry.path == success);
        ensure!(!is_partial || !manifest.code.is_empty(), gone());
        let mark = store
            .stat(&if is_partial { from.join(MANIFEST) } else { success.clone() })?
            .with_context(gone)?;
        parts.retain(|entry| entry.path != success);
        let staging = self.stage()?;
        let publish = || {
            staging.close_to(modes::readers(mark.mode_for(modes::own_group())))?;
            let mut files = Vec::new();
            for part in parts {
                let name = part.path.strip_prefix(from).ok().and_then(Path::to_str);
                let name = name.ok_or_else(|| anyhow!("{} has an odd name", uri(&part.path)))?;
                let mut file = staging.create_file(attempt, name)?;
                stop.copy(store.read(&part, 0..part.len)?, &mut file)?;
                file.finish()?;
                files.push((attempt, name.to_owned()));
            }
            stop.check()?;
            let commit = Commit {
                code: manifest.code,
                columns: manifest.columns,
                units: manifest.units,
                is_partial,
                ..Commit::of(files)
            };
            staging.publish(&commit, to, &mut || ())
        };
        publish().and(staging.remove())?;
        // Before the note goes: a `wait` that found no note, and the output still in the store, would report it
        // as not fetched. The RM removes what is left.
        let _ = store.remove(from);
        Ok(())
    }
}

/// For `wait`, once the job has an output: that is then in its place, or this fails.
pub async fn fetch_output(cluster: &Cluster, fetch: Fetch, stop: &Stop) -> Result<()> {
    let (store, wanted) = (Remote::of(cluster), fetch.clone());
    if let Some(download) = stop.run_blocking(move |_| Download::from_note(&wanted)).await? {
        return download.run(store, cluster.rm(), stop).await;
    }
    let from = fetch.from.clone();
    let is_left = stop.run_blocking(move |stop| {
        let start = std::time::Instant::now();
        while store.stat(&from)?.is_some() {
            stop.check()?;
            if start.elapsed() > GRACE {
                return anyhow::Ok(true);
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        Ok(false)
    });
    ensure!(
        !is_left.await?,
        "the job has ended, but the client that submitted it has not fetched its output\nhint: {}",
        fetch_hint(&fetch, cluster.rm())
    );
    Ok(())
}

/// It is named after the job's folder in the store.
fn note_path(fetch: &Fetch) -> Option<PathBuf> {
    Some(state_folder("downloads")?.join(fetch.from.parent().and_then(Path::file_name)?))
}

/// How to get an output that this process will not fetch.
pub(crate) fn fetch_hint(Fetch { from, to }: &Fetch, rm: &Rm) -> String {
    format!(
        "the job's output stays in the store for a day: mr-client fs get {} {} {}",
        rm.flags(),
        uri(from),
        unused_target(to)
    )
}

/// A target for `fs get`, which would copy into a folder that exists.
pub(crate) fn unused_target(output: &Location) -> String {
    match output {
        Location::File(path) if path.exists() => shell_word(&format!("{output}-{}", now())),
        _ => shell_word(&output.to_string()),
    }
}
