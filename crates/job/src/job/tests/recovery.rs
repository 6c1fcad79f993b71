use super::*;

/// Map 0 has finished, and map 1 has been running so slowly that it has a twin. Gives both containers.
fn with_twins(reduces: u32) -> (Harness, [u32; 2]) {
    let mut test = Harness::new(2, reduces, &[]);
    let (quick, slow) = (test.start(M0, "a"), test.start(M1, "a"));
    test.wait(500);
    test.succeed(quick);
    test.progress(slow, 0.1, 1);
    test.wait(1000);
    assert!(test.last_reason(M1).starts_with("speculative"));
    let twin = test.start(M1, "b");
    (test, [slow, twin])
}

fn cannot_fetch(test: &mut Harness, container: u32, map: AttemptId) {
    test.tell(Input::FetchFailed {
        reduce: test.attempt_in(container),
        map,
        gone: false,
        cause: "refused".into(),
    });
}

fn remembered(test: &Harness) -> Vec<Recovered> {
    let completions = test.actions.iter().filter_map(|action| match action {
        Action::Remember(completion) => Some(Recovered { completion: completion.clone(), is_intact: true }),
        _ => None,
    });
    completions.collect()
}

#[test]
fn a_speculated_map_whose_output_cannot_be_fetched_runs_again() {
    let (mut test, [_, twin]) = with_twins(1);
    test.succeed(twin);
    let reduce = test.start(R0, "a");
    cannot_fetch(&mut test, reduce, M1.attempt(1));
    test.run(M1, "a");
    test.succeed(reduce);
    assert_eq!(test.winners(), ["m_000000_0", "m_000001_2", "r_000000_0"]);
}

#[test]
fn when_one_twin_dies_the_other_is_published() {
    let (mut test, [slow, twin]) = with_twins(0);
    test.fail(slow, DiagnosticKind::Failed);
    assert!(test.requests.is_empty());
    test.succeed(twin);
    assert_eq!(test.winners(), ["m_000000_0", "m_000001_1"]);
}

#[test]
fn only_the_first_twin_to_succeed_is_published_and_counted() {
    let (mut test, [slow, twin]) = with_twins(1);
    test.succeed(twin);
    assert!(test.releases.contains(&slow));
    test.succeed(slow);
    test.run(R0, "a");
    assert_eq!(test.winners(), ["m_000000_0", "m_000001_1", "r_000000_0"]);
    assert_eq!(test.job.counters().get(RECORDS), Some(3));
}

#[test]
fn a_task_that_keeps_pace_gets_no_twin() {
    let mut test = Harness::new(2, 0, &[]);
    let (first, second) = (test.start(M0, "a"), test.start(M1, "a"));
    test.wait(2000);
    test.succeed(first);
    test.progress(second, 0.8, 1);
    test.wait(1000);
    assert_eq!(test.states(M1), "scheduled 0, assigned 0");
}

/// One reduce of three has finished and one is running when map 0 is lost. The third starts after that.
fn rerun_with_digest(digest: u64) -> Harness {
    let mut test = Harness::new(1, 3, &[]);
    test.run(M0, "a");
    test.run(R0, "b");
    test.start(R1, "b");
    test.lose("a");
    let map = test.start(M0, "b");
    test.start(TaskId::reduce(2), "b");
    test.succeed_with(map, digest);
    test
}

#[test]
fn reduces_that_may_have_read_other_output_run_again() {
    let test = rerun_with_digest(8);
    assert_eq!(test.states(R0), "pending 0, scheduled 0, assigned 0, completed 0, pending 1, scheduled 1");
    assert_eq!(test.states(R1), "pending 0, scheduled 0, assigned 0, pending 1, scheduled 1");
    assert_eq!(test.states(TaskId::reduce(2)), "pending 0, scheduled 0, assigned 0");
    assert_eq!(test.job.counters().get(RECORDS), Some(1));
}

#[test]
fn a_map_that_writes_the_same_again_disturbs_no_reduce() {
    let counts = rerun_with_digest(7).job.counts(TaskKind::Reduce);
    assert_eq!((counts.completed, counts.assigned), (1, 2));
}

#[test]
fn any_prefix_of_the_record_recovers_consistently() {
    let mut first = rerun_with_digest(8);
    first.run(R1, "b");
    let record = remembered(&first);
    let completed = (0..=record.len()).map(|len| {
        let second = Harness::of(Job::new(config(2, 1, 3, &[]), record[..len].to_vec(), Vec::new(), 0));
        TaskKind::BOTH.map(|kind| second.job.counts(kind).completed)
    });
    assert_eq!(completed.collect::<Vec<_>>(), [[0, 0], [1, 0], [1, 1], [1, 0], [1, 1]]);
}

#[test]
fn a_second_am_announces_recovered_maps_and_runs_only_the_rest() {
    let mut first = Harness::new(2, 1, &[]);
    first.run(M0, "a");
    let mut second = Harness::of(Job::new(config(2, 2, 1, &[]), remembered(&first), Vec::new(), 0));
    assert!(
        second.actions.contains(&Action::MapOutput { attempt: M0.attempt(0), node: Some(NodeId::new("a")) })
    );
    second.run(M1, "b");
    second.run(R0, "b");
    assert_eq!(second.winners(), ["m_000000_0", "m_000001_1000", "r_000000_1000"]);
    assert_eq!(second.job.counters().get(RECORDS), Some(3));
}

#[test]
fn a_recovered_task_whose_files_are_gone_runs_again() {
    let mut first = Harness::new(2, 0, &[]);
    first.run(M0, "a");
    first.run(M1, "a");
    let mut record = remembered(&first);
    record[0].is_intact = false;
    let mut second = Harness::of(Job::new(config(2, 2, 0, &[]), record, Vec::new(), 0));
    second.run(M0, "a");
    assert_eq!(second.winners(), ["m_000000_1000", "m_000001_0"]);
}

#[test]
fn nothing_starts_after_the_last_reduce() {
    let mut test = Harness::new(1, 1, &[]);
    test.run(M0, "a");
    let reduce = test.start(R0, "b");
    test.lose("a");
    test.succeed(reduce);
    test.lose("b");
    assert!(test.requests.is_empty());
    assert_eq!(test.winners(), ["m_000000_0", "r_000000_0"]);
}

#[test]
fn the_finished_maps_of_a_map_only_job_outlive_their_node() {
    let mut test = Harness::new(2, 0, &[]);
    test.run(M0, "a");
    test.start(M1, "a");
    test.lose("a");
    test.run(M1, "b");
    assert_eq!(test.winners(), ["m_000000_0", "m_000001_1"]);
}

#[test]
fn damaged_output_is_fetched_again_and_then_made_again() {
    let mut test =
        Harness::new(1, 1, &[("mapreduce.map.maxattempts", "1"), ("mapreduce.reduce.maxattempts", "1")]);
    test.run(M0, "a");
    for states in
        ["scheduled 0, assigned 0, completed 0", "scheduled 0, assigned 0, completed 0, scheduled 1"]
    {
        let reduce = test.start(R0, "b");
        test.fail(reduce, DiagnosticKind::BadMapOutput(M0.attempt(0)));
        assert_eq!(test.states(M0), states);
    }
}

#[test]
fn output_that_is_always_gone_fails_the_job_in_the_end() {
    let mut test = Harness::new(1, 1, &[]);
    test.run(M0, "a");
    let container = test.start(R0, "b");
    for number in 0..10 {
        if number > 0 {
            test.run(M0, "a");
        }
        test.tell(Input::FetchFailed {
            reduce: test.attempt_in(container),
            map: M0.attempt(number),
            gone: true,
            cause: "no such file".into(),
        });
    }
    assert!(test.failure().contains("check the nodes' disks"));
}

#[test]
fn a_map_runs_again_when_three_reduces_complain_or_one_insists() {
    for complainers in [&[0, 0, 1, 2][..], &[0; 5]] {
        let mut test = Harness::new(1, 4, &[]);
        test.run(M0, "a");
        let reduces: Vec<_> = (0..4).map(|index| test.start(TaskId::reduce(index), "b")).collect();
        for complainer in complainers {
            assert_eq!(test.job.counts(TaskKind::Map).completed, 1);
            cannot_fetch(&mut test, reduces[*complainer], M0.attempt(0));
        }
        assert_eq!(test.priorities(), [5]);
    }
}

#[test]
fn failures_are_tolerated_up_to_the_percentage() {
    let settings = [("mapreduce.map.failures.maxpercent", "25"), ("mapreduce.map.maxattempts", "1")];
    let mut test = Harness::new(4, 1, &settings);
    test.run_and_fail(M0, "a");
    assert!(test.actions.contains(&Action::MapOutput { attempt: M0.attempt(0), node: None }));
    assert_eq!(test.outcome(), None);
    test.run_and_fail(M1, "a");
    assert!(test.failure().starts_with("map 1 failed"));
}

#[test]
fn being_alive_is_not_progress() {
    let mut test = Harness::new(1, 0, &[("mapreduce.task.timeout", "1000")]);
    let container = test.start(M0, "a");
    for activity in [1, 2, 3, 3] {
        assert_eq!(test.states(M0), "scheduled 0, assigned 0");
        test.progress(container, 0.5, activity);
        test.wait(900);
    }
    assert!(test.last_reason(M0).contains("timed out"));
}

#[test]
fn a_kill_ends_the_job_even_if_no_container_answers() {
    let mut test = Harness::new(2, 1, &[]);
    test.start(M0, "a");
    test.tell(Input::Kill("enough".into()));
    test.releases.clear();
    assert_eq!(test.outcome(), None);
    test.wait(test.job.next_deadline().unwrap());
    assert_eq!(test.outcome(), Some(Outcome::Killed("enough".into())));
    assert_eq!([M0, M1, R0].map(|task| test.last_reason(task)), ["killed: the job is ending"; 3]);
}

#[test]
fn a_repeated_input_changes_nothing() {
    let mut test = Harness::new(2, 1, &[]);
    let container = test.start(M0, "a");
    let inputs = [
        Input::Granted { container, node: NodeId::new("a"), rack: String::new() },
        Input::AttemptEnded { attempt: M0.attempt(0), result: Ok(TaskOutput::default()) },
        Input::ContainerEnded { container, exit: Exit::new(ExitCause::Failed, "late") },
        Input::NodeLost(NodeId::new("a")),
    ];
    for (seen, input) in inputs.iter().enumerate() {
        test.tell(input.clone());
        let done = test.actions.len();
        inputs[..=seen].iter().for_each(|again| test.tell(again.clone()));
        assert_eq!(test.actions.len(), done);
    }
}

#[test]
fn a_young_attempt_gets_no_twin_for_having_reported_nothing() {
    let mut test = Harness::new(2, 0, &[]);
    let first = test.start(M0, "a");
    test.wait(2000);
    test.succeed(first);
    test.start(M1, "a");
    test.wait(1900);
    assert_eq!(test.states(M1), "scheduled 0, assigned 0");
    test.wait(1000);
    assert_eq!(
        test.last_reason(M1),
        "speculative: attempt 0 is at 0% after 2900 ms, where a whole map takes 2000 ms"
    );
}
