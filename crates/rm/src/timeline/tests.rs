use mr_core::ids::JobId;
use mr_proto::Milestone::{Failed, Killed, Preempted, Succeeded};
use mr_proto::event::Subject;
use mr_proto::{
    Attempt, AttemptMilestone, AttemptUsage, Event, JobDetails, Milestone, TaskChange, TaskKind, TaskState,
};

use super::{Timeline, explain};

/// `name` is like m3, or m3.1 for attempt 1.
fn attempt(name: &str) -> Option<Attempt> {
    let (task, number) = name[1..].split_once('.').unwrap_or((&name[1..], "0"));
    let kind = if name.starts_with('m') { TaskKind::Map } else { TaskKind::Reduce };
    Some(Attempt { kind: kind.into(), task: task.parse().unwrap(), number: number.parse().unwrap() })
}

fn change(time_ms: u64, name: &str, state: TaskState) -> Vec<Event> {
    let change = TaskChange { attempt: attempt(name), state: state.into(), ..TaskChange::default() };
    vec![Event { time_ms, subject: Some(Subject::Task(change)), node: "a:1".into(), ..Event::default() }]
}

fn reach(time_ms: u64, name: &str, milestone: Milestone) -> Vec<Event> {
    let reached =
        AttemptMilestone { attempt: attempt(name), milestone: milestone.into(), ..Default::default() };
    vec![Event { time_ms, subject: Some(Subject::Milestone(reached)), ..Event::default() }]
}

fn start(name: &str, time: u64) -> Vec<Event> {
    change(time, name, TaskState::Assigned)
}

fn run(name: &str, from: u64, to: u64, end: Milestone) -> Vec<Event> {
    let completed = if end == Succeeded { change(to, name, TaskState::Completed) } else { Vec::new() };
    [start(name, from), reach(to, name, end), completed].concat()
}

fn with(mut events: Vec<Event>, change: impl Fn(&mut AttemptMilestone)) -> Vec<Event> {
    if let Some(Subject::Milestone(reached)) = &mut events[1].subject {
        change(reached);
    }
    events
}

fn of_job(time: u64, what: &str) -> Vec<Event> {
    vec![Event::of_job(time, what, "")]
}

fn details(parts: &[Vec<Event>], asked_mb: u64, now: u64) -> JobDetails {
    let (mut events, mut timeline) = (parts.concat(), Timeline::default());
    events.sort_by_key(|event| event.time_ms);
    events.into_iter().for_each(|event| timeline.add(event));
    explain(&timeline, JobId { cluster: 7, number: 1 }, [asked_mb; 2], now)
}

fn found(parts: &[Vec<Event>], now: u64) -> String {
    let all = details(parts, 1024, now).findings.into_iter();
    Vec::from_iter(all.map(|finding| format!("{} {}", finding.topic, finding.label).trim().to_owned()))
        .join("; ")
}

#[test]
fn the_phases_add_up_to_the_jobs_time() {
    let parts = [
        of_job(0, "submitted"),
        of_job(100, "started"),
        change(102, "m0", TaskState::Scheduled),
        change(102, "r0", TaskState::Pending),
        run("m0", 110, 150, Succeeded),
        run("r0", 120, 180, Succeeded),
        of_job(185, "succeeded"),
    ];
    let phases = |parts, now| {
        Vec::from_iter(
            details(parts, 0, now).phases.iter().map(|phase| format!("{} {}", phase.ms, phase.name)),
        )
        .join(", ")
    };
    assert_eq!(
        phases(&parts, 999),
        "100 in the queue, 2 planning, 8 waiting for containers, 40 in maps, 30 in reduces, 5 committing"
    );
    assert_eq!(phases(&parts[..1], 999), "999 in the queue");
}

#[test]
fn work_that_was_done_twice_is_named() {
    let parts = [
        run("m0", 0, 10, Failed),
        run("m1", 1, 10, Succeeded),
        run("r0", 2, 10, Preempted),
        run("m2", 3, 10, Killed),
        run("m0.1", 11, 20, Killed),
        run("m0.2", 15, 20, Succeeded),
        start("m2.1", 12),
        reach(30, "m1", Killed),
    ];
    assert_eq!(
        found(&parts, 30),
        "Failure map 0; Retry map 1; Retry map 2; Preemption reduce 0; Speculation map 0, attempt 2"
    );
    let parts = [
        of_job(0, "started"),
        start("m1", 2),
        of_job(10, "waiting"),
        of_job(20, "started"),
        start("m1.1000", 21),
        of_job(30, "failed"),
    ];
    assert_eq!(found(&parts, 30), "Failure AM; Retry map 1");
}

#[test]
fn an_am_that_was_stopped_for_lack_of_room_has_not_failed() {
    let parts = [
        of_job(0, "started"),
        start("m1", 2),
        of_job(10, "requeued"),
        of_job(20, "started"),
        start("m1.1000", 21),
    ];
    assert_eq!(found(&parts, 30), "Retry map 1");
}

#[test]
fn a_straggler_lags_by_a_factor_and_by_seconds() {
    for (usual, slow, expected) in [(3000, 6000, "Straggler map 2"), (3000, 5999, ""), (10, 2009, "")] {
        for last in [run("m2", 0, slow, Succeeded), start("m2", 0)] {
            assert_eq!(
                found(&[run("m0", 0, usual, Succeeded), run("m1", 0, usual, Succeeded), last], slow),
                expected
            );
        }
    }
    let raced =
        [run("m0", 0, 1000, Succeeded), run("m1", 0, 9000, Succeeded), run("m1.1", 2000, 9000, Killed)];
    assert_eq!(found(&raced, 9000), "Straggler map 1; Speculation map 1, attempt 1");
}

#[test]
fn a_reduce_is_not_blamed_for_its_wait_for_maps() {
    let parts = [
        run("m0", 0, 60_000, Succeeded),
        run("r0", 1, 61_000, Succeeded),
        run("r1", 61_000, 62_000, Succeeded),
    ]
    .concat();
    for (last, expected) in [
        (vec![], ""),
        (run("r2", 2, 65_000, Succeeded), "Straggler reduce 2"),
        (start("r2", 2), "Straggler reduce 2"),
    ] {
        assert_eq!(found(&[parts.clone(), last], 65_000), expected);
    }
}

#[test]
fn skew_is_a_multiple_of_the_mean_and_many_records() {
    let is_skewed = |records: &[u64]| {
        let reduce = |(task, count): (usize, &u64)| {
            with(run(&format!("r{task}"), 0, 10, Succeeded), |end| end.records = *count)
        };
        found(&Vec::from_iter(records.iter().enumerate().map(reduce)), 10) == "Skew reduce 0"
    };
    assert!(
        [&[6000, 1000, 1000, 1000, 1000][..], &[7000, 1000, 1000, 1000], &[7500, 2500]]
            .into_iter()
            .all(is_skewed)
    );
    assert!(
        ![&[5900, 1000, 1000, 1000, 1000][..], &[7400, 2600], &[90, 1, 1, 1], &[9000]]
            .into_iter()
            .any(is_skewed)
    );
}

#[test]
fn a_node_is_slow_if_its_maps_are() {
    for (slow, expected) in [(1500, "Slow node"), (900, "")] {
        let map = |task: u64| {
            let mut events = run(&format!("m{task}"), 0, if task < 3 { slow } else { 500 }, Succeeded);
            events[0].node = if task < 3 { "slow:1" } else { "a:1" }.into();
            events
        };
        assert_eq!(found(&Vec::from_iter((0..6).map(map)), 0), expected);
    }
}

#[test]
fn start_up_and_unused_memory_are_told_and_a_topic_lists_only_a_few() {
    let topics = |first_record_ms, asked_mb| {
        let usage =
            AttemptUsage { cpu_ms: 0, peak_memory_bytes: 100 << 20, first_record_ms, elapsed_ms: 1000 };
        let maps = (0..8)
            .map(|task| with(run(&format!("m{task}"), 0, 1000, Succeeded), |end| end.usage = Some(usage)));
        Vec::from_iter(
            details(&Vec::from_iter(maps), asked_mb, 0).findings.into_iter().map(|finding| finding.topic),
        )
    };
    assert_eq!(topics(Some(800), 4096), ["Start-up", "Memory"]);
    assert!(topics(Some(400), 2048).is_empty() && topics(None, 1024).is_empty());
    let many = details(&Vec::from_iter((0..1000).map(|task| run(&format!("m{task}"), 0, 10, Failed))), 0, 0);
    assert_eq!((many.findings.len(), many.unlisted["Failure"]), (4, 996));
}
