use super::*;

#[test]
fn two_tasks_land_on_both_of_two_idle_nodes() {
    let mut cluster = Cluster::new(&[], &[("a", 32), ("b", 4)]);
    let master = cluster.start(job_of("default", gb(1)));
    cluster.ask(master, 2..4, gb(1));
    assert_eq!(cluster.launches(), [("a".into(), master.sibling(2)), ("b".into(), master.sibling(3))]);
}

#[test]
fn queues_share_by_weight_up_to_their_caps() {
    for (cap, expected) in [("100", [8, 2]), ("5", [4, 6])] {
        let settings = [("queues.heavy.weight", "3"), ("queues.heavy.max-vcores", cap)];
        let mut cluster = Cluster::new(&settings, &[("a", 12)]);
        let masters = ["heavy", "default"].map(|queue| cluster.start(job_of(queue, gb(1))));
        cluster.node("a", NodeMessage::Disconnected);
        masters.iter().for_each(|master| cluster.ask(*master, 2..50, gb(1)));
        cluster.register("a", 12, 1, &masters);
        let launches = cluster.launches();
        assert_eq!(masters.map(|it| launches.iter().filter(|(_, id)| id.job == it.job).count()), expected);
    }
}

#[test]
fn small_containers_do_not_starve_a_large_one() {
    let mut cluster = Cluster::new(&[], &[("a", 6)]);
    let [small, large] = [1, 4].map(|size| cluster.start(job_of("default", gb(size))));
    cluster.ask(small, 2..50, gb(1));
    cluster.ask(large, 2..3, gb(4));
    assert!(cluster.waiting_for(large).contains("is full"));
    cluster.launches();
    cluster.now += STARVED_AFTER;
    (2..6).for_each(|number| cluster.exit("a", small.sibling(number)));
    assert_eq!(cluster.launches(), [("a".into(), large.sibling(2))]);
}

#[test]
fn an_am_waits_rather_than_take_the_room_of_an_admitted_task() {
    let mut cluster = Cluster::new(&[], &[("a", 8)]);
    cluster.start(job_of("default", gb(7)));
    let second = cluster.submit(job_of("default", gb(1)));
    assert_eq!(cluster.launches(), []);
    assert!(cluster.waiting_for(second).contains("no room for tasks"));
}

#[test]
fn the_youngest_am_is_queued_again_when_the_cluster_shrinks() {
    let mut cluster = Cluster::new(&[], &[("a", 5)]);
    let old = cluster.start(job_of("default", gb(4)));
    cluster.register("b", 4, 1, &[]);
    let young = cluster.start(job_of("default", gb(1)));
    cluster.node("b", NodeMessage::Leaving);
    cluster.ask(old, 2..3, gb(4));
    assert!(!cluster.rm.is_current(young));
    cluster.exit("a", young);
    assert_eq!(cluster.launches(), [("a".into(), old.sibling(2))]);
}

#[test]
fn a_task_that_no_node_holds_is_refused_with_both_sizes_and_the_property() {
    let mut cluster = Cluster::new(&[], &[("a", 4)]);
    assert_eq!(
        cluster.rm.submit(job_of("default", Resources::new(5000, 1)), 0).unwrap_err().to_string(),
        "a task needs 5120 MB and 1 vcore beside the AM's 1024 MB and 1 vcore, \
         but the largest node, a, offers 4096 MB and 4 vcores\n\
         hint: pass -D memory=3072, or add a larger node"
    );
}

#[test]
fn a_job_that_may_run_alone_starts_on_a_node_that_holds_only_its_am() {
    let mut cluster = Cluster::new(&[], &[("a", 1)]);
    assert!(cluster.rm.submit(job_of("default", gb(1)), 0).is_err());
    let master = cluster.start(Submission { may_run_alone: true, ..job_of("default", gb(1)) });
    cluster.ask(master, 2..3, gb(1));
    assert!(
        matches!(&cluster.told_masters()[..], [MasterCommand::Kill(why)] if why.contains("beside the AM"))
    );
}

#[test]
fn a_job_waits_for_the_first_node_and_owns_its_output_meanwhile() {
    let mut cluster = Cluster::new(&[], &[]);
    let writing =
        |path: &str| Submission { output: Some(Location::File(path.into())), ..job_of("default", gb(1)) };
    let master = cluster.submit(writing("/a/b"));
    assert!(cluster.waiting_for(master).contains("none is running"));
    assert!(["/a", "/a/b", "/a/b/c"].iter().all(|path| cluster.rm.submit(writing(path), 0).is_err()));
    cluster.submit(writing("/a/b2"));
    cluster.register("a", 2, 1, &[]);
    assert_eq!(cluster.launches(), [("a".into(), master)]);
}

fn last_headroom(cluster: &mut Cluster) -> Option<Headroom> {
    cluster.told_masters().into_iter().rev().find_map(|command| match command {
        MasterCommand::Headroom(headroom) => Some(headroom),
        _ => None,
    })
}

#[test]
fn headroom_leaves_out_other_ams_and_what_is_over_the_cap() {
    for (cap, expected) in [("100", gb(5)), ("5", gb(2))] {
        let mut cluster = Cluster::new(&[("queues.default.max-vcores", cap)], &[("a", 8)]);
        let [master, _] = [(); 2].map(|()| cluster.start(job_of("default", gb(1))));
        cluster.ask(master, 2..3, gb(1));
        let headroom = last_headroom(&mut cluster).unwrap();
        assert_eq!((headroom.room.vcores, headroom.is_blocked), (expected.vcores, false));
    }
}

#[test]
fn headroom_says_when_its_pieces_hold_no_request() {
    let mut cluster = Cluster::new(&[], &[("a", 4), ("b", 3)]);
    let master = cluster.start(job_of("default", gb(2)));
    cluster.ask(master, 2..5, gb(2));
    let headroom = last_headroom(&mut cluster).unwrap();
    assert_eq!((headroom.room, headroom.is_blocked, headroom.last_request), (gb(2), true, 4));
}

#[test]
fn a_heartbeat_is_answered_only_if_the_headroom_has_changed() {
    let mut cluster = Cluster::new(&[], &[("a", 4)]);
    let master = cluster.start(job_of("default", gb(1)));
    cluster.ask(master, 2..3, gb(1));
    cluster.told_masters();
    cluster.master(master, MasterMessage::Heartbeat);
    assert_eq!(last_headroom(&mut cluster), None);
    cluster.register("b", 4, 1, &[]);
    cluster.master(master, MasterMessage::Heartbeat);
    assert_eq!(last_headroom(&mut cluster).unwrap().room, gb(6));
}

#[test]
fn a_blacklisted_node_is_used_only_if_no_other_could_hold_the_task() {
    for (size, node, granted) in [(1, "small", 2), (3, "large", 2)] {
        let mut cluster = Cluster::new(&[], &[("large", 8), ("small", 2)]);
        let master = cluster.start(job_of("default", gb(size)));
        cluster.master(master, MasterMessage::Avoid(vec![NodeId::new("large")]));
        cluster.ask(master, 2..9, gb(size));
        let nodes: Vec<_> = cluster.launches().into_iter().map(|(node, _)| node).collect();
        assert_eq!(nodes, vec![node; granted]);
    }
}

#[test]
fn a_small_job_overtakes_a_big_one() {
    let mut cluster = Cluster::new(&[], &[("a", 6)]);
    let big = cluster.start(job_of("default", gb(1)));
    cluster.ask(big, 2..1000, gb(1));
    cluster.launches();
    let small = cluster.submit(job_of("default", gb(1)));
    cluster.exit("a", big.sibling(2));
    cluster.master(small, MasterMessage::Attach { address: "am:2".into(), open: Vec::new() });
    cluster.ask(small, 2..3, gb(1));
    cluster.exit("a", big.sibling(3));
    assert_eq!(cluster.launches(), [("a".into(), small), ("a".into(), small.sibling(2))]);
}

#[test]
fn queues_that_are_misspelt_or_nested_are_refused() {
    for key in [
        "queue.etl.weight",
        "queus.etl.users",
        "Queues.etl.weight",
        "queues",
        "queues.etl",
        "queues.a.b.weight",
        "queues.etl.wieght",
    ] {
        assert!(Config::new(&Properties::new([(key, "2")]).unwrap()).is_err(), "{key}");
    }
}

#[test]
fn a_bare_queue_has_the_defaults_and_undoes_no_setting() {
    let settings = [("queues.etl.weight", "3"), ("queues.etl", ""), ("queues.new", "")];
    let queues = Config::new(&Properties::new(settings).unwrap()).unwrap().queues;
    assert_eq!((queues["etl"].weight, &queues["new"]), (3, &QueueConfig::default()));
}

#[test]
fn a_job_past_the_limit_is_refused() {
    let mut cluster = Cluster::new(&[], &[]);
    let mut submit = || cluster.rm.submit(job_of("default", gb(1)), 0);
    assert!((0..MAX_LIVE_JOBS).all(|_| submit().is_ok()));
    assert!(submit().unwrap_err().to_string().starts_with("10000 jobs are waiting or running"));
}

fn next_headroom(cluster: &mut Cluster, master: ContainerId) -> Headroom {
    cluster.rm.take_actions();
    cluster.ask(master, 2..3, gb(1));
    let told = cluster.take(|action| match action {
        Action::Master(to, MasterCommand::Headroom(headroom)) if to == master => Some(headroom),
        _ => None,
    });
    told.last().unwrap().clone()
}

#[test]
fn a_job_hears_that_others_wait_only_while_its_room_would_go_to_them() {
    let mut cluster = Cluster::new(&[], &[("a", 6)]);
    let (first, second) = (cluster.start(job_of("default", gb(1))), cluster.start(job_of("default", gb(1))));
    cluster.ask(first, 2..20, gb(1));
    assert!(!next_headroom(&mut cluster, first).others_wait, "it waits only for itself");
    cluster.ask(second, 2..20, gb(1));
    assert!(next_headroom(&mut cluster, first).others_wait);
    for number in [5, 4] {
        cluster.exit("a", first.sibling(number));
    }
    assert!(!next_headroom(&mut cluster, first).others_wait, "each has two of the four");
    assert!(!next_headroom(&mut cluster, second).others_wait);
}

#[test]
fn a_job_hears_which_of_its_nodes_are_draining() {
    let mut cluster = Cluster::new(&[], &[("a", 4)]);
    let master = cluster.start(job_of("default", gb(1)));
    assert_eq!(next_headroom(&mut cluster, master).draining, []);
    cluster.rm.drain(&NodeId::new("a"), true, 0);
    assert_eq!(next_headroom(&mut cluster, master).draining, [NodeId::new("a")]);
}
