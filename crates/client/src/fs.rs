//! `fs`: the files in the store.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use mr_command::{Failure, RmFlags};
use mr_core::location::Location;
use mr_core::properties::Properties;
use mr_core::text;
use mr_os::output::{print, stream};
use mr_os::process::now;
use mr_os::stop::Stop;
use mr_storage::store::uri;
use mr_storage::{Entry, FileSystem, Kind, Local, copy, glob, is_hidden};
use serde_json::json;

use crate::transfer;

#[derive(clap::Args, Debug)]
#[command(about = None, long_about = None)]
pub struct FsFlags {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    rm: RmFlags,
}

#[derive(clap::Subcommand, Debug)]
enum Verb {
    /// List files, or what folders hold
    #[command(after_help = "Examples:\n  mr-client fs ls --rm host:8032 /data")]
    Ls {
        #[arg(value_name = "PATH", default_value = "/")]
        paths: Vec<PathBuf>,
        /// List the folders within too
        #[arg(short, short_alias = 'R', long)]
        recursive: bool,
        /// Also list names that start with a dot
        #[arg(short, long)]
        all: bool,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Print files. A job's output is printed as its parts, joined
    #[command(after_help = "Examples:\n  mr-client fs cat --rm host:8032 counts")]
    Cat {
        #[arg(value_name = "PATH", required = true)]
        paths: Vec<PathBuf>,
    },
    /// Copy local files or folders, or - for stdin, to the store
    #[command(after_help = "Examples:\n  mr-client fs put --rm host:8032 books/ /data/")]
    Put(Copying),
    /// Copy files or folders from the store to this machine
    #[command(after_help = "Examples:\n  mr-client fs get --rm host:8032 counts fetched-counts")]
    Get(Copying),
    /// Remove files
    #[command(after_help = "Examples:\n  mr-client fs rm --rm host:8032 -r counts")]
    Rm {
        #[arg(value_name = "PATH", required = true)]
        paths: Vec<PathBuf>,
        /// Remove folders too, with all that they hold
        #[arg(short, short_alias = 'R', long)]
        recursive: bool,
        /// What does not exist is no error
        #[arg(short, long)]
        force: bool,
    },
}

#[derive(clap::Args, Debug)]
struct Copying {
    /// The sources, then the target: a new name, or a folder that exists or ends in a slash. A source alone keeps its name
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Replace what is there
    #[arg(short, long)]
    force: bool,
    /// Has no effect: folders are always copied whole
    #[arg(short, short_alias = 'R', long, hide = true)]
    recursive: bool,
}

impl Copying {
    fn sources_and_target(&self) -> (&[PathBuf], &Path) {
        match &self.paths[..] {
            [sources @ .., target] if !sources.is_empty() => (sources, target),
            sources => (sources, Path::new("./")),
        }
    }
}

pub async fn run(FsFlags { verb, rm }: FsFlags) -> Result<(), Failure> {
    check_not_on_hdfs(&verb, &rm.settings().map_err(Failure::Usage)?).map_err(Failure::Usage)?;
    let store = mr_submit::store::open(rm.typed_or_cluster().map_err(Failure::Usage)?.as_ref()).await?;
    let work = move |stop: &Stop| match verb {
        Verb::Ls { paths, recursive, all, json } => list(&*store, &paths, recursive, all, json),
        Verb::Cat { paths } => cat(&*store, &paths, stop),
        Verb::Put(copying) => put(&store, &copying, stop),
        Verb::Get(copying) => get(&*store, &copying, stop),
        Verb::Rm { paths, recursive, force } => remove(&*store, &paths, recursive, force, stop),
    };
    Ok(transfer::run(work).await?)
}

/// `hdfs:///` must not mean the store here, and a real HDFS to all other commands.
fn check_not_on_hdfs(verb: &Verb, settings: &Properties) -> Result<()> {
    let (Verb::Ls { paths, .. }
    | Verb::Cat { paths }
    | Verb::Rm { paths, .. }
    | Verb::Put(Copying { paths, .. })
    | Verb::Get(Copying { paths, .. })) = verb;
    match paths
        .iter()
        .filter_map(|path| Location::parse_with(path.as_ref(), settings).ok())
        .find(Location::is_on_hdfs)
    {
        Some(path) => bail!(
            "{path} is on HDFS, and not in the store\nhint: use `mr-client hadoop fs`, or write cluster:///PATH"
        ),
        None => Ok(()),
    }
}

/// A bare path is in the store, and starts at its root.
fn in_store(typed: &Path) -> Result<PathBuf> {
    let mut location = Location::parse(typed.as_os_str())?;
    if matches!(location, Location::File(_)) && !typed.as_os_str().as_bytes().starts_with(b"file:/") {
        location = Location::parse(
            Path::new("cluster:///").join(typed.strip_prefix("/").unwrap_or(typed)).as_ref(),
        )?;
    }
    match location {
        Location::Store(path) => Ok(path),
        _ => bail!("{typed:?} is not in the store\nhint: write PATH or cluster:///PATH"),
    }
}

fn local(typed: &Path) -> Result<PathBuf> {
    match Location::parse(typed.as_os_str())? {
        Location::File(path) => Ok(path),
        _ => bail!("{typed:?} is not on this machine\nhint: write `put LOCAL STORE` or `get STORE LOCAL`"),
    }
}

fn find(store: &dyn FileSystem, patterns: &[PathBuf], may_be_missing: bool) -> Result<Vec<Entry>> {
    let mut found = Vec::new();
    for pattern in patterns {
        let pattern = in_store(pattern)?;
        let matches = glob(store, &pattern, ".")?;
        ensure!(
            may_be_missing || !matches.is_empty(),
            "{} does not exist\nhint: `mr-client fs ls` shows the store; without --rm or MR_RM that is your own, not a cluster's",
            uri(&pattern)
        );
        found.extend(matches);
    }
    Ok(found)
}

fn list(store: &dyn FileSystem, paths: &[PathBuf], recursive: bool, all: bool, json: bool) -> Result<()> {
    let is_shown = |entry: &Entry| all || !entry.name().as_bytes().starts_with(b".");
    let mut entries = Vec::new();
    for entry in find(store, paths, false)? {
        match entry.kind {
            Kind::Folder if recursive => {
                entries.extend(mr_storage::walk(store, entry, is_shown)?.into_iter().skip(1))
            }
            Kind::Folder => entries.extend(store.list(&entry.path, &|_| true)?.into_iter().filter(is_shown)),
            _ => entries.push(entry),
        }
    }
    let kind = |entry: &Entry| match entry.kind {
        Kind::File => "file",
        Kind::Folder => "folder",
        Kind::Other => "other",
    };
    if json {
        let record = |entry: &Entry| {
            let path = String::from_utf8_lossy(&uri(&entry.path).to_bytes()).into_owned();
            json!({"path": path, "kind": kind(entry), "bytes": entry.len, "modified_ms": entry.modified_ms})
        };
        return print(mr_proto::json::array(entries.iter().map(record)));
    }
    let line = |entry: &Entry| {
        let size = if entry.kind == Kind::File { text::bytes(entry.len) } else { kind(entry).into() };
        let age = match entry.modified_ms {
            0 => "-".into(),
            time => text::duration(now().saturating_sub(time)) + " ago",
        };
        format!("{size:>8}  {age:>17}  {}\n", uri(&entry.path))
    };
    stream(entries.iter().map(line).collect::<String>()).map(drop)
}

fn cat(store: &dyn FileSystem, paths: &[PathBuf], stop: &Stop) -> Result<()> {
    let mut files = Vec::new();
    for entry in find(store, paths, false)? {
        if entry.kind == Kind::Folder {
            let children = store.list(&entry.path, &|_| true)?;
            files.extend(children.into_iter().filter(|part| !is_hidden(part.name())));
        } else {
            files.push(entry);
        }
    }
    if let Some(folder) = files.iter().find(|entry| entry.kind == Kind::Folder) {
        bail!("{} is a folder within a folder\nhint: name it, or the files that you want", uri(&folder.path));
    }
    for file in files {
        if transfer::print(store.read(&file, 0..file.len)?, stop)?.is_break() {
            break;
        }
    }
    Ok(())
}

fn remove(
    store: &dyn FileSystem,
    paths: &[PathBuf],
    recursive: bool,
    force: bool,
    stop: &Stop,
) -> Result<()> {
    let entries = find(store, paths, force)?;
    if let Some(folder) = entries.iter().find(|entry| entry.kind == Kind::Folder && !recursive) {
        bail!("{} is a folder\nhint: pass -r to remove it with all that it holds", uri(&folder.path));
    }
    entries.iter().try_for_each(|entry| stop.check().and_then(|()| store.remove(&entry.path)))
}

/// Where each source goes, as with `cp`.
fn destinations(sources: &[Entry], typed: &Path, target: &Path, is_folder: bool) -> Result<Vec<PathBuf>> {
    if !is_folder && !typed.as_os_str().as_bytes().ends_with(b"/") {
        ensure!(
            sources.len() == 1,
            "several sources need a folder to go in\nhint: end {typed:?} with a slash"
        );
        return Ok(vec![target.into()]);
    }
    let mut taken = std::collections::HashSet::new();
    let place = |Entry { path: source, .. }: &Entry| {
        let name = source.file_name().filter(|_| source != Path::new("-"));
        let name = name.with_context(|| {
            format!("{source:?} has no name to keep\nhint: end the command with a new name")
        })?;
        ensure!(
            taken.insert(name.to_owned()),
            "two sources are named {name:?}\nhint: copy them one at a time"
        );
        Ok(target.join(name))
    };
    sources.iter().map(place).collect()
}

fn put(store: &Arc<dyn FileSystem>, copying: &Copying, stop: &Stop) -> Result<()> {
    let ((typed_sources, typed), stdin) = (copying.sources_and_target(), Path::new("-"));
    let mut sources = Vec::new();
    for source in typed_sources {
        let matches = if source == stdin {
            vec![Entry { path: source.clone(), ..Entry::default() }]
        } else {
            glob(&Local, &local(source)?, "")?
        };
        ensure!(!matches.is_empty(), "{source:?} does not exist on this machine\nhint: check the spelling");
        sources.extend(matches);
    }
    let target = in_store(typed)?;
    let is_folder = store.stat(&target)?.is_some_and(|entry| entry.kind == Kind::Folder);
    for (source, path) in sources.iter().zip(destinations(&sources, typed, &target, is_folder)?) {
        if source.path == stdin {
            transfer::from_stdin(store, &path, copying.force, stop)?;
        } else {
            copy(&Local, &transfer::tree(&Local, source, |_| true)?, store, &path, copying.force, stop)?;
        }
    }
    Ok(())
}

/// Even `-f` replaces only a plain file or a job's output on this machine.
fn check_replaceable(path: &Path) -> Result<()> {
    ensure!(
        path.symlink_metadata().ok().is_none_or(|old| old.is_file() || mr_storage::holds_only_output(path)),
        "{path:?} already exists, and is neither a plain file nor a job's output\n\
         hint: remove it first, choose another name, or write to standard output with the target -"
    );
    Ok(())
}

fn get(store: &dyn FileSystem, copying: &Copying, stop: &Stop) -> Result<()> {
    let (sources, typed) = copying.sources_and_target();
    if typed == Path::new("-") {
        return cat(store, sources, stop);
    }
    let (sources, target) = (find(store, sources, false)?, local(typed)?);

    // To fetch a result again must not hide the new one inside the old.
    let is_earlier_copy = matches!(&sources[..], [only] if only.kind == Kind::Folder)
        && typed.file_name().is_some()
        && mr_storage::holds_only_output(&target);
    let is_folder = target.is_dir() && !is_earlier_copy;
    for (source, path) in sources.iter().zip(destinations(&sources, typed, &target, is_folder)?) {
        check_replaceable(&path)?;
        let entries = transfer::tree(store, source, |_| true)?;
        copy(store, &entries, &(Arc::new(Local) as _), &path, copying.force, stop)?;
    }
    Ok(())
}
