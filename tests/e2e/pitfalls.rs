//! What is easy to get wrong gives the right result, or a message that names the cause.

use std::fs;

use rustix::process::Signal;

use crate::harness::{Cluster, MODES, Mode, Process, Sandbox, wait_for, wait_until};

/// A job whose map runs until the file `go` is made, beside the current folder.
fn start_gated(sandbox: &Sandbox, launcher: &str, flags: &str) -> Process {
    let [started, go] = ["started", "go"].map(|name| sandbox.aside(name));
    let _ = fs::remove_file(&started);
    sandbox.write("in", "a\n");
    let mapper =
        format!("touch {started:?}; while [ -e {started:?} -a ! -e {go:?} ]; do sleep 0.02; done; cat");
    let client = env!("CARGO_BIN_EXE_mr-client");
    let process = sandbox
        .spawn("env", &format!("{launcher} {client:?} submit {flags} --mapper '{mapper}' -i in -o out"));
    wait_until("the map to start", || started.exists());
    process
}

/// Whatever started the tests may ignore some signals, and children inherit that.
const DEFAULT_SIGNALS: &str = "--default-signal";

#[test]
fn a_hidden_file_that_is_named_is_refused_and_a_hidden_folder_is_read() {
    let sandbox = Sandbox::new();
    for name in ["_a", "b", ".hid/c", ".hid/_d"] {
        sandbox.write(name, name);
    }
    let job = "submit -q sort -i _a b .hid -o out";
    sandbox.client(job).exits(1).says(&["cwd/_a has a name that starts with _"]);
    sandbox
        .client(&format!("{job} -D mr.hadoop.compatible=true"))
        .ok()
        .says(&["warning:", "cwd/_a is skipped"]);
    assert_eq!(sandbox.output("out"), ".hid/c\nb\n");
    let mut inside = sandbox.command("mr-client", "submit -q sort -i . -o ../dot");
    inside.current_dir(sandbox.path(".hid"));
    assert_eq!(Process::spawn(inside).finish().ok().stderr, "");
    assert_eq!(sandbox.output("dot"), ".hid/c\n");
}

#[test]
fn a_mistyped_path_or_a_swallowed_pattern_gets_a_hint() {
    let sandbox = Sandbox::new();
    for (args, code, hint) in [
        ("sleep --file nope", 2, "hint: --file"),
        ("sleep --config nope.xml", 2, "hint: check the path after --config"),
        ("sort -i 'k[.txt' -o out", 1, "read as a glob"),
        ("grep -i a.txt x+ -o out", 2, "\"x+\" too"),
    ] {
        sandbox.client(&format!("submit {args}")).exits(code).says(&[hint]);
    }
    Cluster::of(&[]).ask("list --token-file nope").exits(1).says(&["\"nope\"", "hint: it must hold"]);
}

#[test]
fn a_hang_up_or_quit_cleans_up_a_local_job_except_under_nohup() {
    let sandbox = Sandbox::new();
    for (signal, name) in [(Signal::HUP, "SIGHUP"), (Signal::QUIT, "SIGQUIT")] {
        let mut client = start_gated(&sandbox, DEFAULT_SIGNALS, "");
        client.signal(signal);
        client.finish().exits(1).says(&[name]);
        assert_eq!(sandbox.entries(), ["in"]);
        sandbox.assert_no_strays();
    }
    let mut client = start_gated(&sandbox, "nohup", "");
    client.signal(Signal::HUP);
    fs::write(sandbox.aside("go"), "").unwrap();
    client.finish().ok();
}

#[test]
fn a_job_on_a_cluster_outlives_a_hang_up() {
    let cluster = Cluster::new();
    let mut client = start_gated(&cluster, DEFAULT_SIGNALS, &format!("--rm {}", cluster.address));
    client.signal(Signal::HUP);
    client.finish();
    fs::write(cluster.aside("go"), "").unwrap();
    let jobs = cluster.ask("list --json").ok().json();
    cluster.ask(&format!("wait {}", jobs[0]["id"])).ok();
    assert_eq!(cluster.output("out"), "a\n");
}

#[test]
fn a_signal_stops_a_client_whose_rm_is_gone() {
    let cluster = Cluster::new();
    let mut client = start_gated(&cluster, "", &format!("--rm {}", cluster.address));
    cluster.rm.signal(Signal::KILL);
    wait_until("the client to notice", || client.stderr().contains("lost the connection"));
    client.signal(Signal::TERM);
    client.finish().exits(1).says(&["could not kill the job", "may still run"]);
}

#[test]
fn the_next_job_removes_the_folder_of_a_killed_client() {
    let sandbox = Sandbox::new();
    let folders = || fs::read_dir(sandbox.aside("tmp")).unwrap().count();
    let mut client = start_gated(&sandbox, "", "");
    sandbox.client("submit sleep").ok();
    assert_eq!(folders(), 1);
    client.signal(Signal::KILL);
    client.finish();
    sandbox.client("submit sleep").ok();
    assert_eq!(folders(), 0);
}

#[test]
fn a_small_cluster_suggests_a_job_that_runs_and_cleans_up_on_a_hang_up() {
    let (sandbox, client) = (Sandbox::new(), env!("CARGO_BIN_EXE_mr-client"));
    let flags = "--nodes 1 --memory-mb 1000 --listen 127.0.0.1:0";
    let mut cluster = sandbox.spawn("env", &format!("{DEFAULT_SIGNALS} {client:?} cluster {flags}"));
    let suggested = wait_for("a suggestion", || Some(cluster.stdout().split_once(" submit ")?.1.to_owned()));
    sandbox.client(&format!("submit {}", suggested.replace("--map-ms 1000", ""))).ok();
    cluster.signal(Signal::HUP);
    cluster.finish().ok();
    sandbox.assert_no_strays();
}

#[test]
fn a_failure_shows_its_attempts_and_its_logs_as_json_and_files_are_read_only() {
    let cluster = Cluster::new();
    cluster.write("in", "a\n");
    for mode in MODES {
        let ran = cluster.submit(mode, "--file in --mapper 'stat -L -c %a in >&2; exit 3' -i in -o out");
        let job = ran.exits(1).says(&["failed   ", " map attempt"]).json();
        assert_eq!(job["user"], cluster.shell("id -un").trim());
        let line = cluster.ask(&format!("logs --json --task m_0_0 {}", job["id"])).ok().json();
        assert_eq!(line["text"], "555");
        assert_eq!(line["node"].is_null(), mode == Mode::Local);
    }
}

#[test]
fn an_output_in_the_way_is_described_and_replaced_only_by_a_success() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a\n");
    sandbox.write("mine/notes", "");
    let submit = |flags: &str| sandbox.client(&format!("submit -i in {flags}"));
    submit("--mapper cat -o mine").exits(1).says(&[
        "already exists",
        "not a finished job's result",
        "rm -ri /",
    ]);
    submit("--mapper cat -o out").ok();
    submit("--mapper cat -o out").exits(1).says(&[
        "holds a finished job's result",
        "rm -r /",
        "mr.output.overwrite",
    ]);
    submit("--mapper 'exit 3' -o out --overwrite").exits(1);
    assert_eq!(sandbox.output("out"), "a\n");
    submit("--mapper 'tr a b' -o out -D mr.output.overwrite=true").ok();
    assert_eq!(sandbox.output("out"), "b\n");
    assert_eq!(sandbox.entries(), ["in", "mine", "out"]);
}

#[test]
fn a_folder_in_the_input_gets_a_property_and_a_glob_that_both_work() {
    let sandbox = Sandbox::new();
    sandbox.write("my tree/a", "a\n");
    sandbox.write("my tree/sub/b", "b\n");
    let property = "-D mapreduce.input.fileinputformat.input.dir.recursive=true";
    let refusal =
        sandbox.client("submit sort -i 'my tree' -o out").exits(1).says(&["Not a file", property]).stderr;
    let glob = refusal.split_once("name the input ").unwrap().1.trim_end();
    for (flags, output) in [(format!("-i {glob}"), "one"), (format!("-i 'my tree' {property}"), "two")] {
        sandbox.client(&format!("submit sort {flags} -o {output}")).ok();
        assert_eq!(sandbox.output(output), "a\nb\n");
    }
}

#[test]
fn an_input_of_only_hidden_files_is_empty_with_a_warning() {
    let sandbox = Sandbox::new();
    sandbox.write("in/_a.txt", "a\n");
    sandbox.write("in/.b", "b\n");
    sandbox
        .client("submit --mapper cat -i in -o out")
        .ok()
        .says(&["warning:", "2 names starting with _ or ."]);
    assert_eq!(sandbox.output("out"), "");
}

#[test]
fn many_small_files_get_a_process_each_and_one_screen_of_log() {
    let sandbox = Sandbox::new();
    (0..60).for_each(|number| sandbox.write(&format!("in/{number}"), "x\n"));
    let ran = sandbox.client("submit --mapper 'wc -l' -i in -o out").ok();
    assert_eq!(sandbox.output("out"), "1\n".repeat(60));
    assert!(ran.stderr.lines().count() <= 24, "{}", ran.stderr);
}

#[test]
fn gzip_that_is_large_is_warned_about() {
    let sandbox = Sandbox::new();
    sandbox.shell("echo a | gzip > plain; (cat plain; echo junk) > large.gz; truncate -s 200M large.gz");
    // The junk ends the job before it has read the padding.
    let large = sandbox.client("submit --mapper cat -i large.gz -o two -D mapreduce.job.maps=100");
    large.exits(1).says(&[
        "warning:",
        "large.gz must be unpacked from its start, so one map reads all",
        "plain text",
    ]);
}

#[test]
fn a_reducer_with_no_room_is_refused_or_waits_with_the_reason() {
    let mut cluster = Cluster::of(&[(2560, 2)]);
    cluster.write("in", "a\n");
    let job = "wordcount -i in -o out -D mapreduce.reduce.memory.mb=2048";
    cluster.submit(Mode::Containers, job).exits(1).says(&[
        "reduce",
        "2048 MB",
        "-D mapreduce.reduce.memory.mb=1024",
    ]);

    cluster.add_node((4096, 2));
    cluster.nodes[1].signal(Signal::TERM);
    cluster.nodes[1].finish().ok();
    let mut client = cluster.start(Mode::Containers, job);
    wait_until("the reason", || client.stderr().contains("needs 2048 MB"));
    cluster.restart_node(1);
    client.finish().ok();
}

#[test]
fn memory_that_is_never_touched_does_not_count() {
    let cluster = Cluster::of(&[(4096, 3)]);
    cluster.write("in", "x\n");
    // `dd` has its buffer over several looks of the node, and reads nothing into it.
    let mapper = "--mapper 'sleep 1 | dd bs=1G count=1'";
    cluster.submit(Mode::Containers, &format!("{mapper} -i in -o out -D mapreduce.map.memory.mb=256")).ok();
}

#[test]
fn a_failure_prints_a_command_that_shows_its_logs() {
    let cluster = Cluster::new();
    cluster.write("in", "a\n");
    for mode in MODES {
        let rm = match mode {
            Mode::Local => String::new(),
            Mode::Uber => format!("--rm {} --uber", cluster.address),
            Mode::Containers => format!("--rm {}", cluster.address),
        };
        let failure =
            cluster.client(&format!("submit {rm} --mapper 'echo oops >&2; exit 3' -i in -o out")).exits(1);
        let command = failure.stderr.lines().find_map(|line| line.strip_prefix("  logs     mr-client "));
        assert!(cluster.client(command.unwrap()).ok().stdout.contains("\noops\n"));
    }
}
#[test]
fn hadoop_jar_gives_the_same_advice() {
    let cluster = Cluster::of(&[(2560, 2)]);
    for name in ["in", "tree/sub/a", "hidden/_a"] {
        cluster.write(name, "a\n");
    }
    cluster.shell("gzip < in > packed");
    let on = |rm: &str| format!("-D mapreduce.framework.name=yarn -D yarn.resourcemanager.address={rm}");
    let rm = on(&cluster.address);
    let (_held, closed) = crate::harness::closed_port();
    for (args, code, advice) in [
        (
            "-input in -output out -D mapreduce.job.reducers=3".into(),
            1,
            "did you mean mapreduce.job.reduces?",
        ),
        ("-input in -output out".into(), 0, "completed successfully"),
        ("-input in -output out".into(), 5, "holds a finished job's result"),
        ("-input tree -output no".into(), 5, "/tree/*'"),
        ("-input hidden -output empty".into(), 0, "1 name starting with _ or ."),
        (format!("{rm} -D mapreduce.map.memory.mb=9000 -input in -output no"), 5, "mapreduce.map.memory.mb="),
        (
            format!("{rm} -D mapreduce.reduce.memory.mb=2048 -input in -output no"),
            5,
            "mapreduce.reduce.memory.mb=",
        ),
        (format!("{rm} -reducer 'ls nope' -input in -output no"), 1, "logs: mr-client logs job_"),
        (format!("{} -input in -output no", on(&closed)), 5, "set by -D yarn.resourcemanager.address"),
    ] {
        cluster.client(&format!("hadoop jar s.jar -mapper cat {args}")).exits(code).says(&[advice]);
    }
}
