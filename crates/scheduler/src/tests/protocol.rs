use super::*;

fn running() -> (Cluster, ContainerId) {
    let mut cluster = Cluster::new(&[], &[("a", 4)]);
    let master = cluster.start(job_of("default", gb(1)));
    cluster.ask(master, 2..4, gb(1));
    assert_eq!(cluster.launches().len(), 2);
    (cluster, master)
}

fn room_for_one(last_request: u32) -> MasterCommand {
    let headroom =
        Headroom { room: gb(1), memory_step_mb: 128, nodes: 1, last_request, ..Headroom::default() };
    MasterCommand::Headroom(headroom)
}

#[test]
fn a_repeated_request_changes_nothing() {
    let (mut cluster, master) = running();
    cluster.ask(master, 2..4, gb(1));
    assert_eq!(cluster.rm.take_actions(), [Action::Master(master, room_for_one(3))]);
}

#[test]
fn a_launch_that_a_node_missed_is_sent_again() {
    let (mut cluster, master) = running();
    cluster.register("a", 4, 1, &[master, master.sibling(2)]);
    assert_eq!(cluster.launches(), [("a".into(), master.sibling(3))]);
}

#[test]
fn an_am_that_attaches_again_hears_what_it_missed() {
    let (mut cluster, master) = running();
    cluster.exit("a", master.sibling(2));
    cluster.rm.take_actions();
    let open = |number| OpenContainer {
        request: Request { number, priority: 20, size: gb(1), near: Vec::new() },
        node: None,
    };
    cluster
        .master(master, MasterMessage::Attach { address: "am:1".into(), open: [2, 3, 4].map(open).into() });
    let ended = MasterCommand::Ended(2, Exit::new(ExitCause::Failed, "status 3"));
    let granted = |number| MasterCommand::Granted(number, NodeId::new("a"), "/a".into());
    assert_eq!(
        cluster.told_masters(),
        [MasterCommand::Attached(None), ended, granted(3), granted(4), room_for_one(4)]
    );
}

#[test]
fn an_am_that_attaches_again_hears_of_a_lost_node_only_until_it_is_back() {
    let (mut cluster, master) = running();
    cluster.register("b", 4, 1, &[]);
    cluster.ask(master, 4..5, gb(1));
    cluster.node("b", NodeMessage::Leaving);
    let hears_of_loss = |cluster: &mut Cluster| {
        cluster.rm.take_actions();
        cluster.master(master, MasterMessage::Attach { address: "am:1".into(), open: Vec::new() });
        cluster.told_masters().contains(&MasterCommand::NodeLost(NodeId::new("b")))
    };
    assert!(hears_of_loss(&mut cluster));
    cluster.register("b", 4, 2, &[]);
    assert!(!hears_of_loss(&mut cluster));
}

#[test]
fn a_granted_commit_cannot_be_killed_and_its_result_waits_for_the_containers() {
    let (mut cluster, master) = running();
    let success = Outcome::new(FinalState::Succeeded, "");
    cluster.master(master, MasterMessage::Propose(Outcome::new(FinalState::Succeeded, "")));
    cluster.rm.kill(master.job, "too late", 0);
    cluster.master(master, MasterMessage::Finish(success.clone()));
    assert_eq!(
        cluster.told_masters(),
        [MasterCommand::Verdict(Outcome::new(FinalState::Succeeded, "")), MasterCommand::FinishStored]
    );
    (1..3).for_each(|number| cluster.exit("a", master.sibling(number)));
    assert_eq!(cluster.outcomes(), []);
    cluster.exit("a", master.sibling(3));
    assert_eq!(cluster.outcomes(), [success]);
}

#[test]
fn a_kill_ends_in_bounded_time_though_nothing_answers() {
    let (mut cluster, master) = running();
    cluster.rm.kill(master.job, "enough", 0);
    cluster.advance(KILL_GRACE);
    cluster.advance(EXIT_WAIT);
    assert_eq!(cluster.outcomes(), [Outcome::new(FinalState::Killed, "enough")]);
}

#[test]
fn usage_is_what_a_job_holds_times_how_long() {
    let mut cluster = Cluster::new(&[], &[("a", 3)]);
    let master = cluster.start(job_of("default", gb(2)));
    cluster.advance(1000);
    cluster.ask(master, 2..4, gb(2));
    cluster.advance(2000);
    let busy =
        Usage { containers: 2, held: gb(3), wanted: gb(2), memory_mb_seconds: 7 * 1024, vcore_seconds: 7 };
    assert_eq!(cluster.rm.usage(master.job, cluster.now), Some(busy));

    cluster.master(master, MasterMessage::Finish(Outcome::new(FinalState::Succeeded, "")));
    cluster.exit("a", master.sibling(2));
    cluster.advance(1000);
    cluster.exit("a", master);
    let ended = cluster.take(|action| match action {
        Action::Notice(Notice::JobEnded { usage, .. }) => Some(usage),
        _ => None,
    });
    assert_eq!(ended, [Usage { memory_mb_seconds: 8 * 1024, vcore_seconds: 8, ..Usage::default() }]);
}

#[test]
fn a_container_goes_to_its_host_then_to_its_rack_and_then_anywhere() {
    let mut cluster = Cluster::new(&[], &[("am", 9), ("b1", 1), ("b2", 1), ("c", 9)]);
    let master = cluster.start(job_of("default", gb(1)));
    let request = |number| Request {
        number,
        priority: 20,
        size: gb(1),
        near: vec!["/b".into(), "b2".into(), "gone".into()],
    };
    cluster.master(
        master,
        MasterMessage::Allocate { requests: (2..5).map(request).collect(), releases: Vec::new() },
    );
    let racks = cluster.take(|action| match action {
        Action::Master(_, MasterCommand::Granted(_, node, rack)) => Some(format!("{node} in {rack}")),
        _ => None,
    });
    assert_eq!((&racks[..2], racks.len()), (&["b2 in /b", "b1 in /b"].map(String::from)[..], 3));
}
