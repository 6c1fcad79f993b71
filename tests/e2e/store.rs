//! The store, `fs`, and uploads.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use rustix::process::Signal;

use crate::harness::{Cluster, Mode, Process, Sandbox, wait_until};

const CLIENT: &str = env!("CARGO_BIN_EXE_mr-client");

#[track_caller]
fn assert_no_uploads(cluster: &Cluster) {
    assert_eq!(cluster.aside("rm/store/.mr-uploads").read_dir().unwrap().count(), 0);
}

/// A node that has a `private` folder of its own.
fn add_node_apart(cluster: &Cluster) -> Process {
    fs::create_dir_all(cluster.path("private")).unwrap();
    let mut command = cluster.command("unshare", "-rm sh -c");
    command.arg(format!(
        "mount -t tmpfs none private && echo theirs > private/in && \
         exec {:?} --rm {} --listen 127.0.0.1:0 --work-dir ../apart --memory-mb 4096 --vcores 3 --log-format json",
        env!("CARGO_BIN_EXE_mr-nm"),
        cluster.address
    ));
    let node = Process::spawn(command);
    node.logged("registered", "node");
    node
}

#[test]
fn files_and_folders_go_in_and_come_out() {
    let cluster = Cluster::new();
    let long = "b a\n".repeat(200_000);
    cluster.write("books/one [1].txt", &long);
    cluster.write("books/two", "a\n");
    cluster.ask("fs put books /data/").ok();
    cluster.ask("fs put books /data/").exits(1).says(&["already exists", "-f"]);
    cluster.write("books/two", "c\n");
    cluster.client(&format!("fs put -f books data --rm {}", cluster.address)).ok();
    let listed = cluster.ask("fs ls --json 'data/*/t*'").ok().json();
    assert_eq!((&listed[0]["path"], &listed[0]["bytes"]), (&"cluster:///data/books/two".into(), &2.into()));
    let mode = |path| cluster.aside("rm/store").join(path).metadata().unwrap().permissions().mode() & 0o7777;
    assert_eq!(["data", "data/books", "data/books/two"].map(mode), [0o2775, 0o2775, 0o664]);

    let job = "wordcount -r 2 -i cluster:///data/books -o hdfs:///counts";
    cluster.submit(Mode::Containers, job).ok();
    cluster.submit(Mode::Containers, job).exits(1).says(&["cluster:///counts already exists", "fs rm -r"]);
    cluster.ask("fs get counts").ok();
    cluster.ask("fs get counts .").exits(1).says(&["already exists"]);
    cluster.ask("fs get data/books new/copy").ok();
    assert_eq!(fs::read_to_string(cluster.path("new/copy/one [1].txt")).unwrap(), long);
    let joined = cluster.ask("fs cat counts").ok().stdout;
    assert_eq!(joined, cluster.output("counts"));
    assert!(joined.contains("a\t200000\n") && joined.contains("c\t1\n"), "{joined}");

    cluster.ask("fs rm data").exits(1).says(&["-r"]);
    cluster.ask("fs rm -r /").exits(1).says(&["root"]);
    cluster.ask("fs rm -rf data counts nothing").ok();
    assert_eq!(cluster.ask("fs ls -a").ok().stdout, "");
}

#[test]
fn a_taken_name_is_reported_as_such_however_many_files_were_to_follow() {
    let cluster = Cluster::of(&[]);
    cluster.shell("mkdir many; cd many; seq 2000 | xargs touch; mkdir -p ../../rm/store/data/many");
    cluster.ask("fs put many /data/").exits(1).says(&["already exists", "-f"]);
}

#[test]
fn without_an_rm_the_store_is_the_users_own() {
    let sandbox = Sandbox::new();
    sandbox.shell(&format!("printf 'b\\na\\n' | {CLIENT:?} fs put - in"));
    sandbox.client("submit sort -i cluster:///in -o cluster:///out").ok();
    assert_eq!(sandbox.client("fs cat out").ok().stdout, "a\nb\n");
    assert!(sandbox.aside("home/.local/share/mr/store/out/_SUCCESS").exists());
}

#[test]
fn no_link_leads_out_of_the_store() {
    let cluster = Cluster::new();
    cluster.write("outside/secret", "x\n");
    let store = cluster.aside("rm/store");
    fs::create_dir(store.join("in")).unwrap();
    symlink(cluster.path("outside"), store.join("link")).unwrap();
    symlink(cluster.path("outside"), store.join(".dot")).unwrap();
    symlink(cluster.path("outside/secret"), store.join("in/file")).unwrap();
    for line in [
        "fs cat link/secret",
        "fs cat in",
        "fs cat ../rm.lock",
        "fs get in got",
        "fs put outside/secret link/new",
        "fs rm link/secret",
        "submit sort -i cluster:///in -o out",
        "submit sort -i 'cluster:///l*/secret' -o out",
        "submit sort -i 'cluster:///*dot/secret' -o out",
        "submit sort -i outside -o cluster:///link/out",
    ] {
        cluster.ask(line).exits(1).says(&["could lead out of the store"]);
    }
    cluster.ask("fs rm -r link in").ok();
    assert_eq!(cluster.entries(), ["outside"]);
    assert_eq!(cluster.path("outside").read_dir().unwrap().count(), 1);
}

#[test]
fn an_upload_keeps_order_and_names_and_cleans_up() {
    let cluster = Cluster::new();
    cluster
        .shell("mkdir d; echo 'k\t1' > z; echo 'k\t2' | gzip > d/a.gz; echo 'k\t3' > d/z; echo 'k\t4' > s");
    cluster.ask("fs put s").ok();
    let job = "--reducer cat -i z d cluster:///s z -o out";
    cluster.submit(Mode::Containers, &format!("--upload {job}")).ok().says(&["uploading 4 files"]);
    assert_eq!(cluster.output("out"), "k\t1\nk\t2\nk\t3\nk\t4\nk\t1\n");

    cluster.submit(Mode::Containers, &format!("--upload {job}")).exits(1).says(&["already exists"]);
    assert_eq!(cluster.ask("list --json").ok().json().as_array().unwrap().len(), 1);
    cluster.submit(Mode::Uber, "--upload --overwrite --mapper false -i s -o out").exits(1);
    assert_eq!(cluster.output("out").lines().count(), 5);
    cluster.submit(Mode::Uber, "--upload --overwrite sort -i s -o out").ok();
    assert_eq!(cluster.output("out"), "k\t4\n");

    let mapper = format!("touch {:?}; sleep 600", cluster.aside("started"));
    let mut client = cluster.start(Mode::Containers, &format!("--upload --mapper '{mapper}' -i s -o never"));
    cluster.wait_for_file("started");
    client.signal(Signal::INT);
    client.finish().exits(1);
    assert_no_uploads(&cluster);
    assert_eq!(cluster.entries(), ["d", "out", "s", "z"]);

    let shared = cluster.submit(Mode::Containers, "sort -i s -o shared").ok();
    assert!(!shared.stderr.contains("share these"), "{}", shared.stderr);
}

#[test]
#[ignore = "needs mount namespaces"]
fn paths_that_one_node_does_not_share_are_carried_unasked() {
    let cluster = Cluster::of(&[(4096, 3)]);
    let _apart = add_node_apart(&cluster);
    cluster.write("private/in", "my own\n");
    cluster
        .submit(Mode::Containers, "sort -i private/in -o private/out")
        .ok()
        .says(&["do not share", "1 file"]);
    assert_eq!(cluster.output("private/out"), "my own\n");
    assert_no_uploads(&cluster);

    fs::File::create(cluster.path("private/big")).unwrap().set_len(1_000_000_001).unwrap();
    cluster.submit(Mode::Containers, "sort -i private/big -o out").exits(1).says(&["--upload", "fs put"]);
}

#[test]
fn a_refusal_prints_commands_that_work() {
    let cluster = Cluster::new();
    cluster.write("my in/a", "b\na\n");
    let ran = cluster.ask("submit --upload --detach sort -i 'my in' -o out").exits(1).says(&["--detach"]);
    let commands = ran.stderr.lines().filter_map(|line| line.strip_prefix("  mr-client "));
    let ran: Vec<_> = commands.map(|line| cluster.client(line).ok()).collect();
    assert_eq!(ran.len(), 3);
    assert_eq!(cluster.output("out"), "a\nb\n");
}

#[test]
fn the_client_waits_for_a_node_and_says_so() {
    let mut cluster = Cluster::of(&[]);
    cluster.write("in", "a\n");
    let mut client = cluster.start(Mode::Containers, "sort -i in -o out");
    wait_until("the notice", || client.stderr().contains("waiting for a node"));
    cluster.add_node((4096, 3));
    client.finish().ok();
    assert_eq!(cluster.entries(), ["in", "out"]);
}

#[test]
fn an_old_upload_expires() {
    let mut cluster = Cluster::of(&[]);
    // An RM sweeps as it starts, and would take these while they are being made.
    cluster.rm.kill();
    // A name holds the client's time at submission, which says nothing of when the job ended.
    let [stuck, new, old] = ["0-too-deep-to-remove", "1-new", "2-old"]
        .map(|name| cluster.aside("rm/store/.mr-uploads").join(name));
    fs::create_dir_all(stuck.join("a/".repeat(200))).unwrap();
    [&old, &new].into_iter().for_each(|upload| fs::create_dir_all(upload.join("out")).unwrap());
    cluster
        .shell(&format!("find {stuck:?} {old:?} -exec touch -d -25hours {{}} +; touch -d -25hours {new:?}"));
    cluster.restart_rm();
    wait_until("the old upload to go", || !old.exists());
    assert!(new.exists() && stuck.exists());
}

#[test]
fn what_a_user_keeps_is_not_replaced_and_the_token_stays_out_of_the_store() {
    let cluster = Cluster::new();
    cluster.write("in", "a\n");
    cluster.ask("submit wordcount -i in -o out").ok();
    cluster.write("out/raw/mine", "a\n");
    cluster.ask("submit wordcount -i out/raw -o out --overwrite").exits(1);

    cluster.write("clone/.mr/token", crate::harness::TOKEN);
    cluster.write("clone/file", "new");
    let fs = |line: &str| cluster.client(&format!("fs {line} --rm {}", cluster.address));
    fs("put clone raw").ok().says(&["left out"]);
    fs("cat raw/.mr/token").exits(1);
    fs("get -f raw out").exits(1).says(&["remove it first"]);
    fs("put clone out").ok();
    fs("get -f out").exits(1).says(&["remove it first"]);
    assert!(cluster.path("out/raw/mine").exists());
    // A setting for jobs does not turn a command from the cluster that it names to the user's own store.
    assert_eq!(fs("cat raw/file -D mapreduce.framework.name=local").ok().stdout, "new");
}

#[test]
fn an_output_that_is_fetched_again_takes_the_place_of_the_earlier_copy() {
    let sandbox = Sandbox::new();
    let count = |word: &str| {
        sandbox.write("in", word);
        sandbox.client("submit wordcount --overwrite -i in -o cluster:///counts").ok();
    };
    count("old");
    sandbox.client("fs get counts copy").ok();
    count("new");
    sandbox.client("fs get counts copy").exits(1).says(&["already exists"]);
    assert_eq!(sandbox.output("copy"), "old\t1\n");
    sandbox.client("fs get -f counts copy").ok();
    assert_eq!(sandbox.output("copy"), "new\t1\n");
    assert!(!sandbox.path("copy/counts").exists());
}
