//! Java jobs, against Hadoop's own local runner.

use std::collections::BTreeMap;

use crate::harness::java::{BUILT, hadoop, on_hadoop, shipping, write_input};
use crate::harness::{Cluster, Hdfs, MODES, Mode, Process, Sandbox, wait_until};

/// Between them, these take every way in which a job touches its file system.
pub const STORAGE_JOBS: &str =
    "Inputs.mapOnly Outputs.named Outputs.ownCommitter Sorting.totalOrder Shipping.cache";

#[track_caller]
pub fn assert_same(ours: &BTreeMap<String, String>, theirs: &BTreeMap<String, String>) {
    assert_eq!(Vec::from_iter(ours.keys()), Vec::from_iter(theirs.keys()));
    let differing: Vec<_> = theirs.keys().filter(|name| ours[*name] != theirs[*name]).collect();
    assert!(differing.is_empty(), "{differing:?} differ");
}

fn same_as_hadoop(jobs: &str) {
    let cluster = Cluster::new();
    write_input(&cluster);
    let line = |output: &str| format!("{} in {output} {jobs}", shipping());
    let printed = on_hadoop(&cluster, &line("hadoop"));
    assert!(jobs.split(' ').all(|job| printed.contains(job) || cluster.path("hadoop").join(job).exists()));
    for mode in MODES {
        let ran = cluster.java(mode, &line(mode.name())).finish().ok();
        assert_eq!(ran.stdout, printed, "{mode:?}");
        assert_same(&cluster.tree(mode.name()), &cluster.tree("hadoop"));
        assert_eq!(ran.stderr.contains("uber mode : true"), mode == Mode::Uber, "{}", ran.stderr);
    }
    cluster.wait_until_clean();
}

#[test]
#[ignore = "needs a JDK"]
fn keys_comparators_and_combiners() {
    same_as_hadoop("Sorting.wordCount Sorting.spills Sorting.secondarySort Sorting.ignoringCase");
}

#[test]
#[ignore = "needs a JDK"]
fn other_types_and_a_total_order() {
    same_as_hadoop("Sorting.numbers Sorting.bytesAndMaps Sorting.javaSerialization Sorting.totalOrder");
}

#[test]
#[ignore = "needs a JDK"]
fn input_formats_and_a_chain_that_is_never_uber() {
    same_as_hadoop(
        "Inputs.mapOnly Inputs.join Inputs.combined Inputs.nothing Inputs.ownFormat Inputs.chain Inputs.threads",
    );
}

#[test]
#[ignore = "needs a JDK"]
fn output_formats() {
    same_as_hadoop("Outputs.named Outputs.compressed Outputs.mapFile Outputs.noOutput");
}

#[test]
#[ignore = "needs a JDK"]
fn committers() {
    same_as_hadoop("Outputs.ownCommitter Outputs.intoOldOutput Outputs.unmarked");
}

#[test]
#[ignore = "needs a JDK"]
fn the_old_api_the_cache_and_jobs_at_once() {
    same_as_hadoop("OldApi.wordCount OldApi.fileForEachKey OldApi.chain Shipping.cache Drivers.atOnce");
}

#[test]
#[ignore = "needs a JDK"]
fn values_come_in_input_order_whatever_the_splits_and_merges() {
    let cluster = Cluster::new();
    write_input(&cluster);
    for mode in [Mode::Local, Mode::Containers] {
        cluster.java(mode, &format!("in {} Sorting.inputOrder", mode.name())).finish().ok();
        cluster.shell(&format!("cat in/sales/* | cmp - {}/*/part-r-00000", mode.name()));
    }
}

#[test]
#[ignore = "needs a JDK"]
fn one_jvm_runs_the_tasks_of_several_jobs_each_with_fresh_static_fields() {
    let cluster = Cluster::of(&[]);
    write_input(&cluster);
    let distinct = |flags: &str, output: &str| {
        cluster.java(Mode::Local, &format!("{flags} in {output} Drivers.statics")).finish().ok();
        cluster.shell(&format!("cat {output}/*/*/part-* | sort | uniq -c | awk '{{ print $1, $3 }}'"))
    };
    assert_eq!(distinct("", "warm"), "6 1\n");
    assert_eq!(distinct("-D mapreduce.job.jvm.numtasks=1", "cold"), "1 1\n".repeat(6));
    cluster.assert_no_strays();
}

/// `setup` is the generic options under which `hadoop fs` and the jobs both see `root`.
pub fn same_on(cluster: &Cluster, modes: &[Mode], setup: &str, root: &str) {
    write_input(cluster);
    let printed = on_hadoop(cluster, &format!("{} in hadoop {STORAGE_JOBS}", shipping()));
    for mode in modes {
        let fs = |line: String| {
            let mut command = hadoop(cluster, &format!("fs {setup} {line}"));
            command.envs((*mode != Mode::Local).then_some(("MR_RM", &cluster.address)));
            Process::spawn(command).finish().ok()
        };
        let (name, place) = (mode.name(), format!("{root}{}", mode.name()));
        fs(format!("-mkdir -p {place}"));
        fs(format!("-put in {place}/in"));
        let line = format!("{setup} {} {place}/in {place}/out {STORAGE_JOBS}", shipping());
        assert_eq!(cluster.java(*mode, &line).finish().ok().stdout, printed);
        fs(format!("-get {place}/out {name}"));
        if root.starts_with("s3a:") {
            // SeaweedFS goes on listing a folder for a while after its last key has gone.
            cluster.shell(&format!("find {name} -type d -empty -delete"));
        }
        assert_same(&cluster.tree(name), &cluster.tree("hadoop"));
    }
}

#[test]
#[ignore = "needs a JDK"]
fn the_store_as_the_default_file_system() {
    same_on(&Cluster::new(), &[Mode::Local, Mode::Containers], "-fs hdfs:///", "");
}

#[test]
#[ignore = "needs a JDK"]
fn a_real_hdfs_as_the_default_file_system() {
    let hdfs = Hdfs::of(1);
    same_on(&Cluster::new(), &[Mode::Containers], &hdfs.spell("-fs @ -D dfs.replication=1"), "");
}

#[test]
#[ignore = "needs a JDK"]
fn a_job_has_its_real_id_and_outlives_a_driver_that_exits() {
    let cluster = Cluster::of(&[(4096, 3)]);
    write_input(&cluster);
    let printed = cluster.java(Mode::Containers, "in out Drivers.leave").finish().ok().stdout;
    let job = printed.trim().rsplit(' ').next().unwrap();
    wait_until("the job's success", || cluster.status(job)["state"] == "succeeded");
    assert!(cluster.path("out/Drivers.leave/_SUCCESS").exists());
}

#[test]
#[ignore = "needs a JDK"]
fn a_streaming_job_that_names_a_class_goes_to_the_streaming_jar() {
    let sandbox = Sandbox::new();
    let source = "package org.apache.hadoop.streaming; public class HadoopStreaming { \
        public static void main(String[] words) { System.out.print(String.join(\"|\", words)); } }";
    sandbox.write("HadoopStreaming.java", source);
    sandbox.shell("javac -d . HadoopStreaming.java && jar cfe stand-in.jar org.apache.hadoop.streaming.HadoopStreaming org");
    let options = "-inputformat com.example.Mine -input a -output b";
    let run = |jar: &str| Process::spawn(hadoop(&sandbox, &format!("jar {jar} {options}"))).finish();
    assert_eq!(run("stand-in.jar").ok().stdout, options.replace(' ', "|"));
    run("missing.jar").exits(1).says(&["\"com.example.Mine\" is a Java class", "hadoop-streaming-3.4.1.jar"]);
}

#[test]
#[ignore = "needs a JDK"]
fn what_is_missing_says_how_to_get_it() {
    let sandbox = Sandbox::new();
    let line = format!("jar {}/jobs.jar jobs.Main", *BUILT);
    let with = |name: &str, value: &str| {
        let mut command = hadoop(&sandbox, &line);
        command.env(name, value);
        Process::spawn(command).finish().exits(1)
    };
    with("PATH", "/nowhere").says(&["needs Java", "default-jdk-headless"]);
    with("JAVA_HOME", "/nowhere").says(&["has no bin/java"]);
    with("MR_HADOOP_JARS", ".").says(&["lacks Hadoop's jars", "hadoop-client-api"]);
    let run = |line: &str| Process::spawn(hadoop(&sandbox, line)).finish();
    run(&line.replace("jobs.Main", "Main"))
        .exits(1)
        .says(&["ClassNotFoundException: Main", "with its package"]);
    run(&line.replace("jobs.Main", "")).exits(1).says(&["has no Main-Class"]);
    run("jar typo.jar jobs.Main").exits(1).says(&["cannot open the jar \"typo.jar\""]);
    sandbox.write("Mine.java", "public class Mine { org.apache.hadoop.io.Text text; }");
    run("com.sun.tools.javac.Main Mine.java").ok();
    sandbox.shell(&format!("javac -cp {} Mine.java", run("classpath").ok().stdout.trim()));
}
