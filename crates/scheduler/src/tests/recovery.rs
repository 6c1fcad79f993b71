use mr_core::location::Location;

use super::*;

fn with_output() -> Submission {
    Submission { output: Some(Location::File("/out".into())), ..job_of("default", gb(1)) }
}

fn attach(cluster: &mut Cluster, master: ContainerId, open: &[(u32, Option<&str>)]) {
    let open = open.iter().map(|&(number, node)| OpenContainer {
        request: Request { number, priority: 20, size: gb(1), near: Vec::new() },
        node: node.map(NodeId::new),
    });
    cluster.master(master, MasterMessage::Attach { address: "am:1".into(), open: open.collect() });
}

fn next(master: ContainerId) -> ContainerId {
    ContainerId::master(master.job, master.master_attempt + 1)
}

/// A new RM that has only what the old one stored: nodes `a` and `b`, and one job with its AM on `a`.
fn restarted(verdict: Option<Outcome>) -> (Cluster, ContainerId) {
    restarted_with(&[], verdict)
}

fn restarted_with(settings: &[(&str, &str)], verdict: Option<Outcome>) -> (Cluster, ContainerId) {
    let mut cluster = Cluster::new(settings, &[]);
    let id = mr_core::ids::JobId { cluster: 7, number: 1 };
    let nodes = ["a", "b"].map(NodeId::new);
    let node = StoredNode { incarnation: 1, capacity: gb(4), user_ids: None };
    let stored =
        StoredJob { masters_launched: 1, master_node: Some(nodes[0].clone()), master_failures: 0, verdict };
    let job =
        RestoredJob { id, submission: with_output(), stored, nodes: nodes.to_vec(), usage: Usage::default() };
    cluster.rm.restore(nodes.map(|id| (id, node)).into(), Vec::new(), vec![job], 0);
    (cluster, ContainerId::master(id, 1))
}

#[test]
fn after_two_dead_ams_a_third_only_cleans_up() {
    let mut cluster = Cluster::new(&[], &[("a", 4)]);
    let first = cluster.start(with_output());
    cluster.exit("a", first);
    assert_eq!(cluster.launches(), [("a".into(), next(first))]);
    cluster.exit("a", next(first));
    let third = next(next(first));
    attach(&mut cluster, third, &[]);
    let Some(MasterCommand::Attached(Some(verdict))) =
        cluster.told_masters().into_iter().find(|told| *told != MasterCommand::Dismiss)
    else {
        panic!("it must be told the verdict")
    };
    assert!(verdict.state == FinalState::Failed && verdict.diagnostics.contains("status 3"));
    cluster.master(third, MasterMessage::Finish(verdict.clone()));
    cluster.exit("a", third);
    assert_eq!(cluster.outcomes(), [verdict]);
}

#[test]
fn an_am_that_is_lost_with_its_node_uses_up_no_attempt() {
    let mut cluster = Cluster::new(&[], &[("a", 4)]);
    let mut master = cluster.start(job_of("default", gb(1)));
    for incarnation in 2..9 {
        if incarnation % 2 == 0 {
            cluster.advance(EXPIRY);
        }
        cluster.register("a", 4, incarnation, &[]);
        master = next(master);
        attach(&mut cluster, master, &[]);
        assert!(cluster.told_masters().contains(&MasterCommand::Attached(None)));
    }
}

#[test]
fn a_silent_am_is_replaced_and_then_refused() {
    let mut cluster = Cluster::new(&[], &[("a", 4)]);
    let first = cluster.start(with_output());
    cluster.advance(EXPIRY - 1);
    cluster.node("a", NodeMessage::Heartbeat);
    cluster.advance(1);
    cluster.advance(EXIT_WAIT);
    assert_eq!(cluster.launches(), [("a".into(), next(first))]);
    cluster.master(first, MasterMessage::Propose(Outcome::new(FinalState::Succeeded, "")));
    assert_eq!(cluster.told_masters(), [MasterCommand::Dismiss]);
}

#[test]
fn a_verdict_is_stored_before_it_is_told() {
    let mut cluster = Cluster::new(&[], &[("a", 4)]);
    let master = cluster.start(with_output());
    let success = Outcome::new(FinalState::Succeeded, "");
    cluster.master(master, MasterMessage::Propose(success.clone()));
    let actions = cluster.rm.take_actions();
    assert!(
        matches!(&actions[0], Action::Store(Stored::Job(_, stored)) if stored.verdict == Some(success.clone()))
    );
    assert_eq!(actions[1..], [Action::Master(master, MasterCommand::Verdict(success))]);
}

#[test]
fn a_kill_ends_in_bounded_time_with_no_node_for_the_clean_up() {
    let mut cluster = Cluster::new(&[], &[("a", 4)]);
    let master = cluster.start(with_output());
    cluster.node("a", NodeMessage::Leaving);
    cluster.rm.kill(master.job, "enough", 0);
    cluster.advance(CLEANUP_WAIT);
    let [outcome] = &cluster.outcomes()[..] else { panic!("the job must have ended") };
    assert!(outcome.state == FinalState::Killed && outcome.diagnostics.contains(".mr-staging-"));
}

#[test]
fn containers_are_learnt_again_whether_the_node_or_the_am_calls_first() {
    for am_is_first in [true, false] {
        let (mut cluster, master) = restarted(None);
        // 2 runs; 3 runs, but its grant was lost; 4 has gone; 5 was released; 6 was never granted.
        let open = [(2, Some("b")), (3, None), (4, Some("b")), (6, None)];
        if am_is_first {
            attach(&mut cluster, master, &open);
        }
        cluster.register("b", 4, 1, &[2, 3, 5].map(|number| master.sibling(number)));
        if !am_is_first {
            attach(&mut cluster, master, &open);
        }
        cluster.register("a", 4, 1, &[master]);
        let mut story = cluster.take(|action| match action {
            Action::Node(_, NodeCommand::Launch(launch)) => {
                Some(format!("launch {}", launch.container.number))
            }
            Action::Node(_, NodeCommand::Stop(container)) => Some(format!("stop {}", container.number)),
            Action::Master(_, MasterCommand::Granted(number, ..)) => Some(format!("grant {number}")),
            Action::Master(_, MasterCommand::Ended(number, _)) => Some(format!("end {number}")),
            _ => None,
        });
        story.sort();
        assert_eq!(story, ["end 4", "grant 3", "grant 6", "launch 6", "stop 5"]);
    }
}

#[test]
fn an_am_that_went_while_the_rm_was_down_is_not_launched_under_the_same_id() {
    let (mut cluster, master) = restarted(None);
    cluster.register("a", 4, 1, &[]);
    assert_eq!(cluster.launches(), [("a".into(), next(master))]);
}

#[test]
fn a_kill_survives_a_restart() {
    let (mut cluster, master) = restarted(Some(Outcome::new(FinalState::Killed, "enough")));
    attach(&mut cluster, master, &[]);
    assert!(cluster.told_masters().contains(&MasterCommand::Kill("enough".into())));
}

#[test]
fn an_unhealthy_node_loses_its_work_and_a_draining_one_keeps_it() {
    let mut cluster = Cluster::new(&[], &[("a", 4)]);
    let master = cluster.start(job_of("default", gb(1)));
    cluster.register("b", 8, 1, &[]);
    cluster.register("c", 8, 1, &[]);
    cluster.ask(master, 2..4, gb(1));
    assert_eq!(cluster.launches(), [("b".into(), master.sibling(2)), ("c".into(), master.sibling(3))]);
    assert!(cluster.rm.drain(&NodeId::new("b"), true, 0));
    cluster.node("c", NodeMessage::Problem(Some("full".into())));
    let stops = cluster
        .take(|action| if let Action::Node(_, NodeCommand::Stop(id)) = action { Some(id) } else { None });
    assert_eq!(stops, [master.sibling(3)]);
    cluster.ask(master, 4..9, gb(1));
    assert!(cluster.launches().iter().map(|(node, _)| node).eq(["a"; 3]));
}

#[test]
fn after_a_restart_a_capped_queue_gets_nothing_until_every_node_has_reported() {
    let (mut cluster, master) = restarted_with(&[("queues.default.max-vcores", "3")], None);
    cluster.register("a", 4, 1, &[master]);
    attach(&mut cluster, master, &[(3, None), (4, None)]);
    assert_eq!(cluster.launches(), []);
    assert!(cluster.waiting_for(master).contains("restarted"));
    cluster.register("b", 4, 1, &[master.sibling(4)]);
    assert_eq!(cluster.launches(), [("a".into(), master.sibling(3))]);
}

#[test]
fn after_a_restart_no_am_hears_a_headroom_that_leaves_out_a_node() {
    let (mut cluster, master) = restarted(None);
    let is_headroom = |told: &MasterCommand| matches!(told, MasterCommand::Headroom(_));
    attach(&mut cluster, master, &[(2, None)]);
    cluster.register("a", 4, 1, &[master]);
    assert!(!cluster.told_masters().iter().any(is_headroom));
    cluster.register("b", 4, 1, &[]);
    cluster.master(master, MasterMessage::Heartbeat);
    assert!(cluster.told_masters().iter().any(is_headroom));
}

#[test]
fn an_am_that_finished_just_before_a_restart_ends_its_job() {
    let verdict = Outcome::new(FinalState::Succeeded, "");
    let (mut cluster, master) = restarted(Some(verdict.clone()));
    cluster.register("a", 4, 1, &[master]);
    cluster.node("a", NodeMessage::Exited(master, Exit::new(ExitCause::Finished, "")));
    assert_eq!(cluster.outcomes(), [verdict]);
}

#[test]
fn an_am_is_not_late_while_its_start_is_extended() {
    let mut cluster = Cluster::new(&[], &[("a", 4)]);
    let master = cluster.submit(job_of("default", gb(1)));
    for (is_extended, is_current) in [(true, true), (true, true), (false, false)] {
        for _ in 0..=MASTER_START / 1000 {
            cluster.node("a", NodeMessage::Heartbeat);
            if is_extended {
                cluster.rm.extend_start(master.job, cluster.now);
            }
            cluster.advance(1000);
        }
        cluster.rm.extend_start(master.job, cluster.now);
        assert_eq!(cluster.rm.is_current(master), is_current);
        assert_eq!(cluster.waiting_for(master) == "its AM to start on a", is_current);
    }
}
