//! The store: what `cluster:///` paths name. Its paths are relative to its root.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use mr_core::job::{JobSpec, Program};
use mr_core::location::Location;
use mr_core::properties::{Properties, is_for_hdfs, looks_secret};
use mr_core::text::shell_word;

use crate::file_system::{Entry, FileSystem, Kind, is_hidden};
use crate::glob::glob;
use crate::hdfs::{Hdfs, hdfs_user};
use crate::output::may_replace;
use crate::s3::Bucket;
use crate::staging::replace_only_current;
use crate::store_folder::{StoreFolder, not_plain};
use crate::tree::walk;

/// A store that this process reaches by itself.
#[derive(Clone)]
pub struct Root {
    pub location: Location,
    pub fs: Arc<dyn FileSystem>,
    /// What a job needs in order to reach it, such as a name service's NameNodes.
    settings: Vec<(String, String)>,
}

impl Root {
    /// Makes the folder if there is none.
    pub fn open(mut location: Location, settings: &Properties) -> Result<Self> {
        let mut for_jobs = Vec::new();
        let fs: Arc<dyn FileSystem> = match &mut location {
            Location::Url { scheme: "hdfs", host, path } => {
                // All that is in it belongs to one user of HDFS, so the RM and every job can use it.
                if !host.contains('@') {
                    *host = format!("{}@{host}", hdfs_user(settings));
                }
                let shared =
                    settings.iter().filter(|(key, value)| is_for_hdfs(key) && !looks_secret(key, value));
                for_jobs.extend(shared.map(|(key, value)| (key.into(), value.into())));
                let hdfs = Hdfs::open(host, path, uri("".as_ref()), settings)?;
                // The caller may be on a runtime, where nothing can wait for another.
                mr_os::process::on_plain_thread(|| hdfs.make_root())?;
                Arc::new(hdfs)
            }
            Location::File(path) => Arc::new(StoreFolder::open(path)?),
            Location::Url { scheme: "s3", host, path } => {
                Arc::new(Bucket::open(host, path, uri("".as_ref()), settings)?)
            }
            _ => bail!("it must be a folder, hdfs://HOST/PATH or s3://BUCKET/PREFIX"),
        };
        Ok(Self { location, fs, settings: for_jobs })
    }

    /// Replaces the job's paths in the store with the real ones.
    pub fn resolve(&self, spec: &mut JobSpec) -> Result<()> {
        for (key, value) in &self.settings {
            if spec.properties.text(key).is_none() {
                spec.properties.set(key, value)?;
            }
        }
        if let Program::Java(java) = &mut spec.program {
            java.store = Some(self.location.clone());
        }
        for input in &mut spec.inputs {
            let Location::Store(pattern) = input else { continue };
            let matches = glob(&*self.fs, pattern, "")?;
            ensure!(
                !matches.is_empty(),
                "Input path does not exist: {}\nhint: `mr-client fs ls` shows the store, and `mr-client fs put` fills it",
                uri(pattern)
            );
            // Tasks follow links, so there must be none. Only a folder has any.
            if matches!(self.location, Location::File(_)) {
                for top in matches {
                    let read = walk(&*self.fs, top, |entry| !is_hidden(entry.name()))?;
                    if let Some(link) = read.iter().find(|entry| entry.kind == Kind::Other) {
                        return Err(not_plain(&link.path));
                    }
                }
            }
            *input = self.location.join(pattern);
        }
        if let Some(Location::Store(path)) = &spec.output {
            ensure!(path.file_name().is_some(), "the output is the whole store\nhint: name a folder in it");
            match self.fs.stat(path)? {
                Some(Entry { kind: Kind::Other, .. }) => return Err(not_plain(path)),
                Some(_)
                    if !may_replace(&spec.properties)
                        && !spec.java().is_some_and(|java| java.joins_output) =>
                {
                    bail!(
                        "Output directory {} already exists\n\
                         hint: choose another -o, pass --overwrite or --resume, or remove it with `mr-client fs rm -r {}`",
                        uri(path),
                        shell_word(&uri(path).to_string())
                    )
                }
                _ => {}
            }
            let output = self.location.join(path);
            if matches!(output, Location::File(_)) {
                replace_only_current(&output, &mut spec.properties)?;
            }
            spec.output = Some(output);
        }
        Ok(())
    }
}

pub fn is_used_by(spec: &JobSpec) -> bool {
    spec.inputs.iter().chain(&spec.output).any(|location| matches!(location, Location::Store(_)))
}

pub fn uri(path: &Path) -> Location {
    Location::Store(path.into())
}
