//! Input and output formats.

use crate::harness::{Cluster, MODES, Sandbox};

const COMPRESS: &str = "-D mapred.output.compress=true -D mapred.output.compression.codec";

#[test]
fn a_combined_split_reaches_its_map_in_every_mode() {
    let cluster = Cluster::new();
    for number in 0..300 {
        cluster.write(&format!("in/{number:03}.csv"), "name\r\nrow");
    }
    let job = "-D mapred.input.format.class=CombineTextInputFormat -D mr.input.skip.lines=1 -i in -r 0";
    for mode in MODES {
        let mapper = "--mapper 'grep -cx 6.row; echo ${mapreduce_map_input_file-unset}'";
        cluster.submit(mode, &format!("{job} {mapper} -o {}", mode.name())).ok();
        assert_eq!(cluster.parts(mode.name()), [b"300\nunset\n"]);
    }
}

#[test]
fn a_built_in_job_skips_one_header_for_each_file_and_heeds_the_delimiter() {
    let sandbox = Sandbox::new();
    sandbox.write("in/a", "a long header;d;b;");
    sandbox.write("in/b", "header;c;a");
    let settings = "-D mr.input.skip.lines=1 -D 'textinputformat.record.delimiter=;'";
    sandbox.client(&format!("submit sort -i in -o out -r 2 --split-size 3 {settings}")).ok();
    assert_eq!(sandbox.output("out"), "a\nb\nc\nd\n");
}

#[test]
fn compressed_parts_can_be_read_again_even_when_empty() {
    let sandbox = Sandbox::new();
    let text: String = (0..60_000).map(|number| format!("{number:06}\n")).collect();
    sandbox.write("in/full", &text);
    sandbox.write("in/none", "");
    for (class, end) in [("Default", "deflate"), ("Gzip", "gz"), ("BZip2", "bz2"), ("ZStandard", "zst")] {
        let codec = format!("{COMPRESS}=org.apache.hadoop.io.compress.{class}Codec");
        sandbox.client(&format!("submit --mapper cat -r 0 -i in -o {end} {codec}")).ok();
        assert_eq!(
            sandbox.shell(&format!("ls {end}")),
            format!("_SUCCESS\npart-00000.{end}\npart-00001.{end}\n")
        );
        sandbox.client(&format!("submit --mapper cat -r 0 -i {end} -o {end}.back")).ok();
        assert!(sandbox.output(&format!("{end}.back")) == text, "{end}");
    }
    assert!(sandbox.shell("gzip -dc gz/part-*") == text);
}

#[test]
fn other_codecs_are_refused_as_usage_only_when_they_would_be_used() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a\n");
    for class in ["LzoCodec", "BrotliCodec"] {
        let job = format!("submit sort -i in -o {class} {COMPRESS}=org.apache.hadoop.io.compress.{class}");
        sandbox.client(&job).exits(2).says(&[class, "GzipCodec"]);
        sandbox.client(&format!("{job} -D mapred.output.compress=false")).ok();
        assert_eq!(sandbox.output(class), "a\n");
    }
}

#[test]
fn lazy_output_leaves_out_empty_parts_and_null_output_all() {
    let cluster = Cluster::new();
    cluster.write("in", "a\n");
    for mode in MODES {
        let run = |output: &str, setting: &str| {
            let output = format!("{output}-{}", mode.name());
            cluster.submit(mode, &format!("wordcount -i in -r 3 -o {output} -D {setting}")).ok();
            cluster.shell(&format!("ls {output}"))
        };
        assert_eq!(run("lazy", "mr.output.lazy=true"), "_SUCCESS\npart-00002\n");
        assert_eq!(run("null", "mapred.output.format.class=NullOutputFormat"), "_SUCCESS\n");
    }
}

#[test]
fn naming_only_hidden_files_is_an_error() {
    let sandbox = Sandbox::new();
    sandbox.write("_a", "a\n");
    sandbox
        .client("hadoop jar s.jar -mapper cat -input _a -output out")
        .exits(5)
        .says(&["_a is skipped", "no other file is left"]);
}
