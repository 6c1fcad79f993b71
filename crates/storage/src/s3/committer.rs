//! Output on S3. Attempts upload to the final keys but complete nothing, so nothing shows until the commit.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use mr_core::ids::{AttemptId, ContainerId};
use mr_core::properties::Properties;

use super::client::Client;
use super::occupant::{contents_of, key};
use super::staged::{FINISHED, STARTED, StagedUploads};
use super::upload::Upload;
use crate::commit::Commit;
use crate::file_system::{Committer, FileSystem, Writer};
use crate::output::{Contents, Occupant, Overwrite, cannot_write, staged_name};
use crate::runtime::block_on;
use crate::update;

/// Its paths are keys. That of the staging is the AM's `owner-N`.
pub(super) struct MultipartCommitter {
    pub fs: Arc<dyn FileSystem>,
    pub client: Arc<Client>,
}

/// The job's clean-up aborts its upload, as it does that of an attempt that crashed.
struct UploadWriter {
    uploads: StagedUploads,
    /// As `staged_name` gives it.
    name: String,
    upload: Upload,
}

impl MultipartCommitter {
    fn at(&self, owner: &Path) -> StagedUploads {
        StagedUploads::at(&self.fs, &self.client, key(owner))
    }

    fn beside(&self, output: &Path, master: ContainerId) -> StagedUploads {
        StagedUploads::beside(&self.fs, &self.client, key(output), master)
    }
}

impl Committer for MultipartCommitter {
    fn contents(&self, output: &Path) -> Result<Contents> {
        contents_of(&*self.fs, &self.client, output)
    }

    fn start(
        &self,
        output: &Path,
        master: ContainerId,
        _: &Properties,
        check: &dyn Fn(Occupant) -> Result<()>,
    ) -> Result<PathBuf> {
        let (uploads, mut found) = (self.beside(output, master), self.occupant(output)?);
        let failed = || cannot_write(&self.fs.location(output));
        if found == Occupant::Other
            && block_on(uploads.clear_dead_commit(key(output))).with_context(failed)?
        {
            found = self.occupant(output)?;
        }
        check(found)?;
        block_on(self.client.put(&uploads.owner, key(output), Vec::new())).with_context(failed)?;
        Ok(uploads.owner.into())
    }

    fn take_over(&self, output: &Path, master: ContainerId) -> Result<Option<PathBuf>> {
        let uploads = self.beside(output, master);
        Ok(block_on(uploads.take_over(key(output)))?.then(|| uploads.owner.into()))
    }

    fn close_to(&self, _: &Path, _: u32) -> Result<()> {
        Ok(())
    }

    fn has_file(&self, staging: &Path, attempt: AttemptId, name: &str) -> Result<bool> {
        Ok(block_on(self.at(staging).finished(attempt, name))?.is_some())
    }

    fn create_file(&self, staging: &Path, attempt: AttemptId, name: &str) -> Result<Box<dyn Writer>> {
        let (uploads, staged) = (self.at(staging), staged_name(attempt, name));
        let start = || {
            let upload = Upload::start(
                &self.client,
                &format!("{}/{name}", block_on(uploads.check_owner())?),
                uploads.job(),
            )?;
            block_on(uploads.keep(STARTED, &staged, &upload.multipart)).map(|()| upload)
        };
        let upload = start().with_context(|| format!("cannot write {name} of the output"))?;
        Ok(Box::new(UploadWriter { uploads, name: staged, upload }))
    }

    fn publish(
        &self,
        staging: &Path,
        commit: &Commit,
        output: &Path,
        overwrite: &Overwrite,
        on_step: &mut dyn FnMut(),
    ) -> Result<()> {
        block_on(self.at(staging).publish(commit, key(output), overwrite, on_step))
            .with_context(|| format!("cannot publish the output {}", self.fs.location(output)))
    }

    fn is_published(
        &self,
        commit: &Commit,
        output: &Path,
        master: ContainerId,
        _: &Overwrite,
    ) -> Result<bool> {
        if commit.is_partial {
            return update::is_done(&*self.fs, output, commit);
        }
        block_on(self.beside(output, master).is_published(key(output)))
    }

    fn remove(&self, staging: &Path) -> Result<()> {
        block_on(self.at(staging).remove()).with_context(|| {
            format!("uploads may be left open, as noted beside {}", self.fs.location(staging))
        })
    }
}

impl Writer for UploadWriter {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.upload.append(bytes)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        let Self { uploads, name, mut upload } = *self;
        upload.flush()?;
        block_on(uploads.keep(FINISHED, &name, &upload.multipart))
    }
}
