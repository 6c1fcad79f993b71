//! What is kept of ended local jobs, in the user's state folder: their logs and their recipes.

use std::fs;
use std::path::{Path, PathBuf};

use mr_core::ids::JobId;
use mr_core::layout::LogDir;

/// How many local jobs' logs are kept, and how many recipes. A job that has none does not count.
pub const KEPT_LOGS: usize = 50;

pub(crate) fn state_folder(name: &str) -> Option<PathBuf> {
    Some(dirs::state_dir().or_else(dirs::data_local_dir)?.join("mr").join(name))
}

/// Where a local job's task logs are, if it has any. None if the user has no home folder.
pub fn log_dir(job: JobId) -> Option<LogDir> {
    Some(LogDir(state_folder("logs")?.join(job.to_string())))
}

/// Failures are ignored: another client may be doing the same, and the next job tries again.
pub(crate) fn remove_old_jobs(root: &Path, current: JobId) {
    let entries = fs::read_dir(root).into_iter().flatten().flatten();
    let mut jobs: Vec<(JobId, PathBuf)> =
        entries.filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.path()))).collect();
    jobs.sort_by_key(|(job, _)| (*job == current, *job));
    for (_, path) in jobs.iter().rev().skip(KEPT_LOGS) {
        let _ = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_logs_and_the_current_ones_are_kept() {
        let root = tempfile::tempdir().unwrap();
        let job = |cluster| JobId { cluster, number: 1 };
        let folder = |cluster| root.path().join(job(cluster).to_string());
        let last = KEPT_LOGS as u64 + 2;
        (1..=last).for_each(|cluster| fs::create_dir(folder(cluster)).unwrap());
        fs::create_dir(root.path().join("other")).unwrap();
        remove_old_jobs(root.path(), job(1));
        assert_eq!((1..=last).filter(|cluster| !folder(*cluster).exists()).collect::<Vec<_>>(), [2, 3]);
        assert!(root.path().join("other").exists());
    }
}
