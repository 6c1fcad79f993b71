//! A node is in the rack of its first letter.

use mr_core::counters::{DATA_LOCAL_MAPS, OTHER_LOCAL_MAPS, RACK_LOCAL_MAPS};

use super::*;

fn with_maps_on(hosts: &[&str]) -> Harness {
    with_reduces(hosts, 0)
}

fn with_reduces(hosts: &[&str], reduces: u32) -> Harness {
    let home = |host: &&str| {
        if host.is_empty() { Vec::new() } else { vec![(*host).into(), format!("/{}", &host[..1]).into()] }
    };
    let config = Config {
        homes: hosts.iter().map(home).collect(),
        ..config(1, hosts.len() as u32, reduces, &[(NUM_TASKS, "-1")])
    };
    Harness::of(Job::new(config, Vec::new(), Vec::new(), 0))
}

fn map_granted_on(test: &mut Harness, node: &str) -> u32 {
    let container = test.grant_next(node);
    test.attempt_in(container).task.index
}

fn avoided(test: &Harness) -> Vec<&str> {
    test.job.containers.avoided.keys().map(NodeId::address).collect()
}

#[test]
fn a_slot_gets_a_map_of_its_host_then_of_no_host_then_of_its_rack() {
    let mut test = with_maps_on(&["c1", "a2", "", "a1"]);
    assert_eq!(
        Vec::from_iter(test.requests.values().map(|request| request.near.join(" "))),
        ["c1 /c", "a2 /a", "", "a1 /a"]
    );
    assert_eq!([(); 4].map(|()| map_granted_on(&mut test, "a1")), [3, 2, 1, 0]);
    assert_eq!(
        [DATA_LOCAL_MAPS, RACK_LOCAL_MAPS, OTHER_LOCAL_MAPS].map(|counter| test.job.tally.get(counter)),
        [1; 3]
    );
}

#[test]
fn a_node_with_no_local_map_waits_once_for_one_that_holds_them() {
    let mut test = with_maps_on(&["a1", "b1", "b1", "b1", "b1"]);
    let [first, second] = ["a1", "b1"].map(|node| test.grant_next(node));
    test.succeed(first);
    assert!(test.releases.contains(&first) && avoided(&test) == ["a1"]);
    test.succeed(second);
    assert_eq!(test.attempt_in(second).task.index, 2);
    test.wait(1999);
    assert_eq!(avoided(&test), ["a1"]);
    test.wait(1);
    let third = test.grant_next("a1");
    test.succeed(third);
    assert_eq!((test.attempt_in(third).task.index, avoided(&test).len()), (4, 0));
}

#[test]
fn the_wait_ends_with_the_last_map_so_that_reduces_have_the_node() {
    let mut test = with_maps_on(&["b1", "b1"]);
    let holder = test.grant_next("b1");
    test.grant_next("a1");
    assert_eq!(avoided(&test), ["a1"]);
    test.succeed(holder);
    test.wait(0);
    assert!(avoided(&test).is_empty());
}

#[test]
fn a_reduce_does_not_take_the_last_slot_of_a_host_that_has_maps() {
    let mut test = with_reduces(&["a1", "b1", "b1", "a1", "a1", "b1"], 1);
    let [only, one_of_two, _] = ["a1", "b1", "b1"].map(|node| test.grant_next(node));
    test.succeed(only);
    test.report_room(10);
    assert_eq!(test.job.counts(TaskKind::Reduce).scheduled, 1);
    test.succeed(only);
    test.succeed(one_of_two);
    assert_eq!([only, one_of_two].map(|container| test.attempt_in(container).task), [TaskId::map(4), R0]);
}
