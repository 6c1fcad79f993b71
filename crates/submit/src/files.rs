//! `--file` and `--archive PATH[#NAME]`: the files that a job ships, and their names.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use aws_lc_rs::digest;
use mr_core::job::{MAX_FILE_BYTES, MAX_FILES, check_file_name};
use mr_core::location::Location;
use mr_core::properties::Properties;
use mr_core::text;

/// How many folders deep a shipped file may lie.
const MAX_DEPTH: usize = 100;

/// By their names in a task's working folder.
pub type Files = BTreeMap<String, Source>;

/// A file on this machine.
#[derive(Clone, Debug)]
pub struct Source {
    pub path: PathBuf,
    /// It is an archive, and its name is that of the folder that it becomes.
    pub unpack: bool,
}

/// As an error's context, it marks a mistake in the command.
#[derive(Debug, thiserror::Error)]
#[error("cannot ship the archive {0:?}")]
pub struct BadArchive(pub PathBuf);

/// One `--file` or `--archive`.
pub struct Shipment {
    /// Set while the content is not on this machine.
    pub remote: Option<Location>,
    pub path: PathBuf,
    name: PathBuf,
    unpack: bool,
}

pub fn parse(plain: &[PathBuf], archives: &[PathBuf], settings: &Properties) -> Result<Vec<Shipment>> {
    let all = plain.iter().map(|typed| (typed, false)).chain(archives.iter().map(|typed| (typed, true)));
    all.map(|(typed, unpack)| Shipment::parse(typed, unpack, settings)).collect()
}

/// Cuts `PATH#NAME`.
pub fn split_name(typed: &Path) -> (&Path, Option<&OsStr>) {
    let bytes = typed.as_os_str().as_bytes();
    // A file may have a `#` in its own name.
    match bytes.iter().rposition(|byte| *byte == b'#').filter(|_| !typed.exists()) {
        Some(at) => (Path::new(OsStr::from_bytes(&bytes[..at])), Some(OsStr::from_bytes(&bytes[at + 1..]))),
        None => (typed, None),
    }
}

impl Shipment {
    fn parse(typed: &Path, unpack: bool, settings: &Properties) -> Result<Self> {
        let (path, name) = split_name(typed);
        let (remote, path) = match Location::parse_with(path.as_os_str(), settings)? {
            Location::File(absolute) if path.as_os_str().as_bytes().starts_with(b"file:/") => {
                (None, absolute)
            }
            Location::File(_) => (None, path.to_owned()),
            remote => (Some(remote), path.to_owned()),
        };
        let name = match name {
            Some(name) => {
                check_file_name(&name.to_string_lossy())?;
                Some(Path::new(name).components().collect())
            }
            // `.` and `..` have a name only once they are resolved.
            None => (path.file_name().map(PathBuf::from))
                .or_else(|| Some(path.canonicalize().ok()?.file_name()?.into())),
        };
        let name = name.with_context(|| format!("cannot ship {typed:?}\nhint: write --file PATH#NAME"))?;
        Ok(Self { remote, path, name, unpack })
    }
}

/// Every shipment must be on this machine by now.
pub fn collect(shipments: &[Shipment]) -> Result<Files> {
    let (mut files, mut folders) = (Files::new(), 0);
    for Shipment { path, name, unpack, .. } in shipments {
        ensure!(
            !(*unpack && path.is_dir()),
            "{path:?} is a folder, not an archive\nhint: ship it with --file"
        );
        add(path, name, *unpack, &mut files, &mut folders)?;
    }
    for (name, Source { path, .. }) in &files {
        let mut folders = Path::new(name).ancestors().skip(1).filter_map(Path::to_str);
        if let Some((folder, other)) = folders.find_map(|folder| files.get_key_value(folder)) {
            return Err(clash(folder, &other.path, path));
        }
    }
    Ok(files)
}

pub(crate) async fn check_archive(path: &Path) -> Result<()> {
    let path = path.to_owned();
    tokio::task::spawn_blocking(move || mr_archive::check(&path).context(BadArchive(path))).await?
}

/// Its SHA-256. It blocks.
pub(crate) fn digest(path: &Path) -> io::Result<String> {
    let mut file = BufReader::with_capacity(mr_rpc::CHUNK_BYTES, fs::File::open(path)?);
    let mut hasher = digest::Context::new(&digest::SHA256);
    while let chunk @ [_, ..] = file.fill_buf()? {
        let len = chunk.len();
        hasher.update(chunk);
        file.consume(len);
    }
    Ok(hex::encode(hasher.finish()))
}

fn add(path: &Path, name: &Path, unpack: bool, files: &mut Files, folders: &mut usize) -> Result<()> {
    let unreadable = |error| {
        anyhow::anyhow!(
            "cannot ship {path:?}: {error}\nhint: --file takes a file or folder that you can read on this machine"
        )
    };
    let metadata = fs::metadata(path).map_err(unreadable)?;
    if metadata.is_dir() {
        ensure!(
            name.components().count() <= MAX_DEPTH,
            "cannot ship {path:?}: it is over {MAX_DEPTH} folders deep\nhint: does a link lead to a folder above it?"
        );
        *folders += 1;
        ensure!(
            *folders <= MAX_FILES,
            "cannot ship {path:?}: a job ships at most {MAX_FILES} folders\nhint: pack them into an archive"
        );
        for entry in fs::read_dir(path).map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            // Tasks must not get the cluster's token along with a shipped clone.
            if !entry.path().ends_with(mr_rpc::token::NEARBY_FILE) {
                add(&entry.path(), &name.join(entry.file_name()), unpack, files, folders)?;
            }
        }
        return Ok(());
    }
    ensure!(metadata.is_file(), "cannot ship {path:?}: it is no regular file\nhint: save its content to one");
    ensure!(
        metadata.len() <= MAX_FILE_BYTES,
        "cannot ship {path:?}: it has {}, and the limit is {}\nhint: put it where every node can read it",
        text::bytes(metadata.len()),
        text::bytes(MAX_FILE_BYTES)
    );
    let Some(name) = name.to_str() else {
        bail!("cannot ship {path:?}: its name is not UTF-8\nhint: rename it, or write --file PATH#NAME");
    };
    if let Some(other) = files.insert(name.into(), Source { path: path.into(), unpack })
        && (other.path.canonicalize().ok(), other.unpack) != (path.canonicalize().ok(), unpack)
    {
        return Err(clash(name, &other.path, path));
    }
    ensure!(
        files.len() <= MAX_FILES,
        "cannot ship {path:?}: a job ships at most {MAX_FILES} files\nhint: pack them into one file"
    );
    Ok(())
}

fn clash(name: &str, first: &Path, second: &Path) -> anyhow::Error {
    anyhow::anyhow!(
        "{first:?} and {second:?} both need the name {name:?}\nhint: give one another name, with --file PATH#NAME"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(typed: &[&str]) -> Result<Vec<String>> {
        let root = tempfile::tempdir()?;
        fs::create_dir_all(root.path().join("lib/deep"))?;
        fs::create_dir(root.path().join("loop"))?;
        std::os::unix::fs::symlink(".", root.path().join("loop/again"))?;
        for file in ["a.py", "c#.txt", "lib/a.py", "lib/deep/b.py"] {
            fs::write(root.path().join(file), file)?;
        }
        let typed: Vec<_> = typed.iter().map(|path| root.path().join(path)).collect();
        Ok(collect(&parse(&typed, &[], &Properties::default())?)?.into_keys().collect())
    }

    #[test]
    fn files_and_folders_ship_under_their_own_or_a_given_name() {
        assert_eq!(
            names(&["a.py", "lib/", "c#.txt"]).unwrap(),
            ["a.py", "c#.txt", "lib/a.py", "lib/deep/b.py"]
        );
        assert_eq!(names(&["c#.txt#c", "lib/deep#x/y/"]).unwrap(), ["c", "x/y/b.py"]);
        assert_eq!(names(&["a.py", "lib/../a.py"]).unwrap(), ["a.py"]);
    }

    #[test]
    fn clashing_names_are_refused() {
        for typed in [["a.py", "lib/a.py"], ["a.py#lib", "lib"]] {
            assert!(names(&typed).unwrap_err().to_string().contains("both need the name"), "{typed:?}");
        }
    }

    #[test]
    fn what_cannot_be_shipped_is_refused() {
        for typed in ["missing", "a.py#../up", "a.py#", "loop", "/dev/null"] {
            assert!(names(&[typed]).is_err(), "{typed}");
        }
    }
}
