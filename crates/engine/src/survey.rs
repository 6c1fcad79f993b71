//! Counting a split's records, and telling where in its file one of them is.

use anyhow::Result;
use mr_core::job::JobSpec;
use mr_core::location::Location;
use mr_core::properties::classes::InputFormat;
use mr_core::task::Split;

use crate::input::{Layout, split_of};
use crate::{ALL_RECORDS, Control, Input, Logic};

#[derive(Debug)]
pub struct FoundRecord {
    /// None for rows.
    pub file: Option<Location>,
    /// In the file, from 1.
    pub number: u64,
    pub is_line: bool,
    pub value: Vec<u8>,
}

/// Reads a job's splits as its maps do, but runs none of its code.
pub struct Survey<'a> {
    pub logic: &'a dyn Logic,
    pub spec: &'a JobSpec,
    pub control: &'a Control,
}

impl Survey<'_> {
    pub fn count(&self, split: &Split) -> Result<u64> {
        if split.file.is_none() {
            return Ok(split.len);
        }
        let layout = Layout::new(self.logic.format(), &self.spec.properties);
        let mut input = Input::open(split, ALL_RECORDS, &layout, self.control)?;
        input.for_each_record(&mut |_: &[u8], _: &[u8]| Ok(()))?;
        Ok(input.records)
    }

    /// The record that has `before` others before it in the split.
    pub fn find(&self, split: &Split, mut before: u64) -> Result<Option<FoundRecord>> {
        if split.file.is_none() {
            let number = split.start + before + 1;
            return Ok(Some(FoundRecord { file: None, number, is_line: false, value: Vec::new() }));
        }
        let layout = Layout::new(self.logic.format(), &self.spec.properties);
        let is_text = layout.format != InputFormat::SequenceFile;
        let is_line = is_text && layout.record_len.is_none() && layout.delimiter.is_none();
        let separator = if is_text { &layout.key_separator[..] } else { b"\t" };
        for (file, range) in split.pieces() {
            let (piece, mut value) = (split_of(file, range.start, range.end - range.start), Vec::new());
            let records = self.count(&piece)?;
            if before >= records {
                before -= records;
                continue;
            }
            let mut input = Input::open(&piece, before..before + 1, &layout, self.control)?;
            input.for_each_record(&mut |key: &[u8], found: &[u8]| {
                value = match (layout.has_text_keys(), found) {
                    (false, _) => found.into(),
                    (true, []) => key.into(),
                    (true, _) => [key, separator, found].concat(),
                };
                Ok(())
            })?;
            let earlier = if range.start == 0 { 0 } else { self.count(&split_of(file, 0, range.start))? };
            let skipped = if is_text { layout.header_lines } else { 0 };
            let number = earlier + skipped + before + 1;
            return Ok(Some(FoundRecord { file: Some(file.location.clone()), number, is_line, value }));
        }
        Ok(None)
    }
}
