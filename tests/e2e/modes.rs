//! The three modes: which one a job gets, and that the bytes do not depend on it.

use std::collections::BTreeSet;
use std::fs;

use crate::harness::{Cluster, MODES, Mode, Sandbox};

const MAP_AWK: &str = "{ for (i = 1; i <= NF; i++) print $i \"\\t1\" }\n";
// Comparing as strings keeps `1` and `1.0` apart.
const SUM_AWK: &str = "BEGIN { FS = \"\\t\" }\n\
    NR > 1 && $1 \"\" != word { print word \"\\t\" sum; sum = 0 }\n\
    { word = $1 \"\"; sum += $2 }\n\
    END { if (NR) print word \"\\t\" sum }\n";
const PIPELINE: &str =
    r#"cat in/* | tr -s ' \t\n\v\f\r' '\n' | grep -av '^$' | sort | uniq -c | awk '{ print $2 "\t" $1 }'"#;

fn write_text(sandbox: &Sandbox) {
    for file in ["LICENSE", "Cargo.lock", "crates/core/src/ids.rs"] {
        let content = fs::read(format!("{}/{file}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        sandbox.write(&format!("in/{}", file.replace('/', "-")), content);
    }
    sandbox.write("in/scripts", "один два один\n一 二 一\u{3000}三\nένα\u{a0}δύο ένα\nواحد اثنان واحد\n");
    sandbox.write("map.awk", MAP_AWK);
    sandbox.write("sum.awk", SUM_AWK);
}

#[test]
fn word_count_writes_the_bytes_of_the_shell_pipeline_in_every_mode() {
    let cluster = Cluster::new();
    write_text(&cluster);
    let expected = cluster.shell(PIPELINE);
    let scripts = "--file map.awk --file sum.awk --mapper 'awk -f map.awk' --reducer 'awk -f sum.awk'";
    let jobs = ["wordcount".into(), scripts.into(), format!("{scripts} --combiner 'awk -f sum.awk'")];
    for mode in MODES {
        for (number, job) in jobs.iter().enumerate() {
            let out = format!("{}-{number}", mode.name());
            let report = cluster.submit(mode, &format!("{job} -i in -o {out} --split-size 8K")).ok().json();
            assert_eq!((&report["state"], &report["mode"]), (&"succeeded".into(), &mode.name().into()));
            assert!(cluster.output(&out) == expected, "{out} differs from the pipeline");
        }
    }
}

#[test]
fn parts_and_counters_are_the_same_in_every_mode() {
    let cluster = Cluster::new();
    write_text(&cluster);
    let results = MODES.map(|mode| {
        let report = cluster
            .submit(mode, &format!("wordcount -i in -o {} -r 3 --split-size 5K", mode.name()))
            .ok()
            .json();
        let counters = &report["counters"]["Map-Reduce Framework"];
        let records =
            ["Map input records", "Map output records", "Reduce input groups", "Reduce output records"];
        (cluster.parts(mode.name()), records.map(|name| counters[name].as_u64().unwrap()))
    });
    assert!(results[0].0.len() == 3 && results[0].0.iter().all(|part| !part.is_empty()));
    assert_eq!(results[0].1[0].to_string(), cluster.shell("cat in/* | wc -l").trim());
    assert!(results[0] == results[1] && results[0] == results[2]);
}

#[test]
fn values_arrive_in_input_order_although_larger_maps_run_first() {
    let cluster = Cluster::new();
    cluster.write("b", "k\t1\n");
    cluster.write("in/a", "k\t2\nk\t3\n");
    cluster.write("in/b", "k\t9\nk\t8\nk\t7\nk\t6\n");
    for mode in MODES {
        cluster
            .submit(
                mode,
                &format!("--mapper cat --reducer 'cut -f2' -i b in -o {} --split-size 8", mode.name()),
            )
            .ok();
        assert_eq!(cluster.output(mode.name()), "1\n2\n3\n9\n8\n7\n6\n");
    }
}

#[test]
fn uber_tasks_run_in_the_ams_process_and_container_tasks_do_not() {
    let cluster = Cluster::new();
    cluster.write("in/a", "1\n");
    cluster.write("in/b", "2\n");
    // Each command's parent is the process that runs its task.
    let job = "--mapper 'cat > /dev/null; echo $PPID' --reducer 'cat; echo $PPID' -i in \
               -D mapreduce.job.jvm.numtasks=1";
    for mode in [Mode::Uber, Mode::Containers] {
        let report = cluster.submit(mode, &format!("{job} -o {}", mode.name())).ok().json();
        let id = report["id"].as_str().unwrap();
        let am_log = cluster.ask(&format!("logs {id} --task am")).ok().stdout;
        let am_pid = am_log.split_once("pid=").unwrap().1.split_whitespace().next().unwrap();
        let output = cluster.output(mode.name());
        let task_pids: Vec<_> = output.lines().collect();
        let events = cluster.task_events(id);
        let containers: BTreeSet<_> = events.iter().filter_map(|event| event["container"].as_str()).collect();
        if mode == Mode::Uber {
            assert_eq!(task_pids, [am_pid; 3]);
            assert_eq!(containers.len(), 1);
            assert_eq!(report["counters"]["Job Counters "]["TOTAL_LAUNCHED_UBERTASKS"], 3);
        } else {
            assert_eq!(task_pids.iter().chain([&am_pid]).collect::<BTreeSet<_>>().len(), 4);
            assert_eq!(containers.len(), 3);
        }
    }
}

#[test]
fn an_uber_job_needs_room_for_its_am_alone() {
    let cluster = Cluster::of(&[(1536, 1)]);
    assert_eq!(cluster.submit(Mode::Uber, "sleep --maps 3").ok().json()["mode"], "uber");
}

#[test]
fn refused_uber_names_each_failed_condition_with_its_numbers() {
    let cluster = Cluster::new();
    cluster.ask("submit --uber sleep --maps 10 -D mapreduce.map.memory.mb=2048").ok().says(&[
        "containers",
        "10 maps is over mapreduce.job.ubertask.maxmaps=9",
        "mapreduce.map.memory.mb=2048 is over yarn.app.mapreduce.am.resource.mb=1536",
    ]);
}

#[test]
fn a_local_job_never_appears_at_the_rm() {
    let cluster = Cluster::new();
    let report = cluster.ask("submit --json -D mapreduce.framework.name=local sleep --maps 1").ok().json();
    assert_eq!(report["mode"], "local");
    assert_eq!(cluster.ask("list --json").ok().json(), serde_json::json!([]));
}

#[test]
fn classic_is_refused_with_what_to_use() {
    let ran = Sandbox::new().client("submit -D mapreduce.framework.name=classic sleep --maps 1");
    ran.exits(2).says(&["mapreduce.framework.name", "JobTracker", "gone", "yarn", "local"]);
}

#[test]
fn no_input_at_all_gives_empty_parts_in_every_mode() {
    let cluster = Cluster::new();
    fs::create_dir(cluster.path("in")).unwrap();
    for mode in MODES {
        cluster.submit(mode, &format!("wordcount -i in -o {} -r 2", mode.name())).ok();
        assert_eq!(cluster.parts(mode.name()), [b"", b""]);
    }
}
