//! CSV, Parquet, partitions, side files and bad records, in every mode. `tests/formats` has other programs read and write the files.

use serde_json::{Value, json};

use crate::harness::{Cluster, MODES, Mode, Sandbox};
use crate::sdk::example;

const SALES: &str =
    "day,shop,cents\n2026-01-05,\"a\nb\",1\n2026-01-06,../c,20\n2026-01-05,../c,300\n,d,4000\n";
const TYPED: &str = "--input-format csv --input-schema day:date,cents:int32";

fn files(sandbox: &Sandbox, folder: &str) -> String {
    sandbox
        .shell(&format!("cd {folder}; find . -type f -printf '%P\\n' | LC_ALL=C sort | paste -sd ' '"))
        .trim()
        .into()
}

fn objects(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// What a command is given of this input, in the order of its lines' bytes.
fn rows(sandbox: &Sandbox, input: &str) -> String {
    sandbox.client(&format!("submit --mapper cat -o read --overwrite -i {input}")).ok();
    sandbox.output("read")
}

#[test]
fn rows_keep_their_types_through_parquet_partitions_and_an_upload() {
    let cluster = Cluster::of(&[(8192, 3)]);
    cluster.write("sales.csv", SALES);
    for (mode, more) in MODES.into_iter().zip(["", "--upload", "--split-size 40"]) {
        cluster.submit(mode, &format!("{TYPED} --output-format parquet --partition-by shop -i sales.csv -o by-shop --overwrite {more}")).ok();
        assert!(
            files(&cluster, "by-shop").starts_with(".mr-manifest _SUCCESS shop=..%2Fc/part-0000"),
            "{}",
            files(&cluster, "by-shop")
        );
        cluster
            .submit(
                mode,
                &format!("--mapper cat --columns shop,cents,day -i by-shop -o back --overwrite {more}"),
            )
            .ok();
        assert_eq!(
            objects(&cluster.output("back")),
            [
                json!({"shop": "../c", "cents": 20, "day": "2026-01-06"}),
                json!({"shop": "../c", "cents": 300, "day": "2026-01-05"}),
                json!({"shop": "a\nb", "cents": 1, "day": "2026-01-05"}),
                json!({"shop": "d", "cents": 4000, "day": null}),
            ]
        );
    }
    cluster.write("by-shop/shop=d/notes", "mine");
    cluster
        .client("submit --mapper cat -i sales.csv -o by-shop --overwrite")
        .exits(1)
        .says(&["shop=d/notes", "no job wrote"]);
}

#[test]
fn all_parts_get_one_schema_whatever_the_splits_and_a_conflict_names_the_flag() {
    let cluster = Cluster::of(&[(8192, 3)]);
    cluster.write(
        "in",
        "{\"a\":1,\"b\":null,\"l\":[]}\n{\"a\":2.5,\"b\":\"\"}\n{\"c\":true,\"b\":7,\"l\":[1]}\n",
    );
    let expected = "{\"a\":1.0,\"b\":null,\"l\":[],\"c\":null}\n{\"a\":2.5,\"b\":null,\"l\":null,\"c\":null}\n{\"a\":null,\"b\":7,\"l\":[1],\"c\":true}\n";
    for (mode, more) in [
        (Mode::Local, "-r 0"),
        (Mode::Uber, "-r 0 --split-size 20"),
        (Mode::Containers, "-r 0 --split-size 20"),
        (Mode::Containers, "-r 3"),
    ] {
        cluster
            .submit(mode, &format!("--mapper cat --output-format parquet -i in -o out --overwrite {more}"))
            .ok();
        assert_eq!(rows(&cluster, "out --columns a,b,l,c"), expected);
    }
    cluster.write("in", "{\"a\":1,\"b\":true}\n{\"a\":\"x\",\"b\":true}\n");
    for size in [10, 100] {
        let job = format!("submit --output-format parquet -i in -o mixed --split-size {size}");
        cluster
            .client(&job)
            .exits(1)
            .says(&["holds both int64 and string", "--output-schema a:string,b:bool"]);
    }
    cluster.client("submit --output-format parquet --output-schema a:string,b:bool -i in -o mixed").ok();
    assert_eq!(rows(&cluster, "mixed"), "{\"a\":\"1\",\"b\":true}\n{\"a\":\"x\",\"b\":true}\n");
}

#[test]
fn csv_files_in_any_order_of_columns_make_one_table_and_only_excel_marks_formulas() {
    let sandbox = Sandbox::new();
    sandbox.write("in/a.csv", "x,y\n=1+1,-5\n");
    sandbox.write("in/b.csv", "y;x\r\n007;\"a,b\"\r\n");
    for (format, expected) in
        [("csv", "x,y\n=1+1,-5\n\"a,b\",007\n"), ("excel", "\u{feff}x,y\r\n\"'=1+1\",-5\r\n\"a,b\",007\r\n")]
    {
        sandbox
            .client(&format!("submit --input-format csv --output-format {format} -r 1 -i in -o {format}"))
            .ok();
        assert_eq!(sandbox.shell(&format!("cat {format}/part-00000.csv")), expected);
    }
    sandbox
        .client("submit --output-format parquet -i in -o out")
        .exits(1)
        .says(&["JSON object", "--input-format csv"]);
    sandbox
        .client("submit --input-format csv --input-schema z:date -i in -o out")
        .exits(1)
        .says(&["\"z\"", "x,y"]);
    sandbox.client("submit --csv-separator ';' -i in -o out").exits(2).says(&["--input-format csv"]);
}

#[test]
fn a_cut_parquet_file_fails_the_job_and_leaves_no_output() {
    let sandbox = Sandbox::new();
    sandbox.write("sales.csv", SALES);
    sandbox.client(&format!("submit {TYPED} --output-format parquet -i sales.csv -o whole")).ok();
    sandbox.shell("head -c -9 whole/part-00000.parquet >cut.parquet");
    for size in ["100", "1M"] {
        let job = format!("submit --mapper cat --max-errors 9 --split-size {size} -i cut.parquet -o out");
        sandbox.client(&job).exits(1).says(&["cut.parquet is damaged, cut short", "--input-format"]);
    }
    assert_eq!(sandbox.entries(), ["cut.parquet", "sales.csv", "whole"]);
}

#[test]
fn bad_records_are_set_aside_with_their_lines_in_every_mode() {
    let cluster = Cluster::of(&[(8192, 3)]);
    let row = |n| match n {
        7 => "7,x,y\n".into(),
        20 | 21 | 90 => format!("{n},\"kill\ner\"\n"),
        _ => format!("{n},fine\n"),
    };
    cluster.write("in.csv", "n,text\n".to_owned() + &(1..=100).map(row).collect::<String>());
    let mapper = r#"awk -F\" '/kill/ { print "boom" >"/dev/stderr"; exit 3 } { print $4 }'"#;
    cluster.write("map", mapper);
    let job =
        "--input-format csv --file map --mapper 'sh map' --reducer 'wc -l' -i in.csv -o out --overwrite";
    for (mode, more) in MODES.into_iter().zip(["", "--upload", "--split-size 300"]) {
        cluster.submit(mode, &format!("{job} --max-errors 4 {more}")).ok().says(&["4 bad records"]);
        assert_eq!(cluster.shell("cat out/part-00000").trim(), "96");
        let mut errors = objects(&cluster.shell("cat out/_errors/*"));
        errors.sort_by_key(|error| error["line"].as_u64());
        assert_eq!(
            errors.iter().map(|error| error["line"].as_u64().unwrap()).collect::<Vec<_>>(),
            [8, 21, 23, 93]
        );
        let (file, record) = (cluster.path("in.csv"), r#"{"n":"20","text":"kill\ner"}"#);
        assert_eq!(
            errors[1],
            json!({"file": file, "line": 21, "record": record, "error": "the mapper exited with status 3: boom"})
        );
        assert_eq!(errors[0]["record"], "7,x,y");
    }
    for size in ["300", "1M"] {
        cluster
            .client(&format!("submit {job} --max-errors 3 --split-size {size}"))
            .exits(1)
            .says(&["--max-errors allows"]);
    }
    cluster
        .client("submit --mapper 'exit 4' --max-errors 999 -i in.csv -o never")
        .exits(1)
        .says(&["status 4"]);
}

#[test]
fn a_good_record_is_not_blamed_for_what_a_mapper_does_with_too_little_input() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "1\n2\nBAD\n4\n5\n6\n7\n8\n");
    sandbox.write("pairs", "awk '/BAD/ { exit 3 } END { print NR; if (NR == 1) exit 2 }'");
    sandbox.write("filter", "set -o pipefail; grep '[A-Z78]' | awk '/BAD/ { exit 3 } { print }'");
    for (script, expected) in [("pairs", "7\n"), ("filter", "7\n8\n")] {
        sandbox
            .client(&format!(
                "submit --file {script} --mapper 'bash {script}' -r 0 --max-errors 1 -i in -o out --overwrite"
            ))
            .ok();
        assert_eq!(sandbox.shell("cat out/part-00000"), expected);
        assert_eq!(objects(&sandbox.shell("cat out/_errors/*"))[0]["record"], "BAD");
    }
}

#[test]
fn a_part_with_no_column_and_a_column_in_one_of_many_files_fail_no_job() {
    let sandbox = Sandbox::new();
    sandbox.write("json", "{}\n{\"a\":1}\n");
    sandbox.client("submit --output-format parquet --split-size 2 -i json -o typed").ok();
    assert_eq!(rows(&sandbox, "typed"), "{\"a\":1}\n{\"a\":null}\n");
    sandbox.shell("mkdir in; for n in $(seq 10 49); do echo a >in/$n; done; printf 'a,b\\nx,01\\n' >in/11");
    assert_eq!(rows(&sandbox, "in --input-format csv --input-schema b:int64"), "{\"a\":\"x\",\"b\":1}\n");
    let job = "submit --input-format csv --output-format csv --output-schema a:date,b:string --partition-by a -i in/11 -o out";
    sandbox.client(job).exits(1).says(&["no date"]);
}

#[test]
fn a_rust_mapper_takes_rows_as_its_own_type_and_may_fail_on_some() {
    let cluster = Cluster::of(&[(8192, 3)]);
    cluster.write("sales.csv", format!("{SALES},d,many\n"));
    let sales = format!("--program {:?}", example("sales"));
    cluster.submit(Mode::Local, &format!("{sales} --input-format csv -i sales.csv -o out")).exits(1).says(&[
        "line 7 of",
        "\"cents\"",
        "many",
    ]);
    cluster
        .client(&format!("submit {TYPED} --output-format parquet --max-errors 1 -i sales.csv -o typed"))
        .ok();
    for (mode, input) in MODES.into_iter().zip(["sales.csv --input-format csv", "typed", "typed"]) {
        cluster
            .submit(
                mode,
                &format!("{sales} --max-errors 1 --output-format csv -i {input} -o out --overwrite"),
            )
            .ok();
        assert_eq!(cluster.shell("cat out/part-00000.csv"), "key,value\n../c,320\n\"a\nb\",1\nd,4000\n");
        assert_eq!(files(&cluster, "out").contains("_errors"), mode == Mode::Local);
    }
}

#[test]
fn side_files_come_from_the_winning_attempt_alone_and_never_clash() {
    let cluster = Cluster::of(&[(8192, 3)]);
    cluster.write("in/a", "a\n");
    cluster.write("in/b", "b\n");
    let script = "cd $mapreduce_task_output_dir; read name; mkdir d; echo $name >d/$name-${mapreduce_task_attempt_id##*_}; test -e d/*-$WINNER";
    cluster.write("map", script);
    // Only containers try a task again.
    for (mode, (winner, more)) in MODES.into_iter().zip([(0, ""), (0, "--upload"), (1, "")]) {
        cluster
            .submit(
                mode,
                &format!(
                    "--file map --mapper 'sh map' --env WINNER={winner} -i in -o out --overwrite {more}"
                ),
            )
            .ok();
        assert_eq!(
            files(&cluster, "out"),
            format!(".mr-manifest _SUCCESS d/a-{winner} d/b-{winner} part-00000")
        );
    }
    cluster
        .client("submit --mapper ': >$mapred_work_output_dir/x' -i in -o clash")
        .exits(1)
        .says(&["both wrote \"x\""]);
    cluster.client("submit --mapper cat -D mapreduce.output.basename=day1 -i in -o out --overwrite").ok();
    assert_eq!(files(&cluster, "out"), ".mr-manifest _SUCCESS day1-00000");
}

#[test]
fn total_order_and_automatic_reducers_write_the_same_parts_in_every_mode() {
    let cluster = Cluster::of(&[(8192, 3)]);
    cluster.shell("seq 3000 | rev >in; seq 3000 -1 1 >expected; truncate -s 257M zeros");
    let job = "--mapper rev --total-order -r 3 -D mapreduce.partition.keycomparator.options=-nr -i in -o out --overwrite";
    let [local, containers] = [Mode::Local, Mode::Containers].map(|mode| {
        cluster.submit(mode, job).ok();
        cluster.parts("out")
    });
    assert!(local == containers && local.iter().all(|part| part.len() > 3000));
    cluster.shell("cat out/part-* | cmp - expected");
    for (mode, input, reduces) in [(Mode::Uber, "in", 1), (Mode::Containers, "zeros", 2)] {
        cluster
            .submit(
                mode,
                &format!("--input-format whole-file --mapper 'wc -c' -r auto -i {input} -o out --overwrite"),
            )
            .ok();
        assert_eq!(cluster.parts("out").len(), reduces);
    }
    assert_eq!(cluster.output("out").trim(), (257 << 20).to_string());
}

#[test]
fn an_archive_is_the_folder_of_its_files_and_each_record_knows_its_own() {
    let sandbox = Sandbox::new();
    sandbox.write("in/day=1/a.csv", "x\n1\n");
    sandbox.write("in/b.csv", "x\r\n2");
    sandbox.write("in/._b.csv", [0, 5, 22, 7]);
    sandbox.shell("gzip in/b.csv; tar -czf a.tgz -C in .; ln -s /etc/passwd in/link; tar -cf linked.tar in");
    let expected = [
        json!({"x": "1", "day": "1", "filename": sandbox.path("a.tgz/day=1/a.csv")}),
        json!({"x": "2", "filename": sandbox.path("a.tgz/b.csv.gz")}),
    ];
    assert_eq!(
        objects(&rows(&sandbox, "a.tgz --input-format csv --with-filename --split-size 50")),
        expected
    );
    assert!(
        rows(&sandbox, "a.tgz --with-filename")
            .starts_with(&format!("{0}\tx\n{0}\t2\n", sandbox.path("a.tgz/b.csv.gz").display()))
    );
    sandbox.client("submit wordcount -i linked.tar -o out").exits(1).says(&["holds the link"]);
    sandbox.client("submit --input-format whole-file --mapper cksum -r 0 -i a.tgz -o out").ok();
    assert_eq!(sandbox.output("out"), sandbox.shell("cksum <a.tgz"));
}
