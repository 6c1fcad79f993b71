//! The typed API, through `Job::test`.

use std::collections::BTreeMap;

use mr::{Job, Output, Result, Test, Values};
use serde::{Deserialize, Serialize};

fn words(line: &str, out: &mut Output<str, i64>) -> Result<()> {
    line.split(' ').try_for_each(|word| {
        out.emit(word.trim_start_matches('-'), if word.starts_with('-') { &-1 } else { &1 })
    })
}

fn sum(word: &str, counts: Values<i64>, out: &mut Output<str, i64>) -> Result<()> {
    out.emit(word, &counts.sum())
}

fn nonzero_sum(word: &str, counts: Values<i64>, out: &mut Output<str, i64>) -> Result<()> {
    Some(counts.sum()).filter(|total| *total != 0).map_or(Ok(()), |total| out.emit(word, &total))
}

fn failure<T: std::fmt::Debug>(result: Result<T>) -> String {
    format!("{:#}", result.unwrap_err())
}

#[test]
fn every_kind_of_combiner_gives_the_plain_answer_through_spills() {
    let word = |n: u64| {
        format!("{}{:0>width$}", ["", "-"][(n / 7 % 2) as usize], n * n % 9973, width = (n % 3 * 10) as usize)
    };
    let lines: Vec<_> = (0..60_000).map(word).collect();
    let mut expected = BTreeMap::new();
    for line in &lines {
        *expected.entry(line.trim_start_matches('-').to_owned()).or_insert(0) +=
            if line.starts_with('-') { -1 } else { 1 };
    }
    let expected: Vec<_> = expected.into_iter().filter(|(_, total)| *total != 0).collect();
    let start = || Job::new("count").set("mapreduce.task.io.sort.mb", 1).map(words);
    for job in [start(), start().fold(|a, b| *a += b), start().combine(sum), start().combine(nonzero_sum)] {
        assert_eq!(job.reduce(nonzero_sum).test(&lines).unwrap(), expected);
    }
}

#[test]
fn values_that_are_no_numbers_are_combined_in_input_order() {
    let join = |key: &u8, parts: Values<String>, out: &mut Output<u8, String>| {
        out.emit(key, &parts.take(2).collect())
    };
    let job =
        Job::new("join").map(|line: &str, out| out.emit(&(line.len() as u8), &line.to_owned())).combine(join);
    let job = job.reduce(|key, parts, out: &mut Output<u8, Vec<String>>| out.emit(key, &parts.collect()));
    assert_eq!(
        job.test(["c", "yy", "a", "b", "xx"]).unwrap(),
        [(1, vec!["ca".into()]), (2, vec!["yyxx".to_owned()])]
    );
}

#[test]
fn any_serde_type_is_a_value_and_a_line_of_json() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Event {
        #[serde(skip_serializing_if = "Option::is_none", default)]
        id: Option<u8>,
        #[serde(flatten)]
        rest: BTreeMap<String, serde_json::Value>,
    }
    let lines = [r#"{"a": [1.5, null]}"#, " ", r#"{"id": 3}"#];
    let events =
        Job::new("copy").map(|event: &Event, out| out.emit(&(), event)).reducers(1).test(lines).unwrap();
    assert_eq!(events, [lines[0], lines[2]].map(|line| ((), serde_json::from_str(line).unwrap())));
}

#[test]
fn a_group_stays_whole_and_sorted_under_either_partitioner_even_if_it_is_not_read_to_its_end() {
    let lines: Vec<_> = (0..3000).map(|n| format!("[{}, {}]", n % 5 - 2, n * 37 % 3000 - 1500)).collect();
    let start = || Job::new("least").map(|pair: &(i8, f64), out| out.emit(pair, &())).reducers(4);
    for job in [start(), start().total_order()] {
        let job = job.reduce_sorted(|group, values, out: &mut Output<i8, Vec<f64>>| {
            out.emit(group, &values.take(2).map(|(number, ())| number).collect())
        });
        let mut least = job.test(&lines).unwrap();
        least.sort_by_key(|(group, _)| *group);
        let expected = |group: i8| {
            let first = f64::from((i32::from(group) + 2) * 37 % 5 - 1500);
            (group, vec![first, first + 5.0])
        };
        assert_eq!(least, [-2, -1, 0, 1, 2].map(expected));
    }
}

#[test]
fn mappers_chain_on_both_sides_of_a_custom_partitioner() {
    let job = Job::new("chain")
        .map(words)
        .then(|word, count, out: &mut Output<str, i64>| out.emit(&word.to_uppercase(), count))
        .partition(|word, _| u32::from(word == "A"))
        .reducers(2)
        .reduce(sum)
        .then(|word, total, out: &mut Output<i64, str>| out.emit(total, word));
    assert_eq!(job.test(["a b A c"]).unwrap(), [(1, "B".into()), (1, "C".into()), (2, "A".to_owned())]);
}

#[test]
fn a_reducer_is_set_up_with_files_and_properties_and_cleaned_up() {
    struct Total(String, i64);
    impl mr::Reducer for Total {
        type Key = str;
        type Value = i64;
        type OutKey = str;
        type OutValue = i64;

        fn reduce(&mut self, _: &str, counts: Values<i64>, _: &mut Output<str, i64>) -> Result<()> {
            self.1 += counts.sum::<i64>();
            Ok(())
        }

        fn finish(&mut self, out: &mut Output<str, i64>) -> Result<()> {
            out.emit(&self.0, &self.1)
        }
    }
    let job = || {
        Job::new("total").set("start", 1).map(words).reducer(|task| {
            Ok(Total(std::fs::read_to_string(task.file("label")?)?, task.property("start").unwrap().parse()?))
        })
    };
    let test = || Test::from(["a b a"]).file("label", "all");
    assert_eq!(job().test(test()).unwrap(), [("all".to_owned(), 4)]);
    assert_eq!(job().test(test().set("start", 10)).unwrap(), [("all".to_owned(), 13)]);
    assert!(failure(job().test(["a"])).ends_with("was not shipped\nhint: add --file label"));
}

#[test]
fn a_failure_names_the_line_of_the_file_or_the_key() {
    let lines: Vec<_> = (1..=500).map(|n| if n == 400 { "b 1".into() } else { n.to_string() }).collect();
    let test = || Test::from(&lines).set("fs.local.block.size", 500);
    let erring = Job::new("err").map(|line: &str, out| out.emit(&line.parse::<u32>()?, &()));
    let message = failure(erring.test(test()));
    assert!(message.starts_with("the mapper failed on line 400 of /"), "{message}");
    assert!(message.ends_with(", \"b 1\": invalid digit found in string"), "{message}");

    let panicking = Job::new("panic").map(|line: &str, out| out.emit(&line.parse::<u32>().expect("oh"), &()));
    let message = failure(panicking.test(test()));
    assert!(
        message.contains("line 400 of") && message.contains(&format!("panicked at {}", file!())),
        "{message}"
    );

    let reducing = Job::new("key").map(words).reduce(|word, _, _: &mut Output<(), ()>| {
        assert_ne!(word, "b");
        Ok(())
    });
    assert!(
        failure(reducing.test(["a b c"]))
            .starts_with("the reducer failed on the key \"b\": the job's code panicked")
    );
    assert!(failure(Job::new("bytes").map(words).test([b"a\xff"])).contains("it is not UTF-8\nhint: "));
}

#[test]
fn a_named_output_cannot_be_a_path() {
    let job = Job::new("named").map(|line: &str, out: &mut Output<(), ()>| out.emit_to(line, &(), &1));
    assert!(failure(job.test(["../up"])).contains("\"../up\" cannot name an output"));
}

#[test]
fn a_combiner_is_blamed_for_its_own_failure_and_needs_a_reducer() {
    let lines: Vec<_> = (0..1000).map(|n| format!("w{}", n.max(1))).collect();
    let start = || Job::new("combine").map(words).combine(|_, _, _| mr::bail!("boom"));
    assert_eq!(failure(start().reduce(sum).test(&lines)), "the combiner failed on the key \"w1\": boom");
    assert!(failure(start().test(&lines)).contains("has a combiner but no reducer"));
}

#[test]
fn a_line_that_fails_in_a_sample_is_still_named() {
    let job =
        Job::new("sort").map(|line: &str, out| out.emit(&line.parse::<u8>()?, &())).total_order().reducers(3);
    assert!(failure(job.test(["1", "2", "oops", "4"])).contains("\"oops\": invalid digit"));
}

#[test]
fn a_named_input_may_have_a_mapper_with_state() {
    struct Lines(i64);
    impl mr::Mapper for Lines {
        type Input = str;
        type Key = str;
        type Value = i64;

        fn map(&mut self, _: &str, _: &mut Output<str, i64>) -> mr::Result<()> {
            self.0 += 1;
            Ok(())
        }

        fn finish(&mut self, out: &mut Output<str, i64>) -> mr::Result<()> {
            out.emit("lines", &self.0)
        }
    }
    let job = Job::new("two").inputs().map_input("a", words).input_mapper("b", |_| Ok(Lines(0))).reduce(sum);
    let records = job.test(Test::new().input("a", ["x"]).input("b", ["y", "z"])).unwrap();
    assert_eq!(records, [("lines".to_owned(), 2), ("x".to_owned(), 1)]);
}

#[test]
fn a_test_must_name_the_jobs_inputs() {
    let job = Job::new("two").inputs().map_input("a", words).map_input("b", words);
    assert!(failure(job.test(Test::new().input("a", ["x"]).input("bb", ["x"]))).contains("has the inputs"));
}
