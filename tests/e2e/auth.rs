//! No call works without the right token.

use mr_core::ids::JobId;
use mr_proto::jobs_client::JobsClient;
use mr_proto::masters_client::MastersClient;
use mr_proto::node_data_client::NodeDataClient;
use mr_proto::nodes_client::NodesClient;
use mr_proto::sharing_client::SharingClient;
use mr_proto::store_client::StoreClient;
use mr_proto::tasks_client::TasksClient;
use mr_proto::*;
use mr_rpc::auth::Credentials;
use mr_rpc::token::Token;
use tonic::Code;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Channel;

use crate::harness::{Cluster, Process, TOKEN, wait_for, wait_until};

const WRONG: &str = "not the token of this cluster";

#[test]
fn a_wrong_or_missing_token_is_explained() {
    let cluster = Cluster::of(&[]);
    cluster.write("wrong.token", WRONG);
    let ran = cluster.ask("list --token-file wrong.token").exits(1).says(&["wrong.token", "hint:"]);
    assert!(!ran.stderr.contains(WRONG));
    let node = format!("--rm {} --listen 127.0.0.1:0 --token-file wrong.token", cluster.address);
    cluster.spawn("mr-nm", &node).finish().exits(1).says(&["wrong.token", "hint:"]);

    let mut command = cluster.command("mr-client", &format!("list --rm {}", cluster.address));
    command.env_remove("MR_TOKEN");
    Process::spawn(command).finish().exits(1).says(&["no cluster token", "MR_TOKEN"]);
}

/// The code with which a call is refused, whether at once or in its stream.
macro_rules! refusal {
    (stream $call:expr) => {
        match $call.await {
            Ok(response) => response.into_inner().message().await.err().map(|status| status.code()),
            Err(status) => Some(status.code()),
        }
    };
    ($call:expr) => {
        $call.await.err().map(|status| status.code())
    };
}

#[tokio::test]
async fn every_call_is_refused_with_no_token_a_wrong_one_or_another_jobs() {
    let mut cluster = Cluster::of(&[]);
    let node = cluster.add_node((4096, 2));
    let job = cluster.detach("sleep --maps 1 --map-ms 1000000");
    let other_job =
        Token::new(TOKEN, "test").unwrap().for_job(cluster.detach("sleep --maps 1").parse().unwrap());
    let wrong = Token::new(WRONG, "test").unwrap();
    for (token, code) in [
        (None, Code::Unauthenticated),
        (Some(wrong), Code::Unauthenticated),
        (Some(other_job), Code::PermissionDenied),
    ] {
        let connect = |address: &str| connect_as(address, token.clone());
        let (rm, nm) = (connect(&cluster.address), connect(&node));
        let (mut jobs, mut nodes) = (JobsClient::new(rm.clone()), NodesClient::new(rm.clone()));
        let (mut sharing, mut store) = (SharingClient::new(rm.clone()), StoreClient::new(rm.clone()));
        let (mut masters, mut data) = (MastersClient::new(rm), NodeDataClient::new(nm));
        let job = || job.clone();
        let container = format!("{}_01_000001", job().replace("job", "container"));
        let attach = master_message::Message::Attach(Attachment { container, ..Default::default() });
        let codes = [
            refusal!(jobs.put_file(tokio_stream::empty())),
            refusal!(jobs.submit(Submission::default())),
            refusal!(jobs.status(JobRef { job: job() })),
            refusal!(jobs.kill(KillRequest { job: job(), ..Default::default() })),
            refusal!(jobs.get_recipe(JobRef { job: job() })),
            refusal!(stream jobs.tunnel(tokio_stream::empty())),
            refusal!(jobs.nodes(Empty {})),
            refusal!(jobs.drain(DrainRequest { node: node.clone(), ..Default::default() })),
            refusal!(stream jobs.watch(JobRef { job: job() })),
            refusal!(stream jobs.list(Empty {})),
            refusal!(stream jobs.events(EventsRequest { job: job(), ..Default::default() })),
            refusal!(stream jobs.logs(LogsRequest { job: job(), ..Default::default() })),
            refusal!(stream nodes.join(tokio_stream::empty())),
            refusal!(stream nodes.get_file(JobFile::default())),
            refusal!(stream masters.attach(tokio_stream::once(MasterMessage { message: Some(attach) }))),
            refusal!(stream masters.read_journal(JournalRequest { job: job() })),
            refusal!(stream data.fetch(FetchRequest { job: job(), ..Default::default() })),
            refusal!(stream data.read_logs(ReadLogsRequest { job: job(), ..Default::default() })),
            refusal!(data.probe(ProbeRequest::default())),
            refusal!(sharing.probe(ProbeRequest::default())),
        ];
        assert_eq!(codes, codes.map(|_| Some(code)));

        // The token of any job that has not ended opens the store.
        let (path, end) = (|| StorePath { path: "file".into() }, put_piece::Piece::End(Empty {}));
        let kind = mr_proto::EntryKind::File.into();
        let file = Some(mr_proto::StoreEntry { path: path().path, kind, ..Default::default() });
        let target = put_piece::Piece::Target(PutTarget { top: file.clone(), replace: false });
        let pieces = [target, end].map(|piece| PutPiece { piece: Some(piece) });
        let codes = [
            refusal!(store.put(tokio_stream::iter(pieces))),
            refusal!(store.stat(path())),
            refusal!(stream store.list(StorePath::default())),
            refusal!(stream store.read(mr_proto::StoreRead { file, offset: 0 })),
            refusal!(store.remove(path())),
        ];
        assert_eq!(codes, codes.map(|_| Some(code).filter(|code| *code == Code::Unauthenticated)));
    }
}

#[tokio::test]
async fn a_jobs_token_opens_its_own_job_and_nothing_else_opens_its_am() {
    let cluster = Cluster::of(&[(4096, 2)]);
    let job = cluster.detach("sleep --maps 1 --map-ms 1000000");
    let master = wait_for("a task", || {
        let variables = cluster.environments().into_iter().flat_map(|(_, variables)| variables);
        let mut parents = variables.filter_map(|one| Some(one.strip_prefix("MR_PARENT=")?.to_owned()));
        parents.find(|parent| *parent != cluster.address)
    });
    let [owner, wrong] = [TOKEN, WRONG].map(|text| Token::new(text, "test").unwrap());
    let (own, other) = (owner.for_job(job.parse().unwrap()), owner.for_job(JobId { cluster: 1, number: 1 }));
    for token in [None, Some(wrong), Some(other)] {
        let mut tasks = TasksClient::new(connect_as(&master, token));
        assert_eq!(refusal!(stream tasks.work(tokio_stream::empty())), Some(Code::Unauthenticated));
    }
    let mut tasks = TasksClient::new(connect_as(&master, Some(own.clone())));
    assert_eq!(refusal!(stream tasks.work(tokio_stream::empty())), Some(Code::InvalidArgument));

    let mut masters = MastersClient::new(connect_as(&cluster.address, Some(own.clone())));
    assert_eq!(refusal!(stream masters.read_journal(JournalRequest { job })), None);
    let job = cluster.detach("sleep --maps 1");
    assert_eq!(refusal!(stream masters.read_journal(JournalRequest { job })), Some(Code::PermissionDenied));
}

#[tokio::test]
async fn health_is_open_to_all_and_reflection_is_not() {
    use tonic_reflection::pb::{v1, v1alpha};

    let mut cluster = Cluster::of(&[]);
    let node = cluster.add_node((4096, 2));
    let health = |address: &str| {
        let mut command = cluster.command("mr-client", &format!("health {address}"));
        command.env_remove("MR_TOKEN");
        Process::spawn(command).finish()
    };
    macro_rules! services {
        ($version:ident, $address:expr, $token:expr) => {
            async {
                use $version::server_reflection_client::ServerReflectionClient;
                let list = $version::server_reflection_request::MessageRequest::ListServices(String::new());
                let request =
                    $version::ServerReflectionRequest { host: String::new(), message_request: Some(list) };
                let mut client = ServerReflectionClient::new(connect_as($address, $token));
                let mut answers =
                    client.server_reflection_info(tokio_stream::once(request)).await?.into_inner();
                Ok::<_, tonic::Status>(format!("{:?}", answers.message().await?))
            }
            .await
        };
    }
    let token = Token::new(TOKEN, "test").ok();
    for (address, service) in [(&cluster.address, "mr.v1.Jobs"), (&node, "mr.v1.NodeData")] {
        health(address).ok();
        for listed in [services!(v1, address, token.clone()), services!(v1alpha, address, token.clone())] {
            assert!(listed.unwrap().contains(service));
        }
        for refused in [services!(v1, address, None), services!(v1alpha, address, None)] {
            assert_eq!(refused.unwrap_err().code(), Code::Unauthenticated);
        }
    }

    cluster.rm.signal(rustix::process::Signal::STOP);
    let free = std::net::TcpListener::bind((cluster.address.split_once(':').unwrap().0, 0));
    let early = free.and_then(|free| free.local_addr()).unwrap().to_string();
    health(&early).exits(1).says(&["cannot reach"]);
    let _node =
        cluster.spawn("mr-nm", &format!("--rm {} --listen {early} --work-dir early", cluster.address));
    wait_until("an NM without an RM", || health(&early).exits(1).stderr.contains("not serving yet"));
    cluster.rm.signal(rustix::process::Signal::CONT);
    wait_until("it to register", || health(&early).code == Some(0));
}

#[test]
fn login_saves_only_a_token_that_works_and_only_for_that_rm() {
    use std::os::unix::fs::MetadataExt;

    let (cluster, other) = (Cluster::of(&[]), Cluster::of(&[]));
    let run = |input: &str, args: &str| {
        cluster.write("input", input);
        let mut command = cluster.command("bash", "-c");
        command.arg(format!("{:?} {args} < input", env!("CARGO_BIN_EXE_mr-client"))).env_remove("MR_TOKEN");
        Process::spawn(command).finish()
    };
    let [login, list] = ["login", "list"].map(|command| format!("{command} --rm {}", cluster.address));
    let of_job = Token::new(TOKEN, "test").unwrap().for_job(JobId { cluster: 1, number: 1 });
    run(WRONG, &login).exits(1).says(&["refused the token from standard input"]);
    run(of_job.secret(), &login).exits(1).says(&["has ended"]);
    run("", &list).exits(1).says(&["no cluster token", &format!("mr-client {login}")]);

    cluster.write("../home/.config/mr/token", WRONG);
    assert!(!run(&format!("{TOKEN}\r\n"), &login).ok().stderr.contains(TOKEN));
    let saved = cluster.aside("home/.config/mr/logins").join(&cluster.address);
    assert_eq!(saved.metadata().unwrap().mode() & 0o777, 0o600);
    run("", &list).ok();
    run("", &format!("list --rm {}", other.address)).exits(1).says(&["mr/token", "mr-client login"]);
    cluster.write(".mr/token", WRONG);
    run("", &list).exits(1).says(&[".mr/token", "remove it"]);
    run(TOKEN, &login).ok().says(&["warning:", ".mr/token"]);
    let files = [&cluster.address, &other.address].map(|address| format!("logins/{address}"));
    run(TOKEN, &format!("{login},{}", other.address)).ok().says(&[&files[0], &files[1]]);
}

#[tokio::test]
async fn a_submission_past_a_limit_is_refused_with_that_limit() {
    let cluster = Cluster::of(&[]);
    let mut jobs = JobsClient::new(connect_as(&cluster.address, Token::new(TOKEN, "test").ok()));
    for (count, bytes, limit) in [
        (10_001, 1, "10000 properties"),
        (1, 100_001, "100000 bytes"),
        (1, 9 << 20, "8388608"),
        (1, 17 << 20, "16777216"),
    ] {
        let spec = JobSpec {
            program: Some(job_spec::Program::Native(NativeProgram {
                name: "sleep".into(),
                args: Vec::new(),
            })),
            properties: (0..count).map(|number| (format!("my.{number}"), "x".repeat(bytes))).collect(),
            ..Default::default()
        };
        let submission = Submission { nonce: "a nonce".into(), spec: Some(spec), ..Default::default() };
        let refusal = jobs.submit(submission).await.unwrap_err();
        assert!(refusal.message().contains(limit), "{refusal}");
    }
}

pub fn connect_as(
    address: &str,
    token: Option<Token>,
) -> InterceptedService<Channel, impl Interceptor + Clone + use<>> {
    InterceptedService::new(mr_rpc::channel::without_token(address).unwrap(), move |request| match &token {
        Some(token) => Credentials(token.clone()).call(request),
        None => Ok(request),
    })
}
