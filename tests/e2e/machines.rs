//! What real machines hand on, and what their file systems and containers cannot do.

use std::fs;

use rustix::process::Signal;

use crate::harness::{Cluster, Mode, Process, Ran, Sandbox};

/// After `mount`, which only this client sees.
fn submit_after(sandbox: &Sandbox, mount: &str, job: &str) -> Ran {
    let setup = format!(r#"exec unshare --mount sh -c '{mount} && exec "$0" "$@"'"#);
    sandbox.spawn_after(&setup, "mr-client", &format!("submit {job}")).finish()
}

/// Root without these capabilities, and with tasks that run as `nobody`, who can reach the binaries' copies.
fn node_without(cluster: &Cluster, capabilities: &str) -> Process {
    let [node, master] = [env!("CARGO_BIN_EXE_mr-nm"), env!("CARGO_BIN_EXE_mr-am")];
    cluster.shell(&format!("chmod 755 ..; mkdir ../bin; cp {node:?} {master:?} ../bin"));
    let setup =
        format!(r#"exec setpriv --bounding-set {capabilities} sh -c 'shift; exec ../bin/mr-nm "$@"' sh"#);
    cluster.own_node(&setup, "--work-dir ../node --run-as nobody")
}

#[test]
fn a_hang_up_stops_neither_daemon() {
    let cluster = Cluster::of(&[(4096, 3)]);
    [&cluster.rm, &cluster.nodes[0]].iter().for_each(|daemon| daemon.signal(Signal::HUP));
    cluster.submit(Mode::Containers, "sleep --maps 1").ok();
    assert!(!(cluster.rm.stderr() + &cluster.nodes[0].stderr()).contains("stopping"));
}

#[test]
fn a_caller_that_ignores_sigchld_hides_no_exit_status() {
    let cluster = Cluster::of(&[]);
    let setup = r#"exec perl -e '$SIG{CHLD} = "IGNORE"; exec @ARGV'"#;
    let _node = cluster.own_node(setup, "");
    cluster.write("in", "a\n");
    let job = "--mapper 'exit 3' -i in -o out";
    cluster.spawn_after(setup, "mr-client", &format!("submit {job}")).finish().exits(1).says(&["status 3"]);
    cluster.submit(Mode::Containers, job).exits(1).says(&["status 3"]);
}

#[test]
fn a_caller_that_blocks_signals_does_not_keep_a_node_from_stopping() {
    let cluster = Cluster::of(&[]);
    let setup = "exec perl -MPOSIX -e 'sigprocmask(SIG_BLOCK, POSIX::SigSet->new(SIGTERM)); exec @ARGV'";
    let mut node = cluster.own_node(setup, "");
    node.signal(Signal::TERM);
    node.finish().ok();
}

#[test]
fn a_limit_on_the_size_of_files_gets_a_message_and_leaves_nothing() {
    let sandbox = Sandbox::new();
    sandbox.shell("seq 100000 >in");
    let mut client = sandbox.spawn_after("ulimit -f 100; exec", "mr-client", "submit sort -i in -o out");
    client.finish().exits(1).says(&["File too large"]);
    assert_eq!(sandbox.entries(), ["in"]);
}

#[test]
#[ignore = "needs root"]
fn pages_that_forks_share_count_once_under_dockers_capabilities() {
    let cluster = Cluster::of(&[]);
    let _node = node_without(&cluster, "-sys_ptrace");
    cluster.write("in", "a\n");
    cluster
        .write("map.pl", "$m = 'x'; $m x= 60 << 20; for (1..5) { fork or sleep 1, exit } 1 while wait > 0;");
    let job =
        "--file map.pl --mapper 'perl map.pl' -D mapreduce.map.memory.mb=256 -D mapreduce.map.maxattempts=1";
    cluster.shell("chmod 777 .");
    cluster.submit(Mode::Containers, &format!("{job} -i in -o out")).ok();
}

/// Without these capabilities, root is as an NFS export with `root_squash` sees it.
#[test]
#[ignore = "needs root"]
fn a_store_that_only_the_tasks_user_may_enter_is_used() {
    let cluster = Cluster::of(&[]);
    let _node = node_without(&cluster, "-dac_override,-dac_read_search");
    cluster.shell(
        "chmod 755 ../rm; chown 12345:$(id -g nobody) ../rm/store; chmod 2770 ../rm/store; echo a >in",
    );
    cluster.ask("fs put in /in").ok();
    cluster.submit(Mode::Containers, "wordcount -i cluster:///in -o cluster:///out").ok();
    assert_eq!(cluster.output("../rm/store/out"), "a\t1\n");
}

#[test]
#[ignore = "needs strace"]
fn an_output_is_published_where_a_folder_cannot_be_synced() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a\n");
    let setup = "exec strace -f -qq -o ../trace -e trace=fsync -e inject=fsync:error=EINVAL";
    sandbox.spawn_after(setup, "mr-client", "submit wordcount -i in -o out").finish().ok();
    assert!(fs::read_to_string(sandbox.aside("trace")).unwrap().contains("INJECTED"));
    assert_eq!(sandbox.output("out"), "a\t1\n");
}

#[test]
#[ignore = "needs root"]
fn an_output_in_the_lower_layer_of_an_image_is_replaced() {
    let sandbox = Sandbox::new();
    sandbox.shell("mkdir -p lower/out lower/$(seq -s/ 40) layers top; touch lower/out/{_SUCCESS,part-00007}; echo a >in");
    let mount = "mount -t tmpfs tmpfs layers && mkdir layers/upper layers/work && \
                 mount -t overlay -o lowerdir=lower,upperdir=layers/upper,workdir=layers/work,redirect_dir=off overlay top";
    let setup = format!(
        r#"exec unshare --mount sh -c '{mount} && "$0" "$@" && cp -r top/out out && "$0" hadoop fs -rm -r top/1'"#
    );
    sandbox.spawn_after(&setup, "mr-client", "submit wordcount -i in -o top/out --overwrite").finish().ok();
    assert_eq!(sandbox.output("out"), "a\t1\n");
}

#[test]
#[ignore = "needs root"]
fn a_temporary_folder_that_is_noexec_is_named() {
    let sandbox = Sandbox::new();
    sandbox.shell("printf '#!/bin/sh\\ncat\\n' >m.sh; chmod 755 m.sh; echo a >in");
    let ran = submit_after(
        &sandbox,
        "mount -t tmpfs -o noexec tmpfs ../tmp",
        "--file m.sh --mapper ./m.sh -i in -o out",
    );
    ran.exits(1).says(&["noexec", "TMPDIR"]);
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_is_not_blamed_on_a_key() {
    let sandbox = Sandbox::new();
    sandbox.shell("mkdir disk; seq 100000 >in");
    let job = format!("--program {:?} -i in -o disk/out", crate::sdk::example("wordcount"));
    let ran = submit_after(&sandbox, "mount -t tmpfs -o size=64k tmpfs disk", &job)
        .exits(1)
        .says(&["No space left"]);
    assert!(!ran.stderr.contains("on the key"), "{}", ran.stderr);
}

#[test]
fn the_units_keep_restarting_and_wait_for_the_store() {
    for unit in [include_str!("../../deploy/mr-rm.service"), include_str!("../../deploy/mr-nm.service")] {
        let own_section = unit.split_once("[Service]").unwrap().0;
        assert!(
            own_section.contains("\nStartLimitIntervalSec=0\n")
                && own_section.contains("\nRequiresMountsFor=/srv/mr\n")
        );
    }
}

#[test]
#[ignore = "needs git"]
fn a_clone_on_windows_gets_no_cr() {
    let sandbox = Sandbox::new();
    sandbox.write(".gitattributes", include_str!("../../.gitattributes"));
    sandbox.write("deploy/mr-compose", "a\n");
    let checkout = "git init -q; git add .; rm -r deploy; git -c core.autocrlf=true checkout -q .; cat deploy/mr-compose";
    assert_eq!(sandbox.shell(checkout), "a\n");
}
