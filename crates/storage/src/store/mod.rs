//! The store: what `cluster:///` paths name. Paths here are relative to its root, and every call blocks.

mod bucket;
mod folder;
mod machine;

use std::ffi::OsStr;
use std::io::{self, Read};
use std::iter;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use globset::GlobBuilder;
use mr_core::Millis;
use mr_core::job::JobSpec;
use mr_core::location::Location;
use mr_core::modes;
use mr_core::properties::{OVERWRITE, Properties};
use mr_core::text::shell_word;

pub use bucket::Bucket;
pub(crate) use bucket::FOLDER_MARK;
pub use folder::Folder;
pub use machine::Machine;

/// The most entries in one folder, one glob's matches, or one tree that is copied.
pub const MAX_ENTRIES: usize = 1_000_000;
/// The most names in a path.
pub const MAX_DEPTH: usize = 100;
/// Holds a folder for each `submit` that uploads, named `MILLISECONDS-RANDOM`.
pub const UPLOADS: &str = ".mr-uploads";
const CHUNK_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Folder,
    /// A symbolic link, pipe or device. It can be listed and removed, but is never opened.
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub path: PathBuf,
    pub kind: Kind,
    pub len: u64,
    /// 0 for a folder on S3.
    pub modified_ms: Millis,
    /// The permission bits. S3 has none, and shows all as given.
    pub mode: u32,
}

/// A file or a tree in transit. Paths start at its top, which comes first and has the empty path.
#[derive(Debug)]
pub enum Piece {
    /// These two come with the most permission bits that the copy may get.
    Folder(PathBuf, u32),
    File(PathBuf, u32),
    /// More of the latest file.
    Data(Vec<u8>),
}

pub type Chunks = Box<dyn Iterator<Item = Result<Vec<u8>>>>;
pub type Pieces<'a> = &'a mut dyn Iterator<Item = Result<Piece>>;

pub trait Store: Send + Sync {
    fn stat(&self, path: &Path) -> Result<Option<Entry>>;
    /// In name order.
    fn children(&self, folder: &Path) -> Result<Vec<Entry>>;
    fn read_from(&self, file: &Path, offset: u64) -> Result<Chunks>;
    fn read(&self, file: &Path) -> Result<Chunks> {
        self.read_from(file, 0)
    }
    /// Makes the file or tree appear, with any missing parents. After an error among the pieces, nothing has.
    fn put(&self, path: &Path, replace: bool, pieces: Pieces) -> Result<()>;
    /// With all that is below it. What does not exist is no error.
    fn remove(&self, path: &Path) -> Result<()>;
    /// Fails if the folder holds anything.
    fn remove_empty(&self, folder: &Path) -> Result<()>;
    /// Never replaces. It is one step, except on S3 and between devices.
    fn rename(&self, from: &Path, to: &Path) -> Result<()>;
    fn set_mode(&self, path: &Path, mode: u32) -> Result<()>;
}

/// A store that this process reaches by itself.
#[derive(Clone)]
pub struct Root {
    pub location: Location,
    pub store: Arc<dyn Store>,
}

impl Root {
    /// Makes the folder if there is none.
    pub fn open(location: Location, settings: &Properties) -> Result<Self> {
        let store: Arc<dyn Store> = match &location {
            Location::File(path) => Arc::new(Folder::store(path)?),
            Location::S3 { bucket, key } => Arc::new(Bucket::store(bucket, key, settings)?),
            Location::Store(_) => bail!("it must be a folder or s3://BUCKET/PREFIX"),
        };
        Ok(Self { location, store })
    }

    /// What a job's own listing would start from. That has rules of its own for globs.
    fn read_by_job(&self, pattern: &Path) -> Result<Vec<Entry>> {
        let Location::File(root) = &self.location else { return glob(&*self.store, pattern) };
        let matches = crate::expand(&join(root, pattern))?;
        let entries = matches.iter().map(|path| self.store.stat(path.strip_prefix(root)?));
        entries.filter_map(Result::transpose).collect()
    }

    /// Replaces the job's paths in the store with the real ones.
    pub fn resolve(&self, spec: &mut JobSpec) -> Result<()> {
        for input in &mut spec.inputs {
            let Location::Store(pattern) = input else { continue };
            let matches = self.read_by_job(pattern)?;
            ensure!(
                !matches.is_empty(),
                "Input path does not exist: {}\nhint: `mr-client fs ls` shows the store, and `mr-client fs put` fills it",
                uri(pattern)
            );
            // Tasks follow links, so there must be none. S3 has none.
            if matches!(self.location, Location::File(_)) {
                for top in matches {
                    let read = walk(&*self.store, top, |entry| !is_hidden(&entry.path))?;
                    if let Some(link) = read.iter().find(|entry| entry.kind == Kind::Other) {
                        return Err(not_plain(&link.path));
                    }
                }
            }
            *input = self.location.join(pattern);
        }
        if let Some(Location::Store(path)) = &spec.output {
            ensure!(path.file_name().is_some(), "the output is the whole store\nhint: name a folder in it");
            match self.store.stat(path)? {
                Some(Entry { kind: Kind::Other, .. }) => return Err(not_plain(path)),
                Some(_) if !spec.properties.get(&OVERWRITE) => bail!(
                    "Output directory {} already exists\n\
                     hint: choose another -o, pass --overwrite, or remove it with `mr-client fs rm -r {}`",
                    uri(path),
                    shell_word(&uri(path).to_string())
                ),
                _ => {}
            }
            let output = self.location.join(path);
            if matches!(output, Location::File(_)) {
                crate::replace_only_current(&output, &mut spec.properties)?;
            }
            spec.output = Some(output);
        }
        Ok(())
    }
}

pub fn is_used_by(spec: &JobSpec) -> bool {
    spec.inputs.iter().chain(&spec.output).any(|location| matches!(location, Location::Store(_)))
}

pub fn uri(path: &Path) -> Location {
    Location::Store(path.into())
}

/// Jobs skip such names, and so does joining an output's parts.
pub fn is_hidden(path: &Path) -> bool {
    matches!(path.file_name().map(OsStr::as_bytes), Some([b'_' | b'.', ..]))
}

/// `Path::join`, which would add a slash for an empty `below`.
pub fn join(path: &Path, below: &Path) -> PathBuf {
    path.components().chain(below.components()).collect()
}

/// What a pattern matches, in name order. A name that exists stands for itself, even if it holds brackets.
/// As in a shell, `*` spares names that start with a dot, and so the uploads of running jobs.
pub fn glob(store: &dyn Store, pattern: &Path) -> Result<Vec<Entry>> {
    glob_sparing(store, pattern, ".")
}

/// Names that start with `spared` match only a pattern that does too.
pub fn glob_sparing(store: &dyn Store, pattern: &Path, spared: &str) -> Result<Vec<Entry>> {
    if let Some(entry) = store.stat(pattern)? {
        return Ok(vec![entry]);
    }
    let (Some(parent), Some(name)) = (pattern.parent(), pattern.file_name()) else { return Ok(Vec::new()) };
    if !pattern.to_string_lossy().contains(['*', '?', '[', '{']) {
        return Ok(Vec::new());
    }
    let text = name.to_string_lossy();
    let matcher = GlobBuilder::new(&text).empty_alternates(true).build().map(|glob| glob.compile_matcher());
    let mut matches = Vec::new();
    for folder in glob_sparing(store, parent, spared)? {
        match folder.kind {
            Kind::Other => return Err(not_plain(&folder.path)),
            Kind::File => continue,
            Kind::Folder => {}
        }
        if let Some(literal) = store.stat(&folder.path.join(name))? {
            matches.push(literal);
            continue;
        }
        let matcher = matcher.as_ref().map_err(|error| anyhow!("{error}\nhint: check the spelling"))?;
        let fits = |entry: &Entry| {
            let name = entry.path.file_name().unwrap_or_default();
            matcher.is_match(name)
                && (text.starts_with(spared) || !name.as_bytes().starts_with(spared.as_bytes()))
        };
        matches.extend(store.children(&folder.path)?.into_iter().filter(fits));
        check_count(matches.len(), pattern)?;
    }
    Ok(matches)
}

/// `top` and the wanted entries below it, each folder before its content, in name order.
pub fn walk(store: &dyn Store, top: Entry, is_wanted: impl Fn(&Entry) -> bool) -> Result<Vec<Entry>> {
    let (path, mut found, mut ahead) = (top.path.clone(), Vec::new(), vec![top]);
    while let Some(entry) = ahead.pop() {
        if entry.kind == Kind::Folder {
            ahead.extend(store.children(&entry.path)?.into_iter().rev().filter(&is_wanted));
        }
        found.push(entry);
        check_count(found.len() + ahead.len(), &path)?;
    }
    Ok(found)
}

/// The pieces of a file or tree. It is listed first, so that it never includes its own copy.
pub fn tree_pieces<'a>(
    store: &'a dyn Store,
    top: &Entry,
    is_wanted: fn(&Entry) -> bool,
) -> Result<Box<dyn Iterator<Item = Result<Piece>> + 'a>> {
    let depth = top.path.iter().count();
    Ok(Box::new(walk(store, top.clone(), is_wanted)?.into_iter().flat_map(move |entry| {
        let (below, mode) = (entry.path.iter().skip(depth).collect(), modes::outside_store(entry.mode));
        match entry.kind {
            Kind::Folder => Box::new(iter::once(Ok(Piece::Folder(below, mode)))),
            _ => file_pieces(below, mode, store.read(&entry.path)),
        }
    })))
}

/// With any missing parents. One that exists is no error.
pub fn make_folder(store: &dyn Store, path: &Path) -> Result<()> {
    let exists = || anyhow::Ok(store.stat(path)?.is_some_and(|entry| entry.kind == Kind::Folder));
    if exists()? {
        return Ok(());
    }
    match store.put(path, false, &mut iter::once(Ok(Piece::Folder(PathBuf::new(), modes::OPEN)))) {
        Err(_) if exists()? => Ok(()),
        made => made,
    }
}

/// For where there is no rename. The original goes only once the copy is whole.
fn move_by_copying(store: &dyn Store, from: &Path, to: &Path) -> Result<()> {
    let top = store.stat(from)?.context("No such file or directory")?;
    store.put(to, false, &mut tree_pieces(store, &top, |_| true)?)?;
    store.remove(from)
}

/// What a reader holds. `source` names it in an error.
pub fn chunks(mut reader: impl Read + 'static, source: String) -> Chunks {
    Box::new(iter::from_fn(move || {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        match reader.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut chunk) {
            Ok(0) => None,
            read => Some(read.map(|_| chunk).with_context(|| format!("cannot read {source}"))),
        }
    }))
}

/// The pieces of one file, or the error of opening it.
pub fn file_pieces(
    path: PathBuf,
    mode: u32,
    content: Result<Chunks>,
) -> Box<dyn Iterator<Item = Result<Piece>>> {
    let content = content.unwrap_or_else(|error| Box::new(iter::once(Err(error))));
    Box::new(iter::once(Ok(Piece::File(path, mode))).chain(content.map(|chunk| chunk.map(Piece::Data))))
}

/// The names in a path, if it stays below the root.
fn names(path: &Path) -> Result<Vec<&OsStr>> {
    let names = path.components().map(|part| match part {
        Component::Normal(name) => Ok(name),
        _ => bail!("{path:?} could lead out of the store\nhint: write it without `..`"),
    });
    let names = names.collect::<Result<Vec<_>>>()?;
    ensure!(names.len() <= MAX_DEPTH, "{path:?} is over {MAX_DEPTH} folders deep\nhint: use a shorter path");
    Ok(names)
}

fn check_count(count: usize, path: &Path) -> Result<()> {
    ensure!(count <= MAX_ENTRIES, "{path:?} has over {MAX_ENTRIES} entries\nhint: take it in parts");
    Ok(())
}

fn check_not_root(path: &Path) -> Result<()> {
    ensure!(
        !names(path)?.is_empty(),
        "the store's root cannot be removed or replaced\nhint: name what is in it"
    );
    Ok(())
}

/// Whether a file or folder may take the place of what is there.
fn check_free(shown: &Location, old: Option<Kind>, new: Kind, replace: bool) -> Result<()> {
    match old {
        Some(Kind::Folder) if !replace => {
            bail!("{shown} already exists\nhint: -f replaces it, and removes all that it holds now")
        }
        Some(_) if !replace => bail!("{shown} already exists\nhint: pass -f to replace it"),
        Some(old) if (old == Kind::Folder) != (new == Kind::Folder) => {
            bail!(
                "{shown} already exists, and a file and a folder do not replace each other\nhint: remove it first"
            )
        }
        _ => Ok(()),
    }
}

/// Takes the first piece, which says what the whole is, and its mode.
fn top_kind(pieces: Pieces) -> Result<(Kind, u32)> {
    match pieces.next().transpose()? {
        Some(Piece::File(path, mode)) if path.as_os_str().is_empty() => Ok((Kind::File, mode)),
        Some(Piece::Folder(path, mode)) if path.as_os_str().is_empty() => Ok((Kind::Folder, mode)),
        _ => Err(out_of_order().into()),
    }
}

fn out_of_order() -> io::Error {
    io::Error::other("the pieces of the upload are out of order")
}

fn not_plain(path: &Path) -> Error {
    anyhow!(
        "{} is a symbolic link, pipe or device, which could lead out of the store\nhint: put the data itself there",
        uri(path)
    )
}
