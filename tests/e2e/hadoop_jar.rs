//! `hadoop jar`: the recorded cases, what it prints, and how clients find it.

use crate::harness::{Cluster, MODES, Mode, Process, Ran, Sandbox};

const UBER: &str = "-D mapreduce.job.ubertask.enable=true -D mapreduce.job.ubertask.maxmaps=1000 \
                    -D mapreduce.job.ubertask.maxreduces=1000";

/// Runs a program with `MR_RM` and the flags that the mode needs, and `args` after them.
fn run_in(cluster: &Cluster, mode: Mode, program: &str, start: &str, args: &str) -> Ran {
    let flags = if mode == Mode::Uber { UBER } else { "" };
    let mut command = cluster.command(program, &format!("{start} {flags} {args}"));
    command.envs((mode != Mode::Local).then_some(("MR_RM", &cluster.address)));
    Process::spawn(command).finish()
}

fn jar(cluster: &Cluster, mode: Mode, args: &str) -> Ran {
    run_in(cluster, mode, "mr-client", "hadoop jar streaming.jar", args)
}

/// One run for each file of cases, so that each ends within the harness's patience.
fn conform(mode: Mode) {
    let cluster = Cluster::of(if mode == Mode::Local { &[] } else { &[(8192, 6), (8192, 6)] });
    let cases = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/conformance");
    let start =
        format!("{:?} -j 2 --hadoop '{:?} hadoop'", cases.join("run"), env!("CARGO_BIN_EXE_mr-client"));
    let files = cases.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let runs: Vec<_> = files
        .filter(|file| file.extension().is_some_and(|extension| extension == "toml"))
        .map(|file| run_in(&cluster, mode, "python3", &start, &format!("{file:?}")))
        .collect();
    let failed = runs.iter().filter(|run| run.code != Some(0));
    let failures: String = failed.map(|run| format!("{}{}\n", run.stdout, run.stderr)).collect();
    assert!(!runs.is_empty() && failures.is_empty(), "{failures}");
    if mode != Mode::Local {
        let jobs = cluster.ask("list --json").ok().json();
        assert!(jobs.as_array().unwrap().iter().any(|job| job["mode"] == mode.name()));
    }
}

#[test]
#[ignore = "needs python3"]
fn the_recorded_cases_pass_locally() {
    conform(Mode::Local);
}

#[test]
#[ignore = "needs python3"]
fn the_recorded_cases_pass_with_uber() {
    conform(Mode::Uber);
}

#[test]
#[ignore = "needs python3"]
fn the_recorded_cases_pass_in_containers() {
    conform(Mode::Containers);
}

#[test]
fn a_good_job_prints_what_clients_read_and_no_warning() {
    let cluster = Cluster::new();
    cluster.write("in", "b\na\n");
    let luigis =
        "-D 'mapred.job.name=T(a=1)' -D mapred.reduce.tasks=1 -D stream.jobconf.truncate.limit=20000";
    for mode in MODES {
        let output = format!("new/{}/", mode.name());
        let ran =
            jar(&cluster, mode, &format!("-input in {luigis} -output {output} -mapper cat")).ok().says(&[
                " INFO mapreduce.Job: Submitted application application_",
                " INFO mapreduce.Job: Running job: job_",
                "Job:  map 100% reduce 100%\n",
                " completed successfully\n",
                "\n\tMap-Reduce Framework\n",
                "\n\t\tMap input records=2\n",
            ]);
        assert!(ran.stderr.ends_with(&format!(": Output directory: {output}\n")), "{}", ran.stderr);
        assert!(ran.stdout.is_empty() && !ran.stderr.contains("WARN"), "{}", ran.stderr);
        assert_eq!(cluster.output(&output), "a\t\nb\t\n");
    }
}

#[test]
fn a_failed_job_names_each_attempt_and_shows_the_cause_once() {
    let cluster = Cluster::new();
    cluster.write("in", "a\n");
    cluster.write("m.sh", "#!/bin/sh\necho '12:00 ERROR app: Running job' >&2; exit 3");
    for mode in MODES {
        let args = "-D mapreduce.map.maxattempts=2 -files m.sh -mapper m.sh -input in -output out";
        let ran = jar(&cluster, mode, args).exits(1).says(&[
            "_m_000000_0, Status : FAILED\nError: java.lang.RuntimeException: PipeMapRed",
            "subprocess failed with code 3\n",
            "failed with state FAILED due to: ",
            "Job not successful!\nStreaming Command Failed!\n",
        ]);
        let times = |text: &str| ran.stderr.matches(text).count();
        let once = ["12:00 [ERROR] app: ", "Running job", "Counters: "].map(times);
        assert_eq!(once, [1; 3], "{}", ran.stderr);
        assert_eq!(times(&format!("Failed map tasks={}\n", times("Task Id : "))), 1, "{}", ran.stderr);
        assert!(!cluster.path("out").exists());
    }
}

#[test]
fn what_hadoop_refuses_at_launch_exits_with_5() {
    let cluster = Cluster::new();
    cluster.write("tree/sub/a", "a\n");
    for mode in [Mode::Local, Mode::Containers] {
        for (args, cause) in [
            ("-input nope -output out", "Input path does not exist: /"),
            ("-input hdfs:///nope -output out", "Input path does not exist: "),
            ("-input tree -output out", "Not a file: /"),
            ("-input tree/sub/a -output tree", "Output directory /"),
        ] {
            let start = format!("ERROR streaming.StreamJob: Error Launching job : {cause}");
            jar(&cluster, mode, args).exits(5).says(&[&start, "\nhint: "]);
        }
    }
}

#[test]
fn shipped_files_may_come_from_the_store() {
    let cluster = Cluster::new();
    cluster.write("kit/m.sh", "#!/bin/sh\ncat lib/word env/word");
    cluster.write("kit/lib/word", "hello\n");
    cluster.write("in", "");
    cluster.shell("tar -czf kit/a.tgz -C kit/lib .");
    for mode in [Mode::Local, Mode::Containers] {
        let rm = if mode == Mode::Local { String::new() } else { format!("--rm {}", cluster.address) };
        cluster.client(&format!("fs put -f {rm} kit /")).ok();
        let name = mode.name();
        let shipped = "-files 'hdfs:///kit/m.sh#run,hdfs:///kit/lib' -archives 'hdfs:///kit/a.tgz#env'";
        jar(&cluster, mode, &format!("{shipped} -mapper run -input in -output {name}")).ok();
        assert_eq!(cluster.output(name), "hello\t\nhello\t\n");
        let submit = format!("--file cluster:///kit/lib/word --mapper 'cat word' -i in -o {name}2");
        cluster.submit(mode, &submit).ok();
        assert_eq!(cluster.output(&format!("{name}2")), "hello\n");
        let missing = jar(&cluster, mode, "-files hdfs:///nope -input in -output out");
        missing.exits(1).says(&["nope", "does not exist"]);
    }
    cluster.wait_until_clean();
}

#[test]
fn hadoop_home_holds_commands_that_work_beside_hadoops_site_files() {
    let sandbox = Sandbox::new();
    let property = |key, value| format!("<property><name>{key}</name><value>{value}</value></property>");
    let site = [("mapreduce.framework.name", "yarn"), ("yarn.log-aggregation-enable", "true"), ("a", "${b}")];
    let site = site.map(|(key, value)| property(key, value)).concat();
    sandbox.write("conf/mapred-site.xml", format!("<configuration>{site}</configuration>"));
    sandbox.write("in", "");
    let home = sandbox.client("hadoop-home").ok().stdout;
    assert_eq!(sandbox.client("hadoop-home").ok().stdout, home);
    let log = sandbox.shell(&format!(
        "HADOOP_HOME={home}export HADOOP_CONF_DIR=conf; ls $HADOOP_HOME/share/hadoop/tools/lib/hadoop-streaming*.jar &&
         $HADOOP_HOME/bin/mapred streaming -D b=c -input in -output out -mapper 'printenv a' 2>&1"
    ));
    assert!(!log.contains("WARN"), "{log}");
    assert_eq!(sandbox.output("out"), "c\t\n");

    sandbox.write("real/bin/yarn", "precious");
    sandbox.client("hadoop-home real").exits(1).says(&["is not a link to mr-client"]);
    assert_eq!(sandbox.shell("cat real/bin/*"), "precious");
}

#[test]
fn the_flags_in_the_help_sort_numbers() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "10\t.\n9\t.\n");
    for (command, help, output) in [("hadoop jar x", "-help", "a"), ("submit", "--help", "b")] {
        let help = sandbox.client(&format!("{command} {help}")).ok().stdout;
        let flags: Vec<_> = help.lines().filter(|line| line.starts_with("  -D mapreduce.")).collect();
        let pasted = flags.join("\n").replace("\\\n", "");
        sandbox.client(&format!("{command} --mapper cat -i in -o {output} {pasted}")).ok();
        assert_eq!(sandbox.output(output), "9\t.\n10\t.\n");
    }
}
