//! A job removes or replaces only what is its own, or the very output that it was told to replace.

use std::fs;

use rustix::process::Signal;

use crate::harness::{Cluster, MODES, Mode, Process, Sandbox, wait_for, wait_until};

#[test]
fn overwrite_names_a_file_that_no_job_wrote_and_keeps_it() {
    let cluster = Cluster::new();
    cluster.write("in", "a\n");
    let job = "wordcount -i in -o out --overwrite";
    cluster.submit(Mode::Local, job).ok();
    for (mode, name) in MODES.into_iter().zip(["_notes.txt", ".env", "part-list.csv"]) {
        cluster.write(&format!("out/{name}"), "mine");
        cluster.submit(mode, job).exits(1).says(&[name]);
        fs::remove_file(cluster.path("out").join(name)).unwrap();
        cluster.write("out/.part-00000.crc", "Hadoop's");
        cluster.submit(mode, job).ok();
        assert_eq!(cluster.output("out"), "a\t1\n");
    }
}

#[test]
fn an_input_with_no_files_replaces_nothing() {
    let cluster = Cluster::new();
    cluster.write("in/a", "a\n");
    cluster.submit(Mode::Local, "wordcount -i in -o out").ok();
    fs::remove_file(cluster.path("in/a")).unwrap();
    for (mode, flags) in MODES.into_iter().zip(["", "", "--upload"]) {
        cluster
            .submit(mode, &format!("wordcount -i in -o out --overwrite {flags}"))
            .exits(1)
            .says(&["no files"]);
        assert_eq!(cluster.output("out"), "a\t1\n");
    }
}

#[test]
fn an_output_inside_the_input_is_no_input() {
    let cluster = Cluster::new();
    cluster.write("data/a", "a\n");
    for (mode, flags) in
        [(Mode::Local, ""), (Mode::Local, ""), (Mode::Uber, ""), (Mode::Containers, "--upload")]
    {
        for input in ["data", "'data/*'"] {
            cluster.submit(mode, &format!("wordcount -i {input} -o data/counts --overwrite {flags}")).ok();
            assert_eq!(cluster.output("data/counts"), "a\t1\n");
        }
    }
}

#[test]
fn a_slow_job_does_not_replace_what_a_later_one_wrote() {
    let cluster = Cluster::new();
    cluster.write("in", "a\n");
    for (number, (mode, flags)) in MODES.into_iter().zip(["", "--upload", ""]).enumerate() {
        let (started, gate) = (format!("started-{number}"), format!("go-{number}"));
        let mapper = format!("touch {:?}; {}; echo old", cluster.aside(&started), cluster.gate(&gate));
        let mut slow = cluster.start(mode, &format!("--mapper '{mapper}' -i in -o out --overwrite {flags}"));
        cluster.wait_for_file(&started);
        cluster.submit(Mode::Local, "--mapper 'echo new' -i in -o out --overwrite").ok();
        cluster.open_gate(&gate);
        slow.finish().exits(1).says(&["another job has written"]);
        assert_eq!(cluster.output("out"), "new\n");
    }
}

#[test]
fn a_job_that_a_restored_rm_runs_again_spares_a_newer_output() {
    let mut cluster = Cluster::of(&[(4096, 3)]);
    cluster.write("in", "a\n");
    let job = "-r 0 -i in -o out --overwrite --mapper";
    let monday = cluster.detach(&format!("{job} '{}; echo monday'", cluster.gate("go")));
    cluster.wait_for_event(&monday, |event| event["state"] == "assigned");
    cluster.rm.kill();
    cluster.shell("cp -a ../rm ../copy");
    cluster.restart_rm();
    cluster.open_gate("go");
    cluster.ask(&format!("wait {monday}")).ok();
    cluster.submit(Mode::Containers, &format!("{job} 'echo tuesday'")).ok();
    cluster.rm.kill();
    cluster.shell("rm -r ../rm && mv ../copy ../rm");
    cluster.restart_rm();
    cluster.ask(&format!("wait {monday}")).exits(1);
    assert_eq!(cluster.output("out"), "tuesday\n");
}

#[test]
#[ignore = "needs root"]
fn local_jobs_with_one_process_id_get_different_ids() {
    let sandbox = Sandbox::new();
    let client = env!("CARGO_BIN_EXE_mr-client");
    let endings = [(); 3].map(|()| {
        let line = format!("--pid --fork --mount-proc {client:?} submit --json sleep --maps 1");
        let report = sandbox.spawn("unshare", &line).finish().ok().json();
        let id = report["id"].as_str().unwrap();
        assert_eq!(id.rsplit_once('_').unwrap().1.len(), 4, "{id}");
        // What follows the time.
        id["job_1766678400000".len()..].to_owned()
    });
    assert!(endings[0] != endings[1] && endings[1] != endings[2], "{endings:?}");
}

#[test]
fn a_clusters_script_does_not_remove_a_local_original() {
    let cluster = Cluster::of(&[]);
    cluster.write("input/a", "mine");
    cluster.write("other", "new");
    cluster.submit(Mode::Local, "wordcount -i input -o out").ok();
    let fs = |line: &str| {
        let mut command = cluster.command("mr-client", &format!("hadoop fs {line}"));
        command.env("MR_RM", &cluster.address);
        Process::spawn(command).finish()
    };
    for line in ["-rm -r -f input", "-rm input/a", "-put -f other input/a"] {
        fs(line).exits(1).says(&["-fs hdfs:///", "-fs file:///"]);
        assert_eq!(fs::read(cluster.path("input/a")).unwrap(), b"mine");
    }
    fs("-rm -r out").ok();
    fs("-fs file:/// -rm -r input").ok();
    assert_eq!(cluster.entries(), ["other"]);
}

#[test]
fn after_a_hangup_wait_fetches_the_output_or_says_how_to() {
    let cluster = Cluster::new();
    cluster.write("in", "a\n");
    let mapper = format!("{}; cat", cluster.gate("go"));
    let mut client = cluster.start(Mode::Containers, &format!("--upload --mapper '{mapper}' -i in -o out"));
    let job =
        wait_for("the job", || Some(cluster.ask("list --json").ok().json()[0]["id"].as_str()?.to_owned()));
    client.signal(Signal::HUP);
    client.finish();
    cluster.open_gate("go");
    wait_until("its end", || cluster.status(&job)["state"] == "succeeded");

    let mut elsewhere = cluster.command("mr-client", &format!("wait {job} --rm {}", cluster.address));
    elsewhere.env("HOME", cluster.aside("another home"));
    Process::spawn(elsewhere).finish().exits(1).says(&["mr-client fs get", ".mr-uploads"]);
    assert_eq!(cluster.entries(), ["in"]);
    for _ in 0..2 {
        cluster.ask(&format!("wait {job}")).ok();
        assert_eq!(cluster.output("out"), "a\n");
    }
}
