//! A file or tree that is written under a hidden name, and then renamed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use mr_core::diagnostic::DiagnosticKind;
use mr_os::modes::{OPEN, readers};

use super::folders::{Folders, parent};
use crate::file_system::{Kind, Writer, check_count, check_free, join, names, unless};

pub(crate) struct RenamingWriter {
    fs: Arc<dyn Folders>,
    target: PathBuf,
    kind: Kind,
    replace: bool,
    /// Removed when this is dropped.
    hidden: PathBuf,
    /// The permission bits of what it replaces.
    allowed: u32,
    file: Option<Box<dyn Writer>>,
    folders: BTreeSet<PathBuf>,
    count: usize,
}

const DRAFT: &str = ".mr-put-";

pub(crate) fn is_draft(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(DRAFT.as_bytes()))
}

fn hidden_in(folder: &Path) -> PathBuf {
    folder.join(format!("{DRAFT}{}", uuid::Uuid::new_v4().simple()))
}

impl RenamingWriter {
    /// This is `FileSystem::create`.
    pub fn start(
        fs: Arc<dyn Folders>,
        path: &Path,
        kind: Kind,
        mode: u32,
        replace: bool,
    ) -> Result<Box<dyn Writer>> {
        let allowed = check_free(&*fs, path, kind, replace)?.map_or(OPEN, |old| old.mode);
        let (hidden, target, (file, folders, count)) =
            (hidden_in(fs.nearest_ancestor(path)), path.into(), Default::default());
        let mut writer = Self { fs, target, kind, replace, hidden, allowed, file, folders, count };
        writer.add("".as_ref(), kind, mode)?;
        Ok(Box::new(writer))
    }

    fn explained(&mut self, step: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        step(self).with_context(|| format!("cannot write {}", self.fs.location(&self.target)))
    }

    fn close_file(&mut self) -> Result<()> {
        self.file.take().map_or(Ok(()), Writer::finish)
    }

    fn publish(&mut self) -> Result<()> {
        self.close_file()?;
        let Self { fs, target, hidden, .. } = &*self;
        self.folders.iter().try_for_each(|folder| fs.sync(folder))?;
        fs.make_folders(parent(hidden), parent(target), OPEN)?;
        match check_free(&**fs, target, self.kind, self.replace)? {
            Some(old) if old.kind == Kind::Folder => {
                let aside = hidden_in(parent(target));
                fs.replace_in_two_steps(hidden, target, &aside)?;
                fs.remove(&aside)?;
            }
            _ if self.replace && self.kind == Kind::File => fs.replace_file(hidden, target)?,
            _ => fs.rename(hidden, target)?,
        }
        fs.sync_down(parent(hidden), parent(target))
    }
}

impl Writer for RenamingWriter {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.explained(|this| this.file.as_mut().context("a folder takes no data")?.append(bytes))
    }

    fn add(&mut self, below: &Path, kind: Kind, mode: u32) -> Result<()> {
        let added = self.explained(|this| {
            this.close_file()?;
            this.count += 1;
            names(below).and(check_count(this.count, &this.target))?;
            let (path, mode) = (join(&this.hidden, below), mode & this.allowed);
            let (folder, folder_mode) =
                if kind == Kind::Folder { (&*path, mode) } else { (parent(&path), readers(mode)) };
            if folder.starts_with(&this.hidden) && !this.folders.contains(folder) {
                this.fs.make_folders(parent(&this.hidden), folder, folder_mode)?;
                this.folders
                    .extend(folder.ancestors().filter(|it| it.starts_with(&this.hidden)).map(Into::into));
            }
            this.file = (kind != Kind::Folder).then(|| this.fs.new_file(&path, mode)).transpose()?;
            Ok(())
        });
        // Only here is the cause known. A remote caller hears of it later, and may by then be at another file.
        unless(DiagnosticKind::AlreadyExists, added)?.with_context(|| {
            format!(
                "two files or folders would both become {}\nhint: copy one of them by itself",
                self.fs.location(&join(&self.target, below))
            )
        })
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.explained(Self::publish)
    }
}

impl Drop for RenamingWriter {
    fn drop(&mut self) {
        let _ = self.fs.remove(&self.hidden);
    }
}
