//! Keeping the node's logs within their time and their room, and its cache within its own.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mr_core::properties::{DISK_CHECK_INTERVAL_MS, LOG_MAX_MB, LOG_RETAIN_SECONDS, Properties};
use mr_core::text;
use tracing::warn;

use crate::cache::Cache;
use crate::room::Room;
use crate::work_dir::WorkDir;

/// A log takes at least this much of the disk.
const BLOCK_BYTES: u64 = 4096;
const LARGE_LOG_BYTES: u64 = 1 << 20;
/// However many logs there are, looking at them takes no more than this share of a core.
const PAUSE_FOR_EACH_SECOND: u32 = 200;

pub struct Cleaner {
    work_dir: Arc<WorkDir>,
    interval: Duration,
    retention: Duration,
    room: Room,
}

impl Cleaner {
    pub fn new(work_dir: Arc<WorkDir>, properties: &Properties) -> Self {
        Self {
            work_dir,
            interval: Duration::from_millis(properties.get(&DISK_CHECK_INTERVAL_MS).into()),
            retention: Duration::from_secs(properties.get(&LOG_RETAIN_SECONDS).into()),
            room: Room::new(properties.get(&LOG_MAX_MB), properties),
        }
    }

    pub async fn run(self, cache: Arc<Cache>) {
        let this = Arc::new(self);
        loop {
            let (cleaner, cache, start) = (this.clone(), cache.clone(), Instant::now());
            let clean = move || {
                cache.trim();
                cleaner.clean()
            };
            let _ = tokio::task::spawn_blocking(clean).await;
            tokio::time::sleep(this.interval.max(start.elapsed() * PAUSE_FOR_EACH_SECOND)).await;
        }
    }

    /// The large logs go first, so that one job's do not cost the others their logs, and then the oldest.
    fn clean(&self) {
        self.work_dir.remove_old_logs(self.retention);
        let of_job = |job| {
            let folder = self.work_dir.logs(job);
            let logs = folder.list("").unwrap_or_default().into_iter();
            logs.map(move |(name, len)| (len.next_multiple_of(BLOCK_BYTES), folder.file(&name)))
        };
        let mut logs: Vec<(u64, PathBuf)> = self.work_dir.logged_jobs().flat_map(of_job).collect();
        let total = logs.iter().map(|(len, _)| len).sum();
        let room = self.room.bytes(total, mr_os::files::space(self.work_dir.root()).ok());
        if total <= room {
            return;
        }
        // The last goes first. A path starts with its job's id, and so with its age.
        logs.sort_by_cached_key(|(len, path)| {
            (if *len > LARGE_LOG_BYTES { *len } else { 0 }, Reverse(path.clone()))
        });
        let (mut left, mut removed) = (total, 0);
        while left > room
            && let Some((len, path)) = logs.pop()
        {
            (left, removed) = (left - len, removed + 1);
            if fs::remove_file(&path).is_ok() && len > BLOCK_BYTES {
                let note = format!(
                    "[mr removed this log of {}, as the node's logs were out of room]\n",
                    text::bytes(len)
                );
                let _ = File::create_new(&path).and_then(|mut file| file.write_all(note.as_bytes()));
            }
        }
        warn!(logs = removed, room_mb = room >> 20, "removed logs that were out of room");
    }
}

#[cfg(test)]
mod tests {
    use mr_core::ids::JobId;

    use super::*;

    #[test]
    fn the_largest_logs_give_way_and_leave_a_note() {
        let root = tempfile::tempdir().unwrap();
        let work_dir = Arc::new(WorkDir::open(root.path()).unwrap());
        let logs = work_dir.logs(JobId { cluster: 1, number: 1 });
        fs::create_dir(&logs.0).unwrap();
        for (name, len) in [("a", 300_000), ("b", 1_100_000), ("c", 5)] {
            fs::write(logs.file(name), vec![b'x'; len]).unwrap();
        }
        let cleaner = Cleaner::new(work_dir, &Properties::new([(LOG_MAX_MB.key(), "1")]).unwrap());
        cleaner.clean();
        assert!(fs::read_to_string(logs.file("b")).unwrap().starts_with("[mr removed this log"));
        assert_eq!(["a", "c"].map(|name| logs.file(name).metadata().unwrap().len()), [300_000, 5]);
    }
}
