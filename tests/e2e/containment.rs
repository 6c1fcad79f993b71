//! A container's processes, memory and disk stay within bounds.

use std::fs;

use rustix::process::Signal;

use crate::harness::{Cluster, Mode, Process, Sandbox, signal, wait_until};

const ONE_MAP: &str = "--file map.sh --mapper 'bash map.sh' -i in -r 0 -D mapreduce.map.maxattempts=1";

fn sleepers(sandbox: &Sandbox) -> Vec<u32> {
    sandbox.processes().into_iter().filter(|(_, name)| name == "sleep").map(|(pid, _)| pid).collect()
}

/// Starts a job whose mapper sleeps, and so does a daemon that it has started.
fn start_sleepers(cluster: &Cluster, mode: Mode) -> Process {
    cluster.write("in", "x\n");
    cluster.write("map.sh", "(setsid sleep 600 &); sleep 600");
    let client = cluster.start(mode, &format!("{ONE_MAP} -o out"));
    wait_until("the sleepers", || sleepers(cluster).len() == 2);
    client
}

/// The watchdog of the only node.
fn watchdog(cluster: &Cluster) -> u32 {
    let mut processes = cluster.processes().into_iter();
    processes.find(|(pid, name)| name == "mr-nm" && cluster.nodes[0].is_parent_of(*pid)).unwrap().0
}

#[test]
fn frozen_or_killed_containers_leave_nothing_when_their_node_is_killed() {
    for fate in [Signal::STOP, Signal::KILL] {
        let mut cluster = Cluster::of(&[(4096, 3)]);
        let _client = start_sleepers(&cluster, Mode::Containers);
        let containers = cluster.containers();
        cluster.nodes[0].signal(Signal::STOP);
        for each in [Signal::STOP, fate] {
            containers.iter().for_each(|(pid, _)| signal(*pid, each));
        }
        cluster.nodes[0].kill();
        wait_until("all to end", || sleepers(&cluster).is_empty() && cluster.containers().is_empty());
    }
}

#[test]
fn the_next_node_on_a_folder_ends_its_leftovers_and_no_others() {
    let [mut cluster, other] = [(); 2].map(|()| Cluster::of(&[(4096, 3)]));
    let _clients = [&cluster, &other].map(|cluster| start_sleepers(cluster, Mode::Containers));
    let (left, containers) = (sleepers(&cluster), cluster.containers());
    signal(watchdog(&cluster), Signal::KILL);
    // The NM dies last: its death makes the kernel wake stopped containers, which would clean up.
    cluster.nodes[0].signal(Signal::STOP);
    for each in [Signal::STOP, Signal::KILL] {
        containers.iter().for_each(|(pid, _)| signal(*pid, each));
    }
    cluster.nodes[0].kill();
    assert_eq!(sleepers(&cluster), left);
    let others = sleepers(&other);
    cluster.restart_node(0);
    assert!(!sleepers(&cluster).iter().any(|pid| left.contains(pid)));
    assert_eq!(sleepers(&other), others);
}

#[test]
fn a_killed_local_client_leaves_no_process_and_the_next_job_removes_its_folders() {
    let cluster = Cluster::of(&[]);
    start_sleepers(&cluster, Mode::Local).kill();
    wait_until("all but the RM to end", || cluster.processes().len() == 1);
    assert!(cluster.entries()[0].starts_with(".mr-staging-"));
    cluster.submit(Mode::Local, "--mapper cat -i in -o next").ok();
    assert_eq!(cluster.entries(), ["in", "map.sh", "next"]);
    cluster.assert_no_strays();
}

#[test]
fn a_daemons_memory_counts_and_the_failure_says_what_to_raise() {
    let cluster = Cluster::of(&[(4096, 3)]);
    cluster.write("in", "x\n");
    // `dd` fills its buffer, and then waits for a reader.
    cluster.write("map.sh", "(setsid sh -c 'dd if=/dev/zero bs=300M count=1 | sleep 600' &); sleep 600");
    cluster
        .submit(Mode::Containers, &format!("{ONE_MAP} -o out -D mapreduce.map.memory.mb=256"))
        .exits(1)
        .says(&[
            "a peak of ",
            "limit is 256 MB",
            "largest process was dd",
            "-D mapreduce.map.memory.mb=1024",
        ]);
    cluster.wait_until_clean();
}

#[test]
fn pages_that_forks_share_count_once() {
    let cluster = Cluster::of(&[(4096, 3)]);
    cluster.write("in", "x\n");
    // Thirteen shells hold the same 30 MB, over several looks of the node.
    cluster
        .write("map.sh", "printf -v big %30000000s; for n in {1..12}; do (sleep 1; true) & done; wait; cat");
    cluster.submit(Mode::Containers, &format!("{ONE_MAP} -o out -D mapreduce.map.memory.mb=256")).ok();
}

#[test]
fn a_node_whose_disk_is_too_full_says_so_from_its_start() {
    let cluster = Cluster::of(&[]);
    let key = "yarn.nodemanager.disk-health-checker.min-free-space-per-disk-mb";
    let _node =
        cluster.spawn("mr-nm", &format!("--rm {} --listen 127.0.0.1:0 -D {key}=4000000000", cluster.address));
    wait_until("the reason", || cluster.ask("nodes --json").ok().stdout.contains(key));
    for job in ["sleep --maps 1", "sort -i . -o out"] {
        let client = cluster.start(Mode::Containers, job);
        wait_until("the client to give the reason", || client.stderr().contains(key));
    }
}

#[test]
fn a_task_that_fails_with_its_work_folder_is_not_blamed_and_the_node_recovers() {
    let cluster = Cluster::of(&[(4096, 3)]);
    cluster.write("in", "x\n");
    cluster.write("map.sh", format!("touch {:?}; {}; cat", cluster.aside("started"), cluster.gate("go")));
    let mut client = cluster.start(Mode::Containers, &format!("{ONE_MAP} -o out"));
    cluster.wait_for_file("started");
    let (work, containers) = (cluster.aside("node-0"), cluster.containers());
    let (task, _) = containers.iter().find(|(_, id)| !id.ends_with("_000001")).unwrap();
    cluster.nodes[0].signal(Signal::STOP);
    fs::rename(&work, cluster.aside("moved")).unwrap();
    fs::write(&work, "").unwrap();
    signal(*task, Signal::KILL);
    cluster.nodes[0].signal(Signal::CONT);
    wait_until("the reason", || cluster.ask("nodes --json").ok().stdout.contains("is not a folder"));

    fs::remove_file(&work).unwrap();
    fs::create_dir(&work).unwrap();
    cluster.open_gate("go");
    client.finish().ok();
    assert_eq!(cluster.output("out").trim(), "x");
}
