//! TLS with certificates on every connection, and what is said when the two ends disagree.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::harness::{Process, Sandbox, wait_for};

const DAEMON: &str = "--tls-ca ca.pem --tls-cert host.pem --tls-key host.key";
const STRANGER: &str = "--tls-ca other/ca.pem --tls-cert other/host.pem --tls-key other/host.key";

/// Runs the manual's own commands, here and in `other/`.
fn with_certificates() -> Sandbox {
    let manual = include_str!("../../docs/security.md");
    let commands = manual.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0;
    let sandbox = Sandbox::new();
    sandbox.shell(&format!("set -e\n{commands}mkdir other\ncd other\n{commands}"));
    sandbox
}

fn start_rm(sandbox: &Sandbox, flags: &str) -> (Process, String) {
    let rm = sandbox.spawn("mr-rm", &format!("--listen 127.0.0.1:0 --log-format json {flags}"));
    let address = rm.logged("listening", "address");
    (rm, address)
}

fn start_node(sandbox: &Sandbox, rm: &str, flags: &str) -> Process {
    let size = "--memory-mb 4096 --vcores 2";
    sandbox.spawn("mr-nm", &format!("--rm {rm} --listen 127.0.0.1:0 {size} --log-format json {flags}"))
}

fn answers_plain_text_with_a_tls_alert(address: &str) -> bool {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), [0; 2]);
    stream.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").unwrap();
    stream.read_exact(&mut answer).unwrap();
    answer == [21, 3]
}

#[test]
#[ignore = "needs curl"]
fn a_job_runs_with_tls_on_every_port() {
    let sandbox = with_certificates();
    let (_rm, rm) = start_rm(&sandbox, DAEMON);
    sandbox.write("tls.toml", "[mr.tls]\nca = 'ca.pem'\ncert = 'host.pem'\nkey = 'host.key'\n");
    let nodes = [DAEMON, "--config tls.toml"].into_iter().zip(0..).map(|(flags, number)| {
        start_node(
            &sandbox,
            &rm,
            &format!("{flags} --work-dir {:?}", sandbox.aside(&format!("node-{number}"))),
        )
    });
    let nodes: Vec<_> = nodes.collect();
    let ids: Vec<_> = nodes.iter().map(|node| node.logged("registered", "node")).collect();
    sandbox.client(&format!("health {} --tls-ca ca.pem", ids[0])).ok();

    sandbox.write("map.sh", "until [ -e \"$1\" ]; do sleep 0.02; done; echo mapped >&2; cat");
    ["a", "b", "c"].iter().for_each(|name| sandbox.write(&format!("in/{name}"), format!("{name}\n")));
    let job = format!("--file map.sh --mapper 'sh map.sh {}' --reducer cat", sandbox.path("go").display());
    let mut command = sandbox.command("mr-client", &format!("submit --json --rm {rm} {job} -i in -o out"));
    command.env("MR_TLS_CA", "ca.pem");
    let mut client = Process::spawn(command);
    let master = wait_for("a task", || {
        let variables = sandbox.environments().into_iter().flat_map(|(_, variables)| variables);
        variables
            .filter_map(|one| Some(one.strip_prefix("MR_PARENT=")?.to_owned()))
            .find(|parent| *parent != rm)
    });
    for address in [&rm, &ids[0], &ids[1], &master] {
        assert!(answers_plain_text_with_a_tls_alert(address), "{address}");
    }
    sandbox.write("go", "");
    let report = client.finish().ok().json();
    assert_eq!((sandbox.output("out").as_str(), report["mode"].as_str()), ("a\nb\nc\n", Some("containers")));
    let logs = sandbox.client(&format!("logs {} --rm {rm} --tls-ca ca.pem", report["id"])).ok();
    assert_eq!(logs.stdout.matches("mapped").count(), 3);
    let page = report["url"].as_str().unwrap();
    assert!(page.starts_with("https://127.0.0.1:"), "{page}");
    assert!(sandbox.shell(&format!("curl -sf --cacert ca.pem {page}")).contains("<title>"));
    assert!(answers_plain_text_with_a_tls_alert(&nodes[0].logged("listening", "http")));
}

#[test]
fn clients_and_nodes_explain_each_mismatch() {
    let sandbox = with_certificates();
    let (_secure, secure) = start_rm(&sandbox, &format!("{DAEMON} --state-dir secure"));
    let (_plain, plain) = start_rm(&sandbox, "--state-dir plain");
    let misnamed = secure.replace("127.0.0.1", "localhost");
    for (rm, client, node, said) in [
        (&secure, "", "", ["it uses TLS with certificates", "hint: pass --tls-ca"]),
        (&plain, "--tls-ca ca.pem", DAEMON, ["not signed by a CA in \"ca.pem\"", "do without --tls-ca"]),
        (&secure, "--tls-ca other/ca.pem", STRANGER, ["not signed by a CA in \"other/ca.pem\"", "hint:"]),
        (&misnamed, "--tls-ca ca.pem", DAEMON, ["not valid for name \"localhost\"", "subjectAltName"]),
    ] {
        sandbox.client(&format!("list --rm {rm} {client}")).exits(1).says(&said);
        sandbox.client(&format!("health {rm} {client}")).exits(1).says(&said);
        start_node(&sandbox, rm, node).finish().exits(1).says(&said);
    }
    let mut node = start_node(&sandbox, &secure, &format!("{DAEMON} --advertise localhost"));
    node.finish().exits(1).says(&["others would refuse", "hint: give --advertise"]);
}

#[test]
fn a_bad_file_is_named_as_the_process_starts() {
    let sandbox = with_certificates();
    sandbox.shell("cat ca.pem ca.key > both.pem");
    for (flags, said) in [
        ("--tls-cert host.pem", "without --tls-ca and --tls-key"),
        ("--tls-ca ca.pem --tls-cert host.pem --tls-key none", "cannot read --tls-key \"none\""),
        ("--tls-ca ca.pem --tls-cert host.pem --tls-key host.pem", "holds no private key"),
        ("--tls-ca ca.pem --tls-cert host.key --tls-key host.key", "holds no certificate"),
        ("--tls-ca ca.pem --tls-cert host.pem --tls-key other/host.key", "the key for which"),
        ("--tls-ca both.pem --tls-cert host.pem --tls-key host.key", "holds a private key"),
    ] {
        sandbox
            .spawn("mr-rm", &format!("--listen 127.0.0.1:0 {flags}"))
            .finish()
            .exits(2)
            .says(&[said, "hint:"]);
    }
}
