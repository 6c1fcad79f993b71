//! What an operator can find out, and keep.

use serde_json::Value;

use crate::harness::{Cluster, Mode, http, wait_until};

#[test]
fn status_tells_what_a_job_ran_what_it_cost_and_where_its_time_went() {
    let cluster = Cluster::of(&[(8192, 3)]);
    cluster.shell("mkdir in; echo 1 >in/a; echo 1 >in/b; echo 2000000 >in/c");
    let job = "--mapper 'seq $(cat) | sort -S 100M | tail -1' -D mapreduce.map.memory.mb=4096 -i in -o out";
    let report = cluster.submit(Mode::Containers, job).ok().json();
    let id = report["id"].as_str().unwrap();
    let page = http::get(&format!("{}/api/jobs/{id}/events", cluster.rm.logged("listening", "http")));
    let events = serde_json::from_str::<Value>(&page).unwrap()["events"].as_array().unwrap().clone();
    let large = events
        .iter()
        .find(|event| event["input"].as_str().is_some_and(|input| input.ends_with("in/c")))
        .unwrap();
    let of_large = |event: &&Value| event["kind"] == "map" && event["task"] == large["task"];
    let field = |name: &str| events.iter().filter(of_large).find_map(|event| event.get(name)).unwrap();

    let [cpu, peak, first] =
        ["cpu_ms", "peak_memory_bytes", "first_record_ms"].map(|name| field(name).as_u64().unwrap());
    assert!(cpu > 20 && peak > 50 << 20 && first > 20, "{cpu} {peak} {first}");
    let counters = &report["counters"]["Map-Reduce Framework"];
    assert!(
        counters["CPU time spent (ms)"].as_u64().unwrap() >= cpu
            && counters["Peak Map Physical memory (bytes)"] == peak
    );

    let status = cluster.ask(&format!("status {id}")).ok().stdout;
    for piece in [
        "seq $(cat) | sort",
        "cwd/in",
        "cwd/out",
        "vcore-second",
        "in maps",
        "Memory: each map asks for 4096 MB",
    ] {
        assert!(status.contains(piece), "{piece}: {status}");
    }
    let listed =
        |filters: &str| cluster.ask(&format!("list --json {filters}")).ok().json().as_array().unwrap().len();
    let filters = [
        "--since 1d --state Succeeded,failed --name STREAM --queue default",
        "--state running",
        "--user someone-else",
        "--queue q",
    ];
    assert_eq!(filters.map(listed), [1, 0, 0, 0]);
}

#[test]
fn logs_outlast_their_node_and_the_rm() {
    let mut cluster = Cluster::of(&[(4096, 3)]);
    cluster.write("in", "");
    let report = cluster.submit(Mode::Containers, "--mapper 'seq 100000 >&2' -i in -o out").ok().json();
    let job = report["id"].as_str().unwrap();
    wait_until("the copy", || cluster.shell("cat ../rm/state.sqlite* | grep -ac ^99999$ || true") != "0\n");
    let before = cluster.ask(&format!("logs {job}")).ok().stdout;
    cluster.nodes[0].kill();
    cluster.restart_rm();
    assert!(
        before.contains("\n99999\n100000\n") && cluster.ask(&format!("logs {job}")).ok().stdout == before
    );
}

#[test]
fn a_node_that_fails_three_jobs_rests_and_says_so_everywhere() {
    let cluster = Cluster::of(&[(4096, 3)]);
    let bad = cluster.own_node("LANG=broken exec", "--work-dir ../bad");
    cluster.shell("mkdir in; touch in/{1..6}");
    let node = || {
        let (nodes, id) = (cluster.ask("nodes --json").ok().json(), bad.logged("registered", "node"));
        nodes.as_array().unwrap().iter().find(|node| node["id"] == id).unwrap().clone()
    };
    let job =
        "--mapper '[ \"$LANG\" != broken ]' -D mapreduce.map.maxattempts=20 -r 0 -i in -o out --overwrite";
    wait_until("a rest", || {
        cluster.submit(Mode::Containers, job).ok().code.is_some() && node()["state"] == "resting"
    });
    let failures = node()["recent_failures"].as_u64().unwrap();
    assert!(failures >= 3 && cluster.ask("nodes").ok().stdout.contains("failed every attempt of 3 jobs"));
    assert_eq!(cluster.rm.logged("node resting", "node"), bad.logged("resting", "node"));
    cluster.submit(Mode::Containers, job).ok();
    let metrics = http::get(&format!("{}/metrics", bad.logged("listening", "http")));
    assert!(metrics.contains(&format!("mr_nm_failed_attempts_total {failures}\n")), "{metrics}");
}

#[test]
fn a_drain_outlasts_both_daemons() {
    let mut cluster = Cluster::of(&[]);
    let id = cluster.address.rsplit_once(':').unwrap().0.to_owned() + ":18041";
    let flags = format!("--rm {} --listen {id} --work-dir ../node --log-format json", cluster.address);
    let start = |cluster: &Cluster| {
        let node = cluster.spawn("mr-nm", &flags);
        node.logged("registered", "node");
        node
    };
    let mut node = start(&cluster);
    cluster.ask(&format!("drain {id}")).ok();
    node.signal(rustix::process::Signal::TERM);
    node.finish().ok();
    cluster.restart_rm();
    let _node = start(&cluster);
    assert_eq!(cluster.ask("nodes --json").ok().json()[0]["state"], "draining");
    cluster.ask(&format!("drain {id} --undo")).ok();
    assert_eq!(cluster.ask("nodes --json").ok().json()[0]["state"], "running");
}

#[test]
#[ignore = "needs root"]
fn what_root_restores_belongs_to_the_owner_of_the_folder() {
    let cluster = Cluster::of(&[]);
    cluster.write("in", "a\n");
    cluster.detach("--file in --mapper cat -i in -o out");
    cluster.spawn("mr-rm", "--state-dir ../rm --backup backup").finish().ok();
    cluster.shell("install -d -o 1 -g 1 restored");
    cluster.spawn("mr-rm", "--state-dir restored --restore backup").finish().ok();
    assert_eq!(cluster.shell("find restored -printf '%U'"), "11111");
}

#[test]
fn a_backup_of_a_running_rm_brings_back_tokens_history_and_waiting_jobs() {
    let mut cluster = Cluster::of(&[]);
    cluster.write("in", "a\n");
    cluster.write("map.sh", "echo shipped");
    let (ana, ended) = (cluster.user("ana", ""), cluster.detach("sleep --maps 1"));
    cluster.ask(&format!("kill {ended}")).ok();
    let live = cluster.detach("--file map.sh --mapper 'sh map.sh' -r 0 -i in -o out");
    let run = |cluster: &Cluster, flags: &str| {
        cluster.spawn("mr-rm", &format!("--state-dir ../rm {flags}")).finish()
    };
    run(&cluster, "--backup 'a backup'").ok();
    run(&cluster, "--backup 'a backup'").exits(1).says(&["already exists"]);
    run(&cluster, "--restore 'a backup'").exits(1).says(&["another mr-rm"]);
    assert_eq!(cluster.shell("stat -c %a 'a backup'; ls -A"), "600\na backup\nin\nmap.sh\n");

    cluster.rm.kill();
    run(&cluster, "--restore 'a backup'").exits(1).says(&["already exists"]);
    cluster.shell("rm -r ../rm map.sh");
    run(&cluster, "--restore in").exits(1).says(&["cannot restore \"in\"", "--backup"]);
    run(&cluster, "--restore 'a backup'").ok();
    cluster.restart_rm();
    cluster.add_node((4096, 3));
    cluster.ask(&format!("wait {live}")).ok();
    assert_eq!(cluster.output("out"), "shipped\n");
    assert_eq!(cluster.ask(&format!("status --json {ended} {ana}")).ok().json()["state"], "killed");
}
