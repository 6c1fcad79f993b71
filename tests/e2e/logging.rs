//! What an operator sees who tails the daemons' logs.

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Cluster, Mode, Process, Sandbox, TOKEN, wait_for, wait_until};

/// Fails if any line is not one whole event.
fn events(daemon: &Process) -> Vec<Value> {
    daemon.stderr().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn messages<'a>(events: impl IntoIterator<Item = &'a Value>) -> Vec<&'a str> {
    events.into_iter().map(|event| event["message"].as_str().unwrap()).collect()
}

fn start_traced(sandbox: &Sandbox, program: &str, args: &str, level: &str) -> Process {
    let mut command = sandbox.command(program, args);
    command.env("RUST_LOG", level);
    Process::spawn(command)
}

/// An RM and an NM that log as text, and the RM's address.
fn text_cluster(sandbox: &Sandbox, level: &str) -> ([Process; 2], String) {
    let rm = start_traced(sandbox, "mr-rm", "--listen 127.0.0.1:0", level);
    let address = wait_for("the RM", || {
        Some(rm.stderr().split_once("listening address=")?.1.split_once(' ')?.0.to_owned())
    });
    let flags = format!("--rm {address} --listen 127.0.0.1:0 --memory-mb 4096 --vcores 3");
    let node = start_traced(sandbox, "mr-nm", &flags, level);
    wait_until("the node", || rm.stderr().contains("node joined"));
    ([rm, node], address)
}

#[test]
fn a_job_of_many_tasks_and_retries_is_a_short_story_under_one_id() {
    let cluster = Cluster::new();
    (0..30).for_each(|number| cluster.write(&format!("in/{number}"), "x\n"));
    let mapper = "case $mapreduce_task_attempt_id in *_0) exit 7;; esac; cat";
    let flags = "-D mapreduce.map.speculative=false -D mapreduce.job.maxtaskfailures.per.tracker=100";
    let ran = cluster.submit(Mode::Containers, &format!("--mapper '{mapper}' {flags} -i in -o out"));
    let job = ran.ok().json()["id"].clone();
    let of_job = |daemon| events(daemon).into_iter().filter(|event| event["job"] == job).collect::<Vec<_>>();
    for node in &cluster.nodes {
        node.logged("job left", "job");
        let told = messages(&of_job(node)).join(", ");
        assert!(
            matches!(&*told, "job arrived, job left" | "job arrived, an attempt failed, job left"),
            "{told:?}"
        );
    }
    let story = of_job(&cluster.rm);
    let mut chapters = messages(&story);
    assert!(chapters.len() < 25 && chapters.contains(&"AM: progress"), "{story:#?}");
    // On a busy machine, even an AM's start is a wait.
    chapters.retain(|message| !["AM: progress", "job waits"].contains(message));
    let retried = ["AM: task retried"; 4];
    assert_eq!(
        chapters,
        [&["job submitted", "job started", "AM: mode"][..], &retried, &["job succeeded"]].concat()
    );
    let reason =
        |message| story.iter().find(|event| event["message"] == message).unwrap()["reason"].to_string();
    assert!(reason("AM: mode").contains("containers: ") && reason("AM: task retried").contains("status 7"));
    assert_eq!(story.last().unwrap()["retries"], 30);
}

#[test]
fn an_idle_cluster_is_silent_and_a_peer_that_is_down_is_one_line() {
    let mut cluster = Cluster::of(&[(4096, 2), (4096, 2)]);
    cluster.nodes[1].kill();
    // Until then the other node beats, and is asked how it is.
    wait_until("the loss", || {
        cluster.client(&format!("health {}", cluster.address)).ok();
        cluster.ask("nodes").ok().stdout.contains("lost")
    });
    assert_eq!(messages(&events(&cluster.rm)), ["listening", "node joined", "node joined", "node lost"]);

    cluster.rm.signal(Signal::TERM);
    cluster.rm.finish().ok();
    let closed_door = std::net::TcpListener::bind(&cluster.address).unwrap();
    closed_door.incoming().take(8).for_each(drop);
    let log = events(&cluster.nodes[0]);
    let told: Vec<_> = messages(&log).into_iter().skip_while(|message| *message != "registered").collect();
    assert_eq!(told, ["registered", "lost the RM; containers keep running until it is back"]);
}

#[test]
fn a_wait_is_logged_and_explains_why_there_are_no_logs() {
    let cluster = Cluster::of(&[(4096, 2)]);
    let job = cluster.detach("sleep --maps 1 --map-ms 600000");
    cluster.wait_for_event(&job, |event| event["state"] == "assigned");
    let second = cluster.detach("sleep");
    let is_told = |event: &Value| event["message"] == "job waits" && event["job"] == second;
    wait_until("the wait to be logged", || events(&cluster.rm).iter().any(is_told));
    cluster.ask(&format!("logs {second}")).ok().says(&["has not started", "waiting for another job to end"]);
    let table = cluster.ask("list").ok().stdout;
    let row = table.lines().find(|row| row.starts_with(&second)).unwrap();
    assert!(table.contains("WAITING FOR") && row.contains("another job to end"), "{table}");
}

#[test]
fn users_text_stays_on_its_line() {
    let sandbox = Sandbox::new();
    let (daemons, rm) = text_cluster(&sandbox, "");
    sandbox.write("in", "x\n");
    let job = "--name 'one\nFORGED \x1b[2J' --mapper 'echo \"\rFORGED\" >&2\nexit 1' -D mapreduce.map.maxattempts=2";
    sandbox.client(&format!("submit --rm {rm} {job} -i in -o out")).exits(1);
    let log = daemons.each_ref().map(Process::stderr).concat();
    assert!(log.contains("FORGED") && log.contains("job failed"), "{log}");
    assert!(log.lines().all(|line| line.starts_with("20") && !line.contains(char::is_control)), "{log}");
}

#[test]
fn no_log_has_a_token_even_at_the_level_trace() {
    let sandbox = Sandbox::new();
    let (daemons, rm) = text_cluster(&sandbox, "trace");
    sandbox.write("in", "x\n");
    let job =
        sandbox.client(&format!("submit --json --rm {rm} wordcount -i in -o out")).ok().json()["id"].clone();
    let containers = sandbox.client(&format!("logs {job} --task am --rm {rm}")).ok().stdout;
    let of_job =
        mr_rpc::token::Token::new(TOKEN, "test").unwrap().for_job(job.as_str().unwrap().parse().unwrap());
    for log in daemons.each_ref().map(Process::stderr).into_iter().chain([containers]) {
        assert!(log.contains("TRACE"));
        for secret in [TOKEN, of_job.secret().split_once('.').unwrap().1, "Bearer"] {
            assert_eq!(log.lines().find(|line| line.contains(secret)), None);
        }
    }
}
