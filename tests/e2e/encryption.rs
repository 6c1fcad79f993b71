//! With no certificates, whatever is not addressed to loopback is encrypted.

use std::net::TcpListener;

use crate::harness::{Cluster, Link, Process, Relay, Sandbox, TOKEN, wait_for};

/// It leads to 127.0.0.1, but `mr` goes by the spelling, and takes it for another machine.
const ELSEWHERE: &str = "127.1";

/// It is addressed as another machine is.
struct Recorder {
    address: String,
    relay: Relay,
}

impl Recorder {
    fn before(target: &str) -> Self {
        let relay = Relay::before(target, Link::default());
        Self { address: format!("{ELSEWHERE}:{}", relay.port), relay }
    }

    fn saw(&self, text: &str) -> bool {
        self.relay.saw(text)
    }

    /// Headers are compressed, so the sign of a token in the clear is the start of plain HTTP/2.
    #[track_caller]
    fn assert_saw_only_tls(&self) {
        assert!(self.saw("mr.invalid") && !self.saw("PRI * HTTP/2") && !self.saw("salary"));
    }
}

#[test]
fn a_job_crosses_the_network_encrypted_between_all_its_processes() {
    let cluster = Cluster::of(&[]);
    let rm = Recorder::before(&cluster.address);
    let nodes = [2, 3].map(|number| {
        let free = TcpListener::bind((format!("127.0.0.{number}"), 0)).unwrap().local_addr().unwrap();
        let relay = Recorder::before(&free.to_string());
        let place = format!("--rm {} --listen {free} --advertise {}", rm.address, relay.address);
        let flags =
            format!("{place} --work-dir ../node-{number} --memory-mb 4096 --vcores 2 --log-format json");
        let node = cluster.spawn("mr-nm", &flags);
        node.logged("registered", "node");
        (node, relay)
    });
    (0..6).for_each(|number| cluster.write(&format!("in/{number}"), "salary\n"));
    let mapper = "--mapper 'cat; echo salary >&2; hadoop fs -test -d hdfs:///'";
    let report =
        cluster.client(&format!("submit --json --rm {} --upload {mapper} -i in -o out", rm.address)).ok();
    let job = report.json()["id"].as_str().unwrap().to_owned();
    assert_eq!(cluster.output("out"), "salary\n".repeat(6));
    assert!(cluster.client(&format!("logs {job} --rm {}", rm.address)).ok().stdout.contains("salary"));
    [&rm, &nodes[0].1, &nodes[1].1].into_iter().for_each(Recorder::assert_saw_only_tls);
}

#[test]
fn a_token_is_not_sent_to_an_rm_that_has_another() {
    let cluster = Cluster::of(&[]);
    let rm = Recorder::before(&cluster.address);
    cluster.write("other.token", "the token of another cluster");
    let flags = format!("--rm {} --token-file other.token", rm.address);
    cluster.client(&format!("list {flags}")).exits(1).says(&["other.token", "mr-client login"]);
    cluster.spawn("mr-nm", &format!("{flags} --listen 127.0.0.1:0")).finish().exits(1).says(&["other.token"]);
    assert!(!rm.saw("application/grpc") && rm.saw("mr.invalid"));
    cluster.client(&format!("health {}", rm.address)).ok();
}

#[test]
#[ignore = "needs curl"]
fn the_web_ui_stays_on_loopback_and_is_reached_through_the_rms_port() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.spawn("mr-rm", "--listen 0.0.0.0:0 --log-format json");
    assert!(daemon.logged("listening", "http").starts_with("127.0.0.1:"));
    let rm = Recorder::before(&daemon.logged("listening", "address").replace("0.0.0.0", "127.0.0.1"));
    sandbox.client(&format!("submit --detach sleep --rm {}", rm.address)).ok().says(&["mr-client ui job_"]);
    let ui = Process::spawn(sandbox.command("mr-client", &format!("ui --rm {}", rm.address)));
    let link = wait_for("the link", || ui.stdout().strip_suffix('\n').map(String::from));
    let origin = link.split_once("/cluster").unwrap().0;
    let page =
        sandbox.shell(&format!("curl -sfL -c jar '{link}' && curl -sf -b jar {origin}/ws/v1/cluster/info"));
    assert!(page.contains("<title>") && page.contains("clusterInfo"), "{page}");
    assert!(!rm.saw("clusterInfo") && !rm.saw(TOKEN));
    rm.assert_saw_only_tls();
}
