//! Commands as mappers, combiners and reducers.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use mr_core::counters::{COMBINE_INPUT_RECORDS, MAP_INPUT_RECORDS, MAP_OUTPUT_RECORDS, REDUCE_INPUT_RECORDS};
use mr_core::diagnostic::DiagnosticKind;
use mr_core::job::Commands;
use mr_engine::{Control, Streaming};

use crate::TestJob;

fn commands(mappers: &[&str], combiner: Option<&str>, reducer: Option<&str>) -> Streaming {
    let mappers = mappers.iter().map(|mapper| mapper.to_string()).collect();
    crate::with_defaults(Commands {
        mappers,
        combiner: combiner.map(Into::into),
        reducer: reducer.map(Into::into),
        after_reduce: Vec::new(),
    })
}

fn mapper(command: &str) -> Streaming {
    commands(&[command], None, None)
}

fn numbers() -> String {
    (0..200_000).map(|number| format!("{number}\n")).collect()
}

fn ship(job: &TestJob, name: &str, script: &str) {
    let path = job.path("files").join(name);
    fs::create_dir_all(job.path("files")).unwrap();
    // A file that this process holds open for writing cannot be run by a child of another test's thread.
    let written = std::process::Command::new("bash")
        .args(["-c", "printf %s \"$1\" >\"$0\""])
        .arg(&path)
        .arg(script)
        .status();
    assert!(written.unwrap().success());
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

fn wait_until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(30));
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn has_ended(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{}/stat", pid.trim())).map_or(true, |stat| stat.contains(") Z "))
}

#[test]
fn mappers_chain_and_no_tab_is_added() {
    let logic = commands(&["tr ' ' '\\n'", "sed 's/^a$/A/'"], None, Some("uniq -c | tr -s ' '"));
    assert_eq!(TestJob::new(&[]).input("in", "b a\r\nb").text(&logic), " 1 A\n 2 b\n");
}

#[test]
fn as_in_hadoop_a_reducer_that_gets_no_record_runs_but_is_not_heard() {
    let job = TestJob::new(&[("mr.hadoop.compatible", "true")]).input("in", "");
    let outcome = job.run(&commands(&[], None, Some("wc -l; echo reporter:counter:g,n,1 >&2"))).unwrap();
    assert_eq!((outcome.parts, outcome.counters.get(("g", "n"))), (vec![Vec::new()], None));
    assert!(job.run(&commands(&[], None, Some("exit 3"))).is_err());
}

#[test]
fn a_combiner_gets_sorted_lines_and_may_write_in_any_order() {
    let sum =
        "awk '$1 < last { exit 3 } { last = $1; n[$1] += $2 } END { for (k in n) print k \"\\t\" n[k] }'";
    let text: String = (0..3000).map(|number| format!("k{}\t1\n", number % 3)).collect();
    let job = TestJob::new(&[("io.sort.mb", "1"), ("io.sort.spill.percent", "0.02")]).input("in", text);
    let outcome =
        job.run(&commands(&[], Some(&format!("{sum} | sort -r")), Some(&format!("{sum} | sort")))).unwrap();
    assert_eq!(outcome.parts, [b"k0\t1000\nk1\t1000\nk2\t1000\n"]);
    assert_eq!(outcome.counters.get(COMBINE_INPUT_RECORDS), Some(3000));
}

#[test]
fn a_command_may_stop_reading_early() {
    let job = TestJob::new(&[]).input("in", numbers());
    let outcome = job.run(&mapper("cat | head -2")).unwrap();
    assert_eq!(outcome.parts, [b"0\n1\n"]);
    assert_eq!(outcome.counters.get(MAP_INPUT_RECORDS), Some(200_000));
    assert_eq!(job.text(&commands(&["cat"], None, Some("head -1"))), "0\n");
    assert_eq!(job.text(&commands(&["yes", "cat", "head -1"], None, None)), "y\n");
}

#[test]
fn a_failure_in_any_stage_shows_the_command_its_input_and_its_stderr() {
    let job = TestJob::new(&[]).input("in", "a\nb\n");
    let error = job.run(&mapper("(cat; seq 100 >&2; printf 'bad\\033' >&2; exit 3) | cat")).unwrap_err();
    assert_eq!(error.kind, DiagnosticKind::Failed);
    let fed =
        format!("| cat` exited with status 3, having been fed 2 lines from {}\n", job.path("in").display());
    assert!(
        error.to_string().contains(&fed) && error.to_string().ends_with("\n  100\n  bad\\u{1b}"),
        "{error}"
    );
    assert!(fs::read_to_string(job.path("m_000000-log")).unwrap().starts_with("1\n2\n"));
}

#[test]
fn shipped_files_are_found_and_what_cannot_run_is_explained() {
    let job = TestJob::new(&[]).input("in", "a\n");
    ship(&job, "map.sh", "#!/bin/sh\ntr a b\n");
    ship(&job, "dos.sh", "#!/bin/sh\r\ncat\r\n");
    for command in ["map.sh", "./map.sh", "sh map.sh"] {
        assert_eq!(job.text(&mapper(command)), "b\n");
    }
    for (command, hint) in
        [("dos.sh", "CRLF"), ("./gone.py", "--file gone.py"), ("no-such-program", "install")]
    {
        let error = job.run(&mapper(command)).unwrap_err();
        assert!(error.kind == DiagnosticKind::Permanent && error.to_string().contains(hint), "{error}");
    }
    assert!(job.run(&mapper("awk -f gone.awk")).unwrap_err().to_string().contains("--file gone.awk"));
}

#[test]
fn the_environment_has_the_task_and_no_secret() {
    let settings = [("my.key-1", "x"), ("my.other", "x"), ("fs.s3a.secret.key", "hush"), ("io.sort.mb", "9")];
    let mut job = TestJob::new(&settings).input("in", "");
    job.spec.env =
        [("my_other", "two words"), ("MR_TOKEN", "hush")].map(|(k, v)| (k.into(), v.into())).into();
    let variables = job.text(&mapper("env"));
    let file = format!("mapreduce_map_input_file=file:{}", job.path("in").display());
    let attempt = "mapred_task_id=attempt_1_0001_m_000000_0";
    for line in
        ["my_key_1=x", "my_other=two words", "io_sort_mb=9", "mapreduce_task_ismap=true", attempt, &file]
    {
        assert!(variables.lines().any(|variable| variable == line), "{line}");
    }
    assert!(!variables.contains("=hush"));
}

#[test]
fn reports_become_counters_and_status_within_limits() {
    let job = TestJob::new(&[]).input("in", "");
    let logic = mapper("printf 'reporter:%s\\r\\n' counter:g,n,5 counter:g,n,-2 status:fine >&2");
    assert_eq!(job.run(&logic).unwrap().counters.get(("g", "n")), Some(3));
    assert_eq!(job.control.status(), "fine");
    assert!(!job.path("logs").exists());
    let error = job.run(&mapper("printf 'reporter:counter:g,%s,1\\n' $(seq 2000) >&2")).unwrap_err();
    assert!(error.to_string().contains("over 1000 different counters"), "{error}");
}

#[test]
fn nothing_is_left_running_but_a_late_writer_is_heard() {
    let job = TestJob::new(&[]).input("in", "a\n");
    let pid = job.text(&mapper("sleep 1000 >/dev/null & echo $!"));
    wait_until(|| has_ended(&pid));
    assert_eq!(job.text(&mapper("tee >(sleep 2; echo late)")), "a\nlate\n");
    assert!(fs::read_to_string(job.path("m_000000-log")).unwrap().contains("waiting for a background"));
}

#[test]
fn a_daemon_that_lets_go_of_the_output_is_not_waited_for() {
    let job = TestJob::new(&[]).input("in", "a\n");
    let daemon = format!(
        "setsid sh -c ': >up; while [ -e {} ]; do sleep 0.1; done' >/dev/null & until [ -e up ]; do sleep 0.01; done; echo $!",
        job.path("in").display()
    );
    let pid = job.text(&mapper(&daemon));
    assert!(!has_ended(&pid));
    drop(job);
    wait_until(|| has_ended(&pid));
}

#[test]
fn a_sigpipe_hides_no_crash_and_the_shell_works_as_ever() {
    let job = TestJob::new(&[]).input("in", "a\n");
    let crash = "(exit 3) | yes | head -1";
    for form in [
        "@",
        "(@) | cat",
        "@ && echo no",
        "f() { @; }; trap : EXIT; f",
        "set -eu; @",
        "yes | head -1; exit 3",
    ] {
        let error = job.run(&mapper(&form.replace('@', crash))).expect_err(form);
        assert!(error.to_string().contains("status 3"), "{error}");
    }
    for form in ["@ || true", "false | cat; yes | head -1", "false | echo y; exit 0", "echo y$1 | cat # c"] {
        assert_eq!(job.text(&mapper(&form.replace('@', crash))), "y\n", "{form}");
    }
    for command in ["echo $PPID | cat", "sh -c 'echo $PPID'"] {
        assert_eq!(job.text(&mapper(command)), format!("{}\n", std::process::id()));
    }
}

#[test]
fn a_mapper_never_sees_that_the_next_one_stopped_reading() {
    let job = TestJob::new(&[]).input("in", numbers().repeat(3));
    assert_eq!(job.text(&commands(&["trap '' PIPE; cat", "head -2"], None, None)), "0\n1\n");
}

#[test]
fn common_slips_get_a_hint() {
    let job = TestJob::new(&[]).input("in", "a\n");
    ship(&job, "bare.py", "print('a')\n");
    ship(&job, "bom.py", "\u{feff}#!/usr/bin/env python3\nprint('a')\n");
    for (logic, hint) in [
        (mapper("bare.py"), "no #! line"),
        (mapper("cat | ./bom.py"), "(BOM)"),
        (mapper("echo BrokenPipeError >&2; exit 1"), "stopped reading"),
        (commands(&[], None, Some("NONE")), "-r 0"),
    ] {
        let error = job.run(&logic).unwrap_err();
        assert!(error.to_string().contains(hint), "{error}");
    }
    assert!(!job.run(&mapper("bash bare.py")).unwrap_err().to_string().contains("#!"));
}

#[test]
fn cancelling_ends_a_blocked_command_and_a_sleep() {
    let job = TestJob::new(&[]).input("in", numbers());
    std::thread::scope(|scope| {
        let task = scope.spawn(|| job.run(&mapper("sleep 1000 & echo reporter:status:$! >&2; wait")));
        wait_until(|| !job.control.status().is_empty());
        job.control.cancel();
        assert_eq!(task.join().unwrap().unwrap_err().kind, DiagnosticKind::Cancelled);
    });
    wait_until(|| has_ended(&job.control.status()));

    let control = Control::default();
    std::thread::scope(|scope| {
        let task = scope.spawn(|| control.sleep(Duration::MAX));
        wait_until(|| control.activity() > 0);
        control.cancel();
        assert!(task.join().unwrap().is_err());
    });
}

#[test]
fn counted_repeats_come_out_as_from_a_plain_stable_sort() {
    let key = |n: usize| format!("{}{}", "k".repeat(n % 3 * 9), n * n % 5003);
    let inputs: [&dyn Fn(usize) -> String; 5] = [
        &|n| format!("{}\t1\n", key(n)),
        &|n| format!("{}{}\n", key(n), ["", "\t", "\t\0", "\tabc", "\tab"][n / 7000 % 5]),
        &|n| format!("{}\t{}\n", key(n), if n == 40_000 { "too long to count" } else { "1" }),
        &|n| format!("{}\t{}\n", key(n % 7), n % 1000),
        &|n| format!("{}\t1\n", if n % 2 == 0 { key(n % 8) } else { n.to_string() }),
    ];
    for line in inputs {
        let mut lines: Vec<_> = (0..80_000).map(line).collect();
        let job = TestJob::new(&[("mapreduce.task.io.sort.mb", "1")]).input("in", lines.concat());
        let outcome = job.run(&commands(&["cat"], None, Some("cat"))).unwrap();
        lines.sort_by_cached_key(|line| line.split(['\t', '\n']).next().map(String::from));
        assert!(outcome.parts.concat() == lines.concat().as_bytes(), "{}", line(1));
        let counted = [MAP_OUTPUT_RECORDS, REDUCE_INPUT_RECORDS].map(|counter| outcome.counters.get(counter));
        assert_eq!(counted, [Some(80_000); 2]);
    }
}
