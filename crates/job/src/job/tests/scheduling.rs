use super::*;

/// Two maps have finished on node `a`, and every reduce is running on node `b`.
fn with_running_reduces(reduces: u32, settings: &[(&str, &str)]) -> (Harness, Vec<u32>) {
    let mut test = Harness::new(2, reduces, settings);
    test.run(M0, "a");
    test.run(M1, "b");
    let containers = (0..reduces).map(|index| test.start(TaskId::reduce(index), "b")).collect();
    (test, containers)
}

#[test]
fn maps_start_scheduled_and_reduces_pending() {
    let mut test = Harness::new(2, 1, &[]);
    assert_eq!(test.priorities(), [20, 20]);
    test.run(M0, "a");
    test.run(M1, "a");
    assert_eq!(test.priorities(), [10]);
    test.run(R0, "a");
    assert_eq!(test.states(M0), "scheduled 0, assigned 0, completed 0");
    assert_eq!(test.states(R0), "pending 0, scheduled 0, assigned 0, completed 0");
    assert_eq!(test.winners().len(), 3);
    assert_eq!(test.job.counters().get(RECORDS), Some(3));
}

#[test]
fn a_job_with_no_task_succeeds_at_once() {
    assert_eq!(Harness::new(0, 0, &[]).winners().len(), 0);
}

#[test]
fn one_slot_is_enough_at_any_slow_start_even_when_a_map_is_lost() {
    for slow_start in ["0", "0.05", "0.5", "1"] {
        let mut test = Harness::new(3, 2, &[(SLOW_START, slow_start)]);
        let mut has_lost = false;
        for _ in 0..20 {
            if test.outcome().is_some() {
                break;
            }
            let container = test.grant_next(if has_lost { "b" } else { "a" });
            test.report_room(0);
            let is_reduce = test.attempt_in(container).task.kind == TaskKind::Reduce;
            if is_reduce && !std::mem::replace(&mut has_lost, true) {
                test.tell(Input::FetchFailed {
                    reduce: test.attempt_in(container),
                    map: M0.attempt(0),
                    gone: true,
                    cause: String::new(),
                });
                test.report_room(0);
            }
            // A reduce that still held the slot while a map was missing would wait for ever.
            assert!(
                !is_reduce
                    || test.job.counts(TaskKind::Map).completed == 3
                    || test.releases.contains(&container)
            );
            test.succeed(container);
        }
        assert_eq!(test.winners().len(), 5, "slow start {slow_start}");
    }
}

#[test]
fn false_headroom_only_delays_preemption() {
    let (mut test, _) = with_running_reduces(1, &[]);
    test.lose("a");
    test.report_room(5);
    test.wait(300_000);
    assert_eq!(test.states(R0), "pending 0, scheduled 0, assigned 0");
    test.wait(1000);
    assert!(test.last_reason(R0).contains("preempted"));
}

#[test]
fn ramp_down_withdraws_the_request() {
    let mut test = Harness::new(10, 4, &[]);
    (0..5).for_each(|index| test.run(TaskId::map(index), "a"));
    test.grant_next("a");
    test.report_room(3);
    assert_eq!(test.priorities(), [20, 20, 20, 20, 10, 10]);
    test.report_room(1);
    assert_eq!(test.priorities(), [20, 20, 20, 20, 10]);
    assert_eq!(test.states(R0), "pending 0, scheduled 0, pending 0");
    assert!(test.last_reason(R0).starts_with("ramp-down: 5 of 10 maps are done"));
    test.report_room(3);
    assert_eq!(test.states(TaskId::reduce(2)), "pending 0, scheduled 0", "the first went to the tail");
}

#[test]
fn no_reduce_is_asked_for_while_a_map_starves() {
    let (mut test, _) = with_running_reduces(4, &[]);
    test.lose("a");
    for _ in 0..10 {
        test.report_room(0);
        test.wait(1000);
        assert_eq!(test.priorities(), [5]);
    }
    assert_eq!(test.job.counts(TaskKind::Reduce).pending, 4);
}

#[test]
fn a_lost_map_is_served_before_any_reduce() {
    let mut test = Harness::new(2, 2, &[]);
    test.run(M0, "a");
    test.run(M1, "b");
    test.lose("a");
    assert_eq!(test.priorities(), [10, 10, 5]);
    assert_eq!(test.states(M0), "scheduled 0, assigned 0, completed 0, scheduled 1");
}

#[test]
fn victims_go_least_advanced_first_whatever_they_report() {
    let (mut test, reduces) = with_running_reduces(4, &[]);
    for (container, fraction) in reduces.iter().zip([0.3, f32::NAN, 0.2, 0.2]) {
        test.progress(*container, fraction, 1);
    }
    test.lose("a");
    let victims = [(); 4].map(|()| {
        test.report_room(0);
        test.releases.clone()
    });
    assert_eq!(victims, [1, 3, 2, 0].map(|index| [reduces[index]]));
}

#[test]
fn a_container_on_a_blacklisted_node_is_returned_and_asked_for_again() {
    let mut test = Harness::new(2, 0, &[]);
    test.report_room(2);
    (0..3).for_each(|_| test.run_and_fail(M0, "bad"));
    assert!(test.actions.contains(&Action::Avoid(vec![NodeId::new("bad")])));
    let returned = test.grant(3, "bad");
    assert!(test.releases.contains(&returned));
    test.run(M0, "good");
    test.run(M1, "good");
    assert_eq!(test.states(M1), "scheduled 0, assigned 0, completed 0");
}

#[test]
fn a_blacklisted_node_is_used_if_the_rm_has_no_other() {
    let mut test = Harness::new(1, 0, &[]);
    test.report_room(2);
    (0..3).for_each(|_| test.run_and_fail(M0, "bad"));
    test.run(M0, "bad");
    assert_eq!(test.winners(), ["m_000000_3"]);
}

#[test]
fn kills_use_up_no_attempt() {
    let mut test = Harness::new(1, 0, &[]);
    for _ in 0..10 {
        let container = test.start(M0, "a");
        test.tell(Input::ContainerEnded { container, exit: Exit::new(ExitCause::Killed, "drained") });
    }
    test.run(M0, "a");
    assert_eq!(test.winners(), ["m_000000_10"]);
}

#[test]
fn preemption_waits_for_a_headroom_that_reflects_every_release() {
    let mut test = Harness::new(3, 1, &[]);
    test.run(M0, "a");
    let running = test.start(M1, "a");
    test.report_room(4);
    test.start(R0, "a");
    test.report_room(0);
    test.succeed(running);
    test.wait(1000);
    test.answer_releases();
    assert_eq!(test.states(R0), "pending 0, scheduled 0, assigned 0");
    test.report_room(0);
    assert_eq!(test.states(R0), "pending 0, scheduled 0, assigned 0, pending 1");
}

#[test]
fn a_kill_under_way_counts_towards_the_preemption() {
    let (mut test, _) = with_running_reduces(4, &[]);
    test.lose("a");
    test.report_room(0);
    test.tell(Input::Headroom(test.job.containers.headroom.clone()));
    test.wait(1000);
    assert_eq!(test.releases.len(), 1);
}

#[test]
fn the_running_limit_caps_requests_and_a_rerun_goes_first() {
    let mut test = Harness::new(5, 1, &[("mapreduce.job.running.map.limit", "2")]);
    assert_eq!(test.priorities(), [20, 20]);
    test.run(M0, "a");
    test.start(M1, "b");
    assert_eq!(test.priorities(), [20]);
    test.lose("a");
    assert_eq!(test.priorities(), [5]);
    assert_eq!(test.job.counts(TaskKind::Map).scheduled, 4);
}

#[test]
fn a_failed_reduce_goes_to_the_head_of_the_queue() {
    let mut test = Harness::new(10, 3, &[]);
    (0..5).for_each(|index| test.run(TaskId::map(index), "a"));
    test.grant_next("a");
    test.report_room(1);
    test.run_and_fail(R0, "a");
    test.report_room(1);
    assert_eq!(test.states(R0), "pending 0, scheduled 0, assigned 0, pending 1, scheduled 1");
    assert_eq!(test.states(R1), "pending 0");
}

#[test]
fn the_fourth_failure_fails_the_job_and_stops_the_rest() {
    let mut test = Harness::new(2, 1, &[]);
    (0..3).for_each(|_| test.run_and_fail(M0, "a"));
    assert_eq!(test.outcome(), None);
    test.run_and_fail(M0, "b");
    assert_eq!(test.failure(), "map 0 failed 4 times, last on b (attempt_1_0001_m_000000_3): boom");
    assert!(test.requests.is_empty());
}

#[test]
fn what_would_fail_again_is_not_retried_and_nothing_is_in_one_process() {
    let mut test = Harness::new(1, 0, &[]);
    let container = test.start(M0, "a");
    test.fail(container, DiagnosticKind::Permanent);
    assert_eq!(test.failure(), "map 0 failed on a (attempt_1_0001_m_000000_0): boom");

    let mut test = Harness::of(Job::new(
        config(1, 1, 0, &[]).in_one_process(NodeId::new("a"), [1, 1]),
        Vec::new(),
        Vec::new(),
        0,
    ));
    test.fail(2, DiagnosticKind::Failed);
    assert!(test.failure().starts_with("map 0 failed on a"));
}

#[test]
fn a_delayed_preemption_is_explained() {
    let (mut test, _) = with_running_reduces(2, &[("mapreduce.job.reducer.preempt.delay.sec", "60")]);
    assert_eq!(test.job.waiting_for(), None);
    test.lose("a");
    test.report_room(0);
    assert!(
        test.job.waiting_for().unwrap().contains("hold 2 containers, and give way once the map is 60 s old")
    );
}

#[test]
fn tolerated_failures_count_against_their_node() {
    let mut test = Harness::new(
        9,
        0,
        &[("mapreduce.map.maxattempts", "1"), ("mapreduce.map.failures.maxpercent", "50")],
    );
    test.report_room(2);
    (0..3).for_each(|index| test.run_and_fail(TaskId::map(index), "bad"));
    assert!(test.actions.contains(&Action::Avoid(vec![NodeId::new("bad")])));
}
