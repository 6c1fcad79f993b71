//! What a path means to the Hadoop commands.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, ensure};
use mr_core::layout::SIDE_FILES_VARIABLES;
use mr_core::location::Location;
use mr_core::properties::{DEFAULT_FS, Properties};

/// A path with no scheme lies on `fs.defaultFS`.
pub fn locate(typed: &OsStr, settings: &Properties) -> Result<Location> {
    let default = settings.get(&DEFAULT_FS);
    let (scheme, authority, _) = parts(default.as_ref()).unwrap_or(("file", "", Path::new("")));
    match parts(typed) {
        Some(("hdfs", host, path)) => {
            ensure!(
                host.is_empty() || (scheme, authority) == ("hdfs", host),
                "{typed:?} names a host that is not the one in {}, which is {default}\n\
                 hint: write hdfs:///PATH for the store, or set that property to hdfs://{host}",
                DEFAULT_FS.key()
            );
            Ok(Location::Store(below_root(path)))
        }
        None if scheme != "file" && !typed.is_empty() && !is_side_file(typed) => {
            let path = below_root(&Path::new("/user").join(mr_os::process::user()).join(typed));
            if scheme == "hdfs" {
                Ok(Location::Store(path))
            } else {
                Ok(Location::parse(&OsString::from(default))?.join(path))
            }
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

/// `..` stops at the root.
fn below_root(path: &Path) -> PathBuf {
    let mut below = PathBuf::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => below.push(name),
            Component::ParentDir => drop(below.pop()),
            _ => {}
        }
    }
    below
}
