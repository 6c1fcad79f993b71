//! The store's folder of uploads: keeping tasks from listing it, and removing what no job uses.

use std::collections::HashMap;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::time::Duration;

use mr_core::Millis;
use mr_core::location::Location;
use mr_proto as wire;
use mr_rpc::replies::on_thread;
use mr_storage::store::{self, Root};
use mr_storage::uploads::{UPLOADS, Zone};
use mr_storage::{Entry, FileSystem, Kind};
use tonic::Status;
use tracing::{info, warn};

use crate::rm::Rm;

/// How long an upload stays after its last change, or after it was last seen in use.
const UPLOAD_LIFE: Millis = 24 * 3600 * 1000;
const UPLOADS_MODE: u32 = 0o711;
const SWEEP_INTERVAL: Duration = Duration::from_secs(3600);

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
pub fn make_upload_folder(root: &Root, output: &Path) -> anyhow::Result<()> {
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
