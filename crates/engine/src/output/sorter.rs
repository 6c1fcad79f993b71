//! Rows that wait on the task's disk: until their columns are known, or to be written a partition at a time.

use anyhow::Result;

use crate::limits::too_long;
use crate::merge::Merger;
use crate::segment::{MergeInput, Origin, SegmentData, SegmentWriter};
use crate::sort::SortBuffer;
use crate::{Context, Groups};

/// A reduce has little memory to spare.
const MAX_BUFFER_BYTES: usize = 32 << 20;

pub(super) struct Sorter<'a> {
    context: &'a Context<'a>,
    buffer: SortBuffer,
    spills: Vec<MergeInput>,
}

impl<'a> Sorter<'a> {
    pub fn new(context: &'a Context<'a>) -> Self {
        Self {
            context,
            buffer: SortBuffer::new((context.limits.merge_bytes / 4).min(MAX_BUFFER_BYTES)),
            spills: Vec::new(),
        }
    }

    pub fn put(&mut self, folder: &[u8], row: &[u8]) -> Result<()> {
        if folder.len() + row.len() > self.context.limits.record_bytes {
            return Err(too_long("a row of the output", self.context.limits.record_bytes));
        }
        if !self.buffer.has_room(folder, row) {
            self.spill()?;
        }
        self.buffer.push(0, folder, row);
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        let (path, sorted) = (self.context.scratch_file()?, self.buffer.take_sorted());
        let mut writer = SegmentWriter::create(&path, None, self.context.task.control)?;
        writer.write_segment(sorted.widest, |writer| {
            sorted.for_each(0..sorted.len(), |record, arena, _| writer.push(record, arena))
        })?;
        let range = 0..writer.finish()?.bytes;
        self.spills
            .push(MergeInput { data: SegmentData::File { path: path.into(), range }, origin: Origin::Spill });
        Ok(())
    }

    /// Each folder with its rows, in the order that they came.
    pub fn into_groups(mut self) -> Result<Groups<'a>> {
        self.spill()?;
        drop(self.buffer);
        Ok(Groups::new(Merger::open(self.context, self.spills)?, None))
    }
}
