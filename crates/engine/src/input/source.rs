//! Opening an input file, and saying why it could not be read.

use std::io::{self, Read};
use std::ops::Range;

use anyhow::Result;
use mr_core::diagnostic::Diagnostic;
use mr_core::job::original;
use mr_core::location::Location;
use mr_core::task::InputFile;

use super::Layout;
use crate::Control;

const CHUNK_BYTES: u64 = 128 << 10;

#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    pub file: &'a InputFile,
    pub layout: &'a Layout<'a>,
    pub control: &'a Control,
    /// Where its bytes are. That differs only for a file of an archive.
    pub(super) stored: &'a InputFile,
}

impl<'a> Source<'a> {
    pub fn new(file: &'a InputFile, layout: &'a Layout<'a>, control: &'a Control) -> Self {
        Self { file, layout, control, stored: file }
    }

    /// Its path as the user knows it, also if it was uploaded.
    pub(super) fn name(self) -> Location {
        let is_member = !std::ptr::eq(self.file, self.stored);
        original(self.file, if is_member { &[] } else { self.layout.copied_from })
    }

    /// The file's own bytes from the start of `range` on. Those within it count as progress.
    pub(super) fn raw(self, range: Range<u64>) -> Result<Box<dyn Read + 'a>> {
        let left = range.end - range.start;
        let inner = mr_storage::open(self.stored, range, self.layout.settings)?;
        Ok(Box::new(ProgressReader { inner, control: self.control, left }))
    }

    /// Hands on what `raw` gives, a chunk at a time.
    pub(super) fn for_each_chunk(
        self,
        range: Range<u64>,
        mut take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let (mut raw, mut chunk) = (self.raw(range)?, Vec::new());
        while raw.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk).map_err(|error| self.explain(error))? > 0
        {
            take(&chunk)?;
            chunk.clear();
        }
        Ok(())
    }

    /// Called when reading ends, well or not: a change is the likelier cause of whatever else seems wrong.
    pub(super) fn check_unchanged(self) -> Result<()> {
        mr_storage::check_unchanged(self.stored, self.layout.settings)
    }

    pub(super) fn explain(self, error: io::Error) -> anyhow::Error {
        self.check_unchanged().err().unwrap_or_else(|| cannot_read(&self.file.location, error))
    }
}

pub(super) fn cannot_read(location: &Location, error: io::Error) -> anyhow::Error {
    match error.downcast::<Diagnostic>() {
        Ok(explained) => explained.into(),
        Err(error) => anyhow::Error::new(error).context(format!("cannot read the input {location}")),
    }
}

struct ProgressReader<'a> {
    inner: Box<dyn Read + Send>,
    control: &'a Control,
    left: u64,
}

impl Read for ProgressReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.inner.read(buffer)?;
        let counted = self.left.min(len as u64);
        self.left -= counted;
        self.control.advance(counted);
        Ok(len)
    }
}
