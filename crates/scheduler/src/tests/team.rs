//! Several users and queues on one cluster.

use super::*;
use crate::failures::FIRST_REST;

const URGENT: (&str, &str) = ("queues.urgent.preempt-after-seconds", "2");

impl Cluster {
    fn stops(&mut self) -> Vec<u32> {
        self.take(|action| match action {
            Action::Node(_, NodeCommand::Stop(container)) => Some(container.number),
            _ => None,
        })
    }

    fn used(&self, queue: &str) -> Resources {
        self.rm.queue_statuses().into_iter().find(|status| status.name == queue).unwrap().used
    }

    fn rests(&self) -> Vec<bool> {
        self.rm.node_statuses(self.now).into_iter().map(|node| node.rest.is_some()).collect()
    }

    /// Runs a job whose attempts end so, and gives the node of its AM.
    fn run(&mut self, ends: &[(&str, bool)]) -> String {
        self.rm.take_actions();
        let master = self.submit(job_of("default", gb(1)));
        let node = self.launches().remove(0).0;
        let ends = ends.iter().map(|(node, has_succeeded)| (NodeId::new(node), *has_succeeded)).collect();
        self.master(master, MasterMessage::AttemptsEnded(ends));
        self.master(master, MasterMessage::Finish(Outcome::new(FinalState::Succeeded, "")));
        self.node(&node, NodeMessage::Exited(master, Exit::new(ExitCause::Finished, "")));
        node
    }
}

#[test]
fn a_queue_gets_its_share_after_one_wait_from_the_youngest_tasks_and_no_more() {
    let mut cluster = Cluster::new(&[URGENT], &[("a", 8)]);
    let long = cluster.start(job_of("default", gb(1)));
    cluster.ask(long, 2..20, gb(1));
    let urgent = cluster.submit(job_of("urgent", gb(1)));
    let reason = cluster.waiting_for(urgent);
    assert!(reason.contains(&format!("held by {} of ana in the queue default", long.job)), "{reason}");
    cluster.advance(1999);
    assert_eq!(cluster.stops(), [0; 0]);
    cluster.advance(1);
    assert_eq!(cluster.stops(), [8]);
    cluster.advance(250);
    assert_eq!(cluster.stops(), [0; 0], "the room is on its way");
    cluster.exit("a", long.sibling(8));
    let is_free = |told: &MasterCommand| matches!(told, MasterCommand::Ended(8, exit) if exit.cause == ExitCause::Killed);
    assert!(cluster.told_masters().iter().any(is_free));

    cluster.master(urgent, MasterMessage::Attach { address: "am:2".into(), open: Vec::new() });
    cluster.ask(urgent, 2..20, gb(1));
    cluster.advance(250);
    assert_eq!(cluster.stops(), [7, 6, 5]);
    [7, 6, 5].into_iter().for_each(|number| cluster.exit("a", long.sibling(number)));
    cluster.advance(3000);
    assert_eq!((cluster.stops(), cluster.used("urgent"), cluster.used("default")), (vec![], gb(4), gb(4)));
}

#[test]
fn no_am_and_no_queues_last_task_is_taken_and_nothing_without_the_setting() {
    for (settings, expected) in [
        (&[URGENT, ("queues.urgent.weight", "100")][..], vec![3]),
        (&[("queues.urgent.weight", "100")], vec![]),
    ] {
        let mut cluster = Cluster::new(settings, &[("a", 4)]);
        let (long, urgent) =
            (cluster.start(job_of("default", gb(1))), cluster.start(job_of("urgent", gb(1))));
        cluster.ask(long, 2..20, gb(1));
        cluster.ask(urgent, 2..20, gb(1));
        cluster.advance(5000);
        assert_eq!(cluster.stops(), expected);
    }
}

#[test]
fn a_large_request_takes_its_room_on_one_node_and_gets_it() {
    let mut cluster = Cluster::new(&[URGENT, ("queues.urgent.weight", "3")], &[("a", 4), ("b", 4)]);
    let (long, urgent) = (cluster.start(job_of("default", gb(1))), cluster.start(job_of("urgent", gb(2))));
    cluster.ask(long, 2..20, gb(1));
    let homes = cluster.launches();
    cluster.ask(urgent, 2..3, gb(2));
    cluster.advance(2000);
    let stopped = cluster.stops();
    let stopped = Vec::from_iter(homes.iter().filter(|(_, container)| stopped.contains(&container.number)));
    assert!(stopped.len() == 2 && stopped[0].0 == stopped[1].0, "{stopped:?}");
    stopped.iter().for_each(|(node, container)| cluster.exit(node, *container));
    assert_eq!(cluster.launches(), [(stopped[0].0.clone(), urgent.sibling(2))]);
}

#[test]
fn a_higher_priority_gets_its_am_and_its_tasks_first() {
    let mut cluster = Cluster::new(&[], &[]);
    let [low, high] =
        [0, 5].map(|priority| cluster.submit(Submission { priority, ..job_of("default", gb(1)) }));
    cluster.register("a", 4, 1, &[]);
    assert_eq!(Vec::from_iter(cluster.launches().into_iter().map(|(_, master)| master)), [high, low]);
    cluster.ask(high, 2..9, gb(1));
    cluster.ask(low, 2..9, gb(1));
    cluster.rm.take_actions();
    cluster.exit("a", high.sibling(2));
    assert_eq!(cluster.launches(), [("a".into(), high.sibling(4))], "though it has the larger share");
}

#[test]
fn a_queue_takes_only_its_users() {
    let mut cluster = Cluster::new(&[("queues.own.users", "ben, cy")], &[("a", 8)]);
    let refusal = cluster.rm.submit(job_of("own", gb(1)), 0).unwrap_err().to_string();
    assert!(refusal.ends_with("set --queue or mapreduce.job.queuename to one of: default"), "{refusal}");
    cluster.submit(Submission { user: "cy".into(), ..job_of("own", gb(1)) });
    assert!(Config::new(&Properties::new([("queues.own.users", " ")]).unwrap()).is_err());
}

#[test]
fn a_reload_applies_at_once_or_changes_nothing() {
    let mut cluster = Cluster::new(&[("queues.q.max-vcores", "2")], &[("a", 8)]);
    let master = cluster.start(job_of("q", gb(1)));
    cluster.ask(master, 2..9, gb(1));
    let mut reload = |settings: &[(&str, &str)]| {
        let config = Config::new(&Properties::new(settings.iter().copied()).unwrap()).unwrap();
        (cluster.rm.reload_queues(config, 0).err().unwrap_or_default(), cluster.used("q"))
    };
    let (refusal, used) = reload(&[]);
    assert!(refusal.contains("its queue, q, would be gone") && used == gb(2), "{refusal}");
    assert!(reload(&[("queues.q.max-vcores", "1")]).0.contains("capped at 1 vcore"));
    assert_eq!(reload(&[("queues.a.weight", "1"), ("queues.q.max-vcores", "5")]), (String::new(), gb(5)));
}

#[test]
fn a_named_users_job_runs_only_on_nodes_that_isolate_it() {
    let named = || Submission { needs_isolation: true, ..job_of("default", gb(1)) };
    let mut cluster = Cluster::new(&[], &[("a", 8)]);
    assert_eq!(cluster.rm.submit(named(), 0), Err(Refusal::NoIsolation));
    cluster.register("i", 3, 1, &[]);
    let master = cluster.submit(named());
    cluster.ask(master, 2..9, gb(1));
    assert_eq!(Vec::from_iter(cluster.launches().into_iter().map(|(node, _)| node)), ["i"; 3]);
    cluster.node("i", NodeMessage::Leaving);
    assert!(cluster.waiting_for(master).contains("--run-as-range") && cluster.launches().is_empty());
}

#[test]
fn a_node_rests_after_three_jobs_that_worked_elsewhere_and_until_it_works() {
    let mut cluster = Cluster::new(&[], &[("a", 8), ("b", 4)]);
    for ends in [[("a", false), ("b", false)], [("a", false), ("b", true)]] {
        for _ in 0..3 {
            assert_eq!((cluster.rests(), cluster.run(&ends)), (vec![false, false], "a".into()));
        }
    }
    assert_eq!((cluster.rests(), cluster.run(&[])), (vec![true, false], "b".into()));
    assert_eq!(cluster.rm.node_statuses(0)[0].recent_failures, 6);
    for _ in 0..FIRST_REST / 1000 {
        ["a", "b"].into_iter().for_each(|node| cluster.node(node, NodeMessage::Heartbeat));
        cluster.advance(1000);
    }
    assert_eq!(cluster.run(&[("a", false), ("b", true)]), "a");
    assert_eq!(cluster.rests(), [true, false]);
    cluster.node("b", NodeMessage::Leaving);
    assert_eq!((cluster.run(&[("a", true)]), cluster.rests()), ("a".into(), vec![false, false]));
}

#[test]
fn a_drain_outlasts_its_node() {
    let (mut cluster, node) = (Cluster::new(&[], &[("a", 4)]), NodeId::new("a"));
    assert!(cluster.rm.drain(&node, true, 0) && !cluster.rm.drain(&NodeId::new("b"), true, 0));
    cluster.node("a", NodeMessage::Leaving);
    cluster.register("a", 4, 2, &[]);
    cluster.submit(job_of("default", gb(1)));
    assert_eq!(cluster.launches(), []);
    cluster.rm.drain(&node, false, 0);
    assert_eq!(cluster.launches().len(), 1);
}

#[test]
fn a_drain_for_a_stop_does_not_pass_to_the_next_node_of_that_address() {
    let mut cluster = Cluster::new(&[], &[("a", 4)]);
    assert!(cluster.rm.drain_until_restart(&NodeId::new("a"), 0));
    cluster.submit(job_of("default", gb(1)));
    assert_eq!(cluster.launches(), []);
    cluster.register("a", 4, 2, &[]);
    assert_eq!(cluster.launches().len(), 1);
}
