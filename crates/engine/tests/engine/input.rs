//! Splits, line ends and compression.

use std::io::{Read, Write};

use flate2::Compression;
use mr_core::diagnostic::DiagnosticKind;
use mr_core::job::Commands;
use mr_engine::Streaming;

use crate::{TestJob, identity};

fn splits(settings: &[(&str, &str)], files: &[(&str, usize)]) -> Vec<(u32, u64, u64)> {
    let job = files.iter().fold(TestJob::new(settings), |job, (name, len)| job.input(name, vec![b'x'; *len]));
    job.plan(&identity()).unwrap().splits.iter().map(|split| (split.order, split.start, split.len)).collect()
}

#[test]
fn splits_follow_hadoops_rule_and_come_largest_first() {
    let size = ("fs.local.block.size", "100");
    assert_eq!(splits(&[size], &[("a", 210)]), [(1, 100, 110), (0, 0, 100)]);
    assert_eq!(splits(&[size], &[("a", 111), ("b", 0)]), [(0, 0, 100), (1, 100, 11), (2, 0, 0)]);
    assert_eq!(splits(&[size], &[("a.gz", 500)]), [(0, 0, 500)]);
    assert_eq!(splits(&[("mapred.map.tasks", "2")], &[("a", 50)]), [(0, 0, 25), (1, 25, 25)]);
    assert_eq!(splits(&[size, ("mapred.min.split.size", "300")], &[("a", 300)]), [(0, 0, 300)]);
}

#[test]
fn every_split_size_reads_each_line_once() {
    let text = "\u{feff}a\r\n\r\nb\r\rc\n\rd";
    for (is_hadoops, lines) in [("true", "\n\n\na\nb\nc\nd\n"), ("false", "\n\rd\na\nb\r\rc\n")] {
        for size in 1..=text.len() {
            let job = TestJob::new(&[
                ("fs.local.block.size", &size.to_string()),
                ("mr.hadoop.compatible", is_hadoops),
            ]);
            assert_eq!(job.input("in", text).text(&identity()), lines, "splits of {size}");
        }
    }
}

#[test]
fn a_crlf_across_two_reads_is_one_line_end() {
    for padding in ["", "a", "aa"] {
        let text = format!("{padding}{}", "x\r\n".repeat(20_000));
        let job = TestJob::new(&[("mapreduce.job.reduces", "0")]).input("in", &text);
        assert!(job.text(&identity()) == text.replace('\r', ""));
    }
}

#[test]
fn a_line_may_be_a_sixteenth_of_the_memory() {
    let run =
        |len| TestJob::new(&[("mapreduce.map.memory.mb", "4")]).input("in", "x".repeat(len)).run(&identity());
    assert_eq!(run(256 << 10).unwrap().parts[0].len(), (256 << 10) + 1);
    let error = run((256 << 10) + 1).unwrap_err();
    assert_eq!(error.kind, DiagnosticKind::Permanent);
    assert!(
        error.to_string().contains("/in is longer than") && error.to_string().contains("memory.mb"),
        "{error}"
    );
}

fn compress(extension: &str, text: &[u8]) -> Vec<u8> {
    let mut encoder: Box<dyn Read> = match extension {
        "gz" => Box::new(flate2::read::GzEncoder::new(text, Compression::fast())),
        "deflate" => Box::new(flate2::read::ZlibEncoder::new(text, Compression::fast())),
        "bz2" => Box::new(bzip2::read::BzEncoder::new(text, bzip2::Compression::fast())),
        _ => Box::new(zstd::stream::read::Encoder::new(text, 1).unwrap()),
    };
    let mut packed = Vec::new();
    encoder.read_to_end(&mut packed).unwrap();
    packed
}

#[test]
fn every_member_is_read_and_a_cut_anywhere_within_one_is_damage() {
    for extension in ["gz", "deflate", "bz2", "zst"] {
        let mut packed = compress(extension, b"b\r\na");
        let first_member = packed.len();
        packed.write_all(&compress(extension, b"a\nc\n")).unwrap();
        let job = |bytes: &[u8]| {
            TestJob::new(&[("fs.local.block.size", "5")]).input(&format!("in.{extension}"), bytes)
        };
        assert_eq!(job(&packed).text(&identity()), "aa\nb\nc\n");
        assert_eq!(job(b"").text(&identity()), "");
        for len in (1..packed.len()).filter(|len| *len != first_member) {
            let error = job(&packed[..len]).run(&identity()).expect_err(&format!("{extension} cut at {len}"));
            assert_eq!(error.kind, DiagnosticKind::Permanent);
            assert!(error.to_string().contains(&format!("in.{extension} is damaged")), "{error}");
        }
    }
}

#[test]
fn zeros_may_end_a_gzip_file_but_not_interrupt_it() {
    let (member, zeros) = (compress("gz", b"a\n"), vec![0; 100_000]);
    let job = |pieces: &[&[u8]]| TestJob::new(&[]).input("in.gz", pieces.concat());
    assert_eq!(job(&[&member, &member, &zeros]).text(&identity()), "a\na\n");
    assert!(
        job(&[&member, &zeros, &member]).run(&identity()).unwrap_err().to_string().contains("gap of zeros")
    );
}

#[test]
fn a_file_that_changes_while_it_is_read_fails_the_job() {
    for change in [": >", "echo b 1<>"] {
        let job = TestJob::new(&[]).input("in", "a\n".repeat(4 << 20));
        let mappers = vec![format!("{change}{}; wc -l", job.path("in").display())];
        let error = job.run(&crate::with_defaults(Commands { mappers, ..Commands::default() })).unwrap_err();
        assert!(error.to_string().contains("changed while the job ran"), "{error}");
    }
}

/// The parts of a map-only job with no command.
fn parts(settings: &[(&str, &str)], files: &[(&str, &[u8])]) -> Vec<String> {
    let job = TestJob::new(&[settings, &[("mapreduce.job.reduces", "0")]].concat());
    let job = files.iter().fold(job, |job, (name, bytes)| job.input(name, bytes));
    let logic = Streaming::new(&Commands::default(), &job.spec.properties).unwrap();
    job.run(&logic).unwrap().parts.into_iter().map(|part| String::from_utf8(part).unwrap()).collect()
}

const FORMAT: &str = "mapred.input.format.class";

#[test]
fn each_map_gets_its_n_lines_once_and_no_header() {
    let n_lines = |n, header, text: &str| {
        let settings = [
            (FORMAT, "NLineInputFormat"),
            ("mapred.line.input.format.linespermap", n),
            ("mr.input.skip.lines", header),
        ];
        parts(&settings, &[("empty", b""), ("in", text.as_bytes())])
    };
    assert_eq!(n_lines("1", "0", "\nab\r\nc"), ["1\tab\n", "5\tc\n", "0\t\n"]);
    assert_eq!(n_lines("1", "1", "\nab\r\nc"), ["1\tab\n", "5\tc\n"]);
    assert_eq!(n_lines("2", "1", "\u{feff}h\ra\rb\rc\r"), ["5\ta\n7\tb\n", "9\tc\n"]);
    assert_eq!(n_lines("2", "1", "\u{feff}h\na\rb\nc\n"), ["5\ta\rb\n9\tc\n"]);
}

#[test]
fn a_combined_split_has_each_files_own_offsets_header_and_codec() {
    let settings = [(FORMAT, "CombineTextInputFormat"), ("mr.input.skip.lines", "1")];
    let files = [("a", &b"h\r\na"[..]), ("b", b""), ("c.gz", &compress("gz", b"h\nc\nd\n"))];
    assert_eq!(parts(&settings, &files), ["3\ta\n2\tc\n4\td\n"]);
}

#[test]
fn a_key_ends_at_the_first_letter_of_the_separator() {
    let settings = [(FORMAT, "KeyValueTextInputFormat"), ("key.value.separator.in.input.line", "é;")];
    assert_eq!(parts(&settings, &[("in", "èaé;bé\nbare".as_bytes())]), ["èa\t;bé\nbare\t\n"]);
}

#[test]
fn a_delimited_record_has_a_lines_limit() {
    let job = TestJob::new(&[("mapreduce.map.memory.mb", "4"), ("textinputformat.record.delimiter", "<>")]);
    let error = job.input("in", "x\n".repeat(200_000)).run(&identity()).unwrap_err();
    assert!(error.to_string().contains("/in is longer than"), "{error}");
}
