//! The built-in jobs, and the forms that their input takes.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;

use crate::harness::{Cluster, MODES, Mode, Sandbox};

pub fn compressed(extension: &str, text: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    match extension {
        "gz" => flate2::write::GzEncoder::new(&mut packed, Default::default()).write_all(text).unwrap(),
        "bz2" => bzip2::write::BzEncoder::new(&mut packed, Default::default()).write_all(text).unwrap(),
        _ => zstd::stream::copy_encode(text, &mut packed, 0).unwrap(),
    }
    packed
}

#[test]
fn terasort_shuffles_between_two_nodes_and_validates() {
    let cluster = Cluster::new();
    cluster.submit(Mode::Containers, "teragen 40000 -o rows").ok();
    // With no memory for it, fetched output goes through the disk as well.
    let small = "-D mapreduce.reduce.shuffle.input.buffer.percent=0.0003";
    let report = cluster
        .submit(Mode::Containers, &format!("terasort -i rows -o sorted -r 3 --split-size 500K {small}"))
        .ok()
        .json();
    cluster.submit(Mode::Containers, "teravalidate -i sorted -o checked").ok();

    let rows = cluster.parts("rows").concat();
    let mut expected: Vec<_> = rows.chunks(100).collect();
    expected.sort_by_key(|row| &row[..10]);
    assert!(expected.len() == 40000 && cluster.parts("sorted").concat() == expected.concat());
    let events = cluster.task_events(report["id"].as_str().unwrap());
    assert_eq!(events.iter().filter_map(|event| event["node"].as_str()).collect::<BTreeSet<_>>().len(), 2);
    assert!(
        report["counters"]["Map-Reduce Framework"]["Reduce shuffle bytes over network"].as_u64().unwrap() > 0
    );
}

#[test]
fn teravalidate_rejects_swapped_and_dropped_records() {
    let sandbox = Sandbox::new();
    sandbox.client("submit teragen 1000 -o rows").ok();
    sandbox.client("submit terasort -i rows -o sorted -r 2").ok();
    sandbox.client("submit teravalidate -i sorted -o fine").ok();
    let [first, second] = sandbox.parts("sorted").try_into().unwrap();
    let swapped = [&first[100..200], &first[..100], &first[200..]].concat();
    let dropped = [&first[..100], &first[200..]].concat();
    for (name, parts) in
        [("swapped", [&swapped, &second]), ("dropped", [&dropped, &second]), ("exchanged", [&second, &first])]
    {
        sandbox.write(&format!("{name}/part-00000"), parts[0]);
        sandbox.write(&format!("{name}/part-00001"), parts[1]);
        sandbox.client(&format!("submit teravalidate -i {name} -o verdict")).exits(1);
        assert!(!sandbox.path("verdict").exists());
    }
}

#[test]
fn sort_gives_parts_in_total_order() {
    let sandbox = Sandbox::new();
    fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.lock"), sandbox.path("in")).unwrap();
    sandbox.client("submit sort -i in -o out -r 4 --split-size 4K").ok();
    assert!(sandbox.output("out") == sandbox.shell("sort in"));
    assert!(sandbox.parts("out").iter().filter(|part| !part.is_empty()).count() >= 3);
}

#[test]
fn grep_counts_each_match() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "ab abb x\nabb\n");
    sandbox.client("submit grep 'ab+' -i in -o out").ok();
    assert_eq!(sandbox.output("out"), "ab\t1\nabb\t2\n");
}

#[test]
fn every_member_of_a_compressed_file_is_read() {
    let sandbox = Sandbox::new();
    for extension in ["gz", "bz2", "zst"] {
        sandbox.write(
            &format!("in/text.{extension}"),
            [compressed(extension, b"a b\n"), compressed(extension, b"b\n")].concat(),
        );
    }
    sandbox.client("submit wordcount -i in -o out --split-size 10").ok();
    assert_eq!(sandbox.output("out"), "a\t3\nb\t6\n");
}

#[test]
fn files_as_people_save_them_give_the_clean_result() {
    let cluster = Cluster::new();
    let forms = [
        ("crlf", "b a\r\nc\r\n"),
        ("bom", "\u{feff}b a\nc\n"),
        ("cr", "b a\rc\r"),
        ("it's [an] odd, näme*", "b a\nc"),
    ];
    for (number, (name, content)) in forms.into_iter().enumerate() {
        cluster.write(name, content);
        cluster
            .submit(Mode::Containers, &format!("sort -i \"{name}\" -o 'out {number}' --split-size 3"))
            .ok();
        assert_eq!(cluster.output(&format!("out {number}")), "b a\nc\n", "{name}");
    }
}

#[test]
fn many_small_files_share_maps_and_give_the_same_output() {
    let cluster = Cluster::new();
    (0..160).for_each(|n| cluster.write(&format!("in/{n:03}"), format!("\u{feff}w{} all\r\nlast", n % 7)));
    let apart = cluster.submit(Mode::Local, "wordcount -D mr.input.pack=false -i in -o apart").ok().json();
    assert_eq!(apart["maps"], 160);
    let failing = "-D mr.input.pack=true --mapper 'cat; exit 3' --reducer cat -i in -o failed";
    cluster.submit(Mode::Local, failing).exits(1).says(&["and 19 more pieces"]);
    assert!(cluster.output("apart").starts_with("all\t160\nlast\t160\nw0\t23\n"));
    for mode in MODES {
        assert_eq!(
            cluster.submit(mode, &format!("wordcount -i in -o {}", mode.name())).ok().json()["maps"],
            8
        );
        assert_eq!(cluster.output(mode.name()), cluster.output("apart"));
    }
}
