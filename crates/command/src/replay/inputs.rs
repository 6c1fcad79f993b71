//! Planning a job again on this machine, with what it needs of a cluster's store copied here.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, ensure};
use mr_core::ids::{JobId, TaskId, TaskKind};
use mr_core::job::JobSpec;
use mr_core::location::Location;
use mr_core::task::{Plan, Split};
use mr_core::text::{self, count};
use mr_engine::Logic;
use mr_os::output::say;
use mr_os::stop::Stop;
use mr_proto::Progress;
use mr_storage::{Entry, FileSystem, Kind, is_hidden, store};
use mr_submit::recipe::culprit;

pub(super) struct Inputs<'a> {
    /// None for a local job.
    store: Option<Arc<dyn FileSystem>>,
    /// Stands for the store's root.
    root: PathBuf,
    stop: &'a Stop,
}

/// The store's files that have their size here but not yet their content, by their place here.
type Placeholders = BTreeMap<Location, Entry>;

impl<'a> Inputs<'a> {
    pub fn new(store: Option<Arc<dyn FileSystem>>, folder: &Path, stop: &'a Stop) -> Self {
        Self { store, root: folder.join("store"), stop }
    }

    /// A message with the store's files under the names that the user knows.
    pub fn as_named(&self, message: &str) -> String {
        message.replace(&format!("{}/", self.root.display()), "cluster:///")
    }

    /// Leaves in `spec` inputs that this machine can read, as far as `task` does. `past` is the job's own progress.
    pub fn plan(
        &self,
        logic: &dyn Logic,
        spec: &mut JobSpec,
        job: JobId,
        task: TaskId,
        past: &Progress,
    ) -> Result<Plan> {
        let mut placeholders = Placeholders::new();
        match &self.store {
            Some(store) => placeholders = self.make_placeholders(&**store, spec)?,
            None if store::is_used_by(spec) => mr_submit::store::of_user()?.resolve(spec)?,
            None => {}
        }
        let maps = past.maps.unwrap_or_default().total as usize;
        let make_plan = || mr_engine::plan(logic, spec, job, self.root.parent().unwrap_or(&self.root));
        // Most formats are cut by size alone, and then a map needs only its own files.
        let is_by_size = !placeholders.is_empty()
            && task.kind == TaskKind::Map
            && !mr_engine::is_in_total_order(logic, &spec.properties);
        let mut plan =
            is_by_size.then(|| make_plan().ok().filter(|plan| plan.splits.len() == maps)).flatten();
        if let Some(guessed) = plan.take() {
            let pieces = guessed.splits[map_of(&guessed, task, past)? as usize].pieces();
            self.fetch(pieces.filter_map(|(file, _)| placeholders.remove(&file.location)).collect())?;
            // Their content may show that they are cut in another way, as Parquet is.
            plan = make_plan().ok().filter(|plan| plan.splits == guessed.splits);
        }
        let plan = match plan {
            Some(plan) => plan,
            None => {
                self.fetch(placeholders.into_values().collect())?;
                make_plan()
                    .map_err(|error| anyhow!("cannot read the job's input on this machine: {error:#}"))?
            }
        };
        plan.apply_to(&mut spec.properties)?;
        let bytes: u64 = plan.splits.iter().map(Split::input_bytes).sum();
        if let Some(then) =
            past.culprit.as_ref().filter(|then| (then.input_bytes, maps) != (bytes, plan.splits.len()))
        {
            say(&format!(
                "warning: the input has changed from {} bytes in {} to {bytes} in {}, so the task may get other records",
                then.input_bytes,
                count(maps as u64, "map"),
                plan.splits.len()
            ));
        }
        Ok(plan)
    }

    /// Points the job at sparse files of the names and sizes of those in the store.
    fn make_placeholders(&self, store: &dyn FileSystem, spec: &mut JobSpec) -> Result<Placeholders> {
        let mut placeholders = Placeholders::new();
        for input in &mut spec.inputs {
            let Location::Store(pattern) = input else { continue };
            let matches = mr_storage::glob(store, pattern, ".")?;
            ensure!(!matches.is_empty(), "the input {} is no longer in the store", store::uri(pattern));
            for top in matches {
                for entry in mr_storage::walk(store, top, |entry| !is_hidden(entry.name()))? {
                    self.stop.check()?;
                    let path = mr_storage::join(&self.root, &entry.path);
                    if entry.kind == Kind::Folder {
                        fs::create_dir_all(&path)?;
                    } else if entry.kind == Kind::File {
                        self.write(&entry, |file| Ok(file.set_len(entry.len)?))?;
                        placeholders.insert(Location::File(path), entry);
                    }
                }
            }
            *input = Location::File(mr_storage::join(&self.root, pattern));
        }
        Ok(placeholders)
    }

    fn fetch(&self, entries: Vec<Entry>) -> Result<()> {
        let Some(store) = self.store.as_ref().filter(|_| !entries.is_empty()) else { return Ok(()) };
        let bytes = text::bytes(entries.iter().map(|entry| entry.len).sum());
        say(&format!("fetching {} ({bytes}) from the cluster's store", count(entries.len() as u64, "file")));
        entries.iter().try_for_each(|entry| {
            self.write(entry, |file| self.stop.copy(store.read(entry, 0..entry.len)?, file))
        })
    }

    fn write(&self, entry: &Entry, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
        let path = mr_storage::join(&self.root, &entry.path);
        let write = || {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            let mut file = File::create(&path)?;
            fill(&mut file)?;
            // So that a plan made before the content came still holds.
            anyhow::Ok(file.set_modified(SystemTime::UNIX_EPOCH)?)
        };
        write().with_context(|| format!("cannot copy {} into TMPDIR", store::uri(&entry.path)))
    }
}

/// The map's number in this plan. An edit of the input may have changed that of the one that failed.
pub(super) fn map_of(plan: &Plan, map: TaskId, past: &Progress) -> Result<u32> {
    let index = match past.culprit.as_ref().filter(|_| culprit(past) == Some(map)) {
        Some(culprit) => plan.splits.iter().position(|split| split.order == culprit.order),
        None => Some(map.index as usize).filter(|index| *index < plan.splits.len()),
    };
    Ok(index.with_context(|| no_such(map, plan.splits.len() as u64))? as u32)
}

pub(super) fn no_such(TaskId { kind, index }: TaskId, total: u64) -> String {
    format!("there is no {kind} {index}: the job has {}, numbered from 0", count(total, &kind.to_string()))
}
