//! What `mapred job` and `yarn` share: the cluster, if one is named, and Hadoop's layouts.

use std::process::ExitCode;

use anyhow::Result;
use mr_core::ids::JobId;
use mr_core::text::{one_line, printable};
use mr_os::output::{print, say};
use mr_proto::{JobReport, NodeReport};
use mr_submit::Cluster;

use super::generic::Generic;

/// Java's -1.
pub const FAILURE: u8 = 255;
/// Hadoop's word for what does not exist.
pub const UNAVAILABLE: &str = "N/A";

pub fn answer(text: impl std::fmt::Display) -> Result<ExitCode> {
    print(text).map(|()| ExitCode::SUCCESS)
}

pub fn web_address(job: &JobReport) -> String {
    if job.url.is_empty() { UNAVAILABLE.into() } else { job.url.clone() }
}

/// With no cluster named it contacts nothing, and has no jobs and no nodes.
pub struct OptionalCluster(pub Option<Cluster>);

impl OptionalCluster {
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
        cluster.kill_now(job, Some(&format!("{} ran `{command}`", cluster.user()))).await.map(drop)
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

/// A text of several lines, of which none can pass for a field of a report.
pub fn multiline_field(text: &str) -> String {
    printable(text.trim_end()).replace('\n', "\n\t\t> ")
}

/// Its name, its least width, and its cell for a row.
pub type Column<T> = (&'static str, usize, fn(&T) -> String);

/// The heading, the columns' names and the rows. Cells are right-aligned and joined by tabs.
pub fn table<T>(heading: &str, columns: &[Column<T>], rows: Vec<&T>) -> String {
    let line = |cell: &dyn Fn(&Column<T>) -> String| {
        let cells = columns.iter().map(|column| format!("{:>1$}", one_line(&cell(column)), column.1));
        cells.collect::<Vec<_>>().join("\t")
    };
    let head = format!("{heading}:{}\n{}", rows.len(), line(&|(name, ..)| name.to_string()));
    rows.iter().fold(head, |text, row| text + "\n" + &line(&|(.., cell)| cell(row)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_cell_is_whole_and_none_holds_a_tab() {
        let columns: [Column<[&str; 2]>; 2] = [("A", 5, |row| row[0].into()), ("B", 2, |row| row[1].into())];
        assert_eq!(table("Total", &columns, vec![&["a\tb", "longer"]]), "Total:1\n    A\t B\n a\\tb\tlonger");
    }
}
