//! `yarn logs` and `mapred job -logs`. An attempt's log is `stderr`, and a container's own is `syslog`.

use std::collections::HashMap;
use std::io::{self, IsTerminal};
use std::ops::ControlFlow::Continue;
use std::ops::Range;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use mr_core::ids::{AttemptId, ContainerId, JobId};
use mr_core::text::one_line;
use mr_os::output::{say, stream};
use mr_proto::LogChunk;
use mr_proto::event::Subject;
use mr_submit::Cluster;
use regex::Regex;

use super::generic::Generic;
use super::jobs::OptionalCluster;
use crate::logs::{local_folder, no_such_logs, read_local, shown};

#[derive(clap::Args, Default)]
#[command(about = None, long_about = None)]
pub struct Selection {
    /// Only this container's logs
    #[arg(long = "containerId", value_name = "ID")]
    pub container: Option<ContainerId>,
    /// Only these: stderr (from tasks), syslog (from mr itself), a regular expression, or ALL
    #[arg(long = "log_files", aliases = ["logFiles", "log_files_pattern"], value_name = "NAMES", value_delimiter = ',', num_args = 1..)]
    pub files: Vec<Regex>,
    /// Only the first N bytes of each log, or with -N the last
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub size: Option<i64>,
    /// Has no effect, since a job's id is enough to find it
    #[arg(long = "appOwner", value_name = "USER")]
    pub _owner: Option<String>,
    #[arg(skip)]
    pub attempt: Option<String>,
}

impl Selection {
    fn has(&self, name: &str, container: &str, file: &str) -> bool {
        self.container.is_none_or(|wanted| wanted.to_string() == container)
            && self.attempt.as_ref().is_none_or(|wanted| wanted == name)
            && (self.files.is_empty()
                || self.files.iter().any(|wanted| wanted.as_str() == "ALL" || wanted.is_match(file)))
    }

    fn part(&self, len: u64) -> Range<u64> {
        match self.size {
            None => 0..len,
            Some(size @ 0..) => 0..len.min(size.unsigned_abs()),
            Some(size) => len.saturating_sub(size.unsigned_abs())..len,
        }
    }
}

/// Frames logs whose pieces come in order, one log after another.
struct Framer<'a> {
    selection: &'a Selection,
    /// By attempt. A local job has none.
    containers: HashMap<String, String>,
    for_terminal: bool,
    /// The log of the last piece, and how much of it has come.
    current: (String, u64),
    has_shown: bool,
}

impl Framer<'_> {
    fn render(&mut self, LogChunk { name, node, data, log_len }: LogChunk) -> Vec<u8> {
        let is_attempt = name.parse::<ContainerId>().is_err();
        let file = if is_attempt { "stderr" } else { "syslog" };
        let container = self.containers.get(&name).unwrap_or(&name);
        let mut text = Vec::new();
        if !self.selection.has(&name, container, file) {
            return text;
        }
        if self.current.0 != name {
            let node = if node.is_empty() { "localhost" } else { &node };
            let attempt =
                if is_attempt { format!("TaskAttempt:{}\n", one_line(&name)) } else { String::new() };
            let place = one_line(&format!("Container: {container} on {node}"));
            text.extend(
                format!("{place}\n{attempt}LogType:{file}\nLogLength:{log_len}\nLogContents:\n").bytes(),
            );
            (self.current, self.has_shown) = ((name, 0), true);
        }
        let (start, end) = (self.current.1, self.current.1 + data.len() as u64);
        let part = self.selection.part(log_len);
        let [from, to] = [part.start, part.end].map(|at| (at.clamp(start, end) - start) as usize);
        text.extend(shown(&data[from..to], self.for_terminal));
        self.current.1 = end;
        if end == log_len {
            text.extend(format!("\nEnd of LogType:{file}\n\n").bytes());
        }
        text
    }
}

/// `unknown` is the line for a job that nobody knows.
pub async fn show(generic: &Generic, job: JobId, selection: &Selection, unknown: &str) -> Result<ExitCode> {
    let for_terminal = io::stdout().is_terminal();
    let mut framer = Framer {
        selection,
        containers: HashMap::new(),
        for_terminal,
        current: Default::default(),
        has_shown: false,
    };
    let filter = selection.attempt.as_deref().unwrap_or_default();
    if let Some(folder) = local_folder(job) {
        read_local(&folder, filter, |chunk| stream(framer.render(chunk)))?;
    } else {
        let source = OptionalCluster::open(generic).await?;
        let (Some(cluster), Some(_)) = (&source.0, source.find(job).await?) else {
            return source.unknown(unknown);
        };
        framer.containers = containers(cluster, job).await?;
        cluster.logs(job, filter, None, |chunk| stream(framer.render(chunk))).await?;
    }
    if !framer.has_shown {
        let is_known = |wanted: ContainerId| {
            wanted.job == job
                && (wanted.is_master() || framer.containers.values().any(|id| *id == wanted.to_string()))
        };
        ensure!(
            selection.container.is_none_or(is_known),
            "{job} has run nothing in that container\nhint: leave -containerId out to see all its logs"
        );
        say(&no_such_logs(job));
    }
    Ok(ExitCode::SUCCESS)
}

/// Where each attempt ran. One that had no container of its own ran in its AM's.
async fn containers(cluster: &Cluster, job: JobId) -> Result<HashMap<String, String>> {
    let (mut containers, mut master) = (HashMap::new(), String::new());
    let note = |events: &[mr_proto::Event]| {
        for event in events {
            match &event.subject {
                Some(Subject::Task(change)) if change.state() == mr_proto::TaskState::Assigned => {
                    let container = if event.container.is_empty() { &master } else { &event.container };
                    let attempt = AttemptId::from(change.attempt.unwrap_or_default());
                    containers.insert(attempt.name(job), container.clone());
                }
                Some(Subject::Job(what)) if what == "started" => master.clone_from(&event.container),
                _ => {}
            }
        }
        Ok(Continue(()))
    };
    cluster.events(job, None, note).await?;
    Ok(containers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_cuts_across_pieces() {
        for (size, shown) in
            [(None, "abcde"), (Some(3), "abc"), (Some(-4), "bcde"), (Some(0), ""), (Some(i64::MIN), "abcde")]
        {
            let selection = Selection { size, ..Selection::default() };
            let mut framer = Framer {
                selection: &selection,
                containers: [("a".into(), "c".into())].into(),
                for_terminal: false,
                current: Default::default(),
                has_shown: false,
            };
            let text = ["ab", "cd", "e"].map(|data| {
                framer.render(LogChunk {
                    name: "a".into(),
                    node: "n:1".into(),
                    data: data.into(),
                    log_len: 5,
                })
            });
            assert_eq!(
                String::from_utf8(text.concat()).unwrap(),
                format!(
                    "Container: c on n:1\nTaskAttempt:a\nLogType:stderr\nLogLength:5\nLogContents:\n{shown}\nEnd of LogType:stderr\n\n"
                )
            );
        }
    }
}
