//! One file of a task's output, and the format that writes its records as they are.

use std::io::Write;

use anyhow::{Context as _, Result};
use mr_core::counters::{BYTES_WRITTEN, file_system_counters};
use mr_core::properties::classes::OutputFormat as Class;
use mr_core::properties::{LAZY_OUTPUT, OUTPUT_FORMAT};
use mr_core::task::MAX_TASK_FILES;
use mr_storage::StagedFile;

use super::format::OutputFormat;
use crate::codec::{self, Encoder};
use crate::errors::CannotWrite;
use crate::{Context, permanent};

/// In a job with no output, what is written is dropped.
pub(super) struct OutputFile<'a> {
    context: &'a Context<'a>,
    name: String,
    file: Option<StagedFile>,
    encoder: Option<Encoder>,
}

impl<'a> OutputFile<'a> {
    pub fn create(context: &'a Context<'a>, name: String) -> Result<Self> {
        if context.output.borrow().files.len() >= MAX_TASK_FILES {
            return Err(permanent(format!(
                "a task wrote over {MAX_TASK_FILES} files\nhint: write fewer side files, or partition by a column with fewer values"
            )));
        }
        let file = context
            .task
            .staging
            .map(|staging| staging.create_file(context.task.attempt, &name))
            .transpose()?;
        Ok(Self { context, name, file, encoder: None })
    }

    /// With the job's codec around all of it, if there is one.
    pub fn compressed(context: &'a Context<'a>, name: &str) -> Result<Self> {
        let codec = codec::of_output(context.settings)?;
        let name = format!("{name}{}", codec.map_or("", |(codec, _)| codec::extension(codec)));
        let encoder = codec.map(|(codec, level)| Encoder::new(codec, level)).transpose()?;
        Ok(Self { encoder, ..Self::create(context, name)? })
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.context.task.control.tick()?;
        let written = match (&mut self.file, &mut self.encoder) {
            (None, _) => Ok(()),
            (Some(file), Some(encoder)) => {
                encoder.pack(bytes).and_then(|packed| file.write_all(&std::mem::take(packed)))
            }
            (Some(file), None) => file.write_all(bytes),
        };
        written.with_context(|| CannotWrite(self.name.clone()))
    }

    pub fn finish(self) -> Result<()> {
        let Self { context, name, file, encoder } = self;
        let (Some(mut file), Some(staging)) = (file, context.task.staging) else { return Ok(()) };
        let rest = encoder.map_or(Ok(Vec::new()), Encoder::finish);
        let len = rest
            .and_then(|rest| file.write_all(&rest))
            .and_then(|()| file.finish())
            .with_context(|| CannotWrite(name.clone()))?;
        context.count(BYTES_WRITTEN, len);
        context.count(file_system_counters(staging.location())[1], len);
        context.output.borrow_mut().files.push(name);
        Ok(())
    }
}

pub(super) struct TextOutput<'a> {
    context: &'a Context<'a>,
    /// None once the file is made, and with `NullOutputFormat`.
    name: Option<String>,
    file: Option<OutputFile<'a>>,
}

impl<'a> TextOutput<'a> {
    pub fn open(context: &'a Context<'a>, name: String) -> Result<Self> {
        let name = Some(name).filter(|_| context.settings.get(&OUTPUT_FORMAT) != Class::Null);
        let mut output = Self { context, name, file: None };
        if !context.settings.get(&LAZY_OUTPUT) {
            output.make_file()?;
        }
        Ok(output)
    }

    fn make_file(&mut self) -> Result<()> {
        if let Some(name) = self.name.take() {
            self.file = Some(OutputFile::compressed(self.context, &name)?);
        }
        Ok(())
    }
}

impl OutputFormat for TextOutput<'_> {
    fn write(&mut self, records: &[u8]) -> Result<()> {
        self.make_file()?;
        self.file.as_mut().map_or(Ok(()), |file| file.write(records))
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.file.map_or(Ok(()), OutputFile::finish)
    }
}
