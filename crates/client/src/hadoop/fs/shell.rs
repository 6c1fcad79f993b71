//! What the commands share: finding paths, spelling them as they were typed, and reporting errors.

use std::cell::{Cell, OnceCell};
use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Error, Result, anyhow, bail, ensure};
use mr_command::{RmFlags, names_cluster};
use mr_core::location::Location;
use mr_core::properties::{DEFAULT_FS, Properties};
use mr_core::text::one_line;
use mr_os::output::{say, stream};
use mr_os::stop::Stop;
use mr_storage::{Entry, FileSystem, Kind};

use crate::hadoop::path::{has_scheme, is_side_file, locate};

pub const MISSING: &str = "No such file or directory";
pub const EXISTS: &str = "File exists";
pub const IS_FOLDER: &str = "Is a directory";
pub const NOT_FOLDER: &str = "Is not a directory";
/// Starts the names of uploads and of output that is not finished, which are not shown.
const INTERNAL: &str = ".mr-";

/// A path, which need not exist.
#[derive(Clone)]
pub struct Place {
    pub fs: Arc<dyn FileSystem>,
    pub path: PathBuf,
    /// As the user would write it.
    pub spelled: OsString,
    /// It is taken to be local only because nothing says where a cluster's paths with no scheme lie.
    is_in_doubt: bool,
}

/// A path that exists.
#[derive(Clone)]
pub struct Item {
    pub place: Place,
    pub entry: Entry,
}

/// An error that names its path.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct PathError(String);

/// A mistake in the command line.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

/// Clients match this line, so nothing may be added to it.
fn path_error(spelled: &OsStr, reason: &str) -> Error {
    Error::msg(PathError(format!("`{}': {reason}", one_line(&spelled.to_string_lossy()))))
}

pub fn is_shown(entry: &Entry) -> bool {
    !entry.name().as_bytes().starts_with(INTERNAL.as_bytes())
}

impl Place {
    pub fn error(&self, reason: &str) -> Error {
        path_error(&self.spelled, reason)
    }

    pub fn kind(&self) -> Result<Option<Kind>> {
        Ok(self.fs.stat(&self.path)?.map(|entry| entry.kind))
    }

    pub fn child(&self, name: &OsStr) -> Self {
        let spelled =
            if self.spelled == "." { name.into() } else { Path::new(&self.spelled).join(name).into() };
        Self { path: self.path.join(name), spelled, ..self.clone() }
    }

    pub fn check_parent(&self) -> Result<()> {
        // A bucket's folders come and go with their files.
        let Some(parent) =
            self.path.parent().filter(|_| !matches!(self.location(), Location::Url { scheme: "s3", .. }))
        else {
            return Ok(());
        };
        match self.fs.stat(parent)?.map(|entry| entry.kind) {
            Some(Kind::Folder) => Ok(()),
            Some(_) => Err(self.error(NOT_FOLDER)),
            None => Err(self.error(MISSING)),
        }
    }

    pub fn is_home(&self) -> bool {
        self.location() == Location::Store(home())
    }

    pub fn location(&self) -> Location {
        self.fs.location(&self.path)
    }

    /// What it matches as a glob.
    pub fn matches(&self) -> Result<Vec<Item>> {
        let item = |entry: Entry| {
            let spelled = respell(&self.spelled, &self.path, &entry.path);
            Item { place: Self { path: entry.path.clone(), spelled, ..self.clone() }, entry }
        };
        Ok(mr_storage::glob(&*self.fs, &self.path, INTERNAL)?.into_iter().map(item).collect())
    }

    /// As `matches`, where none is an error.
    pub fn find(&self) -> Result<Vec<Item>> {
        Some(self.matches()?).filter(|items| !items.is_empty()).ok_or_else(|| self.error(MISSING))
    }
}

/// Spells a match of `pattern` as that was typed, up to the first name in which they differ.
fn respell(typed: &OsStr, pattern: &Path, found: &Path) -> OsString {
    let same = pattern.iter().zip(found).take_while(|(one, other)| one == other).count();
    let mut start = typed.as_bytes();
    let trim = |text: &[u8]| text.iter().rposition(|byte| *byte != b'/').map_or(0, |last| last + 1);
    if found.file_name().is_some() && same == found.iter().count() {
        start = &start[..trim(start)];
    }
    for _ in pattern.iter().skip(same) {
        let slash = start[..trim(start)].iter().rposition(|byte| *byte == b'/');
        start = &start[..slash.map_or(0, |slash| slash + 1)];
    }
    let mut spelled = PathBuf::from(OsStr::from_bytes(start));
    spelled.extend(found.iter().skip(same));
    spelled.into()
}

impl Item {
    pub fn is_folder(&self) -> bool {
        self.entry.kind == Kind::Folder
    }

    pub fn children(&self) -> Result<Vec<Self>> {
        self.children_that(is_shown)
    }

    pub fn children_that(&self, is_wanted: fn(&Entry) -> bool) -> Result<Vec<Self>> {
        let item = |entry: Entry| Self {
            place: Place { path: entry.path.clone(), ..self.place.child(entry.name()) },
            entry,
        };
        let entries = self.place.fs.list(&self.entry.path, &|_| true)?;
        Ok(entries.into_iter().filter(is_wanted).map(item).collect())
    }

    pub fn read_from(&self, offset: u64) -> Result<Box<dyn Read + Send>> {
        ensure!(!self.is_folder(), IS_FOLDER);
        self.place.fs.read(&self.entry, offset..self.entry.len)
    }

    /// Itself and all that is below it.
    pub fn tree(&self) -> Result<Vec<Entry>> {
        mr_storage::walk(&*self.place.fs, self.entry.clone(), is_shown)
    }
}

fn home() -> PathBuf {
    Path::new("user").join(mr_os::process::user())
}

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

/// A line that ends in a path. Only a name that would break the line, or drive a terminal, is escaped.
pub fn line(start: &str, place: &Place) -> Vec<u8> {
    let text = place.spelled.to_string_lossy();
    let escaped = text.contains(char::is_control).then(|| one_line(&text));
    [start.as_bytes(), escaped.as_ref().map_or(place.spelled.as_bytes(), String::as_bytes), b"\n"].concat()
}
