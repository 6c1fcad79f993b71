//! Nothing private is shown, kept or handed on.

use crate::harness::{Cluster, MODES, Mode, Process, wait_until};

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
    // Only a root that may trace processes can read its container's variables at all.
    cluster
        .submit(Mode::Containers, r#"--mapper 'env; tr "\0" "\n" </proc/$PPID/environ || true' -i in -o out"#)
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

/// Runs the script with `mr-client` and `$MR_RM`, under this umask.
fn with_umask(cluster: &Cluster, umask: &str, script: &str) -> String {
    let folder = std::path::Path::new(env!("CARGO_BIN_EXE_mr-client")).parent().unwrap();
    cluster.shell(&format!("set -e; umask {umask}; PATH={folder:?}:$PATH; rm={}; {script}", cluster.address))
}

#[test]
fn an_output_is_no_more_open_than_its_input_what_it_replaces_or_the_umask() {
    let cluster = Cluster::new();
    cluster.write("in", "salary\n");
    for target in ["", "--rm $rm", "--rm $rm --upload"] {
        let job = format!("mr-client submit {target} sort -i in -o out --overwrite");
        let modes = |umask, before: &str| {
            let after = "stat -c %a out out/part-00000 | cut -c3 | xargs; rm -r out";
            with_umask(&cluster, umask, &format!("chmod 644 in; {before}; {job}; {after}"))
        };
        assert_eq!(modes("022", "true"), "5 4\n", "{target}");
        assert_eq!(modes("077", "true"), "0 0\n", "{target}");
        assert_eq!(modes("022", "chmod 600 in"), "0 0\n", "{target}");
        let folder =
            format!("mkdir -p -m 700 closed; cp in closed; {job} -i closed; stat -c %a out; rm -r out");
        assert_eq!(with_umask(&cluster, "022", &format!("chmod 644 in; {folder}")), "700\n", "{target}");
        assert_eq!(modes("022", &format!("{job}; chmod 700 out")), "0 0\n", "{target}");
    }
}

#[test]
fn a_copy_of_a_private_file_is_private() {
    let cluster = Cluster::of(&[]);
    let script = "echo salary >in; echo open >open; touch merged; chmod 600 in merged
        mr-client hadoop fs -cp in copy; mr-client hadoop fs -getmerge open merged
        mr-client fs put --rm $rm in open /; mkdir back; mr-client fs get --rm $rm in open back
        stat -c %a copy merged ../rm/store ../rm/store/in back/in back/open | xargs";
    assert_eq!(with_umask(&cluster, "022", script), "600 600 2770 660 600 644\n");
}

#[test]
#[ignore = "needs root"]
fn an_output_that_its_submitter_could_not_read_is_fetched_through_the_store() {
    let cluster = Cluster::of(&[]);
    // The build folder may be closed to others.
    let programs = ["nm", "am", "client"]
        .map(|name| env!("CARGO_BIN_EXE_mr-nm").replace("/mr-nm", &format!("/mr-{name}")));
    cluster.shell(&format!(
        "cp {} ..; echo salary >in; chmod 777 .. . ../home ../tmp; chmod 755 ../rm; chgrp nogroup ../rm/store",
        programs.join(" ")
    ));
    let flags = "--listen 127.0.0.1:0 --work-dir ../node --memory-mb 4096 --vcores 2 --run-as nobody";
    let _node =
        cluster.spawn(cluster.aside("mr-nm").to_str().unwrap(), &format!("--rm {} {flags}", cluster.address));
    let job = "../mr-client submit --rm $rm sort -i in -o";
    let script = format!(
        "{job} roots; setpriv --reuid 1 --regid 1 --clear-groups {job} users; stat -c '%U %a' roots users/part-00000"
    );
    assert_eq!(with_umask(&cluster, "077", &script), "nobody 770\ndaemon 600\n");
}

#[test]
fn a_hint_shows_no_secret() {
    let cluster = Cluster::new();
    cluster.write("in", "a\n");
    let secrets = "--env AWS_SECRET_ACCESS_KEY=hush -D my.api.token=hush -D db=postgres://me:hush@host";
    let ran = cluster.ask(&format!("submit --detach --upload --mapper cat -i in -o out {secrets}"));
    assert!(!ran.exits(1).says(&["AWS_SECRET_ACCESS_KEY=...", "my.api.token=..."]).stderr.contains("hush"));
}

#[test]
fn an_ended_jobs_secrets_are_in_no_file() {
    let cluster = Cluster::new();
    cluster.write("in", "a\n");
    let secrets = "-D fs.s3a.secret.key=hush-hush -D my.token=hush-hush --env PGPASSWORD=hush-hush";
    for mode in MODES {
        for (mapper, code) in [("cat", 0), ("false", 1)] {
            cluster
                .submit(mode, &format!("--mapper {mapper} -i in -o out --overwrite {secrets}"))
                .exits(code);
        }
    }
    cluster.wait_until_clean();
    wait_until("the secret to go", || cluster.shell("grep -rls hush-hush .. || true").is_empty());
}
