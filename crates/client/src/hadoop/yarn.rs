//! `yarn application`, `yarn node`, and the options of `yarn logs`.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use chrono::DateTime;
use clap::{ArgGroup, Parser};
use mr_core::ids::JobId;
use mr_core::text::one_line;
use mr_os::output::print;
use mr_proto::yarn::{APPLICATION_STATES, APPLICATION_TYPE, NODE_STATES};
use mr_proto::{JobReport, NodeReport};

use super::generic::Generic;
use super::jobs::{Column, OptionalCluster, UNAVAILABLE, answer, multiline_field, table, web_address};
use super::yarn_logs::{self, Selection};

const APPLICATION_COLUMNS: &[Column<JobReport>] = &[
    ("Application-Id", 30, JobReport::application_id),
    ("Application-Name", 20, |job| job.name.clone()),
    ("Application-Type", 20, |_| APPLICATION_TYPE.into()),
    ("User", 10, |job| job.user.clone()),
    ("Queue", 10, |job| job.queue.clone()),
    ("State", 18, |job| job.yarn_state().into()),
    ("Final-State", 18, |job| job.final_status().into()),
    ("Progress", 15, percent),
    ("Tracking-URL", 35, web_address),
];
const NODE_COLUMNS: &[Column<NodeReport>] = &[
    ("Node-Id", 16, |node| node.id.clone()),
    ("Node-State", 15, |node| node.state().yarn_name().into()),
    ("Node-Http-Address", 17, |_| UNAVAILABLE.into()),
    ("Number-of-Running-Containers", 28, |node| node.containers.to_string()),
];

#[derive(Parser)]
#[command(name = "yarn", rename_all = "lower", after_help = "Options may begin with one dash or two.")]
enum Command {
    /// List, describe or kill jobs
    #[command(alias = "app", group = ArgGroup::new("action").required(true).args(["list", "status", "kill"]))]
    Application {
        #[arg(long)]
        list: bool,
        /// What to list, or ALL [default: SUBMITTED,ACCEPTED,RUNNING]
        #[arg(long = "appStates", value_name = "STATES", value_delimiter = ',', num_args = 1..)]
        states: Vec<String>,
        /// Every job's type is MAPREDUCE
        #[arg(long = "appTypes", value_name = "TYPES", value_delimiter = ',', num_args = 1..)]
        types: Vec<String>,
        /// List only jobs that have one of these in mapreduce.job.tags
        #[arg(long = "appTags", value_name = "TAGS", value_delimiter = ',', num_args = 1..)]
        tags: Vec<String>,
        #[arg(long, value_name = "ID")]
        status: Option<JobId>,
        #[arg(long, value_name = "ID", num_args = 1..)]
        kill: Vec<JobId>,
    },
    /// List or describe nodes
    #[command(group = ArgGroup::new("action").required(true).args(["list", "status"]))]
    Node {
        #[arg(long)]
        list: bool,
        /// List nodes in every state
        #[arg(long)]
        all: bool,
        /// Add each node's report to the list
        #[arg(long = "showDetails")]
        details: bool,
        /// What to list [default: RUNNING]
        #[arg(long, value_delimiter = ',', num_args = 1..)]
        states: Vec<String>,
        #[arg(long, value_name = "HOST:PORT")]
        status: Option<String>,
    },
    /// Print a job's logs
    Logs {
        #[arg(long = "applicationId", value_name = "ID", required_unless_present = "container")]
        job: Option<JobId>,
        #[command(flatten)]
        selection: Selection,
    },
}

pub async fn run(mut generic: Generic, command: &str, words: &[OsString]) -> Result<ExitCode> {
    let words = generic.take_leading(words)?.iter().map(|word| match word.as_encoded_bytes() {
        [b'-', first, _, ..] if first.is_ascii_alphabetic() => OsString::from_iter(["-".as_ref(), &**word]),
        _ => word.clone(),
    });
    let command = match Command::try_parse_from(["yarn".into(), command.into()].into_iter().chain(words)) {
        Ok(command) => command,
        Err(help) if !help.use_stderr() => return answer(help.to_string().trim_end()),
        Err(error) => anyhow::bail!("{}", error.to_string().trim_start_matches("error: ").trim_end()),
    };
    match command {
        Command::Application { list: true, states, types, tags, .. } => {
            let states = chosen(&states, &APPLICATION_STATES, &["SUBMITTED", "ACCEPTED", "RUNNING"])?;
            let jobs = OptionalCluster::open(&generic).await?.jobs().await?;
            answer(application_list(&jobs, &states, &capitals(&types), &tags))
        }
        Command::Application { status: Some(job), .. } => {
            let cluster = OptionalCluster::open(&generic).await?;
            match cluster.find(job).await? {
                Some(report) => answer(application_report(&report)),
                None => cluster.unknown(&unknown(job)),
            }
        }
        Command::Application { kill: jobs, .. } => kill(&OptionalCluster::open(&generic).await?, &jobs).await,
        Command::Node { status: Some(id), .. } => {
            let cluster = OptionalCluster::open(&generic).await?;
            match cluster.nodes().await?.iter().find(|node| node.id == id) {
                Some(node) => answer(node_report(node)),
                // Hadoop exits with 0 here.
                None => answer(one_line(&format!("Could not find the node report for node id : {id}"))),
            }
        }
        Command::Node { all, states, details, .. } => {
            let states = if all { NODE_STATES.into() } else { chosen(&states, &NODE_STATES, &["RUNNING"])? };
            let nodes = OptionalCluster::open(&generic).await?.nodes().await?;
            let shown = nodes.iter().filter(|node| states.contains(&node.state().yarn_name()));
            let reports = shown.clone().filter(|_| details).map(|node| format!("\n{}", node_report(node)));
            answer(table("Total Nodes", NODE_COLUMNS, shown.collect()) + &reports.collect::<String>())
        }
        Command::Logs { job, selection } => {
            let job = job.or(selection.container.map(|container| container.job)).expect("one is required");
            yarn_logs::show(&generic, job, &selection, &unknown(job)).await
        }
    }
}

fn unknown(job: JobId) -> String {
    let id = JobReport { id: job.to_string(), ..JobReport::default() }.application_id();
    format!("Application with id '{id}' doesn't exist in RM.")
}

/// Fails only if none of the jobs is known, as Hadoop does.
async fn kill(cluster: &OptionalCluster, jobs: &[JobId]) -> Result<ExitCode> {
    let (mut failure, mut has_found) = (ExitCode::SUCCESS, false);
    for &job in jobs {
        let Some(report) = cluster.find(job).await? else {
            failure = cluster.unknown(&unknown(job))?;
            continue;
        };
        has_found = true;
        if report.state().is_final() {
            print(format!("Application {} has already finished ", report.application_id()))?;
        } else {
            print(format!("Killing application {}", report.application_id()))?;
            cluster.kill(job, "yarn application -kill").await?;
        }
    }
    Ok(if has_found { ExitCode::SUCCESS } else { failure })
}

fn capitals(typed: &[String]) -> Vec<String> {
    typed.iter().map(|word| word.trim().to_uppercase()).filter(|word| !word.is_empty()).collect()
}

/// The states that were typed, in the order of `known`.
fn chosen(typed: &[String], known: &[&'static str], default: &[&'static str]) -> Result<Vec<&'static str>> {
    let typed = capitals(typed);
    for state in &typed {
        ensure!(
            state == "ALL" || known.contains(&state.as_str()),
            "{state:?} is not a state\nhint: write ALL, or some of {}",
            known.join(",")
        );
    }
    let is_typed = |state: &&str| typed.iter().any(|word| word == state || word == "ALL");
    Ok(if typed.is_empty() { default.into() } else { known.iter().copied().filter(is_typed).collect() })
}

fn percent(job: &JobReport) -> String {
    format!("{}%", (job.yarn_progress() * 10_000.0).round() / 100.0)
}

fn application_list(jobs: &[JobReport], states: &[&str], types: &[String], tags: &[String]) -> String {
    let has_type = types.is_empty() || types.iter().any(|name| name == APPLICATION_TYPE);
    let rows =
        jobs.iter().filter(|job| has_type && job.has_any_tag(tags) && states.contains(&job.yarn_state()));
    let heading = format!(
        "Total number of applications (application-types: [{}], states: [{}] and tags: [{}])",
        one_line(&types.join(", ")),
        states.join(", "),
        one_line(&tags.join(", "))
    );
    table(&heading, APPLICATION_COLUMNS, rows.collect())
}

fn report(heading: &str, fields: &[(&str, String)]) -> String {
    fields
        .iter()
        .fold(format!("{heading} Report : "), |text, (key, value)| format!("{text}\n\t{key} : {value}"))
}

fn application_report(job: &JobReport) -> String {
    let usage = job.usage.unwrap_or_default();
    let spent = format!("{} MB-seconds, {} vcore-seconds", usage.memory_mb_seconds, usage.vcore_seconds);
    let host = job.master_node.rsplit_once(':').map_or(UNAVAILABLE, |(host, _)| host);
    let fields = [
        ("Application-Id", job.application_id()),
        ("Application-Name", one_line(&job.name)),
        ("Application-Type", APPLICATION_TYPE.into()),
        ("User", one_line(&job.user)),
        ("Queue", one_line(&job.queue)),
        ("Application Priority", "0".into()),
        ("Start-Time", job.submitted_ms.to_string()),
        ("Finish-Time", job.finished_ms.to_string()),
        ("Progress", percent(job)),
        ("State", job.yarn_state().into()),
        ("Final-State", job.final_status().into()),
        ("Tracking-URL", web_address(job)),
        // An AM has no port for clients.
        ("RPC Port", "-1".into()),
        ("AM Host", one_line(host)),
        ("Aggregate Resource Allocation", spent),
        ("Diagnostics", multiline_field(&job.yarn_diagnostics())),
    ];
    report("Application", &fields)
}

fn node_report(node: &NodeReport) -> String {
    let (capacity, used) = (node.capacity.unwrap_or_default(), node.used.unwrap_or_default());
    let heard = DateTime::from_timestamp_millis(node.heard_ms.cast_signed()).unwrap_or_default();
    let fields = [
        ("Node-Id", one_line(&node.id)),
        ("Rack", one_line(&node.rack)),
        ("Node-State", node.state().yarn_name().into()),
        ("Node-Http-Address", UNAVAILABLE.into()),
        ("Last-Health-Update", heard.format("%a %d/%b/%y %I:%M:%S:%3f%Z").to_string()),
        ("Health-Report", multiline_field(&node.problem)),
        ("Containers", node.containers.to_string()),
        ("Memory-Used", format!("{}MB", used.memory_mb)),
        ("Memory-Capacity", format!("{}MB", capacity.memory_mb)),
        ("CPU-Used", format!("{} vcores", used.vcores)),
        ("CPU-Capacity", format!("{} vcores", capacity.vcores)),
        ("Node-Labels", String::new()),
    ];
    report("Node", &fields)
}
