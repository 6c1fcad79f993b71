//! A job's input: turning its paths and globs into files.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, bail, ensure};
use mr_core::job::MAX_MAPS;
use mr_core::location::Location;
use mr_core::properties::{HADOOP_COMPATIBLE, INPUT_RECURSIVE, Properties};
use mr_core::task::InputFile;
use mr_core::text::{count, shell_word};
use mr_os::modes;

use crate::file_system::{Entry, FileSystem, Kind, MAX_ENTRIES, group_at, is_hidden};
use crate::glob::glob;
use crate::input_file::as_input;
use crate::mount::mount;

/// Deeper than any real tree, and what ends a loop of links.
const MAX_DEPTH: usize = 32;

#[derive(Debug)]
pub struct Listing {
    /// In input order: by argument, then by name. A file selected twice is here twice.
    pub files: Vec<InputFile>,
    /// The block size of each file that has one.
    pub block_bytes: BTreeMap<Location, u64>,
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

pub fn list(inputs: &[Location], output: Option<&Location>, settings: &Properties) -> Result<Listing> {
    let (files, block_bytes, folders, hidden, hidden_but_named) = Default::default();
    let group = match output {
        Some(Location::Store(_)) | None => modes::own_group(),
        Some(output) => group_at(&*mount(output, settings)?, output.path())?,
    };
    let output = output.cloned().and_then(without_links);
    let mut listing = Listing {
        files,
        block_bytes,
        folders,
        readers: modes::OPEN,
        group,
        output,
        hidden,
        hidden_but_named,
    };
    for (number, input) in (0..).zip(inputs) {
        let (listed, cannot_list) = (listing.files.len(), || format!("cannot list the input {input}"));
        let fs = &*mount(input, settings).with_context(cannot_list)?;
        let matches = glob(fs, input.path(), "").with_context(cannot_list)?;
        let on_cluster =
            if let Location::File(_) = input { "; on a cluster, every node must see this path" } else { "" };
        ensure!(
            !matches.is_empty(),
            "Input path does not exist: {input}\nhint: check the spelling{on_cluster}"
        );
        let (inside, outside): (Vec<_>, Vec<_>) =
            matches.into_iter().partition(|entry| listing.is_output(fs, entry));
        // A glob that only happens to match the output skips it. One that names it, or matches nothing else, means it.
        ensure!(
            inside.is_empty() || !outside.is_empty() && !listing.is_output_named_in(input),
            "the input {input} is the job's output, or lies in it\nhint: choose another output"
        );
        for entry in outside {
            let is_named = entry.path == input.path();
            if !is_hidden(entry.name()) || is_named && entry.kind != Kind::File {
                listing.add(fs, entry, 0, settings)?;
                continue;
            }
            listing.hidden += 1;
            // A shell's `*` names an output's empty `_SUCCESS` too.
            if is_named && entry.len > 0 {
                ensure!(
                    settings.get(&HADOOP_COMPATIBLE),
                    "the input {input} has a name that starts with _ or ., and jobs skip those\n\
                     hint: rename it to have it read, or leave it out"
                );
                listing.hidden_but_named.push(input.clone());
            }
        }
        listing.files[listed..].iter_mut().for_each(|file| file.input = number);
    }
    Ok(listing)
}

/// None for a path that does not exist.
fn without_links(location: Location) -> Option<Location> {
    match location {
        Location::File(path) => path.canonicalize().ok().map(Location::File),
        other => Some(other),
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

    fn is_output(&self, fs: &dyn FileSystem, entry: &Entry) -> bool {
        self.output.as_ref().is_some_and(|output| {
            without_links(fs.location(&entry.path)).is_some_and(|real| real.is_within(output))
        })
    }

    fn is_output_named_in(&self, input: &Location) -> bool {
        let name = self.output.as_ref().map(|output| output.file_name().as_bytes());
        input.to_bytes().split(|byte| b"/{,}".contains(byte)).any(|word| Some(word) == name)
    }

    fn add(&mut self, fs: &dyn FileSystem, entry: Entry, depth: usize, settings: &Properties) -> Result<()> {
        let location = fs.location(&entry.path);
        self.readers &= modes::readers(entry.mode_for(self.group));
        // Hive names them `column=value`.
        let is_partition = entry.name().as_bytes().get(1..).is_some_and(|rest| rest.contains(&b'='));
        match entry.kind {
            Kind::File => {
                ensure!(
                    self.files.len() < MAX_MAPS,
                    "the input has over {MAX_MAPS} files\nhint: join small files first"
                );
                self.files.push(as_input(fs, &entry, settings)?);
                self.block_bytes.extend(entry.details.map(|details| (location, details.block_bytes.max(1))));
                return Ok(());
            }
            Kind::Other
                if entry.is_link
                    && let Err(error) = entry.path.metadata() =>
            {
                bail!("cannot read the input {location}: {error}\nhint: mend that link, or remove it")
            }
            Kind::Other if let Location::Url { .. } = location => {
                bail!(
                    "the input {location} stands for a name that no URL can spell\nhint: rename or remove what has it"
                )
            }
            Kind::Other => bail!(
                "the input {location} is a pipe or device, not a file\nhint: save its data to a file first"
            ),
            Kind::Folder if depth > 0 && !is_partition && !settings.get(&INPUT_RECURSIVE) => bail!(
                "Not a file: {location}\nhint: to read folders within folders, pass -D {}=true; for one more level, name the input {}",
                INPUT_RECURSIVE.key(),
                shell_word(&format!("{}/*", location.to_string().rsplit_once('/').unwrap_or_default().0))
            ),
            Kind::Folder => {}
        }
        ensure!(
            depth < MAX_DEPTH,
            "the input {location} is over {MAX_DEPTH} folders deep\nhint: is there a loop of links?"
        );
        ensure!(
            self.folders.len() < MAX_ENTRIES,
            "the input has over {MAX_ENTRIES} folders\nhint: do its links lead to the same ones again and again?"
        );
        let hidden = Cell::new(self.hidden);
        let children = fs.list(&entry.path, &|name| {
            hidden.set(hidden.get() + usize::from(is_hidden(name)));
            !is_hidden(name)
        });
        self.hidden = hidden.get();
        for child in children.with_context(|| format!("cannot read the input {location}"))? {
            // A plain file lies where its folder does, which is not in the output.
            if child.kind == Kind::File && !child.is_link || !self.is_output(fs, &child) {
                self.add(fs, child, depth + 1, settings)?;
            }
        }
        self.folders.push(location);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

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
            assert!(glob(&crate::Local, &root.path().join(pattern), "").is_err(), "{pattern}");
        }
    }

    #[test]
    fn a_path_that_matches_nothing_is_an_error() {
        for input in ["nope", "in/*.gz", "in/a.txt/x"] {
            assert!(listed(&[input], false).unwrap_err().to_string().contains("does not exist"), "{input}");
        }
    }
}
