//! Jobs on S3. They need the service that `.ci/seaweedfs` starts.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::harness::{Cluster, Link, MODES, Mode, Process, Relay, Sandbox, signal, wait_until};
use crate::resume::{break_on, noting, started};

/// A folder of the test's own in the bucket, seen through curl.
struct Remote<'a> {
    sandbox: &'a Sandbox,
    endpoint: String,
    bucket: String,
    keys: [String; 2],
    folder: String,
}

impl<'a> Remote<'a> {
    fn new(sandbox: &'a Sandbox) -> Self {
        static FOLDERS: AtomicU32 = AtomicU32::new(0);
        let variables = ["ENDPOINT", "BUCKET", "ACCESS_KEY", "SECRET_KEY"];
        let [endpoint, bucket, id, secret] = variables
            .map(|name| std::env::var(format!("MR_TEST_S3_{name}")).expect("run under .ci/seaweedfs"));
        let config = format!(
            "'fs.s3a.endpoint' = '{endpoint}'\n'fs.s3a.access.key' = '{id}'\n'fs.s3a.secret.key' = '{secret}'\n"
        );
        sandbox.write("s3.toml", config);
        let folder = format!("{}-{}", std::process::id(), FOLDERS.fetch_add(1, Relaxed));
        Self { sandbox, endpoint, bucket, keys: [id, secret], folder }
    }

    /// A job's arguments, in which `@` stands for the folder.
    fn job(&self, args: &str) -> String {
        format!("--config s3.toml {}", args.replace('@', &format!("s3://{}/{}", self.bucket, self.folder)))
    }

    fn curl(&self, path: &str, flags: &str) -> String {
        let Self { endpoint, bucket, keys: [id, secret], .. } = self;
        let signed = "--aws-sigv4 aws:amz:us-east-1:s3 -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD'";
        let args = format!("-sSf {signed} --user {id}:{secret} {flags} '{endpoint}/{bucket}{path}'");
        self.sandbox.spawn("curl", &args).finish().ok().stdout
    }

    /// The key may hold curl's globs.
    fn put(&self, key: &str, content: &str) {
        self.sandbox.write("body", content);
        self.curl(
            &format!("/{}/{key}", self.folder),
            "-X PUT -H 'Content-Type: text/plain' --data-binary @body",
        );
    }

    fn get(&self, key: &str) -> String {
        self.curl(&format!("/{}/{key}", self.folder), "")
    }

    fn listed(&self, query: &str) -> Vec<String> {
        let answer = self.curl(query, "");
        let start = format!("<Key>{}/", self.folder);
        let keys = answer.split(&start).skip(1);
        let mut keys: Vec<String> = keys.map(|rest| rest.split_once('<').unwrap().0.into()).collect();
        keys.sort();
        keys
    }

    fn objects(&self) -> Vec<String> {
        self.listed(&format!("?list-type=2&prefix={}%2F", self.folder))
    }

    fn open_uploads(&self) -> Vec<String> {
        self.listed("?uploads=")
    }

    #[track_caller]
    fn assert_holds_only(&self, keys: &[&str]) {
        assert_eq!(self.objects(), keys);
        assert_eq!(self.open_uploads(), [""; 0]);
    }
}

const TWO_PARTS: [&str; 3] = ["out/_SUCCESS", "out/part-00000", "out/part-00001"];

#[test]
#[ignore = "needs .ci/seaweedfs"]
fn every_mode_reads_splits_and_writes_parts_even_empty_ones() {
    let cluster = Cluster::new();
    for mode in MODES {
        let s3 = Remote::new(&cluster);
        s3.put("in", &"a\n".repeat(50));
        let job = s3.job("wordcount -i @/in -o @/out -r 2 --split-size 33");
        assert_eq!(cluster.submit(mode, &job).ok().json()["maps"], 3);
        assert_eq!([s3.get("out/part-00000"), s3.get("out/part-00001")], ["a\t50\n", ""]);
        cluster.submit(mode, &job).exits(1).says(&["already exists", "--overwrite"]);
        s3.assert_holds_only(&[&["in"][..], &TWO_PARTS].concat());
    }
}

#[test]
#[ignore = "needs .ci/seaweedfs"]
fn folders_globs_hidden_and_odd_names_are_as_on_disk() {
    let sandbox = Sandbox::new();
    let s3 = Remote::new(&sandbox);
    for (key, word) in
        [("in/a.txt", "a"), ("in/b%20%5B1%5D%25.log", "b"), ("in/_x", "x"), ("in2/sub/c.txt", "c")]
    {
        s3.put(key, word);
    }
    let sort = |input: &str| {
        sandbox.client(&format!(
            "submit {}",
            s3.job(&format!("sort -o out -D mr.output.overwrite=true -i {input}"))
        ))
    };
    for (input, lines) in [
        ("@/in/", "a\nb\n"),
        ("@/in/*.txt @/*2/sub/c.txt", "a\nc\n"),
        ("'@/in/b [1]%.log'", "b\n"),
        ("@ -D mapreduce.input.fileinputformat.input.dir.recursive=true", "a\nb\nc\n"),
    ] {
        sort(input).ok();
        assert_eq!(sandbox.output("out"), lines, "{input}");
    }
    sort("@/in2").exits(1).says(&["Not a file"]);
    sort("@/i").exits(1).says(&["does not exist"]);
}

#[test]
#[ignore = "needs .ci/seaweedfs"]
fn a_listing_goes_on_past_its_first_page() {
    let sandbox = Sandbox::new();
    let s3 = Remote::new(&sandbox);
    s3.put("in/[0000-1001]", "a\n");
    sandbox.client(&format!("submit {}", s3.job("wordcount -i @/in/?00[01] -o out"))).ok();
    assert_eq!(sandbox.output("out"), "a\t4\n");
}

#[test]
#[ignore = "needs .ci/seaweedfs"]
fn a_file_of_several_parts_and_ranges_comes_back_the_same() {
    let sandbox = Sandbox::new();
    let s3 = Remote::new(&sandbox);
    sandbox.shell("seq -f %0999g 26000 >in");
    for paths in ["-i in -o @/big --split-size 1G", "-i @/big -o out --split-size 16M"] {
        sandbox.client(&format!("submit {}", s3.job(&format!("--mapper cat -r 0 {paths}")))).ok();
    }
    sandbox.shell("cat out/part-00000 out/part-00001 | cmp - in");
}

#[test]
#[ignore = "needs .ci/seaweedfs"]
fn an_object_that_changes_under_a_job_fails_it() {
    let cluster = Cluster::of(&[]);
    let s3 = Remote::new(&cluster);
    s3.put("in/{a,b}", "old\n");
    let mapper = format!("touch {:?}; {}; cat", cluster.path("started"), cluster.gate("go"));
    let job = s3.job("-i @/in -o @/out -D mapreduce.local.map.tasks.maximum=1");
    let mut client = cluster.start(Mode::Local, &format!("--mapper '{mapper}' {job}"));
    wait_until("a mapper", || cluster.path("started").exists());
    s3.put("in/{a,b}", "new\n");
    cluster.open_gate("go");
    client.finish().exits(1).says(&["changed while the job ran"]);
    s3.assert_holds_only(&["in/a", "in/b"]);
}

#[test]
#[ignore = "needs .ci/seaweedfs"]
fn failed_and_killed_jobs_leave_no_upload_and_spare_the_old_output() {
    let cluster = Cluster::new();
    let s3 = Remote::new(&cluster);
    cluster.write("in", "a\n");
    s3.put("out/{_SUCCESS,part-00000,part-00001}", "old");
    let job = s3.job("--mapper cat -i in -o @/out -D mr.output.overwrite=true");
    for mode in MODES {
        cluster.submit(mode, &format!("{job} --reducer 'cat; false'")).exits(1).says(&["reduce 0 failed"]);
        s3.assert_holds_only(&TWO_PARTS);
        let mut client = cluster.start(mode, &format!("{job} --reducer 'cat; {}'", cluster.gate("never")));
        wait_until("an upload", || s3.objects().iter().any(|key| key.contains("/started/")));
        assert_eq!(s3.open_uploads(), ["out/part-00000"]);
        client.signal(Signal::TERM);
        client.finish().exits(1);
        s3.assert_holds_only(&TWO_PARTS);
    }
    assert_eq!(s3.get("out/part-00000"), "old");
}

#[test]
#[ignore = "needs .ci/seaweedfs"]
fn an_upload_that_no_task_noted_is_aborted_and_other_writers_are_spared() {
    let cluster = Cluster::new();
    let s3 = Remote::new(&cluster);
    cluster.write("in", "a\n");
    let start_upload = |key: &str| s3.curl(&format!("/{}/{key}?uploads=", s3.folder), "-X POST");
    let with_data = "out/part-00007";
    let others =
        ["out/notes", "out/part-00000-c000.parquet", with_data, "out/sub/errors-m-00000", "out2/part-00000"];
    for key in others {
        let answer = start_upload(key);
        if key == with_data {
            let id = answer.split_once("<UploadId>").unwrap().1.split_once('<').unwrap().0;
            s3.put(&format!("{key}?partNumber=1&uploadId={id}"), "data");
        }
    }
    let job = s3.job("-i in -r 0 -D mr.output.overwrite=true -o @/out");
    for mode in MODES {
        for (mapper, code) in [("false", 1), ("cat", 0)] {
            start_upload("out/part-00000");
            start_upload("out/errors-m-00000.gz");
            cluster.submit(mode, &format!("{job} --mapper {mapper}")).exits(code);
            assert_eq!(s3.open_uploads(), others);
        }
    }
    start_upload("%C3%A9%20%26%2B/part-00000");
    assert_eq!(s3.open_uploads().len(), others.len() + 1);
    cluster.submit(Mode::Local, &s3.job("sort -i in -o '@/é &+'")).ok();
    assert_eq!(s3.open_uploads(), others);
}

#[test]
#[ignore = "needs .ci/seaweedfs"]
fn a_job_that_ends_spares_the_uploads_of_another_with_the_same_output() {
    let cluster = Cluster::of(&[]);
    let s3 = Remote::new(&cluster);
    cluster.write("in", "a\n");
    let job = s3.job("-i in -o @/out -r 0 -D mapreduce.map.maxattempts=1 --mapper");
    let mut slow = cluster.start(Mode::Local, &format!("{job} 'cat; {}'", cluster.gate("go")));
    wait_until("an upload", || s3.objects().iter().any(|key| key.contains("/started/")));
    cluster.submit(Mode::Local, &format!("{job} false")).exits(1).says(&["map 0 failed"]);
    assert_eq!(s3.open_uploads(), ["out/part-00000"]);
    cluster.open_gate("go");
    slow.finish().ok();
    s3.assert_holds_only(&TWO_PARTS[..2]);
}

#[test]
#[ignore = "needs .ci/seaweedfs"]
fn the_next_local_job_aborts_the_uploads_of_a_killed_client() {
    let cluster = Cluster::of(&[]);
    let s3 = Remote::new(&cluster);
    cluster.write("in", "a\n");
    let job = s3.job("-i in -o @/out -r 0 --mapper");
    let mut client = cluster.start(Mode::Local, &format!("{job} '{}'", cluster.gate("never")));
    wait_until("an upload", || s3.objects().iter().any(|key| key.contains("/started/")));
    client.kill();
    wait_until("its commands to end", || cluster.processes().len() == 1);
    cluster.submit(Mode::Local, &format!("{job} cat")).ok();
    s3.assert_holds_only(&TWO_PARTS[..2]);
}

#[test]
#[ignore = "needs .ci/seaweedfs"]
fn a_new_am_keeps_finished_uploads_and_nothing_shows_before_the_commit() {
    let cluster = Cluster::new();
    let s3 = Remote::new(&cluster);
    cluster.write("in/a", "a\n");
    cluster.write("in/b", "b\n");
    let mapper = format!("echo $mapreduce_task_attempt_id; grep -q a || {{ {}; }}", cluster.gate("go"));
    let job = cluster.detach(&format!("--mapper '{mapper}' {}", s3.job("-i in -o @/out -r 0")));
    cluster.wait_for_event(&job, |event| event["state"] == "completed");
    wait_until("both uploads", || s3.objects().iter().filter(|key| key.contains("/started/")).count() == 2);
    assert!(s3.objects().iter().all(|key| key.starts_with(".mr-staging-")));
    let master = cluster.containers().into_iter().min_by_key(|(_, id)| id.clone()).unwrap().0;
    signal(master, Signal::KILL);
    wait_until("the next AM's upload", || s3.open_uploads().len() >= 3);
    cluster.open_gate("go");
    cluster.ask(&format!("wait {job}")).ok();
    assert!(s3.get("out/part-00000").ends_with("_0\n") && !s3.get("out/part-00001").ends_with("_0\n"));
    s3.assert_holds_only(&TWO_PARTS);
}

#[test]
#[ignore = "needs .ci/seaweedfs"]
fn a_crash_at_each_step_of_an_overwrite_ends_in_the_new_output() {
    let cluster = Cluster::new();
    let s3 = Remote::new(&cluster);
    cluster.write("in", "a b\n");
    let job = s3.job("wordcount -i in -o @/out -r 2 -D mr.output.overwrite=true");
    s3.put("out/part-00007", "old");
    cluster.submit(Mode::Uber, &job).exits(1).says(&["not a finished job's result"]);
    // Around the verdict, then after the check, the old `_SUCCESS`, each part, the stale ones, the new
    // `_SUCCESS` and the clean-up.
    for step in 0..9 {
        s3.put("out/{_SUCCESS,part-00000,part-00007}", "old");
        let crash = format!("{job} -D mr.test.crash-after-commit-steps={step}");
        let report = cluster.submit(Mode::Uber, &crash).ok().json();
        assert_eq!(TWO_PARTS.map(|key| s3.get(key)), ["", "a\t1\n", "b\t1\n"], "step {step}");
        s3.assert_holds_only(&TWO_PARTS);
        let logs = cluster.ask(&format!("logs {} --task am", report["id"].as_str().unwrap())).ok().stdout;
        assert_eq!(logs.matches("AM started").count(), if cfg!(debug_assertions) { 2 } else { 1 }, "{logs}");
    }
}

#[test]
#[ignore = "needs .ci/seaweedfs"]
fn what_a_failed_commit_has_left_is_replaced_by_the_next_run() {
    let cluster = Cluster::of(&[]);
    let s3 = Remote::new(&cluster);
    cluster.write("in", "a\n");
    s3.put("out/{_SUCCESS,part-00000,part-00007}", "old");
    cluster.write("later", "b\n");
    let job = s3.job("-i in later -o @/out -r 0 --mapper");
    let mapper = format!("grep a || {{ {}; }}", cluster.gate("go"));
    let mut client = cluster.start(Mode::Local, &format!("--overwrite {job} '{mapper}'"));
    let finished = || s3.objects().into_iter().find(|key| key.contains("/finished/"));
    wait_until("the first map", || finished().is_some());
    s3.put(&finished().unwrap(), &format!("{}/out/part-00000\nno-such-upload\netag", s3.folder));
    cluster.open_gate("go");
    client.finish().exits(1).says(&["cannot complete"]);
    cluster.submit(Mode::Local, &format!("{job} cat")).exits(1).says(&["part of a result", "--overwrite"]);
    cluster.submit(Mode::Local, &format!("--overwrite {job} cat")).ok();
    s3.assert_holds_only(&TWO_PARTS);
}

#[test]
#[ignore = "needs .ci/seaweedfs"]
fn a_wrong_key_and_a_missing_bucket_are_named_and_no_secret_is_shown() {
    let cluster = Cluster::new();
    let s3 = Remote::new(&cluster);
    for (args, message) in [
        ("-i @/in -o out -D fs.s3a.secret.key=hush-hush", "refused the credentials"),
        ("-i s3.toml -o @/out -D fs.s3a.access.key=hush-hush", "refused the credentials"),
        ("-i s3://no-such-bucket/in -o out", "no such bucket"),
        ("-i s3.toml -o s3://no-such-bucket/out", "no such bucket"),
    ] {
        let ran =
            cluster.submit(Mode::Containers, &s3.job(&format!("sort {args}"))).exits(1).says(&[message]);
        let shown = [ran.stdout, ran.stderr, cluster.rm.stderr(), cluster.nodes[0].stderr()].concat();
        assert!(!shown.contains("hush-hush") && !shown.contains(&s3.keys[1]), "{shown}");
    }
}

#[test]
#[ignore = "needs .ci/seaweedfs"]
fn a_nodes_keys_serve_the_job_but_are_in_no_environment() {
    let cluster = Cluster::of(&[]);
    let s3 = Remote::new(&cluster);
    let flags = format!("--rm {} --listen 127.0.0.1:0 --memory-mb 4096 --vcores 2", cluster.address);
    let mut command = cluster.command("mr-nm", &flags);
    command.env("AWS_ENDPOINT_URL", &s3.endpoint);
    command.env("AWS_ACCESS_KEY_ID", &s3.keys[0]).env("AWS_SECRET_ACCESS_KEY", &s3.keys[1]);
    let _node = Process::spawn(command);
    cluster.write("in", "a\n");
    let job =
        s3.job("--mapper 'env; cat /proc/$PPID/environ' -r 0 -i in -o @/out --env AWS_SESSION_TOKEN=given");
    cluster.submit(Mode::Containers, &job.replace("--config s3.toml", "")).ok();
    let variables = s3.get("out/part-00000");
    assert!(variables.contains("AWS_SESSION_TOKEN=given") && !variables.contains(&s3.keys[1]), "{variables}");
}

#[test]
#[ignore = "needs .ci/seaweedfs"]
fn overwrite_names_a_key_that_no_job_wrote_and_keeps_it() {
    let cluster = Cluster::of(&[]);
    cluster.write("in", "a\n");
    for (key, input, named) in [("notes.txt", "in", "notes.txt"), ("raw/a", "@/out/raw", "raw")] {
        let (s3, key) = (Remote::new(&cluster), format!("out/{key}"));
        cluster.submit(Mode::Local, &s3.job("sort -i in -o @/out")).ok();
        s3.put(&key, "mine");
        cluster
            .submit(Mode::Local, &s3.job(&format!("sort -i {input} -o @/out --overwrite")))
            .exits(1)
            .says(&[named]);
        assert_eq!([s3.get(&key), s3.get("out/part-00000")], ["mine", "a\n"]);
    }
}

#[test]
#[ignore = "needs .ci/seaweedfs"]
fn of_jobs_that_commit_to_one_output_at_once_only_one_succeeds() {
    let cluster = Cluster::of(&[]);
    let s3 = Remote::new(&cluster);
    cluster.write("in", "a\n");
    let names = ["1", "2", "3"];
    let clients = names.map(|name| {
        let mapper =
            format!("touch {:?}; {}; echo a{name}; echo b{name}", cluster.aside(name), cluster.gate("go"));
        cluster.start(Mode::Local, &format!("--mapper '{mapper}' {}", s3.job("-i in -o @/out -r 2")))
    });
    names.into_iter().for_each(|name| cluster.wait_for_file(name));
    cluster.open_gate("go");
    let codes = clients.map(|mut client| client.finish().code);
    let winners: Vec<_> = names.into_iter().zip(codes).filter(|(_, code)| *code == Some(0)).collect();
    let [(name, _)] = winners[..] else { panic!("{codes:?}") };
    let text = s3.get("out/part-00000") + &s3.get("out/part-00001");
    assert_eq!(text.replace(['a', 'b', '\n'], ""), name.repeat(2));
    s3.assert_holds_only(&TWO_PARTS);
}

#[test]
#[ignore = "needs .ci/seaweedfs"]
fn a_dead_jobs_claim_blocks_no_rerun() {
    let cluster = Cluster::of(&[]);
    let s3 = Remote::new(&cluster);
    cluster.write("in", "a\n");
    s3.put(".mr-claim-out", &format!("{}/.mr-staging-job_1_0001-uploads1/owner-1\n", s3.folder));
    cluster.submit(Mode::Local, &s3.job("sort -i in -o @/out")).ok();
    s3.assert_holds_only(&TWO_PARTS[..2]);
}

#[test]
fn missing_credentials_and_a_dead_endpoint_are_named() {
    let cluster = Cluster::new();
    let (_held, closed) = crate::harness::closed_port();
    let job = format!("sort -i s3://bucket/in -o out -D fs.s3a.endpoint=http://{closed}");
    cluster.submit(Mode::Local, &job).exits(1).says(&["there are no credentials", "AWS_ACCESS_KEY_ID"]);
    cluster.submit(Mode::Containers, &job).exits(1).says(&["nodes have no credentials", "--config", "mr-nm"]);
    let keys = "-D fs.s3a.access.key=a -D fs.s3a.secret.key=b";
    cluster
        .submit(Mode::Local, &format!("{job} {keys}"))
        .exits(1)
        .says(&[&format!("{closed} does not answer")]);
}

#[test]
#[ignore = "needs .ci/seaweedfs"]
fn the_store_may_be_on_s3() {
    let sandbox = Sandbox::new();
    let s3 = Remote::new(&sandbox);
    let daemon = |program, args: String| {
        sandbox.spawn(program, &format!("{args} --listen 127.0.0.1:0 --log-format json"))
    };
    let rm = daemon("mr-rm", s3.job("--store @"));
    let address = rm.logged("listening", "address");
    let node = daemon("mr-nm", format!("--rm {address} --memory-mb 4096 --vcores 2"));
    node.logged("registered", "node");
    let client = |line: &str| sandbox.client(&format!("{line} --rm {address}")).ok().stdout;

    sandbox.write("in/words", "a b a\n");
    sandbox.write("in/empty", "");
    client("fs put in cluster:///in");
    client(&format!("submit {}", s3.job("wordcount -i cluster:///in -o cluster:///out -r 2")));
    assert_eq!(client("fs cat cluster:///out"), "a\t2\nb\t1\n");
    client("fs rm -r cluster:///in");
    client(&format!("submit {}", s3.job("wordcount --upload -i in -o counts")));
    assert_eq!(sandbox.output("counts"), "a\t2\nb\t1\n");
    s3.assert_holds_only(&TWO_PARTS);
}

/// `.ci/full` sets the variable to a minute.
#[test]
#[ignore = "needs .ci/seaweedfs"]
fn a_slow_s3_that_goes_away_in_the_middle_of_a_commit_changes_no_byte() {
    let outage =
        Duration::from_secs(std::env::var("MR_TEST_OUTAGE_SECONDS").map_or(0, |text| text.parse().unwrap()));
    let cluster = Cluster::of(&[(4096, 3)]);
    cluster.shell("seq -f %099g 1000 > in");
    for mode in [Mode::Local, Mode::Containers] {
        let s3 = Remote::new(&cluster);
        s3.put("out/{_SUCCESS,part-00000,part-00007}", "old");
        let link =
            Link { bytes_a_second: 125_000, fails_at: Some("<CompleteMultipartUpload>"), ..Link::default() };
        let relay = Relay::before(s3.endpoint.trim_start_matches("http://"), link);
        let job =
            format!("sort -i in -o @/out -r 2 --overwrite -D fs.s3a.endpoint=http://{}", relay.address());
        let mut client = cluster.start(mode, &s3.job(&job));
        wait_until("the commit", || relay.link().is_down);
        let start = Instant::now();
        assert!(!s3.objects().contains(&"out/_SUCCESS".into()));
        wait_until("some tries", || relay.link().dropped >= 8 && start.elapsed() >= outage);
        assert!(mode != Mode::Local || outage.is_zero() || client.stderr().contains("trying again"));
        relay.link().is_down = false;
        client.finish().ok();
        assert!(s3.get("out/part-00000") + &s3.get("out/part-00001") == cluster.shell("cat in"));
        s3.assert_holds_only(&TWO_PARTS);
    }
}

#[test]
#[ignore = "needs .ci/seaweedfs"]
fn a_profile_in_the_home_folder_gives_keys_and_an_endpoint() {
    let sandbox = Sandbox::new();
    let s3 = Remote::new(&sandbox);
    s3.put("in", "a\n");
    let [id, secret] = &s3.keys;
    sandbox.write(
        "../home/.aws/credentials",
        format!("[work]\naws_access_key_id={id}\naws_secret_access_key={secret}"),
    );
    sandbox.write("../home/.aws/config", format!("[profile work]\nendpoint_url={}", s3.endpoint));
    let line = format!("hadoop fs -cat s3://{}/{}/in", s3.bucket, s3.folder);
    assert_eq!(sandbox.spawn_after("AWS_PROFILE=work exec", "mr-client", &line).finish().ok().stdout, "a\n");
    sandbox.client(&line).exits(1).says(&["no credentials"]);
}

#[test]
#[ignore = "needs .ci/seaweedfs"]
fn partitions_side_files_and_parquet_are_written_read_and_replaced() {
    let cluster = Cluster::of(&[(8192, 3)]);
    let remote = Remote::new(&cluster);
    let mapper = "--mapper 'cat; cd $mapreduce_task_output_dir; echo x >_note-$mapreduce_task_partition'";
    for (mode, day) in MODES.into_iter().zip(["1", "2:3 é", "4"]) {
        // The two maps first infer different types.
        cluster.write("good", format!("{{\"day\":\"{day}\",\"n\":1}}\n{{\"day\":\"{day}\",\"n\":1.5}}\n"));
        let job = format!(
            "{mapper} --output-format parquet --partition-by day -r 0 --split-size 9 -i good -o @/out --overwrite"
        );
        cluster.submit(mode, &remote.job(&job)).ok();
        cluster.submit(mode, &remote.job("--mapper cat -i @/out -o back --overwrite")).ok();
        assert_eq!(
            cluster.output("back"),
            format!("{{\"n\":1.0,\"day\":\"{day}\"}}\n{{\"n\":1.5,\"day\":\"{day}\"}}\n")
        );
        assert_eq!(remote.get("out/_note-0"), "x\n");
    }
    remote.put("out/day%3D4/mine", "x");
    let plain = remote.job("wordcount -i good -o @/out --overwrite");
    cluster.submit(Mode::Local, &plain).exits(1).says(&["day=4/mine"]);
    remote.curl(&format!("/{}/out/day%3D4/mine", remote.folder), "-X DELETE");
    cluster.submit(Mode::Local, &plain).ok();
    remote.assert_holds_only(&["out/_SUCCESS", "out/part-00000"]);
}

#[test]
#[ignore = "needs .ci/seaweedfs"]
fn a_resume_updates_an_output_in_its_place_whichever_step_its_am_dies_at() {
    let cluster = Cluster::new();
    let s3 = Remote::new(&cluster);
    let job = s3.job(&format!("--each-line --resume -i lines -o @/out {}", noting(&cluster)));
    for step in 0..12 {
        let lines = [&["kept", "moved", "x"][..], &["kept", "y", "moved", "bad"]][step % 2];
        cluster.write("lines", lines.join("\n"));
        break_on(&cluster, if step % 4 == 1 { "<bad>" } else { "" });
        let ran = cluster.submit(Mode::Uber, &format!("{job} -D mr.test.crash-after-commit-steps={step}"));
        let (code, mark, done) =
            if step % 4 == 1 { (3, "_errors/failed.jsonl", 3) } else { (0, "_SUCCESS", lines.len()) };
        ran.exits(code);
        let parts: Vec<_> = (0..done).map(|number| format!("out/part-{number:05}")).collect();
        assert_eq!(
            s3.objects(),
            [&["out/.mr-manifest".into(), format!("out/{mark}")], &parts[..]].concat(),
            "step {step}"
        );
        assert!(parts.iter().zip(lines).all(|(part, line)| s3.get(part) == format!("did {line}\n")));
        assert_eq!(started(&cluster).contains(&"moved".into()), step == 0);
    }
    cluster.submit(Mode::Local, &job).ok().says(&["up to date"]);
    assert_eq!(s3.open_uploads(), [""; 0]);
}

#[test]
#[ignore = "needs S3 and a JDK"]
fn java_jobs_read_and_commit_as_on_a_disk() {
    let cluster = Cluster::new();
    let remote = Remote::new(&cluster);
    let Remote { endpoint, bucket, keys: [id, secret], folder, .. } = &remote;
    let setup =
        format!("-D fs.s3a.endpoint={endpoint} -D fs.s3a.access.key={id} -D fs.s3a.secret.key={secret}");
    crate::java::same_on(
        &cluster,
        &[Mode::Local, Mode::Containers],
        &setup,
        &format!("s3a://{bucket}/{folder}/"),
    );
    let left: Vec<_> = remote.objects().into_iter().filter(|key| key.contains("_temporary")).collect();
    assert_eq!(left, [""; 0]);
}
