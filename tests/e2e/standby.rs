//! Two RMs on a real PostgreSQL.

use std::fs;

use rustix::process::Signal;

use crate::harness::{Cluster, Process, Ran, Sandbox, own_loopback, wait_for, wait_until};

const PASSWORD: &str = "hush-hush";

struct Database {
    server: Process,
    host: String,
}

impl Database {
    fn start(sandbox: &Sandbox, host: String) -> Self {
        sandbox.shell("chmod 755 ..");
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/postgres");
        let server = sandbox.spawn(script, &format!("../database {host} 15432"));
        wait_until("PostgreSQL", || server.stderr().contains("ready to accept connections"));
        Self { server, host }
    }

    fn url(&self) -> String {
        format!("postgres://mr:{PASSWORD}@{}:15432/postgres?sslrootcert=../database/ca.pem", self.host)
    }

    fn stop(&mut self, signal: Signal) {
        self.server.signal(signal);
        self.server.finish();
    }
}

/// The first RM leads at the start.
struct Pair {
    rms: [Process; 2],
    node: Process,
    database: Database,
    sandbox: Sandbox,
}

fn start_rm(sandbox: &Sandbox, database: &Database, number: usize) -> Process {
    let (host, url) = (&database.host, database.url());
    let ports = format!("--listen {host}:1803{number} --http {host}:1808{number}");
    sandbox.spawn(
        "mr-rm",
        &format!("{ports} --state '{url}' --store ../store --state-dir ../rm-{number} --log-format json"),
    )
}

fn wait_for_lines(daemon: &Process, message: &str, count: usize) {
    wait_until(message, || daemon.stderr().matches(&format!(r#""message":"{message}""#)).count() >= count);
}

impl Pair {
    fn new() -> Self {
        let sandbox = Sandbox::new();
        let database = Database::start(&sandbox, own_loopback());
        let rms = [(0, "leading"), (1, "standing by")].map(|(number, message)| {
            let rm = start_rm(&sandbox, &database, number);
            wait_for_lines(&rm, message, 1);
            rm
        });
        let flags = "--listen 127.0.0.1:0 --work-dir ../node --memory-mb 8192 --vcores 4 --log-format json";
        let node = sandbox.spawn("mr-nm", &format!("--rm {0}:18031,{0}:18030 {flags}", database.host));
        node.logged("registered", "node");
        sandbox.shell("mkdir in; for n in 1 2 3; do seq $n 2000 >in/$n; done");
        Self { rms, node, database, sandbox }
    }

    fn spawn(&self, line: &str) -> Process {
        self.sandbox.spawn("mr-client", &format!("{line} --rm '{0}:18030, {0}:18031'", self.database.host))
    }

    #[track_caller]
    fn ask(&self, line: &str) -> Ran {
        self.spawn(line).finish().ok()
    }

    /// Gives its client, once its three maps wait for `finish_job`.
    fn start_job(&self) -> Process {
        let aside = self.sandbox.aside("");
        self.sandbox.write(
            "map.sh",
            format!("echo >>{aside:?}starts; until [ -e {aside:?}go ]; do sleep 0.02; done; cat"),
        );
        let client = self
            .spawn("submit --json --file map.sh --mapper 'sh map.sh' --reducer 'uniq -c' -r 2 -i in -o out");
        wait_until("the maps", || {
            fs::read(self.sandbox.aside("starts")).is_ok_and(|starts| starts.len() == 3)
        });
        client
    }

    fn finish_job(&self, client: &mut Process) -> Ran {
        self.sandbox.write("../go", "");
        let ran = client.finish().ok();
        self.sandbox.client("submit --mapper cat --reducer 'uniq -c' -r 2 -i in -o undisturbed").ok();
        assert_eq!(self.sandbox.parts("out"), self.sandbox.parts("undisturbed"));
        ran
    }

    fn starts(&self) -> usize {
        fs::read(self.sandbox.aside("starts")).unwrap().len()
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_job_outlives_the_leader_and_its_disk() {
    let mut pair = Pair::new();
    pair.sandbox.write("ana", pair.ask("token create ana").stdout);
    let mut client = pair.start_job();
    pair.sandbox.write("later.sh", "echo shipped");
    let later = pair.ask("submit --detach -D yarn.app.mapreduce.am.resource.mb=4096 --file later.sh --mapper 'sh later.sh' -r 0 -i in/1 -o later");
    let web = format!("curl -s -w '%{{redirect_url}}' {}:18081/cluster?q=1", pair.database.host);
    assert_eq!(pair.sandbox.shell(&web), format!("http://{}:18080/cluster?q=1", pair.database.host));
    let command_line = fs::read(format!("/proc/{}/cmdline", pair.rms[0].id())).unwrap();
    assert!(
        !String::from_utf8_lossy(&command_line).contains(PASSWORD)
            && !pair.rms[0].stderr().contains(PASSWORD)
    );

    pair.rms[0].kill();
    pair.sandbox.shell("rm -r ../rm-0 later.sh");
    pair.ask("list --token-file ana");
    pair.finish_job(&mut client).says(&["lost the connection"]);
    assert_eq!(pair.starts(), 3);
    pair.ask(&format!("wait {}", later.stdout));
    assert_eq!(pair.sandbox.output("later"), "shipped\n");

    pair.rms[0] = start_rm(&pair.sandbox, &pair.database, 0);
    wait_for_lines(&pair.rms[0], "standing by", 1);
    pair.rms[1].signal(Signal::TERM);
    pair.rms[1].finish().ok();
    assert_eq!(pair.ask("list --json").json()[1]["state"], "succeeded");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_frozen_leader_that_wakes_changes_nothing() {
    let pair = Pair::new();
    pair.ask("fs put in/1 kept");
    let mut client = pair.start_job();
    let job = pair.ask("list --json").json()[0]["id"].as_str().unwrap().to_owned();
    pair.rms[0].signal(Signal::STOP);
    wait_for_lines(&pair.rms[1], "leading", 1);
    wait_for_lines(&pair.node, "registered", 2);
    // These lie in its sockets when it wakes.
    let mut late = [format!("kill {job}"), "fs rm kept".into()].map(|line| {
        let (sandbox, host) = (&pair.sandbox, &pair.database.host);
        sandbox.spawn("mr-client", &format!("{line} --rm {host}:18030"))
    });
    let waiting = format!("grep -c ':{:04X} [0-9A-F:]* 01 00000000:0*[1-9A-F]' /proc/net/tcp || true", 18030);
    wait_until("the calls", || pair.sandbox.shell(&waiting).trim().parse::<u32>().unwrap() >= 2);
    pair.rms[0].signal(Signal::CONT);
    wait_for_lines(&pair.rms[0], "no longer leading", 1);
    wait_for_lines(&pair.rms[0], "standing by", 1);
    late.iter_mut().for_each(Process::kill);

    pair.finish_job(&mut client);
    assert_eq!((pair.starts(), pair.ask("fs cat kept").stdout.lines().count()), (3, 2000));
    assert!(!pair.rms[0].stderr().contains("node lost") && !pair.rms[1].stderr().contains("node lost"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn jobs_wait_for_a_database_that_is_away_and_say_so() {
    let mut pair = Pair::new();
    let mut client = pair.start_job();
    pair.database.stop(Signal::INT);
    wait_until("the first word", || client.stderr().contains("waiting for the RM's database"));
    wait_until("the second", || client.stderr().contains("cannot reach its database"));
    let mut newcomer = pair.spawn("list");
    wait_until("the newcomer's", || newcomer.stderr().contains("waiting for a leader"));
    assert!(pair.rms[1].logged("waiting for the database", "reason").contains("check that PostgreSQL runs"));

    pair.database = Database::start(&pair.sandbox, pair.database.host.clone());
    newcomer.finish().ok();
    pair.finish_job(&mut client);
    assert_eq!(pair.starts(), 3);

    pair.database.stop(Signal::QUIT);
    pair.database = Database::start(&pair.sandbox, pair.database.host.clone());
    pair.ask("submit sleep --maps 2");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_crash_of_the_database_costs_a_busy_job_nothing() {
    let mut pair = Pair::new();
    let starts = pair.sandbox.aside("starts");
    pair.sandbox.shell("seq 150 >lines; touch ../starts");
    let mut client = pair.spawn(&format!(
        "submit --json --each-line -i lines -o out --mapper 'echo >>{starts:?}; sleep 0.03; cat' \
         -D mapreduce.am.max-attempts=1 -D mapreduce.map.speculative=false"
    ));
    for count in [30, 80] {
        wait_until("more maps", || pair.starts() >= count);
        pair.database.stop(Signal::QUIT);
        pair.database = Database::start(&pair.sandbox, pair.database.host.clone());
    }
    client.finish().ok();
    assert_eq!(pair.starts(), 150);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_commit_that_waits_for_a_replica_is_named_and_does_not_keep_the_rm_from_stopping() {
    let mut pair = Pair::new();
    let client = pair.start_job();
    pair.sandbox.shell("echo \"synchronous_standby_names = 'gone'\" >>../database/data/postgresql.conf");
    pair.database.server.signal(Signal::HUP);
    wait_until("the new setting", || pair.database.server.stderr().contains("changed to \"gone\""));
    pair.sandbox.write("../go", "");
    wait_until("the client's word", || client.stderr().contains("a lock or a replica"));
    pair.rms[0].signal(Signal::TERM);
    pair.rms[0].finish().exits(1).says(&["before the database had confirmed"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_wrong_url_or_password_is_explained() {
    let sandbox = Sandbox::new();
    let database = Database::start(&sandbox, own_loopback());
    let (url, rm) = (database.url(), "--listen 127.0.0.1:0 --state-dir ../rm");
    for (url, code, pieces) in [
        (url.replace(PASSWORD, "hush-wrong"), 1, ["password authentication failed", "PGPASSWORD"]),
        (url.replace(&format!(":{PASSWORD}"), ""), 1, ["password missing", "PGPASSWORD"]),
        (url.replace("/postgres?", "/other?"), 1, ["\"other\" does not exist", "createdb"]),
        (
            url.replace("sslrootcert=../database/ca.pem", "sslmode=verify-full"),
            1,
            ["certificate", "sslrootcert=FILE"],
        ),
        (url.replace(":15432", ":port"), 2, ["port", "postgres://USER@HOST"]),
        (url.replace("postgres://", "mysql://"), 2, ["not a URL of PostgreSQL", "postgres://USER@HOST"]),
    ] {
        let ran = sandbox
            .spawn("mr-rm", &format!("{rm} --store ../store --state '{url}'"))
            .finish()
            .exits(code)
            .says(&pieces);
        assert!(!ran.stderr.contains("hush-"), "{}", ran.stderr);
    }
    sandbox.spawn("mr-rm", &format!("{rm} --state '{url}'")).finish().exits(2).says(&["needs a --store"]);
    let plain =
        format!("--store ../store --log-format json --state postgres://mr@{}:15432/postgres", database.host);
    wait_for_lines(
        &sandbox.spawn_after(&format!("PGPASSWORD={PASSWORD} exec"), "mr-rm", &format!("{rm} {plain}")),
        "leading",
        1,
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_state_in_sqlite_is_imported_whole_and_once() {
    let mut cluster = Cluster::of(&[(4096, 3)]);
    let database = Database::start(&cluster, own_loopback());
    cluster.write("in", "a\n");
    cluster.write("map.sh", "echo shipped; echo said >&2");
    let job = "--file map.sh --mapper 'sh map.sh' -r 0 -i in";
    let done =
        cluster.ask(&format!("submit --json {job} -o done")).ok().json()["id"].as_str().unwrap().to_owned();
    cluster.user("ana", "");
    let questions = [
        format!("status --json {done}"),
        format!("events {done}"),
        format!("logs {done} --task m0"),
        "token list".into(),
    ];
    let answers = |cluster: &Cluster| questions.each_ref().map(|question| cluster.ask(question).ok().stdout);
    let before = answers(&cluster);
    cluster.nodes[0].signal(Signal::TERM);
    cluster.nodes[0].finish().ok();
    let live = cluster.detach(&format!("{job} -o out"));

    let import = |cluster: &Cluster| {
        cluster.spawn("mr-rm", &format!("--state '{}' --import-state ../rm", database.url())).finish()
    };
    import(&cluster).exits(1).says(&["another mr-rm"]);
    cluster.rm.kill();
    import(&cluster).ok();
    import(&cluster).exits(1).says(&["only once"]);
    cluster.shell("rm -r map.sh ../rm/state.sqlite* ../rm/job-files-v1");
    cluster.restart_rm_after(&format!(
        r#"MR_STATE='{}' exec sh -c 'exec "$0" "$@" --store ../rm/store'"#,
        database.url()
    ));
    wait_for("the lead", || cluster.rm.stderr().find("leading"));
    assert_eq!(answers(&cluster), before);
    cluster.restart_node(0);
    cluster.ask(&format!("wait {live}")).ok();
    assert_eq!(cluster.output("out"), "shipped\n");
}
