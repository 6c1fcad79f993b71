//! Slow is not dead.

use std::time::Duration;

use rustix::process::Signal;

use crate::harness::{Cluster, Link, Mode, Relay, closed_port, wait_until};

fn megabit() -> Link {
    Link { bytes_a_second: 125_000, delay: Duration::from_millis(5), ..Link::default() }
}

/// Each transfer takes longer than the silence that breaks a connection.
#[test]
fn at_one_megabit_transfers_and_the_shuffle_lose_no_connection() {
    let cluster = Cluster::of(&[]);
    let rm = Relay::before(&cluster.address, megabit());
    let _nodes = [0, 1].map(|number| {
        let (_, listen) = closed_port();
        let relay = Relay::before(&listen, megabit());
        let flags = format!("--listen {listen} --advertise {} --work-dir ../node-{number}", relay.address());
        let node = cluster.spawn(
            "mr-nm",
            &format!("--rm {} {flags} --memory-mb 4096 --vcores 3 --log-format json", cluster.address),
        );
        node.logged("registered", "node");
        (node, relay)
    });
    cluster.shell(
        "mkdir in; for name in a b c d; do seq -f \"$name%098g\" 3500 > in/$name; done; cat in/* > big",
    );
    cluster.ask("fs put big /big").ok();
    let slowly = |line: &str| cluster.spawn("mr-client", &format!("{line} --rm {}", rm.address()));
    // The maps wait for each other, so that both nodes have output.
    let mapper = format!(
        "touch {0:?}.$$; until [ $(ls {0:?}.* | wc -l) = 4 ]; do sleep 0.02; done; cat - {1:?}",
        cluster.aside("began"),
        cluster.path("big")
    );
    let job = format!(
        "--mapper '{mapper}' -i in -D mapreduce.job.reduce.slowstart.completedmaps=1 -D mapreduce.map.speculative=false"
    );
    let mut sort = cluster.start(Mode::Containers, &format!("{job} -o out"));
    let others =
        ["fs get /big got", "fs put big /put", "submit --file big --mapper 'wc -c <big' -i in/a -o shipped"];
    for mut client in others.map(slowly) {
        assert!(!client.finish().ok().stderr.contains("lost the connection"));
    }
    let report = sort.finish().ok().json();
    assert_eq!(report["counters"]["Job Counters "]["Launched map tasks"], 4);
    assert!(
        report["counters"]["Map-Reduce Framework"]["Reduce shuffle bytes over network"].as_u64()
            > Some(1_400_000)
    );
    cluster
        .shell("cmp big got; cmp big ../rm/store/put; cat big big big big big | sort | cmp - out/part-00000");
    assert_eq!(cluster.output("shipped"), "1400000\n");
}

#[test]
fn a_job_outlasts_the_loss_of_every_link_to_the_rm() {
    let cluster = Cluster::of(&[]);
    let rm = Relay::before(&cluster.address, Link { delay: Duration::from_millis(5), ..Link::default() });
    let _node = cluster
        .spawn("mr-nm", &format!("--rm {} --listen 127.0.0.1:0 --memory-mb 4096 --vcores 3", rm.address()));
    wait_until("the node", || {
        cluster.ask("nodes --json").json().as_array().is_some_and(|nodes| nodes.len() == 1)
    });
    cluster.write("in", "b\na\n");
    let mapper = format!("touch {:?}; {}; cat", cluster.aside("began"), cluster.gate("go"));
    let mut client =
        cluster.spawn("mr-client", &format!("submit --rm {} --mapper '{mapper}' -i in -o out", rm.address()));
    cluster.wait_for_file("began");
    rm.link().is_down = true;
    cluster.open_gate("go");
    wait_until("some tries", || rm.link().dropped >= 10);
    rm.link().is_down = false;
    client.finish().ok();
    assert_eq!(cluster.output("out"), "a\nb\n");
}

#[test]
fn a_client_notices_an_rm_that_is_frozen() {
    let cluster = Cluster::of(&[(4096, 3)]);
    let mut client = cluster
        .start(Mode::Containers, &format!("--mapper '{}' -i ../rm.toml -o out -r 0", cluster.gate("go")));
    wait_until("the job", || cluster.used_vcores() == 2);
    cluster.rm.signal(Signal::STOP);
    wait_until("a notice", || client.stderr().contains("it was silent for"));
    cluster.rm.signal(Signal::CONT);
    cluster.open_gate("go");
    client.finish().ok();
}

#[test]
fn the_rm_waits_for_a_backup_that_holds_the_lock_of_its_state() {
    let cluster = Cluster::of(&[(4096, 3)]);
    let backup = rusqlite::Connection::open(cluster.aside("rm/state.sqlite")).unwrap();
    backup.execute_batch("BEGIN IMMEDIATE").unwrap();
    let mut client = cluster.start(Mode::Containers, "sleep --maps 1");
    cluster.rm.logged("waiting for another program to unlock state.sqlite", "level");
    backup.execute_batch("ROLLBACK").unwrap();
    client.finish().ok();
}

#[test]
fn a_download_goes_on_where_its_connection_broke() {
    let cluster = Cluster::of(&[]);
    cluster.shell("{ seq 200000; echo middle-middle-middle; seq 100000; } >big");
    cluster.ask("fs put big /big").ok();
    let rm = Relay::before(&cluster.address, Link { fails_at: Some("middle"), ..Link::default() });
    let mut client = cluster.spawn("mr-client", &format!("fs get /big got --rm {}", rm.address()));
    wait_until("some tries", || rm.link().dropped >= 3);
    rm.link().is_down = false;
    client.finish().ok().says(&["lost the connection", "trying again"]);
    cluster.shell("cmp big got");
}
