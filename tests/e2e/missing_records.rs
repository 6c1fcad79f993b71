//! A job that exits 0 has all its records.

use crate::harness::{Cluster, MODES, Mode, Sandbox};

const ONCE: &str = "-D mapreduce.map.maxattempts=1 -D mapreduce.reduce.maxattempts=1";

#[test]
fn a_glob_fails_on_a_folder_that_cannot_be_looked_into() {
    let sandbox = Sandbox::new();
    sandbox.write("logs/1/data", "a\n");
    sandbox.shell("ln -s 2 logs/2");
    sandbox.client("submit wordcount -i 'logs/*/data' -o out").exits(1).says(&["logs/2"]);
}

#[test]
#[ignore = "needs root"]
fn an_input_of_which_a_node_lacks_one_mount_is_counted_whole() {
    let cluster = Cluster::of(&[]);
    (0..40).for_each(|number| cluster.write(&format!("logs/{number:02}/data"), "w\n"));
    let flags = format!("--rm {} --listen 127.0.0.1:0 --memory-mb 4096 --vcores 2", cluster.address);
    let script = format!("mount -t tmpfs none logs/03 && exec {} {flags}", env!("CARGO_BIN_EXE_mr-nm"));
    let _node = cluster.spawn("unshare", &format!("--mount sh -c '{script}'"));
    cluster.submit(Mode::Containers, "wordcount -i 'logs/*' -o out").ok();
    assert_eq!(cluster.output("out"), "w\t40\n");
}

#[test]
fn a_command_that_stops_reading_fails_unless_that_is_meant() {
    let cluster = Cluster::new();
    cluster.shell("seq 300000 >in");
    for mode in MODES {
        for commands in ["--mapper 'sed 1000q'", "--mapper cat --reducer 'sed 1000q'"] {
            let ran = cluster.submit(mode, &format!("{commands} {ONCE} -i in -o out"));
            ran.exits(1).says(&["stopped reading", "mr.streaming.may.stop.early=true"]);
        }
    }
    for commands in ["'cut -f1 | head -n 2'", "'sed 2q' -D mr.streaming.may.stop.early=true"] {
        cluster.submit(Mode::Local, &format!("--mapper {commands} -i in -o out --overwrite")).ok();
        assert_eq!(cluster.output("out"), "1\n2\n");
    }
}

#[test]
fn only_a_stage_that_a_later_one_cut_off_may_die_of_sigpipe() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a\n");
    sandbox.write("dies.sh", "cat; kill -PIPE $$");
    let submit = |mapper: &str| {
        sandbox.client(&format!("submit --file dies.sh --mapper '{mapper}' -i in -o out --overwrite"))
    };
    for mapper in ["sh dies.sh", "cat | sh dies.sh", "sh dies.sh | sort", "yes | head -1; sh dies.sh"] {
        submit(mapper).exits(1).says(&["map 0 failed"]);
    }
    for mapper in [
        "cat; yes | head -1",
        "cat; (yes | head -1)",
        "f() { yes | head -1; }; cat; f",
        "cat; true && yes | head -1",
    ] {
        submit(mapper).ok();
        assert_eq!(sandbox.output("out"), "a\ny\n");
    }
}

#[test]
fn a_writer_outside_the_process_group_is_waited_for_or_fails_the_job() {
    let cluster = Cluster::of(&[]);
    cluster.write("in", "a\n");
    // It writes only once the log says that the task waits for it.
    let told = "until grep -rqs waiting $HOME/.local/state/mr/logs; do sleep 0.05; done";
    cluster
        .submit(Mode::Local, &format!("--mapper 'setsid sh -c \"{told}; echo late\" &' -i in -o out"))
        .ok();
    assert_eq!(cluster.output("out"), "late\n");
    let never = "--mapper 'setsid sleep 1000 & cat' -D mr.streaming.linger.ms=50 -i in -o more";
    cluster.submit(Mode::Local, never).exits(1).says(&["holds its output open"]);
}

#[test]
fn a_jobs_only_reducer_writes_even_if_it_gets_no_line() {
    let cluster = Cluster::new();
    cluster.write("in", "fine\n");
    let job = "--mapper 'awk /ERROR/' --reducer 'wc -l' -i in -o out --overwrite";
    for mode in MODES {
        cluster.submit(mode, job).ok();
        assert_eq!(cluster.output("out"), "0\n");
    }
    cluster.submit(Mode::Local, &format!("{job} -r 2")).ok();
    assert_eq!(cluster.output("out"), "");
}

#[test]
fn a_file_with_content_and_no_size_is_refused() {
    let cluster = Cluster::new();
    for (mode, flags) in MODES.into_iter().zip(["", "", "--upload"]) {
        cluster
            .submit(mode, &format!("sort -i /proc/meminfo -o out {flags}"))
            .exits(1)
            .says(&["its size is 0"]);
    }
}
