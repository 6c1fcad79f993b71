//! The built-in jobs, run by the engine one task at a time.

use std::fs;

use mr_builtins::{HELP, prepare, resolve};
use mr_core::diagnostic::{Diagnostic, DiagnosticKind};
use mr_core::ids::JobId;
use mr_core::job::{JobSpec, Program};
use mr_core::location::Location;
use mr_core::properties::Properties;
use mr_engine::{Control, Standalone, plan};
use mr_storage::Staging;

type Settings<'a> = &'a [(&'a str, &'a str)];

const SMALL_SPLITS: (&str, &str) = ("fs.local.block.size", "7777");

fn spec(words: &str, settings: Settings, inputs: Vec<Location>, has_output: bool) -> JobSpec {
    let mut words = words.split(' ').map(String::from);
    JobSpec {
        client: Default::default(),
        program: Program::Native { name: words.next().unwrap(), args: words.collect() },
        inputs,
        output: has_output.then(|| Location::File("/out".into())),
        env: Vec::new(),
        properties: Properties::new(settings.iter().copied()).unwrap(),
    }
}

/// The parts that the job writes, given the content of its input files.
fn run(words: &str, settings: Settings, files: &[impl AsRef<[u8]>]) -> Result<Vec<Vec<u8>>, Diagnostic> {
    let root = tempfile::tempdir().unwrap();
    let path = |name: &dyn ToString| root.path().join(name.to_string());
    let inputs = files.iter().enumerate().map(|(number, content)| {
        fs::write(path(&format!("in{number}")), content).unwrap();
        Location::File(path(&format!("in{number}")))
    });
    let mut spec = spec(words, settings, inputs.collect(), true);
    prepare(&mut spec)?;
    let logic = &*resolve(&spec)?;
    let plan = plan(logic, &spec, JobId { cluster: 1, number: 1 }, root.path())?;
    let staging = Staging::at(&Location::File(root.path().into()), &spec.properties)?;
    let job = Standalone {
        job: JobId { cluster: 1, number: 1 },
        spec: &spec,
        logic,
        plan: &plan,
        folder: root.path(),
        staging: Some(&staging),
    };
    let outputs = job.run(&Control::default())?;
    let parts = outputs
        .iter()
        .flat_map(|(attempt, output)| output.files.iter().map(move |name| format!("{attempt}.{name}")));
    Ok(parts.map(|name| fs::read(path(&name)).unwrap()).collect())
}

fn text(words: &str, settings: Settings, files: &[&str]) -> String {
    String::from_utf8(run(words, settings, files).unwrap().concat()).unwrap()
}

#[test]
fn text_jobs_count_and_sort() {
    let files = ["\u{feff}b  a\tдостопримечательность\r\n\r\nb", &"a\n".repeat(300)];
    assert_eq!(text("wordcount", &[], &files), "a\t301\nb\t2\nдостопримечательность\t1\n");
    assert_eq!(text("grep ^b|т.|x*", &[], &files), "b\t2\nте\t1\nто\t1\nть\t1\n");
    assert_eq!(
        text("sort", &[("mapreduce.job.reduces", "3")], &["b\na\tz\n\n", "a\tc\nb\né"]),
        "\na\tc\na\tz\nb\nb\né\n"
    );
}

fn sorted_parts() -> Vec<Vec<u8>> {
    let generated = run("teragen 1000", &[("mapreduce.job.maps", "3")], &[""; 0]).unwrap();
    assert_eq!(generated.len(), 3);
    let sorted = run("terasort", &[SMALL_SPLITS, ("mapreduce.job.reduces", "3")], &generated).unwrap();
    let mut expected = run("teragen 1000", &[], &[""; 0]).unwrap().concat();
    expected.as_chunks_mut::<100>().0.sort();
    assert!(expected.len() == 100_000 && sorted.concat() == expected);
    sorted
}

#[test]
fn teravalidate_sums_up_sorted_records_whoever_made_them() {
    let foreign = vec![[[b'a'; 100], [b'a'; 100], [0xff; 100]].concat()];
    for parts in [sorted_parts(), foreign] {
        let all = parts.concat();
        let checksum: u64 = all.chunks(100).map(|record| u64::from(crc32fast::hash(record))).sum();
        let report = format!("checksum\t{checksum:x}\nrecords\t{}\n", all.len() / 100);
        assert_eq!(run("teravalidate", &[SMALL_SPLITS], &parts).unwrap(), [report.as_bytes()]);
    }
}

#[test]
fn teravalidate_finds_and_places_each_kind_of_fault() {
    let sorted = sorted_parts();
    let rejects = |spoil: &dyn Fn(&mut Vec<Vec<u8>>), phrases: &[&str]| {
        let mut parts = sorted.clone();
        spoil(&mut parts);
        let error = run("teravalidate", &[SMALL_SPLITS], &parts).unwrap_err();
        assert_eq!(error.kind, DiagnosticKind::Permanent);
        assert!(phrases.iter().all(|phrase| error.to_string().contains(phrase)), "{error}");
    };
    rejects(
        &|parts| parts[1][500..700].rotate_left(100),
        &["record 7 of", "in1, at byte 600, is out of order"],
    );
    rejects(&|parts| parts[1][7700..7900].rotate_left(100), &["in1, at byte 7800, is out of order"]);
    rejects(&|parts| parts.swap(1, 2), &["in2, at byte 0, is out of order"]);
    rejects(&|parts| parts[0].copy_within(0..100, 100), &["in0, at byte 100, is a duplicate"]);
    rejects(&|parts| drop(parts[1].drain(300..400)), &["the input has 999", "is missing", "in1 or"]);
    rejects(&|parts| parts[2].truncate(sorted[2].len() - 100), &["is missing", "at the end of", "in2"]);
    rejects(&|parts| drop(parts.pop()), &["teragen wrote 1000 records", "records missing"]);
    rejects(&|parts| parts[2].truncate(150), &["in2 ends in the middle of a record"]);
    for at in 200..300 {
        rejects(&|parts| parts[0][at] ^= 1, &["in0, at byte 200", "altered"]);
    }
}

#[test]
fn a_job_that_cannot_work_is_refused_with_the_fix() {
    let refusal = |words, reducers, has_input: bool, has_output| {
        let inputs = has_input.then(|| Location::File("/in".into())).into_iter().collect();
        prepare(&mut spec(words, &[("mapreduce.job.reduces", reducers)], inputs, has_output))
            .unwrap_err()
            .to_string()
    };
    for (message, fix) in [
        (
            refusal("wordcont", "1", true, true),
            "wordcount, grep, sort, teragen, terasort, teravalidate, sleep",
        ),
        (refusal("wordcount books", "1", true, true), "run as `wordcount`"),
        (refusal("grep", "1", true, true), "run as `grep PATTERN`"),
        (refusal("grep (", "1", true, true), "unclosed group"),
        (refusal("teragen -5", "0", false, true), "run as `teragen ROWS`"),
        (refusal("sleep --maps 0", "0", false, false), "--maps"),
        (refusal("sort", "1", false, true), "add -i"),
        (refusal("sort", "1", true, false), "add -o"),
        (refusal("teragen 5", "0", true, true), "leave out -i"),
        (refusal("sleep", "0", false, true), "leave out -o"),
        (refusal("sort", "0", true, true), "-r 1"),
        (refusal("teragen 5", "1", false, true), "-r 0"),
        (refusal("teravalidate", "2", true, true), "-r 1"),
    ] {
        assert!(message.contains(fix), "{message}");
    }
    let names = refusal("?", "1", true, true);
    let names = names.split_once("one of ").unwrap().1.split_once(", or").unwrap().0;
    assert!(names.split(", ").all(|name| HELP.contains(&format!("\n  {name} "))));
}
