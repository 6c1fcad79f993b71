//! Jobs on a real HDFS, which Hadoop's own client fills and reads.

use serde_json::Value;

use crate::harness::{Cluster, Hdfs, MODES, Mode, Ran, Sandbox, closed_port, wait_until};

/// 15 bytes a line, so that lines cross the ends of blocks.
fn numbers(count: usize) -> String {
    (0..count).map(|number| format!("{:014}\n", number % 1000)).collect()
}

fn counts(each: usize) -> String {
    (0..1000).map(|number| format!("{number:014}\t{each}\n")).collect()
}

fn counter(report: &Value, name: &str) -> u64 {
    let groups = report["counters"].as_object().unwrap().values();
    groups.filter_map(|group| group[name].as_u64()).sum()
}

fn site(sandbox: &Sandbox, settings: &[(&str, &str)]) {
    let property =
        |(key, value): &(_, _)| format!("<property><name>{key}</name><value>{value}</value></property>");
    sandbox.write(
        "conf/hdfs-site.xml",
        format!("<configuration>{}</configuration>", String::from_iter(settings.iter().map(property))),
    );
}

fn client_after(sandbox: &Sandbox, variables: &str, line: &str) -> Ran {
    sandbox.spawn_after(&format!("{variables} exec"), "mr-client", line).finish()
}

fn listed(sandbox: &Sandbox, hdfs: &Hdfs) -> String {
    // Hadoop's client also shows what `mr` has hidden.
    hdfs.hadoop_fs(sandbox, "-ls -R @/").ok().stdout
}

#[test]
#[ignore = "needs a JDK"]
fn what_hadoop_has_put_is_counted_in_all_modes_and_it_reads_the_output() {
    let (hdfs, cluster) = (Hdfs::of(1), Cluster::new());
    cluster.write("text", numbers(20_000));
    hdfs.hadoop_fs(&cluster, "-D dfs.blocksize=65536 -put text @/in").ok();
    for mode in MODES {
        let job = hdfs.spell(&format!("wordcount -i @/in -o @/counts/{}", mode.name()));
        let report = cluster.submit(mode, &job).ok().json();
        assert_eq!((counter(&report, "Map input records"), counter(&report, "Shuffled Maps ")), (20_000, 5));
        assert!(counter(&report, "HDFS: Number of bytes read") >= 300_000);
        cluster.submit(mode, &job).exits(1).says(&["already exists"]);
        cluster.submit(mode, &format!("{job} --overwrite")).ok();
    }
    assert!(hdfs.hadoop_fs(&cluster, "-cat @/counts/*/part-*").ok().stdout == counts(20).repeat(3));
    let resume = hdfs.spell("-r 0 --resume --mapper 'wc -l' -i @/counts/*/part-* -o @/lines");
    cluster.submit(Mode::Local, &resume.replace("counts/*", "counts/local")).ok();
    let report = cluster.submit(Mode::Containers, &resume).ok().json();
    assert_eq!(counter(&report, "Launched map tasks"), 2);
    let all = listed(&cluster, &hdfs);
    assert!(!all.contains(".mr-staging") && !all.contains(".mr-lock"), "{all}");
}

#[test]
#[ignore = "needs a JDK"]
fn site_files_name_the_service_for_jobs_shipped_files_hadoop_fs_and_the_store() {
    let (hdfs, mut cluster, (_held, away)) = (Hdfs::of(1), Cluster::new(), closed_port());
    site(
        &cluster,
        &[
            ("fs.defaultFS", "hdfs://main-1"),
            ("dfs.ha.namenodes.main-1", "a, b"),
            ("dfs.namenode.rpc-address.main-1.a", &away),
            ("dfs.namenode.rpc-address.main-1.b", &hdfs.address),
            ("dfs.replication", "2"),
            ("dfs.blocksize", "1m"),
        ],
    );
    cluster.write("in", "a b\n");
    cluster.write("map.sh", "hadoop fs -cat in; hadoop fs -touchz from-task");
    let variables = format!("HADOOP_CONF_DIR={:?}", cluster.path("conf"));
    let superuser = |line: &str| client_after(&cluster, &variables, line).ok().stdout;
    let ann = |line: &str| client_after(&cluster, &format!("{variables} HADOOP_USER_NAME=ann"), line);
    superuser("hadoop fs -mkdir -p /user/ann");
    superuser("hadoop fs -chown ann:staff /user/ann");
    ann("hadoop fs -put in map.sh .").ok();
    let job = "--file hdfs:///user/ann/map.sh --mapper 'sh map.sh' -r 0 -i hdfs:///user/ann/in -o hdfs:///user/ann/out";
    let ran = ann(&format!("submit --json --rm {} {job}", cluster.address)).ok();
    assert!(counter(&ran.json(), "Data-local map tasks") == 1, "{}", ran.stderr);
    ann("hadoop fs -setrep 5 in").ok();
    let shown = ann("hadoop fs -stat '%n %u:%g %r %o %a' in from-task out/part-00000").ok().stdout;
    assert_eq!(
        shown,
        "in ann:staff 5 1048576 644\nfrom-task ann:staff 2 1048576 644\npart-00000 ann:staff 2 1048576 644\n"
    );
    assert!(
        ann("hadoop fs -rm -r out")
            .ok()
            .stdout
            .ends_with("to trash at: hdfs://main-1/user/ann/.Trash/Current/user/ann/out\n")
    );
    assert_eq!(
        hdfs.hadoop_fs(&cluster, "-cat @/user/ann/.Trash/Current/user/ann/out/part-*").ok().stdout,
        "a b\n"
    );
    ann("fs rm hdfs:///user/ann/in").exits(2).says(&["hadoop fs"]);

    // Only the RM has the site files, and the job is of a user whom HDFS would refuse.
    cluster.restart_rm_after(&format!("set -- \"$@\" --store hdfs:///mr/store; {variables} exec"));
    cluster.ask("fs put in cluster:///in").ok();
    let job = format!("submit --rm {} wordcount -i cluster:///in -o cluster:///counts", cluster.address);
    client_after(&cluster, "HADOOP_USER_NAME=bob", &job).ok();
    assert_eq!(hdfs.hadoop_fs(&cluster, "-cat @/mr/store/counts/part-*").ok().stdout, "a\t1\nb\t1\n");
}

#[test]
#[ignore = "needs a JDK"]
fn nine_maps_in_ten_run_beside_their_block() {
    let (hdfs, cluster) = (Hdfs::of(3), Cluster::of(&[]));
    cluster.write("text", numbers(100_000));
    hdfs.hadoop_fs(&cluster, "-D dfs.blocksize=16384 -D dfs.replication=1 -put text @/in").ok();
    let node = |host: u32| {
        let place = format!("--rm {} --listen 127.0.0.{host}:0 --work-dir node-{host}", cluster.address);
        let node = cluster
            .spawn("mr-nm", &format!("{place} --rack storage --memory-mb 8192 --vcores 3 --log-format json"));
        node.logged("registered", "node");
        node
    };
    let run = |output| {
        cluster.submit(Mode::Containers, &hdfs.spell(&format!("wordcount -i @/in -o {output}"))).ok().json()
    };
    let beside = [2, 3, 4].map(node);
    let report = run("near");
    assert!(
        counter(&report, "Data-local map tasks") * 10 >= counter(&report, "Launched map tasks") * 9,
        "{report}"
    );
    assert!(counter(&report, "Shuffled Maps ") == 92 && cluster.output("near") == counts(100));
    for mut node in beside {
        node.signal(rustix::process::Signal::TERM);
        node.finish();
    }
    let _in_the_rack = node(9);
    let report = run("far");
    assert_eq!(counter(&report, "Rack-local map tasks"), counter(&report, "Launched map tasks"));
}

#[test]
#[ignore = "needs a JDK"]
fn a_data_node_that_dies_and_a_name_node_that_restarts_change_no_byte() {
    let (mut hdfs, cluster) = (Hdfs::of(3), Cluster::new());
    let text = numbers(1_000_000);
    cluster.write("text", &text);
    hdfs.hadoop_fs(&cluster, "-D dfs.blocksize=1m -D dfs.replication=2 -put text @/in").ok();
    // Each stops with a part of its input read, and a part of its output written.
    let start = |hdfs: &Hdfs, name: &str| {
        let hold = format!(
            "dd bs=1500 count=1000 iflag=fullblock status=none; touch {:?}; {}; cat",
            cluster.aside(&format!("{name}-waits")),
            cluster.gate(name)
        );
        cluster.write("map.sh", hold);
        let job = format!("--file map.sh --mapper 'sh map.sh' -r 0 --split-size 1G -i @/in -o @/{name}");
        let job = cluster.start(Mode::Containers, &hdfs.spell(&job));
        cluster.wait_for_file(&format!("{name}-waits"));
        job
    };
    let check = |hdfs: &Hdfs, name| {
        assert!(cluster.client(&hdfs.spell(&format!("hadoop fs -cat @/{name}/part-*"))).ok().stdout == text)
    };

    let mut job = start(&hdfs, "restart");
    hdfs.name_node.kill();
    cluster.open_gate("restart");
    wait_until("the job to say what it waits for", || job.stderr().contains("does not answer"));
    hdfs.start_name_node_again();
    job.finish().ok();
    check(&hdfs, "restart");

    let mut job = start(&hdfs, "death");
    hdfs.data_nodes[0].kill();
    cluster.open_gate("death");
    job.finish().ok();
    check(&hdfs, "death");
    // The NameNode still offers the dead one, and a local job has no second attempt.
    cluster.submit(Mode::Local, &hdfs.spell("wordcount -r 4 -i @/in -o @/after")).ok();
    assert_eq!(cluster.client(&hdfs.spell("hadoop fs -stat %r @/after/part-*")).ok().stdout, "3\n".repeat(4));
}

#[test]
#[ignore = "needs a JDK"]
fn each_refusal_has_its_own_message_and_leaves_no_output() {
    let (mut hdfs, cluster) = (Hdfs::of(1), Cluster::new());
    cluster.write("text", "a b\n");
    hdfs.hadoop_fs(&cluster, "-put text @/in").ok();
    cluster.client(&hdfs.spell("hadoop fs -mkdir @/names @/bytes")).ok();
    hdfs.admin("-setQuota 3 /names");
    hdfs.admin("-setSpaceQuota 1m /bytes");
    let before = listed(&cluster, &hdfs);
    let fails = |hdfs: &Hdfs, flags: &str, words: &[&str]| {
        for mode in [Mode::Local, Mode::Containers] {
            let job = hdfs.spell(&format!("wordcount -D mapreduce.map.maxattempts=1 -i @/in {flags}"));
            let said = cluster.start(mode, &job).finish().exits(1).says(words).stderr;
            assert!(
                !said.contains("\tat org.apache") && !said.contains("and none of it is needed"),
                "{said}"
            );
        }
    };
    fails(&hdfs, "-o @/names/out", &["a quota of hdfs://", "NameSpace quota"]);
    fails(&hdfs, "-o @/bytes/out", &["a quota of hdfs://", "DiskSpace quota"]);
    fails(&hdfs, "-D mapreduce.job.user.name=eve -o @/out", &["refuses the user eve", "HADOOP_USER_NAME"]);
    fails(&hdfs, "-o @/a:b", &["cannot hold a colon"]);
    hdfs.admin("-safemode enter");
    fails(&hdfs, "-o @/out", &["is in safe mode"]);
    assert_eq!(cluster.client("hdfs dfsadmin -safemode get").ok().stdout, "Safe mode is OFF\n");
    site(&cluster, &[("fs.defaultFS", &hdfs.spell("@"))]);
    assert_eq!(cluster.client("hdfs --config conf dfsadmin -safemode get").ok().stdout, "Safe mode is ON\n");
    hdfs.admin("-safemode leave");
    hdfs.data_nodes[0].kill();
    fails(&hdfs, "-o @/out", &["the block at byte 0 of hdfs://", "is missing"]);
    let names = |listing: &str| {
        Vec::from_iter(listing.lines().map(|line| line.rsplit(' ').next().unwrap().to_owned()))
    };
    assert_eq!(names(&listed(&cluster, &hdfs)), names(&before));
}

#[test]
fn a_name_node_that_does_not_answer_is_named_with_the_way_to_the_store() {
    let (sandbox, (_held, address)) = (Sandbox::new(), closed_port());
    let said = [&format!("the NameNode of hdfs://{address} does not answer"), "set fs.defaultFS to hdfs:///"];
    sandbox
        .client(&format!("submit -D fs.defaultFS=hdfs://{address} wordcount -i hdfs:///in -o out"))
        .exits(1)
        .says(&said);
}

#[test]
#[ignore = "needs a JDK"]
fn modes_groups_and_sizes_are_those_of_the_site_and_the_files() {
    let (hdfs, sandbox) = (Hdfs::of(1), Sandbox::new());
    let (host, port) = hdfs.address.split_once(':').unwrap();
    site(
        &sandbox,
        &[
            ("nn.port", port),
            ("fs.defaultFS", &format!("hdfs://{host}:${{nn.port}}")),
            ("fs.permissions.umask-mode", "027"),
            ("dfs.server.password", "hunter2"),
        ],
    );
    sandbox.write("in", "a\n");
    let run = |line: &str| client_after(&sandbox, "umask 022; HADOOP_CONF_DIR=conf", line).ok().stdout;
    for line in [
        "-mkdir /team /empty",
        "-chgrp team /team",
        "-put in /team",
        "-cp -p /team/in /kept",
        "-cp /team/in /copy",
    ] {
        run(&format!("hadoop fs {line}"));
    }
    run("submit wordcount -i hdfs:///team/in -o hdfs:///team/out");
    run("submit wordcount -i in -o hdfs:///public");
    let modes = run("hadoop fs -stat '%a %g' /team/out/part-00000 /public /kept /copy");
    assert_eq!(modes, "640 team\n750 supergroup\n640 team\n600 supergroup\n");
    run("submit --mapper env -r 0 -i in -o local");
    assert!(!sandbox.output("local").contains("hunter2") && sandbox.shell("stat -c %a local") == "755\n");
    hdfs.admin("-setQuota 10 /empty");
    assert!(run("hadoop fs -count -q /empty").split_whitespace().take(4).eq(["10", "9", "none", "inf"]));
    assert_eq!(run("hadoop fs -du /kept"), "2  6  /kept\n");
    assert!(!run("hadoop fs -df /").contains(&i64::MAX.to_string()));
}

#[test]
#[ignore = "needs a JDK"]
fn a_file_that_is_still_being_written_is_refused() {
    let (hdfs, sandbox) = (Hdfs::of(1), Sandbox::new());
    sandbox.write("in", "old\n");
    sandbox.client(&hdfs.spell("hadoop fs -D dfs.replication=1 -put in @/log")).ok();
    let client = hdfs.spell(&format!("{} org.apache.hadoop.fs.FsShell -appendToFile - @/log", Hdfs::JAVA));
    // It holds its own input open.
    let _writer = sandbox.spawn("bash", &format!("-c 'mkfifo pipe; exec {client} <>pipe'"));
    wait_until("the file to be opened", || {
        let read = sandbox.client(&hdfs.spell("hadoop fs -cat @/log"));
        assert!(read.stdout == "old\n" || read.stderr.contains("is still being written"), "{}", read.stderr);
        read.stdout.is_empty()
    });
    sandbox
        .client(&hdfs.spell("submit wordcount -i @/log -o out"))
        .exits(1)
        .says(&["is still being written"]);
}
