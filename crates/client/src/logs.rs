//! `logs`: a job's logs, from this machine for a local job and through the RM otherwise.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::ops::ControlFlow::{self, Continue};

use anyhow::{Context, Result, anyhow};
use mr_command::{Console, Failure, RmFlags};
use mr_core::ids::{ContainerId, JobId, TaskId, TaskKind};
use mr_core::layout::LogDir;
use mr_core::text::{one_line, printable};
use mr_os::output::{say, stream};
use mr_proto::{JobState, LogChunk};
use mr_submit::{Cluster, KEPT_LOGS, Observer, log_dir};

/// With `--json`, a longer line comes in pieces.
const MAX_LINE_BYTES: usize = 1 << 20;

#[derive(clap::Args, Debug)]
pub struct LogsFlags {
    /// The job's id
    job: JobId,
    /// The number in `--task map 3`
    #[arg(hide = true, requires = "task")]
    number: Option<u32>,
    /// Only these logs: `m3`, `r0`, `maps`, `reduces`, `am`, or a task, attempt or container id
    #[arg(long)]
    task: Option<String>,
    /// Go on until the job ends
    #[arg(short, long)]
    follow: bool,
    /// Print one JSON object for each line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    rm: RmFlags,
}

/// Which of a job's logs are wanted.
#[derive(Debug)]
enum LogFilter {
    Masters,
    Containing(String),
    EndingIn(String),
}

impl LogFilter {
    fn parse(typed: &str) -> Option<Self> {
        let typed = typed.trim().to_ascii_lowercase();
        if typed == "am" {
            return Some(Self::Masters);
        } else if let Ok(container) = typed.parse::<ContainerId>() {
            return Some(Self::EndingIn(container.to_string()));
        }
        let (job, task) = match typed.splitn(4, '_').collect::<Vec<_>>()[..] {
            ["task" | "attempt", cluster, number, task] => (format!("_{cluster}_{number}"), task),
            _ => (String::new(), typed.as_str()),
        };
        let (kind, numbers) =
            task.split_at(task.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(task.len()));
        let kind = match kind {
            "m" | "map" | "maps" | "mapper" => TaskKind::Map,
            "r" | "reduce" | "reduces" | "reducer" => TaskKind::Reduce,
            _ => return None,
        };
        let numbers = numbers.split([' ', '_', '-', ':', '.']).filter(|number| !number.is_empty());
        match numbers.map(|number| number.parse().ok()).collect::<Option<Vec<u32>>>()?[..] {
            [] => Some(Self::Containing(format!("{job}_{}_", kind.letter()))),
            [index] => Some(Self::Containing(format!("{job}_{}_", TaskId { kind, index }))),
            [index, number] => {
                Some(Self::EndingIn(format!("{job}_{}", TaskId { kind, index }.attempt(number))))
            }
            _ => None,
        }
    }

    /// What every wanted name contains, so that the RM can leave most others out.
    fn filter(&self) -> String {
        match self {
            Self::Masters => format!("_{:06}", ContainerId::MASTER),
            Self::Containing(part) | Self::EndingIn(part) => part.clone(),
        }
    }

    fn matches(&self, name: &str) -> bool {
        match self {
            Self::Masters => name.parse().is_ok_and(ContainerId::is_master),
            Self::Containing(part) => name.contains(part),
            Self::EndingIn(end) => name.ends_with(end),
        }
    }
}

/// A terminal gets nothing that could drive it, and a pipe gets every byte.
pub fn shown(data: &[u8], for_terminal: bool) -> Vec<u8> {
    if for_terminal { printable(&String::from_utf8_lossy(data)).into() } else { data.into() }
}

pub fn no_such_logs(job: JobId) -> String {
    format!("{job} has no such logs: a task or AM has one once it writes to stderr")
}

/// Puts a heading above each run of pieces of one log.
#[derive(Default)]
struct Headings {
    for_terminal: bool,
    current: Option<String>,
    is_mid_line: bool,
}

impl Headings {
    fn render(&mut self, name: &str, node: &str, data: &[u8]) -> Vec<u8> {
        let mut text = Vec::new();
        if self.current.as_deref() != Some(name) {
            let place = if node.is_empty() { String::new() } else { format!(" on {node}") };
            let line_end = if self.is_mid_line { "\n" } else { "" };
            text.extend(format!("{line_end}==> {} <==\n", one_line(&format!("{name}{place}"))).bytes());
            self.current = Some(name.into());
        }
        self.is_mid_line = !data.ends_with(b"\n");
        text.extend(shown(data, self.for_terminal));
        text
    }
}

/// Turns pieces of logs into one JSON object for each line.
#[derive(Default)]
struct JsonLines {
    /// By log and node.
    unfinished: BTreeMap<(String, String), Vec<u8>>,
}

impl JsonLines {
    fn render(&mut self, name: &str, node: &str, data: &[u8]) -> Vec<u8> {
        let line = self.unfinished.entry((name.into(), node.into())).or_default();
        let mut text = String::new();
        for piece in data.split_inclusive(|byte| *byte == b'\n') {
            line.extend(piece);
            if line.pop_if(|byte| *byte == b'\n').is_some() || line.len() >= MAX_LINE_BYTES {
                text += &json_line(name, node, &std::mem::take(line));
            }
        }
        text.into()
    }

    /// The last lines that had no line feed.
    fn finish(self) -> String {
        let rests = self.unfinished.iter().filter(|(_, line)| !line.is_empty());
        rests.map(|((name, node), line)| json_line(name, node, line)).collect()
    }
}

fn json_line(name: &str, node: &str, line: &[u8]) -> String {
    let node = Some(node).filter(|node| !node.is_empty());
    format!("{}\n", serde_json::json!({ "log": name, "node": node, "text": String::from_utf8_lossy(line) }))
}

pub async fn run(flags: &LogsFlags) -> Result<(), Failure> {
    let number = flags.number.map(|number| format!(" {number}")).unwrap_or_default();
    let wanted = match &flags.task {
        None => LogFilter::Containing(String::new()),
        Some(task) => LogFilter::parse(&format!("{task}{number}")).ok_or_else(|| {
            Failure::Usage(anyhow!(
                "--task {task:?} names no task\n\
                 hint: write m3 for map 3, r0 for reduce 0, am, or a task, attempt or container id"
            ))
        })?,
    };
    let mut headings = Headings { for_terminal: io::stdout().is_terminal(), ..Headings::default() };
    let mut json = JsonLines::default();
    let show = |LogChunk { name, node, data, .. }| match wanted.matches(&name) {
        true if flags.json => stream(json.render(&name, &node, &data)),
        true => stream(headings.render(&name, &node, &data)),
        false => Ok(Continue(())),
    };
    let mut waiting_for = None;
    if let Some(folder) = local_folder(flags.job) {
        read_local(&folder, &wanted.filter(), show)?;
        if flags.follow {
            say(&format!(
                "a local job cannot be followed with --follow; its logs are the files in {:?}",
                folder.0
            ));
        }
    } else {
        let rm = flags.rm.locate().map_err(Failure::Usage)?;
        let cluster = Cluster::connect(&rm).await.map_err(|error| {
            anyhow!("{error:#}\nhint: a local job has logs only if a task wrote to stderr, and {KEPT_LOGS} jobs' are kept")
        })?;
        let console = Console::new(true);
        let follow = flags.follow.then_some(&console as &dyn Observer);
        cluster.logs(flags.job, &wanted.filter(), follow, show).await?;
        let report = cluster.status(flags.job).await?;
        waiting_for = (report.state() == JobState::Waiting).then_some(report.waiting_for);
    }
    if headings.current.is_none() && json.unfinished.is_empty() {
        say(&match waiting_for {
            Some(what) => format!("{} has not started: it is waiting for {what}", flags.job),
            None => no_such_logs(flags.job),
        });
    }
    Ok(stream(json.finish()).map(drop)?)
}

/// None unless the job ran on this machine and left logs.
pub fn local_folder(job: JobId) -> Option<LogDir> {
    log_dir(job).filter(|folder| folder.0.is_dir())
}

/// Gives the pieces that a node would.
pub fn read_local(
    folder: &LogDir,
    filter: &str,
    mut show: impl FnMut(LogChunk) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let mut buffer = vec![0; mr_rpc::CHUNK_BYTES];
    let mut read = || {
        for (name, log_len) in folder.list(filter)? {
            let mut file = File::open(folder.file(&name))?.take(log_len);
            while let len @ 1.. = file.read(&mut buffer)? {
                let data = buffer[..len].into();
                if show(LogChunk { name: name.clone(), node: String::new(), data, log_len })?.is_break() {
                    return Ok(());
                }
            }
        }
        anyhow::Ok(())
    };
    read().with_context(|| format!("cannot show the logs in {:?}", folder.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMES: [&str; 6] = [
        "container_7_0001_01_000001",
        "container_7_0001_01_000003",
        "attempt_7_0001_m_000001_0",
        "attempt_7_0001_m_000003_1",
        "attempt_7_0001_m_000003_10",
        "attempt_7_0001_r_000003_0",
    ];

    fn chosen(typed: &str) -> Vec<usize> {
        let wanted = LogFilter::parse(typed).unwrap();
        (0..NAMES.len())
            .filter(|at| NAMES[*at].contains(&wanted.filter()) && wanted.matches(NAMES[*at]))
            .collect()
    }

    #[test]
    fn a_task_is_named_as_users_would() {
        for typed in ["m_000003", "m3", "M3", "map 3", "map-3", "task_7_0001_m_000003"] {
            assert_eq!(chosen(typed), [3, 4], "{typed}");
        }
        assert_eq!(
            ["am", NAMES[1], NAMES[3], "m_000003_1", "reduce 3"].map(chosen),
            [[0], [1], [3], [3], [5]]
        );
        assert_eq!(chosen("maps"), [2, 3, 4]);
        assert_eq!(chosen("task_7_0002_m_000003"), [0; 0]);
    }

    #[test]
    fn other_words_name_no_task() {
        for typed in ["", "3", "x3", "m3x", "m_1_2_3", "container_1"] {
            assert!(LogFilter::parse(typed).is_none(), "{typed}");
        }
    }

    #[test]
    fn each_log_gets_a_heading_on_a_line_of_its_own() {
        let mut headings = Headings { for_terminal: true, ..Headings::default() };
        let text = [
            headings.render("a", "", b"x"),
            headings.render("a", "", b"\x1b"),
            headings.render("b", "n", b"y\n"),
        ];
        assert_eq!(text.concat(), b"==> a <==\nx\\u{1b}\n==> b on n <==\ny\n");
    }

    #[test]
    fn json_has_whole_lines_however_the_pieces_fall() {
        let mut json = JsonLines::default();
        let text =
            [json.render("a", "", b"\xc3"), json.render("b", "n", b"y\nz"), json.render("a", "", b"\xa9\n")];
        assert_eq!(
            (String::from_utf8(text.concat()).unwrap() + &json.finish()).lines().collect::<Vec<_>>(),
            [
                r#"{"log":"b","node":"n","text":"y"}"#,
                r#"{"log":"a","node":null,"text":"é"}"#,
                r#"{"log":"b","node":"n","text":"z"}"#
            ]
        );
    }
}
