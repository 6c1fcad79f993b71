//! Map output on its way into a reduce.

use std::fs;

use anyhow::Result;
use mr_core::counters::SPILLED_RECORDS;
use mr_core::diagnostic::{Diagnostic, DiagnosticKind};
use mr_core::ids::{AttemptId, TaskId};
use mr_engine::{
    ALL_RECORDS, Context, Groups, Input, Logic, MapOutput, Part, Segment, SegmentData, Standalone,
};

use crate::{Outcome, TestJob, identity};

const MAP: AttemptId = AttemptId { task: TaskId { kind: mr_core::ids::TaskKind::Map, index: 7 }, number: 1 };

/// The one segment of the one map, where it lies, and its digest.
fn run_map(job: &TestJob) -> (SegmentData, u64) {
    let digest = |tasks: &Standalone| tasks.map(0, ALL_RECORDS, &job.control).unwrap().digest;
    let (digest, segment) =
        job.with_standalone(&identity(), |tasks, _| Ok((digest(tasks), tasks.segment(0, 0)?))).unwrap();
    (segment.data, digest)
}

fn map_output(job: &TestJob) -> (Vec<u8>, u64) {
    let (SegmentData::File { path, range }, digest) = run_map(job) else { unreachable!() };
    (fs::read(path).unwrap()[range.start as usize..range.end as usize].into(), digest)
}

fn reduce(job: &TestJob, segments: Vec<SegmentData>) -> Result<Outcome, Diagnostic> {
    let segments =
        segments.into_iter().zip(0..).map(|(data, order)| Segment { map: MAP, order, data }).collect();
    job.with_standalone(&identity(), |tasks, staged| {
        Ok(Outcome::of([(TaskId::reduce(0).attempt(0), tasks.reduce(0, segments, &job.control)?)], staged))
    })
}

fn is_blamed_on_map(job: &TestJob, data: SegmentData) -> bool {
    reduce(job, vec![data]).is_err_and(|error| error.kind == DiagnosticKind::BadMapOutput(MAP))
}

#[test]
fn any_flipped_byte_or_cut_is_blamed_on_the_map() {
    // Three blocks, of which the middle one is a long record.
    let job = TestJob::new(&[]).input("in", format!("a\t1\nb\t{}\nc\t2\nc\t3\n", "x".repeat(66_000)));
    let (whole, _) = map_output(&job);
    assert!(reduce(&job, vec![SegmentData::Memory(whole.clone().into())]).is_ok());
    for at in (0..100).chain((100..whole.len()).step_by(997)).chain(whole.len() - 100..whole.len()) {
        for bit in [0x01, 0x80] {
            let mut flipped = whole.clone();
            flipped[at] ^= bit;
            assert!(is_blamed_on_map(&job, SegmentData::Memory(flipped.into())), "flipped at {at}");
        }
        assert!(
            is_blamed_on_map(&job, SegmentData::Memory(whole[..at.max(1)].to_vec().into())),
            "cut at {at}"
        );
        assert!(is_blamed_on_map(&job, SegmentData::Memory(whole[at.max(1)..].to_vec().into())), "from {at}");
    }
}

#[test]
fn packed_output_is_smaller_reduces_alike_and_shows_any_damage() {
    // Blocks that pack, one that is too long to, and a last one that is too short to gain.
    let lines: String = (0..30_000).map(|line| format!("a{}\tsome value\n", line % 1000)).collect();
    let text = format!("{lines}b\t{}\nc\n", "x".repeat(1 << 20));
    let job = |codec: &str, share: &str| {
        let is_on = (!codec.is_empty()).to_string();
        let settings =
            [("mapred.compress.map.output", &*is_on), ("mapred.map.output.compression.codec", codec)];
        TestJob::new(&[&settings[..], &[("io.sort.spill.percent", share)]].concat()).input("in", &text)
    };
    let plain = job("", "1");
    let (unpacked, expected) = (map_output(&plain).0, plain.text(&identity()));
    let [zstd, lz4, unknown] =
        ["org.apache.hadoop.io.compress.ZStandardCodec", "Lz4Codec", "com.example.Unknown"].map(|codec| {
            let (packed, digest) = map_output(&job(codec, "1"));
            assert_eq!(digest, map_output(&job(codec, "0.001")).1);
            assert!(job(codec, "1").text(&identity()) == expected);
            for at in (0..60).chain((60..3000).step_by(97)) {
                let mut flipped = packed.clone();
                flipped[at] ^= 0x02;
                assert!(is_blamed_on_map(&plain, SegmentData::Memory(flipped.into())), "flipped at {at}");
            }
            assert!(packed.len() < unpacked.len() - 400_000, "{codec}: {}", packed.len());
            packed
        });
    // It follows the block's header and the length of its records.
    let has_zstd_magic = |packed: &[u8]| packed[20..24] == [0x28, 0xb5, 0x2f, 0xfd];
    assert!(has_zstd_magic(&zstd) && !has_zstd_magic(&lz4) && lz4 == unknown);
}

#[test]
fn a_missing_or_short_file_is_blamed_on_the_map() {
    let job = TestJob::new(&[]).input("in", "a\nb\n");
    let (whole, _) = map_output(&job);
    fs::write(job.path("short"), &whole[..whole.len() - 1]).unwrap();
    for name in ["short", "missing"] {
        assert!(is_blamed_on_map(
            &job,
            SegmentData::File { path: job.path(name).into(), range: 0..whole.len() as u64 }
        ));
    }
}

#[test]
fn the_digest_follows_the_records_and_not_the_spills() {
    let digest =
        |share, text| map_output(&TestJob::new(&[("io.sort.spill.percent", share)]).input("in", text)).1;
    assert_eq!(digest("1", "b\na\nc\n"), digest("0", "a\nb\nc\n"));
    assert_ne!(digest("1", "b\na\nc\n"), digest("1", "b\na\nd\n"));
}

#[test]
fn thousands_of_segments_merge() {
    let job = TestJob::new(&[]).input("in", "b\na\n");
    let output = reduce(&job, vec![run_map(&job).0; 5000]).unwrap();
    let part = String::from_utf8(output.parts.concat()).unwrap();
    assert!(part == "a\n".repeat(5000) + &"b\n".repeat(5000));
}

#[test]
fn segments_of_long_records_are_merged_a_few_at_a_time() {
    let job = TestJob::new(&[("mapreduce.reduce.memory.mb", "4")]).input("in", "x".repeat(200_000));
    let output = reduce(&job, vec![run_map(&job).0; 40]).unwrap();
    assert!(
        output.counters.get(SPILLED_RECORDS).is_some_and(|records| (34..80).contains(&records)),
        "{output:?}"
    );
    assert_eq!(output.parts.concat().len(), 40 * 200_001);
}

struct Panics;

impl Logic for Panics {
    fn map(&self, _: &Context, _: &mut Input, _: MapOutput) -> Result<()> {
        Ok(())
    }

    fn reduce(&self, _: &Context, _: &mut Groups, _: &mut Part) -> Result<()> {
        panic!("no such luck")
    }
}

#[test]
fn a_panic_fails_the_attempt_with_its_message() {
    let error = TestJob::new(&[]).input("in", "").run(&Panics).unwrap_err();
    assert_eq!(error.kind, DiagnosticKind::Failed);
    let place =
        error.message.strip_prefix("the job's code panicked at ").unwrap().strip_suffix(": no such luck");
    assert!(place.unwrap().starts_with(file!()), "{error}");
}
