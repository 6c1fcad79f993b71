//! What `mapred job` and `yarn` share: the cluster, if one is named, and Hadoop's layouts.

use std::process::ExitCode;

use anyhow::Result;
use mr_core::ids::JobId;
use mr_core::text::one_line;
use mr_os::output::{print, say};
use mr_os::process::fail;
use mr_proto::{JobReport, NodeReport};
use mr_submit::Cluster;

use super::Generic;

/// Java's -1.
const FAILURE: u8 = 255;
/// Hadoop's word for what does not exist.
pub const UNAVAILABLE: &str = "N/A";

pub fn exit(outcome: Result<ExitCode>) -> ExitCode {
    outcome.unwrap_or_else(|error| fail(&error, FAILURE))
}

pub fn answer(text: impl std::fmt::Display) -> Result<ExitCode> {
    print(text).map(|()| ExitCode::SUCCESS)
}

pub fn web_address(job: &JobReport) -> String {
    if job.url.is_empty() { UNAVAILABLE.into() } else { job.url.clone() }
}

/// With no cluster named it contacts nothing, and has no jobs and no nodes.
pub struct Source(pub Option<Cluster>);

impl Source {
    pub async fn open(generic: &Generic) -> Result<Self> {
        let Some(rm) = generic.flags.locate_if_named()? else { return Ok(Self(None)) };
        Ok(Self(Some(Cluster::connect(&rm).await?)))
    }

    pub async fn jobs(&self) -> Result<Vec<JobReport>> {
        let Some(cluster) = &self.0 else { return Ok(Vec::new()) };
        cluster.jobs().await
    }

    pub async fn nodes(&self) -> Result<Vec<NodeReport>> {
        let Some(cluster) = &self.0 else { return Ok(Vec::new()) };
        cluster.nodes().await
    }

    pub async fn find(&self, job: JobId) -> Result<Option<JobReport>> {
        let Some(cluster) = &self.0 else { return Ok(None) };
        cluster.find(job).await
    }

    /// Returns once the job has ended.
    pub async fn kill(&self, job: JobId, command: &str) -> Result<()> {
        let Some(cluster) = &self.0 else { return Ok(()) };
        cluster.kill_now(job, Some(&format!("{} ran `{command}`", mr_os::process::user()))).await.map(drop)
    }

    /// Prints Hadoop's line for an unknown id where scripts look for it, and a hint beside it.
    pub fn unknown(&self, line: &str) -> Result<ExitCode> {
        print(one_line(line))?;
        say(&match &self.0 {
            Some(cluster) => format!("hint: asked the RM at {}, which knows no local job", cluster.rm().address),
            None => "hint: no cluster is named, as by MR_RM; a local job is known only to the command that runs it".into(),
        });
        Ok(FAILURE.into())
    }
}

/// The heading, the columns' names and the rows. Cells are right-aligned and joined by tabs.
pub fn table<const N: usize>(heading: &str, columns: [(&str, usize); N], rows: Vec<[String; N]>) -> String {
    let total = format!("{heading}:{}", rows.len());
    let lines = [columns.map(|(name, _)| name.into())].into_iter().chain(rows).map(|row| {
        let cells = row.iter().zip(columns).map(|(cell, (_, width))| format!("{:>width$}", one_line(cell)));
        cells.collect::<Vec<_>>().join("\t")
    });
    lines.fold(total, |text, line| text + "\n" + &line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_cell_is_whole_and_none_holds_a_tab() {
        let rows = vec![["a\tb".into(), "longer".into()]];
        assert_eq!(table("Total", [("A", 5), ("B", 2)], rows), "Total:1\n    A\t B\n a\\tb\tlonger");
    }
}
