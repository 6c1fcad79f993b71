//! Java jobs whose code, JVM, driver or AM fails.

use rustix::process::Signal;

use crate::harness::java::write_input;
use crate::harness::{Cluster, Mode, wait_until};

const SMALL: &str = "-D mapreduce.map.memory.mb=400 -D mapreduce.reduce.memory.mb=400";

fn cluster() -> Cluster {
    let cluster = Cluster::of(&[(4096, 3)]);
    write_input(&cluster);
    cluster
}

fn fault(what: &str, place: &str) -> String {
    format!("{SMALL} -D fault={what} -D fault.in={place}")
}

#[track_caller]
fn assert_no_output(cluster: &Cluster) {
    assert_eq!(cluster.shell("find . -type f | grep -v '^./in/\\|^./ship/' || true"), "");
    assert_eq!(cluster.shell("find . -name '.mr-*'"), "");
}

#[test]
#[ignore = "needs a JDK"]
fn a_failure_gives_the_exception_with_its_input_and_leaves_nothing() {
    let cluster = cluster();
    let seven = "java.lang.NumberFormatException: For input string: \"seven\"";
    let line =
        format!("{seven}, on line 2 of {}: \"two poison\"", cluster.path("in/text/small.txt").display());
    let key = format!("{seven}, on the key \"poison\"");
    for (fault, job, says) in [
        (fault("throw", "map"), "Faults.run", [&*line, "at jobs.Faults.strike(Faults.java"]),
        (fault("throw", "reduce"), "Faults.run", [&*key, "Faults$Sum.reduce"]),
        (fault("throw", "reduce"), "OldApi.wordCount", [&*key, "OldApi$Sum.reduce"]),
        (
            fault("class", "map"),
            "Faults.run",
            ["com/example/Missing", "hint: put the jar that has this class"],
        ),
        (fault("exit", "reduce"), "Faults.run", ["exited with status 0 in the middle of its task", "FAILED"]),
        (fault("kill", "combine"), "Faults.run", ["killed by signal 9", "FAILED"]),
        (fault("heap", "map"), "Faults.run", ["OutOfMemoryError", "raise mapreduce.map.memory.mb"]),
    ] {
        let ran = cluster.java(Mode::Local, &format!("{fault} in out {job}")).finish().exits(1).says(&says);
        assert!(!ran.stderr.contains("replay"), "{}", ran.stderr);
        assert_no_output(&cluster);
        cluster.assert_no_strays();
    }
}

#[test]
#[ignore = "needs a JDK"]
fn on_a_cluster_a_jvm_that_dies_or_hangs_costs_a_retry_and_no_byte() {
    let cluster = cluster();
    cluster.java(Mode::Local, "in clean Faults.run").finish().ok();
    let hang = format!("-D started={:?} -D mapreduce.task.timeout=8000", cluster.aside("started"));
    for (what, place, flags) in
        [("exit", "reduce", ""), ("kill", "combine", ""), ("heap", "map", ""), ("hang", "map", &hang)]
    {
        let once = format!("-D once={:?} -D mapreduce.map.speculative=false", cluster.aside(what));
        let line = format!("{} {once} {flags} in {what} Faults.run", fault(what, place));
        cluster.java(Mode::Containers, &line).finish().ok().says(&["Status : FAILED"]);
        assert_eq!(cluster.tree(what), cluster.tree("clean"));
    }
    cluster.wait_until_clean();
}

#[test]
#[ignore = "needs a JDK"]
fn a_driver_is_told_of_each_failed_attempt() {
    let cluster = cluster();
    let line = format!("{} -D mapreduce.map.maxattempts=2 in out Drivers.details", fault("throw", "map"));
    let printed = cluster.java(Mode::Containers, &line).finish().ok().stdout;
    let lines = Vec::from_iter(printed.lines().map(|line| line.trim_start_matches("Drivers.details: ")));
    assert!(lines[0].starts_with("false ") && lines[0].contains("NumberFormatException"), "{printed}");
    assert!(
        lines[1..3].iter().all(|line| line.starts_with("FAILED [Error: ") && line.contains("seven")),
        "{printed}"
    );
    assert_eq!(lines[3..], ["3 maps, uber false", "Drivers.details"]);
}

#[test]
#[ignore = "needs a JDK"]
fn a_job_is_killed_by_its_driver_and_with_it() {
    let cluster = cluster();
    for mode in [Mode::Local, Mode::Containers] {
        let start = |name: &str, job| {
            let started = format!("{name}-{}", mode.name());
            let line =
                format!("{} -D started={:?} in out {job}", fault("hang", "map"), cluster.aside(&started));
            let driver = cluster.java(mode, &line);
            cluster.wait_for_file(&started);
            driver
        };
        assert!(start("asked", "Drivers.kill").finish().ok().stdout.contains("KILLED job_"));
        let mut driver = start("signalled", "Faults.run");
        driver.signal(Signal::TERM);
        driver.finish().exits(143);
        cluster.wait_until_clean();
        start("lost", "Faults.run").kill();
        wait_until("the job's processes to end", || {
            cluster.processes().iter().all(|(_, name)| ["mr-rm", "mr-nm"].contains(&name.as_str()))
        });
        cluster.java(mode, "in out").finish().ok();
        cluster.wait_until_clean();
        assert_no_output(&cluster);
    }
}

#[test]
#[ignore = "needs a JDK"]
fn a_committer_that_fails_is_aborted_and_publishes_nothing() {
    let cluster = cluster();
    for (mode, what, says) in
        [(Mode::Local, "throw", "NumberFormatException"), (Mode::Containers, "exit", "status 0")]
    {
        let line = format!("{} in out Outputs.ownCommitter", fault(what, "commit"));
        cluster.java(mode, &line).finish().exits(1).says(&["committer failed in commitJob", says]);
        assert_eq!(cluster.tree("out"), [("Outputs.ownCommitter.aborted".into(), "FAILED".into())].into());
        cluster.shell("rm -r out");
        assert_no_output(&cluster);
    }
}

#[test]
#[ignore = "needs a JDK"]
fn the_next_am_finishes_the_commit_of_one_that_died() {
    let cluster = cluster();
    cluster.java(Mode::Local, "in clean Outputs.ownCommitter").finish().ok();
    // With the verdict asked for, among the winners' files, after `commitJob`, and after the rename.
    for steps in [0, 2, 6, 7] {
        let line = format!("-D mr.test.crash-after-commit-steps={steps} in out{steps} Outputs.ownCommitter");
        let log = cluster.java(Mode::Uber, &line).finish().ok().stderr;
        assert_eq!(cluster.tree(&format!("out{steps}")), cluster.tree("clean"), "{steps}");
        let job = log.split("Running job: ").nth(1).unwrap().lines().next().unwrap();
        assert_eq!(
            cluster.ask(&format!("events --json {job}")).ok().stdout.matches("\"event\":\"started\"").count(),
            2,
            "{steps}"
        );
    }
}

#[test]
#[ignore = "needs a JDK"]
fn a_node_with_no_java_says_so_at_once() {
    let cluster = Cluster::of(&[]);
    write_input(&cluster);
    let _node =
        cluster.own_node("JAVA_HOME=/nowhere exec", &format!("--work-dir {:?}", cluster.aside("node")));
    let ran = cluster.java(Mode::Containers, "in out Faults.run").finish().exits(1);
    assert!(!ran.says(&["every node needs Java"]).stderr.contains("_000000_1"));
}
