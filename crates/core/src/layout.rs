//! The folders of one job on one machine, and how an NM tells a container about them.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::{env, fs, io};

use anyhow::{Context, Result};

use crate::ids::{AttemptId, ContainerId, JobId, NodeId};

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

/// What an NM tells a container, through its environment. The container's standard input is a pipe
/// that starts with the node's S3 variables, and that the NM holds open: at its end, the container
/// stops whatever it started and exits.
#[derive(Clone, Debug)]
pub struct ContainerEnv {
    pub container: ContainerId,
    pub node: NodeId,
    /// `HOST:PORT` of the RM for an AM, and of the AM for a task.
    pub parent: String,
    /// `HOST:PORT` of the RM.
    pub rm: String,
    /// Opens this job and the store.
    pub token: String,
    pub job_dir: JobDir,
    pub log_dir: LogDir,
}

impl ContainerEnv {
    /// Set in every container, and so in every process below one.
    pub const CONTAINER: &str = "MR_CONTAINER";
    /// With these two, `hadoop fs` in a task reaches the cluster's store. The task sets the second.
    pub const RM: &str = "MR_CONTAINER_RM";
    pub const TOKEN_FILE: &str = "MR_JOB_TOKEN_FILE";

    /// A container writes this byte to its stderr between two attempts. It is not kept.
    pub const NEXT_ATTEMPT: u8 = 0x1e;

    pub fn variables(&self) -> [(&'static str, OsString); 7] {
        [
            (Self::CONTAINER, self.container.to_string().into()),
            ("MR_NODE", self.node.address().into()),
            ("MR_PARENT", self.parent.clone().into()),
            (Self::RM, self.rm.clone().into()),
            ("MR_TOKEN", self.token.clone().into()),
            ("MR_JOB_DIR", self.job_dir.0.clone().into()),
            ("MR_LOG_DIR", self.log_dir.0.clone().into()),
        ]
    }

    /// Whether this process is a container other than its job's first, which has reached the job's storage by then.
    pub fn is_later_container() -> bool {
        Self::from_environment()
            .is_ok_and(|env| !env.container.is_master() || env.container.master_attempt > 1)
    }

    pub fn from_environment() -> Result<Self> {
        let text = |name: &str| env::var(name).with_context(|| format!("{name} is not set"));
        let path =
            |name: &str| env::var_os(name).map(PathBuf::from).with_context(|| format!("{name} is not set"));
        Ok(Self {
            container: text(Self::CONTAINER)?.parse()?,
            node: NodeId::new(&text("MR_NODE")?),
            parent: text("MR_PARENT")?,
            rm: text(Self::RM)?,
            token: text("MR_TOKEN")?,
            job_dir: JobDir(path("MR_JOB_DIR")?),
            log_dir: LogDir(path("MR_LOG_DIR")?),
        })
    }
}
