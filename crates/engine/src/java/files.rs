//! The store and S3 for a JVM, whose jars know neither. A request and its answer are each a line of JSON, and then any data.

use std::collections::{BTreeSet, HashMap};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use mr_core::location::Location;
use mr_core::properties::Properties;
use mr_os::modes;
use mr_storage::store::Root;
use mr_storage::{Entry, FileSystem, Kind, Writer};
use serde::Deserialize;
use serde_json::{Value, json};

/// A reader past this number is closed, and opened again when it is next read.
const MAX_READERS: usize = 64;
/// On S3, each holds up to three parts in memory.
const MAX_WRITERS: usize = 256;
const MAX_READ_BYTES: u64 = 1 << 20;

type OpenStore = Box<dyn Fn() -> Result<Arc<dyn FileSystem>> + Send>;

pub struct FileService {
    open_store: OpenStore,
    settings: Properties,
    /// By their roots.
    mounted: HashMap<Location, Arc<dyn FileSystem>>,
    /// These two by the numbers that the JVM has given them. A reader has its offset.
    readers: HashMap<u64, (u64, Box<dyn Read + Send>)>,
    writers: HashMap<u64, Box<dyn Writer>>,
    /// The folders that this JVM has removed.
    removed: BTreeSet<Location>,
}

#[derive(Deserialize)]
struct Request {
    path: String,
    #[serde(flatten)]
    op: Op,
}

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "lowercase")]
enum Op {
    Stat,
    List,
    Read { stream: u64, offset: u64, len: u64 },
    Create { stream: u64 },
    Write { stream: u64 },
    Close { stream: u64 },
    Rename { to: String },
    Remove,
    Mkdir,
}

impl FileService {
    pub fn new(open_store: OpenStore, settings: Properties) -> Self {
        Self {
            open_store,
            settings,
            mounted: HashMap::new(),
            readers: HashMap::new(),
            writers: HashMap::new(),
            removed: BTreeSet::new(),
        }
    }

    pub(super) fn of_task(store: Option<Location>, settings: Properties) -> Self {
        let own = settings.clone();
        let open = move || {
            let root = store.clone().context(
                "this job's tasks cannot reach the store\nhint: start mr-rm with a --store that every node has",
            )?;
            Ok(Root::open(root, &own)?.fs)
        };
        Self::new(Box::new(open), settings)
    }

    /// It blocks. An error is part of the answer.
    pub fn answer(&mut self, request: &[u8]) -> Vec<u8> {
        let (line, data) =
            request.split_at(memchr::memchr(b'\n', request).map_or(request.len(), |at| at + 1));
        let mut read = Vec::new();
        let head = self
            .serve(line, data, &mut read)
            .unwrap_or_else(|error| json!({ "error": format!("{error:#}") }));
        [format!("{head}\n").as_bytes(), &read].concat()
    }

    fn locate(&mut self, uri: &str) -> Result<(Arc<dyn FileSystem>, PathBuf)> {
        let location = Location::parse(uri.as_ref())?;
        let root = location.with_path("");
        if !self.mounted.contains_key(&root) {
            let is_store = matches!(root, Location::Store(_));
            let fs = if is_store { (self.open_store)()? } else { mr_storage::mount(&root, &self.settings)? };
            self.mounted.insert(root.clone(), fs);
        }
        Ok((self.mounted[&root].clone(), location.path().into()))
    }

    fn serve(&mut self, line: &[u8], data: &[u8], read: &mut Vec<u8>) -> Result<Value> {
        let Request { path: uri, op } = serde_json::from_slice(line)?;
        let (fs, path) = self.locate(&uri)?;
        match op {
            Op::Stat => return Ok(json!({ "entry": fs.stat(&path)?.as_ref().map(describe) })),
            Op::List => {
                let mut entries = fs.list(&path, &|_| true)?;
                // Some services of S3 go on listing a folder for a while after it has lost its last key.
                entries.retain(|entry| {
                    !self.removed.contains(&fs.location(&entry.path))
                        || !matches!(fs.stat(&entry.path), Ok(None))
                });
                return Ok(json!({ "entries": Vec::from_iter(entries.iter().map(describe)) }));
            }
            Op::Read { stream, offset, len } => {
                let mut reader = match self.readers.remove(&stream).filter(|(at, _)| *at == offset) {
                    Some((_, reader)) => reader,
                    None => {
                        let file = fs.stat(&path)?.with_context(|| format!("{uri} is gone"))?;
                        fs.read(&file, offset..file.len)?
                    }
                };
                reader
                    .by_ref()
                    .take(len.min(MAX_READ_BYTES))
                    .read_to_end(read)
                    .with_context(|| format!("cannot read {uri}"))?;
                if self.readers.len() < MAX_READERS {
                    self.readers.insert(stream, (offset + read.len() as u64, reader));
                }
            }
            Op::Create { stream } => {
                ensure!(
                    self.writers.len() < MAX_WRITERS,
                    "{MAX_WRITERS} files are open for writing\nhint: close each when it is done"
                );
                self.writers.insert(stream, fs.create(&path, Kind::File, modes::OPEN & !0o111, true)?);
            }
            Op::Write { stream } => {
                // One that fails is dropped, so that to close it publishes nothing.
                let mut writer = self.writers.remove(&stream).with_context(|| format!("{uri} is closed"))?;
                writer.append(data)?;
                self.writers.insert(stream, writer);
            }
            Op::Close { stream } => {
                self.readers.remove(&stream);
                self.writers.remove(&stream).map_or(Ok(()), Writer::finish)?
            }
            Op::Rename { to } => {
                let (_, to) = self.locate(&to)?;
                make_parent(&fs, &to)?;
                fs.rename(&path, &to)?;
                make_parent(&fs, &path)?
            }
            Op::Remove => {
                let Some(old) = fs.stat(&path)? else { return Ok(json!({})) };
                fs.remove(&path)?;
                self.removed.extend((old.kind == Kind::Folder).then(|| fs.location(&path)));
                make_parent(&fs, &path)?
            }
            Op::Mkdir => mr_storage::make_folder(&fs, &path)?,
        }
        Ok(json!({}))
    }
}

/// Also for a path that has just gone: on S3 a folder goes with its last file, and Hadoop's committers count on its staying.
fn make_parent(fs: &Arc<dyn FileSystem>, path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), |parent| mr_storage::make_folder(fs, parent))
}

fn describe(entry: &Entry) -> Value {
    json!({
        "name": entry.name().to_string_lossy(),
        "is_folder": entry.kind == Kind::Folder,
        "len": entry.len,
        "modified_ms": entry.modified_ms,
    })
}
