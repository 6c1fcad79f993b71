//! Inputs, commands and scripts that are plain to their users.

use crate::harness::{Cluster, MODES, Mode, Sandbox};

#[test]
fn thousands_of_tiny_files_go_into_the_store() {
    let cluster = Cluster::of(&[]);
    // With no content, a file costs the RM no sync.
    (0..5000)
        .for_each(|number| cluster.write(&format!("in/{number}"), if number % 50 == 0 { "a\n" } else { "" }));
    cluster.ask("fs put in /in").ok();
    assert_eq!(cluster.aside("rm/store/in").read_dir().unwrap().count(), 5000);
}

#[test]
fn a_growing_file_is_read_to_the_last_line_end_that_it_had() {
    let cluster = Cluster::of(&[(4096, 3)]);
    let mapper = format!("cat; echo 1 >>{:?}", cluster.path("live.log"));
    let job =
        format!("--mapper '{mapper}' --reducer 'wc -l' --split-size 1000 -i live.log -o out --overwrite");
    for mode in MODES {
        cluster.shell("seq 1000 >live.log; printf 100 >>live.log");
        cluster.submit(mode, &format!("{job} -D mr.input.growing=true")).ok().says(&["has no end yet"]);
        assert_eq!(cluster.output("out"), "1000\n");
    }
    cluster.submit(Mode::Local, &job).exits(1).says(&["changed while", "mr.input.growing=true"]);
    for rotation in ["seq 5000 >new; mv new ", "seq 7 9000 >"] {
        let rotating = job.replace("echo 1 >>", rotation);
        cluster
            .submit(Mode::Local, &format!("{rotating} -D mr.input.growing=true"))
            .exits(1)
            .says(&["changed while"]);
    }
}

#[test]
fn a_compressed_file_of_no_bytes_has_no_lines() {
    let sandbox = Sandbox::new();
    sandbox.shell("mkdir in; echo pear | gzip >in/a.gz; touch in/b.{gz,bz2,zst}");
    sandbox.client("submit wordcount -i in -o out").ok();
    assert_eq!(sandbox.output("out"), "pear\t1\n");
}

#[test]
fn a_job_may_have_a_thousand_counters_of_its_own() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a\n");
    let job = |count| {
        format!("submit --mapper 'seq -f reporter:counter:g,c%g,1 {count} >&2; cat' -i in -o out{count}")
    };
    sandbox.client(&job(1000)).ok();
    sandbox.client(&job(1001)).exits(1).says(&["over 1000"]);
}

#[test]
fn an_output_that_a_task_makes_is_named_as_such() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a\n");
    let job = format!("submit --mapper 'mkdir {:?}' -i in -o out", sandbox.path("out"));
    sandbox.client(&job).exits(1).says(&["while the job ran", "another folder"]);
}

#[test]
fn the_job_is_printed_even_if_its_output_cannot_be_fetched() {
    let cluster = Cluster::of(&[(4096, 3)]);
    cluster.write("in", "a\n");
    let job = format!("--upload --mapper 'mkdir {:?}; cat' -i in -o out", cluster.path("out"));
    let report = cluster.submit(Mode::Containers, &job).exits(1).json();
    assert_eq!(report["state"], "succeeded");
    let again = cluster.ask(&format!("wait --json {}", report["id"].as_str().unwrap())).exits(1).json();
    assert_eq!(again["id"], report["id"]);
}

#[test]
#[ignore = "needs script"]
fn a_mapper_that_asks_at_the_terminal_fails_and_says_why() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a\n");
    for mapper in ["head -1 /dev/tty", "cat | head -1 /dev/tty", "exec >&- 2>&-; head -1 /dev/tty >/dev/null"]
    {
        let client = env!("CARGO_BIN_EXE_mr-client");
        let ran = sandbox
            .spawn("script", &format!(r#"-qec "{client} submit --mapper '{mapper}' -i in -o out" /dev/null"#))
            .finish();
        assert!(ran.exits(1).stdout.contains("asked at the terminal"));
    }
}

#[test]
fn advice_does_not_guess() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a\nb\nc\n");
    sandbox.write("map.sh", "cat >/dev/null; echo \"No module named 'numpy'\" >&2; exit 1");
    let ran = sandbox.client("submit --file map.sh --mapper 'sh map.sh' -i in -o out").exits(1);
    assert!(
        !ran.says(&["any of them may be the cause", "install the package that has numpy"])
            .stderr
            .contains("numpy.py")
    );
}

#[test]
fn a_shipped_program_finds_a_shipped_library() {
    let cluster = Cluster::of(&[(4096, 3)]);
    cluster.write("in", "a\n");
    cluster.write("lib.c", "int answer(void) { return 0; }");
    cluster.write("map.c", "int answer(void); int main(void) { return answer(); }");
    cluster.shell("cc -shared -fPIC -o libanswer.so lib.c && cc -o map map.c -L. -lanswer");
    for mode in MODES {
        cluster.submit(mode, "--file map --file libanswer.so --mapper ./map -i in -o out --overwrite").ok();
    }
}

#[test]
fn a_job_is_found_by_its_tag() {
    let cluster = Cluster::of(&[(4096, 3)]);
    let jobs = ["Run-17,nightly", "run-18"]
        .map(|tags| cluster.detach(&format!("sleep --maps 1 -D mapreduce.job.tags={tags}")));
    let setup = format!("MR_RM={} exec", cluster.address);
    let listed = cluster
        .spawn_after(&setup, "mr-client", "yarn application -list -appStates ALL -appTags run-17,other")
        .finish()
        .ok();
    assert_eq!(jobs.map(|job| listed.stdout.contains(&job.replace("job_", "application_"))), [true, false]);
}

#[test]
fn a_node_takes_hadoops_default_for_its_size() {
    let cluster = Cluster::of(&[]);
    let defaults = "-D yarn.nodemanager.resource.memory-mb=-1 -D yarn.nodemanager.resource.cpu-vcores=-1";
    let node = cluster.spawn(
        "mr-nm",
        &format!("--rm {} --listen 127.0.0.1:0 --log-format json {defaults}", cluster.address),
    );
    node.logged("registered", "node");
}

#[test]
fn the_hint_for_a_long_zstd_window_works_for_fs_text() {
    let (sandbox, mut packed) = (Sandbox::new(), zstd::Encoder::new(Vec::new(), 0).unwrap());
    packed.window_log(28).and_then(|()| std::io::Write::write_all(&mut packed, b"pear\n")).unwrap();
    sandbox.write("dump.zst", packed.finish().unwrap());
    sandbox.client("hadoop fs -text dump.zst").exits(1).says(&["hint: raise mapreduce.map.memory.mb"]);
    assert_eq!(
        sandbox.client("hadoop fs -D mapreduce.map.memory.mb=2048 -text dump.zst").ok().stdout,
        "pear\n"
    );
}
