//! Where a job's input or output lives.

use std::ffi::OsStr;
use std::fmt::{self, Display, Formatter};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::properties::{DEFAULT_FS, Properties};

/// The spellings of each remote file system's scheme, and the one that counts.
const SCHEMES: [(&str, &str); 3] = [("s3", "s3"), ("s3a", "s3"), ("hdfs", "hdfs")];

/// For input it may be a glob.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Location {
    /// An absolute path.
    File(PathBuf),
    /// `SCHEME://HOST/PATH`. The path has no slash at either end. S3's host is the bucket, and its path the key.
    Url { scheme: &'static str, host: String, path: String },
    /// A relative path below the cluster's store, with no `..`. The RM, or the client of a local job,
    /// resolves it before the job runs.
    Store(PathBuf),
}

impl Location {
    /// Reads a path or URI as a user typed it. A relative path starts at the current folder.
    pub fn parse(typed: &OsStr) -> Result<Self> {
        let (bytes, text) = (typed.as_bytes(), typed.to_string_lossy());
        ensure!(!bytes.is_empty(), "a path is empty\nhint: is a variable in your command unset?");
        let scheme = text.split_once(":/").map(|(scheme, _)| scheme);
        let scheme =
            scheme.filter(|scheme| !scheme.is_empty() && scheme.chars().all(|c| c.is_ascii_alphanumeric()));
        let rest = &bytes[scheme.map_or(0, |scheme| scheme.len() + 1)..];
        let has_host = rest.starts_with(b"//") && !rest.starts_with(b"///") && rest != b"//";
        let path = Path::new(OsStr::from_bytes(rest));
        match scheme.map(str::to_ascii_lowercase).as_deref() {
            Some(typed)
                if has_host && let Some((_, scheme)) = SCHEMES.iter().find(|(name, _)| *name == typed) =>
            {
                let rest = str::from_utf8(&rest[2..]).with_context(|| format!("{text:?} is not UTF-8"))?;
                let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
                let url = Self::Url { scheme, host: host.into(), path: path.trim_matches('/').into() };
                Ok(if *scheme == "hdfs" { url.with_path(below_root(url.path())) } else { url })
            }
            Some(scheme @ ("cluster" | "file")) if has_host => {
                bail!("{text:?} names a host\nhint: write three slashes, as in {scheme}:///data/in")
            }
            Some("cluster" | "hdfs") => {
                ensure!(
                    !path.components().any(|part| part == Component::ParentDir),
                    "{text:?} could lead out of the store\nhint: write it without `..`"
                );
                Ok(Self::Store(
                    path.components().filter(|part| matches!(part, Component::Normal(_))).collect(),
                ))
            }
            Some(other) if other != "file" && rest.starts_with(b"//") => {
                bail!(
                    "{text:?} is not supported\nhint: use a path, cluster:///PATH, hdfs://HOST/PATH or s3://BUCKET/KEY"
                )
            }
            scheme => {
                let path = if scheme == Some("file") { path } else { Path::new(typed) };
                let absolute = std::path::absolute(path).context("cannot tell the current folder")?;
                Ok(Self::File(absolute.components().collect()))
            }
        }
    }

    /// As `parse`, but `hdfs:///PATH` is on the HDFS that `fs.defaultFS` names, if that has a host.
    pub fn parse_with(typed: &OsStr, settings: &Properties) -> Result<Self> {
        let is_hdfs = typed.as_bytes().get(..5).is_some_and(|start| start.eq_ignore_ascii_case(b"hdfs:"));
        match (Self::parse(typed)?, Self::default_hdfs(settings)) {
            (Self::Store(path), Some(hdfs)) if is_hdfs => {
                ensure!(path.to_str().is_some(), "{typed:?} is not UTF-8");
                Ok(hdfs.with_path(path))
            }
            (location, _) => Ok(location),
        }
    }

    /// The root of `fs.defaultFS`, if that is a real HDFS.
    pub fn default_hdfs(settings: &Properties) -> Option<Self> {
        Some(Self::parse(settings.get(&DEFAULT_FS).as_ref()).ok().filter(Self::is_on_hdfs)?.with_path(""))
    }

    pub fn is_on_hdfs(&self) -> bool {
        matches!(self, Self::Url { scheme: "hdfs", .. })
    }

    /// The form that messages between processes carry. `parse` reads it back.
    pub fn to_bytes(&self) -> Vec<u8> {
        match self {
            Self::File(path) => [b"file:", path.as_os_str().as_bytes()].concat(),
            Self::Url { scheme, host, path } => format!("{scheme}://{host}/{path}").into_bytes(),
            Self::Store(path) => [b"cluster:///", path.as_os_str().as_bytes()].concat(),
        }
    }

    /// As `Display` shows it, but with nothing escaped: for JSON and for users' code.
    pub fn to_text(&self) -> String {
        let uri = self.to_bytes();
        String::from_utf8_lossy(uri.strip_prefix(b"file:").unwrap_or(&uri)).into()
    }

    /// Within its file system.
    pub fn path(&self) -> &Path {
        match self {
            Self::File(path) | Self::Store(path) => path,
            Self::Url { path, .. } => path.as_ref(),
        }
    }

    /// Another path on the same file system, spelled as it is given: to S3, `a//b` is not `a/b`.
    pub fn with_path(&self, path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        match self {
            Self::File(_) => Self::File(path.into()),
            Self::Url { scheme, host, .. } => {
                Self::Url { scheme, host: host.clone(), path: path.to_string_lossy().into() }
            }
            Self::Store(_) => Self::Store(path.into()),
        }
    }

    pub fn file_name(&self) -> &OsStr {
        self.path().file_name().unwrap_or_default()
    }

    /// `below` is relative.
    pub fn join(&self, below: impl AsRef<Path>) -> Self {
        self.with_path(self.path().join(below).components().collect::<PathBuf>())
    }

    pub fn is_on_file_system_of(&self, other: &Self) -> bool {
        // Paths on one HDFS may differ in their user, their case and their naming of the usual port.
        let root = |location: &Self| match location.with_path("") {
            Self::Url { scheme: scheme @ "hdfs", host, path } => {
                let host = host
                    .rsplit('@')
                    .next()
                    .unwrap_or_default()
                    .trim_end_matches(":8020")
                    .to_ascii_lowercase();
                Self::Url { scheme, host, path }
            }
            root => root,
        };
        root(self) == root(other)
    }

    /// Whether it is `other`, or below it.
    pub fn is_within(&self, other: &Self) -> bool {
        self.is_on_file_system_of(other) && self.path().starts_with(other.path())
    }
}

/// With no `.`, and a `..` stops at the root.
pub fn below_root(path: &Path) -> PathBuf {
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

impl Display for Location {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&crate::text::one_line(&self.to_text()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_path_agree() {
        for typed in ["/a/b", "/a/b/", "/a/./b", "file:/a/b", "file:///a/b"] {
            assert_eq!(Location::parse(typed.as_ref()).unwrap(), Location::File("/a/b".into()), "{typed}");
        }
    }

    #[test]
    fn any_name_survives_a_round_trip() {
        let odd = Location::parse(OsStr::from_bytes(b"/a b/x://caf\xe9%20")).unwrap();
        assert_eq!(Location::parse(OsStr::from_bytes(&odd.to_bytes())).unwrap(), odd);
    }

    #[test]
    fn the_store_and_s3_have_two_spellings_each() {
        let s3 = Location::Url { scheme: "s3", host: "b".into(), path: "k/x".into() };
        for (spellings, location) in [
            (["cluster:///k/x/", "hdfs:/k/./x"], Location::Store("k/x".into())),
            (["s3://b/k/x", "S3A://b/k/x/"], s3),
        ] {
            assert!(spellings.iter().all(|typed| Location::parse(typed.as_ref()).unwrap() == location));
            assert_eq!(Location::parse(location.to_string().as_ref()).unwrap(), location);
            assert!(location.join("y").is_within(&location) && !location.is_within(&location.join("y")));
        }
        for typed in ["cluster:///a/../..", "cluster://a", "s3:///k"] {
            assert!(Location::parse(typed.as_ref()).is_err(), "{typed}");
        }
    }

    #[test]
    fn hdfs_with_no_host_is_what_the_default_file_system_says() {
        let parse = |typed: &str, default| {
            let settings = Properties::new([(DEFAULT_FS.key(), default)]).unwrap();
            Location::parse_with(typed.as_ref(), &settings).unwrap().to_string()
        };
        for (default, meant) in [
            ("hdfs://nn:1/", "hdfs://nn:1/a"),
            ("hdfs:///", "cluster:///a"),
            ("cluster:///", "cluster:///a"),
            ("file:///", "cluster:///a"),
        ] {
            assert_eq!(parse("HDFS:///a", default), meant);
            assert_eq!(
                [parse("cluster:///a", default), parse("hdfs://x/../b//./c/", default)],
                ["cluster:///a", "hdfs://x/b/c"]
            );
        }
    }

    #[test]
    fn one_hdfs_has_several_spellings() {
        let [inner, outer, other] = ["hdfs://ann@NN:8020/a/b", "hdfs://nn/a", "hdfs://nn:9000/a"]
            .map(|typed| Location::parse(typed.as_ref()).unwrap());
        assert!(inner.is_within(&outer) && !inner.is_within(&other));
    }

    #[test]
    fn other_schemes_and_empty_paths_are_refused() {
        assert!(Location::parse("ftp://host/a".as_ref()).is_err());
        assert!(Location::parse("".as_ref()).is_err());
    }
}
