//! `replay`, and the warning about a reduce with most of the records.

use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use crate::harness::{Cluster, MODES, Mode, Ran, Sandbox, wait_until};

const PICKY: &str = "/b/ { print \"cannot take \" $0 > \"/dev/stderr\"; exit 3 } { print }\n";
const JOB: &str = "--file m.awk --mapper 'awk -f m.awk' -D mapreduce.map.maxattempts=1 -o out";

/// 3000 lines, of which line 2500 is bad.
fn prepare(sandbox: &Sandbox) {
    let line = |number| if number == 2500 { "b 1\r\n".into() } else { format!("{number}\r\n") };
    sandbox.write("in/data", (1..=3000).map(line).collect::<String>());
    sandbox.write("in/fine", "1\n");
    sandbox.write("m.awk", PICKY);
}

/// The arguments of the command that ends an error.
#[track_caller]
fn offered(failed: Ran) -> String {
    let stderr = failed.exits(1).stderr;
    stderr.lines().last().unwrap().strip_prefix("  mr-client ").unwrap_or_else(|| panic!("{stderr}")).into()
}

#[track_caller]
fn narrowed(sandbox: &Sandbox, args: &str) -> Ran {
    sandbox.client(&format!("{} --narrow", offered(sandbox.client(&format!("submit {args}"))))).exits(1)
}

#[test]
fn a_failed_map_is_replayed_narrowed_and_fixed_in_every_mode() {
    let cluster = Cluster::new();
    for (mode, upload) in MODES.into_iter().zip(["", "", "--upload"]) {
        prepare(&cluster);
        let failed =
            cluster.submit(mode, &format!("{JOB} {upload} -i in --split-size 5000")).says(&["--narrow"]);
        assert_eq!(failed.stderr.matches("cannot take b 1").count(), 1, "{}", failed.stderr);
        let original = format!("the uploaded copy of {:?}", cluster.path("in/data"));
        assert_eq!(failed.stderr.contains(&original), !upload.is_empty(), "{}", failed.stderr);
        let (job, replay) = (failed.json()["id"].as_str().unwrap().to_owned(), offered(failed));
        if mode != Mode::Local {
            assert_eq!(offered(cluster.ask(&format!("wait {job}"))), replay);
            assert!(cluster.ask(&format!("status {job}")).ok().stdout.contains(&replay));
        }
        let again = cluster.client(&replay).exits(1).says(&["as it was shipped", "status 3"]);
        assert_eq!(again.stderr.matches("cannot take b 1").count(), 1, "{}", again.stderr);
        let found = cluster.client(&format!("{replay} --narrow")).exits(1).says(&["this one alone"]);
        assert_eq!(found.stdout, format!("line 2500 of {}: \"b 1\"\n", cluster.path("in/data").display()));

        std::fs::remove_file(cluster.path("m.awk")).unwrap();
        cluster.client(&replay).exits(1).says(&["the shipped copy", "cannot take b 1"]);
        cluster.write("m.awk", "{ print }");
        cluster.client(&replay).ok().says(&["has changed", "passed"]);
        assert_eq!(cluster.entries(), ["in", "m.awk"]);
    }
    cluster.wait_until_clean();
}

#[test]
fn a_map_fetches_only_its_own_file_from_the_store_even_after_a_restart() {
    let mut cluster = Cluster::new();
    prepare(&cluster);
    cluster.shell("gzip in/data");
    cluster.ask("fs put in /in").ok();
    let replay = offered(cluster.submit(Mode::Containers, &format!("{JOB} -i cluster:///in")));
    cluster.restart_rm();
    let found = cluster.client(&format!("{replay} --narrow")).exits(1).says(&["fetching 1 file"]);
    assert_eq!(found.stdout, "line 2500 of cluster:///in/data.gz: \"b 1\"\n");
}

#[test]
fn files_that_were_shipped_from_a_store_are_fetched_again() {
    let cluster = Cluster::new();
    for rm in [String::new(), format!("--rm {}", cluster.address)] {
        prepare(&cluster);
        cluster.write("large", "x".repeat(300_000));
        cluster.client(&format!("fs put {rm} m.awk large /lib/")).ok();
        let job =
            "--file cluster:///lib/m.awk --file hdfs:///lib --mapper 'awk -f m.awk lib/large -' -i in -o out";
        let replay = offered(cluster.client(&format!("submit {rm} {job}")));
        cluster.client(&replay).exits(1).says(&["\"cluster:///lib/large\" as it is now", "cannot take b 1"]);
        cluster.write("m.awk", "{ print }");
        cluster.client(&format!("fs put {rm} -f m.awk /lib/")).ok();
        cluster.client(&replay).ok().says(&["\"cluster:///lib/m.awk\", which has changed", "passed"]);
        cluster.client(&format!("fs rm {rm} /lib/m.awk")).ok();
        cluster.client(&replay).exits(1).says(&["the shipped copy", "cannot take b 1"]);
        cluster.client(&format!("fs rm {rm} /lib/large")).ok();
        cluster.client(&replay).exits(1).says(&["\"cluster:///lib/large\" cannot be read", "too large"]);
    }
}

#[test]
fn a_reduce_is_replayed_on_its_own_share_of_every_map() {
    let sandbox = Sandbox::new();
    sandbox.write("in/1", "a\t1\nb\t1\n");
    sandbox.write("in/2", "b\t2\na\t2\nd\t2\n");
    sandbox.write("r.sh", "! grep -A9 b >&2");
    let job = "submit --file r.sh --mapper cat --reducer 'bash r.sh' -r 2 -i in -o out";
    let replay = offered(sandbox.client(job));
    sandbox.client(&replay).exits(1).says(&["2 maps again", "\nb\t1\nb\t2\nd\t2\nerror: reduce 1 failed"]);
    sandbox.client(&format!("{replay} --narrow")).exits(2);
    sandbox.client(&replay.replace(" r1", " r2")).exits(1).says(&["no reduce 2"]);
    sandbox.client(&replay.replace(" r1", " m2")).exits(1).says(&["no map 2"]);
    sandbox.write("r.sh", "cat");
    sandbox.client(&replay).ok().says(&["read 3 records"]);
}

#[test]
fn narrowing_blames_no_line_that_is_not_to_blame() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a\nb\nc\nd\nb\ne\n");
    let job = |mapper: &str| format!("-D mapreduce.map.maxattempts=1 -i in -o out --mapper '{mapper}'");
    narrowed(&sandbox, &job("awk \"seen[\\$0]++ { exit 1 }\""))
        .says(&["gets line 5", "4 records from line 2"]);
    assert_eq!(narrowed(&sandbox, &job("exit 1")).says(&["no input at all"]).stdout, "");
    let needs_input = "read x || { echo Empty >&2; exit 1; }; ! { echo $x; cat; } | grep d >&2";
    assert!(narrowed(&sandbox, &job(needs_input)).stdout.starts_with("line 4 of"));

    let once = format!("! mkdir {:?}", sandbox.aside("once"));
    let replay = offered(sandbox.client(&format!("submit {}", job(&once))));
    sandbox.client(&format!("{replay} --narrow")).ok().says(&["does not reproduce"]);
}

#[test]
fn a_line_is_numbered_in_its_file_in_every_format() {
    let sandbox = Sandbox::new();
    prepare(&sandbox);
    let format = |name| format!("-D mapred.input.format.class={name}InputFormat");
    for flags in [
        "-r 0".into(),
        "--split-size 5000 -D mr.input.skip.lines=1".into(),
        format("CombineText"),
        format("KeyValueText") + " --split-size 5000",
        format("NLine") + " -D mapreduce.input.lineinputformat.linespermap=833",
    ] {
        let found = narrowed(&sandbox, &format!("{JOB} -i in/fine in/data {flags}")).stdout;
        assert!(
            found.starts_with(&format!("line 2500 of {}: \"b 1\"", sandbox.path("in/data").display())),
            "{flags}: {found}"
        );
    }
}

#[test]
fn hadoop_jar_offers_the_same_replay() {
    let sandbox = Sandbox::new();
    prepare(&sandbox);
    let jar = "hadoop jar hadoop-streaming.jar -files m.awk -mapper 'awk -f m.awk' -input in -output out";
    let stderr = sandbox.client(jar).exits(1).stderr;
    let replay = stderr.lines().find_map(|line| line.trim().strip_prefix("mr-client replay")).expect(&stderr);
    assert!(sandbox.client(&format!("replay {replay} --narrow")).exits(1).stdout.starts_with("line 2500 of"));
}

#[test]
fn what_is_kept_is_private_and_holds_no_secret_property() {
    let sandbox = Sandbox::new();
    prepare(&sandbox);
    let replay = offered(sandbox.client(&format!("submit {JOB} -i in -D fs.s3a.secret.key=hunter2")));
    let path = sandbox.aside("home/.local/state/mr/replay").join(replay.split(' ').nth(1).unwrap());
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!String::from_utf8_lossy(&std::fs::read(&path).unwrap()).contains("hunter2"));
    sandbox.write("in/data", "1\n");
    sandbox.client(&replay).ok().says(&["fs.s3a.secret.key", "the input has changed", "in/data"]);
    std::fs::write(&path, "junk").unwrap();
    sandbox.client(&replay).exits(1).says(&["run the job again"]);
    sandbox.client("replay job_1_0001 m0").exits(1).says(&["pass --rm"]);
}

#[test]
fn stderr_is_shown_while_the_task_runs_and_a_signal_ends_it() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a\n");
    sandbox.write("m.sh", "exit 1");
    let replay = offered(sandbox.client("submit --file m.sh --mapper 'bash m.sh' -i in -o out"));
    sandbox.write("m.sh", "echo working >&2; sleep 1000");
    let mut running = sandbox.spawn("mr-client", &replay);
    wait_until("its stderr", || running.stderr().contains("working"));
    running.signal(Signal::INT);
    running.finish().exits(1).says(&["stopped by Ctrl-C"]);
    sandbox.client(&format!("{replay} -D mapreduce.task.timeout=100")).exits(1).says(&["timed out"]);
    sandbox.assert_no_strays();
}

#[test]
fn a_slow_reduce_is_named_with_its_share_and_its_keys_while_it_runs() {
    let cluster = Cluster::new();
    let line = |number| if number % 10 == 0 { format!("{number}\tx\n") } else { "a\tx\n".into() };
    cluster.write("in", (0..20_000).map(line).collect::<String>());
    let reducer = format!("if [ $mapreduce_task_partition = 0 ]; then {}; fi; wc -l", cluster.gate("go"));
    let job =
        |output| format!("--mapper cat --reducer '{reducer}' -r 4 --split-size 30000 -i in -o {output}");
    let mut local = cluster.start(Mode::Local, &job("here"));
    let id = cluster.detach(&job("there"));
    let tells = |text: String| {
        ["reduce 0 is slow: it has 9", "% of the 20000 records", "\"a\" (about ", "salt"]
            .iter()
            .all(|part| text.contains(part))
    };
    wait_until("submit to warn", || tells(local.stderr()));
    wait_until("status to warn", || tells(cluster.ask(&format!("status {id}")).ok().stdout));
    cluster.open_gate("go");
    assert_eq!(local.finish().ok().stderr.matches("is slow").count(), 1);
}
