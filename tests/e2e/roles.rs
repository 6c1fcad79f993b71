//! Every call of the RM, against every kind of caller.

use std::collections::BTreeSet;

use mr_proto::jobs_client::JobsClient;
use mr_proto::{Empty, JobRef, JobSpec, NativeProgram, Submission, job_spec};
use mr_rpc::token::Token;
use prost::Message;
use tonic::{Code, Request};

use crate::auth::connect_as;
use crate::harness::{Cluster, TOKEN, http};

/// Who may make each call about a job of ana's: the `c`luster's token, an `a`dmin, its `o`wner, another `u`ser, a `v`iewer,
/// another `j`ob, and a caller with `n`o token.
const CALLS: &[(&str, &str)] = &[
    ("Jobs/PutFile Jobs/HoldFile Jobs/Reserve Jobs/Submit Sharing/Probe", "caou"),
    ("Jobs/Status Jobs/Watch Jobs/List Jobs/Nodes Jobs/Queues Jobs/SignIn Jobs/Tunnel", "caouv"),
    ("Jobs/Kill Jobs/Events Jobs/Logs Jobs/Describe Jobs/GetRecipe", "cao"),
    ("Jobs/Drain Jobs/ReloadQueues Tokens/Create Tokens/List Tokens/Revoke", "ca"),
    ("Store/Stat Store/List Store/Read Store/Put Store/Remove Store/RemoveEmpty Store/Rename", "caouj"),
    ("Store/SetMode Store/SetModified Store/Space", "caouj"),
    ("Nodes/Join Nodes/GetFile Nodes/CheckToken Masters/ReadJournal", "c"),
    // Its first message names the job, and `auth.rs` tries that.
    ("Masters/Attach", "cj"),
    (
        "GET:/ GET:/cluster GET:/cluster/app/{job} GET:/cluster/app/{job}/logs/{name} GET:/cluster/ui/{name}",
        "caouvjn",
    ),
    ("GET:/cluster/sign-in POST:/api/session DELETE:/api/session", "caouvjn"),
    (
        "GET:/api/cluster GET:/api/jobs GET:/api/jobs/{job} GET:/metrics GET:~ GET:~/info GET:~/metrics GET:~/scheduler",
        "caouv",
    ),
    ("GET:~/apps GET:~/appstatistics GET:~/nodes GET:~/nodes/{node}", "caouv"),
    ("GET:~/apps/{job} GET:~/apps/{job}/state GET:~/apps/{job}/queue GET:~/apps/{job}/appattempts", "caouv"),
    ("GET:/api/jobs/{job}/settings GET:/api/jobs/{job}/details GET:/api/jobs/{job}/events", "cao"),
    ("GET:/api/jobs/{job}/logs/{name} PUT:~/apps/{job}/state", "cao"),
];

fn calls() -> impl Iterator<Item = (String, &'static str)> {
    CALLS
        .iter()
        .flat_map(|(calls, who)| calls.split(' ').map(|call| (call.replace('~', "/ws/v1/cluster"), *who)))
}

#[test]
fn the_table_has_every_call_and_every_route() {
    let files = prost_types::FileDescriptorSet::decode(mr_proto::DESCRIPTORS).unwrap().file;
    let of_rm = files
        .iter()
        .flat_map(|file| &file.service)
        .filter(|service| !["NodeData", "Tasks"].contains(&service.name()));
    let methods = of_rm.flat_map(|service| {
        service.method.iter().map(|method| format!("{}/{}", service.name(), method.name()))
    });
    // The RM serves no route that this file lacks.
    let rights = include_str!("../../crates/rm/src/access/rights.rs");
    let route = regex::Regex::new(r#"\("([A-Z]+) (/.*)", "#).unwrap();
    let routes = route.captures_iter(rights).map(|found| format!("{}:{}", &found[1], &found[2]));
    assert_eq!(BTreeSet::from_iter(methods.chain(routes)), calls().map(|(call, _)| call).collect());
}

#[tokio::test]
async fn each_call_is_open_to_exactly_its_callers() {
    let cluster = Cluster::of(&[]);
    let own = Token::new(TOKEN, "test").unwrap();
    let named = |name, role| {
        Token::new(&cluster.ask(&format!("token create {name} --role {role}")).ok().stdout, "test").ok()
    };
    let program = job_spec::Program::Native(NativeProgram { name: "sleep".into(), args: Vec::new() });
    let spec = Some(JobSpec { program: Some(program), ..JobSpec::default() });
    let submission = Submission { nonce: "once".into(), user: "ana".into(), spec, ..Submission::default() };
    let mut jobs = JobsClient::new(connect_as(&cluster.address, Some(own.clone())));
    let job = jobs.submit(submission).await.unwrap().into_inner().id;
    let other_job = own.for_job(cluster.detach("sleep --maps 1").parse().unwrap());
    let callers = [
        ('c', Some(own)),
        ('a', named("root", "admin")),
        ('o', named("ana", "user")),
        ('u', named("ben", "User")),
        ('v', named("prometheus", "viewer")),
        ('j', Some(other_job)),
        ('n', None),
    ];
    for (call, expected) in calls() {
        let mut admitted = String::new();
        for (letter, token) in &callers {
            let is_admitted = match call.split_once(':') {
                Some((method, route)) => {
                    admits_request(&cluster, method, &route.replace("{job}", &job), token)
                }
                None => admits_call(&cluster, &call, &job, token).await,
            };
            admitted.extend(is_admitted.then_some(letter));
        }
        assert_eq!(admitted, expected, "{call}");
    }
    let log = cluster.rm.stderr();
    let has_line = |pieces: &[&str]| log.lines().any(|line| pieces.iter().all(|piece| line.contains(piece)));
    assert!(has_line(&["refused", r#""by":"ben""#, "Jobs/Kill", &job]), "{log}");
    assert!(
        has_line(&["kill requested", "the cluster token", &job])
            && has_line(&["token created", "prometheus"])
    );
    assert!(!log.contains("mr-user."));
}

/// The first field of every message about a job is its id. Any other failure comes after the check.
async fn admits_call(cluster: &Cluster, call: &str, job: &str, token: &Option<Token>) -> bool {
    let mut client = tonic::client::Grpc::new(connect_as(&cluster.address, token.clone()));
    client.ready().await.unwrap();
    let message = JobRef { job: if call == "Nodes/CheckToken" { TOKEN } else { job }.into() };
    let (path, codec) =
        (format!("/mr.v1.{call}").parse().unwrap(), tonic_prost::ProstCodec::<_, Empty>::default());
    let refusal =
        client.server_streaming(Request::new(message), path, codec).await.err().map(|status| status.code());
    assert_ne!(refusal, Some(Code::Unimplemented), "{call}");
    !matches!(refusal, Some(Code::Unauthenticated | Code::PermissionDenied))
}

fn admits_request(cluster: &Cluster, method: &str, route: &str, token: &Option<Token>) -> bool {
    let path = route.replace("{name}", "app.js").replace("{node}", "a:1");
    let url = format!("{}{path}", cluster.rm.logged("listening", "http"));
    let (status, body) = http::request(method, &url, token.as_ref().map(Token::secret));
    assert!(!body.contains("no such page"), "{method} {route}");
    ![401, 403].contains(&status)
}
