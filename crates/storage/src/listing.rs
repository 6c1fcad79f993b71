//! Turning a job's input paths and globs into files.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use mr_core::job::MAX_MAPS;
use mr_core::location::Location;
use mr_core::modes::{self, Access};
use mr_core::properties::{HADOOP_COMPATIBLE, INPUT_RECURSIVE, Properties};
use mr_core::task::InputFile;
use mr_core::text::{count, shell_word};

use crate::glob::{BadGlob, alternatives, glob, is_glob};
use crate::s3::Bucket;
use crate::unresolved;

/// Deeper than any real tree, and what ends a loop of links.
const MAX_DEPTH: usize = 32;

#[derive(Debug)]
pub struct Listing {
    /// In input order: by argument, then by name. A file selected twice is here twice.
    pub files: Vec<InputFile>,
    /// The folders that were read.
    pub folders: Vec<Location>,
    /// The permission bits of those who may read every file and folder.
    pub readers: u32,
    /// The group that the output will get.
    group: u32,
    /// The job's output, with no links in its path, if that may exist. It is no input.
    output: Option<Location>,
    /// Entries left out because their name starts with `_` or `.`.
    hidden: usize,
    /// Those of them that the user named outright.
    hidden_but_named: Vec<Location>,
}

pub(crate) enum Entry {
    /// With its mode, if it is on a disk.
    File(InputFile, Option<Access>),
    Folder(Location),
    /// Not looked at yet: a hidden one may be a link that leads nowhere.
    Path(Location),
}

impl Entry {
    pub fn location(&self) -> &Location {
        match self {
            Self::File(InputFile { location, .. }, _) | Self::Folder(location) | Self::Path(location) => {
                location
            }
        }
    }

    fn of_path(path: PathBuf) -> Self {
        Self::Path(Location::File(path))
    }

    fn is_hidden(&self) -> bool {
        matches!(self.location().file_name().as_bytes(), [b'_' | b'.', ..])
    }

    fn inspect(self) -> Result<Self> {
        let Self::Path(location @ Location::File(path)) = &self else { return Ok(self) };
        let metadata = fs::metadata(path).with_context(|| format!("cannot read the input {location}"))?;
        if metadata.is_file() {
            let version = crate::reading::version(&metadata);
            return Ok(Self::File(
                InputFile::new(location.clone(), metadata.len(), version),
                Some(Access::of(&metadata)),
            ));
        }
        ensure!(
            metadata.is_dir(),
            "the input {location} is a pipe or device, not a file\nhint: save its data to a file first"
        );
        Ok(Self::Folder(location.clone()))
    }
}

pub fn list(inputs: &[Location], output: Option<&Location>, settings: &Properties) -> Result<Listing> {
    let (files, folders, hidden, hidden_but_named) = Default::default();
    let group = modes::group_at(if let Some(Location::File(path)) = output { path } else { Path::new("") });
    let output = output.and_then(without_links);
    let mut listing =
        Listing { files, folders, readers: modes::OPEN, group, output, hidden, hidden_but_named };
    for (number, input) in (0..).zip(inputs) {
        let listed = listing.files.len();
        let matches = matches(input, settings).with_context(|| format!("cannot list the input {input}"))?;
        let on_cluster = match input {
            Location::File(_) => "; on a cluster, every node must see this path",
            _ => "",
        };
        ensure!(
            !matches.is_empty(),
            "Input path does not exist: {input}\nhint: check the spelling{on_cluster}"
        );
        ensure!(
            !listing.asks_for_output(input, &matches),
            "the input {input} is the job's output, or lies in it\nhint: choose another output"
        );
        for entry in matches {
            if entry.location() != input {
                listing.add_visible(entry, 0, settings)?;
                continue;
            }
            let entry = entry.inspect()?;
            match &entry {
                Entry::File(file, _) if entry.is_hidden() => {
                    listing.hidden += 1;
                    // A shell's `*` names an output's empty `_SUCCESS` too.
                    if file.len > 0 {
                        ensure!(
                            settings.get(&HADOOP_COMPATIBLE),
                            "the input {input} has a name that starts with _ or ., and jobs skip those\n\
                             hint: rename it to have it read, or leave it out"
                        );
                        listing.hidden_but_named.push(input.clone());
                    }
                }
                _ => listing.add(entry, 0, settings)?,
            }
        }
        listing.files[listed..].iter_mut().for_each(|file| file.input = number);
    }
    Ok(listing)
}

/// None for a path that does not exist.
fn without_links(location: &Location) -> Option<Location> {
    match location {
        Location::File(path) => path.canonicalize().ok().map(Location::File),
        other => Some(other.clone()),
    }
}

fn matches(pattern: &Location, settings: &Properties) -> Result<Vec<Entry>> {
    match pattern {
        Location::File(path) => Ok(expand(path)?.into_iter().map(Entry::of_path).collect()),
        Location::S3 { bucket, key } => {
            let expand =
                |key: &str| Bucket::open(bucket, key, settings).and_then(|(bucket, key)| bucket.expand(&key));
            with_alternatives(key, expand)
        }
        Location::Store(_) => Err(unresolved(pattern)),
    }
}

fn children(folder: &Location, settings: &Properties) -> Result<Vec<Entry>> {
    match folder {
        Location::File(path) => Ok(sorted_children(path)?.into_iter().map(Entry::of_path).collect()),
        Location::S3 { bucket, key } => {
            Bucket::open(bucket, key, settings).and_then(|(bucket, key)| bucket.children(&key))
        }
        Location::Store(_) => Err(unresolved(folder)),
    }
}

impl Listing {
    /// Fails if files were named, and all of them are skipped.
    pub fn check_not_all_skipped(&self) -> Result<()> {
        match (&self.files[..], &self.hidden_but_named[..]) {
            ([], [first, ..]) => bail!(
                "the input {first} is skipped, since its name starts with _ or ., and no other file is left\nhint: rename it"
            ),
            _ => Ok(()),
        }
    }

    /// What the user may have meant to be read, and is not.
    pub fn warning(&self) -> Option<String> {
        if let [first, rest @ ..] = &self.hidden_but_named[..] {
            let more = if rest.is_empty() { String::new() } else { format!(" (and {} more)", rest.len()) };
            return Some(format!(
                "the input {first}{more} is skipped, since its name starts with _ or .; rename it to have it read"
            ));
        }
        self.files.is_empty().then(|| match self.hidden {
            0 => "the input has no files".into(),
            hidden => format!(
                "the input has no files but {} starting with _ or . and those are skipped",
                count(hidden as u64, "name")
            ),
        })
    }

    fn is_output(&self, location: &Location) -> bool {
        self.output
            .as_ref()
            .is_some_and(|output| without_links(location).is_some_and(|real| real.is_within(output)))
    }

    /// A glob that only happens to match the output skips it. One that names it, or matches nothing else, means it.
    fn asks_for_output(&self, input: &Location, matches: &[Entry]) -> bool {
        let Some(output) = &self.output else { return false };
        let is_inside = |entry: &Entry| self.is_output(entry.location());
        let is_named = input
            .to_bytes()
            .split(|byte| b"/{,}".contains(byte))
            .any(|name| name == output.file_name().as_bytes());
        if is_named { matches.iter().any(is_inside) } else { matches.iter().all(is_inside) }
    }

    /// Narrows the readers to those of a file or folder.
    fn close_like(&mut self, source: Option<Access>) {
        self.readers &= source.map_or(modes::OPEN, |source| modes::readers(source.for_group(self.group)));
    }

    fn add_visible(&mut self, entry: Entry, depth: usize, settings: &Properties) -> Result<()> {
        if entry.is_hidden() {
            self.hidden += 1;
        } else if !self.is_output(entry.location()) {
            self.add(entry.inspect()?, depth, settings)?;
        }
        Ok(())
    }

    fn add(&mut self, entry: Entry, depth: usize, settings: &Properties) -> Result<()> {
        if let Entry::File(file, access) = entry {
            ensure!(
                self.files.len() < MAX_MAPS,
                "the input has over {MAX_MAPS} files\nhint: join small files first"
            );
            self.files.push(file);
            self.close_like(access);
            return Ok(());
        }
        let location = entry.location();
        if depth > 0 && !settings.get(&INPUT_RECURSIVE) {
            let path = location.to_string();
            bail!(
                "Not a file: {location}\nhint: to read folders within folders, pass -D {}=true; for one more level, name the input {}",
                INPUT_RECURSIVE.key(),
                shell_word(&format!("{}/*", path.rsplit_once('/').unwrap_or_default().0))
            );
        }
        ensure!(
            depth < MAX_DEPTH,
            "the input {location} is over {MAX_DEPTH} folders deep\nhint: is there a loop of links?"
        );
        let children =
            children(location, settings).with_context(|| format!("cannot read the input {location}"))?;
        if let Location::File(path) = location {
            self.close_like(Some(Access::of(&path.metadata()?)));
        }
        self.folders.push(location.clone());
        children.into_iter().try_for_each(|child| self.add_visible(child, depth + 1, settings))
    }
}

/// The paths that a glob matches. A name that exists stands for itself, even if it holds brackets.
pub fn expand(pattern: &Path) -> Result<Vec<PathBuf>> {
    match pattern.to_str() {
        Some(text) => with_alternatives(text, |text| expand_names(text.as_ref())),
        None => expand_names(pattern),
    }
}

/// Braces may hold slashes, unless they are in the very names of folders.
fn with_alternatives<T>(pattern: &str, expand: impl Fn(&str) -> Result<Vec<T>>) -> Result<Vec<T>> {
    let spelt_out = alternatives(pattern)?;
    let mut matches = Vec::new();
    for pattern in &spelt_out {
        matches.extend(expand(pattern)?);
    }
    if matches.is_empty() && spelt_out != [pattern] {
        return expand(pattern)
            .or_else(|error| if error.is::<BadGlob>() { Ok(Vec::new()) } else { Err(error) });
    }
    Ok(matches)
}

fn expand_names(pattern: &Path) -> Result<Vec<PathBuf>> {
    let mut matches = vec![PathBuf::new()];
    for component in pattern {
        let mut deeper = Vec::new();
        for parent in &matches {
            let literal = parent.join(component);
            match present(&literal, fs::symlink_metadata(&literal))? {
                Some(_) => deeper.push(literal),
                None => deeper.extend(matching_children(parent, component)?),
            }
        }
        matches = deeper;
    }
    Ok(matches)
}

/// None only if there is no such thing. Any other error could hide a part of the input.
fn present<T>(path: &Path, result: io::Result<T>) -> Result<Option<T>> {
    let is_absent =
        |kind| matches!(kind, ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::InvalidFilename);
    match result {
        Err(error) if is_absent(error.kind()) => Ok(None),
        found => found.map(Some).with_context(|| format!("cannot look at {path:?}")),
    }
}

fn matching_children(parent: &Path, pattern: &OsStr) -> Result<Vec<PathBuf>> {
    let pattern = pattern.to_string_lossy();
    if !is_glob(&pattern) || !present(parent, parent.metadata())?.is_some_and(|parent| parent.is_dir()) {
        return Ok(Vec::new());
    }
    let glob = glob(&pattern)?;
    let mut children = sorted_children(parent)?;
    children.retain(|child| child.file_name().is_some_and(|name| glob.is_match(name)));
    Ok(children)
}

fn sorted_children(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut children =
        fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    children.sort();
    Ok(children)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(inputs: &[&str], recursive: bool) -> Result<Vec<String>> {
        let root = tempfile::tempdir().unwrap();
        for name in [
            "in/b.txt",
            "in/a.txt",
            "in/_SUCCESS",
            "in/.crc",
            "odd [1]/c.log",
            "tree/d",
            "tree/sub/e",
            "tree/out/old",
        ] {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "x").unwrap();
        }
        let inputs: Vec<_> = inputs.iter().map(|input| Location::File(root.path().join(input))).collect();
        let files = list(
            &inputs,
            Some(&Location::File(root.path().join("tree/out"))),
            &Properties::new([(INPUT_RECURSIVE.key(), recursive.to_string())])?,
        )?
        .files;
        Ok(files.iter().map(|file| file.location.file_name().to_string_lossy().into()).collect())
    }

    #[test]
    fn files_come_by_argument_then_name_without_hidden_ones() {
        assert_eq!(listed(&["tree/d", "in", "in/a.txt"], false).unwrap(), ["d", "a.txt", "b.txt", "a.txt"]);
    }

    #[test]
    fn globs_match_within_one_level_and_odd_names_stand_for_themselves() {
        assert_eq!(listed(&["*/{b,c}.*"], false).unwrap(), ["b.txt", "c.log"]);
        assert_eq!(listed(&["{tree/sub,in/a.*}"], false).unwrap(), ["e", "a.txt"]);
        assert_eq!(listed(&["in/[!a]*"], false).unwrap(), ["b.txt"]);
        assert_eq!(listed(&["odd [1]/*.log"], false).unwrap(), ["c.log"]);
    }

    #[test]
    fn nested_folders_need_the_recursive_setting() {
        assert!(listed(&["tree"], false).unwrap_err().to_string().contains(INPUT_RECURSIVE.key()));
        assert!(listed(&["tree"], false).unwrap_err().to_string().ends_with("/tree/*'"));
        assert_eq!(listed(&["tree/*"], false).unwrap(), ["d", "e"]);
        assert_eq!(listed(&["tree"], true).unwrap(), ["d", "e"]);
    }

    #[test]
    fn the_jobs_own_output_is_no_input() {
        assert_eq!(listed(&["tree/*/*", "in/../tree/*"], false).unwrap(), ["e", "d", "e"]);
        for meant in ["tree/out/old", "tree/out/*", "tree/o*", "tree/{out,d}"] {
            assert!(listed(&["in", meant], false).unwrap_err().to_string().contains("is the job's output"));
        }
    }

    #[test]
    fn an_error_other_than_absence_is_not_taken_for_no_match() {
        let root = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("loop", root.path().join("loop")).unwrap();
        for pattern in ["*/data", "*/*", "{a/b,*/c}"] {
            assert!(expand(&root.path().join(pattern)).is_err(), "{pattern}");
        }
    }

    #[test]
    fn a_path_that_matches_nothing_is_an_error() {
        for input in ["nope", "in/*.gz", "in/a.txt/x"] {
            assert!(listed(&[input], false).unwrap_err().to_string().contains("does not exist"), "{input}");
        }
    }
}
