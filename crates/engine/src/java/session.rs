//! The slot's side of one attempt in a JVM. The JVM compares, and the slot reads and writes the segments.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use mr_core::counters::SPILLED_RECORDS;
use mr_core::diagnostic::Diagnostic;
use mr_core::ids::TaskKind;
use serde::Deserialize;
use serde_json::{Value, json};

use super::files::FileService;
use crate::block_codec::BlockCodec;
use crate::collect::{note_map_output, segments_in};
use crate::limits::too_long;
use crate::load::{LoadSampler, SegmentSampler};
use crate::merge::open_in_passes;
use crate::record::Span;
use crate::segment::{MergeInput, SegmentReader, SegmentWriter};
use crate::worker::messages::*;
use crate::worker::process::Process;
use crate::{Context, Logic};

pub(super) struct Session<'s, 'a> {
    process: &'s mut Process,
    context: &'s Context<'a>,
    files: FileService,
    /// Those of the merge that the JVM is at.
    readers: Vec<SegmentReader<'a>>,
    body: Vec<u8>,
}

/// What the segments that follow are, one for each reduce.
#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Output {
    Spill {
        widest: usize,
    },
    Whole {
        widest: usize,
        records: u64,
    },
    /// Each comes after a merge of the spills.
    Merged,
}

#[derive(Deserialize)]
struct Progress {
    status: String,
    done: u64,
    total: u64,
}

impl<'s, 'a> Session<'s, 'a> {
    pub fn start(
        process: &'s mut Process,
        context: &'s Context<'a>,
        files: FileService,
        start: &Value,
    ) -> Result<Self> {
        process.send(Command::Start, &serde_json::to_vec(start)?, context)?;
        Ok(Self { process, context, files, readers: Vec::new(), body: Vec::new() })
    }

    pub fn finish(mut self) -> Result<Done> {
        self.expect(DONE)?;
        self.process.read_success(&self.body, self.context)
    }

    pub fn write_map_output(&mut self, logic: &dyn Logic, path: &Path) -> Result<()> {
        let (context, reducers) = (self.context, self.context.task.spec.reduces());
        let (mut spills, mut spilled, mut load) =
            (Vec::<Arc<Path>>::new(), 0, LoadSampler::new(logic, reducers));
        let (widest, records) = loop {
            match serde_json::from_slice(self.expect(OUTPUT)?)? {
                Output::Whole { widest, records } => break (Some(widest), records),
                Output::Merged => break (None, spilled),
                Output::Spill { widest } => {
                    let spill = context.scratch_file()?;
                    let mut writer = SegmentWriter::create(&spill, None, context.task.control)?;
                    for _ in 0..reducers {
                        spilled += self.write_segment(&mut writer, widest, None)?;
                    }
                    writer.finish()?;
                    spills.push(spill.into());
                }
            }
        };
        let mut writer =
            SegmentWriter::create(path, BlockCodec::of_map_output(context.settings), context.task.control)?;
        for partition in 0..reducers {
            let widest =
                widest.map_or_else(|| self.open_merge(segments_in(&spills, partition, reducers)?), Ok)?;
            let mut sampler = load.segment(partition, records);
            self.write_segment(&mut writer, widest, Some(&mut sampler))?;
            sampler.finish();
        }
        let written = writer.finish()?;
        note_map_output(context, &written, load.into_load(written.bytes));
        Ok(())
    }

    /// Leaves the JVM at the last pass. Gives the length of the longest record.
    pub fn open_merge(&mut self, segments: Vec<MergeInput>) -> Result<usize> {
        let readers = open_in_passes(self.context, segments, |readers, writer| {
            let widest = self.offer(readers, false)?;
            self.write_segment(writer, widest, None).map(drop)
        })?;
        self.offer(readers, true)
    }

    fn offer(&mut self, readers: Vec<SegmentReader<'a>>, is_last: bool) -> Result<usize> {
        self.expect(MERGE)?;
        let pass = json!({ "segments": readers.len(), "is_last": is_last });
        self.readers = readers;
        self.process.send(Command::Answer, &serde_json::to_vec(&pass)?, self.context)?;
        Ok(self.readers.iter().map(|reader| reader.widest).max().unwrap_or(0))
    }

    /// Gives the number of its records. `widest` only sizes later merges, so it does no harm that a combiner may exceed it.
    fn write_segment(
        &mut self,
        writer: &mut SegmentWriter,
        widest: usize,
        mut sampler: Option<&mut SegmentSampler>,
    ) -> Result<u64> {
        let (limit, mut records) = (self.context.limits.record_bytes, 0);
        writer.write_segment(widest, |writer| {
            while let frame @ [_, ..] = self.expect(PAIRS)? {
                let mut record = Span::default();
                while record.end < frame.len() {
                    record = Span::parse(frame, record.end)
                        .filter(|next| next.end <= frame.len())
                        .context("the JVM sent half a record")?;
                    ensure!(
                        record.end - record.key <= limit,
                        too_long("a record of the map's output", limit)
                    );
                    sampler.iter_mut().for_each(|sampler| sampler.add(record, frame, 1));
                    writer.push(record, frame)?;
                    records += 1;
                }
            }
            Ok(())
        })?;
        self.context.count(SPILLED_RECORDS, records);
        Ok(records)
    }

    /// Gives the body of the next frame of that kind, and meanwhile serves those that may come at any time.
    fn expect(&mut self, wanted: u8) -> Result<&[u8]> {
        let Self { process, context, files, readers, body } = self;
        loop {
            match process.receive(body, context)? {
                ALIVE if body.is_empty() => {}
                ALIVE => {
                    let (Progress { status, done, total }, control) =
                        (serde_json::from_slice(body)?, context.task.control);
                    control.set_status(&status);
                    // A reduce's is that of its readers.
                    if context.task.attempt.task.kind == TaskKind::Map {
                        control.start_progress(total);
                        control.advance(done);
                    }
                }
                FILE => process.send(Command::Answer, &files.answer(body), context)?,
                NEXT => {
                    let reader = readers.get_mut(u32::from_le_bytes(body[..].try_into()?) as usize);
                    process.send(
                        Command::Answer,
                        reader.context("the JVM wants a segment that it was not offered")?.next_records()?,
                        context,
                    )?
                }
                FAILED => return Err(Diagnostic::from(process.read_failure(body, context)?).into()),
                kind => {
                    ensure!(kind == wanted, "the JVM sent the frame {:?} out of turn", char::from(kind));
                    return Ok(body);
                }
            }
        }
    }
}
