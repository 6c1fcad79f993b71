use super::*;

/// Two maps have finished on node `a`, and every reduce is running on node `b`.
fn with_running_reduces(reduces: u32, settings: &[(&str, &str)]) -> (Bench, Vec<u32>) {
    let mut bench = Bench::new(2, reduces, settings);
    bench.run(M0, "a");
    bench.run(M1, "b");
    let containers = (0..reduces).map(|index| bench.start(TaskId::reduce(index), "b")).collect();
    (bench, containers)
}

#[test]
fn maps_start_scheduled_and_reduces_pending() {
    let mut bench = Bench::new(2, 1, &[]);
    assert_eq!(bench.priorities(), [20, 20]);
    bench.run(M0, "a");
    bench.run(M1, "a");
    assert_eq!(bench.priorities(), [10]);
    bench.run(R0, "a");
    assert_eq!(bench.story(M0), "scheduled 0, assigned 0, completed 0");
    assert_eq!(bench.story(R0), "pending 0, scheduled 0, assigned 0, completed 0");
    assert_eq!(bench.winners().len(), 3);
    assert_eq!(bench.job.counters().get(RECORDS), Some(3));
}

#[test]
fn a_job_with_no_task_succeeds_at_once() {
    assert_eq!(Bench::new(0, 0, &[]).winners().len(), 0);
}

#[test]
fn f01_one_slot_is_enough_at_any_slow_start_even_when_a_map_is_lost() {
    for slow_start in ["0", "0.05", "0.5", "1"] {
        let mut bench = Bench::new(3, 2, &[(SLOW_START, slow_start)]);
        let mut has_lost = false;
        for _ in 0..20 {
            if bench.outcome().is_some() {
                break;
            }
            let container = bench.grant_next(if has_lost { "b" } else { "a" });
            bench.report_room(0);
            let is_reduce =
                bench.job.book.attempt_in(container).is_some_and(|id| id.task.kind == TaskKind::Reduce);
            if is_reduce && !std::mem::replace(&mut has_lost, true) {
                bench.tell(Input::FetchFailed {
                    container,
                    map: M0.attempt(0),
                    gone: true,
                    cause: String::new(),
                });
                bench.report_room(0);
            }
            // A reduce that still held the slot while a map was missing would wait for ever.
            assert!(
                !is_reduce
                    || bench.job.counts(TaskKind::Map).completed == 3
                    || bench.releases.contains(&container)
            );
            bench.succeed(container);
        }
        assert_eq!(bench.winners().len(), 5, "slow start {slow_start}");
    }
}

#[test]
fn f02_false_headroom_only_delays_preemption() {
    let (mut bench, _) = with_running_reduces(1, &[]);
    bench.lose("a");
    bench.report_room(5);
    bench.wait(300_000);
    assert_eq!(bench.story(R0), "pending 0, scheduled 0, assigned 0");
    bench.wait(1000);
    assert!(bench.last_reason(R0).contains("preempted"));
}

#[test]
fn f03_ramp_down_withdraws_the_request() {
    let mut bench = Bench::new(10, 4, &[]);
    (0..5).for_each(|index| bench.run(TaskId::map(index), "a"));
    bench.grant_next("a");
    bench.report_room(3);
    assert_eq!(bench.priorities(), [20, 20, 20, 20, 10, 10]);
    bench.report_room(1);
    assert_eq!(bench.priorities(), [20, 20, 20, 20, 10]);
    assert_eq!(bench.story(R0), "pending 0, scheduled 0, pending 0");
    assert!(bench.last_reason(R0).starts_with("ramp-down: 5 of 10 maps are done"));
    bench.report_room(3);
    assert_eq!(bench.story(TaskId::reduce(2)), "pending 0, scheduled 0", "the first went to the tail");
}

#[test]
fn f04_no_reduce_is_asked_for_while_a_map_starves() {
    let (mut bench, _) = with_running_reduces(4, &[]);
    bench.lose("a");
    for _ in 0..10 {
        bench.report_room(0);
        bench.wait(1000);
        assert_eq!(bench.priorities(), [5]);
    }
    assert_eq!(bench.job.counts(TaskKind::Reduce).pending, 4);
}

#[test]
fn f05_a_lost_map_is_served_before_any_reduce() {
    let mut bench = Bench::new(2, 2, &[]);
    bench.run(M0, "a");
    bench.run(M1, "b");
    bench.lose("a");
    assert_eq!(bench.priorities(), [10, 10, 5]);
    assert_eq!(bench.story(M0), "scheduled 0, assigned 0, completed 0, scheduled 1");
}

#[test]
fn f06_victims_go_least_advanced_first_whatever_they_report() {
    let (mut bench, reduces) = with_running_reduces(4, &[]);
    for (container, fraction) in reduces.iter().zip([0.3, f32::NAN, 0.2, 0.2]) {
        bench.progress(*container, fraction, 1);
    }
    bench.lose("a");
    let victims = [(); 4].map(|()| {
        bench.report_room(0);
        bench.releases.clone()
    });
    assert_eq!(victims, [1, 3, 2, 0].map(|index| [reduces[index]]));
}

#[test]
fn f07_a_container_on_a_blacklisted_node_is_returned_and_asked_for_again() {
    let mut bench = Bench::new(2, 0, &[]);
    bench.report_room(2);
    (0..3).for_each(|_| bench.run_and_fail(M0, "bad"));
    assert!(bench.actions.contains(&Action::Avoid(vec![NodeId::new("bad")])));
    let returned = bench.start(M1, "bad");
    assert!(bench.releases.contains(&returned));
    bench.run(M1, "good");
    assert_eq!(bench.story(M1), "scheduled 0, assigned 0, completed 0");
}

#[test]
fn a_blacklisted_node_is_used_if_the_rm_has_no_other() {
    let mut bench = Bench::new(1, 0, &[]);
    bench.report_room(2);
    (0..3).for_each(|_| bench.run_and_fail(M0, "bad"));
    bench.run(M0, "bad");
    assert_eq!(bench.winners(), ["m_000000_3"]);
}

#[test]
fn f08_kills_use_up_no_attempt() {
    let mut bench = Bench::new(1, 0, &[]);
    for _ in 0..10 {
        let container = bench.start(M0, "a");
        bench.tell(Input::ContainerEnded { container, exit: Exit::new(ExitCause::Killed, "drained") });
    }
    bench.run(M0, "a");
    assert_eq!(bench.winners(), ["m_000000_10"]);
}

#[test]
fn preemption_waits_for_a_headroom_that_reflects_every_release() {
    let mut bench = Bench::new(3, 1, &[]);
    bench.run(M0, "a");
    let running = bench.start(M1, "a");
    bench.report_room(4);
    bench.start(R0, "a");
    bench.report_room(0);
    bench.succeed(running);
    bench.wait(1000);
    bench.answer_releases();
    assert_eq!(bench.story(R0), "pending 0, scheduled 0, assigned 0");
    bench.report_room(0);
    assert_eq!(bench.story(R0), "pending 0, scheduled 0, assigned 0, pending 1");
}

#[test]
fn a_kill_under_way_counts_towards_the_preemption() {
    let (mut bench, _) = with_running_reduces(4, &[]);
    bench.lose("a");
    bench.report_room(0);
    bench.tell(Input::Headroom(bench.job.book.headroom));
    bench.wait(1000);
    assert_eq!(bench.releases.len(), 1);
}

#[test]
fn the_running_limit_caps_requests_and_a_rerun_goes_first() {
    let mut bench = Bench::new(5, 1, &[("mapreduce.job.running.map.limit", "2")]);
    assert_eq!(bench.priorities(), [20, 20]);
    bench.run(M0, "a");
    bench.start(M1, "b");
    assert_eq!(bench.priorities(), [20]);
    bench.lose("a");
    assert_eq!(bench.priorities(), [5]);
    assert_eq!(bench.job.counts(TaskKind::Map).scheduled, 4);
}

#[test]
fn a_failed_reduce_goes_to_the_head_of_the_queue() {
    let mut bench = Bench::new(10, 3, &[]);
    (0..5).for_each(|index| bench.run(TaskId::map(index), "a"));
    bench.grant_next("a");
    bench.report_room(1);
    bench.run_and_fail(R0, "a");
    bench.report_room(1);
    assert_eq!(bench.story(R0), "pending 0, scheduled 0, assigned 0, pending 1, scheduled 1");
    assert_eq!(bench.story(R1), "pending 0");
}

#[test]
fn the_fourth_failure_fails_the_job_and_stops_the_rest() {
    let mut bench = Bench::new(2, 1, &[]);
    (0..3).for_each(|_| bench.run_and_fail(M0, "a"));
    assert_eq!(bench.outcome(), None);
    bench.run_and_fail(M0, "b");
    assert_eq!(bench.failure(), "map 0 failed 4 times, last on b (attempt_1_0001_m_000000_3): boom");
    assert!(bench.requests.is_empty());
}

#[test]
fn what_would_fail_again_is_not_retried_and_nothing_is_in_one_process() {
    let mut bench = Bench::new(1, 0, &[]);
    let container = bench.start(M0, "a");
    bench.fail(container, DiagnosticKind::Permanent);
    assert_eq!(bench.failure(), "map 0 failed on a (attempt_1_0001_m_000000_0): boom");

    let mut bench = Bench::of(Job::new(config(1, 1, 0, &[]).in_one_process(), Vec::new(), 0));
    bench.run_and_fail(M0, "a");
    assert!(bench.failure().starts_with("map 0 failed on a"));
}

#[test]
fn a_delayed_preemption_is_explained() {
    let (mut bench, _) = with_running_reduces(2, &[("mapreduce.job.reducer.preempt.delay.sec", "60")]);
    assert_eq!(bench.job.waiting_for(), None);
    bench.lose("a");
    bench.report_room(0);
    assert!(
        bench.job.waiting_for().unwrap().contains("hold 2 containers, and give way once the map is 60 s old")
    );
}

#[test]
fn tolerated_failures_count_against_their_node() {
    let mut bench =
        Bench::new(9, 0, &[("mapreduce.map.maxattempts", "1"), ("mapreduce.map.failures.maxpercent", "50")]);
    bench.report_room(2);
    (0..3).for_each(|index| bench.run_and_fail(TaskId::map(index), "bad"));
    assert!(bench.actions.contains(&Action::Avoid(vec![NodeId::new("bad")])));
}
