//! Any process may die at any moment, and the job still writes the bytes of an undisturbed run.

use std::fs;
use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Cluster, Mode, Process, signal, wait_for, wait_until};

/// A job in its middle: five maps have finished, and the sixth waits for `finish`.
struct Midway {
    cluster: Cluster,
    client: Process,
    job: String,
}

const SUM: &str = "--reducer 'uniq -c' -i in -r 2 -D mapreduce.map.speculative=false";

impl Midway {
    fn reach(mode: Mode) -> Self {
        let cluster = Cluster::of(&[(8192, 4), (8192, 4)]);
        for number in 0..5 {
            cluster.write(
                &format!("in/{number}"),
                (0..500).map(|line| format!("{}\n", line * number % 97)).collect::<String>(),
            );
        }
        // The smallest file is the last map.
        cluster.write("in/last", "x\n");
        cluster.submit(Mode::Local, &format!("--mapper cat {SUM} -o undisturbed")).ok();
        let (started, runs) = (cluster.aside("started"), cluster.aside("runs"));
        let wait = format!("touch {started:?}; {}", cluster.gate("go"));
        let script =
            format!("case $mapreduce_map_input_file in *last) {wait};; *) echo >> {runs:?};; esac; cat");
        cluster.write("map.sh", script);
        let client = cluster.start(mode, &format!("--file map.sh --mapper 'sh map.sh' {SUM} -o out -D mapreduce.job.reduce.slowstart.completedmaps=1"));
        cluster.wait_for_file("started");
        let job: String = cluster.ask("list --json").ok().json()[0]["id"].as_str().unwrap().into();
        wait_until("five maps", || {
            cluster.task_events(&job).iter().filter(|event| event["state"] == "completed").count() == 5
        });
        Self { cluster, client, job }
    }

    fn master(&self) -> u32 {
        wait_for("the AM", || self.cluster.containers().into_iter().find(|(_, id)| id.ends_with("_000001"))).0
    }

    fn last_map(&self) -> u32 {
        let assigned = self
            .cluster
            .wait_for_event(&self.job, |event| event["task"] == 5 && event["state"] == "assigned");
        self.cluster.containers().into_iter().find(|(_, id)| assigned["container"] == *id).unwrap().0
    }

    fn wait_for_second_master(&self) {
        wait_until("a second AM", || {
            self.cluster.ask(&format!("events {}", self.job)).ok().stdout.contains("recovered")
        });
    }

    /// The files of finished maps, on every node.
    fn map_outputs(&self) -> Vec<PathBuf> {
        let folders = (0..2).map(|node| self.cluster.aside(&format!("node-{node}/jobs/{}/maps", self.job)));
        folders.flat_map(fs::read_dir).flatten().map(|entry| entry.unwrap().path()).collect()
    }

    /// How often the first five maps have run between them.
    fn runs(&self) -> usize {
        fs::read(self.cluster.aside("runs")).unwrap().len()
    }

    fn finish(&mut self) -> Value {
        self.cluster.open_gate("go");
        let report = self.client.finish().ok().json();
        assert!(self.cluster.parts("out") == self.cluster.parts("undisturbed"));
        assert_eq!(self.cluster.entries(), ["in", "map.sh", "out", "undisturbed"]);
        self.cluster.wait_until_clean();
        report
    }
}

#[test]
fn a_killed_task_runs_again() {
    let mut midway = Midway::reach(Mode::Containers);
    signal(midway.last_map(), Signal::KILL);
    assert_eq!(midway.finish()["counters"]["Job Counters "]["Failed map tasks"], 1);
    assert_eq!(midway.runs(), 5);
}

#[test]
fn the_maps_of_a_killed_node_run_again() {
    let mut midway = Midway::reach(Mode::Containers);
    midway.cluster.nodes[1].signal(Signal::KILL);
    midway.cluster.open_gate("go");
    midway.cluster.ask(&format!("wait {}", midway.job)).ok();
    assert!(midway.runs() > 5);
    midway.cluster.restart_node(1);
    midway.finish();
}

#[test]
fn a_second_am_keeps_the_finished_maps() {
    for mode in [Mode::Containers, Mode::Uber] {
        let mut midway = Midway::reach(mode);
        signal(midway.master(), Signal::KILL);
        midway.wait_for_second_master();
        assert_eq!(midway.finish()["id"], midway.job);
        assert_eq!(midway.runs(), 5);
    }
}

#[test]
fn a_job_whose_ams_keep_dying_fails_and_leaves_nothing() {
    let mut midway = Midway::reach(Mode::Containers);
    signal(midway.master(), Signal::KILL);
    midway.wait_for_second_master();
    signal(midway.master(), Signal::KILL);
    midway.client.finish().exits(1).says(&["SIGKILL", "mapreduce.am.max-attempts"]);
    assert_eq!(midway.cluster.entries(), ["in", "map.sh", "undisturbed"]);
    midway.cluster.wait_until_clean();
}

#[test]
fn containers_keep_running_through_a_restart_of_the_rm() {
    let mut midway = Midway::reach(Mode::Containers);
    let before = midway.cluster.containers();
    let events = midway.cluster.task_events(&midway.job);
    midway.cluster.restart_rm();
    let sleeper = midway.cluster.detach("sleep --maps 1");
    midway.cluster.ask(&format!("wait {sleeper}")).ok();
    assert!(sleeper != midway.job);
    assert!([midway.master(), midway.last_map()].iter().all(|pid| before.iter().any(|(old, _)| old == pid)));

    assert_eq!(midway.finish()["counters"]["Job Counters "]["Launched map tasks"], 6);
    assert_eq!(midway.cluster.task_events(&midway.job)[..events.len()], events);
}

#[test]
fn results_and_waiting_jobs_survive_a_restart_of_the_rm() {
    let mut cluster = Cluster::of(&[(4096, 2)]);
    let done = cluster.submit(Mode::Containers, "sleep --maps 2").ok().json();
    let done_id = done["id"].as_str().unwrap();
    let (status, events) = (cluster.status(done_id), cluster.task_events(done_id));
    assert!(done.as_object().unwrap().iter().all(|(key, value)| status[key] == *value));
    cluster.nodes[0].signal(Signal::TERM);
    cluster.nodes[0].finish().ok();
    cluster.write("in", "a\n");
    cluster.write("map.sh", "cat");
    let waiting = cluster.detach("--file map.sh --mapper 'sh map.sh' -i in -o out");

    cluster.restart_rm();
    assert_eq!((cluster.status(done_id), cluster.task_events(done_id)), (status, events));
    cluster.restart_node(0);
    cluster.ask(&format!("wait {waiting}")).ok();
    assert_eq!(cluster.output("out"), "a\n");
}

#[test]
fn a_second_rm_on_the_same_folder_is_refused() {
    let cluster = Cluster::of(&[]);
    let second = format!("--listen 127.0.0.1:0 --state-dir {:?}", cluster.aside("rm"));
    cluster.spawn("mr-rm", &second).finish().exits(1).says(&["another", "hint:"]);
}

#[test]
fn everything_may_be_killed_at_once() {
    let mut midway = Midway::reach(Mode::Containers);
    let containers = midway.cluster.containers();
    let daemons = || midway.cluster.nodes.iter().chain([&midway.cluster.rm]);
    // Stopped first, so that none sees another die and cleans up.
    for each in [Signal::STOP, Signal::KILL] {
        daemons().for_each(|daemon| daemon.signal(each));
        containers.iter().for_each(|(pid, _)| signal(*pid, each));
    }
    midway.cluster.restart_rm();
    (0..2).for_each(|node| midway.cluster.restart_node(node));
    wait_until("the first map's mapper to be ended", || {
        midway
            .cluster
            .environments()
            .iter()
            .all(|(_, variables)| !variables.iter().any(|one| one.ends_with("_m_000005_0")))
    });
    midway.finish();
}

#[test]
fn an_am_that_is_stopped_for_a_moment_goes_on() {
    let mut midway = Midway::reach(Mode::Containers);
    let (master, task) = (midway.master(), midway.last_map());
    signal(master, Signal::STOP);
    signal(task, Signal::KILL);
    wait_until("the RM to see the task go", || midway.cluster.used_vcores() == 1);
    signal(master, Signal::CONT);
    midway.finish();
    assert_eq!(midway.runs(), 5);
}

#[test]
fn an_am_that_wakes_after_it_was_replaced_changes_nothing() {
    let mut midway = Midway::reach(Mode::Uber);
    // With its NM stopped too, nothing can end it.
    let master = midway.master();
    let node = midway.cluster.nodes.iter().position(|node| node.is_parent_of(master)).unwrap();
    midway.cluster.nodes[node].signal(Signal::STOP);
    signal(master, Signal::STOP);
    midway.wait_for_second_master();
    signal(master, Signal::CONT);
    midway.cluster.open_gate("go");
    midway.cluster.ask(&format!("wait {}", midway.job)).ok();
    midway.cluster.nodes[node].signal(Signal::CONT);
    midway.finish();
}

#[test]
fn a_crash_at_each_step_of_the_commit_ends_in_the_whole_output() {
    let cluster = Cluster::new();
    cluster.write("in", "a b\n");
    // Before the verdict, after it, after each part, after `_SUCCESS`, the rename, and the clean-up.
    for step in 0..7 {
        let crash = format!(
            "-D mr.test.crash-after-commit-steps={step} -D mapreduce.am.max-attempts={}",
            if step == 0 { 2 } else { 1 }
        );
        let report =
            cluster.submit(Mode::Containers, &format!("wordcount -i in -o {step} -r 2 {crash}")).ok().json();
        assert_eq!(cluster.parts(&step.to_string()), [b"a\t1\n", b"b\t1\n"]);
        let logs = cluster.ask(&format!("logs {} --task am", report["id"].as_str().unwrap())).ok().stdout;
        assert_eq!(logs.matches("AM started").count(), if cfg!(debug_assertions) { 2 } else { 1 }, "{logs}");
    }
    assert_eq!(cluster.entries(), ["0", "1", "2", "3", "4", "5", "6", "in"]);
}

#[test]
fn a_crash_while_a_failed_job_cleans_up_leaves_nothing() {
    let cluster = Cluster::new();
    cluster.write("in", "a\n");
    let job = "--mapper cat --reducer 'cat; [ $mapreduce_task_partition = 0 ]' -i in -o out -r 2";
    cluster
        .submit(Mode::Uber, &format!("{job} -D mr.test.crash-after-commit-steps=1"))
        .exits(1)
        .says(&["reduce 1 failed"]);
    assert_eq!(cluster.entries(), ["in"]);
}

#[test]
fn flipped_and_missing_map_output_is_made_again() {
    let mut midway = Midway::reach(Mode::Containers);
    let outputs = midway.map_outputs();
    fs::remove_file(&outputs[0]).unwrap();
    for path in &outputs[1..] {
        let mut bytes = fs::read(path).unwrap();
        bytes[40] ^= 1;
        fs::write(path, bytes).unwrap();
    }
    assert_eq!(midway.finish()["counters"]["Job Counters "].get("Failed reduce tasks"), None);
    assert_eq!(midway.runs(), 10);
}

#[test]
fn every_reduce_reads_the_same_run_of_a_map_that_differs() {
    let cluster = Cluster::of(&[(8192, 4)]);
    cluster.write("in", "x\n");
    // The keys go to different reduces, which run one after the other.
    let mapper = "printf \"%s\\t$mapreduce_task_attempt_id\\n\" a b";
    let reducer = format!("cat; {}", cluster.gate("go"));
    let job = cluster.detach(&format!(
        "--mapper '{mapper}' --reducer '{reducer}' -i in -o out -r 2 -D mapreduce.job.running.reduce.limit=1"
    ));
    let output = cluster.aside(&format!("node-0/jobs/{job}/maps/m_000000_0"));
    wait_until("the first reducer", || {
        cluster.environments().iter().any(|(_, all)| all.contains(&"mapreduce_task_ismap=false".into()))
    });
    fs::remove_file(output).unwrap();
    cluster.open_gate("go");
    cluster.ask(&format!("wait {job}")).ok();
    let second_run = format!("{}_m_000000_1", job.replace("job", "attempt"));
    assert_eq!(cluster.output("out"), format!("a\t{second_run}\nb\t{second_run}\n"));
}

#[test]
fn the_shuffle_ends_with_a_tiny_buffer_and_mixed_sizes() {
    let cluster = Cluster::new();
    for (name, lines) in [1, 30_000, 0, 10, 8000, 3].into_iter().enumerate() {
        cluster.write(
            &format!("in/{name}"),
            (0..lines).map(|line| format!("{}\n", line * 7919 % 10007)).collect::<String>(),
        );
    }
    let tiny = "-D mapreduce.reduce.shuffle.input.buffer.percent=0.000001 -D mapreduce.task.io.sort.factor=2";
    cluster.submit(Mode::Containers, &format!("sort -i in -o out -r 2 {tiny}")).ok();
    assert!(cluster.output("out") == cluster.shell("sort in/*"));
}

#[test]
fn an_uber_job_is_killed_in_the_middle_of_a_task() {
    let mut midway = Midway::reach(Mode::Uber);
    midway.cluster.ask(&format!("kill {}", midway.job)).ok();
    assert_eq!(midway.client.finish().exits(1).json()["state"], "killed");
    midway.cluster.assert_no_strays();
}

#[test]
fn a_job_whose_am_is_frozen_can_be_killed_and_leaves_nothing() {
    let mut midway = Midway::reach(Mode::Containers);
    signal(midway.master(), Signal::STOP);
    midway.cluster.ask(&format!("kill {}", midway.job)).ok();
    assert_eq!(midway.client.finish().exits(1).json()["state"], "killed");
    assert_eq!(midway.cluster.entries(), ["in", "map.sh", "undisturbed"]);
    midway.cluster.wait_until_clean();
}

#[test]
fn a_silent_attempt_times_out_and_a_slow_one_gets_a_twin() {
    let cluster = Cluster::new();
    cluster.write("in/a", "a\n");
    cluster.write("in/b", "b\n");
    let first_hangs = "--mapper 'cat; [[ $mapreduce_task_attempt_id != *1_0 ]] || sleep 1000' -i in";
    for (out, setting, reason) in [
        ("timeout", "-D mapreduce.task.timeout=2000 -D mapreduce.map.speculative=false", "timed out"),
        ("twin", "", "speculative"),
    ] {
        let report =
            cluster.submit(Mode::Containers, &format!("{first_hangs} -o {out} {setting}")).ok().json();
        let events = cluster.task_events(report["id"].as_str().unwrap());
        assert!(events.iter().any(|event| event["reason"].as_str().unwrap().contains(reason)), "{events:?}");
        assert_eq!(cluster.output(out), "a\nb\n");
    }
    cluster.assert_no_strays();
}

#[test]
fn a_tolerated_failure_is_left_out_with_a_warning() {
    let cluster = Cluster::new();
    cluster.write("in/a", "good\n");
    cluster.write("in/b", "bad\n");
    for mode in crate::harness::MODES {
        let job =
            format!("--mapper 'grep good' -i in -o {} -D mapreduce.map.failures.maxpercent=50", mode.name());
        cluster.submit(mode, &job).ok().says(&["the output lacks", "in/b"]);
        let output = cluster.tree(mode.name());
        assert!(output["part-00000"] == "good\\n" && output["_errors/failed.jsonl"].contains("in/b"));
    }
}

#[test]
fn many_missing_outputs_are_found_at_once() {
    let mut midway = Midway::reach(Mode::Containers);
    midway.map_outputs().into_iter().for_each(|path| fs::remove_file(path).unwrap());
    assert_eq!(midway.finish()["counters"]["Job Counters "].get("Killed reduce tasks"), None);
    assert_eq!(midway.runs(), 10);
}
