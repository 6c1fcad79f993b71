//! The engine against a plain program, over random inputs and settings.

use std::collections::BTreeMap;

use anyhow::Result;
use mr_core::counters::{MAP_INPUT_RECORDS, MAP_OUTPUT_RECORDS, REDUCE_INPUT_GROUPS};
use mr_engine::{Context, FoldTable, Groups, Input, Logic, MapOutput, Part, Sink, hash_partition, lines};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::{TestJob, identity};

fn key(line: &str) -> &str {
    line.split('\t').next().unwrap()
}

fn reference(files: &[String], reducers: u32) -> Vec<String> {
    let mut parts = vec![Vec::new(); reducers as usize];
    for file in files {
        let text = file.strip_prefix('\u{feff}').unwrap_or(file);
        let text = if text.contains('\n') { text.into() } else { text.replace('\r', "\n") };
        for line in text.split_terminator('\n').map(|line| line.strip_suffix('\r').unwrap_or(line)) {
            parts[hash_partition(key(line).as_bytes(), reducers) as usize].push(line.to_owned());
        }
    }
    parts.iter_mut().for_each(|part| part.sort_by(|a, b| key(a).cmp(key(b))));
    parts.iter().map(|part| part.iter().map(|line| format!("{line}\n")).collect()).collect()
}

/// Keys repeat, and share prefixes around each length at which the engine changes its method.
fn file() -> impl Strategy<Value = String> {
    let shared = select(&[0, 0, 0, 7, 8, 9, 12, 13, 14, 15, 17, 40, 130][..]);
    let ending = vec(select(&["a", "b", "\0", "é", "\u{feff}"][..]), 0..3);
    let line = (shared, ending, 0..3, select(&["\n", "\n", "\r\n", "\r"][..]));
    (any::<bool>(), vec(line, 0..80), any::<bool>()).prop_map(|(has_bom, lines, is_cut)| {
        let mut text = String::from(if has_bom { "\u{feff}" } else { "" });
        for (number, (shared, ending, value, end)) in lines.into_iter().enumerate() {
            let value = ["".into(), "\t".into(), format!("\t{}\tx", 99 - number)][value as usize].clone();
            text.extend(["a".repeat(shared), ending.concat(), value, end.into()]);
        }
        if is_cut {
            text.pop();
        }
        text
    })
}

fn job(files: &[String], reducers: u32, split: usize, buffer: u32, factor: u32) -> TestJob {
    // Tiny splits of tiny inputs, without thousands of maps for the larger ones.
    let split = split.max(files.iter().map(String::len).sum::<usize>() / 60);
    let job = TestJob::new(&[
        ("mapreduce.job.reduces", &reducers.to_string()),
        ("fs.local.block.size", &split.to_string()),
        ("mapreduce.task.io.sort.mb", "1"),
        ("mapreduce.map.sort.spill.percent", &(f64::from(buffer) / f64::from(1 << 20)).to_string()),
        ("mapreduce.task.io.sort.factor", &factor.to_string()),
    ]);
    files.iter().zip(0..).fold(job, |job, (file, number)| job.input(&format!("in{}", 9 - number), file))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn lines_come_out_as_from_a_stable_sort(
        files in vec(file(), 1..4),
        reducers in 1..6u32,
        split in prop_oneof![1..200usize, 200..5000usize],
        buffer in prop_oneof![0..400u32, 400..20_000u32],
        factor in 2..12u32,
    ) {
        let job = job(&files, reducers, split, buffer, factor);
        let expected = reference(&files, reducers);
        let outcome = job.run(&identity()).unwrap();
        let parts: Vec<_> = outcome.parts.iter().map(|part| str::from_utf8(part).unwrap()).collect();
        prop_assert_eq!(&parts, &expected);

        let all = reference(&files, 1).concat();
        let mut keys: Vec<_> = all.split_terminator('\n').map(key).collect();
        prop_assert_eq!(outcome.counters.get(MAP_INPUT_RECORDS), Some(keys.len() as i64));
        keys.dedup();
        prop_assert_eq!(outcome.counters.get(REDUCE_INPUT_GROUPS), Some(keys.len() as i64));
        prop_assert_eq!(job.text(&TotalOrder), all);
    }
}

struct TotalOrder;

impl Logic for TotalOrder {
    fn map(&self, context: &Context, input: &mut Input, output: MapOutput) -> Result<()> {
        identity().map(context, input, output)
    }

    fn reduce(&self, context: &Context, groups: &mut Groups, output: &mut Part) -> Result<()> {
        identity().reduce(context, groups, output)
    }

    fn is_total_order(&self) -> bool {
        true
    }

    fn sample(&self, _: &Context, input: &mut Input, keys: &mut dyn Sink) -> Result<()> {
        while let Some(block) = input.next_block()? {
            lines(block.bytes).try_for_each(|line| keys.put(key(str::from_utf8(line)?).as_bytes(), b""))?;
        }
        Ok(())
    }
}

#[test]
fn sorted_input_with_a_long_shared_prefix_is_shared_out_evenly() {
    let text: String = (0..20_000).map(|number| format!("{number:0>100}\n")).collect();
    let outcome =
        TestJob::new(&[("mapreduce.job.reduces", "4")]).input("in", &text).run(&TotalOrder).unwrap();
    assert_eq!(outcome.parts.concat(), text.as_bytes());
    assert!(outcome.parts.iter().all(|part| part.len().abs_diff(text.len() / 4) < text.len() / 40));
}

/// Counts lines through the combiner's table.
struct Count;

impl Logic for Count {
    fn map(&self, context: &Context, input: &mut Input, output: MapOutput) -> Result<()> {
        let MapOutput::Shuffle(sink) = output else { unreachable!() };
        let mut table = FoldTable::<u64>::new(context);
        let mut fold = |table: &mut FoldTable<u64>, is_last: bool| {
            let add = |_: &[u8], total: &mut u64, count| {
                *total += count;
                Ok(())
            };
            if table.fold(add)? || is_last {
                table.drain(|key, count| sink.put(key, &count.to_le_bytes()))?;
            }
            anyhow::Ok(())
        };
        while let Some(block) = input.next_block()? {
            for (number, line) in lines(block.bytes).enumerate() {
                if table.add(line, if number % 2 == 0 { block.bytes } else { b"" }, 1) {
                    fold(&mut table, false)?;
                }
            }
        }
        fold(&mut table, true)?;
        table.finish(context);
        Ok(())
    }

    fn reduce(&self, _: &Context, groups: &mut Groups, output: &mut Part) -> Result<()> {
        let mut key = Vec::new();
        while groups.next_key(&mut key)? {
            let mut total = 0;
            while let Some(count) = groups.next_value(&key)? {
                total += u64::from_le_bytes(count.try_into()?);
            }
            output.write_record(|text| text.extend([&key, format!(" {total}\n").as_bytes()].concat()))?;
        }
        Ok(())
    }
}

#[test]
fn the_combiner_counts_as_a_plain_map_does_whether_it_grows_or_overflows() {
    let word = |n: usize| format!("{}{}", &n.to_string()[1..], "\0".repeat(n % 23));
    let words: Vec<_> = (0..60_000).map(|n| word(n * n % 20_011)).collect();
    let mut counts = BTreeMap::<&str, u64>::new();
    words.iter().for_each(|word| *counts.entry(word).or_default() += 1);
    let expected: String = counts.iter().map(|(word, count)| format!("{word} {count}\n")).collect();
    for buffer in [20_000, 200_000, 1 << 20] {
        let outcome = job(&[words.join("\n") + "\n"], 1, 1 << 30, buffer, 3).run(&Count).unwrap();
        assert!(outcome.parts[0] == expected.as_bytes(), "with a buffer of {buffer}");
        assert_eq!(outcome.counters.get(MAP_OUTPUT_RECORDS), Some(60_000));
    }
}
