//! What a path means to the Hadoop commands.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Result, ensure};
use mr_core::layout::SIDE_FILES_VARIABLES;
use mr_core::location::{Location, below_root};
use mr_core::properties::{DEFAULT_FS, Properties};

/// A path with no scheme lies on `fs.defaultFS`.
pub fn locate(typed: &OsStr, settings: &Properties) -> Result<Location> {
    let default = settings.get(&DEFAULT_FS);
    let (scheme, ..) = parts(default.as_ref()).unwrap_or(("file", "", Path::new("")));
    let hdfs = Location::default_hdfs(settings);
    let below = |root: Location, path: &Path| {
        ensure!(!root.is_on_hdfs() || path.to_str().is_some(), "{typed:?} is not UTF-8");
        Ok(root.join(below_root(path)))
    };
    match parts(typed) {
        Some(("hdfs", "", path)) => below(hdfs.unwrap_or(Location::Store("".into())), path),
        None if scheme != "file" && !typed.is_empty() && !is_side_file(typed) => {
            let user = if hdfs.is_some() { mr_storage::hdfs_user(settings) } else { mr_os::process::user() };
            below(Location::parse(&OsString::from(default))?, &Path::new("/user").join(user).join(typed))
        }
        _ => Location::parse(typed),
    }
}

pub fn has_scheme(typed: &OsStr) -> bool {
    parts(typed).is_some()
}

/// In a task, whether it lies in the folder for side files. That is local, wherever other paths lie.
pub fn is_side_file(typed: &OsStr) -> bool {
    std::env::var_os(SIDE_FILES_VARIABLES[0])
        .is_some_and(|folder| !folder.is_empty() && Path::new(typed).starts_with(folder))
}

/// The scheme, authority and path of a URI.
fn parts(typed: &OsStr) -> Option<(&str, &str, &Path)> {
    let bytes = typed.as_bytes();
    let (scheme, rest) = bytes.split_at(bytes.iter().position(|byte| !byte.is_ascii_alphanumeric())?);
    let rest = rest.strip_prefix(b":").filter(|rest| rest.starts_with(b"/") && !scheme.is_empty())?;
    let (authority, path) = match rest.strip_prefix(b"//") {
        Some(rest) => rest.split_at(rest.iter().position(|byte| *byte == b'/').unwrap_or(rest.len())),
        None => (&b""[..], rest),
    };
    Some((str::from_utf8(scheme).ok()?, str::from_utf8(authority).ok()?, Path::new(OsStr::from_bytes(path))))
}
