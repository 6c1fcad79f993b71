//! `--resume` among crashes, rivals and outputs that someone has tampered with.

use std::collections::BTreeMap;
use std::fs;

use rustix::process::Signal;

use crate::harness::{Cluster, Mode, Sandbox, wait_until};
use crate::resume::{break_on, noting, started, wait_for_start};

type Tree = BTreeMap<String, String>;

/// Without the manifest, which lists the files of two outputs while one becomes the other.
fn results(mut tree: Tree) -> Tree {
    tree.remove(".mr-manifest");
    tree
}

/// One history of edits, and of resumes that fail, crash or are killed.
fn try_history(sandbox: &Sandbox, seed: u64) {
    let read = || if sandbox.path("out").exists() { sandbox.tree("out") } else { Tree::new() };
    let (mut random, is_by_line) = (fastrand::Rng::with_seed(seed), seed.is_multiple_of(2));
    let job = format!(
        "submit -i 'in/*' {} {}",
        noting(sandbox),
        if is_by_line { "--each-line" } else { "--name-by-input" }
    );
    let clean = || {
        break_on(sandbox, "");
        sandbox.client(&format!("{job} --overwrite -o clean")).ok();
        sandbox.tree("clean")
    };
    sandbox.write("in/first", "0\n");
    let mut last_whole = Tree::new();
    for round in 0..8 {
        for _ in 0..random.usize(1..5) {
            let name = format!("in/{}/{}", random.char('a'..='c'), random.u8(..3));
            match random.u8(..12) {
                0 => drop(sandbox.shell(&format!("echo ' {round}' | tr -d '\\n' >>run.sh"))),
                1..=3 => drop(fs::remove_file(sandbox.path(&name))),
                _ => sandbox.write(&name, format!("{}\n", random.u8(..10))),
            }
        }
        let expected = results(clean());
        break_on(sandbox, &format!("<{}>", random.u8(..20)));
        started(sandbox);
        let (fate, crash) =
            (random.u8(..5), format!("-D mr.test.crash-after-commit-steps={}", random.u8(..12)));
        let mut client = sandbox
            .spawn("mr-client", &format!("{job} --resume -o out {}", if fate < 3 { &crash } else { "" }));
        if fate >= 3 {
            let lines = random.usize(1..4);
            let has_begun = || fs::read_to_string(sandbox.aside("started")).unwrap().lines().count() >= lines;
            wait_until("some commands or the end", || {
                has_begun() || client.stderr().contains("\njob_") && client.stderr().contains(" (streaming) ")
            });
            client.signal(if fate == 3 { Signal::KILL } else { Signal::INT });
        }
        let (ran, found) = (client.finish(), results(read()));
        assert!(
            !ran.stderr.contains("already exists") && !ran.stderr.contains("not kept"),
            "seed {seed}: {}",
            ran.stderr
        );
        if ran.code == Some(0) || found.contains_key("_SUCCESS") && found != last_whole {
            assert_eq!(found, expected, "seed {seed}, round {round}: {}", ran.stderr);
            last_whole = found;
        }
    }
    let expected = clean();
    sandbox.client(&format!("{job} --resume -o out")).ok();
    assert_eq!(read(), expected, "seed {seed}");
}

#[test]
fn after_any_history_a_resume_equals_a_clean_run_and_success_never_lied() {
    let seeds = std::env::var("MR_TEST_RESUME_SEEDS").map_or(8, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let sandbox = Sandbox::new();
        try_history(&sandbox, seed);
        assert_eq!(sandbox.entries(), ["clean", "in", "out", "run.sh"], "seed {seed}");
    }
}

#[test]
fn the_next_am_finishes_an_update_from_any_step() {
    let cluster = Cluster::new();
    let job = format!("--name-by-input --resume -i 'in/*' {}", noting(&cluster));
    cluster.write("in/kept", "kept\n");
    cluster.submit(Mode::Local, &format!("{job} -o out")).ok();
    for step in 0..13 {
        cluster.shell(&format!(
            "rm -rf in/new*; mkdir in/new{step}; echo {step} | tee in/new{step}/x >in/changed"
        ));
        break_on(&cluster, if step % 3 == 1 { "<bad>" } else { "" });
        cluster.write("in/bad", "bad\n");
        let crashing = format!("{job} -o out -D mr.test.crash-after-commit-steps={step}");
        let [code, clean_code] =
            [cluster.submit(Mode::Uber, &crashing), cluster.submit(Mode::Local, &format!("{job} -o {step}"))]
                .map(|ran| ran.code);
        let [found, clean] = ["out", &step.to_string()].map(|name| {
            let mut tree = cluster.tree(name);
            // The task's number and its node differ.
            tree.entry("_errors/failed.jsonl".into()).and_modify(String::clear);
            tree
        });
        assert_eq!((code, found), (clean_code, clean), "step {step}");
    }
    assert!(!cluster.entries().iter().any(|name| name.starts_with('.')));
}

#[test]
fn of_two_resumes_only_one_commits() {
    let sandbox = Sandbox::new();
    let job = format!("submit --each-line --resume -o out {}", noting(&sandbox));
    for (name, lines) in [("first", "a\n"), ("one", "a\nwait\nb\n"), ("other", "a\nwait\nc\nd\n")] {
        sandbox.write(name, lines);
    }
    sandbox.client(&format!("{job} -i first")).ok();
    let mut clients = ["one", "other"].map(|input| sandbox.spawn("mr-client", &format!("{job} -i {input}")));
    wait_for_start(&sandbox, 2);
    fs::write(sandbox.aside("open"), "").unwrap();
    let [one, other] = clients.each_mut().map(|client| client.finish());
    let (winner, loser) = if one.code == Some(0) { ("one", other) } else { ("other", one) };
    loser.exits(1).says(&["another job"]);
    assert_eq!(
        sandbox.shell("ls out/_SUCCESS >&2; cut -c5- out/part-*"),
        sandbox.shell(&format!("cat {winner}"))
    );
}

#[test]
fn a_manifest_that_does_not_fit_its_output_is_named_and_nothing_is_removed() {
    let sandbox = Sandbox::new();
    sandbox.shell("mkdir in else; echo a >in/a; echo b >in/b; echo c >else/c");
    let job = "submit --name-by-input --resume --mapper cat";
    sandbox.client(&format!("{job} -i else -o foreign")).ok();
    for (damage, cause) in [
        ("truncate -s 90 .mr-manifest", ".mr-manifest is damaged"),
        ("rm _SUCCESS; : >.mr-manifest", ".mr-manifest is damaged"),
        (r#"echo mine >c; sed -i "s/\[\"b\"\]/[\"c\"]/" .mr-manifest"#, ".mr-manifest is damaged"),
        ("cp ../foreign/.mr-manifest .", "as far as its .mr-manifest tells"),
        ("echo mine >notes", "holds \"notes\", which no job wrote"),
        ("echo more >>a", "\"a\" is not as its .mr-manifest says"),
        ("rm .mr-manifest", "no job wrote"),
    ] {
        sandbox.shell("rm -rf out");
        sandbox.client(&format!("{job} -i in -o out")).ok();
        sandbox.shell(&format!("cd out; {damage}"));
        let before = sandbox.tree("out");
        sandbox.client(&format!("{job} -i in/a -o out")).exits(1).says(&[cause]);
        assert_eq!(sandbox.tree("out"), before, "{damage}");
    }
}

#[test]
fn slips_cost_no_finished_work_and_never_get_a_false_success() {
    let sandbox = Sandbox::new();
    let run = |lines: &str, mapper: &str| {
        sandbox.write("lines", lines.replace(' ', "\n"));
        sandbox.client(&format!("submit --each-line --resume -i lines -o out --mapper '{mapper}'"))
    };
    run("a b", "grep a").exits(3);
    let partial = sandbox.tree("out");
    run("a b", "gerp a").exits(1);
    assert_eq!(sandbox.tree("out"), partial);

    let removing = format!("cat; rm -f {}", sandbox.path("out/part-00000").display());
    run("a b", &removing).ok();
    run("a b c", &removing).exits(1).says(&["\"part-00000\" was removed"]);
    assert!(!sandbox.path("out/_SUCCESS").exists());
    run("a b c", &removing).ok().says(&["keeping the results of 2 lines"]);

    let numbered = "cat >$mapreduce_task_output_dir/plot-$mapreduce_task_partition";
    run("a b", numbered).ok();
    run("z a b", numbered).ok();
    assert_eq!(sandbox.shell("cat out/plot-*"), "z\na\nb\n");
}
