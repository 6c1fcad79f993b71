//! `mapred job` and `yarn`.

use rustix::process::Signal;

use crate::harness::{Cluster, MODES, Mode, Process, Ran, Sandbox, signal, wait_for, wait_until};

const UNKNOWN: &str = "application_1_0001";

#[track_caller]
fn run(cluster: &Cluster, line: &str) -> Ran {
    let mut command = cluster.command("mr-client", line);
    command.env("MR_RM", &cluster.address);
    Process::spawn(command).finish()
}

/// The cells of a list, without its two lines of headings.
#[track_caller]
fn rows(cluster: &Cluster, line: &str) -> Vec<Vec<String>> {
    let text = run(cluster, line).ok().stdout;
    let rows: Vec<_> =
        text.lines().skip(2).map(|row| row.split('\t').map(|cell| cell.trim().into()).collect()).collect();
    assert!(text.lines().next().unwrap().ends_with(&format!(":{}", rows.len())), "{text}");
    rows
}

#[track_caller]
fn fields<const N: usize>(cluster: &Cluster, line: &str, keys: [&str; N]) -> [String; N] {
    let text = run(cluster, line).ok().stdout;
    keys.map(|key| {
        let value = text.lines().find_map(|line| line.strip_prefix(&format!("\t{key} : ")));
        value.unwrap_or_else(|| panic!("no {key} in {text}")).into()
    })
}

#[test]
fn with_no_cluster_lists_are_empty_and_jobs_are_unknown() {
    let sandbox = Sandbox::new();
    assert_eq!(
        sandbox.client("yarn node -list").ok().stdout,
        "Total Nodes:0\n         Node-Id\t     Node-State\tNode-Http-Address\tNumber-of-Running-Containers\n"
    );
    assert!(sandbox.client("hadoop job -list all").ok().stdout.starts_with("Total jobs:0\n "));
    assert!(sandbox.client("yarn app --list").ok().stdout.starts_with(
        "Total number of applications (application-types: [], states: [SUBMITTED, ACCEPTED, RUNNING] and tags: []):0\n"
    ));
    for command in ["application -kill", "application -status", "logs -applicationId"] {
        let ran =
            sandbox.client(&format!("yarn {command} {UNKNOWN}")).exits(255).says(&["no cluster is named"]);
        assert_eq!(ran.stdout, format!("Application with id '{UNKNOWN}' doesn't exist in RM.\n"));
    }
    for option in ["-kill", "-status", "-logs"] {
        let ran = sandbox.client(&format!("mapred job {option} {UNKNOWN}")).exits(255);
        assert_eq!(ran.stdout, "Could not find job job_1_0001\n");
    }
}

#[test]
fn bad_usage_names_its_cause() {
    let sandbox = Sandbox::new();
    for (line, cause) in [
        ("mapred job", "-list [all]"),
        ("mapred job -set-priority job_1_0001 HIGH", "does not support \"-set-priority"),
        ("mapred job -status nope", "\"nope\" is not a valid id"),
        ("mapred job -D", "-D needs a value"),
        ("yarn application", "--list"),
        ("yarn application -kill", "a value is required"),
        ("yarn application -list -appStates DONE", "\"DONE\" is not a state"),
        ("yarn node -list -states x", "UNHEALTHY"),
        ("yarn logs", "applicationId"),
        ("yarn logs -applicationId job_1_0001 -size big", "big"),
    ] {
        assert_eq!(sandbox.client(line).exits(255).says(&[cause]).stdout, "");
    }
    assert!(sandbox.client("yarn logs -help").ok().stdout.contains("containerId"));
}

#[test]
fn a_job_is_followed_from_waiting_to_killed() {
    let mut cluster = Cluster::of(&[]);
    let job = cluster.detach("sleep --maps 2 --map-ms 1000000 --name 'a\tnap'");
    let app = job.replace("job", "application");
    let status = format!("yarn application -status {job}");
    let [state, host, why] = fields(&cluster, &status, ["State", "AM Host", "Diagnostics"]);
    assert_eq!([state, host], ["ACCEPTED", "N/A"]);
    assert!(why.starts_with("waiting for a node"), "{why}");
    assert_eq!(rows(&cluster, "mapred job -list")[0][..3], [&job, "a\\tnap", "PREP"]);

    let node = cluster.add_node((4096, 2));
    wait_until("one map to run and one to wait", || {
        rows(&cluster, "mapred job -list")[0][7..12] == ["2", "0", "2560M", "0M", "3584M"]
    });
    let listed = &rows(&cluster, "yarn application -list -appTypes mapreduce")[0];
    assert_eq!([&listed[0], &listed[2], &listed[5], &listed[6]], [&app, "MAPREDUCE", "RUNNING", "UNDEFINED"]);
    assert_eq!(rows(&cluster, "yarn application -list -appTypes SPARK").len(), 0);
    assert_eq!(rows(&cluster, "yarn node -list"), [[&node, "RUNNING", "N/A", "2"]]);
    let keys = ["Memory-Used", "Memory-Capacity", "CPU-Used", "Last-Health-Update"];
    let [sizes @ .., heard] = fields(&cluster, &format!("yarn node -status {node}"), keys);
    assert_eq!(sizes, ["2560MB", "4096MB", "2 vcores"]);
    assert!(heard.ends_with("UTC") && !heard.contains("/Jan/70"), "{heard}");

    let has_spent = |cluster: &Cluster| {
        !fields(cluster, &status, ["Aggregate Resource Allocation"])[0].ends_with(" 0 vcore-seconds")
    };
    wait_until("a vcore-second", || has_spent(&cluster));
    let kill = format!("yarn application -kill {app}");
    assert_eq!(run(&cluster, &kill).ok().stdout, format!("Killing application {app}\n"));
    assert_eq!(run(&cluster, &kill).ok().stdout, format!("Application {app} has already finished \n"));
    run(&cluster, &format!("yarn application -kill {UNKNOWN}")).exits(255);
    run(&cluster, &format!("{kill} {UNKNOWN}")).ok();

    cluster.restart_rm();
    assert!(has_spent(&cluster));
    let ended = fields(&cluster, &status, ["State", "Final-State", "Progress", "AM Host"]);
    assert_eq!(ended, ["KILLED", "KILLED", "100%", "127.0.0.1"]);
    assert_eq!([rows(&cluster, "mapred job -list").len(), rows(&cluster, "yarn app -list").len()], [0, 0]);
    assert_eq!(rows(&cluster, "yarn app -list -appStates failed,KILLED")[0][0], app);
    assert_eq!(rows(&cluster, "mapred job -list all")[0][7..12], ["0", "0", "0M", "0M", "0M"]);

    wait_until("the node", || rows(&cluster, "yarn node -list").len() == 1);
    cluster.ask(&format!("drain --no-wait {node}")).ok();
    assert_eq!(rows(&cluster, "yarn node -list").len(), 0);
    assert_eq!(rows(&cluster, "yarn node -list -all")[0][1], "DECOMMISSIONING");
    let job = cluster.detach("sleep");
    assert_eq!(run(&cluster, &format!("mapred job -kill {job}")).ok().stdout, format!("Killed job {job}\n"));
    assert_eq!(cluster.status(&job)["state"], "killed");
}

#[test]
fn a_finished_job_has_its_status_and_counters() {
    let cluster = Cluster::new();
    cluster.write("in", "a\nb\n");
    let ran = cluster.submit(Mode::Uber, "--mapper 'cat; echo reporter:counter:G,n,7 >&2' -i in -o out");
    let job = ran.ok().json()["id"].as_str().unwrap().to_owned();
    cluster.write("conf/yarn-site.xml", format!(
        "<configuration><property><name>yarn.resourcemanager.address</name><value>{}</value></property></configuration>",
        cluster.address
    ));
    let url = cluster.status(&job)["url"].as_str().unwrap().to_owned();
    let status = cluster.client(&format!("mapred --config conf job -status {job}")).ok().stdout;
    let (head, counters) = status.split_once("Counters: ").unwrap();
    assert_eq!(
        head,
        format!(
            "\nJob: {job}\nJob File: N/A\nJob Tracking URL : {url}\nUber job : true\nNumber of maps: 1\n\
             Number of reduces: 1\nmap() completion: 1.0\nreduce() completion: 1.0\nJob state: SUCCEEDED\n\
             retired: false\nreason for failure: \n"
        )
    );
    assert!(counters.contains("\n\tG\n\t\tn=7\n"), "{counters}");
    for (counter, value) in [
        ("G n", "7\n"),
        ("G other", "0\n"),
        ("'Map-Reduce Framework' 'Map input records'", "2\n"),
        ("org.apache.hadoop.mapreduce.TaskCounter REDUCE_OUTPUT_RECORDS", "2\n"),
        ("org.apache.hadoop.mapreduce.JobCounter TOTAL_LAUNCHED_MAPS", "1\n"),
    ] {
        assert_eq!(
            run(&cluster, &format!("mapred job -counter {job} {counter}")).ok().stdout,
            value,
            "{counter}"
        );
    }
}

#[test]
fn a_failed_jobs_logs_are_there_in_every_mode() {
    let cluster = Cluster::new();
    cluster.write("in", "a\n");
    for mode in MODES {
        let flags = "--mapper 'echo State : oops >&2; exit 3' -D mapreduce.map.maxattempts=1 -i in -o out";
        let job = cluster.submit(mode, flags).exits(1).json()["id"].as_str().unwrap().to_owned();
        let attempt = job.replace("job", "attempt") + "_m_000000_0";
        let logs =
            run(&cluster, &format!("yarn logs -applicationId {job} -log_files stderr -size -5")).ok().stdout;
        let (place, rest) = logs.split_once('\n').unwrap();
        assert_eq!(
            rest,
            format!(
                "TaskAttempt:{attempt}\nLogType:stderr\nLogLength:13\nLogContents:\noops\n\nEnd of LogType:stderr\n\n"
            )
        );
        assert!(
            run(&cluster, &format!("mapred job -logs {job} {attempt}"))
                .ok()
                .stdout
                .contains("\nState : oops\n")
        );
        if mode != Mode::Local {
            let container = place.split(' ').nth(1).unwrap();
            assert_eq!(container.ends_with("_01_000001"), mode == Mode::Uber, "{place}");
            assert!(
                run(&cluster, &format!("yarn logs -containerId {container}")).ok().stdout.contains("oops")
            );
            run(&cluster, &format!("yarn logs -containerId {container}9"))
                .exits(255)
                .says(&["has run nothing"]);
            let states = fields(&cluster, &format!("yarn app -status {job}"), ["State", "Final-State"]);
            assert_eq!(states, ["FINISHED", "FAILED"]);
        }
    }
}

#[test]
fn an_application_whose_am_dies_has_failed_rather_than_finished() {
    let cluster = Cluster::new();
    let job = cluster.detach("sleep --maps 1 --map-ms 1000000 -D mapreduce.am.max-attempts=1");
    let master =
        wait_for("the AM", || cluster.containers().into_iter().find(|(_, id)| id.ends_with("_000001")));
    signal(master.0, Signal::KILL);
    cluster.ask(&format!("wait {job}")).exits(1);
    assert_eq!(fields(&cluster, &format!("yarn app -status {job}"), ["State", "Final-State"]), ["FAILED"; 2]);
}
