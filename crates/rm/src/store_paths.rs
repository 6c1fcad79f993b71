//! Jobs' paths in the cluster's store: resolving them, and removing the uploads that no job uses.

use std::collections::HashMap;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::time::Duration;

use mr_core::Millis;
use mr_core::job::JobSpec;
use mr_core::location::Location;
use mr_proto::{self as wire, ProbeRequest, encode_path};
use mr_rpc::replies::on_thread;
use mr_storage::store::{self, Root};
use mr_storage::uploads::{UPLOADS, Zone};
use mr_storage::{Entry, FileSystem, Kind};
use tonic::Status;
use tracing::{info, warn};

use crate::access::Permit;
use crate::rm::Rm;
use crate::sharing::ask_nodes;

/// How long an upload stays after its last change, or after it was last seen in use.
const UPLOAD_LIFE: Millis = 24 * 3600 * 1000;
const UPLOADS_MODE: u32 = 0o711;
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);

/// Gives the job the real paths for those in the store, and settles which output it may replace.
pub async fn resolve_paths(
    rm: &Rm,
    permit: &Permit,
    submission: &mut wire::Submission,
) -> Result<(), Status> {
    // One that cannot be read is refused later.
    let spec = submission.spec.clone().and_then(|spec| JobSpec::try_from(spec).ok());
    let Some(mut spec) = spec else { return Ok(()) };
    let is_used = store::is_used_by(&spec);
    for location in spec.inputs.iter().chain(&spec.output) {
        if let Location::Store(path) = location {
            permit.check_path(path)?;
        }
    }
    // A Java job's own code may open any path, so it gets the store if the nodes have it.
    if is_used || spec.java().is_some() {
        let (root, is_written) = (rm.user_store.clone(), matches!(spec.output, Some(Location::Store(_))));
        let shared = match &root.location {
            Location::File(folder) => {
                check_nodes_share(rm, folder, is_written, submission.is_restricted).await
            }
            _ => Ok(()),
        };
        if is_used || shared.is_ok() {
            shared?;
            let resolve = move || {
                if let Some(Location::Store(output)) = &spec.output {
                    make_upload_folder(&root, output)?;
                }
                root.resolve(&mut spec).map(|()| spec)
            };
            spec = on_thread(resolve).await?;
        }
    }
    mr_storage::replace_only_before(mr_os::process::now(), &mut spec.properties)
        .map_err(|error| Status::invalid_argument(error.to_string()))?;
    submission.spec = Some((&spec).into());
    Ok(())
}

/// Called before anything is written at `path`. Tasks are to enter the folder of uploads, and not to list it.
pub fn close_uploads(root: &Root, path: &Path) -> anyhow::Result<()> {
    if Zone::of(path) == Zone::Shared || !matches!(root.location, Location::File(_)) {
        return Ok(());
    }
    if ensure_folder(root, UPLOADS.as_ref())?.mode & 0o777 != UPLOADS_MODE {
        root.fs.set_mode(UPLOADS.as_ref(), UPLOADS_MODE)?;
    }
    Ok(())
}

/// Nor can tasks write in that folder, so the RM makes the one below it that is to hold an output.
fn make_upload_folder(root: &Root, output: &Path) -> anyhow::Result<()> {
    let (Zone::Upload(name), Location::File(_)) = (Zone::of(output), &root.location) else { return Ok(()) };
    close_uploads(root, output)?;
    ensure_folder(root, &Path::new(UPLOADS).join(name)).map(drop)
}

/// Another call may be making it too.
fn ensure_folder(root: &Root, path: &Path) -> anyhow::Result<Entry> {
    if let Some(folder) = root.fs.stat(path)? {
        return Ok(folder);
    }
    let made = root.fs.clone().create(path, Kind::Folder, 0, false).and_then(|folder| folder.finish());
    root.fs
        .stat(path)?
        .ok_or_else(|| made.err().unwrap_or_else(|| anyhow::anyhow!("{} was removed", store::uri(path))))
}

/// Otherwise an output would land in some node's own folder of that name.
async fn check_nodes_share(
    rm: &Rm,
    folder: &Path,
    is_written: bool,
    needs_isolation: bool,
) -> Result<(), Status> {
    let home = folder.to_owned();
    let make =
        move || Ok(tempfile::Builder::new().prefix(".mr-probe-").rand_bytes(16).tempfile_in(home).ok());
    // A store that is read-only takes no output.
    let Some(marker) = on_thread(make).await? else { return Ok(()) };
    let path = encode_path(marker.path());
    let found = ask_nodes(
        rm,
        ProbeRequest { output: path.clone(), marker: path, inputs: Vec::new() },
        needs_isolation,
    )
    .await;
    if found.nodes == 0 || found.sees_marker && (found.writes_output || !is_written) {
        return Ok(());
    }
    Err(Status::failed_precondition(format!(
        "not every node's tasks can {} the cluster's store, {folder:?}\n\
             hint: start mr-rm with --store s3://BUCKET/PREFIX, or with a folder that every node mounts at the \
             same path and that the tasks' user or group may write",
        if found.sees_marker { "write in" } else { "see" }
    )))
}

/// Removes what clients that were killed have left.
pub async fn sweep_uploads(rm: &Rm) -> Infallible {
    let mut last_used = HashMap::new();
    loop {
        if let Err(status) = sweep_uploads_once(rm, &mut last_used).await {
            warn!(reason = status.message().lines().next(), "cannot remove stale uploads");
        }
        tokio::time::sleep(SWEEP_INTERVAL).await;
    }
}

async fn sweep_uploads_once(rm: &Rm, last_used: &mut HashMap<PathBuf, Millis>) -> Result<(), Status> {
    let (root, now) = (&rm.user_store, mr_os::process::now());
    let store = root.fs.clone();
    last_used.retain(|_, used| now < *used + UPLOAD_LIFE);
    let list =
        move || store.stat(UPLOADS.as_ref())?.map_or(Ok(Vec::new()), |top| store.list(&top.path, &|_| true));
    for entry in on_thread(list).await? {
        let path = entry.path.clone();
        let prefix = root.location.join(&path).to_bytes();
        let uses =
            |spec: &wire::JobSpec| spec.inputs.iter().chain(&spec.output).any(|it| it.starts_with(&prefix));
        if rm.lock().jobs.all().values().any(|job| uses(&job.spec)) {
            last_used.insert(path, now);
        } else if !last_used.contains_key(&path) {
            let (store, upload) = (root.fs.clone(), store::uri(&path).to_string());
            match on_thread(move || remove_if_stale(&*store, entry, now)).await {
                Ok(false) => {}
                Ok(true) => info!(upload, "stale upload removed"),
                Err(status) => {
                    warn!(upload, reason = status.message().lines().next(), "cannot remove a stale upload");
                }
            }
        }
    }
    Ok(())
}

/// The time in its name does not count: that is the client's, and a job may run for days.
fn remove_if_stale(store: &dyn FileSystem, upload: Entry, now: Millis) -> anyhow::Result<bool> {
    let (path, is_old) =
        (upload.path.clone(), |entry: &Entry| now.saturating_sub(entry.modified_ms) > UPLOAD_LIFE);
    let is_stale = is_old(&upload) && mr_storage::walk(store, upload, |_| true)?.iter().all(is_old);
    if is_stale {
        store.remove(&path)?;
    }
    Ok(is_stale)
}
