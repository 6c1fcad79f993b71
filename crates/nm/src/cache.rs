//! The files, unpacked archives and programs of jobs that have ended, kept by their digest for later jobs.
//!
//! A copy is moved into a job's folder and back, so no two running jobs share one. It is used again only if it has not
//! changed: without `--run-as`, a task has the rights to change anything here. All of this blocks.

use std::collections::VecDeque;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::{fs, io};

use mr_core::properties::{CACHE_MAX_MB, Properties};
use mr_proto::JobFile;
use tokio::sync::OnceCell;
use uuid::Uuid;

use crate::fingerprint::{Fingerprint, change_time};
use crate::room::Room;
use crate::work_dir::remove_tree;

/// These bound its memory, and the time of a search.
const MAX_COPIES: usize = 10_000;
const MAX_ENTRIES: usize = 1_000_000;

pub struct Cache {
    folder: PathBuf,
    room: Room,
    /// The least recently used comes first.
    idle: Mutex<VecDeque<FileCopy>>,
}

/// A shipped file in its place, in the cache or in a job's folder.
pub struct FileCopy {
    digest: String,
    is_unpacked: bool,
    path: PathBuf,
    changed: (i64, i64),
    fingerprint: Fingerprint,
    /// Set once it has answered as a program that works here.
    pub checked: Arc<OnceCell<()>>,
}

impl FileCopy {
    /// For what has just been fetched to `path`.
    pub fn new(file: &JobFile, path: PathBuf) -> io::Result<Self> {
        let (changed, fingerprint) = (change_time(&path.symlink_metadata()?), Fingerprint::of(&path)?);
        Ok(Self {
            digest: file.digest.clone(),
            is_unpacked: file.unpack,
            path,
            changed,
            fingerprint,
            checked: Arc::default(),
        })
    }

    /// None, and nothing is left of it, if it has changed.
    fn move_to(mut self, path: PathBuf) -> Option<Self> {
        let changed = |path: &Path| path.symlink_metadata().ok().map(|entry| change_time(&entry));
        // A folder's time moves with any name that is added to it.
        let is_intact = (self.is_unpacked || changed(&self.path) == Some(self.changed))
            && self.fingerprint.restore(&self.path);
        if !is_intact || fs::rename(&self.path, &path).is_err() {
            remove_tree(&self.path);
            return None;
        }
        (self.changed, self.path) = (changed(&path)?, path);
        Some(self)
    }
}

impl Cache {
    pub fn new(folder: PathBuf, properties: &Properties) -> Self {
        Self { folder, room: Room::new(properties.get(&CACHE_MAX_MB), properties), idle: Mutex::default() }
    }

    /// Moves a copy of the file to `path`, if there is one.
    pub fn take(&self, file: &JobFile, path: &Path) -> Option<FileCopy> {
        let copy = {
            let mut idle = self.idle();
            let place = idle
                .iter()
                .rposition(|copy| copy.digest == file.digest && copy.is_unpacked == file.unpack)?;
            idle.remove(place)?
        };
        copy.move_to(path.into())
    }

    /// Takes these out of a job's folder, which has been renamed since they were put there.
    pub fn keep(&self, copies: Vec<FileCopy>, old_name: &Path, new_name: &Path) {
        for mut copy in copies {
            let Ok(within) = copy.path.strip_prefix(old_name) else { continue };
            copy.path = new_name.join(within);
            // It closes every copy to the tasks of other jobs.
            let _ = fs::DirBuilder::new().mode(mr_os::modes::OWNER).create(&self.folder);
            let kept = copy.move_to(self.folder.join(Uuid::new_v4().simple().to_string()));
            self.idle().extend(kept);
        }
        self.trim();
    }

    /// Removes what is over the limits.
    pub fn trim(&self) {
        let disk = mr_os::files::space(&self.folder).ok();
        let mut idle = self.idle();
        let room = self.room.bytes(idle.iter().map(|copy| copy.fingerprint.bytes).sum(), disk);
        let (mut kept, mut bytes, mut entries, mut surplus) = (VecDeque::new(), 0, 0, Vec::new());
        // One copy that is too large does not push the others out.
        for copy in idle.drain(..).rev() {
            let with_it = (bytes + copy.fingerprint.bytes, entries + copy.fingerprint.entries());
            if with_it.0 <= room && with_it.1 <= MAX_ENTRIES && kept.len() < MAX_COPIES && room > 0 {
                (bytes, entries) = with_it;
                kept.push_front(copy);
            } else {
                surplus.push(copy.path);
            }
        }
        *idle = kept;
        drop(idle);
        surplus.iter().for_each(|path| remove_tree(path));
    }

    fn idle(&self) -> MutexGuard<'_, VecDeque<FileCopy>> {
        self.idle.lock().expect("nothing panics under this lock")
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{File, Permissions};
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    struct Node {
        cache: Cache,
        job: PathBuf,
        _root: tempfile::TempDir,
    }

    impl Node {
        fn new(max_mb: &str) -> Self {
            let root = tempfile::tempdir().unwrap();
            let properties = Properties::new([(CACHE_MAX_MB.key(), max_mb)]).unwrap();
            Self {
                cache: Cache::new(root.path().join("cache"), &properties),
                job: root.path().join("job"),
                _root: root,
            }
        }

        /// Runs a job with one file or archive, whose `task` gets the path of a file. Tells whether the cache had it.
        fn run(&self, digest: &str, unpack: bool, len: usize, task: impl FnOnce(&Path)) -> bool {
            let (shipped, root) =
                (JobFile { digest: digest.into(), unpack, ..JobFile::default() }, self.job.join("x"));
            let file = if unpack { root.join("lib/file") } else { root.clone() };
            fs::create_dir(&self.job).unwrap();
            let cached = self.cache.take(&shipped, &root);
            let was_cached = cached.is_some();
            let copy = cached.unwrap_or_else(|| {
                fs::create_dir_all(file.parent().unwrap()).unwrap();
                fs::write(&file, vec![b'a'; len]).unwrap();
                FileCopy::new(&shipped, root.clone()).unwrap()
            });
            assert!(fs::read(&file).unwrap() == vec![b'a'; len]);
            assert_eq!(fs::read_dir(file.parent().unwrap()).unwrap().count(), 1);
            task(&file);
            self.cache.keep(vec![copy], &self.job, &self.job);
            remove_tree(&self.job);
            was_cached
        }
    }

    /// Keeps the size and the time of modification.
    fn forge(path: &Path) {
        let before = path.metadata().unwrap();
        while change_time(&path.metadata().unwrap()) == change_time(&before) {
            fs::write(path, "bbb").unwrap();
        }
        File::open(path).unwrap().set_modified(before.modified().unwrap()).unwrap();
    }

    #[test]
    fn no_job_finds_what_an_earlier_one_changed() {
        let changes: [fn(&Path); 4] = [
            forge,
            |path| fs::remove_file(path).unwrap(),
            |path| fs::set_permissions(path, Permissions::from_mode(0o400)).unwrap(),
            |path| fs::remove_file(path).and_then(|()| std::os::unix::fs::symlink("/", path)).unwrap(),
        ];
        for (change, unpack) in changes.into_iter().flat_map(|change| [(change, false), (change, true)]) {
            let node = Node::new("1");
            let only_read: fn(&Path) = |_| ();
            let runs = [only_read, change, only_read, only_read].map(|task| node.run("d", unpack, 3, task));
            assert_eq!(runs, [false, true, false, true]);
        }
    }

    #[test]
    fn no_job_finds_an_attribute_that_an_earlier_one_gave_a_folder() {
        let node = Node::new("1");
        let mark = |file: &Path| {
            let flags = rustix::fs::XattrFlags::empty();
            rustix::fs::setxattr(file.parent().unwrap(), "user.note", b"a", flags).unwrap();
        };
        assert_eq!([(); 2].map(|()| node.run("d", true, 3, mark)), [false, false]);
    }

    #[test]
    fn what_a_job_adds_to_an_archive_is_removed_and_the_rest_is_used_again() {
        let node = Node::new("1");
        let add = |file: &Path| fs::create_dir_all(file.with_file_name("__pycache__/more")).unwrap();
        assert_eq!([(); 2].map(|()| node.run("d", true, 3, add)), [false, true]);
        assert!(!node.run("d", false, 3, |_| ()), "a file that is not unpacked is another thing");
    }

    #[test]
    fn the_least_recently_used_go_first_and_one_that_is_too_large_goes_alone() {
        let node = Node::new("1");
        let fetched = "abacxab".chars().filter(|name| {
            !node.run(&name.to_string(), false, if *name == 'x' { 2 << 20 } else { 400 << 10 }, |_| ())
        });
        assert_eq!(fetched.collect::<String>(), "abcxb");
        assert_eq!(fs::read_dir(&node.cache.folder).unwrap().count(), 2);
    }
}
