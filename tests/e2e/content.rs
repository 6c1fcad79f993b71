//! A mapper gets the text that its input holds, whatever the file's name, or the job is refused.

use crate::builtins::compressed;
use crate::harness::{Cluster, MODES, Mode, Sandbox};

#[test]
fn compressed_and_utf16_text_is_read_under_any_name_at_any_split_size() {
    let cluster = Cluster::new();
    let text = "grün plum\r\n".repeat(100);
    let units = || [0xfeff].into_iter().chain(text.encode_utf16());
    let little: Vec<_> = units().flat_map(u16::to_le_bytes).collect();
    cluster.write("in/a.zstd", compressed("zst", text.as_bytes()));
    cluster.write("in/b.bzip2", compressed("bz2", text.as_bytes()));
    cluster.write("in/c.txt", compressed("gz", text.as_bytes()));
    cluster.write("in/d", compressed("gz", &little));
    cluster.write("in/e", little);
    cluster.write("in/f", units().flat_map(u16::to_be_bytes).collect::<Vec<_>>());
    for (mode, size) in MODES.into_iter().zip(["7", "1M", "20"]) {
        cluster.submit(mode, &format!("wordcount -i in -o out --overwrite --split-size {size}")).ok();
        assert_eq!(cluster.output("out"), "grün\t600\nplum\t600\n");
    }
}

#[test]
fn other_formats_and_damaged_ones_are_refused_by_name_unless_bytes_are_asked_for() {
    let sandbox = Sandbox::new();
    sandbox.write("in/0-text", "PAR1 is a word\n");
    for (bytes, words) in [
        (&b"Obj\x01\0"[..], ["Avro", "mr.input.raw"]),
        (&compressed("gz", b"PAR1\x15\x04\x15\0\n"), ["Parquet", "mr.input.raw"]),
        (b"PK\x03\x04\x14\0\0\0", ["zip", "damaged"]),
        (b"\xfd7zXZ\0\0", ["xz", "mr.input.raw"]),
        (b"PAR1\x15\x04\x15\0\n", ["Parquet", "damaged"]),
    ] {
        sandbox.write("in/export", bytes);
        sandbox.client("submit wordcount -i in -o out").exits(1).says(&["in/export"]).says(&words);
    }
    sandbox.client("submit sort -i in -o out -D mr.input.raw=true").ok();
    assert_eq!(sandbox.output("out"), "PAR1\x15\x04\x15\0\nPAR1 is a word\n");
}

#[test]
fn a_lone_cr_is_data_except_in_a_file_with_no_lf() {
    let cluster = Cluster::new();
    cluster.write("in/unix", "1\tgood\rday\n2\tfine\r\n");
    cluster.write("in/mac", "3\tgood\r4\tfine\r");
    for (mode, size) in MODES.into_iter().zip(["1", "1M", "8"]) {
        cluster.submit(mode, &format!("--mapper cat -i in -o out --overwrite --split-size {size}")).ok();
        assert_eq!(cluster.output("out"), "1\tgood\rday\n2\tfine\n3\tgood\n4\tfine\n");
    }
}

#[test]
fn a_map_is_told_the_users_own_path_or_none() {
    let cluster = Cluster::new();
    cluster.write("users/a", "k\n");
    cluster.write("orders/b", "k\n");
    let mapper = "--mapper 'echo ${mapreduce_map_input_file-none}' -o out --overwrite";
    cluster.submit(Mode::Local, &format!("{mapper} -i users orders")).ok();
    let here = cluster.output("out");
    cluster.submit(Mode::Containers, &format!("{mapper} --upload -i users orders")).ok();
    assert!(here.contains("/users/a\n") && cluster.output("out") == here, "{here}");

    (0..200).for_each(|number| cluster.write(&format!("many/{number}"), "k\n"));
    cluster.submit(Mode::Local, &format!("{mapper} --reducer uniq -i many -D mr.input.pack=true")).ok();
    assert_eq!(cluster.output("out"), "none\n");
}

#[test]
fn a_sum_past_64_bits_is_the_true_one() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "LongValueSum:t\t1700000000000000000\n".repeat(6));
    sandbox.client("hadoop jar streaming.jar -mapper cat -reducer aggregate -input in -output out").ok();
    assert_eq!(sandbox.output("out"), "t\t10200000000000000000\n");
}
