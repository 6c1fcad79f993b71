//! Users' own programs: how they are started, shipped, refused and replayed.

use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{fs, io, thread};

use mr_proto::jobs_client::JobsClient;
use mr_proto::{FileChunk, JobFile, JobSpec, NativeProgram, Submission, job_spec};
use mr_rpc::token::Token;
use rustix::process::Signal;

use crate::harness::{Cluster, MODES, Mode, Ran, Sandbox, TOKEN, wait_for, wait_until};

/// `cargo test` builds them, and so does `cargo build --examples`.
pub fn example(name: &str) -> String {
    let path = Path::new(env!("CARGO_BIN_EXE_mr-client")).with_file_name("examples").join(name);
    assert!(path.exists(), "{path:?} is not built: run `cargo build --examples`");
    path.to_str().unwrap().into()
}

fn submit(cluster: &Cluster, mode: Mode, program: &str, args: &str) -> Ran {
    cluster.submit(mode, &format!("--program {:?} {args}", example(program)))
}

fn files_in(folder: PathBuf) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

#[test]
fn word_count_equals_the_built_in_in_every_mode_and_is_shipped_once() {
    let cluster = Cluster::of(&[(4096, 3)]);
    cluster.write("in/a", "the quick  fox\r\nthe\tlazy café\n\n");
    cluster.write("in/b", "fox and the dog");
    cluster.submit(Mode::Local, "wordcount -i in -o built-in -r 2").ok();
    let copies = || {
        cluster.wait_until_clean();
        let paths = ["rm/job-files-v1", "node-0/mr-nm.cache"]
            .into_iter()
            .flat_map(|name| files_in(cluster.aside(name)));
        paths
            .map(|path| (path.metadata().unwrap().ino(), path.metadata().unwrap().modified().unwrap()))
            .collect::<Vec<_>>()
    };
    cluster
        .spawn(&example("wordcount"), &format!("--rm {} -i in -o direct -r 2", cluster.address))
        .finish()
        .ok();
    assert_eq!(cluster.parts("direct"), cluster.parts("built-in"));
    let first = copies();
    for mode in MODES {
        let report =
            submit(&cluster, mode, "wordcount", &format!("-i in -o {} -r 2", mode.name())).ok().json();
        assert_eq!(report["mode"], mode.name());
        assert_eq!(cluster.parts(mode.name()), cluster.parts("built-in"));
        assert_eq!((first.len(), &copies()), (2, &first));
    }
}

#[test]
fn a_program_explains_its_own_command_line() {
    let sandbox = Sandbox::new();
    let run = |args: &str| sandbox.spawn(&example("wordcount"), args).finish();
    let help = run("--help").ok().stdout;
    assert!(help.contains("Usage: wordcount [OPTIONS]") && help.contains("--rm <HOST:PORT>"), "{help}");
    run("-o out").exits(2).says(&["needs an input"]);
    run("-i in -o out --reducrs 2").exits(2).says(&["'--reducers'"]);
    sandbox.spawn(&example("errands"), "--detach").finish().exits(2).says(&["--detach cannot work"]);
    for (path, cause) in [("/bin/true", "does not answer as an mr program"), ("missing", "No such file")] {
        sandbox.client(&format!("submit --program {path} -i a -o b")).exits(2).says(&[path, cause, "hint:"]);
    }
}

#[tokio::test]
async fn a_program_that_a_node_cannot_run_fails_its_job_at_once() {
    let cluster = Cluster::of(&[(4096, 3)]);
    let native = fs::read("/bin/true").unwrap();
    let mut foreign = native.clone();
    foreign[18] = if cfg!(target_arch = "x86_64") { 0xb7 } else { 0x3e };
    let renamed = |name: &[u8]| {
        let mut program = native.clone();
        program[native.windows(name.len()).position(|bytes| bytes == name).unwrap()] = b'X';
        program
    };
    let cases = [
        (foreign, ["it is built for", "-unknown-linux-musl"]),
        (renamed(b"ld-linux"), ["another libc", "-unknown-linux-musl"]),
        (renamed(b"libc.so.6"), ["missing or too old", "Xibc.so.6"]),
        (renamed(b"GLIBC_2."), ["missing or too old", "XLIBC_2."]),
        (
            b"#!/bin/sh\necho mr-protocol 99 9.0.0\n".into(),
            ["9.0.0, which speaks protocol 99", "build it again"],
        ),
        (b"\xcf\xfa\xed\xfe from a Mac".into(), ["no executable for linux", "-unknown-linux-musl"]),
        (native.clone(), ["does not answer as an mr program", "Job::run"]),
    ];
    let connection = mr_rpc::channel::connect(&cluster.address, &Token::new(TOKEN, "test").unwrap()).unwrap();
    let mut rm = JobsClient::new(connection);
    for (data, causes) in cases {
        let digest = rm.put_file(tokio_stream::once(FileChunk { data })).await.unwrap().into_inner().digest;
        let program =
            Some(job_spec::Program::Native(NativeProgram { name: "mine".into(), args: Vec::new() }));
        let output = Some(format!("file:{}", cluster.path("out").display()).into());
        let submission = Submission {
            nonce: digest.clone(),
            spec: Some(JobSpec { program, output, ..Default::default() }),
            files: vec![JobFile { name: "mine".into(), digest, unpack: false, is_program: true }],
            ..Default::default()
        };
        let job = rm.submit(submission).await.unwrap().into_inner().id;
        let ran = cluster
            .ask(&format!("wait {job}"))
            .exits(1)
            .says(&["cannot run the program \"mine\""])
            .says(&causes);
        assert!(!ran.stderr.contains("AM"), "no other AM was tried: {}", ran.stderr);
    }
    assert_eq!(cluster.entries(), [""; 0]);
}

/// The output of `errands`, by file name.
fn errands_output(sandbox: &Sandbox, output: &str) -> Vec<String> {
    let show = |path: PathBuf| {
        format!("{}: {}", path.file_name().unwrap().display(), fs::read_to_string(&path).unwrap())
    };
    files_in(sandbox.path(output)).into_iter().map(show).collect()
}

const ERRANDS_OUTPUT: [&str; 3] = [
    "_SUCCESS: ",
    "part-00000: left a\t1\nright b\t1\nright c\t1\n",
    "seen-m-00000: left a\t1\nright b\t1\nright c\t1\n",
];
const ERRANDS_PATHS: &str = "-i left=a -i right=b -i right=c -o out";

fn with_errands_input(sandbox: &Sandbox) {
    ["a", "b", "c"].into_iter().for_each(|name| sandbox.write(name, name));
}

#[test]
fn jobs_run_in_sequence_with_named_inputs_and_outputs_and_leave_no_scratch_data() {
    let cluster = Cluster::of(&[(4096, 3)]);
    with_errands_input(&cluster);
    let crash = "-D mr.test.crash-after-commit-steps=0";
    for (mode, flags) in [(Mode::Local, ""), (Mode::Uber, "--upload"), (Mode::Containers, crash)] {
        let ran = submit(&cluster, mode, "errands", &format!("{ERRANDS_PATHS} --overwrite {flags}")).ok();
        assert_eq!(errands_output(&cluster, "out"), ERRANDS_OUTPUT, "{mode:?}");
        let reports = serde_json::Deserializer::from_str(&ran.stdout).into_iter::<serde_json::Value>();
        let reports: Vec<_> = reports.map(Result::unwrap).collect();
        assert_eq!(reports.len(), 2);
        let log = match mode {
            Mode::Local => ran.stderr,
            _ => cluster.ask(&format!("logs {} --task maps", reports[0]["id"])).ok().stdout,
        };
        assert!(log.contains("tagging right b\n"), "{mode:?}: {log}");
        assert_eq!(cluster.ask("fs ls -a --json .mr-uploads").stdout.matches("path").count(), 0);
        assert_eq!(files_in(cluster.aside("tmp")), [] as [&Path; 0]);
    }
    let refused = submit(&cluster, Mode::Local, "errands", ERRANDS_PATHS).exits(1).says(&["already exists"]);
    assert_eq!(refused.stdout, "", "no job has run");
}

#[test]
#[ignore = "needs root"]
fn a_program_runs_as_the_user_of_run_as() {
    let cluster = Cluster::of(&[]);
    // The build folder may be closed to others.
    cluster.shell(&format!("cp {:?} {:?} ..", env!("CARGO_BIN_EXE_mr-nm"), env!("CARGO_BIN_EXE_mr-am")));
    for folder in ["", "cwd"] {
        fs::set_permissions(cluster.aside(folder), fs::Permissions::from_mode(0o777)).unwrap();
    }
    let place =
        format!("--rm {} --listen 127.0.0.1:0 --work-dir {:?}", cluster.address, cluster.aside("node"));
    let flags = format!("{place} --memory-mb 4096 --vcores 2 --log-format json --run-as nobody");
    let node = cluster.spawn(cluster.aside("mr-nm").to_str().unwrap(), &flags);
    node.logged("registered", "node");
    cluster.write("in", "a a");
    submit(&cluster, Mode::Containers, "wordcount", "-i in -o out").ok();
    assert_eq!(cluster.output("out"), "a\t2\n");
    assert_eq!(cluster.shell("stat -c %U out/part-00000"), "nobody\n");
}

#[test]
fn a_signal_between_jobs_ends_the_program() {
    let sandbox = Sandbox::new();
    with_errands_input(&sandbox);
    let mut program = sandbox.spawn(&example("errands"), &format!("{ERRANDS_PATHS} -- --pause"));
    wait_until("the first job's end", || program.stdout().contains("paused after 3 lines"));
    program.signal(Signal::INT);
    program.finish().exits(1).says(&["stopped by Ctrl-C"]);
    sandbox.assert_no_strays();
}

#[test]
fn a_signal_while_the_first_job_connects_stops_it() {
    let cluster = Cluster::of(&[(4096, 3)]);
    with_errands_input(&cluster);
    let (relay, rm) = (TcpListener::bind("127.0.0.1:0").unwrap(), cluster.address.clone());
    let flags = format!("--rm {} {ERRANDS_PATHS}", relay.local_addr().unwrap());
    let mut program = cluster.spawn(&example("errands"), &flags);
    relay.set_nonblocking(true).unwrap();
    let (first, _) = wait_for("the program to connect", || relay.accept().ok());
    program.signal(Signal::INT);
    relay.set_nonblocking(false).unwrap();
    thread::spawn(move || {
        for near in [first].into_iter().chain(relay.incoming().flatten()) {
            let far = TcpStream::connect(&rm).unwrap();
            for (mut from, mut to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
                thread::spawn(move || io::copy(&mut from, &mut to));
            }
        }
    });
    program.finish().exits(1).says(&["stopped by Ctrl-C before the job was submitted"]);
    assert_eq!(cluster.ask("list --json").ok().json(), serde_json::json!([]));
}

#[test]
fn the_replay_hint_is_a_command_that_works() {
    let cluster = Cluster::of(&[(4096, 3)]);
    with_errands_input(&cluster);
    cluster.write("c", "fine\nbad\nfine\n");
    for mode in [Mode::Local, Mode::Containers] {
        let failed = submit(&cluster, mode, "errands", &format!("{ERRANDS_PATHS} --upload")).exits(1);
        let (program, args) = failed.stderr.lines().last().unwrap().trim().split_once(' ').unwrap();
        assert_eq!(program, example("errands"));
        for program in [program, "mr-client"] {
            let ran = cluster.spawn(program, &format!("{args} --narrow")).finish().exits(1);
            ran.says(&["line 2 of", "the right input has a bad line"]);
        }
    }
}

#[test]
fn a_job_runs_inside_a_tokio_program_and_spares_its_children() {
    let cluster = Cluster::of(&[(4096, 3)]);
    cluster.write("in", "a\n");
    for mode in MODES {
        submit(&cluster, mode, "in_tokio", "-i in -o out --overwrite").ok();
        assert_eq!(cluster.output("out"), "a\t1\n");
    }
}
