//! `mapred job`.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Result, bail};
use mr_core::counters::{self, Counter};
use mr_core::ids::JobId;
use mr_proto::{JobReport, JobState, Mode, decode_counters};

use super::generic::Generic;
use super::jobs::{Column, OptionalCluster, UNAVAILABLE, answer, multiline_field, table, web_address};
use super::yarn_logs::{self, Selection};

const USAGE: &str = "mapred job takes one of: -list [all], -status JOB, -counter JOB GROUP NAME, \
                     -kill JOB, -logs JOB [ATTEMPT]";

const COLUMNS: &[Column<JobReport>] = &[
    ("JobId", 23, |job| job.id.clone()),
    ("JobName", 40, |job| job.name.clone()),
    ("State", 10, |job| state(job).into()),
    ("StartTime", 14, |job| job.submitted_ms.to_string()),
    ("UserName", 12, |job| job.user.clone()),
    ("Queue", 12, |job| job.queue.clone()),
    ("Priority", 10, |_| "DEFAULT".into()),
    ("UsedContainers", 15, |job| job.usage.unwrap_or_default().containers.to_string()),
    // The RM reserves no containers: a request is granted or it waits.
    ("RsvdContainers", 15, |_| "0".into()),
    ("UsedMem", 8, |job| format!("{}M", memory_mb(job).0)),
    ("RsvdMem", 8, |_| "0M".into()),
    ("NeededMem", 10, |job| format!("{}M", memory_mb(job).0 + memory_mb(job).1)),
    ("AM info", 10, web_address),
];

/// Scripts name Hadoop's own groups by their Java classes.
const GROUP_CLASSES: [(&str, &str); 5] = [
    ("TaskCounter", counters::FRAMEWORK),
    ("Task$Counter", counters::FRAMEWORK),
    ("JobCounter", counters::JOB),
    ("FileInputFormatCounter", counters::BYTES_READ.0),
    ("FileOutputFormatCounter", counters::BYTES_WRITTEN.0),
];

/// The Java names that are not just the display name in capitals.
const IRREGULAR_NAMES: [(&str, Counter); 9] = [
    ("DATA_LOCAL_MAPS", counters::DATA_LOCAL_MAPS),
    ("RACK_LOCAL_MAPS", counters::RACK_LOCAL_MAPS),
    ("OTHER_LOCAL_MAPS", counters::OTHER_LOCAL_MAPS),
    ("TOTAL_LAUNCHED_MAPS", counters::LAUNCHED_MAPS),
    ("TOTAL_LAUNCHED_REDUCES", counters::LAUNCHED_REDUCES),
    ("NUM_FAILED_MAPS", counters::FAILED_MAPS),
    ("NUM_FAILED_REDUCES", counters::FAILED_REDUCES),
    ("NUM_KILLED_MAPS", counters::KILLED_MAPS),
    ("NUM_KILLED_REDUCES", counters::KILLED_REDUCES),
];

pub async fn run(mut generic: Generic, words: &[OsString]) -> Result<ExitCode> {
    let words: Vec<_> = generic.take_leading(words)?.iter().map(|word| word.to_string_lossy()).collect();
    let words: Vec<&str> = words.iter().map(AsRef::as_ref).collect();
    let unknown = |job: JobId| format!("Could not find job {job}");
    match words[..] {
        ["-list"] | ["-list", "all"] => {
            let jobs = OptionalCluster::open(&generic).await?.jobs().await?;
            let shown = jobs.iter().filter(|job| words.len() == 2 || !job.state().is_final());
            answer(table("Total jobs", COLUMNS, shown.collect()))
        }
        ["-status" | "-kill", job] | ["-counter", job, _, _] => {
            let (job, cluster) = (job.parse()?, OptionalCluster::open(&generic).await?);
            let Some(report) = cluster.find(job).await? else { return cluster.unknown(&unknown(job)) };
            match words[..] {
                ["-status", _] => answer(status(&report)),
                [_, _, group, name] => answer(counter(&report, (group, name))),
                _ if report.state().is_final() => answer(format!("Job {job} has already finished")),
                _ => {
                    cluster.kill(job, "mapred job -kill").await?;
                    answer(format!("Killed job {job}"))
                }
            }
        }
        ["-logs", job] | ["-logs", job, _] => {
            let selection =
                Selection { attempt: words.get(2).map(|id| id.to_string()), ..Selection::default() };
            let job = job.parse()?;
            yarn_logs::show(&generic, job, &selection, &unknown(job)).await
        }
        ["-h" | "-help" | "--help"] => answer(USAGE),
        [] => bail!("mapred job needs an option\nhint: {USAGE}"),
        _ => bail!("mapred job does not support {:?}\nhint: {USAGE}", words.join(" ")),
    }
}

fn state(job: &JobReport) -> &'static str {
    match job.state() {
        JobState::Waiting => "PREP",
        JobState::Running => "RUNNING",
        _ => job.final_status(),
    }
}

/// What it holds, and what more it wants.
fn memory_mb(job: &JobReport) -> (u64, u64) {
    let usage = job.usage.unwrap_or_default();
    (usage.held.unwrap_or_default().memory_mb, usage.wanted.unwrap_or_default().memory_mb)
}

fn status(job: &JobReport) -> String {
    let progress = job.progress.clone().unwrap_or_default();
    let [maps, reduces] = [progress.maps, progress.reduces].map(Option::unwrap_or_default);
    let [map_part, reduce_part] =
        [maps, reduces].map(|tasks| if job.state() == JobState::Succeeded { 1.0 } else { tasks.progress });
    let lines = [
        format!("Job: {}", job.id),
        format!("Job File: {UNAVAILABLE}"),
        format!("Job Tracking URL : {}", web_address(job)),
        format!("Uber job : {}", progress.mode() == Mode::Uber),
        format!("Number of maps: {}", maps.total),
        format!("Number of reduces: {}", reduces.total),
        format!("map() completion: {map_part:?}"),
        format!("reduce() completion: {reduce_part:?}"),
        format!("Job state: {}", state(job)),
        "retired: false".into(),
        format!("reason for failure: {}", multiline_field(&job.diagnostics)),
        super::jar_log::counters(&progress),
    ];
    format!("\n{}", lines.join("\n"))
}

/// As in Hadoop, a counter that nothing has added to is 0.
fn counter(job: &JobReport, (group, name): Counter) -> i64 {
    let all = decode_counters(&job.progress.clone().unwrap_or_default().counters);
    let class = group.strip_prefix("org.apache.hadoop.").and_then(|rest| rest.rsplit('.').next());
    let Some((_, group)) =
        GROUP_CLASSES.iter().find(|(known, shown)| class == Some(known) || shown.trim() == group.trim())
    else {
        return all.get((group, name)).unwrap_or(0);
    };
    let name = IRREGULAR_NAMES.iter().find(|(java, _)| *java == name).map_or(name, |(_, (_, shown))| shown);
    let capitals = |name: &str| name.trim().to_ascii_uppercase().replace(' ', "_");
    let found =
        all.iter().find(|((its_group, shown), _)| its_group == group && capitals(shown) == capitals(name));
    found.map_or(0, |(_, value)| value)
}
