//! From a map's records to its output file: partition, sort, spill, and merge the spills.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use mr_core::counters::{MAP_OUTPUT_MATERIALIZED_BYTES, SPILLED_RECORDS};
use mr_core::map_output::find_segment;
use mr_core::task::Load;

use crate::block_codec::BlockCodec;
use crate::limits::too_long;
use crate::load::LoadSampler;
use crate::logic::is_in_total_order;
use crate::merge::Merger;
use crate::segment::{MergeInput, Origin, SegmentData, SegmentWriter, Written};
use crate::sort::SortBuffer;
use crate::{Context, Logic, Sink};

pub(crate) struct Collector<'a> {
    context: &'a Context<'a>,
    logic: &'a dyn Logic,
    reducers: u32,
    /// Set when keys go to reducers by range. The sorted buffer is then cut, with no work per record.
    boundaries: Option<&'a [Vec<u8>]>,
    buffer: SortBuffer,
    spills: Vec<Arc<Path>>,
    load: LoadSampler<'a>,
    pub records: u64,
    pub bytes: u64,
}

impl Sink for Collector<'_> {
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let partition = self.admit(key, value, 1)?;
        self.buffer.push(partition, key, value);
        Ok(())
    }

    fn put_repeated(&mut self, key: &[u8], value: &[u8], count: u32) -> Result<()> {
        let partition = self.admit(key, value, count.into())?;
        self.buffer.push_repeated(partition, key, value, count);
        Ok(())
    }
}

impl<'a> Collector<'a> {
    pub fn new(context: &'a Context<'a>, logic: &'a dyn Logic, boundaries: &'a [Vec<u8>]) -> Self {
        let reducers = context.task.spec.reduces();
        Self {
            context,
            logic,
            reducers,
            boundaries: (is_in_total_order(logic, context.settings) || reducers == 1).then_some(boundaries),
            buffer: SortBuffer::new(context.limits.sort_bytes),
            spills: Vec::new(),
            load: LoadSampler::new(logic, reducers),
            records: 0,
            bytes: 0,
        }
    }

    /// Counts a record, makes room for it, and gives its partition.
    #[inline(always)]
    fn admit(&mut self, key: &[u8], value: &[u8], count: u64) -> Result<u32> {
        let len = key.len() + value.len();
        if len > self.context.limits.record_bytes {
            return Err(too_long("a record of the map's output", self.context.limits.record_bytes));
        }
        if !self.buffer.has_room(key, value) {
            self.spill()?;
        }
        let partition =
            if self.boundaries.is_some() { 0 } else { self.logic.partition(key, self.reducers)? };
        ensure!(partition < self.reducers, "the partitioner chose reducer {partition} of {}", self.reducers);
        if self.records == 0 {
            self.context.task.control.note_record();
        }
        self.records += count;
        self.bytes += len as u64 * count;
        Ok(partition)
    }

    /// Writes the map's output, and notes its digest and its load.
    pub fn finish(mut self, path: &Path) -> Result<()> {
        let codec = BlockCodec::of_map_output(self.context.settings);
        let written = if self.spills.is_empty() {
            self.write_buffer(path, codec)?
        } else {
            self.spill()?;
            self.merge_spills(path, codec)?
        };
        note_map_output(self.context, &written, self.load.into_load(self.bytes));
        Ok(())
    }

    #[cold]
    fn spill(&mut self) -> Result<()> {
        let path = self.context.scratch_file()?;
        self.write_buffer(&path, None)?;
        self.spills.push(path.into());
        Ok(())
    }

    fn write_buffer(&mut self, path: &Path, codec: Option<BlockCodec>) -> Result<Written> {
        let sorted = self.buffer.take_sorted();
        let mut writer = SegmentWriter::create(path, codec, self.context.task.control)?;
        let mut start = 0;
        for partition in 0..self.reducers {
            let end = match self.boundaries.map(|boundaries| boundaries.get(partition as usize)) {
                None => sorted.end_of_partition(partition),
                Some(Some(boundary)) if partition + 1 < self.reducers => sorted.count_below(boundary),
                Some(_) => sorted.len(),
            };
            let mut sampler = self.load.segment(partition, sorted.records);
            writer.write_segment(sorted.widest, |writer| {
                sorted.for_each(start..end, |record, arena, count| {
                    sampler.add(record, arena, count);
                    (0..count).try_for_each(|_| writer.push(record, arena))
                })
            })?;
            sampler.finish();
            start = end;
        }
        self.context.count(SPILLED_RECORDS, sorted.records);
        writer.finish()
    }

    fn merge_spills(&self, path: &Path, codec: Option<BlockCodec>) -> Result<Written> {
        let mut writer = SegmentWriter::create(path, codec, self.context.task.control)?;
        for partition in 0..self.reducers {
            let segments = segments_in(&self.spills, partition, self.reducers)?;
            Merger::open(self.context, segments)?.write_to(&mut writer, self.context)?;
        }
        writer.finish()
    }
}

/// Tells the AM of the file that a map has written for the reduces.
pub(crate) fn note_map_output(context: &Context, written: &Written, load: Load) {
    context.count(MAP_OUTPUT_MATERIALIZED_BYTES, written.bytes);
    let mut output = context.output.borrow_mut();
    (output.digest, output.load) = (written.digest, load);
}

/// What each spill has for one reduce.
pub(crate) fn segments_in(spills: &[Arc<Path>], partition: u32, reducers: u32) -> Result<Vec<MergeInput>> {
    let segment_in = |spill: &Arc<Path>| {
        let range = File::open(spill)
            .and_then(|file| find_segment(&file, partition, reducers))
            .with_context(|| format!("cannot read the spill {}", spill.display()))?;
        Ok(MergeInput { data: SegmentData::File { path: spill.clone(), range }, origin: Origin::Spill })
    };
    spills.iter().map(segment_in).collect()
}
