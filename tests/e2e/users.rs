//! Named users, and their jobs side by side on one node.

use std::fs;

use crate::harness::{Cluster, Link, Relay, http, wait_for, wait_until};

#[test]
fn a_revoked_token_stops_in_an_open_stream_and_stays_revoked() {
    let mut cluster = Cluster::of(&[]);
    let (job, ana, ben) =
        (cluster.detach("sleep --maps 1"), cluster.user("ana", "--role admin"), cluster.user("ben", ""));
    cluster.ask("token create ana").exits(1).says(&["token revoke ana"]);
    cluster.ask("token create 'a b'").exits(1).says(&["cannot be a user's name"]);
    let mut follower =
        cluster.spawn("mr-client", &format!("events --follow {job} --rm {} {ana}", cluster.address));
    wait_until("the first event", || follower.stdout().contains("submitted"));
    cluster.ask("token revoke ana").ok();
    follower.finish().exits(1).says(&["revoked", "token create"]);

    cluster.restart_rm();
    cluster.ask(&format!("list {ana}")).exits(1).says(&["revoked"]);
    cluster.ask(&format!("list {ben}")).ok();
    assert_eq!(cluster.ask("token list --json").ok().json()[0]["name"], "ben");
    let secret = fs::read_to_string(cluster.aside("ben")).unwrap();
    assert_eq!(cluster.shell(&format!("grep -rlF {} ../rm || true", secret.split('.').nth(2).unwrap())), "");
}

#[test]
fn a_token_expires_in_an_open_stream() {
    let cluster = Cluster::of(&[]);
    let (job, ana) = (cluster.detach("sleep --maps 1"), cluster.user("ana", "--expires 2s"));
    cluster.ask(&format!("wait {job} {ana}")).exits(1).says(&["the token of ana has expired"]);
    cluster.ask(&format!("list {}", cluster.user("ana", ""))).ok();
}

#[test]
fn a_users_token_encrypts_and_knows_its_own_cluster() {
    let cluster = Cluster::of(&[]);
    let (ana, relay) = (cluster.user("ana", ""), Relay::before(&cluster.address, Link::default()));
    // It is not taken for loopback.
    let address = format!("127.1:{}", relay.port);
    cluster.client(&format!("nodes --rm {address} {ana}")).ok();
    assert!(relay.saw("mr.invalid") && !relay.saw("PRI * HTTP/2"));
    let token = fs::read_to_string(cluster.aside("ana")).unwrap();
    fs::write(cluster.aside("ana"), format!("{}.{}", token.rsplit_once('.').unwrap().0, "ab".repeat(32)))
        .unwrap();
    cluster.client(&format!("nodes --rm {address} {ana}")).exits(1).says(&["another cluster"]);
}

#[test]
fn a_named_users_job_is_refused_where_it_could_read_the_cluster_token() {
    let cluster = Cluster::of(&[(4096, 3)]);
    let ana = cluster.user("ana", "");
    cluster.write("in", "a");
    for job in ["sleep --maps 1", "wordcount -i in -o out"] {
        cluster.ask(&format!("submit {ana} {job}")).exits(1).says(&["--run-as-range"]);
    }
    let viewer = cluster.user("prometheus", "--role viewer");
    cluster.ask(&format!("submit {viewer} sleep --maps 1")).exits(1).says(&["is a viewer"]);
    let token = fs::read_to_string(cluster.aside("prometheus")).unwrap();
    let url = format!("{}/metrics", cluster.nodes[0].logged("listening", "http"));
    let metrics = || http::request("GET", &url, Some(token.trim()));
    assert_eq!(metrics().1.lines().filter(|line| line.starts_with("mr_nm_build")).count(), 1);
    cluster.ask("token revoke prometheus").ok();
    assert_eq!(metrics().0, 401);
}

#[test]
#[ignore = "needs root"]
fn one_users_task_and_client_find_nothing_of_anothers() {
    let cluster = Cluster::of(&[]);
    let _node = cluster.isolating_node("node");
    // Both AMs are to fit on that one node.
    let uber = "--uber -D yarn.app.mapreduce.am.resource.mb=1024";
    let (ana, ben) = (cluster.user("ana", ""), cluster.user("ben", ""));
    cluster.shell("chmod 700 . ../home; echo hush-hush >private; echo x >public");
    let mapper = format!(
        "tee $TMPDIR/copy $HOME/copy copy /dev/stderr; echo $$ $MR_JOB_TOKEN_FILE >&2; {}",
        cluster.gate("go")
    );
    let job = format!(
        "submit --rm {} {ana} {uber} -D mapreduce.job.user.name=ben --env MINE=hush-hush",
        cluster.address
    );
    let mut client = cluster.spawn("mr-client", &format!("{job} --mapper '{mapper}' -i private -o out"));
    let hers = wait_for("her job", || {
        Some(cluster.ask("list --json --user ana").json()[0]["id"].as_str()?.to_owned())
    });
    let said = wait_for("her task", || {
        let log = cluster.ask(&format!("logs {hers} --task m0 {ana}")).ok().stdout;
        log.lines().find(|line| line.starts_with(|c: char| c.is_ascii_digit())).map(String::from)
    });
    let (pid, token_file) = said.split_once(' ').unwrap();

    let root = cluster.aside("");
    let look = format!(
        "cat; grep -rsl hush[-]hush {root:?} /proc/{pid}/environ; kill -0 {pid} && echo signalled; cat {token_file}; ls {root:?}/rm/store/.mr-uploads; true"
    );
    cluster.ask(&format!("submit {ben} {uber} -r 0 --mapper '{look}' -i public -o seen")).ok();
    assert_eq!(cluster.output("seen"), "x\n");
    for command in ["kill", "logs", "events", "replay"] {
        cluster.ask(&format!("{command} {hers} {ben}")).exits(1).says(&["belongs to ana"]);
    }
    let status = cluster.ask(&format!("status {hers} {ben}")).ok().stdout;
    assert!(status.contains("running") && !status.contains("tee") && !status.contains("cwd"), "{status}");
    let upload = cluster.shell("ls ../rm/store/.mr-uploads | grep ana");
    let upload = format!("cluster:///.mr-uploads/{}", upload.trim());
    assert!(cluster.ask(&format!("fs ls -a .mr-uploads {ana}")).ok().stdout.contains("-ana"));
    assert!(!cluster.ask(&format!("fs ls -a .mr-uploads {ben}")).ok().stdout.contains("-ana"));
    for line in [
        format!("fs get {upload} stolen"),
        format!("fs rm -r {upload}"),
        format!("submit sort -i {upload}/in/0 -o stolen"),
    ] {
        cluster.ask(&format!("{line} {ben}")).exits(1).says(&["closed to other users"]);
    }
    cluster.ask(&format!("fs rm -r .mr-uploads {ben}")).exits(1).says(&["only an admin"]);

    cluster.open_gate("go");
    client.finish().ok();
    assert_eq!(cluster.output("out"), "hush-hush\n");
    assert_eq!(cluster.shell("ls -A ../rm/store/.mr-uploads"), "");
    let failed = cluster
        .ask(&format!("submit --json {ana} {uber} --mapper false -i public -o failed"))
        .exits(1)
        .json();
    cluster
        .ask(&format!("wait {} {ben}", failed["id"].as_str().unwrap()))
        .exits(1)
        .says(&["failed, and only ana and admins"]);
    assert_eq!(cluster.ask("list --json --user ana,ben").json().as_array().unwrap().len(), 3);
}

#[test]
#[ignore = "needs root"]
fn users_share_the_store_across_nodes_that_agree_on_their_ids() {
    let cluster = Cluster::of(&[]);
    let _nodes = ["one", "two"].map(|name| cluster.isolating_node(name));
    let odd =
        format!("--rm {} --listen 127.0.0.1:0 --work-dir ../odd --run-as-range 30000-30009", cluster.address);
    cluster.spawn("../bin/mr-nm", &odd).finish().exits(1).says(&["20000-29999", "same range"]);
    cluster.shell("seq 1000 >in");
    cluster.ask("fs put in in").ok();
    for name in ["ana", "ben"] {
        let user = cluster.user(name, "");
        let job = "--mapper 'cat >/dev/null; id -u' --reducer uniq --split-size 500 -i cluster:///in -o cluster:///out --overwrite";
        assert_eq!(cluster.ask(&format!("submit {user} --json {job}")).ok().json()["user"], name);
        cluster.write(
            "ids",
            fs::read_to_string(cluster.path("ids")).unwrap_or_default()
                + &cluster.ask(&format!("fs cat out {user}")).ok().stdout,
        );
    }
    assert_eq!(cluster.shell("grep '^2....' ids | sort -u | wc -l; wc -l <ids"), "2\n2\n");
}
