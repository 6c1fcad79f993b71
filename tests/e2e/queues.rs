//! Queues as their operator and their users meet them.

use std::fs;

use rustix::process::Signal;

use crate::harness::{Cluster, Mode, wait_until};

#[test]
fn a_queue_takes_its_share_back_and_the_job_that_gave_way_writes_the_same_bytes() {
    let cluster = Cluster::configured("[queues.urgent]\npreempt-after-seconds = 1\n", &[(16384, 6)]);
    cluster.shell("mkdir in; for n in $(seq 8); do seq $n 500 >in/$n; done");
    let job = "--reducer 'uniq -c' -D mapreduce.map.maxattempts=1 -D mapreduce.map.speculative=false -i in";
    let long = cluster.detach(&format!("--mapper '{}; cat' {job} -o out", cluster.gate("go")));
    wait_until("a full cluster", || cluster.status(&long)["map_tasks"]["assigned"] == 5);

    let behind = cluster.detach("--priority high sleep --maps 1");
    let waiting_for = cluster.status(&behind)["waiting_for"].to_string();
    assert!(waiting_for.contains(&format!("held by {long}")), "{waiting_for}");
    assert_eq!(cluster.ask("queues --json").ok().json()[0]["waiting_users"].as_array().unwrap().len(), 1);
    cluster.ask(&format!("kill {behind}")).ok();

    cluster.submit(Mode::Containers, "--queue urgent sleep --maps 4").ok();
    assert_eq!(cluster.rm.logged("containers preempted for a queue", "job"), long);
    cluster.open_gate("go");
    cluster.ask(&format!("wait {long}")).ok();
    cluster.submit(Mode::Local, &format!("--mapper cat {job} -o undisturbed")).ok();
    assert_eq!(cluster.parts("out"), cluster.parts("undisturbed"));
    assert!(cluster.ask(&format!("status {long}")).ok().stdout.contains("preempted for a queue"));
}

#[test]
fn queues_are_read_again_and_a_bad_file_changes_nothing() {
    let cluster = Cluster::of(&[]);
    let save = |text: &str| fs::write(cluster.aside("rm.toml"), text).unwrap();
    let names = || {
        cluster
            .ask("queues")
            .ok()
            .stdout
            .lines()
            .skip(1)
            .map(|row| row.split(' ').next().unwrap())
            .collect::<Vec<_>>()
            .join(" ")
    };
    save("\u{feff}[queues.etl]\r\nusers = [\"ana\", \"ben\"]\r\n[queues.open]\r\nweight = 2");
    cluster.rm.signal(Signal::HUP);
    wait_until("the new queues", || names() == "default etl open");
    cluster.ask("submit --queue etl sleep --maps 1").exits(1).says(&["may not submit", "default, open"]);
    let job = cluster.detach("--queue open sleep --maps 1");
    for (text, cause) in [("[queues.etl", "rm.toml"), ("[queues.open]\nwieght = 1", "wieght"), ("", &job)] {
        save(text);
        cluster.ask("queues --reload").exits(1).says(&[cause]);
        assert_eq!(names(), "default etl open");
    }
}
