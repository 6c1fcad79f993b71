//! A task's file in the job's output.

use std::io::{self, Write};

use anyhow::{Context as _, Result};
use mr_core::counters::{BYTES_WRITTEN, Counter};
use mr_core::ids::TaskKind;
use mr_core::properties::classes::OutputFormat;
use mr_core::properties::{LAZY_OUTPUT, OUTPUT_FORMAT};
use mr_storage::{StagedFile, Staging};

use crate::Context;
use crate::codec::{self, Encoder};
use crate::scan::count_lines;

const NAMED_OUTPUTS: &str = "Named output records";
pub(crate) const WRITE_BYTES: usize = 256 << 10;

/// In a job with no output, or with `NullOutputFormat`, what is written is dropped.
pub struct Part<'a> {
    context: &'a Context<'a>,
    name: String,
    /// Where the file is yet to be made.
    staging: Option<&'a Staging>,
    file: Option<StagedFile>,
    encoder: Option<Encoder>,
    /// Takes the bytes in place of a file.
    pass: Option<&'a dyn Fn(Vec<u8>) -> Result<()>>,
    buffer: Vec<u8>,
    records: u64,
}

impl<'a> Part<'a> {
    pub(crate) fn create(context: &'a Context<'a>) -> Result<Self> {
        Self::open(context, "part")
    }

    /// For a thread that makes a stretch of another's part.
    pub(crate) fn passing_to(context: &'a Context<'a>, pass: &'a dyn Fn(Vec<u8>) -> Result<()>) -> Self {
        let (name, staging, file, encoder, records) = Default::default();
        Self { context, name, staging, file, encoder, pass: Some(pass), buffer: passed_buffer(), records }
    }

    /// One more file, such as `errors-m-00003`. It joins the output when `keep` is called.
    pub fn named(context: &'a Context<'a>, name: &str) -> Result<Self> {
        let kind = if context.task.attempt.task.kind == TaskKind::Map { 'm' } else { 'r' };
        Self::open(context, &format!("{name}-{kind}"))
    }

    pub fn keep(self, name: &str) -> Result<()> {
        self.finish((NAMED_OUTPUTS, name))
    }

    fn open(context: &'a Context<'a>, prefix: &str) -> Result<Self> {
        let (task, settings) = (context.task, context.settings);
        let codec = codec::of_output(settings)?;
        let name = format!("{prefix}-{:05}{}", task.attempt.task.index, codec.map_or("", codec::extension));
        let staging = task.staging.filter(|_| settings.get(&OUTPUT_FORMAT) != OutputFormat::Null);
        let encoder = codec.map(Encoder::new).transpose()?;
        let mut part =
            Self { context, name, staging, file: None, encoder, pass: None, buffer: Vec::new(), records: 0 };
        if !settings.get(&LAZY_OUTPUT) {
            part.make_file()?;
        }
        Ok(part)
    }

    fn make_file(&mut self) -> Result<()> {
        if let Some(staging) = self.staging.take() {
            self.file = Some(staging.create_file(self.context.task.attempt, &self.name)?);
        }
        Ok(())
    }

    /// Writes one record, which `fill` appends to the vector.
    #[inline]
    pub fn write_record(&mut self, fill: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        fill(&mut self.buffer);
        self.records += 1;
        if self.buffer.len() >= WRITE_BYTES { self.flush() } else { Ok(()) }
    }

    /// Writes whole lines, each of which is a record.
    pub(crate) fn write_lines(&mut self, lines: &[u8]) -> Result<()> {
        self.records += count_lines(lines);
        for piece in lines.chunks(WRITE_BYTES) {
            self.buffer.extend_from_slice(piece);
            if self.buffer.len() >= WRITE_BYTES {
                self.flush()?;
            }
        }
        Ok(())
    }

    pub(crate) fn write_counted_elsewhere(&mut self, records: Vec<u8>) -> Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        self.buffer = records;
        self.make_file()?;
        self.flush()
    }

    /// Counts the records under `counter`, and adds the file, if one was staged, to the attempt's output.
    pub(crate) fn finish(mut self, counter: Counter) -> Result<()> {
        self.flush()?;
        self.context.count(counter, self.records);
        let Some(mut file) = self.file else { return Ok(()) };
        if let Some(encoder) = self.encoder {
            let written = encoder.finish().and_then(|rest| file.write_all(&rest));
            written.with_context(|| cannot_write(&self.name))?;
        }
        self.context.count(BYTES_WRITTEN, file.finish().with_context(|| cannot_write(&self.name))?);
        self.context.output.borrow_mut().files.push(self.name);
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.context.task.control.tick()?;
        if let Some(pass) = self.pass {
            return pass(std::mem::replace(&mut self.buffer, passed_buffer()));
        }
        if self.records > 0 {
            self.make_file()?;
        }
        if let Some(file) = &mut self.file {
            let written = match &mut self.encoder {
                Some(encoder) => {
                    encoder.pack(&self.buffer).and_then(|packed| file.write_all(&std::mem::take(packed)))
                }
                None => file.write_all(&self.buffer),
            };
            written.with_context(|| cannot_write(&self.name))?;
        }
        self.buffer.clear();
        Ok(())
    }
}

/// With room for the record that fills it, which would otherwise double it.
fn passed_buffer() -> Vec<u8> {
    Vec::with_capacity(WRITE_BYTES + WRITE_BYTES / 16)
}

/// As an error's context, it shows that the record at hand is not the cause.
#[derive(Debug, thiserror::Error)]
#[error("cannot write {0} of the output")]
struct CannotWrite(String);

/// Whether the error is about a disk or the output, and would have struck at any other record too.
pub fn is_failure_to_write(error: &anyhow::Error) -> bool {
    let is_full =
        |error: &io::Error| matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
    error.is::<CannotWrite>() || error.downcast_ref().is_some_and(is_full)
}

fn cannot_write(name: &str) -> CannotWrite {
    CannotWrite(name.into())
}
