use super::*;

/// Its first container has been granted on node `a`.
fn reusing(maps: u32, reduces: u32, limit: &str) -> (Harness, u32) {
    let mut test = Harness::new(maps, reduces, &[(NUM_TASKS, limit)]);
    let container = test.start(M0, "a");
    (test, container)
}

#[test]
fn one_container_runs_every_task_and_the_other_requests_are_withdrawn() {
    let (mut test, container) = reusing(3, 1, "-1");
    (0..4).for_each(|_| test.succeed(container));
    assert_eq!(test.winners(), ["m_000000_0", "m_000001_0", "m_000002_0", "r_000000_0"]);
    assert_eq!(test.states(M1), "scheduled 0, assigned 0, completed 0");
    assert_eq!(test.states(R0), "pending 0, scheduled 0, assigned 0, completed 0");
    assert!(test.requests.is_empty());
}

#[test]
fn a_container_runs_no_more_attempts_than_its_limit() {
    let (mut test, container) = reusing(3, 0, "2");
    test.succeed(container);
    assert!(!test.releases.contains(&container));
    test.succeed(container);
    assert!(test.releases.contains(&container));
    assert_eq!(test.states(TaskId::map(2)), "scheduled 0");
}

#[test]
fn a_container_whose_attempt_failed_or_left_something_behind_is_not_used_again() {
    let (mut test, container) = reusing(2, 0, "-1");
    test.fail(container, DiagnosticKind::Failed);
    assert!(test.releases.contains(&container));

    let (mut test, container) = reusing(2, 0, "-1");
    test.tell(Input::Spent(M0.attempt(0)));
    test.succeed(container);
    assert!(test.releases.contains(&container));
}

#[test]
fn a_slot_is_given_back_between_two_tasks_if_others_wait_or_its_node_drains() {
    let draining = |node| Headroom { draining: vec![NodeId::new(node)], ..Headroom::default() };
    let others_wait = Headroom { others_wait: true, ..Headroom::default() };
    for (headroom, is_given_back) in [(others_wait, true), (draining("a"), true), (draining("b"), false)] {
        let (mut test, container) = reusing(2, 0, "-1");
        test.tell(Input::Headroom(headroom));
        assert!(test.releases.is_empty(), "the running attempt is left alone");
        test.succeed(container);
        assert_eq!(test.releases.contains(&container), is_given_back);
    }
}

#[test]
fn a_reduce_never_runs_in_a_container_of_another_size() {
    let mut test = Harness::new(1, 1, &[(NUM_TASKS, "-1"), ("mapreduce.reduce.memory.mb", "4096")]);
    test.run(M0, "a");
    assert_eq!((test.releases.len(), test.priorities()), (1, vec![10]));
}

#[test]
fn a_late_result_of_one_attempt_does_not_end_the_next_in_its_container() {
    let (mut test, container) = reusing(2, 0, "-1");
    test.succeed(container);
    test.tell(Input::AttemptEnded { attempt: M0.attempt(0), result: Ok(TaskOutput::default()) });
    assert_eq!(test.states(M1), "scheduled 0, assigned 0");
}

#[test]
fn maps_beyond_the_limit_stay_pending_until_their_turn_and_no_reduce_overtakes_them() {
    let config = Config { max_scheduled_maps: 2, ..config(1, 6, 1, &[(NUM_TASKS, "-1")]) };
    let mut test = Harness::of(Job::new(config, Vec::new(), Vec::new(), 0));
    let counts = test.job.counts(TaskKind::Map);
    assert_eq!((counts.pending, counts.scheduled, test.requests.len()), (4, 2, 2));
    let container = test.start(M0, "a");
    (0..7).for_each(|_| test.succeed(container));
    let started = test.actions.iter().filter_map(|action| {
        if let Action::Start { attempt, .. } = action { Some(attempt.task) } else { None }
    });
    assert!(started.eq((0..6).map(TaskId::map).chain([R0])));
    assert_eq!(
        (test.winners().len(), &*test.states(TaskId::map(5))),
        (7, "scheduled 0, assigned 0, completed 0")
    );
}

#[test]
fn a_line_runs_again_only_once_its_earlier_container_is_gone() {
    let config =
        Config { lines: vec!["line 1".into()], ..config(1, 1, 0, &[("mr.input.each-line", "true")]) };
    let mut test = Harness::of(Job::new(config, Vec::new(), Vec::new(), 0));
    let container = test.start(M0, "a");
    test.fail(container, DiagnosticKind::Failed);
    assert_eq!(test.states(M0), "scheduled 0, assigned 0");
    test.answer_releases();
    assert_eq!(test.states(M0), "scheduled 0, assigned 0, scheduled 1");
}
