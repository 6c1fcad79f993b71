//! Names of jobs, tasks, attempts, containers and nodes, spelled as Hadoop spells them.

use std::fmt::{self, Display, Formatter};
use std::str::FromStr;
use std::sync::Arc;

/// Text that is not the id it should be.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a valid id: it should read like {example}")]
pub struct BadId {
    text: String,
    example: &'static str,
}

/// `job_1766678400000_0001`: when the RM started, and a serial number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId {
    pub cluster: u64,
    pub number: u32,
}

impl Display for JobId {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "job_{}_{:04}", self.cluster, self.number)
    }
}

impl FromStr for JobId {
    type Err = BadId;

    fn from_str(text: &str) -> Result<Self, BadId> {
        let parse = || match text.split('_').collect::<Vec<_>>()[..] {
            ["job" | "application", cluster, number] => job_from_parts(cluster, number),
            _ => None,
        };
        parse().ok_or_else(|| BadId { text: text.into(), example: "job_1766678400000_0001" })
    }
}

fn job_from_parts(cluster: &str, number: &str) -> Option<JobId> {
    Some(JobId { cluster: cluster.parse().ok()?, number: number.parse().ok()? })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TaskKind {
    Map,
    Reduce,
}

impl TaskKind {
    pub const BOTH: [Self; 2] = [Self::Map, Self::Reduce];

    pub fn letter(self) -> char {
        match self {
            Self::Map => 'm',
            Self::Reduce => 'r',
        }
    }
}

impl Display for TaskKind {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Map => "map",
            Self::Reduce => "reduce",
        })
    }
}

/// A task within its job. Displays as `m_000003`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId {
    pub kind: TaskKind,
    pub index: u32,
}

impl TaskId {
    pub fn map(index: u32) -> Self {
        Self { kind: TaskKind::Map, index }
    }

    pub fn reduce(index: u32) -> Self {
        Self { kind: TaskKind::Reduce, index }
    }

    pub fn attempt(self, number: u32) -> AttemptId {
        AttemptId { task: self, number }
    }

    /// `task_1766678400000_0001_m_000003`.
    pub fn name(self, job: JobId) -> String {
        format!("task_{}_{:04}_{self}", job.cluster, job.number)
    }
}

impl Display for TaskId {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{:06}", self.kind.letter(), self.index)
    }
}

/// One try at a task. Displays as `m_000003_0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttemptId {
    pub task: TaskId,
    pub number: u32,
}

impl AttemptId {
    /// `attempt_1766678400000_0001_m_000003_0`.
    pub fn name(self, job: JobId) -> String {
        format!("attempt_{}_{:04}_{self}", job.cluster, job.number)
    }
}

impl Display for AttemptId {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}", self.task, self.number)
    }
}

/// `container_1766678400000_0001_01_000002`. The AM numbers the containers that it asks for, so a
/// request can be repeated safely and ids never collide across restarts of the RM.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ContainerId {
    pub job: JobId,
    /// Which of the job's AMs owns it, from 1.
    pub master_attempt: u32,
    pub number: u32,
}

impl ContainerId {
    /// The AM's own container. Task containers count up from the next number.
    pub const MASTER: u32 = 1;

    pub fn master(job: JobId, master_attempt: u32) -> Self {
        Self { job, master_attempt, number: Self::MASTER }
    }

    pub fn is_master(self) -> bool {
        self.number == Self::MASTER
    }

    /// Another container of the same AM.
    pub fn sibling(self, number: u32) -> Self {
        Self { number, ..self }
    }
}

impl Display for ContainerId {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { job, master_attempt, number } = self;
        write!(f, "container_{}_{:04}_{master_attempt:02}_{number:06}", job.cluster, job.number)
    }
}

impl FromStr for ContainerId {
    type Err = BadId;

    fn from_str(text: &str) -> Result<Self, BadId> {
        let parse = || match text.split('_').collect::<Vec<_>>()[..] {
            ["container", cluster, job, master_attempt, number] => Some(Self {
                job: job_from_parts(cluster, job)?,
                master_attempt: master_attempt.parse().ok()?,
                number: number.parse().ok()?,
            }),
            _ => None,
        };
        parse().ok_or_else(|| BadId { text: text.into(), example: "container_1766678400000_0001_01_000002" })
    }
}

/// A node is named by the `HOST:PORT` at which it serves map output and logs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(Arc<str>);

impl NodeId {
    pub fn new(address: &str) -> Self {
        Self(address.into())
    }

    pub fn address(&self) -> &str {
        &self.0
    }

    /// In lower case, with no port and no brackets.
    pub fn host(&self) -> String {
        self.0
            .rsplit_once(':')
            .map_or(&*self.0, |(host, _)| host)
            .trim_matches(['[', ']'])
            .to_ascii_lowercase()
    }
}

impl Display for NodeId {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const JOB: JobId = JobId { cluster: 1766678400000, number: 1 };

    #[test]
    fn ids_are_spelled_as_in_hadoop_and_parse_back() {
        let container = ContainerId::master(JOB, 2).sibling(17);
        assert_eq!(JOB.to_string(), "job_1766678400000_0001");
        assert_eq!(TaskId::map(3).attempt(1).name(JOB), "attempt_1766678400000_0001_m_000003_1");
        assert_eq!(TaskId::reduce(0).name(JOB), "task_1766678400000_0001_r_000000");
        assert_eq!(container.to_string(), "container_1766678400000_0001_02_000017");
        assert_eq!(container.to_string().parse(), Ok(container));
        assert_eq!("application_1766678400000_0001".parse(), Ok(JOB));
    }

    #[test]
    fn other_text_is_no_id() {
        for text in ["", "job_1", "job_1_2_3", "job_../_1", "task_1_2"] {
            assert!(text.parse::<JobId>().is_err(), "{text}");
        }
    }
}
