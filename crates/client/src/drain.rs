//! `drain`: taking a node out of use without harm to a job.

use std::time::Duration;

use anyhow::{Result, ensure};
use mr_command::{Console, RmFlags};
use mr_core::text::{count, one_line};
use mr_os::output::say;
use mr_proto::{DrainRequest, NodeReport, NodeState};
use mr_submit::Cluster;

const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args, Debug)]
pub struct DrainFlags {
    /// The node's id, as `nodes` shows it
    node: String,
    /// Put the node back to work
    #[arg(long)]
    undo: bool,
    /// Let the drain end with this run of the node, as for a machine that is about to go
    #[arg(long, conflicts_with = "undo")]
    until_restart: bool,
    /// Return at once, while the node drains
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    pub rm: RmFlags,
}

pub async fn run(cluster: &Cluster, flags: &DrainFlags) -> Result<()> {
    let request =
        DrainRequest { node: flags.node.trim().into(), undo: flags.undo, until_restart: flags.until_restart };
    let mut node = cluster.drain(request.clone()).await?;
    let name = one_line(&node.id);
    if flags.undo {
        say(&format!("{name} is no longer draining"));
        return Ok(());
    }
    let (console, mut said) = (Console::new(true), String::new());
    while let Some(work) = work_on(&node) {
        if work != said {
            say(&format!("{name} is draining: waiting for {work}"));
            said = work;
        }
        if flags.no_wait {
            return Ok(());
        }
        tokio::time::sleep(POLL).await;
        let now = cluster.nodes_with_retries(&console).await?.into_iter().find(|other| other.id == node.id);
        let Some(now) = now.filter(|now| now.state() != NodeState::Lost) else {
            say(&format!("{name} has gone before it was drained; its work is done again elsewhere"));
            return Ok(());
        };
        // An RM that has restarted does not know of such a drain.
        let now = if flags.until_restart && now.state() != NodeState::Draining {
            cluster.drain(request.clone()).await?
        } else {
            now
        };
        ensure!(
            now.state() == NodeState::Draining,
            "{name} is no longer draining: someone has undone that\nhint: drain it again"
        );
        node = now;
    }
    say(&format!("{name} is drained, and may be stopped"));
    Ok(())
}

fn work_on(node: &NodeReport) -> Option<String> {
    let jobs = count(node.jobs.into(), "running job");
    match (node.containers, node.jobs) {
        (0, 0) => None,
        (0, _) => Some(format!("{jobs} that may need map output from it")),
        (containers, 0) => Some(count(containers.into(), "container")),
        (containers, _) => Some(format!("{} and {jobs}", count(containers.into(), "container"))),
    }
}
