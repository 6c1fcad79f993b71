//! One run of a command: its options, opening the paths that it is given, and going on after an error.

use std::cell::{Cell, OnceCell};
use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};
use mr_command::{RmFlags, names_cluster};
use mr_core::location::Location;
use mr_core::properties::{DEFAULT_FS, Properties};
use mr_os::output::{say, stream};
use mr_os::stop::Stop;
use mr_storage::FileSystem;

use super::place::{Item, PathError, Place, home, path_error};
use crate::hadoop::path::{has_scheme, is_side_file, locate};

/// A mistake in the command line.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

/// Each with its value, if it takes one.
pub type Options = Vec<(&'static str, Option<String>)>;

/// One run of a command.
pub struct Shell {
    name: &'static str,
    options: Options,
    flags: RmFlags,
    pub settings: Properties,
    /// Opened by the first path that lies in it.
    store: OnceCell<Result<Arc<dyn FileSystem>>>,
    has_failed: Cell<bool>,
    is_unread: Cell<bool>,
    pub stop: Stop,
}

impl Shell {
    pub fn new(name: &'static str, options: Options, flags: RmFlags, stop: Stop) -> Result<Self> {
        let (settings, (store, has_failed, is_unread)) = (flags.settings()?, Default::default());
        settings.check_spelling()?;
        Ok(Self { name, options, flags, settings, store, has_failed, is_unread, stop })
    }

    pub fn has(&self, option: &str) -> bool {
        self.options.iter().any(|(name, _)| *name == option)
    }

    pub fn value(&self, option: &str) -> Option<&str> {
        self.options.iter().find(|(name, _)| *name == option)?.1.as_deref()
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed.get()
    }

    pub fn fail(&self) {
        self.has_failed.set(true);
    }

    /// On the default file system, unless it has a scheme.
    pub fn place(&self, typed: &OsStr) -> Result<Place> {
        let is_in_doubt = names_cluster(&self.settings)
            && !self.settings.is_set(&DEFAULT_FS)
            && !has_scheme(typed)
            && !is_side_file(typed);
        Ok(Place { is_in_doubt, ..self.open(typed, &self.settings)? })
    }

    /// Before a path is removed or replaced. A cluster's script means HDFS by it, and the local file may be the original.
    pub fn check_meant(&self, place: &Place) -> Result<()> {
        let is_output = place.path.ancestors().take(2).any(mr_storage::holds_only_output);
        ensure!(
            !place.is_in_doubt || is_output,
            "This is a local path and no job's output, and a cluster is named\n\
             hint: for the cluster's store, pass -fs hdfs:/// or set {}; for the local one, pass -fs file:///",
            DEFAULT_FS.key()
        );
        Ok(())
    }

    /// On this machine, unless it has a scheme.
    pub fn local(&self, typed: &OsStr) -> Result<Place> {
        let has_scheme = typed.as_bytes().windows(3).any(|three| three == b"://");
        if has_scheme { self.place(typed) } else { self.open(typed, &Properties::default()) }
    }

    fn open(&self, typed: &OsStr, settings: &Properties) -> Result<Place> {
        let location = locate(typed, settings)?;
        let fs = match &location {
            Location::Store(_) => self.store()?,
            Location::Url { host, .. } => {
                mr_storage::mount(&location, &super::task::with_host_settings(host, &self.settings)?)?
            }
            Location::File(_) => mr_storage::mount(&location, &self.settings)?,
        };
        if location.is_within(&Location::Store(home())) {
            // The home folder always exists. A store that cannot be written can still be read.
            let _ = mr_storage::make_folder(&fs, &home());
        }
        Ok(Place { fs, path: location.path().into(), spelled: typed.into(), is_in_doubt: false })
    }

    fn store(&self) -> Result<Arc<dyn FileSystem>> {
        let open = || {
            let rm = super::task::rm().map_or_else(|| self.flags.cluster(), |rm| Ok(Some(rm)))?;
            tokio::runtime::Handle::current().block_on(mr_submit::store::open(rm.as_ref()))
        };
        self.store.get_or_init(open).as_ref().cloned().map_err(|error| anyhow!("{error:#}"))
    }

    /// Reports an error of the work, so that the command can go on to its next path.
    pub fn attempt(&self, spelled: &OsStr, work: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.is_unread.get() {
            return Ok(());
        }
        self.stop.check()?;
        if let Err(error) = work().or_else(|error| if self.is_unread.get() { Ok(()) } else { Err(error) }) {
            self.stop.check()?;
            let error =
                if error.is::<PathError>() { error } else { path_error(spelled, &format!("{error:#}")) };
            say(&format!("{}: {error}", self.name));
            self.fail();
        }
        Ok(())
    }

    /// Visits each path as it is, with no glob.
    pub fn each_place(&self, paths: &[OsString], mut visit: impl FnMut(Place) -> Result<()>) -> Result<()> {
        paths.iter().try_for_each(|typed| self.attempt(typed, || visit(self.place(typed)?)))
    }

    /// Visits what the paths match. With none, that is the current folder.
    pub fn each(&self, paths: &[OsString], mut visit: impl FnMut(&Item) -> Result<()>) -> Result<()> {
        let current = [".".into()];
        self.each_place(if paths.is_empty() { &current } else { paths }, |place| {
            self.each_of(&place.find()?, &mut visit)
        })
    }

    pub fn each_of(&self, items: &[Item], mut visit: impl FnMut(&Item) -> Result<()>) -> Result<()> {
        items.iter().try_for_each(|item| self.attempt(&item.place.spelled, || visit(item)))
    }

    pub fn write(&self, bytes: impl AsRef<[u8]>) -> Result<()> {
        self.stop.check()?;
        self.end_if_unread(stream(bytes)?)
    }

    pub fn print(&self, reader: impl Read) -> Result<()> {
        self.end_if_unread(crate::transfer::print(reader, &self.stop)?)
    }

    /// Once nothing reads the output, this fails, and the command ends quietly.
    fn end_if_unread(&self, flow: ControlFlow<()>) -> Result<()> {
        if flow.is_break() {
            self.is_unread.set(true);
            bail!("nothing reads the output");
        }
        Ok(())
    }
}
