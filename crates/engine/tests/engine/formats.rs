//! CSV, records of several lines and compressed files give the same records however they are cut, or say what is wrong.

use std::io::Write;

use mr_core::diagnostic::DiagnosticKind;
use mr_core::job::Commands;
use mr_engine::Streaming;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use crate::TestJob;

const CSV: (&str, &str) = ("mapred.input.format.class", "csv");

/// The parts of a job that only passes its records on, or its error.
fn parts(name: &str, content: &[u8], size: usize, settings: &[(&str, &str)]) -> Result<Vec<Vec<u8>>, String> {
    let size = size.to_string();
    let job =
        TestJob::new(&[&[("mapreduce.job.reduces", "0"), ("fs.local.block.size", &size)], settings].concat())
            .input(name, content);
    let logic = Streaming::new(&Commands::default(), &job.spec.properties).unwrap();
    let in_order = job.with_standalone(&logic, |tasks, staged| {
        Ok(tasks
            .run(&job.control)?
            .into_iter()
            .flat_map(|output| crate::Outcome::of([output], staged).parts)
            .collect())
    });
    in_order.map_err(|error| {
        assert_eq!(error.kind, DiagnosticKind::Permanent, "{error}");
        error.to_string()
    })
}

fn text(name: &str, content: &[u8], size: usize, settings: &[(&str, &str)]) -> Result<String, String> {
    parts(name, content, size, settings).map(|parts| String::from_utf8(parts.concat()).unwrap())
}

#[test]
fn csv_gives_the_clean_rows_however_it_was_saved() {
    let clean = "{\"id\":\"007\",\"note\":\"é, \\\"b\\\"\"}\n{\"id\":\"2\",\"note\":\"\"}\n";
    let utf16: Vec<u8> = "\u{feff}id\tnote\r\n007\t\"é, \"\"b\"\"\"\r\n2\t\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for (saved, setting) in [
        ("id,note\n007,\"é, \"\"b\"\"\"\n2,\n".as_bytes(), CSV),
        ("\u{feff}\"id\",\"note\"\r\n\"007\",\"é, \"\"b\"\"\"\r\n,\r\n\"2\",\"\"".as_bytes(), CSV),
        ("\n \nid, note\n\n007,\"é, \"\"b\"\"\"\n  \n2,\n\n\n".as_bytes(), CSV),
        ("id,note\r007,\"é, \"\"b\"\"\"\r2,\r".as_bytes(), CSV),
        ("id;note\n007;é, \"b\"\n2;".as_bytes(), CSV),
        ("\u{feff}sep=^\r\nid^note\r\n007^é, \"b\"\r\n2^\r\n".as_bytes(), CSV),
        (&utf16, CSV),
        (b"id;note\n007;\xe9, \"b\"\n2;\n", ("mr.input.encoding", "latin-1")),
        ("A \"title\nid;note\n007;é, \"b\"\n2;\n".as_bytes(), ("mr.input.skip.lines", "1")),
        ("007\té, \"b\"\n2\t\n".as_bytes(), ("mr.input.csv.header", "id,note")),
    ] {
        for size in 1..=saved.len() {
            assert_eq!(
                text("a", saved, size, &[CSV, setting]).as_deref(),
                Ok(clean),
                "{:?} by {size}",
                saved.escape_ascii().to_string()
            );
        }
    }
}

#[test]
fn csv_that_is_ambiguous_or_damaged_fails_with_its_line_and_a_flag() {
    let typed = ("mr.input.schema", "b:int8");
    for (saved, setting, line, fix) in [
        (&b"Sales\na,b\n1,2\n3,4\n"[..], CSV, 1, "mr.input.skip.lines=1"),
        (b"\nSales,,\na,b,c\n", CSV, 2, "mr.input.skip.lines=2"),
        (b"a,a\n1,2\n", CSV, 1, "--csv-header"),
        (b",a\n0,2\n", CSV, 1, "--csv-header"),
        (b"a,b;c\n1,2;3\n", CSV, 1, "--csv-separator"),
        (b"a,b\n\"1\n\",2\n\n3\n4,5\n", CSV, 5, "--max-errors"),
        (b"a,b\r\n1,2\r\n3,\xe9\r\n", CSV, 3, "--encoding"),
        (b"a,b\n1,2\n3,\"4\"5\n", CSV, 3, "twice"),
        (b"a,b\n1,2\n3,\"4\n5,6\n7,8\n", CSV, 3, "cut short"),
        (b"a,b\n1,2\n3,\"4\n5,\"6\"\n", ("mr.input.max-errors", "9"), 3, "twice"),
        (b"a,b\n1,2\n3,400\n", typed, 3, "--input-schema"),
        (b"a,b\n1,2\n3,\"456789\n\n\"\n", ("mr.input.csv.max-row-bytes", "9"), 3, "max-row-bytes"),
    ] {
        for size in 1..=saved.len() {
            let error = text("x.csv", saved, size, &[CSV, setting]).unwrap_err();
            assert!(
                error.starts_with(&format!("line {line} of /"))
                    && error.contains("x.csv")
                    && error.contains(fix),
                "by {size}: {error}"
            );
        }
    }
}

fn field() -> impl Strategy<Value = String> {
    let run = (
        select(&["a", "\n", "\r\n", "\"", ",", "\n\""][..]),
        prop_oneof![40 => 1..3usize, 1 => 9000..30_000usize],
    );
    vec(run.prop_map(|(piece, times)| piece.repeat(times)), 0..4).prop_map(|runs| runs.concat())
}

proptest! {
    #![proptest_config(Config { cases: 60, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_split_cuts_a_row_whatever_its_quotes_hold(rows in vec((field(), field(), 1..3000usize), 1..6), splits in 2..12usize) {
        let quoted = |field: &str| if field == "a" { field.into() } else { format!("\"{}\"", field.replace('"', "\"\"")) };
        let (mut file, mut expected, mut ends) = ("x,y\n".to_owned(), String::new(), vec![0, 4]);
        for (x, y, times) in &rows {
            for _ in 0..*times.min(&(60_000 / (x.len() + y.len() + 1))).max(&1) {
                file += &format!("{},{}\n", quoted(x), quoted(y));
                expected += &format!("{{\"x\":{x:?},\"y\":{y:?}}}\n");
                ends.push(file.len());
            }
        }
        prop_assert!(text("a", file.as_bytes(), file.len() / splits + 1, &[CSV]).unwrap() == expected);
        let file = file.replace('\r', "r");
        let as_lines = parts("a.csv", file.as_bytes(), file.len() / splits + 1, &[]).unwrap();
        prop_assert!(as_lines.concat() == file.as_bytes());
        let cuts = as_lines.iter().scan(0, |at, part| Some(*at + part.len()).inspect(|end| *at = *end));
        prop_assert!(cuts.into_iter().all(|cut| ends.binary_search(&cut).is_ok()));
    }
}

#[test]
fn no_split_cuts_a_record_of_several_lines() {
    let none = ("mr.input.raw", "false");
    for (name, record, setting) in [
        ("a.fastq", "@r\nAC\n+\n@+\n", none),
        ("a.FA", ">gene\nAC\nGT\n", none),
        ("a.warc.wet", "WARC/1.0\nWARC-Type: x\n\nWARC/ is no start\n\n", none),
        ("a", "a\n\na\n", ("mr.input.record.lines", "3")),
        ("a", "BEGIN 1\n BEGIN\nEND\n", ("mr.input.record.start", "BEGIN")),
    ] {
        let file = record.repeat(5);
        for size in (1..file.len()).step_by(3) {
            let parts = parts(name, file.as_bytes(), size, &[setting]).unwrap();
            assert_eq!(parts.concat(), file.as_bytes(), "{name} by {size}");
            assert!(parts.iter().all(|part| part.len() % record.len() == 0), "{name} by {size}");
            assert!(
                size > record.len() || parts.iter().filter(|part| !part.is_empty()).count() > 2,
                "{name} by {size}"
            );
        }
    }
}

#[test]
fn xml_gives_the_stretches_between_its_two_texts() {
    let xml = [
        ("stream.recordreader.class", "StreamXmlRecordReader"),
        ("stream.recordreader.begin", "<b>"),
        ("stream.recordreader.end", "</b>"),
    ];
    let file = b"<a>\n<b>\n1</b></b>x<b>2</b>\n</a>\n";
    for size in 1..file.len() {
        assert_eq!(text("a", file, size, &xml).unwrap(), "<b>\n1</b>\n<b>2</b>\n");
    }
    assert!(text("a", b"<b>1</b><b>2", 99, &xml).unwrap_err().contains("has no end"));
}

#[test]
fn bzip2_is_split_at_its_blocks_and_no_damage_passes() {
    let lines: String = (0..40_000u64).map(|line| format!("{}\n", line * 7919 % 1_000_003)).collect();
    let (first, second) = lines.split_at(230_001);
    let file = [first, "", second].map(|text| {
        let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    });
    let (last_stream, file) = (file[0].len() + file[1].len(), file.concat());
    for size in [file.len() / 7, file.len() / 2, last_stream + 4] {
        let parts = parts("a.bz2", &file, size, &[]).unwrap();
        assert!(
            parts.concat() == lines.as_bytes() && parts.iter().filter(|part| !part.is_empty()).count() > 1,
            "{size}"
        );
    }
    for at in [file.len() / 2, last_stream + 5, file.len() - 9] {
        let mut damaged = file.clone();
        damaged[at] ^= 4;
        for bad in [&damaged, &file[..at]] {
            assert!(
                text("a.bz2", bad, file.len() / 3, &[]).unwrap_err().contains("damaged or cut short"),
                "{at}"
            );
        }
    }
}

#[test]
fn every_codec_reads_what_it_writes_and_knows_a_cut_file() {
    let lines: String = (0..30_000).map(|line| format!("{}\tvalue\n", line % 100)).collect();
    let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
    lz4.write_all(lines.as_bytes()).unwrap();
    let mut snappy = snap::write::FrameEncoder::new(Vec::new());
    snappy.write_all(lines.as_bytes()).unwrap();
    let mut files = vec![("a", lz4.finish().unwrap()), ("a", snappy.into_inner().unwrap())];
    for (name, codec, format) in [
        ("a", "xz", "text"),
        ("a.lz4", "lz4", "text"),
        ("a.snappy", "snappy", "text"),
        ("a", "snappy", "sequence"),
        ("a", "", "sequence"),
    ] {
        let is_on = (!codec.is_empty()).to_string();
        let settings = [
            ("mapred.output.compress", &*is_on),
            ("mapred.output.compression.codec", codec),
            ("mapred.output.format.class", format),
        ];
        files.push((name, parts("in", lines.as_bytes(), 1 << 20, &settings).unwrap().concat()));
    }
    for (number, (name, file)) in files.iter().enumerate() {
        assert!(text(name, file, 1 << 20, &[]).unwrap() == lines, "{number}");
        for len in [file.len() - 1, file.len() - 4] {
            assert!(text(name, &file[..len], 1 << 20, &[]).unwrap_err().contains("cut short"), "{number}");
        }
    }
    assert!(text("a", &files[0].1.repeat(2), 1 << 20, &[]).unwrap() == lines.repeat(2));
}
