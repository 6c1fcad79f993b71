//! Bringing shipped files from a store or S3 to this machine, from where they ship as any other does.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use mr_core::job::{MAX_FILE_BYTES, MAX_FILES};
use mr_core::location::Location;
use mr_core::properties::Properties;
use mr_core::text;
use mr_os::stop::Stop;
use mr_storage::{FileSystem, Kind, Local};

use crate::files::Shipment;
use crate::job_folder::JobFolder;
use crate::rm::Rm;

/// The copies, which are removed when this is dropped.
#[derive(Default)]
pub struct Fetched {
    _folder: Option<JobFolder>,
    copies: BTreeMap<Location, PathBuf>,
}

impl Fetched {
    /// Points each remote shipment at a copy.
    pub async fn localize(
        shipments: &mut [Shipment],
        rm: Option<&Rm>,
        settings: &Properties,
        stop: &Stop,
    ) -> Result<Self> {
        let folder = JobFolder::create(&env::temp_dir()).context(
            "cannot make a folder for the shipped files\nhint: set TMPDIR to one that you can write",
        )?;
        let mut copies = BTreeMap::new();
        for shipment in shipments {
            let Some(remote) = shipment.remote.take() else { continue };
            let fresh = folder.path().join(copies.len().to_string()).join(remote.file_name());
            if !copies.contains_key(&remote) {
                let copied = fetch(&remote, fresh.clone(), rm, settings, stop).await;
                copied.with_context(|| format!("cannot ship {:?}", shipment.path))?;
            }
            shipment.path = copies.entry(remote).or_insert(fresh).clone();
        }
        Ok(Self { _folder: Some(folder), copies })
    }

    /// Where `path` came from, if it is a copy or lies in one.
    pub(crate) fn origin(&self, path: &Path) -> Option<Location> {
        self.copies.iter().find_map(|(remote, copy)| Some(remote.join(path.strip_prefix(copy).ok()?)))
    }
}

pub async fn fetch(
    remote: &Location,
    to: PathBuf,
    rm: Option<&Rm>,
    settings: &Properties,
    stop: &Stop,
) -> Result<()> {
    let store = crate::store::mount(remote, rm, settings).await?;
    let path = remote.path().to_owned();
    stop.run_blocking(move |stop| copy(&*store, &path, &to, stop)).await
}

fn copy(store: &dyn FileSystem, from: &Path, to: &Path, stop: &Stop) -> Result<()> {
    let top = store.stat(from)?.context("it does not exist\nhint: check the spelling")?;
    let entries = mr_storage::walk(store, top, |_| true)?;
    let files: Vec<_> = entries.iter().filter(|entry| entry.kind != Kind::Folder).collect();
    ensure!(
        files.len() <= MAX_FILES && files.iter().all(|file| file.len <= MAX_FILE_BYTES),
        "a job ships at most {MAX_FILES} files of {} each\nhint: have the tasks read it instead",
        text::bytes(MAX_FILE_BYTES)
    );
    mr_storage::copy(store, &entries, &(Arc::new(Local) as _), to, false, stop)
}
