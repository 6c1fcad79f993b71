//! Sweeps, shards and nightly runs that do no finished work twice.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Cluster, MODES, Mode, Sandbox, wait_until};
use crate::sdk::example;

/// A mapper that notes each start. It fails on a first line that the file `broken` has, and waits at one called `wait`.
pub fn noting(sandbox: &Sandbox) -> String {
    let [started, broken, open] = ["started", "broken", "open"].map(|name| sandbox.aside(name));
    sandbox.write(
        "run.sh",
        format!(
            r#"read -r line; echo "$line" >>{started:?}
[[ -e {broken:?} && $(<{broken:?}) == *"<$line>"* ]] && {{ echo "cannot do $line" >&2; exit 7; }}
while [[ $line == wait && ! -e {open:?} ]]; do sleep 0.02; done
echo "did $line""#
        ),
    );
    "--file run.sh --mapper '. run.sh' -D mapreduce.map.maxattempts=1".into()
}

pub fn break_on(sandbox: &Sandbox, lines: &str) {
    fs::write(sandbox.aside("broken"), lines).unwrap();
}

/// The commands that have started since the last call, by their first lines.
pub fn started(sandbox: &Sandbox) -> Vec<String> {
    let text = fs::read_to_string(sandbox.aside("started")).unwrap_or_default();
    fs::write(sandbox.aside("started"), "").unwrap();
    let mut lines: Vec<String> = text.lines().map(Into::into).collect();
    lines.sort();
    lines
}

pub fn wait_for_start(sandbox: &Sandbox, times: usize) {
    let waiting = || fs::read_to_string(sandbox.aside("started")).unwrap_or_default().matches("wait").count();
    wait_until("a command to wait", || waiting() == times);
}

fn failures(sandbox: &Sandbox, output: &str) -> Vec<Value> {
    let text = fs::read_to_string(sandbox.path(output).join("_errors/failed.jsonl")).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_sweep_keeps_what_succeeded_and_then_runs_only_what_failed() {
    let cluster = Cluster::new();
    cluster.write("lines", (1..=500).map(|number| format!("n{number}\n")).collect::<String>());
    let job = format!("--each-line -i lines {}", noting(&cluster));
    cluster.submit(Mode::Local, &format!("{job} -o clean")).ok();
    for mode in MODES {
        let (output, _) = (mode.name(), started(&cluster));
        let resume = || cluster.submit(mode, &format!("{job} --resume -o {output}"));
        break_on(&cluster, "<n7> <n150> <n500>");
        let report = resume()
            .exits(3)
            .says(&["3 of 500 maps failed", "line 150 of", "\"n150\"", "--resume runs the rest"])
            .json();
        assert_eq!(
            json!([report["mode"], report["state"], report["partial"], report["map_tasks"]["failed"]]),
            json!([output, "failed", true, 3])
        );
        let names = Vec::from_iter(cluster.tree(output).into_keys());
        assert_eq!(
            (&names[..2], names.len()),
            (&[".mr-manifest", "_errors/failed.jsonl"].map(String::from)[..], 2 + 497)
        );
        let listed = failures(&cluster, output)
            .into_iter()
            .map(|one| json!([one["line"], one["record"], one["stderr"]]));
        assert!(listed.eq([7, 150, 500].map(|n| json!([n, format!("n{n}"), format!("cannot do n{n}")]))));
        assert_eq!(started(&cluster).len(), 500);

        break_on(&cluster, "");
        resume().ok().says(&["keeping the results of 497 lines; running 3 that failed"]);
        assert_eq!(started(&cluster), ["n150", "n500", "n7"]);
        assert!(cluster.tree(output) == cluster.tree("clean"));
        resume().ok().says(&["up to date"]);
        assert_eq!(started(&cluster), [""; 0]);
    }
    assert!(cluster.ask("list").ok().stdout.contains("497/500, 3 failed"));
    cluster.wait_until_clean();
}

#[test]
fn lines_are_the_same_however_they_are_saved_and_wherever_they_move() {
    let sandbox = Sandbox::new();
    let job = format!("submit --each-line -i lines {}", noting(&sandbox));
    for (lines, new) in
        [("a\nb\nc\n", "a b c"), ("\u{feff}a\r\n\r\n  \r\nb\r\nc", ""), ("x\nc\na\na\n", "a x"), ("a\n", "")]
    {
        sandbox.write("lines", lines);
        sandbox.client(&format!("{job} --resume -o out")).ok();
        assert_eq!(started(&sandbox).join(" "), new);
        sandbox.client(&format!("{job} --overwrite -o clean")).ok();
        assert_eq!((sandbox.tree("out"), started(&sandbox).is_empty()), (sandbox.tree("clean"), false));
    }
    sandbox.write("lines", "\n");
    sandbox.client(&format!("{job} --resume -o out")).exits(1).says(&["has no lines"]);
    assert_eq!(sandbox.tree("out"), sandbox.tree("clean"));

    sandbox.write("lines", "a\n\nb c\n");
    break_on(&sandbox, "<b c>");
    let failed =
        sandbox.client(&format!("{job} -o none")).exits(1).says(&["for line 3 of", "lines, \"b c\""]);
    let replay = failed.stderr.lines().last().unwrap().trim().strip_prefix("mr-client ").unwrap();
    sandbox.client(replay).exits(1).says(&["on line 3 of", "cannot do b c"]);
    assert!(!sandbox.path("none").exists());
}

#[test]
fn shards_keep_their_names_in_place_through_the_store_and_within_it() {
    let cluster = Cluster::new();
    let job = format!("--name-by-input --resume --compress gzip {}", noting(&cluster));
    for (output, mode, flags) in
        [("local", Mode::Local, ""), ("shared", Mode::Containers, ""), ("carried", Mode::Uber, "--upload")]
    {
        cluster.shell(
            "rm -rf in; mkdir -p in/a in/b; echo 1 >in/a/x.txt; echo 2 | gzip >in/b/x.txt.gz; echo 3 >in/b/y",
        );
        let resume = || cluster.submit(mode, &format!("{job} {flags} -i 'in/*' -o {output}"));
        let contents = || cluster.shell(&format!("cd {output}; ls; zgrep -H . ?/*")).replace('\n', ";");
        break_on(&cluster, "<3>");
        resume().exits(3);
        assert_eq!(contents(), "_errors;a;b;a/x.txt.gz:did 1;b/x.txt.gz:did 2;");
        assert_eq!(failures(&cluster, output)[0]["file"], cluster.path("in/b/y").to_str().unwrap());

        break_on(&cluster, "");
        started(&cluster);
        cluster.shell("rm -r in/a; echo 4 >in/b/z");
        resume()
            .ok()
            .says(&["keeping the results of 1 file; running 1 that failed, 1 new; removing those of 1 file"]);
        assert_eq!(contents(), "_SUCCESS;b;b/x.txt.gz:did 2;b/y.gz:did 3;b/z.gz:did 4;");
        cluster.shell(&format!("echo 55 >in/b/z; rm {output}/b/y.gz"));
        resume().ok().says(&["1 changed, 1 whose output is gone"]);
        resume().ok().says(&["up to date"]);
        assert_eq!(started(&cluster), ["3", "3", "4", "55"]);
    }
    for (shard, note) in [("y", "no output yet"), ("z", "keeping the results of 1 file; running 1 new")] {
        cluster.ask(&format!("fs put in/b/{shard} /in/{shard}")).ok();
        cluster
            .submit(Mode::Containers, &format!("{job} -i cluster:///in -o cluster:///out"))
            .ok()
            .says(&[note]);
    }
    cluster.write("in/b/y.gz", "");
    cluster
        .submit(Mode::Local, &format!("{job} -i in/b -o clash"))
        .exits(1)
        .says(&["both have the name \"y\""]);
    cluster.submit(Mode::Local, &format!("{job} -r 1 -i in -o out")).exits(2).says(&["no reducers"]);
}

#[test]
fn changed_code_runs_it_all_and_never_leaves_less_than_a_whole_output() {
    let sandbox = Sandbox::new();
    sandbox.write("lines", "a\nb\n");
    let job = format!("submit --each-line -i lines -o out {}", noting(&sandbox));
    let runs = |flags: &str, note| {
        (sandbox.client(&format!("{job} {flags}")).ok().says(&[note]), started(&sandbox).len()).1
    };
    assert_eq!(runs("--resume --env API_TOKEN=0123456789abcdef", "no output yet"), 2);
    assert_eq!(
        runs(
            "--resume --env API_TOKEN=fedcba9876543210 --name x -D mapreduce.map.memory.mb=512",
            "up to date"
        ),
        0
    );
    assert_eq!(runs("--resume --env EOS_TOKEN=1", "its variables have changed"), 2);
    assert_eq!(runs("--resume-anyway", "although the code has changed"), 0);
    assert_eq!(runs("--resume-anyway --compress gzip", "settings have changed"), 2);
    assert_eq!(runs("--resume", "settings have changed"), 2);

    let whole = sandbox.tree("out");
    sandbox.shell("echo '; true' >>run.sh");
    break_on(&sandbox, "<b>");
    sandbox
        .client(&format!("{job} --resume"))
        .exits(1)
        .says(&["its files have changed", "only by a whole one"]);
    assert_eq!(sandbox.tree("out"), whole);

    // It is not shipped.
    let job = format!(
        "submit --resume -r 0 -i lines -o other --mapper 'timeout 60 bash -e {}'",
        sandbox.path("own.sh").display()
    );
    for (script, note) in [("cat", "no output yet"), ("cat", "up to date"), ("tac", "its files have changed")]
    {
        sandbox.write("own.sh", script);
        sandbox.client(&job).ok().says(&[note]);
    }
}

#[test]
fn a_job_with_reducers_runs_whole_or_not_at_all_also_in_rust() {
    let cluster = Cluster::new();
    let program = format!("--program {:?}", example("wordcount"));
    for (mode, job) in [(Mode::Local, "wordcount"), (Mode::Uber, "wordcount"), (Mode::Containers, &program)] {
        cluster.shell("rm -rf in out; mkdir in; echo a >in/1");
        cluster.submit(mode, &format!("{job} -i in -o out")).ok();
        let resume = |note| {
            cluster.submit(mode, &format!("{job} --resume -i in -o out")).ok().says(&[note]).json()["maps"]
                .clone()
        };
        assert_eq!([resume("no record of what made it"), resume("up to date")], [1, 0]);
        cluster.write("in/2", "a\n");
        assert_eq!([resume("the input has changed"), resume("up to date")], [2, 0]);
        assert_eq!(cluster.tree("out")["part-00000"], "a\\t2\\n");
    }
}

#[test]
fn plain_maps_end_with_the_same_records_and_counters_and_rows_with_the_same_columns() {
    let sandbox = Sandbox::new();
    let counting = "submit --json -r 0 --resume --split-size 4 -i in -o out --mapper 'echo reporter:counter:my,maps,1 >&2; cat'";
    for (name, text, all, launched) in [("b", "1\n2\n3\n4\n", 2, 2), ("a", "55\n", 3, 1), ("b", "6\n", 2, 1)]
    {
        sandbox.write(&format!("in/{name}"), text);
        let counters = &sandbox.client(counting).ok().json()["counters"];
        assert_eq!(
            [&counters["my"]["maps"], &counters["Job Counters "]["Launched map tasks"]],
            [all, launched]
        );
        assert_eq!(sandbox.shell("sort out/part-*"), sandbox.shell("sort in/*"));
    }
    assert_eq!(sandbox.client(counting).ok().json()["counters"]["my"]["maps"], 2);

    let job = "submit --name-by-input --input-format csv --output-format parquet -i rows";
    for (name, text, launched) in [("1", "a\nx\n", 1), ("2", "a\ny\n", 1), ("3", "a,b\nz,z\n", 3)] {
        sandbox.write(&format!("rows/{name}.csv"), text);
        let report = sandbox.client(&format!("{job} --json --resume -o table")).ok().json();
        assert_eq!(report["counters"]["Job Counters "]["Launched map tasks"], launched);
        sandbox.client(&format!("{job} --overwrite -o clean")).ok();
        assert_eq!(sandbox.tree("table"), sandbox.tree("clean"));
    }
    assert!(sandbox.path("table/3.parquet").exists());
}

#[test]
fn a_job_that_is_interrupted_killed_or_late_keeps_what_it_has_finished() {
    let cluster = Cluster::new();
    cluster.write("lines", "a\nb\nwait\nc\n");
    let job =
        format!("--each-line --resume -i lines -D mapreduce.job.running.map.limit=1 {}", noting(&cluster));
    for mode in MODES {
        let job = format!("{job} -o {}", mode.name());
        let mut client = cluster.start(mode, &job);
        wait_for_start(&cluster, 1);
        client.signal(Signal::INT);
        assert_eq!(client.finish().exits(3).says(&["was killed"]).json()["state"], "killed");
        assert!(cluster.tree(mode.name()).into_keys().eq([".mr-manifest", "part-00000", "part-00001"]));
        started(&cluster);
        cluster.submit(mode, &format!("{job} --deadline 1s")).exits(3).says(&["--deadline of 1s has passed"]);
        assert!(started(&cluster).iter().all(|line| line == "wait"));
    }
    // Its first AM dies in the middle of the commit.
    let id = cluster.detach(&format!("{job} -o detached -D mr.test.crash-after-commit-steps=3"));
    wait_for_start(&cluster, 1);
    cluster.ask(&format!("kill {id}")).ok();
    cluster.ask(&format!("wait {id}")).exits(3);
    assert_eq!(cluster.tree("detached"), cluster.tree("local"));
    cluster.wait_until_clean();
}

#[test]
fn a_deadline_ends_a_job_that_waits_also_after_a_restart_of_the_rm() {
    let mut cluster = Cluster::of(&[]);
    let job = cluster.detach("sleep --deadline 1s");
    cluster.restart_rm();
    cluster.ask(&format!("wait {job}")).exits(1).says(&["--deadline of 1s has passed"]);
    cluster.client("submit sleep --deadline 60").exits(2).says(&["--deadline", "with its unit"]);
}

#[test]
fn tolerated_failures_are_all_listed() {
    let sandbox = Sandbox::new();
    (0..8).for_each(|number| sandbox.write(&format!("in/{number}"), format!("{number}\n")));
    break_on(&sandbox, "<0><1><2><3><4><5><6>");
    let job = format!(
        "submit -i in -o out --overwrite -D mapreduce.map.failures.maxpercent=90 {}",
        noting(&sandbox)
    );
    sandbox.client(&job).ok().says(&["1 of 8 maps (7 failed)"]);
    assert!(
        failures(&sandbox, "out")
            .iter()
            .map(|one| one["stderr"].clone())
            .eq((0..7).map(|n| json!(format!("cannot do {n}"))))
    );
    break_on(&sandbox, "");
    sandbox.client(&job).ok();
    assert_eq!(sandbox.output("out").lines().count(), 8);
}
