//! A container runs attempt after attempt, and no attempt can tell.

use std::collections::BTreeSet;
use std::fs;

use crate::harness::{Cluster, Mode, Process, wait_until};

fn with_tiny_files(cluster: &Cluster, count: u32) {
    (0..count)
        .for_each(|number| cluster.write(&format!("in/{number:03}"), format!("{}\t{number}\n", number % 7)));
}

/// Those that ran a task.
fn containers_of(cluster: &Cluster, job: &str) -> usize {
    let assigned = cluster.task_events(job).into_iter().filter(|event| event["state"] == "assigned");
    assigned.map(|event| event["container"].to_string()).collect::<BTreeSet<_>>().len()
}

#[test]
fn sixty_maps_share_a_few_containers_and_write_what_they_do_with_one_each() {
    let cluster = Cluster::new();
    with_tiny_files(&cluster, 60);
    let containers = |output: &str, numtasks: &str| {
        let job = format!(
            "--mapper cat --reducer cat -i in -r 2 -o {output} -D mapreduce.map.speculative=false {numtasks}"
        );
        containers_of(&cluster, cluster.submit(Mode::Containers, &job).ok().json()["id"].as_str().unwrap())
    };
    let (shared, apart) = (containers("shared", ""), containers("apart", "-D mapreduce.job.jvm.numtasks=1"));
    assert!(shared < 12 && apart >= 62, "{shared} and {apart}");
    assert_eq!(cluster.parts("shared"), cluster.parts("apart"));
    assert_eq!(cluster.output("shared").lines().count(), 60);
}

#[test]
fn nothing_of_one_attempt_reaches_the_next_in_its_container() {
    let cluster = Cluster::of(&[(4096, 2)]);
    with_tiny_files(&cluster, 4);
    let stray = cluster.aside("stray");
    let script = format!(
        "test -e left && echo a file; ls ../../*/work/left 2>/dev/null\n\
         test -e {stray:?} && kill -0 $(cat {stray:?}) 2>/dev/null && echo a process\n\
         echo \"$mapreduce_task_partition ${{mapreduce_map_input_file##*/}}\"; touch left\n\
         setsid sleep 1000 </dev/null >/dev/null 2>&1 & echo $! > {stray:?}\n\
         echo \"I am map $mapreduce_task_partition\" >&2; echo reporter:counter:own,maps,1 >&2\n"
    );
    cluster.write("map.sh", script);
    let job = "--file map.sh --mapper 'sh map.sh' -i in -o out -r 0 -D mapreduce.map.speculative=false";
    let report = cluster.submit(Mode::Containers, job).ok().json();
    let job = report["id"].as_str().unwrap();
    assert_eq!(containers_of(&cluster, job), 1);
    let lines: Vec<_> = cluster.output("out").lines().map(|line| line.trim_end().to_owned()).collect();
    assert_eq!(lines, ["0 000", "1 001", "2 002", "3 003"]);
    assert_eq!(report["counters"]["own"]["maps"], 4);
    for map in 0..4 {
        let log = cluster.ask(&format!("logs {job} --task m{map}")).ok().stdout;
        assert_eq!(log.matches("I am map").count(), 1, "{log}");
        assert!(log.contains(&format!("I am map {map}")), "{log}");
    }
    cluster.wait_until_clean();
}

#[test]
fn a_job_gives_a_slot_back_when_another_waits() {
    let cluster = Cluster::of(&[(8192, 4)]);
    with_tiny_files(&cluster, 30);
    // Each map waits for a file of its own. Ten never get theirs until the small job has ended.
    let permits = cluster.aside("permits");
    fs::create_dir(&permits).unwrap();
    cluster
        .write("map.sh", format!("until test -e {permits:?}/$mapreduce_task_partition; do sleep 0.01; done"));
    let large = cluster
        .detach("--file map.sh --mapper 'sh map.sh' -i in -o large -r 0 -D mapreduce.map.speculative=false");
    wait_until("a full cluster", || cluster.used_vcores() == 4);
    let small = cluster.detach("--uber --mapper cat -i in/000 -o small -r 0");
    let mut ended = 0;
    wait_until("the small job", || {
        if ended < 20 {
            fs::write(permits.join(ended.to_string()), "").unwrap();
            ended += 1;
        }
        cluster.status(&small)["state"] == "succeeded"
    });
    (0..30).for_each(|map| fs::write(permits.join(map.to_string()), "").unwrap());
    wait_until("the large job", || cluster.status(&large)["state"] == "succeeded");
    assert_eq!(cluster.task_events(&large).iter().filter(|event| event["state"] == "assigned").count(), 30);
}

#[test]
fn a_node_runs_the_mr_am_that_it_checked_whatever_is_installed_later() {
    let cluster = Cluster::of(&[]);
    let bin = cluster.aside("bin");
    fs::create_dir(&bin).unwrap();
    fs::copy(env!("CARGO_BIN_EXE_mr-nm"), bin.join("mr-nm")).unwrap();
    fs::copy(env!("CARGO_BIN_EXE_mr-am"), bin.join("mr-am")).unwrap();
    let flags =
        format!("--rm {} --listen 127.0.0.1:0 --work-dir {:?}", cluster.address, cluster.aside("node"));
    let node = Process::spawn(cluster.command(
        bin.join("mr-nm").to_str().unwrap(),
        &format!("{flags} --vcores 2 --memory-mb 4096 --log-format json"),
    ));
    node.logged("registered", "node");
    fs::remove_file(bin.join("mr-am")).unwrap();
    fs::copy("/bin/false", bin.join("mr-am")).unwrap();
    cluster.write("in", "word\n");
    cluster.submit(Mode::Containers, "wordcount -i in -o out").ok();
    assert_eq!(cluster.output("out"), "word\t1\n");
}

#[test]
fn the_sort_buffer_of_one_map_is_not_held_against_the_next() {
    let cluster = Cluster::of(&[(4096, 2)]);
    with_tiny_files(&cluster, 2);
    let script = "if [ $mapreduce_task_partition = 0 ]; then yes $(printf %0999d 0) | head -n 40000\n\
                  else grep RssAnon /proc/$1/status; fi";
    cluster.write("map.sh", script);
    let job = "--file map.sh --mapper 'sh map.sh $PPID' --reducer 'tail -n 1' -i in -o out";
    let job =
        format!("{job} -D mapreduce.map.speculative=false -D mapreduce.job.reduce.slowstart.completedmaps=1");
    let report = cluster.submit(Mode::Containers, &job).ok().json();
    assert_eq!(containers_of(&cluster, report["id"].as_str().unwrap()), 1);
    let kb: u32 = cluster.output("out").split_whitespace().nth(1).unwrap().parse().unwrap();
    assert!((1000..20_000).contains(&kb), "{kb}");
}
