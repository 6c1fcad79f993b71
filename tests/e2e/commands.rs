//! How a command is started, and what its user is told when that goes wrong.

use crate::harness::{Cluster, MODES, Mode, Ran, Sandbox};

const WORDS: &str = "-D mr.streaming.shell=false";
/// Each way to run a command, with the flag that its hints ship a file by.
const WAYS: [(&str, &str); 2] = [("", "--file"), (WORDS, "-files")];

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("in", "b\na\n");
    sandbox
}

/// Runs a local job that has one attempt, in place of the last one.
#[track_caller]
fn run(sandbox: &Sandbox, flags: &str) -> Ran {
    sandbox.client(&format!("submit -q --overwrite -D mapreduce.map.maxattempts=1 {flags} -i in -o out"))
}

#[track_caller]
fn assert_refused(ran: Ran, pieces: &[&str]) {
    let stderr = ran.exits(1).says(pieces).stderr;
    assert!(stderr.contains("cannot run: ") && !stderr.contains("attempt_"), "{stderr}");
}

#[test]
fn words_reach_the_program_as_they_are_and_a_script_needs_no_first_line() {
    let cluster = Cluster::new();
    cluster.write("in", "x\n");
    cluster.write("src/cat", "printf '[%s]' \"$@\"\n");
    for mode in MODES {
        let job =
            format!("{WORDS} --file src/cat --mapper \"cat -F',' '' * \\$HOME\" -i in -o {}", mode.name());
        cluster.submit(mode, &job).ok();
        assert_eq!(cluster.output(mode.name()), "[-F][,][*][$HOME]\n");
    }
}

#[test]
fn a_script_in_an_archive_is_made_executable() {
    let cluster = Cluster::new();
    cluster.write("in", "x\n");
    cluster.write("up.sh", "#!/bin/sh\ntr a-z A-Z\n");
    cluster.shell("tar cf tools.tar up.sh");
    for mode in MODES {
        cluster
            .submit(
                mode,
                &format!("{WORDS} --archive 'tools.tar#t' --mapper t/up.sh -i in -o {}", mode.name()),
            )
            .ok();
        assert_eq!(cluster.output(mode.name()), "X\n");
    }
}

#[test]
#[ignore = "needs python3"]
fn python_imports_a_shipped_module_and_links_shipped_files_in_its_folder() {
    let cluster = Cluster::new();
    cluster.write("in", "x\n");
    cluster.write("lib/word.py", "NAME = 'deep/copy'\n");
    cluster.write("data", "linked");
    let script = "import os, word\nos.mkdir('deep')\nos.link(os.path.realpath('data'), word.NAME)\n\
                  print(open(word.NAME).read())\n";
    cluster.write("m.py", script);
    for mode in MODES {
        let files = "--file m.py --file lib/word.py --file data";
        cluster
            .submit(mode, &format!("{WORDS} {files} --mapper 'python3 m.py' -i in -o {}", mode.name()))
            .ok();
        assert_eq!(cluster.output(mode.name()), "linked\n");
    }
}

#[test]
fn a_spoiled_first_line_is_found_before_submission_and_the_fix_works() {
    let sandbox = sandbox();
    for (way, _) in WAYS {
        let job = format!("{way} --file 'my src/m.sh' --mapper m.sh");
        sandbox.write("my src/m.sh", "#!/usr/bin/env sh\r\ncat\r\n");
        assert_refused(run(&sandbox, &job), &["'my src/m.sh' has Windows (CRLF) line ends"]);
        assert_refused(run(&sandbox, &format!("{job} --rm 127.0.0.1:1 --detach")), &["CRLF"]);

        // The shell complains of the first line, and goes on.
        sandbox.write("my src/m.sh", "\u{feff}#!/bin/sh\r\ncat #\r\n");
        let warned = run(&sandbox, &job).ok().says(&["warning: ", "(BOM)"]).stderr;
        sandbox.shell(warned.split_once("fix that with: ").unwrap().1);
        assert_eq!(run(&sandbox, &job).ok().stderr, "");
        assert_eq!(sandbox.output("out"), "a\nb\n");
    }
}

#[test]
fn what_cannot_run_is_named_with_its_fix() {
    let sandbox = sandbox();
    sandbox.write("src/bare.py", "import sys\nprint(sys.argv)\n");
    sandbox.write("src/odd.sh", "#!/usr/bin/env bash9\ncat\n");
    sandbox.write("src/far.sh", "#!/nowhere/bash\ncat\n");
    sandbox.write("src/calls.sh", "#!/bin/sh\nsortt\n");

    let absolute = sandbox.path("src/calls.sh").display().to_string();
    for (way, ship) in WAYS {
        for (mapper, pieces) in [
            ("src/bare.py", &["no #! line", "`python3 src/bare.py`"][..]),
            ("src/odd.sh", &["status 127", "there is no bash9 on ", "PATH=", "it has bash"]),
            ("src/far.sh", &["there is no /nowhere/bash on ", "#! line of src/far.sh"]),
            ("src/calls.sh", &["there is no sortt on ", "it has sort"]),
            (&absolute, &["is not executable", "chmod +x", ship]),
            ("gone.sh", &[&format!("add {ship} gone.sh")]),
            ("sh gone.sh", &[&format!("add {ship} gone.sh")]),
            ("grep zzz", &["exited with status 1,", "no match", "-D stream.non.zero.exit.is.failure=false"]),
        ] {
            run(&sandbox, &format!("{way} --file src --mapper '{mapper}'")).exits(1).says(pieces);
        }
    }
}

#[test]
#[ignore = "needs python3"]
fn a_file_that_python_cannot_open_is_named_with_the_flag_that_ships_it() {
    let sandbox = sandbox();
    sandbox.write("src/opens.py", "open('stop.txt')\n");
    for (way, ship) in WAYS {
        let ran = run(&sandbox, &format!("{way} --file src --mapper 'python3 src/opens.py'"));
        ran.exits(1).says(&[&format!("add {ship} stop.txt")]);
    }
}

#[test]
fn an_unshipped_script_is_refused_unless_hadoop_would_see_it() {
    let cluster = Cluster::new();
    cluster.write("in", "a\n");
    cluster.write("m.sh", "tr a b\n");
    let job = "--mapper 'sh m.sh' -i in -o out";
    assert_refused(cluster.submit(Mode::Local, job), &["hint: add --file m.sh"]);
    assert_refused(cluster.submit(Mode::Containers, &format!("{WORDS} {job}")), &["hint: add -files m.sh"]);
    for flags in
        [format!("{WORDS} --mapper 'sh m.sh'"), format!("--mapper 'sh {}'", cluster.path("m.sh").display())]
    {
        run(&cluster, &flags).ok().says(&["warning: ", "only because the job runs locally"]);
        assert_eq!(cluster.output("out"), "b\n");
    }
    run(&cluster, "--mapper 'sh m.sh || cat'").ok().says(&["warning: m.sh was not shipped"]);
}

#[test]
fn the_callers_files_are_neither_changed_nor_taken_for_installed_programs() {
    let sandbox = sandbox();
    sandbox.write("log.txt", "precious\n");
    sandbox.write("sort", "exit 1\n");
    run(&sandbox, &format!("{WORDS} --mapper 'tee log.txt' --reducer sort")).ok();
    assert_eq!(sandbox.output("out"), "a\nb\n");
    assert_eq!(std::fs::read_to_string(sandbox.path("log.txt")).unwrap(), "precious\n");
}

#[test]
fn a_pipe_with_no_shell_gets_a_form_that_works() {
    let sandbox = sandbox();
    let ran = run(&sandbox, &format!("{WORDS} -r 0 --mapper 'cat | sort'"));
    let stderr = ran.exits(1).says(&["would never run sort", r#"["cat", "|", "sort"]"#]).stderr;
    let form = stderr.split_once("write it as ").unwrap().1.split_once("; ").unwrap().0;
    assert_eq!(run(&sandbox, &format!("{WORDS} -r 0 --mapper {form}")).ok().stderr, "");
    assert_eq!(sandbox.output("out"), "a\nb\n");
}

#[test]
fn a_status_may_be_allowed_but_a_crash_is_told_and_a_missing_program_fails() {
    let sandbox = sandbox();
    for (way, _) in WAYS {
        let job = format!("{way} -D stream.non.zero.exit.is.failure=false --mapper");
        assert_eq!(run(&sandbox, &format!("{job} 'grep zzz'")).ok().stderr, "");
        run(&sandbox, &format!(r#"{job} "sh -c 'cat; kill -9 \$\$'""#)).ok().says(&["warning: ", "signal 9"]);
        assert_eq!(sandbox.output("out"), "a\nb\n");
        run(&sandbox, &format!("{job} no-such-program")).exits(1);
    }
}

#[test]
fn head_may_stop_early_and_a_crash_is_never_a_broken_pipe() {
    let cluster = Cluster::new();
    cluster.write("in/a", "line\n".repeat(300_000));
    cluster.write("in/b", "line\n".repeat(200_000));
    for mode in MODES {
        let ran = cluster.submit(mode, &format!("{WORDS} --mapper 'head -1' -i in -o {}", mode.name())).ok();
        assert!(!ran.stderr.contains("warning"), "{}", ran.stderr);
        assert_eq!(cluster.output(mode.name()), "line\nline\n");
    }
    let ran = run(&cluster, &format!("{WORDS} --mapper \"sh -c 'exit 3'\""))
        .exits(1)
        .says(&["exited with status 3"]);
    assert!(!ran.stderr.to_lowercase().contains("pipe"), "{}", ran.stderr);
    run(&cluster, "-D stream.map.input=rawbytes --mapper 'cat >/dev/null; exit 3'")
        .exits(1)
        .says(&[" bytes from "]);
}

#[test]
fn a_task_that_times_out_says_whether_it_was_computing() {
    let cluster = Cluster::new();
    cluster.write("in", "a\n");
    let job = "-D mapreduce.task.timeout=2000 -D mapreduce.map.maxattempts=1 -i in -o out --mapper";
    let mut spinning = cluster.start(Mode::Local, &format!("{job} 'while :; do :; done'"));
    let advice = ["timed out", "reporter:status:", "mapreduce.task.timeout"];
    cluster
        .submit(Mode::Containers, &format!("{job} 'sleep 700'"))
        .exits(1)
        .says(&advice)
        .says(&["`sleep` was blocked"]);
    spinning.finish().exits(1).says(&["`bash` was computing"]);
}

#[test]
fn the_environment_has_hadoops_defaults_and_long_values_may_be_cut() {
    let sandbox = sandbox();
    run(&sandbox, &format!("{WORDS} --mapper env")).ok();
    let output = format!("mapred_output_dir=file:{}", sandbox.path("out").display());
    let input = format!("mapreduce_input_fileinputformat_inputdir=file:{}", sandbox.path("in").display());
    let variables = sandbox.output("out");
    for line in ["mapreduce_job_name=streaming", "mapreduce_map_memory_mb=1024", &output, &input] {
        assert!(variables.lines().any(|variable| variable == line), "{line}");
    }
    run(&sandbox, "-D stream.jobconf.truncate.limit=2 -D my.a=ééé --env B=long --mapper 'echo $my_a $B'")
        .ok();
    assert_eq!(sandbox.output("out"), "éé long\n");
}

#[test]
fn reports_have_a_prefix_that_may_change_and_end_like_any_line() {
    let sandbox = sandbox();
    sandbox.write(
        "m.sh",
        r"printf '5%%\r@counter:g,n,1\r@counter:g,n,2\r\n@counter:g,n, 4\nreporter:counter:g,n,8' >&2",
    );
    let job =
        "--json -D stream.stderr.reporter.prefix=@ --file m.sh --mapper 'sh m.sh' -D mr.hadoop.compatible";
    // Hadoop takes no space before the number.
    for (is_hadoops, sum) in [(true, 3), (false, 7)] {
        assert_eq!(run(&sandbox, &format!("{job}={is_hadoops}")).ok().json()["counters"]["g"]["n"], sum);
    }
}

#[test]
fn a_script_with_lone_carriage_returns_is_named_with_a_fix_that_works() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a\n");
    sandbox.write("m.sh", "#!/bin/sh\rcat\r");
    sandbox
        .client("submit --file m.sh --mapper 'sh m.sh' -i in -o empty")
        .exits(1)
        .says(&["old Mac (CR) line ends"]);
    let job = "submit --file m.sh --mapper ./m.sh -i in -o out";
    let refusal = sandbox.client(job).exits(1).stderr;
    sandbox.shell(refusal.split_once("fix that with: ").unwrap().1.lines().next().unwrap());
    sandbox.client(job).ok();
    assert_eq!(sandbox.output("out"), "a\n");
}

#[test]
fn a_shipped_script_with_a_space_in_its_name_must_be_quoted() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a\n");
    sandbox.write("mon é [1].sh", "#!/bin/sh\ncat\n");
    let job =
        |mapper| sandbox.client(&format!("submit --file 'mon é [1].sh' --mapper {mapper} -i in -o out"));
    job("'mon é [1].sh'").exits(1).says(&["write it as 'mon é [1].sh'"]);
    job("\"'mon é [1].sh'\"").ok();
}

#[test]
fn a_second_file_after_one_flag_is_told_to_get_its_own() {
    let sandbox = Sandbox::new();
    ["in", "m.sh", "r.sh"].iter().for_each(|name| sandbox.write(name, "cat\n"));
    sandbox.client("submit --file m.sh r.sh --mapper 'sh m.sh' -i in -o out").exits(2).says(&["--file r.sh"]);
}
