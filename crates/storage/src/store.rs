//! The store: what `cluster:///` paths name. Its paths are relative to its root.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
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

/// Holds a folder for each `submit` that uploads, and for the data between the jobs of each pipeline. Tasks cannot list it.
pub const UPLOADS: &str = ".mr-uploads";

/// A new path in `UPLOADS`: `MILLISECONDS-RANDOM`, and `-USER` if a named user is to own it.
pub fn new_upload(user: Option<&str>) -> PathBuf {
    let owner = user.map(|name| format!("-{name}")).unwrap_or_default();
    Path::new(UPLOADS).join(format!("{}-{}{owner}", mr_os::process::now(), uuid::Uuid::new_v4().simple()))
}

/// What a path of the store has to do with uploads.
#[derive(Debug, PartialEq)]
pub enum Zone<'a> {
    Shared,
    Uploads,
    /// In or at the upload of this name.
    Upload(&'a OsStr),
}

impl<'a> Zone<'a> {
    pub fn of(path: &'a Path) -> Self {
        let mut names =
            path.components().filter(|part| matches!(part, Component::Normal(_))).map(Component::as_os_str);
        match names.next() {
            Some(first) if first == UPLOADS => names.next().map_or(Self::Uploads, Self::Upload),
            _ => Self::Shared,
        }
    }

    pub fn owner(&self) -> Option<&'a str> {
        if let Self::Upload(name) = self { name.to_str()?.splitn(3, '-').nth(2) } else { None }
    }
}

/// Whether a listing of `prefix` on S3 would tell the name of an upload by this key.
pub(crate) fn reveals_upload(prefix: &str, key: &str) -> bool {
    let mut end = 0;
    let mut names = key.split('/').map(|name| {
        end += name.len() + 1;
        (name, end - 1)
    });
    names
        .find(|(name, _)| *name == UPLOADS)
        .and(names.next())
        .is_some_and(|(name, end)| !name.is_empty() && prefix.len() < end)
}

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
                std::thread::scope(|scope| scope.spawn(|| hdfs.make_root()).join())
                    .ok()
                    .context("a thread panicked")??;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_upload_names_its_owner_however_it_is_spelt() {
        let own = new_upload(Some("ana-b.c"));
        assert_eq!(Zone::of(&Path::new("./").join(&own).join("in/0")).owner(), Some("ana-b.c"));
        assert_eq!(Zone::of(&new_upload(None)).owner(), None);
        assert_eq!(
            ["/.mr-uploads//", "a/.mr-uploads"].map(|path| Zone::of(path.as_ref())),
            [Zone::Uploads, Zone::Shared]
        );
    }

    #[test]
    fn only_who_knows_an_uploads_whole_name_lists_it() {
        let reveals = |prefix| reveals_upload(prefix, "s/.mr-uploads/1-abc/in");
        assert_eq!(
            ["", "s/.mr-uploads/", "s/.mr-uploads/1-ab", "s/.mr-uploads/1-abc/"].map(reveals),
            [true, true, true, false]
        );
        assert!(!reveals_upload("s/", "s/.mr-uploads/") && !reveals_upload("s/", "s/a/b"));
    }
}
