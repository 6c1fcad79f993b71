//! Counting a split's records, and telling where in its file one of them is.

use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use mr_core::job::JobSpec;
use mr_core::task::Split;

use crate::bad_records::Place;
use crate::logic::layout_of;
use crate::{ALL_RECORDS, Control, Input, Logic};

/// Reads a job's splits as its maps do, but runs none of its code.
pub struct Survey<'a> {
    pub logic: &'a dyn Logic,
    pub spec: &'a JobSpec,
    pub control: &'a Control,
    /// For archives.
    pub scratch: &'a Path,
}

impl Survey<'_> {
    pub fn count(&self, split: &Split) -> Result<u64> {
        self.read(split, ALL_RECORDS, |input| {
            while input.advance(true)? {}
            Ok(input.records)
        })
    }

    /// The place and content of the record that has `before` others before it in the split.
    pub fn find(&self, split: &Split, before: u64) -> Result<Option<(Place, Vec<u8>)>> {
        self.read(split, before..before + 1, |input| {
            input.advance(true)?.then(|| input.find(before)).transpose()
        })
    }

    fn read<T>(
        &self,
        split: &Split,
        window: Range<u64>,
        read: impl FnOnce(&mut Input) -> Result<T>,
    ) -> Result<T> {
        let spec = self.spec.for_reading(self.spec.reading_of(split))?;
        let layout = layout_of(self.logic, &spec, Some(self.scratch));
        read(&mut Input::open(split, window, &layout, self.control)?)
    }
}
