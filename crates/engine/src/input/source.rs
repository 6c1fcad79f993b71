//! Opening an input file, and saying why it could not be read.

use std::io::{self, Read};
use std::ops::Range;

use anyhow::Result;
use mr_core::diagnostic::Diagnostic;
use mr_core::properties::Properties;
use mr_core::task::InputFile;

use crate::Control;
use crate::limits::Limits;

#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    pub file: &'a InputFile,
    pub limits: Limits,
    pub settings: &'a Properties,
    pub control: &'a Control,
}

impl<'a> Source<'a> {
    /// The file's own bytes from the start of `range` on. Those within it count as progress.
    pub(super) fn raw(self, range: Range<u64>) -> Result<Box<dyn Read + 'a>> {
        let left = range.end - range.start;
        Ok(Box::new(Watched {
            inner: mr_storage::open(self.file, range, self.settings)?,
            control: self.control,
            left,
        }))
    }

    /// Called when reading ends, well or not: a change is the likelier cause of whatever else seems wrong.
    pub(super) fn check_unchanged(self) -> Result<()> {
        mr_storage::check_unchanged(self.file, self.settings)
    }

    pub(super) fn explain(self, error: io::Error) -> anyhow::Error {
        let error = match (self.check_unchanged(), error.downcast::<Diagnostic>()) {
            (Err(changed), _) => return changed,
            (_, Ok(explained)) => return explained.into(),
            (_, Err(error)) => error,
        };
        anyhow::Error::new(error).context(format!("cannot read the input {}", self.file.location))
    }
}

struct Watched<'a> {
    inner: Box<dyn Read + Send>,
    control: &'a Control,
    left: u64,
}

impl Read for Watched<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.inner.read(buffer)?;
        let counted = self.left.min(len as u64);
        self.left -= counted;
        self.control.advance(counted);
        Ok(len)
    }
}
