//! A job in a few lines, for the end of `submit` and for `status`.

use mr_core::Millis;
use mr_core::counters::{self, Counter};
use mr_core::location::Location;
use mr_core::text::{self, count, duration, one_line};
use mr_proto::{Finding, JobDetails, JobReport, JobState, Progress, TaskCounts, decode_counters};
use mr_submit::Rm;

/// `--json` has the rest.
const MAX_COUNTERS_SHOWN: usize = 20;
const OWN_GROUPS: [&str; 5] = [
    counters::FRAMEWORK,
    counters::FILE_SYSTEMS,
    counters::JOB,
    counters::BYTES_READ.0,
    counters::BYTES_WRITTEN.0,
];

/// From submission to the end, or to `now`.
pub fn elapsed(report: &JobReport, now: Millis) -> Millis {
    let end = if report.state().is_final() { report.finished_ms } else { now };
    end.saturating_sub(report.submitted_ms)
}

pub(crate) fn where_to_follow(report: &JobReport, rm: &Rm) -> String {
    if rm.serves_only_locally(&report.url) {
        return format!("{0} is in the web UI: mr-client ui {0} {1}", report.id, rm.flags());
    }
    format!("{} is at {}", report.id, one_line(&report.url))
}

pub(crate) fn mode(progress: &Progress) -> Option<String> {
    let name = progress.mode().name()?;
    Some(match progress.mode_reason.as_str() {
        "" => name.into(),
        reason => format!("{name} ({reason})"),
    })
}

/// The end of `submit` and `wait`, without the diagnostics. `rm` is none for a local job.
pub(crate) fn of_end(report: &JobReport, output: Option<&Location>, rm: Option<&Rm>) -> String {
    let mut rows = work(report);
    rows.extend(output.filter(|_| report.has_output()).map(|output| {
        ("output", format!("{output}{}", if report.is_partial() { ", with no _SUCCESS" } else { "" }))
    }));
    rows.extend(logs(report, rm));
    layout(report, report.finished_ms, &rows)
}

/// All that `status` shows.
pub fn of_status(report: &JobReport, details: Option<&JobDetails>, rm: &Rm, now: Millis) -> String {
    let priority =
        if report.priority == 0 { String::new() } else { format!(", with priority {}", report.priority) };
    let mut rows =
        vec![("user", format!("{}, in queue {}{priority}", one_line(&report.user), one_line(&report.queue)))];
    rows.extend(details.into_iter().flat_map(program));
    rows.extend(report.progress.as_ref().and_then(mode).map(|mode| ("mode", mode)));
    let note = report.progress.iter().map(|progress| &progress.resume_note).filter(|note| !note.is_empty());
    rows.extend(note.map(|note| ("resume", note.clone())));
    rows.extend((!report.waiting_for.is_empty()).then(|| ("waiting", report.waiting_for.clone())));
    rows.extend(work(report));
    rows.extend(cost(report));
    rows.extend(details.into_iter().flat_map(time));
    rows.extend(report.is_redacted.then(|| ("", "only its owner and admins see more".into())));
    rows.extend(
        report.progress.iter().flat_map(|progress| &progress.warnings).map(|text| ("warning", text.clone())),
    );
    rows.extend(logs(report, Some(rm)));
    rows.extend((!report.diagnostics.is_empty()).then(|| ("cause", report.diagnostics.trim_end().into())));
    text::printable(&layout(report, now, &rows))
}

type Row<'a> = (&'a str, String);

fn program(details: &JobDetails) -> Vec<Row<'_>> {
    let commands = details.commands.iter().map(|one| (&*one.role, one_line(&one.command)));
    let inputs = details.inputs.iter().map(|input| ("input", one_line(input)));
    let more = details.may_have_more_inputs.then(|| ("", "and perhaps more".into()));
    commands
        .chain(inputs)
        .chain(more)
        .chain(details.output.iter().map(|output| ("output", one_line(output))))
        .collect()
}

fn cost(report: &JobReport) -> Option<Row<'_>> {
    let usage = report.usage?;
    let mut parts =
        vec![count(usage.vcore_seconds, "vcore-second"), count(usage.memory_mb_seconds / 1024, "GB-second")];
    let all =
        report.progress.as_ref().map(|progress| decode_counters(&progress.counters)).unwrap_or_default();
    parts.extend(all.get(counters::CPU_MS).map(|ms| format!("{} of CPU", duration(ms as u64))));
    let peak = counters::PEAK_MEMORY_BYTES.into_iter().filter_map(|counter| all.get(counter)).max();
    parts.extend(peak.map(|bytes| format!("{} in the largest task", text::bytes(bytes as u64))));
    Some(("cost", parts.join(", ")))
}

fn time(details: &JobDetails) -> Vec<Row<'_>> {
    let phases =
        Vec::from_iter(details.phases.iter().map(|phase| format!("{} {}", duration(phase.ms), phase.name)));
    let finding = |Finding { topic, label, text, .. }: &Finding| {
        one_line(&format!("{topic}: {}", format!("{label} {text}").trim()))
    };
    let unlisted = details.unlisted.iter().map(|(topic, more)| format!("{topic}: and {more} more"));
    let findings = details.findings.iter().map(finding).chain(unlisted).map(|text| ("", text));
    [("time", phases.join(", "))].into_iter().chain(findings).collect()
}

fn layout(report: &JobReport, now: Millis, rows: &[Row]) -> String {
    let state = match report.state() {
        JobState::Waiting => "has been waiting for",
        JobState::Running => "has been running for",
        JobState::Succeeded => "succeeded in",
        JobState::Failed => "failed after",
        JobState::Killed => "was killed after",
    };
    let headline =
        format!("{} ({}) {state} {}", report.id, one_line(&report.name), duration(elapsed(report, now)));
    rows.iter().fold(headline, |text, (label, value)| format!("{text}\n  {label:<8} {value}"))
}

/// A label, and the command that shows the tasks' logs, if there are any.
pub fn logs(report: &JobReport, rm: Option<&Rm>) -> Option<Row<'static>> {
    let flags = rm.map(|rm| format!(" {}", rm.flags())).unwrap_or_default();
    report.progress.as_ref()?.has_task_logs.then(|| ("logs", format!("mr-client logs {}{flags}", report.id)))
}

/// Tasks, records, bytes and the user's counters, as far as there are any.
fn work(report: &JobReport) -> Vec<Row<'static>> {
    let Some(progress) = &report.progress else { return Vec::new() };
    let (maps, reduces) = (progress.maps.unwrap_or_default(), progress.reduces.unwrap_or_default());
    let all = decode_counters(&progress.counters);
    let flow = |label, records: Counter, bytes: Counter| {
        let [records, bytes] = [records, bytes].map(|counter| all.get(counter).unwrap_or(0).max(0) as u64);
        (records + bytes > 0)
            .then(|| (label, format!("{}, {}", count(records, "record"), text::bytes(bytes))))
    };
    let mut rows = Vec::new();
    if maps.total > 0 || reduces.total > 0 {
        let is_live = !report.state().is_final();
        rows.push((
            "tasks",
            format!("{}, {}", tasks(&maps, "map", is_live), tasks(&reduces, "reduce", is_live)),
        ));
    }
    let failed = [(counters::FAILED_MAPS, "map attempt"), (counters::FAILED_REDUCES, "reduce attempt")];
    let failed = failed.iter().filter_map(|(counter, noun)| {
        Some(count(all.get(*counter).filter(|number| *number > 0)? as u64, noun))
    });
    let failed: Vec<_> = failed.collect();
    rows.extend((!failed.is_empty()).then(|| ("failed", failed.join(", "))));
    rows.extend(flow("read", counters::MAP_INPUT_RECORDS, counters::BYTES_READ));
    if report.has_output() && !report.is_redacted {
        let bad = all.get(counters::BAD_RECORDS).filter(|bad| *bad > 0);
        rows.extend(bad.map(|bad| {
            ("skipped", format!("{}, kept in _errors/ of the output", count(bad as u64, "bad record")))
        }));
        let records =
            if reduces.total == 0 { counters::MAP_OUTPUT_RECORDS } else { counters::REDUCE_OUTPUT_RECORDS };
        rows.push(flow("wrote", records, counters::BYTES_WRITTEN).unwrap_or(("wrote", "nothing".into())));
    }
    let mut users = all.iter().filter(|((group, _), _)| !OWN_GROUPS.contains(group));
    let shown = users.by_ref().take(MAX_COUNTERS_SHOWN);
    rows.extend(
        shown.map(|((group, name), value)| ("counter", one_line(&format!("{group}: {name} = {value}")))),
    );
    rows.extend(
        Some(users.count()).filter(|more| *more > 0).map(|more| ("", format!("and {more} more; see --json"))),
    );
    rows
}

fn tasks(counts: &TaskCounts, noun: &str, is_live: bool) -> String {
    let total = count(counts.total.into(), noun);
    let states =
        [("assigned", counts.assigned), ("scheduled", counts.scheduled), ("pending", counts.pending)];
    let states = states.iter().filter(|(_, number)| is_live && *number > 0);
    let ended = [("kept", counts.kept), ("failed", counts.failed)];
    let states = ended.iter().filter(|(_, number)| *number > 0).chain(states);
    let states: Vec<_> = states.map(|(state, number)| format!("{number} {state}")).collect();
    let rest = if states.is_empty() { String::new() } else { format!(" ({})", states.join(", ")) };
    match counts.completed - counts.failed {
        done if done == counts.total => format!("{total}{rest}"),
        done => format!("{done} of {total}{rest}"),
    }
}

#[cfg(test)]
mod tests {
    use mr_core::counters::Counters;
    use mr_proto::{Mode, encode_counters};

    use super::*;

    fn example(state: JobState, completed: u32) -> JobReport {
        let mut all = Counters::default();
        all.add(counters::MAP_INPUT_RECORDS, 10);
        all.add(counters::BYTES_READ, 2000);
        all.add(counters::MAP_OUTPUT_RECORDS, 1);
        all.add(counters::BYTES_WRITTEN, 7);
        all.add(("mine", "bad\nlines"), -2);
        let maps = TaskCounts { total: 2, completed, assigned: 2 - completed, ..Default::default() };
        JobReport {
            id: "job_1_0001".into(),
            name: "count".into(),
            state: state.into(),
            progress: Some(Progress {
                mode: Mode::Containers.into(),
                maps: Some(maps),
                counters: encode_counters(&all),
                has_task_logs: true,
                ..Default::default()
            }),
            submitted_ms: 1000,
            finished_ms: if state.is_final() { 2500 } else { 0 },
            ..Default::default()
        }
    }

    #[test]
    fn a_success_shows_its_work_and_its_output() {
        assert_eq!(
            of_end(&example(JobState::Succeeded, 2), Some(&Location::File("/out".into())), None),
            "job_1_0001 (count) succeeded in 1.5 s
  tasks    2 maps, 0 reduces
  read     10 records, 2.0 kB
  wrote    1 record, 7 B
  counter  mine: bad\\nlines = -2
  output   /out
  logs     mr-client logs job_1_0001"
        );
    }

    #[test]
    fn a_failure_claims_no_output() {
        let text = of_end(&example(JobState::Failed, 1), Some(&Location::File("/out".into())), None);
        assert!(
            text.contains("1 of 2 maps, 0") && !text.contains("/out") && !text.contains("wrote"),
            "{text}"
        );
    }

    #[test]
    fn status_shows_task_states_the_wait_and_how_to_reach_the_logs() {
        let rm = Rm { address: "rm:1".into(), origin: "", token_file: Some("my token".into()) };
        let report = JobReport { waiting_for: "room\x1b".into(), ..example(JobState::Running, 1) };
        let text = of_status(&report, None, &rm, 126_000);
        for part in
            ["running for 2 min 5 s", "(1 assigned)", "room\\u{1b}", "--rm rm:1 --token-file 'my token'"]
        {
            assert!(text.contains(part), "{text}");
        }
    }
}
