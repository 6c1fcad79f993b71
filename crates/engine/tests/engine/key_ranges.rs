//! A reduce on several threads, against the same on one.

use std::collections::HashSet;
use std::fs;
use std::sync::Mutex;
use std::thread::{self, ThreadId};

use anyhow::{Result, ensure};
use mr_core::diagnostic::DiagnosticKind;
use mr_core::ids::TaskId;
use mr_engine::{ALL_RECORDS, Context, Groups, Input, Logic, MapOutput, Part, SegmentData};

use crate::{Outcome, TestJob, identity};

/// Writes each group's size and values, so that a group that is cut in two or out of order shows.
#[derive(Default)]
struct Grouping {
    threads: Mutex<HashSet<ThreadId>>,
}

impl Logic for Grouping {
    fn map(&self, context: &Context, input: &mut Input, output: MapOutput) -> Result<()> {
        identity().map(context, input, output)
    }

    fn reduce(&self, _: &Context, groups: &mut Groups, part: &mut Part) -> Result<()> {
        self.threads.lock().unwrap().insert(thread::current().id());
        let mut key = Vec::new();
        while groups.next_key(&mut key)? {
            ensure!(!key.ends_with(b"fails"), "a bad key");
            part.write_record(|bytes| bytes.extend(&key))?;
            while let Some(value) = groups.next_value(&key)? {
                part.write_record(|bytes| bytes.extend(value))?;
            }
        }
        Ok(())
    }

    fn best_split_bytes(&self) -> Option<u64> {
        Some(1 << 20)
    }
}

impl Grouping {
    fn has_used_other_threads(&self) -> bool {
        !self.threads.lock().unwrap().contains(&thread::current().id())
    }
}

/// Six megabytes in three maps.
fn job(threads: &str, key: impl Fn(u64) -> String) -> TestJob {
    let lines: String = (0..10_000).map(|line| format!("{}\t{line:0>600}\n", key(line))).collect();
    TestJob::new(&[("mr.reduce.threads", threads), ("fs.local.block.size", "2M")]).input("in", lines)
}

fn scattered(line: u64) -> String {
    (line * 7919 % 4001).to_string()
}

#[test]
fn the_part_and_the_counters_are_those_of_one_thread() {
    let shapes: [fn(u64) -> String; 5] = [
        scattered,
        |line| format!("{line:05}"),
        |line| if line % 10 > 0 { "3".into() } else { scattered(line) },
        |line| ["", "a", "a\0"][line as usize % 3].into(),
        |line| format!("{}{}", ["a", "b"][line as usize % 2].repeat(255), scattered(line)),
    ];
    for (number, shape) in shapes.into_iter().enumerate() {
        let [one, several] = ["1", "3"].map(|threads| {
            let logic = Grouping::default();
            let outcome = job(threads, shape).run(&logic).unwrap();
            assert_eq!(logic.has_used_other_threads(), threads == "3");
            outcome
        });
        assert!(one.parts == several.parts, "shape {number}");
        assert_eq!(one.counters, several.counters);
    }
}

#[test]
fn a_failure_in_any_range_fails_the_reduce() {
    for bad in ["0fails", "5fails", "zfails"] {
        let job = job("2", |line| if line == 5000 { bad.into() } else { scattered(line) });
        assert_eq!(job.run(&Grouping::default()).unwrap_err().message, "a bad key");
    }
}

#[test]
fn damage_to_what_the_ranges_are_cut_by_is_blamed_on_the_map() {
    let (job, logic) = (job("2", scattered), Grouping::default());
    let check = job.with_standalone(&logic, |tasks, staged| {
        let run_map = |map| tasks.map(map, ALL_RECORDS, &job.control).map(|_| tasks.segment(map, 0).unwrap());
        let segments = (0..3).map(run_map).collect::<Result<Vec<_>, _>>()?;
        let whole = tasks.reduce(0, segments.clone(), &job.control)?;
        assert!(Outcome::of([(TaskId::reduce(0).attempt(0), whole)], staged).parts[0].len() > 6_000_000);
        let SegmentData::File { path, range } = &segments[1].data else { unreachable!() };
        let bytes = &fs::read(path).unwrap()[..range.end as usize];
        let next = |at: &usize| {
            Some(at + 16 + u32::from_le_bytes(bytes.get(at + 4..at + 8)?.try_into().unwrap()) as usize)
        };
        let blocks = std::iter::successors(Some(0), next).take_while(|at| *at < bytes.len());
        // The flags, the length, the key's length and the key's first byte, each made lower or higher.
        let flips = [(3, 0x80), (4, 0x01), (5, 0x40), (16, 0x01), (19, 0x20), (19, 0x40)].into_iter().cycle();
        for (block, (at, bit)) in blocks.zip(flips) {
            let (mut damaged, mut segments) = (bytes.to_vec(), segments.clone());
            damaged[block + at] ^= bit;
            segments[1].data = SegmentData::Memory(damaged.into());
            fs::read_dir(staged).unwrap().for_each(|file| fs::remove_file(file.unwrap().path()).unwrap());
            let blamed = tasks.reduce(0, segments, &job.control).unwrap_err().kind;
            assert_eq!(blamed, DiagnosticKind::BadMapOutput(TaskId::map(1).attempt(0)));
        }
        Ok(())
    });
    check.unwrap();
    assert!(logic.has_used_other_threads());
}
