//! Paths, spelled as they were typed, and the errors that name them.

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Error, Result, ensure};
use mr_core::location::Location;
use mr_core::text::one_line;
use mr_storage::{Entry, FileSystem, Kind};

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
    pub is_in_doubt: bool,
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
pub struct PathError(String);

/// Clients match this line, so nothing may be added to it.
pub fn path_error(spelled: &OsStr, reason: &str) -> Error {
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

pub fn home() -> PathBuf {
    Path::new("user").join(mr_os::process::user())
}

/// A line that ends in a path. Only a name that would break the line, or drive a terminal, is escaped.
pub fn line(start: &str, place: &Place) -> Vec<u8> {
    let text = place.spelled.to_string_lossy();
    let escaped = text.contains(char::is_control).then(|| one_line(&text));
    [start.as_bytes(), escaped.as_ref().map_or(place.spelled.as_bytes(), String::as_bytes), b"\n"].concat()
}
