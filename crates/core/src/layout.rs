//! The folders of one job on one machine.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::{fs, io};

use crate::ids::{AttemptId, ContainerId, JobId};

/// A job's working folder on a node, or in the client for a local job. It goes when the job ends.
#[derive(Clone, Debug)]
pub struct JobDir(pub PathBuf);

impl JobDir {
    /// The shipped files, under their names. Each attempt's working folder links to them.
    pub fn files(&self) -> PathBuf {
        self.0.join("files")
    }

    /// Holds the job's own program, if it has one.
    pub fn program(&self) -> PathBuf {
        self.0.join("program")
    }

    pub fn maps(&self) -> PathBuf {
        self.0.join("maps")
    }

    pub fn map_output(&self, map: AttemptId) -> PathBuf {
        self.maps().join(map.to_string())
    }

    /// Made on demand by the container, and removed by the NM when it ends.
    pub fn scratch(&self, container: ContainerId) -> PathBuf {
        self.0.join(container.to_string())
    }
}

/// A job's logs on one machine, which outlive the job. There is one for each container, and one for
/// each attempt that wrote to stderr, in every mode.
#[derive(Clone, Debug)]
pub struct LogDir(pub PathBuf);

impl LogDir {
    pub fn container(&self, container: ContainerId) -> PathBuf {
        self.file(&container.to_string())
    }

    pub fn attempt(&self, job: JobId, attempt: AttemptId) -> PathBuf {
        self.file(&attempt.name(job))
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// The names and sizes of the logs that are not empty and whose name contains `filter`, by name.
    pub fn list(&self, filter: &str) -> io::Result<Vec<(String, u64)>> {
        let entries = match fs::read_dir(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut logs: Vec<_> = entries
            .flatten()
            .filter_map(|entry| {
                // A task can make anything here, and a link could lead to a file that it may not read.
                let file = entry.metadata().ok().filter(|file| file.is_file() && file.nlink() == 1)?;
                Some((entry.file_name().into_string().ok()?, file.len()))
            })
            .filter(|(name, len)| *len > 0 && name.contains(filter))
            .collect();
        logs.sort();
        Ok(logs)
    }
}

/// The variables, new and old, in which a task's commands find the folder for their side files.
pub const SIDE_FILES_VARIABLES: [&str; 2] = ["mapreduce_task_output_dir", "mapred_work_output_dir"];
