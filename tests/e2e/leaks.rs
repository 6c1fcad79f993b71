//! Nothing private is shown, kept or handed on.

use crate::harness::{Cluster, Mode, Process};

#[test]
fn a_task_gets_only_the_listed_variables_of_its_node() {
    let cluster = Cluster::of(&[]);
    let flags = format!(
        "--rm {} --listen 127.0.0.1:0 --memory-mb 4096 --vcores 2 --log-format json",
        cluster.address
    );
    let mut command = cluster.command("mr-nm", &flags);
    command.envs([
        ("PGPASSWORD", "hush"),
        ("AWS_SECRET_ACCESS_KEY", "hush"),
        ("TZ", "UTC"),
        ("LC_TIME", "C"),
    ]);
    let node = Process::spawn(command);
    node.logged("registered", "node");
    cluster.write("in", "a\n");
    cluster
        .submit(Mode::Containers, r#"--mapper 'env; tr "\0" "\n" </proc/$PPID/environ' -i in -o out"#)
        .ok();
    let seen = cluster.output("out");
    assert!(
        !seen.contains("hush") && seen.matches("\nTZ=UTC\n").count() > 0 && seen.contains("LC_TIME=C"),
        "{seen}"
    );

    let mut local = cluster.command("mr-client", "submit --mapper 'printenv MINE' -i in -o local");
    local.env("MINE", "kept");
    Process::spawn(local).finish().ok();
    assert_eq!(cluster.output("local"), "kept\n");
}

#[test]
fn a_jobs_token_ends_with_its_job() {
    let cluster = Cluster::new();
    cluster.write("in", "a\n");
    let mapper = "--mapper 'hadoop fs -touchz hdfs:///made && cat $MR_JOB_TOKEN_FILE'";
    let job = cluster.submit(Mode::Containers, &format!("{mapper} -i in -o out")).ok().json();
    let id = job["id"].as_str().unwrap();
    for command in ["fs cat made", "fs rm made", &format!("status {id}"), &format!("logs {id}")] {
        cluster.ask(&format!("{command} --token-file out/part-00000")).exits(1).says(&["has ended"]);
    }
    cluster.ask("fs cat made").ok();
}
