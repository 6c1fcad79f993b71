//! Users' programs: each is fetched and checked once, and the latest are kept for later jobs.

use std::collections::VecDeque;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use mr_core::job::KEPT_PROGRAMS;
use tempfile::{NamedTempFile, TempPath};
use tokio::sync::OnceCell;

pub struct Programs {
    folder: PathBuf,
    /// The least recently used comes first.
    latest: Mutex<VecDeque<Arc<CachedProgram>>>,
}

#[derive(Default)]
struct CachedProgram {
    digest: String,
    folder: PathBuf,
    file: tokio::sync::Mutex<Option<TempPath>>,
    checked: OnceCell<()>,
}

/// A program as one job has it.
#[derive(Clone)]
pub struct Program {
    pub path: PathBuf,
    cached: Arc<CachedProgram>,
}

impl Programs {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, latest: Mutex::default() }
    }

    /// The program that `install` will put at `path`.
    pub fn get(&self, digest: &str, path: PathBuf) -> Program {
        let mut latest = self.latest.lock().expect("nothing panics under this lock");
        let known = latest.iter().position(|cached| cached.digest == digest).and_then(|at| latest.remove(at));
        let new = || CachedProgram {
            digest: digest.into(),
            folder: self.folder.clone(),
            ..CachedProgram::default()
        };
        let cached = known.unwrap_or_else(|| Arc::new(new()));
        latest.push_back(cached.clone());
        if latest.len() > KEPT_PROGRAMS {
            latest.pop_front();
        }
        Program { path, cached }
    }
}

impl Program {
    /// Awaits `fetch` for a path to fill, unless there is a copy.
    pub async fn install<F: Future<Output = Result<()>>>(
        &self,
        fetch: impl FnOnce(PathBuf) -> F,
    ) -> Result<()> {
        let Self { path, cached } = self;
        let mut file = cached.file.lock().await;
        let copy = match &mut *file {
            Some(copy) if copy.exists() => copy,
            missing => {
                fs::create_dir_all(&cached.folder)?;
                let copy = NamedTempFile::new_in(&cached.folder)?.into_temp_path();
                fetch(copy.to_path_buf()).await?;
                missing.insert(copy)
            }
        };
        link(copy, path).with_context(|| format!("cannot link {path:?}"))
    }

    /// Awaits `check` unless one has passed.
    pub async fn check_once<E>(&self, check: impl Future<Output = Result<(), E>>) -> Result<(), E> {
        self.cached.checked.get_or_try_init(|| check).await.map(drop)
    }
}

/// Replaces what an earlier try has left.
fn link(copy: &Path, path: &Path) -> std::io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let _ = fs::remove_file(path);
    fs::hard_link(copy, path)
}
