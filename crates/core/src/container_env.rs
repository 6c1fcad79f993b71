//! What an NM tells a container through its variables.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::ids::{ContainerId, NodeId};
use crate::layout::{JobDir, LogDir};

/// It holds a job's token in a container, and the cluster's or a user's elsewhere. No child of a task gets it.
pub const TOKEN_VARIABLE: &str = "MR_TOKEN";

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
            (TOKEN_VARIABLE, self.token.clone().into()),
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
            token: text(TOKEN_VARIABLE)?,
            job_dir: JobDir(path("MR_JOB_DIR")?),
            log_dir: LogDir(path("MR_LOG_DIR")?),
        })
    }
}
