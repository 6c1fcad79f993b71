//! Running short of descriptors, disk or process ids, and one job or node that would harm the rest.

use std::fs;

use crate::harness::{Cluster, MODES, Mode, Sandbox, wait_until};

#[test]
fn a_task_may_leave_folders_of_any_depth() {
    let cluster = Cluster::of(&[]);
    let _node = cluster.own_node("ulimit -n 256; exec", "--work-dir ../node-0");
    cluster.write("in", "a\n");
    let job = r#"--mapper 'perl -e "for (1..3000) { mkdir q(d); chdir q(d) }"' -i in"#;
    cluster.submit(Mode::Containers, &format!("{job} -o a")).ok();
    cluster.spawn_after("ulimit -n 256; exec", "mr-client", &format!("submit {job} -o b")).finish().ok();
    wait_until("the job's folder to go", || {
        cluster.aside("node-0/jobs").read_dir().unwrap().next().is_none()
    });
    cluster.assert_no_strays();
}

#[test]
fn an_rm_that_is_short_of_descriptors_refuses_jobs_and_finishes_the_others() {
    let mut cluster = Cluster::of(&[]);
    cluster.restart_rm_after("ulimit -n 40; exec");
    cluster.add_node((4096, 3));
    cluster.write("in", "a\n");
    let (mut waiting, jobs) = (Vec::new(), || cluster.rm.stderr().matches("job submitted").count());
    loop {
        let job = format!("--mapper '{}' -r 0 -i in -o out{}", cluster.gate("go"), waiting.len());
        let mut client = cluster.start(Mode::Containers, &job);
        wait_until("an answer", || jobs() > waiting.len() || client.stderr().contains("hint:"));
        if jobs() == waiting.len() {
            client.finish().exits(1).says(&["short of file descriptors", "of 40", "LimitNOFILE"]);
            break;
        }
        waiting.push(client);
    }
    assert!(waiting.len() > 5);
    cluster.open_gate("go");
    waiting.iter_mut().for_each(|client| drop(client.finish().ok()));
}

#[test]
fn an_rm_that_cannot_take_a_connection_says_so_and_goes_on() {
    let mut cluster = Cluster::of(&[]);
    cluster.restart_rm_after("ulimit -n 30; exec");
    let idle: Vec<_> = (0..30).map(|_| std::net::TcpStream::connect(&cluster.address).unwrap()).collect();
    cluster.rm.logged("cannot take connections; raise the limit on open files", "level");
    drop(idle);
    cluster.ask("nodes").ok();
}

#[test]
fn a_local_job_raises_a_soft_limit_on_descriptors() {
    let sandbox = Sandbox::new();
    (0..30).for_each(|number| sandbox.write(&format!("in/{number}"), "a\n"));
    let mapper = format!(
        "touch {0:?}.$$; until [ $(ls {0:?}.* | wc -l) = 30 ]; do sleep 0.2; done",
        sandbox.aside("began")
    );
    let job = format!("submit --mapper '{mapper}' -r 0 -i in -o out -D mapreduce.local.map.tasks.maximum=30");
    sandbox.spawn_after("ulimit -Sn 64; exec", "mr-client", &job).finish().ok();
}

#[test]
#[ignore = "needs root"]
fn one_jobs_stderr_does_not_keep_a_node_with_a_small_disk_out_of_work() {
    let cluster = Cluster::of(&[]);
    fs::create_dir(cluster.aside("disk")).unwrap();
    let setup = r#"exec unshare --mount sh -c 'mount -t tmpfs -o size=270m tmpfs ../disk && exec "$0" "$@"'"#;
    let node = cluster
        .own_node(setup, "--work-dir ../disk/node -D yarn.nodemanager.disk-health-checker.interval-ms=50");
    (0..3).for_each(|number| cluster.write(&format!("in/{number}"), "a\n"));
    let chatty = cluster.detach("--mapper 'head -c 8000000 /dev/zero | fold >&2' -i in -o out");
    node.logged("removed logs that were out of room", "level");
    cluster.ask(&format!("kill {chatty}")).ok();
    cluster.submit(Mode::Containers, "sleep --maps 1").ok();
}

#[test]
fn of_two_nodes_with_one_id_the_second_is_refused() {
    let mut cluster = Cluster::of(&[]);
    let id = cluster.add_node((4096, 3));
    let flags = format!("--rm {} --listen 127.0.0.1:0 --advertise {id}", cluster.address);
    cluster.spawn("mr-nm", &flags).finish().exits(1).says(&["another mr-nm is running as", "--advertise"]);
    cluster.submit(Mode::Containers, "sleep --maps 1").ok();
    assert!(!cluster.nodes[0].stderr().contains("lost the RM"));
}

#[test]
fn a_mappers_orphan_is_gone_once_it_has_ended() {
    let cluster = Cluster::of(&[(4096, 3)]);
    cluster.write("in", "a\n");
    let script = "for start in '' setsid 'timeout 100'; do helper=$($start sleep 100 >/dev/null 2>&1 & echo $!); kill $helper\n\
                  while kill -0 $helper 2>/dev/null; do sleep 0.02; done; done";
    cluster.write("map.sh", script);
    for mode in MODES {
        cluster.submit(mode, "--file map.sh --mapper 'bash map.sh' -i in -o out --overwrite").ok();
    }
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "only a debug build can be told to crash")]
fn to_kill_a_job_that_waits_to_publish_says_so() {
    let mut cluster = Cluster::of(&[]);
    let node = cluster.add_node((4096, 3));
    cluster.write("in", "a\n");
    let mapper = format!("touch {:?}; {}; cat", cluster.aside("began"), cluster.gate("go"));
    let job = cluster
        .detach(&format!("--uber --mapper '{mapper}' -i in -o out -D mr.test.crash-after-commit-steps=1"));
    cluster.wait_for_file("began");
    let _drain = cluster.spawn("mr-client", &format!("drain {node} --rm {}", cluster.address));
    wait_until("the drain", || cluster.ask("nodes").stdout.to_lowercase().contains("draining"));
    cluster.open_gate("go");
    wait_until("the AM's end", || cluster.used_vcores() == 0);
    cluster.ask(&format!("kill {job}")).exits(1).says(&["past being killed", "it waits for"]);
    cluster.add_node((4096, 3));
    cluster.ask(&format!("wait {job}")).ok();
    assert_eq!(cluster.output("out"), "a\n");
}

#[test]
fn a_long_glob_is_refused_once_and_in_few_words() {
    let cluster = Cluster::of(&[(4096, 3)]);
    for glob in ["{a/,b}".repeat(13) + &"x".repeat(100_000), "x".repeat(100_000)] {
        for (mode, place) in [(Mode::Containers, "cluster:///"), (Mode::Local, "")] {
            let ran =
                cluster.submit(mode, &format!("wordcount -i {place}{glob} -o out")).exits(1).says(&["hint:"]);
            assert!(
                ran.stderr.len() < 10_000 && !ran.stderr.contains("lost the connection"),
                "{mode:?}: {}",
                ran.stderr.len()
            );
        }
    }
}

#[test]
fn links_that_fan_out_are_not_shipped_for_ever() {
    let sandbox = Sandbox::new();
    sandbox.shell("mkdir $(seq 0 30); for n in $(seq 30); do ln -s ../$n $((n - 1))/a; ln -s ../$n $((n - 1))/b; done; : >in");
    sandbox.client("submit --file 0 --mapper cat -i in -o out").exits(2).says(&["at most 10000 folders"]);
}

#[test]
fn a_small_archive_of_a_million_deep_folders_is_refused_in_little_memory() {
    let sandbox = Sandbox::new();
    let mut archive = tar::Builder::new(Vec::new());
    for number in 0..5100 {
        let (mut header, path) =
            (tar::Header::new_gnu(), format!("{number}/{}f", "nineteen-letters-xx/".repeat(198)));
        header.set_size(0);
        archive.append_data(&mut header, path, &[][..]).unwrap();
    }
    sandbox.write("a.tar", archive.into_inner().unwrap());
    let job = "submit --archive a.tar --mapper cat -i a.tar -o out";
    sandbox
        .spawn_after("ulimit -d 500000; exec", "mr-client", job)
        .finish()
        .exits(2)
        .says(&["over 1000000 entries"]);
}
