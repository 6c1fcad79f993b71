//! Whatever goes wrong ends in one clear message, no output and no process.

use std::net::TcpListener;

use rustix::process::Signal;

use crate::builtins::compressed;
use crate::harness::{Cluster, MODES, Mode, Sandbox};

#[test]
fn a_missing_input_is_named() {
    let cluster = Cluster::new();
    for mode in MODES {
        cluster.submit(mode, "wordcount -i nope -o new/out").exits(1).says(&[
            "Input path does not exist: ",
            "cwd/nope\n",
            "hint:",
        ]);
        assert_eq!(cluster.entries(), [""; 0]);
    }
}

#[test]
fn an_existing_output_is_left_alone() {
    let cluster = Cluster::new();
    cluster.write("in", "a\n");
    cluster.submit(Mode::Local, "wordcount -i in -o out").ok();
    for mode in MODES {
        cluster.submit(mode, "sort -i in -o out").exits(1).says(&["already exists", "rm -r"]);
        assert_eq!(cluster.output("out"), "a\t1\n");
    }
}

#[test]
fn bad_usage_is_told_apart_from_a_failed_job() {
    let sandbox = Sandbox::new();
    sandbox.client("submit sleep --maps 1 -D mapreduce.job.reduces=two").exits(2).says(&[
        "mapreduce.job.reduces",
        "\"two\"",
        "whole number",
    ]);
    sandbox.client("submit wordcuont -i a -o b").exits(2).says(&["wordcount"]);
    sandbox.client("submit wordcount -i a").exits(2).says(&["-o"]);
    sandbox.client("submit grep '(' -i a -o b").exits(2);
}

#[test]
fn settings_come_from_files_and_flags_in_order() {
    let sandbox = Sandbox::new();
    sandbox.write("job.toml", "\u{feff}\"mapred.reduce.tasks\" = 3\r\n\"my.own\" = 9");
    let reduces = |flags| {
        let ran = sandbox.client(&format!("submit --json sleep --maps 1 --config job.toml {flags}"));
        ran.ok().json()["reduces"].clone()
    };
    assert_eq!(["", "-D mapreduce.job.reduces=2", "-r 1 -D mapreduce.job.reduces=2"].map(reduces), [3, 2, 1]);
}

#[test]
fn an_rm_that_is_down_or_mute_is_named() {
    let sandbox = Sandbox::new();
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = mute.local_addr().unwrap().to_string();
    let submit = || {
        sandbox.client(&format!("submit --rm {address} sleep --maps 1")).exits(1).says(&[
            &address,
            "set by --rm",
            "mapreduce.framework.name=local",
        ])
    };
    submit();
    drop(mute);
    submit();
}

#[test]
fn a_damaged_compressed_file_is_named() {
    let cluster = Cluster::new();
    let text: String = (0..5000).map(|number| format!("{number}\n")).collect();
    for (extension, mode) in ["gz", "bz2", "zst"].into_iter().zip(MODES) {
        let (name, whole) = (format!("cut.{extension}"), compressed(extension, text.as_bytes()));
        cluster.write(&name, &whole[..whole.len() - 5]);
        cluster.submit(mode, &format!("wordcount -i {name} -o out")).exits(1).says(&[&name]);
    }
    assert_eq!(cluster.entries(), ["cut.bz2", "cut.gz", "cut.zst"]);
}

#[test]
fn a_failing_mapper_shows_the_end_of_its_stderr_once_and_leaves_nothing() {
    let cluster = Cluster::new();
    cluster.write("in/bad", "bad\n");
    cluster.write("in/slow", "ok\n");
    cluster.write(
        "map.sh",
        "if grep -q bad; then seq 10000 >&2; echo 'ValueError: no good' >&2; exit 3; fi; sleep 1000",
    );
    for mode in MODES {
        let ran = cluster
            .submit(mode, "--file map.sh --mapper 'sh map.sh | cat' -i in -o out")
            .exits(1)
            .says(&["in/bad"]);
        assert_eq!(ran.stderr.matches("ValueError: no good").count(), 1, "{}", ran.stderr);
        assert!(ran.stderr.lines().count() < 60, "{}", ran.stderr);
        assert_eq!(ran.json()["state"], "failed");
        assert_eq!(cluster.entries(), ["in", "map.sh"]);
        cluster.assert_no_strays();
    }
}

#[test]
fn an_interrupted_job_leaves_nothing() {
    let cluster = Cluster::new();
    cluster.write("in", "a\n");
    for (mode, signal) in MODES.into_iter().zip([Signal::INT, Signal::TERM, Signal::INT]) {
        let started = cluster.aside(mode.name());
        let mut client = cluster.start(
            mode,
            &format!("--mapper cat --reducer 'cat; touch {started:?}; sleep 1000' -i in -o out"),
        );
        cluster.wait_for_file(mode.name());
        client.signal(signal);
        assert_eq!(client.finish().exits(1).json()["state"], "killed");
        assert_eq!(cluster.entries(), ["in"]);
        cluster.assert_no_strays();
    }
}

#[test]
fn a_task_that_no_node_could_hold_is_refused() {
    let cluster = Cluster::new();
    let ran = cluster.ask("submit sleep --maps 1 -D mapreduce.map.memory.mb=9000");
    ran.exits(1).says(&["4096", "mapreduce.map.memory.mb"]);
}
